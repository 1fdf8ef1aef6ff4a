//! What the store holds, and the changes to it.

use std::{collections::BTreeMap, sync::Arc};

use super::*;

/// A change to the store.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Worker(Worker),
    Forget(WorkerName),
    Template(OfferKey, Template),
    Failure(Failure),
    Eviction(Eviction),
    PastUsage(PastUsage),
    /// A worker's last record, and when it went.
    Gone(Worker, Timestamp),
    Request(Box<Filed>),
    Job(Arc<ClusterJob>),
    /// A job's, until it has ended. Empty removes them.
    Uploads(FiledId, Arc<[Upload]>),
    /// A user's.
    Proxy(String, Option<Proxy>),
    Pauses(Vec<Pause>),
    /// To be added to what is there.
    Spent(Account, Spent),
    Entry(Entry),
    /// With the hash of its secret. It does not replace one of that name.
    Token(Token, String),
    Revoke(String),
    /// Drops the records and the usage from before these.
    Prune(Timestamp, Day),
}

/// What the store holds, which is all that a restart needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub workers: Vec<Worker>,
    pub templates: Templates,
    /// The latest ones, oldest first.
    pub failures: Vec<Failure>,
    /// Those that are open or recent, oldest first.
    pub evictions: Vec<Eviction>,
    pub past_usage: PastUsage,
    /// Those that are open or recent.
    pub requests: Vec<Filed>,
    pub jobs: Vec<ClusterJob>,
    /// When each user's expires.
    pub proxies: BTreeMap<String, Timestamp>,
    pub pauses: Vec<Pause>,
    /// Each group's core-hours on each day of the last year.
    pub held: BTreeMap<(GroupName, Day), f64>,
    pub last_entry: u64,
}
