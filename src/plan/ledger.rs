//! The one account of capacity: what each limit allows, and what is charged to it now and once the
//! workers that are leaving have gone and the claims on their room are met.
//!
//! A worker is charged from its recorded intent until its site says it is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{ClusterRoom, RequestId, Shares, Space};
use crate::{
    model::{Dimension, GroupName, OfferKey, Reason, SiteName, Timestamp, Usage},
    policy::{ClusterSite, Policy},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Group(GroupName),
    Site(SiteName),
    /// The project's quota, less the servers that are not ours.
    Quota(SiteName),
    /// What the cloud has lately shown that it has hosts for.
    Hosts(SiteName),
}

impl Scope {
    fn limit_index(&self) -> usize {
        match self {
            Self::Group(_) | Self::Site(_) => 0,
            Self::Quota(_) => 1,
            Self::Hosts(_) => 2,
        }
    }

    pub fn covers(&self, offer: &OfferKey) -> bool {
        match self {
            Self::Group(group) => *group == offer.group,
            Self::Site(site) | Self::Quota(site) | Self::Hosts(site) => *site == offer.site,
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

/// What stops one more worker. It is cheap to make, as most are never put into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shortage {
    pub bound: Bound,
    pub dimension: Dimension,
}

/// Of the worker's own group or site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bound {
    Group,
    Budget,
    Site,
    Quota,
    Hosts,
    /// With the index of the group that keeps its guarantee back.
    NotLent(usize),
    NotRestartable,
}

impl Bound {
    const OF_SITE: [Self; 3] = [Self::Site, Self::Quota, Self::Hosts];

    pub fn is_groups(self) -> bool {
        matches!(self, Self::Group | Self::Budget)
    }

    pub fn is_sites(self) -> bool {
        Self::OF_SITE.contains(&self)
    }
}

#[derive(Clone, Debug)]
struct Account {
    /// A group has only the first. A site has its own, its quota's and its hosts'.
    limits: [Usage; 3],
    /// At each horizon.
    charged: [Usage; 3],
    /// The tasks, or in their own ledger the workers.
    beside: Usage,
    last_claimant: Option<GroupName>,
    cluster: Option<ClusterRoom>,
}

static OPEN: Account = Account {
    limits: [Usage::UNLIMITED; 3],
    charged: [Usage::NONE; 3],
    beside: Usage::NONE,
    last_claimant: None,
    cluster: None,
};

impl Default for Account {
    fn default() -> Self {
        OPEN.clone()
    }
}

/// Its hash maps are only ever looked up, so their order decides nothing.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    groups: FxHashMap<GroupName, Account>,
    sites: FxHashMap<SiteName, Account>,
    /// Of the sites that are not clusters.
    all: Account,
    pub shares: Arc<Shares>,
    /// The groups that get only their guarantee, each with the reason.
    pub over_budget: BTreeMap<GroupName, Reason>,
    pub claims: Vec<Claim>,
    pub space: Space,
}

impl Ledger {
    pub fn new(policy: &Policy, site_limits: impl IntoIterator<Item = (Scope, Usage)>) -> Self {
        let groups = policy.resource_groups().map(|(name, group)| (Scope::Group(name.clone()), group.limit));
        let sites = policy.sites.iter().map(|(name, site)| (Scope::Site(name.clone()), site.limit));
        let mut ledger = Self::default();
        ledger.groups.reserve(policy.groups.len());
        for (scope, limit) in groups.chain(sites).chain(site_limits) {
            let index = scope.limit_index();
            let account = match scope {
                Scope::Group(group) => ledger.groups.entry(group).or_default(),
                Scope::Site(site) | Scope::Quota(site) | Scope::Hosts(site) => ledger.sites.entry(site).or_default(),
            };
            account.limits[index] = limit;
        }
        let clouds = policy.sites.iter().filter(|(_, site)| site.cluster().is_none());
        ledger.shares = Shares::new(policy, clouds.map(|(name, _)| ledger.capacity(name)).sum(), 0).into();
        ledger
    }

    /// What a cluster is given takes the place of its quota.
    pub fn with_clusters(mut self, policy: &Policy, rooms: &BTreeMap<SiteName, ClusterRoom>) -> Self {
        for (site, &room) in rooms {
            let account = self.sites.entry(site.clone()).or_default();
            (account.limits[1], account.cluster) = (Usage { cpus: room.limit(), ..Usage::UNLIMITED }, Some(room));
        }
        let hosting = self.cluster_cpus(policy, |site| !site.flavors.is_empty());
        if hosting > 0 {
            self.shares = Shares::new(policy, self.shares.keepable, hosting).into();
        }
        self
    }

