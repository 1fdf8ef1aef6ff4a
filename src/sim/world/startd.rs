//! Each worker's startd, and the collector, which knows of it only what it was last told.

use std::{collections::BTreeMap, time::Duration};

use super::{Ailment, Happening, PoolJobStatus, World};
use crate::{control::Reading, model::*, policy::SiteKind, sim::faults::Service};

const UPDATE_INTERVAL: Duration = minutes(1);
const AD_LIFETIME: Duration = minutes(15);
/// What the hook cuts a job's lease to.
const LEASE: Duration = minutes(5);

#[derive(Clone, Debug)]
pub struct Startd {
    pub total: Resources,
    pub free: Resources,
    /// The job on each dynamic slot, and when the slot was claimed.
    pub slots: BTreeMap<u32, (usize, Timestamp)>,
    pub drain: Option<DrainId>,
    pub since: Timestamp,
    pub ended: u64,
    drains: u64,
    pub next_update: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Ad {
    pub vm: u64,
    pub total: Resources,
    slot: WorkerSlot,
    /// Each with its job, and when that started.
    claimed: Vec<(u32, usize, Timestamp)>,
    heard: Timestamp,
}

pub fn slot_name(worker: &WorkerName, number: u32) -> String {
    format!("slot1_{number}@{}", Worker::machine(worker))
}

impl World {
    /// Also for a startd that restarts, which loses its jobs and its drain.
    pub fn start_startd(&mut self, index: u64) {
        let Some(vm) = self.vms.get_mut(&index).filter(|vm| vm.state == ServerState::Running) else { return };
        if let (Some(Ailment::DiesAfter(_)), Some(_)) = (vm.ailment, &vm.startd) {
            return self.stop_guest(index, ServerState::Off);
        }
        let size = vm.made.size;
        let total = match self.setup.policy.sites[&vm.made.offer.site].kind {
            SiteKind::Local(_) | SiteKind::Cluster(_) => size,
            // The kernel and the image take some.
            SiteKind::OpenStack(_) => Resources { memory: size.memory * 20 / 21, disk: size.disk / 8 * 7, ..size },
        };
        let (since, slots) = (self.now, BTreeMap::new());
        let old = vm.startd.replace(Startd {
            total,
            free: total,
            slots,
            drain: None,
            since,
            ended: 0,
            drains: 0,
            next_update: since,
        });
        if let Some(Ailment::DiesAfter(life)) = vm.ailment {
            self.agenda.add(self.now + life, Happening::Joins(index));
        }
        self.orphan_jobs(old);
        self.changes += 1;
        self.want_cycle(false);
    }

    pub(super) fn orphan_jobs(&mut self, startd: Option<Startd>) {
        for (job, _) in startd.into_iter().flat_map(|startd| startd.slots.into_values()) {
            self.jobs.all[job].is_leaving = true;
            self.agenda.add(self.now + LEASE, Happening::Leaves(job, self.jobs.all[job].starts));
        }
    }

    /// The startd has something new to tell.
    pub(super) fn touch(&mut self, index: u64) {
        let due = self.now + self.some_of(self.setup.ad_lag);
        if let Some(startd) = self.startd(index) {
            startd.next_update = startd.next_update.min(due);
        }
        self.changes += 1;
    }

    pub(super) fn startd(&mut self, index: u64) -> Option<&mut Startd> {
        self.vms.get_mut(&index)?.startd.as_mut()
    }

    /// Delivers the updates that are due. It is done only when someone looks.
    pub(super) fn collect(&mut self) {
        let now = self.now;
        for (&index, vm) in self.vms.iter_mut().filter(|(_, vm)| vm.ailment != Some(Ailment::Mute)) {
            let Some(startd) = vm.startd.as_mut().filter(|startd| startd.next_update <= now) else { continue };
            startd.next_update = now + UPDATE_INTERVAL;
            let jobs = startd.slots.iter().map(|(&number, &(job, _))| (number, job, self.jobs.all[job].started));
            let claimed: Vec<_> = jobs.collect();
            let guests =
                claimed.iter().filter(|(_, job, _)| *self.jobs.class_of(*job).home() != vm.made.offer.group).count();
            let slot = WorkerSlot {
                free: startd.free,
                jobs: claimed.len() as u64,
                guests: guests as u64,
                ready: true,
                drain: startd.drain.map(|id| Drain { id, is_ours: true }),
                ended: startd.ended,
                sent: now.0 as u64,
            };
            self.ads.insert(vm.made.name.clone(), Ad { vm: index, total: startd.total, slot, claimed, heard: now });
        }
        self.ads.retain(|_, ad| now - ad.heard < AD_LIFETIME);
    }

