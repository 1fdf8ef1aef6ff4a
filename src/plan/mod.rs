//! The planner: a pure function from the policy, a snapshot and the time to a plan.
//!
//! It works on classes of jobs with counts, never on single jobs, and no plan passes a limit.

mod fit;
mod grow;
mod ledger;
mod pack;
mod shrink;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use ledger::{Claim, Ledger, Scope};
pub use snapshot::*;

use crate::{
    model::{Departure, OfferKey, Reason, Resources, Timestamp, WorkerName},
    policy::Policy,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub boots: Vec<Boot>,
    pub fences: BTreeMap<WorkerName, Departure>,
    /// Workers with room that waiting jobs will take, or that `min_workers` keeps.
    pub wanted: BTreeSet<WorkerName>,
    /// For each request, all of its count by reason.
    pub outcomes: BTreeMap<RequestId, Vec<(u64, Reason)>>,
    /// To be handed to the next pass.
    pub turns: Turns,
    pub claims: Vec<Claim>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Boot {
    pub offer: OfferKey,
    pub request: RequestId,
    /// The size of the largest job that the worker is booted for.
    pub first_call: Resources,
    pub jobs: Vec<(RequestId, u64)>,
}

pub fn plan(policy: &Policy, mut snapshot: Snapshot<'_>, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    snapshot.requests.sort_by_key(|request| std::cmp::Reverse(pack::weight(request.shape)));
    snapshot.ledger.expire_claims(now);

    fit::place_on_rooms(policy, &mut snapshot, &mut plan);
    let floors = fit::keep_floors(policy, &mut snapshot, &mut plan);
    let blocked = grow::boot_in_turns(policy, &mut snapshot, &mut plan, now);
    shrink::fence(&snapshot, &blocked, &floors, &mut plan);

    plan.wanted.extend(floors.into_iter().filter(|name| !plan.fences.contains_key(name)));
    plan.turns = snapshot.turns;
    plan.claims = snapshot.ledger.into_claims();
    plan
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
