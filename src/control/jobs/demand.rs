//! Describes jobs and the clusters' room to the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Broker, room::Standing};
use crate::{
    control::filed::as_request,
    model::*,
    plan::{ClusterRoom, Gate, Offer, Reach, Request, Snapshot, Toll},
};

/// A new job waits this long for every cluster's load, or the first to answer would get all of it.
const fn patience_for_loads(tasks: u64) -> Duration {
    seconds(if tasks > 1 { 30 } else { 5 })
}

pub fn shape_of(filing: &Filing) -> Resources {
    filing.ask.task_shape().unwrap_or_default()
}

impl Broker {
    /// On the clusters that could ever run it.
    pub(super) fn logins_for(&self, filing: &Filing, job: &JobDescription, by: &str) -> Result<Vec<Login>, Reason> {
        let (group, shape) = (&filing.group, Usage::of_task(shape_of(filing)));
        let policy = self.policy.groups.get(group).ok_or(Reason::Forbidden)?;
        let is_named = |site| {
            (job.sites.is_empty() || job.sites.contains(site))
                && (filing.parts.is_empty() || filing.parts.contains_key(site))
        };
        let answers = self.policy.clusters().filter(|(name, _)| is_named(*name)).map(|(name, cluster)| {
            let site = &self.policy.sites[name];
            let largest = self.load_of(name).map_or(Usage::UNLIMITED, |load| load.largest.into());
            let most = [site.limit, self.policy.groups[policy.home()].limit]
                .into_iter()
                .fold(largest, |a, b| a.combine(b, u64::min));
            let account = self.policy.account(cluster, group, by).filter(|_| site.is_open_to(policy.home()));
            match (
                account,
                shape.excess_over(most),
                self.time_limit_at(name).filter(|&most| seconds(job.seconds) > most),
            ) {
                (None, ..) => Err(format!("{name} maps neither {by} nor {group} to an account")),
                (_, Some((dimension, _, most)), _) => {
                    Err(format!("a task at {name} may have {}", dimension.amount(most)))
                }
                (.., Some(most)) => Err(format!("a task at {name} may take {}", roughly(most))),
                _ if let Some(obstacle) = cluster.obstacle_to(job) => Err(format!("{name} {obstacle}")),
                (Some(account), ..) => Ok(Login { site: name.clone(), account: account.into() }),
            }
        });
        let (logins, obstacles): (Vec<_>, Vec<_>) = answers.partition(Result::is_ok);
        let obstacles = Vec::from_iter(obstacles.into_iter().filter_map(Result::err));
        match (logins.is_empty(), obstacles.is_empty()) {
            (false, _) => Ok(logins.into_iter().flatten().collect()),
            (true, true) => Err(Reason::NoCluster { obstacle: "none is configured".into() }),
            (true, false) => Err(Reason::NoCluster { obstacle: obstacles.join("; ") }),
        }
    }

    pub(super) fn can_suspend(&self, site: &SiteName) -> bool {
        self.dialect_of(site).is_some_and(Dialect::has_scheduler)
    }

    pub(super) fn time_limit_at(&self, site: &SiteName) -> Option<Duration> {
        let own = self.load_of(site).and_then(|load| load.max_seconds).map(seconds);
        own.into_iter().chain(self.policy.sites[site].time_limit()).min()
    }

    /// Why nothing of the job is sent there just now.
    fn hindrance_at(&self, login: &Login, request: &Filed, job: &ClusterJob, queued: Timestamp) -> Option<Reason> {
        let bounce = job.bounces.get(&login.site).filter(|bounce| bounce.until > self.now).cloned();
        let bounced =
            bounce.map(|Bounce { until, error, .. }| Reason::Bounced { site: login.site.clone(), until, error });
        let is_in_the_way = |(&number, it): (&u64, &Shipment)| {
            let is_staging = job.lacks_inputs_at(login) && self.jobs.sending.contains(&(job.id.clone(), number));
            it.login == *login && (is_staging || self.standing_of(request, job, it) == Standing::PassedOver)
        };
        let busy = || job.shipments.iter().any(is_in_the_way).then(|| Reason::ClusterBusy { site: login.site.clone() });
        bounced.or_else(|| self.doubt_about_login(login, queued)).or_else(busy)
    }

