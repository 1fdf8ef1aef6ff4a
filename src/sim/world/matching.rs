//! The negotiator, and a job's run from its start to its end.

use std::time::Duration;

use super::{Ailment, Happening, PoolJobStatus, Quirk, World, jobs::LICENCES};
use crate::{
    model::*,
    sim::faults::{Service, Trouble},
};

/// For this long a schedd gives a claimed slot its next job without asking the negotiator.
const CLAIM_WORKLIFE: Duration = minutes(20);
const TIME_TO_FAIL: Duration = seconds(2);
const HISTORY: usize = 5000;

impl World {
    pub(super) fn judge(&self, Question { kind, slot, classes }: &Question) -> Answer {
        let matches = |id: ClassId| {
            let spec = &self.jobs.classes[id.0 as usize].spec;
            spec.quirk != Some(Quirk::NeedsOtherOs)
                && matches!(slot, SlotKind::Worker { size, .. } if spec.shape.fits_in(*size))
        };
        Answer { kind: *kind, matches: classes.iter().map(|&(id, _)| (id, matches(id))).collect() }
    }

    /// Cycles that could match nothing are left out. One that is asked for comes sooner.
    pub fn want_cycle(&mut self, is_asked_for: bool) {
        let cycle = self.setup.cycle;
        let at = match is_asked_for {
            true => self.now.max(self.last_cycle + cycle / 3),
            false => self.last_cycle + cycle * (1 + (self.now - self.last_cycle).div_duration_f64(cycle) as u32),
        };
        if !self.jobs.waiting.is_empty() && self.next_cycle.is_none_or(|next| at < next) {
            self.next_cycle = Some(at);
            self.agenda.add(at, Happening::Cycle);
        }
    }

    fn is_out(&self, service: &Service) -> bool {
        matches!(self.faults.of(service), Some(Trouble::Down | Trouble::Hanging | Trouble::Blank))
    }

    /// The oldest idle job of a class, if HTCondor would start one now.
    fn next_job(&self, class: usize) -> Option<usize> {
        let (jobs, class) = (&self.jobs, &self.jobs.classes[class]);
        let licensed =
            || jobs.classes.iter().filter(|class| class.spec.quirk == Some(Quirk::Licensed)).map(|class| class.running);
        let may_start = match class.spec.quirk {
            Some(Quirk::Forged | Quirk::NeedsOtherOs) => false,
            Some(Quirk::Licensed) => licensed().sum::<u64>() < LICENCES,
            _ => true,
        };
        let schedd = Service::Schedd(jobs.schedds[class.spec.schedd].clone());
        class.idle.first().copied().filter(|_| may_start && !self.is_out(&schedd))
    }

    /// The group that uses least goes first, and the fullest worker is filled first.
    pub(super) fn negotiate(&mut self) {
        self.next_cycle.take_if(|next| *next <= self.now);
        self.last_cycle = self.now;
        self.collect();
        let mut open: Vec<_> = self
            .vms
            .iter()
            .filter_map(|(&index, vm)| {
                let startd = vm.startd.as_ref().filter(|startd| startd.drain.is_none() && startd.free.cpus > 0)?;
                Some((startd.free.cpus, index))
            })
            .collect();
        open.sort_unstable();
        let is_advertised = |index: u64| self.ads.get(&self.vms[&index].made.name).is_some_and(|ad| ad.vm == index);
        let has_room = !open.is_empty();
        open.retain(|&(_, index)| {
            is_advertised(index) && self.vms[&index].ailment != Some(Ailment::Mute) && !self.is_out(&Service::Collector)
        });

        let mut classes = Vec::from_iter(self.jobs.waiting.iter().copied().filter(|_| !open.is_empty()));
        classes.sort_by_cached_key(|&class| {
            let class = &self.jobs.classes[class];
            (self.tally.running(&class.spec.group), class.idle.first().copied())
        });
        let mut starts = self.faults.starts_per_cycle.unwrap_or(u64::MAX);
        for class in classes {
            for &(_, vm) in &open {
                while let Some(job) = self.next_job(class).filter(|_| starts > 0 && self.admits(vm, class)) {
                    self.start_job(job, vm, self.now);
                    starts -= 1;
                }
            }
        }
        if has_room {
            self.want_cycle(false);
        }
    }

