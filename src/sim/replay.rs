//! Replays a workload against a policy, with no faults, and says how each group fared.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

use super::{
    Pace, Simulation,
    tally::GroupTally,
    workload::Workload,
    world::{JobSpec, Setup},
};
use crate::model::*;

/// How many points a plot has over the time of the submits.
const POINTS: u32 = 240;
/// With no step given, the broker looks at most this many times, so that a long trace takes seconds.
const MOST_LOOKS: f64 = 300_000.0;
const LONGEST_AUTO_STEP: Duration = minutes(1);
/// Jobs that have not started when nothing has run for this long never will, short of a new budget.
const GIVE_UP: Duration = DAY;

#[derive(Debug, Serialize)]
pub struct Report {
    pub groups: BTreeMap<GroupName, Figures>,
    pub all: Figures,
    /// Of the sites together, if each has a limit or a quota.
    pub cloud_cpus: Option<u64>,
    /// Completed work as a part of what those could have done, from the first submit to the last end.
    pub cloud_utilisation: Option<f64>,
    /// Why the jobs that never ran did not.
    pub left: Vec<Waiting>,
    pub script_failures: BTreeSet<String>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub step_seconds: u64,
    pub seconds_per_point: u64,
}

#[derive(Debug, Serialize)]
pub struct Figures {
    pub jobs: u64,
    pub never_ran: u64,
    /// From a job's submit to its last start, in seconds.
    pub mean_wait: f64,
    pub p95_wait: f64,
    pub core_hours: f64,
    /// The part of its workers' core-hours that jobs had.
    pub utilisation: Option<f64>,
    pub evictions: u64,
    pub lost_core_hours: f64,
    pub idle_core_hours: f64,
    pub workers: u64,
    pub cpus_running: Vec<f64>,
    pub cpus_held: Vec<f64>,
    pub jobs_waiting: Vec<f64>,
}

impl Figures {
    fn new(tallies: &[&GroupTally], jobs: u64) -> Self {
        let sum = |value: fn(&GroupTally) -> f64| tallies.iter().map(|tally| value(tally)).sum::<f64>() / 3600.0;
        let series = |points: fn(&GroupTally) -> &Vec<f64>| {
            let length = tallies.iter().map(|tally| points(tally).len()).max().unwrap_or(0);
            (0..length)
                .map(|index| {
                    tallies.iter().filter_map(|tally| points(tally).get(index)).fold(0.0, |sum, each| sum + each)
                })
                .collect()
        };
        let mut waits: Vec<_> = tallies.iter().flat_map(|tally| &tally.waits).collect();
        waits.sort_unstable();
        let (held, used) = (sum(|tally| tally.held), sum(|tally| tally.used));
        Self {
            jobs,
            never_ran: jobs - waits.len() as u64,
            mean_wait: waits.iter().copied().sum::<Duration>().as_secs_f64() / waits.len().max(1) as f64,
            p95_wait: waits
                .get((95 * waits.len()).div_ceil(100).saturating_sub(1))
                .map_or(0.0, |wait| wait.as_secs_f64()),
            core_hours: sum(|tally| tally.completed),
            utilisation: (held > 0.0).then(|| used / held),
            evictions: tallies.iter().map(|tally| tally.evictions).sum(),
            lost_core_hours: sum(|tally| tally.lost),
            idle_core_hours: held - used,
            workers: tallies.iter().map(|tally| tally.workers).sum(),
            cpus_running: series(|tally| &tally.cpus_running),
            cpus_held: series(|tally| &tally.cpus_held),
            jobs_waiting: series(|tally| &tally.jobs_waiting),
        }
    }
}

