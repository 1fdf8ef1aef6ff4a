//! What every kind of cluster must do for a job, on this host and through sshd.

use std::fs;

use updraft::model::{JobDetail, Reason, TaskOutcome, TaskState::*};

use crate::harness::{clusters::*, *};

/// Each file in the account's home makes something go wrong, as the scheduler's own tools would show it.
const FAULTS: &str = r#"prologue = """
echo 'Welcome to the cluster'
[ ! -e down ] || { echo 'Connection refused' >&2; exit 255; }
spoil() {
    if rm ~/refuse 2>/dev/null; then echo 'over your quota' >&2; return 1; fi
    command "$@"
    if rm ~/lose 2>/dev/null; then return 255; fi
}
sbatch() { spoil sbatch "$@"; }; qsub() { spoil qsub "$@"; }; condor_submit() { spoil condor_submit "$@"; }
"""
"#;
const ODD: &str = "a b\t'c' \"d\" $HOME $(id) `id` \\n * ~ !1 %j #$ -N x\n#SBATCH -t 0\r\né\u{81}🙂,;=\n";

fn contract(kind: &str, is_remote: bool) {
    let mut world = World::for_clusters();
    world.environment.push(("OS_PASSWORD".into(), "the cloud's".into()));
    let ssh = if is_remote { world.clusters(&["sshd"]) } else { String::new() };
    world.serve_sites(&format!("{}{ssh}{FAULTS}", world.cluster(kind, 6)));
    assert_says(
        &world.cli(ROOT, "check --online", 0),
        &[&format!("cluster {kind} as {}: 6 of 6 CPUs free", world.account())],
    );
    let lost = world.job("", "kill -KILL $PPID");
    text_and_files_arrive_unchanged(&world);
    ends_are_reported_truly(&world);
    each_task_has_its_index_and_its_retries(&world);
    a_submit_that_is_refused_or_whose_reply_is_lost_runs_once(&world);
    assert_eq!(world.ended_job(&lost).tasks[0].outcome, Some(TaskOutcome::Lost));
    a_job_is_paused_resumed_and_cancelled(&world, kind);
    out_of_reach_it_is_unknown_and_then_found(&mut world);
}

fn text_and_files_arrive_unchanged(world: &World) {
    let (own, name, bytes) =
        (world.path("home").join(ALICE), "-it's $(a) \"file\" *", Vec::from_iter((0..=255).cycle().take(300_000)));
    fs::write(own.join(name), &bytes).unwrap();
    let script = r#"printf '%s|' "$@" "$ODD" "$UPDRAFT_JOB_NAME" "$(id -un)" "$UPDRAFT_TASK_ID" "$OS_PASSWORD"; mkdir 'd d'; cp ./-* 'd d/'; echo said >&2"#;
    let (input, variable) = (format!("--input={name}"), format!("ODD={ODD}"));
    let more = [
        &*input,
        "--env",
        &variable,
        "--name=$n 'm' #",
        "--output",
        "d d/-it*",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        ODD,
        "",
        "--",
    ];
    let id = world.job_with("", &more);
    assert_eq!(world.succeeded_job(&id), format!("{ODD}||--|{ODD}|$n 'm' #|{}|1||", world.account()));
    assert_eq!(world.cli(ALICE, &format!("job output {id} --stderr"), 0), "said\n");
    world.cli(ALICE, &format!("job output {id} --to fetched"), 0);
    assert!(fs::read(own.join("fetched/d d").join(name)).unwrap() == bytes);

    assert_says(&all_text(&world.try_job("--input /etc/shadow -- true", &[])), &["Permission denied"]);
    assert_says(&world.cli(BOB, "job submit --group dyw -- true", 1), &["maps neither updraft-bob nor dyw"]);
    world.cli(BOB, "job submit --group juno -- true", 4);
    world.cli(BOB, &format!("job output {id}"), 4);
    assert_eq!(world.json::<JobDetail>(BOB, &format!("job show {id}")).description, None);
}

fn ends_are_reported_truly(world: &World) {
    let exit = |code| TaskOutcome::Exit { code };
    let cases = [
        (world.job("", "exit 100"), exit(100)),
        (world.job("--cpus 2 --memory 100M", "exit 124"), exit(124)),
        (world.job("", "kill -KILL $$"), exit(137)),
        (world.job_with("-- no-such-program", &[]), exit(127)),
        (world.job("--time 2s", "sh -c 'trap \"touch ~/warned\" TERM; sleep 600'; true"), TaskOutcome::TimedOut),
        (world.job("--output never", "true"), TaskOutcome::NoOutputs),
        (world.job("--retries 1", "mkdir d; touch d/f; chmod 500 d; trap '' TERM; kill 0; exit 9"), exit(9)),
    ];
    assert_eq!(world.try_job("--wait --script", &["exit 3"]).status.code(), Some(3));
    for (id, outcome) in cases {
        let job = world.ended_job(&id);
        assert_eq!((job.status.state, job.tasks[0].outcome), (Failed, Some(outcome)));
    }
    assert!(world.at_home("warned").exists());
}

fn each_task_has_its_index_and_its_retries(world: &World) {
    let script = "i=$UPDRAFT_TASK_ID; echo $i >>~/tries; echo $i | tee out; [ $i != 7 ]; [ $i != 0 ] || ! mkdir ~/once";
    let job = world.ended_job(&world.job("--array 0,7,5000-5002 --retries 2 --output out", script));
    assert_eq!(world.numbers_in("tries"), [0, 0, 7, 7, 7, 5000, 5001, 5002]);
    assert_eq!((job.status.progress(), job.status.exit_code), ("4 succeeded, 1 failed".into(), Some(1)));
    let id = job.status.id;
    assert_eq!(world.cli(ALICE, &format!("job output {id} --task 7-5001"), 0), "7\n5000\n5001\n");
    world.cli(ALICE, &format!("job output {id} --to array"), 0);
    assert_eq!(fs::read_to_string(world.path("home").join(ALICE).join("array/5002/out")).unwrap(), "5002\n");
}

fn a_job_is_paused_resumed_and_cancelled(world: &World, kind: &str) {
    let id = world.job("--array 1-3 --cpus 3", "echo $$ >>~/pids; exec sleep 600");
    world.wait_for_tasks(&id, &[(Running, 2), (Queued, 1)]);
    let load = |name: &str, value| {
        world.get("/metrics").contains(&format!("updraft_cluster_{name}{{site=\"{kind}\"}} {value}\n"))
    };
    wait_until("the load", || load("cpus", 6) && load("free_cpus", 0) && load("queued_jobs", 1));
    assert_says(&world.cli(BOB, "site list", 0), &["1 queued, 2 running"]);
    let states = || {
        let stats =
            world.numbers_in("pids").into_iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok());
        String::from_iter(
            stats.filter_map(|stat| stat.split(") ").nth(1)?.chars().next()).filter(|&state| state != 'Z'),
        )
    };
    wait_until("both to run", || states() == "SS");
    world.cli(BOB, &format!("job pause {id}"), 4);
    world.cli(ALICE, &format!("job pause {id}"), 0);
    wait_until("them to stop, and the third to leave the queue", || states() == "TT" && load("queued_jobs", 0));
    world.cli(ALICE, &format!("job resume {id}"), 0);
    wait_until("them to go on", || states() == "SS" && load("queued_jobs", 1));
    world.cli(ALICE, &format!("job cancel {id}"), 0);
    world.wait_for_tasks(&id, &[(Cancelled, 3)]);
    wait_until("them to be gone", || states().is_empty() && load("free_cpus", 6) && load("queued_jobs", 0));
    assert_eq!(world.numbers_in("pids").len(), 2);
}

fn a_submit_that_is_refused_or_whose_reply_is_lost_runs_once(world: &World) {
    for fault in ["refuse", "lose"] {
        fs::write(world.at_home(fault), "").unwrap();
        let id = world.job("--array 1-2", &format!("echo $UPDRAFT_TASK_ID >>~/after-{fault}"));
        world.succeeded_job(&id);
        assert_eq!((world.numbers_in(&format!("after-{fault}")), world.at_home(fault).exists()), (vec![1, 2], false));
        let events = world.cli(ROOT, &format!("events --subject {id}"), 0);
        let expected = if fault == "lose" { (1, false) } else { (2, true) };
        assert_eq!((events.matches("sent to").count(), events.contains("over your quota")), expected, "{events}");
    }
}

fn out_of_reach_it_is_unknown_and_then_found(world: &mut World) {
    let id = world.job("--retries 3", &format!("echo 1 >>~/starts; {}; echo 1 >>~/ends", until_there_is("gate")));
    world.wait_for_tasks(&id, &[(Running, 1)]);
    fs::write(world.at_home("down"), "").unwrap();
    world.kill();
    world.serve();
    fs::write(world.at_home("gate"), "").unwrap();
    wait_until("its end", || !world.numbers_in("ends").is_empty());
    world.wait_for_tasks(&id, &[(Unknown, 1)]);
    wait_until("the reason", || {
        let reason = world.show_job(&id).status.waiting.pop().map(|waiting| waiting.reason);
        matches!(reason, Some(Reason::Unreachable { error, .. }) if error.contains("Connection refused"))
    });
    fs::remove_file(world.at_home("down")).unwrap();
    world.succeeded_job(&id);
    assert_eq!(world.numbers_in("starts"), [1]);
}

#[test]
fn slurm_keeps_the_contract_on_this_host() {
    contract("slurm", false);
}

#[test]
fn slurm_keeps_the_contract_through_ssh() {
    contract("slurm", true);
}

#[test]
fn grid_engine_keeps_the_contract_on_this_host() {
    contract("gridengine", false);
}

#[test]
fn grid_engine_keeps_the_contract_through_ssh() {
    contract("gridengine", true);
}

#[test]
fn htcondor_keeps_the_contract_on_this_host() {
    contract("htcondor", false);
}

#[test]
fn htcondor_keeps_the_contract_through_ssh() {
    contract("htcondor", true);
}
