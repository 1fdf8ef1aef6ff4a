//! The brakes that no field failure has a case for.

use super::*;

#[test]
fn a_flavor_that_fails_for_several_groups_gets_one_probe_for_all() {
    let groups = ["a", "b", "c", "d", "e", "f"];
    let mut scene = Scene::new(&groups.map(|group| format!("[group.{group}]\n")).concat());
    scene.boots(Ailment::FailsToSpawn);
    groups.iter().for_each(|group| scene.submit(group, 1));
    scene.run(minutes(60));
    assert!(scene.count(CREATE) <= 6 + 10, "{}", scene.count(CREATE));
    scene.mend();
    scene.run(minutes(25));
    assert_eq!(scene.world.jobs.placed.len(), 6);
}

#[test]
fn flavors_that_stay_broken_do_not_starve_one_that_works() {
    let mut scene = Scene::new("flavors = ['c1', 'c2', 'c4', 'c8']|[group.a]\n[group.b]\n[group.c]");
    scene.world.faults.new_servers =
        ["c2", "c4", "c8"].map(|flavor| (Some(flavor.into()), Ailment::FailsToSpawn)).into();
    for (group, cpus) in [("a", 2), ("b", 4), ("c", 8)] {
        scene.submit_as(&JobSpec { shape: Resources { cpus, ..job("").shape }, ..job(group) }, 1, FOR_EVER);
    }
    scene.run(minutes(60));
    scene.submit("juno", 1);
    scene.run(minutes(25));
    assert_eq!(scene.idle("juno"), 0);
}

#[test]
fn a_stray_with_our_tag_is_reported_counted_and_swept_and_an_untagged_server_is_left() {
    let mut scene = Scene::new("");
    for is_tagged in [true, false] {
        scene.befall(Mishap::Intruder { site: "main".into(), cpus: 2, is_tagged });
    }
    scene.run(minutes(10));
    assert_eq!((scene.shown().alerts.len(), scene.shown().sites[0].usage.cpus, scene.vms()), (1, 2, 2));
    scene.run(minutes(20));
    assert_eq!((scene.shown().failures[0].cause, scene.vms(), scene.unrest()), (Departure::Stray, 1, None));
}

#[test]
fn a_worker_whose_mark_and_record_are_both_lost_keeps_its_job() {
    for is_renamed in [false, true] {
        let mut scene = Scene::busy(1, "");
        let Mark { name, offer, size, created, .. } = scene.vm(1).made.clone();
        scene.vm(1).mark =
            Some(Mark::of_stray(if is_renamed { "stray-1".into() } else { name }, offer.site, size, created));
        scene.befall(Mishap::Restore(Default::default()));
        scene.run(minutes(120));
        assert_eq!((scene.count(DELETE), scene.world.jobs.all[0].starts), (0, 1));
    }
}

#[test]
fn workers_that_all_reach_their_lifetime_together_are_fenced_a_few_at_a_time() {
    let mut scene = Scene::busy(60, "max_lifetime = '10m'");
    scene.pace.may_rest = false;
    scene.run(minutes(8) + seconds(50));
    assert_eq!(scene.fenced(), 25);
    scene.run(minutes(3));
    assert_eq!(scene.fenced(), 60);
}

#[test]
fn a_collector_that_forgets_everything_costs_no_idle_worker_either() {
    for count in [2, 20] {
        let mut scene = Scene::busy(count, &format!("min_workers = {count}"));
        scene.finish_first(count / 2);
        scene.trouble(Service::Collector, Trouble::Blank);
        scene.run(minutes(180));
        scene.mend();
        scene.run(minutes(5));
        assert_eq!(scene.count(ANY_CALL), 0);
    }
}

#[test]
fn a_worker_that_was_once_found_without_a_job_gets_the_whole_doubt_again() {
    let mut scene = Scene::new("join_timeout = '4m'|min_workers = 1");
    scene.pace.may_rest = false;
    scene.run(minutes(5));
    let fall_silent = |scene: &mut Scene| {
        scene.vm(1).ailment = Some(Ailment::Mute);
        scene.befall(Mishap::CollectorRestart(seconds(0)));
        scene.run(minutes(5));
        scene.vm(1).ailment = None;
    };
    fall_silent(&mut scene);
    scene.submit("juno", 1);
    scene.run(minutes(1));
    scene.trouble(schedd(), Trouble::Blank);
    fall_silent(&mut scene);
    assert_eq!((scene.count(DELETE), scene.host(0)), (0, 1));
}

#[test]
fn a_silent_worker_goes_only_when_every_schedd_keeps_saying_that_it_has_no_job() {
    let mut scene = Scene::busy(5, "");
    for vm in [scene.host(0), scene.host(1)] {
        scene.vm(vm).ailment = Some(Ailment::Mute);
    }
    scene.finish_first(1);
    scene.trouble(schedd(), Trouble::Down);
    scene.run(minutes(50));
    scene.trouble(schedd(), Trouble::Blank);
    scene.run(minutes(2));
    assert_eq!(scene.count(DELETE), 0);
    scene.mend();
    scene.run(minutes(40));
    assert_eq!((scene.vms(), scene.shown().failures[0].cause), (4, Departure::Lost));
}
