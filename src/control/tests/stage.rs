//! A stand-in pool and cloud that answer the core's actions in virtual time. Jobs are all alike,
//! and each fills a worker. They are juno's, or those of a rival that may take its room.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use super::jobs::Jobs;
use crate::{
    control::*,
    model::*,
    policy::{Identity, Policy, Roster, UnixGroups},
};

const SIZE: Resources = Resources { cpus: 1, memory: 2048, disk: 1024, gpus: 0 };
const BOOT_TIME: Duration = seconds(20);

#[derive(Clone)]
pub struct Vm {
    pub mark: Mark,
    pub is_busy: bool,
    /// Its job, or its last one, and when that started.
    pub job: (u64, Timestamp),
    pub is_fenced: bool,
    pub is_advertised: bool,
    pub state: ServerState,
}

#[derive(Default)]
pub struct Faults {
    pub boots_fail: bool,
    pub deletes_fail: bool,
    pub schedd_down: bool,
    pub collector_empty: bool,
    pub cell_down: bool,
    pub is_full: bool,
    pub hook_missing: bool,
    /// Only one of the rival's jobs starts in this many seconds.
    pub starts_rivals_every: Option<u64>,
    pub directory: Option<UnixGroups>,
    pub create_error: Option<SiteErrorKind>,
    /// Calls for which this is true stay unanswered.
    pub holds: Option<fn(&Call) -> bool>,
}

pub struct Stage {
    policy: Arc<Policy>,
    pub broker: Broker,
    stored: BTreeMap<WorkerName, Worker>,
    pending: Vec<Action>,
    pub now: Timestamp,
    pub idle: u64,
    pub rivals: u64,
    pub spent: BTreeMap<GroupName, Spent>,
    requests: BTreeMap<FiledId, Filed>,
    pauses: Vec<Pause>,
    pub jobs: Jobs,
    evictions: BTreeMap<(Timestamp, JobId), Eviction>,
    pub vms: BTreeMap<WorkerName, Vm>,
    pub faults: Faults,
    pub calls: Vec<Call>,
    pub most_vms: usize,
}

fn members() -> UnixGroups {
    [("juno".into(), ["alice", "bob", "carol"].map(Into::into).into())].into()
}

fn start(policy: &Arc<Policy>, stored: Stored, now: Timestamp) -> Broker {
    let identity = Identity::new(None, "cm".into(), "lab".into());
    Broker::new(policy.clone(), identity, Mode::Live, stored, now.0 as u64, now).unwrap()
}

impl Stage {
    /// The keys are juno's, and may go on with other tables. Any before a `|` are the site's.
    pub fn new(group_keys: &str) -> Self {
        let (site_keys, group_keys) = group_keys.split_once('|').unwrap_or(("", group_keys));
        let text = format!(
            "[site.main]\n{site_keys}\nkind = 'openstack'\nimage = 'i'\nflavors = ['c1']\n[group.juno]\nmembers = ['@juno']\n{group_keys}"
        );
        let (policy, now) = (Arc::new(Policy::parse(&text, Path::new("/f")).unwrap()), Timestamp(1 << 40));
        let (stored, vms) = Default::default();
        Self {
            broker: start(&policy, Stored::default(), now),
            policy,
            stored,
            pending: vec![],
            now,
            idle: 0,
            rivals: 0,
            spent: BTreeMap::new(),
            requests: BTreeMap::new(),
            pauses: vec![],
            jobs: Jobs::default(),
            evictions: BTreeMap::new(),
            vms,
            faults: Faults::default(),
            calls: vec![],
            most_vms: 0,
        }
    }

    /// With this many workers, each running a job.
    pub fn busy(count: u64, group_keys: &str) -> Self {
        let mut stage = Self::new(group_keys);
        stage.idle = count;
        stage.run(minutes(2));
        assert_eq!((stage.idle, stage.vms.len() as u64), (0, count));
        stage.calls.clear();
        stage
    }

    /// Calls under way are carried out, and their replies are lost.
    pub fn crash(&mut self) {
        std::mem::take(&mut self.pending).into_iter().for_each(|action| _ = self.answer(action));
        let (workers, evictions) =
            (self.stored.values().cloned().collect(), self.evictions.values().cloned().collect());
        self.broker = start(
            &self.policy,
            Stored {
                workers,
                evictions,
                requests: self.requests.values().cloned().collect(),
                pauses: self.pauses.clone(),
                ..Stored::default()
            },
            self.now,
        );
    }

    pub fn status(&self) -> Status {
        self.broker.status(self.now)
    }

    pub fn count(&self, kind: fn(&Call) -> bool) -> usize {
        self.calls.iter().filter(|call| kind(call)).count()
    }

    pub fn finish_jobs(&mut self) {
        self.vms.values_mut().for_each(|vm| vm.is_busy = false);
    }

