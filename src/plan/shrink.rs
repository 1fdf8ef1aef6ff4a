//! Chooses the workers to fence: spare ones past their grace, and those that must make room.
//! A fence only stops new jobs from starting, so nothing here costs any work.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Activity, Ledger, Plan, RequestId, Room, RoomWorker, Scope, Snapshot, grow::Blocked, pack};
use crate::model::{Departure, WorkerName};

pub fn fence(snapshot: &Snapshot<'_>, blocked: &[Blocked<'_>], floors: &BTreeSet<WorkerName>, plan: &mut Plan) {
    let mut ledger = snapshot.ledger.settled();
    let (mut spare, mut busy) = (Vec::new(), Vec::new());
    for worker in snapshot.rooms.iter().filter_map(|room| room.worker.as_ref()) {
        let is_wanted = plan.wanted.contains(&worker.name);
        match worker.activity {
            Activity::Revocable if is_wanted || floors.contains(&worker.name) => {
                ledger.charge(&worker.offer, worker.charge)
            }
            Activity::Spare { guests, overdue: true } if !is_wanted && !floors.contains(&worker.name) => {
                plan.fences.insert(worker.name.clone(), if guests { Departure::OnlyGuests } else { Departure::Idle });
                ledger.refund(&worker.offer, worker.charge);
            }
            Activity::Spare { .. } if !is_wanted => spare.push(worker),
            Activity::Busy { had_its_turn: true } => busy.push(worker),
            _ => {}
        }
    }
    for workers in [&mut spare, &mut busy] {
        workers.sort_by_key(|worker| Reverse(worker.charge));
    }

    for demand in blocked {
        let group = &demand.offer.group;
        // A group's new worker takes over its floor, but no other group's floor gives way.
        let may_give = |worker: &RoomWorker, _: &Ledger| {
            !floors.contains(&worker.name) || (worker.offer.group == *group && demand.request.is_for_jobs())
        };
        let mut met = 0;
        while met < demand.workers && make_room(demand, &spare, may_give, &mut ledger, plan) {
            met += 1;
        }
        // Workers with a backlog never go idle, so the group's first request may fence busy ones.
        if met == 0 && snapshot.ledger.claims().iter().any(|claim| claim.request == demand.request.id) {
            let starved = is_starved(demand, &snapshot.rooms);
            let may_give = |worker: &RoomWorker, ledger: &Ledger| match worker.activity {
                Activity::Busy { .. } => starved || has_more(worker, demand, ledger),
                _ => may_give(worker, ledger),
            };
            let all: Vec<_> = spare.iter().chain(&busy).copied().collect();
            make_room(demand, &all, may_give, &mut ledger, plan);
        }
    }
}

/// Whether the request has no worker that could ever serve it.
fn is_starved(demand: &Blocked<'_>, rooms: &[Room]) -> bool {
    let request = &demand.request;
    let could_serve = |room: &Room| {
        let is_large_enough =
            |worker: &RoomWorker| worker.offer.group == demand.offer.group && request.shape.fits_in(worker.total);
        room.worker.as_ref().is_some_and(is_large_enough) && request.accepts(room.kind)
    };
    matches!(request.id, RequestId::Canary(..)) || !rooms.iter().any(could_serve)
}

/// Whether the worker's group would still have as much as the one that waits. That ends the trade.
fn has_more(worker: &RoomWorker, demand: &Blocked<'_>, ledger: &Ledger) -> bool {
    let charged = |group: &crate::model::GroupName| ledger.charged(&Scope::Group(group.clone()));
    pack::cost(charged(&worker.offer.group) - worker.charge) >= pack::cost(charged(&demand.offer.group) + demand.charge)
}

/// Fences as few of `givers` as let one more worker fit, or none if all of them would not.
fn make_room(
    demand: &Blocked<'_>,
    givers: &[&RoomWorker],
    may_give: impl Fn(&RoomWorker, &Ledger) -> bool,
    ledger: &mut Ledger,
    plan: &mut Plan,
) -> bool {
    let admit = |ledger: &Ledger| ledger.admit(&demand.request.id, &demand.offer, demand.charge);
    let mut taken: Vec<&RoomWorker> = Vec::new();
    while let Err(shortage) = admit(ledger) {
        // A canary replaces one of its own group's workers and takes from nobody else.
        let is_own = |worker: &RoomWorker| worker.offer.group == demand.offer.group;
        let is_canary = matches!(demand.request.id, RequestId::Canary(..));
        let helps = |worker: &RoomWorker| shortage.scope.covers(&worker.offer) && (is_own(worker) || !is_canary);
        let is_free = |worker: &RoomWorker| {
            !plan.fences.contains_key(&worker.name) && taken.iter().all(|other| other.name != worker.name)
        };
        let Some(worker) = givers.iter().find(|worker| helps(worker) && is_free(worker) && may_give(worker, ledger))
        else {
            taken.iter().for_each(|worker| ledger.charge(&worker.offer, worker.charge));
            return false;
        };
        ledger.refund(&worker.offer, worker.charge);
        taken.push(worker);
    }
    for worker in taken.into_iter().rev() {
        ledger.charge(&worker.offer, worker.charge);
        if admit(ledger).is_err() {
            ledger.refund(&worker.offer, worker.charge);
            plan.fences.insert(worker.name.clone(), Departure::MakingRoom);
        }
    }
    ledger.charge(&demand.offer, demand.charge);
    true
}
