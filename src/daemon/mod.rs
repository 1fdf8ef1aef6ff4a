//! The outer layer: feeds the core events and the time, stores what it says, and then acts.

mod clerk;
mod clock;
mod clusters;
mod counters;
mod executor;
mod journal;
mod queue_log;
mod reload;
mod view;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
pub use clock::Clock;
pub use counters::Counters;
pub use executor::Executor;
pub use reload::Resolve;
use sd_notify::NotifyState;
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinHandle, JoinSet},
    time::{Instant, MissedTickBehavior, interval, sleep, timeout_at},
};
pub use view::{NotStored, View};

use self::{
    clerk::{Clerk, News},
    view::{Errand, locked},
};
use crate::{
    control::{Batch, Broker, Effects, Event, Mode, Note, Outbox, Released},
    data::Catalogs,
    model::*,
    policy::Policy,
    pool::Pool,
    site,
    store::{Lease, Store},
};

const TICK: Duration = Duration::from_millis(100);
/// A standby reads the pool only to answer questions, and so less often than the leader.
const STANDBY_TICK: Duration = seconds(5);
/// How long a stop waits for calls under way. The next start finds out what became of any others.
const LAST_REPLIES: Duration = seconds(5);

type Asker = oneshot::Sender<bool>;

pub struct Daemon {
    view: Arc<View>,
    errands: mpsc::Receiver<Errand>,
    tasks: JoinSet<Event>,
    /// Only a leader has one. Any other broker neither writes nor acts.
    outbox: Option<Outbox<Asker>>,
    batches: mpsc::Sender<Batch>,
    /// The last event in the batch that is with the store.
    sent_entry: Option<u64>,
    news: mpsc::Receiver<News>,
    clerk: Option<JoinHandle<()>>,
    has_rivals: bool,
}

/// It does nothing unless systemd has started this process.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

impl Daemon {
    pub async fn open(policy: Policy, config: PathBuf, dry_run: bool) -> Result<Self> {
        let (policy, clock) = (Arc::new(policy), Clock::start());
        let pool = Pool::open(policy.clone()).await?;
        let (identity, clouds, store) =
            (pool.identity.clone(), site::open(&policy, &pool.identity)?, Store::new(&policy.database)?);
        tracing::info!(broker = %identity.broker, collector = identity.collector, database = %policy.database, dry_run, "starting");

        let (mode, templates) = match dry_run {
            true => (Mode::DryRun, store.templates().await.unwrap_or_default()),
            false => (Mode::Standby, Templates::new()),
        };
        let stored = Stored { templates, ..Stored::default() };
        let broker = Broker::new(policy.clone(), identity.clone(), mode, stored, fastrand::u64(..), clock.now())?;
        let (catalogs, counters) = (Catalogs::open(&policy)?, Counters::new(&policy)?);
        let executor = Executor { policy: policy.clone(), pool, clouds, catalogs, store, counters };
        let (view, errands) = View::new(broker, executor, config, clock, dry_run);
        let ((batches, to_store), (from_store, news)) = (mpsc::channel(1), mpsc::channel(1));
        let (view, tasks) = (Arc::new(view), JoinSet::new());
        let mut daemon = Self {
            view,
            errands,
            tasks,
            outbox: None,
            batches,
            sent_entry: None,
            news,
            clerk: None,
            has_rivals: false,
        };
        if !dry_run {
            let mut clerk = Clerk::open(&policy, identity.broker, clock).await?;
            daemon.has_rivals = !clerk.is_alone();
            daemon.hear(clerk.watch().await?)?;
            daemon.clerk = Some(tokio::spawn(clerk.run(to_store, from_store)));
        }
        Ok(daemon)
    }

    pub fn view(&self) -> Arc<View> {
        self.view.clone()
    }

