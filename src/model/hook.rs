//! The permission hook, as the pool shows it.

use std::{collections::BTreeMap, fmt};

use super::GroupName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Machines advertise their group, and nothing else changes.
    Audit,
    /// Jobs get their group, and none is refused.
    Stamp,
    Enforce,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Audit => "audit",
            Self::Stamp => "stamp",
            Self::Enforce => "enforce",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum HookState {
    #[default]
    Missing,
    /// Later configuration takes the hook out of this setting.
    Overridden(&'static str),
    Installed {
        stamps: bool,
        /// Its rules are the ones that this policy gives.
        is_current: bool,
        /// The digest of the roster that its map was made from.
        map: String,
    },
}

impl HookState {
    pub fn stamps(&self) -> bool {
        matches!(self, Self::Installed { stamps: true, .. })
    }

    /// What is wrong with it, given the digest that its map should have: a label, and words that
    /// follow the schedd's name.
    pub fn fault(&self, digest: &str) -> Option<(&'static str, String)> {
        Some(match self {
            Self::Missing => ("no_hook", "does not have the hook; run `updraft hook install` there".into()),
            Self::Overridden(knob) => ("no_hook", format!("has a later setting of {knob} that leaves the hook out")),
            Self::Installed { is_current: false, .. } => {
                ("outdated_hook", "has the hook of another configuration; run `updraft hook sync` there".into())
            }
            Self::Installed { stamps: true, map, .. } if map != digest => {
                ("stale_map", "has a stale map of users and groups; run `updraft hook sync` there".into())
            }
            Self::Installed { .. } => return None,
        })
    }
}

/// Whose a job is, and what it says about its group. Only literal text counts, since a user can
/// make an expression change.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Submitter {
    pub owner: String,
    /// In lower case.
    pub domain: String,
    /// The job's `accounting_group`.
    pub asked: Option<String>,
    /// The name that the negotiator charges, `GROUP.USER`.
    pub accounting: Option<String>,
    pub stamp: Option<Stamp>,
}

/// What the hook writes on a job. Both parts are empty for a job that may use no group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub group: String,
    /// The groups whose machines it may use, with commas between them.
    pub allowed: String,
}

impl Stamp {
    pub fn allows(&self, group: &str) -> bool {
        self.allowed.split(',').any(|allowed| allowed == group)
    }
}

/// Jobs of one schedd that are alike to the hook.
#[derive(Clone, Debug, PartialEq)]
pub struct StampedJobs {
    pub submitter: Submitter,
    pub count: u64,
    pub first_job: String,
    /// They are idle or held, and will need a machine.
    pub are_waiting: bool,
    /// The machine that they run on, in lower case.
    pub host: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineHook {
    /// The group that it advertises.
    pub group: Option<GroupName>,
    /// The `START` of each of its slots admits only the jobs that may use this group's machines.
    pub enforced: Option<GroupName>,
    /// It is a broker's, and not a physical machine.
    pub is_worker: bool,
}

/// By host name, in lower case.
pub type MachineHooks = BTreeMap<String, MachineHook>;
