//! Describes the workers, the offers and the limits to the planner.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::{Broker, breakers::Circuit, fleet::Tracked};
use crate::{
    model::*,
    plan::{Activity, Gate, GateId, Horizon, Ledger, Offer, Request, RequestId, Room, RoomWorker, Scope, Snapshot},
    policy::Preemption,
};

/// An unanswered create that no listing has shown for this long still counts, but no job waits for it.
const UNANSWERED_HOPE: Duration = minutes(1);
/// A worker that takes longer than this to go is no longer waited for.
const STUCK: Duration = minutes(10);
/// By then the queues and the slots tell the same story of a job's start.
const READINGS_AGREE: Duration = seconds(8);
/// A worker runs for this many boot times before it gives way, so turns cost a bounded share.
const BOOTS_PER_TURN: u32 = 5;

/// The recipe that a group's workers at a site should have.
pub type Recipes = FxHashMap<GroupName, FxHashMap<SiteName, CurrentRecipe>>;

pub struct CurrentRecipe {
    pub id: RecipeId,
    /// A worker built from it has joined.
    pub is_proven: bool,
    has_canary: bool,
    has_older_workers: bool,
}

impl Broker {
    pub(super) fn recipes(&self) -> Recipes {
        let mut recipes = Recipes::default();
        for (key, forecast) in &self.forecasts.offers {
            let new = || CurrentRecipe {
                id: forecast.recipe.clone(),
                is_proven: false,
                has_canary: false,
                has_older_workers: false,
            };
            let is_learnt =
                self.forecasts.templates.get(key).is_some_and(|template| template.recipe == forecast.recipe);
            recipes.entry(key.group.clone()).or_default().entry(key.site.clone()).or_insert_with(new).is_proven |=
                is_learnt;
        }
        for Tracked { record, .. } in self.fleet.workers.values() {
            let own = recipes.get_mut(&record.offer.group);
            let Some(recipe) = own.and_then(|own| own.get_mut(&record.offer.site)) else { continue };
            if record.recipe == recipe.id {
                recipe.is_proven |= record.phase == Phase::Ready;
                recipe.has_canary |= self.is_expected(record);
            } else {
                recipe.has_older_workers |= record.phase.departure().is_none();
            }
        }
        recipes
    }

    /// On its way and not yet late. A late one may be kept for a long time, out of doubt.
    fn is_expected(&self, worker: &Worker) -> bool {
        worker.phase.is_arriving()
            && self.now - worker.phase_since <= self.policy.sites[&worker.offer.site].join_timeout + self.pool.cycle()
    }

    pub(super) fn ledger(&self) -> Ledger {
        let limits = self.sites.iter().flat_map(|(name, site)| {
            let quota = site.quota.map(|quota| (Scope::Quota(name.clone()), quota.left_for_us()));
            let ceiling = site.ceiling.filter(|&(_, until)| until > self.now);
            quota.into_iter().chain(ceiling.map(|(most, _)| (Scope::Hosts(name.clone()), most)))
        });
        let mut ledger = Ledger::new(&self.policy, limits).with_clusters(&self.policy, &self.cluster_rooms());
        self.charge_clusters(&mut ledger);
        self.apply_budgets(&mut ledger);
        self.keep_room_for_reservations(&mut ledger);
        for worker in self.fleet.workers.values() {
            ledger.charge(&worker.record.offer, worker.record.charge(), Horizon::Now);
            if self.is_about_to_go(worker) {
                ledger.refund(&worker.record.offer, worker.record.charge(), Horizon::Soon);
            }
        }
        ledger
    }

    /// It is not deleted, so there is no use in fencing it either.
    pub(super) fn is_left_alone(&self, worker: &Worker) -> bool {
        worker.is_kept(self.now) || self.is_paused(Act::Deletes, &worker.offer)
    }

    /// Whether a claim may count on its room. One that is stuck would keep that claim waiting.
    fn is_about_to_go(&self, worker: &Tracked) -> bool {
        let (record, age) = (&worker.record, self.now - worker.record.phase_since);
        let is_empty = worker.slot.as_ref().is_some_and(|slot| slot.jobs == 0) && worker.failed_calls < 3;
        match record.phase {
            Phase::Intended | Phase::Booting | Phase::Ready => false,
            _ if self.is_left_alone(record) => false,
            Phase::Deleting(_) => age < STUCK,
            Phase::Fenced(cause) if cause.is_revocable() => false,
            Phase::Fenced(_) if is_empty => true,
            Phase::Fenced(Departure::Preempted | Departure::Deleted) => {
                age < self.policy.sharing.eviction_grace + STUCK && !self.has_silent_schedd(&record.name)
            }
            Phase::Fenced(_) => false,
        }
    }

