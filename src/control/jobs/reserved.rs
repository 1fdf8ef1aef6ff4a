//! Jobs that run in the clusters' reservations.

use std::{collections::BTreeMap, time::Duration};

use super::{Broker, demand::shape_of};
use crate::{control::filed::as_request, model::*, plan::Request};

impl Broker {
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
            let cpus = shape_of(&request.filing).cpus * it.open_tasks();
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
}
