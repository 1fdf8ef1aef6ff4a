//! Booting and keeping no more than is of use, and reading no more than a schedd can afford.

use super::*;

#[test]
fn a_backlog_that_is_gone_before_a_worker_could_join_boots_none() {
    for (jobs, boots) in [(170, false), (600, true)] {
        let mut scene = Scene::new("idle_grace = '1h'");
        scene.submit_as(&job("juno"), 4, seconds(1));
        scene.run(minutes(1));
        scene.ask(Order::Pause(PauseTarget::default(), None));
        scene.submit_as(&job("juno"), jobs, seconds(1));
        scene.run(seconds(30));
        scene.ask(Order::Resume(PauseTarget::default()));
        scene.run(seconds(2));
        assert!(scene.reasons().iter().any(|(reason, _)| reason == "turnover"), "{:?}", scene.reasons());
        scene.run(minutes(2));
        assert_eq!((scene.count(CREATE) > 4, scene.idle("juno")), (boots, 0));
    }
}

#[test]
fn auto_grace_learns_to_bridge_short_gaps_and_not_to_wait_out_long_ones() {
    let rounds = |gap| {
        let mut scene = Scene::new("");
        scene.pace.minds_deadlines = true;
        for round in 0..20 {
            if round == 12 {
                (scene.log, scene.world.tally.groups.get_mut("juno").unwrap().held) = (Some(Vec::new()), 0.0);
            }
            scene.submit("juno", 1);
            scene.run(minutes(1));
            scene.finish_jobs();
            scene.run(gap);
        }
        (scene.count(CREATE), scene.world.tally.groups["juno"].held as u64 / 8)
    };
    assert_eq!(rounds(seconds(30)).0, 0, "a gap of 30 s is longer than a boot, and cheaper");
    let (boots, held) = rounds(minutes(5));
    assert!(boots == 8 && held < 80, "{boots} boots, each held for {held} s");
}

/// Each reading of the queue takes a second.
fn with_costly_queue(keys: &str) -> Scene {
    thread_local!(static IS_FIRST_TRY: std::cell::Cell<bool> = const { std::cell::Cell::new(true) });
    let mut scene = Scene::new(keys);
    scene.pace.may_rest = false;
    scene.world.faults.held_up =
        Some(|action| matches!(action, Action::ReadQueue(_)) && IS_FIRST_TRY.replace(!IS_FIRST_TRY.get()));
    scene
}

#[test]
fn a_costly_queue_is_read_for_a_twentieth_of_the_time_and_its_new_jobs_at_once() {
    let mut scene = with_costly_queue("limit = { workers = 0 }\n[group.other]");
    scene.submit("juno", 5);
    scene.run(minutes(1));
    scene.log = Some(Vec::new());
    for boots in 1..=10 {
        scene.submit("other", 1);
        scene.run(seconds(4));
        assert_eq!(scene.count(CREATE), boots);
        scene.run(seconds(86));
    }
    let reads = scene.count(|action| matches!(action, Action::ReadQueue(_)));
    assert!(reads <= 900 / 20, "{reads} reads of a second each");
}

#[test]
fn a_large_queue_has_its_rest_from_the_first_reading_after_a_start() {
    let mut scene = with_costly_queue("limit = { workers = 0 }");
    scene.submit("juno", 10_000);
    scene.crash();
    scene.log = Some(Vec::new());
    scene.run(seconds(30));
    assert_eq!(scene.count(|action| matches!(action, Action::ReadQueue(_))), 1);
}

#[test]
fn workers_do_not_wait_out_a_costly_queues_rest_for_jobs_that_have_all_run() {
    let mut scene = with_costly_queue("limit = { workers = 4 }\nidle_grace = '0s'");
    for count in [40, 52, 64, 76] {
        scene.submit_as(&job("juno"), count, seconds(2));
        while scene.idle("juno") > 0 {
            scene.run(seconds(1));
        }
        scene.run(seconds(15));
        assert_eq!(scene.vms(), 0, "after {count} jobs");
    }
}
