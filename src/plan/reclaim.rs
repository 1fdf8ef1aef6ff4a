//! Chooses the workers that give up their room, by the gentlest step that works.
//!
//! The choice is made afresh in each pass, with a preference for the last one. A fence that no
//! claim needs any more is simply not chosen, and the core then takes it down.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use rustc_hash::FxHashMap;

use super::{
    Hold, Horizon, Ledger, Offer, RoomWorker, Take,
    donors::{Donors, Key},
    giver::{Giver, order},
    ledger::{Bound, Shortage},
    shares::sortable,
};
use crate::model::{Claimant, Ground, GroupName, SiteName, Timestamp, Usage, WorkerName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    RemoveIdle,
    Evict,
    Fence,
    /// Fence for a request that no worker could serve, whatever the shares.
    TakeTurn,
}

impl Step {
    pub const GENTLEST_FIRST: [Self; 3] = [Self::RemoveIdle, Self::Evict, Self::Fence];

    pub fn bit(self) -> u8 {
        1 << self as u8
    }

    pub fn horizon(self) -> Horizon {
        if self <= Self::Evict { Horizon::Soon } else { Horizon::Later }
    }
}

/// One worker that does not fit.
#[derive(Clone, Copy)]
pub struct Need<'o> {
    pub offer: &'o Offer,
    pub is_guaranteed: bool,
    /// A canary replaces one of its own group's workers, and takes from nobody else.
    pub is_canary: bool,
    pub is_for_jobs: bool,
    pub reserving: Option<Reserving>,
}

#[derive(Clone, Copy)]
pub struct Reserving {
    /// From its own group, and from nobody else.
    pub takes_own: bool,
    pub evicts_from: Timestamp,
}

impl Need<'_> {
    pub fn takes_own(&self) -> bool {
        self.reserving.is_some_and(|it| it.takes_own)
    }
}

/// Needs that other groups' workers are open to alike, but for the share that each claims.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind<'r> {
    site: Option<&'r SiteName>,
    shortage: Shortage,
    step: Step,
    is_canary: bool,
    /// The priority of one that is not guaranteed, and its size where shares are compared.
    borrower: Option<(i32, Usage)>,
}

/// The donors that may still give to one kind of need. A donor only ever gets worse as it gives, so each is
/// kept under a key that is no worse than its true one, and is looked at again only when it comes first.
#[derive(Clone)]
struct Shortlist {
    donors: BTreeSet<(Option<Key>, usize)>,
    /// Those that had nothing for a claim to this share, and may have for a lesser one.
    spent: BTreeSet<(u64, usize)>,
}

#[derive(Clone)]
pub struct Givers<'r> {
    donors: Donors<'r>,
    shortlists: FxHashMap<Kind<'r>, Shortlist>,
    taken: Vec<(usize, Horizon, Take)>,
}

impl<'r> Givers<'r> {
    /// Each worker comes with whether it is unused, and whether only a floor keeps it.
    pub fn new(
        workers: Vec<(&'r RoomWorker, bool, bool)>,
        offers: &'r BTreeMap<GroupName, Vec<Offer>>,
        entitlements: &'r BTreeMap<GroupName, Usage>,
    ) -> Self {
        Self { donors: Donors::new(workers, offers, entitlements), shortlists: FxHashMap::default(), taken: Vec::new() }
    }

    /// What a group will hold and has a use for.
    pub fn used(&self, ledger: &Ledger, group: &GroupName) -> Usage {
        self.donors.used(ledger, group)
    }

    /// A claim could evict, so what each eviction would cost must be known.
    pub fn wants_costs(&self) -> bool {
        self.donors.wants_costs
    }

    pub fn taken(&self) -> impl Iterator<Item = &'r WorkerName> {
        self.taken.iter().map(|&(index, ..)| &self.donors.givers[index].worker.name)
    }

    pub fn hold(&mut self, workers: &[&RoomWorker], hold: Hold) {
        self.donors.hold(workers, hold);
    }

