//! Gives each filed request the workers of its group that meet it, busy or not, and leaves it the rest to ask for.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{Activity, Hold, Plan, Request, RoomWorker, Snapshot, together};
use crate::{
    model::{Reason, Spread, Timestamp},
    policy::Policy,
};

pub fn hold_for_filed(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan, now: Timestamp) {
    let Snapshot { requests, rooms, old_holdings, old_heads, under_way, .. } = snapshot;
    let mut filed: Vec<_> = requests.iter_mut().filter(|request| request.ask.is_some()).collect();
    if filed.is_empty() {
        return;
    }
    filed.sort_by_key(|request| request.place());
    let has_begun = |request: &Request<'_>| {
        old_holdings.contains_key(&request.id) || request.terms.as_ref().is_some_and(|terms| terms.until.is_some())
    };
    for head in old_heads {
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
    let held_before: BTreeMap<_, _> =
        old_holdings.iter().flat_map(|(id, names)| names.iter().map(move |name| (name, id))).collect();
    let is_spare = |worker: &RoomWorker| worker.activity.is_spare() && !plan.wanted.contains(&worker.name);
    workers.sort_by_key(|worker| {
        let is_held = held_before.contains_key(&worker.name);
        (is_held, is_spare(worker), worker.activity == Activity::Arriving, Reverse(worker.charge))
    });
    let mut by_group = super::by_group(workers.into_iter(), |worker| worker.offer.group.clone());
    // Each round is for one kind of request, and gives it only its own workers or any.
    let (reserved, together, loose) = (Hold::Reserved, Hold::Together, Hold::Loose);
    for (hold, only_its_own) in
        [(reserved, true), (together, true), (reserved, false), (loose, true), (together, false), (loose, false)]
    {
        for request in filed.iter_mut().filter(|request| request.hold() == hold && request.count > 0) {
            let Some(workers) = by_group.get_mut(policy.groups[&request.group].home()) else { continue };
            workers.retain_mut(|worker| {
                let is_its = !only_its_own || held_before.get(&worker.name) == Some(&&request.id);
                let is_taken = is_its && request.count > 0 && request.met_by(&worker.offer, worker.charge) > 0;
                if is_taken {
                    plan.hold(request, worker);
                    worker.hold = hold;
                }
                !is_taken
            });
        }
    }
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
        request.count = request.ask.map_or(request.count, |ask| ask.units());
    }
}
