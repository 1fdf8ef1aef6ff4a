//! What is promised for the future, and when there is room for one more reservation.

use std::{collections::BTreeMap, time::Duration};

use super::Shares;
use crate::model::{GroupName, Timestamp, Usage};

/// Room that a group has from when it begins to be cleared until its end.
#[derive(Clone, Debug)]
pub struct Entry {
    pub group: GroupName,
    pub from: Timestamp,
    pub until: Timestamp,
    pub size: Usage,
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
        self.check(size, &BTreeMap::new())
    }

    fn check(&self, size: Usage, entered: &BTreeMap<&GroupName, Usage>) -> Result<(), Clash> {
        let of = |group| entered.get(group).copied().unwrap_or_default();
        let own = of(self.group);
        let theirs: Usage = self.rivals.iter().map(|it| of(it).combine(self.shares.of(it).guarantee, u64::max)).sum();
        match () {
            () if !self.may_pass_guarantee && !self.shares.guarantees(self.group, own, size) => Err(Clash::Guarantee),
            () if !(own + size).fits_in(self.limit) => Err(Clash::Limit),
            () if !(own + size).fits_in(self.capacity - theirs) => Err(Clash::Capacity),
            () => Ok(()),
        }
    }

    /// The first time from `from` on at which `size` is free for `span`, and what stopped it sooner.
    /// It must fit alone.
    pub fn earliest(&self, size: Usage, mut from: Timestamp, span: Duration) -> (Timestamp, Option<Clash>) {
        let mut changes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in &self.entries {
            changes.entry(entry.from).or_default().push((entry, true));
            changes.entry(entry.until).or_default().push((entry, false));
        }
        let (mut entered, mut clash, mut first_clash) = (BTreeMap::<_, Usage>::new(), None, None);
        for (at, changes) in changes {
            if clash.is_some() && at > from {
                (from, first_clash) = (at, first_clash.or(clash));
            }
            if at >= from + span {
                break;
            }
            for (entry, begins) in changes {
                let sum = entered.entry(&entry.group).or_default();
                *sum = if begins { *sum + entry.size } else { *sum - entry.size };
            }
            clash = self.check(size, &entered).err();
        }
        (from, first_clash)
    }
}
