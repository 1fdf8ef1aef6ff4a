//! What an operator does to a running broker.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use updraft::model::Phase;

use crate::harness::*;

fn config() -> String {
    format!("{}[defaults]\nidle_grace = '1s'\n{GROUPS}", local_site(SMALL, 8))
}

#[test]
fn a_pause_survives_a_restart_and_a_busy_worker_is_deleted_softly() {
    let mut world = World::new(&config(), "");
    world.serve();
    world.cli(ALICE, "pause", 4);
    world.cli(ROOT, "pause boots --group juno --note testing", 0);
    world.kill();
    world.serve();
    world.submit_gated(ALICE, "queue");
    world.wait_for_reasons(&[("paused", 1)]);
    assert_says(&world.cli(ALICE, "status", 0), &["boots of juno", "root", "testing"]);
    assert_eq!(world.boots(), 0);

    let mut follower = world.updraft(&["events", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("paused boots of juno (testing) (by root)")));
    assert_says(&world.cli(ROOT, "resume", 0), &["Nothing is paused"]);
    assert!(lines.any(|line| line.contains("resumed boots of juno")));
    follower.kill().unwrap();
    follower.wait().unwrap();

    world.wait_until_on_slots(1);
    let first = world.running().remove(0);
    world.cli(ROOT, &format!("worker delete {first}"), 0);
    let second = wait_for("the job to move", || world.running().pop().filter(|worker| *worker != first));
    world.cli(ROOT, &format!("worker keep {second} --for 1h"), 0);
    world.open_gate();
    assert_eq!(world.history(1, "NumJobStarts ExitCode"), ["1.0 2 0"]);
    wait_until("the first to go", || world.status().workers.len() == 1);
    assert_says(&world.cli(BOB, &format!("worker show {first}"), 0), &["went at", "to be deleted (by root)"]);
    assert_says(&world.cli(BOB, &format!("why {second}"), 0), &["it is kept until"]);
    world.cli(ROOT, &format!("worker keep {second} --for 0s"), 0);
    world.wait_until_empty();
}

#[test]
fn a_reload_applies_a_good_file_keeps_the_old_for_a_bad_one_and_drains_what_it_removes() {
    let limited = |cpus| format!("{}limit = {{ cpus = {cpus} }}\n", config());
    let mut world = World::new(&limited(2), "");
    world.serve();
    world.submit_gated(BOB, "request_cpus = 2\nqueue 2");
    world.wait_until_on_slots(1);
    world.wait_for_reasons(&[("group_limit", 1)]);

    world.configure(&format!("{}limit = = 4", config()));
    assert_says(&world.cli(ROOT, "reload", 1), &["updraft.toml"]);
    assert_says(&world.status().alerts.concat(), &["updraft.toml"]);
    world.configure(&limited(4));
    assert_says(&world.cli(ROOT, "reload --dry-run", 0), &["nothing is changed", "4 (was 2)", "BOOT"]);
    assert_eq!(world.boots(), 1);
    world.hang_up();
    world.wait_until_on_slots(2);

    world.configure(&limited(4).replace("kind = 'local'", "kind = 'local'\ndirectory = 'elsewhere'"));
    assert_says(&world.cli(ROOT, "reload --yes", 1), &["site here would lose sight of its servers"]);

    world.configure(GROUPS);
    assert_says(&world.cli(ROOT, "reload --dry-run", 0), &["It removes site here", "drain "]);
    assert_says(&world.cli(ROOT, "reload", 1), &["no longer has site here", "--yes"]);
    world.cli(ROOT, "reload --yes", 0);
    wait_until("the fences", || world.status().workers.iter().all(|it| matches!(it.worker.phase, Phase::Fenced(_))));
    world.open_gate();
    world.completed(2);
    world.wait_until_empty();
    assert_eq!(fs::read_dir(world.path("workers/here")).unwrap().count(), 0);
}
