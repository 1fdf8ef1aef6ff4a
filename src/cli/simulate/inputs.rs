//! What a replay needs beside the two files: whose each job is, and how large the flavors are.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use crate::{
    model::*,
    policy::{Identity, Policy, Roster, SiteKind},
    pool::directory,
    sim::{
        workload::{Origin, Workload},
        world::SiteSetup,
    },
    site,
};

#[derive(Clone)]
pub struct Mapping {
    who: String,
    group: String,
}

impl FromStr for Mapping {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (who, group) = text.split_once('=').ok_or("write it like 2=juno, alice=juno or other=none")?;
        Ok(Self { who: who.trim().into(), group: group.trim().into() })
    }
}

#[derive(Clone)]
pub struct FlavorSize(FlavorName, Resources);

impl FromStr for FlavorSize {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let how = || "write it like c8=8,16GiB, or g1=8,32GiB,1 with a GPU".to_owned();
        let (name, size) = text.rsplit_once('=').ok_or_else(how)?;
        let count = |text: &str| text.trim().parse::<u32>().map(u64::from).map_err(|_| how());
        let (cpus, MiB(memory), gpus) = match size.split(',').collect::<Vec<_>>()[..] {
            [cpus, memory] => (count(cpus)?, memory.parse()?, 0),
            [cpus, memory, gpus] => (count(cpus)?, memory.parse()?, count(gpus)?),
            _ => return Err(how()),
        };
        (cpus > 0 && memory > 0)
            .then(|| Self(name.trim().into(), Resources { cpus, memory, disk: 100 << 10, gpus }))
            .ok_or_else(how)
    }
}

/// The group of each of the workload's origins.
pub async fn groups(policy: &Policy, workload: &Workload, mappings: &[Mapping]) -> Result<Vec<Option<GroupName>>> {
    let named = |name: &str| policy.groups.keys().find(|group| group.eq_ignore_ascii_case(name)).cloned();
    let mut mapped = BTreeMap::new();
    for Mapping { who, group } in mappings {
        ensure!(
            named(group).is_some() || group.eq_ignore_ascii_case("none"),
            "--map {who}={group}: there is no such group"
        );
        mapped.insert(who.as_str(), named(group));
    }
    let has_users = workload.origins.keys().any(|origin| matches!(origin, Origin::Submitted(_)));
    let roster = Roster::new(policy, &if has_users { directory::read(policy).await? } else { Default::default() });
    let only = policy.groups.keys().next().filter(|_| policy.groups.len() == 1 && !has_users);

    let (mut groups, mut unknown) = (vec![None; workload.origins.len()], BTreeSet::new());
    for (origin, &index) in &workload.origins {
        let (who, own) = match origin {
            Origin::Numbered(number) => {
                let by_name = ["", "g", "group"].iter().find_map(|prefix| named(&format!("{prefix}{number}")));
                (number.to_string(), by_name)
            }
            // The hook may not have been there yet, and the members may not be known on this host.
            Origin::Submitted(job) => {
                let unasked = || roster.group_for(&Submitter { asked: None, ..job.clone() }).cloned();
                let stamped = || named(&job.stamp.as_ref()?.group);
                (job.owner.clone(), roster.group_for(job).cloned().or_else(stamped).or_else(unasked))
            }
        };
        match mapped.get(&*who).cloned().or(own.map(Some)).or(mapped.get("other").cloned()).or(only.cloned().map(Some))
        {
            Some(group) => groups[index] = group,
            None => _ = unknown.insert(who),
        }
    }
    let (kind, listed) = (
        if has_users { "users" } else { "trace's groups" },
        Vec::from_iter(unknown.iter().take(20).cloned()).join(", "),
    );
    ensure!(
        unknown.is_empty(),
        "no group has the jobs of the {kind} {listed}; give `--map WHO=GROUP`, `--map other=GROUP` or `--map other=none`"
    );
    Ok(groups)
}

pub async fn sites(policy: &Policy, given: &[FlavorSize]) -> Result<BTreeMap<SiteName, SiteSetup>> {
    ensure!(!policy.sites.is_empty(), "it has no site, so no job could run");
    let mut sites = BTreeMap::new();
    for (name, site) in &policy.sites {
        let mut setup = SiteSetup { flavors: BTreeMap::new(), quota: Usage::UNLIMITED, host_cpus: u64::MAX };
        match &site.kind {
            SiteKind::Local(local) => setup.flavors.clone_from(&local.flavors),
            SiteKind::Cluster(cluster) => setup.flavors.clone_from(&cluster.flavors),
            SiteKind::OpenStack(cloud)
                if cloud.flavors.keys().all(|flavor| given.iter().any(|size| size.0 == *flavor)) => {}
            SiteKind::OpenStack(_) => {
                let how = format!(
                    "cannot read site {name}'s flavors; to do without the cloud, give each as `--flavor NAME=CPUS,MEMORY`"
                );
                (setup.flavors, setup.quota) = read_cloud(policy, name).await.context(how)?;
            }
        }
        setup.flavors.extend(given.iter().filter(|size| site.has_flavor(&size.0)).map(|size| (size.0.clone(), size.1)));
        sites.insert(name.clone(), setup);
    }
    Ok(sites)
}

async fn read_cloud(policy: &Policy, name: &SiteName) -> Result<(BTreeMap<FlavorName, Resources>, Usage)> {
    let mut only = policy.clone();
    only.sites.retain(|site, _| site == name);
    let cloud = &site::open(&Arc::new(only), &Identity::new(None, "simulated".into(), String::new()))?[name];
    let catalog = cloud.catalog().await?;
    ensure!(catalog.problems.is_empty(), "{}", catalog.problems.join("; "));
    Ok((catalog.flavors, cloud.read(&[], true).await?.quota.map_or(Usage::UNLIMITED, |quota| quota.limit)))
}
