//! The one account of capacity: what each limit allows, and what is charged to it now and once the
//! workers that are leaving have gone and the claims on their room are met.
//!
//! A worker is charged from its recorded intent until its site says it is gone.

use std::collections::BTreeMap;

use super::{RequestId, Shares};
use crate::{
    model::{Dimension, GroupName, OfferKey, Reason, SiteName, Timestamp, Usage},
    policy::Policy,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Group(GroupName),
    Site(SiteName),
    /// The project's quota, less the servers that are not ours.
    Quota(SiteName),
    /// What the cloud has lately shown that it has hosts for.
    Hosts(SiteName),
    All,
}

impl Scope {
    pub fn of_site(site: &SiteName) -> [Self; 3] {
        [Self::Site(site.clone()), Self::Quota(site.clone()), Self::Hosts(site.clone())]
    }

    /// The scope under which the charges are kept, as a site's three limits count the same workers.
    fn account(&self) -> Self {
        match self {
            Self::Quota(site) | Self::Hosts(site) => Self::Site(site.clone()),
            other => other.clone(),
        }
    }

    pub fn covers(&self, offer: &OfferKey) -> bool {
        match self {
            Self::Group(group) => *group == offer.group,
            Self::Site(site) | Self::Quota(site) | Self::Hosts(site) => *site == offer.site,
            Self::All => true,
        }
    }
}

/// From when on a charge counts, or stops counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Horizon {
    Now,
    /// When the workers that are empty or being evicted have gone.
    Soon,
    /// When the jobs on fenced workers have ended.
    Later,
}

/// Room promised for one worker, which nobody further back in line can take.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub request: RequestId,
    pub offer: OfferKey,
    pub charge: Usage,
    pub horizon: Horizon,
    pub is_turn: bool,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub scope: Scope,
    pub dimension: Dimension,
    pub reason: Reason,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    limits: BTreeMap<Scope, Usage>,
    charged: BTreeMap<Scope, [Usage; 3]>,
    pub shares: Shares,
    /// The groups that get only their guarantee, each with the reason.
    pub over_budget: BTreeMap<GroupName, Reason>,
    pub claims: Vec<Claim>,
}

impl Ledger {
    pub fn new(policy: &Policy, site_limits: impl IntoIterator<Item = (Scope, Usage)>) -> Self {
        let groups = policy.resource_groups().map(|(name, group)| (Scope::Group(name.clone()), group.limit));
        let sites = policy.sites.iter().map(|(name, site)| (Scope::Site(name.clone()), site.limit));
        let mut ledger = Self { limits: groups.chain(sites).chain(site_limits).collect(), ..Self::default() };
        ledger.shares = Shares::new(policy, policy.sites.keys().map(|site| ledger.capacity(site)).sum());
        ledger
    }

    /// The same limits, with nothing charged.
    pub fn emptied(&self) -> Self {
        Self {
            limits: self.limits.clone(),
            shares: self.shares.clone(),
            over_budget: self.over_budget.clone(),
            ..Self::default()
        }
    }

    pub fn limit(&self, scope: &Scope) -> Usage {
        self.limits.get(scope).copied().unwrap_or(Usage::UNLIMITED)
    }

    pub fn capacity(&self, site: &SiteName) -> Usage {
        Scope::of_site(site).iter().fold(Usage::UNLIMITED, |least, scope| least.combine(self.limit(scope), u64::min))
    }

    pub fn charged(&self, scope: &Scope, horizon: Horizon) -> Usage {
        self.charged.get(&scope.account()).map_or(Usage::NONE, |charged| charged[horizon as usize])
    }

    pub fn of_group(&self, group: &GroupName, horizon: Horizon) -> Usage {
        self.charged(&Scope::Group(group.clone()), horizon)
    }

    fn change(&mut self, offer: &OfferKey, from: Horizon, change: impl Fn(Usage) -> Usage) {
        for scope in [Scope::Group(offer.group.clone()), Scope::Site(offer.site.clone()), Scope::All] {
            self.charged.entry(scope).or_default()[from as usize..].iter_mut().for_each(|sum| *sum = change(*sum));
        }
    }

