//! How much more each cluster can be given, by its load and by how the tasks in its queue fare.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Broker, demand::shape_of};
use crate::{
    model::*,
    plan::{ClusterRoom, Gate},
};

/// Longer than a scheduler's cycle.
pub const STALL: Duration = seconds(90);

/// Of a shipment's tasks that wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Moving,
    /// None of the job has lately started there, and the cluster is full.
    Stuck,
    /// The same, though it shows the CPUs free. Those are then not for this job.
    PassedOver,
    Unknown,
    Reserved,
}

impl Broker {
    pub(super) fn standing_of(&self, request: &Filed, job: &ClusterJob, it: &Shipment) -> Standing {
        let since = job.last_starts.get(&it.login.site).map_or(it.sent, |&start| start.max(it.sent));
        match () {
            () if self.reservation_of(request, job).is_some() => Standing::Reserved,
            () if self.doubt_about_shipment(it).is_some() => Standing::Unknown,
            () if it.waiting.is_empty() || self.now - since <= STALL => Standing::Moving,
            () if it.has_room_since.is_some_and(|at| self.now - at > STALL) => Standing::PassedOver,
            () => Standing::Stuck,
        }
    }

    pub(in crate::control) fn cluster_rooms(&self) -> BTreeMap<SiteName, ClusterRoom> {
        let mut rooms = BTreeMap::from_iter(self.policy.clusters().map(|(site, cluster)| {
            let (total, free) = self.load_of(site).map_or((0, 0), |load| (load.cpus, load.free_cpus));
            let mut room =
                ClusterRoom { total, free, has_queue: cluster.dialect.has_scheduler(), ..ClusterRoom::default() };
            let load_read = self.jobs.clusters.get(site).map(|view| view.load_read);
            for worker in self.fleet.at(site).map(|worker| &worker.record) {
                let is_newer_than_load = worker.phase == Phase::Ready && Some(worker.phase_since) > load_read;
                *if worker.phase.is_arriving() || is_newer_than_load { &mut room.waiting } else { &mut room.busy } +=
                    worker.size.cpus;
            }
            (site.clone(), room)
        }));
        for (request, job, it) in self.shipments() {
            let Some(room) = rooms.get_mut(&it.login.site) else { continue };
            let [running, waiting] =
                [&it.running, &it.waiting].map(|tasks| shape_of(&request.filing).cpus * tasks.len());
            match self.standing_of(request, job, it) {
                // Schedulers count reserved CPUs as free until they are used.
                Standing::Reserved => room.free += running,
                Standing::Moving => (room.busy, room.waiting) = (room.busy + running, room.waiting + waiting),
                // One job's or account's trouble must not hold up the others.
                Standing::Stuck | Standing::PassedOver | Standing::Unknown => room.busy += running + waiting,
            }
        }
        for (_, site, cpus) in self.bookings_in_force() {
            rooms
                .entry(site.clone())
                .and_modify(|it| (it.busy, it.free) = (it.busy + cpus, it.free.saturating_sub(cpus)));
        }
        let unsent = self.live_jobs().filter(|(request, job)| request.end.is_none() && !job.unsent.is_empty());
        let widths = BTreeSet::from_iter(unsent.map(|(request, _)| shape_of(&request.filing).cpus));
        for (site, room) in &mut rooms {
            let most = self.load_of(site).map_or(0, |load| load.largest.cpus.unwrap_or(load.cpus));
            // Opal counts a task of any size as one CPU.
            if !room.has_queue {
                room.free = room.free.min(room.total.saturating_sub(room.busy));
            }
            room.widest = widths.range(..=most.max(1)).next_back().copied().unwrap_or(0);
        }
        rooms
    }

    /// A worker is sent only to CPUs that are free, as one that waits in the queue would hold its jobs up.
    pub(in crate::control) fn gate_for_workers(&self, site: &SiteName, room: &ClusterRoom, size: Resources) -> Gate {
        match self.cluster_source(site, self.now) {
            Some(SourceStatus { fresh: false, name, .. }) => {
                Gate { boots: 0, reason: Reason::StaleReading { source: name } }
            }
            _ => {
                Gate { boots: room.unclaimed() / size.cpus.max(1), reason: Reason::ClusterBusy { site: site.clone() } }
            }
        }
    }
}
