//! Nova: servers that build, fail and are deleted in their own time, a quota, and lists that may be short.

use std::time::Duration;

use super::{Happening, Startd, World};
use crate::{
    model::*,
    sim::faults::{Service, Trouble},
};

const TIME_TO_DELETE: Duration = seconds(3);

#[derive(Clone, Debug)]
pub struct Vm {
    pub id: ServerId,
    /// As it was made, and as Nova shows it now. A server that is not ours shows none.
    pub made: Mark,
    pub mark: Option<Mark>,
    pub state: ServerState,
    pub fault: Option<&'static str>,
    pub ailment: Option<Ailment>,
    pub startd: Option<Startd>,
    pub first_call: (Resources, Duration),
    pub created: Timestamp,
    /// When a broker was last shown its ad.
    pub last_seen: Timestamp,
    /// No broker could have counted it: it is not of its making, or the store has lost it.
    pub is_uncounted: bool,
    /// An operator has asked for it to go, jobs and all.
    pub is_dismissed: bool,
    /// That was before it had joined, so it may go without a fence.
    pub is_doomed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    FailsToSpawn,
    NeverJoins,
    /// It powers off when it has been in the pool for this long.
    DiesAfter(Duration),
    /// Every job on it fails in two seconds.
    BlackHole,
    /// It runs its jobs, and its ads do not get through.
    Mute,
}

const NO_HOST: &str = "No valid host was found. ";

impl World {
    fn in_use(&self, site: &SiteName, counts: impl Fn(&Vm) -> bool) -> Usage {
        let there = self.vms.values().filter(|vm| vm.made.offer.site == *site && counts(vm));
        there.map(|vm| Usage::of_worker(vm.made.size)).sum()
    }

    pub(super) fn create(&mut self, launch: &Launch) -> Result<Created, SiteError> {
        let (mark, site) = (Mark::of(&launch.worker), &launch.worker.offer.site);
        // Servers that are still being scheduled pass this check together, and fail each other later.
        let counted = self.in_use(site, |vm| vm.state != ServerState::Building);
        if !(counted + launch.worker.charge()).fits_in(self.setup.sites[site].quota) {
            return Err(SiteError::new(SiteErrorKind::OverQuota, "403 Forbidden Quota exceeded"));
        }
        let ailment = self
            .faults
            .new_servers
            .iter()
            .find(|(flavor, _)| flavor.as_ref().is_none_or(|only| *only == mark.offer.flavor));
        let ailment = ailment.map(|&(_, ailment)| ailment);
        let vm = self.add_server(mark);
        (vm.ailment, vm.first_call, vm.is_uncounted) = (ailment, (launch.first_call, launch.first_call_for), false);
        Ok(Created { server: vm.id.clone(), request_id: None })
    }

    pub fn add_server(&mut self, mark: Mark) -> &mut Vm {
        self.last_vm += 1;
        self.agenda.add(self.now + self.setup.boot_time / 3, Happening::Built(self.last_vm));
        self.vms.entry(self.last_vm).or_insert(Vm {
            id: self.last_vm.to_string().into(),
            made: mark.clone(),
            mark: Some(mark),
            state: ServerState::Building,
            fault: None,
            ailment: None,
            startd: None,
            first_call: Default::default(),
            created: self.now,
            last_seen: self.now,
            is_uncounted: true,
            is_dismissed: false,
            is_doomed: false,
        })
    }

    pub(super) fn build(&mut self, index: u64) {
        let Some(vm) = self.vms.get(&index).filter(|vm| vm.state == ServerState::Building) else { return };
        let (site, charge) = (&vm.made.offer.site, Usage::of_worker(vm.made.size));
        let used = self.in_use(site, |vm| !matches!(vm.state, ServerState::Building | ServerState::Failed)) + charge;
        let fault = match vm.ailment {
            _ if !used.fits_in(self.setup.sites[site].quota) => Some("Quota exceeded"),
            _ if used.cpus > self.setup.sites[site].host_cpus => Some(NO_HOST),
            Some(Ailment::FailsToSpawn) => Some("Exceeded maximum number of retries."),
            _ => None,
        };
        if fault.is_none() && vm.mark.is_some() && vm.ailment != Some(Ailment::NeverJoins) {
            self.agenda.add(vm.created + self.setup.boot_time, Happening::Joins(index));
        }
        let state = if fault.is_some() { ServerState::Failed } else { ServerState::Running };
        self.vms.entry(index).and_modify(|vm| (vm.state, vm.fault) = (state, fault));
        self.changes += 1;
    }

