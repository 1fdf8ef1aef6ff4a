//! Owners get their capacity back, and no job is lost.

use std::fs;

use updraft::model::{Departure, Phase, label};

use crate::harness::{nova::Nova, *};

const RIVALS: &str = "[defaults]\nmin_runtime = '0s'\nidle_grace = '1s'\n[group.juno]\nmembers = ['updraft-alice']\n\
                      [group.dyw]\nmembers = ['@updraft-dyw']\npriority = 10\n";

/// Serves with tools that kill the broker once at each of these points: `before-TOOL` or `after-TOOL`.
fn serve_with_crashes(world: &mut World, points: &[&str]) {
    let (bin, real) = (world.path("bin"), lab_variable("PATH"));
    fs::create_dir_all(bin.join("due")).unwrap();
    for point in points {
        let tool = point.split_once('-').unwrap().1;
        let crash = |when| format!("rm {}/due/{when}-{tool} 2>/dev/null && kill -KILL $PPID && exit 1", bin.display());
        let script = format!(
            "#!/bin/sh\n{}\nPATH={real} {tool} \"$@\"\nstatus=$?\n{}\nexit $status\n",
            crash("before"),
            crash("after")
        );
        succeed(world.command("install").arg("/dev/stdin").arg(bin.join(tool)), &script);
        fs::write(bin.join("due").join(point), "").unwrap();
    }
    revive(world);
}

fn revive(world: &mut World) {
    if world.has_died() {
        let mut serve = world.updraft(&["serve"]);
        serve.env("PATH", format!("{}:{}", world.path("bin").display(), lab_variable("PATH")));
        world.start(serve);
    }
}

/// Restarts the broker after each crash, until `holds` and every crash has happened.
#[track_caller]
fn outlast_crashes(world: &mut World, what: &str, holds: impl Fn(&World) -> bool) {
    wait_until(what, || {
        let is_over = fs::read_dir(world.path("bin/due")).unwrap().count() == 0 && holds(world) && !world.has_died();
        revive(world);
        is_over
    });
    world.kill();
    revive(world);
}

fn running_of(world: &World, user: &str) -> usize {
    world.jobs(user, "JobStatus").iter().filter(|status| *status == "2").count()
}

fn evictions(world: &World) -> Vec<String> {
    let mut all: Vec<_> = world
        .status()
        .evictions
        .iter()
        .map(|it| format!("{} {} {}", it.job.id, label(&it.method), label(&it.state)))
        .collect();
    all.sort();
    all
}

fn a_full_cloud_is_taken_back(crashes: &[&str]) {
    let mut world = World::new(&format!("{}{RIVALS}", nova::site("'c2'", "limit = { cpus = 4 }")), "");
    let home = world.path("home").join(ALICE);
    let note = |what: &str| format!("echo {what} >>{}", home.join("starts").display());
    let saving = world.gated(&format!(
        "if [ -e state ]; then {}; else {}; touch state; exit 85; fi; ",
        note("resumed"),
        note("fresh")
    ));
    world.submit(ALICE, &format!("{saving}\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = state\nqueue"));
    let trapping = world.gated(&format!("[ -e last ] && {}; trap \"\"touch last; exit 1\"\" TERM; ", note("kept")));
    world.submit(ALICE, &format!("{trapping}\nwhen_to_transfer_output = ON_EXIT_OR_EVICT\nqueue"));
    world.submit_gated(ALICE, "periodic_remove = JobStatus == 5\nqueue");
    world.submit(ALICE, "queue");
    // The owner's hold is as like ours as an owner can make it.
    let reason = format!("updraft {}: making room", world.name);
    succeed(world.as_user(ALICE, "condor_hold").args(["-reason", &reason, "-subcode", "4242", "4"]), "");
    fs::write(home.join("node.sub"), description(&format!("{}\nqueue", world.gated("")))).unwrap();
    fs::write(home.join("one.dag"), "JOB A node.sub\n").unwrap();
    succeed(world.as_user(ALICE, "condor_submit_dag").arg("one.dag"), "");
    serve_with_crashes(&mut world, crashes);
    world.wait_until_on_slots(4);
    let starts = || fs::read_to_string(home.join("starts")).unwrap_or_default();
    wait_until("the checkpoint", || starts() == "fresh\nresumed\n");

    world.submit_gated(BOB, "request_cpus = 2\nqueue 2");
    let is_deleting = |world: &World| world.log().contains("deleting");
    wait_until("the first delete", || {
        revive(&mut world);
        is_deleting(&world)
    });
    if !crashes.is_empty() {
        world.kill();
    }
    outlast_crashes(&mut world, "dyw to have the cloud", |world| running_of(world, BOB) == 2);
    wait_until("the records", || {
        evictions(&world) == ["1.0 hold waiting", "2.0 hold waiting", "3.0 vacate waiting", "6.0 vacate waiting"]
    });
    wait_until("the displaced jobs to be idle", || world.jobs(ALICE, "JobStatus") == ["1", "1", "1", "5", "2", "1"]);
    wait_until("the shares", || {
        world
            .status()
            .groups
            .iter()
            .map(|it| (it.entitlement.cpus, it.borrowed.cpus, it.waiting))
            .eq([(4, 4, 0), (0, 0, 4)])
    });
    assert_says(
        &succeed(&mut world.updraft(&["status"]), ""),
        &["ENTITLEMENT", "dyw's higher priority", "waiting to run again"],
    );

    world.open_gate();
    let expected = ["1.0 1 0", "2.0 1 0", "3.0 0 0", "5.0 0 0", "6.0 0 0", "7.0 0 0", "7.1 0 0"];
    assert_eq!(world.history(7, "NumHolds?:0 ExitCode"), expected);
    let mut starts: Vec<_> = starts().lines().map(str::to_owned).collect();
    starts.sort();
    assert_eq!(starts, ["fresh", "kept", "resumed", "resumed"]);
    world.wait_until_empty();
    wait_until("each to be followed to its next start", || {
        evictions(&world).iter().all(|it| it.ends_with("rematched"))
    });
    assert_eq!(world.jobs(ALICE, "ClusterId JobStatus"), ["4 5"]);
    assert_eq!((world.boots(), Nova::sign_in("cloud-a").servers_of(&world.name).len()), (6, 0));
    assert_says(
        &world.get("/metrics"),
        &["updraft_rematch_seconds_count{group=\"juno\"} 4\n", "updraft_group_entitlement{"],
    );
}

