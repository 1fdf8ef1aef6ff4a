//! The lab's two projects as two sites.

use crate::harness::{nova::Nova, *};

#[test]
fn the_cheap_cloud_fills_first_the_rest_spills_and_a_barred_group_is_no_guest_there() {
    let _alone = nova::CLOUD_B.lock();
    let dear = nova::site("{ name = 'c2', price = 0.10 }", "groups = ['juno']");
    let cheap = nova::site("{ name = 'c2', price = 0.01 }", "cloud = 'cloud-b'\nlimit = { cpus = 2 }")
        .replace("[site.lab]", "[site.thrifty]");
    let groups = format!("[defaults]\nidle_grace = '1s'\n{GROUPS}runs_on = ['dyw', 'juno']\nlimit = {{ cpus = 0 }}\n");
    let mut world = World::new(&format!("{dear}{cheap}{groups}"), "");
    world.serve();
    let servers = || ["cloud-a", "cloud-b"].map(|project| Nova::sign_in(project).servers_of(&world.name).len());

    world.submit_gated(ALICE, "request_cpus = 2\nqueue");
    world.wait_until_on_slots(1);
    assert_eq!(servers(), [0, 1]);
    world.submit_gated(ALICE, "queue");
    world.wait_until_on_slots(2);
    assert_eq!(servers(), [1, 1]);

    world.configure(&format!("{dear}{}{groups}", cheap.replace("cloud-b", "cloud-a")));
    assert_says(&world.cli(ROOT, "reload", 1), &["site thrifty would lose sight of its servers"]);
    world.configure(&format!("{dear}{cheap}{groups}"));
    world.cli(ROOT, "reload", 0);

    // The free CPU at the dear site goes to juno's later job, as dyw's cannot have it.
    world.submit(BOB, "queue");
    world.wait_for_reasons(&[("group_limit", 1)]);
    world.submit_gated(ALICE, "queue");
    world.wait_until_on_slots(3);
    assert_eq!((world.jobs(BOB, "JobStatus"), world.boots()), (vec!["1".into()], 2));
    world.condor("condor_rm", &[BOB]);
    world.open_gate();
    world.completed(3);
    world.wait_until_empty();
    assert_eq!(servers(), [0, 0]);
}
