//! Gauges, made from the current status at each scrape so that none can go stale.

use prometheus::{GaugeVec, Opts, Registry, Result, TextEncoder};

use crate::model::*;

pub fn render(status: &Status, counters: &Registry) -> Result<String> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| -> Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(format!("updraft_{name}"), help), labels)?;
        registry.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    };

    let wanted = gauge("jobs_wanted", "Jobs that are idle or held, or that a factory will add.", &["group"])?;
    let granted = gauge("jobs_granted", "Wanted jobs that have room, or a worker on its way.", &["group"])?;
    let blocked = gauge("jobs_blocked", "Wanted jobs that have neither, by reason.", &["group", "reason"])?;
    for group in &status.groups {
        [&wanted, &granted].into_iter().for_each(|gauge| gauge.with_label_values(&[&*group.name]).set(0.0));
    }
    for waiting in status.waiting.iter().filter(|waiting| matches!(waiting.subject, Subject::Jobs { .. })) {
        let (group, count) = (waiting.group.as_deref().unwrap_or_default(), waiting.count as f64);
        wanted.with_label_values(&[group]).add(count);
        match waiting.reason.is_granted() {
            true => granted.with_label_values(&[group]).add(count),
            false => blocked.with_label_values(&[group, &label(&waiting.reason)]).add(count),
        }
    }

    let workers = gauge("workers", "Workers, by state.", &["site", "state"])?;
    for site in &status.sites {
        Phase::LABELS.into_iter().for_each(|state| workers.with_label_values(&[&*site.name, state]).set(0.0));
    }
    for WorkerStatus { worker, .. } in &status.workers {
        workers.with_label_values(&[&*worker.offer.site, worker.phase.label()]).inc();
    }

    let groups = status.groups.iter().map(|group| (&*group.name, group.usage, group.limit));
    let sites = status.sites.iter().map(|site| (&*site.name, site.usage, site.capacity));
    for (owner, accounts) in [("group", groups.collect::<Vec<_>>()), ("site", sites.collect())] {
        let usage = gauge(
            &format!("{owner}_usage"),
            "What its workers are charged, at their flavors' sizes.",
            &[owner, "resource"],
        )?;
        let limit =
            gauge(&format!("{owner}_limit"), "The most that its workers may be charged.", &[owner, "resource"])?;
        for (name, used, bounds) in accounts {
            let resources = [
                ("workers", used.workers, bounds.workers, 1.0),
                ("cpus", used.cpus, bounds.cpus, 1.0),
                ("gpus", used.gpus, bounds.gpus, 1.0),
                ("memory_bytes", used.memory, bounds.memory, f64::from(1 << 20)),
            ];
            for (resource, used, bound, unit) in resources {
                usage.with_label_values(&[name, resource]).set(used as f64 * unit);
                bound.into_iter().for_each(|bound| limit.with_label_values(&[name, resource]).set(bound as f64 * unit));
            }
        }
    }

    let fresh = gauge("source_fresh", "1 if the source's last reading was good.", &["source"])?;
    for source in &status.sources {
        fresh.with_label_values(&[&source.name]).set(f64::from(source.fresh));
    }
    gauge("alerts", "Things that `updraft status` asks an operator to look at.", &[])?
        .with_label_values::<&str>(&[])
        .set(status.alerts.len() as f64);
    TextEncoder::new().encode_to_string(&[registry.gather(), counters.gather()].concat())
}
