//! What is known of the pool. A failed reading keeps the last good one, and marks it stale.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Action, Broker, Reading, arrivals::Arrivals, clearing::Clearing, occupancy::ScheddJobs, pacing::Touches,
    poll::Poll, room::FreeRoom, waits::Sightings,
};
use crate::model::*;

/// A restarted collector takes minutes to relearn its schedds, and their jobs run on meanwhile.
const FORGET_SCHEDD: Duration = minutes(60);
/// For this long an unreachable schedd's last known jobs keep their workers.
const TRUST_STALE_QUEUE: Duration = minutes(15);
/// So many idle jobs take a schedd about a tenth of a second to group.
const LARGE_QUEUE: u64 = 10_000;
/// HTCondor's default `NEGOTIATOR_INTERVAL`.
const DEFAULT_CYCLE: Duration = seconds(60);

#[derive(Clone, Debug, Default)]
pub struct PoolView {
    pub daemons_poll: Poll,
    pub negotiator_poll: Poll,
    pub slots_poll: Poll,
    /// Since when the collector has listed some schedd in each answer. One that lists none has lost its ads.
    pub listing_since: Option<Timestamp>,
    pub negotiator: Negotiator,
    pub schedds: BTreeMap<ScheddName, Schedd>,
    /// Of the schedds whose writes can be seen from here.
    pub touches: BTreeMap<ScheddName, Touches>,
    pub machines: BTreeMap<String, Machine>,
    reschedule_poll: Poll,
    pub wants_reschedule: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Schedd {
    pub poll: Poll,
    pub queue: Queue,
    pub ad: ScheddAd,
    pub jobs: ScheddJobs,
    pub arrivals: Arrivals,
    pub sightings: Sightings,
    pub clearing: Clearing,
    listed: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub kind: KindId,
    pub partitionable: bool,
    pub free: FreeRoom,
    pub owner: Option<(GroupName, Resources)>,
}

impl PoolView {
    pub fn classes(&self) -> impl Iterator<Item = &JobClass> {
        self.schedds.values().flat_map(|schedd| &schedd.queue.classes)
    }

    pub fn cycle(&self) -> Duration {
        self.negotiator.cycle.unwrap_or(DEFAULT_CYCLE)
    }

    /// When the oldest of the queues that can cause a boot was read.
    pub fn queues_read(&self, now: Timestamp) -> Timestamp {
        let waiting =
            self.schedds.values().filter(|schedd| schedd.poll.is_fresh(now) && !schedd.queue.classes.is_empty());
        waiting.filter_map(|schedd| schedd.poll.read_at).min().unwrap_or(now)
    }

    /// Whether a worker that nobody wants is really not wanted.
    pub fn knows_demand(&self, now: Timestamp) -> bool {
        let has_asked_all = self.schedds.values().all(|schedd| schedd.poll.has_tried());
        self.daemons_poll.read_at.is_some() && has_asked_all && self.slots_poll.is_fresh(now)
    }
}

impl Broker {
    /// Otherwise a new worker waits for the next cycle, by default up to a minute.
    pub(super) fn reschedule(&mut self) {
        let pool = &mut self.pool;
        if pool.wants_reschedule && pool.reschedule_poll.start_after(seconds(1), self.now) {
            pool.wants_reschedule = false;
            self.effects.actions.push(Action::Reschedule);
        }
    }

    pub(super) fn on_rescheduled(&mut self, result: Reading<()>) {
        self.pool.reschedule_poll.finish("condor_reschedule", result, self.now, &mut self.effects.notes);
    }

    pub(super) fn on_daemons(&mut self, reading: Reading<Daemons>) {
        let (pool, now) = (&mut self.pool, self.now);
        let Some((daemons, _)) = pool.daemons_poll.finish("the collector", reading, now, &mut self.effects.notes)
        else {
            return;
        };
        pool.listing_since = pool.listing_since.or(Some(now)).filter(|_| !daemons.schedds.is_empty());
        for (name, ad) in daemons.schedds {
            let schedd = pool.schedds.entry(name).or_default();
            if schedd.ad.hook != ad.hook {
                self.trust.poll.hurry();
            }
            (schedd.ad, schedd.listed) = (ad, now);
        }
        pool.schedds.retain(|_, schedd| now - schedd.listed < FORGET_SCHEDD || schedd.poll.is_fresh(now));
    }

    pub(super) fn on_negotiator(&mut self, reading: Reading<Negotiator>) {
        let poll = &mut self.pool.negotiator_poll;
        if let Some((negotiator, _)) = poll.finish("the negotiator", reading, self.now, &mut self.effects.notes) {
            self.pool.negotiator = negotiator;
        }
    }

    pub(super) fn on_queue(&mut self, name: &ScheddName, reading: Reading<Queue>) {
        let Some(schedd) = self.pool.schedds.get_mut(name) else { return };
        match schedd.poll.finish(format_args!("schedd {name}"), reading, self.now, &mut self.effects.notes) {
            Some((queue, began)) => {
                // A hold of ours may have landed late, or be an earlier leader's.
                if queue.held != schedd.queue.held && !queue.held.is_empty() {
                    schedd.jobs.poll.hurry();
                }
                if queue.classes.iter().map(|class| class.idle).sum::<u64>() >= LARGE_QUEUE {
                    schedd.poll.believe_cost();
                }
                schedd.sightings.observe(&queue, self.now);
                schedd.clearing.observe(&queue.producers, began);
                schedd.set_queue(queue, began);
                if self.watches.observe(&schedd.queue.classes, self.now) {
                    self.pool.slots_poll.hurry();
                }
            }
            None if schedd.poll.read_at.is_some_and(|read| self.now - read > TRUST_STALE_QUEUE) => {
                schedd.queue.classes.clear();
            }
            None => {}
        }
    }

    pub(super) fn on_slots(&mut self, reading: Reading<Slots>) {
        let (pool, now) = (&mut self.pool, self.now);
        let Some((slots, began)) =
            pool.slots_poll.finish("the collector's slots", reading, now, &mut self.effects.notes)
        else {
            return;
        };
        let queues_read = pool.queues_read(now);
        pool.machines.retain(|name, machine| {
            let free = slots.machines.get(name).map(|slot| slot.free).unwrap_or_default();
            machine.owner = None;
            machine.free.update(free, queues_read, now);
            machine.free.as_queues_saw_it(queues_read) != Resources::default()
        });
        for (name, MachineSlot { kind, free, partitionable, owner }) in slots.machines {
            let new = || Machine { kind, partitionable, free: FreeRoom::new(free, now), owner: None };
            let machine = pool.machines.entry(name).or_insert_with(new);
            (machine.kind, machine.owner) = (kind, owner);
        }
        for change in self.fleet.observe_slots(slots.workers, began, queues_read, now) {
            self.turnover.count(&change, now);
            change.idled.into_iter().for_each(|gap| self.gaps.add(&change.group, gap));
        }
    }
}
