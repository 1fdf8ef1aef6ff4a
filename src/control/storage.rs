//! How much of each storage is promised to producers, against what is measured to be free.
//!
//! What a storage loses while it has producers is taken to be their writing, and so is not counted twice. A
//! producer's space is free again only once a measurement has begun after its end.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{Action, Broker, Reading, poll::Poll};
use crate::{
    model::*,
    plan::{Request, Space},
};

/// Until a producer has waited this long, smaller ones may pass it.
const PASSED_OVER: Duration = minutes(60);

/// By the site that stands for each. Sizes are in MiB.
pub type Gauges = BTreeMap<SiteName, Gauge>;

#[derive(Clone, Debug, Default)]
pub struct Gauge {
    pub poll: Poll,
    free: Option<u64>,
    booked: u64,
    /// When bookings ended that no measurement shows yet.
    ended: Vec<(Timestamp, u64)>,
    /// Of those and of `booked`.
    written: u64,
}

impl Gauge {
    fn promised(&self) -> u64 {
        self.ended.iter().fold(self.booked, |sum, (_, size)| sum.saturating_add(*size))
    }

    fn book(&mut self, booked: u64, now: Timestamp) {
        if booked < self.booked {
            self.ended.push((now, self.booked - booked));
            self.poll.hurry();
        }
        self.booked = booked;
    }

    fn measure(&mut self, free: u64, began: Timestamp) {
        let before = self.free.replace(free).unwrap_or(free);
        self.written = (self.written + before).saturating_sub(free).min(self.promised());
        // One that has ended is taken to have written all that it said, which errs on the safe side.
        for (_, size) in self.ended.extract_if(.., |(at, _)| *at <= began) {
            self.written = self.written.saturating_sub(size);
        }
    }
}

impl Broker {
    /// With no storage configured there is nothing to book it at.
    pub(super) fn output_of(&self, needs: &Needs) -> u64 {
        if self.policy.has_storage() { needs.output } else { 0 }
    }

    /// To be called whenever a booking may have been made or may have ended.
    pub(super) fn count_bookings(&mut self) {
        let storages = self.policy.sites.keys().filter_map(|site| self.policy.storage_of(site));
        let mut booked = BTreeMap::from_iter(storages.map(|storage| (storage, 0_u64)));
        self.gauges.retain(|storage, _| booked.contains_key(storage));
        if booked.is_empty() {
            return;
        }
        let of_jobs =
            self.pool.schedds.values().flat_map(|schedd| &schedd.clearing.booked).map(|(at, size)| (at, *size));
        let filed = self.requests.open().filter_map(|it| Some((it.site.as_ref()?, it.filing.needs.output)));
        for (site, size) in of_jobs.chain(filed).chain(self.task_outputs()) {
            let sum = self.policy.storage_of(site).and_then(|storage| booked.get_mut(storage));
            sum.into_iter().for_each(|sum| *sum = sum.saturating_add(size));
        }
        booked.into_iter().for_each(|(at, size)| self.gauges.entry(at.clone()).or_default().book(size, self.now));
    }

    pub(super) fn measure_storage(&mut self) {
        let is_short = self.waiting.iter().any(|waiting| matches!(waiting.reason, Reason::Storage { .. }));
        for (site, gauge) in &mut self.gauges {
            let interval = seconds(if is_short { 5 } else { 30 });
            self.effects.actions.extend(gauge.poll.start(interval, self.now).then(|| Action::ReadSpace(site.clone())));
        }
    }

    pub(super) fn on_space(&mut self, site: &SiteName, reading: Reading<u64>) {
        let Some(gauge) = self.gauges.get_mut(site).filter(|gauge| gauge.poll.is_under_way()) else { return };
        let source = format_args!("site {site}'s storage");
        if let Some((free, began)) = gauge.poll.finish(source, reading, self.now, &mut self.effects.notes) {
            gauge.measure(free, began);
        }
    }

    fn available(&self, storage: &SiteName) -> Option<u64> {
        let gauge = self.gauges.get(storage).filter(|gauge| gauge.poll.is_fresh(self.now))?;
        let keep_free = self.policy.sites[storage].storage.as_ref()?.keep_free;
        Some(gauge.free?.saturating_sub(keep_free).saturating_sub(gauge.promised() - gauge.written))
    }

    pub(super) fn space(&self) -> Space {
        let storages = self.policy.sites.keys().filter_map(|site| Some((site, self.policy.storage_of(site)?)));
        let mut space = Space::default();
        for (site, storage) in storages {
            space.storages.insert(site.clone(), storage.clone());
            space.free.insert(storage.clone(), self.available(storage).unwrap_or(0));
        }
        space
    }

    /// Keeps each storage's space for the first producer that has waited long, and would fit but for other bookings.
    pub(super) fn keep_space(&self, mut space: Space, requests: &[Request<'_>]) -> Space {
        let mut producers = Vec::from_iter(requests.iter().filter(|it| it.output > 0 && it.count > 0));
        let priority = |it: &Request<'_>| self.policy.groups[self.policy.groups[&it.group].home()].share.priority;
        producers.sort_by_key(|it| (Reverse(priority(it)), it.age));
        for (place, first) in producers.iter().enumerate().filter(|(_, it)| self.now - it.age.0 > PASSED_OVER) {
            let mut outcomes = self.plan.outcomes.get(&first.id).into_iter().flatten();
            let lacks_only_space = outcomes.any(|(_, why)| matches!(why, Reason::Storage { .. }) || why.is_granted());
            let at_best = |it: &SiteName| space.free[it] + self.gauges.get(it).map_or(0, Gauge::promised);
            let storages = space.storages_of(first).into_iter();
            let storages = storages.filter(|it| !space.kept.contains_key(*it) && at_best(it) >= first.output);
            if let Some(storage) = storages.max_by_key(|it| at_best(it)).filter(|_| lacks_only_space).cloned() {
                let is_behind = |it: &&&Request<'_>| it.group != first.group || it.priority <= first.priority;
                let behind = producers[place + 1..].iter().filter(is_behind).map(|it| it.id.clone());
                space.kept.insert(storage, (first.output, behind.collect()));
            }
        }
        space
    }

    /// What has yet to be read before anything is booked at any of these sites.
    pub(super) fn doubt_about_space<'s>(&self, sites: impl Iterator<Item = &'s SiteName>) -> Option<Reason> {
        // A schedd's jobs may hold any of it.
        let unread = self.pool.schedds.iter().find(|(_, schedd)| schedd.poll.read_at.is_none());
        let storages = Vec::from_iter(sites.filter_map(|site| self.policy.storage_of(site)));
        let source = match (unread, storages.first()) {
            _ if self.pool.listing_since.is_none() && self.pool.schedds.is_empty() => "the collector".into(),
            (Some((name, _)), _) => format!("schedd {name}"),
            (_, Some(site)) if storages.iter().all(|it| self.available(it).is_none()) => {
                format!("site {site}'s storage")
            }
            _ => return None,
        };
        Some(Reason::StaleReading { source })
    }

    pub(super) fn storage_status(&self, site: &SiteName) -> Option<StorageStatus> {
        let storage = self.policy.storage_of(site)?;
        let gauge = self.gauges.get(storage)?;
        Some(StorageStatus { free: gauge.free?, booked: gauge.booked, available: self.available(storage).unwrap_or(0) })
    }
}
