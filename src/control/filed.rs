//! Requests that people have filed, from their admission to their end.

use std::time::Duration;

use super::{Broker, Note, dependencies::Turn};
use crate::{
    model::*,
    plan::{self, Head, Ledger, Offer, Request, RequestId, Scope},
};

/// For one group, so that a script gone wrong cannot fill the memory.
const MOST_IN_A_DAY: usize = 1000;
const MOST_UNITS: u64 = 100_000;

pub fn as_request(Filed { id, filing, filed, .. }: &Filed) -> Request<'_> {
    let request = Request::for_workers(RequestId::Filed(id.clone()), filing.group.clone(), filing.ask.units());
    Request { ask: Some(&filing.ask), priority: filing.priority.into(), age: (*filed, 0), ..request }
}

impl Broker {
    pub(super) fn file(&mut self, filing: Filing, by: &str, role: Role) -> Result<FiledId, Refusal> {
        if let Some(earlier) = self.repeated(&filing, by)? {
            return Ok(earlier);
        }
        let request = self.admit_filing(filing, by, &[])?;
        let request = match request.filing.parts.is_empty() {
            true => self.confirm(Filed { size: self.size_of(&request)?, ..request }, role)?,
            false => self.with_bookings(request, role, &[])?,
        };
        let (id, text) =
            (request.id.clone(), format!("filed for {}, for {}", request.filing, roughly(request.duration())));
        self.save(request, Some(by), text);
        Ok(id)
    }

    /// The request that was filed with its key.
    pub(super) fn repeated(&self, filing: &Filing, by: &str) -> Result<Option<FiledId>, Refusal> {
        match filing.key.as_ref().and_then(|key| self.requests.with_key(by, key)) {
            Some(earlier) if earlier.filing != *filing => {
                Err(Refusal::Invalid(format!("this key was used for another request, {}", earlier.id)))
            }
            earlier => Ok(earlier.map(|earlier| earlier.id.clone())),
        }
    }

    /// Checks what holds for every request, and gives it its id. `siblings` are being filed with it, and before it.
    pub(super) fn admit_filing(&mut self, filing: Filing, by: &str, siblings: &[&Filed]) -> Result<Filed, Refusal> {
        self.check_duration(&filing.group, seconds(filing.seconds))?;
        if !(1..=MOST_UNITS).contains(&filing.ask.units()) {
            return Err(Refusal::Invalid(format!("ask for 1 to {}", filing.ask.amount(MOST_UNITS))));
        }
        if self.requests.filed_in_a_day(&filing.group, self.now) + siblings.len() >= MOST_IN_A_DAY {
            return Err(Refusal::Conflict(format!(
                "{} has filed {MOST_IN_A_DAY} requests in a day, which is the most",
                filing.group
            )));
        }
        self.check_dependencies(&filing, siblings)?;
        self.check_needs(&filing.needs)?;
        let id = FiledId::from(format!("{}{:010x}", Filed::PREFIX, self.random.u64(..) >> 24));
        let follows_sibling = filing.after.iter().any(|after| siblings.iter().any(|it| it.id == after.id));
        let queued = (!follows_sibling && matches!(self.turn_of(&filing), Turn::Come)).then_some(self.now);
        let (extra_seconds, started, end, size, site, run_up, bookings) = Default::default();
        Ok(Filed {
            id,
            filing,
            extra_seconds,
            by: by.into(),
            filed: self.now,
            queued,
            started,
            end,
            size,
            site,
            run_up,
            bookings,
        })
    }

    fn check_needs(&self, needs: &Needs) -> Result<(), Refusal> {
        needs.datasets.iter().try_for_each(|name| self.policy.data.home(name).map(drop)).map_err(Refusal::Invalid)?;
        let is_bookable = self.output_of(needs) == needs.output;
        is_bookable
            .then_some(())
            .ok_or_else(|| Refusal::Invalid("no site has a `storage` to book its output at".into()))
    }

    fn check_duration(&self, group: &GroupName, duration: Duration) -> Result<(), Refusal> {
        let most = self
            .policy
            .groups
            .get(group)
            .ok_or_else(|| Refusal::Invalid(format!("there is no group {group}")))?
            .max_request_duration;
        let is_allowed = !duration.is_zero() && duration <= most;
        is_allowed.then_some(()).ok_or_else(|| {
            Refusal::Invalid(format!("a request of {group} may have from 1s to {} ahead of it", roughly(most)))
        })
    }