    fn cluster_cpus(&self, policy: &Policy, counts: impl Fn(&ClusterSite) -> bool) -> u64 {
        let accounts = policy.clusters().filter(|(_, site)| counts(site)).map(|(name, _)| self.site(name));
        accounts.map(|account| account.cluster.map_or(0, |room| room.total.min(account.limits[0].cpus))).sum()
    }

    /// Tasks count against limits, and against no worker's share.
    pub fn charge_beside(&mut self, group: &GroupName, site: &SiteName, charge: Usage) {
        self.groups.entry(group.clone()).or_default().beside += charge;
        self.sites.entry(site.clone()).or_default().beside += charge;
    }

    /// Workers and tasks change places, and the shares are those of the clusters.
    pub fn for_tasks(&self, policy: &Policy) -> Self {
        let shares = Shares::new(policy, Usage::NONE, self.cluster_cpus(policy, |_| true)).into();
        let mut ledger = Self { shares, claims: Vec::new(), ..self.clone() };
        for account in ledger.groups.values_mut().chain(ledger.sites.values_mut()) {
            let workers = account.charged.into_iter().fold(Usage::NONE, |most, sum| most.combine(sum, u64::max));
            (account.charged, account.beside) = ([account.beside; 3], workers);
        }
        ledger
    }

    /// The configured ones alone, for a task whose room is reserved.
    pub fn is_within_limits(&self, offer: &OfferKey, charge: Usage) -> bool {
        let has_room = |it: &Account| charge.fits_in(it.limits[0] - it.charged[Horizon::Now as usize] - it.beside);
        has_room(self.group(&offer.group)) && has_room(self.site(&offer.site))
    }

    /// By workers and tasks, now.
    pub fn all_at(&self, site: &SiteName) -> Usage {
        self.site(site).charged[Horizon::Now as usize] + self.site(site).beside
    }

    /// Of a cluster, with one more task.
    pub fn fullness(&self, site: &SiteName, charge: Usage) -> (bool, u64) {
        self.site(site).cluster.unwrap_or_default().fullness(self.all_at(site).cpus + charge.cpus)
    }

    pub fn with_space(self, space: Space) -> Self {
        Self { space, ..self }
    }

    /// The same limits, with nothing charged.
    pub fn emptied(&self) -> Self {
        let mut empty = Self { claims: Vec::new(), all: Account::default(), ..self.clone() };
        let accounts = empty.groups.values_mut().chain(empty.sites.values_mut());
        accounts.for_each(|account| *account = Account { charged: OPEN.charged, last_claimant: None, ..*account });
        empty
    }

    fn group(&self, group: &GroupName) -> &Account {
        self.groups.get(group).unwrap_or(&OPEN)
    }

    fn site(&self, site: &SiteName) -> &Account {
        self.sites.get(site).unwrap_or(&OPEN)
    }

    fn account(&self, scope: &Scope) -> &Account {
        match scope {
            Scope::Group(group) => self.group(group),
            Scope::Site(site) | Scope::Quota(site) | Scope::Hosts(site) => self.site(site),
        }
    }

    pub fn limit(&self, scope: &Scope) -> Usage {
        self.account(scope).limits[scope.limit_index()]
    }

    pub fn capacity(&self, site: &SiteName) -> Usage {
        self.site(site).limits.iter().fold(Usage::UNLIMITED, |least, &limit| least.combine(limit, u64::min))
    }

    pub fn charged(&self, scope: &Scope, horizon: Horizon) -> Usage {
        self.account(scope).charged[horizon as usize]
    }

    pub fn of_group(&self, group: &GroupName, horizon: Horizon) -> Usage {
        self.group(group).charged[horizon as usize]
    }

    fn change(&mut self, offer: &OfferKey, change: impl Fn(&mut Account)) {
        match self.groups.get_mut(&offer.group) {
            Some(account) => change(account),
            None => change(self.groups.entry(offer.group.clone()).or_default()),
        }
        let site = match self.sites.get_mut(&offer.site) {
            Some(account) => account,
            None => self.sites.entry(offer.site.clone()).or_default(),
        };
        change(site);
        if site.cluster.is_none() {
            change(&mut self.all);
        }
    }

    pub fn charge(&mut self, offer: &OfferKey, charge: Usage, from: Horizon) {
        self.change(offer, |account| account.charged[from as usize..].iter_mut().for_each(|sum| *sum += charge));
    }

    pub fn refund(&mut self, offer: &OfferKey, charge: Usage, from: Horizon) {
        self.change(offer, |account| account.charged[from as usize..].iter_mut().for_each(|sum| *sum = *sum - charge));
    }

