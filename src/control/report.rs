//! Puts what the core knows into a [`Status`].

use std::{collections::BTreeMap, ops::Bound};

use super::{Broker, reload::tally, site_view::SiteView};
use crate::{
    model::*,
    plan::{Horizon, Ledger, Scope},
};

impl Broker {
    pub fn status(&self, now: Timestamp) -> Status {
        let ledger = self.ledger();
        let mut waiting: BTreeMap<_, u64> = BTreeMap::new();
        for jobs in self
            .waiting
            .iter()
            .filter(|jobs| matches!(jobs.subject, Subject::Jobs { .. }) && jobs.reason != Reason::Held)
        {
            *waiting.entry(jobs.group.as_ref()).or_default() += jobs.count;
        }
        let waits = self.longest_waits(now);
        let groups = self.policy.groups.keys().map(|name| {
            let usage = ledger.of_group(name, Horizon::Now);
            GroupStatus {
                name: name.clone(),
                guarantee: ledger.shares.of(name).guarantee,
                entitlement: self.plan.entitlements.get(name).copied().unwrap_or_default(),
                usage,
                borrowed: ledger.shares.borrowed(name, usage),
                owed: self.plan.guaranteed.get(name).copied().unwrap_or_default() - usage,
                limit: ledger.limit(&Scope::Group(name.clone())).into(),
                waiting: waiting.get(&Some(name)).copied().unwrap_or(0),
                longest_wait_seconds: waits.get(name).map_or(0, |wait| wait.as_secs()),
            }
        });
        let would_take = self.plan.reported.iter().map(|(name, take)| WouldTake {
            name: name.clone(),
            claimant: take.claimant.clone(),
            evicts: take.evicts,
        });
        Status {
            broker: self.identity.broker.clone(),
            dry_run: self.is_dry_run(),
            leadership: Leadership { is_leader: self.is_live(), ..Leadership::default() },
            now,
            last_pass: self.last_pass,
            groups: groups.collect(),
            sites: self.site_statuses(&ledger, now),
            waiting: self.waiting.clone(),
            workers: self.workers("").take(Status::MOST_WORKERS).collect(),
            would_boot: tally(self.plan.boots.iter().filter(|_| self.is_dry_run()).map(|boot| &boot.offer)),
            pauses: self.pauses.clone(),
            would_take: would_take.collect(),
            evictions: self.evictions.latest(),
            sources: self.sources(now),
            hooks: self.hooks(),
            failures: self.fleet.failures.iter().cloned().collect(),
            alerts: self.alerts(now),
        }
    }

    fn site_statuses(&self, ledger: &Ledger, now: Timestamp) -> Vec<SiteStatus> {
        let mut phases: BTreeMap<_, (u64, u64)> = BTreeMap::new();
        let mut strays: BTreeMap<_, u64> = BTreeMap::new();
        for worker in self.worker_records() {
            let (count, oldest) = phases.entry((&worker.offer.site, worker.phase.label())).or_default();
            (*count, *oldest) = (*count + 1, (now - worker.phase_since).as_secs().max(*oldest));
            if worker.is_stray() {
                *strays.entry(&worker.offer.site).or_default() += 1;
            }
        }
        let status = |(name, site): (&SiteName, &SiteView)| {
            let usage = ledger.all_at(name);
            let flavors = site.catalog.iter().flat_map(|catalog| &catalog.flavors).map(|(flavor, &size)| {
                FlavorStatus { name: flavor.clone(), size, price: self.policy.sites[name].prices.get(flavor).copied() }
            });
            let states = Phase::LABELS.map(|label| (label, phases.get(&(name, label)).copied().unwrap_or_default()));
            // One that no demand has tried for so long holds nothing back.
            let lately = 2 * self.policy.sites[name].join_timeout;
            let breakers =
                self.breakers.open.iter().filter(|(circuit, it)| circuit.site() == name && now - it.until < lately);
            SiteStatus {
                name: name.clone(),
                usage,
                workers: states.map(|(label, (count, _))| (label.into(), count)).into(),
                oldest_seconds: states.map(|(label, (_, oldest))| (label.into(), oldest)).into(),
                strays: strays.get(name).copied().unwrap_or(0),
                breakers: breakers.map(|(_, breaker)| breaker.after.clone()).collect(),
                quota: site.quota.map(|quota| quota.status(usage)),
                capacity: match self.policy.sites[name].cluster() {
                    None => ledger.capacity(name),
                    Some(_) => ledger.limit(&Scope::Site(name.clone())).combine(
                        Usage { cpus: self.load_of(name).map_or(0, |load| load.cpus), ..Usage::UNLIMITED },
                        u64::min,
                    ),
                }
                .into(),
                cluster_kind: self.dialect_of(name),
                load: self.load_of(name),
                tasks: self.tasks_at(name),
                flavors: flavors.collect(),
                storage: self.storage_status(name),
                boot_seconds: site.boot_time.map(|time| time.as_secs()),
                error: site.poll.status(String::new(), now).error.or_else(|| self.cluster_source(name, now)?.error),
            }
        };
        self.sites.iter().map(status).collect()
    }

