//! Quarantine, the sweep for strays, and brokers that share a project.

use reqwest::Method;
use serde_json::json;
use updraft::model::{Departure, Phase};

use crate::harness::{nova::Nova, *};

#[test]
fn a_worker_on_which_every_job_fails_is_quarantined_and_its_peer_is_not() {
    let mut world =
        World::new(&format!("{}[defaults]\nidle_grace = '1h'\n{GROUPS}min_workers = 0\n", local_site(SMALL, 4)), "");
    world.serve();
    world.cli(ROOT, "request add --group juno --cpus 4 --for 1h --wait", 0);
    world.cli(ROOT, "pause boots", 0);
    let workers = world.ready_workers();
    let script = format!("case $PWD in *{}*) exit 1;; esac; sleep 2", workers[0]);
    world.submit(ALICE, &format!("executable = /bin/sh\narguments = \"-c '{script}'\"\nqueue 1000"));

    let failure = wait_for("the quarantine", || world.status().failures.pop());
    assert_eq!((&*failure.worker, failure.cause), (&*workers[0], Departure::BlackHole));
    assert_eq!(world.ready_workers(), workers[1..]);
}

#[test]
fn a_stray_with_our_tag_is_swept_and_two_brokers_leave_each_others_servers_alone() {
    let nova = Nova::sign_in("cloud-a");
    let config = |keys| format!("{}[defaults]\nidle_grace = '1s'\n{GROUPS}", nova::site("'c1'", keys));
    let (mut hasty, mut other) = (World::new(&config("join_timeout = '5s'"), ""), World::new(&config(""), ""));
    other.serve();
    other.submit_gated(ALICE, "queue");
    let stray = nova.create_foreign("1", &format!("updraft:{}", hasty.name));
    wait_until("the other's job to run", || other.running().len() == 1);

    hasty.serve();
    let failure = wait_for("the sweep", || hasty.status().failures.pop());
    hasty.wait_until_empty();
    assert_eq!((failure.cause, nova.servers_of(&hasty.name).len()), (Departure::Stray, 0), "{stray}");
    assert_eq!(Vec::from_iter(other.status().workers.iter().map(|it| it.worker.phase)), [Phase::Ready]);
    other.open_gate();
    other.completed(1);
    other.wait_until_empty();
}

#[test]
fn case_10_a_failed_boot_leaves_no_port_or_address_and_others_keep_theirs() {
    let nova = Nova::sign_in("cloud-a");
    let create = |kind: &str, body| {
        nova.call(Method::POST, 4, &format!("/v2.0/{kind}s"), json!({ kind: body }))[kind]["id"].clone()
    };
    let network = create("network", json!({ "name": "case-10" }));
    create("subnet", json!({ "network_id": network, "ip_version": 4, "cidr": "10.10.0.0/24" }));
    let foreign = create("port", json!({ "network_id": network }));
    let ports = || {
        let all = nova.get(4, &format!("/v2.0/ports?network_id={}", network.as_str().unwrap()));
        Vec::from_iter(all["ports"].as_array().unwrap().iter().map(|port| port["id"].clone()))
    };
    let site = nova::site("'dud'", "network = 'case-10'\njoin_timeout = '5s'");
    let mut world = World::new(&format!("{site}{GROUPS}min_workers = 1\n"), "");
    world.serve();
    wait_until("its port", || ports().len() > 1);
    world.cli(ROOT, "pause boots", 0);
    world.wait_until_empty();
    assert_eq!(ports(), [foreign]);
}
