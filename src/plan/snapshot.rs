//! What the planner is given. It uses the snapshot up as it places demand.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Advice, Claim, Favour, Head, Ledger, Toll};
use crate::model::*;

#[derive(Clone, Debug, Default)]
pub struct Snapshot<'a> {
    pub requests: Vec<Request<'a>>,
    pub rooms: Vec<Room>,
    pub offers: BTreeMap<GroupName, Vec<Offer>>,
    pub gates: Vec<Gate>,
    pub ledger: Ledger,
    pub old_claims: Vec<Claim>,
    pub old_holdings: BTreeMap<RequestId, Vec<WorkerName>>,
    pub old_heads: Vec<Head>,
    pub under_way: BTreeSet<RequestId>,
    pub let_go: BTreeSet<RequestId>,
    pub past_usage: BTreeMap<GroupName, f64>,
    /// How many spare workers the budget on removals lets go. `None` is all.
    pub removals_left: Option<u64>,
}

impl Snapshot<'_> {
    /// If `preemption = "report"` spares any workers or guests: the snapshot without that, and their names.
    pub(super) fn without_reporting(&self) -> (Option<Self>, BTreeSet<String>) {
        let is_spared = |room: &Room| {
            let mut guests = room.host.iter().flat_map(|host| &host.guests).flatten();
            room.worker.as_ref().is_some_and(|worker| worker.is_only_reported)
                || guests.any(|guest| guest.is_only_reported)
        };
        let (mut copy, mut names) = (self.rooms.iter().any(is_spared).then(|| self.clone()), BTreeSet::new());
        for room in copy.iter_mut().flat_map(|copy| &mut copy.rooms) {
            let workers = room.worker.iter_mut().map(|worker| (&*worker.name, &mut worker.is_only_reported));
            let guests = room.host.iter_mut().flat_map(|host| &mut host.guests).flatten();
            for (name, is_spared) in workers.chain(guests.map(|guest| (&*guest.slot, &mut guest.is_only_reported))) {
                names.extend(std::mem::take(is_spared).then(|| name.to_owned()));
            }
        }
        (copy, names)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestId {
    Class(ClassId),
    Filed(FiledId),
    /// A group's `min_workers`.
    Floor(GroupName),
    /// One worker of a changed recipe.
    Canary(GroupName, SiteName),
}

/// HTCondor's verdict on a class for each kind of slot.
pub type Matches = BTreeMap<KindId, bool>;

/// An entry in a group's queue.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub id: RequestId,
    pub group: GroupName,
    /// Empty for a request that does not count jobs.
    pub shape: Resources,
    /// A filed request's, whose units it counts.
    pub ask: Option<&'a Ask>,
    pub count: u64,
    /// How many will start, as other jobs end, before a new worker could join.
    pub starting: u64,
    /// Within its group the highest goes first, and of equals the least `age`.
    pub priority: i64,
    pub age: (Timestamp, usize),
    pub matches: &'a Matches,
    /// Set when it may keep the room that exists but must boot nothing.
    pub no_boot: Option<Reason>,
    /// A filed request's.
    pub terms: Option<Arc<Terms>>,
    /// `None` is every site.
    pub reach: Option<Arc<Reach>>,
    /// The space that each job, or the whole of a filed request, has yet to be given, in MiB.
    pub output: u64,
    /// What the scripts say of its place in the queue, and of its offers.
    pub favour: Favour,
    pub advice: Option<Arc<Advice>>,
}

/// The sites that work may use, each with how much longer its data takes to read there than at the best.
pub type Reach = BTreeMap<SiteName, Duration>;

#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub spread: Spread,
    pub size: Usage,
    pub lasts: Duration,
    pub expected: Duration,
    /// Once its time runs.
    pub until: Option<Timestamp>,
    pub run_up: Option<RunUp>,
}

impl Terms {
    /// If it had its workers now.
    pub fn end(&self, now: Timestamp) -> Timestamp {
        self.until.unwrap_or(now + self.lasts)
    }
}

/// A reservation's, from when its room is fenced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunUp {
    pub evicts_from: Timestamp,
    pub boots_from: Timestamp,
    pub start: Timestamp,
}

