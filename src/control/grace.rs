//! `idle_grace = "auto"`: how long an empty worker waits for a job, from how long others had to.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::Broker;
use crate::{model::*, policy::IdleGrace};

const SAMPLES: usize = 32;
/// With fewer it waits as long as a boot takes, which costs at most twice what hindsight would.
const FEWEST_SAMPLES: usize = 8;
/// Letting a worker go too soon costs a boot twice: once in idle CPUs, and once in a job's wait.
const BOOTS_PER_MISS: u32 = 2;

#[derive(Clone, Debug, Default)]
pub struct Gaps(BTreeMap<GroupName, GroupGaps>);

#[derive(Clone, Debug, Default)]
struct GroupGaps {
    /// From a worker's last job until its group next needed that room.
    latest: VecDeque<Duration>,
    /// When each emptied that has gone since, and has not been missed yet.
    unmissed: VecDeque<Timestamp>,
    /// With the boot time that it is for.
    best: Option<(Duration, Duration)>,
}

impl GroupGaps {
    fn add(&mut self, gap: Duration) {
        self.latest.push_back(gap);
        self.latest.drain(..self.latest.len().saturating_sub(SAMPLES));
        self.best = None;
    }

    /// The grace that would have cost least.
    fn best(&self, boot: Duration) -> Duration {
        let cost = |grace: Duration| -> Duration {
            self.latest.iter().map(|&gap| if gap <= grace { gap } else { grace + BOOTS_PER_MISS * boot }).sum()
        };
        let choices = self.latest.iter().copied().filter(|&gap| gap <= IdleGrace::LONGEST_AUTO).chain([Duration::ZERO]);
        // A gap that has been seen may come again a little longer.
        choices.min_by_key(|&grace| cost(grace)).map_or(boot, |grace| grace + grace / 8)
    }
}

impl Gaps {
    pub fn add(&mut self, group: &GroupName, gap: Duration) {
        self.0.entry(group.clone()).or_default().add(gap);
    }

    pub fn let_go(&mut self, group: &GroupName, emptied: Timestamp) {
        let unmissed = &mut self.0.entry(group.clone()).or_default().unmissed;
        unmissed.push_back(emptied);
        unmissed.drain(..unmissed.len().saturating_sub(SAMPLES));
    }

    /// A worker is booted, in whose place the last one to go could have been kept.
    pub fn miss(&mut self, group: &GroupName, now: Timestamp) {
        let Some(gaps) = self.0.get_mut(group) else { return };
        gaps.unmissed.pop_back().into_iter().for_each(|emptied| gaps.add(now - emptied));
    }
}

impl Broker {
    pub(super) fn weigh_gaps(&mut self) {
        let (now, Some(boot)) = (self.now, self.boot_time()) else { return };
        for gaps in self.gaps.0.values_mut() {
            while let Some(emptied) = gaps.unmissed.pop_front_if(|emptied| now - *emptied > IdleGrace::LONGEST_AUTO) {
                gaps.add(now - emptied);
            }
            if gaps.latest.len() >= FEWEST_SAMPLES && gaps.best.is_none_or(|(known, _)| known != boot) {
                gaps.best = Some((boot, gaps.best(boot)));
            }
        }
    }

    pub(super) fn idle_grace(&self, OfferKey { group, site, .. }: &OfferKey) -> Option<Duration> {
        let learnt = || Some(self.gaps.0.get(group)?.best?.1);
        Some(match self.policy.groups.get(group)?.idle_grace {
            IdleGrace::Fixed(grace) => grace,
            IdleGrace::Auto => learnt()
                .or(self.sites[site].boot_time)
                .unwrap_or(minutes(2))
                .clamp(IdleGrace::SHORTEST_AUTO, IdleGrace::LONGEST_AUTO),
        })
    }
}
