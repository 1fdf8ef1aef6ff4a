//! OpenPBS and PBS Professional, by their manuals.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Batch, Calendar, Entry, EntryState, Scheduler, Signal, number, utc, words};
use crate::{model::*, policy::ClusterSite};

const DEFAULT_ARRAY_SIZE: u64 = 10_000;

const UP: [&str; 6] = ["free", "busy", "job-busy", "job-exclusive", "job-sharing", "resv-exclusive"];

pub struct Pbs;

/// Of `-f`: an id after the heading, and then `name = value` on each line. `-F json` is not always JSON.
fn records<'t>(text: &'t str, heading: &str) -> Vec<(&'t str, BTreeMap<&'t str, &'t str>)> {
    let mut all: Vec<(_, BTreeMap<_, _>)> = Vec::new();
    for line in text.lines() {
        match (line.strip_prefix(heading), line.split_once(" = ").zip(all.last_mut())) {
            (Some(id), _) => all.push((id.trim(), BTreeMap::new())),
            (None, Some(((name, value), (_, fields)))) => _ = fields.insert(name.trim(), value.trim()),
            (None, None) => {}
        }
    }
    all
}

#[derive(Deserialize)]
struct Nodes {
    nodes: BTreeMap<String, Node>,
}

#[derive(Deserialize)]
struct Node {
    state: String,
    resources_available: Cpus,
    #[serde(default)]
    resources_assigned: Cpus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cpus {
    ncpus: u64,
}

impl Scheduler for Pbs {
    fn submit(&self, site: &ClusterSite, Batch { tag, count, shape, limit, reservation }: &Batch<'_>) -> String {
        let mut chunk = format!("select=1:ncpus={}", shape.cpus);
        chunk.extend((shape.memory > 0).then(|| format!(":mem={}mb", shape.memory)));
        chunk.extend((shape.gpus > 0).then(|| format!(":ngpus={}", shape.gpus)));
        let (walltime, indices) = (format!("walltime={}", limit.as_secs()), format!("0-{}", count - 1));
        // An array has two indices or more, and must be rerunnable.
        let array = if *count > 1 { ["-J", &indices] } else { ["-r", "n"] };
        // A reservation is a queue.
        let queue = reservation.or(site.queue.as_deref()).into_iter().flat_map(|queue| ["-q", queue]);
        let options = ["-N", tag, "-l", &chunk, "-l", &walltime].into_iter().chain(array).chain(queue);
        format!("qsub {} {} -S /bin/sh -j oe -o scheduler.log ./run", words(&site.submit_options), words(options))
    }

    fn own_index(&self) -> &'static str {
        "${PBS_ARRAY_INDEX:-0}"
    }

    /// qstat fails for a job that has just ended, and still shows the others.
    fn list(&self) -> &'static str {
        r#"ids=$(qselect -u "$(id -un)"); printf %s "$ids" | xargs -r qstat -f -w -t || qstat -B >&2"#
    }

    fn entries(&self, listed: &str) -> Result<Vec<Entry>> {
        let entry = |(id, fields): (&str, BTreeMap<_, &str>)| {
            // A subjob that waits has its index only in its id, and the array itself has none.
            let index = id.split(['[', ']']).nth(1).map_or(Some(0), |index| index.parse().ok())?;
            let comment = fields.get("comment").copied();
            let state = match *fields.get("job_state")? {
                "X" | "F" => return None,
                "H" if comment.is_some_and(|it| it.contains("too many failed attempts")) => EntryState::Stuck,
                "Q" | "H" | "W" | "T" | "M" => EntryState::Waiting,
                "R" => EntryState::RunningOrSuspended,
                _ => EntryState::Running,
            };
            let note = comment
                .filter(|_| matches!(state, EntryState::Waiting | EntryState::Stuck))
                .map(|it| format!("{it:.300}"));
            Some(Entry { tag: (*fields.get("Job_Name")?).into(), index, id: id.into(), state, note })
        };
        Ok(records(listed, "Job Id:").into_iter().filter_map(entry).collect())
    }

    fn survey(&self, _: &ClusterSite) -> Vec<String> {
        vec!["pbsnodes -a -F json".into(), "qstat -B -f -w".into()]
    }

    fn load(&self, _: &ClusterSite, answers: &[&str]) -> Result<ClusterLoad> {
        let Nodes { nodes } = serde_json::from_str(answers[0]).context("cannot read what pbsnodes says")?;
        let is_up = |node: &&Node| node.state.split(',').all(|state| UP.contains(&state));
        let free = nodes.values().filter(|node| node.state == "free");
        let (_, server) = records(answers[1], "Server:").pop().context("qstat shows no server")?;
        let queued =
            server.get("state_count").and_then(|counts| counts.split(' ').find_map(|it| it.strip_prefix("Queued:")));
        Ok(ClusterLoad {
            cpus: nodes.values().filter(is_up).map(|node| node.resources_available.ncpus).sum(),
            free_cpus: free
                .map(|node| node.resources_available.ncpus.saturating_sub(node.resources_assigned.ncpus))
                .sum(),
            queued: number(queued.context("qstat shows no state_count")?)?,
            largest: Bounds {
                cpus: nodes.values().map(|node| node.resources_available.ncpus).max(),
                ..Usage::UNLIMITED.into()
            },
            max_seconds: None,
            most_tasks: server.get("max_array_size").map_or(Ok(DEFAULT_ARRAY_SIZE), |size| number(size))?.max(1),
        })
    }

    /// Only an operator may send `suspend`.
    fn signal(&self, signal: Signal) -> &'static str {
        match signal {
            Signal::Cancel => "qdel",
            Signal::Suspend => "qsig -s STOP",
            Signal::Resume => "qsig -s CONT",
        }
    }

    fn calendar(&self) -> Option<&dyn Calendar> {
        Some(self)
    }
}

impl Calendar for Pbs {
    fn list(&self) -> &'static str {
        "pbs_rstat -f"
    }

    fn find(&self, listed: &str, name: &str) -> Result<Option<String>> {
        let found =
            records(listed, "Resv ID:").into_iter().find(|(_, fields)| fields.get("Reserve_Name") == Some(&name));
        Ok(found.and_then(|(id, _)| id.split('.').next()).map(Into::into))
    }

    /// A denial is no failure to pbs_rsub. With a negative wait, one that stays unconfirmed is deleted.
    fn reserve(&self, _: &ClusterSite, name: &str, booking: &Booking, (start, end): (Timestamp, Timestamp)) -> String {
        let [start, end] = [start, end].map(|time| utc(time, "%Y%m%d%H%M.%S"));
        let (users, chunks) = (booking.users(","), format!("select={}:ncpus=1", booking.cpus));
        let options = words(["-N", name, "-R", &start, "-E", &end, "-U", &users, "-l", &chunks, "-I", "-60"]);
        format!(r#"said=$(TZ=UTC pbs_rsub {options}); [ "${{said##* }}" = CONFIRMED ] || fail "$said""#)
    }

    fn release(&self, id: &str) -> String {
        format!("pbs_rdel {}", words([id]))
    }
}
