//! Builds a snapshot: one site, whose flavors have 2 GiB for each CPU.

use std::collections::BTreeMap;

use crate::{model::*, plan::*, policy::Policy};

static ANYWHERE: Matches = Matches::new();
pub const IDLE: Activity = Activity::Spare { guests: false, overdue: false };
pub const OVERDUE: Activity = Activity::Spare { guests: false, overdue: true };
pub const REVOCABLE: Activity = Activity::Revocable { guests: false };
pub const TAKEN: Activity = Activity::Taken { only_guests: false };
pub const GROUPS: [&str; 3] = ["juno", "dyw", "guest"];

pub fn size(cpus: u64, memory: u64) -> Resources {
    Resources { cpus, memory, ..Resources::default() }
}

pub fn key(group: &str, cpus: u64) -> OfferKey {
    OfferKey { group: group.into(), site: "main".into(), flavor: format!("c{cpus}").into() }
}

pub fn work(lost: u64) -> Cost {
    Cost::Work { lost, is_capped: false, was_chosen: false }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub snapshot: Snapshot<'static>,
    keys: BTreeMap<&'static str, String>,
    quota: Usage,
    site_limit: u64,
    /// Workers that are about to go, and so have no room.
    leaving: Vec<(OfferKey, Usage)>,
    pub now: Timestamp,
}

impl Case {
    pub fn new(flavors: &[u64]) -> Self {
        let offer = |group, cpus| {
            let room = size(cpus, 2048 * cpus);
            Offer {
                key: key(group, cpus),
                kind: KindId(cpus),
                charge: Usage::of_worker(room),
                room,
                unmeasured: None,
                seen: true,
                toll: Default::default(),
                gates: vec![],
            }
        };
        let offers = GROUPS.map(|group| (group.into(), flavors.iter().map(|&cpus| offer(group, cpus)).collect()));
        let snapshot = Snapshot { offers: offers.into(), ..Snapshot::default() };
        Self {
            snapshot,
            keys: BTreeMap::new(),
            quota: Usage::UNLIMITED,
            site_limit: 1_000_000,
            leaving: vec![],
            now: Timestamp(0),
        }
    }

    pub fn jobs(mut self, group: &str, count: u64, cpus: u64, memory: u64) -> Self {
        let index = self.snapshot.requests.len();
        let request = Request::for_workers(RequestId::Class(ClassId(index as u64)), group.into(), count);
        self.snapshot.requests.push(Request {
            shape: size(cpus, memory),
            age: (Timestamp(0), index),
            matches: &ANYWHERE,
            ..request
        });
        self
    }

    pub fn filed(mut self, group: &str, ask: Ask) -> Self {
        let id = RequestId::Filed(self.snapshot.requests.len().to_string().into());
        let request = Request::for_workers(id, group.into(), ask.units());
        self.snapshot.requests.push(Request { ask: Some(Box::leak(Box::new(ask))), ..request });
        self
    }

    pub fn group(mut self, name: &'static str, keys: &str) -> Self {
        self.keys.insert(name, keys.into());
        self
    }

    pub fn quota(self, quota: Usage) -> Self {
        Self { quota, ..self }
    }

    pub fn site_limit(self, site_limit: u64) -> Self {
        Self { site_limit, ..self }
    }

    /// Workers are named `w0`, `w1` and so on, and the later ones would lose more work.
    pub fn worker(mut self, group: &str, cpus: u64, free: Resources, activity: Activity) -> Self {
        let (total, index, kind) = (size(cpus, 2048 * cpus), self.snapshot.rooms.len(), KindId(cpus));
        let worker = RoomWorker {
            name: format!("w{index}").into(),
            offer: key(group, cpus),
            charge: Usage::of_worker(total),
            total,
            kind,
            activity,
            cost: work(index as u64),
            guests_priority: 0,
            is_only_reported: false,
            is_kept: false,
            was_just_wanted: false,
            hold: Hold::Loose,
            favour: Favour::default(),
            booted_for: vec![],
        };
        self.snapshot.rooms.push(Room { kind, free, slots: u64::MAX, worker: Some(worker), host: None });
        self
    }

