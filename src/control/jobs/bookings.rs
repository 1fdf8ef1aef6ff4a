//! Reservations that are the clusters' own, all made or none, and the jobs that run in them.

use std::{collections::BTreeMap, time::Duration};

use super::{Broker, demand::shape_of};
use crate::{
    control::{Action, Reading, filed::as_request, reservations::FURTHEST},
    model::*,
    plan::Request,
};

impl Broker {
    /// Gives a filing that names clusters its bookings. `siblings` are being filed with it.
    pub(in crate::control) fn with_bookings(
        &self,
        mut request: Filed,
        role: Role,
        siblings: &[&Filed],
    ) -> Result<Filed, Refusal> {
        let (Filing { group, parts, start, after, needs, ask, .. }, invalid) =
            (&request.filing, |why| Err(Refusal::Invalid(why)));
        let (Some(start), Some(until)) = (*start, request.until()) else {
            return if parts.is_empty() {
                Ok(request)
            } else {
                invalid("a reservation on clusters needs a start".into())
            };
        };
        if parts.is_empty() {
            return invalid("name the clusters, and the CPUs to reserve on each".into());
        } else if start <= self.now || start - self.now > FURTHEST {
            return invalid("a reservation starts in the future, and within a year".into());
        } else if !after.is_empty() || !needs.is_empty() {
            return invalid("a reservation on clusters cannot wait for other requests or for data".into());
        } else if role < Role::Manager {
            return Err(Refusal::Forbidden(format!("a reservation takes a manager of {group}")));
        }
        let places = ask.task_shape().map(|shape| parts.values().map(|cpus| cpus / shape.cpus).sum::<u64>());
        if let Some(places) = places.filter(|&places| places < ask.units()) {
            return invalid(format!(
                "the CPUs that it reserves hold only {places} of its {}",
                counted(ask.units(), "task")
            ));
        }

        let home = self.policy.groups[group].home();
        let others = self.requests.open().map(|it| &**it).chain(siblings.iter().copied());
        let beside = Vec::from_iter(others.filter(|it| {
            let is_own = self.policy.groups.get(&it.filing.group).is_some_and(|its| its.home() == home);
            is_own && it.filing.start.is_some_and(|its| its < until) && it.until() > Some(start)
        }));
        let cpus_of =
            |it: &Filed| if it.filing.parts.is_empty() { it.size.cpus } else { it.filing.parts.values().sum() };
        let (cpus, policy) =
            (beside.iter().map(|it| cpus_of(it)).sum::<u64>() + cpus_of(&request), &self.policy.groups[home]);
        if cpus > policy.limit.cpus {
            return invalid(format!("{home}'s reservations would pass its limit"));
        } else if cpus > policy.share.guarantee.cpus && role < Role::Admin {
            return Err(Refusal::Forbidden(format!(
                "{home}'s reservations would pass its guarantee, which takes an admin"
            )));
        }
        for (name, &cpus) in parts {
            let Some((site, cluster)) = self.policy.sites.get(name).and_then(|site| Some((site, site.cluster()?)))
            else {
                return invalid(format!("there is no cluster {name}"));
            };
            let accounts =
                [self.policy.account(cluster, group, &request.by), cluster.run_as.get(&**group).map(String::as_str)];
            let accounts = std::collections::BTreeSet::from_iter(accounts.into_iter().flatten().map(String::from));
            if cluster.reserve_as.is_none() {
                return invalid(format!("cluster {name} takes no reservations, as it has no `reserve_as`"));
            } else if accounts.is_empty() || !site.is_open_to(home) {
                return invalid(format!("{name} maps neither {} nor {group} to an account", request.by));
            } else if cpus == 0
                || beside.iter().filter_map(|it| it.filing.parts.get(name)).sum::<u64>() + cpus > site.limit.cpus
            {
                return invalid(format!("the part at {name} is nothing, or would pass that site's limit"));
            }
            request.bookings.insert(name.clone(), Booking { cpus, accounts, id: None });
        }
        Ok(request)
    }