    /// Gives back all that has been taken since `earlier` was copied.
    pub fn return_to(&mut self, mut earlier: Self, ledger: &mut Ledger) {
        for &(index, horizon, _) in &self.taken[earlier.taken.len()..] {
            self.donors.set_taken(ledger, index, horizon, false);
        }
        (earlier.donors.wants_costs, earlier.donors.lacks_costs) = (self.donors.wants_costs, self.donors.lacks_costs);
        *self = earlier;
    }

    /// Takes as few workers as let one more fit, or none if all that it may take would not.
    pub fn make_room(&mut self, ledger: &mut Ledger, need: &Need<'r>, step: Step) -> bool {
        let (offer, horizon) = (need.offer, step.horizon());
        let admit = |ledger: &Ledger| ledger.admit(&offer.key, offer.charge, horizon);
        let (mut chosen, mut kinds, mut fits) = (Vec::new(), Vec::new(), true);
        while let Err(shortage) = admit(ledger) {
            let Some((index, ground)) = self.next(ledger, need, step, shortage, &mut kinds) else {
                fits = false;
                break;
            };
            self.donors.set_taken(ledger, index, horizon, true);
            chosen.push((index, ground));
        }
        let first = self.taken.len();
        for (index, ground) in chosen.into_iter().rev() {
            self.donors.set_taken(ledger, index, horizon, false);
            if fits && admit(ledger).is_err() {
                self.donors.set_taken(ledger, index, horizon, true);
                let claimant = Some(Claimant { group: offer.key.group.clone(), ground });
                let evicts = step == Step::Evict && !self.donors.givers[index].is_idle();
                let not_before = need.reserving.map(|it| it.evicts_from).unwrap_or_default();
                self.taken.insert(first, (index, horizon, Take { claimant, evicts, not_before }));
            } else {
                let donor = self.donors.of(index);
                kinds.iter().for_each(|kind| {
                    self.shortlists.get_mut(kind).into_iter().for_each(|list| _ = list.donors.insert((None, donor)))
                });
            }
        }
        self.taken[first..].iter().for_each(|&(index, ..)| self.donors.settle(index));
        fits
    }

    /// The best worker to take next: from the lowest priority, above its entitlement, losing least.
    fn next(
        &mut self,
        ledger: &Ledger,
        need: &Need<'r>,
        step: Step,
        shortage: Shortage,
        kinds: &mut Vec<Kind<'r>>,
    ) -> Option<(usize, Ground)> {
        if step == Step::RemoveIdle && !self.donors.has_idle {
            return None;
        }
        let (claimant, shares) = (&need.offer.key.group, &ledger.shares);
        let claimed = self.used(ledger, claimant) + need.offer.charge;
        let (own, count) = (self.donors.index(claimant), self.donors.count());
        let site = shortage.bound.is_sites().then_some(&need.offer.key.site);
        let mut appraise = |donor| self.donors.best(donor, site, shortage, ledger, (need, claimed, step));
        let mut best = own.and_then(&mut appraise);

        if !shortage.bound.is_groups() && !need.takes_own() {
            let compares_shares = !need.is_guaranteed && step >= Step::Fence;
            let borrower = (!need.is_guaranteed)
                .then(|| (shares.of(claimant).priority, need.offer.charge.times(compares_shares.into())));
            let shortage = Shortage { bound: if site.is_some() { Bound::Site } else { shortage.bound }, ..shortage };
            let kind = Kind { site, shortage, step, is_canary: need.is_canary, borrower };
            let everyone =
                || Shortlist { donors: (0..count).map(|donor| (None, donor)).collect(), spent: BTreeSet::new() };
            let list = self.shortlists.entry(kind.clone()).or_insert_with(everyone);
            let share = if compares_shares { sortable(shares.share(claimant, claimed)) } else { 0 };
            while let Some((_, donor)) =
                list.spent.last().is_some_and(|&(at, _)| at > share).then(|| list.spent.pop_last()).flatten()
            {
                list.donors.insert((None, donor));
            }
            while let Some(&(key, donor)) = list.donors.iter().find(|&&(_, donor)| Some(donor) != own) {
                let found = appraise(donor);
                if found.is_some() && found.map(|(key, _)| key) == key {
                    best = best.into_iter().chain(found).min();
                    break;
                }
                list.donors.remove(&(key, donor));
                match found {
                    Some((key, _)) => _ = list.donors.insert((Some(key), donor)),
                    None => list.spent.extend(compares_shares.then_some((share, donor))),
                }
            }
            kinds.extend(best.is_some().then_some(kind));
        }
        let ((.., index), ground) = best?;
        (!self.donors.lacks_costs || self.donors.givers[index].is_idle()).then_some((index, ground))
    }

