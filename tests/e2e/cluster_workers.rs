//! The pool's workers as batch jobs.

use std::fs;

use updraft::model::Ground;

use crate::harness::*;

#[test]
fn demand_overflows_to_slurm_and_a_job_is_moved_before_its_workers_time_limit() {
    let mut world = World::for_clusters_beside(&local_site(SMALL, 2));
    let keys = format!(
        "environment.CONDOR_CONFIG = {:?}\nflavors = [{SMALL}]\nmax_time = '2m'\ncondor_config = {:?}\n",
        world.path("cm/condor_config"),
        "NETWORK_INTERFACE = 127.0.0.1\nBIND_ALL_INTERFACES = false\nENABLE_IPV6 = false\nNO_DNS = true\nDEFAULT_DOMAIN_NAME = lab\nTRUST_DOMAIN = lab"
    );
    let cloud = local_site("{ name = 'small', cpus = 2, memory = '4G', price = 0 }", 2);
    world.serve_sites(&format!("[defaults]\nidle_grace = '0s'\n{cloud}{}{keys}", world.cluster("slurm", 4)));
    world.submit_gated(ALICE, "request_cpus = 2\nqueue 4");
    wait_until("three jobs to run", || world.running().len() == 3);
    let slurm = |world: &World| {
        succeed(world.command("squeue").env("SLURM_CONF", world.path("slurm/slurm.conf")).args(["-ho", "%u %T"]), "")
    };
    assert_eq!(slurm(&world), format!("{} RUNNING\n", world.account()).repeat(2));
    world.kill();
    world.serve();

    // The account cannot remove what root keeps in a worker's directory.
    let workers = world.at_home(&format!(".updraft-{}-slurm-{}/workers", world.name, world.account()));
    let blocked = fs::read_dir(&workers).unwrap().next().unwrap().unwrap().path();
    fs::create_dir_all(blocked.join("kept/by root")).unwrap();

    let eviction = wait_for("an eviction", || world.status().evictions.pop());
    assert_eq!(eviction.claimant.ground, Ground::TimeLimit);
    world.open_gate();
    wait_until("a delete to fail", || world.log().contains("kept/by root"));
    assert!(blocked.join("mark").exists());
    fs::remove_dir_all(blocked.join("kept")).unwrap();
    assert_eq!(world.history(4, "ExitCode").iter().filter(|row| row.ends_with(" 0")).count(), 4);
    world.wait_until_empty();
    let left = fs::read_dir(workers).unwrap();
    assert_eq!((slurm(&world), left.count(), world.status().failures), (String::new(), 0, vec![]));
}
