//! The one account of capacity: what each limit allows, what is charged to it, and the claims on
//! what is left. A worker is charged from its recorded intent until its site says it is gone.

use std::collections::BTreeMap;

use super::RequestId;
use crate::model::{GroupName, OfferKey, Reason, SiteName, Timestamp, Usage};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Group(GroupName),
    Site(SiteName),
    /// The project's quota, less the servers that are not ours.
    Quota(SiteName),
}

impl Scope {
    /// Every scope that a worker of this offer is charged to.
    pub fn of(offer: &OfferKey) -> [Self; 3] {
        [Self::Group(offer.group.clone()), Self::Site(offer.site.clone()), Self::Quota(offer.site.clone())]
    }

    pub fn covers(&self, offer: &OfferKey) -> bool {
        match self {
            Self::Group(group) => *group == offer.group,
            Self::Site(site) | Self::Quota(site) => *site == offer.site,
        }
    }
}

/// Room kept for one worker that does not fit yet, so that later and smaller ones cannot take it.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub request: RequestId,
    pub offer: OfferKey,
    pub charge: Usage,
    /// A request that its group's own limit stops keeps nothing from other groups.
    pub binds_site: bool,
    /// When its group had last been served. The claim keeps this place while it lasts.
    pub turn: u64,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub scope: Scope,
    pub reason: Reason,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    limits: BTreeMap<Scope, Usage>,
    charged: BTreeMap<Scope, Usage>,
    /// The part of `charged` that is fenced or being deleted.
    leaving: BTreeMap<Scope, Usage>,
    /// Charges that stay whatever the demand, by group: warm floors.
    pinned: Vec<(OfferKey, Usage)>,
    /// In the order of their turns, at most one for each group.
    claims: Vec<Claim>,
}

impl Ledger {
    pub fn with_claims(claims: Vec<Claim>) -> Self {
        Self { claims, ..Self::default() }
    }

    pub fn set_limit(&mut self, scope: Scope, limit: Usage) {
        self.limits.insert(scope, limit);
    }

    pub fn limit(&self, scope: &Scope) -> Usage {
        self.limits.get(scope).copied().unwrap_or(Usage::UNLIMITED)
    }

    pub fn charged(&self, scope: &Scope) -> Usage {
        self.charged.get(scope).copied().unwrap_or_default()
    }

    pub fn charge(&mut self, offer: &OfferKey, charge: Usage) {
        for scope in Scope::of(offer) {
            *self.charged.entry(scope).or_default() += charge;
        }
    }

    pub fn refund(&mut self, offer: &OfferKey, charge: Usage) {
        for scope in Scope::of(offer) {
            self.charged.entry(scope).and_modify(|charged| *charged = *charged - charge);
        }
    }

    pub fn mark_leaving(&mut self, offer: &OfferKey, charge: Usage) {
        for scope in Scope::of(offer) {
            *self.leaving.entry(scope).or_default() += charge;
        }
    }

    pub fn pin(&mut self, offer: &OfferKey, charge: Usage) {
        self.pinned.push((offer.clone(), charge));
    }

    /// The ledger once everything that is leaving has gone, with no claims.
    pub fn settled(&self) -> Self {
        let remaining = |(scope, &charged): (&Scope, &Usage)| {
            (scope.clone(), charged - self.leaving.get(scope).copied().unwrap_or_default())
        };
        Self { limits: self.limits.clone(), charged: self.charged.iter().map(remaining).collect(), ..Self::default() }
    }

    /// Whether one more worker fits beside what is charged and the claims ahead of this request.
    pub fn admit(&self, request: &RequestId, offer: &OfferKey, charge: Usage) -> Result<(), Shortage> {
        let scopes = Scope::of(offer);
        for scope in &scopes {
            self.check_limit(scope, self.charged(scope), charge)?;
        }
        for scope in scopes {
            let mut free = self.limit(&scope) - self.charged(&scope);
            for claim in self.claims.iter().take_while(|claim| claim.request != *request) {
                if scope.covers(&claim.offer) && (claim.binds_site || matches!(scope, Scope::Group(_))) {
                    free = free - claim.charge;
                    if !charge.fits_in(free) {
                        return Err(Shortage { scope, reason: Reason::RoomKept { group: claim.offer.group.clone() } });
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether waiting could ever help. A claim that cannot be met would only keep room idle.
    pub fn could_ever_admit(&self, offer: &OfferKey, charge: Usage) -> bool {
        Scope::of(offer).iter().all(|scope| {
            let others = self.pinned.iter().filter(|(pinned, _)| pinned.group != offer.group && scope.covers(pinned));
            self.check_limit(scope, others.map(|&(_, charge)| charge).sum(), charge).is_ok()
        })
    }

    fn check_limit(&self, scope: &Scope, charged: Usage, charge: Usage) -> Result<(), Shortage> {
        let bound = self.limit(scope);
        let Some((dimension, ..)) = charge.excess_over(bound - charged) else { return Ok(()) };
        let limit = bound.get(dimension);
        let reason = match scope.clone() {
            Scope::Group(group) => Reason::GroupLimit { group, dimension, limit },
            Scope::Site(site) => Reason::SiteLimit { site, dimension, limit },
            Scope::Quota(site) => Reason::Quota { site, dimension, limit },
        };
        Err(Shortage { scope: scope.clone(), reason })
    }

    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    pub fn into_claims(self) -> Vec<Claim> {
        self.claims
    }

    /// Renews a request's claim, or adds one if its group has none.
    pub fn claim(&mut self, claim: Claim) {
        match self.claims.iter_mut().find(|held| held.offer.group == claim.offer.group) {
            None => self.claims.push(claim),
            Some(held) if held.request == claim.request => *held = Claim { turn: held.turn, ..claim },
            Some(_) => {}
        }
        self.claims.sort_by_key(|claim| claim.turn);
    }

    pub fn drop_claim(&mut self, request: &RequestId) {
        self.claims.retain(|claim| claim.request != *request);
    }

    pub fn expire_claims(&mut self, now: Timestamp) {
        self.claims.retain(|claim| claim.expires > now);
    }
}
