//! Sites that are batch clusters.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Policy, Site, SiteKind,
    error::Problem,
    file,
    resolve::{refuse, sized_flavors, text},
    values::Line,
};
use crate::model::{FlavorName, GroupName, Resources, SiteName, is_variable_name, minutes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Slurm,
    GridEngine,
    HtCondor,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSite {
    pub dialect: Dialect,
    /// With none, its commands run on this host.
    pub ssh: Option<String>,
    pub ssh_config: Option<PathBuf>,
    /// By a group's or a user's name. Never empty.
    pub run_as: BTreeMap<String, String>,
    pub reserve_as: Option<String>,
    /// On the cluster, from each account's home.
    pub directory: String,
    pub environment: BTreeMap<String, String>,
    pub prologue: String,
    pub queue: Option<String>,
    pub parallel_environment: String,
    pub submit_options: Vec<String>,
    pub max_time: Option<Duration>,
    /// Of the workers that it hosts.
    pub flavors: BTreeMap<FlavorName, Resources>,
}

impl ClusterSite {
    pub(super) fn new(table: &str, dialect: Dialect, site: file::Site, directory: &Path) -> Result<Self, Problem> {
        let run_as = BTreeMap::from_iter(site.run_as.into_iter().flatten().map(|(who, Line(account))| (who, account)));
        refuse(
            table,
            &[("run_as", run_as.is_empty())],
            "map a group to its account: run_as = { juno = \"junoprod\" }",
        )?;
        refuse(table, &[("run_as", run_as.values().any(|account| account == "root"))], "no job may run as root")?;
        let (ssh, reserve_as, queue) = (text(site.ssh), text(site.reserve_as), text(site.queue));
        let is_odd = |name: &String, more: &str| {
            name.starts_with('-')
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c) || more.contains(c))
        };
        let accounts = [
            ("run_as", run_as.values().any(|account| is_odd(account, "@"))),
            ("reserve_as", reserve_as.iter().any(|account| is_odd(account, "@"))),
        ];
        refuse(table, &accounts, "is not an account's name")?;
        let is_more = ssh.iter().any(|host| is_odd(host, ":"));
        refuse(
            table,
            &[("ssh", is_more)],
            "give only a host; the user comes from `run_as`, and the rest from `ssh_config`",
        )?;
        refuse(table, &[("ssh_config", site.ssh_config.is_some() && ssh.is_none())], "add the key `ssh`")?;
        let of_others = [("queue", queue.is_some()), ("reserve_as", reserve_as.is_some())];
        refuse(table, if dialect == Dialect::HtCondor { &of_others } else { &[] }, "HTCondor has no such thing")?;
        let is_misplaced = site.parallel_environment.is_some() && dialect != Dialect::GridEngine;
        refuse(table, &[("parallel_environment", is_misplaced)], "only a gridengine site has this key; remove it")?;
        let environment = site.environment.unwrap_or_default();
        let is_wrong = environment.iter().any(|(name, value)| !is_variable_name(name) || value.contains('\0'));
        refuse(table, &[("environment", is_wrong)], "a name has only letters, digits and `_`, and no digit first")?;
        let (flavors, max_time) = (sized_flavors(table, site.flavors)?, site.max_time.map(|span| span.0));
        let is_open_ended = !flavors.is_empty() && max_time.is_none();
        refuse(table, &[("flavors", is_open_ended)], "add `max_time`, for which each worker's batch job runs")?;
        refuse(table, &[("max_time", max_time.is_some_and(|time| time < minutes(1)))], "must be at least 1m")?;
        Ok(Self {
            dialect,
            ssh,
            ssh_config: site.ssh_config.map(|path| directory.join(path)),
            run_as,
            reserve_as,
            directory: site.directory.map_or(".".into(), |path| path.display().to_string()),
            environment,
            prologue: site.prologue.unwrap_or_default(),
            queue,
            parallel_environment: text(site.parallel_environment).unwrap_or("smp".into()),
            submit_options: site.submit_options.into_iter().flatten().map(|Line(option)| option).collect(),
            max_time,
            flavors,
        })
    }
}

impl Site {
    pub fn cluster(&self) -> Option<&ClusterSite> {
        if let SiteKind::Cluster(cluster) = &self.kind { Some(cluster) } else { None }
    }

    /// After which a cluster ends a worker.
    pub fn time_limit(&self) -> Option<Duration> {
        self.cluster()?.max_time
    }
}

impl Policy {
    pub fn clusters(&self) -> impl Iterator<Item = (&SiteName, &ClusterSite)> {
        self.sites.iter().filter_map(|(name, site)| Some((name, site.cluster()?)))
    }

    pub fn has_workers(&self) -> bool {
        self.sites.values().any(|site| site.cluster().is_none_or(|cluster| !cluster.flavors.is_empty()))
    }

    /// The user's own before the group's. A user who is named like a group does not get that group's.
    pub fn account<'c>(&self, cluster: &'c ClusterSite, group: &GroupName, user: &str) -> Option<&'c String> {
        cluster.run_as.get(user).filter(|_| !self.groups.contains_key(user)).or(cluster.run_as.get(&**group))
    }
}
