//! Which jobs count as demand, on a real pool.

use std::fs;

use updraft::model::Reason;

use crate::harness::*;

fn dry_run(world: &mut World) {
    world.start(world.updraft(&["serve", "--dry-run"]));
}

#[test]
fn jobs_that_no_worker_would_run_boot_nothing_and_each_has_its_reason() {
    let mut world =
        World::without_pool(&format!("{}[defaults]\nstart = 'TARGET.Banned =!= true'\n{GROUPS}", local_site(SMALL, 8)));
    let settings = "START_LOCAL_UNIVERSE = false\nSTART_SCHEDULER_UNIVERSE = false\nNONE_LIMIT = 0\n";
    world.start_pool(settings);
    world.submit(ALICE, "queue 7");
    world.render();
    fs::write(world.path("cm/config.d/90-hook"), format!("include : {}\n", world.path("hook/schedd.conf").display()))
        .unwrap();
    world.condor("condor_reconfig", &[]);
    wait_until("the hook", || {
        all_text(&attempt(world.command("condor_config_val").args(["-schedd", "JOB_TRANSFORM_NAMES"]), ""))
            .contains("Updraft")
    });

    world.submit(ALICE, "hold = true\nqueue 1");
    world.submit(ALICE, "universe = local\nshould_transfer_files = no\nqueue 1");
    world.submit(BOB, "universe = scheduler\nshould_transfer_files = no\nqueue 1");
    world.submit(ALICE, "concurrency_limits = None\nqueue 3");
    world.submit(ALICE, "request_memory = 64G\nqueue 4");
    world.submit(ALICE, "request_gpus = 1\nqueue 1");
    world.submit(BOB, "+Banned = true\nqueue 2");
    world.submit(BOB, "should_transfer_files = no\nqueue 2");
    world.submit(BOB, "+Odd = \"é \\\" = \\\\ $(DOLLAR)(x)\"\n+Path = \"a\\\"\nrequirements = TARGET.Odd == MY.Odd && Path == \"\"\nqueue 2");
    world.submit(BOB, "request_memory = TARGET.Memory\nqueue 8");
    world.serve();

    let expected = [
        ("unstamped", 7),
        ("held", 1),
        ("universe", 2),
        ("concurrency_limit", 3),
        ("too_large", 5),
        ("requirements", 6),
        ("unknown_size", 8),
    ];
    let status = world.wait_for_reasons(&expected);
    assert!(
        status
            .waiting
            .iter()
            .any(|waiting| waiting.why.contains("needs 64 GiB of memory and the most on offer is 4 GiB"))
    );
    assert_eq!(world.boots(), 0);
}

#[test]
fn limits_inside_htcondor_cap_the_boots_and_count_running_jobs() {
    let settings = "LIC_LIMIT = 4\nGROUP_NAMES = dyw\nGROUP_QUOTA_dyw = 2\nMAX_JOBS_RUNNING = 6\n";
    let mut world = World::new(&format!("{}{GROUPS}", local_site(SMALL, 100)), settings);
    world.submit_gated(ALICE, "concurrency_limits = lic:2\nqueue 10");
    world.submit_gated(BOB, "accounting_group = dyw\nqueue 20");
    world.serve();
    wait_until("four jobs to run", || world.running().len() == 4);
    world.wait_for_reasons(&[("concurrency_limit", 8), ("negotiator_quota", 18)]);

    // The schedd offers the negotiator only as many jobs as it may start, so these must come first.
    world.submit_gated(ALICE, "priority = 1\nqueue 30");
    wait_until("six jobs to run", || world.running().len() == 6);
    world.wait_for_reasons(&[("concurrency_limit", 8), ("negotiator_quota", 18), ("max_jobs_running", 28)]);
    assert_eq!(world.boots(), 3);
}

