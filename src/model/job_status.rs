//! How a job is shown.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    /// In the broker's queue.
    Waiting,
    /// In a cluster's.
    Queued,
    Running,
    Paused,
    /// Its cluster cannot be reached.
    Unknown,
    Succeeded,
    Failed,
    Cancelled,
}

impl TaskState {
    pub const OPEN: [Self; 5] = [Self::Waiting, Self::Queued, Self::Running, Self::Paused, Self::Unknown];

    pub fn has_ended(self) -> bool {
        !Self::OPEN.contains(&self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    pub id: FiledId,
    pub name: Option<String>,
    pub group: GroupName,
    pub by: String,
    pub filed: Timestamp,
    pub started: Option<Timestamp>,
    pub end: Option<End>,
    pub state: TaskState,
    /// Its tasks, by state.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counts: BTreeMap<TaskState, u64>,
    /// Once each task has one: the highest.
    pub exit_code: Option<u8>,
    pub waiting: Vec<Waiting>,
}

impl JobStatus {
    pub fn count(&self, is_counted: impl Fn(TaskState) -> bool) -> u64 {
        self.counts.iter().filter(|(state, _)| is_counted(**state)).map(|(_, count)| count).sum()
    }

    /// Such as `3 running, 97 succeeded`.
    pub fn progress(&self) -> String {
        Vec::from_iter(self.counts.iter().map(|(state, &count)| format!("{} {}", grouped(count), label(state))))
            .join(", ")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub status: JobStatus,
    /// Only for its submitter and its group's managers.
    pub description: Option<JobDescription>,
    pub tasks: Vec<AlikeTasks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AlikeTasks {
    #[schema(value_type = String, example = "1-16,33")]
    pub indices: TaskSet,
    pub state: TaskState,
    pub site: Option<SiteName>,
    pub outcome: Option<TaskOutcome>,
}

impl fmt::Display for AlikeTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&label(&self.state))?;
        self.site.iter().try_for_each(|site| write!(f, " at {site}"))?;
        self.outcome.iter().filter(|_| self.state == TaskState::Failed).try_for_each(|outcome| write!(f, ", {outcome}"))
    }
}
