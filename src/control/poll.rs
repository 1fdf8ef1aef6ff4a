//! When to read a source, and whether its last reading can be trusted.

use std::{fmt::Display, time::Duration};

use super::Note;
use crate::model::{SourceStatus, Timestamp, seconds};

/// A source gets this many times the cost of a query to itself.
const REST_PER_COST: u32 = 24;
/// What starting a tool costs on our side, and not on the source's.
const OWN_COST: Duration = Duration::from_millis(100);
const PATIENCE: Duration = seconds(30);

#[derive(Clone, Debug, Default)]
pub struct Poll {
    asked: Option<Timestamp>,
    pub answered: Option<Timestamp>,
    /// When the last good reading began. It shows nothing that happened after that.
    pub read_at: Option<Timestamp>,
    /// When the present run of good readings began.
    pub good_since: Option<Timestamp>,
    /// The least of the last three, so that a busy moment here does not slow the pace.
    costs: [Duration; 3],
    error: Option<String>,
    failures: u32,
    is_hurried: bool,
    /// The longest rest that was meant to follow the last reading.
    rest: Duration,
}

impl Poll {
    /// Starts a reading if one is due, at the pace that the source can afford.
    pub fn start(&mut self, interval: Duration, now: Timestamp) -> bool {
        let wanted = if self.is_hurried { Duration::ZERO } else { interval };
        self.start_after(wanted.max(self.earned_rest()), now)
    }

    /// What a reading of this source must be followed by.
    pub fn earned_rest(&self) -> Duration {
        rest_for(self.cost())
    }

    /// Starts a reading if the last ended `rest` ago. After a failure it backs off instead.
    pub fn start_after(&mut self, rest: Duration, now: Timestamp) -> bool {
        let rest = match self.failures {
            0 => rest,
            failures => doubled(seconds(1), failures - 1, seconds(30)),
        };
        let is_due = self.asked.is_none() && self.answered.is_none_or(|answered| now - answered >= rest);
        self.rest = self.rest.max(rest);
        if is_due {
            (self.asked, self.is_hurried) = (Some(now), false);
        }
        is_due
    }

    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// The last reading was slow because of its size, so its cost need not be seen three times.
    pub fn believe_cost(&mut self) {
        let last = self.costs[2];
        self.costs.iter_mut().filter(|cost| cost.is_zero()).for_each(|cost| *cost = last);
    }

    pub fn cost(&self) -> Duration {
        self.costs.into_iter().min().unwrap_or_default()
    }

    /// Ends a reading, and returns a good one with the time that it began.
    pub fn finish<T>(
        &mut self,
        name: impl Display,
        reading: Result<T, impl Display>,
        now: Timestamp,
        notes: &mut Vec<Note>,
    ) -> Option<(T, Timestamp)> {
        let began = self.asked.take().unwrap_or(now);
        self.answered = Some(now);
        match reading {
            Ok(value) => {
                notes.extend(self.error.take().map(|_| Note::Recovered(name.to_string())));
                self.costs = [self.costs[1], self.costs[2], now - began];
                (self.read_at, self.failures, self.rest) = (Some(began), 0, Duration::ZERO);
                self.good_since.get_or_insert(began);
                Some((value, began))
            }
            Err(error) => {
                if self.error.replace(error.to_string()).is_none() {
                    notes.push(Note::Trouble { with: name.to_string(), error: error.to_string() });
                }
                (self.good_since, self.failures) = (None, self.failures + 1);
                None
            }
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.asked.is_some()
    }

    pub fn has_tried(&self) -> bool {
        self.answered.is_some()
    }

    /// The last reading was good and is not overdue, as after a stall, and the next is not hanging.
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        let is_recent = self.read_at.is_some_and(|read| now - read <= self.rest + PATIENCE + 4 * self.cost());
        self.good_since.is_some() && is_recent && !self.is_hanging(now)
    }

    /// The last reading failed, or the next is hanging.
    pub fn is_failing(&self, now: Timestamp) -> bool {
        self.failures > 0 || self.is_hanging(now)
    }

    fn is_hanging(&self, now: Timestamp) -> bool {
        self.asked.is_some_and(|asked| now - asked > PATIENCE + 3 * self.cost())
    }

    pub fn is_fresh_since(&self, time: Timestamp, now: Timestamp) -> bool {
        self.is_fresh(now) && self.read_at >= Some(time)
    }

    pub fn status(&self, name: String, now: Timestamp) -> SourceStatus {
        SourceStatus { name, fresh: self.is_fresh(now), last_read: self.read_at, error: self.error.clone() }
    }
}

pub fn rest_for(cost: Duration) -> Duration {
    cost.saturating_sub(OWN_COST) * REST_PER_COST
}

pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(longest)
}