    /// The collector forgets all, and hears from each worker again within `refill`.
    pub fn restart_collector(&mut self, refill: Duration) {
        self.ads.clear();
        for startd in self.vms.values_mut().filter_map(|vm| vm.startd.as_mut()) {
            startd.next_update = self.now + refill.mul_f64(self.random.f64());
        }
        self.changes += 1;
    }

    pub(super) fn slots(&mut self) -> Slots {
        self.collect();
        let all: Vec<_> = self.ads.iter().map(|(name, ad)| (name.clone(), ad.slot.clone(), ad.vm)).collect();
        let shown = self.as_answered(&Service::Collector, all);
        shown.iter().for_each(|(.., vm)| _ = self.vms.entry(*vm).and_modify(|vm| vm.last_seen = self.now));
        Slots { workers: shown.into_iter().map(|(name, slot, _)| (name, slot)).collect(), ..Slots::default() }
    }

    pub(super) fn occupants(&mut self) -> Vec<Occupant> {
        self.collect();
        let mut all = Vec::new();
        for (name, ad) in &self.ads {
            all.extend(ad.claimed.iter().map(|&(number, job, started)| {
                let class = self.jobs.class_of(job);
                Occupant {
                    slot: slot_name(name, number),
                    parent: Worker::slot(name),
                    size: class.spec.shape,
                    job: Some(self.jobs.id(job)),
                    home: Some(class.home().clone()),
                    running_for: self.now - started,
                    state: if ad.slot.drain.is_some() { SlotState::Retiring } else { SlotState::Running },
                }
            }));
        }
        self.as_answered(&Service::Collector, all)
    }

    pub(super) fn ad_of(&mut self, name: &WorkerName) -> Reading<&Ad> {
        self.collect();
        let is_listed = !self.as_answered(&Service::Collector, [()]).is_empty();
        self.ads.get(name).filter(|_| is_listed).ok_or_else(|| format!("Can't find address for startd {name}"))
    }

    /// The tools find a startd by its ad.
    fn reach(&mut self, name: &WorkerName) -> Reading<(u64, &mut Startd)> {
        let index = self.ad_of(name)?.vm;
        self.touch(index);
        let vm = self.vms.get_mut(&index).filter(|vm| vm.ailment != Some(Ailment::Mute));
        vm.and_then(|vm| Some((index, vm.startd.as_mut()?))).ok_or_else(|| format!("Failed to connect to {name}"))
    }

    pub(super) fn fence(
        &mut self,
        name: &WorkerName,
        only_if_idle: bool,
        lifts: Option<DrainId>,
    ) -> Reading<FenceOutcome> {
        let (_, startd) = self.reach(name)?;
        let was_draining = startd.drain.is_some();
        match lifts.filter(|_| only_if_idle) {
            // These are two calls, and a match can fall between them.
            Some(drain) if was_draining => {
                self.unfence(name, drain)?;
                if !self.setup.ad_lag.is_zero() && self.random.u8(..4) == 0 {
                    self.negotiate();
                }
            }
            _ if was_draining => return Ok(FenceOutcome::Draining),
            _ => {}
        }
        let (_, startd) = self.reach(name)?;
        let is_empty = startd.slots.is_empty();
        if only_if_idle && !is_empty && !was_draining {
            return Ok(FenceOutcome::Refused);
        }
        startd.drains += 1;
        startd.drain = Some(DrainId(startd.drains));
        Ok(if only_if_idle && is_empty { FenceOutcome::Empty } else { FenceOutcome::Draining })
    }

    pub(super) fn unfence(&mut self, name: &WorkerName, drain: DrainId) -> Reading<()> {
        let (_, startd) = self.reach(name)?;
        if drain != DrainId(startd.drains) {
            return Err("No matching draining request id".into());
        }
        startd.drain = None;
        self.want_cycle(false);
        Ok(())
    }

    pub(super) fn kill(&mut self, slot: &str) -> Reading<()> {
        let name = Worker::name_in(&format!("@{slot}")).ok_or("no such startd")?;
        let (_, startd) = self.reach(&name)?;
        let named = startd.slots.iter().filter(|(number, _)| !slot.contains('@') || slot_name(&name, **number) == slot);
        for job in named.map(|(_, &(job, _))| job).collect::<Vec<_>>() {
            self.tally.kills += 1;
            if self.jobs.all[job].status == PoolJobStatus::Running && !self.jobs.all[job].is_leaving {
                self.note_eviction(job, None);
            }
            self.end_run(job, self.jobs.all[job].starts, false);
        }
        Ok(())
    }
}
