//! Installing the hook on a pool that is in use, and taking it off again.

use std::fs;

use crate::harness::*;

const POLICY: &str = "[group.juno]\nmembers = ['updraft-alice']\nmachines = ['j*']\n\
                      [group.dyw]\nmembers = ['@updraft-dyw']\nmachines = ['d*']\n";
const SITE_RULES: &str = "JOB_TRANSFORM_NAMES = Site\nJOB_TRANSFORM_Site = SET Seen true\nSUBMIT_REQUIREMENT_NAMES = Site\n\
                          SUBMIT_REQUIREMENT_Site = Unwelcome =!= true\nPROTECTED_JOB_ATTRS = Seen\n";

fn events(world: &World, code: &str, cluster: &str) -> usize {
    fs::read_to_string(world.path("cm/log/EventLog")).unwrap().matches(&format!("{code} ({cluster:0>3}.")).count()
}

#[test]
fn install_disturbs_no_allowed_job_shuts_out_forged_ones_and_can_be_undone() {
    let world = World::without_pool(POLICY);
    // Read after the configuration directory, as condor_config.local is.
    let late = |name: &str, text: &str| {
        fs::write(world.path(name), text).unwrap();
        format!("LOCAL_CONFIG_FILE = {}\n", world.path(name).display())
    };
    world.start_pool(&late("cm.local", SITE_RULES));
    world.machine("j1", 2, &late("j1.local", "START = TARGET.Banned =!= true\nIS_OWNER = START =?= false\n"));
    let settings = |host| {
        succeed(world.on(host, "condor_config_val").args(["-dump", "UPDRAFT|START|_NAMES|_ATTRS|LOCAL_CONFIG"]), "")
    };
    let before = ["cm", "j1"].map(settings);
    world.submit_gated(ALICE, "queue");
    world.submit_gated(BOB, "queue");
    world.wait_until_on_slots(2);
    world.submit(ALICE, "max_materialize = 1\nqueue 3");
    world.submit(BOB, "+UpdraftAllowed = \"juno\"\n+UpdraftGroup = \"juno\"\nqueue");
    world.submit(BOB, "+UpdraftAllowed = Later\n+Later = \"dyw\"\n+UpdraftGroup = \"dyw\"\nqueue");
    world.submit(CAROL, "+UpdraftAllowed = \"juno\"\nqueue 2");
    world.submit(ALICE, "+Banned = true\nqueue");

    assert_says(&world.hook("j1", "install --yes", 1), &["left as it was", "schedd cm.lab does not stamp jobs yet"]);
    let preview = [
        "add ",
        "config.d/zz-updraft-schedd.conf",
        "1 job of updraft-bob on cm.lab running on a machine of juno, which is not allowed: 2.0",
        "2 jobs of updraft-bob on cm.lab with no place on a physical machine, as only those of juno meet the Requirements: 4.0, 5.0",
        "2 jobs of updraft-carol on cm.lab with no place on any group's machines, as that user is in no group: 6.0",
    ];
    assert_says(&world.hook("cm", "install --dry-run", 0), &preview);
    let unconfirmed = world.hook("cm", "install", 1);
    assert!(unconfirmed.contains("pass --yes") && !unconfirmed.contains(ALICE), "{unconfirmed}");
    assert_eq!(["cm", "j1"].map(settings), before);

    assert_says(&succeed(&mut world.updraft(&["hook", "install"]), "y\n"), &["restamped 8 jobs on cm.lab"]);
    world.condor("condor_qedit", &["6.0", "UpdraftAllowed", "\"juno\""]);
    assert_says(&world.hook("j1", "install --yes", 1), &["has jobs from before the hook"]);
    assert_says(&world.hook("cm", "restamp", 0), &["restamped 1 job on cm.lab"]);
    assert_says(
        &world.hook("j1", "install --yes", 0),
        &["machine of juno", "4 waiting jobs on cm.lab may not use this machine"],
    );
    for host in ["cm", "j1"] {
        let again = world.hook(host, "install --yes --json", 0);
        assert!(!again.contains("changes") && !again.contains("done"), "{again}");
    }
    assert_says(
        &world.hook("cm", "verify", 1),
        &["GAP   1 job of updraft-bob on cm.lab running on a machine of juno", ": 1 gap\n"],
    );

    assert_says(&world.try_submit(ALICE, &[], "+Unwelcome = true\nqueue").unwrap_err(), &["Site"]);
    let later = world.try_submit(ALICE, &[], "queue").unwrap();
    assert_eq!(world.jobs(&later, "Seen UpdraftGroup JobLeaseDuration"), ["true juno 2400"]);
    succeed(world.as_user(BOB, "condor_qedit").args(["5.0", "Later", "\"juno\""]), "");
    world.open_gate();
    world.completed(6);
    ["4", "5", "6", "7"].into_iter().for_each(|cluster| world.wait_until_passed_over(cluster));
    world.hook("cm", "verify", 0);

    assert_says(
        &world.hook("cm", "uninstall --dry-run", 0),
        &["will not run on machines that still check stamps: j1.lab"],
    );
    for host in ["j1", "cm", "cm"] {
        world.hook(host, "uninstall --yes", 0);
        assert_eq!(fs::read_dir(world.path(host).join("config.d")).unwrap().count(), 1);
    }
    assert_eq!(["cm", "j1"].map(settings), before);
    world.submit(CAROL, "queue");
    world.completed(11);
    assert_says(&world.hook("cm", "sync", 1), &["not installed here"]);
}