    pub(super) fn rooms(&self, recipes: &Recipes) -> Vec<Room> {
        let queues_read = self.pool.queues_read(self.now);
        let knows_demand = self.pool.knows_demand(self.now) && self.knows_members();
        let knows_occupants = self.knows_occupants();
        let machines =
            self.pool.machines.iter().filter(|(_, machine)| !machine.free.is_unusable).map(|(name, machine)| {
                let (host, free) = self.host(name, machine, knows_occupants).unzip();
                Room {
                    kind: machine.kind,
                    free: free.flatten().unwrap_or_else(|| machine.free.as_queues_saw_it(queues_read)),
                    slots: if machine.partitionable { u64::MAX } else { 1 },
                    worker: None,
                    host,
                }
            });
        let unsure = self.awaiting_catalogs();
        let workers = self.fleet.workers.values().filter_map(|worker| {
            let record = &worker.record;
            let activity = self.activity(worker, recipes, knows_demand && !unsure.contains(&record.offer.group))?;
            let forecast = self.forecasts.offers.get(&record.offer);
            let total = forecast.map_or(record.size, |forecast| forecast.room);
            let is_open = matches!(activity, Activity::Revocable { .. })
                || (activity.stays() && worker.slot.as_ref().is_some_and(|slot| slot.drain.is_none()));
            let free = match &worker.free {
                _ if activity == Activity::Arriving => total,
                Some(free) if is_open => free.as_queues_saw_it(queues_read),
                _ => Resources::default(),
            };
            let kind = forecast.map_or(KindId(0), |forecast| forecast.kind);
            let (cost, guests_priority) = self.appraise(worker, knows_occupants);
            let preemption = self.policy.groups.get(&record.offer.group).map(|group| group.protection.preemption);
            let worker = RoomWorker {
                name: record.name.clone(),
                offer: record.offer.clone(),
                charge: record.charge(),
                total,
                kind,
                activity,
                cost,
                guests_priority,
                is_only_reported: preemption == Some(Preemption::Report),
                is_kept: self.is_left_alone(record),
                was_just_wanted: worker.wanted_at.is_some_and(|wanted| self.now - wanted < READINGS_AGREE),
                hold: Default::default(),
                favour: Default::default(),
                booted_for: worker.booted_for.clone(),
            };
            Some(Room { kind, free, slots: u64::MAX, worker: Some(worker), host: None })
        });
        let mut rooms = Vec::with_capacity(self.pool.machines.len() + self.fleet.workers.len());
        rooms.extend(machines.chain(workers));
        rooms
    }

    /// `None` for a worker that no job should count on, and whose room no claim can hasten.
    fn activity(&self, worker: &Tracked, recipes: &Recipes, knows_demand: bool) -> Option<Activity> {
        let (record, site) = (&worker.record, &self.sites[&worker.record.offer.site]);
        let guests = worker.slot.as_ref().is_some_and(|slot| slot.jobs > 0 && slot.jobs <= slot.guests);
        match record.phase {
            _ if record.is_check() || self.is_about_to_go(worker) => None,
            Phase::Intended
                if !worker.is_creating() && site.poll.read_at > Some(record.phase_since + UNANSWERED_HOPE) =>
            {
                None
            }
            Phase::Intended | Phase::Booting => self.is_expected(record).then_some(Activity::Arriving),
            Phase::Ready => Some(match (worker.spare_since, &worker.slot) {
                (Some(since), Some(_)) if knows_demand => {
                    let grace = self.idle_grace(&record.offer)?;
                    Activity::Spare { guests, overdue: worker.last_heard >= since + grace }
                }
                (_, slot) => {
                    let turn = (site.boot_time.unwrap_or(minutes(2)) * BOOTS_PER_TURN).max(minutes(1));
                    Activity::Busy {
                        had_its_turn: knows_demand && slot.is_some() && self.now - record.phase_since >= turn,
                    }
                }
            }),
            Phase::Fenced(Departure::MakingRoom) => Some(Activity::Taken { only_guests: guests }),
            Phase::Fenced(cause) => {
                let can_return = cause.is_revocable() && worker.failed_calls == 0 && worker.slot.is_some();
                let can_return = can_return && self.reason_to_retire(record, recipes).is_none();
                Some(if can_return { Activity::Revocable { guests } } else { Activity::Retiring })
            }
            Phase::Deleting(_) => None,
        }
    }

