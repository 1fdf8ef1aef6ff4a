//! Finds a worker for the demand that found no room, one at a time and the best claim first. A
//! worker that does not fit now is promised the room of others that go.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    time::Duration,
};

use super::{
    Boot, Claim, Gate, Horizon, Ledger, Offer, Plan, Request, RequestId, RoomWorker, choice,
    pack::{self, Load},
    reclaim::{Givers, Need, Step},
    shares::{Rank, sortable},
};
use crate::model::{GroupName, OfferKey, Reason, Timestamp, Usage};

/// A claim outlasts a moment in which its request is not seen, as between a factory's jobs.
const CLAIM_LIFE: Duration = Duration::from_secs(15);

pub struct Pass<'s, 'r> {
    pub gates: &'s mut [Gate],
    pub ledger: &'s mut Ledger,
    pub givers: &'s mut Givers<'r>,
    pub plan: &'s mut Plan,
    pub now: Timestamp,
}

/// One group's place in the pass.
pub struct Line<'s, 'a> {
    group: &'s GroupName,
    /// The largest first, as workers are filled.
    queue: Vec<Request<'a>>,
    offers: &'s [Offer],
    workers: Vec<&'s RoomWorker>,
    past_usage: f64,
    /// The last pass's, less one for each worker found in this one.
    old_claims: Vec<Claim>,
    /// Indices into the queue, by priority and then age, and how many of them are stuck.
    order: Vec<usize>,
    stuck: usize,
    is_guaranteed: bool,
    /// The request that already has workers fenced for its turn.
    turn: Option<usize>,
    has_had_turn: bool,
    served: BTreeSet<usize>,
    hopeless: BTreeSet<(&'s OfferKey, Step)>,
}

impl<'s, 'a> Line<'s, 'a> {
    pub fn new(
        group: &'s GroupName,
        queue: Vec<Request<'a>>,
        offers: &'s [Offer],
        workers: Vec<&'s RoomWorker>,
        past_usage: f64,
        old_claims: Vec<Claim>,
    ) -> Self {
        let mut order: Vec<_> = (0..queue.len()).collect();
        order.sort_by_key(|&index| queue[index].place());
        let turn = old_claims.iter().find(|claim| claim.is_turn);
        let turn = turn.and_then(|claim| queue.iter().position(|request| request.id == claim.request));
        let (served, hopeless) = Default::default();
        let is_guaranteed = turn.is_none();
        Self {
            group,
            queue,
            offers,
            workers,
            past_usage,
            old_claims,
            order,
            stuck: 0,
            is_guaranteed,
            turn,
            has_had_turn: false,
            served,
            hopeless,
        }
    }

    fn restart(&mut self, is_guaranteed: bool) {
        (self.is_guaranteed, self.stuck) = (is_guaranteed, 0);
        self.hopeless.clear();
    }

    /// Whether the request has no worker that could ever serve it.
    fn is_starved(&self, lead: usize) -> bool {
        let request = &self.queue[lead];
        let could_serve = |worker: &&RoomWorker| {
            worker.activity.stays() && request.shape.fits_in(worker.total) && request.accepts(worker.kind)
        };
        let lacks = match request.id {
            RequestId::Class(_) => !self.workers.iter().any(could_serve),
            RequestId::Canary(..) => true,
            RequestId::Floor(_) | RequestId::Filed(_) => false,
        };
        lacks && request.count > 0 && !self.served.contains(&lead)
    }
}

impl Pass<'_, '_> {
    pub fn run(&mut self, mut lines: Vec<Line<'_, '_>>) {
        for line in &mut lines {
            line.is_guaranteed &= self.ledger.shares.of(line.group).guarantee != Usage::NONE;
        }
        let mut waiting: BinaryHeap<_> =
            lines.iter().enumerate().map(|(index, line)| self.place(line, index)).collect();
        while let Some(Reverse((.., index))) = waiting.pop() {
            let line = &mut lines[index];
            if self.serve(line) {
                line.old_claims.pop();
            } else {
                self.keep_old_claims(line);
                if !line.is_guaranteed {
                    continue;
                }
                line.restart(false);
            }
            waiting.push(self.place(line, index));
        }
        lines.iter_mut().for_each(|line| self.explain(line));
    }

