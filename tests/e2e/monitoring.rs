//! The dashboards and the alerts, on a real Prometheus.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    process::{Child, Command, Stdio},
    time::SystemTime,
};

use regex::Regex;
use serde_json::Value;

use crate::harness::*;

const RULES: &str = include_str!("../../deploy/prometheus/alerts.yml");

struct Prometheus {
    process: Child,
    port: u16,
}

impl Prometheus {
    /// With the configuration that users get, but for the address and the pace.
    fn scrape(world: &World) -> Self {
        let config = include_str!("../../deploy/prometheus/prometheus.yml").replace("15s", "1s");
        fs::write(world.path("prometheus.yml"), config.replace("127.0.0.1:8470", &world.url("")["http://".len()..]))
            .unwrap();
        fs::write(world.path("alerts.yml"), RULES).unwrap();
        let (port, mut command) = (free_port(), Command::new("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]).current_dir(world.path(""));
        Self {
            process: command
                .arg(format!("--web.listen-address=127.0.0.1:{port}"))
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
            port,
        }
    }

    /// Whether it has had a value that is a number at some time in the last half hour.
    fn has_data(&self, query: &str) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let call = nova::http().get(format!("http://127.0.0.1:{}/api/v1/query_range", self.port));
        let reply = call.query(&[("query", query)]).query(&[("start", now - 1800), ("end", now), ("step", 1)]).send();
        let Ok(answer) = reply.and_then(|reply| reply.json::<Value>()) else { return false };
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        let mut values =
            answer["data"]["result"].as_array().unwrap().iter().flat_map(|series| series["values"].as_array().unwrap());
        values.any(|value| value[1].as_str().unwrap().parse::<f64>().unwrap().is_finite())
    }

    #[track_caller]
    fn wait_for(&self, query: &str) {
        wait_until(query, || self.has_data(query));
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn dashboards() -> Vec<Value> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("dashboards")).unwrap();
    files.map(|file| serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap()).collect()
}

fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row")
}

#[test]
fn every_query_of_every_dashboard_has_data_from_a_busy_broker() {
    let groups = "[defaults]\nmin_runtime = '0s'\nidle_grace = '1s'\n[group.juno]\nmembers = ['updraft-alice']\n\
                  limit = { cpus = 2, memory = '8G', gpus = 0 }\n[group.dyw]\nmembers = ['@updraft-dyw']\nguarantee = { cpus = 2 }\n";
    let mut world = World::new(&format!("{}{groups}", nova::site("'c2', 'broken'", "limit = { cpus = 2 }")), "");
    world.serve();
    let prometheus = Prometheus::scrape(&world);
    prometheus.wait_for("updraft_workers_booted_total == 0");

    world.submit_gated(ALICE, "request_cpus = 2\nqueue 2");
    world.wait_until_on_slots(1);
    world.submit(BOB, "request_cpus = 2\nqueue");
    prometheus.wait_for("updraft_evicted_jobs > 0");
    world.history(1, "Owner");
    world.open_gate();
    world.history(3, "Owner");
    world.cli(ROOT, "request add --group juno --flavor broken --count 1 --for 1h", 0);
    prometheus.wait_for(r#"ALERTS{alertname="UpdraftBreakerOpen"}"#);
    world.cli(ROOT, "pause boots", 0);
    world.wait_until_empty();
    for seen in ["rematch_seconds_count", "workers_failed_total", "site_idle_core_seconds_total", "paused_seconds"] {
        prometheus.wait_for(&format!("updraft_{seen} > 0"));
    }

    let variables =
        [("$job", "updraft"), ("$group", "juno"), ("$site", "lab"), ("$__rate_interval", "20s"), ("$__range", "30m")];
    let mut queries = Vec::new();
    for dashboard in &dashboards() {
        let targets = panels(dashboard).flat_map(|panel| panel["targets"].as_array().unwrap());
        queries.extend(targets.map(|target| target["expr"].as_str().unwrap().to_owned()));
        let lists = dashboard["templating"]["list"].as_array().unwrap().iter();
        let lists = lists.filter_map(|variable| {
            variable["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?.rsplit_once(", ")
        });
        queries.extend(lists.map(|(series, label)| format!("{series} unless on ({label}) vector(0)")));
    }
    let filled = queries
        .iter()
        .map(|query| variables.iter().fold(query.clone(), |query, (name, value)| query.replace(name, value)));
    assert!(queries.len() > 70);
    assert_eq!(Vec::from_iter(filled.filter(|query| !prometheus.has_data(query))), [""; 0]);

    for metric in Regex::new(r"updraft_\w+(\{.*?\})?").unwrap().find_iter(RULES) {
        assert!(prometheus.has_data(metric.as_str()), "the alerts use {}", metric.as_str());
    }
    succeed(Command::new("promtool").args(["check", "metrics"]), &world.get("/metrics"));
}

#[test]
fn each_panel_is_described_and_each_link_leads_to_a_dashboard() {
    let dashboards = dashboards();
    let uids = BTreeSet::from_iter(dashboards.iter().map(|dashboard| dashboard["uid"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(uids.clone()), ["updraft-group", "updraft-overview", "updraft-site"]);
    for panel in dashboards.iter().flat_map(panels) {
        let defaults = &panel["fieldConfig"]["defaults"];
        assert!(panel["description"].is_string() && defaults["unit"].is_string(), "{panel}");
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        for link in defaults["links"].as_array().into_iter().flatten() {
            assert!(uids.contains(link["url"].as_str().unwrap().split(['/', '?']).nth(2).unwrap()), "{link}");
        }
    }
}

#[test]
fn each_alert_has_its_cases_and_its_runbook_entry() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/prometheus/alerts.test.yml");
    succeed(Command::new("promtool").args(["test", "rules"]).arg(&cases), "");
    let names = |pattern, text| {
        BTreeSet::from_iter(Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()))
    };
    let (alerts, cases) = (names(r"alert: (\w+)", RULES), fs::read_to_string(&cases).unwrap());
    assert_eq!(alerts, names(r"alertname: (\w+)\n *exp_alerts", &cases));
    assert_eq!(alerts, names(r"### (Updraft\w+)", include_str!("../../docs/monitoring.md")));
}
