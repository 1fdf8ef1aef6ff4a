//! The configuration, checked and with its defaults filled in. A [`Policy`] is always valid.

mod api;
mod cluster;
mod data;
mod database;
mod directory;
mod error;
mod file;
mod groups;
mod hosts;
mod recipe;
mod resolve;
mod roster;
mod scripts;
mod shares;
mod socket;
#[cfg(test)]
mod tests;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
pub use api::{Api, Issuer};
pub use cluster::{ClusterSite, Gatekeeper, Service};
pub use data::{DataPolicy, Gfarm, Home, Rucio, RucioLogin, Storage, StoragePlace};
pub use database::{Database, Retention};
pub use directory::{Doubt, UnixGroups};
pub use error::ConfigError;
pub use hosts::{Coverage, HostPattern};
pub use recipe::{Identity, Recipe};
pub use roster::Roster;
pub use scripts::{Hook, Script};
use serde::Serialize;
pub use shares::{Budget, Preemption, Protection, Share, Sharing};
pub use socket::{socket_in, spare_socket};

use crate::model::{BrokerName, FlavorName, GroupName, MiB, Resources, SiteName, Stage, Usage};

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: Option<BrokerName>,
    pub api: Api,
    pub database: Database,
    pub retention: Retention,
    pub pool: PoolPolicy,
    pub hook: HookPolicy,
    pub sharing: Sharing,
    pub brakes: BrakePolicy,
    pub data: DataPolicy,
    /// Where the scripts are, if the file says.
    scripts_in: Option<PathBuf>,
    pub scripts: Vec<Script>,
    pub sites: BTreeMap<SiteName, Site>,
    pub groups: BTreeMap<GroupName, Group>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolPolicy {
    pub collector: Option<String>,
    pub uid_domain: Option<String>,
    pub filesystem_domain: Option<String>,
    pub signing_key: Option<String>,
    pub ccb: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrakePolicy {
    /// How many workers may be removed unasked in each interval. `None` goes by the size of the fleet.
    pub removal_budget: Option<u64>,
    pub removal_interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HookPolicy {
    pub stage: Stage,
    /// The hosts that are covered; `None` is all.
    pub schedds: Option<Vec<HostPattern>>,
    pub machines: Option<Vec<HostPattern>>,
    /// For users in no group, who are otherwise refused.
    pub fallback_group: Option<GroupName>,
    /// Accounting groups that every user may name, in lower case.
    pub accounting_groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub limit: Usage,
    /// Those that may use it, with the groups that share their workers. `None` is all.
    pub groups: Option<BTreeSet<GroupName>>,
    /// Rucio's and Gfarm's stores that are near its workers.
    pub rses: BTreeSet<String>,
    pub gfarm_hosts: BTreeSet<String>,
    pub storage: Option<Storage>,
    /// For an hour.
    pub prices: BTreeMap<FlavorName, f64>,
    pub max_booting: u64,
    pub max_creating: u64,
    pub join_timeout: Duration,
    pub setup: Setup,
    pub kind: SiteKind,
}

impl Site {
    pub fn is_open_to(&self, home: &GroupName) -> bool {
        self.groups.as_ref().is_none_or(|groups| groups.contains(home))
    }

    /// Whether the group may have workers here. A cluster ends them on time, whatever they run.
    pub fn hosts(&self, name: &GroupName, group: &Group) -> bool {
        let can_host = |cluster: &ClusterSite| {
            !cluster.flavors.is_empty() && cluster.run_as.contains_key(&**name) && group.protection.restartable
        };
        self.is_open_to(name) && self.cluster().is_none_or(can_host)
    }

    /// On a cluster a guest would run under its host's account.
    pub fn takes_guests_of(&self, home: &GroupName) -> bool {
        self.is_open_to(home) && self.cluster().is_none()
    }

    pub fn has_flavor(&self, flavor: &FlavorName) -> bool {
        match &self.kind {
            SiteKind::OpenStack(site) => site.flavors.contains_key(flavor),
            SiteKind::Local(site) => site.flavors.contains_key(flavor),
            SiteKind::Cluster(site) => site.flavors.contains_key(flavor),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum SiteKind {
    OpenStack(Box<OpenStackSite>),
    Local(LocalSite),
    Cluster(Box<ClusterSite>),
}

impl SiteKind {
    pub fn is_reached_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::OpenStack(a), Self::OpenStack(b)) => (&a.cloud, &a.clouds_file) == (&b.cloud, &b.clouds_file),
            (Self::Local(a), Self::Local(b)) => a.directory == b.directory,
            (Self::Cluster(a), Self::Cluster(b)) => a.is_reached_like(b),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenStackSite {
    pub cloud: Option<String>,
    pub clouds_file: Option<PathBuf>,
    pub cacert: Option<PathBuf>,
    /// Each with its number of GPUs, where the configuration states it.
    pub flavors: BTreeMap<FlavorName, Option<u64>>,
    pub server: ServerSpec,
}

/// How a server is built, apart from its flavor and boot script.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ServerSpec {
    pub image: String,
    pub network: Option<String>,
    pub security_groups: Vec<String>,
    pub key_pair: Option<String>,
    pub availability_zone: Option<String>,
    pub config_drive: bool,
    pub volume_gib: Option<u64>,
    pub volume_type: Option<String>,
    pub close_metadata: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocalSite {
    pub directory: PathBuf,
    pub flavors: BTreeMap<FlavorName, Resources>,
}

/// What an admin adds to workers. A site's, the defaults' and a group's all apply, in that order.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Setup {
    pub start: Vec<String>,
    pub ready_checks: Vec<String>,
    pub scripts: Vec<String>,
    pub condor_config: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
}

impl Setup {
    fn followed_by(mut self, later: &Self) -> Self {
        self.start.extend_from_slice(&later.start);
        self.ready_checks.extend_from_slice(&later.ready_checks);
        self.scripts.extend_from_slice(&later.scripts);
        self.condor_config.extend_from_slice(&later.condor_config);
        self.attributes.extend(later.attributes.clone());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Attribute {
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub members: Vec<Member>,
    /// Who may file requests, and for how long at most.
    pub managers: Vec<Member>,
    pub max_request_duration: Duration,
    pub budget: Option<Budget>,
    /// Its physical machines.
    pub machines: Vec<HostPattern>,
    /// The site's accounting groups that stand for it, in lower case.
    pub accounting_groups: Vec<String>,
    /// Never empty. The first entry is the group's home; on the others it is a guest.
    pub runs_on: Vec<GroupName>,
    /// Where the group stands in the file, which picks a user's default group.
    pub position: usize,
    pub limit: Usage,
    pub share: Share,
    pub protection: Protection,
    /// On its physical machines.
    pub guests_make_way: bool,
    pub idle_grace: IdleGrace,
    pub min_workers: u64,
    pub max_lifetime: Duration,
    pub image: Option<String>,
    pub network: Option<String>,
    pub setup: Setup,
}

impl Group {
    /// The group whose workers are booted for this group's jobs.
    pub fn home(&self) -> &GroupName {
        &self.runs_on[0]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Member {
    User(User),
    UnixGroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct User {
    pub name: String,
    /// In lower case. With none, it is that account on any schedd.
    pub domain: Option<String>,
}

impl User {
    pub fn anywhere(name: impl Into<String>) -> Self {
        Self { name: name.into(), domain: None }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.domain.iter().try_for_each(|domain| write!(f, "@{domain}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdleGrace {
    Auto,
    Fixed(Duration),
}

impl Policy {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let absolute = std::path::absolute(path)?;
        let policy = Self::parse(&Self::read(path)?, &absolute)?;
        let directory = policy.scripts_in.clone().unwrap_or_else(|| absolute.with_file_name("policies"));
        Ok(Self { scripts: scripts::load(&directory, policy.scripts_in.is_some())?, ..policy })
    }

    pub fn read(path: &Path) -> anyhow::Result<String> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read the configuration {}", path.display()))?;
        ensure!(text.len() as u64 <= LARGEST_FILE, "{} is larger than {}", path.display(), MiB(LARGEST_FILE >> 20));
        Ok(text)
    }

    /// `path` names the file in errors, and relative paths start beside it.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        // A carriage return kept in an inline script would break it on the worker.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        file::read(&text)
            .and_then(|file| resolve::policy(file, path.parent().unwrap_or(Path::new("."))))
            .map_err(|problem| problem.locate(path, &text))
    }

    pub fn groups_in_order(&self) -> Vec<(&GroupName, &Group)> {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|(_, group)| group.position);
        groups
    }

    /// The groups that may have workers of their own.
    pub fn resource_groups(&self) -> impl Iterator<Item = (&GroupName, &Group)> + Clone {
        self.groups.iter().filter(|(name, group)| group.home() == *name)
    }

    /// The groups that may have workers at a site of this policy.
    pub fn groups_at(&self, site: &SiteName) -> impl Iterator<Item = &GroupName> + use<'_> {
        let site = &self.sites[site];
        self.resource_groups().filter(|(name, group)| site.hosts(name, group)).map(|(name, _)| name)
    }
}
