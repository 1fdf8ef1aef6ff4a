//! Jobs over several real clusters at once.

use std::{collections::BTreeMap, fs, path::Path};

use updraft::model::{JobDetail, JobStatus, TaskState::*};

use crate::harness::{browser::*, catalogs::Gfarm, clusters::*, *};

/// How many of its tasks each cluster has, or had.
fn by_site(job: &JobDetail) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::new();
    job.tasks
        .iter()
        .for_each(|it| *counts.entry(it.site.as_deref().unwrap_or("none").to_owned()).or_default() += it.indices.len());
    counts.into_iter().collect()
}

fn sites<const N: usize>(counts: [(&str, u64); N]) -> Vec<(String, u64)> {
    counts.map(|(site, count)| (site.into(), count)).into()
}

#[test]
fn a_thousand_tasks_run_once_each_on_three_clusters_with_the_broker_killed_and_one_cluster_stopped() {
    let mut world = World::for_clusters();
    let ssh = world.clusters(&["sshd"]);
    let all = [("slurm", 24), ("htcondor", 8), ("gridengine", 16)].map(|(kind, cpus)| world.cluster(kind, cpus));
    world.serve_sites(&(all.concat() + &*ssh));

    let split = world.job("--array 1-24", &until_there_is("gate"));
    let running = world.wait_for_tasks(&split, &[(Running, 24)]);
    assert_eq!(by_site(&running), sites([("gridengine", 8), ("htcondor", 4), ("slurm", 12)]));
    fs::write(world.at_home("gate"), "").unwrap();
    world.succeeded_job(&split);

    let id = world.job("--array 1-1000", "echo $UPDRAFT_TASK_ID | tee -a ~/ran");
    let ran = |world: &World, count| wait_until("more tasks to run", || world.numbers_in("ran").len() >= count);
    for count in [1, 100, 200] {
        ran(&world, count);
        world.kill();
        world.serve();
    }
    ran(&world, 300);
    world.clusters(&["halt"]);
    wait_until("Slurm to be out of reach", || world.cli(ROOT, "site list", 0).contains("slurm controller"));
    ran(&world, 700);
    world.kill();
    world.serve();
    assert_eq!(world.show_job(&id).status.counts.get(&Failed), None);
    world.clusters(&["resume"]);
    assert_eq!(world.succeeded_job(&id), String::from_iter((1..=1000).map(|task| format!("{task}\n"))));
    assert_eq!(world.numbers_in("ran"), Vec::from_iter(1..=1000));
    assert_eq!(by_site(&world.show_job(&id)).len(), 3);
}

#[test]
fn waiting_tasks_move_to_a_cluster_that_frees_up_and_the_page_submits_shows_and_cancels() {
    let mut world = World::for_clusters();
    world.serve_sites(&["slurm", "gridengine"].map(|kind| world.cluster(kind, 4)).concat());
    let blockers =
        ["slurm", "gridengine"].map(|site| world.job(&format!("--site {site} --cpus 4"), &until_there_is(site)));
    blockers.iter().for_each(|id| drop(world.wait_for_tasks(id, &[(Running, 1)])));

    let browser = Browser::start();
    browser.open(world.cli(ALICE, "web", 0).trim());
    browser.wait_to_see("#sites", "free CPUs\n0");
    browser.click("#new-job");
    browser.click("#submitting [name=array]");
    browser.press("1-6");
    browser.click("#submitting textarea");
    browser.press("echo $UPDRAFT_TASK_ID >>~/ran; echo '<b>'$UPDRAFT_SITE");
    browser.click("#submitting .primary");
    browser.wait_to_see("#jobs", "6 queued");
    let id = world.json::<Vec<JobStatus>>(ALICE, "job list").pop().unwrap().id;
    assert_eq!(by_site(&world.show_job(&id)), sites([("gridengine", 3), ("slurm", 3)]));

    browser.click(&format!("#{} [data-method=DELETE]", blockers[1]));
    browser.click("#confirm .primary");
    assert_eq!(world.succeeded_job(&id), "<b>gridengine\n".repeat(6));
    browser.wait_to_see("#jobs", "6 succeeded");
    browser.click(&format!("[data-output={id}]"));
    browser.wait_to_see("#output pre", "<b>gridengine");
    fs::write(world.at_home("slurm"), "").unwrap();
    world.succeeded_job(&world.job("--site slurm --cpus 4", "true"));
    assert_eq!((world.numbers_in("ran"), browser.complaints()), (Vec::from_iter(1..=6), vec![]));
}

