//! Counts what each group holds: for its report, for its budget, and fading by a half-life for ties.

use std::{collections::BTreeMap, time::Duration};

use super::{Broker, Effects, Measure};
use crate::{
    model::*,
    plan::{self, Horizon, Ledger},
};

/// A crash loses at most this much of the count, and the workers that outlast it are counted even so.
const STORE_EVERY: Duration = minutes(1);
const LONGEST_GAP: Duration = days(7);
const HOUR: Duration = minutes(60);

#[derive(Clone, Debug)]
pub struct Accounts {
    pub past: PastUsage,
    unstored: BTreeMap<Account, Spent>,
    held: BTreeMap<(GroupName, Day), f64>,
    stored_at: Timestamp,
}

impl Accounts {
    pub fn new(past: PastUsage, held: BTreeMap<(GroupName, Day), f64>, now: Timestamp) -> Self {
        // A store that is empty or long out of use, or a clock that was wrong, says nothing about the gap.
        let is_plausible = past.at <= now && now - past.at <= LONGEST_GAP;
        let past = if is_plausible { past } else { PastUsage { at: now, ..past } };
        Self { past, unstored: BTreeMap::new(), held, stored_at: now }
    }

    pub fn add(&mut self, day: Day, group: &GroupName, site: &SiteName, spent: Spent) {
        *self.unstored.entry((day, group.clone(), site.clone())).or_default() += spent;
        *self.held.entry((group.clone(), day)).or_default() += spent.held;
    }

    /// Core-hours in the period that `now` is in.
    pub fn held(&self, group: &GroupName, period: Period, now: Timestamp) -> f64 {
        let today = Day::of(now);
        self.held.range((group.clone(), period.first(today))..=(group.clone(), today)).map(|(_, hours)| hours).sum()
    }
}

impl Broker {
    pub(super) fn count_usage(&mut self) {
        let since = self.accounts.past.at;
        if self.now - since < seconds(1) {
            return;
        }
        let rates = self.rates();
        // Only while the slots are known, which leaves out the time that no broker ran.
        if self.pool.slots_poll.good_since.is_some_and(|read| read <= since) {
            let idle = rates
                .iter()
                .map(|((_, site), rate)| (site, (rate.held - rate.used) * (self.now - since).as_secs_f64()));
            self.effects.measures.extend(idle.map(|(site, idle)| Measure::Idle(site.clone(), idle)));
        }
        let (accounts, half_life) = (&mut self.accounts, self.policy.sharing.half_life);
        for day in (Day::of(since).0..=Day::of(self.now).0).map(Day) {
            let hours = (self.now.min(Day(day.0 + 1).start()) - since.max(day.start())).div_duration_f64(HOUR);
            rates.iter().for_each(|((group, site), rate)| {
                accounts.add(day, group, site, rate.values().map(|each| each * hours).into())
            });
        }

        let kept = 0.5_f64.powf((self.now - since).div_duration_f64(half_life));
        accounts.past.groups.retain(|group, _| self.policy.groups.contains_key(group));
        accounts.past.groups.values_mut().for_each(|usage| *usage *= kept);
        for worker in self.fleet.workers.values().map(|worker| &worker.record) {
            *accounts.past.groups.entry(worker.offer.group.clone()).or_default() +=
                (1.0 - kept) * plan::cost(worker.charge()) as f64;
        }
        accounts.past.at = self.now;
        if self.now - accounts.stored_at >= STORE_EVERY {
            let writes = self.close_accounts().writes;
            self.effects.writes.extend(writes);
        }
    }

    /// What has been counted and not stored yet, for a report or a stop.
    pub fn close_accounts(&mut self) -> Effects {
        let accounts = &mut self.accounts;
        let today = Day::of(self.now);
        if Day::of(std::mem::replace(&mut accounts.stored_at, self.now)) != today {
            accounts.held.retain(|(_, day), _| today.0 - day.0 <= 366);
        }
        let spent =
            std::mem::take(&mut accounts.unstored).into_iter().map(|(account, spent)| Write::Spent(account, spent));
        Effects { writes: spent.chain([Write::PastUsage(accounts.past.clone())]).collect(), ..Effects::default() }
    }

    /// What each group spends at each site in an hour, as things stand.
    fn rates(&self) -> BTreeMap<(GroupName, SiteName), Spent> {
        let (ledger, mut rates) = (self.ledger(), BTreeMap::<_, Spent>::new());
        for worker in self.fleet.workers.values() {
            let Worker { offer: OfferKey { group, site, flavor }, size, .. } = &worker.record;
            let used = worker.slot.as_ref().filter(|slot| slot.jobs > 0).map_or(0, |slot| (*size - slot.free).cpus);
            let cost = self.policy.sites[site].prices.get(flavor).copied().unwrap_or(0.0);
            *rates.entry((group.clone(), site.clone())).or_default() +=
                Spent { held: size.cpus as f64, used: used as f64, cost, ..Spent::default() };
        }
        let usage = |group: &GroupName| ledger.of_group(group, Horizon::Now);
        let mut borrowed_at: BTreeMap<SiteName, f64> = BTreeMap::new();
        for ((group, site), rate) in &mut rates {
            rate.borrowed =
                rate.held * ledger.shares.borrowed(group, usage(group)).cpus as f64 / usage(group).cpus.max(1) as f64;
            *borrowed_at.entry(site.clone()).or_default() += rate.borrowed;
        }
        // What nobody is guaranteed is borrowed first, and the rest evenly from the unused guarantees.
        let unused = |group: &GroupName| {
            (ledger.shares.of(group).guarantee - usage(group) - ledger.shares.kept(group, usage(group))).cpus as f64
        };
        let (borrowed, all_unused) = (
            borrowed_at.values().sum::<f64>(),
            self.policy.resource_groups().map(|(group, _)| unused(group)).sum::<f64>(),
        );
        let lent = (borrowed - ledger.shares.unowned.cpus as f64).min(all_unused);
        for (group, _) in self.policy.resource_groups().filter(|(group, _)| lent > 0.0 && unused(group) > 0.0) {
            for (site, there) in &borrowed_at {
                rates.entry((group.clone(), site.clone())).or_default().lent =
                    lent * unused(group) / all_unused * there / borrowed;
            }
        }
        self.cluster_rates().for_each(|(account, rate)| *rates.entry(account).or_default() += rate);
        rates
    }

    pub(super) fn apply_budgets(&self, ledger: &mut Ledger) {
        for (group, budget) in self.policy.resource_groups().filter_map(|(name, group)| Some((name, group.budget?))) {
            if self.accounts.held(group, budget.per, self.now) >= budget.core_hours as f64 {
                let until = budget.per.next(Day::of(self.now)).start();
                ledger.over_budget.insert(
                    group.clone(),
                    Reason::OverBudget { group: group.clone(), core_hours: budget.core_hours, until },
                );
            }
        }
    }
}
