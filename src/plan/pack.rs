//! How jobs fill a slot, and which flavor wastes least.

use std::cmp::Ordering;

use super::{Offer, Request, Toll};
use crate::model::{Ask, Resources, Usage};

/// A startd rounds each job's memory up to this many MiB (`MODIFY_REQUEST_EXPR_REQUESTMEMORY`),
/// unless only the exact amount still fits.
const MEMORY_STEP: u64 = 128;

fn rounded(shape: Resources) -> Resources {
    Resources { memory: shape.memory.div_ceil(MEMORY_STEP).saturating_mul(MEMORY_STEP), ..shape }
}

/// Takes room for as many as fit of `wanted` jobs, and returns how many that is.
pub fn take(free: &mut Resources, shape: Resources, wanted: u64) -> u64 {
    if !shape.fits_in(*free) {
        return 0;
    }
    let beside_last = (*free - shape).combine(rounded(shape), |free, each| free.checked_div(each).unwrap_or(u64::MAX));
    let count = beside_last.amounts().iter().fold(wanted, |count, (_, more)| count.min(more.saturating_add(1)));
    *free = *free - rounded(shape).times(count);
    count
}

/// One number for a size. A CPU is worth 2 GiB, the usual ratio in this field, and a GPU 16 CPUs.
pub fn weight(size: Resources) -> u128 {
    2048 * (u128::from(size.cpus) + 16 * u128::from(size.gpus)) + u128::from(size.memory)
}

pub fn cost(charge: Usage) -> u128 {
    weight(Resources { cpus: charge.cpus, memory: charge.memory, gpus: charge.gpus, disk: 0 })
}

/// The jobs that one new worker would run.
#[derive(Clone, Debug)]
pub struct Load<'o> {
    pub offer: &'o Offer,
    /// The request that it is booted for.
    pub lead: usize,
    /// Each is an index into the queue, and a count.
    pub jobs: Vec<(usize, u64)>,
    value: u128,
    toll: u128,
    /// Some job would have fitted, but does not match.
    has_refused: bool,
}

impl<'o> Load<'o> {
    /// Fills a worker with the request whose turn it is, and then with the largest jobs that fit.
    fn new(offer: &'o Offer, queue: &[Request<'_>], left: &[u64], lead: usize) -> Self {
        let mut free = if queue[lead].shape.fits_in(offer.room) { offer.room } else { offer.best_case() };
        let toll = toll(offer, &queue[lead]);
        let mut load = Self { offer, lead, jobs: Vec::new(), value: 0, toll, has_refused: false };
        for index in std::iter::once(lead).chain((0..queue.len()).filter(|&index| index != lead)) {
            let request = &queue[index];
            let would_fit = left[index] > 0 && request.is_for_jobs() && request.shape.fits_in(free);
            if would_fit && !request.may_boot(offer) {
                load.has_refused = true;
            } else if would_fit {
                let count = take(&mut free, request.shape, left[index]);
                load.jobs.extend((count > 0).then_some((index, count)));
                load.value += weight(request.shape) * u128::from(count);
            }
            if free.cpus == 0 {
                break;
            }
        }
        if let Some(ask) = queue[lead].ask {
            let met = ask.met_by(&offer.key, offer.charge).min(left[lead]);
            load.value = match *ask {
                Ask::Cpus { memory_per_cpu, .. } => {
                    weight(Resources { cpus: met, memory: met * memory_per_cpu, ..Resources::NONE })
                }
                Ask::Workers { .. } | Ask::Tasks { .. } => cost(offer.charge),
            };
        }
        load
    }

    fn cost(&self) -> u128 {
        cost(self.offer.charge) * self.toll
    }

    /// Better is more use for the cost. Of equals it is the larger worker, so that fewer are
    /// needed, unless there is no job to put on either.
    fn compare(&self, other: &Self) -> Ordering {
        let by_size = self.cost().cmp(&other.cost());
        let by_share = (self.value * other.cost()).cmp(&(other.value * self.cost()));
        by_share.then(if self.value == 0 { by_size.reverse() } else { by_size })
    }
}

fn toll(offer: &Offer, lead: &Request<'_>) -> u128 {
    Toll::with_transfer(offer.toll, lead.transfer_time(&offer.key.site))
}

/// The least waste among the offers that the scripts favour most.
pub fn best<'o>(mut offers: Vec<&'o Offer>, queue: &[Request<'_>], lead: usize) -> Option<Load<'o>> {
    if queue[lead].advice.is_some() {
        let most = offers.iter().map(|offer| queue[lead].advice_on(offer)).min()?;
        offers.retain(|offer| queue[lead].advice_on(offer) == most);
    }
    least_waste(&offers, queue, lead)
}

/// The next worker to boot for `queue[lead]`, among offers that can all hold it.
pub fn least_waste<'o>(offers: &[&'o Offer], queue: &[Request<'_>], lead: usize) -> Option<Load<'o>> {
    let left: Vec<u64> =
        queue.iter().map(|request| if request.no_boot.is_none() { request.count } else { 0 }).collect();
    let loads = distinct_loads(offers, queue, &left, lead);
    // Of equals, `max_by` returns the last, and the first offer is the one to prefer.
    let fullest = loads.iter().rev().max_by(|a, b| a.compare(b))?;

    if queue[lead].ask.is_some() {
        return Some(fullest.clone());
    }
    // The fullest worker may leave a remainder that makes one larger worker the better end.
    let jobs: u64 = left.iter().zip(queue).filter(|(_, request)| request.is_for_jobs()).map(|(left, _)| left).sum();
    let takes_all = |load: &&Load<'_>| load.jobs.iter().map(|(_, count)| count).sum::<u64>() == jobs;
    match loads.iter().filter(takes_all).min_by_key(|load| load.cost()) {
        Some(single) if single.cost() <= cost_to_finish(fullest, offers, queue, left) => Some(single.clone()),
        _ => Some(fullest.clone()),
    }
}

/// Once an offer has taken all that fits its size, later ones of that size and no less toll could do no better.
fn distinct_loads<'o>(offers: &[&'o Offer], queue: &[Request<'_>], left: &[u64], lead: usize) -> Vec<Load<'o>> {
    let (mut loads, mut settled) = (Vec::new(), Vec::<&Offer>::new());
    for &offer in offers {
        if !settled.iter().any(|other| {
            other.charge == offer.charge
                && other.room == offer.room
                && other.best_case() == offer.best_case()
                && toll(other, &queue[lead]) <= toll(offer, &queue[lead])
        }) {
            let load = Load::new(offer, queue, left, lead);
            settled.extend((!load.has_refused).then_some(offer));
            loads.push(load);
        }
    }
    loads
}

/// The cost of `first`, and of the fullest workers after it until no job is left.
fn cost_to_finish(first: &Load<'_>, offers: &[&Offer], queue: &[Request<'_>], mut left: Vec<u64>) -> u128 {
    let (mut load, mut total) = (first.clone(), 0);
    loop {
        total += load.cost();
        load.jobs.iter().for_each(|&(index, count)| left[index] -= count);
        let Some(lead) = (0..queue.len()).find(|&index| left[index] > 0 && queue[index].is_for_jobs()) else {
            return total;
        };
        let loads = distinct_loads(offers, queue, &left, lead).into_iter();
        match loads.filter(|load| !load.jobs.is_empty()).max_by(Load::compare) {
            Some(next) => load = next,
            None => return u128::MAX,
        }
    }
}
