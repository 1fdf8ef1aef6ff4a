//! Tasks from the plan to a cluster, and back as an end or as one to send again.
//!
//! A task leaves a shipment only on the cluster's word: that it has ended, or that it can no longer start there.

use std::{collections::BTreeMap, time::Duration};

use super::{Broker, demand::shape_of};
use crate::{
    control::{Action, Note, poll::doubled},
    model::*,
    plan::{Horizon, RequestId},
};

/// A task that has waited for this long may move. It doubles with each move that starts nothing.
const FIRST_MOVE: Duration = seconds(3);
const LONGEST_PAUSE: Duration = minutes(10);

impl Broker {
    pub(super) fn ship_planned(&mut self) {
        let mut counts = BTreeMap::<_, u64>::new();
        for boot in self.plan.boots.extract_if(.., |boot| boot.offer.is_for_tasks()) {
            let RequestId::Filed(id) = boot.request else { continue };
            *counts.entry((id, boot.offer.site)).or_default() += 1;
        }
        counts.into_iter().for_each(|((id, site), count)| self.ship(&id, &site, count, None));
    }

    /// `reservation` is the scheduler's id for it, and its end.
    pub(super) fn ship(
        &mut self,
        id: &FiledId,
        site: &SiteName,
        mut count: u64,
        reservation: Option<(String, Duration)>,
    ) {
        let Ok((request, job)) = self.find_job(id) else { return };
        let logins = self.logins_for(&request.filing, &job.description, &request.by).unwrap_or_default();
        let (Some(login), Some(load)) = (logins.into_iter().find(|it| it.site == *site), self.load_of(site)) else {
            return;
        };
        let staging = (!job.staged.contains(&login)).then(|| self.inputs_of(job));
        let (reservation, left) = reservation.unzip();
        let limits = [left, self.policy.sites[site].time_limit()].into_iter().flatten();
        let limit = limits.fold(seconds(job.description.seconds) + JobDescription::MARGIN, Duration::min);
        let (shape, sent, mut parts) = (shape_of(&request.filing), self.now, Vec::new());
        self.change_job(id, |job| {
            while count > 0 && !job.unsent.is_empty() {
                let tasks = job.unsent.take_first(count.min(load.most_tasks));
                (count, job.shipped) = (count - tasks.len(), job.shipped + 1);
                let (running, recall, was_paused, note) = Default::default();
                let (login, waiting) = (login.clone(), tasks.clone());
                parts.push((job.shipped, tasks.clone(), job.description.clone()));
                job.shipments
                    .insert(job.shipped, Shipment { login, sent, tasks, waiting, running, recall, was_paused, note });
            }
        });
        for (number, tasks, description) in parts {
            self.note_job(id, format!("{} sent to {site} as {}", counted(tasks.len(), "task"), login.account));
            self.jobs.sending.insert((id.clone(), number));
            let (login, job, reservation, staging) = (login.clone(), id.clone(), reservation.clone(), staging.clone());
            let consignment =
                Consignment { login, job, number, description, tasks, shape, limit, reservation, staging };
            self.effects.actions.push(Action::Ship(consignment.into()));
        }
    }

    fn inputs_of(&self, job: &ClusterJob) -> Vec<(String, Fetch)> {
        let sources = job.description.inputs_from.iter().filter_map(|id| self.jobs.all.get(id));
        let fetches = sources.flat_map(|source| {
            let all = super::report::fetches(source, None, OutputPart::Files);
            all.into_iter().map(|fetch| (source.name().to_owned(), fetch))
        });
        fetches.collect()
    }

    fn note_job(&mut self, id: &FiledId, text: String) {
        let group = self.requests.get(id).map(|request| request.filing.group.clone());
        self.effects.notes.push(Note::Change { kind: "job", group, subject: Some(id.to_string()), by: None, text });
    }

    /// A failure may hide a submit that was carried out, so the next visit decides.
    pub(in crate::control) fn on_shipped(&mut self, id: &FiledId, number: u64, result: Result<(), SiteError>) {
        self.jobs.sending.remove(&(id.clone(), number));
        if let Err(SiteError { kind: SiteErrorKind::OverQuota, message, .. }) = &result {
            self.fail(id, message.clone());
        }
        let mut site = None;
        self.change_job(id, |job| {
            let Some(shipment) = job.shipments.get_mut(&number) else { return };
            site = Some(shipment.login.site.clone());
            match result {
                Ok(()) => _ = job.staged.insert(shipment.login.clone()),
                Err(error) => shipment.note = Some(error.message),
            }
        });
        site.and_then(|site| self.jobs.clusters.get_mut(&site)).into_iter().for_each(|view| view.changed_at = self.now);
    }