    pub(super) fn check_use_of_reservation(
        &self,
        id: &FiledId,
        job: &Submission,
        logins: &[Login],
    ) -> Result<(), Refusal> {
        let is_its = |it: &&Filed| {
            it.end.is_none() && !it.is_job() && !it.bookings.is_empty() && it.filing.group == job.filing.group
        };
        let fits = |it: &Filed, login: &Login| {
            let part = it.bookings.get(&login.site).filter(|part| part.accounts.contains(&login.account));
            part.is_some_and(|part| part.cpus >= shape_of(&job.filing).cpus)
        };
        Err(Refusal::Invalid(match self.requests.get(id).filter(is_its) {
            None => format!("{id} is not an open reservation of {} on clusters", job.filing.group),
            Some(it) if self.time_left(it) < seconds(job.description.seconds) => {
                format!("its time limit is more than the {} that {id} has", roughly(self.time_left(it)))
            }
            Some(it) if !logins.iter().any(|login| fits(it, login)) => {
                format!("no part of {id} is for its account and has the CPUs of a task")
            }
            Some(_) => return Ok(()),
        }))
    }

    /// If the job is for one: its own or another request's, unless that has been forgotten.
    pub(super) fn reservation_of<'r>(&'r self, request: &'r Filed, job: &ClusterJob) -> Option<Option<&'r Filed>> {
        match &job.description.reservation {
            Some(id) => Some(self.requests.get(id)),
            None => request.filing.start.map(|_| Some(request)),
        }
    }

    fn time_left(&self, reservation: &Filed) -> Duration {
        reservation.until().map_or(Duration::ZERO, |until| (until - self.now).min(reservation.duration()))
    }

    /// Each with its site and its CPUs.
    pub(super) fn bookings_in_force(&self) -> impl Iterator<Item = (&Filed, &SiteName, u64)> {
        self.jobs.bookings.keys().filter_map(|(id, site)| {
            let request = self.requests.get(id).filter(|it| it.is_booked() && it.filing.start <= Some(self.now))?;
            Some((request, site, request.bookings.get(site)?.cpus))
        })
    }

    /// Why a request on clusters does not have its CPUs yet.
    pub(in crate::control) fn wait_for_booking(&self, request: &Filed) -> Option<Reason> {
        let ungranted = request.bookings.iter().find(|(_, booking)| booking.id.is_none());
        let early = request.filing.start.filter(|&start| start > self.now).map(|start| Reason::Reserved { start });
        ungranted.map(|(site, _)| Reason::Booking { site: site.clone() }).or(early)
    }

    pub(super) fn wait_in(&self, reservation: &Filed, request: &Filed, job: &ClusterJob, queued: Timestamp) -> Reason {
        let obstacle = self.reach_of_job(request, job, queued).err().or(self.wait_for_booking(reservation));
        obstacle.unwrap_or(Reason::InReservation { request: reservation.id.clone() })
    }

