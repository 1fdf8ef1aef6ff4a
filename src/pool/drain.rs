//! Fencing a worker with `condor_drain`, and taking the fence down again.

use anyhow::Result;

use super::{Pool, slots::slot_name};
use crate::model::{FenceOutcome, WorkerName};

/// The startd tests this and closes in one step, so no job can slip in between.
const IDLE: &str = "State == \"Unclaimed\" && NumDynamicSlots == 0";
/// A graceful drain spares running jobs, but turns back one that is just starting.
const SETTLED: &str = "State =!= \"Claimed\" || Activity =!= \"Idle\" || time() - EnteredCurrentActivity > 10";
const ALREADY_DRAINING: &str = "error code 10001";
const CHECK_FAILED: &str = "error code 10003";

enum Drain {
    Begun,
    AlreadyBegun,
    Refused,
}

impl Pool {
    pub async fn fence(&self, worker: &WorkerName, only_if_idle: bool) -> Result<FenceOutcome> {
        let mut drain = self.drain(worker, if only_if_idle { IDLE } else { SETTLED }).await?;
        // A draining startd does not look at the check, and only the check proves that it is empty.
        if only_if_idle && matches!(drain, Drain::AlreadyBegun) {
            self.unfence(worker).await?;
            drain = self.drain(worker, IDLE).await?;
        }
        Ok(match drain {
            Drain::Begun if only_if_idle => FenceOutcome::Empty,
            Drain::Begun | Drain::AlreadyBegun => FenceOutcome::Draining,
            Drain::Refused => FenceOutcome::Refused,
        })
    }

    async fn drain(&self, worker: &WorkerName, check: &str) -> Result<Drain> {
        match self
            .tools
            .run("condor_drain", &["-graceful", "-reason", "updraft", "-check", check, &slot_name(worker)])
            .await
        {
            Ok(_) => Ok(Drain::Begun),
            Err(error) if error.to_string().contains(ALREADY_DRAINING) => Ok(Drain::AlreadyBegun),
            Err(error) if error.to_string().contains(CHECK_FAILED) => Ok(Drain::Refused),
            Err(error) => Err(error),
        }
    }

    pub async fn unfence(&self, worker: &WorkerName) -> Result<()> {
        self.tools.run("condor_drain", &["-cancel", &slot_name(worker)]).await.map(drop)
    }
}
