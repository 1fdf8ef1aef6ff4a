//! Reservations that are Slurm's and Grid Engine's own.

use updraft::model::{RequestState, RequestStatus, TaskState};

use crate::harness::*;

#[test]
fn parts_on_two_clusters_are_all_made_or_none_and_tasks_start_in_them_together() {
    let mut world = World::for_clusters();
    let tables = ["slurm", "gridengine"].map(|kind| world.cluster(kind, 4) + "reserve_as = 'root'\n");
    world.serve_sites(&tables.concat());
    let reservations = |world: &World| {
        let variables =
            tables.iter().flat_map(|table| table.lines()).filter_map(|line| line.strip_prefix("environment."));
        let variables =
            variables.filter_map(|line| line.split_once(" = ")).map(|(name, value)| (name, value.trim_matches('\'')));
        let listed =
            succeed(world.command("sh").envs(variables).args(["-c", "scontrol -o show res; qrstat -u '*'"]), "");
        listed.lines().filter(|line| line.contains("updraft-r")).count()
    };

    let add = "request add --group juno --for 1h --start +1h --on";
    assert_says(&world.cli(ROOT, &format!("{add} slurm=2,gridengine=64"), 1), &["gridengine has not granted its part"]);
    wait_until("Slurm's part to be released", || {
        world.cli(ROOT, "events", 0).contains("released at slurm") && reservations(&world) == 0
    });
    assert_says(&all_text(&world.try_job("--start +1h --on slurm=1 -- true", &[])), &["takes a manager"]);
    let later: RequestStatus = world.json(ROOT, &format!("{add} slurm=2,gridengine=2"));
    assert_eq!((later.state, reservations(&world)), (RequestState::Reserved, 2));
    let inside = world.job(&format!("--reservation {} --array 1-5 --time 10m", later.request.id), "true");
    world.wait_for_tasks(&inside, &[(TaskState::Queued, 4), (TaskState::Waiting, 1)]);
    world.kill();
    world.serve();
    world.cli(ROOT, &format!("request cancel {}", later.request.id), 0);
    assert_eq!(world.ended_job(&inside).status.end.unwrap().failure.unwrap(), "its reservation has ended");
    wait_until("both parts to be released", || reservations(&world) == 0);

    // No task ends until all four run.
    let script = "date +%s >>~/starts; echo $UPDRAFT_SITE; until [ $(wc -l <~/starts) = 4 ]; do sleep 0.3; done";
    let mut submit = world.updraft(&["job", "submit", "--script", script, "--json"]);
    submit.args("--group juno --array 1-4 --cpus 2 --time 5m --start +30s --on slurm=4,gridengine=4".split(' '));
    let id = serde_json::from_str::<Vec<updraft::model::JobStatus>>(&succeed(&mut submit, "")).unwrap().remove(0).id;
    let start = world.json::<RequestStatus>(ROOT, &format!("request show {id}")).request.filing.start.unwrap();
    assert_eq!(world.ended_job(&id).status.state, TaskState::Succeeded);
    assert_eq!(world.cli(ROOT, &format!("job output {id}"), 0), "gridengine\ngridengine\nslurm\nslurm\n");
    assert!(world.numbers_in("starts")[0] >= start.0 as u64 / 1000);
    wait_until("the job's own parts to be released", || reservations(&world) == 0);
}

#[test]
fn pbs_and_lsf_reserve_deny_and_release_as_their_manuals_have_it() {
    for kind in ["pbs", "lsf"] {
        let mut world = World::for_clusters();
        world.serve_sites(&(world.cluster(kind, 4) + "reserve_as = 'root'\n"));
        let add = format!("request add --group juno --for 1h --start +1h --on {kind}=");
        assert_says(&world.cli(ROOT, &format!("{add}64"), 1), &["has not granted its part"]);
        let id = world.json::<RequestStatus>(ROOT, &format!("{add}2")).request.id;
        let job = world.job(&format!("--reservation {id} --time 10m"), "true");
        let in_slurm = |line: &str| {
            succeed(world.command("sh").env("SLURM_CONF", world.path("slurm/slurm.conf")).args(["-c", line]), "")
        };
        wait_until("its task to wait in it", || in_slurm("squeue -ho %v") == format!("updraft-{id}\n"));
        world.cli(ROOT, &format!("request cancel {id}"), 0);
        assert_eq!(world.ended_job(&job).status.state, TaskState::Failed);
        wait_until("its release", || !in_slurm("scontrol show res").contains("updraft"));
    }
}
