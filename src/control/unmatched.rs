//! Notices a class that HTCondor leaves idle beside room that should fit it. Something that we
//! cannot see holds it back, such as a dynamic quota, so more workers would only sit idle.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Broker, poll::doubled, room::FreeRoom, turnover::Tally};
use crate::model::*;

const CYCLES_OF_PATIENCE: u32 = 3;
/// For claims and ads to travel, however short the cycle.
const SLACK: Duration = seconds(30);
const FIRST_PAUSE: Duration = minutes(5);
const LONGEST_PAUSE: Duration = minutes(60);
const FORGIVE_AFTER: Duration = minutes(6 * 60);

#[derive(Clone, Debug, Default)]
pub struct Watches(BTreeMap<ClassId, Watch>);

#[derive(Clone, Debug)]
pub struct Watch {
    pub first_seen: Timestamp,
    total: u64,
    first_job: String,
    /// `still_waiting` jobs have been free to start since `since`, and have not.
    since: Timestamp,
    still_waiting: u64,
    strikes: Vec<Timestamp>,
    /// By how much more than its new jobs it has lately lost.
    pub shrinking: Tally,
    /// Until then the class gets no room, and after it room for one job, until one starts.
    pub retry: Option<Timestamp>,
}

impl Watch {
    fn restart(&mut self, now: Timestamp) {
        (self.since, self.still_waiting) = (now, self.total);
    }
}

impl Watches {
    pub fn get(&self, class: ClassId) -> &Watch {
        &self.0[&class]
    }

    /// Takes in a schedd's classes, and says whether any is new.
    pub fn observe(&mut self, classes: &[JobClass], now: Timestamp) -> bool {
        let known = self.0.len();
        for class in classes {
            let (total, first_job) = (class.idle + class.unmaterialized, class.first_job.clone());
            let new = Watch {
                first_seen: now,
                total,
                first_job,
                since: now,
                still_waiting: total,
                strikes: Vec::new(),
                shrinking: Tally::default(),
                retry: None,
            };
            let watch = self.0.entry(class.id).or_insert(new);
            watch.shrinking.add(watch.total.saturating_sub(total), now);
            let started = watch.total.saturating_sub(total).max(u64::from(watch.first_job != class.first_job));
            (watch.total, watch.still_waiting) = (total, watch.still_waiting.saturating_sub(started));
            watch.first_job.clone_from(&class.first_job);
            if watch.still_waiting == 0 || (started > 0 && watch.retry.is_some_and(|retry| retry <= now)) {
                watch.retry = None;
                watch.restart(now);
            }
        }
        self.0.len() > known
    }
}

impl Broker {
    /// `eligible` are the classes with jobs that nothing known holds back.
    pub(super) fn watch_for_unmatched(&mut self, eligible: &BTreeMap<ClassId, (GroupName, Resources)>) {
        let (now, cycle) = (self.now, self.pool.cycle());
        let patience = cycle * CYCLES_OF_PATIENCE + SLACK;
        let present: BTreeSet<_> = self.pool.classes().map(|class| class.id).collect();
        self.watches.0.retain(|class, _| present.contains(class));

        let cleared = self.pool.classes().filter_map(|class| Some((class.id, class.data.as_ref()?.cleared.clone())));
        let cleared = BTreeMap::from_iter(cleared);
        let is_current = self.pool.slots_poll.is_fresh(now);
        let is_steady = |free: &FreeRoom| is_current && free.now.cpus > 0 && now - free.steady_since >= patience;
        let closed: BTreeSet<_> = self.closures.keys().filter(|slot| self.is_closed(slot)).cloned().collect();
        let mut machines: Vec<_> = self
            .pool
            .machines
            .iter_mut()
            .filter(|(_, machine)| is_steady(&machine.free) && !machine.free.is_unusable)
            .collect();
        let workers = self.fleet.workers.values().filter_map(|worker| {
            let free = worker.free.as_ref().filter(|free| is_steady(free) && worker.last_update > free.steady_since)?;
            // Its first call may be far longer than our patience, if it was booted before the cycle was known.
            let is_open = worker.record.phase == Phase::Ready
                && now - free.steady_since >= worker.first_call_for + cycle
                && worker.slot.as_ref()?.drain.is_none()
                && !worker.record.is_check();
            Some((
                &worker.record.offer,
                self.forecasts.offers.get(&worker.record.offer).filter(|_| is_open)?.kind,
                free.now,
            ))
        });
        let workers: Vec<_> = workers.collect();

        for (&class, watch) in &mut self.watches.0 {
            let Some((group, shape)) = eligible.get(&class) else {
                watch.restart(now);
                continue;
            };
            if now - watch.since < patience {
                continue;
            }
            let is_cleared = |site: &SiteName| cleared.get(&class).is_none_or(|sites| sites.contains(site));
            let (runs_on, verdicts) = (&self.policy.groups[group].runs_on, self.matcher.verdicts(class));
            let should_fit = |kind, free| shape.fits_in(free) && verdicts.get(&kind) == Some(&true);
            let may_use = |offer: &OfferKey| {
                is_cleared(&offer.site)
                    && runs_on.contains(&offer.group)
                    && self.policy.sites[&offer.site].is_open_to(&runs_on[0])
            };
            // The fault may be the machine's, so one worker is tried at once.
            let mut has_evicted_in_vain = false;
            let machines = machines.iter_mut().filter(|_| is_cleared(&self.policy.data.machines_at));
            for (slot, machine) in machines.filter(|(_, machine)| should_fit(machine.kind, machine.free.now)) {
                has_evicted_in_vain |= closed.contains(*slot);
                machine.free.is_unusable = true;
                watch.retry.get_or_insert(now);
            }
            if has_evicted_in_vain
                || workers.iter().any(|&(offer, kind, free)| may_use(offer) && should_fit(kind, free))
            {
                watch.strikes.retain(|&strike| now - strike < FORGIVE_AFTER);
                watch.retry = Some(now + doubled(FIRST_PAUSE, watch.strikes.len() as u32, LONGEST_PAUSE));
                watch.strikes.push(now);
                watch.restart(now);
            }
        }
    }
}
