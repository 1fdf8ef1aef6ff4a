//! What every kind of cluster must do for a job, as far as `docs/clusters.md` says that it can.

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
bsub() { spoil bsub "$@"; }
"""
"#;
const ODD: &str = "a b\t'c' \"d\" $HOME $(id) `id` \\n * ~ !1 %j #$ -N x\n#SBATCH -t 0\r\né\u{81}🙂,;=\n";

/// A shell script in front of the real `globusrun`, with the same faults.
const GLOBUSRUN: &str = r#"#!/bin/sh
[ ! -e HOME/down ] || { echo 'Connection refused' >&2; exit 1; }
export LD_PRELOAD="$X509_CERT_DIR/../loopback.so"
[ "$1" = -b ] || exec /usr/bin/globusrun "$@"
if rm HOME/refuse 2>/dev/null; then echo 'over your quota' >&2; exit 1; fi
if rm HOME/lose 2>/dev/null; then /usr/bin/globusrun "$@" >/dev/null; exit 1; fi
exec /usr/bin/globusrun "$@"
"#;

fn world() -> World {
    let mut world = World::for_clusters();
    world.environment.push(("OS_PASSWORD".into(), "the cloud's".into()));
    world
}

/// What holds for every kind.
fn basics(world: &World, kind: &str) {
    // It takes half a minute to be sure of. Opal has no process of ours to lose.
    let lost = (kind != "opal").then(|| world.job("", "kill -KILL $PPID"));
    text_and_files_arrive_unchanged(world);
    ends_are_reported_truly(world);
    each_task_has_its_index_and_its_retries(world);
    a_submit_that_is_refused_or_whose_reply_is_lost_runs_once(world, kind);
    lost.iter().for_each(|id| assert_eq!(world.ended_job(id).tasks[0].outcome, Some(TaskOutcome::Lost)));
}

/// Of a kind that has accounts, a queue and a way to suspend.
fn whole_contract(world: &mut World, kind: &str, account: &str) {
    assert_says(&world.cli(ROOT, "check --online", 0), &[&format!("cluster {kind} as {account}: 6 of 6 CPUs free")]);
    assert_says(&world.cli(BOB, "job submit --group dyw -- true", 1), &["maps neither updraft-bob nor dyw"]);
    basics(world, kind);
    a_job_is_paused_resumed_and_cancelled(world, kind);
    out_of_reach_it_is_unknown_and_then_found(world);
}

fn contract(kind: &str, is_remote: bool) {
    let mut world = world();
    let (ssh, account) = (if is_remote { world.clusters(&["sshd"]) } else { String::new() }, world.account());
    world.serve_sites(&format!("{}{ssh}{FAULTS}", world.cluster(kind, 6)));
    whole_contract(&mut world, kind, &account);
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
    wait_until("the SIGTERM", || world.at_home("warned").exists());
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

/// A letter for each that lives, of those that have written their ids down.
fn process_states(world: &World) -> String {
    let stats =
        world.numbers_in("pids").into_iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok());
    stats.filter_map(|stat| stat.split(") ").nth(1)?.chars().next()).filter(|&state| state != 'Z').collect()
}

fn a_job_that_cannot_be_suspended_says_so_and_is_cancelled(world: &World) {
    let id = world.job("--array 1-3 --cpus 3", "echo $$ >>~/pids; exec sleep 600");
    world.wait_for_tasks(&id, &[(Running, 2), (Waiting, 1)]);
    world.cli(ALICE, &format!("job pause {id}"), 0);
    wait_until("the reason", || {
        world.cli(ALICE, &format!("job show {id}"), 0).contains("cannot suspend tasks, so they go on")
    });
    wait_until("both to run", || process_states(world) == "SS");
    world.cli(ALICE, &format!("job cancel {id}"), 0);
    world.wait_for_tasks(&id, &[(Cancelled, 3)]);
    wait_until("them to be gone", || process_states(world).is_empty());
}

fn a_job_is_paused_resumed_and_cancelled(world: &World, kind: &str) {
    let id = world.job("--array 1-3 --cpus 3", "echo $$ >>~/pids; exec sleep 600");
    world.wait_for_tasks(&id, &[(Running, 2), (Queued, 1)]);
    let load = |name: &str, value| {
        world.get("/metrics").contains(&format!("updraft_cluster_{name}{{site=\"{kind}\"}} {value}\n"))
    };
    wait_until("the load", || load("cpus", 6) && load("free_cpus", 0) && load("queued_jobs", 1));
    assert_says(&world.cli(BOB, "site list", 0), &["1 queued, 2 running"]);
    let states = || process_states(world);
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

fn a_submit_that_is_refused_or_whose_reply_is_lost_runs_once(world: &World, kind: &str) {
    for fault in ["refuse", "lose"] {
        fs::write(world.at_home(fault), "").unwrap();
        let (file, array) =
            (format!("after-{fault}"), if ["opal", "gram"].contains(&kind) { vec![1] } else { vec![1, 2] });
        let id =
            world.job(&format!("--array 1-{} --retries 1", array.len()), &format!("echo $UPDRAFT_TASK_ID >>~/{file}"));
        if (kind, fault) == ("opal", "lose") {
            world.wait_for_tasks(&id, &[(Unknown, 1)]);
            world.succeeded_job(&world.job("", "true"));
            assert_says(&world.cli(ALICE, &format!("job show {id}"), 0), &["so it may have run"]);
            assert_eq!(world.numbers_in(&file), [1]);
            fs::remove_file(world.at_home(&file)).unwrap();
            world.cli(ALICE, &format!("job rerun {id}"), 0);
        }
        world.succeeded_job(&id);
        assert_eq!((world.numbers_in(&file), world.at_home(fault).exists()), (array, false));
        let events = world.cli(ROOT, &format!("events --subject {id}"), 0);
        assert_eq!(events.contains("over your quota"), fault == "refuse", "{events}");
        // A gatekeeper's job that has lost its URL is sealed and sent again, unless it starts first.
        let sends = match (fault, kind) {
            ("lose", "gram") => 1..=2,
            ("refuse", _) | (_, "opal") => 2..=2,
            _ => 1..=1,
        };
        assert!(sends.contains(&events.matches("sent to").count()), "{events}");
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

#[test]
fn pbs_keeps_the_contract_as_its_manual_has_it() {
    contract("pbs", false);
}

#[test]
fn lsf_keeps_the_contract_as_its_manual_has_it() {
    contract("lsf", false);
}

#[test]
fn another_broker_keeps_the_contract() {
    let mut world = world();
    let (peer, table) = world.peer("updraft", |peer| peer.cluster("slurm", 6));
    wait_until("its load", || peer.status().sites[0].load.is_some());
    let (_front, url) =
        world.spoil(peer.url(""), |headers| headers.contains_key("idempotency-key"), (409, "over your quota"));
    world.serve_sites(&table.replace(&peer.url(""), &url));
    whole_contract(&mut world, "updraft", "juno");
}

#[test]
fn opal_keeps_the_contract_but_for_pausing_and_lost_replies() {
    let mut world = world();
    let (_service, url) = opal::start(&world, "/bin/sh", 6);
    let is_launch = |headers: &axum::http::HeaderMap| headers["soapaction"].to_str().unwrap().contains("launchJob");
    let (_front, url) = world.spoil(url, is_launch, (500, opal::REFUSAL));
    world.serve_sites(&format!("[site.opal]\nkind = 'opal'\nurl = '{url}'\nprogram = '/bin/sh'\n"));
    basics(&world, "opal");
    a_job_that_cannot_be_suspended_says_so_and_is_cancelled(&world);
    out_of_reach_it_is_unknown_and_then_found(&mut world);
}

#[test]
fn a_gatekeeper_keeps_the_contract_but_for_pausing_and_gets_the_proxy_that_its_site_says() {
    let mut world = world();
    let table = world.cluster("gram", 6);
    let in_lab = |world: &World, line: &str| {
        succeed(world.command("bash").args(["-c", &format!(". \"$LAB_DIR/gram.env\"; cd \"$LAB_DIR\"; {line}")]), "")
    };
    let settings = in_lab(&world, "env | grep '^GLOBUS_\\|^X509_CERT_DIR'");
    world.environment.extend(
        settings.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())),
    );
    fs::write(world.path("globusrun"), GLOBUSRUN.replace("HOME", world.at_home("").to_str().unwrap())).unwrap();
    in_lab(&world, "install -D globusrun bin/globusrun");
    world.environment.push(("PATH".into(), format!("{}:{}", world.path("bin").display(), lab_variable("PATH"))));
    world.serve_sites(&table);
    let give = |world: &World, valid: &str| {
        in_lab(
            world,
            &format!(
                "grid-proxy-init -q -valid {valid} && install -o {ALICE} -m 600 gram/proxy.pem home/{ALICE}/proxy"
            ),
        );
        world.cli(ALICE, "job proxy proxy", 0);
    };
    let waits_for = |world: &World, id: &str, words: &str| {
        wait_until(words, || world.cli(ALICE, &format!("job show {id}"), 0).contains(words))
    };

    let first = world.job("", "grid-proxy-info -type");
    waits_for(&world, &first, "has given no X.509 proxy");
    in_lab(&world, &format!("cat gram/user.pem gram/user.key >home/{ALICE}/lasting"));
    assert_says(&world.cli(ALICE, "job proxy lasting", 1), &["it is not a proxy"]);
    give(&world, "12:00");
    assert_eq!(world.succeeded_job(&first), "RFC 3820 compliant limited proxy\n");
    let others = world.json::<Vec<updraft::model::JobStatus>>(BOB, "job submit --group dyw --script true").remove(0).id;
    basics(&world, "gram");
    a_job_that_cannot_be_suspended_says_so_and_is_cancelled(&world);
    out_of_reach_it_is_unknown_and_then_found(&mut world);
    assert_eq!(world.show_job(&others).status.state, Waiting, "alice's proxy is for her jobs alone");

    world.configure(&format!("{GROUPS}{table}full_proxy = true\n"));
    world.cli(ROOT, "reload", 0);
    assert_eq!(
        world.succeeded_job(&world.job("", "grid-proxy-info -type")),
        "RFC 3820 compliant impersonation proxy\n"
    );
    let key = in_lab(&world, "grep -A1 'BEGIN.*PRIVATE' gram/proxy.pem | tail -n 1");
    assert!(!(world.log() + &*world.cli(ROOT, "events -n 1000", 0)).contains(key.trim()));

    fs::write(world.path("token"), world.cli(ROOT, "token create robot --role member --group juno", 0)).unwrap();
    let [token, proxy] = ["token", "gram/proxy.pem"].map(|name| world.path(name).display().to_string());
    world.cli(ROOT, &format!("--url {} --token-file {token} job proxy {proxy}", world.url("")), 0);
    world.cli(ROOT, "token revoke robot", 0);
    assert_says(&world.cli(ROOT, "events", 0), &["removed their proxy"]);

    // The stored expiry is moved, as the shortest proxy that Globus makes lasts a minute.
    world.kill();
    in_lab(
        &world,
        "python3 -c 'import sqlite3; sqlite3.connect(\"updraft.db\", isolation_level=None).execute(\"UPDATE proxies SET expires_at = 1\")'",
    );
    world.serve();
    let late = world.job("", "true");
    waits_for(&world, &late, "X.509 proxy expired at");
    give(&world, "1:00");
    world.succeeded_job(&late);
}
