//! One worker that could give up its room: who may take it, and how early it goes.

use std::cmp::Reverse;

use super::{
    Activity, Cost, Favour, Hold, Ledger, Offer, RoomWorker,
    reclaim::{Need, Step},
};
use crate::model::{Ground, Usage};

#[derive(Clone)]
pub struct Giver<'r> {
    pub worker: &'r RoomWorker,
    /// Its group's.
    pub offers: &'r [Offer],
    /// Its group has no use for it: it is idle, or has only guests.
    pub is_unused: bool,
    /// Nothing but `min_workers` keeps it.
    pub is_floor: bool,
    pub is_taken: bool,
    pub hold: Hold,
}

impl Giver<'_> {
    pub fn is_idle(&self) -> bool {
        self.is_unused && !self.worker.activity.has_guests()
    }

    /// Whether it goes only for a guarantee, or for a group of at least its own priority.
    pub fn is_in_use(&self) -> bool {
        !self.is_unused && !self.is_floor && self.worker.activity != Activity::Retiring
    }
}

/// Which go first: by what it takes to be rid of them, the last pass's choice, the scripts, the work lost, and size.
pub fn order(giver: &Giver<'_>, step: Step) -> (u8, bool, (Favour, u64), Reverse<Usage>) {
    let worker = giver.worker;
    let class = match worker.activity {
        _ if giver.is_idle() => 0,
        _ if step <= Step::Evict => 1,
        Activity::Retiring | Activity::Revocable { .. } => 1,
        Activity::Taken { .. } => 2,
        Activity::Arriving | Activity::Spare { .. } => 3,
        Activity::Busy { .. } => 4,
    };
    let (is_new, lost) = match worker.cost {
        Cost::Work { lost, was_chosen, .. } if step <= Step::Evict => (!was_chosen, (worker.favour, lost)),
        Cost::Unknown if step <= Step::Evict => (false, (worker.favour, 0)),
        Cost::Spared if step <= Step::Evict && !giver.is_idle() => (true, (Favour::LAST, u64::MAX)),
        _ => (true, (worker.favour, u64::MAX)),
    };
    (class, is_new, lost, Reverse(worker.charge))
}

/// The ground on which a group that would then use `claimed` may take this step against a worker.
pub fn right_to(
    giver: &Giver<'_>,
    used: Usage,
    need: &Need<'_>,
    claimed: Usage,
    step: Step,
    ledger: &Ledger,
) -> Option<Ground> {
    let (RoomWorker { offer, charge, activity, .. }, shares) = (giver.worker, &ledger.shares);
    let (claimant, donor) = (&need.offer.key.group, &offer.group);
    let is_own = claimant == donor;
    let is_borrowed = giver.is_unused || shares.is_borrowed(donor, used, *charge);
    // One that is only partly within its guarantee is evicted only for a reservation. Nor is it fenced for a
    // lesser claim if its group could claim a smaller one straight back.
    let would_claim = |charge| shares.guarantees(donor, used - giver.worker.charge, charge);
    let comes_back =
        || would_claim(*charge) || (!need.is_guaranteed && giver.offers.iter().any(|offer| would_claim(offer.charge)));
    let is_protected = || !is_borrowed && ((step <= Step::Evict && need.reserving.is_none()) || comes_back());
    let ground = match () {
        () if is_own && need.takes_own() => Some(Ground::Reservation),
        () if need.is_canary || (is_own && !giver.is_unused) || is_protected() => None,
        () if need.reserving.is_some() => Some(Ground::Reservation),
        () if need.is_guaranteed => Some(Ground::Guarantee),
        () if giver.is_unused => {
            let theirs = if activity.has_guests() { giver.worker.guests_priority } else { shares.of(donor).priority };
            (shares.of(claimant).priority > theirs).then_some(Ground::Priority)
        }
        () => shares.ground(claimant, claimed, donor, used, *charge),
    };
    // A group's new worker takes over its floor.
    let is_free = giver.is_idle() || (giver.is_floor && is_own && need.is_for_jobs && step > Step::Evict);
    let is_going = giver.is_unused || *activity == Activity::Retiring;
    let has_had_turn =
        matches!(activity, Activity::Busy { had_its_turn: true } | Activity::Taken { .. }) || giver.is_floor;
    let yields =
        is_own || (is_borrowed && !need.is_canary && shares.of(claimant).priority >= shares.of(donor).priority);
    match step {
        _ if giver.hold == Hold::Reserved => None,
        _ if giver.hold == Hold::Together => {
            ground.filter(|ground| step > Step::RemoveIdle && Ground::EVICTING.contains(ground))
        }
        _ if is_free => ground.or(Some(Ground::FairShare)),
        Step::RemoveIdle => None,
        Step::Evict => ground.filter(|ground| Ground::EVICTING.contains(ground)),
        Step::Fence => ground.or(is_going.then_some(Ground::FairShare)),
        Step::TakeTurn => ground.or((is_going || (has_had_turn && yields)).then_some(Ground::Turn)),
    }
}
