//! Who leads. Each transaction of a leader first checks its epoch, so one that is deposed records nothing.
//!
//! No clocks are compared: a standby takes over when it has seen the row unchanged for a lease's length.

use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::{Connection, query, query_as, query_scalar};

use super::{Session, schema, text, write};
use crate::model::*;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub struct Lease {
    broker: String,
    epoch: i64,
    holder: i64,
    address: String,
    batch: i64,
}

/// One process's time as the leader.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    epoch: i64,
    holder: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Stored,
    /// Another leads, or the database has been restored under us.
    Deposed,
}

impl Lease {
    pub const LENGTH: Duration = seconds(6);
    pub const RENEW_EVERY: Duration = seconds(1);

    pub fn is_free(&self) -> bool {
        self.holder == 0
    }

    pub fn leadership(&self, is_leader: bool) -> Leadership {
        Leadership { is_leader, leader: (!self.is_free()).then(|| self.address.clone()), epoch: self.epoch as u64 }
    }
}

impl Session {
    pub async fn lease(&mut self) -> Result<Lease> {
        self.with(async |connection| Ok(query_as("SELECT * FROM lease").fetch_one(connection).await?)).await
    }

    /// Under another name the broker would not know its workers' ads, nor find their servers.
    pub async fn check_name(&mut self, broker: &BrokerName) -> Result<()> {
        let earlier = self.lease().await?.broker;
        let count = query_scalar("SELECT COUNT(*) FROM workers");
        let workers: i64 = self.with(async |connection| Ok(count.fetch_one(connection).await?)).await?;
        ensure!(
            earlier == **broker || workers == 0,
            "this broker is now named {broker}, but has workers from when it was {earlier}; set name = \"{earlier}\""
        );
        Ok(())
    }

    /// Takes the lease, if it is still as it was seen.
    pub async fn claim(&mut self, seen: &Lease, broker: &BrokerName, address: &str) -> Result<Option<(Term, Lease)>> {
        self.check_name(broker).await?;
        let term = Term { epoch: seen.epoch + 1, holder: fastrand::i64(1..) };
        self.with(async |connection| {
            schema::check_current(connection).await?;
            let update = query_as(
                "UPDATE lease SET broker = $1, address = $2, epoch = $3, holder = $4, batch = 0 \
                 WHERE epoch = $3 - 1 AND holder = $5 AND batch = $6 RETURNING *",
            );
            let update = update.bind(text(broker)).bind(text(address)).bind(term.epoch).bind(term.holder);
            Ok(update.bind(seen.holder).bind(seen.batch).fetch_all(connection).await?.pop().map(|lease| (term, lease)))
        })
        .await
    }

    pub async fn resign(&mut self, term: Term) -> Result<()> {
        let update =
            query("UPDATE lease SET holder = 0 WHERE epoch = $1 AND holder = $2").bind(term.epoch).bind(term.holder);
        self.with(async |connection| Ok(update.execute(connection).await.map(drop)?)).await
    }

    /// All or nothing, and on disk when it returns. Batches count from 1, and the last may be sent again.
    pub async fn write(&mut self, term: Term, batch: u64, writes: &[Write]) -> Result<Verdict> {
        let batch = batch as i64;
        self.with(async |connection| {
            let mut transaction = connection.begin().await?;
            let update = query("UPDATE lease SET batch = $3 WHERE epoch = $1 AND holder = $2 AND batch = $3 - 1");
            if update.bind(term.epoch).bind(term.holder).bind(batch).execute(&mut *transaction).await?.rows_affected()
                == 0
            {
                let lease: Lease = query_as("SELECT * FROM lease").fetch_one(&mut *transaction).await?;
                transaction.rollback().await?;
                let is_repeat = (lease.epoch, lease.holder, lease.batch) == (term.epoch, term.holder, batch);
                return Ok(if is_repeat { Verdict::Stored } else { Verdict::Deposed });
            }
            write::all(&mut transaction, writes).await?;
            transaction.commit().await?;
            Ok(Verdict::Stored)
        })
        .await
    }
}
