//! The core under faults that the real lab is too slow or too orderly for. The stage itself fails
//! any test in which a worker is deleted under a job, or created before its intent is stored.

mod jobs;
mod ordering;
mod preempting;
mod stage;

use self::stage::Stage;
use super::Call;
use crate::model::*;

const CREATE: fn(&Call) -> bool = |call| matches!(call, Call::Create(_));
const FENCE: fn(&Call) -> bool = |call| matches!(call, Call::Fence { .. });
const DELETE: fn(&Call) -> bool = |call| matches!(call, Call::Delete(..));

#[test]
fn each_job_gets_one_worker_and_auto_grace_is_about_a_boot() {
    let mut stage = Stage::busy(30, "");
    stage.finish_jobs();
    stage.run(seconds(18));
    assert_eq!(stage.count(FENCE), 0);
    stage.run(seconds(40));
    assert_eq!((stage.vms.len(), stage.status().workers.len(), stage.most_vms), (0, 0, 30));
}

#[test]
fn a_collector_that_forgets_everything_costs_no_worker() {
    let mut stage = Stage::busy(20, "min_workers = 20");
    stage.vms.values_mut().take(10).for_each(|vm| vm.is_busy = false);
    stage.faults.collector_empty = true;
    stage.run(minutes(60));
    assert_eq!((stage.calls.len(), stage.status().alerts.len()), (0, 1));
    stage.faults.collector_empty = false;
    stage.run(minutes(5));
    assert_eq!((stage.calls.len(), stage.status().alerts.len()), (0, 0));
}

#[test]
fn a_silent_worker_goes_only_when_every_schedd_says_it_has_no_job() {
    let mut stage = Stage::busy(5, "");
    stage.vms.values_mut().take(2).for_each(|vm| vm.is_advertised = false);
    stage.vms.values_mut().take(1).for_each(|vm| vm.is_busy = false);
    stage.faults.schedd_down = true;
    stage.run(minutes(40));
    assert_eq!(stage.count(DELETE), 0);
    stage.faults.schedd_down = false;
    stage.run(minutes(40));
    assert_eq!((stage.vms.len(), stage.status().failures[0].cause), (4, Departure::Lost));
}

#[test]
fn a_server_in_error_keeps_its_running_job() {
    let mut stage = Stage::busy(1, "");
    stage.vms.values_mut().for_each(|vm| vm.state = ServerState::Failed);
    stage.run(minutes(60));
    assert_eq!(stage.count(DELETE), 0);
    stage.finish_jobs();
    stage.run(minutes(1));
    assert_eq!((stage.vms.len(), stage.status().failures[0].cause), (0, Departure::Error));
}

#[test]
fn a_job_that_lands_just_before_the_fence_keeps_its_worker() {
    let mut stage = Stage::busy(1, "idle_grace = '5s'");
    stage.faults.holds = Some(FENCE);
    stage.finish_jobs();
    stage.run(seconds(20));
    stage.idle = 1;
    stage.faults.holds = None;
    stage.run(minutes(1));
    assert_eq!((stage.count(FENCE), stage.count(DELETE), stage.status().workers[0].worker.phase), (1, 0, Phase::Ready));
}

#[test]
fn demand_that_returns_cancels_the_fences_and_boots_nothing() {
    let mut stage = Stage::busy(5, "idle_grace = '5s'");
    stage.faults.holds = Some(FENCE);
    stage.finish_jobs();
    stage.run(seconds(20));
    stage.vms.values_mut().for_each(|vm| vm.is_fenced = true);
    stage.idle = 5;
    stage.run(seconds(5));
    stage.faults.holds = None;
    stage.run(minutes(1));
    assert_eq!(
        (stage.idle, stage.count(|call| *call == Call::Unfence), stage.count(CREATE), stage.count(DELETE)),
        (0, 5, 0, 0)
    );
}

#[test]
fn a_stale_queue_boots_nothing() {
    let mut stage = Stage::new("limit = { workers = 1 }");
    stage.idle = 3;
    stage.run(minutes(1));
    stage.faults.schedd_down = true;
    stage.run(seconds(5));
    stage.vms.clear();
    stage.run(minutes(10));
    assert_eq!(stage.count(CREATE), 1);
    assert_eq!(stage.status().waiting[0].reason, Reason::StaleReading { source: "schedd schedd".into() });
}

#[test]
fn servers_that_cannot_be_deleted_keep_counting() {
    let mut stage = Stage::new("limit = { workers = 4 }");
    (stage.idle, stage.faults.boots_fail, stage.faults.deletes_fail) = (1000, true, true);
    stage.run(minutes(6 * 60));
    assert_eq!((stage.count(CREATE), stage.status().alerts.len()), (4, 4));
}

