//! Replays a trace as requests that each need all their CPUs at once, on a pool of a fixed size. The planner's own
//! backfill takes them in turn; there are no workers to place or to boot.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::Serialize;

use super::workload::{Record, Workload};
use crate::{
    model::*,
    plan::backfill::{Backfill, Capacity, Habit, Promise, Verdict, Waiter},
};

/// Shorter runs count as this long in a slowdown.
const SHORT: f64 = 10.0;

#[derive(Debug, Default, Serialize)]
pub struct Waits {
    pub jobs: u64,
    /// With no run time, size or estimate, or larger than the pool.
    pub skipped: u64,
    pub mean_wait_seconds: f64,
    pub max_wait_seconds: f64,
    pub mean_bounded_slowdown: f64,
}

struct Pool<'w> {
    jobs: Vec<&'w Record>,
    now: Timestamp,
    free: u64,
    starts: Vec<Timestamp>,
    /// The running jobs, by when they will end and by when they have said that they will.
    ends: BTreeSet<(Timestamp, usize)>,
    limits: BTreeSet<(Timestamp, usize)>,
}

pub fn run_time(job: &Record) -> Duration {
    job.takes.min(job.asked)
}

impl Capacity for Pool<'_> {
    fn start(&mut self, &Waiter { index, cpus, limit, .. }: &Waiter, _: bool) -> bool {
        let Some(free) = self.free.checked_sub(cpus) else { return false };
        (self.free, self.starts[index]) = (free, self.now);
        self.ends.insert((self.now + run_time(self.jobs[index]), index));
        self.limits.insert((self.now + limit, index));
        true
    }

    fn promise(&mut self, waiter: &Waiter) -> Option<Promise> {
        Promise::earliest(waiter.cpus, self.free, self.limits.iter().map(|&(at, job)| (at, self.jobs[job].shape.cpus)))
    }

    fn competes(&self, _: usize, _: usize) -> bool {
        true
    }
}

/// When each job that can run on so many CPUs starts.
pub fn starts(workload: &Workload, cpus: u64, order: QueueOrder) -> Vec<(&Record, Timestamp)> {
    let jobs = Vec::from_iter(workload.jobs.iter().filter(|job| job.shape.cpus <= cpus && !job.asked.is_zero()));
    let (starts, (now, ends, limits)) = (vec![Timestamp(0); jobs.len()], Default::default());
    let mut pool = Pool { jobs, now, free: cpus, starts, ends, limits };
    let (mut queue, mut next, mut habits) = (VecDeque::new(), 0, BTreeMap::<i64, Habit>::new());
    let next_event = |pool: &Pool<'_>, next: usize| {
        pool.jobs.get(next).map(|job| job.submitted).into_iter().chain(pool.ends.first().map(|&(at, _)| at)).min()
    };
    while let Some(now) = next_event(&pool, next) {
        pool.now = now;
        while let Some((_, index)) = pool.ends.first().copied().filter(|&(at, _)| at == now) {
            let job = pool.jobs[index];
            pool.ends.pop_first();
            pool.limits.remove(&(pool.starts[index] + job.asked, index));
            pool.free += job.shape.cpus;
            habits.entry(job.user).or_default().learn(job.asked, run_time(job));
        }
        while let Some(job) = pool.jobs.get(next).filter(|job| job.submitted == now) {
            queue.push_back(Waiter {
                index: next,
                cpus: job.shape.cpus,
                limit: job.asked,
                expected: job.asked,
                queued: now,
            });
            next += 1;
        }
        if order == QueueOrder::Smallest && pool.free > 0 {
            for waiter in &mut queue {
                let habit = habits.get(&pool.jobs[waiter.index].user).copied().unwrap_or_default();
                waiter.expected = habit.expected(waiter.limit);
            }
            queue.make_contiguous().sort_by_key(|waiter| waiter.place(order, now));
        }
        let (mut backfill, mut at) = (Backfill::new(order, now), 0);
        while let Some(waiter) = queue.get(at).filter(|_| pool.free > 0) {
            match backfill.next(waiter, &mut pool) {
                Verdict::Starts => _ = queue.remove(at),
                _ if order == QueueOrder::Fcfs => break,
                _ => at += 1,
            }
        }
    }
    pool.jobs.into_iter().zip(pool.starts).collect()
}

pub fn replay(workload: &Workload, cpus: u64, order: QueueOrder) -> Waits {
    let starts = starts(workload, cpus, order);
    let waits = starts.iter().map(|&(job, start)| ((start - job.submitted).as_secs_f64(), run_time(job).as_secs_f64()));
    let count = starts.len().max(1) as f64;
    Waits {
        jobs: starts.len() as u64,
        skipped: workload.skipped + (workload.jobs.len() - starts.len()) as u64,
        mean_wait_seconds: waits.clone().map(|(wait, _)| wait).sum::<f64>() / count,
        max_wait_seconds: waits.clone().map(|(wait, _)| wait).fold(0.0, f64::max),
        mean_bounded_slowdown: waits.map(|(wait, run)| ((wait + run) / run.max(SHORT)).max(1.0)).sum::<f64>() / count,
    }
}
