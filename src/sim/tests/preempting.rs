//! Taking room back, over hours of virtual time.

use super::*;

#[test]
fn a_crash_at_any_second_of_an_eviction_leaves_no_job_held_and_evicts_no_other() {
    for second in 0..40 {
        let mut scene = Scene::full("min_runtime = '0s'", "guarantee = { cpus = 2 }");
        scene.submit("rival", 2);
        scene.run(seconds(second));
        scene.crash();
        scene.run(minutes(2));
        let seen = (scene.idle("rival"), scene.idle("juno"), scene.evictions(), scene.held(), scene.vms());
        assert_eq!((seen, scene.outcomes().concat()), ((0, 2, 2, 0, 4), "waiting".repeat(2)), "at {second}");
    }
}

#[test]
fn fences_stay_up_while_their_claimant_cannot_boot() {
    let mut scene = Scene::full("preemption = 'fence'", "priority = 1");
    scene.submit("rival", 4);
    scene.run(minutes(1));
    scene.trouble(cloud(), Trouble::Down);
    scene.run(minutes(10));
    assert_eq!((scene.count(FENCE), scene.count(UNFENCE)), (4, 0));
}

#[test]
fn a_job_that_ignores_sigterm_is_killed_at_the_deadline_and_released() {
    let keys = "limit = { cpus = 4 }|min_runtime = '0s'\n[group.rival]\npriority = 1";
    let mut scene = Scene::new(keys).filled(&quirky(Quirk::IgnoresSigterm), 4);
    scene.submit("rival", 1);
    scene.run(minutes(9));
    assert_eq!((scene.world.tally.kills, scene.held()), (0, 1));
    scene.run(minutes(3));
    assert_eq!((scene.world.tally.kills, scene.evictions(), scene.idle("juno"), scene.idle("rival")), (1, 1, 1, 0));
}

#[test]
fn evictions_keep_to_their_budget() {
    let mut scene = Scene::full("min_runtime = '0s'", "priority = 1\n[sharing]\neviction_budget = 2");
    scene.submit("rival", 4);
    scene.run(minutes(9));
    assert_eq!((scene.evictions(), scene.fenced()), (2, 2));
    scene.run(minutes(3));
    assert_eq!((scene.evictions(), scene.idle("rival")), (4, 0));
}

#[test]
fn a_job_at_its_cap_of_evictions_yields_only_to_a_guarantee() {
    for (rival, holds) in [("priority = 1", 8), ("guarantee = { cpus = 4 }", 12)] {
        let mut scene = Scene::full("min_runtime = '0s'\nmax_evictions = 2", rival);
        for _ in 0..3 {
            scene.submit("rival", 4);
            scene.run(minutes(3));
            scene.remove_idle("rival");
            scene.world.finish_jobs(|_, spec| &*spec.group == "rival");
            scene.run(minutes(3));
        }
        assert_eq!(scene.evictions(), holds, "{rival}");
    }
}

#[test]
fn settings_that_spare_a_job_leave_it_to_finish() {
    let cases = [
        ("preemption = 'fence'", 1),
        ("restartable = false", 1),
        ("max_work_lost = '1m'", 1),
        ("preemption = 'report'", 0),
    ];
    for (keys, fences) in cases {
        let mut scene = Scene::full(&format!("min_runtime = '0s'\n{keys}"), "priority = 1");
        scene.submit("rival", 1);
        scene.run(minutes(30));
        assert_eq!(
            (scene.count(FENCE), scene.shown().would_take.len(), scene.evictions()),
            (fences, 1 - fences, 0),
            "{keys}"
        );
        scene.finish_jobs();
        scene.run(minutes(1));
        assert_eq!(scene.idle("rival"), 0);
    }
}

#[test]
fn equal_groups_with_endless_backlogs_become_even_without_an_eviction() {
    let mut scene = Scene::full("min_runtime = '0s'", "");
    scene.submit("juno", 1000);
    scene.submit("rival", 1000);
    for _ in 0..20 {
        scene.run(minutes(3));
        scene.finish_jobs();
    }
    let usage: Vec<_> = scene.shown().groups.iter().map(|group| (group.usage.cpus, group.entitlement.cpus)).collect();
    assert_eq!((usage, scene.count(CREATE), scene.evictions()), (vec![(2, 2); 2], 2, 0));
}

#[test]
fn a_cloud_with_no_host_left_is_shared_as_if_that_were_its_limit() {
    let mut scene = Scene::busy(4, "min_runtime = '0s'\n[group.rival]\npriority = 1");
    let hosts = |scene: &mut Scene, cpus| scene.world.setup.sites.values_mut().for_each(|site| site.host_cpus = cpus);
    hosts(&mut scene, 4);
    scene.submit("rival", 1);
    scene.run(minutes(2));
    hosts(&mut scene, 5);
    assert_eq!((scene.idle("rival"), scene.evictions(), scene.vms()), (0, 1, 4));
    scene.run(minutes(5));
    assert_eq!((scene.idle("juno"), scene.vms()), (0, 5));
}

#[test]
fn a_new_worker_is_not_given_back_while_its_job_is_counted_on_room_that_was_just_claimed() {
    let mut scene = Scene::full("min_runtime = '0s'", "priority = 1");
    scene.submit("rival", 2);
    (scene.world.faults.starts_per_cycle, scene.world.setup.cycle) = (Some(1), seconds(7));
    scene.run(minutes(5));
    assert_eq!((scene.idle("rival"), scene.evictions(), scene.count(CREATE)), (0, 2, 2));
}

#[test]
fn a_job_that_slips_onto_an_evicted_worker_has_the_rights_of_any_other() {
    let mut scene = Scene::busy(1, "limit = { cpus = 1 }|min_runtime = '30m'\n[group.rival]\npriority = 1");
    scene.run(minutes(30));
    scene.world.faults.held_up =
        Some(|action| matches!(action, Action::Call(_, Call::Fence { only_if_idle: true, .. })));
    scene.submit("rival", 1);
    scene.run(seconds(30));
    let name = scene.vm(1).made.name.clone();
    scene.world.perform(Action::Call(name, Call::Unfence(DrainId(1))));
    scene.run(seconds(5));
    scene.mend();
    scene.run(minutes(25));
    assert_eq!((scene.world.jobs.all[0].starts, scene.world.tally.kills, scene.evictions()), (2, 0, 1));
    scene.run(minutes(15));
    assert_eq!((scene.idle("rival"), scene.evictions()), (0, 2));
}
