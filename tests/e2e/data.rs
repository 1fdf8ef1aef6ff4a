//! Jobs and requests that name datasets or an output, with real Rucio, Gfarm and file systems.

use std::fs;

use reqwest::Method;
use serde_json::json;
use updraft::model::{RequestStatus, StorageStatus};

use crate::harness::{
    catalogs::{Disk, Gfarm, Rucio},
    nova::Nova,
    *,
};

const QUICK: &str = "[defaults]\nidle_grace = '1s'\n";

fn storage(world: &World) -> Option<StorageStatus> {
    world.status().sites.into_iter().find_map(|site| site.storage)
}

#[test]
fn jobs_land_on_the_cloud_that_holds_their_rucio_dataset_and_wait_for_one_that_is_not_whole() {
    let (rucio, _alone) = (Rucio::start(&["EAST", "WEST"]), nova::CLOUD_B.lock());
    rucio.publish("east", "EAST", ["A", "A"]);
    rucio.publish("west", "WEST", ["A", "A"]);
    rucio.publish("late", "WEST", ["A", "C"]);
    rucio.call(Method::PUT, "/rses/WEST/usage", json!({ "source": "storage", "used": 1, "free": 5_u64 << 30 }));
    let east = nova::site("'c4'", "rses = ['EAST']").replace("[site.lab]", "[site.east]");
    let west = nova::site("'c2'", "cloud = 'cloud-b'\nrses = ['WEST']\nstorage = { rse = 'WEST' }");
    let west = west.replace("[site.lab]", "[site.west]");
    let mut world =
        World::new(&format!("{east}{west}{}{QUICK}{GROUPS}", rucio.table()), "QUEUE_SUPER_USERS = root daemon");
    assert_says(&world.cli(ROOT, "check --online", 0), &["ok    data catalogs", "site west: storage: 5 GiB free"]);
    world.serve();
    let servers = || ["cloud-a", "cloud-b"].map(|project| Nova::sign_in(project).servers_of(&world.name).len());

    world.submit_gated(ALICE, "+UpdraftDatasets = \"juno:east\"\nqueue");
    world.wait_until_on_slots(1);
    assert_eq!(servers(), [1, 0]);
    // Three CPUs are free in the east.
    world.submit(ALICE, "+UpdraftDatasets = \"juno:west\"\n+UpdraftLocality = \"require\"\nqueue 2");
    world.submit(ALICE, "+UpdraftDatasets = \"juno:west\"\nqueue");
    world.submit(ALICE, "+UpdraftDatasets = \"juno:late, juno:west\"\n+UpdraftOutput = \"1GB\"\nqueue");
    world.submit(ALICE, "+UpdraftDatasets = {\"juno:west\"}\nqueue");
    world.completed(3);
    world.wait_for_reasons(&[("bad_data", 1), ("no_dataset", 1)]);
    assert_says(&world.cli(ALICE, "why 4.0", 0), &["dataset juno:late is not there yet"]);

    // Rucio's list of replicas leaves out a file that is only at an RSE in downtime.
    let file = |name: &str| json!({ "scope": "juno", "name": name, "state": "A" });
    rucio.call(Method::POST, "/dids/juno/both", json!({ "type": "DATASET" }));
    let files = ["east.0", "west.0"].map(|name| json!({ "scope": "juno", "name": name }));
    rucio.call(Method::POST, "/dids/juno/both/dids", json!({ "dids": files }));
    rucio.call(Method::PUT, "/rses/EAST", json!({ "availability_read": false }));
    world.submit(ALICE, "+UpdraftDatasets = \"juno:both\"\nqueue");
    world.wait_for_reasons(&[("bad_data", 1), ("no_dataset", 2)]);

    rucio.call(Method::PUT, "/replicas/", json!({ "rse": "WEST", "files": [file("late.1")] }));
    world.completed(4);
    world.open_gate();
    let sites = world.completed(5).into_iter().map(|(_, worker)| {
        world.json::<serde_json::Value>(ROOT, &format!("worker show {worker}"))["site"].as_str().unwrap().to_owned()
    });
    assert_eq!(Vec::from_iter(sites), ["east", "west", "west", "west", "west"]);
    world.wait_until_empty();
    assert!(servers() == [0, 0] && !world.log().contains(&rucio.password()));
}

