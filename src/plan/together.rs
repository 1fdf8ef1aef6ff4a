//! Requests that need all their workers together. Each gets all that it lacks in one step or lets go of what it
//! has, so two cannot hold each other up.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Hold, Horizon, Offer, Plan, Request, RequestId, RoomWorker, Terms,
    backfill::{Backfill, Capacity, Promise, Verdict, Waiter},
    choice::Queue,
    gather::{Gathered, Rights, sites_in_order},
    grow::Pass,
    pack,
};
use crate::model::*;

/// A try copies the givers, so a pass gives up on a group after this many that have failed.
const MOST_FAILURES: u32 = 32;

/// The first in line that is blocked, and when it is to start.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub request: FiledId,
    pub group: GroupName,
    pub promise: Promise,
    pub sites: BTreeSet<SiteName>,
    /// Its priority and age.
    ahead_of: (i64, Timestamp),
    /// The claims that keep free room for it.
    pub kept: Vec<(OfferKey, Usage)>,
}

impl Head {
    /// Whether a gradual request may have room that the head waits for.
    pub fn lets_pass(&self, request: &Request<'_>, home: &GroupName, order: QueueOrder, now: Timestamp) -> bool {
        let (priority, queued) = self.ahead_of;
        request.terms.as_ref().is_some_and(|terms| {
            let is_ahead = *home == self.group && (request.priority, queued) > (priority, request.age.0);
            is_ahead || self.promise.allows(order, u64::MAX, terms.end(now))
        })
    }
}

/// A group's later requests must not take its workers or its guarantee from the one that was first in the last pass.
pub fn wait_behind(head: &Head, requests: Vec<&mut Request<'_>>, order: QueueOrder, plan: &mut Plan, now: Timestamp) {
    let mut promise = head.promise;
    for request in requests.into_iter().filter(|request| !head.lets_pass(request, &head.group, order, now)) {
        let Some((cpus, end)) = request.terms.as_ref().map(|terms| (terms.size.cpus, terms.end(now))) else { continue };
        match promise.allows(order, cpus, end) {
            true => promise.let_pass(cpus, end),
            false => plan.settle_all(request, Reason::Behind { request: head.request.clone(), start: promise.start }),
        }
    }
}

pub struct Gangs<'s, 'a> {
    /// Each is a queue of one.
    pub waiting: Vec<Queue<'s, 'a>>,
    /// By group, the workers that no request holds.
    unheld: BTreeMap<&'s GroupName, Vec<&'s RoomWorker>>,
    /// The workers of requests, each with the end of its request.
    ends: Vec<(Timestamp, &'s OfferKey, Usage, Option<&'s WorkerName>)>,
    /// Those that had workers or room for all of them in the last pass.
    under_way: BTreeSet<RequestId>,
}

fn terms<'q>(queue: &'q Queue<'_, '_>) -> &'q Terms {
    queue.requests[0].terms.as_ref().expect("it is a filed request")
}

/// What a failed try came to.
#[derive(Default)]
struct Shortfall<'s> {
    cpus: u64,
    /// Of those, on its group's own workers.
    adopted: u64,
    offers: Vec<&'s Offer>,
    /// The workers that it would have taken back, whose requests' ends give it nothing more.
    taken: BTreeSet<&'s WorkerName>,
    obstacle: Option<Reason>,
}

impl Shortfall<'_> {
    fn is_own_limit(&self) -> bool {
        matches!(self.obstacle, Some(Reason::GroupLimit { .. } | Reason::OverBudget { .. }))
    }

    fn has_site(&self, site: &SiteName) -> bool {
        self.offers.iter().any(|offer| offer.key.site == *site)
    }
}

/// The gangs of one tier, on their way through the backfill.
struct Tier<'t, 'p, 's, 'a> {
    pass: &'t mut Pass<'p, 's>,
    gangs: &'t mut Gangs<'s, 'a>,
    rights: Rights,
    shortfalls: BTreeMap<usize, Shortfall<'s>>,
    failures: BTreeMap<&'s GroupName, u32>,
}

