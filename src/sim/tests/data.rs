//! Placing by data, and booking storage.

use super::*;

const GIB: u64 = 1 << 10;

fn reads(names: &str, locality: &str) -> Needs {
    Needs::parse(names, Some(locality), None).unwrap()
}

fn writes(output: u64) -> Needs {
    Needs { output, ..Needs::default() }
}

fn with_rucio(other: &str) -> Scene {
    Scene::two_sites("", &format!("flavors = ['c1']\n{other}\n[data.rucio]\nurl = 'https://r'\ntoken_file = 't'"))
}

fn publish(scene: &mut Scene, name: &str, mebibytes: u64, site: &str) {
    let mut dataset = Dataset::default();
    dataset.add_file(mebibytes << 20, [&site.into()]);
    scene.world.data.datasets.insert(name.into(), dataset);
}

fn with_storage(free: u64, keys: &str) -> Scene {
    let mut scene = Scene::new(&format!("storage = {{ path = '/d', keep_free = '1G' }}|{keys}"));
    scene.world.data.free.insert("main".into(), free + GIB);
    scene
}

#[test]
fn a_consumer_waits_for_its_dataset_and_then_runs_only_where_that_is() {
    let mut scene = with_rucio("limit = { cpus = 2 }\n[defaults]\nidle_grace = '1d'").filled(&job("juno"), 2);
    scene.finish_jobs();
    scene.submit_as(&job("juno").needing(reads("juno:a", "require")), 3, FOR_EVER);
    scene.run(minutes(30));
    assert_eq!((scene.reasons(), scene.count(CREATE)), (vec![("no_dataset".into(), 3)], 0));
    publish(&mut scene, "juno:a", 1, "other");
    scene.run(minutes(120));
    assert_eq!((scene.reasons(), scene.servers()), (vec![("site_limit".into(), 1)], [2, 2]));

    publish(&mut scene, "juno:b", 1, "main");
    scene.submit_as(&job("juno").needing(reads("juno:a juno:b", "require")), 1, FOR_EVER);
    scene.submit_as(&job("juno").needing(reads("typo", "prefer")), 1, FOR_EVER);
    scene.run(minutes(1));
    assert_eq!(scene.reasons()[..2], [("bad_data".into(), 1), ("no_replica".into(), 1)]);
}

#[test]
fn a_preference_waits_for_as_long_as_moving_the_data_would_take() {
    let mut scene = with_rucio("limit = { cpus = 2 }");
    publish(&mut scene, "juno:a", 100 * 20 * 60, "other");
    scene.submit_as(&job("juno").needing(reads("juno:a", "prefer")), 3, FOR_EVER);
    scene.run(minutes(19));
    assert_eq!(scene.servers(), [0, 2]);
    scene.run(minutes(6));
    assert_eq!((scene.servers(), scene.idle("juno"), scene.count(CREATE)), ([1, 2], 0, 3));
}

#[test]
fn a_catalog_that_hangs_holds_up_only_what_it_has_never_answered_for() {
    let mut scene = with_rucio("");
    ["juno:a", "juno:b"].into_iter().for_each(|name| publish(&mut scene, name, 1, "other"));
    let reading = |name| job("juno").needing(reads(name, "require"));
    scene = scene.filled(&reading("juno:a"), 1);
    scene.trouble(Service::Data, Trouble::Hanging);
    [reading("juno:a"), reading("juno:b"), job("juno")].iter().for_each(|spec| scene.submit_as(spec, 1, FOR_EVER));
    scene.run(minutes(2));
    assert_eq!((scene.servers(), scene.reasons()), ([1, 2], vec![("stale_reading".into(), 1)]));
}

#[test]
fn a_request_is_placed_by_its_data_and_keeps_its_workers_when_the_replica_goes() {
    let mut scene = with_rucio("");
    publish(&mut scene, "juno:a", 1, "other");
    let id = scene.file(Filing { needs: reads("juno:a", "require"), ..cpus("juno", 2, minutes(60)) });
    scene.run(minutes(5));
    publish(&mut scene, "juno:a", 1, "main");
    scene.run(minutes(30));
    assert_eq!((scene.state(&id), scene.servers(), scene.count(CREATE)), (RequestState::Filled, [0, 2], 2));
}

#[test]
fn producers_run_in_turn_also_on_idle_workers_and_written_bytes_count_once() {
    let mut scene = with_storage(100 * GIB, "idle_grace = '1d'").filled(&job("juno"), 4);
    scene.finish_jobs();
    scene.submit_as(&job("juno").needing(writes(60 * GIB)), 2, FOR_EVER);
    scene.run(minutes(30));
    assert_eq!((scene.reasons(), scene.world.data.free["main"]), (vec![("storage".into(), 1)], 41 * GIB));
    scene.submit_as(&job("juno").needing(writes(40 * GIB)), 1, FOR_EVER);
    scene.run(minutes(2));
    assert_eq!(scene.idle("juno"), 1);
    scene.crash();
    scene.finish_jobs();
    scene.run(minutes(10));
    assert_eq!(scene.idle("juno"), 1);
    scene.world.data.free.insert("main".into(), 61 * GIB);
    scene.run(minutes(2));
    assert_eq!((scene.idle("juno"), scene.count(CREATE)), (0, 0));
}

