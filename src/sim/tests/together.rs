//! All or nothing, and backfill.

use std::{fmt::Write as _, time::Duration};

use super::*;
use crate::sim::{fixed_pool, workload::Workload};

fn gang(group: &str, count: u64, lasts: Duration) -> Filing {
    Filing { spread: Spread::Together, ..cpus(group, count, lasts) }
}

fn pool(count: u64, order: &str) -> Scene {
    let keys = format!("[group.dyw]\n[defaults]\nidle_grace = '0s'\n[sharing]\norder = '{order}'");
    Scene::new(&format!("limit = {{ cpus = {count} }}\nmax_booting = 4|{keys}"))
}

#[test]
fn two_that_do_not_fit_together_run_in_turn_and_neither_holds_a_part() {
    let mut scene = pool(10, "easy");
    scene.ask(Order::Pause(PauseTarget::default(), None));
    let [first, second] = ["juno", "dyw"].map(|group| scene.file(gang(group, 6, minutes(30))));
    scene.ask(Order::Resume(PauseTarget::default()));
    scene.run(minutes(20));
    let start = scene.request(&first).until.unwrap();
    assert_eq!((scene.state(&first), scene.vms()), (RequestState::Filled, 6));
    assert_eq!(scene.why_waiting(&second), [Reason::Scheduled { start }]);
    scene.crash();
    scene.run(minutes(15));
    assert_eq!((scene.state(&second), scene.count(CREATE)), (RequestState::Filled, 12));
    assert!(scene.request(&first).request.has_succeeded());
}

#[test]
fn only_what_cannot_delay_the_first_in_line_goes_ahead_of_it() {
    for (order, passes) in [("fcfs", false), ("easy", true)] {
        let mut scene = pool(10, order);
        scene.file(gang("juno", 4, minutes(60)));
        let head = scene.file(gang("juno", 9, minutes(10)));
        let long = [gang("dyw", 2, minutes(120)), cpus("juno", 2, minutes(120))].map(|filing| scene.file(filing));
        let harmless = [gang("dyw", 2, minutes(30)), cpus("juno", 1, minutes(30)), cpus("dyw", 1, minutes(30))];
        let harmless = harmless.map(|filing| scene.file(filing));
        scene.run(minutes(5));
        scene.submit("dyw", 6);
        scene.run(minutes(5));
        for id in &long {
            assert!(matches!(&scene.why_waiting(id)[..], [Reason::Behind { request, .. }] if *request == head));
        }
        let filled = [0, 1].map(|index| scene.state(&harmless[index]) == RequestState::Filled);
        assert_eq!(filled, [passes; 2], "{order}");
        scene.remove_idle("dyw");
        scene.finish_jobs();
        scene.run(minutes(55));
        assert_eq!(scene.state(&head), RequestState::Filled, "{order}: {:?}", scene.shown().waiting);
    }
}

#[test]
fn it_takes_its_guarantee_back_all_at_once_and_nothing_if_that_is_not_enough() {
    for (count, evictions) in [(3, 3), (4, 0)] {
        let mut scene = Scene::full("guarantee = { cpus = 1 }", "guarantee = { cpus = 3 }");
        let id = scene.file(gang("rival", count, minutes(60)));
        scene.run(minutes(20));
        assert_eq!((scene.evictions(), scene.count(FENCE) > 0), (evictions, evictions > 0));
        assert_eq!(scene.request(&id).ready, evictions as u64);
    }
}

#[test]
fn it_boots_nothing_while_a_fair_share_drains_and_then_keeps_more_than_its_share() {
    let mut scene = Scene::full("", "");
    scene.submit("juno", 10);
    let id = scene.file(gang("rival", 2, minutes(60)));
    scene.run(minutes(2));
    let fenced = (0..4).find(|&job| scene.world.vms[&scene.host(job)].startd.as_ref().unwrap().drain.is_some());
    scene.world.finish_jobs(|job, _| Some(job) == fenced);
    scene.run(minutes(10));
    assert_eq!((scene.vms(), scene.why_waiting(&id)), (3, vec![Reason::Reclaiming { is_slow: true }]));
    scene.remove_idle("juno");
    scene.finish_jobs();
    let more = scene.file(gang("rival", 2, minutes(60)));
    scene.run(minutes(5));
    scene.submit("juno", 10);
    scene.run(minutes(30));
    assert_eq!([&id, &more].map(|id| scene.state(id)), [RequestState::Filled; 2]);
}

