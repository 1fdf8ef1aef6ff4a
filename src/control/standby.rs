//! A standby reads the pool and the sites for itself, and takes all that is stored from the leader.

use super::{Broker, accounts::Accounts, evictions::Evictions, fleet::Tracked};
use crate::model::*;

impl Broker {
    pub fn follow(&mut self, stored: Stored, now: Timestamp) {
        let mut seen = std::mem::take(&mut self.fleet.workers);
        // The leader may have a newer configuration, with other sites.
        for record in stored.workers.into_iter().filter(|record| self.sites.contains_key(&record.offer.site)) {
            let record = self.fleet.names.share(record);
            let worker = match seen.remove(&record.name) {
                Some(worker) => Tracked { record, ..worker },
                None => Tracked::new(record, now),
            };
            self.fleet.workers.insert(worker.record.name.clone(), worker);
        }
        self.fleet.failures = stored.failures.into();
        self.forecasts.take_in(stored.templates, now);
        self.evictions = Evictions::new(stored.evictions, now);
        self.accounts = Accounts::new(stored.past_usage, stored.held, now);
        self.requests = super::requests::Requests::new(stored.requests, now);
        self.jobs.load(stored.jobs, stored.proxies, &self.requests);
        (self.pauses, self.has_news) = (stored.pauses, true);
    }
}
