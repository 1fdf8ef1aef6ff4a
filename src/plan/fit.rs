//! Places demand on the room that exists or is on its way, before anything is booted.

use std::collections::{BTreeMap, BTreeSet};

use super::{Activity, Plan, Request, RequestId, Room, RoomWorker, Snapshot, pack};
use crate::{
    model::{GroupName, Reason, WorkerName},
    policy::Policy,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Free,
    Revocable,
    Arriving,
}

fn tier(room: &Room) -> Tier {
    match room.worker.as_ref().map(|worker| worker.activity) {
        Some(Activity::Arriving) => Tier::Arriving,
        Some(Activity::Revocable) => Tier::Revocable,
        Some(Activity::Busy { .. } | Activity::Spare { .. }) | None => Tier::Free,
    }
}

pub fn place_on_rooms(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan) {
    let Snapshot { requests, rooms, .. } = snapshot;
    // The fullest first, as the negotiator does by default. That also lets other workers empty.
    rooms.sort_by_key(|room| (room.free.cpus, room.free.memory));
    let mut open: BTreeMap<(Tier, Option<GroupName>), Vec<&mut Room>> = BTreeMap::new();
    for room in rooms.iter_mut().filter(|room| has_space(room)) {
        let owner = room.worker.as_ref().map(|worker| worker.offer.group.clone());
        open.entry((tier(room), owner)).or_default().push(room);
    }
    let mut place = |request: &mut Request<'_>, tier, owner: Option<&GroupName>, as_guest| {
        if let Some(rooms) = open.get_mut(&(tier, owner.cloned())).filter(|_| request.is_for_jobs()) {
            place(request, rooms, as_guest, plan);
        }
    };

    for request in requests.iter_mut() {
        place(request, Tier::Free, None, false);
        place(request, Tier::Free, Some(policy.groups[&request.group].home()), false);
    }
    for request in requests.iter_mut() {
        for host in &policy.groups[&request.group].runs_on[1..] {
            place(request, Tier::Free, Some(host), true);
        }
    }
    for tier in [Tier::Arriving, Tier::Revocable] {
        for request in requests.iter_mut() {
            place(request, tier, Some(policy.groups[&request.group].home()), false);
        }
    }
}

fn has_space(room: &Room) -> bool {
    room.slots > 0 && room.free.cpus > 0 && room.free.memory > 0
}

fn place(request: &mut Request<'_>, rooms: &mut Vec<&mut Room>, as_guest: bool, plan: &mut Plan) {
    let mut filled_one = false;
    for room in rooms.iter_mut() {
        if request.count == 0 {
            break;
        }
        let activity = room.worker.as_ref().map(|worker| worker.activity);
        let is_going = as_guest && matches!(activity, Some(Activity::Spare { overdue: true, .. }));
        if is_going || !request.shape.fits_in(room.free) || !request.accepts(room.kind) {
            continue;
        }
        let count = pack::take(&mut room.free, request.shape, request.count.min(room.slots));
        room.slots -= count;
        filled_one |= !has_space(room);
        plan.settle(request, count, if tier(room) == Tier::Arriving { Reason::Booting } else { Reason::FreeRoom });
        if let Some(worker) = room.worker.as_ref().filter(|_| !as_guest) {
            plan.wanted.insert(worker.name.clone());
        }
    }
    if filled_one {
        rooms.retain(|room| has_space(room));
    }
}

/// Keeps `min_workers` of each group's workers, and asks for those that are missing. Returns the
/// workers that nothing but a floor keeps.
pub fn keep_floors(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan) -> BTreeSet<WorkerName> {
    let mut by_group: BTreeMap<&GroupName, Vec<&RoomWorker>> = BTreeMap::new();
    for worker in snapshot.rooms.iter().filter_map(|room| room.worker.as_ref()) {
        by_group.entry(&worker.offer.group).or_default().push(worker);
    }
    let mut kept = BTreeSet::new();
    for (name, group) in policy.resource_groups().filter(|(_, group)| group.min_workers > 0) {
        let mut workers = by_group.remove(name).unwrap_or_default();
        let is_spare = |worker: &RoomWorker| {
            matches!(worker.activity, Activity::Spare { .. } | Activity::Revocable)
                && !plan.wanted.contains(&worker.name)
        };
        workers.sort_by_key(|worker| (is_spare(worker), worker.activity == Activity::Revocable, worker.charge));
        workers.truncate(group.min_workers as usize);
        for worker in &workers {
            snapshot.ledger.pin(&worker.offer, worker.charge);
            kept.extend(is_spare(worker).then(|| worker.name.clone()));
        }
        let missing = group.min_workers - workers.len() as u64;
        snapshot.requests.push(Request::for_workers(RequestId::Floor(name.clone()), name.clone(), missing));
    }
    kept
}
