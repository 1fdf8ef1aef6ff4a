//! What each group would have if capacity could move at no cost: its demand, placed in whole
//! workers on an empty ledger, in the order of their claims.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
};

use super::{Horizon, Ledger, Offer, Request, choice, pack};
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

/// `in_use` are the workers that each group has a use for, and `queues` its demand beyond those.
pub fn entitlements<'o>(
    mut ledger: Ledger,
    in_use: impl Iterator<Item = (&'o OfferKey, Usage)>,
    queues: &BTreeMap<GroupName, Vec<Request<'_>>>,
    offers: &'o BTreeMap<GroupName, Vec<Offer>>,
) -> BTreeMap<GroupName, Usage> {
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    in_use.for_each(|worker| *counts.entry(worker).or_default() += 1);
    let mut wants: BTreeMap<&GroupName, VecDeque<Run<'o>>> = BTreeMap::new();
    for ((offer, charge), count) in counts {
        wants.entry(&offer.group).or_default().push_back(Run { offer, charge, count, exists: true });
    }
    for (group, (queue, offers)) in
        queues.iter().filter_map(|(group, queue)| Some((group, (queue, offers.get(group)?))))
    {
        wants.entry(group).or_default().extend(new_workers(queue.clone(), offers, &ledger));
    }

    let groups: Vec<_> = wants.keys().copied().collect();
    for is_guaranteed in [true, false] {
        // Of equal claims a worker that exists comes first, so that a tie moves nothing.
        let place = |ledger: &Ledger, group, runs: &VecDeque<Run<'_>>| {
            let rank = ledger.shares.rank(group, ledger.of_group(group, Horizon::Later), is_guaranteed);
            Some(Reverse((rank, !runs.front()?.exists, group)))
        };
        let mut line: BinaryHeap<_> = wants.iter().filter_map(|(&group, runs)| place(&ledger, group, runs)).collect();
        let mut passed_over: BTreeMap<&GroupName, VecDeque<Run<'o>>> = BTreeMap::new();
        while let Some(Reverse((.., group))) = line.pop() {
            let Some((runs, mut run)) = wants.get_mut(group).and_then(|runs| runs.pop_front().map(|run| (runs, run)))
            else {
                continue;
            };
            let is_its =
                !is_guaranteed || ledger.shares.guarantees(group, ledger.of_group(group, Horizon::Later), run.charge);
            // A worker could as well be at another site.
            let others = offers.get(group).into_iter().flatten().filter(|offer| offer.charge == run.charge);
            let mut places = [run.offer].into_iter().chain(others.map(|offer| &offer.key));
            match places.find(|offer| is_its && ledger.admit_at(offer, run.charge, Horizon::Later).is_ok()) {
                Some(offer) => {
                    ledger.charge(offer, run.charge, Horizon::Later);
                    run.count -= 1;
                    if run.count > 0 {
                        runs.push_front(run);
                    }
                }
                None => passed_over.entry(group).or_default().push_back(run),
            }
            line.extend(place(&ledger, group, runs));
        }
        wants = passed_over;
    }
    groups.into_iter().map(|group| (group.clone(), ledger.of_group(group, Horizon::Later))).collect()
}

/// The workers that would be booted for this queue if there were no limit.
fn new_workers<'o>(mut queue: Vec<Request<'_>>, offers: &'o [Offer], empty: &Ledger) -> Vec<Run<'o>> {
    let (mut runs, mut left) = (Vec::new(), MOST_WORKERS);
    for lead in 0..queue.len() {
        let mut candidates = choice::candidates(&queue[lead], offers).unwrap_or_default();
        candidates.retain(|offer| empty.admit_at(&offer.key, offer.charge, Horizon::Later).is_ok());
        while queue[lead].count > 0 && left > 0 {
            let Some(load) = pack::least_waste(&candidates, &queue, lead) else { break };
            let served = choice::served(&queue, &load);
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
