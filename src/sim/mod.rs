//! Runs the daemon's own core and outbox against a modelled pool, cloud and database, in virtual time.
//!
//! All chance comes from one seed, so a run can be replayed exactly.

mod agenda;
pub mod faults;
pub mod fixed_pool;
mod mishaps;
mod promises;
pub mod replay;
pub mod scenario;
mod store;
mod tally;
#[cfg(test)]
pub(crate) mod tests;
pub mod workload;
pub mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use mishaps::Mishap;

use self::{
    agenda::Agenda,
    faults::Service,
    store::Store,
    world::{Setup, World},
};
use crate::{
    control::{Action, Batch, Broker, Effects, Event, Mode, Outbox, Released},
    model::*,
    policy::Identity,
};

/// The longest that a broker is left alone while nothing changes.
const LONGEST_REST: Duration = minutes(10);
/// A request begins and ends by the clock, with no change in the world.
const REQUESTS_REST: Duration = seconds(10);

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Between a broker's looks at the world.
    pub step: Duration,
    /// Of a call, each way, at most.
    pub latency: Duration,
    /// The broker looks less and less often while nothing changes.
    pub may_rest: bool,
    /// But not while a worker is idle, fenced or on its way, which would then go late.
    pub minds_deadlines: bool,
}

/// One broker, from when it takes the lease. It is known by its epoch.
struct Process {
    broker: Broker,
    outbox: Outbox<()>,
    /// How far its clock is off, in milliseconds.
    skew: i64,
    frozen_until: Timestamp,
    next_tick: Option<Timestamp>,
    last_tick: Timestamp,
    /// The idle jobs of the last queue that it was shown of each schedd, until it has planned for them.
    shown: BTreeMap<ScheddName, u64>,
}

enum Item {
    /// The action reaches its service, and unless it is lost the answer comes back after this long.
    Land(u64, Action, Option<Duration>),
    Commit(u64, Batch, Option<Duration>),
    /// These wait while their process is frozen.
    For(u64, Input),
    Start,
}

enum Input {
    Tick,
    Event(Event),
    /// `None` if it is not known whether the batch is stored, and false if the process is deposed.
    Stored(Option<bool>),
}

pub struct Simulation {
    pub world: World,
    pub store: Store,
    pub pace: Pace,
    /// Every action with when it was sent, if they are being kept.
    pub log: Option<Vec<(Timestamp, Action)>>,
    pub script_failures: BTreeSet<String>,
    processes: BTreeMap<u64, Process>,
    agenda: Agenda<Item>,
    last_epoch: u64,
    /// The wall clock's error, which a broker takes on when it starts.
    skew: i64,
    /// The leader is killed before it has carried out more effects than this.
    effects_left: Option<u32>,
    /// The store has lost what processes before this one wrote.
    amnesia: u64,
    /// The world's count of changes at the last look, and since when it has stood.
    quiet: (u64, Timestamp),
}

impl Simulation {
    pub fn new(setup: Setup, pace: Pace, seed: u64, now: Timestamp) -> Self {
        let (world, (store, processes, agenda)) = (World::new(setup, seed, now), Default::default());
        let mut simulation = Self {
            world,
            store,
            pace,
            log: None,
            script_failures: BTreeSet::new(),
            processes,
            agenda,
            last_epoch: 0,
            skew: 0,
            effects_left: None,
            amnesia: 0,
            quiet: (0, now),
        };
        simulation.start();
        simulation
    }

    /// The one that holds the lease, if it is alive.
    pub fn leader(&self) -> Option<&Broker> {
        self.processes.get(&self.store.epoch).map(|process| &process.broker)
    }

    pub fn status(&self) -> Option<Status> {
        self.processes
            .get(&self.store.epoch)
            .map(|process| process.broker.status(Timestamp(self.world.now.0 + process.skew)))
    }

    pub fn run_until(&mut self, end: Timestamp) {
        loop {
            self.wake_for_changes();
            let until = self.agenda.next_time().unwrap_or(end).min(end);
            if let Some(sooner) = self.world.next_change().filter(|&at| at < until && self.pace.may_rest) {
                self.world.advance(sooner);
                continue;
            }
            self.world.advance(until);
            match self.agenda.pop_until(until) {
                Some((_, item)) => self.handle(item),
                None => return,
            }
        }
    }

    fn wake_for_changes(&mut self) {
        if self.world.changes != self.quiet.0 {
            self.quiet = (self.world.changes, self.world.now);
            let last =
                self.processes.get(&self.store.epoch).map(|process| process.last_tick).filter(|_| self.pace.may_rest);
            last.into_iter().for_each(|last| self.tick_by(self.store.epoch, self.world.now.max(last + self.pace.step)));
        }
    }

    fn tick_by(&mut self, epoch: u64, at: Timestamp) {
        if let Some(process) =
            self.processes.get_mut(&epoch).filter(|process| process.next_tick.is_none_or(|next| at < next))
        {
            process.next_tick = Some(at);
            self.agenda.add(at, Item::For(epoch, Input::Tick));
        }
    }

    fn start(&mut self) {
        self.last_epoch += 1;
        let (now, epoch, skew, stored) =
            (self.world.now, self.last_epoch, self.skew, self.store.claim(self.last_epoch));
        let (policy, identity) =
            (self.world.setup.policy.clone(), Identity::new(None, "collector".into(), "pool".into()));
        let outbox = Outbox::new(stored.last_entry);
        let broker =
            Broker::new(policy, identity, Mode::Live, stored, self.world.random.u64(..), Timestamp(now.0 + skew));
        let broker = broker.expect("the policy has every site");
        let process = Process {
            broker,
            outbox,
            skew,
            frozen_until: now,
            next_tick: None,
            last_tick: now,
            shown: BTreeMap::new(),
        };
        self.processes.insert(epoch, process);
        self.tick_by(epoch, now);
    }

