//! Things that happen in an instant: to the broker, to its database, or to one server.

use std::time::Duration;

use super::{
    Item, Simulation,
    faults::{Service, Trouble},
    store::Store,
    world::Ailment,
};
use crate::model::*;

/// Until a standby has taken over, or the service manager has restarted the broker.
const TAKEOVER: Duration = seconds(7);

#[derive(Clone, Debug)]
pub enum Mishap {
    /// The leader is killed once it has carried out this many more effects.
    Crash(u32),
    /// The leader stops for a while, and a standby may take over. Its clock may stop too, as in a suspended VM.
    Freeze {
        lasts: Duration,
        has_standby: bool,
        stops_clock: bool,
    },
    /// A running broker's clock is steady, so this shows when the next one starts.
    ClockJump {
        by_seconds: i64,
    },
    /// The broker is stopped, and started on this database.
    Restore(Box<Store>),
    /// It hears from each worker again within this time.
    CollectorRestart(Duration),
    /// These befall one worker's server, chosen by chance.
    Vanish,
    PowerOff,
    /// As after a failed migration, its guest runs on.
    Error,
    StartdRestart,
    Ail(Ailment),
    /// A server that joins no pool. If it is tagged, it has no other mark.
    Intruder {
        site: SiteName,
        cpus: u64,
        is_tagged: bool,
    },
}

impl Simulation {
    pub fn befall(&mut self, mishap: Mishap) {
        let (now, leader) = (self.world.now, self.store.epoch);
        let up: Vec<_> = self.world.vms.iter().filter(|(_, vm)| vm.startd.is_some()).map(|(&index, _)| index).collect();
        let victim = self.world.random.choice(up).unwrap_or_default();
        match mishap {
            Mishap::Crash(0) => self.kill(leader),
            Mishap::Crash(effects) => self.effects_left = Some(effects),
            Mishap::Freeze { lasts, has_standby, stops_clock } => {
                let Some(process) = self.processes.get_mut(&leader).filter(|process| process.frozen_until <= now)
                else {
                    return;
                };
                process.frozen_until = now + lasts;
                process.skew -= i64::from(stops_clock) * lasts.as_millis() as i64;
                if has_standby {
                    self.agenda.add(now + TAKEOVER, Item::Start);
                }
            }
            Mishap::ClockJump { by_seconds } => self.skew += 1000 * by_seconds,
            Mishap::Restore(store) => {
                self.processes.clear();
                let record = self.store.record.take();
                (self.store, self.amnesia) = (*store, self.last_epoch + 1);
                (self.store.epoch, self.store.record) = (0, record);
                self.agenda.add(now + TAKEOVER, Item::Start);
            }
            Mishap::CollectorRestart(refill) => self.world.restart_collector(refill),
            Mishap::Vanish => self.world.remove_server(victim),
            Mishap::PowerOff => self.world.stop_guest(victim, ServerState::Off),
            Mishap::Error => _ = self.world.vms.entry(victim).and_modify(|vm| vm.state = ServerState::Failed),
            Mishap::StartdRestart => {
                // One that restarts between being found empty and its delete could take a job, and nothing can prevent that.
                let startd = self.world.vms.get(&victim).and_then(|vm| vm.startd.as_ref());
                if startd.is_some_and(|startd| startd.drain.is_none() || !startd.slots.is_empty()) {
                    self.world.start_startd(victim);
                }
            }
            Mishap::Ail(ailment) => _ = self.world.vms.entry(victim).and_modify(|vm| vm.ailment = Some(ailment)),
            Mishap::Intruder { site, cpus, is_tagged } => {
                let name = format!("stray-{}", self.world.random.u32(..)).into();
                let vm = self.world.add_server(Mark::of_stray(
                    name,
                    site,
                    Resources { cpus, memory: 1024, ..Resources::NONE },
                    now,
                ));
                (vm.ailment, vm.mark) = (Some(Ailment::NeverJoins), vm.mark.take().filter(|_| is_tagged));
            }
        }
    }

    pub fn order(&mut self, order: Order) -> Option<Result<Vec<FiledId>, Refusal>> {
        if let Order::Delete(name) = &order {
            self.world
                .vms
                .values_mut()
                .filter(|vm| vm.made.name == *name)
                .for_each(|vm| (vm.is_dismissed, vm.is_doomed) = (true, vm.is_doomed || vm.startd.is_none()));
        }
        self.world.changes += 1;
        self.processes.get(&self.store.epoch).filter(|process| process.frozen_until <= self.world.now)?;
        self.change(self.store.epoch, |broker, now| broker.obey(order, "operator", now))
    }

    /// Its calls that are under way still land.
    fn kill(&mut self, epoch: u64) {
        if self.processes.remove(&epoch).is_some() {
            let delay = self.world.some_of(TAKEOVER);
            self.agenda.add(self.world.now + delay, Item::Start);
        }
    }

    pub(super) fn survives_effect(&mut self, epoch: u64) -> bool {
        if let Some(left) = self.effects_left.filter(|_| epoch == self.store.epoch) {
            self.effects_left = left.checked_sub(1);
            if left == 0 {
                self.kill(epoch);
            }
        }
        self.processes.contains_key(&epoch)
    }

    pub(super) fn start_when_possible(&mut self) {
        let is_led = self.processes.get(&self.store.epoch).is_some_and(|leader| leader.frozen_until <= self.world.now);
        match self.world.faults.of(&Service::Store) {
            _ if is_led => {}
            Some(Trouble::Down | Trouble::Hanging) => self.agenda.add(self.world.now + TAKEOVER, Item::Start),
            _ => self.start(),
        }
    }
}
