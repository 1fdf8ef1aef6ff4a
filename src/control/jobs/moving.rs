//! Takes back tasks that wait in one cluster's queue while another has free CPUs. The planner then places them anew.

use std::{collections::BTreeMap, time::Duration};

use super::{Broker, demand::shape_of, room::Standing, shipments::LONGEST_PAUSE};
use crate::{
    control::poll::doubled,
    model::*,
    plan::{ClusterRoom, Horizon, Ledger},
};

/// A task that has waited for this long may move. It doubles with each move that starts nothing.
const FIRST_MOVE: Duration = seconds(3);

/// A shipment's number, whether its cluster passes it over, and a task.
type Recall = (u64, bool, u32);

impl Broker {
    pub(super) fn move_waiting_tasks(&mut self) {
        let may_move = |(request, job): &(&Filed, &ClusterJob)| {
            request.end.is_none() && !job.is_paused && job.shipments.values().any(|it| !it.waiting.is_empty())
        };
        let jobs = Vec::from_iter(self.live_jobs().filter(may_move));
        if jobs.is_empty() || self.jobs.clusters.len() < 2 {
            return;
        }
        let (mut rooms, mut ledger) = (self.cluster_rooms(), self.ledger().for_tasks(&self.policy));
        let all = jobs.into_iter().map(|(it, job)| (job.id.clone(), self.recalls(it, job, &mut rooms, &mut ledger)));
        for (id, recalls) in Vec::from_iter(all.filter(|(_, recalls)| !recalls.is_empty())) {
            self.note_job(
                &id,
                format!("{} to move to a cluster with free CPUs", counted(recalls.len(), "waiting task")),
            );
            let until = self.now + LONGEST_PAUSE;
            self.change_job(&id, |job| {
                job.moves += 1;
                for (number, is_passed_over, task) in recalls {
                    let Some(shipment) = job.shipments.get_mut(&number) else { continue };
                    shipment.recall.insert(task..=task);
                    let bounce = || Bounce { count: 0, until, error: "it left them waiting beside free CPUs".into() };
                    job.bounces.extend(is_passed_over.then(|| (shipment.login.site.clone(), bounce())));
                }
            });
            self.jobs.clusters.values_mut().for_each(|view| view.changed_at = self.now);
        }
    }

    /// Those that are being recalled already take their room again, and are left out.
    fn recalls(
        &self,
        request: &Filed,
        job: &ClusterJob,
        rooms: &mut BTreeMap<SiteName, ClusterRoom>,
        ledger: &mut Ledger,
    ) -> Vec<Recall> {
        let (shape, mut recalls) = (shape_of(&request.filing), Vec::new());
        let is_any_room = rooms.values().any(|room| room.unclaimed() >= shape.cpus);
        let Some(Ok(reach)) = request.queued.filter(|_| is_any_room).map(|at| self.reach_of_job(request, job, at))
        else {
            return recalls;
        };
        let (charge, patience) = (Usage::of_task(shape), doubled(FIRST_MOVE, job.moves, LONGEST_PAUSE));
        let key = |site: &SiteName| OfferKey::for_tasks(self.policy.groups[&request.filing.group].home(), site, shape);
        // The last to be sent would be the last to start.
        for (&number, it) in job.shipments.iter().rev().filter(|(_, it)| self.now - it.sent >= patience) {
            let (from, standing) = (&it.login.site, self.standing_of(request, job, it));
            for task in it.waiting.iter().rev() {
                let would_wait = match standing {
                    _ if !self.dialect_of(from).is_some_and(Dialect::can_recall) => false,
                    Standing::Moving => rooms[from].waiting > rooms[from].free,
                    Standing::Stuck | Standing::PassedOver => true,
                    Standing::Unknown | Standing::Reserved => false,
                };
                ledger.refund(&key(from), charge, Horizon::Now);
                let has_room = |site: &&SiteName| {
                    *site != from
                        && rooms[*site].unclaimed() >= shape.cpus
                        && ledger.admit(&key(site), charge, Horizon::Now).is_ok()
                };
                let to = reach.keys().find(has_room).filter(|_| would_wait);
                ledger.charge(&key(to.unwrap_or(from)), charge, Horizon::Now);
                let Some(to) = to else { break };
                let left = if standing == Standing::Moving { shape.cpus } else { 0 };
                rooms.entry(from.clone()).and_modify(|room| room.waiting = room.waiting.saturating_sub(left));
                rooms.entry(to.clone()).and_modify(|room| room.waiting += shape.cpus);
                recalls.extend((!it.recall.contains(task)).then_some((number, standing == Standing::PassedOver, task)));
            }
        }
        recalls
    }
}
