//! Chooses the workers that give up their room, by the gentlest step that works.
//!
//! The choice is made afresh in each pass, with a preference for the last one. A fence that no
//! claim needs any more is simply not chosen, and the core then takes it down.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Activity, Cost, Horizon, Ledger, Offer, RoomWorker, Take, ledger::Shortage};
use crate::model::{Claimant, Ground, GroupName, Reason, Usage, WorkerName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    RemoveIdle,
    Evict,
    Fence,
    /// Fence for a request that no worker could serve, whatever the shares.
    TakeTurn,
}

impl Step {
    pub fn horizon(self) -> Horizon {
        if self <= Self::Evict { Horizon::Soon } else { Horizon::Later }
    }
}

/// One worker that does not fit.
pub struct Need<'o> {
    pub offer: &'o Offer,
    pub is_guaranteed: bool,
    /// A canary replaces one of its own group's workers, and takes from nobody else.
    pub is_canary: bool,
    pub is_for_jobs: bool,
}

struct Giver<'r> {
    worker: &'r RoomWorker,
    /// Its group's.
    offers: &'r [Offer],
    /// Its group has no use for it: it is idle, or has only guests.
    is_unused: bool,
    /// Nothing but `min_workers` keeps it.
    is_floor: bool,
    is_taken: bool,
}

impl Giver<'_> {
    fn is_idle(&self) -> bool {
        self.is_unused && !self.worker.activity.has_guests()
    }
}

/// A group's givers, by their index, in the order that each kind of step takes them.
#[derive(Default)]
struct Donor {
    for_evicting: Vec<usize>,
    for_fencing: Vec<usize>,
    unused: Usage,
}

pub struct Givers<'r> {
    all: Vec<Giver<'r>>,
    donors: BTreeMap<&'r GroupName, Donor>,
    entitlements: &'r BTreeMap<GroupName, Usage>,
    taken: Vec<(usize, Horizon, Take)>,
    /// A claim could evict, so what each eviction would cost must be known.
    pub wants_costs: bool,
    /// It is not known yet, and until it is no busy worker is chosen.
    lacks_costs: bool,
}

