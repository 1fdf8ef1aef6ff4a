//! What went wrong for other brokers' users: storms, outages and expiry. Case 18 is in `tests/e2e`.

use super::*;
use crate::policy::{Identity, Recipe};

#[test]
fn case_13_failing_boots_and_deletes_never_pass_the_cap() {
    let mut scene = Scene::new("limit = { workers = 4 }");
    scene.submit("juno", 1000);
    scene.boots(Ailment::FailsToSpawn);
    (scene.world.faults.deletes_fail, scene.pace.step) = (true, minutes(1));
    scene.run(DAY);
    assert_eq!((scene.count(CREATE), scene.vms(), scene.shown().alerts.len() >= 4), (4, 4, true));
}

#[test]
fn case_14_a_broken_bootstrap_is_probed_singly_spares_other_flavors_and_recovers_unaided() {
    for ailment in [Ailment::NeverJoins, Ailment::DiesAfter(seconds(30))] {
        let mut scene =
            Scene::new("flavors = ['c1', 'c2']\njoin_timeout = '2m'|limit = { workers = 10 }\n[group.other]");
        scene.world.faults.new_servers = vec![(Some("c2".into()), ailment)];
        scene.submit_as(&JobSpec { shape: Resources { cpus: 2, ..job("").shape }, ..job("juno") }, 1000, FOR_EVER);
        scene.pace.step = seconds(5);
        scene.run(minutes(120));
        let probes = scene.count(CREATE) - 10;
        assert!((5..=14).contains(&probes), "{probes} with {ailment:?}");
        scene.submit("other", 1);
        scene.run(minutes(1));
        assert_eq!(scene.idle("other"), 0);
        scene.mend();
        scene.run(minutes(30));
        assert_eq!(scene.world.jobs.placed.len(), 11, "{ailment:?}");
    }
}

#[test]
fn case_15_a_black_hole_is_quarantined_and_one_users_broken_jobs_condemn_nothing() {
    let mut scene = Scene::busy(5, "limit = { workers = 5 }");
    let hole = scene.host(0);
    scene.submit("juno", 500);
    scene.finish_first(1);
    scene.vm(hole).ailment = Some(Ailment::BlackHole);
    scene.world.finish_jobs(|job, _| job == 5);
    scene.run(minutes(10));
    assert_eq!(
        (scene.shown().failures[0].cause, scene.world.vms.contains_key(&hole), scene.vms()),
        (Departure::BlackHole, false, 5)
    );
    assert!(scene.idle("juno") > 450, "{} are left", scene.idle("juno"));

    // They all meet the one free worker, or all five.
    for free in [1, 5] {
        let mut scene = Scene::busy(5, "limit = { workers = 5 }");
        scene.submit_as(&quirky(Quirk::Broken), 2000, FOR_EVER);
        scene.finish_first(free);
        scene.run(minutes(5));
        assert_eq!((scene.count(FENCE), scene.count(|action| matches!(action, Action::ReadRuns(_))) > 0), (0, true));
    }
}

#[test]
fn case_16_a_port_quota_is_tried_rarely_and_named() {
    let mut scene = Scene::new("");
    scene.trouble(cloud(), Trouble::Answers(403));
    scene.submit("juno", 100);
    scene.run(minutes(60));
    assert!(scene.count(CREATE) <= 18, "{}", scene.count(CREATE));
    assert!(scene.shown().waiting[0].why.contains("ports exceeded"));
}

#[test]
fn case_17_a_rate_limit_gets_its_silence() {
    let mut scene = Scene::busy(20, "idle_grace = '0s'");
    scene.trouble(cloud(), Trouble::Answers(429));
    let to_cloud = |action: &Action| {
        CREATE(action) || DELETE(action) || matches!(action, Action::ReadSite { .. } | Action::ReadCatalog(_))
    };
    while scene.count(to_cloud) == 0 {
        scene.run(seconds(1));
    }
    scene.mend();
    scene.finish_first(10);
    scene.run(minutes(5));
    let times = scene.times(to_cloud);
    assert_eq!((times[1] - times[0] >= minutes(2), scene.vms()), (true, 10));
}

#[test]
fn case_19_a_workers_token_outlasts_its_boot_its_life_and_its_drain() {
    let policy = Scene::new("join_timeout = '5h'|max_lifetime = '400d'").world.setup.policy.clone();
    let recipe = Recipe::new(&policy, &Identity::new(None, "cm".into(), "lab".into()), &"main".into(), &"juno".into());
    assert!(recipe.token_lifetime >= minutes(5 * 60 + (400 + 30) * 24 * 60));
}

#[test]
fn case_20_a_service_that_never_replies_shows_as_stale_and_then_recovers() {
    for service in [cloud(), schedd(), Service::Collector] {
        let mut scene = Scene::busy(1, "");
        let stale = |scene: &Scene| scene.shown().sources.iter().filter(|source| !source.fresh).count();
        scene.trouble(service.clone(), Trouble::Hanging);
        scene.run(minutes(3));
        assert!(stale(&scene) > 0, "{service:?}");
        scene.submit("juno", 1);
        scene.mend();
        scene.run(minutes(5));
        assert_eq!((stale(&scene), scene.idle("juno")), (0, 0), "{service:?}");
    }
}
