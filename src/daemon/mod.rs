//! The outer layer: feeds the core events and the time, stores what it says, and then acts.

mod clock;
mod executor;
mod journal;
mod record;
mod reload;
mod view;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
pub use clock::Clock;
pub use executor::Executor;
pub use journal::Counters;
pub use reload::Resolve;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
pub use view::{NotStored, View};

use self::view::{Errand, locked};
use crate::{
    control::{Action, Broker, Call, Effects, Event, Mode, Reply},
    model::*,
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
    view: Arc<View>,
    errands: mpsc::Receiver<Errand>,
    tasks: JoinSet<Event>,
    /// Writes that the store has not taken yet, in order.
    unstored: Vec<Write>,
    last_entry: u64,
    /// `None` in a dry run, which neither writes nor acts.
    lock: Option<Lock>,
}

impl Daemon {
    pub async fn open(policy: Policy, config: PathBuf, dry_run: bool) -> Result<Self> {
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

        let (last_entry, (sender, errands)) = (stored.last_entry, mpsc::channel(64));
        let broker = Broker::new(policy.clone(), pool.identity.clone(), mode, stored, fastrand::u64(..), clock.now())?;
        let view = View {
            broker: Mutex::new(broker),
            counters: Counters::new(&policy)?,
            executor: watch::Sender::new(Arc::new(Executor { policy, pool, clouds, store })),
            errands: sender,
            store_error: Mutex::default(),
            reloading: Default::default(),
            reload_error: Mutex::default(),
            config,
            last_entry: watch::Sender::new(last_entry),
            clock,
            is_dry_run: dry_run,
        };
        Ok(Self { view: Arc::new(view), errands, tasks: JoinSet::new(), unstored: Vec::new(), last_entry, lock })
    }

    pub fn view(&self) -> Arc<View> {
        self.view.clone()
    }

    /// Runs until `stop`. Workers stay up, for the next start to adopt.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let (mut stop, mut daily) = (std::pin::pin!(stop), tokio::time::interval(minutes(24 * 60)));
        loop {
            tokio::select! {
                () = &mut stop => break,
                () = tokio::time::sleep(TICK) => {}
                Some(event) = self.tasks.join_next() => self.step(event?).await,
                Some(errand) = self.errands.recv() => self.run_errand(errand).await,
                _ = daily.tick() => self.prune().await,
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
        let effects = self.view.broker().close_accounts();
        self.carry_out(effects).await;
        Ok(())
    }

    async fn run_errand(&mut self, (errand, stored): Errand) {
        let effects = errand(&mut self.view.broker(), self.view.clock.now());
        self.carry_out(effects).await;
        stored.send(self.unstored.is_empty()).ok();
    }

    async fn prune(&self) {
        if let Some(store) = self.view.executor().store.as_ref().filter(|_| self.lock.is_some()) {
            store
                .prune(self.view.clock.now())
                .await
                .unwrap_or_else(|error| tracing::warn!(%error, "cannot prune the database"));
        }
    }

    async fn step(&mut self, event: Event) {
        let effects = self.view.broker().step(event, self.view.clock.now());
        self.carry_out(effects).await;
    }

    async fn carry_out(&mut self, Effects { mut writes, actions, notes }: Effects) {
        for note in &notes {
            self.view.counters.record(note);
            self.last_entry += 1;
            writes.push(Write::Entry(Entry { number: self.last_entry, ..record::entry(note, self.view.clock.now()) }));
        }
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
                action => self.tasks.spawn(self.view.executor().perform(action)),
            };
        }
    }

    /// Whether everything asked for so far is stored.
    async fn store(&mut self, writes: Vec<Write>) -> bool {
        let Some(store) = self.view.executor().store.clone().filter(|_| self.lock.is_some()) else { return false };
        self.unstored.extend(writes);
        if !self.unstored.is_empty() {
            let error = store.write(&self.unstored).await.err().map(|error| format!("{error:#}"));
            match (&error, &*locked(&self.view.store_error)) {
                (None, _) => {
                    self.unstored.clear();
                    self.view.last_entry.send_replace(self.last_entry);
                }
                (Some(error), None) => {
                    tracing::error!(error, "cannot write to the database, so nothing is booted or evicted")
                }
                (Some(_), Some(_)) => {}
            }
            *locked(&self.view.store_error) = error;
        }
        self.unstored.is_empty()
    }
}
