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
        site.workers
            .iter()
            .for_each(|(state, &count)| workers.with_label_values(&[&*site.name, state]).set(count as f64));
    }

    let amounts = |owner: &str, name: &str, help: &str, values: Vec<(&str, Bounds)>| -> Result<()> {
        let gauge = gauge(&format!("{owner}_{name}"), help, &[owner, "resource"])?;
        for (label, Bounds { cpus, memory, gpus, workers }) in values {
            let bytes = memory.map(|size| size.saturating_mul(1 << 20));
            for (resource, amount) in [("workers", workers), ("cpus", cpus), ("gpus", gpus), ("memory_bytes", bytes)] {
                amount.into_iter().for_each(|amount| gauge.with_label_values(&[label, resource]).set(amount as f64));
            }
        }
        Ok(())
    };
    let of_groups = |name, help, value: fn(&GroupStatus) -> Bounds| {
        amounts("group", name, help, status.groups.iter().map(|group| (&*group.name, value(group))).collect())
    };
    let of_sites = |name, help, value: fn(&SiteStatus) -> Bounds| {
        amounts("site", name, help, status.sites.iter().map(|site| (&*site.name, value(site))).collect())
    };
    let (usage, limit) =
        ("What its workers are charged, at their flavors' sizes.", "The most that its workers may be charged.");
    of_groups("usage", usage, |group| group.usage.into())?;
    of_groups("limit", limit, |group| group.limit)?;
    of_groups("guarantee", "Its guarantee, as far as the capacity covers it.", |group| group.guarantee.into())?;
    of_groups("entitlement", "What its demand and its claim give it.", |group| group.entitlement.into())?;
    of_groups("borrowed", "Its usage beyond its guarantee.", |group| group.borrowed.into())?;
    of_sites("usage", usage, |site| site.usage.into())?;
    of_sites("limit", limit, |site| site.capacity)?;

    let evicted = gauge("evicted_jobs", "Evicted jobs that have not run again yet, by state.", &["group", "state"])?;
    for (group, state) in
        status.groups.iter().flat_map(|group| ["leaving", "waiting"].map(|state| (&*group.name, state)))
    {
        evicted.with_label_values(&[group, state]).set(0.0);
    }
    for eviction in status.evictions.iter().filter(|eviction| eviction.state.is_open()) {
        evicted.with_label_values(&[&*eviction.group, &label(&eviction.state)]).inc();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::tests::Scene;

    #[test]
    fn case_30_demand_at_a_limit_shows_as_wanted_granted_and_blocked() {
        let mut scene = Scene::new("limit = { workers = 5 }");
        scene.submit("juno", 100);
        scene.run(seconds(5));
        let text = render(&scene.shown(), &Registry::new()).unwrap();
        for line in [
            r#"wanted{group="juno"} 100"#,
            r#"granted{group="juno"} 5"#,
            r#"blocked{group="juno",reason="group_limit"} 95"#,
        ] {
            assert!(text.contains(&format!("\nupdraft_jobs_{line}\n")), "{text}");
        }
    }
}
