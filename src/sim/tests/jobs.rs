//! Jobs on clusters.

use std::{collections::BTreeSet, time::Duration};

use super::*;

/// Clusters `a` and `b`, which both groups have accounts on. The keys are juno's.
fn clusters(cpus: [u64; 2], keys: &str) -> Scene {
    let site = |name| format!("[site.{name}]\nkind = 'slurm'\nrun_as = {{ juno = 'j', dyw = 'd' }}\n");
    let mut scene = Scene::new(&format!("limit = {{ cpus = 4 }}|{keys}\n[group.dyw]\n{}{}", site("a"), site("b")));
    ["a", "b"].into_iter().zip(cpus).for_each(|(name, cpus)| scene.cluster(name).cpus = cpus);
    scene.pace.may_rest = false;
    scene
}

impl Scene {
    fn cluster(&mut self, name: &str) -> &mut crate::sim::world::Cluster {
        self.world.clusters.all.entry(name.into()).or_default()
    }

    fn array(&mut self, group: &str, count: u32, cpus: u64, takes: Duration) -> FiledId {
        self.array_with(group, count, cpus, takes, Needs::default())
    }

    fn array_with(&mut self, group: &str, count: u32, cpus: u64, takes: Duration, needs: Needs) -> FiledId {
        let ask = Ask::Tasks { shape: Resources { cpus, ..Resources::NONE }, count: count.into() };
        let description =
            JobDescription { array: Some((1..=count).into()), seconds: 2 * takes.as_secs(), ..Default::default() };
        let job = Submission {
            filing: Filing { needs, ..Filing::new(group.into(), ask, 2 * takes) },
            description,
            uploads: [].into(),
        };
        self.ask(Order::Submit(vec![job], Principal::default())).unwrap()
    }

    /// How many of its tasks have started on each cluster.
    fn starts(&self, id: &FiledId) -> [usize; 2] {
        ["a", "b"]
            .map(|name| self.world.clusters.runs.iter().filter(|(job, _, site)| job == id && **site == *name).count())
    }
}

#[test]
fn an_array_is_split_by_free_cpus_and_boots_no_worker() {
    let mut scene = clusters([100, 100], "");
    scene.cluster("a").taken = 80;
    let id = scene.array("juno", 60, 1, minutes(60));
    scene.run(minutes(1));
    assert_eq!((scene.starts(&id), scene.vms(), scene.shown().sites[1].usage.cpus), ([10, 50], 0, 50));
}

#[test]
fn tasks_keep_to_their_groups_limit_and_to_its_weight() {
    let mut scene = clusters([20, 20], "limit = { cpus = 7 }");
    let id = scene.array("juno", 60, 2, minutes(60));
    scene.run(minutes(1));
    assert_eq!(scene.starts(&id).iter().sum::<usize>(), 3);
    assert!(matches!(scene.why_waiting(&id)[..], [Reason::GroupLimit { .. }]));

    let mut scene = clusters([20, 20], "weight = 3");
    let ids = ["dyw", "juno"].map(|group| scene.array(group, 5000, 1, minutes(1)));
    scene.run(minutes(30));
    let [dyw, juno] = ids.map(|id| scene.starts(&id).iter().sum::<usize>() as f64);
    assert!((2.3..3.7).contains(&(juno / dyw)) && juno + dyw > 1000.0, "{juno} and {dyw}");
}

#[test]
fn a_clusters_free_cpus_do_not_stand_in_for_a_guarantee_that_is_not_lent() {
    let mut scene = clusters([100, 100], "guarantee = { cpus = 3 }\nlend = { cpus = 0 }");
    scene.submit("dyw", 4);
    scene.run(minutes(5));
    assert_eq!(scene.vms(), 1);
}

#[test]
fn a_wide_task_is_not_starved_by_later_narrow_ones() {
    let mut scene = clusters([8, 0], "");
    scene.array("juno", 16, 1, minutes(1));
    scene.run(seconds(5));
    let wide = scene.array("juno", 1, 8, minutes(1));
    scene.run(seconds(5));
    scene.array("juno", 5000, 1, minutes(1));
    scene.run(minutes(10));
    assert_eq!(scene.state(&wide), RequestState::Succeeded);
}

