//! Reservations that are the clusters' own, all made or none.

use std::time::Duration;

use super::Broker;
use crate::{
    control::{Action, Reading, reservations::FURTHEST},
    model::*,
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

    pub(super) fn drive_bookings(&mut self) {
        let mut homeless = Vec::new();
        self.jobs.bookings.retain(|(id, site), poll| {
            let Some(request) = self.requests.get(id) else { return false };
            let Some(booking) = request.bookings.get(site) else { return false };
            if self.policy.cluster(site).is_none() {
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
