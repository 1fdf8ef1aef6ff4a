//! Kills what has not left its slot in time. It goes by the slots, so nothing that a job's owner does
//! to the job or its ad can put it off.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Broker, Note, Reading};
use crate::model::*;

/// Output that is on its way is worth more than a job that will not stop, and gets this many graces.
const GRACES_FOR_OUTPUT: u32 = 6;

#[derive(Clone, Debug, Default)]
pub struct Deadlines(BTreeMap<(String, JobId), Deadline>);

#[derive(Clone, Debug, Default)]
struct Deadline {
    /// Only time in which the job could be asked to go counts, so not that in which we were down.
    since: Option<Timestamp>,
    killed: Option<Timestamp>,
}

impl Deadlines {
    pub fn watch(&mut self, slot: &Occupant) {
        slot.job.iter().for_each(|job| _ = self.0.entry((slot.slot.clone(), job.clone())).or_default());
    }
}

impl Broker {
    pub(super) fn has_deadlines(&self) -> bool {
        !self.deadlines.0.is_empty()
            || self.fleet.workers.values().any(|worker| worker.record.phase == Phase::Fenced(Departure::Preempted))
    }

    pub(super) fn enforce_deadlines(&mut self) {
        if !self.occupancy.poll.is_fresh(self.now) {
            return;
        }
        let (now, mut old) = (self.now, std::mem::take(&mut self.deadlines.0));
        let (mut overdue, mut reopened) = (BTreeSet::new(), BTreeSet::new());
        for (slot, job) in
            self.occupancy.occupants.values().flatten().filter_map(|slot| Some((slot, slot.job.as_ref()?)))
        {
            let worker =
                Worker::name_in(&slot.slot).and_then(|name| self.fleet.workers.get(&name)).map(|worker| &worker.record);
            let preempted = worker.filter(|worker| worker.phase == Phase::Fenced(Departure::Preempted));
            let (key, is_evicted) = ((slot.slot.clone(), job.clone()), self.evictions.has_record(slot, now));
            // No ad showed it when the others were evicted, or it has slipped in while the fence was lifted for a
            // check. It has the rights of any other job.
            let newcomer = preempted.filter(|_| !is_evicted && !old.contains_key(&key));
            reopened.extend(newcomer.map(|worker| worker.name.clone()));
            let Some(mut deadline) = old.remove(&key).or(is_evicted.then(Deadline::default)) else { continue };
            let is_paused = slot.home.as_ref().is_some_and(|home| self.spares_jobs(home, worker));
            let jobs = self.jobs_of(&job.schedd).filter(|_| !is_paused);
            deadline.since = jobs.and(deadline.since.or(Some(now)));
            let is_transferring =
                jobs.and_then(|jobs| jobs.reading.jobs.get(&job.id)).is_some_and(|facts| facts.is_transferring);
            let grace = self.policy.sharing.eviction_grace * if is_transferring { GRACES_FOR_OUTPUT } else { 1 };
            if deadline.since.is_some_and(|since| now - since >= grace)
                && deadline.killed.is_none_or(|killed| now - killed >= seconds(30))
            {
                deadline.killed = Some(now);
                self.effects.notes.push(Note::Overdue(job.clone(), slot.slot.clone()));
                overdue.insert(&slot.slot);
            }
            self.deadlines.0.insert(key, deadline);
        }
        // HTCondor 23.9 cannot address one slot, so a fenced worker with nothing else is named as a whole.
        for slots in self.occupancy.occupants.values() {
            let due: Vec<_> =
                slots.iter().map(|slot| &slot.slot).filter(|slot| overdue.contains(slot)).cloned().collect();
            let worker = due.first().and_then(|slot| self.fleet.workers.get(&Worker::name_in(slot)?));
            match worker.map(|worker| &worker.record).filter(|worker| matches!(worker.phase, Phase::Fenced(_))) {
                Some(worker) if due.len() == slots.len() => {
                    self.effects.actions.push(Action::Kill(Worker::machine(&worker.name)))
                }
                _ => self.effects.actions.extend(due.into_iter().map(Action::Kill)),
            }
        }
        reopened.iter().for_each(|name| self.move_worker(name, Phase::Fenced(Departure::MakingRoom)));
    }

    pub(super) fn on_killed(&mut self, slot: &str, result: Reading<()>) {
        self.effects
            .notes
            .extend(result.err().map(|error| Note::Trouble { with: format!("ending the job on {slot}"), error }));
    }
}
