//! Advance reservations.

use super::*;

const HOUR: std::time::Duration = minutes(60);

fn reservation(group: &str, count: u64, start: Timestamp) -> Filing {
    Filing { start: Some(start), ..cpus(group, count, HOUR) }
}

fn run_to(scene: &mut Scene, time: Timestamp) {
    let span = time - scene.world.now;
    scene.run(span);
}

#[test]
fn others_run_until_they_are_fenced_and_then_evicted_in_time_also_through_a_restart() {
    let mut scene = Scene::full("", "guarantee = { cpus = 3 }");
    let start = scene.world.now + 3 * HOUR;
    let id = scene.file(reservation("rival", 3, start));
    run_to(&mut scene, start.less(minutes(25)));
    assert_eq!((scene.fenced(), scene.why_waiting(&id)), (0, vec![Reason::Reserved { start }]));
    scene.crash();
    run_to(&mut scene, start.less(minutes(15)));
    assert_eq!((scene.fenced(), scene.evictions(), scene.state(&id)), (3, 0, RequestState::Reserved));
    // The room of a job that ends now is kept, and is not booted into yet.
    scene.submit("juno", 2);
    let fenced = (0..4).find(|&job| scene.world.vms[&scene.host(job)].startd.as_ref().unwrap().drain.is_some());
    scene.world.finish_jobs(|job, _| Some(job) == fenced);
    run_to(&mut scene, start.less(minutes(3)));
    assert_eq!((scene.vms(), scene.evictions(), scene.count(CREATE)), (1, 2, 0));
    run_to(&mut scene, start);
    assert_eq!((scene.state(&id), scene.shown().alerts), (RequestState::Filled, vec![]));
    assert_eq!(scene.shown().evictions[0].claimant.ground, Ground::Reservation);
    run_to(&mut scene, start + HOUR + minutes(5));
    assert_eq!((scene.request(&id).request.has_succeeded(), scene.idle("juno"), scene.held()), (true, 1, 0));
}

#[test]
fn a_job_that_has_just_started_and_ignores_its_signal_does_not_make_it_late() {
    let mut scene = Scene::full("", "guarantee = { cpus = 4 }");
    let start = scene.world.now + HOUR;
    let id = scene.file(reservation("rival", 4, start));
    run_to(&mut scene, start.less(minutes(22)));
    scene.submit_as(&quirky(Quirk::IgnoresSigterm), 4, FOR_EVER);
    scene.finish_first(4);
    run_to(&mut scene, start);
    assert_eq!((scene.state(&id), scene.evictions()), (RequestState::Filled, 4));
}

#[test]
fn the_calendar_gives_the_earliest_start_that_it_then_keeps() {
    let mut scene = Scene::full("", "guarantee = { cpus = 3 }");
    let refusal =
        |scene: &mut Scene, count, start| match scene.try_to_file(reservation("rival", count, start), Role::Manager) {
            Err(Refusal::NotThen { why, earliest }) => (why, earliest),
            other => panic!("{other:?}"),
        };
    let now = scene.world.now;
    let (why, first) = refusal(&mut scene, 2, now + minutes(5));
    assert!(why.contains("to be ready") && first - now < minutes(25), "{why}, {first}");
    let early = scene.file(reservation("rival", 2, first));
    let beside = scene.file(reservation("rival", 1, first + minutes(30)));
    let (why, second) = refusal(&mut scene, 2, first + minutes(10));
    assert!(why.contains("would pass its guarantee") && second > first + HOUR, "{why}, {second}");
    refusal(&mut scene, 2, second.less(minutes(1)));
    let late = scene.file(reservation("rival", 2, second));
    let longer = scene.order(Order::Extend(early.clone(), minutes(5), Role::Manager)).unwrap();
    assert!(matches!(longer, Err(Refusal::Conflict(_))), "{longer:?}");
    for (id, start) in [(early, first), (beside, first + minutes(30)), (late, second)] {
        run_to(&mut scene, start);
        assert_eq!(scene.state(&id), RequestState::Filled);
    }
}

#[test]
fn more_than_the_guarantee_takes_an_admin_and_never_another_groups_guarantee() {
    let mut scene = Scene::full("guarantee = { cpus = 1 }\npriority = 9", "guarantee = { cpus = 1 }");
    let start = scene.world.now + HOUR;
    let mut ask = |count, role| scene.try_to_file(reservation("rival", count, start), role);
    assert!(matches!(ask(2, Role::Manager), Err(Refusal::Forbidden(_))));
    assert!(ask(4, Role::Admin).unwrap_err().to_string().contains("guaranteed to others"));
    let id = ask(3, Role::Admin).unwrap();
    run_to(&mut scene, start + minutes(50));
    assert_eq!((scene.state(&id), scene.evictions(), scene.count(CREATE)), (RequestState::Filled, 3, 3));
}