#[test]
fn a_higher_priority_gets_a_full_cloud_and_every_displaced_job_completes() {
    a_full_cloud_is_taken_back(&[]);
}

#[test]
fn a_full_cloud_is_taken_back_with_the_broker_killed_after_each_step() {
    let points = [
        "after-condor_drain",
        "before-condor_hold",
        "after-condor_hold",
        "after-condor_vacate_job",
        "before-condor_release",
        "after-condor_release",
    ];
    a_full_cloud_is_taken_back(&points);
}

fn guests_make_way(crashes: &[&str]) {
    let policy = format!(
        "[defaults]\nmin_runtime = '0s'\n[group.juno]\nmembers = ['{ALICE}']\nmachines = ['pm']\nguests_make_way = true\n\
         [group.dyw]\nmembers = ['{BOB}']\nruns_on = ['dyw', 'juno']\n"
    );
    let mut world = World::new(&policy, "");
    world.machine(
        "pm",
        7,
        &format!("ALLOW_WRITE = daemon@lab\ninclude : {}", world.path("hook/machine.conf").display()),
    );
    world.submit_gated(ALICE, "queue");
    world.wait_until_on_slots(1);
    world.submit_gated(BOB, "queue 9");
    world.wait_until_on_slots(7);
    serve_with_crashes(&mut world, crashes);

    world.submit_gated(ALICE, "request_cpus = 4\nqueue");
    outlast_crashes(&mut world, "the owner's job", |world| running_of(world, ALICE) == 2);
    wait_until("the records", || evictions(&world).iter().filter(|it| it.ends_with("hold waiting")).count() == 4);
    // By the slots, since 23.9 shows a job as running for a while after a machine has refused it.
    let busy = || world.condor("condor_status", &["-constraint", "Activity == \"Busy\"", "-af", "RemoteOwner"]);
    wait_until("the slots' ads", || busy().matches(ALICE).count() == 2 && busy().matches(BOB).count() == 2);
    assert_eq!(evictions(&world).len(), 4);
    world.open_gate();
    let history = world.history(11, "NumHolds?:0");
    assert_eq!(history.iter().filter(|row| row.starts_with("2.") && row.ends_with(" 1")).count(), 4, "{history:?}");
    assert_eq!(history.iter().filter(|row| row.ends_with(" 0")).count(), 7, "{history:?}");
}

#[test]
fn on_a_physical_machine_only_as_many_guests_make_way_as_the_owner_needs() {
    guests_make_way(&[]);
}

#[test]
fn guests_make_way_with_the_broker_killed_after_each_step() {
    guests_make_way(&[
        "after-condor_update_machine_ad",
        "before-condor_hold",
        "after-condor_hold",
        "before-condor_release",
        "after-condor_release",
    ]);
}

