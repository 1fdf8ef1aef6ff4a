//! What went wrong for other brokers' users: removing what should stay.

use super::*;

#[test]
fn case_01_a_collector_restart_makes_no_live_worker_look_dead() {
    let mut scene = Scene::busy(100, "");
    scene.befall(Mishap::CollectorRestart(minutes(60)));
    scene.run(minutes(5));
    assert_eq!(scene.shown().alerts.len(), 1);
    scene.pace.step = seconds(10);
    scene.run(minutes(60));
    assert_eq!((scene.count(ANY_CALL), scene.shown().alerts.len()), (0, 0));
}

#[test]
fn case_02_a_queue_that_reads_zero_drains_no_busy_worker_and_the_idle_ones_within_the_budget() {
    let mut scene = Scene::busy(250, "max_booting = 250|idle_grace = '5s'\n[brakes]\nremoval_budget = 20");
    scene.finish_first(50);
    scene.trouble(schedd(), Trouble::Blank);
    scene.run(seconds(50));
    assert_eq!(scene.vms(), 230);
    scene.run(minutes(3));
    assert_eq!((scene.vms(), scene.count(FENCE), scene.world.jobs.placed.len()), (200, 50, 200));
}

#[test]
fn case_03_a_failed_poll_wipes_nothing_and_a_failed_delete_skips_no_other() {
    let mut scene =
        Scene::with("limit = { workers = 10 }\nidle_grace = '5s'\n[group.other]\nlimit = { workers = 0 }", |setup| {
            setup.schedds = 3
        })
        .filled(&job("juno"), 10);
    scene.submit_as(&JobSpec { schedd: 2, ..job("other") }, 7, FOR_EVER);
    scene.run(seconds(5));
    scene.trouble(Service::Schedd("schedd2".into()), Trouble::Hanging);
    scene.world.faults.held_up =
        Some(|action| matches!(action, Action::Call(_, Call::Delete(_, server)) if &**server == "1"));
    scene.finish_jobs();
    scene.run(minutes(5));
    assert_eq!((scene.reasons(), scene.vms()), (vec![("stale_reading".into(), 7)], 1));
}

#[test]
fn case_04_a_booting_worker_that_already_runs_a_job_keeps_it() {
    let mut scene = Scene::new("idle_grace = '0s'");
    scene.submit_as(&job("juno"), 1, minutes(30));
    scene.run(seconds(10));
    scene.world.faults.held_up = Some(|action| *action == Action::ReadSlots);
    scene.run(minutes(2));
    assert_eq!((scene.shown().workers[0].worker.phase, scene.idle("juno")), (Phase::Booting, 0));
    scene.mend();
    scene.run(minutes(30));
    assert_eq!((scene.unrest(), scene.world.jobs.all[0].starts), (None, 1));
}

#[test]
fn case_05_a_job_that_lands_at_any_step_of_scaling_in_is_not_lost() {
    for quarter in 0..48 {
        let mut scene = Scene::busy(1, "idle_grace = '3s'");
        (scene.pace.latency, scene.world.setup.ad_lag) = (seconds(1) / 2, seconds(2));
        scene.finish_jobs();
        scene.run(quarter * seconds(1) / 4);
        scene.submit_as(&job("juno"), 1, minutes(1));
        scene.run(minutes(3));
        assert_eq!((scene.unrest(), scene.world.jobs.all[1].starts), (None, 1), "at {quarter}");
    }
}

#[test]
fn case_06_one_missing_server_costs_no_other() {
    let mut scene = Scene::busy(4, "");
    scene.befall(Mishap::Vanish);
    scene.run(minutes(10));
    assert_eq!(
        (scene.count(DELETE), scene.shown().failures[0].cause, scene.idle("juno"), scene.vms()),
        (0, Departure::Vanished, 0, 4)
    );
}

/// `tests/e2e/cloud_limits.rs` has Nova's own pages.
#[test]
fn case_07_a_partial_list_proves_no_absence() {
    let mut scene = Scene::busy(20, "");
    for trouble in [Trouble::Partial, Trouble::Blank] {
        scene.trouble(cloud(), trouble);
        scene.run(minutes(30));
        assert_eq!((scene.count(ANY_CALL), scene.shown().workers.len()), (0, 20));
    }
}