    /// By name, from after this one.
    pub fn workers(&self, after: &str) -> impl Iterator<Item = WorkerStatus> {
        self.fleet
            .workers
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
            .map(|(_, worker)| worker.status())
    }

    /// By name.
    pub fn worker_records(&self) -> impl Iterator<Item = &Worker> {
        self.fleet.workers.values().map(|worker| &worker.record)
    }

    pub fn script_failures(&self) -> impl Iterator<Item = &String> {
        self.script_failures.keys()
    }

    pub fn waiting(&self) -> &[Waiting] {
        &self.waiting
    }

    pub fn schedds(&self) -> Vec<ScheddName> {
        self.pool.schedds.keys().cloned().collect()
    }

    /// Whether anything has come in since the last pass.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn last_pass(&self) -> Timestamp {
        self.last_pass
    }

    pub fn sources(&self, now: Timestamp) -> Vec<SourceStatus> {
        let pool = &self.pool;
        let fixed = [
            ("collector", &pool.daemons_poll),
            ("slots", &pool.slots_poll),
            ("negotiator", &pool.negotiator_poll),
            ("unix groups", &self.trust.poll),
        ];
        let mut sources: Vec<_> = fixed.into_iter().map(|(name, poll)| poll.status(name.into(), now)).collect();
        // It is asked only when there is a question, so its age says nothing.
        let matching = SourceStatus {
            fresh: !self.matcher.poll.is_failing(now),
            ..self.matcher.poll.status("matching".into(), now)
        };
        sources.extend(self.matcher.poll.has_tried().then_some(matching));
        sources.extend(pool.schedds.iter().map(|(name, schedd)| schedd.poll.status(format!("schedd {name}"), now)));
        for (name, site) in &self.sites {
            sources.push(site.poll.status(format!("site {name}"), now));
            sources.push(site.catalog_poll.status(format!("catalog {name}"), now));
            sources.extend(self.cluster_source(name, now));
        }
        sources.extend(self.gauges.iter().map(|(name, gauge)| gauge.poll.status(format!("storage {name}"), now)));
        sources.extend(self.catalogs_status(now));
        sources
    }

    fn alerts(&self, now: Timestamp) -> Vec<String> {
        let missing = self.mass_absence().map(|count| {
            format!("{count} workers are missing from the collector at once, so they are given longer to come back")
        });
        let overdue = self.fleet.workers.values().filter_map(|worker| {
            let Worker { name, offer, phase, phase_since, .. } = &worker.record;
            let deadline = match phase {
                _ if worker.record.is_stray() => return Some(format!("{name}: {}", Departure::Stray)),
                Phase::Fenced(_) if worker.failed_calls == 0 => days(3),
                Phase::Fenced(_) | Phase::Deleting(_) => minutes(15),
                Phase::Intended | Phase::Booting => 2 * self.policy.sites[&offer.site].join_timeout,
                Phase::Ready => {
                    return match (&worker.server_state, &worker.slot) {
                        (Some(ServerState::Other(state)), None) => {
                            Some(format!("{name} has left the pool and its server is {state}"))
                        }
                        _ => None,
                    };
                }
            };
            (now - *phase_since > deadline && !self.is_left_alone(&worker.record))
                .then(|| format!("{name} has been {} for {}", phase.label(), roughly(now - *phase_since)))
        });
        let unknown_names = self.sites.iter().flat_map(|(name, site)| {
            site.catalog
                .iter()
                .flat_map(|catalog| &catalog.problems)
                .map(move |problem| format!("site {name}: {problem}"))
        });
        let unclosed = self.closures.iter().filter_map(|(slot, closure)| {
            Some(format!("{slot} cannot be closed to guests: {}", closure.failure.as_ref()?.1))
        });
        let unmoved = self.evictions.unmoved(now).map(|Eviction { job, .. }| {
            format!("job {} on {} cannot be held; is the broker a queue superuser there?", job.id, job.schedd)
        });
        missing
            .into_iter()
            .chain(self.hook_alerts())
            .chain(unknown_names)
            .chain(overdue)
            .chain(unclosed)
            .chain(unmoved)
            .chain(self.cluster_alerts(now))
            .chain(self.late_reservations(now))
            .chain(self.script_failures().map(|failure| format!("a policy script fails, and is ignored: {failure}")))
            .collect()
    }
}
