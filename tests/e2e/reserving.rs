//! Reservations, and requests that need all their workers together.

use updraft::model::{Ground, Reason, RequestState, RequestStatus, minutes};

use crate::harness::*;

#[test]
fn a_reservation_on_a_full_cloud_is_ready_on_time_through_a_restart_and_no_job_is_lost() {
    let groups =
        format!("[group.juno]\nmembers = ['{ALICE}']\n[group.dyw]\nmanagers = ['{BOB}']\nguarantee = {{ cpus = 2 }}");
    let times = "[sharing]\neviction_grace = '10s'\n[defaults]\nmin_runtime = '0s'\nidle_grace = '1s'\n";
    let mut world = World::new(&format!("{}{times}{groups}", nova::site("'c2'", "limit = { cpus = 4 }")), "");
    world.serve();
    world.submit_gated(ALICE, "queue 4");
    world.wait_until_on_slots(4);

    let add = |cpus, start: &str| format!("request add --group dyw --cpus {cpus} --for 5s --start {start}");
    assert_says(&world.cli(BOB, &add(4, "+1h"), 4), &["would pass its guarantee, which takes an admin"]);
    let refusal = world.cli(BOB, &add(2, "+1s"), 1);
    let earliest = refusal.split_once("the earliest start that would work is ").expect(&refusal).1.trim();
    let reserved: RequestStatus = world.json(BOB, &add(2, earliest));
    let (id, start) = (&reserved.request.id, reserved.request.filing.start.unwrap());
    assert_eq!((reserved.state, start.to_string()), (RequestState::Reserved, earliest.into()));
    world.kill();
    world.serve();

    let show = || world.json::<RequestStatus>(BOB, &format!("request show {id}"));
    let ready_at = wait_within(minutes(10), "its worker", || show().request.started);
    assert!(ready_at <= start, "it was ready at {ready_at}");
    assert_eq!(Vec::from_iter(world.status().evictions.iter().map(|it| it.claimant.ground)), [Ground::Reservation; 2]);
    world.open_gate();
    assert!(world.history(4, "ExitCode").iter().all(|row| row.ends_with(" 0")));
    world.wait_until_empty();
    assert!(show().request.has_succeeded());
}

#[test]
fn a_short_request_passes_a_blocked_one_and_a_long_one_is_told_why_it_may_not() {
    let mut world = World::new(&format!("{}[sharing]\norder = 'easy'\n{GROUPS}", local_site(SMALL, 4)), "");
    world.serve();
    wait_until("the flavors", || world.cli(ROOT, "site list", 0).contains("small"));
    let add =
        |words: &str| world.json::<RequestStatus>(ROOT, &format!("request add --together --group {words}")).request.id;
    let show = |id: &str| world.json::<RequestStatus>(ROOT, &format!("request show {id}"));
    let reasons = |id: &str| Vec::from_iter(show(id).waiting.into_iter().map(|waiting| waiting.reason));

    let first = add("juno --cpus 2 --for 1h");
    let start = wait_for("the first to start", || show(&first).until);
    let [head, long, short] = ["dyw --cpus 4 --for 1h", "juno --cpus 2 --for 2h", "dyw --cpus 2 --for 10m"].map(add);
    wait_until("the short one to pass", || show(&short).state == RequestState::Filled);
    assert_eq!(reasons(&head), [Reason::Scheduled { start }]);
    assert_says(&world.cli(ROOT, &format!("why {long}"), 0), &[&format!("it is behind request {head}")]);

    [&short, &first].iter().for_each(|id| _ = world.cli(ROOT, &format!("request cancel {id}"), 0));
    wait_until("the blocked one", || show(&head).state == RequestState::Filled);
    assert_eq!((show(&long).state, show(&head).workers.len()), (RequestState::Waiting, 2));
}
