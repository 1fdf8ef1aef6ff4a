//! What is read from a cluster, and what is asked of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Login {
    pub site: SiteName,
    /// At a gatekeeper the user whose proxy is used, and at another broker a group.
    pub account: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Slurm,
    GridEngine,
    HtCondor,
    Pbs,
    Lsf,
    Gram,
    Opal,
    /// Another broker.
    Updraft,
}

impl Dialect {
    /// Its jobs' files are in a directory that we can reach, under our own ids.
    pub fn has_shell(self) -> bool {
        !matches!(self, Self::Opal | Self::Updraft)
    }

    /// Jobs go there with their submitter's X.509 proxy, and it tells nothing of its load.
    pub fn is_gatekeeper(self) -> bool {
        self == Self::Gram
    }

    /// It can tell that a task which it gives back has not started.
    pub fn can_recall(self) -> bool {
        self != Self::Opal
    }

    /// It suspends tasks, and makes those wait that it has no CPUs for. The others may start all that they are given.
    pub fn has_scheduler(self) -> bool {
        !matches!(self, Self::Gram | Self::Opal)
    }
}

/// A user's X.509 proxy, with its key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub pem: String,
    pub expires: Timestamp,
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a proxy until {}", self.expires)
    }
}

/// What a cluster that does not know our tags calls a shipment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: Option<String>,
    /// Where each task is a job of its own.
    pub task_ids: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterLoad {
    /// Of the machines that are up.
    pub cpus: u64,
    pub free_cpus: u64,
    /// Everybody's jobs and tasks that wait there.
    pub queued: u64,
    /// The most that one task can have, where the scheduler tells.
    pub largest: Bounds,
    /// Its time limit, where the scheduler tells.
    pub max_seconds: Option<u64>,
    /// The size of its largest native array.
    pub most_tasks: u64,
}

/// Reads a cluster's load and the progress of shipments, and does to them what is wished.
#[derive(Clone, Debug, PartialEq)]
pub struct Visit {
    pub login: Login,
    pub watches: Vec<Watch>,
    pub with_load: bool,
    /// If given, the old files of all other jobs are removed.
    pub keep: Option<BTreeSet<FiledId>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Watch {
    pub job: FiledId,
    pub number: u64,
    pub shipment: Shipment,
    pub wish: Wish,
    pub description: Arc<JobDescription>,
    /// Its first task started longer ago than the time limit.
    pub is_overdue: bool,
}

/// A shipment's name on its cluster. It is unique, and finds the shipment after a lost reply.
pub fn tag(job: &FiledId, number: u64) -> String {
    format!("updraft-{job}-{number}")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    Run,
    /// Those that wait are recalled, and the others suspended.
    Pause,
    Cancel,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub load: Option<ClusterLoad>,
    /// By job and number.
    pub shipments: BTreeMap<(FiledId, u64), Progress>,
}

/// A task that is in none of these still waits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub running: TaskSet,
    /// They have not started, and now never can.
    pub recalled: TaskSet,
    /// Some of those had left the scheduler's queue, or never reached it.
    pub has_dropped: bool,
    pub ended: Vec<(u32, TaskOutcome)>,
    pub note: Option<String>,
    /// No task is left suspended.
    pub has_resumed: bool,
    /// Of a shipment whose reply was lost, and that has been found.
    pub id: Option<String>,
    /// It has not been found, and its submit is safe to repeat.
    pub is_to_repeat: bool,
    /// Nothing can show what has become of it.
    pub is_untraceable: bool,
}

impl Progress {
    /// Nothing has been learnt but this.
    pub fn with_note(note: impl std::fmt::Display) -> Self {
        Self { note: Some(note.to_string()), ..Self::default() }
    }
}

/// All that it takes to send a shipment.
#[derive(Clone, Debug, PartialEq)]
pub struct Consignment {
    pub login: Login,
    pub job: FiledId,
    pub number: u64,
    pub description: Arc<JobDescription>,
    pub tasks: TaskSet,
    pub shape: Resources,
    pub limit: Duration,
    /// The scheduler's own id for it.
    pub reservation: Option<String>,
    /// Unless the inputs are there already: the outputs of other jobs, each with the directory that it goes into.
    pub staging: Option<Vec<(String, Vec<Fetch>)>>,
}

impl Consignment {
    /// All but `UPDRAFT_TASK_ID`.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let name = self.description.name.as_deref().unwrap_or(&self.job);
        let own = [("UPDRAFT_JOB_ID", &*self.job), ("UPDRAFT_JOB_NAME", name), ("UPDRAFT_SITE", &self.login.site)];
        self.description
            .environment
            .clone()
            .into_iter()
            .chain(own.map(|(name, value)| (name.into(), value.into())))
            .collect()
    }
}

/// A part of what some tasks have written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetch {
    pub login: Login,
    pub job: FiledId,
    /// Of their shipment's receipt.
    pub id: Option<String>,
    pub outputs: Vec<String>,
    pub tasks: TaskSet,
    pub part: OutputPart,
    /// Each task's files then have a directory, named by its index.
    pub is_array: bool,
    /// All have succeeded, so it is an error if anything is missing.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputPart {
    #[default]
    Stdout,
    Stderr,
    /// Tar archives, one after the other.
    Files,
}

/// One cluster's part of a reservation. It may exist there from when this is stored until it is removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Booking {
    pub cpus: u64,
    /// Those that may run jobs in it.
    pub accounts: BTreeSet<String>,
    /// The scheduler's own, once it has granted it.
    pub id: Option<String>,
}

impl Booking {
    pub fn users(&self, separator: &str) -> String {
        Vec::from_iter(self.accounts.iter().cloned()).join(separator)
    }
}

/// Makes a booking for this span, or with none releases it. Both are safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub struct BookingCall {
    pub site: SiteName,
    pub request: FiledId,
    pub booking: Booking,
    pub span: Option<(Timestamp, Timestamp)>,
}
