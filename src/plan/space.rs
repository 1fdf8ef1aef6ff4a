//! How much more output each site's storage can be promised.

use std::collections::{BTreeMap, BTreeSet};

use super::{Request, RequestId};
use crate::model::{Reason, SiteName};

/// In MiB. Sites may share a storage, and one that has none takes no producer.
#[derive(Clone, Debug, Default)]
pub struct Space {
    pub storages: BTreeMap<SiteName, SiteName>,
    pub free: BTreeMap<SiteName, u64>,
    /// What a storage keeps for a producer that has waited long, and from which others.
    pub kept: BTreeMap<SiteName, (u64, BTreeSet<RequestId>)>,
}

impl Space {
    fn free_for(&self, request: &Request<'_>, storage: &SiteName) -> u64 {
        let kept = self.kept.get(storage).filter(|(_, behind)| behind.contains(&request.id));
        self.free[storage].saturating_sub(kept.map_or(0, |&(size, _)| size))
    }

    pub fn storages_of(&self, request: &Request<'_>) -> BTreeSet<&SiteName> {
        self.storages.iter().filter(|(site, _)| request.may_use(site)).map(|(_, storage)| storage).collect()
    }

    /// How many times the request's output fits at a site.
    pub fn room_for(&self, request: &Request<'_>, site: &SiteName) -> u64 {
        match request.output {
            0 => u64::MAX,
            each => self.storages.get(site).map_or(0, |storage| self.free_for(request, storage) / each),
        }
    }

    pub fn book(&mut self, request: &Request<'_>, site: &SiteName, count: u64) {
        if let Some(free) = self.storages.get(site).and_then(|storage| self.free.get_mut(storage)) {
            *free = free.saturating_sub(request.output.saturating_mul(count));
        }
    }

    /// How many times its output fits at all its sites together, and what stops the next.
    pub fn room_in_all(&self, request: &Request<'_>) -> (u64, Reason) {
        let own = self.storages_of(request);
        let (free, needs) = (own.iter().map(|storage| self.free_for(request, storage)), request.output);
        let left = free.clone().map(|free| free % needs).max().unwrap_or(0);
        (free.map(|free| free / needs).sum(), Reason::Storage { needs, free: left })
    }
}
