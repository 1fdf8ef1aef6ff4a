//! The checks that need more than the world knows. The rest are made where an action takes effect, in `world`.

use super::{
    Simulation,
    faults::Service,
    world::{PoolJobStatus, Quirk, Vm},
};
use crate::{
    control::{Action, Call, Event},
    model::*,
};

impl Simulation {
    /// Promises 2 and 6: nothing is made, evicted or deleted before the store says that it will be, and why.
    pub(super) fn check_is_on_record(&mut self, epoch: u64, action: &Action) {
        let store = &self.store;
        let is_explained = |name: &WorkerName, is_going| store.explained.contains(&(name.to_string(), is_going));
        let is_on_record = match action {
            // It was let through before its sender was deposed.
            _ if epoch != store.epoch => true,
            Action::Call(name, Call::Create(_)) => store.workers.contains_key(name) && is_explained(name, false),
            Action::Call(name, Call::Delete(..)) => !store.workers.contains_key(name) || is_explained(name, true),
            Action::CallSchedd(_, JobCall::Evict(_, records)) => {
                records.iter().all(|record| store.evictions.contains_key(&(record.at, record.job.clone())))
            }
            Action::ReadSite { site, .. } if self.world.faults.of(&Service::Cloud(site.clone())).is_some() => {
                let forgotten = self
                    .world
                    .vms
                    .values_mut()
                    .filter(|vm| self.amnesia > 0 && !store.workers.contains_key(&vm.made.name));
                forgotten.for_each(|vm| vm.is_uncounted = true);
                true
            }
            _ => true,
        };
        if !is_on_record {
            self.world.breaks(6, format!("{action:?} was sent before it was on record"));
        }
    }

    pub(super) fn land(&mut self, epoch: u64, action: Action) -> Event {
        let Action::Call(_, Call::Create(launch)) = &action else { return self.world.perform(action) };
        let Worker { name, offer, .. } = launch.worker.clone();
        if self.world.vms.values().any(|vm| vm.made.name == name) {
            self.world.breaks(2, format!("{name} was created twice"));
        }
        self.check_group_has_cause(&offer.group);
        let event = self.world.perform(action);
        match epoch < self.amnesia {
            true => self.world.vms.values_mut().filter(|vm| vm.made.name == name).for_each(|vm| vm.is_uncounted = true),
            false => self.check_limits(&offer),
        }
        event
    }

    /// Promise 3, by the servers that exist.
    fn check_limits(&mut self, offer: &OfferKey) {
        let (world, policy) = (&self.world, &self.world.setup.policy);
        let used = |counts: &dyn Fn(&Vm) -> bool| -> Usage {
            world
                .vms
                .values()
                .filter(|vm| !vm.is_uncounted && counts(vm))
                .map(|vm| Usage::of_worker(vm.made.size))
                .sum()
        };
        let of_site = used(&|vm| vm.made.offer.site == offer.site).excess_over(policy.sites[&offer.site].limit);
        let of_group = used(&|vm| vm.made.offer.group == offer.group).excess_over(policy.groups[&offer.group].limit);
        if let Some((dimension, used, limit)) = of_site.or(of_group) {
            self.world
                .breaks(3, format!("{} are in use where the limit is {limit}, for {offer:?}", dimension.amount(used)));
        }
    }

    /// Promise 4. The hook keeps jobs off other groups' workers; the core's part is to boot none for a forged stamp.
    fn check_group_has_cause(&mut self, group: &GroupName) {
        let mut own = self.world.jobs.classes.iter().filter(|class| class.home() == group).peekable();
        if own.peek().is_some() && own.all(|class| class.spec.quirk == Some(Quirk::Forged)) {
            self.world.breaks(4, format!("a worker of {group} was booted for jobs that may not use it"));
        }
    }

    /// Promise 6: after a pass, each idle job that the broker was shown has a reason.
    pub(super) fn check_reasons(&mut self, epoch: u64) {
        let Some(process) = self.processes.get_mut(&epoch).filter(|process| !process.broker.has_news()) else { return };
        for (name, idle) in std::mem::take(&mut process.shown) {
            let is_its = |waiting: &&Waiting| matches!(&waiting.subject, Subject::Jobs { schedd, first_job: Some(_), .. } if *schedd == name);
            let explained: u64 = process.broker.waiting().iter().filter(is_its).map(|waiting| waiting.count).sum();
            if explained < idle {
                self.world.breaks(6, format!("{explained} of the {idle} idle jobs of {name} have a reason"));
            }
        }
    }

    /// What is left to do before all has come to rest.
    pub fn unrest(&self) -> Option<String> {
        let (jobs, store) = (&self.world.jobs, &self.store);
        let is_due = |job: &usize| match jobs.all[*job].status {
            PoolJobStatus::Completed { .. } | PoolJobStatus::Held { by_us: false } => false,
            _ => !matches!(
                jobs.class_of(*job).spec.quirk,
                Some(Quirk::Forged | Quirk::NeedsOtherOs | Quirk::RemovedIfRestarted)
            ),
        };
        let job = || {
            (0..jobs.all.len()).find(is_due).map(|job| {
                let reasons = Vec::from_iter(
                    self.leader().into_iter().flat_map(|broker| broker.waiting()).map(ToString::to_string),
                );
                format!("job {job} is {:?}; {}", jobs.all[job].status, reasons.join("; "))
            })
        };
        let server = || {
            self.world
                .vms
                .values()
                .find(|vm| vm.mark.is_some())
                .map(|vm| format!("the server of {} is left", vm.made.name))
        };
        let worker =
            || store.workers.values().next().map(|worker| format!("{} is still {}", worker.name, worker.phase));
        let eviction = || {
            store.evictions.values().find(|record| record.state.is_open()).map(|record| format!("{record:?} is open"))
        };
        job().or_else(server).or_else(worker).or_else(eviction)
    }
}