#[test]
fn on_a_physical_machine_the_sites_limits_and_the_jobs_leases_act_as_before() {
    let world = World::without_pool(&format!("{}{POLICY}", local_site(SMALL, 2)));
    // With this unset, HTCondor goes by ALLOW_DAEMON.
    world.start_pool("ALLOW_ADVERTISE_STARTD =\nALLOW_ADVERTISE_MASTER =\n");
    let limit = "PREEMPT = TARGET.Overstays =?= true && Activity == \"Busy\" && time() - EnteredCurrentActivity > 2\n\
                 MAXJOBRETIREMENTTIME = TARGET.Patient =?= true ? 3600 : 1";
    let once = "+Overstays = true\nperiodic_hold = NumJobStarts > 0 && JobStatus == 1";
    let hasty = format!("{once}\n+Patient = true\nmax_job_retirement_time = 0");
    world.submit_gated(ALICE, &format!("{hasty}\njob_lease_duration = 1234\nqueue"));
    world.hook("cm", "install --yes", 0);
    world.submit_gated(ALICE, &format!("{hasty}\nmax_materialize = 1\nqueue"));
    world.submit_gated(ALICE, &format!("{once}\nqueue"));
    world.submit_gated(ALICE, "job_lease_duration = 20\nqueue");
    wait_until("the factory's job", || world.jobs("-all", "ProcId").len() == 4);
    assert_eq!(
        world.jobs("-all", "MaxJobRetirementTime UpdraftRetirement")[..3],
        ["0 0", "0 0", "undefined undefined"]
    );

    world.machine("j1", 4, limit);
    world.hook("j1", "install --yes", 0);
    wait_until("the site's limit to evict three", || {
        ["1", "2", "3"].iter().all(|cluster| events(&world, "004", cluster) > 0)
    });
    wait_until("the fourth to run", || events(&world, "001", "4") == 1);
    assert_eq!(world.jobs("-all", "JobLeaseDuration"), ["1234", "2400", "2400", "20"]);
    world.hook("cm", "verify", 0);
    world.lab(&["stop", "j1", "KILL"]);
    wait_until("its lease to end", || world.jobs("4", "JobStatus") == ["1"]);
}

