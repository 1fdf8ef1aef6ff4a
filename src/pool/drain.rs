//! Fencing a worker with `condor_drain`, and taking the fence down again.

use anyhow::Result;

use super::Pool;
use crate::model::{DrainId, FenceOutcome, Worker, WorkerName};

/// The startd tests this on each of its slots and closes in one step, so no job can slip in between,
/// and any job's slot fails it. `NumDynamicSlots` and `Unclaimed` would not do: the check sees a
/// cached ad, in which they lag after a drain.
pub const IDLE: &str = "PartitionableSlot =?= true && DynamicSlot =!= true && State =!= \"Claimed\"";
/// A graceful drain spares running jobs, but turns back one that is just starting.
const SETTLED: &str = "State =!= \"Claimed\" || Activity =!= \"Idle\" || time() - EnteredCurrentActivity > 10";
pub(super) const REASON: &str = "updraft";
const ALREADY_DRAINING: &str = "error code 10001";
const CHECK_FAILED: &str = "error code 10003";

enum Drain {
    Begun,
    AlreadyBegun,
    Refused,
}

impl Pool {
    pub async fn fence(&self, worker: &WorkerName, only_if_idle: bool, lifts: Option<DrainId>) -> Result<FenceOutcome> {
        if only_if_idle {
            match self.drain(worker, IDLE).await? {
                Drain::Begun => return Ok(FenceOutcome::Empty),
                Drain::Refused => return Ok(FenceOutcome::Refused),
                // A draining startd does not look at the check, and only the check proves that it is empty.
                Drain::AlreadyBegun => match lifts {
                    Some(drain) => self.unfence(worker, drain).await?,
                    None => return Ok(FenceOutcome::Draining),
                },
            }
            if let Drain::Begun = self.drain(worker, IDLE).await? {
                return Ok(FenceOutcome::Empty);
            }
        }
        Ok(match self.drain(worker, SETTLED).await? {
            Drain::Begun | Drain::AlreadyBegun => FenceOutcome::Draining,
            Drain::Refused => FenceOutcome::Refused,
        })
    }

    async fn drain(&self, worker: &WorkerName, check: &str) -> Result<Drain> {
        match self
            .tools
            .run_in_turn("condor_drain", &["-graceful", "-reason", REASON, "-check", check, &Worker::slot(worker)])
            .await
        {
            Ok(_) => Ok(Drain::Begun),
            Err(error) if error.to_string().contains(ALREADY_DRAINING) => Ok(Drain::AlreadyBegun),
            Err(error) if error.to_string().contains(CHECK_FAILED) => Ok(Drain::Refused),
            Err(error) => Err(error),
        }
    }

    pub async fn unfence(&self, worker: &WorkerName, DrainId(id): DrainId) -> Result<()> {
        self.tools
            .run("condor_drain", &["-cancel", "-request-id", &id.to_string(), &Worker::slot(worker)])
            .await
            .map(drop)
    }
}
