//! Taking room back from running jobs, and what became of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{GroupName, Resources, ScheddName, Timestamp, WorkerName};

/// What gives a group the right to room that another holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    Reservation,
    Guarantee,
    Priority,
    /// The machine is its own, and the others are guests.
    Ownership,
    FairShare,
    /// One of its requests has no worker at all that could serve it.
    Turn,
    /// An operator has had the worker deleted.
    Operator,
    /// The cluster that hosts the worker is about to end it.
    TimeLimit,
}

impl Ground {
    pub const EVICTING: [Self; 6] =
        [Self::Reservation, Self::Guarantee, Self::Priority, Self::Ownership, Self::Operator, Self::TimeLimit];

    /// Neither the budget nor a job's `min_runtime` holds it up.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Operator | Self::TimeLimit)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Claimant {
    pub group: GroupName,
    pub ground: Ground,
}

impl Claimant {
    /// Why a worker is taken, with or without one.
    pub fn why(claimant: Option<&Self>) -> String {
        claimant.map_or("over a limit or a budget".into(), |claimant| format!("taken back for {claimant}"))
    }
}

impl fmt::Display for Claimant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let right = match self.ground {
            Ground::Reservation => "reservation",
            Ground::Guarantee => "guarantee",
            Ground::Priority => "higher priority",
            Ground::Ownership => "own jobs",
            Ground::FairShare => "fair share",
            Ground::Turn => "turn",
            Ground::Operator => return f.write_str("an operator's delete"),
            Ground::TimeLimit => return f.write_str("its worker's time limit"),
        };
        write!(f, "{}'s {right}", self.group)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct JobId {
    pub schedd: ScheddName,
    /// `CLUSTER.PROC`.
    pub id: String,
}

/// A claimed slot, as its startd tells it. No user can edit any of this.
#[derive(Clone, Debug, PartialEq)]
pub struct Occupant {
    pub slot: String,
    /// The slot that this one was cut from, or itself if it is static.
    pub parent: String,
    pub size: Resources,
    /// `None` between jobs.
    pub job: Option<JobId>,
    /// The group whose capacity the job is entitled to.
    pub home: Option<GroupName>,
    pub running_for: Duration,
    pub state: SlotState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotState {
    Running,
    /// Running on under a drain.
    Retiring,
    /// HTCondor is evicting the job. A hold now would be ignored, and would cost the checkpoint.
    Preempting,
    Other,
}

/// A job as its schedd tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct JobFacts {
    pub global_id: String,
    pub group: Option<GroupName>,
    pub state: JobState,
    /// When it last began to execute, by the schedd's clock.
    pub started: Option<Timestamp>,
    /// How much of its run time no checkpoint holds, if it has ever made one.
    pub unsaved: Option<Duration>,
    pub method: Method,
    pub is_transferring: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    Idle,
    Running,
    /// With this broker's mark. It is not off its machine until its shadow has gone.
    HeldByUs {
        is_off: bool,
    },
    HeldByOthers,
    Completed,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Hold,
    /// For a job that a hold could get removed.
    Vacate,
}

/// Which of a schedd's jobs to read, beside any that carry this broker's hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobQuery {
    pub ids: BTreeSet<String>,
    /// Those of `ids` to look for in the history, if they have left the queue.
    pub followed: BTreeSet<String>,
    pub with_checkpointed: bool,
    /// Some are about to be evicted, so their `method` must be right.
    pub has_victims: bool,
}

/// Some of a schedd's jobs by id, and its clock.
#[derive(Clone, Debug, Default)]
pub struct JobReading {
    pub jobs: BTreeMap<String, JobFacts>,
    pub clock: Timestamp,
}

/// One job's eviction. It is stored before the job is touched, and outlives the worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Eviction {
    pub job: JobId,
    pub global_id: String,
    pub group: GroupName,
    pub slot: String,
    /// `None` on a physical machine.
    pub worker: Option<WorkerName>,
    pub claimant: Claimant,
    pub method: Method,
    pub at: Timestamp,
    /// The same instant by the schedd's clock.
    pub schedd_time: Timestamp,
    /// Core-seconds since its start or its last checkpoint.
    pub work_lost: u64,
    pub state: EvictionState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EvictionState {
    /// On its machine, or held by us.
    Leaving,
    Waiting,
    Rematched {
        after_seconds: u64,
    },
    /// It ended by itself before it could be evicted.
    Finished,
    /// By its owner or by a policy, before it ran again.
    Removed,
    /// It has left the queue, and the history does not say how.
    Untraced,
}

impl EvictionState {
    pub const ENDS: [Self; 4] = [Self::Rematched { after_seconds: 0 }, Self::Finished, Self::Removed, Self::Untraced];

    pub fn is_open(self) -> bool {
        matches!(self, Self::Leaving | Self::Waiting)
    }
}

impl fmt::Display for EvictionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaving => write!(f, "leaving its machine"),
            Self::Waiting => write!(f, "waiting to run again"),
            Self::Rematched { after_seconds } => {
                write!(f, "ran again after {}", super::roughly(super::seconds(*after_seconds)))
            }
            Self::Finished => write!(f, "finished before it was evicted"),
            Self::Removed => write!(f, "lost: removed before it ran again"),
            Self::Untraced => write!(f, "left the queue"),
        }
    }
}

impl Eviction {
    /// How long an ended one is kept at hand, and counts towards `max_evictions`.
    pub const MEMORY: Duration = super::days(7);
}

/// Something done to a schedd's jobs.
#[derive(Clone, Debug, PartialEq)]
pub enum JobCall {
    Evict(Method, Vec<Eviction>),
    Release(Vec<String>),
}

/// Each group's usage, decayed, as it stood at some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PastUsage {
    pub at: Timestamp,
    pub groups: BTreeMap<GroupName, f64>,
}
