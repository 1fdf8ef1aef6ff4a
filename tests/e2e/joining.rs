//! What a worker is once it has joined, and what it cannot be.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use crate::harness::{nova::Nova, *};

#[test]
fn a_vm_runs_the_admins_script_takes_no_job_until_ready_and_writes_shared_files_as_the_owner() {
    let mut world = World::new(&format!("{}{GROUPS}", nova::site("'c1'", "")), "");
    let (mounted, text) = (world.path("mounted"), r#"it's "$(HOME)" `x` é"#);
    let group = format!(
        "[group.juno]\nmembers = ['{ALICE}']\nidle_grace = '1s'\nready_check = 'test -e {}'\nattributes = {{ Motto = '''{text}''' }}\n\
         script = '''\necho \"$UPDRAFT_GROUP\" '$(not run)' >/etc/from-script\n'''\n",
        mounted.display()
    );
    world.configure(&format!("[pool]\nfilesystem_domain = 'cm.lab'\n{}{group}", nova::site("'c1'", "")));
    world.serve();
    world.submit(ALICE, "executable = /bin/cp\narguments = /etc/from-script result\nshould_transfer_files = no\nqueue");

    let ad = |attributes: &[&str]| {
        world.condor("condor_status", &[&["-constraint", "PartitionableSlot", "-af"], attributes].concat())
    };
    wait_until("the check to fail", || ad(&["UpdraftReady"]) == "false\n");
    assert_eq!(ad(&["Motto"]).trim(), text);
    assert!(ad(&["MyAddress"]).contains("CCBID"));
    let cycles = || {
        fs::read_to_string(world.path("cm/log/NegotiatorLog")).unwrap().matches("Finished Negotiation Cycle").count()
    };
    let before = cycles();
    wait_until("two negotiation cycles", || cycles() >= before + 2);
    assert_eq!(world.condor("condor_q", &["-allusers", "-af", "JobStatus"]), "1\n");
    world.wait_for_reasons(&[("booting", 1)]);

    fs::write(mounted, "").unwrap();
    world.completed(1);
    let result = world.path("home").join(ALICE).join("result");
    assert_eq!(fs::read_to_string(&result).unwrap(), "juno $(not run)\n");
    assert_eq!(result.metadata().unwrap().uid(), result.parent().unwrap().metadata().unwrap().uid());
    world.wait_until_empty();
    assert_eq!(world.boots(), 1);
}

#[test]
fn a_joining_worker_starts_a_negotiation_cycle() {
    let mut world = World::new(&format!("{}{GROUPS}", local_site(SMALL, 2)), "NEGOTIATOR_INTERVAL = 3600\n");
    world.submit(ALICE, "queue");
    let log = world.path("cm/log/NegotiatorLog");
    wait_until("the submit's own cycle", || {
        fs::read_to_string(&log).is_ok_and(|log| log.contains("Negotiating with updraft-alice"))
    });
    world.serve();
    world.completed(1);
}

#[test]
fn a_workers_token_is_good_for_that_worker_and_group_only() {
    let mut world = World::new(&format!("{}{GROUPS}min_workers = 1\n", local_site(SMALL, 2)), "");
    world.serve();
    let worker = wait_for("the worker", || world.ready_workers().pop());
    let as_worker = |tool: &str| {
        let mut command = world.command(tool);
        command.env("CONDOR_CONFIG", world.path("workers/here").join(&worker).join("condor_config"));
        command
    };
    let ad = |slot: &str, machine: &str, group: &str| {
        format!(
            "MyType = \"Machine\"\nName = \"{slot}\"\nMachine = \"{machine}\"\nUpdraftResourceGroup = \"{group}\"\n\
             MyAddress = \"<127.0.0.1:9>\"\nStart = false\nAuthenticatedIdentity = \"{machine}+{group}@workers.updraft\"\nForged = true\n\n"
        )
    };
    let own = format!("{worker}.updraft.internal");
    let ads = [
        ad(&format!("slot7@{own}"), &own, "juno"),
        ad("slot1@other.updraft.internal", "other.updraft.internal", "dyw"),
        ad("slot1@other.updraft.internal", &own, "dyw"),
        ad(&format!("slot9@{own}"), &own, "dyw"),
    ];
    for ad in ads {
        succeed(as_worker("condor_advertise").args(["-tcp", "UPDATE_STARTD_AD", "-"]), &ad);
    }
    // They arrive in order, and only the last is true.
    let accepted = wait_for("the honest ad", || {
        Some(world.condor("condor_status", &["-constraint", "Forged", "-af", "Name"]))
            .filter(|names| names.contains("slot9"))
    });
    assert_eq!(accepted.trim(), format!("slot9@{own}"));
    for right in ["WRITE", "ADMINISTRATOR", "DAEMON"] {
        assert!(!attempt(as_worker("condor_ping").args(["-type", "collector", right]), "").status.success(), "{right}");
    }
}

#[test]
fn a_vm_left_unclaimed_powers_itself_off_and_is_then_deleted() {
    let nova = Nova::sign_in("cloud-a");
    let group = format!(
        "[group.juno]\nmembers = ['{ALICE}']\nidle_grace = '1h'\ncondor_config = 'STARTD_NOCLAIM_SHUTDOWN = 15'\n"
    );
    let mut world = World::new(&format!("{}{group}", nova::site("'c1'", "")), "");
    world.serve();
    world.submit(ALICE, "queue");
    world.completed(1);
    world.kill();
    wait_until("the power-off", || nova.servers_of(&world.name)[0]["status"] == "SHUTOFF");
    world.serve();
    world.wait_until_empty();
    assert_eq!(world.status().failures[0].cause, updraft::model::Departure::PoweredOff);
    assert_eq!(nova.servers_of(&world.name).len(), 0);
}

/// The rules are only listed, in a namespace with no way out. Nothing is sent to those addresses.
#[test]
fn the_metadata_service_is_left_to_root_alone() {
    let script = format!("{0}\n{0}\nip -4 rule list\nip -6 rule list", updraft::pool::boot::CLOSE_METADATA);
    let rules = succeed(Command::new("unshare").args(["--net", "sh"]), &script);
    let ours: Vec<_> = rules.lines().filter(|rule| rule.starts_with("10")).map(str::trim_end).collect();
    assert_eq!(
        ours,
        [
            "100:\tfrom all to 169.254.169.254 iif lo uidrange 0-0 lookup main",
            "101:\tfrom all to 169.254.169.254 prohibit",
            "100:\tfrom all to fe80::a9fe:a9fe iif lo uidrange 0-0 lookup main",
            "101:\tfrom all to fe80::a9fe:a9fe prohibit",
        ]
    );
}
