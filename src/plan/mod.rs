//! The planner: a pure function from the policy, a snapshot and the time to a plan.
//!
//! It works on classes of jobs with counts, never on single jobs, and no plan passes a limit.

mod advice;
pub mod backfill;
pub mod calendar;
mod choice;
mod cluster_room;
mod donors;
mod entitlement;
mod fit;
mod gather;
mod giver;
mod grow;
mod guests;
mod holdings;
mod ledger;
mod pack;
mod reclaim;
mod shares;
mod snapshot;
mod space;
mod tasks;
#[cfg(test)]
mod tests;
mod together;
mod toll;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
};

use rustc_hash::{FxHashMap, FxHashSet};

pub use advice::{Advice, Favour};
pub use cluster_room::ClusterRoom;
pub use ledger::{Claim, Horizon, Ledger, Scope};
pub use pack::cost;
pub use shares::{Shares, borrowed};
pub use snapshot::*;
pub use space::Space;
pub use together::Head;
pub use toll::Toll;

use self::{
    choice::Queue,
    entitlement::Entitlements,
    grow::{Line, Pass},
    reclaim::Givers,
    tasks::Tasks,
    together::Gangs,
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
    pub wanted: FxHashSet<WorkerName>,
    /// For each request, all of its count by reason.
    pub outcomes: BTreeMap<RequestId, Vec<(u64, Reason)>>,
    /// The workers that each filed request has.
    pub holdings: BTreeMap<RequestId, Vec<WorkerName>>,
    /// The requests of each group that are left without a place, the first in line first.
    pub queues: BTreeMap<GroupName, Vec<RequestId>>,
    pub entitlements: BTreeMap<GroupName, Usage>,
    /// The part of each entitlement that lies within the guarantee.
    pub guaranteed: BTreeMap<GroupName, Usage>,
    /// How many of each request that minds its data have a place at each site, or will when a worker has booted.
    pub placed: BTreeMap<(RequestId, SiteName), u64>,
    pub script_failures: BTreeSet<String>,
    /// These are handed to the next pass.
    pub claims: Vec<Claim>,
    pub heads: Vec<Head>,
    /// The requests that need all their workers together, and have been given room for those that they lack.
    pub under_way: BTreeSet<RequestId>,
    /// Those that cannot have all, and so hold none.
    pub let_go: BTreeSet<RequestId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Take {
    /// `None` if it is over a limit.
    pub claimant: Option<Claimant>,
    pub evicts: bool,
    /// Until then it is only fenced, as the reservation that it is for can still wait.
    pub not_before: Timestamp,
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
            .map(|(slot, claimant)| (slot, Take { claimant: Some(claimant), evicts: true, ..Take::default() }));
        plan.reported = workers.chain(guests).filter(|(name, _)| spared.contains(name)).collect();
        plan.reported.retain(|name, _| !plan.takes.contains_key(name.as_str()));
        plan.wants_occupants |= otherwise.wants_occupants;
    }
    plan
}

/// What a request's workers would be charged if it had all the room that a ledger has left, or why that is too little.
pub fn size_of(request: &Request<'_>, offers: &[Offer], mut ledger: Ledger) -> Result<Usage, Reason> {
    let (queue, mut size) = (Queue::new(&request.group, vec![request.clone()], offers), Usage::NONE);
    let (mut obstacle, mut fitting) =
        (queue.refusal(0).cloned(), Vec::from_iter(queue.candidates(0).map(|(_, offer)| offer)));
    let mut queue = queue.requests;
    while queue[0].count > 0 {
        let Some(load) = pack::least_waste(&fitting, &queue, 0) else {
            return Err(obstacle.unwrap_or(Reason::NoFlavor));
        };
        let Offer { key, charge, .. } = load.offer;
        match ledger.obstacle(key, *charge) {
            None => {
                ledger.charge(key, *charge, Horizon::Now);
                size += *charge;
                queue[0].count -= request.met_by(key, *charge).min(queue[0].count);
            }
            found => {
                obstacle = found;
                fitting.retain(|offer| offer.key != *key);
            }
        }
    }
    Ok(size)
}

