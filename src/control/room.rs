//! A slot's free room, as it is and as the queues that we hold saw it.

use std::time::Duration;

use crate::model::{Resources, Timestamp, seconds};

/// A slot is claimed a moment before its job stops being idle. Counting both the job and the
/// loss of its room would boot a worker for nothing, so lost room lingers for this long.
const SETTLE: Duration = seconds(5);

#[derive(Clone, Debug)]
pub struct FreeRoom {
    pub now: Resources,
    /// No job has come or gone since then.
    pub steady_since: Timestamp,
    /// Jobs that should fit have long waited beside it, so it counts as none until it changes.
    pub is_unusable: bool,
    /// Earlier and larger amounts, each with the time that it was seen to have ended.
    earlier: Vec<(Timestamp, Resources)>,
}

impl FreeRoom {
    pub fn new(free: Resources, now: Timestamp) -> Self {
        Self { now: free, steady_since: now, is_unusable: false, earlier: Vec::new() }
    }

    /// `queues_read` is when the oldest queue that matters was read.
    pub fn update(&mut self, free: Resources, queues_read: Timestamp, now: Timestamp) {
        // Free disk drifts all the time, and says nothing about claims.
        if (free.cpus, free.memory) != (self.now.cpus, self.now.memory) {
            self.earlier.push((now, self.now));
            (self.steady_since, self.is_unusable) = (now, false);
        }
        self.now = free;
        self.earlier.retain(|&(ended, room)| ended + SETTLE > queues_read && !room.fits_in(free));
    }

    pub fn as_queues_saw_it(&self, queues_read: Timestamp) -> Resources {
        let lingering = self.earlier.iter().filter(|(ended, _)| *ended + SETTLE > queues_read);
        lingering.fold(self.now, |most, &(_, room)| most.combine(room, u64::max))
    }
}
