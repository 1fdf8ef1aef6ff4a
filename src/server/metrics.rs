//! Gauges, made from the current status at each scrape so that none can go stale.

use prometheus::{GaugeVec, Opts, Registry, Result, TextEncoder};

use crate::model::*;

/// A standby leaves the groups and the sites to the leader, so that no sum counts them twice.
pub fn render(status: &Status, leads: bool, counters: &Registry) -> Result<String> {
    let gauges = Gauges { registry: Registry::new(), status };
    gauges.of_broker(leads)?;
    if status.leadership.is_leader || status.dry_run {
        gauges.of_demand()?;
        gauges.of_groups()?;
        gauges.of_sites()?;
        gauges.of_clusters()?;
    }
    TextEncoder::new().encode_to_string(&[gauges.registry.gather(), counters.gather()].concat())
}

struct Gauges<'s> {
    registry: Registry,
    status: &'s Status,
}

impl Gauges<'_> {
    /// Values with the same labels are summed.
    fn add<const N: usize>(
        &self,
        name: &str,
        labels: [&str; N],
        help: &str,
        values: impl IntoIterator<Item = ([impl AsRef<str> + std::fmt::Debug; N], u64)>,
    ) -> Result<()> {
        let gauge = GaugeVec::new(Opts::new(format!("updraft_{name}"), help), &labels)?;
        values.into_iter().for_each(|(labels, value)| gauge.with_label_values(&labels).add(value as f64));
        self.registry.register(Box::new(gauge))
    }

    fn add_amounts<'n>(&self, name: &str, help: &str, values: impl Iterator<Item = (&'n str, Bounds)>) -> Result<()> {
        let amounts = values.flat_map(|(owner, Bounds { cpus, memory, gpus, workers })| {
            let bytes = memory.map(|size| size.saturating_mul(1 << 20));
            let amounts = [("workers", workers), ("cpus", cpus), ("gpus", gpus), ("memory_bytes", bytes)];
            amounts.into_iter().filter_map(move |(resource, amount)| Some(([owner, resource], amount?)))
        });
        self.add(name, [name.split('_').next().unwrap_or(name), "resource"], help, amounts)
    }

    fn of_broker(&self, leads: bool) -> Result<()> {
        let Status { now, sources, hooks, pauses, alerts, .. } = self.status;
        let alone = |value: u64| [([""; 0], value)];
        self.add("build_info", ["version"], "Always 1.", [([env!("CARGO_PKG_VERSION")], 1)])?;
        self.add("leader", [], "1 if this broker is the one that acts.", alone(leads.into()))?;
        self.add(
            "alerts",
            [],
            "Things that `updraft status` asks an operator to look at.",
            alone(alerts.len() as u64),
        )?;
        let fresh = sources.iter().map(|source| ([&source.name], source.fresh.into()));
        self.add("source_fresh", ["source"], "1 if the last reading was good and is not overdue.", fresh)?;
        let ages = sources.iter().filter_map(|source| Some(([&source.name], (*now - source.last_read?).as_secs())));
        self.add("source_age_seconds", ["source"], "Since the last good reading began.", ages)?;
        let drift = hooks.iter().map(|hook| ([&*hook.schedd], hook.fault.is_some().into()));
        self.add("hook_drift", ["schedd"], "1 if the schedd's hook is missing or is not the policy's.", drift)?;
        let paused = Act::ALL.map(|act| {
            let ages = pauses.iter().filter(|pause| pause.act == act).map(|pause| (*now - pause.at).as_secs().max(1));
            ([label(&act)], ages.max().unwrap_or(0))
        });
        self.add("paused_seconds", ["act"], "The age of the oldest pause, or 0 with none.", paused)
    }

    fn of_demand(&self) -> Result<()> {
        let Status { groups, waiting, .. } = self.status;
        let zeros = || groups.iter().map(|group| ([&*group.name], 0));
        fn group(waiting: &Waiting) -> &str {
            waiting.group.as_deref().unwrap_or_default()
        }
        let by_group = |waiting| ([group(waiting)], waiting.count);
        let by_reason = |waiting: &Waiting| [group(waiting).to_owned(), label(&waiting.reason)];

        let jobs = || waiting.iter().filter(|waiting| matches!(waiting.subject, Subject::Jobs { .. }));
        let wanted = zeros().chain(jobs().map(by_group));
        self.add("jobs_wanted", ["group"], "Jobs that are idle or held, or that a factory will add.", wanted)?;
        let granted = zeros().chain(jobs().filter(|jobs| jobs.reason.is_granted()).map(by_group));
        self.add("jobs_granted", ["group"], "Wanted jobs that have room, or a worker on its way.", granted)?;
        let blocked = jobs().filter(|jobs| !jobs.reason.is_granted()).map(|jobs| (by_reason(jobs), jobs.count));
        self.add("jobs_blocked", ["group", "reason"], "Wanted jobs that have neither, by reason.", blocked)?;
        let waits = groups.iter().map(|group| ([&*group.name], group.longest_wait_seconds));
        self.add("jobs_longest_wait_seconds", ["group"], "How long the oldest idle job has waited.", waits)?;
        let requests = waiting.iter().filter(|waiting| matches!(waiting.subject, Subject::Request { .. }));
        let requests = requests.map(|request| (by_reason(request), 1));
        self.add("requests_waiting", ["group", "reason"], "Filed requests of which a part waits, by reason.", requests)
    }

    fn of_groups(&self) -> Result<()> {
        let Status { now, groups, evictions, .. } = self.status;
        let add = |name, help, value: fn(&GroupStatus) -> Bounds| {
            self.add_amounts(name, help, groups.iter().map(|group| (&*group.name, value(group))))
        };
        add("group_usage", "What its workers are charged, at their flavors' sizes.", |group| group.usage.into())?;
        add("group_limit", "The most that its workers may be charged.", |group| group.limit)?;
        add("group_guarantee", "Its guarantee, as far as the capacity covers it.", |group| group.guarantee.into())?;
        add("group_entitlement", "What its demand and its claim give it.", |group| group.entitlement.into())?;
        add("group_owed", "What it wants within its guarantee, and lacks.", |group| group.owed.into())?;
        add("group_borrowed", "Its usage beyond its guarantee.", |group| group.borrowed.into())?;

        let zeros = groups
            .iter()
            .flat_map(|group| ["leaving", "waiting"].map(|state| ([group.name.to_string(), state.into()], 0)));
        let open = evictions.iter().filter(|eviction| eviction.state.is_open());
        let evicted = zeros.chain(open.map(|eviction| ([eviction.group.to_string(), label(&eviction.state)], 1)));
        self.add("evicted_jobs", ["group", "state"], "Evicted jobs that have not run again yet.", evicted)?;
        let leaving = Vec::from_iter(evictions.iter().filter(|eviction| eviction.state == EvictionState::Leaving));
        let holds = groups.iter().map(|group| {
            let oldest = leaving.iter().find(|eviction| eviction.group == group.name);
            ([&*group.name], oldest.map_or(0, |eviction| (*now - eviction.at).as_secs()))
        });
        self.add("eviction_oldest_seconds", ["group"], "The longest that a job has been leaving or held by us.", holds)
    }

    fn of_clusters(&self) -> Result<()> {
        let sites = &self.status.sites;
        let add = |name, help, value: fn(ClusterLoad) -> u64| {
            self.add(name, ["site"], help, sites.iter().filter_map(|site| Some(([&*site.name], value(site.load?)))))
        };
        add("cluster_cpus", "Of its machines that are up.", |load| load.cpus)?;
        add("cluster_free_cpus", "Those that no job has.", |load| load.free_cpus)?;
        add("cluster_queued_jobs", "Everybody's jobs and tasks that wait there.", |load| load.queued)?;
        let tasks = sites
            .iter()
            .flat_map(|site| site.tasks.iter().flatten().map(|(state, &count)| ([&*site.name, state], count)));
        self.add("cluster_tasks", ["site", "state"], "This broker's tasks there, by state.", tasks)
    }

    fn of_sites(&self) -> Result<()> {
        let sites = &self.status.sites;
        let add = |name, help, value: fn(&SiteStatus) -> Option<Bounds>| {
            self.add_amounts(name, help, sites.iter().filter_map(|site| Some((&*site.name, value(site)?))))
        };
        add("site_usage", "What its workers are charged, at their flavors' sizes.", |site| Some(site.usage.into()))?;
        add("site_limit", "The least of its limit, what the quota leaves, and its hosts.", |site| Some(site.capacity))?;
        add("site_quota", "The project's quota.", |site| Some(site.quota?.limit))?;
        add("site_quota_used", "By every server in the project.", |site| Some(site.quota?.used.into()))?;

        let by_state = |states: fn(&SiteStatus) -> &std::collections::BTreeMap<String, u64>| {
            sites.iter().flat_map(move |site| states(site).iter().map(|(state, &value)| ([&*site.name, state], value)))
        };
        self.add("workers", ["site", "state"], "Workers, by state.", by_state(|site| &site.workers))?;
        let oldest = by_state(|site| &site.oldest_seconds);
        self.add("workers_oldest_seconds", ["site", "state"], "The longest that one has been in the state.", oldest)?;
        let strays = sites.iter().map(|site| ([&*site.name], site.strays));
        self.add(
            "site_stray_servers",
            ["site"],
            "Servers with this broker's tag that are none of its workers.",
            strays,
        )?;
        let breakers = sites.iter().map(|site| ([&*site.name], site.breakers.len() as u64));
        self.add("site_open_breakers", ["site"], "Breakers that hold boots back after failures.", breakers)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::{
        daemon::Counters,
        sim::tests::{Ailment, Scene},
    };

    #[track_caller]
    fn assert_shows(status: &Status, lines: &[&str]) {
        let text = render(status, true, &Registry::new()).unwrap();
        lines.iter().for_each(|line| assert!(text.contains(&format!("\nupdraft_{line}\n")), "{line} in {text}"));
    }

    #[test]
    fn case_30_demand_at_a_limit_shows_as_wanted_granted_and_blocked() {
        let mut scene = Scene::new("limit = { workers = 5 }");
        scene.submit("juno", 100);
        scene.run(seconds(5));
        let lines = [
            r#"jobs_wanted{group="juno"} 100"#,
            r#"jobs_granted{group="juno"} 5"#,
            r#"jobs_blocked{group="juno",reason="group_limit"} 95"#,
        ];
        assert_shows(&scene.shown(), &lines);
    }

    #[test]
    fn a_group_is_owed_only_the_whole_workers_that_its_guarantee_covers() {
        let mut scene = Scene::new("flavors = ['c2']|guarantee = { cpus = 5 }");
        scene.ask(Order::Pause(PauseTarget::default(), None));
        scene.submit("juno", 100);
        scene.run(minutes(1));
        assert_shows(&scene.shown(), &[r#"group_owed{group="juno",resource="cpus"} 4"#]);
        scene.ask(Order::Resume(PauseTarget::default()));
        scene.run(minutes(1));
        assert_shows(&scene.shown(), &[r#"group_owed{group="juno",resource="cpus"} 0"#]);
    }

    #[test]
    fn the_longest_wait_is_that_of_the_oldest_job_that_is_still_idle() {
        let mut scene = Scene::busy(1, "limit = { workers = 1 }");
        for _ in 0..2 {
            scene.submit("juno", 1);
            scene.run(minutes(10));
        }
        let waited = |scene: &Scene| (scene.shown().groups[0].longest_wait_seconds + 30) / 60;
        assert_eq!(waited(&scene), 20);
        scene.finish_first(1);
        scene.run(minutes(1));
        assert_eq!(waited(&scene), 11);
        scene.remove_idle("juno");
        scene.run(minutes(1));
        assert_shows(&scene.shown(), &[r#"jobs_longest_wait_seconds{group="juno"} 0"#]);
    }

    #[test]
    fn an_open_breaker_and_a_pause_show_and_a_standby_shows_only_itself() {
        let mut scene = Scene::new("");
        scene.boots(Ailment::FailsToSpawn);
        scene.submit("juno", 1);
        scene.run(minutes(2));
        scene.ask(Order::Pause(PauseTarget { acts: vec![Act::Boots], ..PauseTarget::default() }, None));
        scene.run(minutes(1));
        let lines = [
            r#"site_open_breakers{site="main"} 1"#,
            r#"paused_seconds{act="boots"} 60"#,
            r#"paused_seconds{act="deletes"} 0"#,
        ];
        assert_shows(&scene.shown(), &lines);

        let standby =
            render(&Status { leadership: Leadership::default(), ..scene.shown() }, false, &Registry::new()).unwrap();
        assert!(standby.contains("\nupdraft_leader 0\n") && !standby.contains("juno"), "{standby}");
    }

    #[test]
    fn the_manual_lists_each_metric_with_its_type_and_labels() {
        let mut scene = Scene::busy(2, "limit = { cpus = 2 }|limit = { workers = 2 }");
        scene.submit("juno", 1);
        let filing = Filing::new("juno".into(), Ask::Cpus { cpus: 2, memory_per_cpu: 0 }, minutes(10));
        (0..2).for_each(|_| _ = scene.ask(Order::File(filing.clone().into(), Role::Manager)));
        scene.run(minutes(1));
        let mut status = scene.shown();
        status.sites[0].quota = Some(QuotaStatus { limit: Usage::NONE.into(), used: Usage::NONE });
        status.sites[0].load = Some(ClusterLoad {
            cpus: 2,
            free_cpus: 1,
            queued: 0,
            largest: Usage::NONE.into(),
            max_seconds: None,
            most_tasks: 1,
        });
        status.sites[0].tasks = Some([("running".into(), 1)].into());
        let text = render(&status, true, &Counters::new(&scene.world.setup.policy).unwrap().registry).unwrap();

        let label = regex::Regex::new(r#"(\w+)=""#).unwrap();
        let served = text.split("# TYPE ").filter(|family| family.starts_with("updraft_")).map(|family| {
            let [head, sample] = [0, 1].map(|line| family.lines().nth(line).unwrap());
            let labels = label.captures_iter(sample).map(|found| found.get(1).unwrap().as_str());
            let (name, kind) = head.split_once(' ').unwrap();
            (name, (kind, BTreeSet::from_iter(labels.filter(|&label| label != "le"))))
        });
        let rows = include_str!("../../docs/metrics.md").lines().filter(|line| line.starts_with("| `updraft_"));
        let listed = rows.map(|row| {
            let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
            (cells[1], (cells[2], BTreeSet::from_iter(cells[3].split_terminator(", "))))
        });
        assert_eq!(BTreeMap::from_iter(served), BTreeMap::from_iter(listed));
    }
}
