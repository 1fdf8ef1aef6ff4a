//! Describes the open filed requests to the planner, and keeps what it has decided for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Broker, dependencies::Turn, filed::as_request};
use crate::{
    model::*,
    plan::{Reach, Request, RequestId, Terms},
};

/// For each request that needs its workers together and has only a part of them ready, since when.
pub type Parts = BTreeMap<FiledId, Timestamp>;

#[derive(Default)]
pub struct FiledDemand<'a> {
    pub requests: Vec<Request<'a>>,
    /// The outcomes of those that the planner is not given.
    pub left_out: Vec<(RequestId, Vec<(u64, Reason)>)>,
}

impl Broker {
    pub(super) fn filed_demand(&self) -> FiledDemand<'_> {
        let mut demand = FiledDemand::default();
        for filed in self.requests.open().filter(|request| self.policy.groups.contains_key(&request.filing.group)) {
            // A reservation on clusters is theirs to keep.
            if !filed.bookings.is_empty() && !filed.is_job() {
                let waiting = self.wait_for_booking(filed).map(|reason| (filed.filing.ask.units(), reason));
                demand.left_out.push((RequestId::Filed(filed.id.clone()), waiting.into_iter().collect()));
                continue;
            }
            match self.for_planner(filed) {
                Ok(request) => demand.requests.push(request),
                Err(reason) => {
                    demand.left_out.push((RequestId::Filed(filed.id.clone()), vec![(filed.filing.ask.units(), reason)]))
                }
            }
        }
        demand
    }

    fn for_planner<'a>(&self, filed: &'a Filed) -> Result<Request<'a>, Reason> {
        let filing = &filed.filing;
        let Some(queued) = filed.queued else {
            let Turn::After(earlier) = self.turn_of(filing) else { return Err(Reason::Evaluating) };
            return Err(Reason::After { request: earlier.clone() });
        };
        if filed.is_job() {
            return self.tasks_for_planner(filed, queued);
        }
        let gives_up = self.parts.get(&filed.id).map(|&since| since + self.patience_for(filed));
        if let Some(at) = gives_up.filter(|&at| at < self.now) {
            return Err(Reason::Regrouping { retry: at + self.patience_for(filed) });
        }
        let terms = Terms {
            spread: filing.spread,
            size: filed.size,
            lasts: filed.duration() + self.boot_time().unwrap_or_default(),
            expected: self.requests.habit_of(&filed.by).expected(filed.duration()),
            until: filed.until(),
            run_up: filing
                .start
                .map(|start| self.run_up(filed, start).ok_or(Reason::Reserved { start }))
                .transpose()?,
        };
        let (reach, output) = (self.reach_of(filed, queued)?, self.output_of(&filing.needs));
        let reach = self.within_time_limits(filed, reach);
        let output = if filed.site.is_some() { 0 } else { output };
        if let Some(doubt) = reach.as_ref().filter(|_| output > 0).and_then(|it| self.doubt_about_space(it.keys())) {
            return Err(doubt);
        }
        Ok(Request { terms: Some(Arc::new(terms)), reach: reach.map(Arc::new), output, ..as_request(filed) })
    }

    /// A cluster would end the workers of a reservation, or of a long request that needs them all together.
    fn within_time_limits(&self, filed: &Filed, reach: Option<Reach>) -> Option<Reach> {
        let Filing { start, spread, .. } = &filed.filing;
        let is_too_short = |site: &SiteName| {
            let limit = self.policy.sites.get(site).and_then(|site| site.time_limit()).map(Worker::open_for);
            limit.is_some_and(|open| start.is_some() || (*spread != Spread::Gradual && filed.duration() > open))
        };
        if !self.policy.clusters().any(|(site, _)| is_too_short(site)) {
            return reach;
        }
        let mut reach =
            reach.unwrap_or_else(|| self.policy.sites.keys().map(|site| (site.clone(), Duration::ZERO)).collect());
        reach.retain(|site, _| !is_too_short(site));
        Some(reach)
    }

    fn reach_of(&self, filed: &Filed, queued: Timestamp) -> Result<Option<Reach>, Reason> {
        let Filing { ask, needs, group, start, .. } = &filed.filing;
        if filed.site.is_some() || needs.is_empty() {
            return Ok(filed.site.clone().map(|site| [(site, Duration::ZERO)].into()));
        }
        let has_begun = start.is_some() || filed.started.is_some();
        let suits = |key: &OfferKey, it: &super::forecast::Forecast| ask.met_by(key, Usage::of_worker(it.size)) > 0;
        let waited = if has_begun { Duration::MAX } else { self.now - queued };
        // It keeps its workers, whatever has become of the data or the catalog.
        let held = self.holdings(filed).map(|worker| (worker.offer.site.clone(), Duration::ZERO));
        match self.reach(needs, self.policy.groups[group].home(), suits, waited) {
            Err(_) if has_begun && needs.locality == Locality::Prefer => Ok(None),
            Err(_) if self.holdings(filed).next().is_some() => Ok(Some(held.collect())),
            reach => Ok(Some(reach?.into_iter().chain(held).collect())),
        }
    }

    /// After a restart, the groups whose running requests cannot tell which workers are theirs until a catalog answers.
    pub(super) fn awaiting_catalogs(&self) -> BTreeSet<&GroupName> {
        let running = self
            .requests
            .open()
            .filter(|it| it.started.is_some() && !it.is_job() && it.filing.needs.locality == Locality::Require);
        let is_unread = |name| matches!(self.dataset(name), Err(Reason::StaleReading { .. }));
        let unsure = running.filter(|request| request.filing.needs.datasets.iter().any(is_unread));
        unsure.filter_map(|request| Some(self.policy.groups.get(&request.filing.group)?.home())).collect()
    }

    /// Time for a worker that does not join to be given up and replaced once.
    fn patience_for(&self, request: &Filed) -> Duration {
        let each = self
            .policy
            .sites
            .values()
            .map(|it| it.join_timeout * (1 + request.size.workers.div_ceil(it.max_booting) as u32));
        each.max().unwrap_or_default()
    }

    pub(super) fn watch_parts(&mut self) {
        let gangs = self.requests.open().filter(|it| it.filing.spread != Spread::Gradual && it.filing.start.is_none());
        let parts = gangs.filter_map(|request| {
            let (since, patience) = (self.parts.get(&request.id).copied(), self.patience_for(request));
            let has_part =
                self.holdings(request).next().is_some() && self.ready_units(request) < request.filing.ask.units();
            let since = match since {
                Some(since) if self.now - since > patience => (self.now - since < 2 * patience).then_some(since),
                _ => since.or(Some(self.now)).filter(|_| has_part),
            };
            Some((request.id.clone(), since?))
        });
        self.parts = parts.collect();
    }

    /// A request on one site keeps that for as long as it has workers, and a producer that has started until its end.
    pub(super) fn book_for_requests(&mut self) {
        let on_one_site =
            self.requests.open().filter(|it| it.filing.spread == Spread::OneSite && it.filing.start.is_none());
        let changed = Vec::from_iter(on_one_site.filter_map(|request| {
            let id = RequestId::Filed(request.id.clone());
            let placed = self.plan.placed.range((id.clone(), "".into())..).next().filter(|((its, _), _)| *its == id);
            let is_placeless = !self.plan.holdings.contains_key(&id) && !self.plan.under_way.contains(&id);
            let site = match (&request.site, placed) {
                (None, Some(((_, site), _))) => Some(site.clone()),
                (Some(_), _) if is_placeless && (request.started.is_none() || request.filing.needs.output == 0) => None,
                _ => return None,
            };
            Some(Filed { site, ..Filed::clone(request) })
        }));
        for request in changed {
            let text =
                request.site.as_ref().map_or("has given up its site".into(), |site| format!("is placed at {site}"));
            self.save(request, None, text);
        }
    }
}
