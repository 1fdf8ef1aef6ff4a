//! What goes into the core, and what comes out.

use crate::{model::*, policy::UnixGroups};

/// The text says what failed, on which object.
pub type Reading<T> = Result<T, String>;

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    Daemons(Reading<Daemons>),
    Directory(Reading<UnixGroups>),
    Negotiator(Reading<Negotiator>),
    Queue(ScheddName, Reading<Queue>),
    Slots(Reading<Slots>),
    Answers(Reading<Vec<Answer>>),
    /// A worker's usable size, and its ad.
    Learnt(WorkerName, Reading<(Resources, AdText)>),
    Templates(Reading<Templates>),
    Occupied(Reading<Occupied>),
    Catalog(SiteName, Result<Catalog, SiteError>),
    Site(SiteName, Result<SiteReading, SiteError>),
    Called(WorkerName, Reply),
    Occupants(Reading<Vec<Occupant>>),
    Jobs(ScheddName, Reading<JobReading>),
    ScheddCalled(ScheddName, Reading<()>),
    Closed(String, Reading<()>),
    Killed(String, Reading<()>),
    Rescheduled(Reading<()>),
    AdsRemoved(Reading<()>),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Created(Result<Created, SiteError>),
    Fenced(Reading<FenceOutcome>),
    Unfenced(Reading<()>),
    Console(Result<String, SiteError>),
    Deleted(Result<(), SiteError>),
}

/// The writes are stored first. If that fails, no create may be sent and no job evicted.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    pub actions: Vec<Action>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadDaemons,
    ReadDirectory,
    ReadNegotiator,
    ReadQueue(ScheddName),
    ReadSlots,
    Evaluate(Vec<Question>),
    Learn(WorkerName),
    /// From the store, where `updraft check --boot` leaves them.
    ReadTemplates,
    /// Fails unless every one of these schedds answers.
    FindJobs(Vec<ScheddName>, Vec<WorkerName>),
    ReadCatalog(SiteName),
    /// Each of `known` that is not listed is asked for by its id.
    ReadSite {
        site: SiteName,
        known: Vec<ServerId>,
        with_quota: bool,
    },
    Call(WorkerName, Call),
    ReadOccupants,
    ReadJobs(ScheddName, JobQuery),
    /// A schedd has at most one under way.
    CallSchedd(ScheddName, JobCall),
    /// Closes a slot's machine to guests until then.
    Close(String, Timestamp),
    /// Ends a slot's job at once, through its startd.
    Kill(String),
    Reschedule,
    RemoveAds(Vec<WorkerName>),
}

/// Something done to one worker. A worker has at most one under way.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Create(Box<Launch>),
    Fence { only_if_idle: bool },
    Unfence,
    ReadConsole(SiteName, ServerId),
    Delete(SiteName, ServerId),
}

impl Action {
    pub fn is_reading(&self) -> bool {
        !matches!(
            self,
            Self::Call(..)
                | Self::CallSchedd(..)
                | Self::Close(..)
                | Self::Kill(_)
                | Self::Reschedule
                | Self::RemoveAds(_)
        )
    }
}

/// Something for the log and the counters.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// The text says what the worker is for.
    Booting(Worker, String),
    Adopted(Worker),
    Moved(Worker),
    Gone(Worker),
    Failed(Failure),
    /// With no claimant, the worker is over a limit.
    Taking(Worker, Option<Claimant>),
    /// It is new, or its state is.
    Eviction(Eviction),
    Overdue(JobId, String),
    /// Something that a person has done, or that has happened to their request.
    Change {
        kind: &'static str,
        group: Option<GroupName>,
        subject: Option<String>,
        by: Option<String>,
        text: String,
    },
    Waiting(Waiting),
    Trouble {
        with: String,
        error: String,
    },
    Recovered(String),
}
