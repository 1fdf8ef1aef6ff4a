//! What went wrong for other brokers' users: preemption.

use super::*;

const CONTESTED: &str = "limit = { cpus = 2 }|min_runtime = '0s'\n[group.rival]\npriority = 1";

#[test]
fn case_25_jobs_that_a_hold_would_remove_are_vacated_and_a_users_own_hold_stays() {
    for second in 0..12 {
        let mut scene = Scene::new(CONTESTED).filled(&quirky(Quirk::RemovedIfHeld), 1).filled(&job("juno"), 1);
        scene.submit("juno", 1);
        scene.world.jobs.set(2, |job| job.status = PoolJobStatus::Held { by_us: false });
        scene.submit("rival", 2);
        scene.run(seconds(second));
        scene.crash();
        scene.run(minutes(2));
        let states = Vec::from_iter(scene.world.jobs.all.iter().take(3).map(|job| job.status));
        assert_eq!(
            (&states[..], scene.idle("rival")),
            (&[PoolJobStatus::Idle, PoolJobStatus::Idle, PoolJobStatus::Held { by_us: false }][..], 0),
            "at {second}"
        );
    }
}

#[test]
fn case_26_a_victim_that_may_not_start_twice_is_counted_as_lost() {
    let mut scene = Scene::new(CONTESTED).filled(&quirky(Quirk::RemovedIfRestarted), 2);
    scene.submit("rival", 1);
    scene.run(minutes(2));
    assert_eq!(scene.outcomes(), ["removed"]);
}

#[test]
fn case_27_the_victim_does_not_take_the_freed_room_back_however_slow_the_delete() {
    let mut scene = Scene::full("min_runtime = '0s'", "priority = 1");
    scene.submit("juno", 100);
    scene.submit("rival", 1);
    scene.world.faults.deletes_fail = true;
    scene.run(minutes(8));
    scene.mend();
    scene.run(minutes(60));
    assert_eq!((scene.idle("rival"), scene.evictions(), scene.count(CREATE), scene.count(DELETE) > 1), (0, 1, 1, true));
    assert_eq!(scene.outcomes(), ["waiting"]);
    scene.finish_jobs();
    scene.run(minutes(1));
    assert_eq!(scene.outcomes(), ["rematched"]);
}

#[test]
fn case_28_one_idle_worker_is_taken_and_no_job_is_evicted() {
    let whole = |group| JobSpec { shape: Resources { cpus: 8, ..job("").shape }, ..job(group) };
    let keys =
        "flavors = ['c8']\nlimit = { cpus = 400 }|min_runtime = '0s'\nidle_grace = '5h'\n[group.rival]\npriority = 1";
    let mut scene = Scene::new(keys).filled(&whole("juno"), 50);
    scene.finish_first(1);
    scene.submit_as(&whole("rival"), 1, FOR_EVER);
    scene.run(minutes(60));
    assert_eq!((scene.idle("rival"), scene.evictions(), scene.count(FENCE), scene.count(DELETE)), (0, 0, 1, 1));
}

#[test]
fn case_29_demand_that_comes_and_goes_evicts_no_job_before_its_min_runtime() {
    let mut scene = Scene::full("min_runtime = '30m'", "guarantee = { cpus = 4 }");
    for flip in 0..12 {
        if flip % 2 == 0 {
            scene.submit("rival", 4)
        } else {
            scene.remove_idle("rival")
        }
        scene.run(minutes(5));
        assert!(flip > 4 || scene.fenced() == scene.idle("rival"), "the fence follows the demand");
    }
    assert!(scene.evictions() == 4 && scene.world.tally.evictions.iter().all(|&(_, ran)| ran >= minutes(30)));
}
