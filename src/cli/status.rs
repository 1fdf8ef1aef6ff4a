//! `updraft status`.

use console::style;

use super::table::{plain, table};
use crate::model::*;

/// Longer lists are cut; `--json` has them whole.
const MOST_ROWS: usize = 40;

pub fn account(name: &str, usage: Usage, bounds: Bounds) -> [String; 5] {
    let cell = |used, bound: Option<u64>, show: fn(u64) -> String| match bound {
        Some(bound) => format!("{} / {}", show(used), show(bound)),
        None => show(used),
    };
    let (plain, size) = (|count: u64| count.to_string(), |count| MiB(count).to_string());
    [
        name.to_owned(),
        cell(usage.workers, bounds.workers, plain),
        cell(usage.cpus, bounds.cpus, plain),
        cell(usage.memory, bounds.memory, size),
        cell(usage.gpus, bounds.gpus, plain),
    ]
}

pub const WORKER_COLUMNS: [&str; 6] = ["WORKER", "SITE", "FLAVOR", "AGE", "JOBS", "STATE"];

pub fn worker_row(WorkerStatus { worker, jobs }: &WorkerStatus, now: Timestamp) -> [String; 6] {
    [
        worker.name.to_string(),
        worker.offer.site.to_string(),
        worker.offer.flavor.to_string(),
        roughly(now - worker.created),
        jobs.map_or("-".into(), |jobs| jobs.to_string()),
        format!("{}{}", worker.phase, if worker.is_kept(now) { " (kept)" } else { "" }),
    ]
}

pub fn boots_table(verb: &str, boots: &[Boots]) -> Option<String> {
    let row = |Boots { offer, count }: &Boots| {
        [count.to_string(), offer.flavor.to_string(), offer.site.to_string(), offer.group.to_string()]
    };
    table([verb, "FLAVOR", "SITE", "GROUP"], boots.iter().map(row), usize::MAX)
}

pub fn render(status: &Status) -> String {
    // CPUs always, and another resource where a group has a guarantee or a limit in it, or any GPU.
    let groups = status.groups.iter().flat_map(|group| {
        let GroupStatus { name, guarantee, entitlement, usage, borrowed, limit, waiting, .. } = group;
        [Dimension::Cpus, Dimension::Memory, Dimension::Gpus, Dimension::Workers].into_iter().filter_map(
            move |dimension| {
                let limit = limit.get(dimension);
                let is_first = dimension == Dimension::Cpus;
                let has_gpus = dimension == Dimension::Gpus && usage.gpus + entitlement.gpus > 0;
                let show = |count: u64| {
                    if dimension == Dimension::Memory { MiB(count).to_string() } else { count.to_string() }
                };
                let [guarantee_cell, entitlement, usage, borrowed] =
                    [guarantee, entitlement, usage, borrowed].map(|all| show(all.get(dimension)));
                let (name, waiting) =
                    if is_first { (name.to_string(), waiting.to_string()) } else { Default::default() };
                let row = [
                    name,
                    label(&dimension),
                    guarantee_cell,
                    entitlement,
                    usage,
                    borrowed,
                    limit.map_or("-".into(), show),
                    waiting,
                ];
                (is_first || has_gpus || limit.is_some() || guarantee.get(dimension) > 0).then_some(row)
            },
        )
    });
    let would_take = status.would_take.iter().map(|WouldTake { name, claimant, evicts }| {
        let step = if *evicts { "evict" } else { "fence" };
        [step.to_owned(), name.clone(), claimant.as_ref().map_or("a limit".into(), ToString::to_string)]
    });
    let evictions = status.recent_evictions().map(|eviction| {
        [
            format!("{} on {}", eviction.job.id, eviction.job.schedd),
            eviction.group.to_string(),
            roughly(status.now - eviction.at),
            eviction.claimant.to_string(),
            eviction.work_lost.to_string(),
            eviction.state.to_string(),
        ]
    });
    let sites = status.sites.iter().map(|site| account(&site.name, site.usage, site.capacity));
    let waiting = status.waiting.iter().map(|waiting| {
        let group = waiting.group.as_deref().unwrap_or("-").to_owned();
        [group, waiting.amount(), waiting.subject.to_string(), waiting.why.clone()]
    });
    let unlisted = status.sites.iter().map(|site| site.usage.workers).sum::<u64>().saturating_sub(MOST_ROWS as u64);
    let more =
        if unlisted > 0 { format!("\n... and {unlisted} more; `updraft worker list` has all") } else { String::new() };
    let workers = status.workers.iter().take(MOST_ROWS).map(|worker| worker_row(worker, status.now));
    let failures = status
        .recent_failures()
        .map(|failure| [failure.worker.to_string(), roughly(status.now - failure.at), failure.to_string()]);

    let mut heading =
        format!("updraft {}{}", status.broker, if status.dry_run { " (dry run: nothing is changed)" } else { "" });
    let warnings = status.warnings().take(MOST_ROWS);
    heading.extend(warnings.map(|warning| format!("\n{}", style(format!("! {}", plain(&warning))).yellow())));
    let sections = [
        Some(heading),
        table(
            ["GROUP", "RESOURCE", "GUARANTEE", "ENTITLEMENT", "USAGE", "BORROWED", "LIMIT", "WAITING"],
            groups,
            usize::MAX,
        ),
        table(["SITE", "WORKERS", "CPUS", "MEMORY", "GPUS"], sites, usize::MAX),
        table(["GROUP", "WAITING", "WHAT", "WHY"], waiting, MOST_ROWS),
        boots_table("WOULD BOOT", &status.would_boot),
        table(WORKER_COLUMNS, workers, MOST_ROWS).map(|table| table + &*more),
        table(["WOULD", "WHAT", "FOR"], would_take, MOST_ROWS),
        table(["EVICTED", "GROUP", "AGO", "FOR", "CORE-S LOST", "NOW"], evictions, 10),
        table(["FAILED", "AGO", "WHY"], failures, 5),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
