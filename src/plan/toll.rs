//! What speaks against an offer, beside the room that it would waste: its price, a slow boot and recent failures.

use std::time::Duration;

/// The dearest CPU counts as so many more than one that costs nothing.
const PRICE_STEPS: f64 = 100.0;
const FREE: u64 = 5;
/// A boot of this many minutes doubles the toll, as do this many failures.
const SLOW: u64 = 30;
const SICK: u64 = 4;

/// A worker's size is multiplied by `whole` when offers are compared. Its parts are coarse, so that noise decides nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Toll {
    pub price: u64,
    pub whole: u64,
}

impl Default for Toll {
    fn default() -> Self {
        Self::new(0.0, Duration::ZERO, 0)
    }
}

impl Toll {
    /// `dearness` is its price for its size, as a part of the dearest offer's.
    pub fn new(dearness: f64, boot: Duration, failures: u64) -> Self {
        let price = FREE + (PRICE_STEPS * dearness).round() as u64;
        Self { price, whole: price * (SLOW + boot.as_secs() / 60) * (SICK + failures) }
    }

    /// The time that it takes to move a job's data weighs as much as that of a boot.
    pub fn with_transfer(self, transfer: Duration) -> u128 {
        u128::from(self.whole) * u128::from(60 * SLOW + transfer.as_secs())
    }
}
