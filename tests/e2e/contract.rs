//! One suite of what the core may count on, run against the simulator's models and against the real lab.

use std::{path::Path, process::Command, sync::Arc};

use reqwest::Method as Http;
use serde_json::json;
use updraft::{
    control::{Action, Call, Event, Reply},
    daemon::{Clock, Counters, Executor},
    data::Catalogs,
    model::*,
    policy::Policy,
    pool::Pool,
    sim::{
        scenario,
        world::{self, JobSpec},
    },
    site,
    store::Store,
};

use crate::harness::{nova::Nova, *};

trait System {
    fn perform(&mut self, action: Action) -> Event;
    /// A job of juno's that needs one CPU, and runs until `finish`.
    fn submit(&mut self);
    fn finish(&mut self);
    /// Lets some time pass, and fails once too much has.
    fn pause(&mut self, what: &str);
}

macro_rules! ask {
    ($system:expr, $action:expr => $event:pat => $value:expr) => {
        match $system.perform($action) {
            $event => $value,
            other => panic!("{other:?}"),
        }
    };
}

struct Suite<'s>(&'s mut dyn System);

impl Suite<'_> {
    fn until<T>(&mut self, what: &str, look: impl Fn(&mut Self) -> Option<T>) -> T {
        loop {
            match look(self) {
                Some(found) => return found,
                None => self.0.pause(what),
            }
        }
    }

    fn call(&mut self, worker: &Worker, call: Call) -> Reply {
        ask!(self.0, Action::Call(worker.name.clone(), call) => Event::Called(_, reply) => reply)
    }

    fn create(&mut self, flavor: &str, size: Resources) -> (Worker, Result<Created, SiteError>) {
        let offer = OfferKey { group: "juno".into(), site: "lab".into(), flavor: flavor.into() };
        let worker = Worker::intend(Worker::PREFIX, size.cpus << 16, offer, size, "r".into(), Timestamp(0));
        let Reply::Created(created) = self.call(&worker, Call::Create(Launch::for_check(worker.clone()).into())) else {
            panic!()
        };
        (worker, created)
    }

    fn site(&mut self, known: &ServerId) -> SiteReading {
        ask!(self.0, Action::ReadSite { site: "lab".into(), known: vec![known.clone()], with_quota: true } => Event::Site(_, Ok(it)) => it)
    }

    fn slot(&mut self, worker: &Worker) -> Option<WorkerSlot> {
        ask!(self.0, Action::ReadSlots => Event::Slots(Ok(mut slots)) => slots.workers.remove(&worker.name))
    }

    fn fence(&mut self, worker: &Worker, only_if_idle: bool, lifts: Option<DrainId>) -> Option<FenceOutcome> {
        let Reply::Fenced(outcome) = self.call(worker, Call::Fence { only_if_idle, lifts }) else { panic!() };
        outcome.ok()
    }

    fn job(&mut self, job: &JobId) -> (JobFacts, Timestamp) {
        let query = JobQuery {
            ids: [job.id.clone()].into(),
            followed: [job.id.clone()].into(),
            has_victims: true,
            ..JobQuery::default()
        };
        let read = |suite: &mut Self| ask!(suite.0, Action::ReadJobs(job.schedd.clone(), query.clone()) => Event::Jobs(_, Ok(mut it)) => Some((it.jobs.remove(&job.id)?, it.clock)));
        self.until("the job to be in the queue or the history", read)
    }

    fn delete(&mut self, worker: &Worker, server: &ServerId) {
        let call = Call::Delete("lab".into(), server.clone());
        assert!(matches!(self.call(worker, call.clone()), Reply::Deleted(Ok(()))));
        self.until("the server to be gone", |suite| (suite.site(server).gone == [server.clone()]).then_some(()));
        assert!(matches!(self.call(worker, call), Reply::Deleted(Ok(()))), "a delete can be repeated");
    }

    fn servers_that_cannot_be(&mut self, catalog: &Catalog) {
        let (_, refused) = self.create("c64", catalog.flavors["c64"]);
        assert_eq!(refused.unwrap_err().kind, SiteErrorKind::OverQuota);

        let (worker, created) = self.create("c3", catalog.flavors["c3"]);
        let id = created.unwrap().server;
        let failed = self.until("the server to fail", |suite| {
            suite.site(&id).servers.pop().filter(|it| it.state == ServerState::Failed)
        });
        assert!(failed.is_homeless && failed.is_unborn && failed.mark.is_some_and(|mark| mark.name == worker.name));
        self.delete(&worker, &id);
    }

    fn a_workers_life(&mut self, catalog: &Catalog) {
        let schedd =
            ask!(self.0, Action::ReadDaemons => Event::Daemons(Ok(mut it)) => it.schedds.pop_first().unwrap().0);
        let queue =
            |suite: &mut Self| ask!(suite.0, Action::ReadQueue(schedd.clone()) => Event::Queue(_, Ok(it)) => it);
        (0..3).for_each(|_| self.0.submit());
        let class = queue(self).classes.pop().unwrap();
        assert_eq!((class.idle, class.shape.unwrap().cpus, &*class.submitter.stamp.unwrap().group), (3, 1, "juno"));

        let newest = queue(self).newest;
        let arrivals =
            ask!(self.0, Action::ReadArrivals(schedd.clone(), newest - 1) => Event::Arrivals(_, Ok(Some(it))) => it);
        assert_eq!(
            Vec::from_iter(arrivals.iter().map(|new| (new.id, new.idle, new.shape))),
            [(class.id, 1, class.shape)]
        );

        let (worker, created) = self.create("c2", catalog.flavors["c2"]);
        let id = created.unwrap().server;
        assert_eq!(
            self.site(&id).servers[0].mark.as_ref().unwrap().name,
            worker.name,
            "it is listed at once, with its mark"
        );
        let full = self.until("two jobs to start", |suite| suite.slot(&worker).filter(|slot| slot.jobs == 2));
        assert_eq!((full.free.cpus, full.ready, full.drain, full.ended), (0, true, None, 0));
        let reading = self.site(&id);
        assert!(
            reading.servers[0].state == ServerState::Running
                && !reading.servers[0].is_unborn
                && reading.quota.unwrap().used.cpus >= 2
        );
        let occupants = |suite: &mut Self, state| {
            let all = ask!(suite.0, Action::ReadOccupants => Event::Occupants(Ok(it)) => it);
            Some(all).filter(|all| all.len() == 2 && all.iter().all(|slot| slot.state == state))
        };
        self.until("both to run", |suite| occupants(suite, SlotState::Running));
        assert_eq!(
            ask!(self.0, Action::FindJobs(vec![schedd.clone()], vec![worker.name.clone()]) => Event::Occupied(Ok(it)) => it.len()),
            1
        );

        assert_eq!(self.fence(&worker, true, None), Some(FenceOutcome::Refused));
        self.until("the fence", |suite| suite.fence(&worker, false, None).filter(|&it| it == FenceOutcome::Draining));
        let drain = self.until("the ad to show the fence", |suite| suite.slot(&worker)?.drain);
        let victim = self.until("the jobs to retire", |suite| occupants(suite, SlotState::Retiring)).remove(0);
        assert!(drain.is_ours && victim.parent == Worker::slot(&worker.name) && victim.home == Some("juno".into()));
        let job = self.hold_and_release(victim);
        // A schedd shows a job as running while it tries a claim that the startd then refuses.
        self.until("no job to start behind the fence", |suite| {
            let slot = suite.slot(&worker).filter(|slot| (slot.jobs, slot.free.cpus) == (1, 1));
            slot.filter(|_| queue(suite).classes[0].idle == 2)
        });

        assert!(
            matches!(self.call(&worker, Call::Unfence(DrainId(drain.id.0 + 1))), Reply::Unfenced(Err(_))),
            "only that drain is lifted"
        );
        assert!(matches!(self.call(&worker, Call::Unfence(drain.id)), Reply::Unfenced(Ok(()))));
        self.0.finish();
        self.until("the evicted job to complete", |suite| {
            (suite.job(&job).0.state == JobState::Completed).then_some(())
        });
        self.until("all to end", |suite| suite.slot(&worker).filter(|slot| (slot.jobs, slot.ended) == (0, 4)));
        let runs =
            |suite: &mut Self| ask!(suite.0, Action::ReadRuns(vec![schedd.clone()]) => Event::Runs(Ok(it)) => it);
        let runs = self.until("the history", |suite| Some(runs(suite)).filter(|runs| runs.len() == 3));
        assert!(runs.iter().all(|run| run.end == RunEnd::Success && run.host == Worker::machine(&worker.name)));

        self.until("it to be empty", |suite| suite.fence(&worker, true, None).filter(|&it| it == FenceOutcome::Empty));
        assert_eq!(
            self.fence(&worker, true, None),
            Some(FenceOutcome::Draining),
            "a drain in force hides whether it is empty"
        );
        let drain = self.until("the next drain", |suite| suite.slot(&worker)?.drain.filter(|next| next.id != drain.id));
        assert_eq!(self.fence(&worker, true, Some(drain.id)), Some(FenceOutcome::Empty));
        self.delete(&worker, &id);
        assert!(self.slot(&worker).is_some() && self.fence(&worker, true, None).is_none(), "its ad outlives it");
        ask!(self.0, Action::RemoveAds(vec![worker.name.clone()]) => Event::AdsRemoved(Ok(())) => ());
        self.until("its ad to go", |suite| suite.slot(&worker).is_none().then_some(()));
    }

    fn hold_and_release(&mut self, victim: Occupant) -> JobId {
        let job = victim.job.unwrap();
        let (facts, schedd_time) = self.job(&job);
        assert_eq!((facts.state, facts.method), (JobState::Running, Method::Hold));
        let record = Eviction {
            job: job.clone(),
            global_id: facts.global_id,
            group: "juno".into(),
            slot: victim.slot,
            worker: None,
            claimant: Claimant { group: "dyw".into(), ground: Ground::Priority },
            method: Method::Hold,
            at: Timestamp(0),
            schedd_time,
            work_lost: 0,
            state: EvictionState::Leaving,
        };
        let calls = [
            (JobCall::Evict(Method::Hold, vec![record]), JobState::HeldByUs { is_off: true }),
            (JobCall::Release(vec![job.id.clone()]), JobState::Idle),
        ];
        for (call, state) in calls {
            for _ in 0..2 {
                ask!(self.0, Action::CallSchedd(job.schedd.clone(), call.clone()) => Event::ScheddCalled(_, Ok(())) => ());
            }
            self.until("the call to take effect", |suite| (suite.job(&job).0.state == state).then_some(()));
        }
        job
    }
}