    pub(super) fn add_offers(&self, recipes: &Recipes, snapshot: &mut Snapshot<'_>) {
        let mut add_gate = |gate: Gate| -> GateId {
            snapshot.gates.push(gate);
            snapshot.gates.len() - 1
        };
        let mut newest: BTreeMap<&OfferKey, Timestamp> = BTreeMap::new();
        for Tracked { record, .. } in self.fleet.workers.values().filter(|worker| self.is_expected(&worker.record)) {
            let latest = newest.entry(&record.offer).or_default();
            *latest = record.created.max(*latest);
        }
        let site_gates: BTreeMap<_, Vec<_>> = self
            .sites
            .keys()
            .map(|site| (site, self.site_gates(site).into_iter().map(&mut add_gate).collect()))
            .collect();
        let trial = |site: &SiteName, is_taken: bool| Gate {
            boots: u64::from(!is_taken),
            reason: Reason::Trial { site: site.clone() },
        };

        let probe_gates: Vec<_> = self
            .breakers
            .open
            .iter()
            .map(|(circuit, breaker)| {
                let is_probe = |worker: &Tracked| {
                    let is_pending = match circuit {
                        Circuit::Creates(_) => worker.is_creating(),
                        _ => {
                            self.is_expected(&worker.record)
                                || (worker.record.phase == Phase::Ready && worker.slot.is_some())
                        }
                    };
                    is_pending && worker.record.created >= breaker.struck && circuit.covers(&worker.record.offer)
                };
                (circuit, breaker, add_gate(trial(circuit.site(), self.fleet.workers.values().any(is_probe))))
            })
            .collect();

        let mut canary_gates = BTreeMap::new();
        let all = recipes.iter().flat_map(|(group, own)| own.iter().map(move |(site, recipe)| ((group, site), recipe)));
        let unproven: BTreeMap<_, _> =
            all.filter(|(_, recipe)| recipe.has_older_workers && !recipe.is_proven).collect();
        for ((group, site), recipe) in unproven {
            canary_gates.insert((group, site), add_gate(trial(site, recipe.has_canary)));
            let id = RequestId::Canary(group.clone(), site.clone());
            snapshot.requests.push(Request::for_workers(id, group.clone(), u64::from(!recipe.has_canary)));
        }
        let (toll, clusters) = (self.tolls(), self.cluster_rooms());
        let mut cluster_gates = BTreeMap::new();
        let being_learnt = self.offers_being_learnt();
        for (key, forecast) in &self.forecasts.offers {
            let latest = newest.get(key).copied();
            let mut gates = Vec::from_iter(
                self.is_paused(Act::Boots, key).then(|| add_gate(Gate { boots: 0, reason: Reason::Paused })),
            );
            gates.extend(&site_gates[&key.site]);
            for &(circuit, breaker, probe) in probe_gates.iter().filter(|(circuit, ..)| circuit.covers(key)) {
                gates.push(
                    breaker.pause(key, self.breakers.handicap(circuit, key), self.now).map_or(probe, &mut add_gate),
                );
            }
            gates.extend(canary_gates.get(&(&key.group, &key.site)));
            gates.extend(clusters.get(&key.site).map(|room| {
                let gate = || add_gate(self.gate_for_workers(&key.site, room, forecast.size));
                *cluster_gates.entry((&key.site, &key.flavor)).or_insert_with(gate)
            }));
            // Its first worker may show that another would be of no use.
            gates.extend(being_learnt.contains(key).then(|| add_gate(Gate { boots: 0, reason: Reason::Evaluating })));
            let unmeasured = forecast.unmeasured.map(|size| (size, add_gate(trial(&key.site, latest.is_some()))));
            snapshot.offers.entry(key.group.clone()).or_default().push(Offer {
                unmeasured,
                gates,
                toll: toll(key, forecast.size),
                ..forecast.offer(key)
            });
        }
    }

    fn site_gates(&self, name: &SiteName) -> Vec<Gate> {
        let site = &self.sites[name];
        let arriving: Vec<_> = self.fleet.at(name).filter(|worker| worker.record.phase.is_arriving()).collect();
        let creating = || arriving.iter().filter(|worker| worker.is_creating());
        let mut gates = Vec::new();
        let shut = |source| Gate { boots: 0, reason: Reason::StaleReading { source } };
        if !site.poll.is_fresh(self.now) || !site.has_quota() || site.silent_until > self.now {
            gates.push(shut(format!("site {name}")));
        }
        if !self.pool.slots_poll.is_fresh(self.now) {
            gates.push(shut("the collector".into()));
        }
        // With a store that is new or restored, another site may hold workers that count against a group's limit.
        let unread = self.sites.iter().find(|(_, other)| !other.poll.has_tried() && !other.poll.is_failing(self.now));
        gates.extend(unread.map(|(other, _)| shut(format!("site {other}"))));
        if !self.is_store_up {
            gates.push(shut("the database".into()));
        }
        if self.is_live() {
            let may_boot = self.policy.sites[name].max_booting.saturating_sub(arriving.len() as u64);
            let may_create = self.policy.sites[name].max_creating.saturating_sub(creating().count() as u64);
            gates.push(Gate { boots: may_boot.min(may_create), reason: Reason::Paced { site: name.clone() } });
            // With only late workers on their way it is more than paced, and no job should wait for it.
            let is_clogged = may_boot == 0 && !arriving.iter().any(|worker| self.is_expected(&worker.record));
            gates.extend(is_clogged.then(|| Gate { boots: 0, reason: Reason::Trial { site: name.clone() } }));
        }
        gates
    }
}
