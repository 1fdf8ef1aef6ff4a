//! What each group has held lately, fading by a half-life.

use std::time::Duration;

use super::Broker;
use crate::{model::*, plan};

const STORE_EVERY: Duration = minutes(5);

impl Broker {
    pub(super) fn count_usage(&mut self) {
        let (past, half_life) = (&mut self.past_usage, self.policy.sharing.half_life);
        let kept = 0.5_f64.powf((self.now - past.at).div_duration_f64(half_life));
        past.groups.retain(|group, _| self.policy.groups.contains_key(group));
        past.groups.values_mut().for_each(|usage| *usage *= kept);
        // The same workers are taken to have been there since the last pass, also over a restart.
        for worker in self.fleet.workers.values().map(|worker| &worker.record) {
            let part = 1.0 - kept.max(0.5_f64.powf((self.now - worker.created).div_duration_f64(half_life)));
            *past.groups.entry(worker.offer.group.clone()).or_default() += part * plan::cost(worker.charge()) as f64;
        }
        let period = |time: Timestamp| (time - Timestamp(0)).as_secs() / STORE_EVERY.as_secs();
        let is_due = period(past.at) != period(self.now) && !past.groups.is_empty();
        past.at = self.now;
        self.effects.writes.extend(is_due.then(|| Write::PastUsage(past.clone())));
    }
}
