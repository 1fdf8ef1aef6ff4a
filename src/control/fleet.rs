//! The workers: for each, its stored record and what has been seen of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashSet;

use super::{Action, Broker, Call, Effects, LONGEST_ACTION, Note, Reading, poll::Poll, room::FreeRoom};
use crate::{model::*, plan::RequestId};

#[derive(Clone, Debug)]
pub struct Fleet {
    pub workers: BTreeMap<WorkerName, Tracked>,
    pub names: SharedNames,
    pub failures: VecDeque<Failure>,
    /// Ads with our mark that belong to no worker, and when each was first seen.
    orphan_ads: BTreeMap<WorkerName, Timestamp>,
    /// When there last was one.
    pub orphan_seen: Option<Timestamp>,
    dead_ads: BTreeSet<WorkerName>,
    ads_poll: Poll,
    pub search_poll: Poll,
    /// The workers that the schedds are being asked about.
    pub searching: Vec<WorkerName>,
}

/// Workers that are alike share the text of their names, so that a walk over them stays in the CPU's cache.
#[derive(Clone, Debug, Default)]
pub struct SharedNames(FxHashSet<(OfferKey, RecipeId)>);

impl SharedNames {
    pub fn share(&mut self, worker: Worker) -> Worker {
        let own = (worker.offer, worker.recipe);
        let (offer, recipe) = self.0.get(&own).cloned().unwrap_or(own);
        self.0.insert((offer.clone(), recipe.clone()));
        Worker { offer, recipe, ..worker }
    }
}

#[derive(Clone, Debug)]
pub struct Tracked {
    pub record: Worker,
    /// Whether this process saw it from its intent on, so that its boot time can be measured.
    pub is_timed: bool,
    pub booted_for: Vec<(RequestId, u64)>,
    /// For so long it takes only the jobs that it was booted for.
    pub first_call_for: std::time::Duration,
    pub server_state: Option<ServerState>,
    pub fault: Option<String>,
    pub is_unborn: bool,
    pub built_in: Option<std::time::Duration>,
    /// Its failure has been counted by the breakers.
    pub is_blamed: bool,
    /// Set for a second server of one create. It joins the pool under that worker's name.
    pub twin_of: Option<WorkerName>,
    pub slot: Option<WorkerSlot>,
    pub last_heard: Timestamp,
    /// When its ad was last seen to be a new one. That of a dead worker stays, unchanged.
    pub last_update: Timestamp,
    pub last_ready: Timestamp,
    pub free: Option<FreeRoom>,
    /// Since when it has run no job of its own group.
    pub spare_since: Option<Timestamp>,
    /// When a plan last had a use for it, unless a job has come since.
    pub wanted_at: Option<Timestamp>,
    /// What the startd itself last said to a fence, and when. It is never stored, as a fence may
    /// have been cancelled just before a crash.
    pub fence: Option<(FenceOutcome, Timestamp)>,
    /// The drain that we have cancelled. The collector hears of that a little after the startd.
    pub lifted: Option<DrainId>,
    /// Until then its drain is not lifted.
    pub sealed_until: Timestamp,
    /// Since when every search has found no job on it.
    pub clear_since: Option<Timestamp>,
    pub endings_seen: u64,
    /// When it became ready, if this process saw that.
    pub joined: Option<Timestamp>,
    /// When a plan last needed its room.
    pub needed_at: Timestamp,
    pub needed_by: Option<GroupName>,
    pub call: Option<Call>,
    pub call_after: Timestamp,
    pub failed_calls: u32,
    pub is_failure_recorded: bool,
}

/// What has happened on a worker between two readings.
pub struct SlotChange {
    pub group: GroupName,
    pub ended: u64,
    /// It has a job of its group again, after so long without.
    pub idled: Option<std::time::Duration>,
}

