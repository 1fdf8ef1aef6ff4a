//! Holding, vacating and releasing jobs, and reading what becomes of them.
//!
//! These tools fail alike when no job matches and when a right is lacking, so only the next reading
//! says whether a call took effect.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::{
    Pool, Settings,
    ad::{Ad, quote},
    hook::{SUBMITTER, submitter},
    queue::job_id,
    tool,
};
use crate::model::*;

const SUBCODE: &str = "4242";
const ATTRIBUTES: &str = "ClusterId,ProcId,GlobalJobId,JobStatus,UpdraftGroup,RemoteHost,HoldReason,HoldReasonSubCode,\
                          JobCurrentStartDate,JobCurrentStartExecutingDate,RemoteWallClockTime,CommittedTime,\
                          TransferringOutput,TransferOutQueued,TransferOutStarted,PeriodicRemove,DAGManJobId,\
                          RoutedFromJobId,ServerTime";
/// The dates keep a submit file from passing a job off as transferring.
const TRANSFERRING: &str = "TransferringOutput && max({TransferOutQueued ?: 0, TransferOutStarted ?: 0}) >= JobCurrentStartDate \
    && max({TransferOutQueued ?: 0, TransferOutStarted ?: 0}) <= time()";
const CHECKPOINTED: &str = "JobStatus == 2 && CommittedTime > 0";
/// A command line has a limit.
pub(super) const JOBS_AT_ONCE: usize = 500;
/// A job that has just left the queue is near the end of the history.
const HISTORY_DEPTH: &str = "20000";

/// Ids come from startds, and go into a constraint only as numbers.
pub(super) fn is_among<'j>(ids: impl IntoIterator<Item = &'j String>) -> String {
    let mut clusters: BTreeMap<u64, Vec<String>> = BTreeMap::new();
    for (cluster, proc) in ids.into_iter().filter_map(|id| id.split_once('.')) {
        if let (Ok(cluster), Ok(proc)) = (cluster.parse(), proc.parse::<u64>()) {
            clusters.entry(cluster).or_default().push(proc.to_string());
        }
    }
    let each = clusters
        .iter()
        .map(|(cluster, procs)| format!(" || ClusterId == {cluster} && member(ProcId, {{{}}})", procs.join(",")));
    format!("(false{})", each.collect::<String>())
}

impl Pool {
    /// How the reason of each of our holds begins.
    fn mark(&self) -> String {
        format!("updraft {}: ", self.identity.broker)
    }

    fn is_marked(&self) -> String {
        let mark = self.mark();
        format!(
            "(JobStatus == 5 && HoldReasonSubCode == {SUBCODE} && substr(HoldReason, 0, {}) == {})",
            mark.len(),
            quote(&mark)
        )
    }

    /// The name that the schedd knows us by, as `USER@DOMAIN`.
    pub async fn name_at(&self, schedd: &ScheddName) -> Result<String> {
        let said = self.tools.run("condor_ping", &["-name", schedd, "-type", "schedd", "WRITE"]).await?;
        let name = said.split_once(" succeeded as ").and_then(|(_, rest)| rest.split_whitespace().next());
        name.map(str::to_owned).with_context(|| format!("condor_ping said: {}", said.trim()))
    }

    pub async fn jobs(&self, schedd: &ScheddName, query: &JobQuery) -> Result<JobReading> {
        let ids: Vec<_> = query.ids.iter().collect();
        let checkpointed = if query.with_checkpointed { CHECKPOINTED } else { "false" };
        let mut constraints: Vec<_> = ids.chunks(JOBS_AT_ONCE).map(|ids| is_among(ids.iter().copied())).collect();
        let first = constraints.pop().unwrap_or("false".into());
        constraints.push(format!("{first} || {} || {checkpointed}", self.is_marked()));
        let mut ads = Vec::new();
        for constraint in constraints {
            ads.extend(self.tools.query("condor_q", &["-name", schedd, "-allusers"], &constraint, ATTRIBUTES).await?);
        }
        let clock = ads.iter().filter_map(|ad| ad.count("ServerTime")).max().unwrap_or(0);

        let present: BTreeSet<_> = ads.iter().map(job_id).collect();
        for gone in query.followed.difference(&present).collect::<Vec<_>>().chunks(JOBS_AT_ONCE) {
            let arguments = ["-name", schedd, "-scanlimit", HISTORY_DEPTH, "-match", &gone.len().to_string()];
            // A schedd may keep no history.
            let found =
                self.tools.query("condor_history", &arguments, &is_among(gone.iter().copied()), ATTRIBUTES).await;
            ads.extend(found.unwrap_or_default());
        }
        let has_mark = |ad: &Ad| {
            ad.count("JobStatus") == Some(5) && ad.text("HoldReason").is_some_and(|text| text.starts_with(&self.mark()))
        };
        let us = if ads.iter().any(has_mark) { self.name_at(schedd).await? } else { String::new() };
        let removes_holds = query.has_victims && self.has_periodic_removal(schedd).await;
        let facts = |ad: &Ad| (job_id(ad), facts(ad, has_mark(ad) && is_held_by(ad, &us), removes_holds, clock));
        Ok(JobReading { jobs: ads.iter().map(facts).collect(), clock: Timestamp(0) + seconds(clock) })
    }

