//! What is read from a site, and what is asked of it.

use std::{collections::BTreeMap, time::Duration};

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::{FlavorName, OfferKey, RecipeId, Resources, ServerId, SiteName, Timestamp, Usage, Worker, WorkerName};

/// The things that the configuration names, as the site knows them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub flavors: BTreeMap<FlavorName, Resources>,
    /// Image ids by configured name.
    pub images: BTreeMap<String, String>,
    /// Why any name is missing from the two above.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct SiteReading {
    /// This broker's servers. Absence from the list proves nothing.
    pub servers: Vec<Server>,
    /// Servers that the site itself said do not exist.
    pub gone: Vec<ServerId>,
    /// Read before the servers, when asked for.
    pub quota: Option<Quota>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub id: ServerId,
    pub state: ServerState,
    pub fault: Option<String>,
    /// Its guest has never been started, and so has no job.
    pub is_unborn: bool,
    /// From its creation to its guest's start, by the site's own clock.
    pub built_in: Option<Duration>,
    /// It failed because the cloud had no host for it.
    pub is_homeless: bool,
    /// Missing when the cloud can say no more than that the server exists.
    pub mark: Option<Mark>,
}

/// What a server carries from its creation, which is enough to adopt it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub name: WorkerName,
    pub offer: OfferKey,
    pub recipe: RecipeId,
    pub size: Resources,
    pub created: Timestamp,
}

impl Mark {
    /// Stands for the group of a server that has our tag and no readable mark. No group can have this name.
    pub const STRAY: &str = "(stray)";

    pub fn of_stray(name: WorkerName, site: SiteName, size: Resources, created: Timestamp) -> Self {
        let offer = OfferKey { group: Self::STRAY.into(), site, flavor: Self::STRAY.into() };
        Self { name, offer, recipe: "".into(), size, created }
    }

    pub fn of(worker: &Worker) -> Self {
        let Worker { name, offer, recipe, size, created, .. } = worker.clone();
        Self { name, offer, recipe, size, created }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerState {
    Building,
    Running,
    Off,
    Failed,
    /// Never a reason to delete.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub limit: Usage,
    /// By every server in the project, ours or not.
    pub used: Usage,
}

impl Quota {
    /// Of a site that has none.
    pub const NONE: Self = Self { limit: Usage::UNLIMITED, used: Usage::NONE };
}

/// A worker to create.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub worker: Worker,
    /// At first the worker takes only jobs of at least this size, the ones that it was booted for.
    pub first_call: Resources,
    pub first_call_for: Duration,
    /// It is booted for a filed request, and may be idle for all of that.
    pub is_held: bool,
}

impl Launch {
    pub fn for_check(worker: Worker) -> Self {
        Self { worker, first_call: Resources::default(), first_call_for: Duration::ZERO, is_held: false }
    }
}

/// What makes a new server a worker. It holds the worker's token.
#[derive(Debug)]
pub enum BootData {
    Script(SecretString),
    /// A whole configuration directory, and the uid and gid that the daemons will act as.
    Files {
        files: Vec<WorkerFile>,
        owner: Option<(u32, u32)>,
    },
}

#[derive(Debug)]
pub struct WorkerFile {
    /// Relative to HTCondor's configuration directory.
    pub path: String,
    pub mode: u32,
    pub text: SecretString,
}

#[derive(Clone, Debug)]
pub struct Created {
    pub server: ServerId,
    pub request_id: Option<String>,
}

/// A failed call to a site. The message holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SiteError {
    pub kind: SiteErrorKind,
    pub message: String,
    pub request_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteErrorKind {
    /// Certainly not carried out.
    Refused,
    /// Not carried out, as some quota of the project is used up.
    OverQuota,
    /// Not carried out, and the site wants silence for this long.
    SlowDown(Duration),
    /// It may or may not have been carried out.
    Unknown,
}

impl SiteError {
    pub fn new(kind: SiteErrorKind, message: impl std::fmt::Display) -> Self {
        Self { kind, message: format!("{message:#}"), request_id: None }
    }

    pub fn refused(message: impl std::fmt::Display) -> Self {
        Self::new(SiteErrorKind::Refused, message)
    }

    pub fn unknown(message: impl std::fmt::Display) -> Self {
        Self::new(SiteErrorKind::Unknown, message)
    }
}
