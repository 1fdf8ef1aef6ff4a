//! Finds all the workers that one filed request lacks, before any is booted.

use std::collections::BTreeSet;

use super::{
    Claim, Hold, Horizon, Offer, Request, RoomWorker, RunUp, Shares,
    choice::{self, Queue},
    grow::{CLAIM_LIFE, Pass},
    pack,
    reclaim::{Givers, Need, Reserving, Step},
};
use crate::model::{Reason, SiteName, WorkerName};

/// How far a request may go for its workers.
#[derive(Clone, Copy, PartialEq)]
pub enum Rights {
    /// Free room, and that of idle workers.
    OnlyIdle,
    OnlyGuarantee,
    /// Its group's guarantee as far as that goes, and then its share.
    Share,
    Reservation(RunUp),
}

/// What has been found. It is charged to the ledger.
#[derive(Default)]
pub struct Gathered<'s> {
    /// Its group's, which no request holds.
    pub adopted: Vec<&'s RoomWorker>,
    /// Each new worker, with when there is room for it.
    pub places: Vec<(&'s Offer, Horizon)>,
    /// In the units of its ask.
    pub lacks: u64,
    /// The givers as they were, if any has been asked.
    pub givers: Option<Givers<'s>>,
}

impl Gathered<'_> {
    pub fn horizon(&self) -> Horizon {
        self.places.iter().map(|&(_, horizon)| horizon).max().unwrap_or(Horizon::Now)
    }
}

