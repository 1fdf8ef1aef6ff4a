//! Guests make way on physical machines: an owner's waiting jobs close a machine to them, and evict
//! only as many as they need.

use std::cmp::Reverse;

use super::{Cost, Guest, Plan, Request, Room, Space, fit::take_room, pack};
use crate::{
    model::{Claimant, Ground, Reason, Resources},
    policy::Policy,
};

/// Gives each owner the free room on its machines before anyone else.
pub fn place_owners(
    policy: &Policy,
    requests: &mut [Request<'_>],
    rooms: &mut [Room],
    space: &mut Space,
    plan: &mut Plan,
) {
    for room in rooms.iter_mut() {
        let Some(mut host) = room.host.take() else { continue };
        let is_owners =
            |request: &&mut Request<'_>| request.is_for_jobs() && *policy.groups[&request.group].home() == host.owner;
        for request in requests.iter_mut().filter(is_owners) {
            let count = if request.accepts(room.kind) { take_room(policy, request, u64::MAX, room, space) } else { 0 };
            plan.settle_at(request, room.site(policy), count, Reason::FreeRoom, space);
            plan.closures.extend((count > 0 && host.is_closed).then(|| host.slot.clone()));
        }
        host.spare = room.free;
        if host.is_closed {
            room.free = Resources::NONE;
        }
        room.host = Some(host);
    }
}

pub fn make_way(policy: &Policy, requests: &mut [Request<'_>], rooms: &mut [Room], space: &Space, plan: &mut Plan) {
    let site = &policy.data.machines_at;
    let mut hosts: Vec<_> = rooms.iter_mut().filter_map(|room| Some((room.kind, room.host.as_mut()?))).collect();
    for request in
        requests.iter_mut().filter(|request| request.is_for_jobs() && request.count > 0 && request.may_use(site))
    {
        let (owner, shape) = (policy.groups[&request.group].home(), request.shape);
        let mut own: Vec<_> =
            hosts.iter_mut().filter(|(_, host)| host.owner == *owner && shape.fits_in(host.total)).collect();
        own.retain(|(kind, _)| request.accepts(*kind) && !matches!(request.no_boot, Some(Reason::StaleReading { .. })));
        plan.wants_occupants |= !own.is_empty();
        if own.iter().any(|(kind, host)| host.guests.is_none() || !request.matches.contains_key(kind)) {
            let count = request.count;
            plan.settle(request, count, Reason::Evaluating);
        }
        let mut left = request.count.min(space.room_for(request, site));
        // Guests that may not be evicted only have the machine closed behind them, which is slow.
        for evicts in [true, false] {
            let may_go = |guest: &Guest| !guest.is_only_reported && (!evicts || guest.cost.allows(Ground::Ownership));
            let choose = |host: &super::Host| fewest(host.guests.as_deref()?, host.spare, shape, may_go);
            let mut choices: Vec<_> = own.iter().map(|(_, host)| choose(host)).collect();
            while left > 0 {
                let best =
                    choices.iter().enumerate().filter_map(|(index, choice)| Some((choice.as_ref()?.0, index))).min();
                let Some((index, (_, chosen))) = best.and_then(|(_, index)| Some((index, choices[index].take()?)))
                else {
                    break;
                };
                let host = &mut *own[index].1;
                for guest in host
                    .guests
                    .iter_mut()
                    .flat_map(|guests| guests.extract_if(.., |guest| chosen.contains(&guest.slot)))
                {
                    host.spare += guest.size;
                    let claimant = Claimant { group: owner.clone(), ground: Ground::Ownership };
                    plan.guests.extend(evicts.then_some((guest.slot, claimant)));
                }
                let count = pack::take(&mut host.spare, shape, if host.is_static { 1 } else { left });
                host.spare = host.spare.times((!host.is_static).into());
                left -= count;
                plan.settle(request, count * u64::from(evicts), Reason::GuestsLeaving);
                plan.closures.insert(host.slot.clone());
                choices[index] = choose(host);
            }
        }
    }
}

/// The guests to evict for one job of this shape, none of which could be spared, and their price.
fn fewest(
    guests: &[Guest],
    spare: Resources,
    shape: Resources,
    may_go: impl Fn(&Guest) -> bool,
) -> Option<((bool, u64), Vec<String>)> {
    let price = |guest: &Guest| match guest.cost {
        Cost::Work { lost, was_chosen, .. } => (!was_chosen, lost),
        Cost::Unknown | Cost::Spared => (true, u64::MAX),
    };
    let mut candidates: Vec<_> = guests.iter().filter(|guest| may_go(guest)).collect();
    candidates.sort_by_key(|guest| (price(guest), Reverse(guest.size)));
    let mut room = spare + candidates.iter().map(|guest| guest.size).sum();
    let mut chosen = Vec::new();
    for guest in candidates.into_iter().rev() {
        match shape.fits_in(room - guest.size) {
            true => room = room - guest.size,
            false => chosen.push(guest),
        }
    }
    let total = chosen
        .iter()
        .map(|guest| price(guest))
        .fold((false, 0), |sum, each| (sum.0 || each.0, each.1.saturating_add(sum.1)));
    shape.fits_in(room).then(|| (total, chosen.into_iter().map(|guest| guest.slot.clone()).collect()))
}
