//! Places demand on the room that exists or is on its way, before anything is booted.

use std::collections::{BTreeMap, BTreeSet};

use super::{Activity, Plan, Request, RequestId, Room, RoomWorker, Snapshot, pack};
use crate::{
    model::{GroupName, Reason, WorkerName},
    policy::Policy,
};

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    Free,
    Revocable,
    Arriving,
}

fn tier(room: &Room) -> Tier {
    match room.worker.as_ref().map(|worker| worker.activity) {
        Some(Activity::Arriving) => Tier::Arriving,
        Some(Activity::Revocable { .. }) => Tier::Revocable,
        Some(_) | None => Tier::Free,
    }
}

/// The rooms that have space, by their worker's group. Machines have none.
type Open<'r> = rustc_hash::FxHashMap<Option<GroupName>, Vec<&'r mut Room>>;

pub fn place_on_rooms(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan) {
    let Snapshot { requests, rooms, .. } = snapshot;
    let mut rooms: Vec<_> = rooms.iter_mut().filter(|room| !requests.is_empty() && has_space(room)).collect();
    // The fullest first, as the negotiator does by default. That also lets other workers empty.
    rooms.sort_by_cached_key(|room| (room.free.cpus, room.free.memory));
    let indices: BTreeMap<_, _> =
        requests.iter().enumerate().map(|(index, request)| (request.id.clone(), index)).collect();

    for current in [Tier::Free, Tier::Arriving, Tier::Revocable] {
        let mut open = Open::default();
        for room in rooms.extract_if(.., |room| tier(room) == current) {
            let booted_for = room.worker.as_mut().map(|worker| std::mem::take(&mut worker.booted_for));
            for (request, count) in booted_for.into_iter().flatten() {
                indices
                    .get(&request)
                    .into_iter()
                    .for_each(|&index| place(&mut requests[index], count, room, false, plan));
            }
            open.entry(room.worker.as_ref().map(|worker| worker.offer.group.clone())).or_default().push(room);
        }
        for request in requests.iter_mut().filter(|request| request.is_for_jobs()) {
            spread(policy, request, &mut open, None, false, plan);
            spread(policy, request, &mut open, Some(policy.groups[&request.group].home()), false, plan);
        }
        for request in requests.iter_mut().filter(|request| request.is_for_jobs() && current == Tier::Free) {
            for host in &policy.groups[&request.group].runs_on[1..] {
                spread(policy, request, &mut open, Some(host), true, plan);
            }
        }
    }
}

fn has_space(room: &Room) -> bool {
    room.slots > 0 && room.free.cpus > 0 && room.free.memory > 0
}

fn spread(
    policy: &Policy,
    request: &mut Request<'_>,
    open: &mut Open<'_>,
    owner: Option<&GroupName>,
    as_guest: bool,
    plan: &mut Plan,
) {
    let Some(rooms) = open.get_mut(&owner.cloned()) else { return };
    let mut filled_one = false;
    let home = policy.groups[&request.group].home();
    let may_use = |worker: &RoomWorker| policy.sites[&worker.offer.site].is_open_to(home);
    for room in rooms.iter_mut().filter(|room| !as_guest || room.worker.as_ref().is_none_or(may_use)) {
        if request.count == 0 {
            break;
        }
        place(request, u64::MAX, room, as_guest, plan);
        filled_one |= !has_space(room);
    }
    if filled_one {
        rooms.retain(|room| has_space(room));
    }
}

fn place(request: &mut Request<'_>, most: u64, room: &mut Room, as_guest: bool, plan: &mut Plan) {
    let activity = room.worker.as_ref().map(|worker| worker.activity);
    let is_going = as_guest && matches!(activity, Some(Activity::Spare { overdue: true, .. }));
    if is_going || !request.shape.fits_in(room.free) || !request.accepts(room.kind) {
        return;
    }
    let count = pack::take(&mut room.free, request.shape, most.min(request.count).min(room.slots));
    room.slots -= count;
    plan.settle(request, count, if tier(room) == Tier::Arriving { Reason::Booting } else { Reason::FreeRoom });
    if let Some(worker) = room.worker.as_ref().filter(|_| count > 0 && !as_guest) {
        plan.wanted.insert(worker.name.clone());
    }
}

/// Gives each filed request the group's workers that meet it, busy or not, and leaves it the rest to ask for.
pub fn hold_for_filed(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan) {
    let mut filed: Vec<_> = snapshot.requests.iter_mut().filter(|request| request.ask.is_some()).collect();
    if filed.is_empty() {
        return;
    }
    filed.sort_by_key(|request| request.place());
    let staying =
        snapshot.rooms.iter().filter_map(|room| room.worker.as_ref()).filter(|worker| worker.activity.stays());
    let mut workers: Vec<_> = staying.collect();
    // A worker stays with the request that it was booted for or last had, as another might not meet that one.
    let held_before: BTreeMap<_, _> =
        snapshot.old_holdings.iter().flat_map(|(id, names)| names.iter().map(move |name| (name, id))).collect();
    let is_spare = |worker: &RoomWorker| worker.activity.is_spare() && !plan.wanted.contains(&worker.name);
    workers.sort_by_key(|worker| {
        (is_spare(worker), worker.activity == Activity::Arriving, std::cmp::Reverse(worker.charge))
    });
    let mut by_group = super::by_group(workers.into_iter(), |worker| worker.offer.group.clone());
    for only_its_own in [true, false] {
        for request in &mut filed {
            let Some(workers) = by_group.get_mut(policy.groups[&request.group].home()) else { continue };
            workers.retain(|worker| {
                let met = request.met_by(&worker.offer, worker.charge).min(request.count);
                if met == 0 || (only_its_own && held_before.get(&worker.name) != Some(&&request.id)) {
                    return true;
                }
                match worker.activity {
                    Activity::Arriving => plan.settle(request, met, Reason::Booting),
                    _ => request.count -= met,
                }
                plan.wanted.insert(worker.name.clone());
                plan.holdings.entry(request.id.clone()).or_default().push(worker.name.clone());
                false
            });
        }
    }
}

/// Keeps `min_workers` of each group's workers, and asks for those that are missing. Returns the
/// workers that nothing but a floor keeps.
pub fn keep_floors(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan) -> BTreeSet<WorkerName> {
    let floors = Vec::from_iter(policy.resource_groups().filter(|(_, group)| group.min_workers > 0));
    let rooms = if floors.is_empty() { &[] } else { &snapshot.rooms[..] };
    let staying = rooms.iter().filter_map(|room| room.worker.as_ref()).filter(|worker| worker.activity.stays());
    let (mut by_group, mut kept) = (super::by_group(staying, |worker| &worker.offer.group), BTreeSet::new());
    for (name, group) in floors {
        let mut workers = by_group.remove(name).unwrap_or_default();
        let is_spare = |worker: &RoomWorker| worker.activity.is_spare() && !plan.wanted.contains(&worker.name);
        workers.sort_by_key(|worker| {
            (is_spare(worker), matches!(worker.activity, Activity::Revocable { .. }), worker.charge)
        });
        workers.truncate(group.min_workers as usize);
        kept.extend(workers.iter().filter(|worker| is_spare(worker)).map(|worker| worker.name.clone()));
        let missing = group.min_workers - workers.len() as u64;
        snapshot.requests.push(Request::for_workers(RequestId::Floor(name.clone()), name.clone(), missing));
    }
    kept
}