impl<'s> Pass<'_, 's> {
    /// Starts each group's gangs that lie wholly within its guarantee, up to the first that is blocked.
    pub(super) fn start_guaranteed(&mut self, gangs: &mut Gangs<'s, '_>) {
        let shares = self.ledger.shares.clone();
        let (line, mut blocked) = (gangs.line(|_| true, self.order, self.now), BTreeSet::new());
        let mut tier = Tier::new(self, gangs, Rights::OnlyGuarantee);
        for waiter in line {
            let queue = &tier.gangs.waiting[waiter.index];
            let (group, is_under_way) = (queue.home, tier.gangs.under_way.contains(&queue.requests[0].id));
            let may_start = !blocked.contains(group) && shares.guarantees(group, Usage::NONE, terms(queue).size);
            if !(may_start && tier.start(&waiter, false) || is_under_way) {
                blocked.insert(group);
            }
        }
    }

    /// Takes the gangs of the groups of one priority in turn, and keeps room for the first that is blocked.
    pub(super) fn start_borrowing(&mut self, gangs: &mut Gangs<'s, '_>, priority: i32) {
        let is_its = |queue: &Queue<'_, '_>| self.ledger.shares.of(queue.home).priority == priority;
        let (line, mut backfill) = (gangs.line(is_its, self.order, self.now), Backfill::new(self.order, self.now));
        let mut tier = Tier::new(self, gangs, Rights::Share);
        for waiter in line {
            let reason = match backfill.next(&waiter, &mut tier) {
                Verdict::Starts => continue,
                Verdict::Promised(start) => Reason::Scheduled { start },
                Verdict::Behind(head, start) => Reason::Behind { request: tier.id(head), start },
                Verdict::Blocked => match tier.shortfalls.remove(&waiter.index).and_then(|it| it.obstacle) {
                    Some(reason) if tier.gangs.waiting[waiter.index].refusal(0).is_some() => reason,
                    Some(reason @ (Reason::Storage { .. } | Reason::Paused | Reason::StaleReading { .. })) => reason,
                    Some(reason) => Reason::NotTogether { obstacle: reason.to_string() },
                    None => Reason::NotTogether { obstacle: "others are ahead of it".into() },
                },
            };
            let request = &mut tier.gangs.waiting[waiter.index].requests[0];
            tier.pass.plan.let_go(request);
            tier.pass.plan.settle_all(request, reason);
        }
        backfill.promises.into_iter().for_each(|(index, promise)| tier.keep_room_for(index, promise));
    }
}

impl<'s> Gangs<'s, '_> {
    /// With none waiting yet.
    pub fn new(
        requests: &[Request<'_>],
        workers: impl Iterator<Item = &'s RoomWorker>,
        under_way: BTreeSet<RequestId>,
        plan: &Plan,
        now: Timestamp,
    ) -> Self {
        let mut gangs = Self { waiting: Vec::new(), unheld: BTreeMap::new(), ends: Vec::new(), under_way };
        if !requests.iter().any(|request| request.hold() == Hold::Together && request.count > 0) {
            return gangs;
        }
        let holders = requests.iter().filter_map(|it| Some((it.terms.as_ref()?.end(now), plan.holdings.get(&it.id)?)));
        let ends = BTreeMap::from_iter(holders.flat_map(|(end, names)| names.iter().map(move |name| (name, end))));
        for worker in workers.filter(|worker| worker.activity.stays()) {
            match ends.get(&worker.name) {
                Some(&end) => gangs.ends.push((end, &worker.offer, worker.charge, Some(&worker.name))),
                None => gangs.unheld.entry(&worker.offer.group).or_default().push(worker),
            }
        }
        gangs
    }

    /// Those under way come first. A request's own priority moves it only among its group's places.
    fn line(&self, is_its: impl Fn(&Queue<'_, '_>) -> bool, order: QueueOrder, now: Timestamp) -> Vec<Waiter> {
        let own = self.waiting.iter().enumerate().filter(|(_, queue)| queue.requests[0].count > 0 && is_its(queue));
        let mut line = Vec::from_iter(own.map(|(index, queue)| {
            let (terms, queued) = (terms(queue), queue.requests[0].age.0);
            Waiter { index, cpus: terms.size.cpus, limit: terms.end(now) - now, expected: terms.expected, queued }
        }));
        line.sort_by_key(|waiter| waiter.place(order, now));
        let (home, request) =
            (|it: &Waiter| self.waiting[it.index].home, |it: &Waiter| &self.waiting[it.index].requests[0]);
        let mut by_group = super::by_group(line.iter().rev().copied(), home);
        for own in by_group.values_mut() {
            own.sort_by_key(|it| (std::cmp::Reverse(request(it).favour), request(it).priority));
        }
        for waiter in &mut line {
            *waiter = by_group.get_mut(home(waiter)).and_then(Vec::pop).unwrap_or(*waiter);
        }
        line.sort_by_key(|waiter| !self.under_way.contains(&request(waiter).id));
        line
    }
}