#[test]
fn the_blast_example_finds_each_reads_gene_and_files_pass_between_clusters_and_through_gfarm() {
    let (mut world, gfarm) = (World::for_clusters(), Gfarm::start());
    let variable = format!("environment.GFARM_CONFIG_FILE = {:?}\n", gfarm.config());
    world.serve_sites(&["slurm", "gridengine"].map(|kind| world.cluster(kind, 4) + &*variable).concat());
    let (example, own) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/blast"), world.path("home").join(ALICE));
    fs::copy(example.join("blast.toml"), own.join("blast.toml")).unwrap();
    succeed(world.command(example.join("sequences.sh")).current_dir(&own), "");
    let jobs: Vec<JobDetail> =
        serde_json::from_slice(&world.try_job("blast.toml --wait --to results", &[]).stdout).unwrap();
    assert!(jobs.iter().all(|job| job.status.state == Succeeded) && by_site(&jobs[1]).len() == 2, "{jobs:#?}");
    let hits = fs::read_to_string(own.join("results/merge/hits.tsv")).unwrap();
    let pairs = Vec::from_iter(hits.lines().map(|hit| Vec::from_iter(hit.split('\t').take(2)).join(" ")));
    assert_eq!(pairs, Vec::from_iter((1..=300).map(|gene| format!("read{gene} gene{gene}"))));

    let file =
        |jobs: &str| fs::write(own.join("jobs.toml"), jobs).map(|()| world.try_job("jobs.toml --wait", &[])).unwrap();
    let circle = file("[job.a]\nscript = ':'\nafter = ['b']\n[job.b]\nscript = ':'\nafter = ['a']");
    assert_says(&all_text(&circle), &["wait in a circle"]);
    assert_says(&all_text(&world.try_job("--site slurm --time 25h -- true", &[])), &["a task at slurm may take"]);
    let half_wrong = file("[job.a]\nscript = ':'\n[job.b]\nscript = ':'\ncpus = 64");
    assert_says(&all_text(&half_wrong), &["may have 4 CPUs"]);
    assert_eq!(world.json::<Vec<JobStatus>>(ALICE, "job list --all").len(), 3, "none of a refused file is taken");
    let broken = file(
        "[job.a]\nscript = 'exit 5'\n[job.b]\nscript = ':'\nafter = ['a']\n[job.c]\nscript = ':'\nafter_any = ['a']",
    );
    let states =
        serde_json::from_slice::<Vec<JobDetail>>(&broken.stdout).unwrap().into_iter().map(|job| job.status.state);
    assert_eq!((broken.status.code(), Vec::from_iter(states)), (Some(5), vec![Failed, Cancelled, Succeeded]));

    let account = world.account();
    gfarm.run("gfuser", &["-c", &account, &account, "/", ""]);
    gfarm.run("gfmkdir", &["/juno"]);
    gfarm.run("gfchmod", &["777", "/juno"]);
    gfarm.run("gfreg", &[example.join("blast.toml").to_str().unwrap(), "/secret"]);
    gfarm.run("gfchmod", &["600", "/secret"]);
    let first = world.job(
        "--site slurm --time 24h --array 7 --output out --outputs-to gfarm:/juno/run",
        "mkdir out; echo 42 >'out/a b'",
    );
    let second = world.job_with(
        &format!("--site gridengine --after {first}"),
        &["--input", "gfarm:/juno/run/7/out/a b", "--", "cat", "a b"],
    );
    let barred = world.job("--input gfarm:/secret", "cat secret");
    assert_eq!(world.succeeded_job(&second), "42\n");
    assert_says(&world.cli(ALICE, &format!("job show {barred} --wait"), 1), &["its inputs could not be staged"]);
}