    pub(super) fn offers_of(&self, group: &GroupName) -> Vec<Offer> {
        self.forecasts.of_group(self.policy.groups[group].home()).map(|(key, forecast)| forecast.offer(key)).collect()
    }

    /// Refuses what can never be met. It goes by limits, flavors, and the quota with no server in it.
    fn size_of(&self, request: &Filed) -> Result<Usage, Refusal> {
        let quotas = self.sites.iter().filter_map(|(name, site)| Some((Scope::Quota(name.clone()), site.quota?.limit)));
        let (mut offers, ledger) = (self.offers_of(&request.filing.group), Ledger::new(&self.policy, quotas));
        offers.retain(|offer| request.filing.needs.output == 0 || self.policy.storage_of(&offer.key.site).is_some());
        let size_on = |offers: &[Offer]| plan::size_of(&as_request(request), offers, ledger.clone());
        let sites =
            offers.chunk_by(|a, b| a.key.site == b.key.site).filter(|_| request.filing.spread == Spread::OneSite);
        let size = sites.map(size_on).reduce(Result::or).unwrap_or_else(|| size_on(&offers));
        size.map_err(|reason| match self.sites.iter().find(|(_, site)| site.catalog.is_none()) {
            Some((name, _)) => Refusal::Conflict(format!("site {name}'s flavors have not been read yet; try again")),
            None => Refusal::Never(reason),
        })
    }

    pub(super) fn save(&mut self, request: Filed, by: Option<&str>, text: String) {
        let (group, subject) = (Some(request.filing.group.clone()), Some(request.id.to_string()));
        self.effects.notes.push(Note::Change { kind: "request", group, subject, by: by.map(Into::into), text });
        self.effects.writes.push(Write::Request(request.clone().into()));
        self.heed_request(&request);
        self.requests.save(request);
    }

    fn find_request(&self, id: &FiledId) -> Result<&Filed, Refusal> {
        self.requests.get(id).ok_or_else(|| Refusal::NotFound(format!("there is no request {id}")))
    }

    pub(super) fn cancel(&mut self, id: &FiledId, by: &str) -> Result<(), Refusal> {
        let request = self.find_request(id)?.clone();
        if request.end.is_none() {
            self.save(
                Filed { end: Some(End { by: Some(by.into()), ..End::at(self.now) }), ..request },
                Some(by),
                "cancelled".into(),
            );
        }
        Ok(())
    }

    pub(super) fn extend(&mut self, id: &FiledId, more: Duration, by: &str, role: Role) -> Result<(), Refusal> {
        let mut request = self.find_request(id)?.clone();
        if request.end.is_some() {
            return Err(Refusal::Conflict(format!("{id} has ended; file a new request")));
        } else if request.is_job() || !request.filing.parts.is_empty() {
            return Err(Refusal::Invalid("neither a job nor a reservation on clusters can be extended".into()));
        }
        let ends_by = |start| request.until().is_some_and(|until| until <= start && start < until + more);
        let is_waited_for = |head: &&Head| {
            ends_by(head.promise.start) && self.holdings(&request).any(|worker| head.sites.contains(&worker.offer.site))
        };
        if let Some(Head { request: next, promise, .. }) =
            self.plan.heads.iter().find(is_waited_for).filter(|_| role < Role::Admin)
        {
            let start = promise.start;
            return Err(Refusal::Conflict(format!(
                "request {next} has been promised its room by {start}; ask an admin"
            )));
        }
        request.extra_seconds += more.as_secs();
        self.check_duration(
            &request.filing.group,
            request.until().map_or(request.duration(), |until| (until - self.now).min(request.duration())),
        )?;
        self.check_calendar(&request, role)?;
        self.save(request, Some(by), format!("extended by {}", roughly(more)));
        Ok(())
    }

    /// In the order of filing, so that a failure runs down a chain of requests in one pass.
    pub(super) fn advance_requests(&mut self) {
        self.requests.forget_old(self.now, |id| self.jobs.forget(id));
        let mut place = None;
        while let Some((request, text)) =
            { self.requests.after(place.take(), false).find_map(|request| self.next_stage(request)) }
        {
            place = Some((request.filed, request.id.clone()));
            self.save(request, None, text);
        }
    }