impl<'t, 'p, 's, 'a> Tier<'t, 'p, 's, 'a> {
    fn new(pass: &'t mut Pass<'p, 's>, gangs: &'t mut Gangs<'s, 'a>, rights: Rights) -> Self {
        Self { pass, gangs, rights, shortfalls: BTreeMap::new(), failures: BTreeMap::new() }
    }

    fn id(&self, index: usize) -> FiledId {
        match &self.gangs.waiting[index].requests[0].id {
            RequestId::Filed(id) => id.clone(),
            _ => unreachable!("only a filed request is a gang"),
        }
    }

    /// Gathers on each site that it could have to itself, or on all, and keeps what is whole and soonest.
    fn search(
        &mut self,
        index: usize,
        rights: Rights,
    ) -> Result<(Gathered<'s>, Option<&'s SiteName>), Box<Shortfall<'s>>> {
        let (pass, queue) = (&mut *self.pass, &self.gangs.waiting[index]);
        let (request, unheld) = (&queue.requests[0], self.gangs.unheld.get(queue.home).map_or(&[][..], Vec::as_slice));
        let mut offers = pass.open_offers(queue);
        offers.retain(|offer| pass.ledger.space.room_for(request, &offer.key.site) > 0);
        let mut sites = match terms(queue).spread {
            Spread::OneSite => Vec::from_iter(sites_in_order(request, &offers).into_iter().map(Some)),
            _ => vec![None],
        };
        let mut shortfall = Shortfall { obstacle: Some(pass.obstacle(queue, 0)), ..Shortfall::default() };
        let (mut soonest, mut is_last) = (None, false);
        sites.reverse();
        while let Some(site) = sites.pop().or_else(|| soonest.take().inspect(|_| is_last = true).map(|(_, site)| site))
        {
            let is_there = |key: &OfferKey| site.is_none_or(|site| key.site == *site);
            let offers = Vec::from_iter(offers.iter().copied().filter(|offer| is_there(&offer.key)));
            let unheld = Vec::from_iter(unheld.iter().copied().filter(|worker| is_there(&worker.offer)));
            let found = pass.gather(request, &offers, &unheld, rights);
            let adopted = found.adopted.iter().map(|worker| worker.charge.cpus).sum();
            let cpus = adopted + found.places.iter().map(|(offer, _)| offer.charge.cpus).sum::<u64>();
            if found.lacks == 0 && (found.horizon() == Horizon::Now || site.is_none() || is_last) {
                return Ok((found, site));
            } else if found.lacks == 0 && soonest.is_none_or(|(horizon, _)| found.horizon() < horizon) {
                soonest = Some((found.horizon(), site));
            } else if found.lacks > 0 && (cpus > shortfall.cpus || shortfall.offers.is_empty()) {
                let smallest = offers.iter().min_by_key(|offer| pack::cost(offer.charge));
                let obstacle =
                    smallest.and_then(|offer| pass.ledger.obstacle_at(&offer.key, offer.charge, found.horizon()));
                let (taken, obstacle) = (pass.givers.taken().collect(), obstacle.or(shortfall.obstacle));
                shortfall = Shortfall { cpus, adopted, offers, taken, obstacle };
            }
            pass.scatter(found);
        }
        Err(shortfall.into())
    }

    /// It takes nothing back, as its start may be far off.
    fn keep_room_for(&mut self, index: usize, promise: Promise) {
        let (request, group) = (self.id(index), self.gangs.waiting[index].home.clone());
        let (Shortfall { adopted, offers, .. }, own) =
            (&self.shortfalls[&index], &self.gangs.waiting[index].requests[0]);
        let (mut left, mut kept) = (promise.kept.saturating_sub(*adopted), Vec::new());
        while left > 0 {
            let fitting = offers.iter().filter(|it| self.pass.ledger.admit(&it.key, it.charge, Horizon::Now).is_ok());
            let Some(offer) = fitting.min_by_key(|offer| offer.charge.cpus.abs_diff(left)) else { break };
            self.pass.keep_room(own, offer, Horizon::Now);
            kept.push((offer.key.clone(), offer.charge));
            left = left.saturating_sub(offer.charge.cpus.max(1));
        }
        let sites = offers.iter().map(|offer| offer.key.site.clone()).collect();
        self.pass.plan.heads.push(Head { request, group, promise, sites, ahead_of: (own.priority, own.age.0), kept });
    }
}

