//! Idle jobs bring up VMs, run on them, and the VMs go away.

use crate::harness::{nova::Nova, *};

#[test]
fn two_groups_jobs_of_four_shapes_each_run_once_on_their_own_vms_which_then_go() {
    let nova = Nova::sign_in("cloud-a");
    let site = nova::site("'c1', 'c2', 'c4', 'c8'", "");
    let mut world = World::new(&format!("{site}[defaults]\nidle_grace = '2s'\n{GROUPS}"), "");
    // Nova's tag filter ignores case, so it lists this one with ours.
    let foreign = nova.create_foreign("1", &format!("updraft:{}", world.name.to_uppercase()));
    let foreign_before = nova.server(&foreign);
    world.serve();

    world.submit(ALICE, "requirements = OpSys == \"WINDOWS\" || TARGET.HasUnobtainium\nqueue 50");
    world.wait_for_reasons(&[("requirements", 50)]);
    let shown = succeed(&mut world.updraft(&["status"]), "");
    assert!(
        shown
            .lines()
            .any(|line| line.contains(" 50 ") && line.contains("fits no flavor") && line.contains("Requirements")),
        "{shown}"
    );
    assert_eq!(world.boots(), 0);

    world.submit_gated(ALICE, "request_memory = 1900\nqueue 4");
    world.submit_gated(ALICE, "request_cpus = 8\nrequest_memory = 15000\nqueue");
    world.submit_gated(BOB, "request_cpus = 4\nrequest_memory = 7600\nqueue");
    world.submit_gated(BOB, "request_memory = 7000\nqueue");
    world.submit_gated(BOB, "request_memory = 500\nqueue");
    wait_until("all eight to run at once", || world.running().len() == 8);
    let servers = nova.servers_of(&world.name);
    let metrics = world.get("/metrics");
    assert!(metrics.contains("updraft_jobs_blocked{group=\"juno\",reason=\"requirements\"} 50\n"), "{metrics}");
    world.open_gate();

    let jobs = world.completed(8);
    for (group, worker) in &jobs {
        let server = servers.iter().find(|server| server["name"] == **worker).unwrap();
        assert_eq!(server["metadata"]["updraft:group"], **group);
    }
    assert_eq!(jobs.iter().filter(|(group, _)| group == "juno").count(), 5);
    world.wait_until_empty();
    assert_eq!(nova.servers_of(&world.name), [foreign_before], "only the foreign server is left, and it is unchanged");
    assert_eq!(world.status().failures, []);
    assert_eq!(world.get("/healthz"), r#"{"stale":[],"status":"ok"}"#);
    nova.delete(&foreign);
}

#[test]
fn a_restart_adopts_running_vms_even_without_its_database() {
    let nova = Nova::sign_in("cloud-a");
    let mut world = World::new(&format!("{}[defaults]\nidle_grace = '2s'\n{GROUPS}", nova::site("'c2'", "")), "");
    world.serve();
    world.submit_gated(ALICE, "queue 2");
    wait_until("the create", || !nova.servers_of(&world.name).is_empty());
    world.kill();
    world.serve();
    wait_until("the jobs to run", || world.running().len() == 2);

    world.kill();
    let renamed = std::fs::read_to_string(world.path("updraft.toml")).unwrap().replace(&world.name, "other");
    std::fs::write(world.path("renamed.toml"), renamed).unwrap();
    let refused = attempt(world.updraft(&["serve", "--config"]).arg(world.path("renamed.toml")), "");
    assert!(all_text(&refused).contains(&format!("set name = \"{}\"", world.name)), "{}", all_text(&refused));
    std::fs::remove_file(world.path("updraft.db")).unwrap();
    // The refused start may have closed the database, which removes these.
    for file in ["updraft.db-wal", "updraft.db-shm"] {
        std::fs::remove_file(world.path(file)).ok();
    }
    world.serve();
    wait_until("the worker to be adopted", || world.ready_workers() == world.running()[..1]);
    let second = attempt(&mut world.updraft(&["serve"]), "");
    assert!(all_text(&second).contains("another updraft is already running"), "{}", all_text(&second));

    world.open_gate();
    world.completed(2);
    world.wait_until_empty();
    assert_eq!((world.boots(), nova.servers_of(&world.name).len()), (1, 0));
}
