//! A worker's life, under faults that the real lab is too slow or too orderly for.

use super::*;

#[test]
fn each_job_gets_one_worker_and_auto_grace_is_about_a_boot() {
    let mut scene = Scene::busy(20, "");
    scene.finish_jobs();
    scene.run(seconds(18));
    assert_eq!((scene.vms(), scene.count(FENCE)), (20, 0));
    scene.run(seconds(40));
    assert_eq!(scene.unrest(), None);
}

#[test]
fn a_server_in_error_keeps_its_running_job() {
    let mut scene = Scene::busy(1, "");
    scene.befall(Mishap::Error);
    scene.run(minutes(60));
    assert_eq!(scene.count(DELETE), 0);
    scene.finish_jobs();
    scene.run(minutes(1));
    assert_eq!((scene.vms(), scene.shown().failures[0].cause), (0, Departure::Error));
}

#[test]
fn a_fence_that_was_never_sent_is_no_sign_of_a_dead_startd() {
    let mut scene = Scene::busy(1, "");
    scene.finish_jobs();
    scene.trouble(Service::Store, Trouble::Down);
    scene.befall(Mishap::Error);
    scene.run(minutes(20));
    assert_eq!(scene.shown().workers[0].worker.phase, Phase::Fenced(Departure::Error));
    scene.mend();
    scene.run(minutes(1));
    assert_eq!((scene.vms(), scene.count(FENCE) > 0), (0, true));
}

#[test]
fn a_job_that_lands_just_before_the_fence_keeps_its_worker() {
    let mut scene = Scene::busy(1, "idle_grace = '5s'");
    scene.world.faults.held_up = Some(FENCE);
    scene.finish_jobs();
    scene.run(seconds(20));
    scene.submit("juno", 1);
    scene.run(seconds(5));
    scene.mend();
    scene.run(minutes(1));
    assert_eq!((scene.count(FENCE), scene.count(DELETE), scene.shown().workers[0].worker.phase), (1, 0, Phase::Ready));
}

#[test]
fn a_stale_queue_boots_nothing() {
    let mut scene = Scene::busy(1, "limit = { workers = 1 }");
    scene.submit("juno", 2);
    scene.run(seconds(5));
    scene.trouble(schedd(), Trouble::Down);
    scene.run(seconds(5));
    scene.befall(Mishap::Vanish);
    scene.run(minutes(10));
    assert_eq!((scene.count(CREATE), scene.reasons()), (0, vec![("stale_reading".into(), 2)]));
}

#[test]
fn an_unanswered_create_counts_until_its_deadline_but_no_job_waits_for_it() {
    let mut scene = Scene::new("");
    scene.world.faults.held_up = Some(CREATE);
    scene.submit("juno", 1);
    scene.run(seconds(5));
    scene.crash();
    scene.world.faults.held_up = Some(
        |action| matches!(action, Action::Call(_, Call::Create(launch)) if launch.worker.created < scenario::START + seconds(5)),
    );
    scene.run(minutes(4));
    assert_eq!((scene.idle("juno"), scene.shown().groups[0].usage.workers), (0, 2));
    scene.run(minutes(25));
    assert_eq!(scene.shown().groups[0].usage.workers, 1);
}

#[test]
fn a_cloud_that_cannot_be_read_keeps_its_workers_and_boots_none() {
    let mut scene = Scene::busy(3, "");
    scene.trouble(cloud(), Trouble::Down);
    scene.run(minutes(2));
    scene.submit("juno", 5);
    scene.run(minutes(60));
    assert_eq!((scene.count(ANY_CALL), scene.shown().workers.len()), (0, 3));
}

#[test]
fn a_worker_that_comes_back_while_its_delete_fails_is_fenced_again() {
    let mut scene = Scene::busy(1, "limit = { workers = 1 }");
    scene.world.faults.deletes_fail = true;
    scene.befall(Mishap::PowerOff);
    scene.run(minutes(6));
    scene.trouble(cloud(), Trouble::Down);
    scene.trouble(Service::Store, Trouble::Down);
    scene.crash();
    scene.run(seconds(10));
    scene.vm(1).state = ServerState::Running;
    scene.world.start_startd(1);
    scene.run(minutes(1));
    scene.mend();
    scene.run(minutes(30));
    assert_eq!(scene.shown().workers[0].worker.phase, Phase::Fenced(Departure::PoweredOff));
}

#[test]
fn the_twin_of_a_repeated_create_is_counted_and_goes_only_without_a_job() {
    let mut scene = Scene::busy(1, "");
    let mark = scene.vm(1).made.clone();
    scene.world.add_server(mark).ailment = Some(Ailment::NeverJoins);
    scene.vm(2).state = ServerState::Running;
    scene.run(minutes(60));
    assert_eq!((scene.count(DELETE), scene.shown().groups[0].usage.workers), (0, 2));
    scene.finish_jobs();
    scene.run(minutes(10));
    assert_eq!(scene.vms(), 0);
}

#[test]
fn no_job_waits_for_a_worker_that_is_past_its_join_deadline() {
    let mut scene = Scene::new("");
    scene.submit("juno", 1);
    scene.run(seconds(10));
    (scene.vm(1).state, scene.pace.minds_deadlines) = (ServerState::Other("PAUSED".into()), true);
    scene.run(minutes(25));
    assert_eq!((scene.idle("juno"), scene.count(DELETE)), (0, 0));
}

#[test]
fn a_schedd_that_loses_its_hook_boots_nothing_until_it_is_back() {
    let mut scene = Scene::busy(1, "");
    scene.world.faults.hook_is_missing = true;
    scene.run(minutes(1));
    scene.submit("juno", 1);
    scene.run(minutes(10));
    assert_eq!(
        (scene.count(ANY_CALL), scene.reasons(), scene.shown().alerts.len()),
        (0, vec![("no_hook".into(), 1)], 1)
    );
    scene.mend();
    scene.run(seconds(30));
    assert_eq!((scene.idle("juno"), scene.shown().alerts.len()), (0, 0));
}

#[test]
fn a_directory_that_fails_or_empties_stops_no_boot() {
    for trouble in [Trouble::Down, Trouble::Blank] {
        let mut scene = Scene::busy(1, "");
        scene.trouble(Service::Directory, trouble);
        scene.run(minutes(10));
        scene.submit("juno", 1);
        scene.run(seconds(30));
        assert_eq!((scene.idle("juno"), scene.shown().alerts.len()), (0, 1));
    }
}
