//! Turns the plan's takes into fences, closures and, once they are safe, recorded evictions.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Note, Reading, fleet::Tracked, pool_view::Machine};
use crate::{
    model::*,
    plan::{Guest, Host},
    policy::{Preemption, Sharing},
};

/// A fence stays for this long after its last claim, which may only have been out of sight.
const UNNEEDED: Duration = seconds(15);
/// A hold that meets a job in the instant that it ends makes it run again. The chance of that is about
/// a twentieth of a second over the job's age, so a younger one is left to end or to grow older.
pub const LEAST_AGE: Duration = seconds(10);
/// A job is on its slot a moment before our reading of its queue shows that.
const JUST_STARTED: Duration = seconds(10);
/// A machine that cannot be closed is left alone for this long, and its owner's jobs go elsewhere.
const RETRY_CLOSING: Duration = minutes(5);

/// A machine's closure to guests. It is not stored, as it lapses by itself.
#[derive(Clone, Debug, Default)]
pub struct Closure {
    until: Timestamp,
    asking: Option<Timestamp>,
    pub failure: Option<(Timestamp, String)>,
}

pub type Closures = BTreeMap<String, Closure>;

/// Slots that are evicted together or not at all: a worker's, or one guest's.
pub struct Victim<'b> {
    pub occupants: &'b [Occupant],
    worker: Option<&'b Tracked>,
    host: &'b GroupName,
    claimant: Claimant,
    /// No new job can take the room.
    is_closed: bool,
}

impl Broker {
    pub(super) fn is_closed(&self, slot: &str) -> bool {
        self.closures.get(slot).is_some_and(|closure| closure.until > self.now)
    }