    /// The worker's `START`.
    fn admits(&self, vm: u64, class: usize) -> bool {
        let (vm, class) = (&self.vms[&vm], &self.jobs.classes[class]);
        let (group, shape, (first_call, lasts)) = (&vm.made.offer.group, class.spec.shape, vm.first_call);
        let is_cleared = self.data_of(&class.spec).is_none_or(|data| data.cleared.contains(&vm.made.offer.site));
        vm.startd.as_ref().filter(|_| is_cleared).is_some_and(|startd| {
            let is_called = (class.home() == group && first_call.fits_in(shape))
                || !startd.slots.is_empty()
                || self.now - startd.since > lasts;
            startd.drain.is_none() && shape.fits_in(startd.free) && class.runs_on.contains(group) && is_called
        })
    }

    fn start_job(&mut self, index: usize, vm_index: u64, claimed: Timestamp) {
        let spec = self.jobs.class_of(index).spec.clone();
        let Some(vm) = self.vms.get_mut(&vm_index) else { return };
        let Some(startd) = &mut vm.startd else { return };
        let slot = (1..).find(|number| !startd.slots.contains_key(number)).unwrap_or_default();
        startd.slots.insert(slot, (index, claimed));
        startd.free = startd.free - spec.shape;
        let (place, site, now) = (Some((vm_index, vm.made.name.clone(), slot)), vm.made.offer.site.clone(), self.now);
        self.use_data(&spec, &site);
        self.jobs.set(index, |job| {
            (job.status, job.place, job.started, job.starts, job.is_leaving) =
                (PoolJobStatus::Running, place, now, job.starts + 1, false)
        });
        let job = &self.jobs.all[index];
        let takes = if self.fails(index) { TIME_TO_FAIL } else { job.takes };
        self.agenda.add(now + takes, Happening::Ends(index, job.starts));
        self.tally.start(&spec);
        self.touch(vm_index);
    }

    fn fails(&self, job: usize) -> bool {
        let vm = self.jobs.all[job].place.as_ref().and_then(|(vm, ..)| self.vms.get(vm));
        self.jobs.class_of(job).spec.quirk == Some(Quirk::Broken)
            || vm.is_some_and(|vm| vm.ailment == Some(Ailment::BlackHole))
    }

    /// Has each running job end now.
    pub fn finish_jobs(&mut self, which: impl Fn(usize, &super::JobSpec) -> bool) {
        for job in self.jobs.placed.clone() {
            if which(job, &self.jobs.class_of(job).spec) {
                self.end_run(job, self.jobs.all[job].starts, true);
            }
        }
    }

    pub(super) fn end_run(&mut self, index: usize, run: u32, has_completed: bool) {
        let job = self.jobs.all[index].clone();
        let is_current = job.starts == run && !(has_completed && job.is_leaving);
        let Some((vm, worker, slot)) = job.place.clone().filter(|_| is_current) else { return };
        let (spec, has_failed) = (self.jobs.class_of(index).spec.clone(), self.fails(index));
        let host = self.vms.get(&vm).map(|vm| vm.made.offer.group.clone());
        self.tally.end(&spec, host.as_ref(), &job, has_completed, self.now);
        self.jobs.set(index, |job| job.place = None);
        if has_completed {
            self.jobs.set(index, |job| job.status = PoolJobStatus::Completed { has_failed });
            self.jobs.history.push_back((index, worker, self.now));
            while self.jobs.history.len() > HISTORY
                || self.jobs.history.front().is_some_and(|(.., at)| self.now - *at > Run::RECENT)
            {
                self.jobs.history.pop_front();
            }
        } else if job.status == PoolJobStatus::Running {
            self.requeue(index);
        }
        self.touch(vm);
        self.want_cycle(false);

        let Some(startd) =
            self.startd(vm).filter(|startd| startd.slots.get(&slot).is_some_and(|&(job, _)| job == index))
        else {
            return;
        };
        let claimed = startd.slots.remove(&slot).map(|(_, claimed)| claimed);
        (startd.free, startd.ended) = (startd.free + spec.shape, startd.ended + 1);
        let claimed = claimed
            .filter(|&claimed| has_completed && self.now - claimed < CLAIM_WORKLIFE && self.admits(vm, job.class));
        if let Some((next, claimed)) = self.next_job(job.class).zip(claimed) {
            self.start_job(next, vm, claimed);
        }
    }
}
