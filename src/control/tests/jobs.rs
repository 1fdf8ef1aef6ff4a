//! What the stage's schedd does with holds and releases.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::stage::Vm;
use crate::model::*;

const TIME_TO_SAVE: Duration = seconds(3);

#[derive(Default)]
pub struct Jobs {
    last_id: u64,
    started: BTreeMap<u64, Timestamp>,
    /// Each with when it is off its worker.
    pub held: BTreeMap<u64, Timestamp>,
    released: VecDeque<u64>,
    pub ignore_sigterm: bool,
    /// When each hold was made, and how long its job had run.
    pub holds: Vec<(Timestamp, Duration)>,
    pub kills: usize,
}

impl Jobs {
    pub fn start(&mut self, is_rivals: bool, now: Timestamp) -> u64 {
        self.last_id += 1;
        let id = self.released.pop_front_if(|_| !is_rivals).unwrap_or(self.last_id);
        self.started.insert(id, now);
        id
    }

    pub fn gets_off(&self, id: u64, now: Timestamp) -> bool {
        self.held.get(&id).is_some_and(|&off| off <= now)
    }

    pub fn kill(&mut self, id: u64) {
        self.kills += 1;
        self.held.entry(id).and_modify(|off| *off = Timestamp(0));
    }

    pub fn occupant(vm: &Vm, now: Timestamp) -> Option<Occupant> {
        vm.is_busy.then(|| Occupant {
            slot: format!("slot1_1@{}", Worker::machine(&vm.mark.name)),
            parent: Worker::slot(&vm.mark.name),
            size: vm.mark.size,
            job: Some(JobId { schedd: "schedd".into(), id: vm.job.0.to_string() }),
            home: Some(vm.mark.offer.group.clone()),
            running_for: now - vm.job.1,
            state: if vm.is_fenced { SlotState::Retiring } else { SlotState::Running },
        })
    }

    pub fn read(&self, query: &JobQuery, vms: &BTreeMap<WorkerName, Vm>, now: Timestamp) -> JobReading {
        let ids = query.ids.iter().map(|id| id.parse().unwrap()).chain(self.held.keys().copied());
        let facts = |id: u64| {
            let state = match (self.held.contains_key(&id), vms.values().any(|vm| vm.is_busy && vm.job.0 == id)) {
                (true, is_on) => JobState::HeldByUs { is_off: !is_on },
                (false, true) => JobState::Running,
                (false, false) if self.released.contains(&id) => JobState::Idle,
                (false, false) => JobState::Completed,
            };
            let (global_id, started) = (id.to_string(), self.started.get(&id).copied());
            (
                id.to_string(),
                JobFacts {
                    global_id,
                    group: None,
                    state,
                    started,
                    unsaved: None,
                    method: Method::Hold,
                    is_transferring: false,
                },
            )
        };
        JobReading { jobs: ids.map(facts).collect(), clock: now }
    }

    /// Returns how many jobs are idle again.
    pub fn call(&mut self, call: &JobCall, vms: &BTreeMap<WorkerName, Vm>, now: Timestamp) -> u64 {
        let before = self.released.len();
        match call {
            JobCall::Evict(_, records) => {
                for record in records {
                    let vm = &vms[record.worker.as_ref().unwrap()];
                    assert!(vm.is_fenced, "a job is held only behind a fence");
                    if vm.is_busy && !self.held.contains_key(&vm.job.0) {
                        self.holds.push((now, now - vm.job.1));
                        self.held
                            .insert(vm.job.0, now + if self.ignore_sigterm { minutes(9999) } else { TIME_TO_SAVE });
                    }
                }
            }
            JobCall::Release(ids) => {
                let ids = ids.iter().map(|id| id.parse().unwrap());
                self.released.extend(ids.filter(|id| self.held.remove(id).is_some()));
            }
        }
        (self.released.len() - before) as u64
    }
}
