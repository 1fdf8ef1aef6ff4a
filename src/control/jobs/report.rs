//! Says how jobs are doing, and where their output is.

use std::collections::BTreeMap;

use super::Broker;
use crate::{model::*, plan::RequestId};

/// Of one whose tasks have all ended.
pub fn failure_of(job: &ClusterJob) -> Option<String> {
    let failed = job.ends.iter().filter(|(_, outcome, _)| *outcome != TaskOutcome::SUCCESS);
    let (first, outcome) =
        failed.clone().filter_map(|(_, outcome, tasks)| Some((tasks.iter().next()?, outcome))).min()?;
    let count = failed.map(|(.., tasks)| tasks.len()).sum();
    Some(match &job.description.array {
        None => outcome.to_string(),
        Some(all) => {
            format!("{} of {} failed; task {}: {outcome}", grouped(count), counted(all.len(), "task"), first)
        }
    })
}

/// Text comes in the order of the tasks, and files by their place.
pub fn fetches(job: &ClusterJob, only: Option<&TaskSet>, part: OutputPart) -> Vec<Fetch> {
    let is_whole = job.shipments.is_empty() && job.unsent.is_empty() && failure_of(job).is_none();
    let mut fetches: Vec<Fetch> = Vec::new();
    for (range, &(login, id)) in job.whereabouts().iter() {
        let tasks = range.clone().filter(|&task| only.is_none_or(|only| only.contains(task)));
        let mut near = fetches.iter().enumerate().rev().take(if part == OutputPart::Files && id.is_none() {
            usize::MAX
        } else {
            1
        });
        match near.find(|(_, fetch)| fetch.login == *login && fetch.id.as_ref() == id).map(|(place, _)| place) {
            Some(place) => tasks.for_each(|task| fetches[place].tasks.insert(task..=task)),
            None => {
                let (login, is_array) = (login.clone(), job.description.array.is_some());
                let fetch = Fetch {
                    login,
                    job: job.id.clone(),
                    id: id.cloned(),
                    outputs: job.description.outputs.clone(),
                    tasks: tasks.collect(),
                    part,
                    is_array,
                    is_whole,
                };
                fetches.extend((!fetch.tasks.is_empty()).then_some(fetch));
            }
        }
    }
    fetches
}

impl Broker {
    pub fn find_job(&self, id: &FiledId) -> Result<(&Filed, &ClusterJob), Refusal> {
        let found = self.requests.get(id).zip(self.jobs.all.get(id).map(|job| &**job));
        found.ok_or_else(|| Refusal::NotFound(format!("{NO_SUCH_JOB} {id}")))
    }