impl Tracked {
    pub fn new(mut record: Worker, now: Timestamp) -> Self {
        (record.created, record.phase_since) = (record.created.min(now), record.phase_since.min(now));
        Self {
            // A stored time may be another clock's, so each deadline counts from when we first knew of it.
            last_heard: now,
            last_update: Timestamp::default(),
            last_ready: now,
            record,
            is_timed: false,
            booted_for: Vec::new(),
            first_call_for: Default::default(),
            server_state: None,
            fault: None,
            is_unborn: false,
            built_in: None,
            is_blamed: false,
            twin_of: None,
            slot: None,
            free: None,
            spare_since: None,
            // Its job may be counted on room that only seems free before any plan has wanted it.
            wanted_at: Some(now),
            fence: None,
            lifted: None,
            sealed_until: Timestamp(0),
            clear_since: None,
            endings_seen: 0,
            joined: None,
            needed_at: now,
            needed_by: None,
            call: None,
            call_after: now,
            failed_calls: 0,
            is_failure_recorded: false,
        }
    }

    pub fn status(&self) -> WorkerStatus {
        WorkerStatus { worker: self.record.clone(), jobs: self.slot.as_ref().map(|slot| slot.jobs) }
    }

    pub fn is_changing(&self) -> bool {
        self.record.phase.is_arriving() || self.spare_since.is_some()
    }

    /// The name that its slots and jobs go by.
    pub fn pool_name(&self) -> &WorkerName {
        self.twin_of.as_ref().unwrap_or(&self.record.name)
    }

    /// Its startd said a moment ago that it is closed and empty.
    pub fn is_known_empty(&self, now: Timestamp) -> bool {
        matches!(self.fence, Some((FenceOutcome::Empty, at)) if now - at < minutes(1))
    }

    /// It is in the pool and its server runs, with no recent word that it is closed and empty.
    pub fn may_be_back(&self, now: Timestamp) -> bool {
        // A delete that fails halfway leaves a server in error, and the ad of a startd that does not answer.
        let is_dead = self.server_state == Some(ServerState::Off)
            || (self.server_state == Some(ServerState::Failed) && self.failed_calls > 0);
        self.slot.is_some() && !is_dead && !self.is_known_empty(now)
    }

    pub fn is_creating(&self) -> bool {
        matches!(self.call, Some(Call::Create(_)))
    }

    pub fn enter(&mut self, phase: Phase, now: Timestamp, effects: &mut Effects) {
        (self.record.phase, self.record.phase_since) = (phase, now);
        (self.call_after, self.failed_calls, self.fence) = (now, 0, None);
        effects.writes.push(Write::Worker(self.record.clone()));
        effects.notes.push(Note::Moved(self.record.clone()));
    }

    pub fn set_server(&mut self, id: ServerId, now: Timestamp, effects: &mut Effects) {
        self.record.server.get_or_insert(id);
        if self.record.phase == Phase::Intended {
            self.enter(Phase::Booting, now, effects);
        }
    }

    pub fn failure(&self, cause: Departure, console: Option<String>, at: Timestamp) -> Failure {
        let Worker { name, offer, request_id, .. } = self.record.clone();
        Failure { at, worker: name, offer, cause, fault: self.fault.clone(), request_id, console }
    }
}

impl Fleet {
    pub fn new(workers: Vec<Worker>, failures: Vec<Failure>, now: Timestamp) -> Self {
        let mut names = SharedNames::default();
        let track = |record: Worker| {
            let is_failure_recorded = failures.iter().any(|failure| failure.worker == record.name);
            (record.name.clone(), Tracked { is_failure_recorded, ..Tracked::new(names.share(record), now) })
        };
        Self {
            workers: workers.into_iter().map(track).collect(),
            names,
            failures: failures.into(),
            orphan_ads: BTreeMap::new(),
            orphan_seen: None,
            dead_ads: BTreeSet::new(),
            ads_poll: Poll::default(),
            search_poll: Poll::default(),
            searching: Vec::new(),
        }
    }

    pub fn at<'f>(&'f self, site: &'f SiteName) -> impl Iterator<Item = &'f Tracked> {
        self.workers.values().filter(move |worker| worker.record.offer.site == *site)
    }