    pub fn charge(&mut self, offer: &OfferKey, charge: Usage, from: Horizon) {
        self.change(offer, from, |sum| sum + charge);
    }

    pub fn refund(&mut self, offer: &OfferKey, charge: Usage, from: Horizon) {
        self.change(offer, from, |sum| sum - charge);
    }

    pub fn claim(&mut self, claim: Claim) {
        self.charge(&claim.offer, claim.charge, claim.horizon);
        self.claims.push(claim);
    }

    /// Whether one more worker fits, from that horizon on.
    pub fn admit(&self, offer: &OfferKey, charge: Usage, from: Horizon) -> Result<(), Shortage> {
        let mut horizons = [Horizon::Now, Horizon::Soon, Horizon::Later].into_iter().filter(|&horizon| horizon >= from);
        horizons.try_for_each(|horizon| self.admit_at(offer, charge, horizon))
    }

    pub fn admit_at(&self, offer: &OfferKey, charge: Usage, horizon: Horizon) -> Result<(), Shortage> {
        let check = |scope: &Scope, free: Usage, reason: &dyn Fn(Dimension) -> Reason| match charge.excess_over(free) {
            Some((dimension, ..)) => Err(Shortage { scope: scope.clone(), dimension, reason: reason(dimension) }),
            None => Ok(()),
        };
        for scope in [Scope::Group(offer.group.clone())].into_iter().chain(Scope::of_site(&offer.site)) {
            let bound = self.limit(&scope);
            check(&scope, bound - self.charged(&scope, horizon), &|dimension| {
                let (site, limit) = (offer.site.clone(), bound.get(dimension));
                match &scope {
                    Scope::Group(group) => Reason::GroupLimit { group: group.clone(), dimension, limit },
                    Scope::Quota(_) => Reason::Quota { site, dimension, limit },
                    Scope::Hosts(_) => Reason::CloudFull { site },
                    Scope::Site(_) | Scope::All => Reason::SiteLimit { site, dimension, limit },
                }
            })?;
        }
        let (shares, used) = (&self.shares, |group| self.of_group(group, horizon));
        if let Some(reason) =
            self.over_budget.get(&offer.group).filter(|_| !shares.guarantees(&offer.group, used(&offer.group), charge))
        {
            return check(&Scope::Group(offer.group.clone()), Usage::NONE, &|_| reason.clone());
        }
        let mut free = shares.capacity - self.charged(&Scope::All, horizon);
        for group in shares.keepers.iter().filter(|group| **group != offer.group) {
            free = free - shares.kept(group, used(group));
            check(&Scope::All, free, &|_| Reason::NotLent { group: group.clone() })?;
        }
        if shares.not_restartable.contains(&offer.group) {
            let above = |group| used(group) - shares.of(group).guarantee;
            let unowned = shares.unowned - shares.not_restartable.iter().map(above).sum();
            let own = shares.of(&offer.group).guarantee - used(&offer.group);
            let free = if shares.guarantees(&offer.group, used(&offer.group), charge) { charge } else { unowned + own };
            check(&Scope::All, free, &|_| Reason::NotRestartable)?;
        }
        Ok(())
    }

    /// Why one more worker cannot be booted now.
    pub fn obstacle(&self, offer: &OfferKey, charge: Usage) -> Option<Reason> {
        let shortage = self.admit(offer, charge, Horizon::Now).err()?;
        let claim = self.claims.iter().rfind(|claim| shortage.scope.covers(&claim.offer));
        Some(match claim.filter(|_| self.admit_at(offer, charge, Horizon::Now).is_ok()) {
            Some(claim) => Reason::RoomKept { group: claim.offer.group.clone() },
            None => shortage.reason,
        })
    }

    /// The limits of the configuration, which may have been lowered under the workers.
    pub fn stated_limits(&self) -> Vec<Scope> {
        self.limits.keys().filter(|scope| matches!(scope, Scope::Group(_) | Scope::Site(_))).cloned().collect()
    }
}
