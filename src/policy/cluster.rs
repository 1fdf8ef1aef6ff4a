//! Sites that run jobs.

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
use crate::model::{Dialect, FlavorName, GroupName, JobDescription, Resources, SiteName, is_variable_name, minutes};

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSite {
    pub dialect: Dialect,
    /// With none, its commands run on this host.
    pub ssh: Option<String>,
    pub ssh_config: Option<PathBuf>,
    /// By a group's or a user's name. At another broker it gives a group.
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
    pub gatekeeper: Option<Gatekeeper>,
    pub service: Option<Service>,
    /// The one that an Opal service runs, unless that is a shell.
    pub program: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gatekeeper {
    pub contact: String,
    /// For commands that must not wait in a queue.
    pub fork_contact: String,
    pub full_proxy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub url: reqwest::Url,
    pub cacert: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
}

/// Refuses the keys that this kind does not take, and asks for those that it needs.
fn check_keys(table: &str, kind: Dialect, site: &file::Site) -> Result<(), Problem> {
    use Dialect::*;
    let (signs_in, is_service) = (kind.has_shell() && kind != Gram, !kind.has_shell());
    let limit = site.limit.and_then(|limit| limit.cpus);
    // Each with whether it is set, may be, and must be.
    let keys = [
        ("run_as", site.run_as.as_ref().is_some_and(|it| !it.is_empty()), kind.has_scheduler(), kind.has_scheduler()),
        ("ssh", site.ssh.is_some(), signs_in, site.ssh_config.is_some() && signs_in),
        ("ssh_config", site.ssh_config.is_some(), signs_in, false),
        ("flavors", !site.flavors.is_empty(), signs_in, false),
        ("max_time", site.max_time.is_some(), true, !site.flavors.is_empty()),
        ("submit_options", site.submit_options.is_some(), signs_in, false),
        ("reserve_as", site.reserve_as.is_some(), signs_in && kind != HtCondor, false),
        ("queue", site.queue.is_some(), kind.has_shell() && kind != HtCondor, false),
        ("parallel_environment", site.parallel_environment.is_some(), kind == GridEngine, false),
        ("directory", site.directory.is_some(), kind.has_shell(), false),
        ("environment", site.environment.is_some(), kind.has_shell(), false),
        ("prologue", site.prologue.is_some(), kind.has_shell(), false),
        ("contact", site.contact.is_some(), kind == Gram, kind == Gram),
        ("fork_contact", site.fork_contact.is_some(), kind == Gram, false),
        ("full_proxy", site.full_proxy.is_some(), kind == Gram, false),
        ("limit.cpus", limit.is_some(), true, kind == Gram),
        ("url", site.url.is_some(), is_service, is_service),
        ("cacert", site.cacert.is_some(), is_service, false),
        ("program", site.program.is_some(), kind == Opal, kind == Opal),
        ("token_file", site.token_file.is_some(), kind == Updraft, kind == Updraft),
    ];
    let kind = crate::model::label(&kind);
    keys.into_iter().try_for_each(|(key, is_set, may_be, must_be)| match () {
        () if is_set && !may_be => {
            Err(Problem::at(format!("{table}.{key}"), format!("a {kind} site has no such key; remove it")))
        }
        () if must_be && !is_set => Err(Problem::at(table, format!("add the key `{key}`"))),
        () => Ok(()),
    })
}

impl ClusterSite {
    pub(super) fn new(table: &str, dialect: Dialect, site: file::Site, directory: &Path) -> Result<Self, Problem> {
        check_keys(table, dialect, &site)?;
        let run_as = BTreeMap::from_iter(site.run_as.into_iter().flatten().map(|(who, Line(account))| (who, account)));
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
        let url =
            text(site.url).map(|url| url.parse::<reqwest::Url>().ok().filter(|url| url.scheme().starts_with("http")));
        refuse(table, &[("url", url == Some(None))], "is not an http or https URL")?;
        let is_open = url.iter().flatten().any(|url| site.token_file.is_some() && !crate::http::is_private(url));
        refuse(table, &[("url", is_open)], "must be https, unless it is on this host")?;
        let (cacert, token_file) =
            (site.cacert.map(|it| directory.join(it)), site.token_file.map(|it| directory.join(it)));
        let gatekeeper = text(site.contact).map(|contact| {
            let default =
                regex::Regex::new(r"/jobmanager-\w+").expect("it is valid").replace(&contact, "/jobmanager").into();
            Gatekeeper {
                fork_contact: text(site.fork_contact).unwrap_or(default),
                contact,
                full_proxy: site.full_proxy == Some(true),
            }
        });
        let environment = site.environment.unwrap_or_default();
        let is_wrong = environment.iter().any(|(name, value)| !is_variable_name(name) || value.contains('\0'));
        refuse(table, &[("environment", is_wrong)], "a name has only letters, digits and `_`, and no digit first")?;
        let (flavors, max_time) = (sized_flavors(table, site.flavors)?, site.max_time.map(|span| span.0));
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
            gatekeeper,
            service: url.flatten().map(|url| Service { url, cacert, token_file }),
            program: text(site.program).filter(|program| !["sh", "/bin/sh"].contains(&&**program)),
        })
    }

    /// Those that it can be read as with no user's proxy.
    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        self.run_as.values().map(String::as_str).chain((self.dialect == Dialect::Opal).then_some("anybody"))
    }

    pub fn is_reached_like(&self, other: &Self) -> bool {
        let place = |it: &Self| {
            (
                it.ssh.clone(),
                it.directory.clone(),
                it.gatekeeper.clone().map(|it| it.contact),
                it.service.clone().map(|it| it.url),
            )
        };
        self.dialect == other.dialect && place(self) == place(other)
    }

    /// What this kind of site lacks for a job, in words that follow its name.
    pub fn obstacle_to(&self, job: &JobDescription) -> Option<String> {
        let (uploaded, uses_gfarm) =
            (job.uploads.values().sum::<u64>(), !job.gfarm_inputs.is_empty() || job.outputs_to.is_some());
        let takes_directories = !job.inputs_from.is_empty() || job.uploads.keys().any(|name| name.ends_with('/'));
        // Opal's job managers for clusters put the arguments in a shell script as they are.
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-.,:=+@%/".contains(c);
        let is_word = |word: &String| !word.is_empty() && word.replace("$UPDRAFT_TASK_ID", "").chars().all(is_safe);
        let is_plain = job.environment.is_empty() && job.command.iter().all(is_word);
        Some(match (self.dialect, &self.program) {
            (Dialect::Updraft | Dialect::Gram, _) if job.forwarded_by.is_some() => "takes no forwarded job".into(),
            (Dialect::Gram, _) if uploaded > 1 << 20 => "takes at most 1 MiB of uploads".into(),
            (Dialect::Opal, _) if uses_gfarm || takes_directories => {
                "stages neither Gfarm's files nor other jobs'".into()
            }
            (Dialect::Opal, _) if job.uploads.keys().any(|name| name.contains(char::is_control)) => {
                "takes no such file name".into()
            }
            (_, Some(program)) if job.command[0] != *program => format!("runs only {program}"),
            (_, Some(_)) if !is_plain => {
                "passes no environment, and only arguments of letters, digits and _-.,:=+@%/".into()
            }
            _ => return None,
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

    pub fn cluster(&self, site: &SiteName) -> Option<&ClusterSite> {
        self.sites.get(site)?.cluster()
    }

    pub fn has_workers(&self) -> bool {
        self.sites.values().any(|site| site.cluster().is_none_or(|cluster| !cluster.flavors.is_empty()))
    }

    /// The user's own before the group's. A user who is named like a group does not get that group's.
    pub fn account<'c>(&self, cluster: &'c ClusterSite, group: &GroupName, user: &'c str) -> Option<&'c str> {
        let own = cluster.run_as.get(user).filter(|_| !self.groups.contains_key(user));
        match cluster.dialect {
            // The gatekeeper maps the user's proxy.
            Dialect::Gram => Some(user),
            Dialect::Opal => cluster.accounts().next(),
            _ => own.or(cluster.run_as.get(&**group)).map(String::as_str),
        }
    }
}