#[test]
fn nothing_in_a_submit_file_escapes_and_a_job_that_a_policy_removes_is_counted_as_lost() {
    let site = local_site("{ name = 'f', cpus = 4, memory = '4G' }", 4);
    // On a busy machine, the ads of slots that have gone stay for some seconds.
    let mut world = World::new(&format!("[sharing]\neviction_grace = '25s'\n{site}{RIVALS}"), "");
    let deaf = world.gated("trap \"\"\"\" TERM; ");
    world.submit(ALICE, &format!("{deaf}\njob_max_vacate_time = 99999\nmax_job_retirement_time = 99999\nqueue"));
    world.submit_gated(
        ALICE,
        "+TransferringOutput = true\n+TransferOutQueued = 9999999999\n+JobCurrentStartDate = 9999999999\nqueue",
    );
    world.submit_gated(ALICE, "periodic_remove = JobRunCount > 0 && JobStatus == 1\nqueue");
    world.submit_gated(ALICE, "queue");
    world.serve();
    world.wait_until_on_slots(4);
    succeed(world.as_user(ALICE, "condor_qedit").args(["4", "RemoteHost", "\"elsewhere\""]), "");

    world.submit_gated(BOB, "queue");
    wait_until("dyw's job", || running_of(&world, BOB) == 1);
    wait_until("the records", || {
        evictions(&world) == ["1.0 hold waiting", "2.0 hold waiting", "3.0 vacate removed", "4.0 hold waiting"]
    });
    assert_eq!(world.log().matches("killing a job").count(), 2);
    let metrics =
        ["updraft_evictions_total{ground=\"priority\",group=\"juno\"} 4\n", "{group=\"juno\",outcome=\"removed\"} 1\n"];
    assert_says(&world.get("/metrics"), &metrics);
    world.open_gate();
    world.history(4, "ExitCode");
}

#[test]
fn output_on_its_way_is_not_touched_and_a_schedds_own_removal_policy_means_vacate() {
    let removal = "SYSTEM_PERIODIC_REMOVE_NAMES = Held\nSYSTEM_PERIODIC_REMOVE_Held = JobStatus == 5\n";
    let mut world = World::new(&format!("{}{RIVALS}", local_site(SMALL, 2)), removal);
    // A transfer into a pipe lasts until somebody reads it.
    let pipe = world.path("home").join(ALICE).join("result");
    succeed(world.as_user(ALICE, "mkfifo").arg(&pipe), "");
    world.submit(ALICE, "executable = /bin/cp\narguments = /etc/passwd result\ntransfer_output_files = result\nqueue");
    world.submit_gated(ALICE, "queue");
    world.serve();
    wait_until("the transfer", || world.jobs("1", "TransferringOutput") == ["true"] && running_of(&world, ALICE) == 2);

    world.submit_gated(BOB, "queue");
    wait_until("the other job to go", || evictions(&world) == ["1.0 vacate leaving", "2.0 vacate waiting"]);
    assert!(fs::read_to_string(pipe).unwrap().contains("root"));
    wait_until("dyw's job", || running_of(&world, BOB) == 1 && evictions(&world)[0] == "1.0 vacate finished");
    world.open_gate();
    assert_eq!(world.history(3, "JobRunCount>1"), ["1.0 false", "2.0 true", "3.0 false"]);
}

#[test]
fn a_worker_with_a_job_of_a_schedd_that_is_down_stays_fenced_and_another_is_chosen() {
    let config = format!("{}{}", local_site(SMALL, 4), RIVALS.replace("'0s'", "'1h'"));
    let mut world = World::new(&config, SECOND_SCHEDD);
    wait_until("the second schedd", || world.condor("condor_status", &["-schedd", "-af", "Name"]).contains("second@"));
    world.submit_gated(ALICE, "request_cpus = 2\nqueue");
    world.serve();
    world.wait_until_on_slots(1);
    let older = world.running().remove(0);
    world.submit_gated(ALICE, "queue");
    wait_until("a second worker", || world.running().len() == 2);
    succeed(
        world.as_user(ALICE, "condor_submit").args(["-name", "second@", "-"]),
        &description(&format!("{}\nqueue", world.gated(""))),
    );
    wait_until("both schedds' jobs on it", || world.status().workers.iter().any(|worker| worker.jobs == Some(2)));

    let phases = |world: &World| {
        let mut workers = world.status().workers;
        workers.sort_by_key(|it| *it.worker.name != *older);
        workers.iter().map(|it| it.worker.phase).collect::<Vec<_>>()
    };
    let fenced = Phase::Fenced(Departure::MakingRoom);
    world.submit_gated(BOB, "queue");
    wait_until("the younger worker's fence", || phases(&world) == [Phase::Ready, fenced]);
    world.condor("condor_off", &["-fast", "-subsystem", "SCHEDD2"]);
    wait_until("the other's", || phases(&world) == [fenced, fenced]);
    world.condor("condor_rm", &[BOB]);
    wait_until("the needless fence to come down", || phases(&world) == [Phase::Ready, fenced]);
    assert_eq!(world.status().evictions, []);
}
