//! Changes to the policy and the directory, and drift between them and the pool.

use std::fs;

use crate::harness::*;

#[test]
fn sync_carries_changes_to_the_schedd_but_not_a_doubtful_directory() {
    let world = World::without_pool("");
    let staff = UnixGroup::new(&[ALICE, BOB]);
    let policy =
        |more: &str| world.configure(&format!("[group.juno]\nmembers = ['@{}']\nmachines = ['j1']\n{more}", staff.0));
    let may_submit = |user| world.try_submit(user, &[], "hold = true\nqueue").is_ok();
    policy("");
    world.start_pool("");
    world.machine("j1", 1, "");
    ["cm", "j1"].into_iter().for_each(|host| _ = world.hook(host, "install --yes", 0));
    world.submit_gated(BOB, "queue 3");
    world.wait_until_on_slots(1);
    assert_eq!(world.hook("cm", "sync", 0), "");

    staff.set(&[ALICE, CAROL]);
    assert_says(&world.hook("cm", "verify", 1), &["schedd cm.lab has a stale map", "with the wrong stamp \"juno\""]);
    assert_says(&world.hook("cm", "restamp", 1), &["is not restamped, as its map differs"]);
    succeed(world.as_user(BOB, "condor_qedit").args(["1.0", "RemoteHost", "\"slot1@elsewhere\""]), "");
    let revoked =
        ["restamped 3 jobs", "1 job of updraft-bob on cm.lab running on a machine of juno, which is not allowed: 1.0"];
    assert_says(&world.hook("cm", "sync", 0), &revoked);
    assert_eq!([ALICE, BOB, CAROL].map(may_submit), [true, false, true]);
    world.open_gate();
    world.completed(1);
    // The schedd tries its claim for the next job, and the machine refuses it.
    wait_until("the claim to end", || world.condor("condor_status", &["-af", "State"]) == "Unclaimed\n");
    assert_eq!(world.jobs("1", "NumJobStarts"), ["0", "0"]);

    staff.remove();
    policy(&format!("[group.dyw]\nmembers = ['{BOB}']\nruns_on = ['juno']"));
    assert_says(
        &world.hook("cm", "sync", 1),
        &["cannot be read, so its last known members are kept", "restamped 2 jobs"],
    );
    assert_eq!([ALICE, BOB, CAROL].map(may_submit), [true; 3]);
    world.completed(3);

    staff.set(&[]);
    assert_says(&world.hook("cm", "sync", 1), &["has lost 2 of its 2 members at once"]);
    assert!(may_submit(ALICE));
    world.hook("cm", "sync --trust-directory", 0);
    assert_eq!([ALICE, BOB, CAROL].map(may_submit), [false, true, false]);

    policy("[group.typo]\nmembers = ['@no-such-group']");
    assert_says(&world.hook("cm", "sync", 1), &["no unix group no-such-group"]);
    assert!(may_submit(BOB));
}

#[test]
fn verify_names_each_gap() {
    let policy = format!("{GROUPS}machines = ['d*']\n");
    let world = World::without_pool(&policy);
    world.start_pool("");
    let hook = format!("include : {}", world.render().join("machine.conf").display());
    world.machine("d1", 1, "");
    world.machine("d2", 1, &format!("{hook}\nSTART = $(START) || Owner == \"boss\""));
    world.machine("d3", 1, &format!("include : {}", world.path("hook/worker-juno.conf").display()));
    world.machine("d4", 1, &hook);
    world.submit_gated(ALICE, "requirements = Machine == \"d1.lab\"\nqueue");
    world.submit(BOB, "hold = true\n+UpdraftAllowed = \"juno\"\nqueue 2");
    world.wait_until_on_slots(1);
    let gaps = [
        "GAP   schedd cm.lab does not have the hook",
        "GAP   2 machines of dyw, with a START that ignores the hook: d1.lab, d2.lab\n",
        "GAP   1 machine kept for juno, which the policy does not ask for: d3.lab\n",
        "GAP   1 job of updraft-alice on cm.lab with no stamp: 1.0\n",
        "GAP   1 job of updraft-alice on cm.lab running on a machine of dyw, which is not allowed: 1.0\n",
        "GAP   2 jobs of updraft-bob on cm.lab with the wrong stamp \"juno\": 2.0\n",
        "1 schedd and 4 machines checked at stage enforce: 6 gaps\n",
    ];
    assert_says(&world.hook("cm", "verify", 1), &gaps);

    // As if Puppet had brought the new schedd.conf and not the new map.
    let old_map = fs::read(world.path("hook/users.map")).unwrap();
    world.configure(&format!("{policy}[group.new]\nmembers = ['{CAROL}']"));
    fs::write(world.render().join("users.map"), old_map).unwrap();
    let include = format!("include : {}\n", world.path("hook/schedd.conf").display());
    let comes_to_say = |settings: &str, expected: &str| {
        fs::write(world.path("cm/config.d/90-hook"), format!("{include}{settings}")).unwrap();
        world.condor("condor_reconfig", &[]);
        wait_until(expected, || world.hook("cm", "verify", 1).contains(expected));
    };
    comes_to_say("", "has a stale map: its users.map");
    comes_to_say("PROTECTED_JOB_ATTRS = Other\n", "has a later setting of PROTECTED_JOB_ATTRS");
    world.configure(&format!("{}{policy}", local_site(SMALL, 2)));
    comes_to_say("", "has the hook of another configuration");
    assert_says(
        &world.hook("cm", "verify --json", 1),
        &["\"kind\":\"collector\"", "\"names\":[\"d1.lab\",\"d2.lab\"]"],
    );
}

#[test]
fn the_broker_boots_only_on_stamps_that_it_can_trust() {
    let mut world = World::without_pool(&format!("{}{GROUPS}", local_site(SMALL, 8)));
    world.start_pool("");
    world.submit(ALICE, "+UpdraftGroup = \"juno\"\n+UpdraftAllowed = \"juno\"\nqueue");
    world.submit(ALICE, "+UpdraftGroup = \"dyw\"\n+UpdraftAllowed = \"dyw\"\nqueue 2");
    world.submit(CAROL, "+UpdraftGroup = \"juno\"\n+UpdraftAllowed = \"juno\"\nqueue 4");
    world.serve();
    let status = world.wait_for_reasons(&[("no_hook", 3), ("forbidden", 4)]);
    assert_says(&status.alerts.concat(), &["schedd cm.lab does not have the hook"]);

    world.condor("condor_rm", &["1"]);
    let hook = world.render();
    fs::write(world.path("cm/config.d/90-hook"), format!("include : {}\n", hook.join("schedd.conf").display()))
        .unwrap();
    world.condor("condor_reconfig", &[]);
    let status = world.wait_for_reasons(&[("wrong_stamp", 2), ("forbidden", 4)]);
    assert_eq!((status.alerts.len(), world.boots()), (0, 0));

    fs::remove_file(world.path("cm/config.d/90-hook")).unwrap();
    world.hook("cm", "install --yes", 0);
    assert!(world.completed(2).iter().all(|(group, worker)| group == "juno" && worker.starts_with("updraft-juno-")));
    assert_eq!(
        world.condor("condor_history", &["-constraint", "JobStatus == 4", "-af", "JobLeaseDuration"]),
        "300\n300\n"
    );
    assert_says(&world.hook("cm", "verify", 0), &["1 schedd and 1 machine checked"]);

    world.configure(&format!("{}{GROUPS}runs_on = ['juno']", local_site(SMALL, 8)));
    world.hook("cm", "sync", 0);
    wait_until("the alert", || world.status().alerts.concat().contains("stale map"));
}
