//! Logs and counts what the core reports.

use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, Registry};
use tracing::{info, warn};

use crate::{
    control::Note,
    model::{Departure, Worker, label},
    policy::Policy,
};

#[derive(Clone)]
pub struct Counters {
    pub registry: Registry,
    pub tick_seconds: Histogram,
    booted: IntCounterVec,
    gone: IntCounterVec,
}

impl Counters {
    pub fn new(policy: &Policy) -> prometheus::Result<Self> {
        let booted = IntCounterVec::new(
            Opts::new("updraft_workers_booted_total", "Workers that were asked for."),
            &["group", "site"],
        )?;
        let gone = IntCounterVec::new(
            Opts::new("updraft_workers_gone_total", "Workers that have gone, by cause."),
            &["site", "cause"],
        )?;
        let buckets = vec![0.001, 0.01, 0.1, 0.25, 1.0, 5.0];
        let tick_seconds = Histogram::with_opts(
            HistogramOpts::new("updraft_tick_seconds", "Time that the core takes to decide.").buckets(buckets),
        )?;
        // A counter that first appears at 1 hides its first increase.
        for site in policy.sites.keys() {
            policy.resource_groups().for_each(|(group, _)| drop(booted.with_label_values(&[&**group, site])));
            Departure::ALL.iter().for_each(|cause| drop(gone.with_label_values(&[&**site, &label(cause)])));
        }
        let registry = Registry::new();
        registry.register(Box::new(booted.clone()))?;
        registry.register(Box::new(gone.clone()))?;
        registry.register(Box::new(tick_seconds.clone()))?;
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(Self { registry, tick_seconds, booted, gone })
    }

    pub fn record(&self, note: &Note) {
        match note {
            Note::Booting(Worker { name, offer, .. }, purpose) => {
                self.booted.with_label_values(&[&*offer.group, &offer.site]).inc();
                info!(worker = %name, group = %offer.group, site = %offer.site, flavor = %offer.flavor, purpose, "creating");
            }
            Note::Adopted(Worker { name, offer, .. }) => {
                info!(worker = %name, group = %offer.group, site = %offer.site, "adopted")
            }
            Note::Moved(Worker { name, phase, .. }) => {
                info!(worker = %name, why = phase.departure().map(|cause| cause.to_string()), "{}", phase.label());
            }
            Note::Gone(Worker { name, offer, phase, .. }) => {
                self.gone.with_label_values(&[&*offer.site, &label(&phase.departure())]).inc();
                info!(worker = %name, "gone");
            }
            Note::Failed(failure) => {
                warn!(worker = %failure.worker, why = failure.to_string(), console = failure.console, "failed")
            }
            Note::Waiting(waiting) => {
                info!(group = waiting.group.as_deref(), count = waiting.count, why = waiting.why, "waiting")
            }
            Note::Trouble { with, error } => warn!(error, "trouble with {with}"),
            Note::Recovered(source) => info!("{source} works again"),
        }
    }
}
