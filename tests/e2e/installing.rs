//! From a bare pool and a cloud to a broker that has its own account, and no right that it does not need.

use std::{fs, os::unix::net::UnixDatagram, path::Path, process::Command};

use crate::harness::*;

const BROKER: &str = "updraft-broker";

#[test]
fn init_and_grant_give_a_broker_that_boots_evicts_and_tells_systemd() {
    let mut world = World::without_pool("");
    world.start_pool(
        "USER_CONFIG_FILE = user_config\nALLOW_WRITE = updraft-alice@lab updraft-bob@lab $(ALLOW_ADMINISTRATOR)\n",
    );
    world.add_account(BROKER);
    let grant = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/htcondor/grant.sh");
    assert_says(&succeed(world.command(&grant).arg(BROKER), ""), &["the schedd now knows"]);
    assert!(!succeed(world.command(&grant).arg(BROKER), "").contains("now knows"));
    world.submit_gated(ALICE, "accounting_group = group_juno.prod\nrequest_cpus = 2\nqueue");
    world.submit(BOB, "request_cpus = 2\nhold = true\nqueue");
    world.submit(BOB, "+AccountingGroup = \"group_cms.bob\"\nhold = true\nqueue");
    // On HTCondor 23.9 the grant has used a cluster's number up.
    let first: u64 = world.jobs(ALICE, "ClusterId")[0].parse().unwrap();
    let [juno, users, cms] = [0, 1, 2].map(|place| format!("{}.0", first + place));

    let (config, clouds) = (world.path("updraft.toml"), world.path("clouds.yaml"));
    succeed(
        Command::new("install").args(["-m600", "-o", BROKER, &lab_variable("OS_CLIENT_CONFIG_FILE")]).arg(&clouds),
        "",
    );
    assert_says(&world.cli(ROOT, "init", 1), &["updraft.toml exists"]);
    fs::remove_file(&config).unwrap();
    assert_says(&world.cli(ROOT, "init", 1), &["--cloud", "cloud-a, "]);
    assert_says(&world.cli(ROOT, "init --local --dry-run", 0), &["kind = \"local\"", "[group.juno]"]);
    assert_says(&world.cli(ROOT, "init --cloud cloud-a --image tiny --network private", 0), &["3 groups"]);
    world.condor("condor_rm", &[&cms]);
    let written = fs::read_to_string(&config).unwrap();
    assert_says(
        &written,
        &[clouds.to_str().unwrap(), r#"flavors = ["c1", "c2", "c4", "c8"]"#, r#"accounting_groups = ["group_juno"]"#],
    );

    let written = written.replace("[group.cms]\nmembers = [\"updraft-bob\"]", "[group.cms]");

    // What the lab's guests need, and a cloud that one job fills.
    let guest = fs::read_to_string(lab_file("guest.conf")).unwrap();
    let edited = written.replace(
        "limit = { cpus = 200 }",
        &format!("limit = {{ cpus = 2 }}\nclose_metadata = false\ncondor_config = '''{guest}'''"),
    );
    let database = world.path("home").join(BROKER).join("updraft.db");
    world.configure(&format!(
        "database = 'sqlite:{}'\n{edited}priority = 1\n[defaults]\nmin_runtime = '0s'\nidle_grace = '1s'\n",
        database.display()
    ));
    world.cli(ROOT, "hook install --yes", 0);
    wait_until("the schedd's new ad", || {
        !all_text(&attempt(&mut world.updraft_as(BROKER, &["check", "--online"]), "")).contains("FAIL  schedd")
    });
    world.cli(BROKER, "check --online", 0);
    let ping = ["-type", "schedd", "ADMINISTRATOR"];
    assert!(!attempt(world.as_user(BROKER, "condor_ping").args(ping), "").status.success());

    let systemd = UnixDatagram::bind(world.path("notify")).unwrap();
    succeed(Command::new("chown").arg(BROKER).arg(world.path("notify")), "");
    let (heard, said) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 100];
        while systemd
            .recv(&mut buffer)
            .is_ok_and(|size| heard.send(String::from_utf8_lossy(&buffer[..size]).into_owned()).is_ok())
        {}
    });
    let mut serve = world.as_user(BROKER, "sh");
    serve.args(["-c", "WATCHDOG_PID=$$ WATCHDOG_USEC=2000000 exec $0 serve"]).arg(world.path("updraft"));
    serve.env("NOTIFY_SOCKET", world.path("notify"));
    world.start(serve);
    assert_eq!([(); 3].map(|()| said.recv_timeout(DEADLINE).unwrap()), ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"]);

    world.wait_until_on_slots(1);
    succeed(world.as_user(BOB, "condor_release").arg(&users), "");
    assert_eq!(world.history(1, "UpdraftGroup"), [format!("{users} users")]);
    world.open_gate();
    assert_eq!(world.history(2, "UpdraftGroup NumJobStarts"), [format!("{juno} juno 2"), format!("{users} users 1")]);
    world.wait_until_empty();
    assert!(!world.log().contains("trouble"), "{}", world.log());
}

#[test]
fn each_command_has_a_man_page() {
    let directory = tempfile::tempdir().unwrap();
    succeed(Command::new(env!("CARGO_BIN_EXE_updraft")).arg("man").arg(directory.path()), "");
    assert_says(
        &fs::read_to_string(directory.path().join("updraft-request-add.1")).unwrap(),
        &[".TH updraft-request-add 1", "group"],
    );
}