#[test]
fn factories_and_every_schedd_count_and_one_that_is_down_stops_no_other() {
    let mut world = World::new(&format!("{}{GROUPS}", local_site(SMALL, 100)), SECOND_SCHEDD);
    wait_until("the second schedd", || world.condor("condor_status", &["-schedd", "-af", "Name"]).contains("second@"));
    world.submit(ALICE, "max_idle = 2\nqueue 20");
    world.submit(ALICE, "max_materialize = 4\nqueue 500");
    succeed(world.as_user(BOB, "condor_submit").args(["-name", "second@", "-"]), &description("queue 6"));
    dry_run(&mut world);
    let status = world.wait_for_reasons(&[("would_boot", 30)]);
    let boots: Vec<_> = status.would_boot.iter().map(|boots| (&*boots.offer.group, boots.count)).collect();
    assert_eq!(boots, [("dyw", 3), ("juno", 12)]);

    world.condor("condor_off", &["-fast", "-subsystem", "SCHEDD2"]);
    world.wait_for_reasons(&[("would_boot", 24), ("stale_reading", 6)]);
    assert_eq!(world.get("/healthz"), r#"{"stale":["schedd second@"],"status":"degraded"}"#);
}

#[test]
fn a_dry_run_needs_only_read_rights_and_no_hook_and_changes_nothing() {
    let mut world = World::without_pool(&format!("{}[group.juno]\nmembers = ['{ALICE}']\n", local_site(SMALL, 4)));
    world.start_pool("");
    world.submit(ALICE, "queue 5");
    world.submit(ALICE, "accounting_group = other\nqueue 2");
    world.submit(BOB, "queue 1");
    world.start(world.updraft_as(BOB, &["serve", "--dry-run", "--json"]));

    let status = world.wait_for_reasons(&[("would_boot", 4), ("site_limit", 1), ("forbidden", 3)]);
    assert!(status.sources.iter().all(|source| source.fresh), "{:?}", status.sources);
    assert!(succeed(&mut world.updraft(&["status"]), "").contains("WOULD BOOT"));
    assert!(!world.path("updraft.db").exists() && !world.path("workers").exists());
    assert!(world.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}

#[test]
fn free_room_on_a_physical_machine_comes_first_for_the_jobs_that_may_use_it() {
    // With no cycles, the machine stays free while the plan is looked at.
    let mut world = World::new(
        &format!("{}{GROUPS}", local_site(SMALL, 100)),
        "NEGOTIATOR_JOB_CONSTRAINT = false\nNEGOTIATOR_INTERVAL = 600\n",
    );
    let settings =
        format!("Fast = true\nSTARTD_ATTRS = Fast\ninclude : {}\n", world.path("hook/worker-juno.conf").display());
    fs::write(world.path("pm.conf"), settings).unwrap();
    world.lab(&["worker", "pm", "4", "8000", world.path("pm.conf").to_str().unwrap()]);
    world.submit(ALICE, "queue 3");
    world.submit(ALICE, "requirements = TARGET.Fast =!= true\nqueue 2");
    world.submit(BOB, "queue 4");
    dry_run(&mut world);
    world.wait_for_reasons(&[("free_room", 3), ("would_boot", 6)]);
}

#[test]
fn a_class_that_stays_unmatched_beside_free_room_boots_no_more_and_its_worker_goes() {
    let config = format!(
        "{}[defaults]\nidle_grace = '1s'\ncondor_config = 'UPDATE_INTERVAL = 5'\n{GROUPS}",
        local_site(SMALL, 100)
    );
    let mut world = World::new(&config, "NEGOTIATOR_JOB_CONSTRAINT = false\n");
    world.submit(ALICE, "queue 2");
    world.serve();
    let status = world.wait_for_reasons(&[("unmatched", 2)]);
    assert!(matches!(status.waiting[0].reason, Reason::Unmatched { retry } if retry > status.now));
    world.wait_until_empty();
    assert_eq!(world.boots(), 1);
}

#[test]
fn a_machine_that_htcondor_never_matches_holds_no_job_back_for_long() {
    let mut world = World::new(
        &format!("{}{GROUPS}", local_site(SMALL, 100)),
        "NEGOTIATOR_SLOT_CONSTRAINT = Machine != \"pm.lab\"\n",
    );
    world.lab(&["worker", "pm", "4", "8000"]);
    world.submit(ALICE, "queue 4");
    world.serve();
    world.wait_for_reasons(&[("free_room", 4)]);
    assert!(world.completed(4).iter().all(|(_, worker)| worker.starts_with("updraft-juno-")));
}

#[test]
fn gpu_jobs_get_the_gpu_flavor_and_others_do_not() {
    let flavors = format!("{SMALL}, {{ name = 'gpu', cpus = 2, memory = '4G', gpus = 2 }}");
    // This machine has no GPU, so the discovery that a GPU flavor turns on is given a stand-in.
    let discovery =
        "if defined MACHINE_RESOURCE_INVENTORY_GPUs\nMACHINE_RESOURCE_INVENTORY_GPUs = /bin/echo DetectedGPUs=2\nendif";
    let site = format!("{}condor_config = '''{discovery}'''\n", local_site(&flavors, 100));
    let mut world = World::new(&format!("{site}{GROUPS}"), "");
    world.submit_gated(ALICE, "request_gpus = 1\nqueue 2");
    world.submit_gated(BOB, "queue 2");
    world.serve();
    wait_until("all four to run", || world.running().len() == 4);
    let workers = world.status().workers;
    let flavors: Vec<_> =
        workers.iter().map(|status| (&*status.worker.offer.group, &*status.worker.offer.flavor)).collect();
    assert_eq!(flavors, [("dyw", "small"), ("juno", "gpu")]);
}
