//! A stand-in pool and cloud that answer the core's actions in virtual time. Jobs are all alike,
//! and each fills a worker.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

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
    pub hook_missing: bool,
    pub directory: Option<UnixGroups>,
    pub create_error: Option<SiteErrorKind>,
    /// Calls for which this is true stay unanswered.
    pub holds: Option<fn(&Call) -> bool>,
}

pub struct Stage {
    policy: Arc<Policy>,
    broker: Broker,
    stored: BTreeMap<WorkerName, Worker>,
    pending: Vec<Action>,
    pub now: Timestamp,
    pub idle: u64,
    pub vms: BTreeMap<WorkerName, Vm>,
    pub faults: Faults,
    pub calls: Vec<Call>,
    pub most_vms: usize,
}

fn members() -> UnixGroups {
    [("juno".into(), ["alice", "bob", "carol"].map(Into::into).into())].into()
}

fn start(policy: &Arc<Policy>, workers: Vec<Worker>, now: Timestamp) -> Broker {
    let identity = Identity::new(None, "cm".into(), "lab".into());
    Broker::new(policy.clone(), identity, Mode::Live, Stored { workers, ..Stored::default() }, now.0 as u64, now)
        .unwrap()
}

impl Stage {
    pub fn new(group_keys: &str) -> Self {
        let text = format!(
            "[site.main]\nkind = 'openstack'\nimage = 'i'\nflavors = ['c1']\n[group.juno]\nmembers = ['@juno']\n{group_keys}"
        );
        let (policy, now) = (Arc::new(Policy::parse(&text, Path::new("/f")).unwrap()), Timestamp(1 << 40));
        let (stored, vms) = Default::default();
        Self {
            broker: start(&policy, vec![], now),
            policy,
            stored,
            pending: vec![],
            now,
            idle: 0,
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
        self.broker = start(&self.policy, self.stored.values().cloned().collect(), self.now);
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
            for vm in self.vms.values_mut() {
                if vm.state == ServerState::Building && self.now - vm.mark.created >= BOOT_TIME {
                    vm.state = if self.faults.boots_fail { ServerState::Failed } else { ServerState::Running };
                    vm.is_advertised = !self.faults.boots_fail;
                }
                if vm.is_advertised && !vm.is_busy && !vm.is_fenced && self.idle > 0 {
                    (vm.is_busy, self.idle) = (true, self.idle - 1);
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
        for write in effects.writes {
            match write {
                Write::Worker(worker) => _ = self.stored.insert(worker.name.clone(), worker),
                Write::Forget(name) => _ = self.stored.remove(&name),
                Write::Template(..) | Write::Failure(_) => {}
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
                let answer = |question: Question| Answer { kind: question.kind, matches: [(ClassId(1), true)].into() };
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
            Action::Reschedule => Event::Rescheduled(Ok(())),
            Action::RemoveAds(_) => Event::AdsRemoved(Ok(())),
        }
    }

    fn queue(&self) -> Queue {
        let class = JobClass {
            id: ClassId(1),
            submitter: Submitter {
                owner: "alice".into(),
                stamp: Some(Stamp { group: "juno".into(), allowed: "juno".into() }),
                ..Submitter::default()
            },
            idle: self.idle,
            unmaterialized: 0,
            first_job: "1.0".into(),
            shape: Some(Resources { cpus: 1, memory: 100, ..Resources::default() }),
            foreign_universe: None,
            draws: Draws::default(),
            ad: "".into(),
        };
        Queue { classes: Vec::from_iter((self.idle > 0).then_some(class)), ..Queue::default() }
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