    fn fence(&mut self, ledger: &mut Ledger, index: usize) {
        self.donors.set_taken(ledger, index, Horizon::Later, true);
        self.donors.settle(index);
        self.taken.push((index, Horizon::Later, Take::default()));
    }

    /// Fences workers until each budget and stated limit holds again, from the groups with the least claim.
    pub fn keep_limits(&mut self, ledger: &mut Ledger) {
        for donor in Vec::from_iter(ledger.over_budget.keys().filter_map(|group| self.donors.index(group))) {
            for index in self.donors.in_order(donor, None, Step::Fence).0.clone() {
                let RoomWorker { offer, charge, .. } = self.donors.givers[index].worker;
                if !ledger.shares.guarantees(
                    &offer.group,
                    ledger.of_group(&offer.group, Horizon::Later) - *charge,
                    *charge,
                ) {
                    self.fence(ledger, index);
                }
            }
        }
        for scope in ledger.passed_limits() {
            while let Some((dimension, ..)) = ledger.charged(&scope, Horizon::Later).excess_over(ledger.limit(&scope)) {
                let helps = |Giver { worker, is_taken, .. }: &Giver<'_>| {
                    !is_taken && scope.covers(&worker.offer) && worker.charge.get(dimension) > 0
                };
                let firsts = Vec::from_iter((0..self.donors.count()).filter_map(|donor| {
                    let (list, givers) = self.donors.in_order(donor, None, Step::Fence);
                    list.iter().copied().find(|&index| helps(&givers[index]))
                }));
                let least_claim = firsts.into_iter().min_by_key(|&index| {
                    let giver = &self.donors.givers[index];
                    let (group, used) = (&giver.worker.offer.group, self.used(ledger, &giver.worker.offer.group));
                    let is_own = !ledger.shares.is_borrowed(group, used, giver.worker.charge);
                    (order(giver, Step::Fence).0, Reverse(ledger.shares.rank(group, used, is_own)), group)
                });
                let Some(index) = least_claim else { break };
                self.fence(ledger, index);
            }
        }
    }

    /// What is taken, less each worker that a later and larger one has made needless.
    pub fn into_takes(mut self, ledger: &mut Ledger) -> BTreeMap<WorkerName, Take> {
        let mut takes = Vec::new();
        for (index, horizon, mut take) in std::mem::take(&mut self.taken).into_iter().rev() {
            let RoomWorker { name, offer, charge, .. } = self.donors.givers[index].worker;
            if horizon == Horizon::Soon && ledger.admit_at(offer, *charge, Horizon::Soon).is_ok() {
                ledger.charge(offer, *charge, Horizon::Soon);
                ledger.refund(offer, *charge, Horizon::Later);
                take.evicts = false;
            } else if horizon == Horizon::Soon {
                takes.push((name.clone(), take));
                continue;
            }
            match ledger.admit_at(offer, *charge, Horizon::Later) {
                Ok(()) => ledger.charge(offer, *charge, Horizon::Later),
                Err(_) => takes.push((name.clone(), take)),
            }
        }
        takes.into_iter().collect()
    }
}
