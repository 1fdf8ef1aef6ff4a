//! The daemon, as the HTTP server sees it. It reads the core directly, and changes go through the loop.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::{mpsc, oneshot, watch};

use super::{Clock, Counters, Executor};
use crate::{
    control::{Broker, Effects},
    model::*,
    store::Store,
};

/// Something for the loop to do between two steps. The sender is told whether it has been stored.
pub type Errand = (Box<dyn FnOnce(&mut Broker, Timestamp) -> Effects + Send>, oneshot::Sender<bool>);

pub struct View {
    broker: Mutex<Broker>,
    pub(super) executor: watch::Sender<Arc<Executor>>,
    errands: mpsc::Sender<Errand>,
    pub(super) store_error: Mutex<Option<String>>,
    leadership: Mutex<Leadership>,
    /// `None` where no other broker could take it.
    pub(super) lease_until: Mutex<Option<Timestamp>>,
    pub(super) reloading: tokio::sync::Mutex<()>,
    pub(super) reload_error: Mutex<Option<String>>,
    pub(super) config: PathBuf,
    /// The number of the last event that has been stored.
    pub last_entry: watch::Sender<u64>,
    pub clock: Clock,
    pub counters: Counters,
    pub is_dry_run: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the database cannot be written, so this would not outlast a restart")]
pub struct NotStored;

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic while it is held ends the process")
}

impl View {
    pub(super) fn new(
        broker: Broker,
        executor: Executor,
        config: PathBuf,
        clock: Clock,
        is_dry_run: bool,
    ) -> (Self, mpsc::Receiver<Errand>) {
        let (errands, inbox) = mpsc::channel(256);
        let view = Self {
            broker: Mutex::new(broker),
            counters: executor.counters.clone(),
            executor: watch::Sender::new(Arc::new(executor)),
            errands,
            store_error: Mutex::default(),
            leadership: Mutex::default(),
            lease_until: Mutex::default(),
            reloading: Default::default(),
            reload_error: Mutex::default(),
            config,
            last_entry: watch::Sender::new(0),
            clock,
            is_dry_run,
        };
        (view, inbox)
    }

    pub(super) fn set_leadership(&self, leadership: Leadership) {
        let before = std::mem::replace(&mut *locked(&self.leadership), leadership.clone());
        if before != leadership {
            tracing::info!(epoch = leadership.epoch, "{leadership}");
        }
    }

    /// As it was last known. A leader whose database fails may have been deposed since.
    pub fn leadership(&self) -> Leadership {
        locked(&self.leadership).clone()
    }

    pub fn surely_leads(&self) -> bool {
        self.leadership().is_leader && locked(&self.lease_until).is_none_or(|until| self.clock.now() < until)
    }

    /// `None` in a dry run, which keeps no record.
    pub fn store(&self) -> Option<Store> {
        (!self.is_dry_run).then(|| self.executor().store.clone())
    }

    pub fn broker(&self) -> MutexGuard<'_, Broker> {
        locked(&self.broker)
    }

    /// With the policy that is in force.
    pub fn executor(&self) -> Arc<Executor> {
        self.executor.borrow().clone()
    }

    /// It changes at each reload.
    pub fn reloads(&self) -> watch::Receiver<Arc<Executor>> {
        self.executor.subscribe()
    }

    pub fn status(&self) -> Status {
        let mut status = self.broker().status(self.clock.now());
        (status.sources, status.leadership) = (self.sources(), self.leadership());
        status
            .alerts
            .extend(locked(&self.reload_error).iter().map(|error| format!("the last reload was refused: {error}")));
        status
    }

    pub fn sources(&self) -> Vec<SourceStatus> {
        let (mut sources, error) = (self.broker().sources(self.clock.now()), locked(&self.store_error).clone());
        sources.push(SourceStatus { name: "database".into(), fresh: error.is_none(), last_read: None, error });
        sources
    }

    /// Runs `change` on the core, and returns once its effects are stored. An emergency stop must work
    /// without a database, so the change holds either way.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Broker, Timestamp) -> (T, Effects) + Send + 'static,
    ) -> Result<T, NotStored> {
        let ((give, answer), (tell, stored)) = (oneshot::channel(), oneshot::channel());
        let errand = move |broker: &mut Broker, now| {
            let (value, effects) = change(broker, now);
            give.send(value).ok();
            effects
        };
        self.errands.send((Box::new(errand), tell)).await.map_err(|_| NotStored)?;
        match (answer.await, stored.await) {
            (Ok(value), Ok(is_stored)) if is_stored || self.is_dry_run => Ok(value),
            _ => Err(NotStored),
        }
    }

    /// Stores a change that the core has no part in, with its line in the record.
    pub async fn record(
        &self,
        kind: &'static str,
        by: &str,
        text: String,
        writes: Vec<Write>,
    ) -> Result<(), NotStored> {
        let note = crate::control::Note::Change { kind, group: None, subject: None, by: Some(by.into()), text };
        self.change(|_, _| ((), Effects { notes: vec![note], writes, ..Effects::default() })).await
    }
}
