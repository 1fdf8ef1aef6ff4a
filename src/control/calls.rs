//! Makes the call that each worker's phase needs, a few at a time, and takes in the replies.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Call, Note, Reply, breakers::Circuit, fleet::Tracked, poll::doubled};
use crate::model::*;

/// Of each kind, for each site.
const CALLS_AT_ONCE: u64 = 8;
/// A delete can fail after it was accepted, so it is repeated until the server is gone.
const REPEAT_DELETE: Duration = seconds(30);

impl Broker {
    /// Comes after the plan, which has had its chance to take a fenced worker back.
    pub(super) fn call_workers(&mut self) {
        // While a worker has a twin, either startd may have been the one that answered.
        let twinned: BTreeSet<_> = self.fleet.workers.values().filter_map(|worker| worker.twin_of.as_ref()).collect();
        let is_done = |worker: &&Tracked| {
            worker.is_known_empty(self.now)
                && !self.is_recalled(worker)
                && !self.is_left_alone(&worker.record)
                && !twinned.contains(&worker.record.name)
        };
        let finished = self.fleet.workers.values().filter(is_done).filter_map(|worker| match worker.record.phase {
            Phase::Fenced(cause) => Some((worker.record.name.clone(), cause)),
            _ => None,
        });
        for (name, cause) in finished.collect::<Vec<_>>() {
            let Tracked { record, spare_since, .. } = &self.fleet.workers[&name];
            spare_since
                .filter(|_| cause == Departure::Idle)
                .into_iter()
                .for_each(|since| self.gaps.let_go(&record.offer.group, since));
            self.move_worker(&name, Phase::Deleting(cause));
        }

        let is_open_again = |worker: &&Tracked| {
            let is_fenced = worker
                .fence
                .is_some_and(|(outcome, at)| outcome != FenceOutcome::Refused && worker.last_heard <= at + minutes(1));
            let has_no_drain = worker.slot.as_ref().is_some_and(|slot| slot.drain.is_none());
            matches!(worker.record.phase, Phase::Fenced(_))
                && worker.call.is_none()
                && has_no_drain
                && !is_fenced
                && self.is_recalled(worker)
        };
        for name in self
            .fleet
            .workers
            .values()
            .filter(is_open_again)
            .map(|worker| worker.record.name.clone())
            .collect::<Vec<_>>()
        {
            self.reopen(&name);
        }

        let lane = |worker: &Tracked, call: &Call| {
            (
                worker.record.offer.site.clone(),
                matches!(call, Call::Create(_)),
                matches!(call, Call::Fence { .. } | Call::Unfence(_)),
            )
        };
        let mut under_way: BTreeMap<_, u64> = BTreeMap::new();
        for worker in self.fleet.workers.values() {
            worker.call.iter().for_each(|call| *under_way.entry(lane(worker, call)).or_default() += 1);
        }
        let mut calls = Vec::new();
        for worker in
            self.fleet.workers.values().filter(|worker| worker.call.is_none() && worker.call_after <= self.now)
        {
            let Some(call) = self.next_call(worker) else { continue };
            let count = under_way.entry(lane(worker, &call)).or_default();
            if *count < CALLS_AT_ONCE {
                *count += 1;
                calls.push((worker.record.name.clone(), call));
            }
        }
        calls.into_iter().for_each(|(name, call)| self.call(name, call));
    }

    pub(super) fn call(&mut self, name: WorkerName, call: Call) {
        let Some(worker) = self.fleet.workers.get_mut(&name) else { return };
        if matches!(call, Call::Fence { .. } | Call::Unfence(_)) {
            (worker.fence, worker.lifted) = (None, None);
        }
        worker.call = Some(call.clone());
        self.effects.actions.push(Action::Call(name, call));
    }

    fn reopen(&mut self, name: &WorkerName) {
        let (now, Some(worker)) = (self.now, self.fleet.workers.get_mut(name)) else { return };
        worker.free.iter_mut().for_each(|free| free.steady_since = now);
        worker.spare_since = worker.spare_since.and(Some(now));
        worker.enter(Phase::Ready, now, &mut self.effects);
        self.pool.wants_reschedule = true;
    }

