//! Reservations: whether the calendar can keep one, and when its room is fenced, evicted and booted into.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Broker, victims::LEAST_AGE};
use crate::{
    model::*,
    plan::{
        self, Ledger, RunUp, Scope,
        calendar::{Calendar, Clash, Entry},
    },
};

pub const FURTHEST: Duration = days(366);
/// For readings, fences and deletes, each of which takes some seconds.
const SLACK: Duration = seconds(20);

/// How long before its start each step for a reservation begins.
struct Leads {
    boots: Duration,
    evictions: Duration,
    fences: Duration,
}

impl Broker {
    /// Twice the boot time for each wave that a site lets boot. `untimed` stands in for one that is not known.
    fn boot_lead(&self, request: &Filed, untimed: impl Fn(Duration) -> Duration) -> Duration {
        let lead = |name: &SiteName| {
            let (site, boot) = (&self.policy.sites[name], self.sites[name].boot_time);
            let waves = request.size.workers.div_ceil(site.max_booting).max(1) as u32;
            let creates = seconds(request.size.workers / site.max_creating);
            boot.map_or(untimed(site.join_timeout), |boot| 2 * boot + SLACK) * waves + creates
        };
        self.sites_for(request).into_iter().map(lead).max().unwrap_or_default()
    }

    /// It never shrinks below what was confirmed, as after a restart, which forgets the boot times.
    fn leads(&self, request: &Filed) -> Leads {
        let (sharing, groups) = (&self.policy.sharing, self.policy.resource_groups());
        let boots = self.boot_lead(request, |_| Duration::ZERO).max(seconds(request.run_up.boot_seconds));
        let budgets = ((request.size.cpus + request.run_up.cpus_ahead) / sharing.eviction_budget) as u32;
        let evictions = boots + sharing.eviction_grace + sharing.eviction_interval * budgets + SLACK;
        let youth = groups.map(|(_, group)| group.protection.min_runtime).fold(LEAST_AGE, Duration::max);
        Leads { boots, evictions, fences: evictions + youth }
    }

    /// `None` until its room is to be fenced.
    pub(super) fn run_up(&self, request: &Filed, start: Timestamp) -> Option<RunUp> {
        let Leads { boots, evictions, fences } = self.leads(request);
        let run_up = RunUp { evicts_from: start.less(evictions), boots_from: start.less(boots), start };
        (start.less(fences) <= self.now).then_some(run_up)
    }

    fn sites_for(&self, request: &Filed) -> BTreeSet<&SiteName> {
        let Some(group) = self.policy.groups.get(&request.filing.group) else { return BTreeSet::new() };
        let meeting = self.forecasts.of_group(group.home()).filter(|(key, forecast)| {
            request.filing.ask.met_by(key, Usage::of_worker(forecast.size)) > 0
                && request.site.as_ref().is_none_or(|site| *site == key.site)
                && self.policy.sites[&key.site].cluster().is_none()
        });
        meeting.map(|(key, _)| &key.site).collect()
    }

    fn entries(&self) -> impl Iterator<Item = (&Filed, Entry)> {
        self.requests.open().filter(|request| request.filing.parts.is_empty()).filter_map(|request| {
            let (start, group) = (request.filing.start?, self.policy.groups.get(&request.filing.group)?.home().clone());
            let from = start.less(self.leads(request).fences);
            Some((&**request, Entry { group, from, until: request.until()?, size: request.size, capacity: None }))
        })
    }