    /// The first that was submitted with this idempotency key.
    pub fn job_with_key(&self, by: &str, key: &str) -> Option<&Filed> {
        self.requests.with_key(by, &Submission::key_at(key, 0))
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Filed> {
        self.jobs.all.keys().filter_map(|id| self.requests.get(id))
    }

    pub fn output_of_job(&self, id: &FiledId, only: Option<&TaskSet>, part: OutputPart) -> Result<Vec<Fetch>, Refusal> {
        let all = fetches(self.find_job(id)?.1, only, part);
        if all.is_empty() { Err(Refusal::Conflict(format!("no such task of {id} has started"))) } else { Ok(all) }
    }

    fn tasks_of(&self, request: &Filed, job: &ClusterJob) -> Vec<AlikeTasks> {
        let mut alike = BTreeMap::<_, TaskSet>::new();
        let unsent = match job.is_paused {
            _ if request.end.is_some() => TaskState::Cancelled,
            true => TaskState::Paused,
            false => TaskState::Waiting,
        };
        alike.insert((TaskState::Cancelled, None, None), job.given_back.clone());
        alike.entry((unsent, None, None)).or_default().insert_all(&job.unsent);
        for it @ Shipment { login, waiting, running, .. } in job.shipments.values() {
            let states = match self.doubt_about_shipment(it) {
                Some(_) => [TaskState::Unknown; 2],
                None if unsent == TaskState::Paused && self.can_suspend(&login.site) => [TaskState::Paused; 2],
                None => [TaskState::Queued, TaskState::Running],
            };
            for (state, tasks) in states.into_iter().zip([waiting, running]) {
                alike.entry((state, Some(&login.site), None)).or_default().insert_all(tasks);
            }
        }
        for (login, outcome, tasks) in &job.ends {
            let state = match *outcome {
                TaskOutcome::SUCCESS => TaskState::Succeeded,
                TaskOutcome::Cancelled => TaskState::Cancelled,
                _ => TaskState::Failed,
            };
            alike.entry((state, Some(&login.site), Some(*outcome))).or_default().insert_all(tasks);
        }
        let alike = alike.into_iter().filter(|(_, indices)| !indices.is_empty());
        alike
            .map(|((state, site, outcome), indices)| AlikeTasks { indices, state, site: site.cloned(), outcome })
            .collect()
    }

    /// Gives each job's outcomes the counts of its tasks, and adds those that clusters have.
    pub(in crate::control) fn explain_jobs(&mut self) {
        let mut all = std::mem::take(&mut self.plan.outcomes);
        for (request, job) in self.live_jobs().filter(|(request, _)| request.end.is_none()) {
            let outcomes = all.entry(RequestId::Filed(request.id.clone())).or_default();
            outcomes.iter_mut().for_each(|(count, _)| *count = job.unsent.len().min(*count));
            outcomes.retain(|(count, reason)| *count > 0 && *reason != Reason::Booting);
            for it @ Shipment { login, waiting, note, .. } in job.shipments.values() {
                let (count, reason) = match self.doubt_about_shipment(it) {
                    Some(reason) => (it.open_tasks(), reason),
                    None if job.is_paused && !self.can_suspend(&login.site) => {
                        (it.open_tasks(), Reason::CannotSuspend { site: login.site.clone() })
                    }
                    None => (waiting.len(), Reason::Queued { site: login.site.clone(), note: note.clone() }),
                };
                match outcomes.iter_mut().find(|(_, known)| *known == reason) {
                    Some((total, _)) => *total += count,
                    None => outcomes.extend((count > 0).then_some((count, reason))),
                }
            }
        }
        self.plan.outcomes = all;
    }

    /// With no description.
    pub fn job(&self, id: &FiledId) -> Result<JobDetail, Refusal> {
        let (request, job) = self.find_job(id)?;
        let (tasks, mut counts) = (self.tasks_of(request, job), BTreeMap::new());
        tasks.iter().for_each(|it| *counts.entry(it.state).or_default() += it.indices.len());
        let codes =
            tasks.iter().map(|it| if let Some(TaskOutcome::Exit { code }) = it.outcome { Some(code) } else { None });
        let state = match &request.end {
            Some(end) if end.is_cancellation() => TaskState::Cancelled,
            Some(end) if end.failure.is_some() => TaskState::Failed,
            Some(_) => TaskState::Succeeded,
            None if job.is_paused => TaskState::Paused,
            None => {
                let mut states =
                    [TaskState::Running, TaskState::Unknown, TaskState::Queued, TaskState::Waiting].into_iter();
                states.find(|state| counts.contains_key(state)).unwrap_or(TaskState::Running)
            }
        };
        let status = JobStatus {
            id: id.clone(),
            name: job.description.name.clone(),
            group: request.filing.group.clone(),
            by: request.by.clone(),
            filed: request.filed,
            started: request.started,
            end: request.end.clone(),
            state,
            counts,
            exit_code: codes.collect::<Option<Vec<_>>>().and_then(|codes| codes.into_iter().max()),
            waiting: self.waiting_of(request),
        };
        Ok(JobDetail { status, description: None, tasks })
    }

    /// Of a cluster, by state.
    pub(in crate::control) fn tasks_at(&self, site: &SiteName) -> Option<BTreeMap<String, u64>> {
        self.policy.sites[site].cluster()?;
        let mut counts = [TaskState::Queued, TaskState::Running, TaskState::Unknown].map(|state| (label(&state), 0));
        for (.., it) in self.shipments().filter(|(.., it)| it.login.site == *site) {
            let places = if self.doubt_about_shipment(it).is_some() { [2, 2] } else { [0, 1] };
            places
                .into_iter()
                .zip([&it.waiting, &it.running])
                .for_each(|(place, tasks)| counts[place].1 += tasks.len());
        }
        Some(counts.into())
    }

    /// Those with tasks or reservations.
    pub(in crate::control) fn clusters_in_use(&self) -> impl Iterator<Item = &SiteName> {
        self.shipments()
            .map(|(.., it)| &it.login.site)
            .chain(self.jobs.bookings.keys().map(|(_, site)| site))
            .filter(|site| self.policy.sites.contains_key(*site))
    }
}
