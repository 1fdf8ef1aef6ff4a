//! An eviction from its record to its end: hold, wait until the job is off, release, and follow it.
//!
//! Each step is taken because a fresh reading shows that it is due, and never because the one
//! before was taken. So a restart at any point needs nothing but the record.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::{Action, Broker, Effects, Note, Reading};
use crate::model::*;

/// Between calls for one job, if the reading does not show that the last took effect.
const REPEAT: Duration = seconds(5);
/// Output that is on its way is worth more than a job that will not stop, and gets this many graces.
pub const GRACES_FOR_OUTPUT: u32 = 6;
const RECENT: usize = 20;

#[derive(Debug, Default)]
pub struct Evictions {
    open: BTreeMap<JobId, Followed>,
    /// The latest that have ended, oldest first.
    ended: VecDeque<Eviction>,
    history: BTreeMap<JobId, History>,
    /// When each was begun, as far back as the budget looks.
    begun: VecDeque<Timestamp>,
}

#[derive(Debug)]
struct History {
    count: u64,
    last: Timestamp,
    last_slot: String,
}

#[derive(Debug)]
struct Followed {
    record: Eviction,
    /// When this process could first act on it. The deadline never counts time that we were down.
    since: Option<Timestamp>,
    called: Option<Timestamp>,
    killed: Option<Timestamp>,
    was_held: bool,
}

impl Evictions {
    pub fn new(stored: Vec<Eviction>) -> Self {
        let mut evictions = Self::default();
        stored.into_iter().for_each(|record| evictions.add(record));
        evictions
    }

    fn add(&mut self, record: Eviction) {
        let count = self.count(&record.job) + 1;
        self.history.insert(record.job.clone(), History { count, last: record.at, last_slot: record.slot.clone() });
        self.begun.push_back(record.at);
        match record.state.is_open() {
            true => {
                _ = self.open.insert(
                    record.job.clone(),
                    Followed { record, since: None, called: None, killed: None, was_held: false },
                )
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
        self.add(record);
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
            let is_late = followed.called.is_some() && followed.since.is_some_and(|since| now - since > minutes(1));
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
        for Followed { record, was_held, .. } in self.evictions.open.values_mut() {
            if record.job.schedd != *schedd || !jobs.asked.followed.contains(&record.job.id) || began < record.at {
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
        let (now, grace) = (self.now, self.policy.sharing.eviction_grace);
        let slots: BTreeMap<_, _> = match self.evictions.open.is_empty() || !self.occupancy.poll.is_fresh(now) {
            true => BTreeMap::new(),
            false => self.occupancy.occupants.values().flatten().map(|slot| (&slot.slot, slot)).collect(),
        };
        let mut due: BTreeMap<ScheddName, BTreeMap<Method, Vec<Eviction>>> = BTreeMap::new();
        let mut kills = BTreeSet::new();
        for Followed { record, since, called, killed, was_held } in self.evictions.open.values() {
            let is_same_run =
                |slot: &&&Occupant| slot.job.as_ref() == Some(&record.job) && self.evictions.has_record(slot, now);
            let Some(slot) = slots.get(&record.slot).filter(is_same_run) else { continue };
            let Some(jobs) = self.jobs_of(&record.job.schedd) else { continue };
            let facts = jobs.reading.jobs.get(&record.job.id);
            let is_transferring = facts.is_some_and(|facts| facts.is_transferring);
            let deadline = grace * if is_transferring { GRACES_FOR_OUTPUT } else { 1 };
            let is_due = |last: &Option<Timestamp>, pause| last.is_none_or(|last| now - last >= pause);
            if since.is_some_and(|since| now - since >= deadline) && is_due(killed, 6 * REPEAT) {
                kills.insert(record.job.clone());
            }
            let is_running =
                facts.is_some_and(|facts| facts.state == JobState::Running) && record.state == EvictionState::Leaving;
            let may_touch = is_running && !was_held && !is_transferring && slot.state != SlotState::Preempting;
            if may_touch && is_due(called, REPEAT) && !jobs.is_calling {
                due.entry(record.job.schedd.clone())
                    .or_default()
                    .entry(record.method)
                    .or_default()
                    .push(record.clone());
            }
        }
        self.release_holds(&mut due);

        for (schedd, mut methods) in due {
            let Some((method, records)) = methods.pop_first() else { continue };
            for record in &records {
                self.evictions.open.entry(record.job.clone()).and_modify(|followed| followed.called = Some(now));
            }
            self.call_schedd(schedd, JobCall::Evict(method, records));
        }
        for (job, followed) in &mut self.evictions.open {
            let answers = self.pool.schedds.get(&job.schedd).is_some_and(|schedd| schedd.jobs.poll.is_fresh(now));
            // Time in which the job could not be asked to go is not held against it.
            followed.since = followed.since.or(Some(now)).filter(|_| answers || followed.was_held);
            if kills.contains(job) {
                followed.killed = Some(now);
                self.effects.notes.push(Note::Overdue(followed.record.clone()));
                self.effects.actions.push(Action::Kill(followed.record.slot.clone()));
            }
        }
    }

    /// Releases come first, and whatever has our mark is released, with a record or without.
    fn release_holds(&mut self, due: &mut BTreeMap<ScheddName, BTreeMap<Method, Vec<Eviction>>>) {
        let mut releases = Vec::new();
        for (name, schedd) in self.pool.schedds.iter_mut().filter(|(_, schedd)| !schedd.jobs.is_calling) {
            let off =
                schedd.jobs.reading.jobs.iter_mut().filter(|(_, job)| job.state == JobState::HeldByUs { is_off: true });
            // Each reading is acted on once.
            let ids: Vec<_> = off
                .map(|(id, job)| {
                    job.state = JobState::HeldByUs { is_off: false };
                    id.clone()
                })
                .collect();
            releases.extend((!ids.is_empty()).then(|| (name.clone(), ids)));
        }
        for (schedd, ids) in releases {
            due.remove(&schedd);
            self.call_schedd(schedd, JobCall::Release(ids));
        }
    }

    fn call_schedd(&mut self, name: ScheddName, call: JobCall) {
        self.pool.schedds.get_mut(&name).into_iter().for_each(|schedd| schedd.jobs.is_calling = true);
        self.effects.actions.push(Action::CallSchedd(name, call));
    }

    pub(super) fn on_schedd_called(&mut self, name: &ScheddName, result: Reading<()>) {
        self.pool.schedds.get_mut(name).into_iter().for_each(|schedd| schedd.jobs.is_calling = false);
        self.effects
            .notes
            .extend(result.err().map(|error| Note::Trouble { with: format!("evicting jobs of {name}"), error }));
    }

    pub(super) fn on_killed(&mut self, slot: &str, result: Reading<()>) {
        self.effects
            .notes
            .extend(result.err().map(|error| Note::Trouble { with: format!("ending the job on {slot}"), error }));
    }
}
