//! Filed requests, pauses and budgets, over hours of virtual time.

use super::*;

fn file(scene: &mut Scene, cpus: u64, hours: u64) -> FiledId {
    scene.run(seconds(5));
    let ask = Ask::Cpus { cpus, memory_per_cpu: 0 };
    scene.ask(Order::File(Filing::new("juno".into(), ask, minutes(60 * hours)).into(), Role::Manager)).unwrap()
}

pub fn pause(scene: &mut Scene, act: Act) {
    scene.ask(Order::Pause(PauseTarget { acts: vec![act], ..PauseTarget::default() }, None));
}

#[test]
fn a_request_holds_idle_workers_for_its_time_and_jobs_are_not_counted_twice() {
    let mut scene = Scene::new("");
    let id = file(&mut scene, 5, 1);
    scene.submit("juno", 3);
    scene.run(minutes(20));
    scene.crash();
    scene.finish_jobs();
    scene.run(minutes(39));
    assert_eq!((scene.request(&id).state, scene.count(CREATE), scene.vms()), (RequestState::Filled, 5, 5));
    scene.submit("juno", 7);
    scene.run(minutes(1));
    assert_eq!((scene.idle("juno"), scene.vms()), (0, 7));
    scene.finish_jobs();
    scene.run(minutes(10));
    assert_eq!((scene.request(&id).state, scene.vms()), (RequestState::Expired, 0));
}

#[test]
fn a_requests_workers_are_reclaimed_down_to_its_groups_guarantee() {
    let mut scene = Scene::new("limit = { cpus = 4 }|guarantee = { cpus = 1 }\n[group.rival]\npriority = 1");
    let id = file(&mut scene, 4, 5);
    scene.run(minutes(2));
    scene.submit("rival", 9);
    scene.run(minutes(30));
    assert_eq!((scene.request(&id).ready, scene.idle("rival"), scene.count(CREATE)), (1, 6, 7));
}

#[test]
fn a_start_is_expected_only_once_a_boot_has_been_timed() {
    let mut scene = Scene::new("");
    let first = file(&mut scene, 1, 1);
    scene.run(seconds(5));
    assert_eq!(scene.leader().unwrap().why_request(&first).unwrap().expected_start, None);
    scene.run(minutes(1));
    let second = file(&mut scene, 1, 1);
    scene.run(seconds(5));
    let expected = scene.leader().unwrap().why_request(&second).unwrap().expected_start.unwrap();
    scene.run(minutes(1));
    let started = scene.request(&second).request.started.unwrap();
    assert!(started.0.abs_diff(expected.0) <= 5000, "{started} and {expected}");
}

#[test]
fn each_pause_stops_its_act_also_after_a_crash() {
    for act in Act::ALL {
        let mut scene = Scene::busy(2, "limit = { cpus = 2 }|min_runtime = '0s'\n[group.rival]\npriority = 1");
        pause(&mut scene, act);
        scene.crash();
        scene.submit("rival", 1);
        scene.run(minutes(30));
        assert_eq!((scene.count(CREATE), scene.evictions(), scene.count(DELETE)), (0, 0, 0), "{act:?}");
        scene.ask(Order::Resume(PauseTarget::default()));
        scene.run(minutes(3));
        assert_eq!((scene.idle("rival"), scene.evictions()), (0, 1), "{act:?}");
    }
}

#[test]
fn a_pause_at_any_second_of_an_eviction_leaves_no_job_held() {
    for second in 0..20 {
        let mut scene = Scene::busy(2, "limit = { cpus = 2 }|min_runtime = '0s'\n[group.rival]\npriority = 1");
        scene.submit("rival", 1);
        scene.run(seconds(second));
        Act::ALL.into_iter().for_each(|act| pause(&mut scene, act));
        scene.run(minutes(2));
        assert_eq!(scene.held(), 0, "at {second}");
    }
}

#[test]
fn usage_is_counted_and_a_spent_budget_leaves_only_the_guarantee() {
    let mut scene = Scene::new("guarantee = { cpus = 1 }\nbudget = { core_hours = 4, per = 'year' }");
    let id = file(&mut scene, 4, 5);
    scene.submit("juno", 1);
    scene.run(minutes(55));
    assert_eq!(scene.vms(), 4);
    scene.run(minutes(65));
    let status = scene.request(&id);
    assert_eq!((scene.vms(), label(&status.waiting[0].reason)), (1, "over_budget".into()));
    let Spent { held, used, borrowed, .. } = scene.store.spent["juno"];
    assert!(
        [(held, 5.0), (used, 2.0), (borrowed, 3.0)].iter().all(|(is, about)| (is - about).abs() < 0.2),
        "{held} {used} {borrowed}"
    );
}

#[test]
fn a_delete_that_was_ordered_stands_though_the_worker_was_being_taken_back() {
    let mut scene = Scene::busy(1, "limit = { cpus = 1 }|preemption = 'fence'\n[group.rival]\npriority = 1");
    scene.submit("rival", 1);
    scene.run(minutes(1));
    scene.remove_idle("rival");
    scene.world.faults.held_up = Some(UNFENCE);
    scene.run(minutes(2));
    let name = scene.vm(1).made.name.clone();
    scene.ask(Order::Delete(name));
    scene.mend();
    scene.run(minutes(2));
    assert_eq!((scene.count(UNFENCE), scene.evictions(), scene.count(DELETE)), (1, 1, 1));
}