    /// Work that cannot be evicted borrows no room that a reservation may need within its workers' lifetime.
    pub(super) fn keep_room_for_reservations(&self, ledger: &mut Ledger) {
        let mut unyielding = self.policy.resource_groups().filter(|(_, group)| !group.protection.always_yields());
        let entries = Vec::from_iter(unyielding.clone().next().into_iter().flat_map(|_| self.entries()).map(|it| it.1));
        let Some(first) = entries.iter().map(|entry| entry.from).min() else { return };
        let shares = Arc::make_mut(&mut ledger.shares);
        let longest = unyielding.clone().map(|(_, group)| group.max_lifetime).max().unwrap_or_default();
        let near = Vec::from_iter(entries.iter().filter(|entry| entry.from - self.now < longest));
        let beyond = BTreeSet::from_iter(near.iter().map(|entry| &entry.group)).into_iter().map(|group| {
            let own = near.iter().filter(|entry| entry.group == *group);
            let at = |time| own.clone().filter(|it| it.from <= time && time < it.until).map(|it| it.size).sum();
            let peak = own.clone().map(|it| at(it.from)).fold(Usage::NONE, |most, sum| most.combine(sum, u64::max));
            shares.borrowed(group, peak)
        });
        shares.unowned = shares.unowned - beyond.sum();
        let is_near =
            |(_, it): &(_, &crate::policy::Group)| it.protection.restartable && first - self.now < it.max_lifetime;
        shares.not_restartable.extend(unyielding.by_ref().filter(is_near).map(|(name, _)| name.clone()));
    }

    /// Gives a reservation its lead, and its site if it is for one.
    pub(super) fn confirm(&self, request: Filed, role: Role) -> Result<Filed, Refusal> {
        let Some(start) = request.filing.start else { return Ok(request) };
        let Filing { after, needs, spread, .. } = &request.filing;
        let invalid = |why: &str| Err(Refusal::Invalid(why.into()));
        if !after.is_empty() || needs.output > 0 || needs.locality == Locality::Require {
            return invalid("a reservation cannot wait for other requests, for storage or for replicas");
        } else if start - self.now > FURTHEST {
            return invalid("a reservation may start at most a year from now");
        }
        let sites = match spread {
            Spread::OneSite => Vec::from_iter(self.sites_for(&request).into_iter().cloned().map(Some)),
            _ => vec![None],
        };
        let answers = sites.into_iter().map(|site| {
            let request = Filed { site, ..request.clone() };
            let boot_seconds = self.boot_lead(&request, |timeout| timeout).as_secs();
            let near = |(other, entry): &(&Filed, Entry)| {
                entry.from <= start && other.filing.start >= Some(start.less(self.leads(&request).fences))
            };
            let cpus_ahead = self.entries().filter(near).map(|(_, entry)| entry.size.cpus).sum();
            let request = Filed { run_up: RunUpBasis { boot_seconds, cpus_ahead }, ..request };
            self.check_calendar(&request, role).map(|()| request)
        });
        let best = answers.min_by_key(|answer| match answer {
            Ok(_) => Timestamp(i64::MIN),
            Err(Refusal::NotThen { earliest, .. }) => *earliest,
            Err(_) => Timestamp(i64::MAX),
        });
        best.unwrap_or(Err(Refusal::Never(Reason::NoFlavor)))
    }

