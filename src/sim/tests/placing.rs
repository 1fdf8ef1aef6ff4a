//! The choice between sites.

use super::{ordering::pause, *};

#[test]
fn the_cheaper_site_fills_first_though_it_boots_few_at_a_time_and_the_rest_spills() {
    let cheap = "flavors = [{ name = 'c1', price = 0.02 }]\nlimit = { cpus = 10 }\nmax_booting = 3";
    let mut scene = Scene::two_sites("flavors = [{ name = 'c1', price = 0.05 }]", cheap);
    scene.submit("juno", 8);
    scene.run(minutes(3));
    assert_eq!(scene.servers(), [0, 8]);
    scene.submit("juno", 6);
    scene.run(minutes(3));
    assert_eq!((scene.servers(), scene.idle("juno")), ([4, 10], 0));
}

#[test]
fn a_cheaper_site_that_is_down_is_not_waited_for() {
    let mut scene = Scene::two_sites("", "flavors = [{ name = 'c1', price = 1 }]");
    scene.run(minutes(1));
    scene.trouble(cloud(), Trouble::Down);
    scene.submit("juno", 20);
    scene.run(minutes(5));
    assert_eq!((scene.servers(), scene.idle("juno")), ([0, 20], 0));
}

#[test]
fn a_site_whose_workers_have_lately_failed_comes_second_for_an_hour() {
    let mut scene = Scene::two_sites("", "flavors = ['c1']");
    scene.submit("juno", 1);
    scene.run(minutes(20));
    let host = scene.host(0);
    scene.vm(host).state = ServerState::Off;
    scene.remove_idle("juno");
    scene.finish_jobs();
    scene.run(minutes(10));
    assert_eq!((scene.shown().failures.len(), scene.servers()), (1, [0, 0]));
    scene.submit("juno", 1);
    scene.run(minutes(60));
    assert_eq!(scene.servers(), [0, 1]);
    scene.submit("juno", 1);
    scene.run(minutes(2));
    assert_eq!(scene.servers(), [1, 1]);
}

#[test]
fn a_group_boots_only_where_it_may() {
    let mut scene = Scene::two_sites("groups = ['dyw']", "flavors = ['c1']\nlimit = { cpus = 2 }");
    scene.submit("juno", 3);
    scene.submit("dyw", 1);
    scene.run(minutes(2));
    assert_eq!((scene.servers(), scene.reasons()), ([1, 2], vec![("site_limit".into(), 1)]));
}

#[test]
fn nothing_is_taken_back_while_another_site_has_room_and_is_only_paced() {
    let other = "flavors = [{ name = 'c1', price = 1 }]\nmax_booting = 2\n[group.owner]\nguarantee = { cpus = 8 }";
    let mut scene = Scene::two_sites("limit = { cpus = 4 }", other).filled(&job("juno"), 4);
    scene.run(minutes(15));
    scene.submit("owner", 8);
    scene.run(minutes(5));
    assert_eq!((scene.servers(), scene.count(FENCE), scene.idle("owner")), ([4, 8], 0, 0));
}

#[test]
fn a_cheaper_site_whose_workers_never_join_is_waited_for_only_until_they_are_late() {
    let mut scene = Scene::two_sites("max_booting = 3\njoin_timeout = '5m'", "flavors = [{ name = 'c2', price = 1 }]");
    scene.world.faults.new_servers = vec![(Some("c1".into()), Ailment::NeverJoins)];
    pause(&mut scene, Act::Deletes);
    scene.submit("juno", 10);
    scene.run(minutes(10));
    assert_eq!((scene.servers(), scene.idle("juno")), ([3, 5], 0));
}

#[test]
fn a_flavor_with_no_price_is_no_bargain_beside_one_that_has_one() {
    let mut scene = Scene::new("flavors = [{ name = 'c2', price = 0.1 }, 'c32']|");
    scene.submit("juno", 1);
    scene.run(minutes(2));
    assert_eq!(scene.shown().sites[0].usage.cpus, 2);
}

#[test]
fn of_two_sites_that_have_both_been_timed_the_quicker_is_chosen() {
    let mut scene = Scene::two_sites("limit = { cpus = 1 }", "flavors = ['c1']\nlimit = { cpus = 1 }");
    for boot_time in [minutes(10), seconds(20)] {
        scene.world.setup.boot_time = boot_time;
        scene.submit("juno", 1);
        scene.run(minutes(12));
    }
    scene.finish_jobs();
    scene.run(minutes(30));
    scene.submit("juno", 1);
    scene.run(minutes(2));
    assert_eq!(scene.servers(), [0, 1]);
}
