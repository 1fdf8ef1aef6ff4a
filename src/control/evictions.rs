//! An eviction from its record to its end: hold, wait until the job is off, release, and follow it.
//!
//! Each step is taken because a fresh reading shows that it is due, and never because the one
//! before was taken. So a restart at any point needs nothing but the record.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Action, Broker, Effects, Note, Reading};
use crate::model::*;

/// Between calls for one job, if the reading does not show that the last took effect.
const REPEAT: Duration = seconds(5);
const RECENT: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Evictions {
    open: BTreeMap<JobId, Followed>,
    /// The latest that have ended, oldest first.
    ended: VecDeque<Eviction>,
    history: BTreeMap<JobId, History>,
    /// When each was begun, as far back as the budget looks.
    begun: VecDeque<Timestamp>,
}

#[derive(Clone, Debug)]
struct History {
    count: u64,
    work_lost: u64,
    last: Timestamp,
    last_slot: String,
}

#[derive(Clone, Debug)]
struct Followed {
    record: Eviction,
    at: Timestamp,
    /// When this process first asked it to go, and last.
    since: Option<Timestamp>,
    called: Option<Timestamp>,
    was_held: bool,
}

impl Evictions {
    pub fn new(stored: Vec<Eviction>, now: Timestamp) -> Self {
        let mut evictions = Self::default();
        stored.into_iter().for_each(|record| evictions.add(record, now));
        evictions
    }

    /// A record's time may lie ahead, if it was made by a clock that was wrong.
    fn add(&mut self, record: Eviction, now: Timestamp) {
        let at = record.at.min(now);
        let (count, work_lost) = (self.count(&record.job) + 1, self.work_lost(&record.job) + record.work_lost);
        self.history.insert(record.job.clone(), History { count, work_lost, last: at, last_slot: record.slot.clone() });
        self.begun.push_back(at);
        match record.state.is_open() {
            true => {
                _ = self
                    .open
                    .insert(record.job.clone(), Followed { record, at, since: None, called: None, was_held: false })
            }
            false => self.keep(record),
        }
    }

    fn keep(&mut self, ended: Eviction) {
        self.ended.push_back(ended);
        self.ended.drain(..self.ended.len().saturating_sub(RECENT));
    }

    pub fn begin(&mut self, record: Eviction, effects: &mut Effects) {
        // It is on a machine again, whatever its schedd has told us so far.
        if let Some(earlier) = self.open.get(&record.job) {
            let after_seconds = (record.at - earlier.record.at).as_secs();
            self.advance(&record.job, EvictionState::Rematched { after_seconds }, effects);
        }
        self.history.retain(|_, history| record.at - history.last < Eviction::MEMORY);
        effects.writes.push(Write::Eviction(record.clone()));
        effects.notes.push(Note::Eviction(record.clone()));
        let now = record.at;
        self.add(record, now);
    }

