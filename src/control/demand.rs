//! Turns classes of idle jobs into requests, leaving out the jobs that no new worker would run.

use std::{collections::BTreeMap, sync::Arc};

use super::{Broker, pool_view::Schedd};
use crate::{
    model::*,
    plan::{Request, RequestId},
};

#[derive(Default)]
pub struct Demand<'a> {
    pub requests: Vec<Request<'a>>,
    pub left_out: BTreeMap<ClassId, Vec<(u64, Reason)>>,
}

/// Something in HTCondor that caps how many jobs run, however many workers there are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cap<'a> {
    Concurrency(&'a str),
    Quota(&'a str),
    Schedd(&'a ScheddName),
}

struct Headroom<'a> {
    negotiator: &'a Negotiator,
    schedds: &'a BTreeMap<ScheddName, Schedd>,
    used: BTreeMap<Cap<'a>, f64>,
}

impl<'a> Headroom<'a> {
    fn new(negotiator: &'a Negotiator, schedds: &'a BTreeMap<ScheddName, Schedd>) -> Self {
        let mut headroom = Self { negotiator, schedds, used: BTreeMap::new() };
        for (name, schedd) in schedds {
            for jobs in &schedd.queue.running {
                headroom.take(name, &jobs.draws, jobs.cpus_each, jobs.count);
            }
        }
        headroom
    }

    /// Each cap on such a job, with what one job takes of it and its size.
    fn caps(&self, schedd: &'a ScheddName, draws: &'a Draws, cpus: u64) -> Vec<(Cap<'a>, f64, f64)> {
        let limits = draws
            .limits
            .iter()
            .filter_map(|(name, each)| Some((Cap::Concurrency(name), *each, self.negotiator.limit(name)?)));
        let accounting = draws.accounting.as_deref().unwrap_or_default();
        let groups = accounting.match_indices('.').map(|(dot, _)| &accounting[..dot]);
        let quotas = groups
            .filter_map(|group| Some((Cap::Quota(group), cpus as f64, *self.negotiator.quotas.get(group)? as f64)));
        limits.chain(quotas).chain([(Cap::Schedd(schedd), 1.0, self.schedds[schedd].ad.max_running as f64)]).collect()
    }

    fn take(&mut self, schedd: &'a ScheddName, draws: &'a Draws, cpus: u64, count: u64) {
        for (cap, each, _) in self.caps(schedd, draws, cpus) {
            *self.used.entry(cap).or_default() += each * count as f64;
        }
    }

    /// How many more such jobs may start, and what stops the next.
    fn tightest(&self, schedd: &'a ScheddName, draws: &'a Draws, cpus: u64) -> Option<(u64, Reason)> {
        let room = |(cap, each, size): (Cap<'a>, f64, f64)| {
            (((size - self.used.get(&cap).unwrap_or(&0.0)) / each) as u64, cap, size)
        };
        let (count, cap, size) =
            self.caps(schedd, draws, cpus).into_iter().map(room).min_by_key(|&(count, ..)| count)?;
        Some((
            count,
            match cap {
                Cap::Concurrency(name) => Reason::ConcurrencyLimit { name: name.into(), limit: size },
                Cap::Quota(group) => Reason::NegotiatorQuota { group: group.into(), cpus: size as u64 },
                Cap::Schedd(schedd) => Reason::MaxJobsRunning { schedd: schedd.clone(), limit: size as u64 },
            },
        ))
    }
}

impl Broker {
    /// A class's group and shape, or why its jobs can never have a worker.
    pub(super) fn admit(&self, schedd: &ScheddName, class: &JobClass) -> Result<(GroupName, Resources), Reason> {
        if let Some(name) = class.foreign_universe.clone() {
            return Err(Reason::Universe { name });
        }
        Ok((self.group_of(schedd, &class.submitter)?, class.shape.ok_or(Reason::UnknownSize)?))
    }

    pub(super) fn demand(&self) -> Demand<'_> {
        let mut demand = Demand::default();
        let mut headroom = Headroom::new(&self.pool.negotiator, &self.pool.schedds);
        for (name, schedd) in &self.pool.schedds {
            for class in &schedd.queue.classes {
                let mut count = class.idle + class.unmaterialized;
                let left_out = demand.left_out.entry(class.id).or_default();
                let admitted = self.admit(name, class).and_then(|(group, shape)| {
                    Ok((self.placing(schedd, class, self.policy.groups[&group].home())?, group, shape))
                });
                let (placing, group, shape) = match admitted {
                    Ok(admitted) => admitted,
                    Err(reason) => {
                        left_out.push((count, reason));
                        continue;
                    }
                };
                let unmatched = self
                    .watches
                    .get(class.id)
                    .retry
                    .map(|retry| (u64::from(retry <= self.now), Reason::Unmatched { retry }));
                for (allowed, reason) in headroom.tightest(name, &class.draws, shape.cpus).into_iter().chain(unmatched)
                {
                    if allowed < count {
                        left_out.push((count - allowed, reason));
                        count = allowed;
                    }
                }
                let id = RequestId::Class(class.id);
                headroom.take(name, &class.draws, shape.cpus, count.min(self.could_start(&id)));
                let no_boot = self.doubt_about(name, class, &group, shape);
                let output = placing.as_ref().map_or(0, |placing| placing.output);
                // Producers take turns at a storage, and a class that never empties must not stay the oldest.
                let since =
                    if output > 0 { self.waiting_since(schedd, class) } else { self.watches.get(class.id).first_seen };
                demand.requests.push(Request {
                    starting: self.starting_within_a_boot(class.id, self.policy.groups[&group].home()),
                    shape,
                    priority: class.priority,
                    age: (since, demand.requests.len()),
                    matches: self.matcher.verdicts(class.id),
                    no_boot,
                    output,
                    reach: placing.map(|placing| Arc::new(placing.reach)),
                    ..Request::for_workers(id, group, count)
                });
            }
        }
        demand
    }

    /// Jobs that found no place in the last pass must not use up a cap that they share with others.
    fn could_start(&self, request: &RequestId) -> u64 {
        let outcomes = self.plan.outcomes.get(request).map_or(&[][..], Vec::as_slice);
        let is_moving =
            |reason: &Reason| reason.is_granted() || matches!(reason, Reason::Evaluating | Reason::Paced { .. });
        if outcomes.iter().all(|(_, reason)| is_moving(reason)) {
            return u64::MAX;
        }
        outcomes.iter().filter(|(_, reason)| is_moving(reason)).map(|(count, _)| count).sum()
    }

    /// What has yet to be read before anything boots for this class.
    pub(super) fn doubt_about(
        &self,
        schedd: &ScheddName,
        class: &JobClass,
        group: &GroupName,
        shape: Resources,
    ) -> Option<Reason> {
        let stale = |source| Some(Reason::StaleReading { source });
        if !self.pool.schedds[schedd].poll.is_fresh(self.now) {
            return stale(format!("schedd {schedd}"));
        }
        let mut unread = self.sites.iter().filter(|(_, site)| site.catalog.is_none());
        // The other sites need not wait for one that is down.
        if let Some((name, _)) =
            unread.find(|(_, site)| !site.catalog_poll.has_tried() || self.forecasts.offers.is_empty())
        {
            return stale(format!("site {name}"));
        }
        let verdicts = self.matcher.verdicts(class.id);
        let is_unjudged = self.forecasts.of_group(self.policy.groups[group].home()).any(|(_, forecast)| {
            shape.fits_in(forecast.unmeasured.unwrap_or(forecast.room)) && !verdicts.contains_key(&forecast.kind)
        });
        let is_early = !self.pool.negotiator_poll.has_tried()
            || self.pool.slots_poll.read_at < Some(self.watches.get(class.id).first_seen);
        (is_unjudged || is_early).then_some(Reason::Evaluating)
    }
}
