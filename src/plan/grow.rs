//! Boots workers for the demand that found no room. Groups take turns, one worker each, and so do
//! the requests within a group. A request that does not fit claims its room in the ledger.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    time::Duration,
};

use super::{
    Boot, Claim, Gate, GateId, Ledger, Offer, Plan, Request, Scope, Snapshot, Turns,
    pack::{self, Load},
};
use crate::{
    model::{Dimension, GroupName, OfferKey, Reason, Resources, Timestamp, Usage},
    policy::Policy,
};

/// A claim outlasts a moment in which its request is not seen, as between a factory's jobs.
const CLAIM_LIFE: Duration = Duration::from_secs(15);

/// Demand that only a limit keeps from booting.
pub struct Blocked<'a> {
    pub request: Request<'a>,
    /// The smallest worker that would do, and how many of them.
    pub offer: OfferKey,
    pub charge: Usage,
    pub workers: u64,
}

struct Pass<'s, 'a> {
    gates: &'s mut [Gate],
    ledger: &'s mut Ledger,
    turns: &'s mut Turns,
    plan: &'s mut Plan,
    blocked: Vec<Blocked<'a>>,
    now: Timestamp,
}

pub fn boot_in_turns<'a>(
    policy: &Policy,
    snapshot: &mut Snapshot<'a>,
    plan: &mut Plan,
    now: Timestamp,
) -> Vec<Blocked<'a>> {
    let Snapshot { requests, offers, gates, ledger, turns, .. } = snapshot;
    let mut queues: BTreeMap<&GroupName, Vec<Request<'a>>> = BTreeMap::new();
    let mut waiting_since = BTreeMap::new();
    for request in requests.drain(..) {
        if request.count == 0 {
            ledger.drop_claim(&request.id);
            continue;
        }
        waiting_since.insert(request.id.clone(), turns.requests.get(&request.id).copied().unwrap_or(turns.clock));
        queues.entry(policy.groups[&request.group].home()).or_default().push(request);
    }
    turns.requests = waiting_since;
    let mut pass = Pass { gates, ledger, turns, plan, blocked: Vec::new(), now };
    let offers_of = |group: &GroupName| offers.get(group).map_or(&[][..], Vec::as_slice);

    for claim in pass.ledger.claims().to_vec() {
        let Some(queue) = queues.get_mut(&claim.offer.group) else { continue };
        if let Some(lead) = queue.iter().position(|request| request.id == claim.request) {
            pass.serve(queue, lead, offers_of(&claim.offer.group));
        }
    }

    let mut line: BinaryHeap<_> = queues.keys().map(|&group| Reverse((pass.turn_of(group), group))).collect();
    while let Some(Reverse((_, group))) = line.pop() {
        let Some(queue) = queues.get_mut(group) else { continue };
        let mut order: Vec<_> = (0..queue.len()).filter(|&index| queue[index].count > 0).collect();
        // A worker booted for jobs also serves a floor or as a canary, so those two come last.
        order.sort_by_cached_key(|&index| (!queue[index].is_for_jobs(), pass.turns.requests[&queue[index].id]));
        if order.into_iter().any(|lead| pass.serve(queue, lead, offers_of(group))) {
            line.push(Reverse((pass.turn_of(group), group)));
        }
    }
    pass.blocked
}

