//! Which offers could serve a request.

use super::{GateId, Offer, Request, pack::Load};
use crate::model::{Ask, Dimension, Reason, Resources};

/// What one new worker takes off each request, by its index in the queue. Whatever it is booted for,
/// it also serves a floor, as a canary, and one filed request.
pub fn served(queue: &[Request<'_>], load: &Load<'_>) -> Vec<(usize, u64)> {
    let (offer, charge) = (&load.offer.key, load.offer.charge);
    let others = queue
        .iter()
        .enumerate()
        .filter(|(_, request)| !request.is_for_jobs() && request.count > 0 && request.may_boot(load.offer));
    let filed = others
        .clone()
        .filter(|(_, request)| request.ask.is_some())
        .min_by_key(|(index, request)| (*index != load.lead, request.place()));
    let others = others.filter(|(_, request)| request.ask.is_none()).chain(filed);
    load.jobs
        .iter()
        .copied()
        .chain(others.map(|(index, request)| (index, request.count.min(request.met_by(offer, charge)))))
        .collect()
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
    let largest = offers.iter().map(|offer| offer.charge.memory).max().unwrap_or(0);
    match request.ask {
        _ if !fitting.is_empty() => Ok(fitting),
        Some(&Ask::Cpus { memory_per_cpu: needs, .. }) if needs > largest => {
            Err(Reason::TooLarge { dimension: Dimension::Memory, needs, largest })
        }
        Some(_) => Err(Reason::NoFlavor),
        None => Err(Reason::Requirements { worker_seen }),
    }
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
