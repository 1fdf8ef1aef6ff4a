//! What each group would have if capacity could move at no cost: its demand, placed in whole
//! workers on an empty ledger, in the order of their claims.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
};

use rustc_hash::FxHashMap;

use super::{
    Horizon, Ledger, Offer,
    choice::{self, Queue},
    pack,
};
use crate::model::{GroupName, OfferKey, Usage};

/// Past this many workers for one group, more demand changes nothing that anyone can see.
const MOST_WORKERS: u64 = 100_000;

/// So many workers of one kind.
struct Run<'o> {
    offer: &'o OfferKey,
    charge: Usage,
    count: u64,
    exists: bool,
}

pub struct Entitlements {
    pub whole: BTreeMap<GroupName, Usage>,
    /// The workers of those that lie within each group's guarantee.
    pub guaranteed: BTreeMap<GroupName, Usage>,
}

/// `in_use` are the workers that each group has a use for, and `queues` its demand beyond those.
pub fn entitlements<'o>(
    mut ledger: Ledger,
    in_use: impl Iterator<Item = (&'o OfferKey, Usage)>,
    queues: &BTreeMap<GroupName, Queue<'o, '_>>,
    offers: &'o BTreeMap<GroupName, Vec<Offer>>,
) -> Entitlements {
    let mut counts: FxHashMap<&GroupName, FxHashMap<_, u64>> = FxHashMap::default();
    in_use.for_each(|worker| *counts.entry(&worker.0.group).or_default().entry(worker).or_default() += 1);
    let mut wants: BTreeMap<&GroupName, VecDeque<Run<'o>>> = BTreeMap::new();
    for (group, counts) in counts {
        let mut runs = Vec::from_iter(counts.into_iter().map(|((offer, charge), count)| Run {
            offer,
            charge,
            count,
            exists: true,
        }));
        runs.sort_unstable_by_key(|run| (&run.offer.site, &run.offer.flavor, run.charge));
        wants.insert(group, runs.into());
    }
    for (group, queue) in queues.iter().filter(|(_, queue)| !queue.offers.is_empty()) {
        wants.entry(group).or_default().extend(new_workers(queue.clone(), &ledger));
    }

    let mut wants: Vec<_> = wants.into_iter().collect();
    let [guaranteed, whole] = [true, false].map(|is_guaranteed| {
        // Of equal claims a worker that exists comes first, so that a tie moves nothing.
        let place = |ledger: &Ledger, index: usize, (group, runs): &(&GroupName, VecDeque<Run<'_>>)| {
            let rank = ledger.shares.rank(group, ledger.of_group(group, Horizon::Later), is_guaranteed);
            Some(Reverse((rank, !runs.front()?.exists, index)))
        };
        let mut line: BinaryHeap<_> =
            wants.iter().enumerate().filter_map(|(index, want)| place(&ledger, index, want)).collect();
        let mut passed_over: Vec<_> = wants.iter().map(|&(group, _)| (group, VecDeque::new())).collect();
        // Nothing is ever refunded here, so a size that has found no site finds none later.
        let mut homeless: Vec<Vec<Usage>> = vec![Vec::new(); wants.len()];
        while let Some(Reverse((.., index))) = line.pop() {
            let (group, runs) = &mut wants[index];
            while let Some(run) = runs.front_mut() {
                let fits = |offer: &&OfferKey| ledger.admit_at(offer, run.charge, Horizon::Later).is_ok();
                let is_its = !is_guaranteed
                    || ledger.shares.guarantees(group, ledger.of_group(group, Horizon::Later), run.charge);
                // A worker could as well be at another site.
                let elsewhere = || {
                    let others =
                        offers.get(*group).filter(|_| !homeless[index].contains(&run.charge)).into_iter().flatten();
                    others.filter(|offer| offer.charge == run.charge).map(|offer| &offer.key).find(fits)
                };
                if let Some(offer) = is_its.then(|| Some(run.offer).filter(fits).or_else(elsewhere)).flatten() {
                    ledger.charge(offer, run.charge, Horizon::Later);
                    (run.offer, run.count) = (offer, run.count - 1);
                    runs.pop_front_if(|run| run.count == 0);
                    break;
                }
                let (charge, exists) = (run.charge, run.exists);
                if is_its && !homeless[index].contains(&charge) {
                    homeless[index].push(charge);
                }
                passed_over[index].1.extend(runs.pop_front());
                if runs.front().is_some_and(|next| next.exists != exists) {
                    break;
                }
            }
            line.extend(place(&ledger, index, &wants[index]));
        }
        wants = passed_over;
        wants.iter().map(|&(group, _)| (group.clone(), ledger.of_group(group, Horizon::Later))).collect()
    });
    Entitlements { whole, guaranteed }
}

/// The workers that would be booted for this queue if there were no limit.
fn new_workers<'o>(mut queue: Queue<'o, '_>, empty: &Ledger) -> Vec<Run<'o>> {
    let (mut runs, mut left) = (Vec::new(), MOST_WORKERS);
    let is_allowed = Vec::from_iter(
        queue.offers.iter().map(|offer| empty.admit_at(&offer.key, offer.charge, Horizon::Later).is_ok()),
    );
    for lead in 0..queue.requests.len() {
        let candidates =
            Vec::from_iter(queue.candidates(lead).filter(|&(index, _)| is_allowed[index]).map(|(_, offer)| offer));
        let queue = &mut queue.requests;
        while queue[lead].count > 0 && left > 0 {
            let Some(load) = pack::least_waste(&candidates, queue, lead) else { break };
            let served = choice::served(queue, &load);
            let count = served.iter().map(|&(index, each)| queue[index].count / each).min().unwrap_or(1).clamp(1, left);
            served
                .into_iter()
                .for_each(|(index, each)| queue[index].count = queue[index].count.saturating_sub(each * count));
            runs.push(Run { offer: &load.offer.key, charge: load.offer.charge, count, exists: false });
            left -= count;
        }
    }
    runs
}