    fn is_recalled(&self, worker: &Tracked) -> bool {
        let is_revocable = worker.record.phase.departure().is_some_and(Departure::is_revocable);
        (is_revocable && self.plan.wanted.contains(&worker.record.name)) || self.is_unneeded(worker)
    }

    fn next_call(&self, worker: &Tracked) -> Option<Call> {
        let drain = worker.slot.as_ref().and_then(|slot| slot.drain);
        match worker.record.phase {
            Phase::Intended | Phase::Booting => None,
            Phase::Ready | Phase::Fenced(_) if drain.is_some() && self.now < worker.sealed_until => None,
            // A fence has landed late, or the store has gone back to before it.
            Phase::Ready => {
                drain.filter(|drain| drain.is_ours && !worker.record.is_check()).map(|drain| Call::Unfence(drain.id))
            }
            Phase::Fenced(_) if self.is_recalled(worker) => drain.map(|drain| Call::Unfence(drain.id)),
            Phase::Fenced(cause) => {
                let slot = worker.slot.as_ref()?;
                let only_if_idle = match worker.fence {
                    None => cause == Departure::Idle || slot.jobs == 0,
                    Some((FenceOutcome::Refused, _)) => false,
                    Some((_, at))
                        if slot.jobs == 0 && worker.last_heard > at && !self.is_left_alone(&worker.record) =>
                    {
                        true
                    }
                    // A startd that restarts forgets its drain.
                    Some((_, at)) if drain.is_none() && worker.last_heard > at + minutes(1) => false,
                    Some(_) => return None,
                };
                Some(Call::Fence { only_if_idle, lifts: drain.map(|drain| drain.id) })
            }
            // An earlier delete may yet take effect, so its fence is not lifted even for a moment.
            Phase::Deleting(_) if worker.may_be_back(self.now) => Some(Call::Fence { only_if_idle: true, lifts: None }),
            Phase::Deleting(cause) => {
                let (site, server) = (worker.record.offer.site.clone(), worker.record.server.clone()?);
                // Without the startd's word, only fresh readings show that it has not come back.
                let is_site_fresh = self.sites[&site].poll.is_fresh(self.now);
                let is_out = worker.server_state == Some(ServerState::Off)
                    || worker.is_unborn
                    || (self.pool.slots_poll.is_fresh(self.now) && self.pool.listing_since.is_some());
                let is_doubted = !(worker.is_known_empty(self.now) || (is_site_fresh && is_out));
                let waits = self.is_left_alone(&worker.record) && (worker.is_failure_recorded || !cause.is_failure());
                if self.sites[&site].silent_until > self.now || is_doubted || waits {
                    None
                } else if cause.is_failure() && !worker.is_failure_recorded {
                    Some(Call::ReadConsole(site, server))
                } else {
                    Some(Call::Delete(site, server))
                }
            }
        }
    }

