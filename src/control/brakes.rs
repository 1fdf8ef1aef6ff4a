//! Back-off after failures: no boot for a while, then one trial worker at a time until one works.

use std::{collections::BTreeMap, time::Duration};

use super::poll::doubled;
use crate::{model::*, plan::Gate};

const FIRST_PAUSE: Duration = seconds(10);
const LONGEST_PAUSE: Duration = minutes(15);

#[derive(Clone, Debug, Default)]
pub struct Brakes {
    /// A failure may be the flavor's or the group's, so it stops nothing wider than both.
    offers: BTreeMap<OfferKey, BackOff>,
    /// For refusals that any create would meet, such as the port quota.
    sites: BTreeMap<SiteName, BackOff>,
}

#[derive(Clone, Debug)]
pub struct BackOff {
    strikes: u32,
    struck: Timestamp,
    until: Timestamp,
    reason: Reason,
}

impl Brakes {
    pub fn back_off(&mut self, failure: &Failure, created: Timestamp, random: &mut fastrand::Rng) {
        strike(&mut self.offers, &failure.offer, failure, created, random);
    }

    pub fn back_off_site(&mut self, failure: &Failure, created: Timestamp, random: &mut fastrand::Rng) {
        strike(&mut self.sites, &failure.offer.site, failure, created, random);
    }

    pub fn recover(&mut self, offer: &OfferKey) {
        self.offers.remove(offer);
    }

    pub fn recover_site(&mut self, site: &SiteName, created: Timestamp) {
        self.sites.retain(|name, back_off| name != site || created < back_off.struck);
    }

    pub fn on_offer(&self, offer: &OfferKey) -> Option<&BackOff> {
        self.offers.get(offer)
    }

    pub fn on_site(&self, site: &SiteName) -> Option<&BackOff> {
        self.sites.get(site)
    }
}

fn strike<K: Ord + Clone>(
    all: &mut BTreeMap<K, BackOff>,
    key: &K,
    failure: &Failure,
    created: Timestamp,
    random: &mut fastrand::Rng,
) {
    let strikes = match all.get(key) {
        // Workers that were sent together and fail together are one strike.
        Some(earlier) if created < earlier.struck => return,
        Some(earlier) => earlier.strikes + 1,
        None => 0,
    };
    let until = failure.at + doubled(FIRST_PAUSE, strikes, LONGEST_PAUSE).mul_f64(1.0 + random.f64() / 4.0);
    let OfferKey { site, flavor, .. } = failure.offer.clone();
    let reason = Reason::BackOff { site, flavor, until, after: failure.to_string() };
    all.insert(key.clone(), BackOff { strikes, struck: failure.at, until, reason });
}

impl BackOff {
    /// `latest` is when the newest worker that is still on its way was created.
    pub fn gate(&self, site: &SiteName, latest: Option<Timestamp>, now: Timestamp) -> Gate {
        if now < self.until {
            return Gate { boots: 0, reason: self.reason.clone() };
        }
        Gate { boots: u64::from(latest < Some(self.struck)), reason: Reason::Trial { site: site.clone() } }
    }
}
