//! Guarantees, priorities and weights against the capacity that there is: whose claim is better.

use rustc_hash::FxHashMap;

use crate::{
    model::{Dimension, Ground, GroupName, Usage},
    policy::{Policy, Share},
};

/// Shares that differ by less are equal.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Debug, Default)]
pub struct Shares {
    /// Of all sites together.
    pub capacity: Usage,
    /// The part of that which can be kept back for a group, as a cluster's cannot.
    pub keepable: Usage,
    /// With guarantees shrunk in proportion where the capacity does not cover them.
    groups: FxHashMap<GroupName, Share>,
    /// The groups that keep part of their guarantee back.
    pub keepers: Vec<GroupName>,
    pub not_restartable: Vec<GroupName>,
    /// The capacity that is guaranteed to nobody.
    pub unowned: Usage,
}

/// Where a group's next worker stands in line. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// With the part of the guarantee that is used.
    Guaranteed(u64),
    Borrowing {
        lower_priority: i64,
        share: u64,
    },
}

/// For numbers that are not negative, the bits sort as the numbers do.
pub fn sortable(number: f64) -> u64 {
    f64::from(number as f32).to_bits()
}

impl Shares {
    pub fn new(policy: &Policy, keepable: Usage, cluster_cpus: u64) -> Self {
        let capacity = keepable + Usage { cpus: cluster_cpus, ..Usage::NONE };
        let cover = if keepable == Usage::NONE { capacity } else { keepable };
        let all = || policy.resource_groups();
        let promised: Usage = all().map(|(_, group)| group.share.guarantee).sum();
        let shrunk = |share: Share| {
            let part = |dimension| {
                let (own, there, all) = (share.guarantee.get(dimension), cover.get(dimension), promised.get(dimension));
                // A dimension that is named stays named.
                if all > there {
                    ((u128::from(own) * u128::from(there) / u128::from(all)) as u64).max(own.min(1))
                } else {
                    own
                }
            };
            let (cpus, memory, gpus) = (part(Dimension::Cpus), part(Dimension::Memory), part(Dimension::Gpus));
            Share { guarantee: Usage { cpus, memory, gpus, workers: 0 }, ..share }
        };
        let names = |is_one: fn(&crate::policy::Group) -> bool| {
            all().filter(|(_, group)| is_one(group)).map(|(name, _)| name.clone()).collect()
        };
        Self {
            capacity,
            keepable,
            groups: all().map(|(name, group)| (name.clone(), shrunk(group.share))).collect(),
            keepers: names(|group| !group.share.guarantee.fits_in(group.share.lend)),
            not_restartable: names(|group| !group.protection.restartable),
            unowned: keepable - promised,
        }
    }

    /// A group that has left the policy has the least claim of all.
    pub fn of(&self, group: &GroupName) -> Share {
        let none = Share { guarantee: Usage::NONE, lend: Usage::UNLIMITED, priority: i32::MIN, weight: 1.0 };
        self.groups.get(group).copied().unwrap_or(none)
    }

    /// The dimensions of the guarantee that such a worker draws on, each with the guarantee.
    fn drawn(&self, group: &GroupName, charge: Usage) -> impl Iterator<Item = (Dimension, u64)> {
        let guarantee = self.of(group).guarantee;
        // Otherwise a backlog of CPU jobs would make the group's GPUs count as borrowed.
        let is_for_gpus = guarantee.gpus > 0 && charge.gpus > 0;
        let named =
            guarantee.amounts().into_iter().filter(move |&(dimension, own)| own > 0 && charge.get(dimension) > 0);
        named.filter(move |&(dimension, _)| !is_for_gpus || dimension == Dimension::Gpus)
    }

    /// Whether one more worker, on top of `used`, would lie wholly within the guarantee.
    pub fn guarantees(&self, group: &GroupName, used: Usage, charge: Usage) -> bool {
        let mut drawn = self.drawn(group, charge).peekable();
        drawn.peek().is_some() && drawn.all(|(dimension, own)| (used + charge).get(dimension) <= own)
    }

    /// Whether one of the workers that make up `used` lies wholly above the guarantee.
    pub fn is_borrowed(&self, group: &GroupName, used: Usage, charge: Usage) -> bool {
        let mut drawn = self.drawn(group, charge).peekable();
        drawn.peek().is_none() || drawn.any(|(dimension, own)| (used - charge).get(dimension) >= own)
    }

    pub fn borrowed(&self, group: &GroupName, used: Usage) -> Usage {
        borrowed(self.of(group).guarantee, used)
    }

    /// The unused part of a guarantee that is not lent.
    pub fn kept(&self, group: &GroupName, used: Usage) -> Usage {
        let share = self.of(group);
        share.guarantee - used - share.lend
    }

    /// The largest part of any resource that the group borrows, for each unit of its weight.
    pub fn share(&self, group: &GroupName, used: Usage) -> f64 {
        let borrowed = self.borrowed(group, used);
        let parts = self.capacity.amounts().into_iter().filter(|&(_, there)| there > 0);
        parts.map(|(dimension, there)| borrowed.get(dimension) as f64 / there as f64).fold(0.0, f64::max)
            / self.of(group).weight
    }

    pub fn rank(&self, group: &GroupName, used: Usage, is_guaranteed: bool) -> Rank {
        let share = self.of(group);
        let parts = || {
            share
                .guarantee
                .amounts()
                .into_iter()
                .filter(|&(_, own)| own > 0)
                .map(|(dimension, own)| used.get(dimension) as f64 / own as f64)
        };
        match is_guaranteed {
            true => Rank::Guaranteed(sortable(parts().fold(0.0, f64::max))),
            false => {
                Rank::Borrowing { lower_priority: -i64::from(share.priority), share: sortable(self.share(group, used)) }
            }
        }
    }

    /// What lets a group that would then use `claimed` take a worker from one that uses `used`.
    /// Each such move makes the shares more even, so no chain of them goes round in a circle.
    pub fn ground(
        &self,
        claimant: &GroupName,
        claimed: Usage,
        donor: &GroupName,
        used: Usage,
        charge: Usage,
    ) -> Option<Ground> {
        let (ours, theirs) = (self.of(claimant).priority, self.of(donor).priority);
        let is_evener = || {
            let after = self.share(claimant, claimed);
            self.share(donor, used) > after * (1.0 + ROUNDING)
                && self.share(donor, used - charge) >= after * (1.0 - ROUNDING)
        };
        match () {
            () if ours < theirs => None,
            () if ours > theirs => Some(Ground::Priority),
            () => is_evener().then_some(Ground::FairShare),
        }
    }
}

/// What a group holds beyond its guarantee. The memory of guaranteed CPUs is not borrowed, nor the reverse.
pub fn borrowed(guarantee: Usage, used: Usage) -> Usage {
    let named = [(guarantee.cpus, used.cpus), (guarantee.memory, used.memory)].into_iter().filter(|&(own, _)| own > 0);
    let beyond = named.map(|(own, used)| used.saturating_sub(own) as f64 / used.max(1) as f64).reduce(f64::max);
    let part = |used, own| {
        if own > 0 { u64::saturating_sub(used, own) } else { (used as f64 * beyond.unwrap_or(1.0)).round() as u64 }
    };
    Usage { gpus: used.gpus.saturating_sub(guarantee.gpus), ..used.combine(guarantee, part) }
}