    pub(super) fn list(&mut self, site: &SiteName, known: Vec<ServerId>, with_quota: bool) -> SiteReading {
        let show = |vm: &Vm| Server {
            id: vm.id.clone(),
            state: vm.state.clone(),
            fault: vm.fault.map(Into::into),
            is_unborn: vm.fault.is_some() || vm.state == ServerState::Building,
            built_in: None,
            is_homeless: vm.fault == Some(NO_HOST),
            mark: vm.mark.clone(),
        };
        let ours = self.vms.values().filter(|vm| vm.made.offer.site == *site && vm.mark.is_some());
        let mut reading = SiteReading { servers: ours.map(show).collect(), ..SiteReading::default() };
        let (gone, there): (Vec<_>, Vec<_>) = known.into_iter().partition(|id| !self.vms.contains_key(&index(id)));
        let mut used = self.in_use(site, |_| true);
        match self.faults.of(&Service::Cloud(site.clone())) {
            // A cell is down.
            Some(Trouble::Blank) => {
                let stub = |id| Server {
                    id,
                    state: ServerState::Other("UNKNOWN".into()),
                    fault: None,
                    is_unborn: false,
                    built_in: None,
                    is_homeless: false,
                    mark: None,
                };
                (reading.servers, used) = (there.into_iter().map(stub).collect(), Usage::NONE);
            }
            // The list ends after some page, and each known server that it lacks is asked for by its id.
            Some(Trouble::Partial) => {
                let rest = reading.servers.split_off(self.random.usize(..=reading.servers.len()));
                reading.servers.extend(rest.into_iter().filter(|server| there.contains(&server.id)));
            }
            _ => {}
        }
        SiteReading {
            gone,
            quota: with_quota.then_some(Quota { limit: self.setup.sites[site].quota, used }),
            ..reading
        }
    }

    pub(super) fn begin_delete(&mut self, server: &ServerId) {
        let Some(vm) = self.vms.get(&index(server)) else { return };
        let patience = self.setup.policy.sites[&vm.made.offer.site].join_timeout;
        let is_working = match (&vm.startd, &vm.state) {
            _ if vm.is_doomed => false,
            (Some(startd), state) => startd.drain.is_none() && *state == ServerState::Running,
            (None, state) => matches!(state, ServerState::Building | ServerState::Running),
        };
        if vm.mark.is_none() {
            self.breaks(2, format!("server {server} was deleted, which is not ours"));
        } else if is_working && !vm.is_uncounted && self.now - vm.last_seen < patience {
            self.breaks(5, format!("{} was deleted unfenced, with no evidence against it", vm.made.name));
        }
        let delay = TIME_TO_DELETE + self.some_of(self.faults.slow_deletes);
        self.agenda.add(self.now + delay, Happening::Deleted(index(server)));
    }

    pub(super) fn end_delete(&mut self, index: u64) {
        let Some(vm) = self.vms.get(&index) else { return };
        if vm.startd.as_ref().is_some_and(|startd| !startd.slots.is_empty()) && !vm.is_doomed {
            self.breaks(1, format!("{} was deleted under a job", vm.made.name));
        }
        match self.faults.deletes_fail {
            true => self.stop_guest(index, ServerState::Failed),
            false => self.remove_server(index),
        }
    }

    pub fn remove_server(&mut self, index: u64) {
        self.stop_guest(index, ServerState::Off);
        if let Some(vm) = self.vms.remove(&index).filter(|vm| vm.mark.is_some()) {
            self.tally.hold(&vm.made, vm.created, self.now);
        }
    }

    /// Its ad stays in the collector, and its jobs in their schedds until their leases end.
    pub fn stop_guest(&mut self, index: u64, state: ServerState) {
        let Some(vm) = self.vms.get_mut(&index) else { return };
        vm.state = state;
        let startd = vm.startd.take();
        self.orphan_jobs(startd);
        self.changes += 1;
    }
}

fn index(server: &ServerId) -> u64 {
    server.parse().expect("the model has made it")
}