    pub fn claim(&mut self, claim: Claim) {
        self.charge(&claim.offer, claim.charge, claim.horizon);
        self.change(&claim.offer, |account| account.last_claimant = Some(claim.offer.group.clone()));
        self.claims.push(claim);
    }

    /// Whether one more worker fits, from that horizon on.
    pub fn admit(&self, offer: &OfferKey, charge: Usage, from: Horizon) -> Result<(), Shortage> {
        let horizons = [Horizon::Now, Horizon::Soon, Horizon::Later];
        horizons[from as usize..].iter().try_for_each(|&horizon| self.admit_at(offer, charge, horizon))
    }

    pub fn admit_at(&self, offer: &OfferKey, charge: Usage, horizon: Horizon) -> Result<(), Shortage> {
        let check =
            |bound, free| charge.excess_over(free).map_or(Ok(()), |(dimension, ..)| Err(Shortage { bound, dimension }));
        let (group, site) = (self.group(&offer.group), self.site(&offer.site));
        let own = group.charged[horizon as usize];
        check(Bound::Group, group.limits[0] - own - group.beside)?;
        for (bound, &limit) in Bound::OF_SITE.into_iter().zip(&site.limits) {
            check(bound, limit - site.charged[horizon as usize] - site.beside)?;
        }

        let (shares, used) = (&self.shares, |group| self.of_group(group, horizon));
        if self.over_budget.contains_key(&offer.group) && !shares.guarantees(&offer.group, own, charge) {
            return check(Bound::Budget, Usage::NONE);
        }
        if site.cluster.is_some() {
            return Ok(());
        }
        let mut free = shares.keepable - self.all.charged[horizon as usize];
        for (index, group) in shares.keepers.iter().enumerate().filter(|(_, group)| **group != offer.group) {
            free = free - shares.kept(group, used(group));
            check(Bound::NotLent(index), free)?;
        }
        if shares.not_restartable.contains(&offer.group) && !shares.guarantees(&offer.group, own, charge) {
            let above = |group| used(group) - shares.of(group).guarantee;
            let unowned = shares.unowned - shares.not_restartable.iter().map(above).sum();
            check(Bound::NotRestartable, unowned + (shares.of(&offer.group).guarantee - own))?;
        }
        Ok(())
    }

    /// Why one more worker cannot be booted now.
    pub fn obstacle(&self, offer: &OfferKey, charge: Usage) -> Option<Reason> {
        self.obstacle_at(offer, charge, Horizon::Now)
    }

    pub fn obstacle_at(&self, offer: &OfferKey, charge: Usage, from: Horizon) -> Option<Reason> {
        let Shortage { bound, dimension } = self.admit(offer, charge, from).err()?;
        let account = match bound {
            _ if bound.is_groups() => self.group(&offer.group),
            _ if bound.is_sites() => self.site(&offer.site),
            _ => &self.all,
        };
        let (site, limit) = (offer.site.clone(), |index: usize| account.limits[index].get(dimension));
        Some(match (bound, account.last_claimant.clone()) {
            (_, Some(group)) if self.admit_at(offer, charge, from).is_ok() => Reason::RoomKept { group },
            (Bound::Group, _) => Reason::GroupLimit { group: offer.group.clone(), dimension, limit: limit(0) },
            (Bound::Budget, _) => self.over_budget[&offer.group].clone(),
            (Bound::Site, _) => Reason::SiteLimit { site, dimension, limit: limit(0) },
            (Bound::Quota, _) if account.cluster.is_some() => Reason::ClusterBusy { site },
            (Bound::Quota, _) => Reason::Quota { site, dimension, limit: limit(1) },
            (Bound::Hosts, _) => Reason::CloudFull { site },
            (Bound::NotLent(index), _) => Reason::NotLent { group: self.shares.keepers[index].clone() },
            (Bound::NotRestartable, _) => Reason::NotRestartable,
        })
    }

    /// The limits of the configuration that have been lowered under the workers, and will stay passed.
    pub fn passed_limits(&self) -> BTreeSet<Scope> {
        let is_passed = |account: &Account| !account.charged[Horizon::Later as usize].fits_in(account.limits[0]);
        let groups =
            self.groups.iter().filter(|(_, account)| is_passed(account)).map(|(name, _)| Scope::Group(name.clone()));
        groups
            .chain(
                self.sites.iter().filter(|(_, account)| is_passed(account)).map(|(name, _)| Scope::Site(name.clone())),
            )
            .collect()
    }
}
