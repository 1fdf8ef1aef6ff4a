//! Policy scripts, and each of those in `policies/`.

use std::sync::Arc;

use super::*;
use crate::policy::Script;

fn scripted(keys: &str, script: &str) -> Scene {
    Scene::with(keys, |setup| Arc::make_mut(&mut setup.policy).scripts.push(Script::new("a.rhai", script).unwrap()))
}

#[test]
fn cheapest_first_prefers_a_wasteful_flavor_that_costs_less() {
    let keys = "flavors = [{ name = 'c1', price = 0.1 }, { name = 'c32', price = 0.09 }]|";
    for (scene, cpus) in
        [(Scene::new(keys), 1), (scripted(keys, include_str!("../../../policies/cheapest-first.rhai")), 32)]
    {
        assert_eq!(scene.filled(&job("juno"), 1).shown().sites[0].usage.cpus, cpus);
    }
}

#[test]
fn pay_only_when_late_says_why_and_then_boots() {
    let script = include_str!("../../../policies/pay-only-when-late.rhai");
    let mut scene = scripted("flavors = [{ name = 'c1', price = 1 }]|", script);
    scene.submit("juno", 1);
    scene.run(minutes(29));
    assert_eq!(scene.shown().waiting[0].reason, Reason::Script { name: "a.rhai".into() });
    scene.run(minutes(15));
    assert_eq!(scene.idle("juno"), 0);
}

#[test]
fn night_priority_turns_the_queue_round() {
    // The scene begins on a Friday at 08:00.
    for (hours, bulk_ready) in [(0, 99), (12, 100)] {
        let mut scene = scripted("limit = { cpus = 100 }|", include_str!("../../../policies/night-priority.rhai"));
        scene.run(minutes(60 * hours));
        scene.ask(Order::Pause(PauseTarget::default(), None));
        let [_, bulk] = [(1, 0), (100, 5)].map(|(count, priority)| {
            scene.file(Filing { priority: if hours == 0 { priority } else { 0 }, ..cpus("juno", count, minutes(60)) })
        });
        scene.ask(Order::Resume(PauseTarget::default()));
        scene.run(minutes(10));
        assert_eq!(scene.request(&bulk).ready, bulk_ready);
    }
}

#[test]
fn a_script_ranks_victims_and_cannot_add_one() {
    let keys = "limit = { cpus = 3 }|[group.safe]\nguarantee = { cpus = 1 }\n[group.rival]\nguarantee = { cpus = 1 }";
    let oldest = "fn victim(worker, time) { if worker.group == `safe` { 1e9 } else { worker.lost_core_hours } }";
    for (script, evicted) in [(oldest, 1), (include_str!("../../../policies/spare-long-runs.rhai"), 2)] {
        let mut scene = scripted(keys, script);
        for (group, lasts) in [("safe", 1), ("juno", 120), ("juno", 20), ("rival", 5)] {
            scene.submit(group, 1);
            scene.run(minutes(lasts));
        }
        let idle = Vec::from_iter((0..4).filter(|&job| scene.world.jobs.all[job].status == PoolJobStatus::Idle));
        assert_eq!((idle, scene.shown().alerts), (vec![evicted], vec![]));
    }
}

#[test]
fn one_that_fails_is_reported_with_its_line_and_the_built_in_rule_applies() {
    for (body, words) in [
        ("loop {}", ":1: in `allow`: Too many operations"),
        ("offer.prize > 1", ":2: in `allow`: Property not found: prize"),
        ("sleep(100); false", ":2: in `allow`: Runtime error: a policy script cannot sleep"),
        ("allow(request, offer, time)", "Stack overflow"),
        ("let text = `a`; loop { text += text }", "too large"),
        ("0", "not true or false"),
    ] {
        let scene = scripted("", &format!("fn allow(request, offer, time) {{\n{body}\n}}")).filled(&job("juno"), 1);
        let alerts = scene.shown().alerts;
        assert!(alerts.len() == 1 && alerts[0].contains("a.rhai") && alerts[0].contains(words), "{body}: {alerts:?}");
    }
}

#[test]
fn one_that_could_never_work_is_refused_as_it_is_loaded() {
    for (text, words) in [
        ("\u{feff}fn order(request, time) {\r\n reqest.count }", "a.rhai:2: Undefined variable: reqest"),
        ("import `x` as x;", "a.rhai:1"),
        ("fn order(request, time) { eval(`1`) }", "a.rhai:1"),
        ("fn order(request, time) { let f = Fn(`x`); f.curry(f) }", "a.rhai:1"),
        ("fn order(request, time) { let f = Fn(`x`); curry(f, f) }", "a.rhai:1"),
        ("fn order(request) { 1 }", "`fn order(request, time)`"),
        ("fn scores(request, offer, time) { 1 }", "did you mean `score`?"),
    ] {
        let error = Script::new("a.rhai", text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
