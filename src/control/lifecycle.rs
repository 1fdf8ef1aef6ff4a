//! A worker's life: intended, booting, ready, fenced, deleting, gone.
//!
//! A worker that may have a job reaches `Deleting` only when its own startd has said that it is
//! closed and empty. `doubt` has the rules for workers that cannot be asked.

use std::time::Duration;

use super::{Broker, LONGEST_ACTION, Measure, breakers::SHORT_LIFE, fleet::Tracked, room::FreeRoom, supply::Recipes};
use crate::model::*;

/// How long past its join deadline a worker is left to the `check --boot` that made it.
const CHECK_TIME: Duration = minutes(15);

enum Step {
    Enter(Phase),
    Retire(Departure),
    Join,
    /// It is late, and is kept for now only out of doubt.
    Blame,
    Forget(Departure),
}

impl Broker {
    /// Moves workers on by what has been seen of them. It comes before the plan.
    pub(super) fn advance_workers(&mut self) {
        let recipes = self.recipes();
        let steps = self
            .fleet
            .workers
            .iter()
            .filter_map(|(name, worker)| self.next_step(worker, &recipes).map(|step| (name.clone(), step)));
        for (name, step) in steps.collect::<Vec<_>>() {
            match step {
                Step::Enter(phase) => self.move_worker(&name, phase),
                Step::Retire(cause) => self.remove_within_budget(&name, Phase::Fenced(cause)),
                Step::Blame => self.blame(&name, Departure::NeverJoined),
                Step::Join => self.join(&name),
                Step::Forget(cause) => self.forget(&name, cause),
            }
        }
        self.close_breakers();
    }

    fn close_breakers(&mut self) {
        let Some(struck) = self.breakers.open.values().map(|breaker| breaker.struck).min() else { return };
        for worker in self.fleet.workers.values().filter(|worker| worker.record.created >= struck) {
            let record = &worker.record;
            match (worker.joined.filter(|_| worker.slot.is_some()), record.phase.departure()) {
                (Some(joined), None) => self.breakers.prove(record, self.now - joined),
                // It has done its work, and its startd still answers.
                (Some(_), Some(cause)) if !cause.is_failure() && worker.fence.is_some() => {
                    self.breakers.prove(record, SHORT_LIFE)
                }
                _ => {}
            }
        }
    }

    /// Lets a worker's failure count against new ones like it, unless it had a long life or is not our making.
    pub(super) fn blame(&mut self, name: &WorkerName, cause: Departure) {
        let Some(worker) = self.fleet.workers.get_mut(name) else { return };
        if std::mem::replace(&mut worker.is_blamed, true) || worker.record.is_stray() || worker.record.is_check() {
            return;
        }
        let lived = match worker.joined {
            _ if worker.record.phase.is_arriving() => Duration::ZERO,
            Some(joined) => worker.last_heard - joined,
            None => SHORT_LIFE,
        };
        if lived < SHORT_LIFE {
            self.breakers.strike(
                &worker.failure(cause, None, self.now),
                worker.record.created,
                lived,
                &mut self.random,
            );
        }
    }