/// The site's flavor `c3` has no host, and `c64` is past its quota.
fn keeps_the_contract(system: &mut dyn System) {
    let catalog = ask!(system, Action::ReadCatalog("lab".into()) => Event::Catalog(_, Ok(it)) => it);
    Suite(system).servers_that_cannot_be(&catalog);
    Suite(system).a_workers_life(&catalog);
}

/// With whether its jobs end at once.
struct Model(world::World, bool);

impl System for Model {
    fn perform(&mut self, action: Action) -> Event {
        self.0.perform(action)
    }

    fn submit(&mut self) {
        let shape = Resources { cpus: 1, memory: 128, ..Resources::NONE };
        self.0.submit(&JobSpec::new("juno".into(), shape), minutes(600));
    }

    fn finish(&mut self) {
        self.1 = true;
    }

    fn pause(&mut self, what: &str) {
        assert!(self.0.now < scenario::START + minutes(30), "gave up waiting for {what}");
        self.0.advance(self.0.now + seconds(1));
        self.0.finish_jobs(|_, _| self.1);
    }
}

#[test]
fn the_models_keep_the_contract() {
    let mut setup = scenario::setup(
        "[site.lab]\nkind = 'openstack'\nimage = 'i'\nflavors = ['c2', 'c3', 'c64']\n[group.juno]\nmin_runtime = '0s'",
    );
    setup.sites.values_mut().for_each(|site| (site.quota.cpus, site.host_cpus) = (20, 2));
    setup.ad_lag = seconds(3);
    let mut model = Model(world::World::new(setup, 1, scenario::START), false);
    keeps_the_contract(&mut model);
    assert_eq!(model.0.broken, [""; 0]);
}