    /// Past usage only breaks a tie, so it decides who gets freed room and never causes a fence.
    fn place(&self, line: &Line<'_, '_>, index: usize) -> Reverse<(Rank, bool, u64, usize)> {
        let shares = &self.ledger.shares;
        let used = if line.turn.is_some() { Usage::NONE } else { self.givers.used(self.ledger, line.group) };
        let past = sortable(line.past_usage / shares.of(line.group).weight);
        Reverse((shares.rank(line.group, used, line.is_guaranteed), line.turn.is_none(), past, index))
    }

    /// Boots or promises one worker, if the group can have another.
    fn serve(&mut self, line: &mut Line<'_, '_>) -> bool {
        const GENTLEST_FIRST: [Step; 3] = [Step::RemoveIdle, Step::Evict, Step::Fence];
        if let Some(lead) = line.turn.take() {
            line.has_had_turn = line.is_starved(lead) && self.find_worker(line, lead, &[Step::TakeTurn]);
            line.restart(self.ledger.shares.of(line.group).guarantee != Usage::NONE);
            return true;
        }
        while let Some(&lead) = line.order.get(line.stuck) {
            if line.queue[lead].count > 0 && self.find_worker(line, lead, &GENTLEST_FIRST) {
                return true;
            }
            line.stuck += 1;
        }
        if line.is_guaranteed || line.has_had_turn {
            return false;
        }
        line.has_had_turn = true;
        line.order
            .clone()
            .into_iter()
            .any(|lead| line.is_starved(lead) && self.find_worker(line, lead, &[Step::TakeTurn]))
    }

    fn shut_gate(&self, request: &Request<'_>, offer: &Offer) -> Option<&Reason> {
        choice::gates_for(request, offer)
            .map(|gate| &self.gates[gate])
            .find(|gate| gate.boots == 0)
            .map(|gate| &gate.reason)
    }

    fn find_worker(&mut self, line: &mut Line<'_, '_>, lead: usize, steps: &[Step]) -> bool {
        let (request, used) = (&line.queue[lead], self.givers.used(self.ledger, line.group));
        let mut open = choice::candidates(request, line.offers).unwrap_or_default();
        open.retain(|offer| self.shut_gate(request, offer).is_none());
        open.retain(|offer| !line.is_guaranteed || self.ledger.shares.guarantees(line.group, used, offer.charge));
        let fitting = open.iter().filter(|offer| self.ledger.admit(&offer.key, offer.charge, Horizon::Now).is_ok());
        if let Some(load) = pack::least_waste(&fitting.copied().collect::<Vec<_>>(), &line.queue, lead) {
            self.boot(line, lead, &load);
            return true;
        }

        let is_canary = matches!(request.id, RequestId::Canary(..));
        let (is_guaranteed, is_for_jobs) = (line.is_guaranteed, request.is_for_jobs());
        open.retain(|offer| steps.iter().any(|&step| !line.hopeless.contains(&(&offer.key, step))));
        // A turn is for one worker, so the smallest will do.
        let best = pack::least_waste(&open, &line.queue, lead)
            .filter(|_| steps != [Step::TakeTurn])
            .map(|load| &load.offer.key);
        open.sort_by_key(|offer| (Some(&offer.key) != best, pack::cost(offer.charge)));
        for (step, offer) in steps.iter().flat_map(|&step| open.iter().map(move |&offer| (step, offer))) {
            if line.hopeless.contains(&(&offer.key, step)) {
                continue;
            }
            if self.givers.make_room(self.ledger, &Need { offer, is_guaranteed, is_canary, is_for_jobs }, step) {
                self.promise(line, lead, offer, step);
                return true;
            }
            line.hopeless.extend(is_for_jobs.then_some((&offer.key, step)));
        }
        false
    }

    fn settle(&mut self, line: &mut Line<'_, '_>, load: &Load<'_>, reason: &Reason) {
        for (index, count) in choice::served(&line.queue, load) {
            self.plan.settle(&mut line.queue[index], count, reason.clone());
            line.served.insert(index);
        }
    }

