//! What a new worker of each offer will be: guessed from its flavor, then learnt from real ads.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Reading, poll::Poll};
use crate::{
    model::*,
    plan::{Offer, Toll},
    policy::{Identity, Policy, Recipe},
};

/// Site attributes can change under a running worker.
const RELEARN_AFTER: Duration = minutes(10);
/// One worker that came up without its GPUs must not rule its flavor out for good.
const TRUST_SIZE_FOR: Duration = DAY;

#[derive(Clone, Debug, Default)]
pub struct Forecasts {
    pub offers: BTreeMap<OfferKey, Forecast>,
    pub templates: Templates,
    learn_poll: Poll,
    store_poll: Poll,
}

#[derive(Clone, Debug)]
pub struct Forecast {
    pub recipe: RecipeId,
    /// The flavor's size.
    pub size: Resources,
    pub room: Resources,
    /// While no worker of this flavor and recipe has been seen, the most that one could have.
    pub unmeasured: Option<Resources>,
    pub is_seen: bool,
    pub kind: KindId,
    pub slot: SlotKind,
    /// A local worker has exactly its flavor's size.
    is_exact: bool,
}

impl Forecast {
    /// With no gate.
    pub fn offer(&self, key: &OfferKey) -> Offer {
        let (charge, gates) = (Usage::of_worker(self.size), Vec::new());
        Offer {
            key: key.clone(),
            kind: self.kind,
            charge,
            room: self.room,
            unmeasured: None,
            seen: self.is_seen,
            toll: Toll::default(),
            gates,
        }
    }

    fn new(
        key: &OfferKey,
        recipe: RecipeId,
        size: Resources,
        is_exact: bool,
        templates: &Templates,
        now: Timestamp,
    ) -> Self {
        // Groups with the same recipe have the same workers. A group's older ones are the next best.
        let related = templates.iter().filter(|(other, template)| {
            other.site == key.site && (other.group == key.group || template.recipe == recipe)
        });
        let closest = related
            .max_by_key(|(other, template)| (template.recipe == recipe, other.flavor == key.flavor, template.learnt));
        let is_current = closest.is_some_and(|(_, template)| template.recipe == recipe);
        let same_flavor = closest.filter(|(other, template)| other.flavor == key.flavor && template.size == size);
        // The kernel keeps some memory, and the image takes some disk.
        let guess =
            if is_exact { size } else { Resources { memory: size.memory / 16 * 15, disk: size.disk / 4 * 3, ..size } };
        let room = same_flavor.map_or(guess, |(_, template)| template.usable);
        let is_measured = is_current && same_flavor.is_some_and(|(_, template)| now - template.learnt < TRUST_SIZE_FOR);
        let best_case = if is_measured { room } else { room.combine(size, u64::max) };

        let seen = closest.map(|(_, template)| template.ad.clone());
        let sizes = format!("{best_case:?}");
        let parts = [&*key.group, &key.site, &key.flavor, &recipe, &sizes, seen.as_deref().unwrap_or("")];
        Self {
            kind: KindId(fingerprint(parts)),
            slot: SlotKind::Worker { offer: key.clone(), recipe: recipe.clone(), size: best_case, seen },
            unmeasured: (best_case != room).then_some(best_case),
            is_seen: is_current && (size.gpus == 0 || same_flavor.is_some()),
            recipe,
            size,
            room,
            is_exact,
        }
    }
}

impl Forecasts {
    pub fn new(templates: Templates) -> Self {
        Self { templates, ..Self::default() }
    }

    pub fn expected_room(&self, offer: &OfferKey) -> Option<Resources> {
        self.offers.get(offer).map(|forecast| forecast.room)
    }