/// `groups` has the group of each of the workload's origins, or none to leave its jobs out.
/// `progress` hears how many jobs have completed. It fails with any promise that is broken.
pub fn replay(
    setup: Setup,
    workload: &Workload,
    groups: &[Option<GroupName>],
    step: Option<Duration>,
    progress: impl Fn(u64),
) -> Result<Report, String> {
    let mut submits = workload.jobs.iter().map(|job| job.submitted);
    let start = submits.next().unwrap_or_default();
    let span = submits.next_back().unwrap_or(start) - start;
    let capacities =
        setup.sites.iter().map(|(name, site)| site.quota.combine(setup.policy.sites[name].limit, u64::min));
    let cloud_cpus = Bounds::from(capacities.sum::<Usage>()).cpus;

    let work: f64 = workload.jobs.iter().map(|job| job.shape.cpus as f64 * job.takes.as_secs_f64()).sum();
    let lasts = span.as_secs_f64().max(work / cloud_cpus.unwrap_or(u64::MAX).max(1) as f64);
    let step = step.unwrap_or(seconds((lasts / MOST_LOOKS).max(1.0) as u64).min(LONGEST_AUTO_STEP));
    let mut simulation =
        Simulation::new(setup, Pace { step, latency: Duration::ZERO, may_rest: true, minds_deadlines: true }, 0, start);
    simulation.world.tally.bucket = seconds((span / POINTS).as_secs().max(10));
    let mut counts: BTreeMap<&GroupName, u64> = BTreeMap::new();
    for (index, job) in workload.jobs.iter().enumerate() {
        let Some(group) = &groups[job.origin] else { continue };
        simulation.run_until(job.submitted);
        simulation.world.submit(&JobSpec::new(group.clone(), job.shape), job.takes);
        *counts.entry(group).or_default() += 1;
        if index % 256 == 0 {
            progress(simulation.world.tally.completed);
        }
    }
    let end = finish(&mut simulation, progress);

    let left = simulation.leader().map(|broker| broker.waiting().to_vec()).unwrap_or_default();
    let world = &mut simulation.world;
    // Those that are left are kept for min_workers, and count only as long as there was work.
    world.now = end;
    world.vms.keys().copied().collect::<Vec<_>>().into_iter().for_each(|vm| world.remove_server(vm));
    world.broken.first().map_or(Ok(()), |broken| Err(broken.clone()))?;
    let all = Figures::new(&Vec::from_iter(world.tally.groups.values()), counts.values().sum());
    let figures = |(name, tally): (&GroupName, &GroupTally)| {
        (name.clone(), Figures::new(&[tally], counts.get(name).copied().unwrap_or(0)))
    };
    Ok(Report {
        groups: world.tally.groups.iter().map(figures).collect(),
        cloud_cpus,
        cloud_utilisation: cloud_cpus
            .filter(|_| end > start)
            .map(|cpus| 3600.0 * all.core_hours / (cpus.max(1) as f64 * (end - start).as_secs_f64())),
        all,
        left: left.into_iter().filter(|waiting| matches!(waiting.subject, Subject::Jobs { .. })).collect(),
        script_failures: simulation.script_failures.clone(),
        start,
        end,
        step_seconds: step.as_secs(),
        seconds_per_point: world.tally.bucket.as_secs(),
    })
}

/// Runs on until each job that can run has, and the workers have gone or will stay. Returns when the last job ended.
fn finish(simulation: &mut Simulation, progress: impl Fn(u64)) -> Timestamp {
    let mut busy = simulation.world.now;
    loop {
        let (world, now) = (&simulation.world, simulation.world.now);
        let reasons =
            simulation.leader().into_iter().flat_map(|broker| broker.waiting()).map(|waiting| &waiting.reason);
        let awaits_budget =
            reasons.into_iter().any(|reason| matches!(reason, Reason::OverBudget { core_hours: 1.., .. }));
        if !world.jobs.placed.is_empty() || !world.jobs.held.is_empty() || world.tally.last_end > busy {
            busy = now;
        }
        progress(world.tally.completed);
        let floor: u64 = world.setup.policy.resource_groups().map(|(_, group)| group.min_workers).sum();
        let is_done = world.jobs.waiting.is_empty() && world.vms.len() as u64 <= floor && now > busy;
        if is_done || now - busy > if awaits_budget { 367 * GIVE_UP } else { GIVE_UP } {
            return world.tally.last_end;
        }
        simulation.run_until(now + simulation.pace.step.max(seconds(10)));
    }
}