struct Lab {
    executor: Arc<Executor>,
    runtime: tokio::runtime::Runtime,
    clock: Clock,
    began: Timestamp,
}

impl System for Lab {
    fn perform(&mut self, action: Action) -> Event {
        self.began = if action.is_reading() { self.began } else { self.clock.now() };
        self.runtime.block_on(self.executor.clone().perform(action))
    }

    fn submit(&mut self) {
        let mut submit = Command::new("runuser");
        submit
            .args(["-u", ALICE, "--", "condor_submit", "-"])
            .current_dir(Path::new(&lab_variable("LAB_DIR")).join("home").join(ALICE));
        succeed(&mut submit, &lab_variable(JOB));
    }

    fn finish(&mut self) {
        std::fs::write(Path::new(&lab_variable("LAB_DIR")).join("gate"), "").unwrap();
    }

    fn pause(&mut self, what: &str) {
        assert!(self.clock.now() < self.began + minutes(5), "gave up waiting for {what}");
        std::thread::sleep(seconds(1) / 2);
    }
}

const JOB: &str = "UPDRAFT_CONTRACT_JOB";

/// The adapters find their pool in the environment, so the suite runs in a second process that has it.
#[test]
fn the_lab_keeps_the_contract() {
    if std::env::var_os(JOB).is_some() {
        let (runtime, clock) = (tokio::runtime::Runtime::new().unwrap(), Clock::start());
        let policy = Arc::new(Policy::load(Path::new(&lab_variable("UPDRAFT_CONFIG"))).unwrap());
        let pool = runtime.block_on(Pool::open(policy.clone())).unwrap();
        let (clouds, store) = (
            site::open(&policy, &pool.identity).unwrap(),
            runtime.block_on(async { Store::new(&policy.database) }).unwrap(),
        );
        let (counters, catalogs) = (Counters::new(&policy).unwrap(), Catalogs::open(&policy).unwrap());
        return keeps_the_contract(&mut Lab {
            executor: Arc::new(Executor { counters, catalogs, policy, pool, clouds, store }),
            runtime,
            clock,
            began: clock.now(),
        });
    }
    let admin = Nova::sign_in("admin");
    for (name, cpus) in [("c3", 3), ("c64", 64_000)] {
        admin.call(
            Http::POST,
            1,
            "/v2.1/flavors",
            json!({ "flavor": { "id": name, "name": name, "vcpus": cpus, "ram": 1024, "disk": 10 } }),
        );
    }
    admin.call(
        Http::POST,
        1,
        "/v2.1/flavors/c3/os-extra_specs",
        json!({ "extra_specs": { "trait:HW_CPU_X86_3DNOW": "required" } }),
    );
    let world = World::new(&format!("{}{GROUPS}", nova::site("'c2', 'c3', 'c64'", "")), "");
    let mut suite = world.command(std::env::current_exe().unwrap());
    suite
        .args(["--exact", "contract::the_lab_keeps_the_contract"])
        .env(JOB, description(&format!("{}\nqueue", world.gated(""))));
    assert_says(&succeed(&mut suite, ""), &["1 passed"]);
}