/// How firmly a request holds a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Reserved,
    /// It goes only to a claim that could evict.
    Together,
    #[default]
    Loose,
}

impl<'a> Request<'a> {
    pub fn for_workers(id: RequestId, group: GroupName, count: u64) -> Self {
        static ANYWHERE: Matches = Matches::new();
        Self {
            id,
            group,
            shape: Resources::default(),
            ask: None,
            count,
            starting: 0,
            priority: 0,
            age: Default::default(),
            matches: &ANYWHERE,
            no_boot: None,
            terms: None,
            reach: None,
            output: 0,
            favour: Favour::default(),
            advice: None,
        }
    }

    pub fn run_up(&self) -> Option<RunUp> {
        self.terms.as_ref()?.run_up
    }

    pub fn hold(&self) -> Hold {
        match &self.terms {
            Some(terms) if terms.run_up.is_some() => Hold::Reserved,
            Some(terms) if terms.spread != Spread::Gradual => Hold::Together,
            _ => Hold::Loose,
        }
    }

    /// Whether such a worker gives a reservation as much for its size as the calendar has counted on.
    pub fn is_as_booked(&self, offer: &OfferKey, charge: Usage) -> bool {
        let Some((terms, ask @ Ask::Cpus { .. })) = self.terms.as_ref().zip(self.ask) else { return true };
        self.met_by(offer, charge) * terms.size.cpus >= charge.cpus * ask.units() && charge.gpus <= terms.size.gpus
    }

    pub fn may_use(&self, site: &SiteName) -> bool {
        self.reach.as_ref().is_none_or(|reach| reach.contains_key(site))
    }

    pub fn transfer_time(&self, site: &SiteName) -> Duration {
        self.reach.as_ref().and_then(|reach| reach.get(site)).copied().unwrap_or_default()
    }

    /// The favour of an offer, or the script that bars it.
    pub fn advice_on(&self, offer: &Offer) -> Result<Favour, &str> {
        match self.advice.as_ref().and_then(|advice| advice.get(&offer.key)) {
            Some(Err(script)) => Err(script),
            Some(&Ok(favour)) => Ok(favour),
            None => Ok(Favour::default()),
        }
    }

    pub fn is_for_jobs(&self) -> bool {
        matches!(self.id, RequestId::Class(_))
    }

    pub fn is_for_tasks(&self) -> bool {
        matches!(self.ask, Some(Ask::Tasks { .. }))
    }

    /// Room not yet judged counts as a match, so that doubt boots nothing.
    pub fn accepts(&self, kind: KindId) -> bool {
        self.matches.get(&kind) != Some(&false)
    }

    pub fn may_boot(&self, offer: &Offer) -> bool {
        self.could_run_on(offer) && self.advice_on(offer).is_ok()
    }

    pub fn could_run_on(&self, offer: &Offer) -> bool {
        self.accepts(offer.kind) && self.met_by(&offer.key, offer.charge) > 0
    }

    /// How much of a request that does not count jobs one such worker meets.
    pub fn met_by(&self, offer: &OfferKey, charge: Usage) -> u64 {
        match (&self.id, self.ask) {
            _ if !self.may_use(&offer.site) => 0,
            (_, Some(ask)) => ask.met_by(offer, charge),
            (RequestId::Canary(_, site), _) => u64::from(*site == offer.site),
            _ => 1,
        }
    }

    /// Its place in its group's queue. A worker booted for anything else also serves a floor or as a canary.
    pub fn place(&self) -> impl Ord + use<> {
        let is_last = matches!(self.id, RequestId::Floor(_) | RequestId::Canary(..));
        (is_last, self.favour, std::cmp::Reverse(self.priority), self.age)
    }
}

/// A machine with free room or with guests that make way, or a worker that is not about to go.
#[derive(Clone, Debug)]
pub struct Room {
    pub kind: KindId,
    pub free: Resources,
    /// How many more jobs it can take, whatever their size.
    pub slots: u64,
    pub worker: Option<RoomWorker>,
    pub host: Option<Host>,
}

impl Room {
    pub fn site<'r>(&'r self, policy: &'r crate::policy::Policy) -> &'r SiteName {
        self.worker.as_ref().map_or(&policy.data.machines_at, |worker| &worker.offer.site)
    }
}

