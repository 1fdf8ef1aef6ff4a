//! The turns of requests that need all their workers at once. The first that is blocked gets a start time, and a
//! later one goes ahead only if it cannot delay that. Sizes are in CPUs.

use std::time::Duration;

use crate::model::{QueueOrder, Timestamp, days, seconds};

/// One that has waited for this long goes before all that are newer, so none starves.
const OVERDUE: Duration = days(2);
/// Shorter runs count as this long.
const SHORT: Duration = seconds(10);

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    /// The caller's own. Of equals the least goes first.
    pub index: usize,
    pub cpus: u64,
    pub limit: Duration,
    /// It orders the queue. Only `limit` is ever relied on.
    pub expected: Duration,
    pub queued: Timestamp,
}

impl Waiter {
    /// The least goes first.
    pub fn place(&self, order: QueueOrder, now: Timestamp) -> (u128, Timestamp, usize) {
        let is_by_work = order == QueueOrder::Smallest && now - self.queued <= OVERDUE;
        let work = if is_by_work { self.expected.max(SHORT).as_millis() * u128::from(self.cpus) } else { 0 };
        (work, self.queued, self.index)
    }
}

/// How much of the time that they asked for one person's last two requests took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habit(Option<[f64; 2]>);

impl Habit {
    pub fn learn(&mut self, asked: Duration, took: Duration) {
        let part = took.div_duration_f64(asked.max(seconds(1))).min(1.0);
        self.0 = Some([self.0.map_or(part, |[_, last]| last), part]);
    }

    pub fn expected(&self, asked: Duration) -> Duration {
        self.0.map_or(asked, |[earlier, last]| asked.mul_f64(earlier.midpoint(last)))
    }
}

/// What a blocked request has been promised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promise {
    pub start: Timestamp,
    /// What will be free then beyond its own size.
    spare: u64,
    /// What it needs of the room that is free now.
    pub kept: u64,
}

impl Promise {
    /// `ends` are in order of time, each with what it frees.
    pub fn earliest(cpus: u64, free: u64, ends: impl Iterator<Item = (Timestamp, u64)>) -> Option<Self> {
        let (mut freed, mut start) = (0, None);
        for (at, more) in ends {
            if start.is_some_and(|start| at > start) {
                break;
            }
            freed += more;
            start = (free + freed >= cpus).then_some(at);
        }
        start.map(|start| Self { start, spare: free + freed - cpus, kept: cpus.saturating_sub(freed) })
    }

    pub fn allows(&self, order: QueueOrder, cpus: u64, end: Timestamp) -> bool {
        order != QueueOrder::Fcfs && (end <= self.start || cpus <= self.spare)
    }

    pub fn let_pass(&mut self, cpus: u64, end: Timestamp) {
        let taken = if end <= self.start { &mut self.kept } else { &mut self.spare };
        *taken = taken.saturating_sub(cpus);
    }
}

/// Where waiters start.
pub trait Capacity {
    /// Gives it all that it needs, or nothing. One that passes another must not wait for its room.
    fn start(&mut self, waiter: &Waiter, is_passing: bool) -> bool;
    /// For the waiter that has just failed to start, if requests with a known end stand in its way.
    fn promise(&mut self, waiter: &Waiter) -> Option<Promise>;
    /// Whether `other` could take anything that `blocked` waits for.
    fn competes(&self, blocked: usize, other: usize) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Starts,
    Promised(Timestamp),
    /// With the index and the start of the one that it waits behind.
    Behind(usize, Timestamp),
    /// Nothing known would let it start, so it holds nobody up.
    Blocked,
}

/// One pass over a queue.
pub struct Backfill {
    order: QueueOrder,
    now: Timestamp,
    /// Each with its waiter's index.
    pub promises: Vec<(usize, Promise)>,
}

impl Backfill {
    pub fn new(order: QueueOrder, now: Timestamp) -> Self {
        Self { order, now, promises: Vec::new() }
    }

    /// Waiters must come in the order of their places.
    pub fn next(&mut self, waiter: &Waiter, capacity: &mut impl Capacity) -> Verdict {
        let end = self.now + waiter.limit;
        let mut ahead = self.promises.iter().filter(|&&(blocked, _)| capacity.competes(blocked, waiter.index));
        let behind = |&(blocked, promise): &(usize, Promise)| Verdict::Behind(blocked, promise.start);
        let first = ahead.clone().next().map(behind);
        if let Some(delayed) = ahead.find(|(_, promise)| !promise.allows(self.order, waiter.cpus, end)) {
            return behind(delayed);
        }
        if capacity.start(waiter, first.is_some()) {
            let passed = self.promises.iter_mut().filter(|(blocked, _)| capacity.competes(*blocked, waiter.index));
            passed.for_each(|(_, promise)| promise.let_pass(waiter.cpus, end));
            return Verdict::Starts;
        }
        first.unwrap_or_else(|| {
            let promise = capacity.promise(waiter);
            self.promises.extend(promise.map(|promise| (waiter.index, promise)));
            promise.map_or(Verdict::Blocked, |promise| Verdict::Promised(promise.start))
        })
    }
}
