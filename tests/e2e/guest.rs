//! A real VM, with systemd and cloud-init, boots from the user-data that the broker sends to Nova.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use updraft::model::{Departure, Phase};

use crate::harness::{stand_in::StandIn, *};

/// Emulation is slow, so each wait may take this many deadlines.
const PATIENCE: u32 = 6;

struct Guest<'w> {
    qemu: Child,
    world: &'w World,
}

impl<'w> Guest<'w> {
    fn boot(world: &'w World, name: &str, user_data: &[u8]) -> Self {
        let drive = world.path("drive/openstack/latest");
        fs::create_dir_all(&drive).unwrap();
        fs::write(drive.join("user_data"), user_data).unwrap();
        fs::write(drive.join("meta_data.json"), json!({ "uuid": name, "hostname": name }).to_string()).unwrap();
        let command = |words: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", &format!("exec {words}")]).current_dir(world.path(""));
            command
        };
        succeed(&mut command("genisoimage -quiet -R -V config-2 -o drive.iso drive"), "");
        succeed(&mut command("qemu-img create -f qcow2 -F qcow2 -b \"$GUEST_IMAGE\" disk.qcow2 10G"), "");
        let mut qemu = command(
            "qemu-system-x86_64 -accel tcg -cpu max -m 2048 -display none -serial file:console -nic user,model=virtio-net-pci,ipv6=off \
             -device virtio-rng-pci -drive file=disk.qcow2,if=virtio,cache=unsafe -drive file=drive.iso,if=virtio,format=raw,readonly=on",
        );
        Self { qemu: qemu.stdin(Stdio::null()).spawn().unwrap(), world }
    }

    fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.world.path("console")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        wait_within(PATIENCE * DEADLINE, what, || {
            let has_ended = self.qemu.try_wait().unwrap().is_some();
            let holds = holds(self);
            assert!(holds || !has_ended, "the guest ended before {what}");
            holds.then_some(())
        });
        println!("{what}");
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.console());
        }
        self.qemu.kill().ok();
        self.qemu.wait().ok();
    }
}

#[test]
#[ignore = "it takes an image and many minutes: make test-guest"]
fn a_real_guest_joins_through_nat_runs_a_job_is_drained_and_powers_off() {
    let (runtime, host) = (tokio::runtime::Runtime::new().unwrap(), lab_variable("GUEST_GATEWAY"));
    let cloud = runtime.block_on(StandIn::start());
    let keys = "config_drive = true\njoin_timeout = '30m'\nready_check = 'test -d /run/systemd/system'\n\
                script = 'echo $UPDRAFT_GROUP >/etc/group-name'\ncondor_config = 'STARTD_NOCLAIM_SHUTDOWN = 120'\n";
    let mut world = World::without_pool("");
    let pool =
        format!("NETWORK_INTERFACE = {host}\nCONDOR_HOST = {host}\nCOLLECTOR_HOST = {host}:$(SHARED_PORT_PORT)\n");
    world.start_pool(&pool);
    fs::write(world.path("clouds.yaml"), cloud.clouds_yaml()).unwrap();
    world.configure(&format!("{}{keys}[defaults]\nidle_grace = '30s'\n{GROUPS}", stand_in::site("vm", "'c1'")));
    world.cli(ROOT, "hook install --yes", 0);
    world.serve();
    let script = "cat /etc/group-name; id -u; ip rule; cat /etc/condor/tokens.d/updraft /var/lib/cloud/instance/user-data.txt 2>&1; true";
    world.submit(ALICE, &format!("executable = /bin/sh\narguments = \"-c '{script}'\"\nenvironment = PATH=/usr/bin:/usr/sbin\noutput = seen\nqueue"));

    let asked = wait_for("the create", || cloud.state().last_create.take());
    let name = asked["name"].as_str().unwrap();
    let mut guest = Guest::boot(&world, name, &STANDARD.decode(asked["user_data"].as_str().unwrap()).unwrap());
    guest.wait_until("it has joined", |_| world.ready_workers() == [name]);
    guest.wait_until("the job has left the queue", |_| world.jobs(ALICE, "JobStatus").is_empty());
    assert_eq!(world.completed(1), [("juno".into(), name.into())]);
    let (seen, uid) = (
        fs::read_to_string(world.path(&format!("home/{ALICE}/seen"))).unwrap(),
        succeed(Command::new("id").args(["-u", ALICE]), ""),
    );
    assert!(seen.starts_with(&format!("juno\n{uid}")) && seen.contains("prohibit"), "{seen}");
    assert_eq!(seen.matches("Permission denied").count(), 2, "a job must not read the worker's token: {seen}");

    // The stand-in's delete leaves the guest running, as a broker that is down would.
    guest.wait_until("it is drained and deleted", |_| cloud.state().servers.is_empty());
    let gone: updraft::model::WorkerDetail = world.json(ROOT, &format!("worker show {name}"));
    assert_eq!(gone.status.worker.phase, Phase::Deleting(Departure::Idle));
    guest.wait_until("it has powered off", |guest| guest.qemu.try_wait().unwrap().is_some());
    assert_says(&guest.console(), &["updraft: HTCondor is starting", "Power down"]);
    assert!(!guest.console().contains("eyJ"), "the console shows a token");
}
