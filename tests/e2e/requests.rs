//! A group asks for capacity, and learns why it waits.

use updraft::model::{Explanation, RequestState, RequestStatus, UsageRow, label};

use crate::harness::{nova::Nova, *};

const MANAGED: &str = "[defaults]\nidle_grace = '1s'\nmin_runtime = '0s'\n[group.juno]\nmembers = ['updraft-alice']\n\
                       managers = ['updraft-alice']\nlimit = { cpus = 6 }\n[group.dyw]\nmembers = ['@updraft-dyw']\npriority = 1\n";

#[test]
fn a_manager_files_a_request_watches_it_fill_runs_jobs_on_it_and_cancels_it() {
    let nova = Nova::sign_in("cloud-a");
    let mut world = World::new(&format!("{}{MANAGED}", nova::site("'c2'", "")), "");
    assert_says(&world.cli(ALICE, "request list", 3), &["the daemon is not running"]);
    world.serve();
    wait_until("the flavors", || world.cli(BOB, "site list", 0).contains("c2"));

    let add = "request add --group juno --cpus 4 --memory-per-cpu 1GiB --for 2h --key first";
    assert_says(&world.cli(BOB, add, 4), &["updraft-bob is not a manager of juno"]);
    for (words, why) in [
        ("--cpus 8 --for 1h", "juno's limit of 6 CPUs"),
        ("--cpus 1 --memory-per-cpu 1TiB --for 1h", "it can never be met: fits no flavor"),
        ("--flavor c64 --for 1h", "no site has a flavor"),
        ("--cpus 1 --for 8d", "from 1s to 7d"),
    ] {
        assert_says(&world.cli(ALICE, &format!("request add --group juno {words}"), 1), &[why]);
    }
    let id = world.json::<RequestStatus>(ALICE, add).request.id;
    assert_says(&world.cli(ALICE, &format!("{add} --wait"), 0), &[&id, "filled"]);
    assert_eq!(
        (nova.servers_of(&world.name).len(), world.json::<Vec<RequestStatus>>(BOB, "request list").len()),
        (2, 1)
    );

    // Its workers outlast their grace, and a crash.
    let workers = world.ready_workers();
    world.kill();
    world.serve();
    world.cli(ALICE, &format!("request show {id} --wait"), 0);
    assert_says(&world.cli(BOB, &format!("why {}", workers[0]), 0), &[&format!("request {id} holds it")]);
    world.submit(ALICE, "queue 4");
    assert!(world.completed(4).iter().all(|(_, worker)| workers.contains(worker)));
    assert_eq!((world.boots(), world.ready_workers()), (2, workers.clone()));

    let extended: RequestStatus = world.json(ALICE, &format!("request extend {id} --by 1h"));
    assert_eq!(extended.request.duration().as_secs(), 3 * 3600);
    world.cli(BOB, &format!("request cancel {id}"), 4);
    assert_eq!(world.json::<RequestStatus>(ALICE, &format!("request cancel {id}")).state, RequestState::Cancelled);
    world.wait_until_empty();
    assert_eq!(nova.servers_of(&world.name).len(), 0);
    assert_says(&world.cli(BOB, &format!("why {id}"), 0), &["was cancelled by updraft-alice"]);
    assert_says(&world.cli(BOB, &format!("worker show {}", workers[0]), 0), &["went at", &id]);
    let usage: Vec<UsageRow> = world.json(BOB, "usage --since 2020-01-01");
    assert!(matches!(&usage[..], [row] if row.spent.held > row.spent.used), "{usage:?}");
    assert_says(&world.cli(BOB, "usage --csv --by day", 0), &["period,group,site,held", ",juno,"]);
}

#[test]
fn why_explains_a_job_at_each_step_of_its_life() {
    let mut world = World::new(&format!("{}{MANAGED}", local_site(SMALL, 2)), "");
    world.serve();
    world.submit(ALICE, "request_memory = 64G\nqueue");
    world.submit_gated(ALICE, "request_cpus = 2\nqueue 2");
    world.submit(ALICE, "hold = true\nqueue");
    world.wait_until_on_slots(1);
    world.wait_for_reasons(&[("too_large", 1), ("site_limit", 1), ("held", 1)]);
    let why = |subject: &str| world.cli(ALICE, &format!("why {subject}"), 0);
    assert_says(&why("1"), &["fits no flavor: it needs 64 GiB"]);
    assert_says(&why("2.0"), &["running"]);
    assert_says(&why("2.1"), &["site here's limit of 2 CPUs", "in juno's queue"]);
    assert_says(&why("3.0"), &["held", "submitted on hold"]);
    assert_says(&why("JUNO"), &["juno has 2 CPUs", "its limit 6 CPUs"]);
    let answer: Explanation = world.json(ALICE, "why 2.1");
    assert_eq!((label(&answer.reasons[0].reason), answer.expected_start), ("site_limit".into(), None));
    assert_says(&world.get("/metrics"), &["{group=\"juno\",reason=\"site_limit\"} 1"]);
    world.cli(BOB, "why 2.1", 4);
    assert_says(&world.cli(ALICE, "why 99", 5), &["no schedd has a job 99.0"]);

    world.submit_gated(BOB, "queue");
    wait_until("the eviction to be explained", || why("2.0").contains("evicted at"));
    assert_says(&why("2.0"), &["dyw"]);
}

#[test]
fn a_request_waits_for_the_one_before_it_and_is_cancelled_if_that_fails() {
    let mut world = World::new(&format!("{}{MANAGED}", local_site(SMALL, 4)), "");
    world.serve();
    wait_until("the flavors", || world.cli(ALICE, "site list", 0).contains("small"));
    let add = |world: &World, words: &str| {
        world.json::<RequestStatus>(ALICE, &format!("request add --group juno --cpus 2 {words}")).request.id
    };
    let first = add(&world, "--for 1h");
    let second = add(&world, &format!("--for 1h --after {first}"));
    let third = add(&world, &format!("--for 1s --after-any {first},{second}"));
    let last = add(&world, &format!("--for 1h --after {third}"));
    world.kill();
    world.serve();
    let why = format!("it comes after request {first}");
    wait_until("the reason", || world.cli(BOB, &format!("why {second}"), 0).contains(&why));

    world.cli(ALICE, &format!("request cancel {first}"), 0);
    world.cli(ALICE, &format!("request show {last} --wait"), 0);
    assert_says(
        &world.cli(BOB, &format!("request show {second}"), 0),
        &[&format!("as request {first} has not succeeded")],
    );
}
