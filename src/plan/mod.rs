//! The planner: a pure function from the policy, a snapshot and the time to a plan.
//!
//! It works on classes of jobs with counts, never on single jobs, and no plan passes a limit.

mod choice;
mod donors;
mod entitlement;
mod fit;
mod giver;
mod grow;
mod guests;
mod ledger;
mod pack;
mod reclaim;
mod shares;
mod snapshot;
#[cfg(test)]
mod tests;
mod toll;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
};

use rustc_hash::FxHashMap;

pub use ledger::{Claim, Horizon, Ledger, Scope};
pub use pack::cost;
pub use shares::{Shares, borrowed};
pub use snapshot::*;
pub use toll::Toll;

use self::{
    choice::Queue,
    entitlement::Entitlements,
    grow::{Line, Pass},
    reclaim::Givers,
};
use crate::{model::*, policy::Policy};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub boots: Vec<Boot>,
    /// Workers that are spare past their grace.
    pub fences: BTreeMap<WorkerName, Departure>,
    /// Workers whose room is needed. Some are fenced already.
    pub takes: BTreeMap<WorkerName, Take>,
    /// Physical machines to keep closed to guests, and the guests to evict, each by its slot.
    pub closures: BTreeSet<String>,
    pub guests: BTreeMap<String, Claimant>,
    /// The workers and guests' slots that only `preemption = "report"` spares.
    pub reported: BTreeMap<String, Take>,
    /// Some claim depends on which jobs run where.
    pub wants_occupants: bool,
    /// Workers with room that waiting jobs will take, or that `min_workers` keeps.
    pub wanted: BTreeSet<WorkerName>,
    /// For each request, all of its count by reason.
    pub outcomes: BTreeMap<RequestId, Vec<(u64, Reason)>>,
    /// The workers that each filed request has.
    pub holdings: BTreeMap<RequestId, Vec<WorkerName>>,
    /// The requests of each group that are left without a place, the first in line first.
    pub queues: BTreeMap<GroupName, Vec<RequestId>>,
    pub entitlements: BTreeMap<GroupName, Usage>,
    /// The part of each entitlement that lies within the guarantee.
    pub guaranteed: BTreeMap<GroupName, Usage>,
    /// To be handed to the next pass.
    pub claims: Vec<Claim>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Take {
    /// `None` if it is over a limit.
    pub claimant: Option<Claimant>,
    pub evicts: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Boot {
    pub offer: OfferKey,
    pub request: RequestId,
    /// The size of the largest job that the worker is booted for.
    pub first_call: Resources,
    pub jobs: Vec<(RequestId, u64)>,
}

pub fn plan(policy: &Policy, snapshot: Snapshot<'_>, now: Timestamp) -> Plan {
    let (unspared, spared) = snapshot.without_reporting();
    let mut plan = decide(policy, snapshot, now);
    if let Some(otherwise) = unspared.map(|snapshot| decide(policy, snapshot, now)) {
        let workers = otherwise.takes.into_iter().map(|(name, take)| (name.to_string(), take));
        let guests = otherwise
            .guests
            .into_iter()
            .map(|(slot, claimant)| (slot, Take { claimant: Some(claimant), evicts: true }));
        plan.reported = workers.chain(guests).filter(|(name, _)| spared.contains(name)).collect();
        plan.reported.retain(|name, _| !plan.takes.contains_key(name.as_str()));
        plan.wants_occupants |= otherwise.wants_occupants;
    }
    plan
}

/// Why a request could not be met even if nobody else wanted anything. `ledger` has nothing charged.
pub fn why_never(request: &Request<'_>, offers: &[Offer], mut ledger: Ledger) -> Option<Reason> {
    let queue = Queue::new(vec![request.clone()], offers);
    let (mut obstacle, mut fitting) =
        (queue.refusal(0).cloned(), Vec::from_iter(queue.candidates(0).map(|(_, offer)| offer)));
    let mut queue = queue.requests;
    while queue[0].count > 0 {
        let Some(load) = pack::least_waste(&fitting, &queue, 0) else { return obstacle };
        let Offer { key, charge, .. } = load.offer;
        match ledger.obstacle(key, *charge) {
            None => {
                ledger.charge(key, *charge, Horizon::Now);
                queue[0].count -= request.met_by(key, *charge).min(queue[0].count);
            }
            found => {
                obstacle = found;
                fitting.retain(|offer| offer.key != *key);
            }
        }
    }
    None
}

fn decide(policy: &Policy, mut snapshot: Snapshot<'_>, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    snapshot.requests.sort_by_key(|request| std::cmp::Reverse(pack::weight(request.shape)));
    guests::place_owners(policy, &mut snapshot.requests, &mut snapshot.rooms, &mut plan);
    fit::place_on_rooms(policy, &mut snapshot, &mut plan);
    for request in &mut snapshot.requests {
        plan.settle(request, request.starting.min(request.count), Reason::Turnover);
    }
    guests::make_way(policy, &mut snapshot.requests, &mut snapshot.rooms, &mut plan);
    fit::hold_for_filed(policy, &mut snapshot, &mut plan);
    let floors = fit::keep_floors(policy, &mut snapshot, &mut plan);

    let Snapshot { requests, rooms, offers, mut gates, mut ledger, old_claims, past_usage, removals_left, .. } =
        snapshot;
    let workers = || rooms.iter().filter_map(|room| room.worker.as_ref());
    let givers = release_spare(workers(), &floors, removals_left.unwrap_or(u64::MAX), &mut ledger, &mut plan);
    let waiting = requests.into_iter().filter(|request| request.count > 0);
    let queues = by_group(waiting, |request| policy.groups[&request.group].home())
        .into_iter()
        .map(|(group, requests)| (group.clone(), Queue::new(requests, offers.get(group).map_or(&[], Vec::as_slice))));
    let mut queues: BTreeMap<_, _> = queues.collect();
    let in_use = givers.iter().filter(|(worker, is_unused, _)| !is_unused && worker.activity.stays());
    let in_use = in_use.map(|(worker, ..)| (&worker.offer, worker.charge));
    let Entitlements { whole: entitlements, guaranteed } =
        entitlement::entitlements(ledger.emptied(), in_use, &queues, &offers);

    let givers = givers.into_iter().filter(|(worker, ..)| !worker.is_kept).collect();
    let mut givers = Givers::new(givers, &offers, &entitlements);
    givers.keep_limits(&mut ledger);
    let mut old_claims =
        by_group(old_claims.into_iter().filter(|claim| claim.expires > now), |claim| claim.offer.group.clone());
    let mut own_workers = by_group(workers().filter(|_| !queues.is_empty()), |worker| &worker.offer.group);
    let lines = policy.resource_groups().filter_map(|(group, _)| {
        let (queue, claims) = (queues.remove(group).unwrap_or_default(), old_claims.remove(group).unwrap_or_default());
        let past = past_usage.get(group).copied();
        let workers = own_workers.remove(group).unwrap_or_default();
        (queue.requests.len() + claims.len() > 0).then(|| Line::new(group, queue, workers, past.unwrap_or(0.0), claims))
    });
    Pass { gates: &mut gates, ledger: &mut ledger, givers: &mut givers, plan: &mut plan, now }.run(lines.collect());

    plan.wants_occupants |= givers.wants_costs();
    plan.takes = givers.into_takes(&mut ledger);
    plan.wanted.extend(floors);
    plan.wanted.retain(|name| !plan.takes.contains_key(name));
    Plan { claims: ledger.claims, entitlements, guaranteed, ..plan }
}

/// Fences the workers that are spare past their grace, and returns those whose room is still held:
/// each with whether its group has no use for it, and whether only a floor keeps it.
fn release_spare<'r>(
    workers: impl Iterator<Item = &'r RoomWorker>,
    floors: &BTreeSet<WorkerName>,
    most: u64,
    ledger: &mut Ledger,
    plan: &mut Plan,
) -> Vec<(&'r RoomWorker, bool, bool)> {
    let mut held = Vec::new();
    for worker in workers {
        let (activity, is_floor) = (worker.activity, floors.contains(&worker.name));
        let is_wanted = worker.was_just_wanted || plan.wanted.contains(&worker.name);
        let is_unused = activity.is_spare() && !worker.is_kept && !is_floor && !is_wanted;
        let is_overdue = is_unused && matches!(activity, Activity::Spare { overdue: true, .. });
        let is_overdue = is_overdue && (plan.fences.len() as u64) < most;
        if is_overdue {
            plan.fences.insert(
                worker.name.clone(),
                if activity.has_guests() { Departure::OnlyGuests } else { Departure::Idle },
            );
        }
        let is_going = is_overdue || (is_unused && matches!(activity, Activity::Revocable { .. }));
        match is_going && !activity.has_guests() {
            true => ledger.refund(&worker.offer, worker.charge, Horizon::Soon),
            false => held.push((worker, is_unused, is_floor)),
        }
    }
    held
}

/// Only for looking up: the map has no order to go by.
fn by_group<T, G: Eq + Hash>(items: impl Iterator<Item = T>, group: impl Fn(&T) -> G) -> FxHashMap<G, Vec<T>> {
    let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
    items.for_each(|item| groups.entry(group(&item)).or_default().push(item));
    groups
}

impl Plan {
    /// Settles `count` of what is left of a request.
    fn settle(&mut self, request: &mut Request<'_>, count: u64, reason: Reason) {
        if count == 0 {
            return;
        }
        request.count -= count;
        let outcomes = self.outcomes.entry(request.id.clone()).or_default();
        match outcomes.iter_mut().find(|(_, known)| *known == reason) {
            Some((total, _)) => *total += count,
            None => outcomes.push((count, reason)),
        }
    }
}
