//! The budget on removals. Whatever is misread, only so much of the pool goes before someone can look.
//!
//! It counts the workers that go unasked and might have worked on: idle, outdated, or silent.

use std::collections::VecDeque;

use super::Broker;
use crate::model::*;

const LEAST_BUDGET: u64 = 25;
const PART_OF_FLEET: u64 = 5;

#[derive(Clone, Debug, Default)]
pub struct Removals(VecDeque<Timestamp>);

impl Broker {
    pub(super) fn removals_left(&self) -> u64 {
        let (brakes, made) = (&self.policy.brakes, &self.removals.0);
        let spent = (made.len() - made.partition_point(|&at| self.now - at >= brakes.removal_interval)) as u64;
        let budget = brakes.removal_budget.unwrap_or(LEAST_BUDGET.max(self.fleet.workers.len() as u64 / PART_OF_FLEET));
        budget.saturating_sub(spent)
    }

    /// Moves the worker on, unless the budget is spent.
    pub(super) fn remove_within_budget(&mut self, name: &WorkerName, phase: Phase) {
        if self.removals_left() > 0 {
            let (made, interval) = (&mut self.removals.0, self.policy.brakes.removal_interval);
            made.drain(..made.partition_point(|&at| self.now - at >= interval));
            made.push_back(self.now);
            self.move_worker(name, phase);
        }
    }
}
