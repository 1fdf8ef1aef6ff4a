//! `updraft simulate`, as an operator runs it.

use std::fs;

use serde_json::Value;

use crate::harness::*;

#[test]
fn a_pools_own_history_is_replayed_on_the_flavors_that_its_cloud_has() {
    let mut world = World::new(&format!("{}[defaults]\nidle_grace = '1s'\n{GROUPS}", local_site(SMALL, 4)), "");
    world.serve();
    world.submit(ALICE, "queue 3");
    world.submit(BOB, "request_cpus = 2\nrequest_memory = 2 * 100\nqueue");
    world.completed(4);
    world.wait_until_empty();
    world.kill();

    world.configure(&format!("{}{GROUPS}", nova::site("'c1', 'c2'", "")));
    for form in ["-json", "-jsonl"] {
        let text = succeed(&mut world.updraft(&["simulate", "-", "--json"]), &world.condor("condor_history", &[form]));
        let report = &serde_json::from_str::<Value>(&text).unwrap()["policies"][0];
        assert_eq!(["juno", "dyw"].map(|group| report["groups"][group]["jobs"].as_u64()), [Some(3), Some(1)], "{text}");
        assert!(report["all"]["never_ran"] == 0 && report["all"]["mean_wait"].as_f64() >= Some(120.0), "{text}");
    }
}

#[test]
fn two_policies_are_shown_side_by_side_and_a_job_that_cannot_run_is_explained() {
    let site = "[site.main]\nkind = 'openstack'\nimage = 'i'\nflavors = ['c2']\nlimit = { cpus = 8 }\n";
    let world = World::without_pool(&format!(
        "{site}[group.g1]\nlimit = {{ cpus = 4 }}\n[group.juno]\nlimit = {{ cpus = 4 }}\n"
    ));
    fs::write(world.path("<b>.toml"), format!("{site}[group.g1]\n[group.juno]\nguarantee = {{ cpus = 4 }}\n")).unwrap();
    let job = |at, takes, cpus, group| format!("1 {at} 0 {takes} {cpus} -1 -1 -1 -1 -1 1 1 {group} -1 1 1 -1 -1\n");
    fs::write(
        world.path("trace.swf"),
        [job(0, 7200, 1, 1).repeat(8), job(1800, 600, 1, 2).repeat(4), job(0, 60, 3, 1)].concat(),
    )
    .unwrap();
    let simulate = |words: &str| {
        attempt(world.updraft(&["simulate", "trace.swf"]).args(words.split(' ')).current_dir(world.path("")), "")
    };

    assert_says(&all_text(&simulate("--flavor c2=2,4G")), &["trace's groups 2", "--map"]);
    assert_says(&all_text(&simulate("--map 2=juno")), &["--flavor NAME=CPUS,MEMORY"]);
    let words = "--flavor c2=2,4G --map 2=JUNO --compare <b>.toml --html report.html";
    assert_says(
        &all_text(&simulate(words)),
        &["13 jobs", "P95 WAIT", "1 job of g1 never ran: fits no flavor: it needs 3 CPUs"],
    );
    let page = fs::read_to_string(world.path("report.html")).unwrap();
    assert!(page.matches("<svg").count() == 4 && page.contains("&lt;b&gt;.toml") && !page.contains("<b>"));

    let outcomes: Value = serde_json::from_slice(&simulate(&format!("{words} --json")).stdout).unwrap();
    let [fixed, shared] = [0, 1]
        .map(|index| &outcomes["policies"][index]["groups"]["g1"])
        .map(|it| move |name: &str| it[name].as_f64().unwrap());
    assert_eq!(
        (fixed("evictions"), shared("evictions"), fixed("core_hours"), shared("core_hours")),
        (0.0, 4.0, 16.0, 16.0)
    );
    assert!(fixed("p95_wait") > 7200.0 && shared("p95_wait") < 3600.0, "{outcomes}");
    assert!((1.8..2.0).contains(&shared("lost_core_hours")), "four jobs lose about 28 minutes each: {outcomes}");
}

#[test]
fn a_trace_on_a_fixed_pool_backfills_only_what_cannot_delay_the_head() {
    let job = |at, cpus, takes| format!("1 {at} 0 {takes} {cpus} -1 -1 {cpus} {takes} -1 1 1 1 -1 1 1 -1 -1\n");
    let trace = [job(0, 3, 100), job(1, 4, 100), job(2, 1, 1000), job(3, 1, 50), job(4, 5, 10)].concat();
    for (order, waits) in [("fcfs", [0, 99, 198, 197]), ("EASY", [0, 99, 198, 0])] {
        let mut simulate = std::process::Command::new(env!("CARGO_BIN_EXE_updraft"));
        let text = succeed(simulate.args(["simulate", "-", "--cpus", "4", "--order", order, "--json"]), &trace);
        let report: Value = serde_json::from_str(&text).unwrap();
        let figures =
            ["jobs", "skipped", "mean_wait_seconds", "max_wait_seconds"].map(|name| report[name].as_f64().unwrap());
        assert_eq!(figures, [4.0, 1.0, f64::from(waits.iter().sum::<u32>()) / 4.0, 198.0], "{order}");
    }
}
