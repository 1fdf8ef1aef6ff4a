//! What goes into the core, and what comes out.

use crate::{model::*, policy::UnixGroups};

/// The text says what failed, on which object.
pub type Reading<T> = Result<T, String>;

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    Store {
        is_up: bool,
    },
    Daemons(Reading<Daemons>),
    Directory(Reading<UnixGroups>),
    Negotiator(Reading<Negotiator>),
    Queue(ScheddName, Reading<Queue>),
    /// Unasked, for the schedd on this host: it has written to its queue, or is being watched from now on.
    Touched(ScheddName, Touch),
    /// `None` if nothing has been submitted since the same was last asked.
    Arrivals(ScheddName, Reading<Option<Vec<JobClass>>>),
    Slots(Reading<Slots>),
    Answers(Reading<Vec<Answer>>),
    /// A worker's usable size, and its ad.
    Learnt(WorkerName, Reading<(Resources, AdText)>),
    Templates(Reading<Templates>),
    Occupied(Reading<Occupied>),
    Runs(Reading<Vec<Run>>),
    Catalog(SiteName, Result<Catalog, SiteError>),
    Site(SiteName, Result<SiteReading, SiteError>),
    Called(WorkerName, Reply),
    Occupants(Reading<Vec<Occupant>>),
    Jobs(ScheddName, Reading<JobReading>),
    ScheddCalled(ScheddName, Reading<()>),
    Cleared(ScheddName, Reading<()>),
    /// `None` if it is not there yet.
    Dataset(DatasetName, Reading<Option<Dataset>>),
    /// How many MiB are free.
    Space(SiteName, Reading<u64>),
    Visited(Login, Reading<Sighting>),
    /// With the shipment's number. `OverQuota` says that the job's inputs are too large.
    Shipped(FiledId, u64, Result<Receipt, SiteError>),
    /// With the id of the reservation that is there now.
    Booked(BookingCall, Reading<Option<String>>),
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
    /// The call never left this process, so it says nothing of the worker.
    Withheld,
}

/// They go through an [`Outbox`](super::Outbox), which has the writes stored first.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    pub actions: Vec<Action>,
    pub notes: Vec<Note>,
    pub measures: Vec<Measure>,
}

/// Something for the metrics alone.
#[derive(Clone, Debug)]
pub enum Measure {
    /// From a server's creation to its guest's start.
    Built(SiteName, std::time::Duration),
    /// From a worker's intent until it was ready.
    Joined(SiteName, std::time::Duration),
    /// Core-seconds that workers held and no job had.
    Idle(SiteName, f64),
}

/// The outer layer gives up on an action after this long, so one that has not landed by then never will.
pub const LONGEST_ACTION: std::time::Duration = minutes(6);

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadDaemons,
    ReadDirectory,
    ReadNegotiator,
    ReadQueue(ScheddName),
    /// The idle jobs of the clusters after this one, which costs far less than the whole queue.
    ReadArrivals(ScheddName, u64),
    ReadSlots,
    Evaluate(Vec<Question>),
    Learn(WorkerName),
    /// From the store, where `updraft check --boot` leaves them.
    ReadTemplates,
    /// Fails unless every one of these schedds answers.
    FindJobs(Vec<ScheddName>, Vec<WorkerName>),
    /// The jobs that have lately ended, and the running ones of each owner with a failure among those.
    ReadRuns(Vec<ScheddName>),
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
    Clear(ScheddName, Vec<Clearance>),
    LookUp(DatasetName),
    ReadSpace(SiteName),
    Visit(Visit),
    Ship(Box<Consignment>),
    Book(BookingCall),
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
    /// Only a new drain can prove a worker empty, so for that the one in force is lifted, if it is named.
    Fence {
        only_if_idle: bool,
        lifts: Option<DrainId>,
    },
    Unfence(DrainId),
    ReadConsole(SiteName, ServerId),
    Delete(SiteName, ServerId),
}

impl Action {
    /// Whether it could do harm coming from a broker that is no longer the leader, or whose records are not stored.
    pub fn needs_lease(&self) -> bool {
        match self {
            Self::Call(_, Call::ReadConsole(..)) | Self::CallSchedd(_, JobCall::Release(_)) => false,
            Self::Reschedule | Self::RemoveAds(_) => false,
            other => !other.is_reading(),
        }
    }

    /// The event that says that it has failed.
    pub fn failed(self, error: SiteError) -> Event {
        let text = error.message.clone();
        match self {
            Self::ReadDaemons => Event::Daemons(Err(text)),
            Self::ReadDirectory => Event::Directory(Err(text)),
            Self::ReadNegotiator => Event::Negotiator(Err(text)),
            Self::ReadQueue(schedd) => Event::Queue(schedd, Err(text)),
            Self::ReadArrivals(schedd, _) => Event::Arrivals(schedd, Err(text)),
            Self::ReadSlots => Event::Slots(Err(text)),
            Self::Evaluate(_) => Event::Answers(Err(text)),
            Self::Learn(worker) => Event::Learnt(worker, Err(text)),
            Self::ReadTemplates => Event::Templates(Err(text)),
            Self::FindJobs(..) => Event::Occupied(Err(text)),
            Self::ReadRuns(_) => Event::Runs(Err(text)),
            Self::ReadCatalog(site) => Event::Catalog(site, Err(error)),
            Self::ReadSite { site, .. } => Event::Site(site, Err(error)),
            Self::Call(worker, Call::Create(_)) => Event::Called(worker, Reply::Created(Err(error))),
            Self::Call(worker, Call::Fence { .. }) => Event::Called(worker, Reply::Fenced(Err(text))),
            Self::Call(worker, Call::Unfence(_)) => Event::Called(worker, Reply::Unfenced(Err(text))),
            Self::Call(worker, Call::ReadConsole(..)) => Event::Called(worker, Reply::Console(Err(error))),
            Self::Call(worker, Call::Delete(..)) => Event::Called(worker, Reply::Deleted(Err(error))),
            Self::ReadOccupants => Event::Occupants(Err(text)),
            Self::ReadJobs(schedd, _) => Event::Jobs(schedd, Err(text)),
            Self::CallSchedd(schedd, _) => Event::ScheddCalled(schedd, Err(text)),
            Self::Clear(schedd, _) => Event::Cleared(schedd, Err(text)),
            Self::LookUp(name) => Event::Dataset(name, Err(text)),
            Self::ReadSpace(site) => Event::Space(site, Err(text)),
            Self::Visit(visit) => Event::Visited(visit.login, Err(text)),
            Self::Ship(it) => Event::Shipped(it.job, it.number, Err(error)),
            Self::Book(call) => Event::Booked(call, Err(text)),
            Self::Close(slot, _) => Event::Closed(slot, Err(text)),
            Self::Kill(slot) => Event::Killed(slot, Err(text)),
            Self::Reschedule => Event::Rescheduled(Err(text)),
            Self::RemoveAds(_) => Event::AdsRemoved(Err(text)),
        }
    }

    pub fn is_reading(&self) -> bool {
        if let Self::Visit(Visit { watches, keep, .. }) = self {
            return watches.is_empty() && keep.is_none();
        }
        !matches!(
            self,
            Self::Call(..)
                | Self::Ship(_)
                | Self::Book(_)
                | Self::CallSchedd(..)
                | Self::Clear(..)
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
