//! A worker as it is stored, and what is learnt from workers.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub name: WorkerName,
    #[serde(flatten)]
    pub offer: OfferKey,
    /// The flavor's size, which is what limits count.
    pub size: Resources,
    pub recipe: RecipeId,
    pub created: Timestamp,
    pub server: Option<ServerId>,
    /// The cloud's id for the create call, for its operators.
    pub request_id: Option<String>,
    pub phase: Phase,
    pub phase_since: Timestamp,
    /// An operator has asked for it to be left alone until then.
    pub kept_until: Option<Timestamp>,
    /// After which the cluster that hosts it ends it.
    pub limit_seconds: Option<u64>,
}

impl Worker {
    pub const DOMAIN: &str = "updraft.internal";
    /// Starts the names of the daemon's workers.
    pub const PREFIX: &str = "updraft";
    /// Starts the names of the workers that `updraft check --boot` makes and removes itself.
    pub const CHECK_PREFIX: &str = "check";

    /// A worker about to be created. Its name is a valid host name.
    pub fn intend(
        prefix: &str,
        random: u64,
        offer: OfferKey,
        size: Resources,
        recipe: RecipeId,
        now: Timestamp,
    ) -> Self {
        let group = offer.group.to_lowercase().replace('_', "-");
        Self {
            name: format!("{prefix}-{group}-{:012x}", random >> 16).into(),
            offer,
            size,
            recipe,
            created: now,
            server: None,
            request_id: None,
            phase: Phase::Intended,
            phase_since: now,
            kept_until: None,
            limit_seconds: None,
        }
    }

    /// The last quarter of a time limit is for its jobs to end in.
    pub fn open_for(limit: std::time::Duration) -> std::time::Duration {
        limit / 4 * 3
    }

    pub fn is_near_its_limit(&self, now: Timestamp) -> bool {
        self.limit_seconds.is_some_and(|limit| now - self.created >= Self::open_for(seconds(limit)))
    }

    pub fn is_kept(&self, now: Timestamp) -> bool {
        self.kept_until > Some(now)
    }

    pub fn is_stray(&self) -> bool {
        &*self.offer.group == Mark::STRAY
    }

    pub fn is_check(&self) -> bool {
        self.name.starts_with(Self::CHECK_PREFIX)
    }

    pub fn charge(&self) -> Usage {
        Usage::of_worker(self.size)
    }

    /// The `Machine` of its ads. It is a label only, and never needs to resolve.
    pub fn machine(name: &WorkerName) -> String {
        format!("{name}.{}", Self::DOMAIN)
    }

    /// Its partitionable slot. Tools take a name with an `@` as it is, and would look a bare one up in the DNS.
    pub fn slot(name: &WorkerName) -> String {
        format!("slot1@{}", Self::machine(name))
    }

    /// The worker that a `Machine`, or a slot's name, stands for.
    pub fn name_in(slot: &str) -> Option<WorkerName> {
        Some(slot.rsplit('@').next()?.strip_suffix(Self::DOMAIN)?.strip_suffix('.')?.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "state", content = "cause", rename_all = "snake_case")]
pub enum Phase {
    /// Recorded, and the create may or may not have reached the cloud.
    Intended,
    Booting,
    Ready,
    /// Closed to new jobs, or about to be.
    Fenced(Departure),
    Deleting(Departure),
}

impl Phase {
    pub const LABELS: [&str; 5] = ["intended", "booting", "ready", "fenced", "deleting"];

    pub fn label(self) -> &'static str {
        Self::LABELS[match self {
            Self::Intended => 0,
            Self::Booting => 1,
            Self::Ready => 2,
            Self::Fenced(_) => 3,
            Self::Deleting(_) => 4,
        }]
    }

    pub fn is_arriving(self) -> bool {
        matches!(self, Self::Intended | Self::Booting)
    }

