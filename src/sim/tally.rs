//! What the modelled pool has done for each group, counted by the model and not by the broker.

use std::{collections::BTreeMap, time::Duration};

use super::world::{Job, JobSpec};
use crate::{model::*, policy::Policy};

const MOST_BUCKETS: u32 = 500;

#[derive(Clone, Debug)]
pub struct Tally {
    pub groups: BTreeMap<GroupName, GroupTally>,
    pub kills: u64,
    pub completed: u64,
    /// When each eviction was made, and how long its job had run.
    pub evictions: Vec<(Timestamp, Duration)>,
    pub last_end: Timestamp,
    start: Timestamp,
    /// The width of each point of a series.
    pub bucket: Duration,
}

/// Work is in core-seconds.
#[derive(Clone, Debug, Default)]
pub struct GroupTally {
    /// Of each completed job, from its submit to its last start.
    pub waits: Vec<Duration>,
    pub completed: f64,
    pub evictions: u64,
    pub lost: f64,
    pub workers: u64,
    /// By its workers, and the part of that which any group's jobs had.
    pub held: f64,
    pub used: f64,
    running: u64,
    /// On average in each bucket.
    pub cpus_running: Vec<f64>,
    pub cpus_held: Vec<f64>,
    pub jobs_waiting: Vec<f64>,
}

impl Tally {
    pub fn new(policy: &Policy, start: Timestamp) -> Self {
        let groups = policy.groups.keys().map(|name| (name.clone(), GroupTally::default())).collect();
        Self { groups, kills: 0, completed: 0, evictions: Vec::new(), last_end: start, start, bucket: DAY }
    }

    pub fn running(&self, group: &GroupName) -> u64 {
        self.groups[group].running
    }

    fn of(&mut self, group: &GroupName) -> Option<&mut GroupTally> {
        self.groups.get_mut(group)
    }

    /// A function that adds so much, for that time, to a series.
    fn over(&mut self, from: Timestamp, to: Timestamp) -> impl Fn(&mut Vec<f64>, u64) + use<> {
        while to - self.start > MOST_BUCKETS * self.bucket {
            self.bucket *= 2;
            for series in self
                .groups
                .values_mut()
                .flat_map(|group| [&mut group.cpus_running, &mut group.cpus_held, &mut group.jobs_waiting])
            {
                *series = series.chunks(2).map(|pair| pair.iter().sum::<f64>() / 2.0).collect();
            }
        }
        let [from, to] = [from, to].map(|time| (time - self.start).div_duration_f64(self.bucket));
        move |series, amount| {
            series.resize(series.len().max(to as usize + 1), 0.0);
            for (bucket, sum) in series.iter_mut().enumerate().take(to as usize + 1).skip(from as usize) {
                *sum += amount as f64 * (to.min(bucket as f64 + 1.0) - from.max(bucket as f64));
            }
        }
    }

    pub fn hold(&mut self, Mark { offer, size, .. }: &Mark, from: Timestamp, to: Timestamp) {
        let add = self.over(from, to);
        if let Some(group) = self.of(&offer.group) {
            (group.workers, group.held) = (group.workers + 1, group.held + work(*size, to - from));
            add(&mut group.cpus_held, size.cpus);
        }
    }

    pub fn start(&mut self, spec: &JobSpec) {
        self.of(&spec.group).into_iter().for_each(|group| group.running += spec.shape.cpus);
    }

    pub fn evict(&mut self, spec: &JobSpec, at: Timestamp, ran: Duration) {
        self.evictions.push((at, ran));
        self.of(&spec.group).into_iter().for_each(|group| group.evictions += 1);
    }

    pub fn end(&mut self, spec: &JobSpec, host: Option<&GroupName>, job: &Job, has_completed: bool, now: Timestamp) {
        let (work, ran, waited) =
            (work(spec.shape, now - job.started), self.over(job.started, now), self.over(job.submitted, job.started));
        (self.last_end, self.completed) = (now, self.completed + u64::from(has_completed));
        host.and_then(|host| self.of(host)).into_iter().for_each(|host| host.used += work);
        let Some(group) = self.of(&spec.group) else { return };
        group.running -= spec.shape.cpus;
        ran(&mut group.cpus_running, spec.shape.cpus);
        if has_completed {
            group.completed += work;
            group.waits.push(job.started - job.submitted);
            waited(&mut group.jobs_waiting, 1);
        } else {
            group.lost += work;
        }
    }
}

fn work(size: Resources, span: Duration) -> f64 {
    size.cpus as f64 * span.as_secs_f64()
}