impl<'r> Givers<'r> {
    /// Each worker comes with whether it is unused, and whether only a floor keeps it.
    pub fn new(
        workers: Vec<(&'r RoomWorker, bool, bool)>,
        offers: &'r BTreeMap<GroupName, Vec<Offer>>,
        entitlements: &'r BTreeMap<GroupName, Usage>,
    ) -> Self {
        let all: Vec<_> = workers
            .into_iter()
            .map(|(worker, is_unused, is_floor)| Giver {
                worker,
                offers: offers.get(&worker.offer.group).map_or(&[], Vec::as_slice),
                is_unused,
                is_floor,
                is_taken: false,
            })
            .collect();
        let mut donors: BTreeMap<_, Donor> = BTreeMap::new();
        for (index, giver) in all.iter().enumerate() {
            let donor = donors.entry(&giver.worker.offer.group).or_default();
            donor.for_evicting.push(index);
            donor.for_fencing.push(index);
            donor.unused += giver.worker.charge.times(giver.is_unused.into());
        }
        for donor in donors.values_mut() {
            donor.for_evicting.sort_by_key(|&index| order(&all[index], Step::Evict));
            donor.for_fencing.sort_by_key(|&index| order(&all[index], Step::Fence));
        }
        Self { all, donors, entitlements, taken: Vec::new(), wants_costs: false, lacks_costs: false }
    }

    /// What a group will hold and has a use for.
    pub fn used(&self, ledger: &Ledger, group: &GroupName) -> Usage {
        ledger.of_group(group, Horizon::Later) - self.donors.get(group).map_or(Usage::NONE, |donor| donor.unused)
    }

    fn set_taken(&mut self, ledger: &mut Ledger, index: usize, horizon: Horizon, is_taken: bool) {
        let giver = &mut self.all[index];
        let RoomWorker { offer, charge, .. } = giver.worker;
        giver.is_taken = is_taken;
        if is_taken {
            ledger.refund(offer, *charge, horizon)
        } else {
            ledger.charge(offer, *charge, horizon)
        }
        if let Some(donor) = self.donors.get_mut(&offer.group).filter(|_| giver.is_unused) {
            donor.unused = if is_taken { donor.unused - *charge } else { donor.unused + *charge };
        }
    }

    /// Takes as few workers as let one more fit, or none if all that it may take would not.
    pub fn make_room(&mut self, ledger: &mut Ledger, need: &Need<'_>, step: Step) -> bool {
        let (offer, horizon) = (need.offer, step.horizon());
        let admit = |ledger: &Ledger| ledger.admit(&offer.key, offer.charge, horizon);
        let mut chosen = Vec::new();
        while let Err(shortage) = admit(ledger) {
            let Some((index, ground)) = self.next(ledger, need, step, &shortage) else {
                chosen.into_iter().for_each(|(index, _)| self.set_taken(ledger, index, horizon, false));
                return false;
            };
            self.set_taken(ledger, index, horizon, true);
            chosen.push((index, ground));
        }
        let first = self.taken.len();
        for (index, ground) in chosen.into_iter().rev() {
            self.set_taken(ledger, index, horizon, false);
            if admit(ledger).is_err() {
                self.set_taken(ledger, index, horizon, true);
                let claimant = Some(Claimant { group: offer.key.group.clone(), ground });
                let evicts = step == Step::Evict && !self.all[index].is_idle();
                self.taken.insert(first, (index, horizon, Take { claimant, evicts }));
            }
        }
        for &(index, ..) in &self.taken[first..] {
            let Some(donor) = self.donors.get_mut(&self.all[index].worker.offer.group) else { continue };
            [&mut donor.for_evicting, &mut donor.for_fencing]
                .into_iter()
                .for_each(|list| list.retain(|&other| other != index));
        }
        true
    }

    /// The best worker to take next: from the lowest priority, above its entitlement, losing least.
    fn next(&mut self, ledger: &Ledger, need: &Need<'_>, step: Step, shortage: &Shortage) -> Option<(usize, Ground)> {
        let claimed = self.used(ledger, &need.offer.key.group) + need.offer.charge;
        let (mut best, mut wants_costs, mut lacks_costs) = (None, false, self.lacks_costs);
        let can_help = |group: &GroupName| {
            shortage.reason != Reason::NotRestartable || ledger.shares.not_restartable.contains(group)
        };
        for (&group, donor) in self.donors.iter().filter(|(group, _)| can_help(group)) {
            let used = self.used(ledger, group);
            let list = if step <= Step::Evict { &donor.for_evicting } else { &donor.for_fencing };
            let mut refused = None;
            for (index, giver) in list.iter().map(|&index| (index, &self.all[index])) {
                let RoomWorker { offer, charge, activity, .. } = giver.worker;
                if step == Step::RemoveIdle && !giver.is_idle() {
                    break;
                }
                let kind = Some((*charge, *activity, giver.is_unused, giver.is_floor));
                let helps = shortage.scope.covers(offer) && charge.get(shortage.dimension) > 0;
                if giver.is_taken || !helps || kind == refused || (giver.worker.is_only_reported && !giver.is_idle()) {
                    continue;
                }
                let Some(ground) = right_to(giver, used, need, claimed, step, ledger) else {
                    refused = kind;
                    continue;
                };
                if step == Step::Evict && !giver.is_idle() {
                    wants_costs = true;
                    lacks_costs |= giver.worker.cost == Cost::Unknown;
                    match giver.worker.cost {
                        // These come last.
                        Cost::Spared => break,
                        cost if !cost.allows(ground) => continue,
                        _ => {}
                    }
                }
                let entitled = self.entitlements.get(group).map_or(0, |usage| usage.get(shortage.dimension));
                let is_entitled = (used - *charge).get(shortage.dimension) < entitled;
                let (class, is_new, lost, size) = order(giver, step);
                let priority = ledger.shares.of(group).priority;
                let key = (class, priority, is_new, is_entitled, lost, size, index, ground);
                best = best.into_iter().chain([key]).min();
                break;
            }
        }
        (self.wants_costs, self.lacks_costs) = (self.wants_costs || wants_costs, lacks_costs);
        let (.., index, ground) = best?;
        (!lacks_costs || self.all[index].is_idle()).then_some((index, ground))
    }

    /// Fences workers until each budget and stated limit holds again, from the groups with the least claim.
    pub fn keep_limits(&mut self, ledger: &mut Ledger) {
        let over_budget = ledger.over_budget.keys().filter_map(|group| self.donors.get(group));
        for index in over_budget.flat_map(|donor| donor.for_fencing.clone()).collect::<Vec<_>>() {
            let RoomWorker { offer, charge, .. } = self.all[index].worker;
            if !ledger.shares.guarantees(&offer.group, ledger.of_group(&offer.group, Horizon::Later) - *charge, *charge)
            {
                self.set_taken(ledger, index, Horizon::Later, true);
                self.taken.push((index, Horizon::Later, Take { claimant: None, evicts: false }));
            }
        }
        for scope in ledger.stated_limits() {
            while let Some((dimension, ..)) = ledger.charged(&scope, Horizon::Later).excess_over(ledger.limit(&scope)) {
                let helps = |index: &&usize| {
                    let Giver { worker, is_taken, .. } = &self.all[**index];
                    !is_taken && scope.covers(&worker.offer) && worker.charge.get(dimension) > 0
                };
                let firsts = self
                    .donors
                    .iter()
                    .filter_map(|(group, donor)| Some((group, *donor.for_fencing.iter().find(helps)?)));
                let least_claim = firsts.min_by_key(|&(group, index)| {
                    let (used, giver) = (self.used(ledger, group), &self.all[index]);
                    let is_own = !ledger.shares.is_borrowed(group, used, giver.worker.charge);
                    (order(giver, Step::Fence).0, Reverse(ledger.shares.rank(group, used, is_own)))
                });
                let Some((_, index)) = least_claim else { break };
                self.set_taken(ledger, index, Horizon::Later, true);
                self.taken.push((index, Horizon::Later, Take { claimant: None, evicts: false }));
            }
        }
    }

    /// What is taken, less each worker that a later and larger one has made needless.
    pub fn into_takes(mut self, ledger: &mut Ledger) -> BTreeMap<WorkerName, Take> {
        let mut takes = BTreeMap::new();
        for (index, horizon, mut take) in std::mem::take(&mut self.taken).into_iter().rev() {
            let RoomWorker { name, offer, charge, .. } = self.all[index].worker;
            if horizon == Horizon::Soon && ledger.admit_at(offer, *charge, Horizon::Soon).is_ok() {
                ledger.charge(offer, *charge, Horizon::Soon);
                ledger.refund(offer, *charge, Horizon::Later);
                take.evicts = false;
            } else if horizon == Horizon::Soon {
                takes.insert(name.clone(), take);
                continue;
            }
            match ledger.admit_at(offer, *charge, Horizon::Later) {
                Ok(()) => ledger.charge(offer, *charge, Horizon::Later),
                Err(_) => _ = takes.insert(name.clone(), take),
            }
        }
        takes
    }
}

/// Which go first: by what it takes to be rid of them, the last pass's choice, the work lost, and size.
fn order(giver: &Giver<'_>, step: Step) -> (u8, bool, u64, Reverse<Usage>) {
    let worker = giver.worker;
    let class = match worker.activity {
        _ if giver.is_idle() => 0,
        _ if step <= Step::Evict => 1,
        Activity::Retiring | Activity::Revocable { .. } => 1,
        Activity::Taken { .. } => 2,
        Activity::Arriving | Activity::Spare { .. } => 3,
        Activity::Busy { .. } => 4,
    };
    let (is_new, lost) = match worker.cost {
        Cost::Work { lost, was_chosen, .. } if step <= Step::Evict => (!was_chosen, lost),
        Cost::Unknown if step <= Step::Evict => (false, 0),
        _ => (true, u64::MAX),
    };
    (class, is_new, lost, Reverse(worker.charge))
}

/// The ground on which a group that would then use `claimed` may take this step against a worker.
fn right_to(
    giver: &Giver<'_>,
    used: Usage,
    need: &Need<'_>,
    claimed: Usage,
    step: Step,
    ledger: &Ledger,
) -> Option<Ground> {
    let (RoomWorker { offer, charge, activity, .. }, shares) = (giver.worker, &ledger.shares);
    let (claimant, donor) = (&need.offer.key.group, &offer.group);
    let is_own = claimant == donor;
    let is_borrowed = giver.is_unused || shares.is_borrowed(donor, used, *charge);
    // One that is only partly within its guarantee is never evicted. Nor is it fenced for a lesser claim
    // if its group could claim a smaller one straight back.
    let would_claim = |charge| shares.guarantees(donor, used - giver.worker.charge, charge);
    let comes_back =
        would_claim(*charge) || (!need.is_guaranteed && giver.offers.iter().any(|offer| would_claim(offer.charge)));
    let is_protected = !is_borrowed && (step <= Step::Evict || comes_back);
    let ground = match () {
        () if need.is_canary || is_protected || (is_own && !giver.is_unused) => None,
        () if need.is_guaranteed => Some(Ground::Guarantee),
        () if giver.is_unused => {
            let theirs = if activity.has_guests() { giver.worker.guests_priority } else { shares.of(donor).priority };
            (shares.of(claimant).priority > theirs).then_some(Ground::Priority)
        }
        () => shares.ground(claimant, claimed, donor, used, *charge),
    };
    // A group's new worker takes over its floor.
    let is_free = giver.is_idle() || (giver.is_floor && is_own && need.is_for_jobs && step > Step::Evict);
    let is_going = giver.is_unused || *activity == Activity::Retiring;
    let has_had_turn =
        matches!(activity, Activity::Busy { had_its_turn: true } | Activity::Taken { .. }) || giver.is_floor;
    let yields =
        is_own || (is_borrowed && !need.is_canary && shares.of(claimant).priority >= shares.of(donor).priority);
    match step {
        _ if is_free => ground.or(Some(Ground::FairShare)),
        Step::RemoveIdle => None,
        Step::Evict => ground.filter(|ground| Ground::EVICTING.contains(ground)),
        Step::Fence => ground.or(is_going.then_some(Ground::FairShare)),
        Step::TakeTurn => ground.or((is_going || (has_had_turn && yields)).then_some(Ground::Turn)),
    }
}
