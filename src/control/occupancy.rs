//! Which jobs run where, and what it would cost to evict them. It is read only while some claim
//! depends on it, or an eviction is under way.

use std::{collections::BTreeMap, time::Duration};

use super::{Action, Broker, Reading, fleet::Tracked, poll::Poll};
use crate::{
    model::*,
    plan::Cost,
    policy::{Preemption, Protection},
};

/// Readings go on for this long after the last need, which often comes back.
const LINGER: Duration = minutes(1);
/// A held job is off its machine and waits for nothing but us.
const URGENT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    pub poll: Poll,
    /// By the slot that each was cut from.
    pub occupants: BTreeMap<String, Vec<Occupant>>,
    /// When the present spell of need began, and when it was last felt.
    needed: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Debug, Default)]
pub struct ScheddJobs {
    pub poll: Poll,
    asking: JobQuery,
    /// The last good reading, and what it had asked.
    pub reading: JobReading,
    pub asked: JobQuery,
    pub is_calling: bool,
    /// Each reading leads to one release at most.
    pub is_acted_on: bool,
}

impl Broker {
    pub(super) fn read_occupancy(&mut self) {
        let now = self.now;
        let is_urgent = self.evictions.has_leaving() || self.has_deadlines() || self.victims().next().is_some();
        if self.plan.wants_occupants || is_urgent || !self.plan.closures.is_empty() {
            self.occupancy.needed = Some((self.occupancy.needed.map_or(now, |(since, _)| since), now));
        } else if self.occupancy.needed.take_if(|(_, last)| now - *last > LINGER).is_some() {
            self.occupancy.occupants.clear();
        }
        let needed_since = self.occupancy.needed.map(|(since, _)| since);
        let is_behind = |poll: &Poll| poll.read_at < needed_since;
        let pace = |poll: &Poll, is_urgent| if is_urgent || is_behind(poll) { URGENT } else { seconds(5) };
        if needed_since.is_some() && self.occupancy.poll.start(pace(&self.occupancy.poll, is_urgent), now) {
            self.effects.actions.push(Action::ReadOccupants);
        }

        let mut queries: BTreeMap<ScheddName, (JobQuery, bool)> = BTreeMap::new();
        let followed =
            self.evictions.open().map(|eviction| (&eviction.job, true, eviction.state == EvictionState::Leaving));
        let doomed = self
            .victims()
            .flat_map(|victim| victim.occupants)
            .filter_map(|slot| Some((slot.job.as_ref()?, false, true)));
        for (job, is_followed, is_urgent) in followed.chain(doomed) {
            let (query, urgent) = queries.entry(job.schedd.clone()).or_default();
            query.ids.insert(job.id.clone());
            query.followed.extend(is_followed.then(|| job.id.clone()));
            query.has_victims |= !is_followed;
            *urgent |= is_urgent;
        }
        for (name, schedd) in &mut self.pool.schedds {
            let (query, is_urgent) = queries.remove(name).unwrap_or_default();
            let jobs = &mut schedd.jobs;
            let has_our_holds = jobs.reading.jobs.values().any(|job| matches!(job.state, JobState::HeldByUs { .. }));
            let is_wanted = has_our_holds || !query.ids.is_empty() || needed_since.is_some();
            // Even then, in case a broker that lost its database has left holds behind.
            let interval = if is_wanted { pace(&jobs.poll, is_urgent || has_our_holds) } else { minutes(10) };
            if jobs.poll.start(interval, now) {
                jobs.asking = JobQuery { with_checkpointed: needed_since.is_some(), ..query };
                self.effects.actions.push(Action::ReadJobs(name.clone(), jobs.asking.clone()));
            }
        }
    }

    pub(super) fn on_occupants(&mut self, reading: Reading<Vec<Occupant>>) {
        let occupancy = &mut self.occupancy;
        if let Some((occupants, _)) =
            occupancy.poll.finish("the claimed slots", reading, self.now, &mut self.effects.notes)
        {
            occupancy.occupants.clear();
            occupants
                .into_iter()
                .for_each(|slot| occupancy.occupants.entry(slot.parent.clone()).or_default().push(slot));
        }
    }

    /// For a plan that is only shown.
    pub(super) fn pretend_to_need(&mut self, occupants: Vec<Occupant>) {
        self.occupancy.needed = Some((Timestamp(0), self.now));
        self.on_occupants(Ok(occupants));
    }

    pub(super) fn on_jobs(&mut self, name: &ScheddName, reading: Reading<JobReading>) {
        let Some(jobs) = self.pool.schedds.get_mut(name).map(|schedd| &mut schedd.jobs) else { return };
        let source = format_args!("schedd {name}'s running jobs");
        if let Some((reading, began)) = jobs.poll.finish(source, reading, self.now, &mut self.effects.notes) {
            (jobs.reading, jobs.asked, jobs.is_acted_on) = (reading, std::mem::take(&mut jobs.asking), false);
            self.follow_evictions(name, began);
        }
    }