#[test]
fn the_stages_and_the_hosts_covered_are_taken_one_at_a_time() {
    let world = World::without_pool("");
    let at = |hook: &str| world.configure(&format!("[hook]\n{hook}\n{POLICY}"));
    let everywhere = |words| ["cm", "j1", "j2"].map(|host| world.hook(host, words, 0)).concat();
    let carol_on = |host: &str| {
        world.try_submit(CAROL, &[], &format!("accounting_group = x\nrequirements = Machine == \"{host}.lab\"\nqueue"))
    };
    world.start_pool("");
    world.machine("j1", 1, "SLOT_TYPE_1_START = TARGET.Banned =!= true");
    world.machine("j2", 1, "");

    at("stage = 'audit'\nschedds = ['other']");
    assert_says(&world.hook("cm", "install --yes", 0), &["nothing that the policy covers"]);
    assert_says(&world.hook("cm", "verify", 1), &["schedd cm.lab is not covered", "no schedd that is covered"]);

    at("stage = 'audit'\nschedds = ['cm']");
    everywhere("install --yes");
    world.submit_gated(CAROL, "requirements = Machine == \"j2.lab\"\nqueue");
    world.submit(BOB, "hold = true\naccounting_group = group_b\nqueue");
    world.wait_until_on_slots(1);
    assert_eq!(world.jobs("1", "UpdraftAllowed"), ["undefined"]);
    let audit =
        ["note  1 job of updraft-carol on cm.lab running on a machine of juno", "may submit for dyw and not group_b"];
    assert_says(&world.hook("cm", "verify", 0), &audit);

    at("stage = 'stamp'");
    assert_says(&everywhere("sync"), &["restamped 2 jobs"]);
    carol_on("j1").unwrap();
    world.completed(1);
    assert_eq!(
        world.condor("condor_history", &["-af", "AccountingGroup", "unparse(UpdraftAllowed)"]),
        "x.updraft-carol \"\"\n"
    );
    let [first, second] = ["j1", "j2"].map(|host| {
        world.try_submit(BOB, &[], &format!("hold = true\nrequirements = Machine == \"{host}.lab\"\nqueue")).unwrap()
    });

    at("machines = ['j1']");
    everywhere("sync");
    carol_on("j2").unwrap_err();
    assert_says(&world.hook("cm", "verify", 0), &["1 machine not covered, and open to any job: j2.lab"]);
    world.condor("condor_release", &[&first, &second]);
    world.open_gate();
    world.completed(3);
    world.wait_until_passed_over(&first);

    at("stage = 'audit'");
    assert_says(&world.hook("cm", "sync", 1), &["goes on stamping", ": j1.lab"]);
    ["j1", "cm"].into_iter().for_each(|host| _ = world.hook(host, "sync", 0));
    world.completed(4);
}

#[test]
fn install_changes_nothing_if_the_sites_configuration_would_undo_it() {
    let world = World::without_pool(POLICY);
    world.start_pool("SCHEDD.JOB_TRANSFORM_NAMES = Site\n");
    let said = world.hook("cm", "install --yes", 1);
    assert_says(&said, &["left as they were", "JOB_TRANSFORM_NAMES at ", "config.d/50-extra, line 1"]);
    assert_eq!(fs::read_dir(world.path("cm/config.d/updraft")).unwrap().count(), 0);

    // A program's output as the last of the configuration.
    fs::write(world.path("cm/config.d/50-extra"), "LOCAL_CONFIG_FILE = /bin/echo A=1 |\n").unwrap();
    world.hook("cm", "install --yes", 0);
    assert_eq!(world.condor("condor_config_val", &["-schedd", "A"]), "1\n");
    succeed(
        world
            .updraft(&["hook", "render", "--out"])
            .arg(world.path("out"))
            .arg("--path")
            .arg(world.path("cm/config.d/updraft")),
        "",
    );
    for name in ["schedd.conf", "users.map"] {
        let [rendered, installed] =
            ["out", "cm/config.d/updraft"].map(|directory| fs::read(world.path(directory).join(name)).unwrap());
        assert_eq!(rendered, installed, "{name}");
    }
}