    /// One job, in the queue or lately gone from it.
    pub async fn find_job(&self, id: JobId) -> Result<Option<FoundJob>> {
        let (is_it, attributes) = (is_among([&id.id]), format!("{ATTRIBUTES},{SUBMITTER}"));
        let mut ads = self.tools.query("condor_q", &["-name", &id.schedd, "-allusers"], &is_it, &attributes).await?;
        if ads.is_empty() {
            let arguments = ["-name", &id.schedd, "-scanlimit", HISTORY_DEPTH, "-match", "1"];
            ads = self.tools.query("condor_history", &arguments, &is_it, &attributes).await.unwrap_or_default();
        }
        let Some(ad) = ads.pop() else { return Ok(None) };
        let is_ours = ad.text("HoldReason").is_some_and(|text| text.starts_with(&self.mark()))
            && is_held_by(&ad, &self.name_at(&id.schedd).await?);
        let state = facts(&ad, is_ours, false, 0).state;
        Ok(Some(FoundJob {
            submitter: submitter(&ad),
            detail: ad.text(if state == JobState::Running { "RemoteHost" } else { "HoldReason" }),
            class: if state == JobState::Idle { self.class_of(&id.schedd, &is_it).await? } else { None },
            state,
            id,
        }))
    }

    /// A policy that cannot be read may be one that removes held jobs.
    async fn has_periodic_removal(&self, schedd: &ScheddName) -> bool {
        let settings = Settings::read(&self.tools, &["-name", schedd, "-schedd"], "SYSTEM_PERIODIC_REMOVE").await;
        settings.map_or(true, |settings| settings.values().any(|value| !is_never(value)))
    }

    pub async fn call_schedd(&self, schedd: &ScheddName, call: &JobCall) -> Result<()> {
        let run = async |tool, options: &[&str], constraint: &str| {
            let command =
                self.tools.command(tool, &[&["-name", schedd], options, &["-constraint", constraint]].concat());
            match tool::output(command, "").await {
                Err(error) if !error.to_string().contains("Couldn't find") => Err(error),
                _ => Ok(()),
            }
        };
        match call {
            JobCall::Release(ids) => {
                for ids in ids.chunks(JOBS_AT_ONCE) {
                    run("condor_release", &[], &format!("{} && {}", is_among(ids), self.is_marked())).await?;
                }
            }
            JobCall::Evict(method, records) => {
                for same in records.chunk_by(|a, b| a.claimant == b.claimant).flat_map(|same| same.chunks(JOBS_AT_ONCE))
                {
                    let slots: Vec<_> = same.iter().map(|record| quote(&record.slot)).collect();
                    let ids = is_among(same.iter().map(|record| &record.job.id));
                    let is_there = format!("{ids} && member(RemoteHost, {{{}}})", slots.join(","));
                    let constraint =
                        format!("{is_there} && (JobStatus == 2 || JobStatus == 7) && ({TRANSFERRING}) =!= true");
                    let reason =
                        format!("{}making room for {}; it is released in a moment", self.mark(), same[0].claimant);
                    match method {
                        Method::Hold => {
                            run("condor_hold", &["-reason", &reason, "-subcode", SUBCODE], &constraint).await?
                        }
                        Method::Vacate => run("condor_vacate_job", &[], &constraint).await?,
                    }
                }
            }
        }
        Ok(())
    }
}

fn is_never(policy: &str) -> bool {
    ["", "false", "0", "undefined"].iter().any(|never| policy.eq_ignore_ascii_case(never))
}

/// An owner can copy our reason, but the schedd adds the name of whoever made the hold.
fn is_held_by(job: &Ad, us: &str) -> bool {
    let reason = job.text("HoldReason").unwrap_or_default();
    let holder = reason.rsplit_once(" (by user ").and_then(|(_, rest)| rest.strip_suffix(')'));
    job.expression("HoldReasonSubCode") == Some(SUBCODE) && [Some(us), us.split('@').next()].contains(&holder)
}

fn facts(job: &Ad, is_our_hold: bool, schedd_removes_holds: bool, clock: u64) -> JobFacts {
    let number = |name| job.count(name).unwrap_or(0);
    let start = number("JobCurrentStartDate");
    // DAGMan fails a node when too many of its jobs are held, and a job router passes a hold on.
    let is_managed = ["DAGManJobId", "RoutedFromJobId"].iter().any(|name| job.expression(name).is_some());
    let is_at_risk =
        schedd_removes_holds || is_managed || !is_never(job.expression("PeriodicRemove").unwrap_or_default());
    let all_run_time = number("RemoteWallClockTime") + clock.saturating_sub(start);
    JobFacts {
        global_id: job.text("GlobalJobId").unwrap_or_default(),
        group: job.text("UpdraftGroup").filter(|group| !group.is_empty()).map(Into::into),
        state: match number("JobStatus") {
            2 | 6 | 7 => JobState::Running,
            3 => JobState::Removed,
            4 => JobState::Completed,
            5 if is_our_hold => JobState::HeldByUs { is_off: job.text("RemoteHost").is_none() },
            5 => JobState::HeldByOthers,
            _ => JobState::Idle,
        },
        started: job.count("JobCurrentStartExecutingDate").map(|time| Timestamp(0) + seconds(time)),
        unsaved: Some(number("CommittedTime"))
            .filter(|&saved| saved > 0)
            .map(|saved| seconds(all_run_time.saturating_sub(saved))),
        method: if is_at_risk { Method::Vacate } else { Method::Hold },
        is_transferring: number("JobStatus") == 6
            || (job.is_true("TransferringOutput")
                && (start..=clock).contains(&number("TransferOutQueued").max(number("TransferOutStarted")))),
    }
}
