//! How jobs have lately fared on each machine, from a schedd's history and its queue.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    Pool,
    ad::{Ad, quote},
};
use crate::model::*;

const ATTRIBUTES: &str = "Owner,Cmd,QDate,JobStatus,ExitCode,ExitBySignal,RemoteHost,LastRemoteHost,\
                          JobCurrentStartDate,EnteredCurrentStatus,ServerTime";
/// The holds of a starter that could not run the job or move its files.
const MACHINE_HOLDS: &str = "{6, 7, 8, 9, 10, 12, 13, 14, 19, 35}";
const MOST_ENDED: &str = "5000";
const MOST_OWNERS: usize = 100;

impl Pool {
    /// Fails only if no schedd answers, as those that do are evidence enough.
    pub async fn runs(&self, schedds: &[ScheddName]) -> Result<Vec<Run>> {
        let answers = futures_util::future::join_all(schedds.iter().map(|schedd| self.runs_at(schedd))).await;
        let (good, failed): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
        let answers = if good.is_empty() { failed } else { good };
        Ok(answers.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    async fn runs_at(&self, schedd: &ScheddName) -> Result<Vec<Run>> {
        let is_recent = format!("time() - EnteredCurrentStatus < {}", Run::RECENT.as_secs());
        let history =
            ["-name", schedd, "-scanlimit", MOST_ENDED, "-since", &format!("JobStatus == 4 && !({is_recent})")];
        let mut ads = self.tools.query("condor_history", &history, "JobStatus == 4", ATTRIBUTES).await?;
        let queue = ["-name", schedd, "-allusers", "-limit", MOST_ENDED];
        let is_held = format!("JobStatus == 5 && member(HoldReasonCode, {MACHINE_HOLDS}) && {is_recent}");
        ads.extend(self.tools.query("condor_q", &queue, &is_held, ATTRIBUTES).await?);

        let failed = ads.iter().filter(|ad| end(ad) == RunEnd::Failure);
        let owners: BTreeSet<_> = failed.filter_map(|ad| Some(quote(&ad.text("Owner")?))).collect();
        if !owners.is_empty() {
            let owners = Vec::from_iter(owners.into_iter().take(MOST_OWNERS)).join(",");
            let is_theirs = format!("JobStatus == 2 && member(Owner, {{{owners}}})");
            ads.extend(self.tools.query("condor_q", &queue, &is_theirs, ATTRIBUTES).await?);
        }
        Ok(ads.iter().filter_map(run).collect())
    }
}

fn end(job: &Ad) -> RunEnd {
    match (job.count("JobStatus"), job.expression("ExitCode")) {
        (Some(2), _) => RunEnd::NotYet,
        (Some(4), Some("0")) if !job.is_true("ExitBySignal") => RunEnd::Success,
        _ => RunEnd::Failure,
    }
}

fn run(job: &Ad) -> Option<Run> {
    let (end, started) = (end(job), job.count("JobCurrentStartDate")?);
    let (slot, until) =
        if end == RunEnd::NotYet { ("RemoteHost", "ServerTime") } else { ("LastRemoteHost", "EnteredCurrentStatus") };
    Some(Run {
        batch: fingerprint([job.text("Owner")?, job.text("Cmd")?, (job.count("QDate")? / 3600).to_string()]),
        host: job.text(slot)?.rsplit('@').next()?.to_owned(),
        started: Timestamp(0) + seconds(started),
        took: seconds(job.count(until)?.saturating_sub(started)),
        end,
    })
}
