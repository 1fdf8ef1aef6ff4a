//! Filed requests, pauses and budgets, over hours of virtual time.

use super::*;

fn file(stage: &mut Stage, cpus: u64, hours: u64) -> FiledId {
    stage.run(seconds(5));
    let ask = Ask::Cpus { cpus, memory_per_cpu: 0 };
    stage
        .order(Order::File(Filing { group: "juno".into(), ask, priority: 0, seconds: hours * 3600, key: None }))
        .unwrap()
        .unwrap()
}

fn pause(stage: &mut Stage, act: Act) {
    stage.order(Order::Pause(PauseTarget { acts: vec![act], ..PauseTarget::default() }, None)).unwrap();
}

#[test]
fn a_request_holds_idle_workers_for_its_time_and_jobs_are_not_counted_twice() {
    let mut stage = Stage::new("");
    let id = file(&mut stage, 5, 1);
    stage.idle = 3;
    stage.run(minutes(20));
    stage.crash();
    stage.finish_jobs();
    stage.run(minutes(39));
    assert_eq!(
        (stage.broker.request(&id).unwrap().state, stage.count(CREATE), stage.vms.len()),
        (RequestState::Filled, 5, 5)
    );
    stage.idle = 7;
    stage.run(minutes(1));
    assert_eq!((stage.idle, stage.most_vms), (0, 7));
    stage.finish_jobs();
    stage.run(minutes(10));
    assert_eq!((stage.broker.request(&id).unwrap().state, stage.vms.len()), (RequestState::Expired, 0));
}

#[test]
fn a_requests_workers_are_reclaimed_down_to_its_groups_guarantee() {
    let mut stage =
        Stage::new("limit = { cpus = 4 }|guarantee = { cpus = 1 }\n[group.rival]\nmembers = ['rita']\npriority = 1");
    let id = file(&mut stage, 4, 5);
    stage.run(minutes(2));
    stage.rivals = 9;
    stage.run(minutes(30));
    assert_eq!((stage.broker.request(&id).unwrap().ready, stage.rivals, stage.count(CREATE)), (1, 6, 7));
}

#[test]
fn a_start_is_expected_only_once_a_boot_has_been_timed() {
    let mut stage = Stage::new("");
    let first = file(&mut stage, 1, 1);
    stage.run(seconds(5));
    assert_eq!(stage.broker.why_request(&first).unwrap().expected_start, None);
    stage.run(minutes(1));
    let second = file(&mut stage, 1, 1);
    stage.run(seconds(5));
    let expected = stage.broker.why_request(&second).unwrap().expected_start.unwrap();
    stage.run(minutes(1));
    let started = stage.broker.request(&second).unwrap().request.started.unwrap();
    assert!(started.0.abs_diff(expected.0) <= 5000, "{started} and {expected}");
}

#[test]
fn each_pause_stops_its_act_also_after_a_crash() {
    for act in Act::ALL {
        let mut stage =
            Stage::busy(2, "limit = { cpus = 2 }|min_runtime = '0s'\n[group.rival]\nmembers = ['rita']\npriority = 1");
        pause(&mut stage, act);
        stage.crash();
        stage.rivals = 1;
        stage.run(minutes(30));
        assert_eq!((stage.count(CREATE), stage.jobs.holds.len(), stage.count(DELETE)), (0, 0, 0), "{act:?}");
        stage.order(Order::Resume(PauseTarget::default())).unwrap();
        stage.run(minutes(3));
        assert_eq!((stage.rivals, stage.jobs.holds.len()), (0, 1), "{act:?}");
    }
}

#[test]
fn a_pause_at_any_second_of_an_eviction_leaves_no_job_held() {
    for second in 0..20 {
        let mut stage =
            Stage::busy(2, "limit = { cpus = 2 }|min_runtime = '0s'\n[group.rival]\nmembers = ['rita']\npriority = 1");
        stage.rivals = 1;
        stage.run(seconds(second));
        Act::ALL.into_iter().for_each(|act| pause(&mut stage, act));
        stage.run(minutes(2));
        assert_eq!(stage.jobs.held.len(), 0, "at {second}");
    }
}

#[test]
fn usage_is_counted_and_a_spent_budget_leaves_only_the_guarantee() {
    let mut stage = Stage::new("guarantee = { cpus = 1 }\nbudget = { core_hours = 4, per = 'year' }");
    let id = file(&mut stage, 4, 5);
    stage.idle = 1;
    stage.run(minutes(55));
    assert_eq!(stage.vms.len(), 4);
    stage.run(minutes(65));
    let status = stage.broker.request(&id).unwrap();
    assert_eq!((stage.vms.len(), label(&status.waiting[0].reason)), (1, "over_budget".into()));
    let Spent { held, used, borrowed, .. } = stage.spent["juno"];
    assert!(
        [(held, 5.0), (used, 2.0), (borrowed, 3.0)].iter().all(|(is, about)| (is - about).abs() < 0.2),
        "{held} {used} {borrowed}"
    );
}

#[test]
fn a_delete_that_was_ordered_stands_though_the_worker_was_being_taken_back() {
    let mut stage =
        Stage::busy(1, "limit = { cpus = 1 }|preemption = 'fence'\n[group.rival]\nmembers = ['rita']\npriority = 1");
    stage.rivals = 1;
    stage.run(minutes(1));
    stage.rivals = 0;
    stage.faults.holds = Some(|call| *call == Call::Unfence);
    stage.run(minutes(2));
    stage.order(Order::Delete(stage.vms.keys().next().unwrap().clone())).unwrap();
    stage.faults.holds = None;
    stage.run(minutes(2));
    assert_eq!((stage.count(|call| *call == Call::Unfence), stage.jobs.holds.len(), stage.count(DELETE)), (1, 1, 1));
}