    pub fn run(&mut self, span: Duration) {
        for _ in 0..span.as_secs() {
            self.now = self.now + seconds(1);
            let mut starts = self
                .faults
                .starts_rivals_every
                .map_or(u64::MAX, |every| (self.now.0 as u64 / 1000).is_multiple_of(every).into());
            for vm in self.vms.values_mut() {
                if vm.state == ServerState::Building && self.now - vm.mark.created >= BOOT_TIME {
                    vm.state = if self.faults.boots_fail { ServerState::Failed } else { ServerState::Running };
                    vm.is_advertised = !self.faults.boots_fail;
                }
                let is_rivals = &*vm.mark.offer.group == "rival";
                let idle = if is_rivals { &mut self.rivals } else { &mut self.idle };
                if vm.is_advertised && !vm.is_busy && !vm.is_fenced && *idle > 0 && (starts > 0 || !is_rivals) {
                    starts -= u64::from(is_rivals);
                    (vm.is_busy, vm.job, *idle) = (true, (self.jobs.start(is_rivals, self.now), self.now), *idle - 1);
                }
                if vm.is_busy && self.jobs.gets_off(vm.job.0, self.now) {
                    vm.is_busy = false;
                }
            }
            self.step(Event::Tick);
            let is_held = |action: &Action| matches!((action, self.faults.holds), (Action::Call(_, call), Some(holds)) if holds(call));
            for action in self.pending.extract_if(.., |action| !is_held(action)).collect::<Vec<_>>() {
                let event = self.answer(action);
                self.step(event);
            }
            self.step(Event::Tick);
        }
    }

    fn step(&mut self, event: Event) {
        let effects = self.broker.step(event, self.now);
        self.take(effects);
    }

    pub fn order(&mut self, order: Order) -> Result<Option<FiledId>, Refusal> {
        let (answer, effects) = self.broker.obey(order, "alice", self.now);
        self.take(effects);
        answer
    }

    fn take(&mut self, effects: Effects) {
        for write in effects.writes {
            match write {
                Write::Worker(worker) => _ = self.stored.insert(worker.name.clone(), worker),
                Write::Forget(name) => _ = self.stored.remove(&name),
                Write::Eviction(record) => _ = self.evictions.insert((record.at, record.job.clone()), record),
                Write::Spent((_, group, _), spent) => *self.spent.entry(group).or_default() += spent,
                Write::Request(request) => _ = self.requests.insert(request.id.clone(), request),
                Write::Pauses(pauses) => self.pauses = pauses,
                _ => {}
            }
        }
        self.pending.extend(effects.actions);
    }

    fn answer(&mut self, action: Action) -> Event {
        let schedd = if self.faults.schedd_down { Err("down".to_owned()) } else { Ok(()) };
        match action {
            Action::ReadDaemons => {
                let map = Roster::new(&self.policy, &members()).digest();
                let hook = HookState::Installed { stamps: true, is_current: true, map };
                let hook = if self.faults.hook_missing { HookState::Missing } else { hook };
                let ad = ScheddAd { host: "schedd".into(), max_running: 10_000, hook };
                Event::Daemons(Ok(Daemons { schedds: [("schedd".into(), ad)].into() }))
            }
            Action::ReadDirectory => Event::Directory(Ok(self.faults.directory.clone().unwrap_or_else(members))),
            Action::ReadNegotiator => Event::Negotiator(Ok(Negotiator::default())),
            Action::ReadQueue(name) => Event::Queue(name, schedd.map(|()| self.queue())),
            Action::ReadSlots => Event::Slots(Ok(self.slots())),
            Action::Evaluate(questions) => {
                let answer = |question: Question| Answer {
                    kind: question.kind,
                    matches: [(ClassId(1), true), (ClassId(2), true)].into(),
                };
                Event::Answers(Ok(questions.into_iter().map(answer).collect()))
            }
            Action::Learn(name) => Event::Learnt(name, Ok((SIZE, "ad".into()))),
            Action::ReadTemplates => Event::Templates(Ok(Templates::new())),
            Action::FindJobs(..) => {
                Event::Occupied(schedd.map(|()| {
                    self.vms.iter().filter(|(_, vm)| vm.is_busy).map(|(_, vm)| vm.mark.name.clone()).collect()
                }))
            }
            Action::ReadCatalog(site) => {
                Event::Catalog(site, Ok(Catalog { flavors: [("c1".into(), SIZE)].into(), ..Catalog::default() }))
            }
            Action::ReadSite { site, known, with_quota } => Event::Site(site, self.site(known, with_quota)),
            Action::Call(name, call) => Event::Called(name.clone(), self.call(&name, call)),
            Action::ReadOccupants => {
                Event::Occupants(Ok(self.vms.values().filter_map(|vm| Jobs::occupant(vm, self.now)).collect()))
            }
            Action::ReadJobs(name, query) => {
                Event::Jobs(name, schedd.map(|()| self.jobs.read(&query, &self.vms, self.now)))
            }
            Action::CallSchedd(name, call) => {
                if let JobCall::Evict(_, records) = &call {
                    assert!(records.iter().all(|record| self.evictions.contains_key(&(record.at, record.job.clone()))));
                }
                Event::ScheddCalled(name, schedd.map(|()| self.idle += self.jobs.call(&call, &self.vms, self.now)))
            }
            Action::Kill(slot) => {
                self.jobs.kill(self.vms[&Worker::name_in(&slot).unwrap()].job.0);
                Event::Killed(slot, Ok(()))
            }
            Action::Close(slot, _) => Event::Closed(slot, Ok(())),
            Action::Reschedule => Event::Rescheduled(Ok(())),
            Action::RemoveAds(_) => Event::AdsRemoved(Ok(())),
        }
    }

