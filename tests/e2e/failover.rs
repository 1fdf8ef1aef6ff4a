//! Brokers that share a PostgreSQL.

use nix::sys::signal::Signal;
use updraft::model::Phase;

use crate::harness::{
    postgres::{Peer, Postgres},
    *,
};

fn world_on(postgres: &Postgres) -> World {
    World::new(&format!("{}{}[defaults]\nidle_grace = '1s'\n{GROUPS}", postgres.key(), local_site(SMALL, 4)), "")
}

#[test]
fn a_standby_serves_reads_and_takes_over_and_a_deposed_leader_does_nothing_more() {
    let postgres = Postgres::start();
    let world = world_on(&postgres);
    let (first, second) = (Peer::start(&world, "first"), Peer::start(&world, "second"));
    assert_eq!((first.leads(), second.leads()), (true, false));
    world.submit_gated(ALICE, "queue 2");
    wait_until("the standby to show the worker", || {
        second.status().workers.iter().any(|it| (it.worker.phase, it.jobs) == (Phase::Ready, Some(2)))
    });
    assert_says(&second.cli("status"), &["this broker stands by", &first.port.to_string()]);
    assert_says(&(second.cli("events") + &*second.cli("why 1.0") + &*second.cli("usage")), &["ready", "is running on"]);
    assert_says(&all_text(&second.attempt("pause")), &["only the leader takes changes", &first.port.to_string()]);

    // It wakes to a queue with jobs for which it knows of no worker.
    first.signal(Signal::SIGSTOP);
    wait_until("the standby to lead", || second.leads());
    second.cli("pause boots");
    world.submit_gated(BOB, "queue 2");
    first.signal(Signal::SIGCONT);
    wait_until("the first to stand by", || !first.leads() && !first.status().pauses.is_empty());
    assert_eq!(
        (
            postgres.lab(&["sql", "SELECT count(*) FROM workers"]),
            std::fs::read_dir(world.path("workers/here")).unwrap().count()
        ),
        ("1".into(), 1)
    );
    second.cli("resume");
    wait_until("all four to run", || world.running().len() == 4);

    drop(second);
    wait_until("the first to lead again", || first.leads());
    assert_eq!(first.status().leadership.epoch, 3);
    world.open_gate();
    world.completed(4);
    wait_until("the workers to go", || first.status().workers.is_empty());

    first.signal(Signal::SIGTERM);
    wait_until("the lease to be given up", || postgres.lab(&["sql", "SELECT holder FROM lease"]) == "0");
}

#[test]
fn nothing_is_booted_while_postgres_is_down_and_the_work_goes_on_when_it_is_back() {
    let postgres = Postgres::start();
    let mut world = world_on(&postgres);
    world.serve();
    postgres.lab(&["crash"]);
    wait_until("the outage to show", || world.get("/healthz").contains("database"));
    world.submit(ALICE, "queue");
    wait_until("the reason", || world.status().waiting.iter().any(|waiting| waiting.why.contains("the database")));
    assert_says(&world.cli(ROOT, "pause deletes", 1), &["would not outlast a restart"]);
    assert_eq!(world.boots(), 0);

    postgres.lab(&["up"]);
    world.completed(1);
    assert_says(&postgres.lab(&["sql", "SELECT record FROM singletons"]), &["deletes"]);
    world.cli(ROOT, "resume", 0);
    world.wait_until_empty();
}