    fn boot(&mut self, line: &mut Line<'_, '_>, lead: usize, load: &Load<'_>) {
        let (offer, queue) = (load.offer, &line.queue);
        let passed: BTreeSet<_> = offer.gates.iter().copied().chain(offer.unmeasured.map(|(_, gate)| gate)).collect();
        for gate in passed {
            self.gates[gate].boots = self.gates[gate].boots.saturating_sub(1);
        }
        self.ledger.charge(&offer.key, offer.charge, Horizon::Now);
        let shapes = load.jobs.iter().map(|&(index, _)| queue[index].shape);
        let first_call = shapes.max_by_key(|&shape| pack::weight(shape)).unwrap_or_default();
        let jobs = load.jobs.iter().map(|&(index, count)| (queue[index].id.clone(), count)).collect();
        self.plan.boots.push(Boot { offer: offer.key.clone(), request: queue[lead].id.clone(), first_call, jobs });
        self.settle(line, load, &Reason::Booting);
    }

    fn promise(&mut self, line: &mut Line<'_, '_>, lead: usize, offer: &Offer, step: Step) {
        let Some(load) = pack::least_waste(&[offer], &line.queue, lead) else { return };
        self.ledger.claim(Claim {
            request: line.queue[lead].id.clone(),
            offer: offer.key.clone(),
            charge: offer.charge,
            horizon: step.horizon(),
            is_turn: step == Step::TakeTurn,
            expires: self.now + CLAIM_LIFE,
        });
        self.settle(line, &load, &Reason::Reclaiming { is_slow: step.horizon() == Horizon::Later });
    }

    /// Why a request may not boot some or all of its offers, whatever the room.
    fn hindrance(&self, request: &Request<'_>, offers: &[Offer]) -> Option<Reason> {
        match choice::candidates(request, offers) {
            Ok(candidates) => candidates.iter().find_map(|offer| self.shut_gate(request, offer)).cloned(),
            Err(reason) => Some(reason),
        }
    }

    /// Why a request that is left over got no worker.
    fn obstacle(&self, request: &Request<'_>, offers: &[Offer]) -> Reason {
        let candidates = choice::candidates(request, offers).unwrap_or_default();
        let smallest = candidates.iter().min_by_key(|offer| pack::cost(offer.charge));
        let short = || smallest.and_then(|offer| self.ledger.obstacle(&offer.key, offer.charge));
        self.hindrance(request, offers).or_else(short).unwrap_or(Reason::Evaluating)
    }

    /// Room that was freed for a group stays its own while it cannot say what it wants just now.
    fn keep_old_claims(&mut self, line: &mut Line<'_, '_>) {
        let waiting = line.queue.iter().filter(|request| request.count > 0 && !line.old_claims.is_empty());
        let hindrances: Vec<_> = waiting.map(|request| self.hindrance(request, line.offers)).collect();
        let is_passing =
            |reason: &Reason| matches!(reason, Reason::Evaluating | Reason::Trial { .. } | Reason::Paced { .. });
        let is_paused = hindrances.iter().flatten().any(is_passing);
        let may_still_borrow = line.is_guaranteed && hindrances.contains(&None);
        if may_still_borrow || !(is_paused || line.queue.is_empty()) {
            return;
        }
        for claim in std::mem::take(&mut line.old_claims) {
            if self.ledger.admit(&claim.offer, claim.charge, claim.horizon).is_ok() {
                self.ledger
                    .claim(Claim { expires: if is_paused { self.now + CLAIM_LIFE } else { claim.expires }, ..claim });
            }
        }
    }

    fn explain(&mut self, line: &mut Line<'_, '_>) {
        let is_in_line = |request: &&Request<'_>| request.count > 0 && choice::candidates(request, line.offers).is_ok();
        let in_line = line.order.iter().map(|&index| &line.queue[index]).filter(is_in_line);
        self.plan.queues.insert(line.group.clone(), in_line.map(|request| request.id.clone()).collect());
        for request in line.queue.iter_mut().filter(|request| request.count > 0) {
            let (count, reason) = (request.count, self.obstacle(request, line.offers));
            self.plan.settle(request, count, reason);
        }
    }
}