    /// Runs until `stop`. Workers stay up, for the next leader to adopt.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let (mut stop, mut pruning, mut renewal) =
            (std::pin::pin!(stop), interval(minutes(1)), interval(Lease::RENEW_EVERY));
        // From the loop itself, so that a broker that has stopped deciding is restarted.
        let mut watchdog = interval(sd_notify::watchdog_enabled().map_or(minutes(60), |limit| (limit / 4).max(TICK)));
        [&mut pruning, &mut renewal, &mut watchdog]
            .into_iter()
            .for_each(|timer| timer.set_missed_tick_behavior(MissedTickBehavior::Delay));
        let (touched, mut touches) = mpsc::channel(1);
        if let Some((schedd, log)) = self.view.executor().pool.own_schedd() {
            let log = PathBuf::from(log);
            std::thread::spawn(move || queue_log::watch(&schedd, &log, &touched));
        }
        let mut next_tick = Instant::now();
        tell_systemd(NotifyState::Ready);
        loop {
            let mut is_renewal = false;
            tokio::select! {
                () = &mut stop => break,
                () = tokio::time::sleep_until(next_tick) => {}
                Some(event) = self.tasks.join_next() => self.step(event?),
                Some(errand) = self.errands.recv() => self.run_errand(errand),
                Some((schedd, touch)) = touches.recv() => self.step(Event::Touched(schedd, touch)),
                Some(news) = self.news.recv() => self.hear(news)?,
                _ = renewal.tick() => is_renewal = true,
                _ = watchdog.tick() => tell_systemd(NotifyState::Watchdog),
                _ = pruning.tick() => self.prune(),
            }
            while let Some(event) = self.tasks.try_join_next() {
                self.step(event?);
            }
            while let Ok(errand) = self.errands.try_recv() {
                self.run_errand(errand);
            }
            let is_standby = self.outbox.is_none() && !self.view.is_dry_run;
            if !is_standby || Instant::now() >= next_tick || self.view.broker().has_news() {
                self.tick();
                next_tick = Instant::now() + if is_standby { STANDBY_TICK } else { TICK };
            }
            self.send(is_renewal);
        }
        tracing::info!("stopping; workers stay up");
        tell_systemd(NotifyState::Stopping);
        self.wind_down().await
    }

    async fn wind_down(mut self) -> Result<()> {
        let deadline = Instant::now() + LAST_REPLIES;
        while let Ok(Some(event)) = timeout_at(deadline, self.tasks.join_next()).await {
            self.step(event?);
            self.send(false);
        }
        let effects = self.view.broker().close_accounts();
        self.carry_out(effects, None);
        let finish = async {
            while self.outbox.as_ref().is_some_and(|outbox| !outbox.is_empty() && !outbox.is_failing()) {
                self.send(false);
                let news = self.news.recv().await.context("the database's task has ended")?;
                self.hear(news)?;
            }
            anyhow::Ok(())
        };
        timeout_at(deadline + LAST_REPLIES, finish).await.unwrap_or(Ok(()))?;
        drop((self.batches, self.news, self.tasks));
        if let Some(clerk) = self.clerk {
            tokio::select! { _ = clerk => {}, () = sleep(LAST_REPLIES) => {} }
        }
        Ok(())
    }

    fn hear(&mut self, news: News) -> Result<()> {
        let error = if let News::Failed(error) = &news { Some(format!("{error:#}")) } else { None };
        match (std::mem::replace(&mut *locked(&self.view.store_error), error.clone()), &error) {
            (None, Some(error)) => {
                tracing::error!(error, "the database fails, so nothing is booted, evicted or deleted")
            }
            (Some(_), None) => tracing::info!("the database works again"),
            _ => {}
        }
        match news {
            News::Role(leadership, Some(stored)) if leadership.is_leader => self.take_role(leadership, *stored)?,
            News::Role(leadership, stored) => {
                if let Some(stored) = stored {
                    self.view.last_entry.send_replace(stored.last_entry);
                    self.view.broker().follow(*stored, self.view.clock.now());
                }
                self.view.set_leadership(leadership);
            }
            News::Deposed => self.take_role(Leadership::default(), Stored::default())?,
            News::Stored | News::Failed(_) => {
                if error.is_none() {
                    self.renew();
                }
                self.sent_entry
                    .filter(|_| error.is_none())
                    .into_iter()
                    .for_each(|last| _ = self.view.last_entry.send_replace(last));
                let released = self.outbox.as_mut().map(|outbox| outbox.answer(error.is_none(), self.view.clock.now()));
                released.into_iter().for_each(|released| self.release(released));
            }
        }
        Ok(())
    }

    /// Starts the core afresh, and drops all that the last one had under way.
    fn take_role(&mut self, leadership: Leadership, stored: Stored) -> Result<()> {
        let (executor, mode) = (self.view.executor(), if leadership.is_leader { Mode::Live } else { Mode::Standby });
        (self.tasks, self.outbox) = (JoinSet::new(), leadership.is_leader.then(|| Outbox::new(stored.last_entry)));
        self.view.last_entry.send_replace(stored.last_entry);
        let (policy, identity) = (executor.policy.clone(), executor.pool.identity.clone());
        *self.view.broker() = Broker::new(policy, identity, mode, stored, fastrand::u64(..), self.view.clock.now())?;
        if let Some(leader) = leadership.leader.as_ref().filter(|_| self.has_rivals) {
            let text = format!("{leader} has become the leader, with epoch {}", leadership.epoch);
            let note = Note::Change { kind: "leader", group: None, subject: None, by: None, text };
            self.carry_out(Effects { notes: vec![note], ..Effects::default() }, None);
        }
        self.view.set_leadership(leadership);
        self.renew();
        Ok(())
    }

    fn renew(&self) {
        *locked(&self.view.lease_until) = self.has_rivals.then(|| self.view.clock.now() + Lease::LENGTH);
    }

    fn run_errand(&mut self, (errand, asker): Errand) {
        let effects = errand(&mut self.view.broker(), self.view.clock.now());
        self.carry_out(effects, Some(asker));
    }

    fn prune(&mut self) {
        let (retention, now) = (self.view.executor().policy.retention, self.view.clock.now());
        let prune = Write::Prune(now.less(retention.events), Day::of(now.less(retention.usage)));
        self.carry_out(Effects { writes: vec![prune], ..Effects::default() }, None);
    }

    fn tick(&mut self) {
        let (began, last_pass) = (Instant::now(), self.view.broker().last_pass());
        self.step(Event::Tick);
        if self.view.broker().last_pass() != last_pass {
            self.view.counters.count_pass(began.elapsed());
        }
    }

    fn step(&mut self, event: Event) {
        let effects = self.view.broker().step(event, self.view.clock.now());
        self.carry_out(effects, None);
    }

    fn carry_out(&mut self, effects: Effects, asker: Option<Asker>) {
        // A standby would report each of the leader's changes a second time.
        let is_its_own = self.outbox.is_some() || self.view.is_dry_run;
        let notes =
            effects.notes.iter().filter(|note| is_its_own || matches!(note, Note::Trouble { .. } | Note::Recovered(_)));
        for note in notes {
            journal::log(note);
            self.view.counters.count(note);
        }
        effects.measures.iter().filter(|_| is_its_own).for_each(|measure| self.view.counters.measure(measure));
        let released = match &mut self.outbox {
            Some(outbox) => outbox.push(effects, asker, self.view.clock.now()),
            None => {
                assert!(effects.actions.iter().all(|action| action.is_reading()), "only a leader acts");
                Released {
                    actions: effects.actions,
                    events: Vec::new(),
                    askers: Vec::from_iter(asker.map(|asker| (asker, false))),
                }
            }
        };
        self.release(released);
    }

    fn release(&mut self, Released { actions, events, askers }: Released<Asker>) {
        askers.into_iter().for_each(|(asker, is_stored)| _ = asker.send(is_stored));
        actions.into_iter().for_each(|action| _ = self.tasks.spawn(self.view.executor().perform(action)));
        events.into_iter().for_each(|event| self.step(event));
    }

    /// A store that fails is tried only at the pace of renewals.
    fn send(&mut self, is_renewal: bool) {
        let outbox = self.outbox.as_mut().filter(|outbox| is_renewal || !outbox.is_failing());
        if let Some(batch) = outbox.and_then(|outbox| outbox.send(is_renewal && self.has_rivals)) {
            self.sent_entry = batch
                .writes
                .iter()
                .rev()
                .find_map(|write| if let Write::Entry(entry) = write { Some(entry.number) } else { None });
            self.batches.try_send(batch).expect("the clerk has answered the last one");
        }
    }
}
