//! What went wrong for other brokers' users: misreading demand. Case 30 is with the metrics.

use super::*;

fn with_memory(memory: u64) -> JobSpec {
    JobSpec { shape: Resources { memory, ..job("").shape }, ..job("juno") }
}

#[test]
fn case_21_free_cores_that_no_job_can_use_count_as_nothing() {
    let mut scene = Scene::new("flavors = ['c8']|").filled(&with_memory(5632), 10);
    scene.submit_as(&with_memory(5632), 100, FOR_EVER);
    scene.run(minutes(2));
    assert_eq!((scene.vms(), scene.idle("juno")), (55, 0));
}

#[test]
fn case_22_a_flavor_that_is_slightly_too_small_wastes_one_boot_at_most() {
    let mut scene = Scene::new("flavors = ['c8']|");
    scene.submit_as(&with_memory(16_000), 20, FOR_EVER);
    scene.run(minutes(120));
    assert_eq!((scene.count(CREATE), scene.vms(), scene.reasons()), (1, 0, vec![("too_large".into(), 20)]));

    let mut scene = Scene::new("flavors = ['c8', 'c16']|");
    scene.submit_as(&with_memory(16_000), 1, FOR_EVER);
    scene.run(minutes(5));
    assert_eq!((scene.count(CREATE), scene.idle("juno")), (1, 0));
}

#[test]
fn case_23_jobs_that_something_else_blocks_boot_nothing_and_say_what() {
    let mut scene = Scene::new("");
    scene.submit_as(&quirky(Quirk::Licensed), 500, FOR_EVER);
    scene.submit_as(&quirky(Quirk::NeedsOtherOs), 500, FOR_EVER);
    scene.run(minutes(60));
    assert_eq!(
        (scene.count(CREATE), scene.reasons()),
        (2, vec![("concurrency_limit".into(), 498), ("requirements".into(), 500)])
    );
}

#[test]
fn case_24_demand_that_returns_cancels_the_drains_and_boots_nothing() {
    let mut scene = Scene::new(
        "flavors = ['c2']|idle_grace = '10m'\nmin_workers = 0\n[group.guest]\nruns_on = ['guest', 'juno']\nlimit = { workers = 0 }",
    );
    scene = scene.filled(&job("juno"), 10);
    scene.submit("guest", 5);
    let firsts: Vec<_> = scene.world.vms.values().map(|vm| vm.startd.as_ref().unwrap().slots[&1].0).collect();
    scene.world.finish_jobs(|job, _| firsts.contains(&job));
    scene.run(seconds(10));
    scene.world.finish_jobs(|_, spec| &*spec.group == "juno");
    scene.run(minutes(11));
    assert_eq!(scene.fenced(), 5);
    scene.submit("juno", 5);
    scene.run(minutes(1));
    assert_eq!((scene.idle("juno"), scene.count(UNFENCE), scene.count(CREATE), scene.count(DELETE)), (0, 5, 0, 0));
}

#[test]
fn a_first_call_that_outlasts_a_shortened_cycle_is_not_held_against_other_jobs() {
    let mut scene = Scene::with("idle_grace = '1h'", |setup| setup.cycle = minutes(3));
    scene.submit_as(&with_memory(1000), 1, FOR_EVER);
    scene.run(seconds(10));
    scene.remove_idle("juno");
    scene.world.setup.cycle = seconds(3);
    scene.submit("juno", 1);
    scene.run(minutes(5));
    assert_eq!(scene.reasons(), [("free_room".into(), 1)]);
    scene.run(minutes(2));
    assert_eq!((scene.idle("juno"), scene.count(CREATE)), (0, 1));
}
