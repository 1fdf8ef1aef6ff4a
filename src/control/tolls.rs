//! Gives each offer its toll, from the prices and from how its site has lately done.

use std::{collections::BTreeMap, time::Duration};

use super::Broker;
use crate::{
    model::*,
    plan::{self, Toll},
};

const FORGIVE_AFTER: Duration = minutes(60);

impl Broker {
    /// For an offer and its flavor's size. A flavor with no price is free, and a site not yet timed is quick.
    pub(super) fn tolls(&self) -> impl Fn(&OfferKey, Resources) -> Toll {
        let unit_price = |site: &SiteName, flavor: &FlavorName, size| {
            self.policy.sites[site]
                .prices
                .get(flavor)
                .map_or(0.0, |price| price / plan::cost(Usage::of_worker(size)) as f64)
        };
        let flavors = self.sites.iter().flat_map(|(name, site)| {
            site.catalog.iter().flat_map(|catalog| &catalog.flavors).map(move |(flavor, &size)| (name, flavor, size))
        });
        let dearest =
            flavors.map(|(site, flavor, size)| unit_price(site, flavor, size)).fold(f64::MIN_POSITIVE, f64::max);
        let mut failures = BTreeMap::<_, u64>::new();
        for failure in self.fleet.failures.iter().filter(|failure| self.now - failure.at < FORGIVE_AFTER) {
            *failures.entry(&failure.offer.site).or_default() += 1;
        }
        move |OfferKey { site, flavor, .. }, size| {
            let (boot, failures) = (self.sites[site].boot_time.unwrap_or_default(), failures.get(site).copied());
            Toll::new(unit_price(site, flavor, size) / dearest, boot, failures.unwrap_or(0))
        }
    }
}