    /// Changes the worker that was added last.
    pub fn with(mut self, change: impl FnOnce(&mut RoomWorker)) -> Self {
        change(self.snapshot.rooms.last_mut().unwrap().worker.as_mut().unwrap());
        self
    }

    pub fn empty(self, group: &str, cpus: u64, activity: Activity) -> Self {
        self.worker(group, cpus, size(cpus, 2048 * cpus), activity)
    }

    pub fn full(self, group: &str, cpus: u64, had_its_turn: bool) -> Self {
        self.worker(group, cpus, Resources::NONE, Activity::Busy { had_its_turn })
    }

    pub fn busy(self, group: &str, sizes: &[u64]) -> Self {
        sizes.iter().fold(self, |case, &cpus| case.full(group, cpus, false))
    }

    pub fn leaving(mut self, group: &str, cpus: u64) -> Self {
        self.leaving.push((key(group, cpus), Usage::of_worker(size(cpus, 2048 * cpus))));
        self
    }

    pub fn policy(&self) -> Policy {
        let [juno, dyw, guest] = GROUPS.map(|name| self.keys.get(name).map_or("", String::as_str));
        let text = format!(
            "[site.main]\nkind = 'openstack'\nimage = 'i'\nflavors = ['f']\nlimit = {{ cpus = {} }}\n\
             [group.juno]\n{juno}\n[group.dyw]\n{dyw}\n[group.guest]\nruns_on = ['guest', 'juno']\n{guest}\n[group.alias]\nruns_on = ['juno']",
            self.site_limit
        );
        Policy::parse(&text, "/updraft.toml".as_ref()).unwrap()
    }

    pub fn ledger(&self) -> Ledger {
        self.ledger_under(&self.policy())
    }

    pub fn ledger_under(&self, policy: &Policy) -> Ledger {
        let mut ledger = Ledger::new(policy, [(Scope::Quota("main".into()), self.quota)]);
        for worker in self.snapshot.rooms.iter().filter_map(|room| room.worker.as_ref()) {
            ledger.charge(&worker.offer, worker.charge, Horizon::Now);
        }
        for (offer, charge) in &self.leaving {
            ledger.charge(offer, *charge, Horizon::Now);
            ledger.refund(offer, *charge, Horizon::Soon);
        }
        ledger
    }

    pub fn plan(self) -> Plan {
        let policy = self.policy();
        self.plan_under(&policy)
    }

    pub fn plan_under(self, policy: &Policy) -> Plan {
        plan(policy, Snapshot { ledger: self.ledger_under(policy), ..self.snapshot }, self.now)
    }
}

/// The boots in order, the fences (`-`) and evictions (`!`), and each request's reasons.
#[track_caller]
pub fn check(plan: Plan, expected: &str) {
    let boots = plan.boots.iter().map(|boot| format!("+{}.{}", boot.offer.group, boot.offer.flavor));
    let fences = plan.fences.iter().map(|(name, cause)| format!("-{name}:{}", label(cause)));
    let takes = plan.takes.iter().map(|(name, take)| {
        let ground = take.claimant.as_ref().map_or("limit".into(), |claimant| label(&claimant.ground));
        format!("{}{name}:{ground}", if take.evicts { "!" } else { "-" })
    });
    let guests =
        plan.closures.iter().map(|slot| format!("|{slot}")).chain(plan.guests.keys().map(|slot| format!("!{slot}")));
    let reasons = plan.outcomes.values().flatten().map(|(count, reason)| format!("{count}:{}", label(reason)));
    assert_eq!(boots.chain(fences).chain(takes).chain(guests).chain(reasons).collect::<Vec<_>>().join(" "), expected);
}
