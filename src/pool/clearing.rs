//! Jobs that name datasets or an output. The hook lets each match only at the sites in its `UpdraftSites`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    Pool,
    ad::{Ad, quote},
    evict::{JOBS_AT_ONCE, is_among},
    tool,
};
use crate::model::*;

pub const ATTRIBUTES: &str = "UpdraftDatasets,UpdraftLocality,UpdraftOutput,UpdraftSites";
/// With those, these pick a class's jobs out closely enough.
const OF_CLASS: &str = "Owner,UpdraftGroup,JobPrio,RequestCpus,RequestMemory,RequestGPUs";
/// Three of them go into one argument of a command, which may have 128 KiB.
const LONGEST_VALUE: usize = 35_000;
const BOOKED: &str = "UpdraftOutput =!= undefined && size(UpdraftSites) > 0";

/// A string's text or a number, if the job has the attribute.
fn plain(job: &Ad, name: &str) -> Result<Option<String>, String> {
    let Some(expression) = job.expression(name).filter(|text| !text.eq_ignore_ascii_case("undefined")) else {
        return Ok(None);
    };
    if expression.len() > LONGEST_VALUE {
        return Err(format!("{name} is longer than {}", counted(LONGEST_VALUE, "byte")));
    }
    let text = job.text(name).or(expression.parse::<f64>().ok().map(|number| number.to_string()));
    text.map(Some).ok_or_else(|| format!("{name} is not text in double quotes"))
}

fn cleared(job: &Ad) -> BTreeSet<SiteName> {
    job.text("UpdraftSites").unwrap_or_default().split_terminator(',').map(Into::into).collect()
}

pub fn job_data(job: &Ad) -> Option<JobData> {
    let [datasets, locality, output] = ["UpdraftDatasets", "UpdraftLocality", "UpdraftOutput"].map(|it| plain(job, it));
    // The hook may have closed it before the data was taken out of the configuration, or out of the job.
    (datasets != Ok(None) || output != Ok(None) || job.expression("UpdraftIsCleared").is_some()).then(|| {
        let needs = || Needs::parse(&datasets?.unwrap_or_default(), locality?.as_deref(), output?.as_deref());
        JobData { needs: needs(), cleared: cleared(job) }
    })
}

fn is_like(class: &Ad, minds_data: bool) -> String {
    let same =
        if minds_data { ATTRIBUTES } else { "UpdraftSites" }.split(',').chain(OF_CLASS.split(',')).filter_map(|name| {
            let value = match (plain(class, name).ok()?, class.text(name)) {
                (None, _) => "undefined".into(),
                (_, Some(text)) => (!text.contains('\\')).then(|| quote(&text))?,
                (Some(_), None) => class.expression(name)?.to_owned(),
            };
            Some(format!("{name} =?= {value}"))
        });
    ["JobStatus == 1".to_owned()].into_iter().chain(same).collect::<Vec<_>>().join(" && ")
}

impl Pool {
    /// In one query, so that a job that starts or is evicted meanwhile counts exactly once.
    pub(super) async fn producers(&self, schedd: &ScheddName) -> Result<Producers> {
        let (mut producers, constraint) = (Producers::default(), format!("{BOOKED} && JobStatus != 4"));
        for class in self.group_by(schedd, &constraint, "JobStatus,UpdraftOutput,UpdraftSites").await? {
            let Some(data) = job_data(&class) else { continue };
            if let Some((site, needs)) = data.only_site().zip(data.needs.as_ref().ok()) {
                let booked = producers.booked.entry(site.clone()).or_default();
                *booked = booked.saturating_add(needs.output.saturating_mul(class.count("JobCount").unwrap_or(0)));
            }
            producers.has_held |= class.count("JobStatus") == Some(5);
        }
        Ok(producers)
    }

    /// One that fails does not keep the others from being tried.
    pub async fn clear(&self, schedd: &ScheddName, clearances: &[Clearance]) -> Result<()> {
        let mut result = Ok(());
        for clearance in clearances {
            result = result.and(self.clear_one(schedd, clearance).await);
        }
        result
    }

    async fn clear_one(&self, schedd: &ScheddName, clearance: &Clearance) -> Result<()> {
        let Clearance::Class { ad, first_job, count, sites } = clearance else {
            return self.set_sites(schedd, &format!("JobStatus == 5 && {BOOKED}"), &BTreeSet::new()).await;
        };
        let is_like = is_like(&Ad::parse(ad), self.policy.minds_data());
        let Some(count) = count else { return self.set_sites(schedd, &is_like, sites).await };
        let number = |id: &str| Vec::from_iter(id.split('.').map(|part| part.parse::<u64>().ok()));
        let arguments = ["-name", schedd, "-allusers", "-constraint", &is_like, "-af:j", "JobStatus"];
        let rows = self.tools.run("condor_q", &arguments).await?;
        let mut ids = Vec::from_iter(rows.lines().filter_map(|row| Some(row.split_once(' ')?.0.to_owned())));
        // An earlier job that is alike in these attributes is of another class.
        ids.retain(|id| number(id) >= number(first_job));
        ids.sort_by_cached_key(|id| number(id));
        ids.truncate(*count as usize);
        for ids in ids.chunks(JOBS_AT_ONCE) {
            self.set_sites(schedd, &format!("{} && {is_like}", is_among(ids)), sites).await?;
        }
        Ok(())
    }

    async fn set_sites(&self, schedd: &ScheddName, constraint: &str, sites: &BTreeSet<SiteName>) -> Result<()> {
        let edit = format!("UpdraftSites={}", quote(&Vec::from_iter(sites.iter().map(|site| &**site)).join(",")));
        let command = self.tools.command("condor_qedit", &["-name", schedd, "-constraint", constraint, &edit]);
        // The jobs may have started or gone, which looks like a refusal.
        match tool::output(command, "").await {
            Err(error) if self.has_job(schedd, constraint).await? => Err(error),
            _ => Ok(()),
        }
    }
}
