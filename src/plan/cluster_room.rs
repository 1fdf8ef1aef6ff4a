//! How much a cluster is given: its free CPUs, and a short queue so that none of them waits for us.

/// In CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClusterRoom {
    pub total: u64,
    /// Of what is charged to it, all that is not about to start.
    pub busy: u64,
    pub waiting: u64,
    pub free: u64,
    /// Of the tasks that could go there.
    pub widest: u64,
    /// Without one it may start all that it is given.
    pub has_queue: bool,
}

impl ClusterRoom {
    /// One more wave. A cluster that others fill still gets some, or its fair share would never come.
    fn allowance(&self) -> u64 {
        u64::from(self.has_queue) * (self.busy + self.free).clamp(self.total / 8, self.total).max(2 * self.widest)
    }

    pub fn limit(&self) -> u64 {
        self.busy + self.free + self.allowance()
    }

    /// The queue is filled only when it is half empty, so that native arrays are not tiny and a wide task finds room.
    pub fn is_stocked(&self) -> bool {
        self.waiting > self.free + self.allowance() / 2
    }

    pub fn unclaimed(&self) -> u64 {
        self.free.saturating_sub(self.waiting)
    }

    /// With so much charged: whether some of it would queue, and the part of the free CPUs or of the queue that is taken.
    pub fn fullness(&self, charged: u64) -> (bool, u64) {
        let sent = charged.saturating_sub(self.busy);
        match sent.checked_sub(self.free) {
            Some(queued @ 1..) => (true, (queued << 20) / self.allowance().max(1)),
            _ => (false, (sent << 20) / self.free.max(1)),
        }
    }
}
