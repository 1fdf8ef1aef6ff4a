//! Requests that people file for capacity.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ask {
    /// `memory_per_cpu` is in MiB, of the flavor's own size.
    Cpus {
        cpus: u64,
        memory_per_cpu: u64,
    },
    Workers {
        flavor: FlavorName,
        count: u64,
    },
    /// A job's, on clusters.
    Tasks {
        shape: Resources,
        count: u64,
    },
}

impl Ask {
    /// In CPUs, workers or tasks.
    pub fn units(&self) -> u64 {
        match *self {
            Self::Cpus { cpus, .. } => cpus,
            Self::Workers { count, .. } | Self::Tasks { count, .. } => count,
        }
    }

    /// How many units one such worker gives.
    pub fn met_by(&self, offer: &OfferKey, charge: Usage) -> u64 {
        match self {
            Self::Tasks { shape, .. } => u64::from(offer.is_for_tasks() && charge == Usage::of_task(*shape)),
            _ if offer.is_for_tasks() => 0,
            Self::Cpus { memory_per_cpu, .. } => {
                charge.cpus.min(charge.memory.checked_div(*memory_per_cpu).unwrap_or(u64::MAX))
            }
            Self::Workers { flavor, .. } => u64::from(*flavor == offer.flavor),
        }
    }

    pub fn amount(&self, units: u64) -> String {
        match self {
            Self::Cpus { .. } => Dimension::Cpus.amount(units),
            Self::Workers { .. } => Dimension::Workers.amount(units),
            Self::Tasks { .. } => counted(units, "task"),
        }
    }

    /// Of each task, if it is a job's.
    pub fn task_shape(&self) -> Option<Resources> {
        if let Self::Tasks { shape, .. } = *self { Some(shape) } else { None }
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.amount(self.units()))?;
        match self {
            Self::Cpus { memory_per_cpu: 0, .. } => Ok(()),
            Self::Cpus { memory_per_cpu, .. } => write!(f, " with {} each", MiB(*memory_per_cpu)),
            Self::Workers { flavor, .. } => write!(f, " of {flavor}"),
            Self::Tasks { shape, .. } => write!(f, " with {shape}"),
        }
    }
}

/// What its author says of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Filing {
    pub group: GroupName,
    pub ask: Ask,
    /// Within its group, against other requests and the jobs' own `priority`.
    pub priority: i32,
    /// Counted from when its first worker is ready, or all if it needs them together.
    pub seconds: u64,
    pub key: Option<String>,
    /// It waits until each of these has ended.
    pub after: Vec<Dependency>,
    pub spread: Spread,
    /// Makes it a reservation, whose `seconds` count from then.
    pub start: Option<Timestamp>,
    /// Makes that the clusters' own reservation, of so many CPUs on each.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub parts: BTreeMap<SiteName, u64>,
    #[serde(flatten)]
    pub needs: Needs,
}

/// Whether a request takes its workers as they come, or all of them or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Spread {
    #[default]
    Gradual,
    Together,
    OneSite,
}

/// How requests that need all their workers together take turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum QueueOrder {
    /// By age, and none passes one that is blocked
    Fcfs,
    /// By age, and one passes if it cannot delay the first that is blocked
    Easy,
    /// As `easy`, but the least expected work first, until one has waited for two days
    #[default]
    Smallest,
}

impl Filing {
    pub fn new(group: GroupName, ask: Ask, duration: Duration) -> Self {
        let (priority, key, after, spread, start, parts, needs) = Default::default();
        Self { group, ask, priority, seconds: duration.as_secs(), key, after, spread, start, parts, needs }
    }
}

impl fmt::Display for Filing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ask.fmt(f)?;
        match self.spread {
            Spread::Gradual => {}
            Spread::Together => f.write_str(" together")?,
            Spread::OneSite => f.write_str(" on one site")?,
        }
        for (place, (site, cpus)) in self.parts.iter().enumerate() {
            write!(f, "{} {cpus} at {site}", if place == 0 { ":" } else { "," })?;
        }
        self.start.iter().try_for_each(|start| write!(f, " from {start}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dependency {
    pub id: FiledId,
    /// Otherwise any end will do.
    pub needs_success: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Filed {
    pub id: FiledId,
    #[serde(flatten)]
    pub filing: Filing,
    /// Added to its `seconds` since.
    pub extra_seconds: u64,
    pub by: String,
    pub filed: Timestamp,
    /// When the last of its dependencies was met, if it is.
    pub queued: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub end: Option<End>,
    /// What its workers would be charged on an empty cloud.
    pub size: Usage,
    /// Of one that is on one site, once it has been given one. Its output has space there.
    pub site: Option<SiteName>,
    pub run_up: RunUpBasis,
    #[schema(value_type = BTreeMap<String, Booking>)]
    pub bookings: BTreeMap<SiteName, Booking>,
}

/// What a reservation's confirmation has counted on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunUpBasis {
    /// How long before its start its workers boot, at the least.
    pub boot_seconds: u64,
    /// Of the reservations that draw on the eviction budget at about the same time.
    pub cpus_ahead: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct End {
    pub at: Timestamp,
    /// Who cancelled it, if somebody did.
    pub by: Option<String>,
    /// The request whose failure cancelled it, if one did.
    pub failed_dependency: Option<FiledId>,
    /// What went wrong with a job, or with a reservation on clusters.
    pub failure: Option<String>,
}

impl End {
    pub fn at(at: Timestamp) -> Self {
        Self { at, by: None, failed_dependency: None, failure: None }
    }

    pub fn is_cancellation(&self) -> bool {
        self.by.is_some() || self.failed_dependency.is_some()
    }
}

impl Filed {
    /// How long one that has ended can still be shown, and its key still be repeated.
    pub const MEMORY: Duration = days(7);
    pub const PREFIX: &str = "r-";

    pub fn duration(&self) -> Duration {
        seconds(self.filing.seconds + self.extra_seconds)
    }

    pub fn is_job(&self) -> bool {
        self.filing.ask.task_shape().is_some()
    }

    /// Every cluster has granted its part.
    pub fn is_booked(&self) -> bool {
        self.end.is_none() && !self.bookings.is_empty() && self.bookings.values().all(|booking| booking.id.is_some())
    }

    /// It has had workers and its time has run out, or all its tasks have succeeded.
    pub fn has_succeeded(&self) -> bool {
        let end = self.end.as_ref().filter(|end| self.started.is_some() && !end.is_cancellation());
        end.is_some_and(|end| end.failure.is_none() && (self.is_job() || self.until().is_some_and(|it| it <= end.at)))
    }

    pub fn until(&self) -> Option<Timestamp> {
        self.filing.start.or(self.started.filter(|_| !self.is_job())).map(|start| start + self.duration())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    /// A confirmed reservation that has no worker yet, before its start.
    Reserved,
    Waiting,
    Filling,
    Filled,
    Expired,
    /// A job whose tasks have all succeeded.
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RequestStatus {
    #[serde(flatten)]
    pub request: Filed,
    pub state: RequestState,
    /// How much of it has ready workers, in the units of its `ask`.
    pub ready: u64,
    pub until: Option<Timestamp>,
    pub workers: Vec<WorkerName>,
    /// Why the rest has none.
    pub waiting: Vec<Waiting>,
}
