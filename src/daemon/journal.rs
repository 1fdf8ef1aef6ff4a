//! Logs and counts what the core reports.

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use tracing::{info, warn};

use crate::{control::Note, model::*, policy::Policy};

#[derive(Clone)]
pub struct Counters {
    pub registry: Registry,
    pub tick_seconds: Histogram,
    booted: IntCounterVec,
    gone: IntCounterVec,
    evictions: IntCounterVec,
    evictions_ended: IntCounterVec,
    work_lost: IntCounterVec,
    rematch_seconds: HistogramVec,
}

impl Counters {
    pub fn new(policy: &Policy) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, labels: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(format!("updraft_{name}_total"), help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let tick = HistogramOpts::new("updraft_tick_seconds", "Time that the core takes to decide.");
        let rematch = HistogramOpts::new("updraft_rematch_seconds", "Time from a job's eviction to its next start.");
        let rematch = rematch.buckets(vec![10.0, 60.0, 300.0, 1800.0, 7200.0, 28_800.0, 86_400.0]);
        let counters = Self {
            tick_seconds: Histogram::with_opts(tick.buckets(vec![0.001, 0.01, 0.1, 0.25, 1.0, 5.0]))?,
            booted: counter("workers_booted", "Workers that were asked for.", &["group", "site"])?,
            gone: counter("workers_gone", "Workers that have gone, by cause.", &["site", "cause"])?,
            evictions: counter(
                "evictions",
                "Jobs evicted, by their group and the claimant's ground.",
                &["group", "ground"],
            )?,
            evictions_ended: counter("evictions_ended", "What became of evicted jobs.", &["group", "outcome"])?,
            work_lost: counter("work_lost_core_seconds", "Work of evicted jobs that no checkpoint held.", &["group"])?,
            rematch_seconds: HistogramVec::new(rematch, &["group"])?,
            registry: registry.clone(),
        };
        registry.register(Box::new(counters.tick_seconds.clone()))?;
        registry.register(Box::new(counters.rematch_seconds.clone()))?;
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        counters.start_at_zero(policy);
        Ok(counters)
    }

    /// A counter that first appears at 1 hides its first increase.
    pub fn start_at_zero(&self, policy: &Policy) {
        for site in policy.sites.keys() {
            policy.resource_groups().for_each(|(group, _)| drop(self.booted.with_label_values(&[&**group, site])));
            Departure::ALL.iter().for_each(|cause| drop(self.gone.with_label_values(&[&**site, &label(cause)])));
        }
        for group in policy.groups.keys().map(|group| &**group) {
            Ground::EVICTING.iter().for_each(|ground| drop(self.evictions.with_label_values(&[group, &label(ground)])));
            EvictionState::ENDS
                .iter()
                .for_each(|end| drop(self.evictions_ended.with_label_values(&[group, &label(end)])));
            drop((self.work_lost.with_label_values(&[group]), self.rematch_seconds.with_label_values(&[group])));
        }
    }

    fn record_eviction(&self, eviction: &Eviction) {
        let Eviction { job: JobId { schedd, id }, group, slot, claimant, work_lost, state, .. } = eviction;
        match state {
            EvictionState::Leaving => {
                self.evictions.with_label_values(&[&**group, &label(&claimant.ground)]).inc();
                self.work_lost.with_label_values(&[&**group]).inc_by(*work_lost);
                let method = label(&eviction.method);
                return info!(job = id, %schedd, %group, slot, method, work_lost, r#for = claimant.to_string(), "evicting");
            }
            EvictionState::Rematched { after_seconds } => {
                self.rematch_seconds.with_label_values(&[&**group]).observe(*after_seconds as f64);
            }
            _ => {}
        }
        if !state.is_open() {
            self.evictions_ended.with_label_values(&[&**group, &label(state)]).inc();
        }
        info!(job = id, %schedd, %group, "evicted job: {state}");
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
            Note::Taking(Worker { name, .. }, claimant) => {
                info!(worker = %name, r#for = claimant.as_ref().map_or("a limit".into(), ToString::to_string), "taking back");
            }
            Note::Eviction(eviction) => self.record_eviction(eviction),
            Note::Overdue(job, slot) => {
                warn!(job = job.id, schedd = %job.schedd, slot, "killing a job that has not left in time");
            }
            Note::Change { subject, by, text, .. } => info!(subject, by, "{text}"),
            Note::Waiting(waiting) => {
                info!(group = waiting.group.as_deref(), count = waiting.count, why = waiting.why, "waiting")
            }
            Note::Trouble { with, error } => warn!(error, "trouble with {with}"),
            Note::Recovered(source) => info!("{source} works again"),
        }
    }
}
