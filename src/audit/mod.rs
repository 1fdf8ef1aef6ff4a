//! Compares a pool with the policy, and says where they differ. It does no I/O.

mod hosts;
mod jobs;

use std::fmt;

use serde::Serialize;

use crate::{
    model::{MachineHooks, Stage},
    policy::{Coverage, Policy, Roster},
};

pub use self::jobs::shut_out;

pub const CLOSED_COLLECTOR: &str = "it does not admit workers; run `updraft hook install` on its host";
/// A line names this many, and JSON all.
const MOST_NAMES: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The pool does not do what the policy says. Anything else is only worth knowing.
    pub is_gap: bool,
    pub kind: &'static str,
    pub text: String,
    /// The hosts that it is about, or the first job of each kind.
    pub names: Vec<String>,
}

impl Finding {
    pub fn gap(kind: &'static str, text: impl ToString) -> Self {
        Self { is_gap: true, kind, text: text.to_string(), names: Vec::new() }
    }

    pub fn note(kind: &'static str, text: impl ToString) -> Self {
        Self { is_gap: false, ..Self::gap(kind, text) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, hidden) = self.names.split_at(self.names.len().min(MOST_NAMES));
        let mut line = self.text.clone();
        line.extend((!shown.is_empty()).then(|| format!(": {}", shown.join(", "))));
        line.extend((!hidden.is_empty()).then(|| format!(" and {} more", hidden.len())));
        // Some of it is users' text, and this goes to a terminal.
        write!(f, "{:6}{}", if self.is_gap { "GAP" } else { "note" }, line.replace(char::is_control, "?"))
    }
}

pub struct Audit<'a> {
    policy: &'a Policy,
    roster: &'a Roster,
    pub coverage: Coverage,
    machines: &'a MachineHooks,
}

impl<'a> Audit<'a> {
    pub fn new(policy: &'a Policy, roster: &'a Roster, machines: &'a MachineHooks) -> Self {
        Self { policy, roster, coverage: Coverage::new(policy), machines }
    }

    fn enforces(&self) -> bool {
        self.policy.hook.stage == Stage::Enforce
    }
}