    pub fn of_group<'f>(&'f self, group: &'f GroupName) -> impl Iterator<Item = (&'f OfferKey, &'f Forecast)> {
        let first = OfferKey { group: group.clone(), site: "".into(), flavor: "".into() };
        self.offers.range(first..).take_while(move |(key, _)| key.group == *group)
    }

    pub fn set_catalog(
        &mut self,
        policy: &Policy,
        identity: &Identity,
        site: &SiteName,
        catalog: &Catalog,
        now: Timestamp,
    ) {
        self.offers.retain(|key, _| key.site != *site);
        for group in policy.groups_at(site) {
            let recipe = Recipe::new(policy, identity, site, group);
            let id = recipe.id(catalog);
            for (flavor, &size) in &catalog.flavors {
                let key = OfferKey { group: group.clone(), site: site.clone(), flavor: flavor.clone() };
                let forecast = Forecast::new(&key, id.clone(), size, recipe.server.is_none(), &self.templates, now);
                self.offers.insert(key, forecast);
            }
        }
    }

    /// How old the offer's own template is, if it has one of this recipe.
    fn template_age(&self, offer: &OfferKey, recipe: &RecipeId, now: Timestamp) -> Option<Duration> {
        self.templates.get(offer).filter(|template| template.recipe == *recipe).map(|template| now - template.learnt)
    }

    /// Learns from those that another process has stored.
    pub fn take_in(&mut self, stored: Templates, now: Timestamp) {
        for (key, template) in stored {
            let is_current = self.offers.get(&key).is_some_and(|forecast| forecast.recipe == template.recipe);
            if is_current && self.templates.get(&key).is_none_or(|known| known.learnt < template.learnt) {
                self.learn(key, template, now);
            }
        }
    }

    fn learn(&mut self, learnt: OfferKey, template: Template, now: Timestamp) {
        let recipe = template.recipe.clone();
        self.templates.insert(learnt.clone(), template);
        for (key, old) in self.offers.iter_mut().filter(|(key, _)| key.site == learnt.site) {
            // Each change of a forecast costs new verdicts, so the others change only to gain something.
            let gains = !old.is_seen || (key.flavor == learnt.flavor && old.unmeasured.is_some());
            if *key == learnt || (gains && (key.group == learnt.group || old.recipe == recipe)) {
                *old = Forecast::new(key, old.recipe.clone(), old.size, old.is_exact, &self.templates, now);
            }
        }
    }
}

impl Broker {
    /// Workers that could stand for their offer, where its template is missing or older than `age`.
    fn teachers(&self, age: Duration) -> impl Iterator<Item = &Worker> {
        let can_teach = self.fleet.workers.values().filter(move |worker| {
            let Worker { offer, recipe, phase, size, .. } = &worker.record;
            *phase == Phase::Ready
                && worker.slot.as_ref().is_some_and(|slot| slot.ready && slot.drain.is_none())
                && self.forecasts.template_age(offer, recipe, self.now).is_none_or(|known| known > age)
                && self.forecasts.offers.get(offer).is_some_and(|now| now.recipe == *recipe && now.size == *size)
        });
        can_teach.map(|worker| &worker.record)
    }

    pub(super) fn offers_being_learnt(&self) -> BTreeSet<&OfferKey> {
        let is_failing = self.forecasts.learn_poll.is_failing(self.now);
        self.teachers(TRUST_SIZE_FOR).filter(|_| !is_failing).map(|worker| &worker.offer).collect()
    }

    pub(super) fn learn_templates(&mut self) {
        let teacher =
            self.teachers(TRUST_SIZE_FOR).chain(self.teachers(RELEARN_AFTER)).next().map(|worker| worker.name.clone());
        if let Some(name) = teacher.filter(|_| self.forecasts.learn_poll.start_after(Duration::ZERO, self.now)) {
            self.effects.actions.push(Action::Learn(name));
        }
        let fits_none =
            |waiting: &Waiting| matches!(waiting.reason, Reason::Requirements { .. } | Reason::TooLarge { .. });
        if self.waiting.iter().any(fits_none) && self.forecasts.store_poll.start_after(seconds(10), self.now) {
            self.effects.actions.push(Action::ReadTemplates);
        }
    }

    pub(super) fn on_learnt(&mut self, name: &WorkerName, reading: Reading<(Resources, AdText)>) {
        let reading =
            self.forecasts.learn_poll.finish("reading a worker's ad", reading, self.now, &mut self.effects.notes);
        let (Some(((usable, ad), _)), Some(worker)) = (reading, self.fleet.workers.get(name)) else { return };
        let Worker { offer, recipe, size, .. } = worker.record.clone();
        let template = Template { recipe, size, usable, ad, learnt: self.now };
        self.effects.writes.push(Write::Template(offer.clone(), template.clone()));
        self.forecasts.learn(offer, template, self.now);
    }

    pub(super) fn on_templates(&mut self, reading: Reading<Templates>) {
        let reading = self.forecasts.store_poll.finish("the store", reading, self.now, &mut self.effects.notes);
        reading.into_iter().for_each(|(stored, _)| self.forecasts.take_in(stored, self.now));
    }
}
