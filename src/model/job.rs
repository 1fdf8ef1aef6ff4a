//! Requests that carry a command for a cluster. What they share with other requests is in their [`Filed`].

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use rangemap::RangeInclusiveMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

/// What its author says of a job, beside its [`Filing`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobDescription {
    pub name: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    #[schema(value_type = Option<String>)]
    pub array: Option<TaskSet>,
    /// The time limit of each task.
    pub seconds: u64,
    pub retries: u32,
    /// The uploaded files, with their sizes in bytes.
    pub uploads: BTreeMap<String, u64>,
    pub gfarm_inputs: Vec<String>,
    /// Jobs whose outputs it gets, each in a directory of that job's name.
    pub inputs_from: Vec<FiledId>,
    /// Names or patterns.
    pub outputs: Vec<String>,
    /// A directory in Gfarm that gets them too.
    pub outputs_to: Option<String>,
    /// Empty is all.
    pub sites: BTreeSet<SiteName>,
    pub reservation: Option<FiledId>,
    /// The broker that has forwarded it. It is then not forwarded again, so there is no loop.
    pub forwarded_by: Option<BrokerName>,
}

impl JobDescription {
    /// A cluster is asked for this much more than the limit, for staging and so that the limit is ours to report.
    pub fn margin(&self) -> Duration {
        minutes(if self.gfarm_inputs.is_empty() && self.outputs_to.is_none() { 2 } else { 60 })
    }

    pub fn tasks(&self) -> TaskSet {
        self.array.clone().unwrap_or((1..=1).into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// With a `/` at its end it is a directory, and the content is tar archives.
    pub name: String,
    /// In base64.
    pub content: String,
    #[serde(default)]
    pub executable: bool,
}

/// One of the jobs that are submitted together. In place of an id it may have the name of another of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Submission {
    pub filing: Filing,
    pub description: JobDescription,
    pub uploads: Arc<[Upload]>,
}

impl Submission {
    /// The idempotency key of one of several that are submitted with `key`.
    pub fn key_at(key: &str, place: usize) -> String {
        format!("{key} {place}")
    }
}

/// Other brokers tell by these words that a job is gone, and not a route or a proxy.
pub const NO_SUCH_JOB: &str = "there is no job";

/// Each task is in exactly one of `unsent`, a shipment's `waiting` or `running`, `ends` and `given_back`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterJob {
    pub id: FiledId,
    pub description: Arc<JobDescription>,
    pub is_paused: bool,
    pub unsent: TaskSet,
    /// By their numbers, which are never used again.
    pub shipments: BTreeMap<u64, Shipment>,
    pub shipped: u64,
    pub ends: Vec<(Login, TaskOutcome, TaskSet)>,
    /// For those that ended at a cluster with ids of its own, their shipment's.
    pub receipts: RangeInclusiveMap<u32, String>,
    /// Those that the broker which forwarded it wants back, and of those the ones that will never start here.
    pub wanted_back: TaskSet,
    pub given_back: TaskSet,
    /// How often each task has been tried again.
    pub retries: RangeInclusiveMap<u32, u32>,
    /// Where its inputs are.
    pub staged: BTreeSet<Login>,
    /// The outputs of each of its `inputs_from` that has succeeded, with that job's name. They outlast its record.
    pub sources: BTreeMap<FiledId, (String, Vec<Fetch>)>,
    pub last_starts: BTreeMap<SiteName, Timestamp>,
    /// When it was last resumed, or had tasks taken back from a queue.
    pub renewed: Timestamp,
    pub bounces: BTreeMap<SiteName, Bounce>,
    /// How often its tasks were moved since one last started.
    pub moves: u32,
}

impl ClusterJob {
    pub fn new(id: FiledId, description: JobDescription) -> Self {
        Self { id, unsent: description.tasks(), description: description.into(), ..Self::default() }
    }

    pub fn name(&self) -> &str {
        self.description.name.as_deref().unwrap_or(&self.id)
    }

    /// Where each task that has started is, or was, and under which id.
    pub fn whereabouts(&self) -> RangeInclusiveMap<u32, (&Login, Option<&String>)> {
        let mut places = RangeInclusiveMap::new();
        for (login, _, tasks) in &self.ends {
            for range in tasks.ranges() {
                places.insert(range.clone(), (login, None));
                for (its, id) in self.receipts.overlapping(range) {
                    places.insert(*its.start().max(range.start())..=*its.end().min(range.end()), (login, Some(id)));
                }
            }
        }
        for Shipment { login, running, receipt, .. } in self.shipments.values() {
            places.extend(running.ranges().map(|range| (range.clone(), (login, receipt.id.as_ref()))));
        }
        places
    }

    /// Those that are wanted back are given up as soon as no cluster has them.
    pub fn give_back(&mut self) {
        for task in self.wanted_back.iter() {
            if self.unsent.remove(task) {
                self.given_back.insert(task..=task);
            }
            let own = self.shipments.values_mut().filter(|shipment| shipment.waiting.contains(task));
            own.for_each(|shipment| shipment.recall.insert(task..=task));
        }
    }

    pub fn end_task(&mut self, task: u32, login: &Login, outcome: TaskOutcome) {
        match self.ends.iter_mut().find(|(its, end, _)| its == login && *end == outcome) {
            Some((.., tasks)) => tasks.insert(task..=task),
            None => self.ends.push((login.clone(), outcome, (task..=task).into())),
        }
    }

    pub fn lacks_inputs_at(&self, login: &Login) -> bool {
        self.description.uploads.len() + self.description.inputs_from.len() > 0 && !self.staged.contains(login)
    }
}

/// Tasks that go to a cluster as one native array. It is stored before it is sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shipment {
    pub login: Login,
    pub sent: Timestamp,
    /// All that it was sent with, in the order of the native indices.
    pub tasks: TaskSet,
    pub waiting: TaskSet,
    pub running: TaskSet,
    /// Those that are to move, if they have not started.
    pub recall: TaskSet,
    pub was_paused: bool,
    /// Its submit is known to have reached the cluster.
    pub has_arrived: bool,
    /// It is known not to have.
    pub is_refused: bool,
    /// When a submit that may yet land was last sent.
    pub unanswered: Option<Timestamp>,
    pub is_untraceable: bool,
    pub receipt: Receipt,
    pub started: Option<Timestamp>,
    /// Since when the cluster has shown the CPUs for one of its tasks free, and started none.
    pub has_room_since: Option<Timestamp>,
    /// What the cluster says of those that wait, or why the submit failed.
    pub note: Option<String>,
}

impl Shipment {
    pub fn open_tasks(&self) -> u64 {
        self.waiting.len() + self.running.len()
    }
}

/// A cluster has refused a job's tasks, or dropped them before they started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounce {
    pub count: u32,
    pub until: Timestamp,
    pub error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TaskOutcome {
    /// Death by a signal is 128 and its number.
    Exit {
        code: u8,
    },
    TimedOut,
    NoInputs,
    NoOutputs,
    Lost,
    Cancelled,
}

impl TaskOutcome {
    pub const SUCCESS: Self = Self::Exit { code: 0 };
}

impl fmt::Display for TaskOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit { code } => write!(f, "exit code {code}"),
            Self::TimedOut => f.write_str("stopped at its time limit"),
            Self::NoInputs => f.write_str("its inputs could not be staged; see its stderr"),
            Self::NoOutputs => f.write_str("an output is missing or could not be staged; see its stderr"),
            Self::Lost => f.write_str("the cluster ended it, and it left no exit code"),
            Self::Cancelled => f.write_str("cancelled"),
        }
    }
}

/// Of an environment variable, as a shell can pass it on.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
