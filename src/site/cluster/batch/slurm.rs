//! Slurm.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::{Batch, Calendar, Entry, EntryState, Scheduler, Signal, number, utc, words};
use crate::{model::*, policy::ClusterSite};

pub struct Slurm;

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`, or `infinite`.
fn time_limit(text: &str) -> Option<u64> {
    let parts = text.trim().rsplit(['-', ':']).zip([1, 60, 3600, 24 * 3600]);
    parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit)).sum()
}

impl Scheduler for Slurm {
    fn submit(&self, site: &ClusterSite, Batch { tag, count, shape, limit, reservation }: &Batch<'_>) -> String {
        let mut options = site.submit_options.clone();
        options.extend([
            format!("--job-name={tag}"),
            format!("--array=0-{}", count - 1),
            format!("--cpus-per-task={}", shape.cpus),
            format!("--time={}", limit.as_secs().div_ceil(60)),
        ]);
        options.extend((shape.memory > 0).then(|| format!("--mem={}M", shape.memory)));
        options.extend((shape.gpus > 0).then(|| format!("--gres=gpu:{}", shape.gpus)));
        options.extend(site.queue.as_ref().map(|queue| format!("--partition={queue}")));
        options.extend(reservation.map(|name| format!("--reservation={name}")));
        format!("sbatch {} --no-requeue --output=scheduler.log --open-mode=append ./run", words(options))
    }

    fn own_index(&self) -> &'static str {
        "SLURM_ARRAY_TASK_ID"
    }

    fn list(&self) -> &'static str {
        r#"squeue --noheader --all --array --user="$(id -un)" --format='%K|%i|%T|%r|%j'"#
    }

    fn entries(&self, listed: &str) -> Result<Vec<Entry>> {
        let entry = |line: &str| {
            let [index, id, state, reason, tag] = Vec::from_iter(line.splitn(5, '|'))[..] else { return None };
            let state = match state {
                "PENDING" if reason.contains("launch failed") || reason == "JobHoldMaxRequeue" => EntryState::Stuck,
                "PENDING" => EntryState::Waiting,
                "STOPPED" | "SUSPENDED" => EntryState::Suspended,
                _ => EntryState::Running,
            };
            let note = (state != EntryState::Running && reason != "None").then(|| reason.to_owned());
            Some(Entry { tag: tag.into(), index: index.parse().ok()?, id: id.into(), state, note })
        };
        Ok(listed.lines().filter_map(entry).collect())
    }

    fn survey(&self, site: &ClusterSite) -> Vec<String> {
        let queue = words(site.queue.as_ref().map(|queue| format!("--partition={queue}")));
        vec![
            format!("sinfo --noheader --Node {queue} --format='%P|%a|%N|%C|%m|%l'"),
            format!("squeue --noheader --array --states=PENDING {queue} --format=%i | wc -l"),
            "scontrol show config | grep '^MaxArraySize'".into(),
        ]
    }

    fn load(&self, site: &ClusterSite, answers: &[&str]) -> Result<ClusterLoad> {
        let (mut nodes, mut max_seconds) = (BTreeMap::new(), None);
        for line in answers[0].lines().filter(|line| !line.is_empty()) {
            let [partition, state, node, busy, idle, _, all, memory, limit] =
                Vec::from_iter(line.split(['|', '/']))[..]
            else {
                bail!("sinfo says `{line:.100}`")
            };
            if site.queue.is_some() || partition.ends_with('*') {
                max_seconds = max_seconds.max(Some(time_limit(limit).unwrap_or(u64::MAX)));
                let up = |cpus| anyhow::Ok(if state == "up" { number(cpus)? } else { 0 });
                nodes.insert(node, [up(busy)?, up(idle)?, number(all)?, number(memory.trim_end_matches('+'))?]);
            }
        }
        ensure!(!nodes.is_empty(), "sinfo shows no node in the partition; see the site's `queue`");
        let column = |index: usize| nodes.values().map(move |node| node[index]);
        let most_tasks = number(answers[2].split_once('=').context("scontrol shows no MaxArraySize")?.1)?;
        ensure!(most_tasks > 0, "this Slurm allows no job arrays");
        Ok(ClusterLoad {
            cpus: column(0).chain(column(1)).sum(),
            free_cpus: column(1).sum(),
            queued: number(answers[1])?,
            largest: Bounds { cpus: column(2).max(), memory: column(3).max(), ..Usage::UNLIMITED.into() },
            max_seconds: max_seconds.filter(|&most| most < u64::MAX),
            most_tasks,
        })
    }

    /// Only an operator may `scontrol suspend`.
    fn signal(&self, signal: Signal) -> &'static str {
        match signal {
            Signal::Cancel => "scancel",
            Signal::Suspend => "scancel --full --signal=STOP",
            Signal::Resume => "scancel --full --signal=CONT",
        }
    }

    fn calendar(&self) -> Option<&dyn Calendar> {
        Some(self)
    }
}

impl Calendar for Slurm {
    fn list(&self) -> &'static str {
        "scontrol --oneliner show reservation"
    }

    fn find(&self, listed: &str, name: &str) -> Result<Option<String>> {
        Ok(listed.contains(&format!("ReservationName={name} ")).then(|| name.into()))
    }

    fn reserve(
        &self,
        site: &ClusterSite,
        name: &str,
        booking: &Booking,
        (start, end): (Timestamp, Timestamp),
    ) -> String {
        let [start, end] = [start, end].map(|time| utc(time, "%Y-%m-%dT%H:%M:%S"));
        let mut settings = vec![
            format!("ReservationName={name}"),
            format!("StartTime={start}"),
            format!("EndTime={end}"),
            format!("Users={}", booking.users(",")),
            format!("TRES=cpu={}", booking.cpus),
        ];
        settings.extend(site.queue.as_ref().map(|queue| format!("PartitionName={queue}")));
        format!("TZ=UTC scontrol create reservation {}", words(settings))
    }

    fn release(&self, id: &str) -> String {
        format!("scontrol delete {}", words([format!("ReservationName={id}")]))
    }
}
