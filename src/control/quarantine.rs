//! Finds a black hole: a worker on which jobs fail at once, so that it eats the queue.
//!
//! A worker is blamed only for jobs whose like run well on other machines, so one user's broken jobs
//! condemn nothing. It is then fenced for good, and that is stored.

use std::{collections::BTreeMap, time::Duration};

use super::{Action, Broker, Reading, poll::Poll};
use crate::model::*;

/// So many failures in a row make a suspect. So many endings in its ad are the cheap sign to look.
const STREAK: usize = 20;
const QUICK: Duration = minutes(1);
/// At most this part of the fleet is quarantined in an hour, in case the jobs are at fault after all.
const PART_OF_FLEET: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Quarantine {
    poll: Poll,
    /// When each worker's count of endings was last taken as seen.
    counted: Timestamp,
    imposed: Vec<Timestamp>,
}

impl Broker {
    pub(super) fn watch_for_black_holes(&mut self) {
        let (now, watch) = (self.now, &mut self.quarantine);
        let is_churning = self.fleet.workers.values().any(|worker| {
            worker.record.phase == Phase::Ready
                && worker.slot.as_ref().is_some_and(|slot| slot.ended >= worker.endings_seen + STREAK as u64)
        });
        if is_churning && watch.poll.start(seconds(30), now) {
            self.effects.actions.push(Action::ReadRuns(self.pool.schedds.keys().cloned().collect()));
        } else if is_churning || now - watch.counted < Run::RECENT {
            return;
        }
        watch.counted = now;
        for worker in self.fleet.workers.values_mut() {
            worker.endings_seen = worker.slot.as_ref().map_or(worker.endings_seen, |slot| slot.ended);
        }
    }

    pub(super) fn on_runs(&mut self, reading: Reading<Vec<Run>>) {
        let reading = self.quarantine.poll.finish("the jobs' history", reading, self.now, &mut self.effects.notes);
        self.quarantine.imposed.retain(|&at| self.now - at < minutes(60));
        for name in reading.iter().flat_map(|(runs, _)| black_holes(runs)).filter_map(Worker::name_in) {
            let has_room = self.quarantine.imposed.len() < (self.fleet.workers.len() / PART_OF_FLEET).max(1);
            if has_room && self.fleet.workers.get(&name).is_some_and(|worker| worker.record.phase == Phase::Ready) {
                self.quarantine.imposed.push(self.now);
                self.move_worker(&name, Phase::Fenced(Departure::BlackHole));
            }
        }
    }
}

fn black_holes(runs: &[Run]) -> Vec<&str> {
    let is_bad = |run: &Run| run.end == RunEnd::Failure && run.took < QUICK;
    let mut by_host: BTreeMap<&str, Vec<&Run>> = BTreeMap::new();
    // For each batch and host, its good runs less its bad ones.
    let mut scores: BTreeMap<u64, BTreeMap<&str, i64>> = BTreeMap::new();
    for run in runs.iter().filter(|run| run.end != RunEnd::NotYet || run.took >= QUICK) {
        by_host.entry(&run.host).or_default().push(run);
        *scores.entry(run.batch).or_default().entry(&run.host).or_default() += if is_bad(run) { -1 } else { 1 };
    }
    // For each batch, the hosts where it runs well less those where it does not.
    let margins: BTreeMap<_, i64> =
        scores.iter().map(|(batch, hosts)| (batch, hosts.values().map(|score| score.signum()).sum())).collect();
    by_host.retain(|host, own| {
        own.sort_by_key(|run| run.started);
        let is_fine_elsewhere = |run: &&&Run| margins[&run.batch] - scores[&run.batch][host].signum() > 0;
        own.last_chunk::<STREAK>().is_some_and(|latest| {
            latest.iter().all(|run| is_bad(run)) && 2 * latest.iter().filter(is_fine_elsewhere).count() >= STREAK
        })
    });
    by_host.into_keys().collect()
}
