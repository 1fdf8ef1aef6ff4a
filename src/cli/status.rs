//! `updraft status`.

use std::{
    fmt::Write as _,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::{Context, Result};
use comfy_table::{Table, presets::NOTHING};

use crate::{model::*, policy::Policy};

/// Longer lists are cut; `--json` has them whole.
const MOST_ROWS: usize = 40;

pub async fn run(policy: &Policy, json: bool) -> Result<()> {
    let mut address = policy.listen;
    match address {
        SocketAddr::V4(any) if any.ip().is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(any) if any.ip().is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(seconds(30)).build()?;
    let reply = client.get(format!("http://{address}/api/v1/status")).send().await.ok();
    let reply =
        reply.with_context(|| format!("the daemon does not answer at {address}; start it with `updraft serve`"))?;
    let status: Status =
        reply.json().await.with_context(|| format!("what answers at {address} is not this version of updraft"))?;
    super::print(if json { serde_json::to_string_pretty(&status)? } else { render(&status) });
    Ok(())
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>, most: usize) -> Option<String> {
    let rows: Vec<_> = rows.collect();
    let hidden = rows.len().saturating_sub(most);
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows.into_iter().take(most));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    let more = if hidden > 0 { format!("\n... and {hidden} more; --json lists all") } else { String::new() };
    (!table.is_empty()).then(|| table.trim_fmt() + &more)
}

fn account(name: &str, usage: Usage, bounds: Bounds) -> [String; 5] {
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

fn render(status: &Status) -> String {
    // CPUs always, and another resource where a group has a guarantee or a limit in it, or any GPU.
    let groups = status.groups.iter().flat_map(|group| {
        let GroupStatus { name, guarantee, entitlement, usage, borrowed, limit, waiting } = group;
        let limits = [
            (Dimension::Cpus, limit.cpus),
            (Dimension::Memory, limit.memory),
            (Dimension::Gpus, limit.gpus),
            (Dimension::Workers, limit.workers),
        ];
        limits.into_iter().filter_map(move |(dimension, limit)| {
            let is_first = dimension == Dimension::Cpus;
            let has_gpus = dimension == Dimension::Gpus && usage.gpus + entitlement.gpus > 0;
            let show =
                |count: u64| if dimension == Dimension::Memory { MiB(count).to_string() } else { count.to_string() };
            let [guarantee_cell, entitlement, usage, borrowed] =
                [guarantee, entitlement, usage, borrowed].map(|all| show(all.get(dimension)));
            let (name, waiting) = if is_first { (name.to_string(), waiting.to_string()) } else { Default::default() };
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
        })
    });
    let would_take = status.would_take.iter().map(|WouldTake { name, claimant, evicts }| {
        let step = if *evicts { "evict" } else { "fence" };
        [step.to_owned(), name.clone(), claimant.as_ref().map_or("a limit".into(), ToString::to_string)]
    });
    let is_recent = |eviction: &&Eviction| eviction.state.is_open() || status.now - eviction.at < minutes(24 * 60);
    let evictions = status.evictions.iter().rev().filter(is_recent).map(|eviction| {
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
        let what = match &waiting.subject {
            Subject::Jobs { schedd, first_job, shape } => {
                let like = first_job.as_ref().map_or("jobs".into(), |id| format!("like {id}"));
                format!(
                    "{like} on {schedd}{}",
                    shape.map(|shape| format!(" ({})", Resources { disk: 0, ..shape })).unwrap_or_default()
                )
            }
            Subject::MinWorkers => "workers for min_workers".into(),
            Subject::Canary => "canary".into(),
        };
        [waiting.group.as_deref().unwrap_or("-").to_owned(), waiting.count.to_string(), what, waiting.why.clone()]
    });
    let workers = status.workers.iter().map(|WorkerStatus { worker, jobs }| {
        let why = worker.phase.departure().map(|cause| format!(": {cause}")).unwrap_or_default();
        [
            worker.name.to_string(),
            worker.offer.site.to_string(),
            worker.offer.flavor.to_string(),
            roughly(status.now - worker.created),
            jobs.map_or("-".into(), |jobs| jobs.to_string()),
            format!("{}{why}", worker.phase.label()),
        ]
    });
    let would_boot = status.would_boot.iter().map(|(offer, count)| {
        [count.to_string(), offer.flavor.to_string(), offer.site.to_string(), offer.group.to_string()]
    });
    let recent = status.failures.iter().rev().filter(|failure| status.now - failure.at < minutes(24 * 60));
    let failures =
        recent.map(|failure| [failure.worker.to_string(), roughly(status.now - failure.at), failure.to_string()]);

    let mut heading =
        format!("updraft {}{}", status.broker, if status.dry_run { " (dry run: nothing is changed)" } else { "" });
    for source in status.sources.iter().filter(|source| !source.fresh) {
        write!(heading, "\n! {}: {}", source.name, source.error.as_deref().unwrap_or("no answer yet")).ok();
    }
    heading.extend(status.alerts.iter().take(MOST_ROWS).map(|alert| format!("\n! {alert}")));
    let sections = [
        Some(heading),
        table(
            ["GROUP", "RESOURCE", "GUARANTEE", "ENTITLEMENT", "USAGE", "BORROWED", "LIMIT", "WAITING"],
            groups,
            usize::MAX,
        ),
        table(["SITE", "WORKERS", "CPUS", "MEMORY", "GPUS"], sites, usize::MAX),
        table(["GROUP", "WAITING", "WHAT", "WHY"], waiting, MOST_ROWS),
        table(["WOULD BOOT", "FLAVOR", "SITE", "GROUP"], would_boot, usize::MAX),
        table(["WORKER", "SITE", "FLAVOR", "AGE", "JOBS", "STATE"], workers, MOST_ROWS),
        table(["WOULD", "WHAT", "FOR"], would_take, MOST_ROWS),
        table(["EVICTED", "GROUP", "AGO", "FOR", "CORE-S LOST", "NOW"], evictions, 10),
        table(["FAILED", "AGO", "WHY"], failures, 5),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
