//! Crashes, deposed leaders, and databases that fail or go back in time.

use super::*;

#[test]
fn a_crash_after_any_effect_loses_no_job_and_leaks_no_server() {
    for effects in (1..400).step_by(3) {
        let mut scene = Scene::new("limit = { workers = 3 }\nidle_grace = '3s'\nmax_lifetime = '30s'");
        scene.submit_as(&job("juno"), 7, seconds(20));
        scene.befall(Mishap::Crash(effects));
        scene.run(minutes(30));
        assert_eq!((scene.unrest(), scene.store.epoch), (None, 2), "after {effects}");
    }
}

#[test]
fn an_empty_or_restored_database_adopts_the_workers_and_kills_no_job() {
    for is_empty in [true, false] {
        let mut scene = Scene::busy(3, "limit = { workers = 5 }\nidle_grace = '1s'");
        let backup = if is_empty { Default::default() } else { scene.store.clone() };
        scene.finish_first(1);
        scene.run(minutes(1));
        scene.submit("juno", 10);
        scene.run(minutes(1));
        scene.befall(Mishap::Restore(backup.into()));
        scene.run(minutes(60));
        let phases = Vec::from_iter(scene.shown().workers.iter().map(|it| it.worker.phase));
        assert_eq!((phases, scene.count(CREATE), scene.count(DELETE)), (vec![Phase::Ready; 5], 3, 1));
    }
}

#[test]
fn with_the_database_down_nothing_is_booted_or_deleted_and_held_jobs_are_still_released() {
    let mut scene = Scene::full("min_runtime = '0s'", "priority = 1");
    scene.submit("rival", 1);
    while scene.held() == 0 {
        scene.run(seconds(1));
    }
    scene.trouble(Service::Store, Trouble::Down);
    scene.run(minutes(10));
    assert_eq!((scene.held(), scene.count(CREATE), scene.count(DELETE)), (0, 0, 0));
    scene.mend();
    scene.run(minutes(8));
    assert_eq!(scene.idle("rival"), 0);
}

#[test]
fn a_leader_that_freezes_before_it_hears_that_a_create_is_stored_never_sends_it() {
    let mut scene = Scene::new("limit = { workers = 1 }");
    scene.trouble(Service::Store, Trouble::Slow(seconds(1)));
    scene.submit("juno", 1);
    while scene.store.workers.is_empty() {
        scene.run(seconds(1) / 1000);
    }
    scene.befall(Mishap::Freeze { lasts: minutes(60), has_standby: true, stops_clock: false });
    scene.run(minutes(70));
    assert_eq!((scene.count(CREATE), scene.idle("juno")), (1, 0));
}

#[test]
fn a_deposed_leaders_late_fence_is_lifted() {
    let mut scene = Scene::busy(1, "");
    let name = scene.vm(1).made.name.clone();
    scene.world.perform(Action::Call(name, Call::Fence { only_if_idle: false, lifts: None }));
    assert_eq!(scene.fenced(), 1);
    scene.run(seconds(10));
    assert_eq!(scene.fenced(), 0);
}

#[test]
fn a_fence_that_the_store_has_lost_is_not_lifted_while_a_delete_could_be_on_its_way() {
    let mut scene = Scene::busy(1, "idle_grace = '0s'");
    scene.world.faults.held_up = Some(DELETE);
    scene.finish_jobs();
    scene.run(seconds(10));
    scene.befall(Mishap::Restore(Default::default()));
    scene.submit("juno", 1);
    scene.run(minutes(2));
    scene.mend();
    scene.run(minutes(2));
    assert_eq!((scene.idle("juno"), scene.world.jobs.all[1].starts), (0, 1));
}

#[test]
fn what_was_read_before_a_stall_boots_nothing() {
    let mut scene = Scene::busy(1, "limit = { workers = 1 }");
    scene.submit("juno", 1);
    scene.run(seconds(5));
    scene.befall(Mishap::Freeze { lasts: minutes(30), has_standby: false, stops_clock: false });
    scene.remove_idle("juno");
    scene.finish_jobs();
    scene.befall(Mishap::Vanish);
    scene.world.faults.held_up = Some(|action| matches!(action, Action::ReadQueue(_)));
    scene.run(minutes(30) + seconds(2));
    assert!(scene.shown().sources.iter().any(|source| !source.fresh), "the queue is half an hour old");
    scene.run(minutes(1));
    assert_eq!((scene.count(CREATE), scene.shown().workers.len()), (0, 0));
}

#[test]
fn a_deposed_leaders_late_unfence_cannot_open_a_worker_that_is_being_deleted() {
    let mut scene =
        Scene::busy(1, "limit = { cpus = 1 }|preemption = 'fence'\nidle_grace = '0s'\n[group.rival]\npriority = 1");
    scene.submit("rival", 1);
    scene.run(seconds(10));
    scene.world.faults.held_up = Some(|action| UNFENCE(action) || DELETE(action));
    scene.remove_idle("rival");
    scene.run(minutes(1));
    scene.crash();
    scene.finish_jobs();
    scene.run(seconds(20));
    assert_eq!((scene.count(UNFENCE), scene.count(DELETE)), (1, 1));
    scene.world.faults.held_up = Some(DELETE);
    scene.submit("juno", 1);
    scene.run(seconds(10));
    scene.mend();
    scene.run(minutes(2));
    assert_eq!((scene.idle("juno"), scene.world.jobs.all[2].starts), (0, 1));
}

#[test]
fn a_deposed_leaders_late_hold_is_released_at_once() {
    let mut scene = Scene::full("min_runtime = '0s'", "priority = 1");
    scene.world.faults.held_up = Some(|action| matches!(action, Action::CallSchedd(_, JobCall::Evict(..))));
    scene.submit("rival", 1);
    scene.run(seconds(10));
    scene.remove_idle("rival");
    scene.befall(Mishap::Restore(Default::default()));
    scene.run(minutes(3));
    scene.mend();
    scene.run(seconds(20));
    assert_eq!((scene.evictions(), scene.held()), (1, 0));
}

#[test]
fn a_clock_that_jumps_passes_no_deadline_and_stalls_none() {
    for by_seconds in [-86_400, 86_400] {
        let mut scene = Scene::new("limit = { workers = 1 }");
        scene.world.faults.held_up = Some(CREATE);
        scene.submit_as(&job("juno"), 1, minutes(1));
        scene.run(seconds(5));
        scene.befall(Mishap::ClockJump { by_seconds });
        scene.crash();
        scene.run(minutes(2));
        scene.mend();
        scene.run(minutes(10));
        assert_eq!((scene.count(CREATE), scene.unrest()), (1, None), "{by_seconds}");
    }
}
