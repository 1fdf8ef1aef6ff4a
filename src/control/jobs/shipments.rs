//! Tasks from the plan to a cluster, and back as an end or as one to send again.
//!
//! A task leaves a shipment only on the cluster's word: that it has ended, or that it can no longer start there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Broker, demand::shape_of, room::STALL};
use crate::{
    control::{Action, Note, poll::doubled},
    model::*,
    plan::RequestId,
};

pub const LONGEST_PAUSE: Duration = minutes(10);
/// For so long after a submit got no answer, the refusal of its repeat proves nothing.
const LONGEST_FLIGHT: Duration = minutes(5);

impl Broker {
    pub(super) fn ship_planned(&mut self) {
        let mut counts = BTreeMap::<_, u64>::new();
        for boot in self.plan.boots.extract_if(.., |boot| boot.offer.is_for_tasks()) {
            let RequestId::Filed(id) = boot.request else { continue };
            *counts.entry((id, boot.offer.site)).or_default() += 1;
        }
        counts.into_iter().for_each(|((id, site), count)| self.ship(&id, &site, count, None));
    }

    /// `reservation` is the scheduler's id for it, and the time that it has left.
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
        // The rest follows once the inputs are there.
        if job.lacks_inputs_at(&login) {
            count = count.min(load.most_tasks);
        }
        let (sent, mut numbers) = (self.now, Vec::new());
        self.change_job(id, |job| {
            while count > 0 && !job.unsent.is_empty() {
                let tasks = job.unsent.take_first(count.min(load.most_tasks));
                (count, job.shipped) = (count - tasks.len(), job.shipped + 1);
                numbers.push((job.shipped, tasks.len()));
                let shipment =
                    Shipment { login: login.clone(), sent, waiting: tasks.clone(), tasks, ..Shipment::default() };
                job.shipments.insert(job.shipped, shipment);
            }
        });
        for (number, count) in numbers {
            self.note_job(id, format!("{} sent to {site} as {}", counted(count, "task"), login.account));
            self.dispatch(id, number, reservation.clone());
        }
    }

    fn dispatch(&mut self, id: &FiledId, number: u64, reservation: Option<(String, Duration)>) {
        let Ok((request, job)) = self.find_job(id) else { return };
        let Some(Shipment { login, tasks, .. }) = job.shipments.get(&number) else { return };
        let has_inputs = job.staged.contains(login) && self.dialect_of(&login.site).is_some_and(Dialect::has_shell);
        let (reservation, left) = reservation.unzip();
        let limits = [left, self.time_limit_at(&login.site)].into_iter().flatten();
        let consignment = Consignment {
            login: login.clone(),
            job: id.clone(),
            number,
            description: job.description.clone(),
            tasks: tasks.clone(),
            shape: shape_of(&request.filing),
            limit: limits.fold(seconds(job.description.seconds) + job.description.margin(), Duration::min),
            reservation,
            staging: (!has_inputs).then(|| job.sources.values().cloned().collect()),
        };
        self.jobs.sending.insert((id.clone(), number));
        self.effects.actions.push(Action::Ship(consignment.into()));
    }

    pub(super) fn note_job(&mut self, id: &FiledId, text: String) {
        let group = self.requests.get(id).map(|request| request.filing.group.clone());
        self.effects.notes.push(Note::Change { kind: "job", group, subject: Some(id.to_string()), by: None, text });
    }

    /// A failure may hide a submit that was carried out, so the next visit decides.
    pub(in crate::control) fn on_shipped(&mut self, id: &FiledId, number: u64, result: Result<Receipt, SiteError>) {
        self.jobs.sending.remove(&(id.clone(), number));
        if let Err(SiteError { kind: SiteErrorKind::OverQuota, message, .. }) = &result {
            self.fail(id, message.clone());
        }
        let (mut site, now) = (None, self.now);
        self.change_job(id, |job| {
            let Some(shipment) = job.shipments.get_mut(&number) else { return };
            site = Some(shipment.login.site.clone());
            match result {
                Ok(receipt) => {
                    (shipment.has_arrived, shipment.receipt) = (true, receipt);
                    job.staged.insert(shipment.login.clone());
                }
                Err(error) => {
                    shipment.unanswered = (error.kind == SiteErrorKind::Unknown).then_some(now).or(shipment.unanswered);
                    shipment.is_refused = shipment.unanswered.is_none_or(|at| now - at > LONGEST_FLIGHT);
                    shipment.note = Some(error.message);
                }
            }
        });
        site.and_then(|site| self.jobs.clusters.get_mut(&site)).into_iter().for_each(|view| view.changed_at = self.now);
    }

    pub(super) fn take_progress(&mut self, login: &Login, all: BTreeMap<(FiledId, u64), Progress>, free_cpus: u64) {
        for own in Vec::from_iter(all).chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let id = &own[0].0.0;
            let Some((request, job)) = self.requests.get(id).zip(self.jobs.all.get_mut(id)) else { continue };
            let (job, is_over, has_room) =
                (Arc::make_mut(job), request.end.is_some(), shape_of(&request.filing).cpus <= free_cpus);
            let mut news = News { is_over, has_room, now: self.now, has_changed: false, bounce: None };
            own.iter().for_each(|((_, number), progress)| news.take(job, *number, progress));
            job.give_back();
            let repeats = own.iter().filter(|(_, progress)| progress.is_to_repeat && !is_over);
            repeats.for_each(|((_, number), _)| self.dispatch(id, *number, None));
            if !news.has_changed {
                continue;
            }
            self.jobs.unstored.entry(id.clone()).or_insert(self.now);
            if self.jobs.all[id].shipments.is_empty() {
                self.store_job(id);
            }
            self.jobs.clusters.entry(login.site.clone()).or_default().changed_at = self.now;
            news.bounce
                .into_iter()
                .for_each(|error| self.note_job(id, format!("{} did not run its tasks: {error}", login.site)));
        }
    }
}

