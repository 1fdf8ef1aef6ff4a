//! The task that has the database. While this broker leads it stores the loop's batches; otherwise
//! it passes on what the leader stores, and watches for the lease to lapse.

use std::time::Duration;

use anyhow::Result;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::Clock;
use crate::{
    control::Batch,
    model::*,
    policy::Policy,
    store::{Lease, Lock, Session, Term, Verdict},
};

const WATCH_EVERY: Duration = Duration::from_millis(500);
/// A standby rests this many times as long as it took to read what is stored.
const REST_PER_LOAD: u32 = 20;

pub enum News {
    /// With `is_leader`, a term begins. What is stored comes along if it has changed.
    Role(Leadership, Option<Box<Stored>>),
    /// The answer to a batch.
    Stored,
    Deposed,
    /// While leading, this too is the answer to a batch.
    Failed(anyhow::Error),
}

pub struct Clerk {
    session: Session,
    /// With one, no other broker can be alive, and the lease is there for the taking.
    lock: Option<Lock>,
    broker: BrokerName,
    address: String,
    clock: Clock,
    term: Option<Term>,
    /// The lease, and since when it has been seen unchanged.
    seen: Option<(Lease, Instant)>,
    /// The last event that has been passed on, and when the next load may be.
    loaded: Option<(u64, Instant)>,
}

impl Clerk {
    pub async fn open(policy: &Policy, broker: BrokerName, clock: Clock) -> Result<Self> {
        let (lock, mut session) = (Lock::take(&policy.database)?, Session::open(&policy.database).await?);
        session.check_name(&broker).await?;
        let address = format!("{} ({})", nix::unistd::gethostname()?.to_string_lossy(), policy.api.listen);
        Ok(Self { session, lock, broker, address, clock, term: None, seen: None, loaded: None })
    }

    pub fn is_alone(&self) -> bool {
        self.lock.is_some()
    }

    /// It ends when `batches` does, and then gives up the lease so that a standby need not wait.
    pub async fn run(mut self, mut batches: mpsc::Receiver<Batch>, news: mpsc::Sender<News>) {
        loop {
            let result = match self.term {
                Some(term) => match batches.recv().await {
                    Some(batch) => self.store(term, &batch).await,
                    None => return self.session.resign(term).await.unwrap_or(()),
                },
                None if batches.is_closed() => return,
                None => {
                    sleep(WATCH_EVERY).await;
                    self.watch().await
                }
            };
            news.send(result.unwrap_or_else(News::Failed)).await.ok();
        }
    }

    async fn store(&mut self, term: Term, batch: &Batch) -> Result<News> {
        Ok(match self.session.write(term, batch.number, &batch.writes).await? {
            Verdict::Stored => News::Stored,
            Verdict::Deposed => {
                (self.term, self.loaded) = (None, None);
                News::Deposed
            }
        })
    }

    /// One look at the lease, which takes it if it is free or has lapsed.
    pub async fn watch(&mut self) -> Result<News> {
        // After an outage the count starts again, so that the leader has the first chance.
        let (before, lease) = (self.seen.take(), self.session.lease().await?);
        let since = before.filter(|(seen, _)| *seen == lease).map_or_else(Instant::now, |(_, since)| since);
        if (self.is_alone() || lease.is_free() || since.elapsed() >= Lease::LENGTH)
            && let Some((term, ours)) = self.session.claim(&lease, &self.broker, &self.address).await?
        {
            let stored = self.session.load(self.clock.now()).await?;
            self.term = Some(term);
            return Ok(News::Role(ours.leadership(true), Some(stored.into())));
        }
        let (began, last_entry) = (Instant::now(), self.session.last_entry().await?);
        let mut stored = None;
        if self.loaded.is_none_or(|(known, next)| known != last_entry && began >= next) {
            stored = Some(self.session.load(self.clock.now()).await?.into());
            self.loaded = Some((last_entry, began + REST_PER_LOAD * began.elapsed()));
        }
        let leadership = lease.leadership(false);
        self.seen = Some((lease, since));
        Ok(News::Role(leadership, stored))
    }
}
