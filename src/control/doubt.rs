//! Workers that cannot be fenced, as they do not answer. Not knowing is never a reason to destroy:
//! such a worker goes only after a long silence, and when every schedd says it has no job there.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Reading, fleet::Tracked};
use crate::model::*;

/// Workers advertise every minute, so after this a restarted collector has heard from them.
const COLLECTOR_WARM_UP: Duration = minutes(3);
/// A schedd that has just restarted can answer with no jobs, so one answer proves nothing.
const CLEAR_FOR: Duration = minutes(3);
/// When most workers vanish at once the collector is the likelier fault, so they get longer.
const MASS_ABSENCE_FACTOR: u32 = 4;

impl Broker {
    /// How many workers that had joined are missing, if that is most of them.
    pub(super) fn mass_absence(&self) -> Option<usize> {
        let joined =
            self.fleet.workers.values().filter(|worker| matches!(worker.record.phase, Phase::Ready | Phase::Fenced(_)));
        let (total, missing) =
            joined.fold((0, 0), |(total, missing), worker| (total + 1, missing + usize::from(worker.slot.is_none())));
        (missing >= 3 && 2 * missing > total && self.pool.slots_poll.read_at.is_some()).then_some(missing)
    }

    fn suspects(&self) -> Vec<(WorkerName, Departure)> {
        let factor = if self.mass_absence().is_some() { MASS_ABSENCE_FACTOR } else { 1 };
        let suspect =
            |worker: &Tracked| self.suspicion(worker, factor).map(|cause| (worker.record.name.clone(), cause));
        self.fleet.workers.values().filter_map(suspect).collect()
    }

    fn suspicion(&self, worker: &Tracked, factor: u32) -> Option<Departure> {
        // Nearly all are so, and no rule below suspects them.
        if worker.record.phase == Phase::Ready && worker.slot.is_some() && worker.twin_of.is_none() {
            return None;
        }
        let (slots, timeout) = (&self.pool.slots_poll, self.policy.sites[&worker.record.offer.site].join_timeout);
        let is_long =
            |since: Option<Timestamp>| since.is_some_and(|since| self.now - since >= timeout.min(COLLECTOR_WARM_UP));
        let is_warm = is_long(slots.good_since) && is_long(self.pool.listing_since);
        let is_silent = worker.slot.is_none() && slots.is_fresh_since(worker.last_heard + timeout * factor, self.now);
        match (worker.record.phase, &worker.server_state) {
            (Phase::Intended | Phase::Deleting(_), _) | (_, None | Some(ServerState::Other(_))) => None,
            _ if worker.twin_of.is_some() => Some(Departure::Duplicate),
            (Phase::Fenced(_), Some(ServerState::Failed)) if worker.slot.is_none() || worker.failed_calls > 0 => {
                Some(Departure::Error)
            }
            _ if !is_warm => None,
            // It may be in the pool under a name that we cannot tell.
            _ if worker.record.is_stray() => (is_silent
                && self.fleet.orphan_seen.is_none_or(|seen| self.now - seen > timeout))
            .then_some(Departure::Stray),
            (Phase::Booting, _) => is_silent.then_some(Departure::NeverJoined),
            (Phase::Ready | Phase::Fenced(_), _) => is_silent.then_some(Departure::Lost),
        }
    }

    pub(super) fn search_for_jobs(&mut self) {
        let suspects: Vec<_> =
            self.suspects().iter().map(|(name, _)| self.fleet.workers[name].pool_name().clone()).collect();
        let is_suspect: BTreeSet<_> = suspects.iter().collect();
        let doubted = self.fleet.workers.values_mut().filter(|worker| worker.clear_since.is_some());
        doubted.filter(|worker| !is_suspect.contains(worker.pool_name())).for_each(|worker| worker.clear_since = None);
        let knows_schedds = self.pool.daemons_poll.is_fresh(self.now) && !self.pool.schedds.is_empty();
        if !suspects.is_empty() && knows_schedds && self.fleet.search_poll.start(seconds(5), self.now) {
            self.effects.actions.push(Action::FindJobs(self.pool.schedds.keys().cloned().collect(), suspects.clone()));
            self.fleet.searching = suspects;
        }
    }

    pub(super) fn on_occupied(&mut self, reading: Reading<Occupied>) {
        let asked: Occupied = std::mem::take(&mut self.fleet.searching).into_iter().collect();
        let (poll, notes) = (&mut self.fleet.search_poll, &mut self.effects.notes);
        let answer = poll.finish("the search for jobs on silent workers", reading, self.now, notes);
        let suspects: BTreeMap<_, _> = self.suspects().into_iter().collect();
        let mut cleared = Vec::new();
        for (name, worker) in &mut self.fleet.workers {
            let is_clear =
                |occupied: &Occupied| asked.contains(worker.pool_name()) && !occupied.contains(worker.pool_name());
            let verdict = suspects.get(name).zip(answer.as_ref().filter(|(occupied, _)| is_clear(occupied)));
            worker.clear_since = verdict.map(|(_, &(_, began))| worker.clear_since.unwrap_or(began));
            let enough = CLEAR_FOR.min(self.policy.sites[&worker.record.offer.site].join_timeout);
            if let Some(((&cause, &(_, began)), since)) = verdict.zip(worker.clear_since)
                && began - since >= enough
            {
                cleared.push((name.clone(), cause));
            }
        }
        cleared.into_iter().for_each(|(name, cause)| self.remove_within_budget(&name, Phase::Deleting(cause)));
    }
}