impl Capacity for Tier<'_, '_, '_, '_> {
    fn start(&mut self, waiter: &Waiter, is_passing: bool) -> bool {
        let group = self.gangs.waiting[waiter.index].home;
        if self.failures.get(group) >= Some(&MOST_FAILURES) {
            return false;
        }
        let (mut found, site) = match self.search(waiter.index, if is_passing { Rights::OnlyIdle } else { self.rights })
        {
            Ok(found) => found,
            Err(shortfall) => {
                *self.failures.entry(group).or_default() += u32::from(!shortfall.offers.is_empty());
                self.shortfalls.insert(waiter.index, *shortfall);
                return false;
            }
        };
        let (pass, queue) = (&mut *self.pass, &mut self.gangs.waiting[waiter.index]);
        let (horizon, end, request) = (found.horizon(), pass.now + waiter.limit, &mut queue.requests[0]);
        let adopted = BTreeSet::from_iter(found.adopted.iter().map(|worker| &worker.name));
        self.gangs.unheld.entry(queue.home).or_default().retain(|worker| !adopted.contains(&worker.name));
        let old = found.adopted.iter().map(|worker| (end, &worker.offer, worker.charge, Some(&worker.name)));
        self.gangs.ends.extend(old.chain(found.places.iter().map(|(offer, _)| (end, &offer.key, offer.charge, None))));
        if let Some(site) = site {
            pass.ledger.space.book(request, site, 1);
            pass.plan.placed.extend((horizon == Horizon::Now).then(|| ((request.id.clone(), site.clone()), 1)));
        }
        // Jobs may take days to end, and no worker is kept idle for that long.
        let is_slow = horizon == Horizon::Later;
        if is_slow {
            found.adopted.clear();
            pass.plan.let_go(request);
        }
        let wait = (horizon > Horizon::Now).then_some(Reason::Reclaiming { is_slow });
        pass.commit(request, &found, wait.as_ref());
        pass.plan.settle_all(request, Reason::Reclaiming { is_slow });
        pass.plan.under_way.insert(request.id.clone());
        true
    }

    fn promise(&mut self, waiter: &Waiter) -> Option<Promise> {
        let (shortfall, group) = (self.shortfalls.get(&waiter.index)?, self.gangs.waiting[waiter.index].home);
        let (size, own) =
            (terms(&self.gangs.waiting[waiter.index]).size, &self.gangs.waiting[waiter.index].requests[0]);
        let held = BTreeSet::from_iter(self.pass.plan.holdings.get(&own.id).into_iter().flatten());
        let (mut ends, mut free) = (Vec::new(), shortfall.cpus);
        for &(end, offer, charge, name) in &self.gangs.ends {
            let helps = shortfall.has_site(&offer.site)
                && (offer.group == *group || !shortfall.is_own_limit())
                && (size.gpus == 0 || charge.gpus > 0)
                && name.is_none_or(|name| !shortfall.taken.contains(name));
            match name.is_some_and(|name| held.contains(name)) {
                true => free += charge.cpus,
                false => ends.extend(helps.then_some((end, charge.cpus))),
            }
        }
        ends.sort_unstable();
        Promise::earliest(waiter.cpus, free, ends.into_iter())
    }

    fn competes(&self, blocked: usize, other: usize) -> bool {
        let (shortfall, [blocked, other]) =
            (&self.shortfalls[&blocked], [blocked, other].map(|it| &self.gangs.waiting[it]));
        let shares_a_site = || other.candidates(0).any(|(_, offer)| shortfall.has_site(&offer.key.site));
        if shortfall.is_own_limit() { blocked.home == other.home } else { shares_a_site() }
    }
}
