//! What went wrong for other brokers' users: leaks and ghosts. Cases 10 and 11 are in `tests/e2e`.

use super::*;

#[test]
fn case_08_a_crash_or_a_lost_reply_during_a_create_makes_exactly_one_server() {
    for is_crash in [true, false] {
        let mut scene = Scene::new("");
        scene.world.faults.held_up = Some(CREATE);
        if !is_crash {
            scene.trouble(cloud(), Trouble::LosesReplies);
        }
        scene.submit("juno", 1);
        scene.run(seconds(5));
        if is_crash {
            scene.crash();
        }
        scene.mend();
        scene.run(minutes(30));
        assert_eq!((scene.count(CREATE), scene.vms(), scene.shown().workers[0].worker.phase), (1, 1, Phase::Ready));
    }
}

#[test]
fn case_09_a_vm_whose_htcondor_has_exited_goes_after_its_grace() {
    let mut scene = Scene::busy(50, "");
    let vm = scene.host(0);
    scene.finish_first(1);
    scene.vm(vm).startd = None;
    scene.pace.step = seconds(10);
    scene.run(minutes(30));
    assert_eq!(scene.vms(), 50);
    scene.run(minutes(15));
    assert_eq!((scene.vms(), scene.world.vms.contains_key(&vm)), (49, false));
}

#[test]
fn case_12_servers_in_error_fill_no_warm_pool() {
    let mut scene = Scene::new("min_workers = 2");
    scene.boots(Ailment::FailsToSpawn);
    scene.run(seconds(15));
    let faults: Vec<_> = scene.shown().failures.into_iter().filter_map(|failure| failure.fault).collect();
    assert_eq!((faults.len(), faults[0].contains("retries"), scene.count(CREATE)), (2, true, 2));
    scene.mend();
    scene.run(minutes(2));
    assert_eq!(Vec::from_iter(scene.shown().workers.iter().map(|it| it.worker.phase)), [Phase::Ready; 2]);
}
