//! What tasks and reservations on clusters count for, in the ledger and in the accounts.

use super::{Broker, demand::shape_of};
use crate::{model::*, plan::Ledger};

impl Broker {
    /// Tasks from when they are sent, and reservations while they last.
    pub(in crate::control) fn charge_clusters(&self, ledger: &mut Ledger) {
        let tasks = self.shipments().map(|(request, job, it)| {
            (request, &it.login.site, self.charge_of_task(request, job).times(it.open_tasks()))
        });
        let booked =
            self.bookings_in_force().map(|(request, site, cpus)| (request, site, Usage { cpus, ..Usage::NONE }));
        for (request, site, charge) in tasks.chain(booked) {
            let group = &request.filing.group;
            ledger.charge_beside(self.policy.groups.get(group).map_or(group, |group| group.home()), site, charge);
        }
    }

    /// In a reservation its CPUs are charged already.
    pub(super) fn charge_of_task(&self, request: &Filed, job: &ClusterJob) -> Usage {
        let charge = Usage::of_task(shape_of(&request.filing));
        if self.reservation_of(request, job).is_some() { Usage { cpus: 0, ..charge } } else { charge }
    }

    /// What each group's tasks and reservations spend at each cluster in an hour.
    pub(in crate::control) fn cluster_rates(&self) -> impl Iterator<Item = ((GroupName, SiteName), Spent)> {
        let account = |request: &Filed, site: &SiteName| {
            Some((self.policy.groups.get(&request.filing.group)?.home().clone(), site.clone()))
        };
        let tasks = self.shipments().filter_map(move |(request, job, it)| {
            let used = (shape_of(&request.filing).cpus * it.running.len()) as f64;
            let held = if self.reservation_of(request, job).is_none() { used } else { 0.0 };
            Some((account(request, &it.login.site)?, Spent { held, used, ..Spent::default() }))
        });
        let held = move |(request, site, cpus)| {
            Some((account(request, site)?, Spent { held: cpus as f64, ..Spent::default() }))
        };
        tasks.chain(self.bookings_in_force().filter_map(held))
    }

    /// The space that tasks have been given for their output, in MiB.
    pub(in crate::control) fn task_outputs(&self) -> impl Iterator<Item = (&SiteName, u64)> {
        self.shipments()
            .map(|(request, _, it)| (&it.login.site, request.filing.needs.output.saturating_mul(it.open_tasks())))
    }
}
