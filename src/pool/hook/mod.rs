//! The permission hook: HTCondor configuration under which a job runs only where its group may.
//!
//! A schedd stamps each job with the groups whose machines it may use, and no user can change the
//! stamp. A machine's `START` checks it. Neither needs this program to be running.

mod files;
mod host;
mod jobs;
mod machine;
mod schedd;

pub use files::{Change, File, Role, last_members, render};
pub use host::Host;
pub use jobs::Restamped;
pub(super) use jobs::{SUBMITTER, submitter};
pub(super) use machine::WORKER_PERMISSION;
pub(super) use schedd::{ADVERTISED, LEASE, state};

/// The domain of workers' identities. No rule that a site has for its own users covers it.
pub(super) const WORKER_DOMAIN: &str = "workers.updraft";
