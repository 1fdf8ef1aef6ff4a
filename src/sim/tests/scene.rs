//! One site and the group juno, perhaps with a rival. Unless a test says otherwise, each job fills a worker
//! and runs until it is told to finish.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use super::*;
use crate::sim::{
    Pace, Simulation,
    world::{Setup, Vm},
};

pub const CREATE: fn(&Action) -> bool = |action| matches!(action, Action::Call(_, Call::Create(_)));
pub const FENCE: fn(&Action) -> bool = |action| matches!(action, Action::Call(_, Call::Fence { .. }));
pub const UNFENCE: fn(&Action) -> bool = |action| matches!(action, Action::Call(_, Call::Unfence(_)));
pub const DELETE: fn(&Action) -> bool = |action| matches!(action, Action::Call(_, Call::Delete(..)));
pub const ANY_CALL: fn(&Action) -> bool = |action| matches!(action, Action::Call(..));
pub const FOR_EVER: Duration = minutes(1_000_000);

pub fn cloud() -> Service {
    Service::Cloud("main".into())
}

pub fn schedd() -> Service {
    Service::Schedd("schedd0".into())
}

pub fn job(group: &str) -> JobSpec {
    JobSpec::new(group.into(), Resources { cpus: 1, memory: 128, ..Resources::NONE })
}

pub fn cpus(group: &str, cpus: u64, lasts: Duration) -> Filing {
    Filing::new(group.into(), Ask::Cpus { cpus, memory_per_cpu: 0 }, lasts)
}

pub fn quirky(quirk: Quirk) -> JobSpec {
    JobSpec { quirk: Some(quirk), ..job("juno") }
}

pub struct Scene(Simulation);

impl Deref for Scene {
    type Target = Simulation;
    fn deref(&self) -> &Simulation {
        &self.0
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Simulation {
        &mut self.0
    }
}

impl Scene {
    /// `main` comes first by name, so it would win a tie.
    pub fn two_sites(main: &str, other: &str) -> Self {
        Self::new(&format!("{main}|[group.dyw]\n[site.other]\nkind = 'openstack'\nimage = 'i'\n{other}"))
    }

    pub fn servers(&self) -> [usize; 2] {
        ["main", "other"].map(|site| self.servers_at(site))
    }

    /// The keys are juno's, and may go on with other tables. Any before a `|` are the site's.
    pub fn new(keys: &str) -> Self {
        Self::with(keys, |_| {})
    }

    pub fn with(keys: &str, change: impl FnOnce(&mut Setup)) -> Self {
        let (site, group) = keys.split_once('|').unwrap_or(("", keys));
        let flavors = if site.contains("flavors") { "" } else { "flavors = ['c1']" };
        let text = format!("[site.main]\nkind = 'openstack'\nimage = 'i'\n{flavors}\n{site}\n[group.juno]\n{group}");
        let mut setup = Setup { boot_time: seconds(20), cycle: seconds(3), ..scenario::setup(&text) };
        change(&mut setup);
        let mut scene = Self(Simulation::new(
            setup,
            Pace { step: seconds(1), latency: Duration::ZERO, may_rest: true, minds_deadlines: false },
            1,
            scenario::START,
        ));
        scene.log = Some(Vec::new());
        scene
    }

    /// With this many workers, each running a job.
    pub fn busy(count: usize, keys: &str) -> Self {
        Self::new(keys).filled(&job("juno"), count)
    }

    pub fn filled(mut self, spec: &JobSpec, count: usize) -> Self {
        self.submit_as(spec, count, FOR_EVER);
        self.run(minutes(2));
        assert_eq!(self.idle(&spec.group), 0);
        self.log = Some(Vec::new());
        self
    }

    /// Four workers that juno has filled the site with, and a rival with these keys.
    pub fn full(juno: &str, rival: &str) -> Self {
        Self::busy(4, &format!("limit = {{ cpus = 4 }}|{juno}\n[group.rival]\n{rival}"))
    }

    #[track_caller]
    pub fn run(&mut self, span: Duration) {
        self.world.changes += 1;
        let end = self.world.now + span;
        self.run_until(end);
        assert_eq!(self.world.broken, [""; 0]);
    }

