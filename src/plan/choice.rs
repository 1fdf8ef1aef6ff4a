//! Which offers could serve a request.

use super::{GateId, Offer, Request, pack::Load};
use crate::model::{Dimension, Reason, Resources};

/// What one new worker takes off each request, by its index in the queue. A worker that is booted
/// for jobs also serves a floor, or as a canary.
pub fn served(queue: &[Request<'_>], load: &Load<'_>) -> Vec<(usize, u64)> {
    let for_workers =
        queue.iter().enumerate().filter(|(_, request)| !request.is_for_jobs() && request.may_boot(load.offer));
    load.jobs.iter().copied().chain(for_workers.map(|(index, request)| (index, request.count.min(1)))).collect()
}

pub fn gates_for<'o>(request: &Request<'_>, offer: &'o Offer) -> impl Iterator<Item = GateId> + use<'o> {
    let finding_out = offer.unmeasured.filter(|_| !request.shape.fits_in(offer.room));
    offer.gates.iter().copied().chain(finding_out.map(|(_, gate)| gate))
}

/// The offers that would run the request. One that only might, once measured, is a last resort.
pub fn candidates<'o>(request: &Request<'_>, offers: &'o [Offer]) -> Result<Vec<&'o Offer>, Reason> {
    if let Some(reason) = &request.no_boot {
        return Err(reason.clone());
    }
    if offers.is_empty() {
        return Err(Reason::NoSite);
    }
    let mut fitting = large_enough(request.shape, offers)?;
    let worker_seen = fitting.iter().all(|offer| offer.seen);
    fitting.retain(|offer| request.may_boot(offer));
    if fitting.iter().any(|offer| request.shape.fits_in(offer.room)) {
        fitting.retain(|offer| request.shape.fits_in(offer.room));
    }
    if fitting.is_empty() { Err(Reason::Requirements { worker_seen }) } else { Ok(fitting) }
}

fn large_enough(shape: Resources, offers: &[Offer]) -> Result<Vec<&Offer>, Reason> {
    let mut fitting: Vec<_> = offers.iter().collect();
    for dimension in [Dimension::Gpus, Dimension::Cpus, Dimension::Memory, Dimension::Disk] {
        let (needs, has) = (shape.get(dimension), |offer: &Offer| offer.best_case().get(dimension));
        let largest = fitting.iter().map(|offer| has(offer)).max().unwrap_or(0);
        if needs > largest {
            return Err(Reason::TooLarge { dimension, needs, largest });
        }
        fitting.retain(|offer| has(offer) >= needs);
    }
    Ok(fitting)
}
