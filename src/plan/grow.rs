//! Finds a worker for the demand that found no room, one at a time and the best claim first. A
//! worker that does not fit now is promised the room of others that go.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    time::Duration,
};

use super::{
    Boot, Claim, Favour, Gate, Horizon, Ledger, Offer, Plan, Request, RequestId, RoomWorker,
    choice::{self, Queue},
    pack::{self, Load},
    reclaim::{Givers, Need, Step},
    shares::{Rank, sortable},
    together::Gangs,
};
use crate::model::{GroupName, QueueOrder, Reason, Resources, Timestamp, Usage, WorkerName};

/// A claim outlasts a moment in which its request is not seen, as between a factory's jobs.
pub const CLAIM_LIFE: Duration = Duration::from_secs(15);

pub struct Pass<'p, 's> {
    pub gates: &'p mut [Gate],
    pub ledger: &'p mut Ledger,
    pub givers: &'p mut Givers<'s>,
    pub plan: &'p mut Plan,
    /// The spare workers whose room is counted as about to be free.
    pub leaving: BTreeSet<&'s WorkerName>,
    pub order: QueueOrder,
    pub now: Timestamp,
}

/// One group's place in the pass.
pub struct Line<'s, 'a> {
    group: &'s GroupName,
    queue: Queue<'s, 'a>,
    /// That any one worker could run.
    most_jobs: u64,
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
    /// For each offer, the bits of the steps that cannot make room for it.
    hopeless: Vec<u8>,
    last_promise: Option<(Load<'s>, Step)>,
}

impl<'s, 'a> Line<'s, 'a> {
    pub fn new(queue: Queue<'s, 'a>, workers: Vec<&'s RoomWorker>, past_usage: f64, old_claims: Vec<Claim>) -> Self {
        let mut order: Vec<_> = (0..queue.requests.len()).collect();
        order.sort_by_key(|&index| queue.requests[index].place());
        let turn = old_claims.iter().find(|claim| claim.is_turn);
        let turn = turn.and_then(|claim| queue.requests.iter().position(|request| request.id == claim.request));
        let (served, hopeless) = (BTreeSet::new(), vec![0; queue.offers.len()]);
        let is_guaranteed = turn.is_none();
        Self {
            group: queue.home,
            most_jobs: queue.offers.iter().map(|offer| offer.best_case().cpus).max().unwrap_or(0),
            last_promise: None,
            queue,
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
        self.hopeless.fill(0);
        self.last_promise = None;
    }

    /// Whether the request has no worker that could ever serve it.
    fn is_starved(&self, lead: usize) -> bool {
        let request = &self.queue.requests[lead];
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

impl<'s> Pass<'_, 's> {
    pub fn run(&mut self, mut lines: Vec<Line<'s, '_>>, mut gangs: Gangs<'s, '_>) {
        self.start_guaranteed(&mut gangs);
        let mut priorities =
            BTreeSet::from_iter(gangs.waiting.iter().map(|it| self.ledger.shares.of(it.home).priority));
        for line in &mut lines {
            line.is_guaranteed &= self.ledger.shares.of(line.group).guarantee != Usage::NONE;
        }
        let mut waiting: BinaryHeap<_> =
            lines.iter().enumerate().map(|(index, line)| self.place(line, index)).collect();
        while let Some(Reverse((rank, .., index))) = waiting.pop() {
            // Of equal priorities gangs go first, or they would never find all their room free at once.
            if let Rank::Borrowing { lower_priority, .. } = rank {
                while let Some(&priority) = priorities.last().filter(|&&it| i64::from(it) >= -lower_priority) {
                    priorities.remove(&priority);
                    self.start_borrowing(&mut gangs, priority);
                }
            }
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
        priorities.into_iter().rev().for_each(|priority| self.start_borrowing(&mut gangs, priority));
        lines.iter_mut().for_each(|line| self.explain(line));
    }

    /// Past usage only breaks a tie, so it decides who gets freed room and never causes a fence.
    fn place(&self, line: &Line<'s, '_>, index: usize) -> Reverse<(Rank, bool, u64, usize)> {
        let shares = &self.ledger.shares;
        let used = if line.turn.is_some() { Usage::NONE } else { self.givers.used(self.ledger, line.group) };
        let past = sortable(line.past_usage / shares.of(line.group).weight);
        Reverse((shares.rank(line.group, used, line.is_guaranteed), line.turn.is_none(), past, index))
    }

    /// Boots or promises one worker, if the group can have another.
    fn serve(&mut self, line: &mut Line<'s, '_>) -> bool {
        if let Some(lead) = line.turn.take() {
            line.has_had_turn = line.is_starved(lead) && self.find_worker(line, lead, &[Step::TakeTurn]);
            line.restart(self.ledger.shares.of(line.group).guarantee != Usage::NONE);
            return true;
        }
        while let Some(&lead) = line.order.get(line.stuck) {
            if line.queue.requests[lead].count > 0 && self.backfill(line, lead) {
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

    /// A request that ends in time may have the room that is kept for a blocked one.
    fn backfill(&mut self, line: &mut Line<'s, '_>, lead: usize) -> bool {
        let passed = |head: &&super::Head| head.lets_pass(&line.queue.requests[lead], line.group, self.order, self.now);
        let lent = Vec::from_iter(self.plan.heads.iter().filter(passed).flat_map(|head| head.kept.clone()));
        lent.iter().for_each(|(offer, charge)| self.ledger.refund(offer, *charge, Horizon::Now));
        // What was hopeless without that room is not with it.
        line.hopeless.iter_mut().filter(|_| !lent.is_empty()).for_each(|steps| *steps = 0);
        let is_found = self.find_worker(line, lead, &Step::GENTLEST_FIRST);
        lent.iter().for_each(|(offer, charge)| self.ledger.charge(offer, *charge, Horizon::Now));
        is_found
    }

    pub(super) fn shut_gate(&self, request: &Request<'_>, offer: &Offer) -> Option<&Reason> {
        choice::gates_for(request, offer)
            .map(|gate| &self.gates[gate])
            .find(|gate| gate.boots == 0)
            .map(|gate| &gate.reason)
    }

    fn is_soon_open(&self, request: &Request<'_>, offer: &Offer) -> bool {
        let mut shut = choice::gates_for(request, offer).map(|gate| &self.gates[gate]).filter(|gate| gate.boots == 0);
        shut.all(|gate| matches!(gate.reason, Reason::Paced { .. } | Reason::Evaluating))
            && self.ledger.admit(&offer.key, offer.charge, Horizon::Now).is_ok()
    }

    fn find_worker(&mut self, line: &mut Line<'s, '_>, lead: usize, steps: &[Step]) -> bool {
        if self.repeat_promise(line, lead) {
            return true;
        }
        let (requests, used) = (&line.queue.requests, self.givers.used(self.ledger, line.group));
        let (request, all_steps) = (&requests[lead], steps.iter().fold(0, |bits, step| bits | step.bit()));
        let is_canary = matches!(request.id, RequestId::Canary(..));
        let mut open = Vec::new();
        for (index, offer) in
            line.queue.candidates(lead).filter(|&(index, _)| line.hopeless[index] & all_steps != all_steps || is_canary)
        {
            let is_its = !line.is_guaranteed || self.ledger.shares.guarantees(line.group, used, offer.charge);
            open.extend((self.ledger.space.room_for(request, &offer.key.site) > 0).then_some((index, offer, is_its)));
        }
        open.iter().filter(|(.., is_its)| !is_its).for_each(|&(index, ..)| line.hopeless[index] = u8::MAX);
        // Room that is only a moment away is waited for, rather than pay more or take any back.
        const NEVER: (Favour, u64) = (Favour::LAST, u64::MAX);
        let (mut soon_at, price) =
            (NEVER, |offer: &Offer| (request.advice_on(offer).unwrap_or_default(), offer.toll.price));
        open.retain(|&(_, offer, is_its)| {
            let is_open = is_its && self.shut_gate(request, offer).is_none();
            if is_its && !is_open && price(offer) < soon_at && self.is_soon_open(request, offer) {
                soon_at = price(offer);
            }
            is_open
        });
        open.retain(|(_, offer, _)| price(offer) <= soon_at);
        if open.is_empty() {
            return false;
        }
        let mut fitting = Vec::from_iter(open.iter().map(|&(_, offer, _)| offer));
        fitting.retain(|offer| self.ledger.admit_at(&offer.key, offer.charge, Horizon::Now).is_ok());
        if request.is_for_tasks() {
            return self.send_task(&mut line.queue.requests[lead], fitting);
        }
        let has_room_now = !fitting.is_empty();
        fitting.retain(|offer| self.ledger.admit(&offer.key, offer.charge, Horizon::Soon).is_ok());
        if let Some(load) = has_room_now.then(|| pack::best(fitting, requests, lead)).flatten() {
            self.boot(line, lead, &load);
            return true;
        }

        if soon_at < NEVER {
            return false;
        }

        // A turn is for one worker, so the smallest will do.
        let offers = Vec::from_iter(open.iter().map(|&(_, offer, _)| offer).filter(|_| steps != [Step::TakeTurn]));
        let best = pack::best(offers, requests, lead);
        let is_best = |offer: &Offer| best.as_ref().is_some_and(|load| std::ptr::eq(load.offer, offer));
        open.sort_by_key(|&(_, offer, _)| (!is_best(offer), pack::cost(offer.charge)));
        let (is_guaranteed, is_for_jobs) = (line.is_guaranteed, request.is_for_jobs());
        for (step, index, offer) in
            steps.iter().flat_map(|&step| open.iter().map(move |&(index, offer, _)| (step, index, offer)))
        {
            if line.hopeless[index] & step.bit() != 0 {
                continue;
            }
            let need = Need { offer, is_guaranteed, is_canary, is_for_jobs, reserving: None };
            if self.givers.make_room(self.ledger, &need, step) {
                let Some(load) = pack::least_waste(&[offer], requests, lead) else { return false };
                self.promise(line, &load, step);
                line.last_promise = (is_for_jobs && !has_room_now && step != Step::TakeTurn).then_some((load, step));
                return true;
            }
            line.hopeless[index] |= if is_for_jobs { step.bit() } else { 0 };
        }
        false
    }

    /// In the middle of a long queue on a full cloud, the search would only come to the same choice again.
    fn repeat_promise(&mut self, line: &mut Line<'s, '_>, lead: usize) -> bool {
        let Some((load, step)) = line.last_promise.take().filter(|(load, _)| load.lead == lead) else { return false };
        let (offer, requests, is_guaranteed) = (load.offer, &line.queue.requests, line.is_guaranteed);
        let is_same = requests[lead].count > line.most_jobs
            && requests[lead].output == 0
            && load.jobs.iter().all(|&(index, count)| requests[index].count >= count);
        let is_open = self.shut_gate(&requests[lead], offer).is_none()
            && (!is_guaranteed
                || self.ledger.shares.guarantees(line.group, self.givers.used(self.ledger, line.group), offer.charge));
        let need = Need { offer, is_guaranteed, is_canary: false, is_for_jobs: true, reserving: None };
        let is_promised = is_same && is_open && self.givers.make_room(self.ledger, &need, step);
        if is_promised {
            self.promise(line, &load, step);
            line.last_promise = Some((load, step));
        }
        is_promised
    }

    fn settle(&mut self, line: &mut Line<'s, '_>, load: &Load<'_>, reason: &Reason) {
        for (index, count) in choice::served(&line.queue.requests, load) {
            let (request, site) = (&mut line.queue.requests[index], &load.offer.key.site);
            let count = count.min(self.ledger.space.room_for(request, site));
            self.plan.settle_at(request, site, count, reason.clone(), &mut self.ledger.space);
            line.served.insert(index);
        }
    }

    fn boot(&mut self, line: &mut Line<'s, '_>, lead: usize, load: &Load<'_>) {
        let queue = &line.queue.requests;
        let shapes = load.jobs.iter().map(|&(index, _)| queue[index].shape);
        let first_call = shapes.max_by_key(|&shape| pack::weight(shape)).unwrap_or_default();
        let jobs = load.jobs.iter().map(|&(index, count)| (queue[index].id.clone(), count)).collect();
        self.create(load.offer, queue[lead].id.clone(), first_call, jobs);
        self.settle(line, load, &Reason::Booting);
    }

    pub(super) fn create(
        &mut self,
        offer: &Offer,
        request: RequestId,
        first_call: Resources,
        jobs: Vec<(RequestId, u64)>,
    ) {
        let passed: BTreeSet<_> = offer.gates.iter().copied().chain(offer.unmeasured.map(|(_, gate)| gate)).collect();
        for gate in passed {
            self.gates[gate].boots = self.gates[gate].boots.saturating_sub(1);
        }
        self.ledger.charge(&offer.key, offer.charge, Horizon::Now);
        self.plan.boots.push(Boot { offer: offer.key.clone(), request, first_call, jobs });
    }

    fn promise(&mut self, line: &mut Line<'s, '_>, load: &Load<'_>, step: Step) {
        let (offer, lead) = (load.offer, load.lead);
        self.ledger.claim(Claim {
            request: line.queue.requests[lead].id.clone(),
            offer: offer.key.clone(),
            charge: offer.charge,
            horizon: step.horizon(),
            is_turn: step == Step::TakeTurn,
            expires: self.now + CLAIM_LIFE,
        });
        self.settle(line, load, &Reason::Reclaiming { is_slow: step.horizon() == Horizon::Later });
    }

    /// Why a request may not boot some or all of its offers, whatever the room.
    fn hindrance(&self, queue: &Queue<'_, '_>, index: usize) -> Option<Reason> {
        let shut = || queue.candidates(index).find_map(|(_, offer)| self.shut_gate(&queue.requests[index], offer));
        queue.refusal(index).or_else(shut).cloned()
    }

    /// Why a request that is left over got no worker.
    pub(super) fn obstacle(&self, queue: &Queue<'_, '_>, index: usize) -> Reason {
        let (request, space) = (&queue.requests[index], &self.ledger.space);
        let offers = queue.candidates(index).map(|(_, offer)| offer);
        let smallest =
            offers.filter(|it| space.room_for(request, &it.key.site) > 0).min_by_key(|it| pack::cost(it.charge));
        let full = || (request.output > 0 && smallest.is_none()).then(|| space.room_in_all(request).1);
        let short = || smallest.and_then(|offer| self.ledger.obstacle(&offer.key, offer.charge));
        self.hindrance(queue, index).or_else(short).or_else(full).unwrap_or(Reason::Evaluating)
    }

    /// Room that was freed for a group stays its own while it cannot say what it wants just now.
    fn keep_old_claims(&mut self, line: &mut Line<'s, '_>) {
        let waiting =
            line.order.iter().filter(|&&index| line.queue.requests[index].count > 0 && !line.old_claims.is_empty());
        let hindrances: Vec<_> = waiting.map(|&index| self.hindrance(&line.queue, index)).collect();
        let is_paused = hindrances.iter().flatten().any(Reason::is_passing);
        let may_still_borrow = line.is_guaranteed && hindrances.contains(&None);
        if may_still_borrow || !(is_paused || line.order.is_empty()) {
            return;
        }
        for claim in std::mem::take(&mut line.old_claims) {
            if self.ledger.admit(&claim.offer, claim.charge, claim.horizon).is_ok() {
                self.ledger
                    .claim(Claim { expires: if is_paused { self.now + CLAIM_LIFE } else { claim.expires }, ..claim });
            }
        }
    }

    fn explain(&mut self, Line { group, queue, order, .. }: &mut Line<'s, '_>) {
        order.retain(|&index| queue.requests[index].count > 0);
        let in_line = order.iter().filter(|&&index| queue.refusal(index).is_none());
        self.plan
            .queues
            .entry(group.clone())
            .or_default()
            .extend(in_line.map(|&index| queue.requests[index].id.clone()));
        for &index in &*order {
            let (count, reason) = (queue.requests[index].count, self.obstacle(queue, index));
            self.plan.settle(&mut queue.requests[index], count, reason);
        }
    }
}