    pub(super) fn take_progress(&mut self, login: &Login, all: BTreeMap<(FiledId, u64), Progress>) {
        let all = Vec::from_iter(all);
        for own in all.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let (id, now, mut news) = (&own[0].0.0, self.now, News::default());
            let is_over = self.requests.get(id).is_none_or(|request| request.end.is_some());
            self.change_job(id, |job| {
                own.iter().for_each(|((_, number), it)| news.take(job, *number, it, is_over, now))
            });
            let view = self.jobs.clusters.entry(login.site.clone()).or_default();
            if news.has_started {
                (view.started_at, view.stalled_until) = (now, Timestamp::default());
            }
            if news.has_started || news.has_left {
                view.changed_at = now;
            }
            news.bounce
                .into_iter()
                .for_each(|error| self.note_job(id, format!("{} did not run its tasks: {error}", login.site)));
        }
    }

    /// Once a job has nothing else to send, CPUs that are free get the tasks that wait in another cluster's queue.
    pub(super) fn move_waiting_tasks(&mut self) {
        let may_move = |(request, job): &(&Filed, &ClusterJob)| {
            let is_waiting = job.unsent.is_empty() && job.shipments.values().any(|it| !it.waiting.is_empty());
            is_waiting && request.end.is_none() && !job.is_paused && self.reservation_of(request, job).is_none()
        };
        let jobs = Vec::from_iter(self.live_jobs().filter(may_move));
        if jobs.is_empty() || self.jobs.clusters.len() < 2 {
            return;
        }
        let (mut rooms, mut ledger, mut recalls) = (self.cluster_rooms(), self.ledger(), Vec::new());
        for (request, job) in jobs {
            let Some(reach) = request.queued.and_then(|queued| self.reach_of_job(request, job, queued).ok()) else {
                continue;
            };
            let (shape, patience) = (shape_of(&request.filing), doubled(FIRST_MOVE, job.moves, LONGEST_PAUSE));
            let key =
                |site: &SiteName| OfferKey::for_tasks(self.policy.groups[&request.filing.group].home(), site, shape);
            // The last to be sent would be the last to start.
            for (&number, it) in job.shipments.iter().rev() {
                if self.now - it.sent < patience || self.trouble_with(&it.login).is_some() {
                    continue;
                }
                let (from, charge) = (&it.login.site, Usage::of_task(shape));
                for task in it.waiting.iter().rev() {
                    ledger.refund(&key(from), charge, Horizon::Now);
                    let has_room = |site: &&SiteName| {
                        rooms[*site].unclaimed() >= shape.cpus && ledger.admit(&key(site), charge, Horizon::Now).is_ok()
                    };
                    let to = reach.keys().find(has_room).filter(|_| rooms[from].waiting > rooms[from].free);
                    ledger.charge(&key(to.unwrap_or(from)), charge, Horizon::Now);
                    let Some(to) = to else { break };
                    rooms.entry(from.clone()).and_modify(|room| room.waiting = room.waiting.saturating_sub(shape.cpus));
                    rooms.entry(to.clone()).and_modify(|room| room.waiting += shape.cpus);
                    recalls.extend((!it.recall.contains(task)).then(|| (job.id.clone(), number, task)));
                }
            }
        }
        for own in recalls.chunk_by(|a, b| a.0 == b.0) {
            self.note_job(
                &own[0].0,
                format!("{} to move to a cluster with free CPUs", counted(own.len(), "waiting task")),
            );
            self.change_job(&own[0].0, |job| {
                job.moves += 1;
                for &(_, number, task) in own {
                    job.shipments.entry(number).and_modify(|shipment| shipment.recall.insert(task..=task));
                }
            });
            self.jobs.clusters.values_mut().for_each(|view| view.changed_at = self.now);
        }
    }
}

/// What a visit has shown of one job.
#[derive(Default)]
struct News {
    has_started: bool,
    has_left: bool,
    bounce: Option<String>,
}

impl News {
    fn take(&mut self, job: &mut ClusterJob, number: u64, progress: &Progress, is_over: bool, now: Timestamp) {
        let Some(shipment) = job.shipments.get_mut(&number) else { return };
        let (login, waiting, open) = (shipment.login.clone(), shipment.waiting.len(), shipment.running.len());
        for task in progress.running.iter() {
            if shipment.waiting.remove(task) {
                shipment.running.insert(task..=task);
            }
        }
        for &(task, outcome) in &progress.ended {
            if !(shipment.waiting.remove(task) || shipment.running.remove(task)) {
                continue;
            }
            let (retries, has_failed) = (job.retries.get(&task).copied().unwrap_or(0), outcome != TaskOutcome::SUCCESS);
            if has_failed && !is_over && retries < job.description.retries {
                job.retries.insert(task..=task, retries + 1);
                job.unsent.insert(task..=task);
            } else {
                job.ends.insert(
                    task..=task,
                    (login.clone(), if has_failed && is_over { TaskOutcome::Cancelled } else { outcome }),
                );
            }
        }
        if shipment.waiting.len() < waiting {
            (self.has_started, job.moves) = (true, 0);
            job.bounces.remove(&login.site);
            job.staged.insert(login.clone());
        }
        progress
            .recalled
            .iter()
            .filter(|&task| shipment.waiting.remove(task))
            .for_each(|task| job.unsent.insert(task..=task));
        self.has_left |= shipment.waiting.len() + shipment.running.len() < waiting + open;
        if progress.has_dropped && self.bounce.is_none() {
            let error = progress.note.clone().or(shipment.note.clone()).unwrap_or("they are not in its queue".into());
            let count = job.bounces.get(&login.site).map_or(0, |bounce| bounce.count + 1);
            let until = now + doubled(seconds(2), count, LONGEST_PAUSE);
            job.bounces.insert(login.site.clone(), Bounce { count, until, error: error.clone() });
            // They may have been removed.
            job.staged.remove(&login);
            self.bounce = Some(error);
        }
        shipment.note.clone_from(&progress.note);
        if shipment.waiting.is_empty() && shipment.running.is_empty() {
            job.shipments.remove(&number);
        }
    }
}
