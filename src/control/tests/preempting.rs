//! Taking room back, over hours of virtual time.

use super::*;

/// A site of four workers that juno has filled, and a rival with these keys.
fn full(juno: &str, rival: &str) -> Stage {
    Stage::busy(4, &format!("limit = {{ cpus = 4 }}|{juno}\n[group.rival]\nmembers = ['rita']\n{rival}"))
}

fn outcomes(stage: &Stage) -> Vec<String> {
    stage.status().evictions.iter().map(|eviction| label(&eviction.state)).collect()
}

#[test]
fn the_victim_does_not_take_the_freed_room_back_however_slow_the_delete() {
    let mut stage = full("min_runtime = '0s'", "priority = 1");
    (stage.idle, stage.rivals, stage.faults.deletes_fail) = (100, 1, true);
    stage.run(minutes(8));
    stage.faults.deletes_fail = false;
    stage.run(minutes(60));
    assert_eq!((stage.rivals, stage.jobs.holds.len(), stage.count(CREATE), stage.count(DELETE) > 1), (0, 1, 1, true));
    assert_eq!(outcomes(&stage), ["waiting"]);
    stage.finish_jobs();
    stage.run(minutes(1));
    assert_eq!(outcomes(&stage), ["rematched"]);
}

#[test]
fn a_crash_at_any_second_of_an_eviction_leaves_no_job_held_and_evicts_no_other() {
    for second in 0..40 {
        let mut stage = full("min_runtime = '0s'", "guarantee = { cpus = 2 }");
        stage.rivals = 2;
        stage.run(seconds(second));
        stage.crash();
        stage.run(minutes(2));
        let seen = (stage.rivals, stage.idle, stage.jobs.holds.len(), stage.jobs.held.len(), stage.most_vms);
        assert_eq!((seen, outcomes(&stage).concat()), ((0, 2, 2, 0, 4), "waiting".repeat(2)), "at {second}");
    }
}

#[test]
fn demand_that_comes_and_goes_evicts_no_job_before_its_min_runtime() {
    let mut stage = full("min_runtime = '30m'", "guarantee = { cpus = 4 }");
    for flip in 0..12 {
        stage.rivals = if flip % 2 == 0 { 4 } else { 0 };
        stage.run(minutes(5));
        let fenced = stage.vms.values().filter(|vm| vm.is_fenced).count();
        assert!(flip > 4 || fenced as u64 == stage.rivals, "the fence follows the demand");
    }
    assert!(stage.jobs.holds.len() == 4 && stage.jobs.holds.iter().all(|&(_, ran)| ran >= minutes(30)));
}

#[test]
fn fences_stay_up_while_their_claimant_cannot_boot() {
    let mut stage = full("preemption = 'fence'", "priority = 1");
    stage.rivals = 4;
    stage.run(minutes(1));
    stage.faults.cell_down = true;
    stage.run(minutes(10));
    assert_eq!((stage.count(FENCE), stage.count(|call| *call == Call::Unfence)), (4, 0));
}

#[test]
fn a_job_that_ignores_sigterm_is_killed_at_the_deadline_and_released() {
    let mut stage = full("min_runtime = '0s'", "priority = 1");
    (stage.rivals, stage.jobs.ignore_sigterm) = (1, true);
    stage.run(minutes(9));
    assert_eq!((stage.jobs.kills, stage.jobs.held.len()), (0, 1));
    stage.run(minutes(3));
    assert_eq!((stage.jobs.kills, stage.jobs.holds.len(), stage.idle, stage.rivals), (1, 1, 1, 0));
}

#[test]
fn evictions_keep_to_their_budget() {
    let mut stage = full("min_runtime = '0s'", "priority = 1\n[sharing]\neviction_budget = 2");
    stage.rivals = 4;
    stage.run(minutes(9));
    assert_eq!((stage.jobs.holds.len(), stage.vms.values().filter(|vm| vm.is_fenced).count()), (2, 2));
    stage.run(minutes(3));
    assert_eq!((stage.jobs.holds.len(), stage.rivals), (4, 0));
}

#[test]
fn a_job_at_its_cap_of_evictions_yields_only_to_a_guarantee() {
    for (rival, holds) in [("priority = 1", 8), ("guarantee = { cpus = 4 }", 12)] {
        let mut stage = full("min_runtime = '0s'\nmax_evictions = 2", rival);
        for _ in 0..3 {
            stage.rivals = 4;
            stage.run(minutes(3));
            stage.rivals = 0;
            stage.vms.values_mut().filter(|vm| &*vm.mark.offer.group == "rival").for_each(|vm| vm.is_busy = false);
            stage.run(minutes(3));
        }
        assert_eq!(stage.jobs.holds.len(), holds, "{rival}");
    }
}

#[test]
fn settings_that_spare_a_job_leave_it_to_finish() {
    let cases = [
        ("preemption = 'fence'", 1),
        ("restartable = false", 1),
        ("max_work_lost = '1m'", 1),
        ("preemption = 'report'", 0),
    ];
    for (keys, fences) in cases {
        let mut stage = full(&format!("min_runtime = '0s'\n{keys}"), "priority = 1");
        stage.rivals = 1;
        stage.run(minutes(30));
        assert_eq!(
            (stage.count(FENCE), stage.status().would_take.len(), stage.jobs.holds.len()),
            (fences, 1 - fences, 0),
            "{keys}"
        );
        stage.finish_jobs();
        stage.run(minutes(1));
        assert_eq!(stage.rivals, 0);
    }
}

#[test]
fn equal_groups_with_endless_backlogs_become_even_without_an_eviction() {
    let mut stage = full("min_runtime = '0s'", "");
    (stage.idle, stage.rivals) = (1000, 1000);
    for _ in 0..20 {
        stage.run(minutes(3));
        stage.finish_jobs();
    }
    let usage: Vec<_> = stage.status().groups.iter().map(|group| (group.usage.cpus, group.entitlement.cpus)).collect();
    assert_eq!((usage, stage.count(CREATE), stage.jobs.holds.len()), (vec![(2, 2); 2], 2, 0));
}

#[test]
fn a_cloud_with_no_host_left_is_shared_as_if_that_were_its_limit() {
    let mut stage = Stage::busy(4, "min_runtime = '0s'\n[group.rival]\nmembers = ['rita']\npriority = 1");
    (stage.rivals, stage.faults.boots_fail, stage.faults.is_full) = (1, true, true);
    stage.run(seconds(30));
    stage.faults.boots_fail = false;
    stage.run(minutes(2));
    assert_eq!((stage.rivals, stage.jobs.holds.len(), stage.vms.len()), (0, 1, 4));
    stage.run(minutes(5));
    assert_eq!((stage.idle, stage.vms.len()), (0, 5));
}

#[test]
fn a_new_worker_is_not_given_back_while_its_job_is_counted_on_room_that_was_just_claimed() {
    let mut stage = full("min_runtime = '0s'", "priority = 1");
    stage.rivals = 2;
    stage.faults.starts_rivals_every = Some(7);
    stage.run(minutes(5));
    assert_eq!((stage.rivals, stage.jobs.holds.len(), stage.count(CREATE)), (0, 2, 2));
}
