//! Measures the daemon with 10,000 workers, whose ads are in a real collector and whose cloud is a stand-in.
//! `benches/fleet.sh` runs it.

mod clients;
#[path = "../../tests/e2e/harness/stand_in.rs"]
mod stand_in;

use std::{
    fmt::Write as _,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::sleep,
};

use self::{clients::Api, stand_in::StandIn};

const HALF: usize = 5000;
const GROUPS: usize = 100;

fn configuration(port: &str) -> String {
    let site = stand_in::site("s", "'c8'");
    let mut text = format!(
        "name = 'fleet'\nlisten = '127.0.0.1:{port}'\n{site}max_booting = {HALF}\n[group.held]\n[group.open]\n"
    );
    // Their requests expire at once, and stay stored.
    (0..GROUPS).for_each(|group| _ = writeln!(text, "[group.g{group}]\nmax_request_duration = '1s'"));
    text
}

/// Each is full, and has about as many attributes as a real one.
async fn advertise(cloud: &StandIn) -> Result<()> {
    let others = String::from_iter((0..150).map(|index| format!("Other{index} = \"0123456789\"\n")));
    let ad = |server: &Value| {
        let machine = format!("{}.updraft.internal", server["name"].as_str().unwrap_or_default());
        format!(
            "MyType = \"Machine\"\nName = \"slot1@{machine}\"\nMachine = \"{machine}\"\nMyAddress = \"<127.0.0.1:1>\"\nClassAdLifetime = 3600\n\
             Start = false\nState = \"Unclaimed\"\nPartitionableSlot = true\nNumDynamicSlots = 8\nJobStarts = 8\nCpus = 0\nMemory = 0\nDisk = 0\n\
             TotalSlotCpus = 8\nTotalSlotMemory = 16000\nTotalSlotDisk = 9000000\nUpdraftBroker = \"fleet\"\nUpdraftReady = true\n\
             UpdraftResourceGroup = \"held\"\n{others}\n"
        )
    };
    let ads: String = cloud.state().servers.values().map(ad).collect();
    let mut tool = Command::new("condor_advertise")
        .args(["-tcp", "-multiple", "UPDATE_STARTD_AD", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    tool.stdin.take().context("it is piped")?.write_all(ads.as_bytes()).await?;
    ensure!(tool.wait().await?.success(), "condor_advertise failed");
    Ok(())
}

/// With its children's, in seconds.
fn cpu(daemon: &Child) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.id().context("the daemon has ended")?))?;
    Ok(stat.split(' ').skip(13).take(4).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0)
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, updraft, port] = &Vec::from_iter(std::env::args())[..] else { anyhow::bail!("usage: fleet UPDRAFT PORT") };
    let (config, cloud) = (PathBuf::from(std::env::var("UPDRAFT_CONFIG")?), StandIn::start().await);
    std::fs::write(&config, configuration(port))?;
    std::fs::write(config.with_file_name("clouds.yaml"), cloud.clouds_yaml())?;
    let serve = || {
        anyhow::Ok(
            Command::new(updraft)
                .arg("serve")
                .stderr(std::fs::File::create(config.with_extension("log"))?)
                .kill_on_drop(true)
                .spawn()?,
        )
    };
    let (mut daemon, api) = (serve()?, Api::new(&config.with_extension("sock"))?);
    api.until(|status| status["sites"][0]["flavors"][0].is_object()).await;

    let began = Instant::now();
    api.post("requests", json!({ "group": "held", "flavor": "c8", "count": HALF, "duration": "1d" })).await?;
    while cloud.state().servers.len() < HALF {
        sleep(Duration::from_millis(100)).await;
    }
    println!("0 to {HALF} workers: {:.1?}, and {:.1} CPU-seconds", began.elapsed(), cpu(&daemon)?);
    let made = cloud.state().servers.clone();
    for mut server in made.into_values() {
        server["name"] = format!("{}-b", server["name"].as_str().unwrap_or_default()).into();
        server["metadata"]["updraft:worker"] = server["name"].clone();
        cloud.state().add(&server);
    }
    api.until(|status| status["sites"][0]["usage"]["workers"] == 2 * HALF).await;
    advertise(&cloud).await?;
    api.until(|status| status["sites"][0]["workers"]["ready"] == 2 * HALF).await;

    let (before, calls) = (cpu(&daemon)?, cloud.state().calls.len());
    sleep(Duration::from_secs(125)).await;
    let memory = std::fs::read_to_string(format!("/proc/{}/status", daemon.id().unwrap_or(0)))?;
    let memory = memory.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or_default().trim();
    let (took, calls) = ((cpu(&daemon)? - before) * 60.0 / 125.0, (cloud.state().calls.len() - calls) * 60 / 125);
    println!("holding {} workers: {took:.1} CPU-seconds and {calls} Nova calls a minute, in {memory}", 2 * HALF);

    api.post("pause", json!({ "acts": ["boots"] })).await?;
    clients::file_requests(&api, GROUPS).await?;
    clients::time_routes(&api, updraft).await?;

    daemon.kill().await?;
    let (began, _daemon) = (Instant::now(), serve()?);
    api.until(|status| {
        let is_read =
            status["sources"].as_array().is_some_and(|sources| sources.iter().all(|source| source["fresh"] == true));
        is_read && status["workers"][0]["jobs"] == 8 && status["waiting"][0]["reason"]["kind"] == "paused"
    })
    .await;
    println!("from a start to a plan on fresh readings: {:.1?}", began.elapsed());
    Ok(())
}
