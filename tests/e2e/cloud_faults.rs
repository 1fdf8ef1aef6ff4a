//! Servers that fail, and a Nova that does.

use updraft::model::{Departure, Failure, Reason};

use crate::harness::{
    nova::Nova,
    proxy::{Fault, Proxy},
    *,
};

/// Boots a floor of one worker that fails, and returns the record once its server has gone.
fn fail_once(flavor: &str, keys: &str) -> (Failure, World) {
    let nova = Nova::sign_in("cloud-a");
    let mut world = World::new(&format!("{}{GROUPS}min_workers = 1\n", nova::site(&format!("'{flavor}'"), keys)), "");
    world.serve();
    let failure = wait_for("a failure", || world.status().failures.first().cloned());
    wait_until("the back-off", || {
        world.status().waiting.iter().any(|waiting| matches!(waiting.reason, Reason::BackOff { .. }))
    });
    wait_until("its server to go", || {
        nova.servers_of(&world.name).iter().all(|server| server["name"] != *failure.worker)
    });
    assert!(failure.request_id.as_ref().is_some_and(|id| id.starts_with("req-")), "{failure:?}");
    world.kill();
    world.configure(&format!("{}{GROUPS}", nova::site("'c1'", keys)));
    world.serve();
    assert_eq!(world.status().failures[0], failure, "the record outlasts a restart");
    (failure, world)
}

#[test]
fn a_server_in_error_is_deleted_with_its_fault_on_record() {
    let (failure, _) = fail_once("nohost", "");
    assert_eq!((failure.cause, failure.fault.unwrap().trim()), (Departure::Error, "No valid host was found."));
}

#[test]
fn a_server_that_never_joins_is_deleted() {
    assert_eq!(fail_once("dud", "join_timeout = '10s'").0.cause, Departure::NeverJoined);
}

#[test]
fn a_failed_boot_script_powers_off_and_its_console_is_kept_without_the_token() {
    let script = "script = '''\ngrep tokens.d/updraft /var/lib/cloud/user-data\necho no CVMFS\nfalse\n'''";
    let (failure, world) = fail_once("c1", script);
    let console = failure.console.unwrap();
    assert_eq!(failure.cause, Departure::PoweredOff);
    assert!(console.contains("tokens.d/updraft 600 '[removed]") && console.contains("no CVMFS"), "{console}");

    let secret = nova::cloud_entry("cloud-a")["auth"]["application_credential_secret"].as_str().unwrap().to_owned();
    for file in ["updraft.log", "updraft.db", "updraft.db-wal"] {
        let text = String::from_utf8_lossy(&std::fs::read(world.path(file)).unwrap()).into_owned();
        assert!(!text.contains("eyJhbGci") && !text.contains(&secret), "{file} holds a secret");
    }
}

#[test]
fn a_revoked_token_a_rate_limit_a_lost_reply_and_a_failed_delete_cost_no_job_and_leak_no_server() {
    let mut for_creates = vec![Fault::LoseReply, Fault::Answer(429, ""), Fault::Answer(401, "")];
    let mut for_deletes = vec![Fault::Answer(404, "<html>no such route</html>"), Fault::Answer(500, "")];
    let proxy = Proxy::before_nova(move |seen| match seen.method.as_str() {
        "DELETE" => for_deletes.pop(),
        _ if seen.is_create() => for_creates.pop(),
        _ => None,
    });
    let site = nova::site("'c1'", "clouds_file = 'clouds.yaml'");
    let mut world = World::new(&format!("{site}[defaults]\nidle_grace = '1s'\n{GROUPS}"), "");
    proxy.write_clouds(&world.path("clouds.yaml"));
    world.serve();
    world.submit(ALICE, "queue");
    world.completed(1);
    world.wait_until_empty();
    assert_eq!(Nova::sign_in("cloud-a").servers_of(&world.name).len(), 0);

    let creates: Vec<_> = proxy.seen().into_iter().filter(|seen| seen.is_create()).collect();
    assert_eq!(creates.len(), 3, "the create whose reply was lost is not sent again");
    assert_ne!(creates[0].token, creates[1].token, "a 401 leads to a new sign-in");
    assert!((creates[2].at - creates[1].at).as_secs() >= 4, "Retry-After is honoured");
    assert_eq!(proxy.seen().iter().filter(|seen| seen.method == "DELETE").count(), 3);
}