    pub fn departure(self) -> Option<Departure> {
        match self {
            Self::Fenced(cause) | Self::Deleting(cause) => Some(cause),
            Self::Intended | Self::Booting | Self::Ready => None,
        }
    }
}

/// Its label, and the cause if it is going.
impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())?;
        self.departure().iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

/// Why a worker goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Idle,
    OnlyGuests,
    MakingRoom,
    Preempted,
    Drained,
    Deleted,
    Lifetime,
    TimeLimit,
    Outdated,
    Refused,
    NeverAppeared,
    NeverJoined,
    NeverReady,
    Error,
    PoweredOff,
    Lost,
    Vanished,
    Duplicate,
    BlackHole,
    Stray,
    Restarted,
}

impl Departure {
    pub const ALL: [Self; 21] = [
        Self::Idle,
        Self::OnlyGuests,
        Self::MakingRoom,
        Self::Preempted,
        Self::Drained,
        Self::Deleted,
        Self::Lifetime,
        Self::TimeLimit,
        Self::Outdated,
        Self::Refused,
        Self::NeverAppeared,
        Self::NeverJoined,
        Self::NeverReady,
        Self::Error,
        Self::PoweredOff,
        Self::Lost,
        Self::Vanished,
        Self::Duplicate,
        Self::BlackHole,
        Self::Stray,
        Self::Restarted,
    ];

    pub fn is_failure(self) -> bool {
        !matches!(
            self,
            Self::Idle
                | Self::OnlyGuests
                | Self::MakingRoom
                | Self::Preempted
                | Self::Drained
                | Self::Deleted
                | Self::Lifetime
                | Self::TimeLimit
                | Self::Outdated
        )
    }

    /// Whether new demand takes the worker back.
    pub fn is_revocable(self) -> bool {
        matches!(self, Self::Idle | Self::OnlyGuests)
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "idle past its grace",
            Self::OnlyGuests => "ran only guests' jobs past its grace",
            Self::MakingRoom => "making room for a better claim",
            Self::Preempted => "its jobs are evicted for a better claim",
            Self::Drained => "drained on request",
            Self::Deleted => "deleted on request",
            Self::Lifetime => "reached max_lifetime",
            Self::TimeLimit => "its batch job nears the cluster's time limit",
            Self::Outdated => "built from an earlier configuration",
            Self::Refused => "could not be created",
            Self::NeverAppeared => "its create got no answer and no server appeared",
            Self::NeverJoined => "did not join the pool within join_timeout",
            Self::NeverReady => "its ready_check did not pass within join_timeout",
            Self::Error => "its server went to ERROR",
            Self::PoweredOff => "powered off",
            Self::Lost => "left the pool and did not come back",
            Self::Vanished => "its server was deleted by someone else",
            Self::Duplicate => "one create made two servers",
            Self::BlackHole => "quarantined: jobs that run well elsewhere fail on it at once",
            Self::Stray => "its server has this broker's tag, but is none of its workers",
            Self::Restarted => "it took a job while it was being deleted",
        })
    }
}

/// What is known about a worker that failed, kept after it is gone. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub at: Timestamp,
    pub worker: WorkerName,
    #[serde(flatten)]
    pub offer: OfferKey,
    pub cause: Departure,
    pub fault: Option<String>,
    pub request_id: Option<String>,
    pub console: Option<String>,
}

impl Failure {
    /// How many of the latest are kept at hand for `updraft status`.
    pub const RECENT: usize = 20;
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        self.fault.iter().try_for_each(|fault| write!(f, ": {}", fault.trim()))?;
        self.request_id.iter().try_for_each(|id| write!(f, " ({id})"))
    }
}

/// An empty slot of an offer, as a real worker advertised it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Template {
    pub recipe: RecipeId,
    /// The flavor's size at the time.
    pub size: Resources,
    pub usable: Resources,
    pub ad: AdText,
    pub learnt: Timestamp,
}

pub type Templates = BTreeMap<OfferKey, Template>;
