//! A pool and its clouds in virtual time. It answers the core's actions as the real ones do, which
//! `tests/e2e/contract.rs` checks, and it notes each promise that an action breaks.

mod cloud;
mod clusters;
mod data;
mod jobs;
mod matching;
mod startd;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use cloud::{Ailment, Vm};
pub use clusters::Cluster;
pub use jobs::{Job, JobSpec, Jobs, Quirk, Status as PoolJobStatus};
pub use startd::{Ad, Startd};

use super::{
    agenda::Agenda,
    faults::{Faults, Service, Trouble},
    tally::Tally,
};
use crate::{
    control::{Action, Call, Event, Reply},
    model::*,
    policy::{Member, Policy, Roster, UnixGroups},
};

#[derive(Clone, Debug)]
pub struct Setup {
    pub policy: Arc<Policy>,
    pub sites: BTreeMap<SiteName, SiteSetup>,
    /// From a create until the worker's ad is in the collector.
    pub boot_time: Duration,
    /// `NEGOTIATOR_INTERVAL`. A cycle can be asked for a third of that after the last.
    pub cycle: Duration,
    /// How long a change takes to reach the collector, at most.
    pub ad_lag: Duration,
    pub schedds: usize,
}

#[derive(Clone, Debug)]
pub struct SiteSetup {
    pub flavors: BTreeMap<FlavorName, Resources>,
    pub quota: Usage,
    /// Past this many CPUs a server gets "No valid host".
    pub host_cpus: u64,
}

impl Setup {
    /// Each group gets one user, of its own name, in place of its members.
    pub fn new(mut policy: Policy, sites: BTreeMap<SiteName, SiteSetup>) -> Self {
        policy.groups.iter_mut().for_each(|(name, group)| group.members = vec![Member::UnixGroup(name.to_string())]);
        policy.hook.schedds = None;
        Self {
            policy: Arc::new(policy),
            sites,
            boot_time: minutes(2),
            cycle: minutes(1),
            ad_lag: Duration::ZERO,
            schedds: 1,
        }
    }
}

/// What the world does by itself. A job's events name the run that they are for.
#[derive(Clone, Copy, Debug)]
enum Happening {
    Built(u64),
    Joins(u64),
    Deleted(u64),
    Ends(usize, u32),
    /// It is off its machine without having ended.
    Leaves(usize, u32),
    Cycle,
}

pub struct World {
    pub setup: Setup,
    pub now: Timestamp,
    pub faults: Faults,
    pub vms: BTreeMap<u64, Vm>,
    /// The collector's.
    pub ads: BTreeMap<WorkerName, Ad>,
    pub jobs: Jobs,
    pub data: data::Data,
    pub clusters: clusters::Clusters,
    pub tally: Tally,
    /// The promises that have been broken, in words.
    pub broken: Vec<String>,
    /// Rises with each change that a broker could see.
    pub changes: u64,
    pub random: fastrand::Rng,
    agenda: Agenda<Happening>,
    last_vm: u64,
    last_cycle: Timestamp,
    next_cycle: Option<Timestamp>,
    members: UnixGroups,
    daemons: Daemons,
}

impl World {
    pub fn new(setup: Setup, seed: u64, now: Timestamp) -> Self {
        let names = setup.policy.groups.keys().map(ToString::to_string);
        let members: UnixGroups = names.map(|name| (name.clone(), [name].into())).collect();
        let hook =
            HookState::Installed { stamps: true, is_current: true, map: Roster::new(&setup.policy, &members).digest() };
        let jobs = Jobs::new(setup.schedds);
        let ad = |name: &ScheddName| {
            (name.clone(), ScheddAd { host: name.to_string(), max_running: u64::MAX, hook: hook.clone() })
        };
        Self {
            daemons: Daemons { schedds: jobs.schedds.iter().map(ad).collect() },
            tally: Tally::new(&setup.policy, now),
            setup,
            now,
            faults: Faults::default(),
            vms: BTreeMap::new(),
            ads: BTreeMap::new(),
            jobs,
            data: Default::default(),
            clusters: Default::default(),
            broken: Vec::new(),
            changes: 0,
            random: fastrand::Rng::with_seed(seed),
            agenda: Agenda::default(),
            last_vm: 0,
            last_cycle: now,
            next_cycle: None,
            members,
        }
    }

    /// Whether each worker is open, and runs a job of its own group.
    pub fn is_all_busy(&self) -> bool {
        self.vms.values().all(|vm| {
            let is_own = |&(job, _): &(usize, _)| *self.jobs.class_of(job).home() == vm.made.offer.group;
            vm.startd.as_ref().is_some_and(|startd| startd.drain.is_none() && startd.slots.values().any(is_own))
        })
    }

    pub fn next_change(&self) -> Option<Timestamp> {
        self.agenda.next_time()
    }

    pub fn advance(&mut self, until: Timestamp) {
        while let Some((at, happening)) = self.agenda.pop_until(until) {
            self.now = at;
            match happening {
                Happening::Built(vm) => self.build(vm),
                Happening::Joins(vm) => self.start_startd(vm),
                Happening::Deleted(vm) => self.end_delete(vm),
                Happening::Ends(job, run) => self.end_run(job, run, true),
                Happening::Leaves(job, run) => self.end_run(job, run, false),
                Happening::Cycle => self.negotiate(),
            }
        }
        self.now = until;
    }