#[test]
fn a_stream_of_small_producers_does_not_starve_a_large_one_and_one_that_cannot_fit_stops_none() {
    let mut scene = with_storage(100 * GIB, "[group.dyw]");
    // Outputs are carried off as they are written.
    let stream = |scene: &mut Scene, span| {
        for _ in 0..span / 2 {
            scene.submit_as(&job("juno").needing(writes(10 * GIB)), 1, minutes(14));
            scene.world.data.free.insert("main".into(), 101 * GIB);
            scene.run(minutes(2));
        }
    };
    stream(&mut scene, 20);
    for size in [500, 70] {
        scene.submit_as(&job("dyw").needing(writes(size * GIB)), 1, minutes(5));
    }
    stream(&mut scene, 50);
    assert_eq!(scene.idle("dyw"), 2);
    stream(&mut scene, 40);
    assert_eq!(scene.idle("dyw"), 1);
    stream(&mut scene, 60);
    assert!(scene.idle("juno") <= 2, "{} wait", scene.idle("juno"));
}

#[test]
fn no_crash_or_lost_reply_lets_producers_overfill_the_storage() {
    for effects in 0..40 {
        let mut scene = with_storage(10 * GIB, "");
        scene.submit_as(&job("juno").needing(writes(3 * GIB)), 8, minutes(1));
        scene.befall(Mishap::Crash(effects));
        if effects % 2 == 0 {
            scene.trouble(schedd(), Trouble::LosesReplies);
        }
        scene.run(minutes(3));
        scene.mend();
        scene.run(minutes(20));
        assert_eq!(scene.reasons(), [("storage".into(), 5)], "after {effects} effects");
    }
}

#[test]
fn a_producer_that_loses_its_place_gives_its_space_back() {
    let mut scene = with_storage(10 * GIB, "[group.dyw]");
    scene.world.faults.new_servers = vec![(None, Ailment::NeverJoins)];
    scene.submit_as(&job("juno").needing(writes(6 * GIB)), 1, FOR_EVER);
    scene.run(seconds(10));
    assert_eq!(scene.shown().sites[0].storage.unwrap().booked, 6 * GIB);
    scene.mend();
    scene.ask(Order::Pause(PauseTarget { acts: vec![Act::Boots], site: None, group: Some("juno".into()) }, None));
    scene.submit_as(&job("dyw").needing(writes(6 * GIB)), 1, FOR_EVER);
    scene.run(minutes(60));
    assert_eq!((scene.idle("juno"), scene.idle("dyw")), (1, 0));
}

#[test]
fn requests_book_their_output_through_a_restart_and_until_their_end() {
    let mut scene = with_storage(100 * GIB, "");
    let producer = || Filing { needs: writes(60 * GIB), spread: Spread::OneSite, ..cpus("juno", 1, minutes(30)) };
    let [first, second] = [(); 2].map(|()| scene.file(producer()));
    scene.run(minutes(5));
    scene.crash();
    scene.run(minutes(5));
    assert_eq!(scene.why_waiting(&second), [Reason::Storage { needs: 60 * GIB, free: 40 * GIB }]);
    scene.run(minutes(35));
    assert_eq!([&first, &second].map(|id| scene.state(id)), [RequestState::Expired, RequestState::Filled]);
}

#[test]
fn a_request_that_requires_its_data_stays_with_it_through_a_restart_while_the_catalog_is_down() {
    let mut scene = with_rucio("").filled(&job("juno"), 1);
    publish(&mut scene, "juno:a", 1, "other");
    let id = scene.file(Filing { needs: reads("juno:a", "require"), ..cpus("juno", 2, minutes(60)) });
    scene.run(minutes(5));
    scene.trouble(Service::Data, Trouble::Down);
    scene.crash();
    scene.run(minutes(20));
    scene.mend();
    scene.run(minutes(10));
    assert_eq!((scene.state(&id), scene.servers(), scene.count(CREATE)), (RequestState::Filled, [1, 2], 2));
}

#[test]
fn a_producer_that_htcondor_does_not_start_rests_without_its_space() {
    let mut scene = with_storage(10 * GIB, "idle_grace = '1h'");
    scene.pace.may_rest = false;
    scene.world.faults.starts_per_cycle = Some(0);
    scene.submit_as(&job("juno").needing(writes(6 * GIB)), 1, FOR_EVER);
    scene.run(minutes(5));
    assert_eq!((scene.reasons(), scene.shown().sites[0].storage.unwrap().booked), (vec![("unmatched".into(), 1)], 0));
    scene.mend();
    scene.run(minutes(5));
    assert_eq!(scene.idle("juno"), 0);
}
