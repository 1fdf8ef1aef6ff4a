//! The outer layer: feeds the core events and the time, stores what it says, and then acts.

mod clock;
mod executor;
mod journal;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
pub use clock::Clock;
pub use executor::Executor;
pub use journal::Counters;
use tokio::task::JoinSet;

use crate::{
    control::{Action, Broker, Call, Effects, Event, Mode, Reply},
    model::{JobCall, SiteError, SourceStatus, Status, Stored, Write, seconds},
    policy::Policy,
    pool::Pool,
    site,
    store::{Lock, Store},
};

const NOT_STORED: &str = "its intent could not be stored in the database";
const TICK: Duration = Duration::from_millis(100);
/// How long a stop waits for calls under way. The next start finds out what became of any others.
const LAST_REPLIES: Duration = seconds(5);

pub struct Daemon {
    view: View,
    executor: Arc<Executor>,
    tasks: JoinSet<Event>,
    /// Writes that the store has not taken yet, in order.
    unstored: Vec<Write>,
    /// `None` in a dry run, which neither writes nor acts.
    lock: Option<Lock>,
}

/// The daemon, as the HTTP server sees it.
#[derive(Clone)]
pub struct View {
    broker: Arc<Mutex<Broker>>,
    store_error: Arc<Mutex<Option<String>>>,
    clock: Clock,
    pub counters: Counters,
}

impl View {
    pub fn status(&self) -> Status {
        let mut status = self.broker().status(self.clock.now());
        let error = self.store_error().clone();
        status.sources.push(SourceStatus { name: "database".into(), fresh: error.is_none(), last_read: None, error });
        status
    }

    fn broker(&self) -> MutexGuard<'_, Broker> {
        self.broker.lock().expect("a panic in the core ends the process")
    }

    fn store_error(&self) -> MutexGuard<'_, Option<String>> {
        self.store_error.lock().expect("no panic while it is held")
    }
}

impl Daemon {
    pub async fn open(policy: Policy, dry_run: bool) -> Result<Self> {
        let (policy, clock) = (Arc::new(policy), Clock::start());
        let pool = Pool::open(policy.clone()).await?;
        let clouds = site::open(&policy, &pool.identity)?;
        let (mode, lock, store, stored) = if dry_run {
            let store = Store::open_read_only(&policy.database).await.ok();
            let templates = match &store {
                Some(store) => store.templates().await.unwrap_or_default(),
                None => Default::default(),
            };
            (Mode::DryRun, None, store, Stored { templates, ..Stored::default() })
        } else {
            let (lock, store) = (Lock::take(&policy.database)?, Store::open(&policy.database).await?);
            let stored = store.load(&pool.identity.broker, clock.now()).await?;
            (Mode::Live, Some(lock), Some(store), stored)
        };
        tracing::info!(broker = %pool.identity.broker, collector = pool.identity.collector, workers = stored.workers.len(), dry_run, "starting");

        let broker = Broker::new(policy.clone(), pool.identity.clone(), mode, stored, fastrand::u64(..), clock.now())?;
        let counters = Counters::new(&policy)?;
        Ok(Self {
            view: View { broker: Arc::new(Mutex::new(broker)), store_error: Arc::default(), clock, counters },
            executor: Arc::new(Executor { policy, pool, clouds, store }),
            tasks: JoinSet::new(),
            unstored: Vec::new(),
            lock,
        })
    }

    pub fn view(&self) -> View {
        self.view.clone()
    }

    /// Runs until `stop`. Workers stay up, for the next start to adopt.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                () = tokio::time::sleep(TICK) => {}
                Some(event) = self.tasks.join_next() => self.step(event?).await,
            }
            while let Some(event) = self.tasks.try_join_next() {
                self.step(event?).await;
            }
            let timer = self.view.counters.tick_seconds.start_timer();
            let effects = self.view.broker().step(Event::Tick, self.view.clock.now());
            drop(timer);
            self.carry_out(effects).await;
        }
        tracing::info!("stopping; workers stay up");
        let deadline = tokio::time::Instant::now() + LAST_REPLIES;
        while let Ok(Some(event)) = tokio::time::timeout_at(deadline, self.tasks.join_next()).await {
            self.step(event?).await;
        }
        Ok(())
    }

    async fn step(&mut self, event: Event) {
        let effects = self.view.broker().step(event, self.view.clock.now());
        self.carry_out(effects).await;
    }

    async fn carry_out(&mut self, Effects { writes, actions, notes }: Effects) {
        notes.iter().for_each(|note| self.view.counters.record(note));
        let is_stored = self.store(writes).await;
        for action in actions {
            assert!(self.lock.is_some() || action.is_reading(), "a dry run must not act");
            match action {
                Action::Call(name, Call::Create(_)) if !is_stored => {
                    let refusal = SiteError::refused(NOT_STORED);
                    self.tasks.spawn(async { Event::Called(name, Reply::Created(Err(refusal))) })
                }
                Action::CallSchedd(schedd, JobCall::Evict(..)) if !is_stored => {
                    self.tasks.spawn(async { Event::ScheddCalled(schedd, Err(NOT_STORED.into())) })
                }
                Action::Kill(slot) if !is_stored => {
                    self.tasks.spawn(async { Event::Killed(slot, Err(NOT_STORED.into())) })
                }
                action => self.tasks.spawn(self.executor.clone().perform(action)),
            };
        }
    }

    /// Whether everything asked for so far is stored.
    async fn store(&mut self, writes: Vec<Write>) -> bool {
        let Some(store) = self.executor.store.as_ref().filter(|_| self.lock.is_some()) else { return false };
        self.unstored.extend(writes);
        if !self.unstored.is_empty() {
            let error = store.write(&self.unstored).await.err().map(|error| format!("{error:#}"));
            match (&error, &*self.view.store_error()) {
                (None, _) => self.unstored.clear(),
                (Some(error), None) => {
                    tracing::error!(error, "cannot write to the database, so nothing is booted or evicted")
                }
                (Some(_), Some(_)) => {}
            }
            *self.view.store_error() = error;
        }
        self.unstored.is_empty()
    }
}