    /// Whether every source has had its say since the need began, if only to fail.
    pub(super) fn knows_occupants(&self) -> bool {
        let Some((since, _)) = self.occupancy.needed else { return false };
        let has_answered = |poll: &Poll| poll.read_at >= Some(since) || poll.is_failing(self.now);
        has_answered(&self.occupancy.poll) && self.pool.schedds.values().all(|schedd| has_answered(&schedd.jobs.poll))
    }

    pub(super) fn occupants_of(&self, parent: &str) -> &[Occupant] {
        self.occupancy.occupants.get(parent).map_or(&[], Vec::as_slice)
    }

    /// A schedd's jobs, if it answers.
    pub(super) fn jobs_of(&self, schedd: &ScheddName) -> Option<&ScheddJobs> {
        let schedd = self.pool.schedds.get(schedd).filter(|schedd| schedd.poll.is_fresh(self.now))?;
        schedd.jobs.poll.is_fresh(self.now).then_some(&schedd.jobs)
    }

    pub(super) fn has_silent_schedd(&self, worker: &WorkerName) -> bool {
        let mut jobs = self.occupants_of(&Worker::slot(worker)).iter().filter_map(|slot| slot.job.as_ref());
        jobs.any(|job| self.jobs_of(&job.schedd).is_none())
    }

    /// `host` is the group that owns the machine, whose settings hold for a job of no known group.
    pub(super) fn protection(&self, slot: &Occupant, host: &GroupName) -> Option<Protection> {
        let group = slot.home.as_ref().and_then(|home| self.policy.groups.get(home));
        Some(group.or(self.policy.groups.get(host))?.protection)
    }

    /// Since its start, or its last checkpoint.
    pub(super) fn unsaved(&self, slot: &Occupant) -> Duration {
        let facts = slot.job.as_ref().and_then(|job| self.jobs_of(&job.schedd)?.reading.jobs.get(&job.id));
        // A schedd knows only the sum over all of a job's runs.
        let lost_before =
            seconds(slot.job.as_ref().map_or(0, |job| self.evictions.work_lost(job)) / slot.size.cpus.max(1));
        facts
            .and_then(|facts| facts.unsaved)
            .map_or(slot.running_for, |unsaved| unsaved.saturating_sub(lost_before).min(slot.running_for))
    }

    pub(super) fn cost_of(&self, slots: &[Occupant], host: &GroupName, was_chosen: bool) -> Cost {
        let (mut lost, mut is_capped) = (0, false);
        for (slot, job) in slots.iter().filter_map(|slot| Some((slot, slot.job.as_ref()?))) {
            // Its group has been removed, and nothing says any longer what may be done to it.
            let Some(protection) = self.protection(slot, host) else { return Cost::Spared };
            let unsaved = self.unsaved(slot);
            let is_spared = self.spares_jobs(slot.home.as_ref().unwrap_or(host), None)
                || protection.preemption == Preemption::Fence
                || !protection.restartable
                || protection.max_work_lost.is_some_and(|most| unsaved > most);
            if is_spared || self.jobs_of(&job.schedd).is_none() {
                return Cost::Spared;
            }
            lost += slot.size.cpus * unsaved.as_secs();
            is_capped |= self.evictions.count(job) >= protection.max_evictions;
        }
        Cost::Work { lost, is_capped, was_chosen }
    }

    /// What it would cost to evict all of a worker's jobs, and the highest priority among them.
    pub(super) fn appraise(&self, worker: &Tracked, knows_occupants: bool) -> (Cost, i32) {
        let Worker { name, offer, phase, .. } = &worker.record;
        let slots = if knows_occupants { self.occupants_of(&Worker::slot(name)) } else { &[] };
        let homes = slots.iter().filter_map(|slot| self.policy.groups.get(slot.home.as_ref()?));
        let priority = homes.clone().map(|group| group.share.priority).max().unwrap_or(i32::MIN);
        let is_reported = |group: &crate::policy::Group| group.protection.preemption == Preemption::Report;
        let has_reported_guest =
            homes.clone().any(is_reported) && !self.policy.groups.get(&offer.group).is_some_and(is_reported);
        let was_chosen = self.plan.takes.get(name).is_some_and(|take| take.evicts);
        let cost = match &worker.slot {
            _ if phase.is_arriving() => Cost::Work { lost: 0, is_capped: false, was_chosen },
            None => Cost::Spared,
            Some(_) if worker.failed_calls > 0 || *phase == Phase::Fenced(Departure::Preempted) => Cost::Spared,
            Some(_) if !knows_occupants => Cost::Unknown,
            Some(_)
                if has_reported_guest
                    || self.spares_jobs(&offer.group, Some(&worker.record))
                    || !self.occupancy.poll.is_fresh(self.now) =>
            {
                Cost::Spared
            }
            Some(_) => self.cost_of(slots, &offer.group, was_chosen),
        };
        (cost, priority)
    }
}
