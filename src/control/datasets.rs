//! Where the datasets that waiting work names are, and so which sites it may use. No pass waits for a look-up.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Reading, poll::Poll};
use crate::{model::*, plan::Reach, policy::Home};

const LOOK_UPS_AT_ONCE: usize = 4;
const LIFE: Duration = minutes(5);
/// Of the answer that it is not there yet.
const ABSENT_LIFE: Duration = seconds(10);
/// A site at which the data takes no more than this longer to read is as good as the best.
pub const NEAR: Duration = seconds(10);
/// Work waits for room near its data for as long as moving that would take, and at most this long.
const MOST_PATIENCE: Duration = minutes(60);

#[derive(Clone, Debug, Default)]
pub struct Datasets(BTreeMap<DatasetName, LookUp>);

#[derive(Clone, Debug, Default)]
struct LookUp {
    poll: Poll,
    /// The last good answer.
    found: Option<Dataset>,
    wanted_at: Timestamp,
}

impl Datasets {
    /// The sites' stores may have changed.
    pub fn expire(&mut self) {
        self.0.values_mut().for_each(|look_up| look_up.poll.hurry());
    }
}

impl Broker {
    pub(super) fn look_up_datasets(&mut self) {
        let of_jobs = self.pool.schedds.iter().flat_map(|(name, schedd)| {
            let classes = schedd.queue.classes.iter().filter(|class| class.data.is_some());
            classes
                .filter(|class| self.group_of(name, &class.submitter).is_ok())
                .filter_map(|it| it.data.as_ref()?.needs.as_ref().ok())
        });
        let names = of_jobs.chain(self.requests.open().map(|it| &it.filing.needs)).flat_map(|needs| &needs.datasets);
        let is_elsewhere = |name: &&DatasetName| matches!(self.policy.data.home(name), Ok(Home::Rucio | Home::Gfarm));
        let (wanted, now) = (BTreeSet::from_iter(names.filter(is_elsewhere).cloned()), self.now);
        wanted.into_iter().for_each(|name| self.datasets.0.entry(name).or_default().wanted_at = now);
        self.datasets.0.retain(|_, it| now - it.wanted_at < LIFE || it.poll.is_under_way());

        // Each catalog has its own turns, so that one that hangs holds up no other.
        for is_path in [false, true] {
            let mut own =
                Vec::from_iter(self.datasets.0.iter_mut().filter(|(name, _)| name.starts_with('/') == is_path));
            let turns = LOOK_UPS_AT_ONCE.saturating_sub(own.iter().filter(|(_, it)| it.poll.is_under_way()).count());
            own.sort_by_key(|(_, it)| it.poll.answered);
            let due = own.into_iter().filter(|(_, it)| it.wanted_at == now).filter_map(|(name, it)| {
                it.poll
                    .start(if it.found.is_some() { LIFE } else { ABSENT_LIFE }, now)
                    .then(|| Action::LookUp(name.clone()))
            });
            self.effects.actions.extend(due.take(turns));
        }
    }

    pub(super) fn on_dataset(&mut self, name: &DatasetName, reading: Reading<Option<Dataset>>) {
        let Some(look_up) = self.datasets.0.get_mut(name) else { return };
        let source = format_args!("dataset {name}");
        if let Some((found, _)) = look_up.poll.finish(source, reading, self.now, &mut self.effects.notes) {
            look_up.found = found;
        }
    }

    /// They are asked only when there is a question, so their age says nothing.
    pub(super) fn catalogs_status(&self, now: Timestamp) -> Option<SourceStatus> {
        let polls = self.datasets.0.values().map(|look_up| &look_up.poll);
        let worst = polls.max_by_key(|poll| (poll.is_failing(now), poll.read_at))?;
        Some(SourceStatus { fresh: !worst.is_failing(now), ..worst.status("data catalogs".into(), now) })
    }

    pub(super) fn dataset(&self, name: &DatasetName) -> Result<&Dataset, Reason> {
        match (self.policy.data.home(name), self.datasets.0.get(name)) {
            (Ok(Home::Listed(dataset)), _) => Some(dataset).filter(|dataset| !dataset.at.is_empty()),
            (Err(error), _) => return Err(Reason::BadData { error }),
            (_, Some(look_up)) if look_up.poll.read_at.is_some() => look_up.found.as_ref(),
            _ => return Err(Reason::StaleReading { source: format!("dataset {name}") }),
        }
        .ok_or_else(|| Reason::NoDataset { dataset: name.clone() })
    }

    /// Where work may go once it has `waited`. `suits` says whether it could run on the workers of an offer.
    pub(super) fn reach(
        &self,
        needs: &Needs,
        home: &GroupName,
        suits: impl Fn(&OfferKey, &super::forecast::Forecast) -> bool,
        waited: Duration,
    ) -> Result<Reach, Reason> {
        let suited = self.forecasts.of_group(home).filter(|(key, it)| suits(key, it)).map(|(key, _)| &key.site);
        self.reach_among(needs, home, suited.collect(), waited)
    }

    /// `suited` are the sites that could run it.
    pub(super) fn reach_among(
        &self,
        needs: &Needs,
        home: &GroupName,
        suited: Vec<&SiteName>,
        waited: Duration,
    ) -> Result<Reach, Reason> {
        let datasets = needs.datasets.iter().map(|name| self.dataset(name)).collect::<Result<Vec<_>, _>>()?;
        let missing =
            |site: &SiteName| datasets.iter().fold(0, |sum, it| u64::saturating_add(sum, it.missing_at(site)));
        let is_possible = |site: &&SiteName| {
            (needs.locality == Locality::Prefer || missing(site) == 0)
                && (self.output_of(needs) == 0 || self.policy.storage_of(site).is_some())
        };
        let open = self.policy.sites.iter().filter(|(_, site)| site.is_open_to(home)).map(|(name, _)| name);
        let sites = Vec::from_iter(open.chain([&self.policy.data.machines_at]).filter(is_possible));
        let least = suited.iter().copied().filter(is_possible).map(missing).min();
        let has_machines = sites.contains(&&self.policy.data.machines_at);
        if least.is_none() && !has_machines && (!suited.is_empty() || sites.is_empty()) {
            let is_stored = |site: &&SiteName| self.policy.storage_of(site).is_some();
            return Err(match self.output_of(needs) {
                needs @ 1.. if !suited.iter().any(is_stored) => Reason::Storage { needs, free: 0 },
                _ => Reason::NoReplica,
            });
        }
        let extra =
            |site| seconds(missing(site).saturating_sub(least.unwrap_or(u64::MAX)) / self.policy.data.bandwidth);
        let all = sites.into_iter().map(|site| (site.clone(), extra(site)));
        Ok(all.filter(|&(_, extra)| extra.min(MOST_PATIENCE) <= waited.max(NEAR)).collect())
    }
}
