//! Each group's workers in the order that they would be given up, and the best that a group has for a need.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Cost, Favour, Hold, Horizon, Ledger, Offer, RoomWorker,
    giver::{Giver, order, right_to},
    ledger::{Bound, Shortage},
    reclaim::{Need, Step},
};
use crate::model::{Ground, GroupName, SiteName, Usage};

/// The least goes first. It ends with the giver's index.
pub type Key = (u8, i32, bool, bool, (Favour, u64), Reverse<Usage>, usize);

#[derive(Clone)]
struct Donor<'r> {
    group: &'r GroupName,
    entitled: Usage,
    unused: Usage,
    is_all_in_use: bool,
    givers: Vec<usize>,
    /// For evicting and for fencing, at each site and at all. They are sorted when first needed.
    lines: [FxHashMap<Option<&'r SiteName>, VecDeque<usize>>; 2],
}

#[derive(Clone)]
pub struct Donors<'r> {
    pub givers: Vec<Giver<'r>>,
    donors: Vec<Donor<'r>>,
    indices: FxHashMap<&'r GroupName, usize>,
    pub has_idle: bool,
    pub wants_costs: bool,
    /// What an eviction would cost is not known yet, and until it is no busy worker is chosen.
    pub lacks_costs: bool,
}

impl<'r> Donors<'r> {
    pub fn new(
        workers: Vec<(&'r RoomWorker, bool, bool)>,
        offers: &'r BTreeMap<GroupName, Vec<Offer>>,
        entitlements: &BTreeMap<GroupName, Usage>,
    ) -> Self {
        let (mut givers, mut donors, mut indices) =
            (Vec::<Giver<'r>>::with_capacity(workers.len()), Vec::new(), FxHashMap::default());
        for (worker, is_unused, is_floor) in workers {
            let group = &worker.offer.group;
            let index = *indices.entry(group).or_insert_with(|| {
                let entitled = entitlements.get(group).copied().unwrap_or_default();
                donors.push(Donor {
                    group,
                    entitled,
                    unused: Usage::NONE,
                    is_all_in_use: true,
                    givers: Vec::new(),
                    lines: Default::default(),
                });
                donors.len() - 1
            });
            let donor = &mut donors[index];
            let offers = donor
                .givers
                .first()
                .map_or_else(|| offers.get(group).map_or(&[][..], Vec::as_slice), |&first| givers[first].offers);
            let giver = Giver { worker, offers, is_unused, is_floor, is_taken: false, hold: worker.hold };
            donor.givers.push(givers.len());
            donor.unused += worker.charge.times(is_unused.into());
            donor.is_all_in_use &= giver.is_in_use();
            givers.push(giver);
        }
        Self {
            has_idle: givers.iter().any(Giver::is_idle),
            givers,
            donors,
            indices,
            wants_costs: false,
            lacks_costs: false,
        }
    }

    pub fn count(&self) -> usize {
        self.donors.len()
    }

    pub fn index(&self, group: &GroupName) -> Option<usize> {
        self.indices.get(group).copied()
    }

    /// The donor that a giver belongs to.
    pub fn of(&self, giver: usize) -> usize {
        self.indices[&self.givers[giver].worker.offer.group]
    }

    pub fn used(&self, ledger: &Ledger, group: &GroupName) -> Usage {
        ledger.of_group(group, Horizon::Later)
            - self.index(group).map_or(Usage::NONE, |donor| self.donors[donor].unused)
    }

    /// A request has come to hold these workers of one group.
    pub fn hold(&mut self, workers: &[&RoomWorker], hold: Hold) {
        let Some(donor) = workers.first().and_then(|worker| self.index(&worker.offer.group)) else { return };
        let (donor, names) = (&mut self.donors[donor], FxHashSet::from_iter(workers.iter().map(|it| &it.name)));
        for &index in &donor.givers {
            let giver = &mut self.givers[index];
            if names.contains(&giver.worker.name) {
                donor.unused = donor.unused - giver.worker.charge.times(giver.is_unused.into());
                (giver.is_unused, giver.is_floor, giver.hold) = (false, false, hold);
            }
        }
        donor.lines = Default::default();
    }

    pub fn set_taken(&mut self, ledger: &mut Ledger, index: usize, horizon: Horizon, is_taken: bool) {
        let RoomWorker { offer, charge, .. } = self.givers[index].worker;
        self.givers[index].is_taken = is_taken;
        if is_taken {
            ledger.refund(offer, *charge, horizon)
        } else {
            ledger.charge(offer, *charge, horizon)
        }
        if self.givers[index].is_unused {
            let donor = self.of(index);
            let unused = &mut self.donors[donor].unused;
            *unused = if is_taken { *unused - *charge } else { *unused + *charge };
        }
    }

    /// The giver is taken for good, as is each other that is taken just now, so no search need pass them again.
    pub fn settle(&mut self, index: usize) {
        let (donor, site) = (self.of(index), &self.givers[index].worker.offer.site);
        for lines in &mut self.donors[donor].lines {
            for site in [None, Some(site)] {
                let Some(line) = lines.get_mut(&site) else { continue };
                while line.pop_front_if(|first| self.givers[*first].is_taken).is_some() {}
            }
        }
    }

    pub fn in_order(
        &mut self,
        donor: usize,
        site: Option<&'r SiteName>,
        step: Step,
    ) -> (&VecDeque<usize>, &[Giver<'r>]) {
        static NONE: VecDeque<usize> = VecDeque::new();
        let (Donor { givers: own, lines, .. }, givers) = (&mut self.donors[donor], &self.givers);
        let lines = &mut lines[usize::from(step > Step::Evict)];
        if lines.is_empty() {
            own.sort_by_cached_key(|&index| (order(&givers[index], step), index));
            own.iter()
                .for_each(|&index| lines.entry(Some(&givers[index].worker.offer.site)).or_default().push_back(index));
            lines.insert(None, own.clone().into());
        }
        (lines.get(&site).unwrap_or(&NONE), givers)
    }

    /// The first of a donor's workers that would help, and that a group which would then use `claimed` may take.
    pub fn best(
        &mut self,
        donor: usize,
        site: Option<&'r SiteName>,
        Shortage { bound, dimension }: Shortage,
        ledger: &Ledger,
        (need, claimed, step): (&Need<'_>, Usage, Step),
    ) -> Option<(Key, Ground)> {
        let (&Donor { group, entitled, unused, is_all_in_use, .. }, shares) = (&self.donors[donor], &ledger.shares);
        let (priority, claimants) = (shares.of(group).priority, shares.of(&need.offer.key.group).priority);
        let outranks = !need.is_guaranteed && (priority > claimants || (priority == claimants && step <= Step::Evict));
        let is_own = *group == need.offer.key.group;
        let is_closed = if is_own { step != Step::TakeTurn && !need.takes_own() } else { outranks };
        if (is_all_in_use && is_closed) || (bound == Bound::NotRestartable && !shares.not_restartable.contains(group)) {
            return None;
        }
        let used = ledger.of_group(group, Horizon::Later) - unused;
        let share = shares.of(group);
        // It has nothing that is borrowed, and would claim any worker straight back.
        let is_within = || {
            used.amounts()
                .iter()
                .all(|&(dimension, used)| used <= share.guarantee.get(dimension) || share.guarantee.get(dimension) == 0)
        };
        if is_all_in_use && !is_own && share.guarantee.cpus > 0 && is_within() {
            return None;
        }
        let (mut refused, mut wants_costs, mut lacks_costs, mut best) = (Vec::new(), false, false, None);
        let (line, givers) = self.in_order(donor, site, step);
        for (index, giver) in line.iter().map(|&index| (index, &givers[index])) {
            let RoomWorker { charge, activity, cost, is_only_reported, guests_priority, .. } = *giver.worker;
            if step == Step::RemoveIdle && !giver.is_idle() {
                break;
            }
            let kind = (charge, activity, giver.is_unused.then_some(guests_priority), giver.is_floor, giver.hold);
            if giver.is_taken
                || charge.get(dimension) == 0
                || refused.contains(&kind)
                || (is_only_reported && !giver.is_idle())
            {
                continue;
            }
            let Some(ground) = right_to(giver, used, need, claimed, step, ledger) else {
                refused.push(kind);
                continue;
            };
            if step == Step::Evict && !giver.is_idle() {
                (wants_costs, lacks_costs) = (true, lacks_costs || cost == Cost::Unknown);
                match cost {
                    // These come last.
                    Cost::Spared => break,
                    cost if !cost.allows(ground) => continue,
                    _ => {}
                }
            }
            let (is_entitled, (class, is_new, lost, size)) =
                ((used - charge).get(dimension) < entitled.get(dimension), order(giver, step));
            best = Some(((class, priority, is_new, is_entitled, lost, size, index), ground));
            break;
        }
        (self.wants_costs, self.lacks_costs) = (self.wants_costs || wants_costs, self.lacks_costs || lacks_costs);
        best
    }
}
