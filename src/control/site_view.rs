//! What is known of each site: its catalog, its quota and our servers.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, Broker, Measure, Note, fleet::Tracked, poll::Poll};
use crate::model::*;

const QUIET_INTERVAL: Duration = minutes(1);
const TWIN: &str = "twin-";
const CEILING_LIFE: Duration = minutes(5);

#[derive(Clone, Debug, Default)]
pub struct SiteView {
    pub poll: Poll,
    pub catalog_poll: Poll,
    pub catalog: Option<Catalog>,
    pub quota: Option<QuotaView>,
    /// The most that the cloud seems to have hosts for, and until when that is believed.
    pub ceiling: Option<(Usage, Timestamp)>,
    /// The site asked for no calls until then.
    pub silent_until: Timestamp,
    /// From intent to ready, as a moving average.
    pub boot_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct QuotaView {
    pub limit: Usage,
    foreign: Usage,
    /// `None` once a refusal has shown it to be wrong.
    pub read_at: Option<Timestamp>,
}

impl QuotaView {
    pub fn status(&self, ours: Usage) -> QuotaStatus {
        QuotaStatus { limit: self.limit.into(), used: self.foreign + ours }
    }

    pub fn left_for_us(&self) -> Usage {
        self.limit.combine(
            self.foreign,
            |limit, foreign| if limit == u64::MAX { limit } else { limit.saturating_sub(foreign) },
        )
    }
}

impl SiteView {
    pub fn heed(&mut self, error: &SiteError, now: Timestamp) {
        match (error.kind, &mut self.quota) {
            (SiteErrorKind::SlowDown(pause), _) => self.silent_until = self.silent_until.max(now + pause),
            (SiteErrorKind::OverQuota, Some(quota)) => quota.read_at = None,
            _ => {}
        }
    }

    pub fn has_quota(&self) -> bool {
        self.quota.is_some_and(|quota| quota.read_at.is_some())
    }

    pub fn measure_boot(&mut self, took: Duration) {
        self.boot_time = Some(self.boot_time.map_or(took, |average| (3 * average + took) / 4));
    }
}

impl Broker {
    pub(super) fn read_sites(&mut self) {
        let now = self.now;
        for (name, site) in self.sites.iter_mut().filter(|(_, site)| site.silent_until <= now) {
            if site.catalog_poll.start(minutes(10), now) {
                self.effects.actions.push(Action::ReadCatalog(name.clone()));
            }
            let is_short = self
                .waiting
                .iter()
                .any(|waiting| matches!(&waiting.reason, Reason::Quota { site, .. } if site == name));
            let quota_interval = if is_short { seconds(15) } else { QUIET_INTERVAL };
            let with_quota = site.quota.and_then(|quota| quota.read_at).is_none_or(|read| now - read >= quota_interval);
            let workers = || self.fleet.at(name);
            let interval = workers().map(|worker| watch_interval(worker, now)).min().unwrap_or(QUIET_INTERVAL);
            let rest = if with_quota { seconds(1) } else { interval };
            if site.poll.start_after(rest.max(2 * site.poll.cost()), now) {
                // Those that are going come first, as a site that fails to answer may not be asked about all.
                let (going, staying): (Vec<_>, Vec<_>) =
                    workers().partition(|worker| worker.record.phase.departure().is_some());
                let known =
                    going.into_iter().chain(staying).filter_map(|worker| worker.record.server.clone()).collect();
                self.effects.actions.push(Action::ReadSite { site: name.clone(), known, with_quota });
            }
        }
    }

    pub(super) fn on_catalog(&mut self, name: &SiteName, reading: Result<Catalog, SiteError>) {
        let Some(site) = self.sites.get_mut(name) else { return };
        let reading = reading.inspect_err(|error| site.heed(error, self.now));
        let source = format_args!("site {name}'s catalog");
        if let Some((mut catalog, _)) = site.catalog_poll.finish(source, reading, self.now, &mut self.effects.notes) {
            // An image that is missing while it is replaced has not changed yet.
            for (image, id) in site.catalog.take().unwrap_or_default().images {
                catalog.images.entry(image).or_insert(id);
            }
            self.forecasts.set_catalog(&self.policy, &self.identity, name, &catalog, self.now);
            site.catalog = Some(catalog);
        }
    }