#[test]
fn failing_boots_back_off_to_single_trials_and_recover_unaided() {
    let mut stage = Stage::new("limit = { workers = 20 }");
    (stage.idle, stage.faults.boots_fail) = (20, true);
    stage.run(minutes(60));
    assert!((21..=30).contains(&stage.count(CREATE)), "{}", stage.count(CREATE));
    stage.faults.boots_fail = false;
    stage.run(minutes(25));
    assert_eq!(stage.idle, 0);
}

#[test]
fn a_quota_that_we_cannot_read_is_tried_rarely_and_named() {
    let mut stage = Stage::new("");
    (stage.idle, stage.faults.create_error) = (100, Some(SiteErrorKind::OverQuota));
    stage.run(minutes(60));
    assert!(stage.count(CREATE) <= 18, "{}", stage.count(CREATE));
    assert!(matches!(stage.status().waiting[0].reason, Reason::BackOff { .. }));
}

#[test]
fn an_unanswered_create_counts_until_its_deadline_but_no_job_waits_for_it() {
    let mut stage = Stage::new("");
    (stage.idle, stage.faults.create_error) = (1, Some(SiteErrorKind::Unknown));
    stage.run(seconds(30));
    stage.faults.create_error = None;
    stage.run(minutes(3));
    assert_eq!((stage.idle, stage.status().groups[0].usage.workers), (0, 2));
    stage.run(minutes(20));
    assert_eq!(stage.status().groups[0].usage.workers, 1);
}

#[test]
fn a_cloud_that_cannot_be_read_keeps_its_workers_and_boots_none() {
    let mut stage = Stage::busy(3, "");
    stage.faults.cell_down = true;
    stage.run(minutes(2));
    stage.idle = 5;
    stage.run(minutes(60));
    assert_eq!((stage.calls.len(), stage.status().workers.len()), (0, 3));
}

#[test]
fn a_crash_at_any_second_loses_no_job_and_leaks_no_server() {
    for second in 0..120 {
        let mut stage = Stage::new("limit = { workers = 3 }\nidle_grace = '3s'\nmax_lifetime = '30s'");
        stage.idle = 7;
        for now in 0..600 {
            stage.run(seconds(1));
            if now % 25 == 0 {
                stage.finish_jobs();
            }
            if now == second {
                stage.crash();
            }
        }
        assert_eq!(
            (stage.idle, stage.vms.len(), stage.status().workers.len(), stage.most_vms),
            (0, 0, 0, 3),
            "at {second}"
        );
    }
}

#[test]
fn a_worker_that_comes_back_while_its_delete_fails_is_fenced_again() {
    let mut stage = Stage::busy(1, "");
    stage.faults.deletes_fail = true;
    stage.vms.values_mut().for_each(|vm| (vm.state, vm.is_busy) = (ServerState::Off, false));
    stage.run(minutes(5));
    stage.crash();
    stage.vms.values_mut().for_each(|vm| (vm.state, vm.is_busy) = (ServerState::Running, true));
    stage.faults.deletes_fail = false;
    stage.run(minutes(30));
    assert_eq!(stage.status().workers[0].worker.phase, Phase::Fenced(Departure::PoweredOff));
}

#[test]
fn the_twin_of_a_repeated_create_is_counted_and_goes_only_without_a_job() {
    let mut stage = Stage::busy(1, "");
    let twin = stage.vms.values().next().unwrap().clone();
    stage.finish_jobs();
    stage.vms.insert("zz".into(), twin);
    stage.run(minutes(60));
    assert_eq!((stage.count(DELETE), stage.status().groups[0].usage.workers), (0, 2));
    stage.finish_jobs();
    stage.run(minutes(5));
    assert_eq!(stage.vms.len(), 0);
}

#[test]
fn no_job_waits_for_a_worker_that_is_past_its_join_deadline() {
    let mut stage = Stage::new("");
    stage.idle = 1;
    stage.run(seconds(10));
    stage.vms.values_mut().for_each(|vm| vm.state = ServerState::Other("PAUSED".into()));
    stage.run(minutes(25));
    assert_eq!((stage.idle, stage.count(DELETE)), (0, 0));
}

#[test]
fn a_schedd_that_loses_its_hook_boots_nothing_until_it_is_back() {
    let mut stage = Stage::busy(1, "");
    stage.faults.hook_missing = true;
    stage.run(minutes(1));
    stage.idle = 1;
    stage.run(minutes(10));
    let status = stage.status();
    assert_eq!((stage.calls.len(), label(&status.waiting[0].reason), status.alerts.len()), (0, "no_hook".into(), 1));
    stage.faults.hook_missing = false;
    stage.run(seconds(30));
    assert_eq!((stage.idle, stage.status().alerts.len()), (0, 0));
}

#[test]
fn a_directory_that_fails_or_empties_stops_no_boot() {
    for answer in [[].into(), [("juno".into(), [].into())].into()] {
        let mut stage = Stage::busy(1, "");
        stage.faults.directory = Some(answer);
        stage.run(minutes(10));
        stage.idle = 1;
        stage.run(seconds(30));
        assert_eq!((stage.idle, stage.status().alerts.len()), (0, 1));
    }
}