    fn queue(&self) -> Queue {
        let class = |(id, owner, group, idle): (u64, &str, &str, u64)| JobClass {
            id: ClassId(id),
            submitter: Submitter {
                owner: owner.into(),
                stamp: Some(Stamp { group: group.into(), allowed: group.into() }),
                ..Submitter::default()
            },
            idle,
            unmaterialized: 0,
            first_job: "1.0".into(),
            priority: 0,
            shape: Some(Resources { cpus: 1, memory: 100, ..Resources::default() }),
            foreign_universe: None,
            draws: Draws::default(),
            ad: "".into(),
        };
        let classes = [(1, "alice", "juno", self.idle), (2, "rita", "rival", self.rivals)].map(class);
        Queue { classes: classes.into_iter().filter(|class| class.idle > 0).collect(), ..Queue::default() }
    }

    fn slots(&self) -> Slots {
        let slot = |vm: &Vm| WorkerSlot {
            free: SIZE.times((!vm.is_busy).into()),
            jobs: vm.is_busy.into(),
            guests: 0,
            ready: true,
            draining: vm.is_fenced,
            sent: self.now.0 as u64,
        };
        let listed = self.vms.iter().filter(|(_, vm)| vm.is_advertised && !self.faults.collector_empty);
        Slots { workers: listed.map(|(_, vm)| (vm.mark.name.clone(), slot(vm))).collect(), ..Slots::default() }
    }

    fn site(&self, known: Vec<ServerId>, with_quota: bool) -> Result<SiteReading, SiteError> {
        if self.faults.cell_down {
            return Err(SiteError::unknown("500"));
        }
        let server = |(name, vm): (&WorkerName, &Vm)| Server {
            id: name.to_string().into(),
            state: vm.state.clone(),
            fault: None,
            is_homeless: self.faults.is_full && vm.state == ServerState::Failed,
            mark: Some(vm.mark.clone()),
        };
        Ok(SiteReading {
            servers: self.vms.iter().map(server).collect(),
            gone: known.into_iter().filter(|id| !self.vms.contains_key(&**id)).collect(),
            quota: with_quota.then_some(Quota { limit: Usage::UNLIMITED, used: Usage::default() }),
        })
    }

    fn call(&mut self, name: &WorkerName, call: Call) -> Reply {
        self.calls.push(call.clone());
        let name = &name.strip_prefix("twin-").map_or(name.clone(), Into::into);
        let reachable = self
            .vms
            .get_mut(name)
            .filter(|vm| vm.is_advertised && !self.faults.collector_empty)
            .ok_or("no answer".to_owned());
        match call {
            Call::Create(launch) => {
                assert!(self.stored.contains_key(name), "the intent is stored before the create");
                if let Some(kind) = self.faults.create_error {
                    return Reply::Created(Err(SiteError::new(kind, "no")));
                }
                let vm = Vm {
                    mark: Mark::of(&launch.worker),
                    is_busy: false,
                    job: (0, self.now),
                    is_fenced: false,
                    is_advertised: false,
                    state: ServerState::Building,
                };
                assert!(self.vms.insert(name.clone(), vm).is_none(), "a create is never sent twice");
                self.most_vms = self.most_vms.max(self.vms.len());
                Reply::Created(Ok(Created { server: name.to_string().into(), request_id: None }))
            }
            Call::Fence { only_if_idle } => Reply::Fenced(reachable.map(|vm| {
                vm.is_fenced = !(only_if_idle && vm.is_busy);
                match (vm.is_fenced, only_if_idle) {
                    (false, _) => FenceOutcome::Refused,
                    (true, true) => FenceOutcome::Empty,
                    (true, false) => FenceOutcome::Draining,
                }
            })),
            Call::Unfence => Reply::Unfenced(reachable.map(|vm| vm.is_fenced = false)),
            Call::ReadConsole(..) => Reply::Console(Ok(String::new())),
            Call::Delete(..) if self.faults.deletes_fail => Reply::Deleted(Ok(())),
            Call::Delete(..) => {
                assert!(!self.vms.remove(name).is_some_and(|vm| vm.is_busy), "{name} was deleted under a job");
                Reply::Deleted(Ok(()))
            }
        }
    }
}
