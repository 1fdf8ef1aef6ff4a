//! Gives each offer its toll, from the prices and from how its site has lately done.

use std::{collections::BTreeMap, time::Duration};

use super::Broker;
use crate::{
    model::*,
    plan::{self, Toll},
};

const FORGIVE_AFTER: Duration = minutes(60);

impl Broker {
    /// For an offer and its flavor's size. A site with no price is free, and one not yet timed is quick.
    pub(super) fn tolls(&self) -> impl Fn(&OfferKey, Resources) -> Toll {
        let unit_price = |site: &SiteName, flavor: &FlavorName, size| {
            Some(self.policy.sites[site].prices.get(flavor)? / plan::cost(Usage::of_worker(size)) as f64)
        };
        let dearest_at = BTreeMap::from_iter(self.sites.iter().map(|(name, site)| {
            let flavors = site.catalog.iter().flat_map(|catalog| &catalog.flavors);
            (name, flavors.filter_map(|(flavor, &size)| unit_price(name, flavor, size)).fold(0.0, f64::max))
        }));
        let dearest = dearest_at.values().copied().fold(f64::MIN_POSITIVE, f64::max);
        let mut failures = BTreeMap::<_, u64>::new();
        for failure in self.fleet.failures.iter().filter(|failure| self.now - failure.at < FORGIVE_AFTER) {
            *failures.entry(&failure.offer.site).or_default() += 1;
        }
        move |OfferKey { site, flavor, .. }, size| {
            let (boot, failures) = (self.sites[site].boot_time.unwrap_or_default(), failures.get(site).copied());
            Toll::new(unit_price(site, flavor, size).unwrap_or(dearest_at[site]) / dearest, boot, failures.unwrap_or(0))
        }
    }
}