/// What one visit shows of one job.
struct News {
    is_over: bool,
    has_room: bool,
    now: Timestamp,
    has_changed: bool,
    bounce: Option<String>,
}

impl News {
    fn take(&mut self, job: &mut ClusterJob, number: u64, progress: &Progress) {
        let Some(mut shipment) = job.shipments.remove(&number) else { return };
        shipment.receipt.id = shipment.receipt.id.or(progress.id.clone());
        shipment.is_untraceable = progress.is_untraceable;
        shipment.unanswered = shipment.unanswered.or(progress.is_to_repeat.then_some(self.now));
        shipment.was_paused &= job.is_paused || !progress.has_resumed;
        let (login, waiting, running) = (shipment.login.clone(), shipment.waiting.len(), shipment.running.len());
        progress
            .running
            .iter()
            .filter(|&task| shipment.waiting.remove(task))
            .for_each(|task| shipment.running.insert(task..=task));
        if shipment.waiting.len() < waiting {
            job.staged.insert(login.clone());
        }
        // One that has started and yet could be recalled has lost its links.
        let lost = Vec::from_iter(progress.recalled.iter().filter(|&task| shipment.running.contains(task)));
        for (task, outcome) in
            progress.ended.iter().copied().chain(lost.into_iter().map(|task| (task, TaskOutcome::Lost)))
        {
            if shipment.waiting.remove(task) || shipment.running.remove(task) {
                job.receipts.remove(task..=task);
                job.receipts.extend(shipment.receipt.id.clone().map(|id| (task..=task, id)));
                self.end(job, task, &login, outcome);
            }
        }
        if shipment.waiting.len() < waiting {
            (job.moves, shipment.has_arrived) = (0, true);
            shipment.started.get_or_insert(self.now);
            job.last_starts.insert(login.site.clone(), self.now);
            job.bounces.remove(&login.site);
        }
        progress
            .recalled
            .iter()
            .filter(|&task| shipment.waiting.remove(task))
            .for_each(|task| job.unsent.insert(task..=task));
        if progress.has_dropped && self.bounce.is_none() {
            let error = progress.note.clone().or(shipment.note.take()).unwrap_or("they are not in its queue".into());
            let count = job.bounces.get(&login.site).map_or(0, |bounce| bounce.count + 1);
            let until = self.now + doubled(seconds(2), count, LONGEST_PAUSE);
            job.bounces.insert(login.site.clone(), Bounce { count, until, error: error.clone() });
            self.bounce = Some(error);
        } else if !progress.recalled.is_empty() && !progress.has_dropped {
            job.renewed = self.now;
        }
        self.has_changed |= (shipment.waiting.len(), shipment.running.len()) != (waiting, running);
        // One that has been passed over stays so while others take that room.
        let is_passed_over = |since: &Timestamp| self.now - *since > STALL && shipment.waiting.len() == waiting;
        let passed_over = shipment.has_room_since.filter(is_passed_over);
        let fresh = shipment.has_room_since.filter(|_| shipment.waiting.len() == waiting).unwrap_or(self.now);
        shipment.has_room_since = passed_over.or(self.has_room.then_some(fresh));
        shipment.note.clone_from(&progress.note);
        if shipment.open_tasks() > 0 {
            job.shipments.insert(number, shipment);
        }
    }

    fn end(&self, job: &mut ClusterJob, task: u32, login: &Login, outcome: TaskOutcome) {
        // They may have been purged.
        if matches!(outcome, TaskOutcome::NoInputs | TaskOutcome::Lost) {
            job.staged.remove(login);
        }
        match job.retries.get(&task).copied().unwrap_or(0) {
            _ if outcome == TaskOutcome::SUCCESS => job.end_task(task, login, outcome),
            _ if self.is_over => job.end_task(task, login, TaskOutcome::Cancelled),
            retries if retries < job.description.retries => {
                job.retries.insert(task..=task, retries + 1);
                job.unsent.insert(task..=task);
            }
            _ => job.end_task(task, login, outcome),
        }
    }
}