    pub(super) fn on_site(&mut self, name: &SiteName, reading: Result<SiteReading, SiteError>) {
        let Some(site) = self.sites.get_mut(name) else { return };
        let reading = reading.inspect_err(|error| site.heed(error, self.now));
        let source = format_args!("site {name}");
        let Some((reading, began)) = site.poll.finish(source, reading, self.now, &mut self.effects.notes) else {
            return;
        };
        let is_first = site.quota.is_none();

        let known =
            self.fleet.at(name).filter_map(|worker| Some((worker.record.server.clone()?, worker.record.name.clone())));
        let by_id: FxHashMap<_, _> = known.collect();
        // Two sites may share a project, and both list a server whose mark is damaged.
        let others = self.fleet.workers.values().filter(|worker| worker.record.offer.site != *name);
        let elsewhere: FxHashSet<_> = others.filter_map(|worker| worker.record.server.clone()).collect();
        let (mut surely_counted, mut homeless) = (Usage::default(), None);
        for server in reading.servers.into_iter().filter(|server| !elsewhere.contains(&server.id)) {
            let Some(name) = by_id.get(&server.id).cloned().or_else(|| self.adopt(&server)) else { continue };
            let Some(worker) = self.fleet.workers.get_mut(&name) else { continue };
            worker.twin_of = server.mark.map(|mark| mark.name).filter(|_| name.starts_with(TWIN));
            // A server joins the quota some time while it builds.
            let is_built = |state: &ServerState| *state != ServerState::Building;
            if worker.server_state.as_ref().map_or(is_first && is_built(&server.state), is_built) {
                surely_counted += worker.record.charge();
            }
            if server.is_homeless && worker.server_state != Some(ServerState::Failed) {
                homeless = Some(worker.record.clone());
            }
            worker.is_unborn = server.is_unborn;
            if let Some(took) = server.built_in.filter(|_| worker.is_timed && worker.built_in.is_none()) {
                worker.built_in = Some(took);
                self.effects.measures.push(Measure::Built(worker.record.offer.site.clone(), took));
            }
            (worker.server_state, worker.fault) = (Some(server.state), server.fault.or(worker.fault.take()));
        }
        homeless.into_iter().for_each(|worker| self.learn_ceiling(&worker));
        if let (Some(quota), Some(site)) = (reading.quota, self.sites.get_mut(name)) {
            // The quota and the list are two readings, so foreign use is known only within bounds.
            let least = quota.used - self.fleet.at(name).map(|worker| worker.record.charge()).sum();
            let most = quota.used - surely_counted;
            let believed = site.quota.filter(|old| old.read_at.is_some()).map_or(most, |old| old.foreign);
            let foreign = believed.combine(most, u64::min).combine(least, u64::max);
            site.quota = Some(QuotaView { limit: quota.limit, foreign, read_at: Some(began) });
        }
        for worker in reading.gone.iter().filter_map(|id| by_id.get(id)) {
            self.forget(worker, Departure::Vanished);
        }
    }

    /// A flavor that has never found a host may simply have none, which says nothing of the others.
    fn learn_ceiling(&mut self, homeless: &Worker) {
        let OfferKey { site, flavor, .. } = &homeless.offer;
        let housed = self.fleet.at(site).filter(|worker| worker.server_state != Some(ServerState::Failed));
        let has_worked = self.forecasts.templates.keys().any(|offer| offer.site == *site && offer.flavor == *flavor);
        let too_much = housed.map(|worker| worker.record.charge()).sum::<Usage>() + homeless.charge();
        let most = match homeless.size.gpus {
            0 => Usage { cpus: too_much.cpus.saturating_sub(1), ..Usage::UNLIMITED },
            _ => Usage { gpus: too_much.gpus - 1, ..Usage::UNLIMITED },
        };
        if let Some(site) = self.sites.get_mut(site).filter(|_| has_worked) {
            site.ceiling = Some((most, self.now + CEILING_LIFE));
        }
    }

    /// Takes in a server with our mark: one whose create was never answered, or one that the store lost.
    fn adopt(&mut self, server: &Server) -> Option<WorkerName> {
        let mark = server.mark.clone()?;
        let mut name = mark.name;
        let limit_seconds = self.policy.sites.get(&mark.offer.site).and_then(|site| Some(site.time_limit()?.as_secs()));
        // A proxy that repeats a create makes a twin, which must be counted and removed as well.
        if self.fleet.workers.get(&name).is_some_and(|worker| worker.record.server.is_some()) {
            name = format!("{TWIN}{}", server.id).into();
        }
        let worker = self.fleet.workers.entry(name.clone()).or_insert_with(|| {
            let intent = Worker::intend("", 0, mark.offer, mark.size, mark.recipe, self.now);
            let record = Worker { name: name.clone(), created: mark.created, limit_seconds, ..intent };
            self.effects.notes.push(Note::Adopted(record.clone()));
            Tracked::new(self.fleet.names.share(record), self.now)
        });
        worker.set_server(server.id.clone(), self.now, &mut self.effects);
        Some(name)
    }
}

/// A site is listed often only while something changes there.
fn watch_interval(worker: &Tracked, now: Timestamp) -> Duration {
    let slowing = |first| ((now - worker.record.phase_since) / 4).clamp(first, seconds(30));
    match worker.record.phase {
        Phase::Deleting(_) => slowing(seconds(2)),
        Phase::Intended | Phase::Booting => slowing(seconds(5)),
        Phase::Ready | Phase::Fenced(_) if worker.slot.is_none() || worker.failed_calls > 0 => seconds(10),
        Phase::Ready | Phase::Fenced(_) => QUIET_INTERVAL,
    }
}