    pub fn breaks(&mut self, promise: u8, how: String) {
        self.broken.push(format!("at {}, promise {promise}: {how}", self.now));
    }

    /// Between none and all of it.
    pub fn some_of(&mut self, span: Duration) -> Duration {
        if span.is_zero() { span } else { span.mul_f64(self.random.f64()) }
    }

    /// Leaves out what a service that answers with nothing, or with part, would.
    fn as_answered<T>(&mut self, service: &Service, all: impl IntoIterator<Item = T>) -> Vec<T> {
        let kept = match self.faults.of(service) {
            Some(Trouble::Blank) => 0.0,
            Some(Trouble::Partial) => 0.5,
            _ => return all.into_iter().collect(),
        };
        all.into_iter().filter(|_| self.random.f64() < kept).collect()
    }

    /// The action reaches its service now. One that does not is the caller's to fail.
    pub fn perform(&mut self, action: Action) -> Event {
        match action {
            Action::ReadDaemons => {
                let mut schedds = self.as_answered(&Service::Collector, self.daemons.schedds.clone());
                schedds
                    .iter_mut()
                    .filter(|_| self.faults.hook_is_missing)
                    .for_each(|(_, ad)| ad.hook = HookState::Missing);
                Event::Daemons(Ok(Daemons { schedds: schedds.into_iter().collect() }))
            }
            Action::ReadDirectory => {
                Event::Directory(Ok(self.as_answered(&Service::Directory, self.members.clone()).into_iter().collect()))
            }
            Action::ReadNegotiator => Event::Negotiator(Ok(self.negotiator())),
            Action::ReadQueue(schedd) => Event::Queue(schedd.clone(), Ok(self.queue(&schedd, 0))),
            Action::ReadArrivals(schedd, after) => {
                Event::Arrivals(schedd.clone(), Ok(Some(self.queue(&schedd, after).classes)))
            }
            Action::ReadSlots => Event::Slots(Ok(self.slots())),
            Action::Evaluate(questions) => {
                Event::Answers(Ok(questions.iter().map(|question| self.judge(question)).collect()))
            }
            Action::Learn(name) => Event::Learnt(name.clone(), self.ad_of(&name).map(|ad| (ad.total, "ad".into()))),
            Action::ReadTemplates => Event::Templates(Ok(Templates::new())),
            Action::FindJobs(schedds, workers) => Event::Occupied(Ok(self.occupied(&schedds, &workers))),
            Action::ReadRuns(_) => Event::Runs(Ok(self.runs())),
            Action::ReadCatalog(site) => {
                let flavors = self.setup.sites[&site].flavors.clone();
                Event::Catalog(site, Ok(Catalog { flavors, ..Catalog::default() }))
            }
            Action::ReadSite { site, known, with_quota } => {
                Event::Site(site.clone(), Ok(self.list(&site, known, with_quota)))
            }
            Action::Call(name, call) => Event::Called(name.clone(), self.call(&name, call)),
            Action::ReadOccupants => Event::Occupants(Ok(self.occupants())),
            Action::ReadJobs(schedd, query) => Event::Jobs(schedd.clone(), Ok(self.facts(&schedd, &query))),
            Action::CallSchedd(schedd, call) => {
                self.call_schedd(call);
                Event::ScheddCalled(schedd, Ok(()))
            }
            Action::Clear(schedd, clearances) => {
                clearances.into_iter().for_each(|clearance| self.clear(clearance));
                Event::Cleared(schedd, Ok(()))
            }
            Action::LookUp(name) => Event::Dataset(name.clone(), Ok(self.data.datasets.get(&name).cloned())),
            Action::ReadSpace(site) => Event::Space(site.clone(), Ok(self.data.free.get(&site).copied().unwrap_or(0))),
            Action::Visit(_) | Action::Ship(_) | Action::Book(_) => self.clusters.perform(action, self.now),
            Action::Close(slot, _) => Event::Closed(slot, Err("there are no physical machines".into())),
            Action::Kill(slot) => Event::Killed(slot.clone(), self.kill(&slot)),
            Action::Reschedule => {
                self.want_cycle(true);
                Event::Rescheduled(Ok(()))
            }
            Action::RemoveAds(names) => {
                names.iter().for_each(|name| _ = self.ads.remove(name));
                Event::AdsRemoved(Ok(()))
            }
        }
    }

    fn call(&mut self, name: &WorkerName, call: Call) -> Reply {
        self.changes += 1;
        match call {
            Call::Create(launch) => Reply::Created(self.create(&launch)),
            Call::Fence { only_if_idle, lifts } => Reply::Fenced(self.fence(name, only_if_idle, lifts)),
            Call::Unfence(drain) => Reply::Unfenced(self.unfence(name, drain)),
            Call::ReadConsole(..) => Reply::Console(Ok(String::new())),
            Call::Delete(_, server) => {
                self.begin_delete(&server);
                Reply::Deleted(Ok(()))
            }
        }
    }
}
