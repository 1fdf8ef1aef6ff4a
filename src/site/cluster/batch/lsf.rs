//! IBM LSF 10.1, by its manuals.

use anyhow::{Context, Result, ensure};

use super::{Batch, Calendar, Entry, EntryState, Scheduler, Signal, number, words};
use crate::{model::*, policy::ClusterSite};

pub struct Lsf;

/// These columns of each row. Warnings may come before the header, and sites differ in the other columns.
fn columns<'t, const N: usize>(table: &'t str, names: [&str; N]) -> Result<Vec<[&'t str; N]>> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let header = rows.find(|row| names.iter().all(|name| row.contains(name)));
    let header = header.with_context(|| format!("LSF says `{:.200}`", table.trim()))?;
    let places = names.map(|name| header.iter().position(|it| *it == name).unwrap_or_default());
    Ok(rows.filter(|row| row.len() >= header.len()).map(|row| places.map(|place| row[place])).collect())
}

impl Scheduler for Lsf {
    fn submit(&self, site: &ClusterSite, Batch { tag, count, shape, limit, reservation }: &Batch<'_>) -> String {
        let mut options = site.submit_options.clone();
        let mut add = |option: &str, value: String| options.extend([option.into(), value]);
        add("-J", format!("{tag}[1-{count}]"));
        add("-n", shape.cpus.to_string());
        add("-W", limit.as_secs().div_ceil(60).to_string());
        add("-R", "span[hosts=1]".into());
        if shape.memory > 0 {
            // A bare number is in whichever unit the site has chosen.
            add("-M", format!("{}MB", shape.memory));
            add("-R", format!("rusage[mem={}MB]", shape.memory));
        }
        if shape.gpus > 0 {
            add("-gpu", format!("num={}", shape.gpus));
        }
        site.queue.iter().for_each(|queue| add("-q", queue.clone()));
        reservation.iter().for_each(|id| add("-U", id.to_string()));
        format!(r#"bsub {} -rn -cwd "$PWD" -o scheduler.log ./run"#, words(options))
    }

    fn own_index(&self) -> &'static str {
        "LSB_JOBINDEX - 1"
    }

    /// Its exit status does not tell an empty queue from a failure.
    fn list(&self) -> &'static str {
        r#"bjobs -noheader -o "jobid jobindex stat job_name delimiter='|'" 2>&1 || :"#
    }

    fn entries(&self, listed: &str) -> Result<Vec<Entry>> {
        let rows = Vec::from_iter(
            listed.lines().filter_map(|line| <[_; 4]>::try_from(Vec::from_iter(line.splitn(4, '|'))).ok()),
        );
        ensure!(!rows.is_empty() || listed.contains("job found"), "bjobs says `{:.200}`", listed.trim());
        let entry = |[id, index, state, name]: [&str; 4]| {
            let state = match state {
                "DONE" | "EXIT" => return None,
                "PEND" | "PSUSP" | "WAIT" | "PROV" => EntryState::Waiting,
                "USUSP" => EntryState::Suspended,
                _ => EntryState::Running,
            };
            let (id, tag) = (format!("{}[{index}]", id.split('[').next()?), name.split('[').next()?.into());
            Some(Entry { tag, index: index.parse::<usize>().ok()?.checked_sub(1)?, id, state, note: None })
        };
        Ok(rows.into_iter().filter_map(entry).collect())
    }

    fn survey(&self, site: &ClusterSite) -> Vec<String> {
        vec!["bhosts -w -X".into(), format!("bqueues -w {}", words(&site.queue)), "bparams -a".into()]
    }

    fn load(&self, _: &ClusterSite, answers: &[&str]) -> Result<ClusterLoad> {
        let (mut cpus, mut free_cpus, mut widest) = (0, 0, 0);
        for [status, most, taken] in columns(answers[0], ["STATUS", "MAX", "NJOBS"])? {
            // A host with no limit shows a dash.
            let (taken, most) = (number(taken)?, number(most).ok());
            cpus += if ["ok", "closed_Full", "closed_Excl", "closed_Busy"].contains(&status) {
                most.unwrap_or(taken)
            } else {
                0
            };
            free_cpus += most.filter(|_| status == "ok").map_or(0, |most| most.saturating_sub(taken));
            widest = most.unwrap_or(u64::MAX).max(widest);
        }
        let size =
            answers[2].lines().find_map(|line| line.trim().strip_prefix("MAX_JOB_ARRAY_SIZE")?.split('=').nth(1));
        Ok(ClusterLoad {
            cpus,
            free_cpus,
            queued: columns(answers[1], ["PEND"])?.into_iter().map(|[slots]| number(slots)).sum::<Result<_>>()?,
            largest: Usage { cpus: widest, ..Usage::UNLIMITED }.into(),
            max_seconds: None,
            most_tasks: size.map_or(Ok(1000), number)?.max(1),
        })
    }

    fn signal(&self, signal: Signal) -> &'static str {
        match signal {
            Signal::Cancel => "bkill",
            Signal::Suspend => "bstop",
            Signal::Resume => "bresume",
        }
    }

    fn calendar(&self) -> Option<&dyn Calendar> {
        Some(self)
    }
}

impl Calendar for Lsf {
    fn list(&self) -> &'static str {
        r#"said=$(brsvs -w 2>&1) || case $said in *'No reservation'*) ;; *) fail "$said" ;; esac; echo "$said""#
    }

    fn find(&self, listed: &str, name: &str) -> Result<Option<String>> {
        Ok(listed.lines().any(|line| line.split_whitespace().next() == Some(name)).then(|| name.into()))
    }

    /// It takes whole minutes of the cluster's own time.
    fn reserve(&self, _: &ClusterSite, name: &str, booking: &Booking, (start, end): (Timestamp, Timestamp)) -> String {
        let [start, end] =
            [start.0 / 1000, end.0 / 1000 + 59].map(|time| format!("\"$(date -d @{time} +%Y:%m:%d:%H:%M)\""));
        let (users, cpus) = (booking.users(" "), booking.cpus.to_string());
        format!(
            "brsvadd {} -b {start} -e {end}",
            words(["-N", name, "-u", &users, "-n", &cpus, "-R", "select[type==any]"])
        )
    }

    fn release(&self, id: &str) -> String {
        format!("brsvdel {}", words([id]))
    }
}
