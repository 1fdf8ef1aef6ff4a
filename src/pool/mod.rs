//! HTCondor, through its own command-line tools. It translates and decides nothing, and HTCondor
//! evaluates every expression.

mod ad;
pub mod boot;
mod clearing;
pub mod directory;
pub mod drain;
mod evict;
pub mod hook;
mod matching;
mod occupants;
mod probe;
mod queue;
mod runs;
mod settings;
mod slots;
mod tool;
mod worker_files;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
pub use probe::ProbeJob;
pub use settings::Settings;

use self::tool::Tools;
use crate::{
    model::ScheddName,
    policy::{Identity, Policy},
};

pub struct Pool {
    pub identity: Identity,
    /// HTCondor's configuration on this host.
    pub host: Settings,
    /// As in an ad's `CondorVersion`.
    pub version: String,
    pub policy: Arc<Policy>,
    tools: Tools,
    queues: Mutex<BTreeMap<ScheddName, queue::Memory>>,
    /// For each schedd, the cluster that arrivals were last read after, and how many jobs it had been given by then.
    arrivals: Mutex<BTreeMap<ScheddName, (u64, u64)>>,
    wanted: Mutex<Wanted>,
}

/// Queries fetch only the attributes that the other side of a match refers to.
#[derive(Default)]
struct Wanted {
    of_jobs: BTreeSet<String>,
    of_slots_by_themselves: BTreeSet<String>,
    by_schedd: BTreeMap<ScheddName, WantedByJobs>,
}

struct WantedByJobs {
    of_slots: BTreeSet<String>,
    file_systems: BTreeSet<String>,
}

impl Pool {
    /// Reads this host's HTCondor configuration. No daemon needs to be up.
    pub async fn open(policy: Arc<Policy>) -> Result<Self> {
        let tools = Tools::new(policy.pool.collector.clone());
        let (host, version) = tokio::try_join!(Settings::of_host(&tools), tools.run("condor_version", &[]))?;
        let setting = |own: &Option<String>, key: &str, knob: &str| {
            let value = own.as_deref().or(host.get(knob)).map(str::to_owned);
            value.with_context(|| format!("HTCondor's configuration has no {knob}; set pool.{key}"))
        };
        let collector = setting(&policy.pool.collector, "collector", "COLLECTOR_HOST")?;
        let uid_domain = setting(&policy.pool.uid_domain, "uid_domain", "UID_DOMAIN")?;

        let setups =
            policy.sites.values().map(|site| &site.setup).chain(policy.groups.values().map(|group| &group.setup));
        let starts = setups.flat_map(|setup| &setup.start).flat_map(|start| ad::references(start));
        let wanted = Wanted { of_jobs: starts.map(|reference| reference.name).collect(), ..Wanted::default() };
        Ok(Self {
            identity: Identity::new(policy.name.clone(), collector, uid_domain),
            host,
            version: version.lines().next().unwrap_or_default().to_owned(),
            policy,
            tools,
            queues: Mutex::default(),
            arrivals: Mutex::default(),
            wanted: Mutex::new(wanted),
        })
    }

    /// Goes on with what another has learnt to ask for, so that the jobs' classes stay the same.
    pub fn take_over(&self, old: &Self) {
        let (old, mut wanted) = (old.wanted(), self.wanted());
        wanted.of_jobs.extend(old.of_jobs.iter().cloned());
        wanted.of_slots_by_themselves.clone_from(&old.of_slots_by_themselves);
    }

    fn wanted(&self) -> std::sync::MutexGuard<'_, Wanted> {
        self.wanted.lock().expect("no panic while it is held")
    }
}
