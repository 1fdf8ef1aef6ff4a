//! The schedds: their jobs, and what holding, vacating and releasing do to them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{Happening, World, startd::slot_name};
use crate::{model::*, policy::Preemption, sim::faults::Service};

const TIME_TO_SAVE: Duration = seconds(3);
/// A job can ask for any grace.
const JOB_MAX_VACATE_TIME: Duration = minutes(60);
const LICENCE: &str = "licence";
pub(super) const LICENCES: u64 = 2;

/// Jobs that are alike in all but their times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobSpec {
    pub group: GroupName,
    pub shape: Resources,
    pub schedd: usize,
    pub quirk: Option<Quirk>,
    pub data: Option<Arc<JobData>>,
}

impl JobSpec {
    pub fn new(group: GroupName, shape: Resources) -> Self {
        Self { group, shape, schedd: 0, quirk: None, data: None }
    }

    pub fn needing(self, needs: Needs) -> Self {
        Self { data: Some(JobData { needs: Ok(needs), cleared: BTreeSet::new() }.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    /// Its owner is in no group, and has forged its stamp.
    Forged,
    IgnoresSigterm,
    RemovedIfHeld,
    RemovedIfRestarted,
    /// It fails in two seconds wherever it runs.
    Broken,
    /// It is under a concurrency limit.
    Licensed,
    NeedsOtherOs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Idle,
    Running,
    Held { by_us: bool },
    Completed { has_failed: bool },
    Removed,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub class: usize,
    pub submitted: Timestamp,
    pub takes: Duration,
    pub status: Status,
    /// Its server, worker and slot, until it is off.
    pub place: Option<(u64, WorkerName, u32)>,
    pub started: Timestamp,
    pub starts: u32,
    /// This run will not complete.
    pub is_leaving: bool,
}

pub struct Class {
    pub spec: JobSpec,
    pub runs_on: Vec<GroupName>,
    pub idle: BTreeSet<usize>,
    pub running: u64,
    shown: JobClass,
}

impl Class {
    pub fn home(&self) -> &GroupName {
        &self.runs_on[0]
    }
}

pub struct Jobs {
    pub schedds: Vec<ScheddName>,
    /// A job's id is its index.
    pub all: Vec<Job>,
    pub classes: Vec<Class>,
    by_spec: BTreeMap<JobSpec, usize>,
    /// The classes that have idle jobs.
    pub waiting: BTreeSet<usize>,
    pub placed: BTreeSet<usize>,
    pub held: BTreeSet<usize>,
    /// The latest completions, each with its worker and its time.
    pub(super) history: VecDeque<(usize, WorkerName, Timestamp)>,
}

impl Jobs {
    pub fn new(schedds: usize) -> Self {
        let (all, classes, by_spec, waiting, placed, held, history) = Default::default();
        let schedds = (0..schedds).map(|index| format!("schedd{index}").into()).collect();
        Self { schedds, all, classes, by_spec, waiting, placed, held, history }
    }

    pub fn class_of(&self, job: usize) -> &Class {
        &self.classes[self.all[job].class]
    }

    pub fn id(&self, job: usize) -> JobId {
        JobId { schedd: self.schedds[self.class_of(job).spec.schedd].clone(), id: id(job) }
    }

    fn is_at(&self, job: usize, schedd: &ScheddName) -> bool {
        self.schedds[self.class_of(job).spec.schedd] == *schedd
    }

    /// For a job that is on no slot.
    pub(super) fn move_to(&mut self, job: usize, class: usize) {
        let status = self.all[job].status;
        self.set(job, |job| job.status = Status::Removed);
        self.all[job].class = class;
        self.set(job, |job| job.status = status);
    }

    /// Keeps the sets above true.
    pub fn set(&mut self, index: usize, change: impl FnOnce(&mut Job)) {
        let job = &mut self.all[index];
        let (class, was_placed) = (&mut self.classes[job.class], job.place.is_some());
        change(job);
        class.running = class.running + u64::from(job.place.is_some()) - u64::from(was_placed);
        let keep = |set: &mut BTreeSet<usize>, item, is_in| if is_in { set.insert(item) } else { set.remove(&item) };
        keep(&mut class.idle, index, job.status == Status::Idle && job.place.is_none());
        keep(&mut self.waiting, job.class, !class.idle.is_empty());
        keep(&mut self.placed, index, job.place.is_some());
        keep(&mut self.held, index, matches!(job.status, Status::Held { .. }));
    }
}

fn number(id: &str) -> usize {
    id.trim_end_matches(".0").parse::<usize>().expect("the model has made it") - 1
}

/// Each job is a cluster, whose number is one more than its index.
fn id(job: usize) -> String {
    format!("{}.0", job + 1)
}

impl World {
    pub(super) fn class_for(&mut self, spec: &JobSpec) -> usize {
        let (data, jobs) = (self.data_of(spec).cloned(), &mut self.jobs);
        if !jobs.by_spec.contains_key(spec) {
            let runs_on = self.setup.policy.groups[&spec.group].runs_on.clone();
            let owner = if spec.quirk == Some(Quirk::Forged) { "(nobody)" } else { &spec.group };
            let stamp = Some(Stamp { group: spec.group.to_string(), allowed: runs_on.join(",") });
            let limits = Vec::from_iter((spec.quirk == Some(Quirk::Licensed)).then(|| (LICENCE.into(), 1.0)));
            let shown = JobClass {
                id: ClassId(jobs.classes.len() as u64),
                submitter: Submitter { owner: owner.into(), stamp, ..Submitter::default() },
                idle: 0,
                unmaterialized: 0,
                first_job: String::new(),
                priority: 0,
                shape: Some(spec.shape),
                foreign_universe: None,
                draws: Draws { limits, accounting: None },
                data,
                ad: jobs.classes.len().to_string().into(),
            };
            jobs.by_spec.insert(spec.clone(), jobs.classes.len());
            jobs.classes.push(Class { spec: spec.clone(), runs_on, idle: BTreeSet::new(), running: 0, shown });
        }
        jobs.by_spec[spec]
    }

    pub fn submit(&mut self, spec: &JobSpec, takes: Duration) -> usize {
        let (class, now, jobs) = (self.class_for(spec), self.now, &mut self.jobs);
        let index = jobs.all.len();
        jobs.all.push(Job {
            class,
            submitted: now,
            takes,
            status: Status::Idle,
            place: None,
            started: now,
            starts: 0,
            is_leaving: false,
        });
        jobs.set(index, |_| {});
        self.changes += 1;
        self.want_cycle(true);
        index
    }

    pub(super) fn negotiator(&self) -> Negotiator {
        Negotiator {
            cycle: Some(self.setup.cycle),
            limits: [(LICENCE.into(), LICENCES as f64)].into(),
            ..Negotiator::default()
        }
    }

    pub(super) fn queue(&mut self, schedd: &ScheddName, after: u64) -> Queue {
        let jobs = &self.jobs;
        let is_here = |class: &&Class| jobs.schedds[class.spec.schedd] == *schedd;
        let mut waiting: Vec<_> = jobs.waiting.iter().map(|&class| &jobs.classes[class]).filter(is_here).collect();
        waiting.retain(|class| class.idle.last() >= Some(&(after as usize)));
        waiting.sort_by_key(|class| class.idle.first());
        let newest = waiting.iter().filter_map(|class| class.idle.last()).max().map_or(0, |&last| last as u64 + 1);
        let show = |class: &Class| {
            let first_job = class.idle.first().map(|&first| id(first)).unwrap_or_default();
            let idle = if after == 0 { class.idle.len() } else { class.idle.range(after as usize..).count() };
            JobClass { idle: idle as u64, first_job, ..class.shown.clone() }
        };
        // Only the running jobs that count against a limit matter.
        let licensed = jobs
            .by_spec
            .iter()
            .filter(|(spec, _)| spec.quirk == Some(Quirk::Licensed))
            .map(|(_, &class)| &jobs.classes[class]);
        let running = licensed.filter(is_here).map(|class| RunningJobs {
            count: class.running,
            cpus_each: class.spec.shape.cpus,
            draws: class.shown.draws.clone(),
        });
        let held = jobs
            .held
            .iter()
            .filter(|&&job| jobs.is_at(job, schedd))
            .map(|&job| (jobs.class_of(job).shown.submitter.clone(), 1));
        let (classes, running, held): (Vec<_>, _, Vec<_>) =
            (waiting.into_iter().map(show).collect(), running.collect(), held.collect());
        let service = Service::Schedd(schedd.clone());
        let (classes, held) = (self.as_answered(&service, classes), self.as_answered(&service, held));
        Queue { newest, classes, running, held, producers: self.producers(schedd) }
    }

    /// The jobs of these schedds that they own up to.
    fn as_listed(&mut self, schedds: &[ScheddName], jobs: BTreeSet<usize>) -> Vec<usize> {
        let mut listed = Vec::new();
        for schedd in schedds {
            let own: Vec<_> = jobs.iter().copied().filter(|&job| self.jobs.is_at(job, schedd)).collect();
            listed.extend(self.as_answered(&Service::Schedd(schedd.clone()), own));
        }
        listed
    }

    pub(super) fn occupied(&mut self, schedds: &[ScheddName], workers: &[WorkerName]) -> Occupied {
        let placed = self.as_listed(schedds, self.jobs.placed.clone());
        let names = placed.into_iter().filter_map(|job| Some(self.jobs.all[job].place.clone()?.1));
        names.filter(|name| workers.contains(name)).collect()
    }

    pub(super) fn facts(&mut self, schedd: &ScheddName, query: &JobQuery) -> JobReading {
        let ours =
            self.jobs.held.iter().copied().filter(|&job| self.jobs.all[job].status == Status::Held { by_us: true });
        let is_in_sight = |&job: &usize| {
            let has_left = matches!(self.jobs.all[job].status, Status::Completed { .. } | Status::Removed);
            !has_left || query.followed.contains(&id(job))
        };
        let asked = query.ids.iter().map(|id| number(id)).filter(is_in_sight).chain(ours).collect();
        let listed = self.as_listed(std::slice::from_ref(schedd), asked);
        let facts = |index: usize| {
            let (job, spec) = (&self.jobs.all[index], &self.jobs.class_of(index).spec);
            let state = match job.status {
                Status::Idle => JobState::Idle,
                Status::Running => JobState::Running,
                Status::Held { by_us: true } => JobState::HeldByUs { is_off: job.place.is_none() },
                Status::Held { by_us: false } => JobState::HeldByOthers,
                Status::Completed { .. } => JobState::Completed,
                Status::Removed => JobState::Removed,
            };
            let facts = JobFacts {
                global_id: index.to_string(),
                group: Some(spec.group.clone()),
                state,
                started: (job.starts > 0).then_some(job.started),
                unsaved: None,
                method: if spec.quirk == Some(Quirk::RemovedIfHeld) { Method::Vacate } else { Method::Hold },
                is_transferring: false,
            };
            (id(index), facts)
        };
        JobReading { jobs: listed.into_iter().map(facts).collect(), clock: self.now }
    }

    pub(super) fn runs(&self) -> Vec<Run> {
        let jobs = &self.jobs;
        let run = |index: usize, worker: &WorkerName, until: Timestamp| {
            let Job { class, status, started, .. } = jobs.all[index];
            let end = match status {
                Status::Completed { has_failed: true } => RunEnd::Failure,
                Status::Completed { has_failed: false } => RunEnd::Success,
                _ => RunEnd::NotYet,
            };
            Run { batch: class as u64, host: Worker::machine(worker), started, took: until - started, end }
        };
        let ended = jobs.history.iter().filter(|(.., at)| self.now - *at < Run::RECENT);
        let mut runs: Vec<_> = ended.map(|(job, worker, at)| run(*job, worker, *at)).collect();
        if runs.iter().any(|run| run.end == RunEnd::Failure) {
            runs.extend(
                jobs.placed.iter().filter_map(|&job| Some(run(job, &jobs.all[job].place.as_ref()?.1, self.now))),
            );
        }
        runs
    }

    pub(super) fn call_schedd(&mut self, call: JobCall) {
        self.changes += 1;
        match call {
            JobCall::Release(ids) => {
                for job in ids.iter().map(|id| number(id)) {
                    if self.jobs.all[job].status == (Status::Held { by_us: true }) {
                        self.requeue(job);
                    }
                }
            }
            JobCall::Evict(method, records) => records.iter().for_each(|record| self.evict(method, record)),
        }
    }

    pub(super) fn requeue(&mut self, index: usize) {
        let is_removed = self.jobs.class_of(index).spec.quirk == Some(Quirk::RemovedIfRestarted);
        self.jobs.set(index, |job| job.status = if is_removed { Status::Removed } else { Status::Idle });
        self.want_cycle(false);
    }

    fn evict(&mut self, method: Method, record: &Eviction) {
        let index = number(&record.job.id);
        let (job, quirk) = (&self.jobs.all[index], self.jobs.class_of(index).spec.quirk);
        let is_there = job.place.as_ref().is_some_and(|(_, worker, slot)| slot_name(worker, *slot) == record.slot);
        if !is_there || job.status != Status::Running {
            return;
        }
        if !job.is_leaving {
            let takes = if quirk == Some(Quirk::IgnoresSigterm) { JOB_MAX_VACATE_TIME } else { TIME_TO_SAVE };
            self.agenda.add(self.now + takes, Happening::Leaves(index, job.starts));
            self.note_eviction(index, Some(record.claimant.ground));
        }
        match (method, quirk) {
            (Method::Hold, Some(Quirk::RemovedIfHeld)) => {
                self.breaks(1, format!("job {index} was removed, as it was held"))
            }
            (Method::Hold, _) => self.jobs.set(index, |job| job.status = Status::Held { by_us: true }),
            (Method::Vacate, _) => {}
        }
    }

    /// With no ground, it is killed without having been asked to go.
    pub(super) fn note_eviction(&mut self, index: usize, ground: Option<Ground>) {
        self.jobs.all[index].is_leaving = true;
        let (job, class) = (&self.jobs.all[index], self.jobs.class_of(index));
        let (ran, protection) = (self.now - job.started, self.setup.policy.groups[class.home()].protection);
        self.tally.evict(&class.spec, self.now, ran);
        let is_dismissed = job.place.as_ref().and_then(|(vm, ..)| self.vms.get(vm)).is_some_and(|vm| vm.is_dismissed);
        let is_protected = protection.preemption != Preemption::Evict
            || (ground.is_some() && ran + seconds(1) < protection.min_runtime);
        if !protection.restartable || (is_protected && !is_dismissed) {
            self.breaks(1, format!("job {index} was evicted after {ran:?}, against its group's settings"));
        }
    }
}