    pub fn submit(&mut self, group: &str, count: usize) {
        self.submit_as(&job(group), count, FOR_EVER);
    }

    pub fn submit_as(&mut self, spec: &JobSpec, count: usize, takes: Duration) {
        (0..count).for_each(|_| _ = self.world.submit(spec, takes));
    }

    fn idle_jobs(&self, group: &str) -> Vec<usize> {
        let own = self.world.jobs.classes.iter().filter(|class| &*class.spec.group == group);
        own.flat_map(|class| class.idle.clone()).collect()
    }

    pub fn idle(&self, group: &str) -> usize {
        self.idle_jobs(group).len()
    }

    pub fn remove_idle(&mut self, group: &str) {
        self.idle_jobs(group)
            .into_iter()
            .for_each(|job| self.world.jobs.set(job, |job| job.status = PoolJobStatus::Removed));
    }

    pub fn finish_jobs(&mut self) {
        self.world.finish_jobs(|_, _| true);
    }

    /// The jobs that were submitted first.
    pub fn finish_first(&mut self, count: usize) {
        self.world.finish_jobs(|job, _| job < count);
    }

    pub fn trouble(&mut self, service: Service, trouble: Trouble) {
        self.world.faults.services.insert(service, trouble);
    }

    pub fn boots(&mut self, ailment: Ailment) {
        self.world.faults.new_servers = vec![(None, ailment)];
    }

    pub fn mend(&mut self) {
        self.world.faults = Default::default();
    }

    pub fn crash(&mut self) {
        self.befall(Mishap::Crash(0));
    }

    pub fn ask(&mut self, order: Order) -> Option<FiledId> {
        self.order(order).unwrap().unwrap().pop()
    }

    /// As a manager, once the flavors have been read.
    pub fn file(&mut self, filing: Filing) -> FiledId {
        self.try_to_file(filing, Role::Manager).unwrap()
    }

    pub fn try_to_file(&mut self, filing: Filing, role: Role) -> Result<FiledId, Refusal> {
        self.run(seconds(5));
        self.order(Order::File(filing.into(), role)).unwrap().map(|mut ids| ids.remove(0))
    }

    pub fn state(&self, id: &FiledId) -> RequestState {
        self.request(id).state
    }

    pub fn why_waiting(&self, id: &FiledId) -> Vec<Reason> {
        self.request(id).waiting.into_iter().map(|waiting| waiting.reason).collect()
    }

    pub fn servers_at(&self, site: &str) -> usize {
        self.world.vms.values().filter(|vm| &*vm.made.offer.site == site).count()
    }

    /// The server that a job is on.
    pub fn host(&self, job: usize) -> u64 {
        self.world.jobs.all[job].place.as_ref().unwrap().0
    }

    pub fn vm(&mut self, index: u64) -> &mut Vm {
        self.world.vms.get_mut(&index).unwrap()
    }

    pub fn vms(&self) -> usize {
        self.world.vms.len()
    }

    pub fn fenced(&self) -> usize {
        self.world.vms.values().filter(|vm| vm.startd.as_ref().is_some_and(|startd| startd.drain.is_some())).count()
    }

    pub fn count(&self, kind: fn(&Action) -> bool) -> usize {
        self.times(kind).len()
    }

    pub fn times(&self, kind: fn(&Action) -> bool) -> Vec<Timestamp> {
        self.log.iter().flatten().filter(|(_, action)| kind(action)).map(|(at, _)| *at).collect()
    }

    pub fn evictions(&self) -> usize {
        self.world.tally.evictions.len()
    }

    pub fn held(&self) -> usize {
        self.world.jobs.held.len()
    }

    pub fn shown(&self) -> Status {
        self.status().unwrap()
    }

    pub fn reasons(&self) -> Vec<(String, u64)> {
        let mut counts = std::collections::BTreeMap::new();
        self.shown()
            .waiting
            .iter()
            .for_each(|waiting| *counts.entry(label(&waiting.reason)).or_default() += waiting.count);
        counts.into_iter().collect()
    }

    pub fn outcomes(&self) -> Vec<String> {
        self.shown().evictions.iter().map(|eviction| label(&eviction.state)).collect()
    }

    pub fn request(&self, id: &FiledId) -> RequestStatus {
        self.leader().unwrap().request(id).unwrap()
    }
}
