//! The time that the core is given.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::model::Timestamp;

/// Starts at the wall clock and then runs steadily, so a jump of that clock passes no deadline.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    wall: Timestamp,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            wall: Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.wall + self.started.elapsed()
    }
}