fn decide(policy: &Policy, mut snapshot: Snapshot<'_>, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    snapshot.requests.sort_by_key(|request| std::cmp::Reverse(pack::weight(request.shape)));
    guests::place_owners(policy, &mut snapshot.requests, &mut snapshot.rooms, &mut snapshot.ledger.space, &mut plan);
    fit::place_on_rooms(policy, &mut snapshot, &mut plan);
    fit::limit_producers(&mut snapshot, &mut plan);
    for request in &mut snapshot.requests {
        plan.settle(request, request.starting.min(request.count), Reason::Turnover);
    }
    guests::make_way(policy, &mut snapshot.requests, &mut snapshot.rooms, &snapshot.ledger.space, &mut plan);
    advice::take(policy, &mut snapshot, &mut plan, now);
    let tasks = Tasks::take_from(&mut snapshot);
    holdings::hold_for_filed(policy, &mut snapshot, &mut plan, now);
    let floors = fit::keep_floors(policy, &mut snapshot, &mut plan);

    let Snapshot {
        requests,
        rooms,
        offers,
        mut gates,
        mut ledger,
        old_claims,
        under_way,
        past_usage,
        removals_left,
        ..
    } = snapshot;
    let workers = || rooms.iter().filter_map(|room| room.worker.as_ref());
    let (givers, leaving) =
        release_spare(workers(), &floors, removals_left.unwrap_or(u64::MAX), &mut ledger, &mut plan);
    let (home, queue) = (
        |request: &Request<'_>| policy.groups[&request.group].home(),
        |group, requests| Queue::new(group, requests, offers.get(group).map_or(&[], Vec::as_slice)),
    );
    let mut gangs = Gangs::new(&requests, workers(), under_way, &plan, now);
    let waiting = by_group(requests.into_iter().filter(|request| request.count > 0), home);
    let mut queues = BTreeMap::from_iter(waiting.into_iter().map(|(group, all)| (group.clone(), queue(group, all))));
    let in_use = givers.iter().filter(|(worker, is_unused, _)| !is_unused && worker.activity.stays());
    let in_use = in_use.map(|(worker, ..)| (&worker.offer, worker.charge));
    let Entitlements { whole: entitlements, guaranteed } =
        entitlement::entitlements(ledger.emptied(), in_use, &queues, &offers);

    let givers = givers.into_iter().filter(|(worker, ..)| !worker.is_kept).collect();
    let mut givers = Givers::new(givers, &offers, &entitlements);
    givers.keep_limits(&mut ledger);

    // Reservations and gangs find all their workers in one step, and make their claims afresh in each pass.
    let mut whole = Vec::new();
    for own in queues.values_mut().filter(|own| own.requests.iter().any(|request| request.hold() != Hold::Loose)) {
        whole.extend(own.requests.extract_if(.., |it| it.hold() != Hold::Loose).map(|it| queue(own.home, vec![it])));
        *own = queue(own.home, std::mem::take(&mut own.requests));
    }
    let is_whole = BTreeSet::from_iter(whole.iter().map(|queue| queue.requests[0].id.clone()));
    let old_claims = old_claims.into_iter().filter(|claim| claim.expires > now && !is_whole.contains(&claim.request));
    let mut old_claims = by_group(old_claims, |claim| claim.offer.group.clone());
    let mut own_workers = by_group(workers().filter(|_| !queues.is_empty()), |worker| &worker.offer.group);
    let lines = policy.resource_groups().filter_map(|(group, _)| {
        let queue = queues.remove(group).unwrap_or_else(|| queue(group, Vec::new()));
        let claims = old_claims.remove(group).unwrap_or_default();
        let past = past_usage.get(group).copied();
        let workers = own_workers.remove(group).unwrap_or_default();
        (queue.requests.len() + claims.len() > 0).then(|| Line::new(queue, workers, past.unwrap_or(0.0), claims))
    });
    let order = policy.sharing.order;
    let mut pass =
        Pass { gates: &mut gates, ledger: &mut ledger, givers: &mut givers, plan: &mut plan, leaving, order, now };
    whole.sort_by_key(|queue| queue.requests[0].run_up().map(|run_up| run_up.start));
    for queue in whole {
        match queue.requests[0].run_up() {
            Some(run_up) => pass.prepare_reservation(queue, run_up),
            None => gangs.waiting.push(queue),
        }
    }
    pass.run(lines.collect(), gangs);

    plan.wants_occupants |= givers.wants_costs();
    plan.takes = givers.into_takes(&mut ledger);
    tasks.place(policy, &mut gates, &ledger, &mut plan, now);
    plan.wanted.extend(floors);
    plan.takes.keys().for_each(|name| _ = plan.wanted.remove(name));
    Plan { claims: ledger.claims, entitlements, guaranteed, ..plan }
}

/// Fences the workers that are spare past their grace, and returns those whose room is still held:
/// each with whether its group has no use for it, and whether only a floor keeps it. Then the names of the others.
fn release_spare<'r>(
    workers: impl Iterator<Item = &'r RoomWorker>,
    floors: &BTreeSet<WorkerName>,
    most: u64,
    ledger: &mut Ledger,
    plan: &mut Plan,
) -> (Vec<(&'r RoomWorker, bool, bool)>, BTreeSet<&'r WorkerName>) {
    let (mut held, mut leaving) = (Vec::new(), BTreeSet::new());
    for worker in workers {
        let (activity, is_floor) = (worker.activity, floors.contains(&worker.name));
        let is_wanted = || worker.was_just_wanted || plan.wanted.contains(&worker.name);
        let is_unused = activity.is_spare() && !worker.is_kept && !is_floor && !is_wanted();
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
            true => {
                ledger.refund(&worker.offer, worker.charge, Horizon::Soon);
                leaving.insert(&worker.name);
            }
            false => held.push((worker, is_unused, is_floor)),
        }
    }
    (held, leaving)
}

/// Only for looking up: the map has no order to go by.
fn by_group<T, G: Eq + Hash>(items: impl Iterator<Item = T>, group: impl Fn(&T) -> G) -> FxHashMap<G, Vec<T>> {
    let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
    items.for_each(|item| groups.entry(group(&item)).or_default().push(item));
    groups
}

impl Plan {
    fn settle_all(&mut self, request: &mut Request<'_>, reason: Reason) {
        self.settle(request, request.count, reason);
    }

    /// Gives `count` of a request a place at a site, and the space for their output.
    fn settle_at(&mut self, request: &mut Request<'_>, site: &SiteName, count: u64, reason: Reason, space: &mut Space) {
        if request.reach.is_some() && count > 0 {
            space.book(request, site, count);
            if matches!(reason, Reason::FreeRoom | Reason::Booting) {
                *self.placed.entry((request.id.clone(), site.clone())).or_default() += count;
            }
        }
        self.settle(request, count, reason);
    }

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
