//! What the daemon reports: `updraft status`, `/healthz` and `/metrics` all come from this.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

const RECENT: std::time::Duration = DAY;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub broker: BrokerName,
    pub dry_run: bool,
    pub leadership: Leadership,
    pub now: Timestamp,
    pub last_pass: Timestamp,
    pub groups: Vec<GroupStatus>,
    pub sites: Vec<SiteStatus>,
    pub waiting: Vec<Waiting>,
    /// The first 1,000 by name. `/workers` has all.
    pub workers: Vec<WorkerStatus>,
    pub would_boot: Vec<Boots>,
    /// What only `preemption = "report"` spares.
    pub would_take: Vec<WouldTake>,
    /// Those that are open and the latest that have ended, oldest first.
    pub evictions: Vec<Eviction>,
    pub pauses: Vec<Pause>,
    pub sources: Vec<SourceStatus>,
    /// Of each schedd that the hook should cover.
    pub hooks: Vec<HookStatus>,
    /// The latest ones, oldest first.
    pub failures: Vec<Failure>,
    /// Things that an operator should look at.
    pub alerts: Vec<String>,
}

impl Status {
    pub const MOST_WORKERS: usize = 1000;

    /// All that an operator should look at, in words.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let standby = (!self.dry_run && !self.leadership.is_leader).then(|| self.leadership.to_string());
        let stale = self.sources.iter().filter(|source| !source.fresh);
        let stale =
            stale.map(|source| format!("{}: {}", source.name, source.error.as_deref().unwrap_or("no answer yet")));
        standby
            .into_iter()
            .chain(self.pauses.iter().map(Pause::in_words))
            .chain(stale)
            .chain(self.alerts.iter().cloned())
    }

    /// Those that are open or of the last day, newest first.
    pub fn recent_evictions(&self) -> impl Iterator<Item = &Eviction> {
        self.evictions.iter().rev().filter(|eviction| eviction.state.is_open() || self.now - eviction.at < RECENT)
    }

    /// Those of the last day, newest first.
    pub fn recent_failures(&self) -> impl Iterator<Item = &Failure> {
        self.failures.iter().rev().filter(|failure| self.now - failure.at < RECENT)
    }
}

/// Of the brokers that share a database, one acts and the others stand by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Leadership {
    pub is_leader: bool,
    /// The host and address of the broker that holds the lease, if one does.
    pub leader: Option<String>,
    /// It rises by one with each change of leader.
    pub epoch: u64,
}

impl std::fmt::Display for Leadership {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.leader {
            _ if self.is_leader => f.write_str("this broker leads"),
            Some(leader) => write!(f, "this broker stands by, and {leader} leads"),
            None => f.write_str("no broker leads just now"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GroupStatus {
    pub name: GroupName,
    /// As far as the capacity covers it.
    pub guarantee: Usage,
    pub entitlement: Usage,
    pub usage: Usage,
    pub borrowed: Usage,
    /// What it lacks of the workers that it has demand for within its guarantee.
    pub owed: Usage,
    pub limit: Bounds,
    /// Its jobs that are idle, or that a factory will add.
    pub waiting: u64,
    /// Of its idle jobs, since this broker first saw them.
    pub longest_wait_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HookStatus {
    pub schedd: ScheddName,
    /// Words that follow the schedd's name.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WouldTake {
    /// A worker, or a guest's slot.
    pub name: String,
    pub claimant: Option<Claimant>,
    pub evicts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SiteStatus {
    pub name: SiteName,
    pub usage: Usage,
    /// How many are in each state.
    pub workers: std::collections::BTreeMap<String, u64>,
    /// For each state, the longest that one has been in it.
    pub oldest_seconds: std::collections::BTreeMap<String, u64>,
    /// Servers that have this broker's tag, and are none of its workers.
    pub strays: u64,
    /// For each open breaker, the failure that opened it.
    pub breakers: Vec<String>,
    pub quota: Option<QuotaStatus>,
    /// The least of its limit, what the quota leaves, and what it has hosts for.
    pub capacity: Bounds,
    pub flavors: Vec<FlavorStatus>,
    /// From intent to ready, as a moving average.
    pub boot_seconds: Option<u64>,
    pub storage: Option<StorageStatus>,
    pub cluster_kind: Option<Dialect>,
    /// Of a cluster, as last read.
    pub load: Option<ClusterLoad>,
    /// Of a cluster: this broker's tasks there, by state.
    pub tasks: Option<std::collections::BTreeMap<String, u64>>,
    /// Why it cannot be read, if it cannot.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QuotaStatus {
    pub limit: Bounds,
    /// By every server in the project, ours or not.
    pub used: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FlavorStatus {
    pub name: FlavorName,
    pub size: Resources,
    /// For an hour.
    pub price: Option<f64>,
}

/// All that is known of one worker, also after it has gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerDetail {
    #[serde(flatten)]
    pub status: WorkerStatus,
    pub gone: Option<Timestamp>,
    /// Its console is shown only to its group's members.
    pub failure: Option<Failure>,
    pub events: Vec<Entry>,
}

/// Part of a request that waits for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub group: Option<GroupName>,
    pub subject: Subject,
    pub count: u64,
    pub reason: Reason,
    /// The reason in words.
    pub why: String,
}

impl Waiting {
    /// Its count, with what that counts.
    pub fn amount(&self) -> String {
        match &self.subject {
            Subject::Jobs { .. } => counted(self.count, "job"),
            Subject::Request { ask, .. } => ask.amount(self.count),
            Subject::MinWorkers | Subject::Canary => counted(self.count, "worker"),
        }
    }
}

/// The line that `updraft why` has for it.
impl std::fmt::Display for Waiting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}: {}", self.amount(), self.subject, self.reason)
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Jobs { schedd, first_job, shape } => {
                write!(f, "{} on {schedd}", first_job.as_ref().map_or("jobs".into(), |id| format!("like {id}")))?;
                shape.iter().try_for_each(|&shape| write!(f, " ({})", Resources { disk: 0, ..shape }))
            }
            Self::Request { id, .. } => write!(f, "for request {id}"),
            Self::MinWorkers => f.write_str("for min_workers"),
            Self::Canary => f.write_str("as a canary"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Jobs {
        schedd: ScheddName,
        first_job: Option<String>,
        shape: Option<Resources>,
    },
    /// It counts CPUs or workers, as the request does.
    Request {
        id: FiledId,
        ask: Ask,
    },
    MinWorkers,
    Canary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerStatus {
    #[serde(flatten)]
    pub worker: Worker,
    /// `None` while the collector has no ad of it.
    pub jobs: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SourceStatus {
    pub name: String,
    pub fresh: bool,
    pub last_read: Option<Timestamp>,
    pub error: Option<String>,
}
