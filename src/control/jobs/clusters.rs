//! When each cluster is read, as which accounts, and how much room that shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Broker, demand::shape_of};
use crate::{
    control::{Action, Reading, poll::Poll},
    model::*,
    plan::{ClusterRoom, Gate},
};

const VISITS_AT_ONCE: usize = 4;
const QUIET_INTERVAL: Duration = seconds(30);
const DAY: Duration = minutes(24 * 60);
/// A cluster that shows free CPUs and starts none of our tasks for this long keeps those for others.
const STALL: Duration = seconds(90);
const STALL_MEMORY: Duration = minutes(5);

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    load: Option<ClusterLoad>,
    /// By account.
    polls: BTreeMap<String, Poll>,
    tidied: BTreeMap<String, Timestamp>,
    pub changed_at: Timestamp,
    /// When one of our tasks last started there.
    pub started_at: Timestamp,
    pub stalled_until: Timestamp,
}

impl Broker {
    pub(in crate::control) fn load_of(&self, site: &SiteName) -> Option<ClusterLoad> {
        self.jobs.clusters.get(site)?.load
    }

    fn poll_of(&self, login: &Login) -> Option<&Poll> {
        self.jobs.clusters.get(&login.site)?.polls.get(&login.account)
    }

    /// Why its tasks are unknown, if they are.
    pub(super) fn trouble_with(&self, login: &Login) -> Option<Reason> {
        let error = match self.poll_of(login) {
            _ if !self.policy.clusters().any(|(name, _)| *name == login.site) => "it is no longer configured".into(),
            Some(poll) if poll.is_failing(self.now) => {
                poll.status(String::new(), self.now).error.unwrap_or("it does not answer".into())
            }
            _ => return None,
        };
        Some(Reason::Unreachable { site: login.site.clone(), error })
    }

    /// Nothing is sent as an account until it has been seen to work, since about when the job was queued.
    pub(super) fn doubt_about_login(&self, login: &Login, queued: Timestamp) -> Option<Reason> {
        let is_fresh = self.poll_of(login).is_some_and(|poll| poll.is_fresh_since(queued.less(seconds(2)), self.now));
        let stale = || (!is_fresh).then(|| Reason::StaleReading { source: format!("cluster {}", login.site) });
        self.trouble_with(login).or_else(stale)
    }

    /// Those that have tasks, or that some could go to.
    fn busy_logins(&self) -> BTreeSet<Login> {
        let mut logins = BTreeSet::from_iter(self.shipments().map(|(.., it)| it.login.clone()));
        for (request, job) in
            self.live_jobs().filter(|(it, job)| it.end.is_none() && it.queued.is_some() && !job.is_paused)
        {
            if !job.unsent.is_empty() || job.shipments.values().any(|it| !it.waiting.is_empty()) {
                logins.extend(self.logins_for(&request.filing, &job.description, &request.by).into_iter().flatten());
            }
        }
        logins
    }

    pub(in crate::control) fn visit_clusters(&mut self) {
        let (policy, now, is_live) = (self.policy.clone(), self.now, self.is_live());
        self.jobs.clusters.retain(|name, _| policy.clusters().any(|(known, _)| known == name));
        let busy = if is_live { self.busy_logins() } else { BTreeSet::new() };
        for (site, cluster) in policy.clusters() {
            let is_here =
                |waiting: &Waiting| matches!(&waiting.reason, Reason::ClusterBusy { site: its } if its == site);
            let is_wanted = self.waiting.iter().any(is_here);
            let busy = BTreeSet::from_iter(busy.iter().filter(|login| login.site == *site).map(|login| &login.account));
            let mapped = Vec::from_iter(cluster.run_as.values().take(if is_live { usize::MAX } else { 1 }));
            let view = self.jobs.clusters.entry(site.clone()).or_default();
            view.polls
                .retain(|account, poll| busy.contains(account) || mapped.contains(&account) || poll.is_under_way());
            // One that works tells the load. The rest are only tidied, so a broken login is not tried all day.
            let works = |account: &&String| view.polls.get(*account).is_none_or(|poll| !poll.is_failing(now));
            let scout = busy.iter().chain(&mapped).copied().find(works).or(mapped.first().copied()).cloned();
            let brisk =
                ((now - view.changed_at) / 8).clamp(seconds(1), seconds(15)).max(seconds(1) / 4 * busy.len() as u32);
            let mut accounts = Vec::from_iter(BTreeSet::from_iter(busy.iter().chain(&mapped).copied()));
            accounts
                .sort_by_key(|&account| (!busy.contains(account), view.polls.get(account).and_then(|it| it.answered)));
            let turns = VISITS_AT_ONCE.saturating_sub(view.polls.values().filter(|poll| poll.is_under_way()).count());
            let due = accounts.into_iter().filter(|&account| {
                let poll = view.polls.entry(account.clone()).or_default();
                match (busy.contains(account), Some(account) == scout.as_ref()) {
                    (true, _) => poll.start_after(brisk.max(2 * poll.cost()), now),
                    (_, true) => poll.start_after(if is_wanted { seconds(5) } else { QUIET_INTERVAL }, now),
                    _ => poll.answered.is_none_or(|at| now - at > DAY) && poll.start_after(Duration::ZERO, now),
                }
            });
            for account in Vec::from_iter(due.take(turns)) {
                let visit = self.plan_visit(Login { site: site.clone(), account: account.clone() });
                self.effects.actions.push(Action::Visit(visit));
            }
        }
    }

