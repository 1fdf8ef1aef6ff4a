//! Who gets what, and how gently it is taken back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Group, Policy,
    error::Problem,
    file,
    resolve::{count, refuse},
};
use crate::model::{DAY, GroupName, Period, QueueOrder, Usage, minutes};

#[derive(Clone, Debug, PartialEq)]
pub struct Sharing {
    /// Of the past usage that decides between equal claims.
    pub half_life: Duration,
    /// At most so many jobs are evicted in each `eviction_interval`.
    pub eviction_budget: u64,
    pub eviction_interval: Duration,
    /// From the hold to the kill.
    pub eviction_grace: Duration,
    pub order: QueueOrder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    /// Zero in a dimension that it does not bind.
    pub guarantee: Usage,
    pub lend: Usage,
    pub priority: i32,
    pub weight: f64,
}

/// Past it, a group gets only its guarantee.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub core_hours: u64,
    pub per: Period,
}

/// How a group's jobs are treated when their room is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Protection {
    pub preemption: Preemption,
    pub restartable: bool,
    pub min_runtime: Duration,
    pub max_work_lost: Option<Duration>,
    pub max_evictions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preemption {
    Evict,
    Fence,
    Report,
}

impl Sharing {
    pub(super) fn new(written: file::Sharing) -> Result<Self, Problem> {
        let is_zero = count(written.eviction_budget) == Some(0);
        refuse(
            "sharing",
            &[("eviction_budget", is_zero)],
            "must be at least 1; to evict nothing, set preemption = \"fence\"",
        )?;
        Ok(Self {
            half_life: written.half_life.map_or(DAY, |span| span.0),
            eviction_budget: count(written.eviction_budget).unwrap_or(1000),
            eviction_interval: written.eviction_interval.map_or(minutes(10), |span| span.0),
            eviction_grace: written.eviction_grace.map_or(minutes(10), |span| span.0),
            order: written.order.map(|order| order.0).unwrap_or_default(),
        })
    }
}

fn amounts(written: file::Amounts, unnamed: u64) -> Usage {
    Usage {
        cpus: count(written.cpus).unwrap_or(unnamed),
        memory: written.memory.map_or(unnamed, |size| size.0),
        gpus: count(written.gpus).unwrap_or(unnamed),
        workers: unnamed,
    }
}

impl Share {
    pub(super) const BUILT_IN: Self = Self { guarantee: Usage::NONE, lend: Usage::UNLIMITED, priority: 0, weight: 1.0 };

    pub(super) fn overlaid(self, group: &file::Group) -> Self {
        Self {
            guarantee: group.guarantee.map_or(self.guarantee, |written| amounts(written, 0)),
            lend: group.lend.map_or(self.lend, |written| amounts(written, u64::MAX)),
            priority: group.priority.map_or(self.priority, |priority| priority.0),
            weight: group.weight.map_or(self.weight, |weight| weight.0),
        }
    }
}

impl Protection {
    pub(super) const BUILT_IN: Self = Self {
        preemption: Preemption::Evict,
        restartable: true,
        min_runtime: minutes(10),
        max_work_lost: None,
        max_evictions: 3,
    };

    /// Whether its jobs are off their workers in a known time, when the room is wanted.
    pub fn always_yields(&self) -> bool {
        self.preemption == Preemption::Evict && self.restartable && self.max_work_lost.is_none()
    }

    pub(super) fn overlaid(self, group: &file::Group) -> Self {
        Self {
            preemption: group.preemption.unwrap_or(self.preemption),
            restartable: group.restartable.unwrap_or(self.restartable),
            min_runtime: group.min_runtime.map_or(self.min_runtime, |wait| wait.0),
            max_work_lost: group.max_work_lost.map(|span| span.0).or(self.max_work_lost),
            max_evictions: count(group.max_evictions).unwrap_or(self.max_evictions),
        }
    }
}

impl Policy {
    /// Whether any group could have a claim that evicts.
    pub fn may_evict(&self) -> bool {
        let priorities: BTreeSet<_> = self.resource_groups().map(|(_, group)| group.share.priority).collect();
        priorities.len() > 1
            || self.groups.values().any(|group| group.guests_make_way || group.share.guarantee != Usage::NONE)
    }
}

pub(super) fn check(policy: &Policy) -> Result<(), Problem> {
    let capacity: Usage = policy.sites.values().map(|site| site.limit).sum();
    let mut guaranteed = Usage::NONE;
    for (name, group) in policy.groups_in_order().into_iter().filter(|(name, group)| group.home() == *name) {
        let wrong = |key: &str, message: String| Err(Problem::at(format!("group.{name}.{key}"), message));
        let Share { guarantee, lend, .. } = group.share;
        guaranteed += guarantee;
        if let Some((dimension, _, limit)) = guarantee.excess_over(group.limit) {
            return wrong("guarantee", format!("is more than the group's limit of {}", dimension.amount(limit)));
        }
        if let Some((dimension, sum, most)) = guaranteed.excess_over(capacity) {
            let (sum, most) = (dimension.amount(sum), dimension.amount(most));
            return wrong("guarantee", format!("brings the guarantees to {sum}, and the sites' limits allow {most}"));
        }
        let within_reach = policy.sites.values().filter(|site| site.is_open_to(name)).map(|site| site.limit).sum();
        if let Some((dimension, _, most)) = guarantee.excess_over(within_reach) {
            return wrong(
                "guarantee",
                format!("is more than the {} of the sites that it may use", dimension.amount(most)),
            );
        }
        if lend.amounts().iter().any(|&(dimension, lent)| lent < u64::MAX && guarantee.get(dimension) == 0) {
            return wrong("lend", "only what is guaranteed can be kept back; name the same in `guarantee`".into());
        }
    }
    policy.groups.iter().try_for_each(|(name, group)| check_guest(name, group, &policy.groups))
}

fn check_guest(name: &GroupName, group: &Group, groups: &BTreeMap<GroupName, Group>) -> Result<(), Problem> {
    let wants_it_back = |host: &&GroupName| {
        let Group { share, protection, guests_make_way, .. } = &groups[*host];
        *guests_make_way
            || share.guarantee != Usage::NONE
            || (protection.restartable && groups.values().any(|group| group.share.guarantee != Usage::NONE))
    };
    match group.runs_on[1..].iter().find(wants_it_back) {
        Some(host) if !groups[group.home()].protection.restartable => Err(Problem::at(
            format!("group.{name}.runs_on"),
            format!("work that is not restartable cannot be a guest of {host}, whose room may have to be taken back"),
        )),
        _ => Ok(()),
    }
}