impl<'a> Pass<'_, 'a> {
    fn turn_of(&self, group: &GroupName) -> u64 {
        self.turns.groups.get(group).copied().unwrap_or(0)
    }

    /// Boots one worker for `queue[lead]` and returns true, or else gives all of it a reason.
    fn serve(&mut self, queue: &mut [Request<'a>], lead: usize, offers: &[Offer]) -> bool {
        let request = &queue[lead];
        let reason = match candidates(request, offers) {
            Ok(candidates) => {
                let (open, shut): (Vec<_>, Vec<_>) =
                    candidates.into_iter().partition(|offer| self.shut_gate(request, offer).is_none());
                let admits = |offer: &&Offer| self.ledger.admit(&request.id, &offer.key, offer.charge).is_ok();
                let admitted: Vec<_> = open.iter().copied().filter(admits).collect();
                if let Some(load) = pack::least_waste(&admitted, queue, lead) {
                    self.boot(queue, lead, &load);
                    return true;
                }
                let gated = shut.iter().find_map(|offer| self.shut_gate(request, offer)).cloned();
                let short = self.claim_room(request, &open);
                gated.or(short).unwrap_or(Reason::NoSite)
            }
            Err(reason) => reason,
        };
        let count = request.count;
        self.plan.settle(&mut queue[lead], count, reason);
        false
    }

    fn shut_gate(&self, request: &Request<'_>, offer: &Offer) -> Option<&Reason> {
        gates_for(request, offer).map(|gate| &self.gates[gate]).find(|gate| gate.boots == 0).map(|gate| &gate.reason)
    }

    fn boot(&mut self, queue: &mut [Request<'a>], lead: usize, load: &Load<'_>) {
        let (offer, id) = (load.offer, queue[lead].id.clone());
        let passed: BTreeSet<_> = offer.gates.iter().copied().chain(offer.unmeasured.map(|(_, gate)| gate)).collect();
        for gate in passed {
            self.gates[gate].boots = self.gates[gate].boots.saturating_sub(1);
        }
        self.ledger.charge(&offer.key, offer.charge);
        self.turns.clock += 1;
        self.turns.groups.insert(offer.key.group.clone(), self.turns.clock);
        self.turns.requests.insert(id.clone(), self.turns.clock);
        self.ledger.drop_claim(&id);

        let shapes = load.jobs.iter().map(|&(index, _)| queue[index].shape);
        let first_call = shapes.max_by_key(|&shape| pack::weight(shape)).unwrap_or_default();
        let jobs = load.jobs.iter().map(|&(index, count)| (queue[index].id.clone(), count)).collect();
        self.plan.boots.push(Boot { offer: offer.key.clone(), request: id, first_call, jobs });
        let for_workers = (0..queue.len())
            .filter(|&index| !queue[index].is_for_jobs() && queue[index].may_boot(offer))
            .map(|index| (index, queue[index].count.min(1)));
        for (index, count) in load.jobs.iter().copied().chain(for_workers).collect::<Vec<_>>() {
            self.plan.settle(&mut queue[index], count, Reason::Booting);
            if count > 0 && queue[index].count == 0 {
                self.ledger.drop_claim(&queue[index].id);
            }
        }
    }

    /// Claims room for the smallest of these offers, none of which fits now, and says what is short.
    fn claim_room(&mut self, request: &Request<'a>, offers: &[&Offer]) -> Option<Reason> {
        let is_hopeless = |offer: &Offer| !self.ledger.could_ever_admit(&offer.key, offer.charge);
        let offer = offers.iter().min_by_key(|offer| (is_hopeless(offer), pack::cost(offer.charge)))?;
        let shortage = self.ledger.admit(&request.id, &offer.key, offer.charge).err()?;
        if is_hopeless(offer) {
            self.ledger.drop_claim(&request.id);
            return Some(shortage.reason);
        }
        self.ledger.claim(Claim {
            request: request.id.clone(),
            offer: offer.key.clone(),
            charge: offer.charge,
            binds_site: !matches!(shortage.scope, Scope::Group(_)),
            turn: self.turn_of(&offer.key.group),
            expires: self.now + CLAIM_LIFE,
        });
        let each = if request.is_for_jobs() { pack::take(&mut offer.best_case(), request.shape, u64::MAX) } else { 1 };
        let workers = request.count.div_ceil(each);
        self.blocked.push(Blocked {
            request: request.clone(),
            offer: offer.key.clone(),
            charge: offer.charge,
            workers,
        });
        Some(shortage.reason)
    }
}

fn gates_for<'o>(request: &Request<'_>, offer: &'o Offer) -> impl Iterator<Item = GateId> + use<'o> {
    let finding_out = offer.unmeasured.filter(|_| !request.shape.fits_in(offer.room));
    offer.gates.iter().copied().chain(finding_out.map(|(_, gate)| gate))
}

/// The offers that would run the request. One that only might, once measured, is a last resort.
fn candidates<'o>(request: &Request<'_>, offers: &'o [Offer]) -> Result<Vec<&'o Offer>, Reason> {
    if let Some(reason) = &request.no_boot {
        return Err(reason.clone());
    }
    if offers.is_empty() {
        return Err(Reason::NoSite);
    }
    let mut fitting = large_enough(request.shape, offers)?;
    let worker_seen = fitting.iter().all(|offer| offer.seen);
    fitting.retain(|offer| request.may_boot(offer));
    if fitting.iter().any(|offer| request.shape.fits_in(offer.room)) {
        fitting.retain(|offer| request.shape.fits_in(offer.room));
    }
    if fitting.is_empty() { Err(Reason::Requirements { worker_seen }) } else { Ok(fitting) }
}

fn large_enough(shape: Resources, offers: &[Offer]) -> Result<Vec<&Offer>, Reason> {
    let mut fitting: Vec<_> = offers.iter().collect();
    for dimension in [Dimension::Gpus, Dimension::Cpus, Dimension::Memory, Dimension::Disk] {
        let (needs, has) = (shape.get(dimension), |offer: &Offer| offer.best_case().get(dimension));
        let largest = fitting.iter().map(|offer| has(offer)).max().unwrap_or(0);
        if needs > largest {
            return Err(Reason::TooLarge { dimension, needs, largest });
        }
        fitting.retain(|offer| has(offer) >= needs);
    }
    Ok(fitting)
}