impl<'s> Pass<'_, 's> {
    /// The offers of a queue's first request that are open, or will be in a moment.
    pub(super) fn open_offers(&self, queue: &Queue<'s, '_>) -> Vec<&'s Offer> {
        let request = &queue.requests[0];
        // One that has workers does not give them up for a reading that is late.
        let has_workers = self.plan.holdings.contains_key(&request.id);
        let may_open =
            |reason: &Reason| reason.is_passing() || (has_workers && matches!(reason, Reason::StaleReading { .. }));
        let is_open = |offer: &&Offer| {
            choice::gates_for(request, offer)
                .all(|gate| self.gates[gate].boots > 0 || may_open(&self.gates[gate].reason))
        };
        queue.candidates(0).map(|(_, offer)| offer).filter(is_open).collect()
    }

    pub(super) fn gather(
        &mut self,
        request: &Request<'_>,
        offers: &[&'s Offer],
        unheld: &[&'s RoomWorker],
        rights: Rights,
    ) -> Gathered<'s> {
        let (mut found, mut left) = (Gathered::default(), [request.clone()]);
        let taken: BTreeSet<&WorkerName> = self.givers.taken().collect();
        for &worker in unheld.iter().filter(|worker| !taken.contains(&worker.name)) {
            let met = request.met_by(&worker.offer, worker.charge).min(left[0].count);
            let is_leaving = self.leaving.contains(&worker.name);
            if met > 0 && (!is_leaving || self.ledger.admit(&worker.offer, worker.charge, Horizon::Soon).is_ok()) {
                self.ledger.charge(&worker.offer, worker.charge.times(is_leaving.into()), Horizon::Soon);
                left[0].count -= met;
                found.adopted.push(worker);
            }
        }
        if !found.adopted.is_empty() {
            found.givers = Some(self.givers.clone());
            self.givers.hold(&found.adopted, Hold::Together);
        }
        while left[0].count > 0 {
            let Some((offer, horizon)) = self.find_place(&left, offers, rights, &mut found.givers) else { break };
            self.ledger.charge(&offer.key, offer.charge, horizon);
            left[0].count -= request.met_by(&offer.key, offer.charge).min(left[0].count);
            found.places.push((offer, horizon));
        }
        Gathered { lacks: left[0].count, ..found }
    }

    fn find_place(
        &mut self,
        left: &[Request<'_>; 1],
        offers: &[&'s Offer],
        rights: Rights,
        before: &mut Option<Givers<'s>>,
    ) -> Option<(&'s Offer, Horizon)> {
        let group = &offers.first()?.key.group;
        let (used, shares) = (self.givers.used(self.ledger, group), self.ledger.shares.clone());
        let is_guaranteed = |offer: &Offer| shares.guarantees(group, used, offer.charge);
        let mut offers = offers.to_vec();
        offers.retain(|offer| rights != Rights::OnlyGuarantee || is_guaranteed(offer));
        let mut fitting = offers.clone();
        fitting.retain(|offer| self.ledger.admit(&offer.key, offer.charge, Horizon::Now).is_ok());
        if let Some(load) = pack::best(fitting, left, 0) {
            return Some((load.offer, Horizon::Now));
        }

        before.get_or_insert_with(|| self.givers.clone());
        let best = pack::best(offers.clone(), left, 0)?.offer;
        offers.sort_by_key(|&offer| (!std::ptr::eq(offer, best), pack::cost(offer.charge)));
        let steps =
            Step::GENTLEST_FIRST.into_iter().filter(|&step| rights != Rights::OnlyIdle || step == Step::RemoveIdle);
        for (step, offer) in steps.flat_map(|step| offers.iter().map(move |&it| (step, it))) {
            let need = Need {
                offer,
                is_guaranteed: is_guaranteed(offer),
                is_canary: false,
                is_for_jobs: false,
                reserving: None,
            };
            let mut make_room = |need| self.givers.make_room(self.ledger, &need, step);
            let is_made = match rights {
                // Once the guarantee is used up, the group's own other workers are the first to make way. After the
                // start those are the reservation's own that retire, whose jobs are left to finish.
                Rights::Reservation(RunUp { evicts_from, start, .. }) => [true, false].into_iter().any(|takes_own| {
                    let reserving = Some(Reserving { takes_own, evicts_from });
                    let spares_own = need.is_guaranteed || (step == Step::Evict && start <= self.now);
                    !(takes_own && spares_own) && make_room(Need { is_guaranteed: true, reserving, ..need })
                }),
                _ => make_room(need),
            };
            if is_made {
                return Some((offer, step.horizon()));
            }
        }
        None
    }

    /// Gives back all that was gathered.
    pub(super) fn scatter(&mut self, found: Gathered<'s>) {
        found.places.iter().for_each(|&(offer, horizon)| self.ledger.refund(&offer.key, offer.charge, horizon));
        for worker in found.adopted.iter().filter(|worker| self.leaving.contains(&worker.name)) {
            self.ledger.refund(&worker.offer, worker.charge, Horizon::Soon);
        }
        found.givers.into_iter().for_each(|before| self.givers.return_to(before, self.ledger));
    }

    /// Boots what there is room for, unless there is a reason to `wait`, and keeps the room of the rest.
    pub(super) fn commit(&mut self, request: &mut Request<'_>, found: &Gathered<'s>, wait: Option<&Reason>) {
        for worker in &found.adopted {
            self.leaving.remove(&worker.name);
            self.plan.fences.remove(&worker.name);
            self.plan.hold(request, worker);
        }
        for &(offer, horizon) in &found.places {
            let reclaiming =
                (horizon > Horizon::Now).then_some(Reason::Reclaiming { is_slow: horizon == Horizon::Later });
            let reason = wait.cloned().or(reclaiming).or_else(|| self.shut_gate(request, offer).cloned());
            self.ledger.refund(&offer.key, offer.charge, horizon);
            match reason {
                Some(_) => self.keep_room(request, offer, horizon),
                None => self.create(offer, request.id.clone(), Default::default(), Vec::new()),
            }
            let met = request.met_by(&offer.key, offer.charge).min(request.count);
            self.plan.settle(request, met, reason.unwrap_or(Reason::Booting));
        }
    }

    pub(super) fn keep_room(&mut self, request: &Request<'_>, offer: &Offer, horizon: Horizon) {
        let (request, charge, expires) = (request.id.clone(), offer.charge, self.now + CLAIM_LIFE);
        self.ledger.claim(Claim { request, offer: offer.key.clone(), charge, horizon, is_turn: false, expires });
    }

    /// A reservation comes before all else, and keeps whatever part it finds.
    pub(super) fn prepare_reservation(&mut self, mut queue: Queue<'s, '_>, run_up: RunUp) {
        let mut offers = self.open_offers(&queue);
        offers.retain(|offer| queue.requests[0].is_as_booked(&offer.key, offer.charge));
        // The calendar has settled what its group may hold, though its work cannot be evicted.
        let (shares, mut unbound) = (self.ledger.shares.clone(), Shares::clone(&self.ledger.shares));
        unbound.not_restartable.clear();
        self.ledger.shares = unbound.into();
        let found = self.gather(&queue.requests[0], &offers, &[], Rights::Reservation(run_up));
        let is_early = self.now < run_up.boots_from && !self.plan.holdings.contains_key(&queue.requests[0].id);
        let wait = is_early.then_some(Reason::Reserved { start: run_up.start });
        self.commit(&mut queue.requests[0], &found, wait.as_ref());
        let obstacle = self.obstacle(&queue, 0);
        self.ledger.shares = shares;
        self.plan.settle(&mut queue.requests[0], found.lacks, obstacle);
    }
}

/// The sites of these offers, the best first.
pub fn sites_in_order<'s>(request: &Request<'_>, offers: &[&'s Offer]) -> Vec<&'s SiteName> {
    let (mut offers, mut sites, queue) = (offers.to_vec(), Vec::new(), [request.clone()]);
    while let Some(site) = pack::best(offers.clone(), &queue, 0).map(|load| &load.offer.key.site) {
        offers.retain(|offer| offer.key.site != *site);
        sites.push(site);
    }
    sites
}
