//! The core. One synchronous [`Broker::step`] makes every decision, down to when to read what.
//!
//! It does no I/O and reads no clock. Each action that it asks for comes back as exactly one event.

mod accounts;
mod arrivals;
mod breakers;
mod calls;
mod clearing;
mod datasets;
mod deadlines;
mod demand;
mod dependencies;
mod doubt;
mod evictions;
mod filed;
mod fleet;
mod forecast;
mod grace;
mod jobs;
mod lifecycle;
mod matching;
mod messages;
mod occupancy;
mod orders;
mod outbox;
mod pacing;
mod pass;
mod poll;
mod pool_view;
mod quarantine;
mod record;
mod reload;
mod removals;
mod report;
mod requests;
mod reservations;
mod room;
mod site_view;
mod standby;
mod storage;
mod supply;
mod terms;
mod tolls;
mod trust;
mod turnover;
mod unmatched;
mod victims;
mod waiting;
mod waits;
mod why;

use std::{collections::BTreeMap, sync::Arc};

pub use messages::*;
pub use outbox::{Batch, Outbox, Released};
pub use reload::Change;

use self::{
    accounts::Accounts, breakers::Breakers, datasets::Datasets, deadlines::Deadlines, evictions::Evictions,
    fleet::Fleet, forecast::Forecasts, grace::Gaps, jobs::Jobs, matching::Matcher, occupancy::Occupancy,
    pool_view::PoolView, quarantine::Quarantine, removals::Removals, requests::Requests, site_view::SiteView,
    storage::Gauges, terms::Parts, trust::Trust, turnover::Turnover, unmatched::Watches, victims::Closures,
};
use crate::{
    model::*,
    plan::Plan,
    policy::{Identity, Policy},
};

/// After a longer gap between ticks, all that is known is old, and the readings come first.
const STALL: std::time::Duration = seconds(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Live,
    /// Another broker leads. This one plans only to answer questions.
    Standby,
    /// Plans and reports, and asks for nothing but readings.
    DryRun,
}

#[derive(Clone)]
pub struct Broker {
    policy: Arc<Policy>,
    identity: Identity,
    mode: Mode,
    random: fastrand::Rng,
    pool: PoolView,
    trust: Trust,
    sites: BTreeMap<SiteName, SiteView>,
    watches: Watches,
    matcher: Matcher,
    forecasts: Forecasts,
    breakers: Breakers,
    removals: Removals,
    gaps: Gaps,
    turnover: Turnover,
    quarantine: Quarantine,
    fleet: Fleet,
    occupancy: Occupancy,
    closures: Closures,
    evictions: Evictions,
    deadlines: Deadlines,
    accounts: Accounts,
    requests: Requests,
    jobs: Jobs,
    parts: Parts,
    datasets: Datasets,
    gauges: Gauges,
    pauses: Vec<Pause>,
    plan: Plan,
    /// Each with when it last happened.
    script_failures: BTreeMap<String, Timestamp>,
    waiting: Vec<Waiting>,
    last_pass: Timestamp,
    last_tick: Timestamp,
    has_news: bool,
    is_store_up: bool,
    now: Timestamp,
    effects: Effects,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "site {0} still has workers, which would be leaked; put it back with limit = {{ workers = 0 }} until they have gone"
)]
pub struct SiteRemoved(pub SiteName);

impl Broker {
    pub fn new(
        policy: Arc<Policy>,
        identity: Identity,
        mode: Mode,
        stored: Stored,
        seed: u64,
        now: Timestamp,
    ) -> Result<Self, SiteRemoved> {
        if let Some(worker) = stored.workers.iter().find(|worker| !policy.sites.contains_key(&worker.offer.site)) {
            return Err(SiteRemoved(worker.offer.site.clone()));
        }
        let (requests, mut jobs) = (Requests::new(stored.requests, now), Jobs::default());
        jobs.load(stored.jobs, stored.proxies, &requests);
        Ok(Self {
            sites: policy.sites.keys().map(|name| (name.clone(), SiteView::default())).collect(),
            trust: Trust::new(&policy),
            policy,
            identity,
            mode,
            random: fastrand::Rng::with_seed(seed),
            pool: PoolView::default(),
            watches: Watches::default(),
            matcher: Matcher::default(),
            forecasts: Forecasts::new(stored.templates),
            breakers: Breakers::default(),
            removals: Removals::default(),
            gaps: Gaps::default(),
            turnover: Turnover::default(),
            quarantine: Quarantine::default(),
            fleet: Fleet::new(stored.workers, stored.failures, now),
            occupancy: Occupancy::default(),
            closures: Closures::new(),
            deadlines: Deadlines::default(),
            evictions: Evictions::new(stored.evictions, now),
            accounts: Accounts::new(stored.past_usage, stored.held, now),
            requests,
            jobs,
            parts: Parts::new(),
            datasets: Datasets::default(),
            gauges: Gauges::new(),
            pauses: stored.pauses,
            plan: Plan::default(),
            script_failures: BTreeMap::new(),
            waiting: Vec::new(),
            last_pass: now,
            last_tick: now,
            has_news: true,
            is_store_up: true,
            now,
            effects: Effects::default(),
        })
    }