    /// It may be in the calendar already, and is then checked for the time that it has left.
    pub(super) fn check_calendar(&self, request: &Filed, role: Role) -> Result<(), Refusal> {
        let (Some(start), Some(until)) = (request.filing.start, request.until()) else { return Ok(()) };
        let (ledger, leads, sites) = (self.ledger(), self.leads(request), self.sites_for(request));
        let group = self.policy.groups[&request.filing.group].home();
        let is_rival =
            |name: &&GroupName| *name != group && sites.iter().any(|it| self.policy.sites[*it].is_open_to(name));
        let rivals = Vec::from_iter(self.policy.resource_groups().map(|(name, _)| name).filter(is_rival));
        let capacity_of = |sites: &BTreeSet<&SiteName>| sites.iter().map(|site| ledger.capacity(site)).sum();
        // Such a group's workers are only sure to be gone at the end of their lifetime.
        let unyielding =
            rivals.iter().copied().chain([group]).filter(|name| !self.policy.groups[*name].protection.always_yields());
        let stuck = unyielding.map(|name| {
            let own = self.fleet.workers.values().map(|worker| &worker.record).filter(|it| it.offer.group == *name);
            let in_the_way = own.filter(|it| name != group || request.filing.ask.met_by(&it.offer, it.charge()) == 0);
            let (until, size) =
                (self.now + self.policy.groups[name].max_lifetime, in_the_way.map(Worker::charge).sum());
            Entry { group: name.clone(), from: Timestamp(0), until, size, capacity: Some(Usage::UNLIMITED) }
        });
        let others = self.entries().filter(|(other, _)| other.id != request.id).map(|(other, entry)| {
            let its = self.sites_for(other);
            Entry { capacity: (!its.is_disjoint(&sites)).then(|| capacity_of(&its)), ..entry }
        });
        let on_clusters = self.requests.open().filter(|it| !it.filing.parts.is_empty()).filter_map(|it| {
            let (group, cpus) =
                (self.policy.groups.get(&it.filing.group)?.home().clone(), it.filing.parts.values().sum());
            Some(Entry {
                group,
                from: it.filing.start?,
                until: it.until()?,
                size: Usage { cpus, ..Usage::NONE },
                capacity: None,
            })
        });
        let calendar = Calendar {
            group,
            shares: &ledger.shares,
            entries: others.chain(stuck).chain(on_clusters).collect(),
            rivals,
            capacity: capacity_of(&sites),
            limit: ledger.limit(&Scope::Group(group.clone())),
            may_pass_guarantee: role == Role::Admin,
        };
        let words = |clash| match clash {
            Clash::Guarantee => format!("{group}'s reservations would pass its guarantee, which takes an admin"),
            Clash::Limit => format!("{group}'s reservations would pass its limit"),
            Clash::Capacity => "the rest of its sites' room is guaranteed to others, or held by them".to_owned(),
        };
        calendar.check_alone(request.size).map_err(|clash| match clash {
            Clash::Guarantee => Refusal::Forbidden(words(clash)),
            _ => Refusal::Invalid(format!("it can never be kept: {}", words(clash))),
        })?;

        let is_entered = self.requests.get(&request.id).is_some();
        let notice = if self.has_room_now(request, ledger.clone()) { leads.boots } else { leads.fences };
        let wanted = if is_entered { start } else { start.max(self.now + notice) };
        let (from, clash) = calendar.earliest(request.size, wanted.less(leads.fences), leads.fences + (until - start));
        let why = match clash {
            Some(clash) if is_entered => {
                return Err(Refusal::Conflict(format!("the calendar cannot keep it: {}", words(clash))));
            }
            Some(clash) => words(clash),
            None if wanted > start => format!("its workers take {} to be ready", roughly(notice)),
            None => return Ok(()),
        };
        // It must still hold when it has been typed in.
        let soonest = (from + leads.fences).max(self.now + notice + minutes(1));
        let soonest = Timestamp((soonest.0 + 59_999) / 60_000 * 60_000);
        let (from, _) = calendar.earliest(request.size, soonest.less(leads.fences), leads.fences + (until - start));
        Err(Refusal::NotThen { why, earliest: Timestamp(((from + leads.fences).0 + 999) / 1000 * 1000) })
    }

    fn has_room_now(&self, request: &Filed, mut ledger: Ledger) -> bool {
        self.plan.claims.iter().for_each(|claim| ledger.claim(claim.clone()));
        // One that has just been confirmed has no claims yet.
        let is_unplanned = |(other, entry): (&Filed, Entry)| entry.from <= self.now && other.filed >= self.last_pass;
        let mut offers = self.offers_of(&request.filing.group);
        offers.retain(|offer| request.site.as_ref().is_none_or(|site| *site == offer.key.site));
        !self.entries().any(is_unplanned) && plan::size_of(&super::filed::as_request(request), &offers, ledger).is_ok()
    }

    pub(super) fn late_reservations(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let begun = self.requests.open().filter(move |it| it.filing.start.is_some_and(|start| start < now));
        begun.filter(|_| self.pool.slots_poll.has_tried()).filter_map(|request| {
            let (ask, ready) = (&request.filing.ask, self.ready_units(request));
            (ready < ask.units()).then(|| format!("reservation {} has only {} of {ask}", request.id, grouped(ready)))
        })
    }
}