#[test]
fn tasks_go_to_their_data_and_producers_wait_for_storage() {
    let mut scene = clusters([8, 8], "[data.datasets]\nruns = { size = '9TiB', sites = ['b'] }");
    let id = scene.array_with("juno", 30, 1, minutes(1), Needs::parse("runs", Some("require"), None).unwrap());
    scene.run(minutes(10));
    assert_eq!(scene.starts(&id), [0, 30]);

    let mut scene = clusters([8, 8], "[site.c]\nkind = 'slurm'\nrun_as.juno = 'j'\nstorage.path = '/data'");
    (scene.cluster("c").cpus, _) = (8, scene.world.data.free.insert("c".into(), 2500));
    let id = scene.array_with("juno", 5, 1, minutes(10), Needs::parse("", None, Some("1000")).unwrap());
    scene.run(minutes(5));
    assert!(scene.world.clusters.runs.len() == 2 && matches!(scene.why_waiting(&id)[..], [Reason::Storage { .. }]));
    scene.run(minutes(30));
    assert_eq!(scene.state(&id), RequestState::Succeeded);
}

#[test]
fn each_task_runs_once_through_crashes_outages_lost_replies_pauses_and_moves() {
    for seed in 0..30 {
        let (mut scene, mut random) = (clusters([6, 3], ""), fastrand::Rng::with_seed(seed));
        let ids = [("juno", 1), ("dyw", 2)].map(|(group, cpus)| scene.array(group, 40, cpus, seconds(10)));
        scene.run(seconds(1));
        for _ in 0..40 {
            let name = ["a", "b"][random.usize(..2)];
            match random.u8(..6) {
                0 => scene.crash(),
                1 => scene.cluster(name).is_down = random.bool(),
                2 => scene.cluster(name).lost_replies.push(random.bool()),
                3 => _ = scene.order(Order::PauseJob(ids[0].clone(), random.bool())),
                _ => scene.cluster(name).taken = random.u64(..7),
            }
            scene.run(seconds(random.u64(1..12)));
        }
        scene.world.clusters.all.values_mut().for_each(|cluster| (cluster.is_down, cluster.taken) = (false, 0));
        scene.run(minutes(1));
        scene.order(Order::PauseJob(ids[0].clone(), false));
        scene.run(minutes(10));
        let runs = &scene.world.clusters.runs;
        assert_eq!(
            (runs.len(), BTreeSet::from_iter(runs.iter().map(|(job, task, _)| (job, task))).len()),
            (80, 80),
            "{seed}"
        );
        assert_eq!(ids.map(|id| scene.state(&id)), [RequestState::Succeeded; 2], "{seed}");
    }
}

#[test]
fn a_refused_repeat_does_not_free_a_task_whose_first_submit_may_still_land() {
    let mut scene = clusters([4, 0], "");
    scene.cluster("a").is_choked = true;
    let id = scene.array("juno", 1, 1, seconds(10));
    scene.run(seconds(10));
    scene.cluster("b").cpus = 8;
    scene.run(minutes(4));
    scene.cluster("a").is_choked = false;
    scene.run(minutes(2));
    assert_eq!((scene.starts(&id), scene.state(&id)), ([1, 0], RequestState::Succeeded));
}

#[test]
fn a_job_that_a_cluster_never_starts_holds_up_no_other_and_moves_if_it_can() {
    let mut scene = clusters([8, 0], "");
    let shunned = scene.array("juno", 100, 1, seconds(10));
    scene.cluster("a").shuns = Some(shunned.clone());
    scene.run(seconds(10));
    let others = ["juno", "dyw"].map(|group| scene.array(group, 20, 1, seconds(10)));
    scene.run(minutes(5));
    assert_eq!(others.map(|id| scene.state(&id)), [RequestState::Succeeded; 2]);
    scene.cluster("b").cpus = 8;
    scene.run(minutes(10));
    assert_eq!((scene.state(&shunned), scene.starts(&shunned)), (RequestState::Succeeded, [0, 100]));
}

#[test]
fn tasks_that_fill_their_groups_limit_in_one_queue_move_to_free_cpus() {
    let mut scene = clusters([64, 64], "limit = { cpus = 4 }");
    (scene.cluster("a").taken, scene.cluster("b").taken) = (64, 64);
    let id = scene.array("juno", 100, 1, minutes(60));
    scene.run(minutes(1));
    scene.cluster("b").taken = 0;
    scene.run(minutes(1));
    assert_eq!(scene.starts(&id), [0, 4]);
}

#[test]
fn a_groups_tasks_leave_its_guarantee_of_workers_whole() {
    let mut scene =
        clusters([100, 100], "guarantee = { cpus = 4 }\n[group.rival]\npriority = 9").filled(&job("juno"), 2);
    let id = scene.array("juno", 50, 1, minutes(60));
    scene.submit("rival", 4);
    scene.run(minutes(10));
    assert_eq!((scene.starts(&id), scene.evictions(), scene.idle("rival")), ([25, 25], 0, 2));
    scene.submit("juno", 2);
    scene.run(minutes(20));
    assert_eq!((scene.idle("juno"), scene.idle("rival")), (0, 4));
}
