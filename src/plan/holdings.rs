//! Gives each filed request the workers of its group that meet it, busy or not, and leaves it the rest to ask for.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Activity, Head, Hold, Plan, Request, RoomWorker, Snapshot, together};
use crate::{
    model::{Ask, Reason, Spread, Timestamp},
    policy::Policy,
};

pub fn hold_for_filed(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan, now: Timestamp) {
    let Snapshot { requests, rooms, old_holdings, old_heads, under_way, let_go, .. } = snapshot;
    let mut filed: Vec<_> = requests.iter_mut().filter(|request| request.ask.is_some()).collect();
    if filed.is_empty() {
        return;
    }
    filed.sort_by_key(|request| request.place());
    let has_begun = |request: &Request<'_>| {
        let is_running = request.terms.as_ref().is_some_and(|terms| terms.until.is_some());
        old_holdings.contains_key(&request.id) || (is_running && !let_go.contains(&request.id))
    };
    for head in &*old_heads {
        let is_its = |request: &&mut Request<'_>| {
            request.hold() == Hold::Loose && !has_begun(request) && *policy.groups[&request.group].home() == head.group
        };
        let later = filed.iter_mut().map(|request| &mut **request).filter(is_its).collect();
        together::wait_behind(head, later, policy.sharing.order, plan, now);
    }
    // A gang that has not begun gets its workers at its turn, and all at once.
    filed.retain(|request| request.hold() != Hold::Together || has_begun(request));
    under_way.extend(filed.iter().filter(|request| request.hold() == Hold::Together).map(|it| it.id.clone()));

    let staying = rooms.iter_mut().filter_map(|room| room.worker.as_mut()).filter(|worker| worker.activity.stays());
    let mut workers: Vec<_> = staying.collect();
    // A worker stays with the request that it was booted for or last had, as another might not meet that one.
    let held_before: FxHashMap<_, _> =
        old_holdings.iter().flat_map(|(id, names)| names.iter().map(move |name| (name, id))).collect();
    let is_spare = |worker: &RoomWorker| worker.activity.is_spare() && !plan.wanted.contains(&worker.name);
    workers.sort_by_cached_key(|worker| {
        let is_held = held_before.contains_key(&worker.name);
        (is_held, is_spare(worker), worker.activity == Activity::Arriving, Reverse(worker.charge))
    });
    let mut by_group = super::by_group(workers.into_iter(), |worker| worker.offer.group.clone());
    let mut take = |request: &mut Request<'_>, worker: &mut RoomWorker| {
        let is_taken = request.count > 0 && request.met_by(&worker.offer, worker.charge) > 0;
        if is_taken {
            plan.hold(request, worker);
            // Its room would only be kept for the head, and the request would boot into that again.
            let is_counted_on = |head: &Head| {
                let ends_in_time = request.terms.as_ref().is_some_and(|terms| terms.end(now) <= head.promise.start);
                ends_in_time && head.sites.contains(&worker.offer.site)
            };
            worker.hold =
                request.hold().min(if old_heads.iter().any(is_counted_on) { Hold::Together } else { Hold::Loose });
        }
        is_taken
    };
    // Each round is for one kind of request, and gives it only its own workers or any.
    let (reserved, together, loose) = (Hold::Reserved, Hold::Together, Hold::Loose);
    for (hold, only_its_own) in
        [(reserved, true), (together, true), (reserved, false), (loose, true), (together, false), (loose, false)]
    {
        let lacking = filed.iter_mut().filter(|request| request.hold() == hold && request.count > 0);
        if only_its_own {
            let mut by_id = BTreeMap::from_iter(lacking.map(|request| (request.id.clone(), request)));
            let is_any = !by_id.is_empty();
            for workers in by_group.values_mut().filter(|_| is_any) {
                workers.retain_mut(|worker| {
                    let holder = held_before.get(&worker.name).and_then(|&id| by_id.get_mut(id));
                    let is_its_group =
                        |request: &Request<'_>| *policy.groups[&request.group].home() == worker.offer.group;
                    !holder.filter(|request| is_its_group(request)).is_some_and(|request| take(request, worker))
                });
            }
            continue;
        }
        for request in lacking {
            let Some(workers) = by_group.get_mut(policy.groups[&request.group].home()) else { continue };
            workers.retain_mut(|worker| {
                (hold == reserved && !is_within_booking(request, worker)) || !take(request, worker)
            });
        }
    }
}

/// Nothing can take a reservation's worker back, so it adopts none that would make it larger than the calendar has it.
fn is_within_booking(request: &Request<'_>, worker: &RoomWorker) -> bool {
    let Some((terms, Ask::Cpus { cpus, .. })) = request.terms.as_ref().zip(request.ask) else { return true };
    request.is_as_booked(&worker.offer, worker.charge) && worker.charge.cpus + cpus <= request.count + terms.size.cpus
}

impl Plan {
    pub(super) fn hold(&mut self, request: &mut Request<'_>, worker: &RoomWorker) {
        let met = request.met_by(&worker.offer, worker.charge).min(request.count);
        match worker.activity {
            Activity::Arriving => self.settle(request, met, Reason::Booting),
            _ => request.count -= met,
        }
        if request.terms.as_ref().is_some_and(|terms| terms.spread == Spread::OneSite) {
            request.reach = Some(Arc::new([(worker.offer.site.clone(), Default::default())].into()));
        }
        self.wanted.insert(worker.name.clone());
        self.holdings.entry(request.id.clone()).or_default().push(worker.name.clone());
    }

    /// The request has no worker after all. Those that it had are spare from the next pass on.
    pub(super) fn let_go(&mut self, request: &mut Request<'_>) {
        self.holdings.remove(&request.id);
        self.outcomes.remove(&request.id);
        self.let_go.insert(request.id.clone());
        request.count = request.ask.map_or(request.count, |ask| ask.units());
    }
}