    /// Events only change what is known. Decisions wait for a tick, so a burst of news costs one pass.
    pub fn step(&mut self, event: Event, now: Timestamp) -> Effects {
        self.now = now;
        self.has_news |= !matches!(
            event,
            Event::Tick
                | Event::Touched(..)
                | Event::Arrivals(_, Ok(None))
                | Event::Rescheduled(_)
                | Event::AdsRemoved(_)
        );
        match event {
            Event::Tick => self.tick(),
            Event::Store { is_up } => self.is_store_up = is_up,
            Event::Daemons(reading) => self.on_daemons(reading),
            Event::Directory(reading) => self.on_directory(reading),
            Event::Negotiator(reading) => self.on_negotiator(reading),
            Event::Queue(schedd, reading) => self.on_queue(&schedd, reading),
            Event::Touched(schedd, touch) => self.on_touched(schedd, touch),
            Event::Arrivals(schedd, reading) => self.on_arrivals(&schedd, reading),
            Event::Slots(reading) => self.on_slots(reading),
            Event::Answers(reading) => self.on_answers(reading),
            Event::Learnt(worker, reading) => self.on_learnt(&worker, reading),
            Event::Templates(reading) => self.on_templates(reading),
            Event::Occupied(reading) => self.on_occupied(reading),
            Event::Runs(reading) => self.on_runs(reading),
            Event::Catalog(site, reading) => self.on_catalog(&site, reading),
            Event::Site(site, reading) => self.on_site(&site, reading),
            Event::Called(worker, reply) => self.on_reply(&worker, reply),
            Event::Occupants(reading) => self.on_occupants(reading),
            Event::Jobs(schedd, reading) => self.on_jobs(&schedd, reading),
            Event::ScheddCalled(schedd, result) => self.on_schedd_called(&schedd, result),
            Event::Cleared(schedd, result) => self.on_cleared(&schedd, result),
            Event::Dataset(name, reading) => self.on_dataset(&name, reading),
            Event::Space(site, reading) => self.on_space(&site, reading),
            Event::Visited(login, reading) => self.on_visited(&login, reading),
            Event::Shipped(job, number, result) => self.on_shipped(&job, number, result),
            Event::Booked(call, reading) => self.on_booked(call, reading),
            Event::Closed(slot, result) => self.on_closed(&slot, result),
            Event::Killed(slot, result) => self.on_killed(&slot, result),
            Event::Rescheduled(result) => self.on_rescheduled(result),
            Event::AdsRemoved(result) => self.on_ads_removed(result),
        }
        std::mem::take(&mut self.effects)
    }

    fn tick(&mut self) {
        let least = self.least_gap();
        if self.now - self.last_tick < least {
            return;
        }
        let has_stalled = self.now - std::mem::replace(&mut self.last_tick, self.now) > STALL + least;
        if !has_stalled && (self.has_news || self.now - self.last_pass >= (20 * least).clamp(seconds(1), seconds(10))) {
            self.pass();
            (self.has_news, self.last_pass) = (false, self.now);
        }
        self.read_directory();
        self.read_pool();
        self.read_occupancy();
        self.read_sites();
        self.measure_storage();
        self.visit_clusters();
    }

    /// A large broker ticks less often, so that deciding takes a bounded part of its time.
    pub fn least_gap(&self) -> std::time::Duration {
        let size = self.fleet.workers.len() + self.requests.open().len() + self.waiting.len();
        seconds(1) / 40 * (size / 1000) as u32
    }

    fn is_live(&self) -> bool {
        self.mode == Mode::Live
    }

    fn is_dry_run(&self) -> bool {
        self.mode == Mode::DryRun
    }
}
