//! The metrics that count what has happened since the daemon started.

use prometheus::{CounterVec, HistogramOpts, HistogramVec, Opts, Registry};

use crate::{
    control::{Measure, Note},
    model::*,
    policy::Policy,
};

const CALLS: [&str; 5] = ["catalog", "list", "create", "delete", "console"];
const OUTCOMES: [&str; 5] = ["ok", "refused", "over_quota", "slow_down", "unknown"];
const BOOT_BUCKETS: &[f64] = &[5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 1200.0];

#[derive(Clone)]
pub struct Counters {
    pub registry: Registry,
    booted: CounterVec,
    gone: CounterVec,
    failed: CounterVec,
    idle: CounterVec,
    calls: CounterVec,
    evictions: CounterVec,
    evictions_ended: CounterVec,
    work_lost: CounterVec,
    pass_seconds: HistogramVec,
    boot_seconds: HistogramVec,
    join_seconds: HistogramVec,
    call_seconds: HistogramVec,
    rematch_seconds: HistogramVec,
}

impl Counters {
    pub fn new(policy: &Policy) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, labels: &[&str], help: &str| {
            let counter = CounterVec::new(Opts::new(format!("updraft_{name}_total"), help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let seconds = |name: &str, labels: &[&str], buckets: &[f64], help: &str| {
            let options = HistogramOpts::new(format!("updraft_{name}_seconds"), help).buckets(buckets.into());
            let histogram = HistogramVec::new(options, labels)?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        let (passes, calls) =
            ([0.001, 0.003, 0.01, 0.03, 0.1, 0.25, 1.0, 5.0], [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0]);
        let rematches = [10.0, 60.0, 300.0, 1800.0, 7200.0, 28_800.0, 86_400.0];
        let counters = Self {
            booted: counter("workers_booted", &["group", "site"], "Workers that were asked for.")?,
            gone: counter("workers_gone", &["site", "cause"], "Workers that have gone, by cause.")?,
            failed: counter("workers_failed", &["site", "cause"], "Workers that have failed, by cause.")?,
            idle: counter("site_idle_core_seconds", &["site"], "CPU time that workers held and no job had.")?,
            calls: counter("site_calls", &["site", "call", "outcome"], "Calls to the site's API.")?,
            evictions: counter("evictions", &["group", "ground"], "Jobs evicted, by the claimant's ground.")?,
            evictions_ended: counter("evictions_ended", &["group", "outcome"], "What became of evicted jobs.")?,
            work_lost: counter("work_lost_core_seconds", &["group"], "Work of evicted jobs that no checkpoint held.")?,
            pass_seconds: seconds("pass", &[], &passes, "Time that a pass takes.")?,
            boot_seconds: seconds("worker_boot", &["site"], BOOT_BUCKETS, "From a server's creation to its start.")?,
            join_seconds: seconds(
                "worker_join",
                &["site"],
                BOOT_BUCKETS,
                "From asking for a worker until it is ready.",
            )?,
            call_seconds: seconds("site_call", &["site", "call"], &calls, "Time that the site takes to answer.")?,
            rematch_seconds: seconds("rematch", &["group"], &rematches, "From a job's eviction to its next start.")?,
            registry: registry.clone(),
        };
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        counters.start_at_zero(policy);
        Ok(counters)
    }

    /// A counter that first appears at 1 hides its first increase.
    pub fn start_at_zero(&self, policy: &Policy) {
        self.pass_seconds.with_label_values::<&str>(&[]);
        for (site, groups) in policy.sites.keys().map(|site| (&**site, policy.groups_at(site))) {
            groups.for_each(|group| drop(self.booted.with_label_values(&[group, site])));
            for cause in Departure::ALL {
                self.gone.with_label_values(&[site, &label(&cause)]);
                cause.is_failure().then(|| self.failed.with_label_values(&[site, &label(&cause)]));
            }
            for call in CALLS {
                OUTCOMES.iter().for_each(|outcome| drop(self.calls.with_label_values(&[site, call, outcome])));
                self.call_seconds.with_label_values(&[site, call]);
            }
            self.idle.with_label_values(&[site]);
            [&self.boot_seconds, &self.join_seconds].iter().for_each(|times| drop(times.with_label_values(&[site])));
        }
        for group in policy.groups.keys().map(|group| &**group) {
            Ground::EVICTING.iter().for_each(|ground| drop(self.evictions.with_label_values(&[group, &label(ground)])));
            EvictionState::ENDS
                .iter()
                .for_each(|end| drop(self.evictions_ended.with_label_values(&[group, &label(end)])));
            drop((self.work_lost.with_label_values(&[group]), self.rematch_seconds.with_label_values(&[group])));
        }
    }

    pub fn count(&self, note: &Note) {
        match note {
            Note::Booting(Worker { offer, .. }, _) => {
                self.booted.with_label_values(&[&*offer.group, &offer.site]).inc()
            }
            Note::Gone(Worker { offer, phase, .. }) => {
                self.gone.with_label_values(&[&*offer.site, &label(&phase.departure())]).inc()
            }
            Note::Failed(Failure { offer, cause, .. }) => {
                self.failed.with_label_values(&[&*offer.site, &label(cause)]).inc()
            }
            Note::Eviction(eviction) => self.count_eviction(eviction),
            _ => {}
        }
    }

    fn count_eviction(&self, Eviction { group, claimant, work_lost, state, .. }: &Eviction) {
        match state {
            EvictionState::Leaving => {
                self.evictions.with_label_values(&[&**group, &label(&claimant.ground)]).inc();
                self.work_lost.with_label_values(&[&**group]).inc_by(*work_lost as f64);
            }
            EvictionState::Rematched { after_seconds } => {
                self.rematch_seconds.with_label_values(&[&**group]).observe(*after_seconds as f64);
            }
            _ => {}
        }
        if !state.is_open() {
            self.evictions_ended.with_label_values(&[&**group, &label(state)]).inc();
        }
    }

    pub fn measure(&self, measure: &Measure) {
        match measure {
            Measure::Built(site, took) => self.boot_seconds.with_label_values(&[&**site]).observe(took.as_secs_f64()),
            Measure::Joined(site, took) => self.join_seconds.with_label_values(&[&**site]).observe(took.as_secs_f64()),
            Measure::Idle(site, core_seconds) => self.idle.with_label_values(&[&**site]).inc_by(*core_seconds),
        }
    }

    pub fn count_pass(&self, took: std::time::Duration) {
        self.pass_seconds.with_label_values::<&str>(&[]).observe(took.as_secs_f64());
    }

    /// `call` is one of [`CALLS`].
    pub(super) async fn time_call<T>(
        &self,
        site: &str,
        call: &str,
        work: impl Future<Output = Result<T, SiteError>>,
    ) -> Result<T, SiteError> {
        let (began, result) = (std::time::Instant::now(), work.await);
        let [ok, refused, over_quota, slow_down, unknown] = OUTCOMES;
        let outcome = match result.as_ref().map_err(|error| error.kind) {
            Ok(_) => ok,
            Err(SiteErrorKind::Refused) => refused,
            Err(SiteErrorKind::OverQuota) => over_quota,
            Err(SiteErrorKind::SlowDown(_)) => slow_down,
            Err(SiteErrorKind::Unknown) => unknown,
        };
        self.calls.with_label_values(&[site, call, outcome]).inc();
        self.call_seconds.with_label_values(&[site, call]).observe(began.elapsed().as_secs_f64());
        result
    }
}