    pub(super) fn on_reply(&mut self, name: &WorkerName, reply: Reply) {
        let (now, effects) = (self.now, &mut self.effects);
        let Some(worker) = self.fleet.workers.get_mut(name) else { return };
        let call = worker.call.take();
        if let (Some(Call::Unfence(id)), Reply::Unfenced(Ok(()))) = (call, &reply) {
            worker.lifted = Some(id);
            worker.slot.iter_mut().for_each(|slot| _ = slot.drain.take_if(|drain| drain.id == id));
        }
        if let Reply::Created(Err(error)) | Reply::Console(Err(error)) | Reply::Deleted(Err(error)) = &reply {
            self.sites.get_mut(&worker.record.offer.site).into_iter().for_each(|site| site.heed(error, now));
        }
        let mut retry_later = |worker: &mut Tracked, doing: &str, error: String| {
            worker.call_after = now + doubled(seconds(2), worker.failed_calls, minutes(5));
            worker.failed_calls += 1;
            effects.notes.push(Note::Trouble { with: format!("{doing} {name}"), error });
        };
        match (reply, worker.record.phase) {
            (Reply::Created(result), _) => self.on_created(name, result),
            (Reply::Fenced(Ok(FenceOutcome::Refused)), Phase::Fenced(Departure::Idle)) => {
                worker.spare_since = None;
                worker.enter(Phase::Ready, now, effects);
            }
            (Reply::Fenced(Ok(outcome)), Phase::Fenced(_)) => {
                worker.fence = Some((outcome, now));
                (worker.call_after, worker.failed_calls) =
                    (now + seconds(u64::from(outcome != FenceOutcome::Empty)), 0);
            }
            (Reply::Fenced(Ok(outcome)), Phase::Deleting(_)) => {
                // A drain that is in force is the one that proved it empty.
                let is_as_proven =
                    outcome == FenceOutcome::Draining && worker.slot.as_ref().is_some_and(|slot| slot.jobs == 0);
                worker.fence = Some((if is_as_proven { FenceOutcome::Empty } else { outcome }, now));
            }
            (
                Reply::Unfenced(Ok(())),
                Phase::Fenced(Departure::Idle | Departure::OnlyGuests | Departure::MakingRoom) | Phase::Ready,
            ) => self.reopen(name),
            (Reply::Console(console), Phase::Deleting(cause)) => {
                worker.is_failure_recorded = true;
                let failure = worker.failure(cause, console.ok().filter(|text| !text.is_empty()), now);
                self.fleet.record_failure(failure, effects);
            }
            (Reply::Deleted(Ok(())), Phase::Deleting(_)) => {
                worker.call_after = now + (now - worker.record.phase_since).clamp(REPEAT_DELETE, minutes(2));
            }
            (Reply::Withheld, _) => worker.call_after = now + seconds(2),
            (Reply::Fenced(Err(error)), _) => retry_later(worker, "fencing", error),
            (Reply::Unfenced(Err(error)), _) => retry_later(worker, "unfencing", error),
            (Reply::Deleted(Err(error)), _) => retry_later(worker, "deleting", error.to_string()),
            // The worker moved on while the call was under way. If it is fenced, its fence goes up again.
            (Reply::Fenced(Ok(_)) | Reply::Unfenced(Ok(())) | Reply::Console(_) | Reply::Deleted(Ok(())), _) => {}
        }
    }

    fn on_created(&mut self, name: &WorkerName, result: Result<Created, SiteError>) {
        let Some(worker) = self.fleet.workers.get_mut(name) else { return };
        let error = match result {
            Ok(created) => {
                worker.record.request_id = created.request_id;
                self.breakers.accept_create(&worker.record.offer.site, worker.record.created);
                return worker.set_server(created.server, self.now, &mut self.effects);
            }
            Err(error) => error,
        };
        self.effects.notes.push(Note::Trouble { with: format!("creating {name}"), error: error.to_string() });
        if worker.record.server.is_some() {
            return;
        }
        (worker.fault, worker.record.request_id) = (Some(error.message), error.request_id);
        let (site, created) = (worker.record.offer.site.clone(), worker.record.created);
        let failure = worker.failure(Departure::Refused, None, self.now);
        match error.kind {
            // It keeps counting, and is never sent again: a listing finds it by its mark.
            SiteErrorKind::Unknown => self.blame(name, Departure::Refused),
            SiteErrorKind::OverQuota | SiteErrorKind::SlowDown(_) => {
                self.breakers.trip(Circuit::Creates(site), &failure, created, Duration::ZERO, &mut self.random);
                worker.record.phase = Phase::Deleting(Departure::Refused);
                self.forget(name, Departure::Refused);
            }
            // It never left this process, so it says nothing of the site.
            SiteErrorKind::Refused if !self.is_store_up => {
                worker.record.phase = Phase::Deleting(Departure::Refused);
                self.forget(name, Departure::Refused);
            }
            SiteErrorKind::Refused => {
                // The image may have been replaced since it was looked up.
                self.sites.get_mut(&site).into_iter().for_each(|site| site.catalog_poll.hurry());
                self.forget(name, Departure::Refused);
            }
        }
    }
}
