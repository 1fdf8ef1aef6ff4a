//! Which offers could serve a request.

use std::rc::Rc;

use super::{GateId, Offer, Request, pack::Load};
use crate::model::{Ask, Dimension, GroupName, Reason, Resources};

/// A group's requests, the largest first as workers are filled, each with the offers that could serve it.
#[derive(Clone)]
pub struct Queue<'o, 'a> {
    pub home: &'o GroupName,
    pub requests: Vec<Request<'a>>,
    pub offers: &'o [Offer],
    /// Indices into `offers`.
    candidates: Rc<[Result<Vec<usize>, Reason>]>,
}

impl<'o, 'a> Queue<'o, 'a> {
    pub fn new(home: &'o GroupName, requests: Vec<Request<'a>>, offers: &'o [Offer]) -> Self {
        let candidates = requests.iter().map(|request| candidates(request, offers)).collect();
        Self { home, requests, offers, candidates }
    }

    /// Each with its index.
    pub fn candidates(&self, request: usize) -> impl Iterator<Item = (usize, &'o Offer)> + use<'_, 'o> {
        let offers = self.offers;
        self.candidates[request].iter().flatten().map(move |&index| (index, &offers[index]))
    }

    /// Why it has no candidate.
    pub fn refusal(&self, request: usize) -> Option<&Reason> {
        self.candidates[request].as_ref().err()
    }
}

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
fn candidates(request: &Request<'_>, offers: &[Offer]) -> Result<Vec<usize>, Reason> {
    if let Some(reason) = &request.no_boot {
        return Err(reason.clone());
    }
    if offers.is_empty() {
        return Err(Reason::NoSite);
    }
    let shape = request.shape;
    let large_enough = || (0..offers.len()).filter(|&index| shape.fits_in(offers[index].best_case()));
    let mut fitting: Vec<_> = large_enough().filter(|&index| request.may_boot(&offers[index])).collect();
    if fitting.iter().any(|&index| shape.fits_in(offers[index].room)) {
        fitting.retain(|&index| shape.fits_in(offers[index].room));
    }
    if !fitting.is_empty() {
        return Ok(fitting);
    }
    let barred = large_enough().map(|index| &offers[index]).filter(|offer| request.could_run_on(offer));
    if let Some(script) = barred.filter_map(|offer| request.advice_on(offer).err()).next() {
        return Err(Reason::Script { name: script.into() });
    }
    check_size(shape, offers)?;
    let largest = offers.iter().map(|offer| offer.charge.memory).max().unwrap_or(0);
    Err(match request.ask {
        Some(&Ask::Cpus { memory_per_cpu: needs, .. }) if needs > largest => {
            Reason::TooLarge { dimension: Dimension::Memory, needs, largest }
        }
        Some(_) => Reason::NoFlavor,
        None => Reason::Requirements { worker_seen: large_enough().all(|index| offers[index].seen) },
    })
}

fn check_size(shape: Resources, offers: &[Offer]) -> Result<(), Reason> {
    let mut fitting: Vec<_> = offers.iter().collect();
    for dimension in [Dimension::Gpus, Dimension::Cpus, Dimension::Memory, Dimension::Disk] {
        let (needs, has) = (shape.get(dimension), |offer: &Offer| offer.best_case().get(dimension));
        let largest = fitting.iter().map(|offer| has(offer)).max().unwrap_or(0);
        if needs > largest {
            return Err(Reason::TooLarge { dimension, needs, largest });
        }
        fitting.retain(|offer| has(offer) >= needs);
    }
    Ok(())
}