#[test]
fn on_an_empty_cloud_it_needs_only_a_boots_notice() {
    let mut scene = Scene::busy(1, "limit = { cpus = 4 }|[group.rival]\nguarantee = { cpus = 3 }");
    let start = scene.world.now + minutes(2);
    let id = scene.file(reservation("rival", 3, start));
    scene.submit("juno", 3);
    run_to(&mut scene, start);
    assert_eq!((scene.state(&id), scene.evictions()), (RequestState::Filled, 0));
}

#[test]
fn its_groups_own_workers_of_another_flavor_make_way() {
    let keys = "flavors = ['c1', 'c4']\nlimit = { cpus = 4 }|guarantee = { cpus = 4 }";
    let mut scene = Scene::new(keys);
    for _ in 0..4 {
        scene.submit("juno", 1);
        scene.run(minutes(1));
    }
    let (start, ask) = (scene.world.now + HOUR, Ask::Workers { flavor: "c4".into(), count: 1 });
    let id = scene.file(Filing { ask, ..reservation("juno", 0, start) });
    run_to(&mut scene, start);
    assert_eq!((scene.state(&id), scene.evictions(), scene.idle("juno")), (RequestState::Filled, 4, 0));
}

#[test]
fn work_that_cannot_be_evicted_delays_a_confirmation_and_borrows_no_reserved_room() {
    let mut scene = Scene::full("preemption = 'fence'\nmax_lifetime = '1d'", "guarantee = { cpus = 2 }");
    let start = scene.world.now + HOUR;
    let refusal = scene.try_to_file(reservation("rival", 2, start), Role::Manager);
    assert!(matches!(refusal, Err(Refusal::NotThen { earliest, .. }) if earliest - start > 23 * HOUR), "{refusal:?}");
    scene.finish_jobs();
    scene.run(minutes(10));
    let id = scene.file(reservation("rival", 2, start));
    scene.submit("juno", 4);
    run_to(&mut scene, start);
    assert_eq!((scene.state(&id), scene.idle("juno")), (RequestState::Filled, 2));
}

#[test]
fn an_admins_reservation_is_filled_though_its_groups_work_cannot_be_evicted() {
    let mut scene = Scene::new("limit = { cpus = 4 }|guarantee = { cpus = 1 }\nrestartable = false");
    let start = scene.world.now + HOUR;
    let id = scene.try_to_file(reservation("juno", 4, start), Role::Admin).unwrap();
    run_to(&mut scene, start);
    assert_eq!(scene.state(&id), RequestState::Filled);
}

#[test]
fn a_worker_that_is_only_partly_within_a_guarantee_makes_way() {
    let keys = "flavors = ['c2', 'c4']\nlimit = { cpus = 8 }|guarantee = { cpus = 6 }\n[group.rival]\nguarantee = { cpus = 2 }";
    let wide = JobSpec { shape: Resources { cpus: 4, ..job("juno").shape }, ..job("juno") };
    let mut scene = Scene::new(keys).filled(&wide, 2);
    let start = scene.world.now + HOUR;
    let id = scene.file(reservation("rival", 2, start));
    run_to(&mut scene, start);
    assert_eq!((scene.state(&id), scene.evictions(), scene.idle("juno")), (RequestState::Filled, 1, 1));
}

#[test]
fn it_adopts_no_worker_that_is_larger_than_the_calendar_has_it() {
    let keys = "flavors = ['c1', 'c4']\nlimit = { cpus = 4 }|guarantee = { cpus = 1 }\n[group.rival]\nguarantee = { cpus = 3 }";
    let mut scene = Scene::busy(4, keys);
    let start = scene.world.now + HOUR;
    let id = scene.file(reservation("juno", 1, start));
    run_to(&mut scene, start);
    scene.submit("rival", 3);
    scene.run(minutes(20));
    assert_eq!((scene.state(&id), scene.idle("rival")), (RequestState::Filled, 0));
}

#[test]
fn a_later_one_is_not_confirmed_if_it_could_take_an_earlier_ones_only_site() {
    let mut scene = Scene::two_sites("limit = { cpus = 2 }", "flavors = ['c2']\nlimit = { cpus = 2 }");
    let (start, of) = (scene.world.now + HOUR, |flavor: &str, count| Ask::Workers { flavor: flavor.into(), count });
    let mut ask = |ask| scene.try_to_file(Filing { ask, ..reservation("juno", 0, start) }, Role::Admin).is_ok();
    assert_eq!([of("c1", 2), Ask::Cpus { cpus: 2, memory_per_cpu: 0 }, of("c2", 1)].map(&mut ask), [true, false, true]);
}
