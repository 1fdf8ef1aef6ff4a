//! Asks the policy scripts about what waits and about what could be taken back. Their answers only narrow and
//! order the choices that the planner has anyway. A function that fails has no say in that pass.

use std::sync::Arc;

use rhai::{Dynamic, Map};
use rustc_hash::FxHashMap;

use super::{Cost, Offer, Plan, Request, RoomWorker, Snapshot};
use crate::{
    model::{Ask, OfferKey, Timestamp, Usage},
    policy::{Hook, Policy},
};

/// A script's number, made comparable. The least goes first, so it is that of the highest number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Favour(i64);

impl Favour {
    pub const LAST: Self = Self(i64::MAX);

    fn new(number: f64) -> Self {
        let size = i64::from((number.abs() as f32).to_bits());
        Self(if number > 0.0 { -size } else { size })
    }
}

/// For each offer, its favour or the script that bars it.
pub type Advice = FxHashMap<OfferKey, Result<Favour, Arc<str>>>;

pub fn take(policy: &Policy, snapshot: &mut Snapshot<'_>, plan: &mut Plan, now: Timestamp) {
    let is_asked_about =
        |request: &&mut Request<'_>| request.count > 0 && (request.is_for_jobs() || request.ask.is_some());
    let mut waiting = Vec::from_iter(snapshot.requests.iter_mut().filter(is_asked_about));
    if policy.scripts.is_empty() || waiting.is_empty() {
        return;
    }
    let sum = |all: &[(Arc<str>, Vec<f64>)], index: usize| Favour::new(all.iter().map(|(_, each)| each[index]).sum());
    let (time, requests) = (time(now), Vec::from_iter(waiting.iter().map(|it| request(it, now))));

    let orders = ask(policy, Hook::ORDER, requests.iter().map(|it| vec![it.clone(), time.clone()]), plan);
    let offers = Vec::from_iter(
        waiting
            .iter()
            .map(|request| snapshot.offers.get(policy.groups[&request.group].home()).map_or(&[][..], Vec::as_slice)),
    );
    let [allowed, scores] = [Hook::ALLOW, Hook::SCORE].map(|hook| {
        let pairs = requests.iter().zip(&offers).flat_map(|(it, offers)| offers.iter().map(move |offer| (it, offer)));
        ask(policy, hook, pairs.map(|(it, one)| vec![it.clone(), offer(policy, one), time.clone()]), plan)
    });
    let mut pairs = 0..;
    for (index, (request, offers)) in waiting.iter_mut().zip(&offers).enumerate() {
        request.favour = sum(&orders, index);
        // A reservation has been promised its workers.
        let may_bar = request.run_up().is_none();
        let advise = |(offer, pair): (&Offer, usize)| {
            let barring = allowed.iter().find(|(_, answers)| may_bar && answers[pair] == 0.0);
            (offer.key.clone(), barring.map_or(Ok(sum(&scores, pair)), |(name, _)| Err(name.clone())))
        };
        let advice = || Arc::new(offers.iter().zip(&mut pairs).map(advise).collect());
        request.advice = (allowed.len() + scores.len() > 0).then(advice);
    }

    let mut workers = Vec::from_iter(snapshot.rooms.iter_mut().filter_map(|room| room.worker.as_mut()));
    let victims = ask(policy, Hook::VICTIM, workers.iter().map(|it| vec![worker(policy, it), time.clone()]), plan);
    workers.iter_mut().enumerate().for_each(|(index, worker)| worker.favour = sum(&victims, index));
}

/// The name and the answers of each script that has this function and does not fail.
fn ask(
    policy: &Policy,
    hook: Hook,
    calls: impl Iterator<Item = Vec<Dynamic>> + Clone,
    plan: &mut Plan,
) -> Vec<(Arc<str>, Vec<f64>)> {
    let mut all = Vec::new();
    for script in policy.scripts.iter().filter(|script| script.has(hook)) {
        match script.ask(hook, calls.clone()) {
            Ok(answers) => all.push((script.name.as_str().into(), answers)),
            Err(failure) => _ = plan.script_failures.insert(failure),
        }
    }
    all
}

fn map<const N: usize>(fields: [(&str, Dynamic); N]) -> Map {
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// A float, as Rhai would make 7 / 2 of whole numbers 3.
fn number(count: u64) -> Dynamic {
    (count as f64).into()
}

fn gibibytes(mebibytes: u64) -> Dynamic {
    (mebibytes as f64 / 1024.0).into()
}

fn time(now: Timestamp) -> Dynamic {
    let (seconds, day) = ((now - Timestamp(0)).as_secs(), 24 * 3600);
    // 1970 began on a Thursday.
    map([("hour", ((seconds % day) as f64 / 3600.0).into()), ("weekday", number((seconds / day + 3) % 7 + 1))]).into()
}

fn request(request: &Request<'_>, now: Timestamp) -> Dynamic {
    let (kind, size) = match (request.ask, &request.terms) {
        (Some(&Ask::Cpus { memory_per_cpu, .. }), _) => ("request", (1, memory_per_cpu, 0)),
        (Some(&Ask::Tasks { shape, .. }), _) => ("tasks", (shape.cpus, shape.memory, shape.gpus)),
        (Some(ask), Some(terms)) => {
            let Usage { cpus, memory, gpus, .. } = terms.size;
            ("request", (cpus / ask.units(), memory / ask.units(), gpus / ask.units()))
        }
        _ => ("jobs", (request.shape.cpus, request.shape.memory, request.shape.gpus)),
    };
    map([
        ("group", (*request.group).into()),
        ("kind", kind.into()),
        ("count", number(request.count)),
        ("cpus", number(size.0)),
        ("memory_gib", gibibytes(size.1)),
        ("gpus", number(size.2)),
        ("priority", (request.priority as f64).into()),
        ("waited_hours", ((now - request.age.0).as_secs_f64() / 3600.0).into()),
    ])
    .into()
}

fn flavor(policy: &Policy, OfferKey { group, site, flavor }: &OfferKey, charge: Usage) -> Map {
    let price = policy.sites.get(site).and_then(|site| site.prices.get(flavor));
    map([
        ("group", (**group).into()),
        ("site", (**site).into()),
        ("flavor", (**flavor).into()),
        ("cpus", number(charge.cpus)),
        ("memory_gib", gibibytes(charge.memory)),
        ("gpus", number(charge.gpus)),
        ("price", price.copied().unwrap_or(0.0).into()),
    ])
}

fn offer(policy: &Policy, offer: &Offer) -> Dynamic {
    flavor(policy, &offer.key, offer.charge).into()
}

fn worker(policy: &Policy, worker: &RoomWorker) -> Dynamic {
    let lost = if let Cost::Work { lost, .. } = worker.cost { lost } else { 0 };
    let mut fields = flavor(policy, &worker.offer, worker.charge);
    fields.insert("lost_core_hours".into(), (lost as f64 / 3600.0).into());
    fields.into()
}
