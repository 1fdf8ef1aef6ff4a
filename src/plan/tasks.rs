//! Places jobs' tasks on clusters, by the same turns as workers.
//!
//! They are weighed against other tasks only. A task cannot be taken back, so it must not make its group's workers
//! count as borrowed.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Gate, Horizon, Ledger, Offer, Plan, Request, Snapshot, by_group,
    choice::Queue,
    grow::{Line, Pass},
    reclaim::Givers,
    together::Gangs,
};
use crate::{model::*, policy::Policy};

pub struct Tasks<'a> {
    requests: Vec<Request<'a>>,
    offers: BTreeMap<GroupName, Vec<Offer>>,
}

impl<'a> Tasks<'a> {
    pub fn take_from(snapshot: &mut Snapshot<'a>) -> Self {
        let requests = Vec::from_iter(snapshot.requests.extract_if(.., |request| request.is_for_tasks()));
        let offers = snapshot.offers.iter_mut().filter(|_| !requests.is_empty());
        let offers =
            offers.map(|(group, all)| (group.clone(), all.extract_if(.., |it| it.key.is_for_tasks()).collect()));
        Self { offers: offers.collect(), requests }
    }

    /// `workers` has all that this pass has decided for those.
    pub fn place(self, policy: &Policy, gates: &mut [Gate], workers: &Ledger, plan: &mut Plan, now: Timestamp) {
        let Self { requests, offers } = self;
        if requests.is_empty() {
            return;
        }
        let mut waiting = by_group(requests.into_iter(), |request| policy.groups[&request.group].home());
        let lines = offers.iter().filter_map(|(group, offers)| {
            Some(Line::new(Queue::new(group, waiting.remove(group)?, offers), Vec::new(), 0.0, Vec::new()))
        });
        let (lines, entitlements) = (lines.collect(), BTreeMap::new());
        let (ledger, givers) = (&mut workers.for_tasks(policy), &mut Givers::new(Vec::new(), &offers, &entitlements));
        let gangs = Gangs::new(&[], std::iter::empty(), BTreeSet::new(), plan, now);
        Pass { gates, ledger, givers, plan, leaving: BTreeSet::new(), order: policy.sharing.order, now }
            .run(lines, gangs);
    }
}

impl<'s> Pass<'_, 's> {
    /// Each goes where the least of the free CPUs is taken, which splits an array in proportion to those.
    pub(super) fn send_task(&mut self, request: &mut Request<'_>, offers: Vec<&'s Offer>) -> bool {
        let fitting = offers.into_iter().filter(|it| self.ledger.admit(&it.key, it.charge, Horizon::Now).is_ok());
        let best = fitting.min_by_key(|offer| {
            let (would_queue, taken) = self.ledger.fullness(&offer.key.site, offer.charge);
            (request.advice_on(offer), would_queue, request.transfer_time(&offer.key.site), taken)
        });
        let Some(offer) = best else { return false };
        self.create(offer, request.id.clone(), Resources::NONE, Vec::new());
        self.plan.settle_at(request, &offer.key.site, 1, Reason::Booting, &mut self.ledger.space);
        true
    }
}
