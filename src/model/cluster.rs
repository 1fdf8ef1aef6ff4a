//! What is read from a cluster, and what is asked of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Login {
    pub site: SiteName,
    pub account: String,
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
    pub staging: Option<Vec<(String, Fetch)>>,
}

/// A part of what some tasks have written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetch {
    pub login: Login,
    pub job: FiledId,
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

/// Makes a booking for this span, or with none releases it. Both are safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub struct BookingCall {
    pub site: SiteName,
    pub request: FiledId,
    pub booking: Booking,
    pub span: Option<(Timestamp, Timestamp)>,
}
