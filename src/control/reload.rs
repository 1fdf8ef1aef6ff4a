//! Takes on another policy, or shows what it would do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Broker, forecast::Forecasts};
use crate::{
    model::*,
    plan::Horizon,
    policy::{Identity, Policy, UnixGroups},
};

const WITNESSES: usize = 5;

/// A policy, with what has been read for it so that the first pass under it lacks nothing.
#[derive(Clone)]
pub struct Change {
    pub policy: Arc<Policy>,
    pub identity: Identity,
    pub unix: UnixGroups,
    pub catalogs: BTreeMap<SiteName, Catalog>,
}

impl Broker {
    /// Gives the policy each site that it drops while that still has workers, with no room, so that
    /// they drain and are deleted. Returns what is removed while in use.
    pub fn keep_busy_sites(&self, policy: &mut Policy) -> Vec<String> {
        let offers = || self.fleet.workers.values().map(|worker| &worker.record.offer);
        let open = self.requests.open().map(|request| &request.filing.group);
        let is_removed =
            |group: &&GroupName| self.policy.groups.contains_key(*group) && !policy.groups.contains_key(*group);
        let groups: BTreeSet<_> = offers().map(|offer| &offer.group).chain(open).filter(is_removed).collect();
        let mut removed: Vec<_> = groups.into_iter().map(|group| format!("group {group}")).collect();
        for name in offers()
            .map(|offer| &offer.site)
            .chain(self.clusters_in_use())
            .filter(|site| !policy.sites.contains_key(*site))
            .collect::<BTreeSet<_>>()
        {
            let site = self.policy.sites[name].clone();
            removed.extend((site.limit != Usage::NONE).then(|| format!("site {name}")));
            policy.sites.insert(name.clone(), crate::policy::Site { limit: Usage::NONE, ..site });
        }
        removed
    }

    /// A few of a site's servers, those first that are surest to be there.
    pub fn witnesses(&self, site: &SiteName) -> Vec<ServerId> {
        let mut workers = Vec::from_iter(self.fleet.at(site));
        workers.sort_by_cached_key(|it| (it.record.phase.departure().is_some(), it.slot.is_none()));
        workers.iter().filter_map(|worker| worker.record.server.clone()).take(WITNESSES).collect()
    }

    pub fn reload(
        &mut self,
        Change { policy, identity, unix, mut catalogs }: Change,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        if let Some(worker) =
            self.fleet.workers.values().find(|worker| !policy.sites.contains_key(&worker.record.offer.site))
        {
            return Err(Refusal::Conflict(format!(
                "site {} has just got a worker; try again",
                worker.record.offer.site
            )));
        }
        let is_moved = |name: &&SiteName| {
            policy.sites.get(*name).is_some_and(|new| !new.kind.is_reached_like(&self.policy.sites[*name].kind))
        };
        if let Some(site) = self.clusters_in_use().find(is_moved) {
            return Err(Refusal::Conflict(format!(
                "cluster {site} would lose sight of its tasks; give the other place a new name, or if it is the same cluster, restart"
            )));
        }
        let place = |policy: &Policy, site| Some(policy.sites.get(site)?.storage.as_ref()?.place.clone());
        let kept =
            Vec::from_iter(self.gauges.keys().filter(|&it| place(&self.policy, it) == place(&policy, it)).cloned());
        self.gauges.retain(|site, _| kept.contains(site));
        (self.policy, self.identity, self.now, self.has_news) = (policy, identity, now, true);
        self.sites.retain(|name, _| self.policy.sites.contains_key(name));
        self.forecasts = Forecasts::new(std::mem::take(&mut self.forecasts.templates));
        for (name, policy) in &self.policy.sites {
            let site = self.sites.entry(name.clone()).or_default();
            site.catalog = catalogs.remove(name).or(site.catalog.take());
            site.catalog_poll.hurry();
            if let Some(catalog) = &mut site.catalog {
                catalog.flavors.retain(|flavor, _| policy.has_flavor(flavor));
                self.forecasts.set_catalog(&self.policy, &self.identity, name, catalog, now);
            }
        }
        self.script_failures.clear();
        self.datasets.expire();
        self.trust.cover(&self.policy);
        self.believe(&unix);
        Ok(())
    }

    /// What a pass under the new policy would decide now. `occupants` have just been read.
    pub fn try_reload(&self, change: Change, occupants: Vec<Occupant>, now: Timestamp) -> Result<Outlook, Refusal> {
        let mut copy = self.clone();
        copy.reload(change, now)?;
        copy.pretend_to_need(occupants);
        copy.advance_workers();
        copy.make_plan();
        let mut outlook = copy.outlook();
        let was_open = |name: &WorkerName| self.fleet.workers[name].record.phase.departure().is_none();
        for (name, worker) in
            copy.fleet.workers.iter().filter(|(name, _)| was_open(name) && !copy.plan.takes.contains_key(*name))
        {
            let (jobs, cause) = (worker.status().jobs.unwrap_or(0), worker.record.phase.departure());
            outlook.steps.extend(cause.map(|cause| PlannedStep {
                name: name.to_string(),
                evicts: false,
                jobs,
                why: cause.to_string(),
            }));
        }
        Ok(outlook)
    }

    pub fn outlook(&self) -> Outlook {
        let (ledger, plan) = (self.ledger(), &self.plan);
        let groups = self.policy.resource_groups().map(|(name, _)| GroupOutlook {
            name: name.clone(),
            usage: ledger.of_group(name, Horizon::Now),
            entitlement: plan.entitlements.get(name).copied().unwrap_or_default(),
        });
        let step = |name: &WorkerName, evicts, why| {
            let jobs = self.worker(name).and_then(|worker| worker.jobs).unwrap_or(0);
            PlannedStep { name: name.to_string(), evicts, jobs, why }
        };
        let fences = plan.fences.iter().map(|(name, cause)| step(name, false, cause.to_string()));
        let takes =
            plan.takes.iter().map(|(name, take)| step(name, take.evicts, Claimant::why(take.claimant.as_ref())));
        let guests = plan.guests.iter().map(|(slot, claimant)| PlannedStep {
            name: slot.clone(),
            evicts: true,
            jobs: 1,
            why: Claimant::why(Some(claimant)),
        });
        Outlook {
            groups: groups.collect(),
            boots: tally(plan.boots.iter().map(|boot| &boot.offer)),
            steps: fences.chain(takes).chain(guests).collect(),
            promised: tally(plan.claims.iter().map(|claim| &claim.offer)),
        }
    }
}

pub fn tally<'o>(offers: impl Iterator<Item = &'o OfferKey>) -> Vec<Boots> {
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    offers.for_each(|offer| *counts.entry(offer).or_default() += 1);
    counts.into_iter().map(|(offer, count)| Boots { offer: offer.clone(), count }).collect()
}
