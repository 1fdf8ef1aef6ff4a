//! Brokers that forward jobs to each other, and Opal services that share an array.

use std::fs;

use updraft::model::{JobDetail, JobStatus, TaskState::*};

use crate::harness::{clusters::*, *};

fn sites_of(job: &JobDetail) -> Vec<(&str, u64)> {
    job.tasks.iter().map(|it| (it.site.as_deref().unwrap_or("none"), it.indices.len())).collect()
}

#[test]
fn three_brokers_that_all_forward_to_each_other_run_each_task_once_through_restarts() {
    let mut a = World::for_clusters();
    let own = a.cluster("slurm", 4);
    a.serve_sites(&own);
    let mut tables = Vec::new();
    let [(mut b, to_b), (c, to_c)] = [("b", "slurm"), ("c", "gridengine")].map(|(name, kind)| {
        a.peer(name, |peer| tables.push_mut(peer.cluster(kind, 8).replace(&peer.account(), &a.account())).clone())
    });
    a.configure(&format!("{GROUPS}{own}{to_b}{to_c}"));
    b.configure(&format!("{GROUPS}{}{}{}", tables[0], b.table_for_peer("a", &a), b.table_for_peer("c", &c)));
    c.configure(&format!("{GROUPS}{}{}{}", tables[1], c.table_for_peer("a", &a), c.table_for_peer("b", &b)));
    [&a, &b, &c].iter().for_each(|it| drop(it.cli(ROOT, "reload", 0)));
    let cpus = |it: &World| Vec::from_iter(it.status().sites.iter().map(|site| site.load.map(|load| load.cpus)));
    wait_until("each to see the others' own CPUs alone", || {
        cpus(&a) == [8, 8, 4].map(Some) && cpus(&b) == [4, 8, 8].map(Some)
    });

    let id = a.job("--array 1-300 --output out", "echo $UPDRAFT_TASK_ID | tee -a ~/ran out");
    let ran = |a: &World, count| wait_until("more tasks to run", || a.numbers_in("ran").len() >= count);
    ran(&a, 40);
    b.kill();
    ran(&a, 100);
    b.serve();
    ran(&a, 160);
    a.kill();
    a.serve();
    let all = String::from_iter((1..=300).map(|task| format!("{task}\n")));
    let merged = a.job(&format!("--site c --inputs-from {id}"), "cat r-*/*/out | sort -n");
    assert_eq!((a.succeeded_job(&id), a.numbers_in("ran")), (all.clone(), Vec::from_iter(1..=300)));
    assert_eq!((a.succeeded_job(&merged), sites_of(&a.show_job(&id)).len()), (all, 3));
    let authors =
        |it: &World| Vec::from_iter(it.json::<Vec<JobStatus>>(ROOT, "job list --all").into_iter().map(|job| job.by));
    assert_eq!(authors(&a), [ALICE; 2], "nothing has come back");
    assert!([authors(&b), authors(&c)].concat().iter().all(|by| *by == format!("token {}", a.name)));

    // What waits at a peer moves when another site frees up.
    let blockers = [("slurm", 4), ("b", 8)]
        .map(|(site, cpus)| a.job(&format!("--site {site} --cpus {cpus}"), &until_there_is(site)));
    blockers.iter().for_each(|id| drop(a.wait_for_tasks(id, &[(Running, 1)])));
    let waiting = a.job("--site slurm,b --array 1-8", "echo $UPDRAFT_TASK_ID >>~/moved");
    assert!(sites_of(&a.wait_for_tasks(&waiting, &[(Queued, 8)])).iter().any(|(site, _)| *site == "b"));
    fs::write(a.at_home("slurm"), "").unwrap();
    assert_eq!(sites_of(&a.ended_job(&waiting)), [("slurm", 8)]);

    // So does what the peer's operator cancels before it has started.
    let dropped = a.job("--site b", "echo kept");
    a.wait_for_tasks(&dropped, &[(Queued, 1)]);
    let is_it = |job: &JobStatus| job.name.as_ref() == Some(&dropped);
    let there = wait_for("it to arrive", || b.json::<Vec<JobStatus>>(ROOT, "job list").into_iter().find(is_it));
    b.cli(ROOT, &format!("job cancel {}", there.id), 0);
    wait_until("it to come back", || a.cli(ROOT, &format!("events --subject {dropped}"), 0).contains("did not run"));
    fs::write(a.at_home("b"), "").unwrap();
    assert_eq!(a.succeeded_job(&dropped), "kept\n");
    a.succeeded_job(&a.job("--site b --cpus 8", "true"));
    assert_eq!(a.numbers_in("moved"), Vec::from_iter(1..=8));
}

#[test]
fn an_array_is_split_over_opal_services_by_their_cpus_and_runs_only_their_program() {
    let mut world = World::for_clusters();
    let services = [("large", 6), ("small", 2)].map(|(name, cpus)| (name, opal::start(&world, "/bin/echo", cpus)));
    let tables = services
        .iter()
        .map(|(name, (_, url))| format!("[site.{name}]\nkind = 'opal'\nurl = '{url}'\nprogram = 'echo'\n"));
    world.serve_sites(&String::from_iter(tables));
    let id = world.job_with("--array 1-8 -- echo part$UPDRAFT_TASK_ID", &[]);
    assert_eq!(world.succeeded_job(&id), String::from_iter((1..=8).map(|task| format!("part{task}\n"))));
    assert_eq!(sites_of(&world.show_job(&id)), [("large", 6), ("small", 2)]);
    assert_says(&all_text(&world.try_job("-- date", &[])), &["large runs only echo"]);
    assert_says(&all_text(&world.try_job("-- echo", &["a;b"])), &["only arguments of letters"]);
}