    /// The clusters that its tasks may be sent to now.
    pub(super) fn reach_of_job(&self, request: &Filed, job: &ClusterJob, queued: Timestamp) -> Result<Reach, Reason> {
        let Filing { needs, group, .. } = &request.filing;
        let logins = self.logins_for(&request.filing, &job.description, &request.by)?;
        let sites = Vec::from_iter(logins.iter().map(|login| &login.site));
        let mut reach = self.reach_among(needs, self.policy.groups[group].home(), sites.clone(), self.now - queued)?;
        reach.retain(|site, _| sites.contains(&site));
        let mut obstacle = Reason::NoReplica;
        for login in &logins {
            match self.hindrance_at(login, request, job, queued).filter(|_| reach.contains_key(&login.site)) {
                Some(reason @ Reason::StaleReading { .. })
                    if self.now - queued < patience_for_loads(job.unsent.len()) =>
                {
                    return Err(reason);
                }
                Some(reason) => (_, obstacle) = (reach.remove(&login.site), reason),
                None => {}
            }
        }
        if reach.is_empty() { Err(obstacle) } else { Ok(reach) }
    }

    /// For its tasks that no cluster has. Those of a job in a reservation have their room already.
    pub(in crate::control) fn tasks_for_planner<'a>(
        &self,
        request: &'a Filed,
        queued: Timestamp,
    ) -> Result<Request<'a>, Reason> {
        let job = self.jobs.all.get(&request.id).filter(|job| !job.unsent.is_empty()).ok_or(Reason::Evaluating)?;
        if job.is_paused {
            return Err(Reason::JobPaused);
        } else if let Some(reservation) = self.reservation_of(request, job) {
            return Err(self.wait_in(reservation.ok_or(Reason::Evaluating)?, request, job, queued));
        }
        let (reach, output) = (self.reach_of_job(request, job, queued)?, self.output_of(&request.filing.needs));
        if let Some(doubt) = self.doubt_about_space(reach.keys()).filter(|_| output > 0) {
            return Err(doubt);
        }
        Ok(Request { count: job.unsent.len(), reach: Some(Arc::new(reach)), output, ..as_request(request) })
    }

    pub(in crate::control) fn add_task_offers(&self, snapshot: &mut Snapshot<'_>) {
        let mut wanted = BTreeSet::new();
        for request in &snapshot.requests {
            let Some((shape, reach)) = request.ask.and_then(Ask::task_shape).zip(request.reach.as_ref()) else {
                continue;
            };
            wanted.extend(reach.keys().map(|site| (self.policy.groups[&request.group].home(), site.clone(), shape)));
        }
        let rooms = if wanted.is_empty() { BTreeMap::new() } else { self.cluster_rooms() };
        // In a full cluster's queue they hold back their own group's next tasks, and no other's.
        let mut stuck = BTreeMap::new();
        for (request, job, it) in self.shipments().filter(|_| !wanted.is_empty()) {
            let Some(group) = self.policy.groups.get(&request.filing.group) else { continue };
            if self.standing_of(request, job, it) == Standing::Stuck {
                *stuck.entry((group.home(), &it.login.site)).or_default() +=
                    shape_of(&request.filing).cpus * it.waiting.len();
            }
        }
        for (home, site, shape) in wanted {
            let key = OfferKey::for_tasks(home, &site, shape);
            let shut = match () {
                () if self.is_paused(Act::Boots, &key) => Some(Reason::Paused),
                () if !self.is_store_up => Some(Reason::StaleReading { source: "the database".into() }),
                () => {
                    let (room, own) = (rooms[&site], stuck.get(&(home, &site)).copied().unwrap_or(0));
                    let is_stocked = ClusterRoom { waiting: room.waiting + own, ..room }.is_stocked();
                    is_stocked.then(|| Reason::ClusterBusy { site: site.clone() })
                }
            };
            let gates = Vec::from_iter(shut.map(|reason| {
                snapshot.gates.push(Gate { boots: 0, reason });
                snapshot.gates.len() - 1
            }));
            let (charge, room, toll) = (Usage::of_task(shape), Resources::NONE, Toll::default());
            let offer = Offer { key, kind: KindId(0), charge, room, unmeasured: None, seen: true, toll, gates };
            snapshot.offers.entry(home.clone()).or_default().push(offer);
        }
    }
}
