//! Remembers HTCondor's verdict on each class for each kind of slot, and asks for what is missing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Reading, poll::Poll};
use crate::{model::*, plan::Matches};

/// Requirements may depend on the time, and a machine's `START` on anything.
const VERDICT_LIFE: Duration = minutes(2);
/// Each kind takes one run of a tool. A bound keeps new jobs from waiting behind a long list.
const KINDS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Matcher {
    pub poll: Poll,
    verdicts: BTreeMap<ClassId, Matches>,
    /// When each kind was last judged against all of its classes.
    judged: BTreeMap<KindId, Timestamp>,
}

/// A kind of slot that jobs may land on.
struct Place {
    kind: KindId,
    slot: SlotKind,
}

impl Place {
    fn is_open_to(&self, runs_on: &[GroupName], shape: Resources) -> bool {
        match &self.slot {
            SlotKind::Worker { offer, size, .. } => runs_on.contains(&offer.group) && shape.fits_in(*size),
            SlotKind::Machine(_) => true,
        }
    }
}

impl Matcher {
    pub fn verdicts(&self, class: ClassId) -> &Matches {
        static NONE: Matches = Matches::new();
        self.verdicts.get(&class).unwrap_or(&NONE)
    }
}

impl Broker {
    pub(super) fn ask_htcondor(&mut self) {
        if self.matcher.poll.is_under_way() {
            return;
        }
        let machines: BTreeMap<_, _> = self.pool.machines.iter().map(|(name, machine)| (machine.kind, name)).collect();
        let offers =
            self.forecasts.offers.values().map(|forecast| Place { kind: forecast.kind, slot: forecast.slot.clone() });
        let places = offers
            .chain(machines.into_iter().map(|(kind, name)| Place { kind, slot: SlotKind::Machine(name.clone()) }));
        let admitted = self.pool.schedds.iter().flat_map(|(name, schedd)| {
            schedd.queue.classes.iter().filter_map(|class| Some((class, self.admit(name, class).ok()?)))
        });
        let classes: Vec<_> = admitted.collect();

        let (mut missing, mut expired) = (Vec::new(), Vec::new());
        for place in places {
            let is_expired = self.matcher.judged.get(&place.kind).is_some_and(|&at| self.now - at > VERDICT_LIFE);
            let open = classes
                .iter()
                .filter(|(_, (group, shape))| place.is_open_to(&self.policy.groups[group].runs_on, *shape));
            let due =
                open.filter(|(class, _)| is_expired || !self.matcher.verdicts(class.id).contains_key(&place.kind));
            let classes: Vec<_> = due.map(|(class, _)| (class.id, class.ad.clone())).collect();
            if !classes.is_empty() {
                let question = Question { kind: place.kind, slot: place.slot, classes };
                if is_expired { &mut expired } else { &mut missing }.push((question, is_expired));
            }
        }
        let waiting: BTreeSet<_> = classes.iter().map(|(class, _)| class.id).collect();
        let (matcher, now) = (&mut self.matcher, self.now);
        matcher.verdicts.retain(|class, _| waiting.contains(class));
        let outdated: BTreeSet<_> =
            matcher.judged.extract_if(.., |_, at| now - *at > 5 * VERDICT_LIFE).map(|(kind, _)| kind).collect();
        if !outdated.is_empty() {
            matcher.verdicts.values_mut().for_each(|verdicts| verdicts.retain(|kind, _| !outdated.contains(kind)));
        }

        let due: Vec<_> = missing.into_iter().chain(expired).take(KINDS_AT_ONCE).collect();
        if !due.is_empty() && matcher.poll.start_after(Duration::ZERO, now) {
            for (question, is_whole) in &due {
                let judged = matcher.judged.entry(question.kind).or_insert(now);
                *judged = if *is_whole { now } else { *judged };
            }
            self.effects.actions.push(Action::Evaluate(due.into_iter().map(|(question, _)| question).collect()));
        }
    }

    pub(super) fn on_answers(&mut self, reading: Reading<Vec<Answer>>) {
        let matcher = &mut self.matcher;
        let Some((answers, _)) =
            matcher.poll.finish("evaluating Requirements", reading, self.now, &mut self.effects.notes)
        else {
            return;
        };
        for Answer { kind, matches } in answers {
            for (class, verdict) in matches {
                matcher.verdicts.entry(class).or_default().insert(kind, verdict);
            }
        }
    }
}
