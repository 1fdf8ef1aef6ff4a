//! Places demand on the room that exists or is on its way, before anything is booted.

use std::collections::{BTreeMap, BTreeSet};

use super::{Activity, Plan, Request, RequestId, Room, RoomWorker, Snapshot, Space, pack};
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
    let Snapshot { requests, rooms, ledger, .. } = snapshot;
    let mut placer = Placer { policy, space: &mut ledger.space, plan };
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
                    .for_each(|&index| placer.place(&mut requests[index], count, room, false));
            }
            open.entry(room.worker.as_ref().map(|worker| worker.offer.group.clone())).or_default().push(room);
        }
        // Jobs take the room beside their data before any other.
        for round in [Round::Near, Round::Any] {
            let has_turn = |request: &&mut Request<'_>| round == Round::Any || request.reach.is_some();
            for request in requests.iter_mut().filter(|request| request.is_for_jobs()).filter(has_turn) {
                placer.spread(request, &mut open, None, round);
                placer.spread(request, &mut open, Some(policy.groups[&request.group].home()), round);
            }
        }
        for request in requests.iter_mut().filter(|request| request.is_for_jobs() && current == Tier::Free) {
            for host in &policy.groups[&request.group].runs_on[1..] {
                placer.spread(request, &mut open, Some(host), Round::Guest);
            }
        }
    }
}

fn has_space(room: &Room) -> bool {
    room.slots > 0 && room.free.cpus > 0 && room.free.memory > 0
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    Near,
    Any,
    Guest,
}

struct Placer<'p> {
    policy: &'p Policy,
    space: &'p mut Space,
    plan: &'p mut Plan,
}

impl Placer<'_> {
    fn spread(&mut self, request: &mut Request<'_>, open: &mut Open<'_>, owner: Option<&GroupName>, round: Round) {
        let (policy, Some(rooms)) = (self.policy, open.get_mut(&owner.cloned())) else { return };
        let (home, mut filled_one) = (policy.groups[&request.group].home(), false);
        for room in rooms.iter_mut() {
            if request.count == 0 {
                break;
            }
            let may_use = match round {
                Round::Near => request.transfer_time(room.site(policy)).is_zero(),
                Round::Any => true,
                Round::Guest => {
                    room.worker.as_ref().is_none_or(|it| policy.sites[&it.offer.site].takes_guests_of(home))
                }
            };
            if may_use {
                self.place(request, u64::MAX, room, round == Round::Guest);
                filled_one |= !has_space(room);
            }
        }
        if filled_one {
            rooms.retain(|room| has_space(room));
        }
    }

    fn place(&mut self, request: &mut Request<'_>, most: u64, room: &mut Room, as_guest: bool) {
        let activity = room.worker.as_ref().map(|worker| worker.activity);
        let is_going = as_guest && matches!(activity, Some(Activity::Spare { overdue: true, .. }));
        if is_going || !request.shape.fits_in(room.free) || !request.accepts(room.kind) {
            return;
        }
        let reason = if tier(room) == Tier::Arriving { Reason::Booting } else { Reason::FreeRoom };
        let count = take_room(self.policy, request, most, room, self.space);
        self.plan.settle_at(request, room.site(self.policy), count, reason, self.space);
        if let Some(worker) = room.worker.as_ref().filter(|_| count > 0 && !as_guest) {
            self.plan.wanted.insert(worker.name.clone());
        }
    }
}

/// Takes room for as many of a request's jobs as may run there, and returns how many that is.
pub fn take_room(policy: &Policy, request: &Request<'_>, most: u64, room: &mut Room, space: &Space) -> u64 {
    let site = room.site(policy);
    let allowed = if request.may_use(site) { space.room_for(request, site) } else { 0 };
    let count = pack::take(&mut room.free, request.shape, most.min(allowed).min(request.count).min(room.slots));
    room.slots -= count;
    count
}

/// Leaves of each class of producers only as many as there is storage for, so that no worker is sized for more.
pub fn limit_producers(snapshot: &mut Snapshot<'_>, plan: &mut Plan) {
    for request in snapshot.requests.iter_mut().filter(|request| request.output > 0 && request.is_for_jobs()) {
        let (most, reason) = snapshot.ledger.space.room_in_all(request);
        plan.settle(request, request.count.saturating_sub(most), reason);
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
