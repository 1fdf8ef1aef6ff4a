//! What is promised for the future, and when there is room for one more reservation.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Shares;
use crate::model::{GroupName, Timestamp, Usage};

/// Room that a group has from when it begins to be cleared until its end.
#[derive(Clone, Debug)]
pub struct Entry {
    pub group: GroupName,
    pub from: Timestamp,
    pub until: Timestamp,
    pub size: Usage,
    /// Of its own sites, which may be fewer. `None` if it shares none with the calendar's.
    pub capacity: Option<Usage>,
}

/// What stops a reservation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clash {
    Guarantee,
    Limit,
    /// The rest is guaranteed or promised to others.
    Capacity,
}

/// As one group sees it.
pub struct Calendar<'c> {
    pub group: &'c GroupName,
    pub shares: &'c Shares,
    /// The other groups that may use its sites.
    pub rivals: Vec<&'c GroupName>,
    pub capacity: Usage,
    pub limit: Usage,
    pub may_pass_guarantee: bool,
    pub entries: Vec<Entry>,
}

impl Calendar<'_> {
    /// Whether it would fit if nothing else were entered.
    pub fn check_alone(&self, size: Usage) -> Result<(), Clash> {
        self.check(size, &BTreeSet::new())
    }

    /// `entered` are indices into the entries.
    fn check(&self, size: Usage, entered: &BTreeSet<usize>) -> Result<(), Clash> {
        let entries = entered.iter().map(|&index| &self.entries[index]);
        let own: Usage = entries.clone().filter(|entry| entry.group == *self.group).map(|entry| entry.size).sum();
        let (mut here, mut capacity) = (BTreeMap::<_, Usage>::new(), self.capacity);
        // The new one may be placed on any site that an earlier one depends on.
        for (entry, its) in entries.filter_map(|entry| Some((entry, entry.capacity?))) {
            *here.entry(&entry.group).or_default() += entry.size;
            capacity = capacity.combine(its, u64::min);
        }
        let of = |group: &GroupName| here.get(group).copied().unwrap_or_default();
        let theirs: Usage = self.rivals.iter().map(|it| of(it).combine(self.shares.of(it).guarantee, u64::max)).sum();
        match () {
            () if !self.may_pass_guarantee && !self.shares.guarantees(self.group, own, size) => Err(Clash::Guarantee),
            () if !(own + size).fits_in(self.limit) => Err(Clash::Limit),
            () if !(of(self.group) + size).fits_in(capacity - theirs) => Err(Clash::Capacity),
            () => Ok(()),
        }
    }

    /// The first time from `from` on at which `size` is free for `span`, and what stopped it sooner.
    /// It must fit alone.
    pub fn earliest(&self, size: Usage, mut from: Timestamp, span: Duration) -> (Timestamp, Option<Clash>) {
        let mut changes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            changes.entry(entry.from).or_default().push((index, true));
            changes.entry(entry.until).or_default().push((index, false));
        }
        let (mut entered, mut clash, mut first_clash) = (BTreeSet::new(), None, None);
        for (at, changes) in changes {
            if clash.is_some() && at > from {
                (from, first_clash) = (at, first_clash.or(clash));
            }
            if at >= from + span {
                break;
            }
            for (index, begins) in changes {
                _ = if begins { entered.insert(index) } else { entered.remove(&index) };
            }
            clash = self.check(size, &entered).err();
        }
        (from, first_clash)
    }
}
