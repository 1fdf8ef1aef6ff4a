//! How long idle jobs have waited, at no cost to their schedd: clusters are numbered as they come.

use std::{collections::BTreeMap, time::Duration};

use super::{Broker, pool_view::Schedd};
use crate::model::*;

/// When the clusters of one schedd up to each number were first seen.
#[derive(Clone, Debug, Default)]
pub struct Sightings(BTreeMap<u64, Timestamp>);

/// Past this many, every other one goes, which only makes waits less exact.
const MOST_SIGHTINGS: usize = 10_000;

impl Sightings {
    pub fn observe(&mut self, queue: &Queue, now: Timestamp) {
        let oldest = queue.classes.iter().filter_map(JobClass::first_cluster).min();
        self.0 = self.0.split_off(&oldest.unwrap_or(u64::MAX));
        if self.0.len() > MOST_SIGHTINGS {
            self.0 = std::mem::take(&mut self.0).into_iter().step_by(2).collect();
        }
        if self.0.last_key_value().is_none_or(|(&known, _)| known < queue.newest) {
            self.0.insert(queue.newest, now);
        }
    }

    fn of(&self, class: &JobClass) -> Option<Timestamp> {
        self.0.range(class.first_cluster()?..).next().map(|(_, &seen)| seen)
    }
}

impl Broker {
    /// A job that is released or evicted has an old number, and waits no longer than its class has.
    pub(super) fn waiting_since(&self, schedd: &Schedd, class: &JobClass) -> Timestamp {
        self.watches.get(class.id).first_seen.max(schedd.sightings.of(class).unwrap_or_default())
    }

    pub(super) fn longest_waits(&self, now: Timestamp) -> BTreeMap<GroupName, Duration> {
        let mut waits = BTreeMap::<_, Duration>::new();
        for (name, schedd) in &self.pool.schedds {
            for class in &schedd.queue.classes {
                let Ok(group) = self.group_of(name, &class.submitter) else { continue };
                let longest = waits.entry(group).or_default();
                *longest = (now - self.waiting_since(schedd, class)).max(*longest);
            }
        }
        waits
    }
}