    pub fn observe_slots(
        &mut self,
        mut slots: BTreeMap<WorkerName, WorkerSlot>,
        began: Timestamp,
        queues_read: Timestamp,
        now: Timestamp,
    ) -> Vec<SlotChange> {
        let mut changes = Vec::new();
        for (name, worker) in &mut self.workers {
            let before = std::mem::replace(&mut worker.slot, slots.remove(name));
            let Some(slot) = &mut worker.slot else {
                (worker.free, worker.spare_since) = (None, None);
                continue;
            };
            worker.lifted = slot.drain.take_if(|drain| Some(drain.id) == worker.lifted).map(|drain| drain.id);
            // The store has lost its record of this fence, and so may have lost that of a delete that is on its way.
            if before.is_none()
                && slot.jobs == 0
                && slot.drain.is_some_and(|drain| drain.is_ours)
                && worker.record.phase.departure().is_none()
            {
                worker.sealed_until = now + LONGEST_ACTION;
            }
            worker.last_heard = began;
            let idled =
                worker.spare_since.filter(|_| slot.jobs > slot.guests && slot.ended > 0).map(|since| began - since);
            let ended = before.as_ref().map_or(0, |before| slot.ended.saturating_sub(before.ended));
            changes.extend((idled.is_some() || ended > 0).then(|| SlotChange {
                group: worker.record.offer.group.clone(),
                ended,
                idled,
            }));
            if before.is_some_and(|before| before.sent != slot.sent) {
                worker.last_update = began;
            }
            worker.spare_since = (slot.jobs <= slot.guests).then(|| worker.spare_since.unwrap_or(began));
            worker.wanted_at = worker.spare_since.and(worker.wanted_at);
            if slot.ready {
                worker.last_ready = began;
                worker.free.get_or_insert_with(|| FreeRoom::new(slot.free, now)).update(slot.free, queues_read, now);
            } else {
                worker.free = None;
            }
        }
        self.orphan_seen = if slots.is_empty() { self.orphan_seen } else { Some(now) };
        let first_seen = |name| (self.orphan_ads.get(&name).copied().unwrap_or(now), name);
        self.orphan_ads = slots.into_keys().map(first_seen).map(|(seen, name)| (name, seen)).collect();
        changes
    }

    pub fn record_failure(&mut self, failure: Failure, effects: &mut Effects) {
        self.failures.retain(|known| known.worker != failure.worker);
        self.failures.push_back(failure.clone());
        self.failures.drain(..self.failures.len().saturating_sub(Failure::RECENT));
        effects.writes.push(Write::Failure(failure.clone()));
        effects.notes.push(Note::Failed(failure));
    }
}

impl Broker {
    /// Drops a worker that has no server. `cause` applies unless it was already on its way out.
    pub(super) fn forget(&mut self, name: &WorkerName, cause: Departure) {
        if self.fleet.workers.get(name).is_some_and(|worker| worker.record.phase.departure().is_none()) {
            self.blame(name, cause);
        }
        let Some(mut worker) = self.fleet.workers.remove(name) else { return };
        let cause = worker.record.phase.departure().unwrap_or(cause);
        if cause.is_failure() && !worker.is_failure_recorded && !worker.record.is_check() && self.is_live() {
            let failure = worker.failure(cause, None, self.now);
            self.fleet.record_failure(failure, &mut self.effects);
        }
        worker.record.phase = Phase::Deleting(cause);
        // Deleting a server cuts its power, so its ads would stay and be matched.
        self.fleet.dead_ads.extend(worker.record.server.is_some().then(|| name.clone()));
        self.effects.writes.push(Write::Forget(name.clone()));
        self.effects.writes.push(Write::Gone(worker.record.clone(), self.now));
        self.effects.notes.push(Note::Gone(worker.record));
    }

    pub(super) fn remove_dead_ads(&mut self) {
        let (fleet, now) = (&mut self.fleet, self.now);
        // An orphan is dead once every site has been listed without it, as after a crash.
        let is_dead = |seen: Timestamp| self.sites.values().all(|site| site.poll.is_fresh_since(seen, now));
        let dead = fleet.orphan_ads.extract_if(.., |name, seen| is_dead(*seen) && !fleet.workers.contains_key(name));
        fleet.dead_ads.extend(dead.map(|(name, _)| name));
        if !fleet.dead_ads.is_empty() && fleet.ads_poll.start_after(seconds(0), now) {
            self.effects.actions.push(Action::RemoveAds(std::mem::take(&mut fleet.dead_ads).into_iter().collect()));
        }
    }

    pub(super) fn on_ads_removed(&mut self, result: Reading<()>) {
        self.fleet.ads_poll.finish("removing ads", result, self.now, &mut self.effects.notes);
    }
}
