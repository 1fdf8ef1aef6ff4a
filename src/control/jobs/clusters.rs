//! When each cluster is read, and as which accounts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Broker, demand::shape_of};
use crate::{
    control::{
        Action, Reading,
        poll::{Poll, rest_for},
    },
    model::*,
};

const VISITS_AT_ONCE: usize = 4;
const QUIET_INTERVAL: Duration = seconds(30);
/// So much of a visit is taken to be no work for the scheduler.
const LOGIN_COST: Duration = seconds(1);

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    load: Option<ClusterLoad>,
    pub load_read: Timestamp,
    /// Reading it costs a large cluster far more than our own tasks do.
    next_load: Timestamp,
    /// By account.
    polls: BTreeMap<String, Poll>,
    tidied: BTreeMap<String, Timestamp>,
    pub changed_at: Timestamp,
}

impl Broker {
    pub(in crate::control) fn load_of(&self, site: &SiteName) -> Option<ClusterLoad> {
        self.jobs.clusters.get(site)?.load
    }

    pub(in crate::control) fn dialect_of(&self, site: &SiteName) -> Option<Dialect> {
        Some(self.policy.cluster(site)?.dialect)
    }

    fn lack_of_proxy(&self, login: &Login) -> Option<Reason> {
        let expires = self.jobs.proxies.get(&login.account).copied();
        let is_lacking = self.dialect_of(&login.site).is_some_and(Dialect::is_gatekeeper) && expires <= Some(self.now);
        is_lacking.then_some(Reason::NoProxy { expired: expires })
    }

    /// A gatekeeper tells nothing of its load, so its CPUs are the site's limit, and only ours are taken.
    pub(in crate::control) fn reckon_loads(&mut self) {
        for (site, _) in self.policy.clone().clusters().filter(|(_, cluster)| cluster.dialect.is_gatekeeper()) {
            let own = self.shipments().filter(|(.., it)| it.login.site == *site);
            let [running, queued] = own.fold([0, 0], |[running, queued], (request, _, it)| {
                [running + shape_of(&request.filing).cpus * it.running.len(), queued + it.waiting.len()]
            });
            let (cpus, largest) = (self.policy.sites[site].limit.cpus, Usage { gpus: 0, ..Usage::UNLIMITED }.into());
            let load = ClusterLoad {
                cpus,
                free_cpus: cpus.saturating_sub(running),
                queued,
                largest,
                max_seconds: None,
                most_tasks: 20,
            };
            self.jobs.clusters.entry(site.clone()).or_default().load = Some(load);
        }
    }

    /// Why a shipment's tasks are unknown, if they are.
    pub(super) fn doubt_about_shipment(&self, it: &Shipment) -> Option<Reason> {
        it.is_untraceable
            .then(|| Reason::LostReply { site: it.login.site.clone() })
            .or_else(|| self.trouble_with(&it.login))
    }

    pub(super) fn poll_of(&self, login: &Login) -> Option<&Poll> {
        self.jobs.clusters.get(&login.site)?.polls.get(&login.account)
    }

