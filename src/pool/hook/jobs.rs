//! The stamps on a schedd's jobs: reading them, and setting them right.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use super::schedd;
use crate::{
    model::*,
    policy::Roster,
    pool::{
        Pool,
        ad::{Ad, quote},
        queue::{first_job, job_id},
        tool,
    },
};

pub const SUBMITTER: &str = "Owner,User,AcctGroup,AccountingGroup,UpdraftGroup,UpdraftAllowed";
const WAITING: &str = "JobStatus == 1 || JobStatus == 5";
const NOT_WAITING: &str = "JobStatus != 1 && JobStatus != 5";
const TIMES: &str = "MaxJobRetirementTime,JobLeaseDuration";
/// A command line has a limit, and the schedd serves nobody else during an edit.
const JOBS_AT_ONCE: usize = 2000;

pub fn submitter(job: &Ad) -> Submitter {
    let named = |name| job.text(name).filter(|text| !text.is_empty());
    Submitter {
        owner: job.text("Owner").unwrap_or_default(),
        domain: named("User").and_then(|user| Some(user.rsplit_once('@')?.1.to_lowercase())).unwrap_or_default(),
        asked: named("AcctGroup"),
        accounting: named("AccountingGroup"),
        // An expression is kept as it is written, which no rightful stamp equals.
        stamp: job.expression("UpdraftAllowed").map(|written| Stamp {
            allowed: job.text("UpdraftAllowed").unwrap_or_else(|| format!("({written})")),
            group: job.text("UpdraftGroup").unwrap_or_default(),
        }),
    }
}

#[derive(Debug, Default)]
pub struct Restamped {
    pub jobs: usize,
    /// The owners of those that had another stamp, outdated or forged.
    pub misstamped: BTreeSet<String>,
    /// Why some jobs could not be given the lease and retirement for workers.
    pub problems: BTreeSet<String>,
}

impl Pool {
    pub async fn stamps(&self, schedd: &ScheddName) -> Result<Vec<StampedJobs>> {
        // A user can edit a job's `RemoteHost`, so only the slots say where it runs.
        let is_its = format!("RemoteScheddName == {}", quote(schedd));
        let (grouped, single) = (format!("{SUBMITTER},JobStatus"), format!("{SUBMITTER},JobStatus,ClusterId,ProcId"));
        let all_users = ["-name", schedd, "-allusers"];
        let (slots, waiting, others) = tokio::try_join!(
            self.tools.query("condor_status", &[], &is_its, "Machine,JobId"),
            self.group_by(schedd, WAITING, &grouped),
            self.tools.query("condor_q", &all_users, NOT_WAITING, &single),
        )?;
        let host = |slot: &Ad| Some((slot.text("JobId")?, slot.text("Machine")?.to_lowercase()));
        let hosts: BTreeMap<_, _> = slots.iter().filter_map(host).collect();
        let waiting = waiting.iter().map(|ad| StampedJobs {
            submitter: submitter(ad),
            count: ad.count("JobCount").unwrap_or(0),
            first_job: first_job(ad),
            are_waiting: true,
            host: None,
        });
        let others = others.iter().map(|ad| StampedJobs {
            submitter: submitter(ad),
            count: 1,
            first_job: job_id(ad),
            are_waiting: false,
            host: hosts.get(&job_id(ad)).cloned(),
        });
        Ok(waiting.chain(others).collect())
    }

    /// The schedd judges this by its own map, so the asking host needs no directory.
    pub async fn has_unfounded_stamp(&self, schedd: &ScheddName) -> Result<bool> {
        self.has_job(schedd, &schedd::unfounded_stamp()).await
    }

    /// A schedd with no job cannot be asked, and passes.
    pub async fn has_other_map(&self, schedd: &ScheddName, digest: &str) -> Result<bool> {
        self.has_job(schedd, &schedd::other_map(digest)).await
    }

