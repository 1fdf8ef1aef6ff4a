//! What is read from the HTCondor pool, and what is asked of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    AdText, ClassId, GroupName, HookState, JobData, KindId, OfferKey, Producers, RecipeId, Resources, ScheddName,
    Submitter, Timestamp, WorkerName,
};

/// The pool's daemons, as the collector lists them.
#[derive(Clone, Debug, Default)]
pub struct Daemons {
    pub schedds: BTreeMap<ScheddName, ScheddAd>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScheddAd {
    pub host: String,
    /// Its `MAX_JOBS_RUNNING`.
    pub max_running: u64,
    pub hook: HookState,
}

/// The negotiator's settings that hold jobs back. Names are in lower case, as it ignores case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Negotiator {
    /// From the start of one cycle to the start of the next, at most.
    pub cycle: Option<Duration>,
    pub limits: BTreeMap<String, f64>,
    /// For limits named `SET.something`, by set; the key `""` covers all others.
    pub default_limits: BTreeMap<String, f64>,
    /// Accounting groups that cannot pass a fixed number of CPUs.
    pub quotas: BTreeMap<String, u64>,
}

impl Negotiator {
    pub fn limit(&self, name: &str) -> Option<f64> {
        let set = name.split_once('.').map_or("", |(set, _)| set);
        self.limits.get(name).or(self.default_limits.get(set)).or(self.default_limits.get("")).copied()
    }
}

/// What a schedd has written to its queue. Each may come with those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    Other,
    Ended,
    /// A job is idle or held, and was not before.
    Queued,
}

/// One schedd's jobs.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub classes: Vec<JobClass>,
    /// The last cluster that has an idle job.
    pub newest: u64,
    pub running: Vec<RunningJobs>,
    pub held: Vec<(Submitter, u64)>,
    pub producers: Producers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobClass {
    pub id: ClassId,
    pub submitter: Submitter,
    pub idle: u64,
    /// Jobs that a factory would add as soon as these start.
    pub unmaterialized: u64,
    pub first_job: String,
    /// Its jobs' own `priority`.
    pub priority: i64,
    /// `None` if the requests are not numbers until a machine is chosen.
    pub shape: Option<Resources>,
    /// The name of the universe, if it is one whose jobs never match a worker.
    pub foreign_universe: Option<String>,
    pub draws: Draws,
    pub data: Option<JobData>,
    pub ad: AdText,
}

impl JobClass {
    pub fn first_cluster(&self) -> Option<u64> {
        self.first_job.split('.').next()?.parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunningJobs {
    pub count: u64,
    pub cpus_each: u64,
    pub draws: Draws,
}

/// What one job counts against at the negotiator, in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draws {
    pub limits: Vec<(String, f64)>,
    /// `GROUP.USER`, where the group may have dots of its own.
    pub accounting: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Slots {
    pub workers: BTreeMap<WorkerName, WorkerSlot>,
    /// Free room on machines that are not this broker's, by slot name.
    pub machines: BTreeMap<String, MachineSlot>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerSlot {
    pub free: Resources,
    pub jobs: u64,
    /// How many of the jobs are other groups'.
    pub guests: u64,
    /// Its `ready_check` passes.
    pub ready: bool,
    pub drain: Option<Drain>,
    /// How many jobs have come and gone since its startd began.
    pub ended: u64,
    /// When the collector got this ad, by its own clock.
    pub sent: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drain {
    pub id: DrainId,
    /// And not an admin's own `condor_drain`.
    pub is_ours: bool,
}

/// A startd numbers its drains. A cancel names one, so if it lands late it cannot lift a later fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct MachineSlot {
    pub kind: KindId,
    pub free: Resources,
    /// A static slot takes one job, however small.
    pub partitionable: bool,
    /// Set if its guests make way: its group, and its room when empty.
    pub owner: Option<(GroupName, Resources)>,
}

/// An empty slot to evaluate jobs against.
#[derive(Clone, Debug, PartialEq)]
pub enum SlotKind {
    /// `seen` is a real worker's ad, the closest to this offer that is known.
    Worker { offer: OfferKey, recipe: RecipeId, size: Resources, seen: Option<AdText> },
    /// The name of a slot of this kind.
    Machine(String),
}

/// Would each of these classes run on this kind of slot?
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub kind: KindId,
    pub slot: SlotKind,
    pub classes: Vec<(ClassId, AdText)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub kind: KindId,
    pub matches: BTreeMap<ClassId, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceOutcome {
    /// Closed, with no job on it: the startd itself said so.
    Empty,
    /// Closed, and jobs are finishing.
    Draining,
    /// A job got there first, and the worker is still open.
    Refused,
}

/// One job's stay on one machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// The same for jobs that should fare alike: one user's, of one program, submitted in the same hour.
    pub batch: u64,
    pub host: String,
    pub started: Timestamp,
    pub took: Duration,
    pub end: RunEnd,
}

impl Run {
    /// How far back a reading of runs goes.
    pub const RECENT: Duration = super::minutes(10);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEnd {
    NotYet,
    Success,
    /// With an exit code or a signal, or held as it could not be run.
    Failure,
}

/// The workers on which some schedd has a job.
pub type Occupied = BTreeSet<WorkerName>;