    fn next_step(&self, worker: &Tracked, recipes: &Recipes) -> Option<Step> {
        let (record, now) = (&worker.record, self.now);
        let (site, timeout) = (&self.sites[&record.offer.site], self.policy.sites[&record.offer.site].join_timeout);
        let fence = |cause| Some(Step::Enter(Phase::Fenced(cause)));
        let delete = |cause| Some(Step::Enter(Phase::Deleting(cause)));
        let is_ready = worker.slot.as_ref().is_some_and(|slot| slot.ready);
        let unready_for = |since| worker.slot.is_some() && !is_ready && worker.last_heard - since > timeout;

        match (record.phase, &worker.server_state) {
            (Phase::Intended, _) => {
                let is_absent = !worker.is_creating()
                    && site.poll.is_fresh_since(worker.last_heard + timeout.max(LONGEST_ACTION), now);
                (is_absent && worker.slot.is_none()).then_some(Step::Forget(Departure::NeverAppeared))
            }
            (Phase::Booting, _) if !self.is_live() => is_ready.then_some(Step::Join),
            _ if !self.is_live() => None,
            // While the delete was held up, it may have turned up or restarted, and taken a job.
            (Phase::Deleting(cause), _) if worker.fence.is_some_and(|(outcome, _)| outcome != FenceOutcome::Empty) => {
                fence(if cause.is_failure() { cause } else { Departure::Restarted })
            }
            (Phase::Deleting(_), _) => None,
            (_, Some(ServerState::Building)) if worker.twin_of.is_some() => delete(Departure::Duplicate),
            (Phase::Fenced(Departure::Deleted), Some(ServerState::Building)) => delete(Departure::Deleted),
            (Phase::Booting, _) if is_ready && record.is_stray() => fence(Departure::Stray),
            (Phase::Booting, _) if is_ready && worker.server_state != Some(ServerState::Off) => Some(Step::Join),
            _ if record.is_check() && now - record.created < timeout + CHECK_TIME => None,
            (Phase::Fenced(cause), Some(ServerState::Off)) if cause.is_failure() => delete(cause),
            (_, Some(ServerState::Off)) => delete(Departure::PoweredOff),
            (Phase::Booting, Some(ServerState::Failed)) if worker.is_unborn => delete(Departure::Error),
            // ERROR can follow a failed migration, with the guest and its jobs still running.
            (Phase::Booting | Phase::Ready, Some(ServerState::Failed)) => fence(Departure::Error),
            (Phase::Booting, _) if unready_for(record.phase_since) => fence(Departure::NeverReady),
            (Phase::Booting, _)
                if !worker.is_blamed && self.pool.slots_poll.is_fresh_since(record.phase_since + timeout, now) =>
            {
                Some(Step::Blame)
            }
            (Phase::Ready, _) if unready_for(worker.last_ready) => fence(Departure::NeverReady),
            // Neither a keep nor the budget on removals stops the cluster from ending it.
            (Phase::Ready, _) if record.is_near_its_limit(now) => fence(Departure::TimeLimit),
            (Phase::Ready, _) if self.is_left_alone(record) => None,
            (Phase::Ready, _) => self.reason_to_retire(record, recipes).map(Step::Retire),
            (Phase::Booting | Phase::Fenced(_), _) => None,
        }
    }

    pub(super) fn reason_to_retire(&self, record: &Worker, recipes: &Recipes) -> Option<Departure> {
        let OfferKey { group, site, flavor } = &record.offer;
        let Some(policy) = self.policy.groups.get(group).filter(|policy| policy.home() == group) else {
            return Some(Departure::Outdated);
        };
        let is_dropped = !self.policy.sites[site].has_flavor(flavor) || !self.policy.sites[site].hosts(group, policy);
        let is_replaced = recipes
            .get(group)
            .and_then(|own| own.get(site))
            .is_some_and(|now| now.is_proven && now.id != record.recipe);
        if is_dropped || is_replaced {
            return Some(Departure::Outdated);
        }
        if record.is_near_its_limit(self.now) {
            return Some(Departure::TimeLimit);
        }
        // Counted from when it became ready, a lifetime shorter than a boot still runs a job.
        let has_worked =
            record.phase != Phase::Ready || self.now - record.phase_since > self.pool.cycle() || record.is_check();
        (record.is_check() || (self.now - record.created >= policy.max_lifetime && has_worked))
            .then_some(Departure::Lifetime)
    }

    fn join(&mut self, name: &WorkerName) {
        let Some(worker) = self.fleet.workers.get_mut(name) else { return };
        let offer = &worker.record.offer;
        if let Some(site) = self.sites.get_mut(&offer.site).filter(|_| worker.is_timed) {
            let took = self.now - worker.record.created;
            site.measure_boot(took);
            self.effects.measures.push(Measure::Joined(offer.site.clone(), took));
        }
        // Jobs may have taken it before we first saw it, and still be idle in the queues that we hold.
        if let (Some(slot), Some(empty)) = (&worker.slot, self.forecasts.expected_room(offer)) {
            let mut free = FreeRoom::new(empty, self.now);
            free.update(slot.free, Timestamp::default(), self.now);
            worker.free = Some(free);
        }
        self.breakers.prove(&worker.record, Duration::ZERO);
        (worker.joined, worker.is_blamed) = (worker.is_timed.then_some(self.now), false);
        self.pool.wants_reschedule = true;
        worker.spare_since = worker.spare_since.and(Some(self.now));
        worker.enter(Phase::Ready, self.now, &mut self.effects);
    }

    pub(super) fn move_worker(&mut self, name: &WorkerName, phase: Phase) {
        let was_leaving = self.fleet.workers.get(name).is_some_and(|worker| worker.record.phase.departure().is_some());
        if let Some(cause) = phase.departure().filter(|cause| cause.is_failure() && !was_leaving) {
            self.blame(name, cause);
        }
        let Some(worker) = self.fleet.workers.get_mut(name) else { return };
        let confirmation = worker.fence.filter(|_| matches!(phase, Phase::Deleting(_)));
        worker.enter(phase, self.now, &mut self.effects);
        worker.fence = confirmation.filter(|(outcome, _)| *outcome == FenceOutcome::Empty);
    }
}