#[test]
fn one_site_means_one_and_otherwise_it_may_span_them() {
    for (spread, servers) in [(Spread::OneSite, [0, 3]), (Spread::Together, [2, 1])] {
        let mut scene =
            Scene::two_sites("limit = { cpus = 2 }", "flavors = ['c1']\nlimit = { cpus = 3 }\nmax_booting = 1");
        let id = scene.file(Filing { spread, ..cpus("juno", 3, minutes(60)) });
        scene.run(minutes(5));
        assert_eq!((scene.state(&id), scene.servers()), (RequestState::Filled, servers));
        let large = scene.try_to_file(Filing { spread, ..cpus("dyw", 4, minutes(60)) }, Role::Manager);
        assert_eq!(matches!(large, Err(Refusal::Never(_))), spread == Spread::OneSite);
    }
}

#[test]
fn a_part_is_let_go_when_the_rest_does_not_join() {
    let mut scene = Scene::new("join_timeout = '3m'|idle_grace = '0s'");
    let id = scene.file(gang("juno", 3, minutes(60)));
    scene.run(seconds(3));
    scene.world.vms.values_mut().take(1).for_each(|vm| vm.ailment = Some(Ailment::NeverJoins));
    scene.boots(Ailment::NeverJoins);
    scene.run(minutes(2));
    assert_eq!((scene.request(&id).ready, scene.request(&id).until), (2, None));
    scene.run(minutes(6));
    assert_eq!((scene.request(&id).ready, scene.world.ads.len()), (0, 0));
    scene.mend();
    scene.run(minutes(40));
    assert_eq!(scene.state(&id), RequestState::Filled);
}

/// The runs are long, so that the time which boots take changes no turn.
#[test]
fn the_whole_broker_takes_requests_in_the_turns_that_the_fixed_pool_does() {
    for (seed, order) in (0..6).zip([QueueOrder::Fcfs, QueueOrder::Easy, QueueOrder::Smallest].into_iter().cycle()) {
        let (mut random, mut trace) = (fastrand::Rng::with_seed(seed), String::new());
        for job in 0..8 {
            let (lasts, size) = (900 << ((3 * job + seed) % 5), random.u64(1..=8));
            writeln!(trace, "{job} {} 0 {lasts} {size} 0 0 {size} {lasts} 0 1 1 1 0 0 0 0 0", 60 * job).unwrap();
        }
        let workload = Workload::read(trace.as_bytes()).unwrap();
        let (starts, mut scene) = (fixed_pool::starts(&workload, 8, order), pool(8, &label(&order)));
        let ids = Vec::from_iter(starts.iter().map(|(job, _)| {
            scene.run(seconds(55));
            scene.file(gang("juno", job.shape.cpus, job.asked))
        }));
        let last = starts.iter().map(|&(_, start)| start - Timestamp(0)).max().unwrap();
        scene.run(last + minutes(10));
        for (id, (_, start)) in ids.iter().zip(starts) {
            let real = scene.request(id).request.started.unwrap() - scenario::START;
            assert!(real.abs_diff(start - Timestamp(0)) < minutes(8), "{order:?}: {real:?} and {start}, in\n{trace}");
        }
    }
}

#[test]
fn one_that_loses_a_worker_for_good_lets_the_rest_go() {
    let mut scene = Scene::new("limit = { cpus = 4 }|[group.owner]\nguarantee = { cpus = 1 }");
    let id = scene.file(gang("juno", 4, minutes(600)));
    scene.run(minutes(5));
    scene.submit("owner", 1);
    scene.run(minutes(20));
    assert_eq!((scene.state(&id), scene.vms(), scene.idle("owner")), (RequestState::Waiting, 1, 0));
    scene.finish_jobs();
    scene.run(minutes(5));
    assert_eq!(scene.state(&id), RequestState::Filled);
}

#[test]
fn neither_its_groups_guarantee_nor_an_extension_delays_the_first_in_line() {
    let mut scene = Scene::new("limit = { cpus = 10 }|guarantee = { cpus = 6 }\n[sharing]\norder = 'easy'");
    let [first, _, later] =
        [(4, 60), (9, 60), (2, 600)].map(|(count, lasts)| scene.file(gang("juno", count, minutes(lasts))));
    scene.run(minutes(5));
    assert!(matches!(scene.why_waiting(&later)[..], [Reason::Behind { .. }]));
    let mut extend = |role| scene.order(Order::Extend(first.clone(), minutes(5), role)).unwrap().is_ok();
    assert_eq!([Role::Manager, Role::Admin].map(&mut extend), [false, true]);
}

#[test]
fn one_on_one_site_is_still_there_after_a_restart() {
    let mut scene = Scene::two_sites("limit = { cpus = 1 }", "flavors = ['c1']").filled(&job("juno"), 1);
    let id = scene.file(Filing { spread: Spread::OneSite, ..cpus("juno", 3, minutes(60)) });
    scene.run(minutes(5));
    scene.crash();
    scene.run(minutes(20));
    assert_eq!((scene.state(&id), scene.servers(), scene.count(CREATE)), (RequestState::Filled, [1, 3], 3));
}