#[derive(Clone, Debug)]
pub struct RoomWorker {
    pub name: WorkerName,
    pub offer: OfferKey,
    pub charge: Usage,
    /// Its room when empty.
    pub total: Resources,
    pub kind: KindId,
    pub activity: Activity,
    pub cost: Cost,
    /// The highest of its guests' groups, as far as is known.
    pub guests_priority: i32,
    /// Its group has `preemption = "report"`, so it goes only if it is idle.
    pub is_only_reported: bool,
    /// An operator has asked for it to be left alone.
    pub is_kept: bool,
    /// A moment ago a job waited for it. That job may now be counted on room that only seems free.
    pub was_just_wanted: bool,
    /// The planner sets these, from the request that holds it and from the scripts.
    pub hold: Hold,
    pub favour: Favour,
    /// The jobs that it was booted for. Packing them anew could leave some over, and boot again.
    pub booted_for: Vec<(RequestId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Arriving,
    /// Running its group's jobs. Once it has `had_its_turn` it may be fenced for a starved request.
    Busy {
        had_its_turn: bool,
    },
    /// With no job of its group, though perhaps with guests. It is `overdue` past its grace.
    Spare {
        guests: bool,
        overdue: bool,
    },
    /// Fenced as spare, which demand cancels.
    Revocable {
        guests: bool,
    },
    /// Fenced for a claim, which is cancelled unless one still needs it.
    Taken {
        only_guests: bool,
    },
    /// Fenced for good, with jobs still on it.
    Retiring,
}

impl Activity {
    pub fn is_spare(self) -> bool {
        matches!(self, Self::Spare { .. } | Self::Revocable { .. } | Self::Taken { only_guests: true })
    }

    pub fn has_guests(self) -> bool {
        matches!(
            self,
            Self::Spare { guests: true, .. } | Self::Revocable { guests: true } | Self::Taken { only_guests: true }
        )
    }

    /// Whether jobs can count on it.
    pub fn stays(self) -> bool {
        !matches!(self, Self::Taken { .. } | Self::Retiring)
    }
}

/// What it would take to evict a worker's jobs, or a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    Unknown,
    /// By its group's settings, or because its schedd is down.
    Spared,
    Work {
        /// Core-seconds.
        lost: u64,
        /// A job has been evicted so often that it yields only to a guarantee.
        is_capped: bool,
        was_chosen: bool,
    },
}

impl Cost {
    pub fn allows(self, ground: Ground) -> bool {
        matches!(self, Self::Work { is_capped, .. } if !is_capped || ground <= Ground::Guarantee)
    }
}

/// A physical machine's slot on which guests make way for its owner.
#[derive(Clone, Debug)]
pub struct Host {
    pub slot: String,
    pub owner: GroupName,
    pub total: Resources,
    pub is_static: bool,
    pub is_closed: bool,
    /// The free room that the owner's jobs have left.
    pub spare: Resources,
    /// `None` until they have been read.
    pub guests: Option<Vec<Guest>>,
}

#[derive(Clone, Debug)]
pub struct Guest {
    pub slot: String,
    pub size: Resources,
    pub cost: Cost,
    pub is_only_reported: bool,
}

#[derive(Clone, Debug)]
pub struct Offer {
    pub key: OfferKey,
    pub kind: KindId,
    pub charge: Usage,
    /// What an empty worker has for jobs: measured, or else a cautious guess.
    pub room: Resources,
    /// The most that it could turn out to have, with the gate for the one boot that finds out.
    pub unmeasured: Option<(Resources, GateId)>,
    /// Whether a real worker's ad stands behind its kind.
    pub seen: bool,
    pub toll: Toll,
    pub gates: Vec<GateId>,
}

impl Offer {
    pub fn best_case(&self) -> Resources {
        self.unmeasured.map_or(self.room, |(size, _)| size)
    }
}

/// An index into [`Snapshot::gates`].
pub type GateId = usize;

/// Lets through so many more boots in this pass. Offers may share one.
#[derive(Clone, Debug)]
pub struct Gate {
    pub boots: u64,
    pub reason: Reason,
}
