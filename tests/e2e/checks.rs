//! `updraft check`, and what the other commands say when something is missing.

use crate::harness::{nova::Nova, *};

fn failures(world: &World, mut check: std::process::Command) -> Vec<String> {
    let output = attempt(&mut check, "");
    assert_eq!(output.status.code(), Some(1), "{}\n{}", all_text(&output), world.log());
    all_text(&output).lines().filter_map(|line| line.strip_prefix("FAIL  ")).map(str::to_owned).collect()
}

#[test]
fn check_boot_runs_a_job_on_a_vm_and_teaches_the_daemon_what_the_image_advertises() {
    let keys = r#"script = "mkdir /etc/condor/config.d; printf 'HAS_CVMFS = true\\nSTARTD_ATTRS = HAS_CVMFS\\n' >/etc/condor/config.d/10-image""#;
    let mut world =
        World::new(&format!("{}[defaults]\nidle_grace = '1s'\n{GROUPS}", nova::site("'c1', 'c2'", keys)), "");
    world.serve();
    world.submit(BOB, "requirements = TARGET.HAS_CVMFS && OpSysMajorVer > 0\nrequest_cpus = 2\nqueue");
    world.wait_for_reasons(&[("requirements", 1)]);

    let report = succeed(&mut world.updraft(&["check", "--boot", "--group", "juno"]), "");
    assert!(report.contains("ok    run job 2.0") && report.contains("ok    delete check-juno-"), "{report}");
    world.completed(2);
    world.wait_until_empty();
    assert_eq!((world.boots(), world.status().failures), (1, vec![]));
    assert_eq!(Nova::sign_in("cloud-a").servers_of(&world.name).len(), 0);
}

#[test]
fn check_boot_names_the_fault_of_a_server_that_fails_and_leaves_nothing() {
    let world = World::new(&format!("{}{GROUPS}", nova::site("'broken'", "")), "");
    let failures = failures(&world, world.updraft(&["check", "--boot"]));
    assert!(
        failures.len() == 1 && failures[0].contains("went to ERROR: Exceeded maximum number of retries"),
        "{failures:?}"
    );
    assert_eq!(Nova::sign_in("cloud-a").servers_of(&world.name).len(), 0);
    wait_until("its job to go", || world.condor("condor_q", &["-allusers", "-af", "ProcId"]).is_empty());
}

#[test]
fn check_online_names_each_name_that_the_cloud_or_htcondor_does_not_know() {
    let world = World::new(&format!("{}{GROUPS}", nova::site("'c1'", "")), "");
    let cases = [
        ("'c9'", "", "no flavor `c9`"),
        ("'c1'", "image = 'nope'", "no image `nope`"),
        ("'c1'", "network = 'nope'", "no network `nope`"),
        ("'c1'", "key_pair = 'nope'", "no key pair `nope`"),
        ("'c1'", "security_groups = ['default', 'nope']", "no security group `nope`"),
        ("'c1'", "availability_zone = 'nope'", "no availability zone `nope`"),
        ("'c1'", "cloud = 'nope'", "has no cloud `nope`"),
        ("'c1'", "start = 'Memory >'", "`start` is not a ClassAd expression"),
    ];
    for (flavors, keys, expected) in cases {
        world.configure(&format!("{}{GROUPS}", nova::site(flavors, keys)));
        let failures = failures(&world, world.updraft(&["check", "--online"]));
        assert!(failures.len() == 1 && failures[0].contains(expected), "{keys}: {failures:?}");
    }
}

#[test]
fn check_online_names_a_missing_hook_and_missing_rights() {
    let world = World::without_pool(&format!("database = 'sqlite:home/{BOB}/db'\n{}{GROUPS}", local_site(SMALL, 2)));
    world.start_pool("");
    let failures = failures(&world, world.updraft_as(BOB, &["check", "--online"]));
    let expected = [
        "does not admit workers",
        "(ADMINISTRATOR)",
        "(ADVERTISE_STARTD)",
        "(ADVERTISE_MASTER)",
        "start a cycle",
        "does not have the hook",
        "signing key",
    ];
    assert!(
        failures.len() == expected.len() && failures.iter().zip(expected).all(|(line, part)| line.contains(part)),
        "{failures:#?}"
    );
}

#[test]
fn check_online_notices_tokens_that_the_collector_would_refuse() {
    let world = World::new(&format!("{}{GROUPS}", local_site(SMALL, 2)), "");
    let mut check = world.updraft(&["check", "--online"]);
    check.env("_CONDOR_TRUST_DOMAIN", "elsewhere");
    let failures = failures(&world, check);
    assert!(failures.len() == 1 && failures[0].contains("TRUST_DOMAIN"), "{failures:?}");
}

#[test]
fn commands_say_plainly_what_is_wrong() {
    let world = World::without_pool(GROUPS);
    let says = |arguments: &[&str], expected: &str| {
        let output = attempt(&mut world.updraft(arguments), "");
        assert!(!output.status.success() && all_text(&output).contains(expected), "{}", all_text(&output));
    };
    says(&["status"], "start it with `updraft serve`");
    says(&["check", "--config", "absent.toml"], "cannot read the configuration absent.toml");
    world.configure(&format!("{}{GROUPS}", nova::site("'c1'", &format!("script = '{}'", "x".repeat(50_000)))));
    says(&["check"], "Nova takes 49149");
    world.configure("[group.juno]\nmembers = ['@no-such-group']");
    says(&["hook", "render", "--out", world.path("hook").to_str().unwrap()], "no unix group no-such-group");
    world.configure("[group.juno]\nmember = []");
    says(&["serve", "--json"], "updraft.toml:4: group.juno.member: unknown key; did you mean `members`?");
}