    pub(super) fn victims(&self) -> impl Iterator<Item = Victim<'_>> {
        let evicting = self.plan.takes.iter().filter(|(_, take)| take.evicts && take.not_before <= self.now);
        let planned = evicting.filter_map(|(name, take)| Some((self.fleet.workers.get(name)?, take.claimant.clone()?)));
        let ordered =
            self.fleet.workers.values().filter(|Tracked { record: Worker { name, offer, phase, .. }, .. }| {
                let may_go = |slot| self.protection(slot, &offer.group).is_none_or(|protection| protection.restartable);
                *phase == Phase::Fenced(Departure::Deleted) && self.occupants_of(&Worker::slot(name)).iter().all(may_go)
            });
        let ordered = ordered
            .map(|worker| (worker, Claimant { group: worker.record.offer.group.clone(), ground: Ground::Operator }));
        let expiring = self.policy.clusters().flat_map(|(site, _)| self.fleet.at(site)).filter(|worker| {
            let (Worker { limit_seconds, created, phase, .. }, grace) =
                (&worker.record, self.policy.sharing.eviction_grace);
            let left = |limit: Duration| limit - (grace + minutes(1)).min(limit / 4);
            let is_due = limit_seconds.is_some_and(|limit| self.now - *created >= left(seconds(limit)));
            is_due && matches!(phase, Phase::Fenced(cause) if *cause != Departure::Deleted)
        });
        let expiring = expiring
            .map(|worker| (worker, Claimant { group: worker.record.offer.group.clone(), ground: Ground::TimeLimit }));
        let workers = planned
            .chain(ordered)
            .chain(expiring)
            .filter(|(worker, _)| !self.spares_jobs(&worker.record.offer.group, Some(&worker.record)));
        let workers = workers.map(|(worker, claimant)| {
            let name = &worker.record.name;
            let is_closed =
                matches!((worker.record.phase, worker.fence), (Phase::Fenced(_), Some((FenceOutcome::Draining, _))));
            let (occupants, host) = (self.occupants_of(&Worker::slot(name)), &worker.record.offer.group);
            Victim { occupants, worker: Some(worker), host, claimant, is_closed }
        });
        let on_machines = self.plan.closures.iter().flat_map(|parent| self.occupants_of(parent));
        let guests = on_machines.filter_map(|slot| {
            let (claimant, is_closed) = (self.plan.guests.get(&slot.slot)?, self.is_closed(&slot.parent));
            Some(Victim {
                occupants: std::slice::from_ref(slot),
                worker: None,
                host: &claimant.group,
                claimant: claimant.clone(),
                is_closed,
            })
        });
        workers.chain(guests)
    }

    pub(super) fn take_back(&mut self) {
        for (name, take) in self.plan.takes.clone() {
            let Some(worker) = self.fleet.workers.get_mut(&name) else { continue };
            (worker.needed_at, worker.needed_by) =
                (self.now, take.claimant.as_ref().map(|claimant| claimant.group.clone()));
            if worker.record.phase == Phase::Ready {
                self.effects.notes.push(Note::Taking(worker.record.clone(), take.claimant));
                self.move_worker(&name, Phase::Fenced(Departure::MakingRoom));
            }
        }
        self.keep_fences_of_the_hindered();
        self.close_machines();

        let ready = self.victims().filter_map(|victim| {
            let (records, worker) =
                (self.records_for(&victim)?, victim.worker.map(|worker| worker.record.name.clone()));
            Some((victim.claimant.ground, records, worker, victim.occupants.to_vec()))
        });
        let mut ready: Vec<_> = ready.collect();
        ready.sort_by_key(|(ground, ..)| (!ground.is_urgent(), *ground));
        let Sharing { eviction_budget, eviction_interval, .. } = self.policy.sharing;
        for (ground, records, worker, slots) in ready {
            // A worker with more jobs than the whole budget could otherwise never go.
            let spent = self.evictions.spent(eviction_interval, self.now);
            if spent + records.len() as u64 > eviction_budget && spent > 0 && !ground.is_urgent() {
                break;
            }
            self.evict(records, worker.as_ref(), &slots);
        }
    }

    fn evict(&mut self, records: Vec<Eviction>, worker: Option<&WorkerName>, slots: &[Occupant]) {
        let worker = worker.and_then(|name| self.fleet.workers.get_mut(name));
        let site = worker.as_ref().map_or(MACHINES.into(), |worker| worker.record.offer.site.clone());
        let is_settled = |cause: Departure| {
            cause.is_failure() || matches!(cause, Departure::Deleted | Departure::Preempted | Departure::TimeLimit)
        };
        if let Some(worker) =
            worker.filter(|worker| !slots.is_empty() && !worker.record.phase.departure().is_some_and(is_settled))
        {
            let fence = worker.fence;
            worker.enter(Phase::Fenced(Departure::Preempted), self.now, &mut self.effects);
            worker.fence = fence;
        }
        slots.iter().for_each(|slot| self.deadlines.watch(slot));
        for record in records {
            let lost = record.work_lost as f64 / 3600.0;
            self.accounts.add(Day::of(self.now), &record.group, &site, Spent { lost, ..Spent::default() });
            self.evictions.begin(record, &mut self.effects);
        }
    }

    /// A group that cannot boot just now claims nothing, but has not stopped needing the room.
    fn keep_fences_of_the_hindered(&mut self) {
        let is_passing = |reason: &Reason| reason.is_passing() || matches!(reason, Reason::StaleReading { .. });
        let waiting = self.waiting.iter().filter(|waiting| is_passing(&waiting.reason));
        let hindered: BTreeSet<_> =
            waiting.filter_map(|waiting| Some(self.policy.groups.get(waiting.group.as_ref()?)?.home())).collect();
        for worker in self.fleet.workers.values_mut().filter(|_| !hindered.is_empty()) {
            if worker.needed_by.as_ref().is_none_or(|group| hindered.contains(group)) {
                worker.needed_at = self.now;
            }
        }
    }

    /// `None` until it is closed, its slots have been read since, and each job has had its `min_runtime`.
    fn records_for(&self, victim: &Victim<'_>) -> Option<Vec<Eviction>> {
        if !victim.is_closed || !self.occupancy.poll.is_fresh(self.now) {
            return None;
        }
        let mut records = Vec::new();
        for slot in victim.occupants {
            // Its job may have started since this ad. If not, the drain ends the claim.
            let job = slot.job.as_ref()?;
            let jobs =
                self.jobs_of(&job.schedd).filter(|jobs| jobs.asked.has_victims && jobs.asked.ids.contains(&job.id))?;
            let protection = self.protection(slot, victim.host).filter(|_| !victim.claimant.ground.is_urgent());
            let is_young =
                slot.running_for < protection.map_or(LEAST_AGE, |protection| protection.min_runtime.max(LEAST_AGE));
            match slot.state {
                SlotState::Preempting => {}
                SlotState::Running if victim.worker.is_some() => return None,
                _ if is_young => return None,
                _ => {}
            }
            let facts = jobs.reading.jobs.get(&job.id).filter(|facts| facts.state == JobState::Running);
            let Some(facts) = facts.filter(|_| !self.evictions.has_record(slot, self.now)) else { continue };
            records.push(Eviction {
                job: job.clone(),
                global_id: facts.global_id.clone(),
                group: facts.group.clone().or(slot.home.clone()).unwrap_or(victim.host.clone()),
                slot: slot.slot.clone(),
                worker: victim.worker.map(|worker| worker.record.name.clone()),
                claimant: victim.claimant.clone(),
                method: facts.method,
                at: self.now,
                schedd_time: jobs.reading.clock,
                work_lost: slot.size.cpus * self.unsaved(slot).as_secs(),
                state: EvictionState::Leaving,
            });
        }
        Some(records)
    }

    /// Whether a worker that was fenced for a claim should be opened again.
    pub(super) fn is_unneeded(&self, worker: &Tracked) -> bool {
        worker.record.phase == Phase::Fenced(Departure::MakingRoom)
            && self.now - worker.needed_at > UNNEEDED
            && worker.slot.as_ref().is_some_and(|slot| slot.jobs > 0)
            && !worker.is_known_empty(self.now)
            && self.pool.knows_demand(self.now)
            && !self.has_silent_schedd(&worker.record.name)
    }

    /// Long enough for the negotiator to give the room to its owner.
    fn close_machines(&mut self) {
        let (now, length) = (self.now, 3 * self.pool.cycle() + seconds(30));
        self.closures.retain(|_, closure| {
            closure.until > now
                || closure.asking.is_some()
                || closure.failure.as_ref().is_some_and(|(at, _)| now - *at < RETRY_CLOSING)
        });
        for slot in &self.plan.closures {
            let closure = self.closures.entry(slot.clone()).or_default();
            if closure.asking.is_none() && closure.until - now < length / 2 {
                closure.asking = Some(now + length);
                self.effects.actions.push(Action::Close(slot.clone(), now + length));
            }
        }
    }

    pub(super) fn on_closed(&mut self, slot: &str, result: Reading<()>) {
        let Some(closure) = self.closures.get_mut(slot) else { return };
        let until = closure.asking.take().unwrap_or_default();
        match result {
            Ok(()) => closure.until = until,
            Err(error) => {
                self.effects
                    .notes
                    .push(Note::Trouble { with: format!("closing {slot} to guests"), error: error.clone() });
                closure.failure = Some((self.now, error));
            }
        }
    }

    /// A machine on which guests make way, and if its slots are known, the room that its owner can count on.
    pub(super) fn host(
        &self,
        slot: &str,
        machine: &Machine,
        knows_occupants: bool,
    ) -> Option<(Host, Option<Resources>)> {
        let (owner, total) = machine.owner.clone()?;
        let can_close = self.closures.get(slot).is_none_or(|closure| closure.failure.is_none());
        if !can_close || !self.policy.groups.get(&owner)?.guests_make_way || self.occupancy.poll.is_failing(self.now) {
            return None;
        }
        // Free room is worked out from the same reading, so that no guest counts as both there and gone.
        let is_owners = |slot: &Occupant| slot.home.as_ref() == Some(&owner);
        let staying = self.occupants_of(slot).iter().filter(|slot| {
            slot.job.is_some()
                && !self.evictions.has_record(slot, self.now)
                && !(is_owners(slot) && slot.running_for < JUST_STARTED)
        });
        let free = total - staying.clone().map(|slot| slot.size).sum();
        let guests = staying.filter(|slot| !is_owners(slot)).map(|slot| Guest {
            slot: slot.slot.clone(),
            size: slot.size,
            cost: self.cost_of(std::slice::from_ref(slot), &owner, self.plan.guests.contains_key(&slot.slot)),
            is_only_reported: self
                .protection(slot, &owner)
                .is_some_and(|protection| protection.preemption == Preemption::Report),
        });
        let guests = knows_occupants.then(|| guests.collect());
        let (is_static, is_closed) = (!machine.partitionable, self.is_closed(slot));
        let host = Host {
            slot: slot.into(),
            owner: owner.clone(),
            total,
            is_static,
            is_closed,
            spare: Resources::NONE,
            guests,
        };
        Some((host, knows_occupants.then_some(free)))
    }
}
