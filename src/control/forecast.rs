//! What a new worker of each offer will be: guessed from its flavor, then learnt from real ads.

use std::{collections::BTreeMap, time::Duration};

use super::{Action, Broker, Reading, poll::Poll};
use crate::{
    model::*,
    policy::{Identity, Policy, Recipe},
};

/// Site attributes can change under a running worker.
const RELEARN_AFTER: Duration = minutes(10);

#[derive(Debug, Default)]
pub struct Forecasts {
    pub offers: BTreeMap<OfferKey, Forecast>,
    pub templates: Templates,
    learnt_at: BTreeMap<OfferKey, Timestamp>,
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
    fn new(key: &OfferKey, recipe: RecipeId, size: Resources, is_exact: bool, templates: &Templates) -> Self {
        // Groups with the same recipe have the same workers. A group's older ones are the next best.
        let related = templates.iter().filter(|(other, template)| {
            other.site == key.site && (other.group == key.group || template.recipe == recipe)
        });
        let closest = related.max_by_key(|(other, template)| {
            (template.recipe == recipe, other.flavor == key.flavor, other.group == key.group)
        });
        let is_current = closest.is_some_and(|(_, template)| template.recipe == recipe);
        let same_flavor = closest.filter(|(other, template)| other.flavor == key.flavor && template.size == size);
        // The kernel keeps some memory, and the image takes some disk.
        let guess =
            if is_exact { size } else { Resources { memory: size.memory / 16 * 15, disk: size.disk / 4 * 3, ..size } };
        let room = same_flavor.map_or(guess, |(_, template)| template.usable);
        let is_measured = is_current && same_flavor.is_some();
        let best_case = if is_measured { room } else { room.combine(size, u64::max) };

        let seen = closest.map(|(_, template)| template.ad.clone());
        let sizes = format!("{best_case:?}");
        let kind = KindId(fingerprint::<&str>([
            &*key.group,
            &key.site,
            &key.flavor,
            &recipe,
            &*sizes,
            seen.as_deref().unwrap_or(""),
        ]));
        Self {
            slot: SlotKind::Worker { offer: key.clone(), recipe: recipe.clone(), size: best_case, seen },
            unmeasured: (best_case != room).then_some(best_case),
            is_seen: is_measured || (is_current && size.gpus == 0),
            recipe,
            size,
            room,
            kind,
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

    pub fn of_group<'f>(&'f self, group: &'f GroupName) -> impl Iterator<Item = &'f Forecast> {
        let first = OfferKey { group: group.clone(), site: "".into(), flavor: "".into() };
        self.offers.range(first..).take_while(move |(key, _)| key.group == *group).map(|(_, forecast)| forecast)
    }

    pub fn set_catalog(&mut self, policy: &Policy, identity: &Identity, site: &SiteName, catalog: &Catalog) {
        let (before, others) = std::mem::take(&mut self.offers).into_iter().partition(|(key, _)| key.site == *site);
        let mut before: BTreeMap<_, Forecast> = before;
        self.offers = others;
        for (group, _) in policy.resource_groups() {
            let recipe = Recipe::new(policy, identity, site, group);
            let id = recipe.id(catalog);
            for (flavor, &size) in &catalog.flavors {
                let key = OfferKey { group: group.clone(), site: site.clone(), flavor: flavor.clone() };
                let forecast =
                    before.remove(&key).filter(|old| old.recipe == id && old.size == size).unwrap_or_else(|| {
                        self.learnt_at.remove(&key);
                        Forecast::new(&key, id.clone(), size, recipe.server.is_none(), &self.templates)
                    });
                self.offers.insert(key, forecast);
            }
        }
    }

    fn learn(&mut self, learnt: OfferKey, template: Template) {
        let recipe = template.recipe.clone();
        self.templates.insert(learnt.clone(), template);
        for (key, old) in self.offers.iter_mut().filter(|(key, _)| key.site == learnt.site) {
            // An offer with a template of its own keeps it, and its verdicts with it.
            let has_own = self.templates.get(key).is_some_and(|own| own.recipe == old.recipe);
            if *key == learnt || (!has_own && (key.group == learnt.group || old.recipe == recipe)) {
                *old = Forecast::new(key, old.recipe.clone(), old.size, old.is_exact, &self.templates);
            }
        }
    }
}

impl Broker {
    pub(super) fn learn_templates(&mut self) {
        let (forecasts, now) = (&mut self.forecasts, self.now);
        let teacher = self.fleet.workers.values().find(|worker| {
            let Worker { offer, recipe, phase, .. } = &worker.record;
            *phase == Phase::Ready
                && worker.slot.as_ref().is_some_and(|slot| slot.ready && !slot.draining)
                && forecasts.learnt_at.get(offer).is_none_or(|&at| now - at > RELEARN_AFTER)
                && forecasts.offers.get(offer).is_some_and(|forecast| forecast.recipe == *recipe)
        });
        if let Some(worker) = teacher.filter(|_| forecasts.learn_poll.start_after(Duration::ZERO, now)) {
            self.effects.actions.push(Action::Learn(worker.record.name.clone()));
        }
        let is_blind = self.waiting.iter().any(|waiting| {
            matches!(waiting.reason, Reason::Requirements { worker_seen: false } | Reason::TooLarge { .. })
        });
        if is_blind && forecasts.store_poll.start_after(seconds(10), now) {
            self.effects.actions.push(Action::ReadTemplates);
        }
    }

    pub(super) fn on_learnt(&mut self, name: &WorkerName, reading: Reading<(Resources, AdText)>) {
        let reading =
            self.forecasts.learn_poll.finish("reading a worker's ad", reading, self.now, &mut self.effects.notes);
        let (Some(((usable, ad), _)), Some(worker)) = (reading, self.fleet.workers.get(name)) else { return };
        let Worker { offer, recipe, size, .. } = worker.record.clone();
        let template = Template { recipe, size, usable, ad };
        self.effects.writes.push(Write::Template(offer.clone(), template.clone()));
        self.forecasts.learnt_at.insert(offer.clone(), self.now);
        self.forecasts.learn(offer, template);
    }

    pub(super) fn on_templates(&mut self, reading: Reading<Templates>) {
        let forecasts = &mut self.forecasts;
        let Some((stored, _)) = forecasts.store_poll.finish("the store", reading, self.now, &mut self.effects.notes)
        else {
            return;
        };
        for (key, template) in stored {
            let is_current = forecasts.offers.get(&key).is_some_and(|forecast| forecast.recipe == template.recipe);
            if is_current && forecasts.templates.get(&key).is_none_or(|known| known.recipe != template.recipe) {
                forecasts.learn(key, template);
            }
        }
    }
}
