//! What the daemon reports: `updraft status`, `/healthz` and `/metrics` all come from this.

use serde::{Deserialize, Serialize};

use super::{BrokerName, Claimant, Eviction, Failure, GroupName, OfferKey, Reason, Resources, ScheddName, SiteName};
use super::{Timestamp, Usage, Worker};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub broker: BrokerName,
    pub dry_run: bool,
    pub now: Timestamp,
    pub last_pass: Timestamp,
    pub groups: Vec<GroupStatus>,
    pub sites: Vec<SiteStatus>,
    pub waiting: Vec<Waiting>,
    pub workers: Vec<WorkerStatus>,
    pub would_boot: Vec<(OfferKey, u64)>,
    /// What only `preemption = "report"` spares.
    pub would_take: Vec<WouldTake>,
    /// Those that are open and the latest that have ended, oldest first.
    pub evictions: Vec<Eviction>,
    pub sources: Vec<SourceStatus>,
    /// The latest ones, oldest first.
    pub failures: Vec<Failure>,
    /// Things that an operator should look at.
    pub alerts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupStatus {
    pub name: GroupName,
    /// As far as the capacity covers it.
    pub guarantee: Usage,
    pub entitlement: Usage,
    pub usage: Usage,
    pub borrowed: Usage,
    pub limit: Bounds,
    /// Its jobs that are idle, or that a factory will add.
    pub waiting: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WouldTake {
    /// A worker, or a guest's slot.
    pub name: String,
    pub claimant: Option<Claimant>,
    pub evicts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteStatus {
    pub name: SiteName,
    pub usage: Usage,
    /// The lesser of its limit and what the quota leaves.
    pub capacity: Bounds,
}

/// A limit as JSON shows it: `null` where there is none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub cpus: Option<u64>,
    pub memory: Option<u64>,
    pub gpus: Option<u64>,
    pub workers: Option<u64>,
}

impl From<Usage> for Bounds {
    fn from(limit: Usage) -> Self {
        let [cpus, memory, gpus, workers] = limit.amounts().map(|(_, n)| (n < u64::MAX).then_some(n));
        Self { cpus, memory, gpus, workers }
    }
}

/// Part of a request that waits for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub group: Option<GroupName>,
    pub subject: Subject,
    pub count: u64,
    pub reason: Reason,
    /// The reason in words.
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Jobs { schedd: ScheddName, first_job: Option<String>, shape: Option<Resources> },
    MinWorkers,
    Canary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    #[serde(flatten)]
    pub worker: Worker,
    /// `None` while the collector has no ad of it.
    pub jobs: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    pub fresh: bool,
    pub last_read: Option<Timestamp>,
    pub error: Option<String>,
}