    /// Each part gets as many tasks as it can run at once, also before its start, so that they start with it.
    pub(super) fn ship_into_reservations(&mut self) {
        let has_unsent =
            |(it, job): &(&Filed, &ClusterJob)| it.end.is_none() && !job.unsent.is_empty() && !job.is_paused;
        let jobs = self.live_jobs().filter(has_unsent).filter(|(it, job)| self.reservation_of(it, job).is_some());
        let mut line = Vec::from_iter(jobs.filter_map(|(it, job)| Some((it.queued?, it, job))));
        if line.is_empty() || !self.is_store_up {
            return;
        }
        line.sort_by_key(|&(queued, it, _)| (std::cmp::Reverse(it.filing.priority), queued));
        let (mut ledger, mut taken, mut orders) = (self.ledger().with_space(self.space()), BTreeMap::new(), Vec::new());
        for (request, job, it) in self.shipments() {
            let Some(Some(reservation)) = self.reservation_of(request, job) else { continue };
            let cpus = shape_of(&request.filing).cpus * (it.waiting.len() + it.running.len());
            *taken.entry((&reservation.id, it.login.site.clone())).or_insert(0) += cpus;
        }
        for (queued, request, job) in line {
            let reservation = self.reservation_of(request, job).flatten().filter(|it| it.is_booked());
            let Some((reservation, Ok(reach))) = reservation.map(|it| (it, self.reach_of_job(request, job, queued)))
            else {
                continue;
            };
            let (shape, left, mut unsent) = (shape_of(&request.filing), self.time_left(reservation), job.unsent.len());
            let (charge, demand) = (
                self.charge_of_task(request, job),
                Request { output: self.output_of(&request.filing.needs), ..as_request(request) },
            );
            let logins = self.logins_for(&request.filing, &job.description, &request.by).unwrap_or_default();
            for Login { site, account } in logins.into_iter().filter(|_| left >= seconds(job.description.seconds)) {
                let key = OfferKey::for_tasks(self.policy.groups[&request.filing.group].home(), &site, shape);
                let part = reservation.bookings.get(&site).filter(|part| part.accounts.contains(&account));
                let Some(part) = part.filter(|_| reach.contains_key(&site) && !self.is_paused(Act::Boots, &key)) else {
                    continue;
                };
                let (taken, mut count) = (taken.entry((&reservation.id, site.clone())).or_insert(0), 0);
                while count < unsent
                    && *taken + shape.cpus <= part.cpus
                    && ledger.space.room_for(&demand, &site) > 0
                    && ledger.is_within_limits(&key, charge)
                {
                    ledger.charge_beside(&key.group, &site, charge);
                    ledger.space.book(&demand, &site, 1);
                    (*taken, count) = (*taken + shape.cpus, count + 1);
                }
                unsent -= count;
                orders
                    .extend(part.id.clone().filter(|_| count > 0).map(|id| (job.id.clone(), site, count, (id, left))));
            }
        }
        orders.into_iter().for_each(|(id, site, count, reservation)| self.ship(&id, &site, count, Some(reservation)));
    }

    pub(super) fn drive_bookings(&mut self) {
        let mut homeless = Vec::new();
        self.jobs.bookings.retain(|(id, site), poll| {
            let Some(request) = self.requests.get(id) else { return false };
            let Some(booking) = request.bookings.get(site) else { return false };
            if !self.policy.clusters().any(|(name, _)| name == site) {
                homeless.extend(request.end.is_none().then(|| (id.clone(), site.clone())));
            } else if (request.end.is_some() || booking.id.is_none()) && poll.start_after(Duration::ZERO, self.now) {
                let span = request.filing.start.zip(request.until()).filter(|_| request.end.is_none());
                let call = BookingCall { site: site.clone(), request: id.clone(), booking: booking.clone(), span };
                self.effects.actions.push(Action::Book(call));
            }
            true
        });
        homeless.into_iter().for_each(|(id, site)| self.fail(&id, format!("cluster {site} is no longer configured")));
    }

    /// A part that fails ends the request, and so has every part released.
    pub(in crate::control) fn on_booked(
        &mut self,
        BookingCall { site, request: id, span, .. }: BookingCall,
        reading: Reading<Option<String>>,
    ) {
        let Some(poll) = self.jobs.bookings.get_mut(&(id.clone(), site.clone())) else { return };
        let reading = reading.and_then(|found| match (found, span) {
            (Some(_), None) => Err("it is still there".into()),
            (found, _) => Ok(found),
        });
        let (source, refusal) = (format!("reservation {id} at {site}"), reading.as_ref().err().cloned());
        let answer = poll.finish(source, reading, self.now, &mut self.effects.notes);
        match (answer, refusal, self.requests.get(&id).cloned()) {
            (Some((native, _)), _, Some(mut request)) => {
                let text = format!("{} at {site}", if native.is_some() { "reserved" } else { "released" });
                match native {
                    Some(_) => _ = request.bookings.entry(site).and_modify(|booking| booking.id = native),
                    None => _ = request.bookings.remove(&site),
                }
                self.save(request, None, text);
            }
            (_, Some(why), _) => {
                self.fail(&id, format!("cluster {site} has not granted its part, so none is kept: {why}"))
            }
            _ => {}
        }
    }
}
