//! What people have the broker do, what it answers, and its record of both.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Only an admin may reserve more than the group's guarantee.
    File(Box<Filing>, Role),
    /// All of these jobs, or none.
    Submit(Vec<Submission>, Principal),
    /// Pauses a job, or resumes it.
    PauseJob(FiledId, bool),
    /// Sends those of a job's tasks again whose fate cannot be known.
    Rerun(FiledId),
    /// Of a forwarded job.
    Withdraw(FiledId, TaskSet),
    /// Sets or removes the asker's own.
    Delegate(Option<Proxy>),
    Cancel(FiledId),
    Extend(FiledId, Duration, Role),
    Drain(WorkerName),
    Delete(WorkerName),
    /// For this long from now. Zero ends it.
    Keep(WorkerName, Duration),
    Pause(PauseTarget, Option<String>),
    Resume(PauseTarget),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    /// It could be done at another time.
    #[error("{0}")]
    Conflict(String),
    #[error("it can never be met: {0}")]
    Never(Reason),
    #[error("the calendar cannot keep it: {why}; the earliest start that would work is {earliest}")]
    NotThen { why: String, earliest: Timestamp },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Boots,
    Evictions,
    Deletes,
}

impl Act {
    pub const ALL: [Self; 3] = [Self::Boots, Self::Evictions, Self::Deletes];
}

/// Whatever is left out stands for all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseTarget {
    #[serde(default)]
    pub acts: Vec<Act>,
    pub site: Option<SiteName>,
    pub group: Option<GroupName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    pub act: Act,
    pub site: Option<SiteName>,
    pub group: Option<GroupName>,
    pub by: String,
    pub at: Timestamp,
    pub note: Option<String>,
}

impl Pause {
    pub fn in_words(&self) -> String {
        let note = self.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        format!("{self} are paused, by {} at {}{note}", self.by, self.at)
    }

    /// A physical machine has no site.
    pub fn covers(&self, act: Act, site: Option<&SiteName>, group: &GroupName) -> bool {
        self.act == act
            && self.site.as_ref().is_none_or(|own| Some(own) == site)
            && self.group.as_ref().is_none_or(|own| own == group)
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&label(&self.act))?;
        self.group.iter().try_for_each(|group| write!(f, " of {group}"))?;
        self.site.iter().try_for_each(|site| write!(f, " at {site}"))
    }
}

/// One line of the record of what has happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    /// It rises by one with each.
    pub number: u64,
    pub at: Timestamp,
    pub kind: String,
    pub group: Option<GroupName>,
    /// A worker, a request, or a job as `SCHEDD#ID`.
    pub subject: Option<String>,
    /// Who made the change, if a person did.
    pub by: Option<String>,
    pub text: String,
}

/// The answer to "why?".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub lines: Vec<String>,
    /// The values that the lines put in words.
    pub reasons: Vec<Waiting>,
    /// Only where all that it waits for has a known pace.
    pub expected_start: Option<Timestamp>,
}

/// One job, as its schedd and the broker's classes have it.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundJob {
    pub id: JobId,
    pub submitter: Submitter,
    pub state: JobState,
    /// Where it runs, or why it is held.
    pub detail: Option<String>,
    pub class: Option<ClassId>,
}

/// What a pass has decided, or would under another policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Outlook {
    pub groups: Vec<GroupOutlook>,
    pub boots: Vec<Boots>,
    pub steps: Vec<PlannedStep>,
    /// Room that is promised, and will be booted into when it is free.
    pub promised: Vec<Boots>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GroupOutlook {
    pub name: GroupName,
    pub usage: Usage,
    pub entitlement: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Boots {
    #[serde(flatten)]
    pub offer: OfferKey,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlannedStep {
    /// A worker, or a guest's slot.
    pub name: String,
    pub evicts: bool,
    pub jobs: u64,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    pub is_applied: bool,
    /// Groups and sites that the file no longer has, and that still have workers or requests.
    pub removed: Vec<String>,
    pub before: Vec<GroupOutlook>,
    pub after: Outlook,
}