    /// Gives each job what the hook would give it now. Running jobs are not disturbed.
    pub async fn restamp(&self, schedd: &ScheddName, roster: &Roster) -> Result<Restamped> {
        let (mut restamped, attributes) = (Restamped::default(), format!("{SUBMITTER},{TIMES}"));
        let edits = |job: &Ad| [stamp_edits(job, roster), self.time_edits(job)];
        if self.group_by(schedd, "true", &attributes).await?.iter().all(|jobs| edits(jobs).concat().is_empty()) {
            return Ok(restamped);
        }
        let attributes = attributes + ",ClusterId,ProcId";
        let mut batches: [BTreeMap<Vec<String>, Vec<String>>; 2] = Default::default();
        for job in self.tools.query("condor_q", &["-name", schedd, "-allusers"], "true", &attributes).await? {
            let (id, submitter) = (job_id(&job), submitter(&job));
            if submitter.stamp.is_some() && !roster.is_stamped_rightly(&submitter) {
                restamped.misstamped.insert(submitter.owner);
            }
            for (batch, edits) in batches.iter_mut().zip(edits(&job)).filter(|(_, edits)| !edits.is_empty()) {
                batch.entry(edits).or_default().push(id.clone());
            }
        }
        // The others hold users' own expressions, and none of those may stand in the way of a stamp.
        let [stamps, times] = batches;
        for (edits, ids) in stamps {
            let hint = "cannot restamp jobs, which takes a queue superuser, such as root on the schedd's host";
            restamped.jobs += self.edit(schedd, ids, &edits).await.context(hint)?;
        }
        for (edits, ids) in times {
            restamped.problems.extend(self.edit(schedd, ids, &edits).await.err().map(|error| error.to_string()));
        }
        Ok(restamped)
    }

    fn time_edits(&self, job: &Ad) -> Vec<String> {
        let lease = job.count("JobLeaseDuration").filter(|&own| own > schedd::LEASE);
        let lease = lease.map(|own| format!("JobLeaseDuration={}", schedd::lease(&own.to_string())));
        let retirement = job.expression("MaxJobRetirementTime").filter(|own| !own.contains("UpdraftRetirement"));
        let retirement = retirement
            .map(|own| [format!("UpdraftRetirement={own}"), format!("MaxJobRetirementTime={}", schedd::RETIREMENT)]);
        retirement.into_iter().flatten().chain(lease).filter(|_| self.policy.has_workers()).collect()
    }

    /// Returns how many of the jobs were still there.
    async fn edit(&self, schedd: &ScheddName, ids: Vec<String>, edits: &[String]) -> Result<usize> {
        let mut edited = 0;
        for chunk in ids.chunks(JOBS_AT_ONCE) {
            let mut left: Vec<_> = chunk.iter().collect();
            while !left.is_empty() {
                let mut command = self.tools.command("condor_qedit", &["-name", schedd]);
                command.args(&left).args(edits);
                let Err(error) = tool::output(command, "").await else { break };
                // One job that has left the queue fails the whole edit, and looks like a refusal.
                let mut query = self.tools.command("condor_q", &["-name", schedd, "-allusers"]);
                query.args(&left).args(["-af:j", "JobStatus"]);
                let rows = tool::output(query, "").await?;
                let present: BTreeSet<_> = rows.lines().filter_map(|row| row.split(' ').next()).collect();
                if left.extract_if(.., |id| !present.contains(id.as_str())).count() == 0 {
                    bail!(error);
                }
            }
            edited += left.len();
        }
        Ok(edited)
    }
}

fn stamp_edits(job: &Ad, roster: &Roster) -> Vec<String> {
    let job = submitter(job);
    let Stamp { group, allowed } = roster.stamp_for(&job);
    let edits = [format!("UpdraftAllowed=\"{allowed}\""), format!("UpdraftGroup=\"{group}\"")];
    if roster.is_stamped_rightly(&job) { Vec::new() } else { edits.into() }
}
