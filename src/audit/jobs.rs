//! Findings about jobs, one for each owner and cause.

use std::collections::{BTreeMap, BTreeSet};

use super::{Audit, Finding};
use crate::model::*;

/// The owner, whether it is a gap, its label and its words.
type Topic<'j> = (&'j str, bool, &'static str, String);

/// How many jobs each topic has, and the first of each kind.
#[derive(Default)]
struct Tally<'j>(BTreeMap<Topic<'j>, (u64, Vec<String>)>);

impl<'j> Tally<'j> {
    fn add(&mut self, job: &'j Submitter, (count, first): (u64, &str), is_gap: bool, kind: &'static str, what: String) {
        let (total, names) = self.0.entry((&job.owner, is_gap, kind, what)).or_default();
        *total += count;
        names.push(first.to_owned());
    }

    fn findings(self, schedd: &ScheddName) -> Vec<Finding> {
        let findings = self.0.into_iter().map(|((owner, is_gap, kind, what), (count, mut names))| {
            names.sort_by_cached_key(|id| id.split('.').map(|part| part.parse().ok()).collect::<Vec<Option<u64>>>());
            Finding { is_gap, kind, text: format!("{} of {owner} on {schedd} {what}", counted(count, "job")), names }
        });
        findings.collect()
    }
}

impl Audit<'_> {
    pub fn jobs(&self, schedd: &ScheddName, ad: &ScheddAd, all: &[StampedJobs]) -> Vec<Finding> {
        let is_covered = self.coverage.schedds.contains(&ad.host);
        let (stamps, mut tally) = (is_covered && self.policy.hook.stage >= Stage::Stamp, Tally::default());
        for jobs in all {
            let job = &jobs.submitter;
            let mut add = |is_gap, kind, what| tally.add(job, (jobs.count, &jobs.first_job), is_gap, kind, what);
            match &job.stamp {
                _ if self.roster.is_stamped_rightly(job) => {}
                None if stamps => add(true, "wrong_stamp", "with no stamp".into()),
                Some(stamp) if stamps || self.enforces() => {
                    add(true, "wrong_stamp", format!("with the wrong stamp {:?}", stamp.allowed));
                }
                _ => {}
            }
            let right = self.roster.stamp_for(job);
            if let Some((host, owner)) = jobs.host.as_ref().and_then(|host| Some((host, self.owner(host)?)))
                && !right.allows(owner)
            {
                let is_gap = self.enforces() || self.machines.get(host).is_some_and(|machine| machine.is_worker);
                add(is_gap, "trespass", format!("running on a machine of {owner}, which is not allowed"));
            }
            match self.roster.group_for(job) {
                _ if !is_covered => {}
                None if jobs.are_waiting => {
                    add(false, "no_group", format!("with no place on any group's machines, as {}", self.refusal(job)))
                }
                Some(group) if !self.roster.keeps_accounting(job, group) => {
                    let name = job.accounting.as_deref().unwrap_or_default();
                    let what = format!(
                        "charged to {name}, which is not in {group}'s accounting_groups; new ones are charged to {group}.{}",
                        job.owner
                    );
                    add(false, "unmapped_accounting", what);
                }
                _ => {}
            }
        }
        tally.findings(schedd)
    }

    fn refusal(&self, job: &Submitter) -> String {
        match self.roster.groups_of(&job.owner, &job.domain) {
            [] => "that user is in no group".into(),
            own => {
                format!("that user may submit for {} and not {}", own.join(", "), job.asked.as_deref().unwrap_or(""))
            }
        }
    }

    /// Idle jobs that only other groups' machines suit. Each class comes with those machines' owners.
    pub fn stranded(&self, schedd: &ScheddName, classes: &[(&JobClass, BTreeSet<Option<GroupName>>)]) -> Vec<Finding> {
        let mut tally = Tally::default();
        for (class, owners) in classes {
            let stamp = self.roster.stamp_for(&class.submitter);
            let has_place = owners.iter().any(|owner| owner.as_ref().is_none_or(|owner| stamp.allows(owner)));
            if !has_place && !owners.is_empty() && !stamp.group.is_empty() {
                let owners = owners.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
                let what =
                    format!("with no place on a physical machine, as only those of {owners} meet the Requirements");
                tally.add(&class.submitter, (class.idle, &class.first_job), false, "stranded", what);
            }
        }
        tally.findings(schedd)
    }
}

/// The jobs that a machine of this group will not start, going by their stamps alone.
pub fn shut_out(schedd: &ScheddName, all: &[StampedJobs], host: &str, group: &GroupName) -> Vec<Finding> {
    let (mut tally, mut waiting) = (Tally::default(), 0);
    for jobs in all.iter().filter(|jobs| !jobs.submitter.stamp.as_ref().is_some_and(|stamp| stamp.allows(group))) {
        waiting += jobs.count * u64::from(jobs.are_waiting);
        if jobs.host.as_deref() == Some(host) {
            let what = "running here, which is not allowed".into();
            tally.add(&jobs.submitter, (jobs.count, &jobs.first_job), false, "trespass", what);
        }
    }
    let text = format!("{} on {schedd} may not use this machine", counted(waiting, "waiting job"));
    tally.findings(schedd).into_iter().chain((waiting > 0).then(|| Finding::note("shut_out", text))).collect()
}