    fn advance(&mut self, job: &JobId, state: EvictionState, effects: &mut Effects) {
        let Some(followed) = self.open.get_mut(job).filter(|followed| followed.record.state != state) else { return };
        followed.record.state = state;
        effects.writes.push(Write::Eviction(followed.record.clone()));
        effects.notes.push(Note::Eviction(followed.record.clone()));
        if let Some(followed) = (!state.is_open()).then(|| self.open.remove(job)).flatten() {
            self.keep(followed.record);
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &Eviction> {
        self.open.values().map(|followed| &followed.record)
    }

    pub fn has_leaving(&self) -> bool {
        self.open().any(|record| record.state == EvictionState::Leaving)
    }

    /// Those that are open and the latest that have ended, oldest first.
    pub fn latest(&self) -> Vec<Eviction> {
        let mut all: Vec<_> = self.ended.iter().chain(self.open()).cloned().collect();
        all.sort_by_key(|record| record.at);
        all
    }

    pub fn count(&self, job: &JobId) -> u64 {
        self.history.get(job).map_or(0, |history| history.count)
    }

    pub fn work_lost(&self, job: &JobId) -> u64 {
        self.history.get(job).map_or(0, |history| history.work_lost)
    }

    /// Whether this very run of the slot's job is being, or has been, evicted. A slot's ad outlasts it.
    pub fn has_record(&self, slot: &Occupant, now: Timestamp) -> bool {
        let history = slot.job.as_ref().and_then(|job| self.history.get(job));
        history.is_some_and(|history| {
            history.last_slot == slot.slot && now - history.last <= slot.running_for + seconds(2)
        })
    }

    pub fn spent(&mut self, interval: Duration, now: Timestamp) -> u64 {
        self.begun.drain(..self.begun.partition_point(|&at| now - at >= interval));
        self.begun.len() as u64
    }

    /// Jobs that have been asked to go for a minute, and are not even held.
    pub fn unmoved(&self, now: Timestamp) -> impl Iterator<Item = &Eviction> {
        let is_unmoved = move |followed: &&Followed| {
            let is_late = followed.since.is_some_and(|since| now - since > minutes(1));
            is_late
                && !followed.was_held
                && (followed.record.method, followed.record.state) == (Method::Hold, EvictionState::Leaving)
        };
        self.open.values().filter(is_unmoved).map(|followed| &followed.record)
    }
}

impl Broker {
    /// Moves a schedd's evictions on by a reading of its jobs that began at `began`.
    pub(super) fn follow_evictions(&mut self, schedd: &ScheddName, began: Timestamp) {
        let jobs = &self.pool.schedds[schedd].jobs;
        let mut changes = Vec::new();
        for Followed { record, at, was_held, .. } in self.evictions.open.values_mut() {
            if record.job.schedd != *schedd || !jobs.asked.followed.contains(&record.job.id) || began < *at {
                continue;
            }
            // After a schedd has lost its queue, the same id is another job.
            let facts = jobs.reading.jobs.get(&record.job.id).filter(|facts| facts.global_id == record.global_id);
            let restarted = facts.and_then(|facts| facts.started).filter(|&started| started > record.schedd_time);
            let state = match (facts.map(|facts| facts.state), restarted) {
                (None, _) => EvictionState::Untraced,
                (Some(JobState::HeldByUs { .. }), _) => {
                    *was_held = true;
                    EvictionState::Leaving
                }
                (_, Some(started)) => {
                    EvictionState::Rematched { after_seconds: (started - record.schedd_time).as_secs() }
                }
                (Some(JobState::Completed), _) => EvictionState::Finished,
                (Some(JobState::Removed), _) => EvictionState::Removed,
                (Some(JobState::Running), _) if !*was_held => record.state,
                (Some(JobState::Running | JobState::Idle | JobState::HeldByOthers), _) => EvictionState::Waiting,
            };
            changes.push((record.job.clone(), state));
        }
        changes.into_iter().for_each(|(job, state)| self.evictions.advance(&job, state, &mut self.effects));
    }

    pub(super) fn drive_evictions(&mut self) {
        self.give_up_on_forgotten_schedds();
        let now = self.now;
        let is_read = self.knows_occupants() && self.occupancy.poll.is_fresh(now);
        let on_slots =
            self.occupancy.occupants.values().flatten().filter(|slot| is_read && self.evictions.has_record(slot, now));
        let slots: BTreeMap<_, _> = on_slots.filter_map(|slot| Some((slot.job.as_ref()?, slot))).collect();

        // A submit host that crashes leaves `RemoteHost` behind, so the slots count too. An early release does no harm.
        let mut calls = BTreeMap::new();
        for (name, schedd) in
            self.pool.schedds.iter().filter(|(_, schedd)| !schedd.jobs.is_calling && !schedd.jobs.is_acted_on)
        {
            let is_off = |id: &String, facts: &JobFacts| match facts.state {
                JobState::HeldByUs { is_off } => {
                    is_off || (is_read && !slots.contains_key(&JobId { schedd: name.clone(), id: id.clone() }))
                }
                _ => false,
            };
            let ids: Vec<_> = schedd
                .jobs
                .reading
                .jobs
                .iter()
                .filter(|(id, facts)| is_off(id, facts))
                .map(|(id, _)| id.clone())
                .collect();
            calls.extend((!ids.is_empty()).then(|| (name.clone(), JobCall::Release(ids))));
        }
        for Followed { record, called, was_held, .. } in self.evictions.open.values() {
            let (Some(slot), Some(jobs)) = (slots.get(&record.job), self.jobs_of(&record.job.schedd)) else { continue };
            let worker =
                record.worker.as_ref().and_then(|name| self.fleet.workers.get(name)).map(|worker| &worker.record);
            let is_running = jobs
                .reading
                .jobs
                .get(&record.job.id)
                .is_some_and(|facts| facts.state == JobState::Running && !facts.is_transferring);
            let may_touch = is_running
                && !was_held
                && record.state == EvictionState::Leaving
                && slot.state != SlotState::Preempting;
            let is_due = !jobs.is_calling && called.is_none_or(|called| now - called >= REPEAT);
            if may_touch && is_due && !self.spares_jobs(slot.home.as_ref().unwrap_or(&record.group), worker) {
                match calls.entry(record.job.schedd.clone()).or_insert(JobCall::Evict(record.method, Vec::new())) {
                    JobCall::Evict(method, records) if *method == record.method => records.push(record.clone()),
                    // A schedd gets one call at a time.
                    _ => {}
                }
            }
        }
        calls.into_iter().for_each(|(schedd, call)| self.call_schedd(schedd, call));
    }

    /// If one comes back after all, its jobs are still released by their mark.
    fn give_up_on_forgotten_schedds(&mut self) {
        let has_long_looked = self.pool.daemons_poll.good_since.is_some_and(|since| self.now - since > minutes(10));
        let lost =
            self.evictions.open.keys().filter(|job| has_long_looked && !self.pool.schedds.contains_key(&job.schedd));
        for job in lost.cloned().collect::<Vec<_>>() {
            self.evictions.advance(&job, EvictionState::Untraced, &mut self.effects);
        }
    }

    fn call_schedd(&mut self, name: ScheddName, call: JobCall) {
        let Some(jobs) = self.pool.schedds.get_mut(&name).map(|schedd| &mut schedd.jobs) else { return };
        jobs.is_calling = true;
        match &call {
            JobCall::Release(_) => jobs.is_acted_on = true,
            JobCall::Evict(_, records) => {
                for record in records {
                    let Some(followed) = self.evictions.open.get_mut(&record.job) else { continue };
                    (followed.since, followed.called) = (followed.since.or(Some(self.now)), Some(self.now));
                }
            }
        }
        self.effects.actions.push(Action::CallSchedd(name, call));
    }

    pub(super) fn on_schedd_called(&mut self, name: &ScheddName, result: Reading<()>) {
        self.pool.schedds.get_mut(name).into_iter().for_each(|schedd| schedd.jobs.is_calling = false);
        self.effects
            .notes
            .extend(result.err().map(|error| Note::Trouble { with: format!("evicting jobs of {name}"), error }));
    }
}