    fn plan_visit(&mut self, login: Login) -> Visit {
        let may_act = self.is_live() && self.is_store_up;
        let tidied = &mut self.jobs.clusters.entry(login.site.clone()).or_default().tidied;
        let is_due = may_act && tidied.get(&login.account).is_none_or(|&at| self.now - at > DAY);
        tidied.extend(is_due.then(|| (login.account.clone(), self.now)));
        let keep = is_due.then(|| self.jobs.all.keys().cloned().collect());
        let mut watches = Vec::new();
        for (request, job) in self.live_jobs().filter(|_| may_act) {
            let wish = match job.is_paused {
                _ if request.end.is_some() => Wish::Cancel,
                true => Wish::Pause,
                false => Wish::Run,
            };
            let own = job.shipments.iter().filter(|(_, shipment)| shipment.login == login);
            let sent = own.filter(|&(&number, _)| !self.jobs.sending.contains(&(job.id.clone(), number)));
            watches.extend(sent.map(|(&number, it)| Watch { job: job.id.clone(), number, shipment: it.clone(), wish }));
        }
        Visit { login, watches, keep }
    }

    pub(in crate::control) fn on_visited(&mut self, login: &Login, reading: Reading<Sighting>) {
        let Some(view) = self.jobs.clusters.get_mut(&login.site) else { return };
        let Some(poll) = view.polls.get_mut(&login.account) else { return };
        let source = format_args!("cluster {}", login.site);
        let Some((Sighting { load, shipments }, _)) = poll.finish(source, reading, self.now, &mut self.effects.notes)
        else {
            return;
        };
        view.load = Some(load);
        self.take_progress(login, shipments);
        let (now, own) = (
            self.now,
            self.shipments()
                .filter(|(request, job, it)| it.login == *login && self.reservation_of(request, job).is_none()),
        );
        let is_passed_over = |(request, _, it): (&Filed, _, &Shipment)| {
            !it.waiting.is_empty() && now - it.sent > STALL && shape_of(&request.filing).cpus <= load.free_cpus
        };
        let is_stalled = { own }.any(is_passed_over);
        let view = self.jobs.clusters.entry(login.site.clone()).or_default();
        if is_stalled && now - view.started_at > STALL {
            view.stalled_until = now + STALL_MEMORY;
        }
    }

    pub(in crate::control) fn cluster_rooms(&self) -> BTreeMap<SiteName, ClusterRoom> {
        let mut rooms = BTreeMap::from_iter(self.policy.clusters().map(|(site, _)| {
            let (load, mut room) = (self.load_of(site), ClusterRoom::default());
            let is_stalled = self.jobs.clusters.get(site).is_some_and(|view| view.stalled_until > self.now);
            (room.total, room.free) =
                load.map_or((0, 0), |load| (load.cpus, if is_stalled { 0 } else { load.free_cpus }));
            for worker in self.fleet.at(site).map(|worker| &worker.record) {
                *if worker.phase.is_arriving() { &mut room.waiting } else { &mut room.busy } += worker.size.cpus;
            }
            (site.clone(), room)
        }));
        for (request, job, it) in self.shipments() {
            let (Some(room), cpus) = (rooms.get_mut(&it.login.site), shape_of(&request.filing).cpus) else { continue };
            match self.reservation_of(request, job) {
                // Schedulers count reserved CPUs as free until they are used.
                Some(_) => room.free += cpus * it.running.len(),
                // One account's trouble must not hold up the others.
                None if self.trouble_with(&it.login).is_some() => {
                    room.busy += cpus * (it.running.len() + it.waiting.len())
                }
                None => {
                    (room.busy, room.waiting) =
                        (room.busy + cpus * it.running.len(), room.waiting + cpus * it.waiting.len())
                }
            }
        }
        for (_, site, cpus) in self.bookings_in_force() {
            rooms
                .get_mut(site)
                .into_iter()
                .for_each(|it| (it.busy, it.free) = (it.busy + cpus, it.free.saturating_sub(cpus)));
        }
        let unsent = self.live_jobs().filter(|(request, job)| request.end.is_none() && !job.unsent.is_empty());
        let widths = BTreeSet::from_iter(unsent.map(|(request, _)| shape_of(&request.filing).cpus));
        for (site, room) in &mut rooms {
            let most = self.load_of(site).map_or(0, |load| load.largest.cpus.unwrap_or(load.cpus));
            room.widest = widths.range(..=most.max(1)).next_back().copied().unwrap_or(0);
        }
        rooms
    }

    /// A worker is sent only to CPUs that are free, as one that waits in the queue would hold its jobs up.
    pub(in crate::control) fn gate_for_workers(&self, site: &SiteName, room: &ClusterRoom, size: Resources) -> Gate {
        let reason = match self.cluster_source(site, self.now) {
            Some(SourceStatus { fresh: false, name, .. }) => {
                return Gate { boots: 0, reason: Reason::StaleReading { source: name } };
            }
            _ => Reason::ClusterBusy { site: site.clone() },
        };
        Gate { boots: room.unclaimed() / size.cpus.max(1), reason }
    }

    /// As the account that has last worked.
    pub(in crate::control) fn cluster_source(&self, site: &SiteName, now: Timestamp) -> Option<SourceStatus> {
        let polls = self.jobs.clusters.get(site)?.polls.values();
        let best = polls.max_by_key(|poll| (poll.is_fresh(now), poll.is_failing(now), poll.answered))?;
        Some(best.status(format!("cluster {site}"), now))
    }

    /// The accounts that fail where others work.
    pub(in crate::control) fn cluster_alerts(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let working = self
            .jobs
            .clusters
            .iter()
            .filter(move |(site, _)| self.cluster_source(site, now).is_some_and(|it| it.fresh));
        working.flat_map(move |(site, view)| {
            view.polls
                .values()
                .filter_map(move |poll| Some(format!("cluster {site}: {}", poll.status(String::new(), now).error?)))
        })
    }
}
