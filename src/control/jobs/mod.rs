//! Jobs on clusters. The planner places their tasks as it does workers, and this carries that out.

mod bookings;
mod charges;
mod clusters;
mod demand;
mod moving;
mod orders;
mod report;
mod reserved;
mod room;
mod shipments;
mod submit;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::clusters::ClusterView;
use super::{Broker, poll::Poll, requests::Requests};
use crate::model::*;

const STORE_EVERY: std::time::Duration = seconds(5);

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    all: BTreeMap<FiledId, Arc<ClusterJob>>,
    /// Those that are open, or still have tasks on a cluster.
    live: BTreeSet<FiledId>,
    /// The shipments whose submit has not returned.
    sending: BTreeSet<(FiledId, u64)>,
    /// Those with progress that is not stored yet, and since when. A cluster would show it again.
    unstored: BTreeMap<FiledId, Timestamp>,
    /// When each user's expires.
    proxies: BTreeMap<String, Timestamp>,
    /// As of the last pass.
    busy: BTreeSet<Login>,
    clusters: BTreeMap<SiteName, ClusterView>,
    /// For each booking that may exist on a cluster.
    bookings: BTreeMap<(FiledId, SiteName), Poll>,
}

impl Jobs {
    /// Takes what is stored, and keeps what it has read of the clusters.
    pub fn load(&mut self, stored: Vec<ClusterJob>, proxies: BTreeMap<String, Timestamp>, requests: &Requests) {
        let is_live =
            |job: &&ClusterJob| !job.shipments.is_empty() || requests.get(&job.id).is_some_and(|it| it.end.is_none());
        self.live = stored.iter().filter(is_live).map(|job| job.id.clone()).collect();
        self.proxies = proxies;
        self.all = stored.into_iter().map(|job| (job.id.clone(), job.into())).collect();
        let booked =
            requests.after(None, true).flat_map(|it| it.bookings.keys().map(|site| (it.id.clone(), site.clone())));
        self.bookings = booked.map(|key| (key, Poll::default())).collect();
    }

    pub fn forget(&mut self, id: &FiledId) {
        self.all.remove(id);
        self.live.remove(id);
    }
}

impl Broker {
    fn live_jobs(&self) -> impl Iterator<Item = (&Filed, &ClusterJob)> {
        self.jobs.live.iter().filter_map(|id| Some((self.requests.get(id)?, &**self.jobs.all.get(id)?)))
    }

    fn shipments(&self) -> impl Iterator<Item = (&Filed, &ClusterJob, &Shipment)> {
        self.live_jobs().flat_map(|(request, job)| job.shipments.values().map(move |it| (request, job, it)))
    }

    fn change_job(&mut self, id: &FiledId, change: impl FnOnce(&mut ClusterJob)) {
        self.jobs.all.get_mut(id).map(Arc::make_mut).map(change);
        self.store_job(id);
    }

    fn store_job(&mut self, id: &FiledId) {
        self.jobs.unstored.remove(id);
        self.effects.writes.extend(self.jobs.all.get(id).cloned().map(Write::Job));
    }

    /// To be called when a request has changed.
    pub(super) fn heed_request(&mut self, request: &Filed) {
        if !request.is_job() && request.bookings.is_empty() {
            return;
        }
        for site in request.bookings.keys() {
            self.jobs.bookings.entry((request.id.clone(), site.clone())).or_default();
        }
        let has_uploads = self.jobs.all.get(&request.id).is_some_and(|job| !job.description.uploads.is_empty());
        self.effects
            .writes
            .extend((has_uploads && request.end.is_some()).then(|| Write::Uploads(request.id.clone(), [].into())));
        self.jobs.clusters.values_mut().for_each(|cluster| cluster.changed_at = self.now);
    }

    /// Starts the clock of a job whose turn has come at its first task, and ends it with its last.
    pub(super) fn next_stage_of_job(&self, request: &Filed, queued: Timestamp) -> Option<(Filed, String)> {
        let job = self.jobs.all.get(&request.id)?;
        if request.started.is_none() && !job.whereabouts().is_empty() {
            return Some((Filed { started: Some(self.now), ..request.clone() }, "has started".into()));
        }
        let patience = self.policy.groups[&request.filing.group].max_request_duration;
        // Its last tasks may have succeeded while their cluster could not be read.
        let is_read_since =
            |time| job.shipments.values().all(|it| self.poll_of(&it.login).is_some_and(|poll| poll.read_at >= time));
        let is_over = |it: &Filed| match it.until() {
            until if until <= Some(self.now) => is_read_since(until),
            _ => it.end.is_some(),
        };
        let failure = match self.reservation_of(request, job) {
            _ if job.shipments.is_empty() && job.unsent.is_empty() => report::failure_of(job),
            Some(reservation) if reservation.is_none_or(is_over) => Some("its reservation has ended".into()),
            None if request.started.is_none()
                && job.shipments.is_empty()
                && !job.is_paused
                && self.now - queued.max(job.renewed) > patience =>
            {
                Some(format!("it has not started in {}", roughly(patience)))
            }
            _ => {
                let is_lost = |id: &&FiledId| !job.sources.contains_key(*id) && !self.jobs.all.contains_key(*id);
                Some(format!("the outputs of {} are no longer kept", job.description.inputs_from.iter().find(is_lost)?))
            }
        };
        let text = failure.as_ref().map_or("has succeeded".into(), |why| format!("has failed: {why}"));
        Some((Filed { end: Some(End { failure, ..End::at(self.now) }), ..request.clone() }, text))
    }

    /// Ends a request that is open.
    fn fail(&mut self, id: &FiledId, why: String) {
        if let Some(request) = self.requests.get(id).filter(|request| request.end.is_none()).cloned() {
            let end = Some(End { failure: Some(why.clone()), ..End::at(self.now) });
            self.save(Filed { end, ..request }, None, format!("has failed: {why}"));
        }
    }

    /// After the plan.
    pub(super) fn drive_jobs(&mut self) {
        // Nothing can be done for the tasks of one that has ended, at a site that has been removed.
        let is_abandoned = |it: &Shipment| self.policy.cluster(&it.login.site).is_none();
        let ended =
            self.live_jobs().filter(|(request, job)| request.end.is_some() && job.shipments.values().all(is_abandoned));
        Vec::from_iter(ended.map(|(request, _)| request.id.clone()))
            .iter()
            .for_each(|id| _ = self.jobs.live.remove(id));
        self.note_sources();
        self.ship_planned();
        self.ship_into_reservations();
        self.move_waiting_tasks();
        self.drive_bookings();
        self.jobs.busy = self.busy_logins();
        let due = self.jobs.unstored.iter().filter(|(_, since)| self.now - **since >= STORE_EVERY);
        Vec::from_iter(due.map(|(id, _)| id.clone())).iter().for_each(|id| self.store_job(id));
    }

    fn note_sources(&mut self) {
        let lacking = self.live_jobs().flat_map(|(_, job)| {
            job.description.inputs_from.iter().filter(|id| !job.sources.contains_key(*id)).map(move |id| (job, id))
        });
        let found = Vec::from_iter(lacking.filter_map(|(job, id)| {
            let (_, source) = self.find_job(id).ok().filter(|(request, _)| request.has_succeeded())?;
            Some((job.id.clone(), id.clone(), (source.name().into(), report::fetches(source, None, OutputPart::Files))))
        }));
        found
            .into_iter()
            .for_each(|(job, id, outputs)| self.change_job(&job, |job| _ = job.sources.insert(id, outputs)));
    }
}