#[test]
fn a_gfarm_directory_and_a_listed_dataset_place_jobs_and_requests_and_keep_them_off_other_machines() {
    let gfarm = Gfarm::start();
    let near = local_site(SMALL, 4) + "gfarm_hosts = ['localhost']\nstorage = { gfarm_hosts = ['localhost'] }\n";
    let far = local_site(SMALL, 2).replace("[site.here]", "[site.away]");
    let listed = "[data.datasets]\ncalibration = { size = '1G', sites = ['here'] }\n";
    let mut world = World::new(&format!("{near}{far}{}{listed}{QUICK}{GROUPS}", gfarm.table()), "");
    world.machine("pm1", 2, "");
    world.serve();
    world.submit(ALICE, "+UpdraftDatasets = \"/run7/ calibration\"\n+UpdraftLocality = \"Required\"\nqueue 2");
    world.wait_for_reasons(&[("no_dataset", 2)]);
    world.submit(ALICE, "queue");
    assert_eq!(world.completed(1)[0].1, "pm1");

    gfarm.run("gfmkdir", &["-p", "/new/sub dir"]);
    for name in ["/new/a", "/new/sub dir/b c"] {
        gfarm.run("gfreg", &["/etc/passwd", name]);
    }
    gfarm.run("gfln", &["-s", "/new/a", "/new/link"]);
    gfarm.run("gfmv", &["/new", "/run7"]);
    assert_eq!(world.completed(3).iter().filter(|(_, host)| host == "pm1").count(), 1);

    let words = "request add --group juno --cpus 2 --for 1h --dataset /run7/a --require-data --output 10M --wait";
    let filed: RequestStatus =
        serde_json::from_str(&succeed(world.updraft(&Vec::from_iter(words.split(' '))).arg("--json"), "")).unwrap();
    assert_eq!((filed.request.site.as_deref(), storage(&world).unwrap().booked), (Some("here"), 10));
    assert!(!world.log().contains("site=away"));
    assert_says(&world.cli(ROOT, "request add --group juno --cpus 2 --for 1h --dataset typo", 1), &["typo is not in"]);
}

#[test]
fn producers_that_together_exceed_the_storage_run_in_turn_on_a_worker_that_has_room_for_all() {
    let site = local_site("{ name = 'wide', cpus = 4, memory = '4G' }", 4) + "storage = { path = 'disk' }\n";
    let mut world = World::new(&format!("{site}[defaults]\nidle_grace = '1h'\n{GROUPS}"), "");
    let disk = Disk::mount(world.path("disk"), "100m");
    world.serve();
    world.submit(ALICE, "queue");
    world.completed(1);

    // Each writes all that it has said, and ends when its file has been taken away.
    let producer = |size: u32| {
        let file = format!("{}/$(ClusterId).$(ProcId)", disk.0.display());
        let script = format!("head -c {size}M /dev/zero >{file} || exit 1; while [ -e {file} ]; do sleep 0.5; done");
        format!("executable = /bin/sh\narguments = \"-c '{script}'\"\n+UpdraftOutput = \"{size}MB\"\n")
    };
    let is_at = |free, booked, available| storage(&world) == Some(StorageStatus { free, booked, available });
    world.submit(ALICE, &(producer(60) + "queue 3"));
    wait_until("the first to have written", || is_at(40, 60, 40));
    world.wait_for_reasons(&[("storage", 2)]);
    assert_says(&world.cli(ALICE, "why 2.1", 0), &["it will write 60 MiB", "over 40 MiB left"]);
    world.submit(ALICE, &(producer(30) + "queue"));
    wait_until("a small one beside it", || is_at(10, 90, 10));

    // A held producer gives its space back, and waits for it again.
    world.condor("condor_hold", &["3.0"]);
    wait_until("the space to be given back", || is_at(10, 60, 10));
    world.condor("condor_release", &["3.0"]);
    world.wait_for_reasons(&[("storage", 3)]);
    world.condor("condor_rm", &["3.0"]);
    fs::remove_file(disk.0.join("3.0")).unwrap();

    world.kill();
    world.serve();
    for job in ["2.0", "2.1", "2.2"] {
        wait_until("the next to have written", || fs::metadata(disk.0.join(job)).is_ok_and(|it| it.len() == 60 << 20));
        assert_eq!(fs::read_dir(&disk.0).unwrap().count(), 1);
        fs::remove_file(disk.0.join(job)).unwrap();
    }
    world.completed(4);
    assert_eq!(world.boots(), 1);
}

#[test]
fn physical_machines_take_a_sites_jobs_once_they_stand_at_it_and_no_job_is_stranded_when_the_data_keys_go() {
    let config = |data: &str| format!("{}{data}{GROUPS}", local_site(SMALL, 0));
    let listed = "[data.datasets]\nhere = { size = '1G', sites = ['here'] }\nnowhere = { size = '1G', sites = [] }\n";
    let mut world = World::new(&config(listed), "");
    world.machine("pm1", 2, "");
    world.serve();
    for name in ["here", "nowhere"] {
        world.submit(
            ALICE,
            &format!("+UpdraftDatasets = \"{name}\"\n+UpdraftLocality = \"require\"\nmax_materialize = 1\nqueue 2"),
        );
    }
    world.wait_for_reasons(&[("no_dataset", 1), ("site_limit", 1)]);
    for (data, count) in [(format!("[data]\nmachines_at = 'here'\n{listed}"), 2), (String::new(), 4)] {
        world.configure(&config(&data));
        world.cli(ROOT, "reload", 0);
        world.completed(count);
    }
}
