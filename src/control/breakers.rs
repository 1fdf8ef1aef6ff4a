//! After failures: no boot for a while, then one probe at a time until one works.
//!
//! A failure may be the group's own, so at first it stops nothing but its offer. When several offers
//! fail with no success between them, the breaker of their flavor or their site opens too.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::poll::doubled;
use crate::{model::*, plan::Gate};

const FIRST_PAUSE: Duration = seconds(10);
const LONGEST_PAUSE: Duration = minutes(15);
/// A worker that fails after it has been ready for longer says nothing about the next.
pub const SHORT_LIFE: Duration = minutes(10);
/// For each offer that failed before it, so that the probe goes to one that may still work.
const HEAD_START: Duration = seconds(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Circuit {
    Offer(OfferKey),
    Flavor(SiteName, FlavorName),
    Site(SiteName),
    /// For refusals that any create would meet, such as the port quota.
    Creates(SiteName),
}

impl Circuit {
    pub fn covers(&self, offer: &OfferKey) -> bool {
        match self {
            Self::Offer(own) => own == offer,
            Self::Flavor(site, flavor) => *site == offer.site && *flavor == offer.flavor,
            Self::Site(site) | Self::Creates(site) => *site == offer.site,
        }
    }

    pub fn site(&self) -> &SiteName {
        match self {
            Self::Offer(OfferKey { site, .. }) | Self::Flavor(site, _) | Self::Site(site) | Self::Creates(site) => site,
        }
    }

    /// Each with how many offers must fail to open it.
    fn wider(offer: &OfferKey) -> [(Self, usize); 2] {
        [(Self::Flavor(offer.site.clone(), offer.flavor.clone()), 2), (Self::Site(offer.site.clone()), 3)]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Breakers {
    pub open: BTreeMap<Circuit, Breaker>,
    /// The offers that have begun to fail since the circuit's last success.
    failing: BTreeMap<Circuit, BTreeSet<OfferKey>>,
}

#[derive(Clone, Debug)]
pub struct Breaker {
    strikes: u32,
    pub struck: Timestamp,
    pub until: Timestamp,
    /// How long a probe must stay ready.
    probation: Duration,
    pub after: String,
}

impl Breakers {
    /// `lived` is how long the worker was ready.
    pub fn strike(&mut self, failure: &Failure, created: Timestamp, lived: Duration, random: &mut fastrand::Rng) {
        let offer = &failure.offer;
        let is_new = !self.open.contains_key(&Circuit::Offer(offer.clone()));
        for (circuit, enough) in Circuit::wider(offer) {
            let failing = self.failing.entry(circuit.clone()).or_default();
            failing.extend(is_new.then(|| offer.clone()));
            if failing.len() >= enough {
                self.trip(circuit, failure, created, lived, random);
            }
        }
        self.trip(Circuit::Offer(offer.clone()), failure, created, lived, random);
    }

    pub fn trip(
        &mut self,
        circuit: Circuit,
        failure: &Failure,
        created: Timestamp,
        lived: Duration,
        random: &mut fastrand::Rng,
    ) {
        let strikes = match self.open.get(&circuit) {
            // Workers that were sent together and fail together are one strike.
            Some(earlier) if created < earlier.struck => return,
            Some(earlier) => earlier.strikes + 1,
            None => 0,
        };
        let until = failure.at + doubled(FIRST_PAUSE, strikes, LONGEST_PAUSE).mul_f64(1.0 + random.f64() / 4.0);
        let probation = (2 * lived).min(SHORT_LIFE);
        self.open
            .insert(circuit, Breaker { strikes, struck: failure.at, until, probation, after: failure.to_string() });
    }

    pub fn accept_create(&mut self, site: &SiteName, created: Timestamp) {
        self.open.retain(
            |circuit, breaker| !matches!(circuit, Circuit::Creates(own) if own == site && created >= breaker.struck),
        );
    }

    /// A worker has been ready for this long. Where workers die young, only a probe proves anything.
    pub fn prove(&mut self, Worker { offer, created, .. }: &Worker, ready_for: Duration) {
        self.open.retain(|circuit, breaker| {
            let has_passed =
                breaker.probation.is_zero() || (*created >= breaker.struck && ready_for >= breaker.probation);
            matches!(circuit, Circuit::Creates(_)) || !circuit.covers(offer) || !has_passed
        });
        self.failing.retain(|circuit, _| !circuit.covers(offer) || self.open.contains_key(circuit));
    }

    /// How long after a shared breaker's pause the offer must leave the probe to others.
    pub fn handicap(&self, circuit: &Circuit, offer: &OfferKey) -> Duration {
        let own = self.open.get(&Circuit::Offer(offer.clone())).filter(|_| !matches!(circuit, Circuit::Offer(_)));
        let earlier = self.open.iter().filter(|(other, breaker)| {
            matches!(other, Circuit::Offer(other) if circuit.covers(other))
                && own.is_some_and(|own| breaker.struck <= own.struck)
        });
        HEAD_START * earlier.count() as u32
    }
}

impl Breaker {
    pub fn pause(&self, offer: &OfferKey, handicap: Duration, now: Timestamp) -> Option<Gate> {
        let (site, flavor, until) = (offer.site.clone(), offer.flavor.clone(), self.until + handicap);
        (now < until)
            .then(|| Gate { boots: 0, reason: Reason::BackOff { site, flavor, until, after: self.after.clone() } })
    }
}