    fn handle(&mut self, item: Item) {
        let now = self.world.now;
        match item {
            Item::Land(_, ref action, _) if self.world.faults.held_up.is_some_and(|is_held| is_held(action)) => {
                self.agenda.add(now + seconds(1), item)
            }
            Item::Land(epoch, action, answered_after) => {
                let event = self.land(epoch, action);
                if let Some(delay) = answered_after {
                    self.agenda.add(now + delay, Item::For(epoch, Input::Event(event)));
                }
            }
            Item::Commit(epoch, batch, answered_after) => {
                let is_stored = self.store.write(epoch, &batch);
                if let Some(delay) = answered_after {
                    self.agenda.add(now + delay, Item::For(epoch, Input::Stored(Some(is_stored))));
                }
            }
            Item::For(epoch, input) => match self.processes.get(&epoch).map(|process| process.frozen_until) {
                Some(thaw) if thaw > now => self.agenda.add(thaw, Item::For(epoch, input)),
                Some(_) => self.take_in(epoch, input),
                None => {}
            },
            Item::Start => self.start_when_possible(),
        }
    }

    fn take_in(&mut self, epoch: u64, input: Input) {
        let (now, Some(process)) = (self.world.now, self.processes.get_mut(&epoch)) else { return };
        match input {
            Input::Tick if process.next_tick.take_if(|next| *next <= now).is_some() => {
                process.last_tick = now;
                self.step(epoch, Event::Tick);
                self.check_reasons(epoch);
                self.send(epoch, true);
                let broker = self.processes.get(&epoch).map(|process| &process.broker);
                self.script_failures.extend(broker.into_iter().flat_map(Broker::script_failures).cloned());
                let has_requests = broker.is_some_and(|broker| broker.requests(None, false).next().is_some());
                let has_news = broker.is_some_and(Broker::has_news);
                if let Some(gap) = broker.map(Broker::least_gap).filter(|gap| has_news && !gap.is_zero()) {
                    self.tick_by(epoch, now + gap);
                }
                let rest =
                    if self.pace.may_rest && !has_news && (!self.pace.minds_deadlines || self.world.is_all_busy()) {
                        ((now - self.quiet.1) / 4).min(if has_requests { REQUESTS_REST } else { LONGEST_REST })
                    } else {
                        Duration::ZERO
                    };
                self.tick_by(epoch, now + rest.max(self.pace.step));
            }
            Input::Tick => {}
            Input::Event(event) => {
                if let Event::Queue(schedd, Ok(queue)) = &event {
                    process.shown.insert(schedd.clone(), queue.classes.iter().map(|class| class.idle).sum());
                }
                if let Event::Arrivals(schedd, _) = &event {
                    process.shown.remove(schedd);
                }
                self.step(epoch, event);
                // Those that come together are taken in together, as in the daemon.
                self.tick_by(epoch, now + 2 * self.pace.latency);
            }
            Input::Stored(Some(false)) => _ = self.processes.remove(&epoch),
            Input::Stored(answer) => {
                let released = process.outbox.answer(answer.is_some(), Timestamp(now.0 + process.skew));
                self.release(epoch, released);
            }
        }
    }

    fn step(&mut self, epoch: u64, event: Event) {
        self.change(epoch, |broker, now| ((), broker.step(event, now)));
    }

    fn change<T>(&mut self, epoch: u64, change: impl FnOnce(&mut Broker, Timestamp) -> (T, Effects)) -> Option<T> {
        let process = self.processes.get_mut(&epoch)?;
        let now = Timestamp(self.world.now.0 + process.skew);
        let (value, effects) = change(&mut process.broker, now);
        let released = process.outbox.push(effects, None, now);
        self.release(epoch, released);
        Some(value)
    }

    fn release(&mut self, epoch: u64, released: Released<()>) {
        for action in released.actions {
            if !self.survives_effect(epoch) {
                return;
            }
            let (now, trouble) = (self.world.now, self.world.trouble_for(&action));
            self.log.iter_mut().for_each(|log| log.push((now, action.clone())));
            self.check_is_on_record(epoch, &action);
            let fate = self.world.fate(trouble, self.pace.latency);
            let back = fate.lands_after.filter(|_| fate.error.is_none()).map(|there| fate.answered_after - there);
            if let Some(error) = fate.error {
                self.agenda
                    .add(now + fate.answered_after, Item::For(epoch, Input::Event(action.clone().failed(error))));
            }
            if let Some(there) = fate.lands_after {
                self.agenda.add(now + there, Item::Land(epoch, action, back));
            }
        }
        released.events.into_iter().for_each(|event| self.step(epoch, event));
        self.send(epoch, false);
    }

    fn send(&mut self, epoch: u64, is_renewal: bool) {
        let outbox = self.processes.get_mut(&epoch).map(|process| &mut process.outbox);
        let batch = outbox
            .filter(|outbox| is_renewal || !outbox.is_failing())
            .and_then(|outbox| outbox.send(is_renewal && epoch != self.store.epoch));
        let Some(batch) = batch.filter(|_| self.survives_effect(epoch)) else { return };
        let (now, fate) =
            (self.world.now, self.world.fate(self.world.faults.of(&Service::Store), self.pace.latency / 4));
        let back = fate.lands_after.filter(|_| fate.error.is_none()).map(|there| fate.answered_after - there);
        if fate.error.is_some() {
            self.agenda.add(now + fate.answered_after, Item::For(epoch, Input::Stored(None)));
        }
        if let Some(there) = fate.lands_after {
            self.agenda.add(now + there, Item::Commit(epoch, batch, back));
        }
    }
}
