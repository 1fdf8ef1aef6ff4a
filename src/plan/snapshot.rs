//! What the planner is given. It uses the snapshot up as it places demand.

use std::collections::BTreeMap;

use super::Ledger;
use crate::model::{ClassId, GroupName, KindId, OfferKey, Reason, Resources, SiteName, Usage, WorkerName};

#[derive(Clone, Debug, Default)]
pub struct Snapshot<'a> {
    pub requests: Vec<Request<'a>>,
    pub rooms: Vec<Room>,
    pub offers: BTreeMap<GroupName, Vec<Offer>>,
    pub gates: Vec<Gate>,
    pub ledger: Ledger,
    pub turns: Turns,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestId {
    Class(ClassId),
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
    /// Empty for a request that counts workers and not jobs.
    pub shape: Resources,
    pub count: u64,
    pub matches: &'a Matches,
    /// Set when it may keep the room that exists but must boot nothing.
    pub no_boot: Option<Reason>,
}

impl<'a> Request<'a> {
    pub fn for_workers(id: RequestId, group: GroupName, count: u64) -> Self {
        static ANYWHERE: Matches = Matches::new();
        Self { id, group, shape: Resources::default(), count, matches: &ANYWHERE, no_boot: None }
    }

    pub fn is_for_jobs(&self) -> bool {
        matches!(self.id, RequestId::Class(_))
    }

    /// Room not yet judged counts as a match, so that doubt boots nothing.
    pub fn accepts(&self, kind: KindId) -> bool {
        self.matches.get(&kind) != Some(&false)
    }

    pub fn may_boot(&self, offer: &Offer) -> bool {
        match &self.id {
            RequestId::Canary(_, site) => *site == offer.key.site,
            RequestId::Class(_) | RequestId::Floor(_) => self.accepts(offer.kind),
        }
    }
}

/// A machine with free room, or any worker that is not on its way out for good.
#[derive(Clone, Debug)]
pub struct Room {
    pub kind: KindId,
    pub free: Resources,
    /// How many more jobs it can take, whatever their size.
    pub slots: u64,
    pub worker: Option<RoomWorker>,
}

#[derive(Clone, Debug)]
pub struct RoomWorker {
    pub name: WorkerName,
    pub offer: OfferKey,
    pub charge: Usage,
    /// Its room when empty.
    pub total: Resources,
    pub activity: Activity,
    /// The jobs that it was booted for. Packing them anew could leave some over, and boot again.
    pub booted_for: Vec<(RequestId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Arriving,
    /// Running its group's jobs. Once it has `had_its_turn` it may be fenced for another request.
    Busy {
        had_its_turn: bool,
    },
    /// With no job of its group, though perhaps with guests. It is `overdue` past its grace.
    Spare {
        guests: bool,
        overdue: bool,
    },
    /// Fenced as spare, which can still be cancelled.
    Revocable,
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

/// Who was served when. Whoever has waited longest goes next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turns {
    pub clock: u64,
    pub groups: BTreeMap<GroupName, u64>,
    pub requests: BTreeMap<RequestId, u64>,
}
