//! Workers come and go under running jobs, and no job notices.

use std::collections::BTreeSet;

use updraft::model::{Departure, Phase};

use crate::harness::*;

fn phase_of(world: &World, name: &str) -> Option<Phase> {
    world.status().workers.iter().find(|status| *status.worker.name == *name).map(|status| status.worker.phase)
}

#[test]
fn max_lifetime_retires_a_busy_worker_without_evicting_and_the_floor_is_kept() {
    let group = format!("[group.juno]\nmembers = ['{ALICE}']\nmin_workers = 1\nidle_grace = '0s'\n");
    let mut world = World::new(&format!("{}{group}", local_site(SMALL, 4)), "");
    world.serve();
    let old = wait_for("the warm worker", || world.ready_workers().pop());
    // This job asks to be evicted at once by a drain.
    world.submit_gated(ALICE, "max_job_retirement_time = 0\nqueue");
    wait_until("the job to run", || world.running() == [old.clone()]);
    assert_eq!(world.boots(), 1);
    let idle_check = ["-graceful", "-check", updraft::pool::drain::IDLE, &format!("slot1@{old}.updraft.internal")];
    assert!(all_text(&attempt(world.command("condor_drain").args(idle_check), "")).contains("error code 10003"));

    world.kill();
    world.configure(&format!("{}{group}max_lifetime = '15s'\n", local_site(SMALL, 4)));
    world.serve();
    wait_until("the drain", || {
        world
            .condor("condor_status", &["-af", "Name", "Activity"])
            .contains(&format!("{old}.updraft.internal Retiring"))
    });
    wait_until("a successor", || world.ready_workers().iter().any(|worker| *worker != old));
    world.kill();
    world.serve();
    assert_eq!(phase_of(&world, &old), Some(Phase::Fenced(Departure::Lifetime)));
    assert_eq!(world.running(), [old.as_str()]);

    world.open_gate();
    world.completed(1);
    wait_until("the old worker to go", || phase_of(&world, &old).is_none());
}

#[test]
fn under_constant_scale_in_and_retirement_no_job_runs_twice() {
    let config = format!("{}[defaults]\nidle_grace = '0s'\nmax_lifetime = '1s'\n{GROUPS}", local_site(SMALL, 6));
    let mut world = World::new(&config, "");
    world.serve();
    world.submit(ALICE, "executable = /bin/sleep\narguments = 0.$(ProcId)\nqueue 40");
    world.submit(BOB, "executable = /bin/sleep\narguments = 1.$(ProcId)\nqueue 20");
    let workers: BTreeSet<_> = world.completed(60).into_iter().map(|(_, worker)| worker).collect();
    assert!(workers.len() > 3, "workers were replaced on the way: {workers:?}");
    world.wait_until_empty();
    assert_eq!(world.status().failures, []);
}

#[test]
fn after_a_change_old_workers_retire_only_once_a_canary_has_joined() {
    let config = |keys: &str| {
        format!("{}join_timeout = '8s'\n[group.juno]\nmembers = ['{ALICE}']\n{keys}\n", local_site(SMALL, 20))
    };
    // The short timeout is for the broken canary alone.
    let patient = |keys: &str| config(keys).replace("'8s'", "'5m'");
    let mut world = World::new(&patient("attributes = { Release = 1 }"), "");
    world.serve();
    world.submit_gated(ALICE, "request_cpus = 2\nqueue");
    let old = wait_for("the job to run", || world.running().pop());

    world.kill();
    world.configure(&config("ready_check = 'false'"));
    world.serve();
    let failure = wait_for("the canary to fail", || world.status().failures.pop());
    assert!(matches!(failure.cause, Departure::NeverReady | Departure::NeverJoined), "{failure}");
    assert_eq!(phase_of(&world, &old), Some(Phase::Ready));

    world.kill();
    world.configure(&patient("attributes = { Release = 2 }"));
    world.serve();
    wait_until("the old worker's fence", || phase_of(&world, &old) == Some(Phase::Fenced(Departure::Outdated)));
    world.submit(ALICE, "requirements = TARGET.Release == 2\nqueue");
    assert_ne!(world.completed(1)[0].1, old);
    world.open_gate();
    world.completed(2);
    wait_until("the old worker to go", || phase_of(&world, &old).is_none());
}

#[test]
fn at_a_full_site_a_large_job_and_another_group_get_their_turn_despite_an_endless_backlog() {
    let flavors = format!("{SMALL}, {{ name = 'large', cpus = 4, memory = '9G' }}");
    let mut world = World::new(&format!("{}{GROUPS}", local_site(&flavors, 4)), "");
    world.serve();
    world.submit(ALICE, "executable = /bin/sleep\narguments = 4\nrequest_memory = 2G\nmax_idle = 10\nqueue 10000");
    wait_until("the site to fill", || world.ready_workers().len() == 2);
    world.submit(BOB, "request_cpus = 4\nqueue");
    let history = |constraint| world.condor("condor_history", &["-constraint", constraint, "-af", "JobStatus"]);
    wait_until("the large job", || history("RequestCpus == 4") == "4\n");
    wait_until("the backlog to move again", || world.running().iter().any(|worker| worker.contains("juno")));
    assert_eq!(history("NumJobStarts != 1"), "");
}

#[test]
fn a_guest_uses_free_room_and_a_worker_left_with_only_guests_is_fenced() {
    let groups = format!("{GROUPS}runs_on = ['dyw', 'juno']\nlimit = {{ workers = 0 }}\n");
    let mut world = World::new(&format!("{}[defaults]\nidle_grace = '1s'\n{groups}", local_site(SMALL, 8)), "");
    world.serve();
    world.submit_gated(ALICE, "queue");
    let worker = wait_for("the owner's job", || world.running().pop());
    world.submit_gated(BOB, "queue");
    wait_until("the guest", || world.running().len() == 2);
    world.condor("condor_rm", &[ALICE]);
    wait_until("the fence", || phase_of(&world, &worker) == Some(Phase::Fenced(Departure::OnlyGuests)));
    world.open_gate();
    assert_eq!(world.completed(1), [("dyw".to_owned(), worker)]);
    world.wait_until_empty();
}
