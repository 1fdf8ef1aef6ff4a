//! A backlog that short jobs are eating fast is gone before a new worker could join, and needs none.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Broker, fleet::SlotChange};
use crate::model::*;

/// The last boot time is cut into so many parts, and the slowest of them sets the pace.
const PARTS: u32 = 3;
const MEMORY: Duration = minutes(10);

/// How many of something there were at each time, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Tally(VecDeque<(Timestamp, u64)>);

impl Tally {
    pub fn add(&mut self, count: u64, now: Timestamp) {
        self.0.drain(..self.0.partition_point(|&(at, _)| now - at > MEMORY));
        match self.0.back_mut().filter(|(at, _)| *at == now) {
            Some((_, sum)) => *sum += count,
            None => self.0.extend((count > 0).then_some((now, count))),
        }
    }

    /// How many more to count on within `span`.
    fn expected(&self, span: Duration, now: Timestamp) -> u64 {
        let mut parts = [0; PARTS as usize];
        for &(at, count) in self.0.iter().rev().take_while(|&&(at, _)| now - at < span) {
            parts[((now - at) * PARTS).div_duration_f64(span) as usize % PARTS as usize] += count;
        }
        u64::from(PARTS) * parts.into_iter().min().unwrap_or(0)
    }
}

/// The jobs that have ended on each group's workers.
#[derive(Clone, Debug, Default)]
pub struct Turnover(BTreeMap<GroupName, Tally>);

impl Turnover {
    pub fn ended_since(&self, time: Timestamp) -> u64 {
        let since = self.0.values().flat_map(|tally| tally.0.iter().rev().take_while(|&&(at, _)| at > time));
        since.map(|(_, count)| count).sum()
    }

    pub fn count(&mut self, change: &SlotChange, now: Timestamp) {
        self.0.entry(change.group.clone()).or_default().add(change.ended, now);
    }
}

impl Broker {
    /// A class shrinks also as new workers fill, or as it is removed, so jobs must be ending as fast.
    pub(super) fn starting_within_a_boot(&self, class: ClassId, home: &GroupName) -> u64 {
        let Some((boot, ended)) = self.boot_time().zip(self.turnover.0.get(home)) else { return 0 };
        let shrinks = self.watches.get(class).shrinking.expected(boot, self.now);
        if shrinks == 0 { 0 } else { shrinks.min(ended.expected(boot, self.now)) }
    }

    /// At the quickest site.
    pub(super) fn boot_time(&self) -> Option<Duration> {
        self.sites.values().filter_map(|site| site.boot_time).min()
    }
}