    fn trouble_with(&self, login: &Login) -> Option<Reason> {
        let error = match self.poll_of(login) {
            _ if let Some(reason) = self.lack_of_proxy(login) => return Some(reason),
            _ if self.dialect_of(&login.site).is_none() => "it is no longer configured".into(),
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
    pub(super) fn busy_logins(&self) -> BTreeSet<Login> {
        let mut logins = BTreeSet::from_iter(self.shipments().map(|(.., it)| it.login.clone()));
        for (request, job) in
            self.live_jobs().filter(|(it, job)| it.end.is_none() && it.queued.is_some() && !job.is_paused)
        {
            if !job.unsent.is_empty() || job.shipments.values().any(|it| !it.waiting.is_empty()) {
                logins.extend(self.logins_for(&request.filing, &job.description, &request.by).into_iter().flatten());
            }
        }
        logins.retain(|login| self.lack_of_proxy(login).is_none());
        logins
    }

    pub(in crate::control) fn visit_clusters(&mut self) {
        let (policy, now, is_live) = (self.policy.clone(), self.now, self.is_live());
        self.jobs.clusters.retain(|name, _| policy.cluster(name).is_some());
        let busy = self.jobs.busy.clone();
        for (site, cluster) in policy.clusters() {
            let is_here =
                |waiting: &Waiting| matches!(&waiting.reason, Reason::ClusterBusy { site: its } if its == site);
            let is_wanted = self.waiting.iter().any(is_here);
            let busy =
                BTreeSet::from_iter(busy.iter().filter(|login| login.site == *site).map(|login| &*login.account));
            let mapped = Vec::from_iter(cluster.accounts().take(if is_live { usize::MAX } else { 1 }));
            let view = self.jobs.clusters.entry(site.clone()).or_default();
            view.polls.retain(|account, poll| {
                busy.contains(&**account) || mapped.contains(&&**account) || poll.is_under_way()
            });
            // One that works tells the load. The rest are only tidied, so a broken login is not tried all day.
            let works = |account: &&str| view.polls.get(*account).is_none_or(|poll| !poll.is_failing(now));
            let scout = busy.iter().chain(&mapped).copied().find(works).or(mapped.first().copied());
            let brisk =
                ((now - view.changed_at) / 8).clamp(seconds(1), seconds(15)).max(seconds(1) / 4 * busy.len() as u32);
            let mut accounts = Vec::from_iter(BTreeSet::from_iter(busy.iter().chain(&mapped).copied()));
            accounts
                .sort_by_key(|&account| (!busy.contains(account), view.polls.get(account).and_then(|it| it.answered)));
            let turns = VISITS_AT_ONCE.saturating_sub(view.polls.values().filter(|poll| poll.is_under_way()).count());
            let due = accounts.into_iter().filter(|&account| {
                let poll = view.polls.entry(account.into()).or_default();
                match (busy.contains(account), Some(account) == scout) {
                    (true, _) => poll.start_after(brisk.max(2 * poll.cost()), now),
                    (_, true) => poll.start_after(if is_wanted { seconds(5) } else { QUIET_INTERVAL }, now),
                    _ => poll.answered.is_none_or(|at| now - at > DAY) && poll.start_after(Duration::ZERO, now),
                }
            });
            for account in Vec::from_iter(due.take(turns)) {
                let visit = self.plan_visit(Login { site: site.clone(), account: account.into() });
                self.effects.actions.push(Action::Visit(visit));
            }
        }
    }

    fn plan_visit(&mut self, login: Login) -> Visit {
        let may_act = self.is_live() && self.is_store_up;
        let tidied = &mut self.jobs.clusters.entry(login.site.clone()).or_default().tidied;
        let is_due = may_act && tidied.get(&login.account).is_none_or(|&at| self.now - at > DAY);
        tidied.extend(is_due.then(|| (login.account.clone(), self.now)));
        let sources = || self.live_jobs().flat_map(|(_, job)| &job.description.inputs_from);
        let keep = is_due.then(|| self.jobs.all.keys().chain(sources()).cloned().collect());
        let mut watches = Vec::new();
        for (request, job) in self.live_jobs().filter(|_| may_act) {
            let wish = match job.is_paused {
                _ if request.end.is_some() => Wish::Cancel,
                true => Wish::Pause,
                false => Wish::Run,
            };
            let own = job.shipments.iter().filter(|(_, shipment)| shipment.login == login);
            let sent = own.filter(|&(&number, _)| !self.jobs.sending.contains(&(job.id.clone(), number)));
            watches.extend(sent.map(|(&number, it)| Watch {
                job: job.id.clone(),
                number,
                shipment: it.clone(),
                wish,
                description: job.description.clone(),
                is_overdue: it.started.is_some_and(|at| self.now - at > seconds(job.description.seconds)),
            }));
        }
        let with_load = watches.is_empty() || self.jobs.clusters[&login.site].next_load <= self.now;
        Visit { login, watches, with_load, keep }
    }

    pub(in crate::control) fn on_visited(&mut self, login: &Login, reading: Reading<Sighting>) {
        let Some(view) = self.jobs.clusters.get_mut(&login.site) else { return };
        let Some(poll) = view.polls.get_mut(&login.account) else { return };
        let source = format_args!("cluster {}", login.site);
        let Some((Sighting { load, shipments }, began)) =
            poll.finish(source, reading, self.now, &mut self.effects.notes)
        else {
            return;
        };
        if load.is_some() {
            let rest = rest_for((self.now - began).saturating_sub(LOGIN_COST)).min(minutes(1));
            (view.load, view.load_read, view.next_load) = (load, began, began + seconds(1) + rest);
        }
        let free_cpus = view.load.map_or(0, |load| load.free_cpus);
        let before = self.cpus_running_as(login);
        self.take_progress(login, shipments, free_cpus);
        // Between two readings of the load, our own tasks' part in it is known.
        let after = self.cpus_running_as(login);
        let kept =
            self.jobs.clusters.get_mut(&login.site).and_then(|view| view.load.as_mut()).filter(|_| load.is_none());
        kept.into_iter()
            .for_each(|load| load.free_cpus = (load.free_cpus + before).saturating_sub(after).min(load.cpus));
    }

    fn cpus_running_as(&self, login: &Login) -> u64 {
        let own = self.shipments().filter(|(.., it)| it.login == *login);
        own.map(|(request, _, it)| shape_of(&request.filing).cpus * it.running.len()).sum()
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
