//! An HTCondor pool that is not ours, whose machines share a file system with its schedd.

use anyhow::{Result, bail};

use super::{Batch, Calendar, Entry, EntryState, Scheduler, Signal, number, words};
use crate::{model::*, policy::ClusterSite};

pub struct HtCondor;

impl Scheduler for HtCondor {
    fn submit(&self, site: &ClusterSite, Batch { tag, count, shape, limit, .. }: &Batch<'_>) -> String {
        let mut lines = site.submit_options.clone();
        lines.extend([
            "executable = run\narguments = $(ProcId)\nshould_transfer_files = no".into(),
            // HTCondor signals only `run`, which outlasts a SIGTERM.
            "kill_sig = SIGKILL".into(),
            format!("batch_name = {tag}\nrequest_cpus = {}", shape.cpus),
            format!("allowed_execute_duration = {}", limit.as_secs()),
        ]);
        lines.extend((shape.memory > 0).then(|| format!("request_memory = {}", shape.memory)));
        lines.extend((shape.gpus > 0).then(|| format!("request_gpus = {}", shape.gpus)));
        format!("printf '%s\\n' {} 'queue {count}' | condor_submit -", words(lines))
    }

    fn own_index(&self) -> &'static str {
        "$1"
    }

    fn list(&self) -> &'static str {
        r#"condor_q "$(id -un)" -af:t ClusterId ProcId JobStatus HoldReasonCode JobBatchName HoldReason"#
    }

    fn entries(&self, listed: &str) -> Result<Vec<Entry>> {
        let entry = |line: &str| {
            let [cluster, index, status, code, tag, reason] = Vec::from_iter(line.splitn(6, '\t'))[..] else {
                return None;
            };
            let state = match (status, code) {
                ("4", _) => return None,
                // A person's hold is theirs to lift.
                ("1", _) | ("5", "1") => EntryState::Waiting,
                ("5", _) => EntryState::Stuck,
                ("7", _) => EntryState::Suspended,
                _ => EntryState::Running,
            };
            let (id, note) = (format!("{cluster}.{index}"), (status == "5").then(|| format!("held: {reason:.300}")));
            Some(Entry { tag: tag.into(), index: index.parse().ok()?, id, state, note })
        };
        Ok(listed.lines().filter_map(entry).collect())
    }

    fn survey(&self, _: &ClusterSite) -> Vec<String> {
        vec![
            "condor_status -af State Activity Cpus".into(),
            // Unlike the others, it fails when the schedd is down.
            "totals=$(condor_q -allusers -totals); echo \"$totals\" | sed -n 's/.* \\([0-9]*\\) idle.*/\\1/p' | tail -n 1".into(),
            "condor_config_val MAX_JOBS_PER_SUBMISSION".into(),
        ]
    }

    fn load(&self, _: &ClusterSite, answers: &[&str]) -> Result<ClusterLoad> {
        let (mut cpus, mut free_cpus) = (0, 0);
        for line in answers[0].lines().filter(|line| !line.is_empty()) {
            let [state, activity, own] = Vec::from_iter(line.split(' '))[..] else {
                bail!("condor_status says `{line:.100}`")
            };
            let own = number(own).unwrap_or(0);
            cpus += own;
            free_cpus += if matches!((state, activity), ("Unclaimed" | "Claimed", "Idle")) { own } else { 0 };
        }
        // Machines come and go in a pool, so those of today set no limit.
        let largest = Usage::UNLIMITED.into();
        Ok(ClusterLoad {
            cpus,
            free_cpus,
            queued: number(answers[1])?,
            largest,
            max_seconds: None,
            most_tasks: number(answers[2])?.max(1),
        })
    }

    fn signal(&self, signal: Signal) -> &'static str {
        match signal {
            Signal::Cancel => "condor_rm",
            Signal::Suspend => "condor_suspend",
            Signal::Resume => "condor_continue",
        }
    }

    fn calendar(&self) -> Option<&dyn Calendar> {
        None
    }
}