    /// Queues a request whose turn has come, starts its clock at its first worker, and ends it when its time is up.
    fn next_stage(&self, request: &Filed) -> Option<(Filed, String)> {
        let now = self.now;
        let ended = |failed_dependency, why: String| {
            Some((Filed { end: Some(End { failed_dependency, ..End::at(now) }), ..request.clone() }, why))
        };
        let Some(group) = self.policy.groups.get(&request.filing.group) else {
            let end = Some(End { failure: Some("its group is gone".into()), ..End::at(now) });
            return Some((Filed { end, ..request.clone() }, "ended, as its group is gone".into()));
        };
        let (needed, what) = match request.filing.spread {
            Spread::Gradual => (1, "its first worker"),
            _ => (request.filing.ask.units(), "all its workers"),
        };
        match (request.queued, request.until()) {
            (None, _) => match self.turn_of(&request.filing) {
                Turn::Come => Some((Filed { queued: Some(now), ..request.clone() }, "its turn has come".into())),
                Turn::After(_) => None,
                Turn::Never(id) => ended(Some(id.clone()), format!("cancelled, as request {id} has not succeeded")),
            },
            (Some(queued), _) if request.is_job() => self.next_stage_of_job(request, queued),
            (_, Some(until)) if until <= now => ended(None, "expired".into()),
            _ if request.started.is_none() && self.ready_units(request) >= needed => {
                Some((Filed { started: Some(now), ..request.clone() }, format!("has {what}")))
            }
            (Some(queued), None) if now - queued > group.max_request_duration => {
                ended(None, format!("expired, and never had {what}"))
            }
            _ => None,
        }
    }

    pub(super) fn holdings(&self, request: &Filed) -> impl Iterator<Item = &Worker> {
        let names = self.plan.holdings.get(&RequestId::Filed(request.id.clone())).filter(|_| request.end.is_none());
        names.into_iter().flatten().filter_map(|name| Some(&self.fleet.workers.get(name)?.record))
    }

    pub(super) fn ready_units(&self, request: &Filed) -> u64 {
        if let Ok((_, job)) = self.find_job(&request.id) {
            return job.shipments.values().map(|shipment| shipment.running.len()).sum();
        } else if request.is_booked() && self.wait_for_booking(request).is_none() {
            return request.filing.ask.units();
        }
        let (ask, ready) = (&request.filing.ask, self.holdings(request).filter(|worker| worker.phase == Phase::Ready));
        ready.map(|worker| ask.met_by(&worker.offer, worker.charge())).sum::<u64>().min(ask.units())
    }

    /// In the order of filing, from after this time and id.
    pub fn requests(&self, after: Option<(Timestamp, FiledId)>, with_ended: bool) -> impl Iterator<Item = &Filed> {
        self.requests.after(after, with_ended)
    }

    pub(super) fn waiting_of(&self, request: &Filed) -> Vec<Waiting> {
        let Filed { id, filing: Filing { group, ask, .. }, end, .. } = request;
        let outcomes = self.plan.outcomes.get(&RequestId::Filed(id.clone())).filter(|_| end.is_none());
        let waiting = |(count, reason): &(u64, Reason)| {
            let (group, subject) = (Some(group.clone()), Subject::Request { id: id.clone(), ask: ask.clone() });
            Waiting { group, subject, count: *count, reason: reason.clone(), why: reason.to_string() }
        };
        outcomes.into_iter().flatten().map(waiting).collect()
    }

    pub fn request(&self, id: &FiledId) -> Result<RequestStatus, Refusal> {
        let request = self.find_request(id)?;
        let ready = self.ready_units(request);
        Ok(RequestStatus {
            state: match &request.end {
                Some(end) if end.is_cancellation() => RequestState::Cancelled,
                Some(end) if end.failure.is_some() => RequestState::Failed,
                Some(_) if request.is_job() => RequestState::Succeeded,
                Some(_) => RequestState::Expired,
                None if ready == request.filing.ask.units() => RequestState::Filled,
                None if ready > 0 || self.holdings(request).next().is_some() => RequestState::Filling,
                None if request.filing.start > Some(self.now)
                    && (request.bookings.is_empty() || request.is_booked()) =>
                {
                    RequestState::Reserved
                }
                None => RequestState::Waiting,
            },
            ready,
            until: request.until(),
            workers: self.holdings(request).map(|worker| worker.name.clone()).collect(),
            waiting: self.waiting_of(request),
            request: request.clone(),
        })
    }
}
