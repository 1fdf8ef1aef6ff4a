//! Clears jobs that name data for sites: all of a class for those near its data, and as many as the plan has placed
//! for a site that is further off or has space for their output. The jobs' own ads are the only record.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Broker, Reading, datasets::NEAR, poll::Poll, pool_view::Schedd};
use crate::{
    model::*,
    plan::{Reach, RequestId},
};

/// A cleared producer that has had no place for this long gives its space back.
const PLACELESS: Duration = minutes(1);

#[derive(Clone, Debug, Default)]
pub struct Clearing {
    poll: Poll,
    /// In MiB: as last read, and what has been cleared since.
    pub booked: BTreeMap<SiteName, u64>,
    /// Set from a call until a reading of the queue shows what became of it, with the time of its answer.
    unseen: Option<Option<Timestamp>>,
    placeless_since: BTreeMap<ClassId, Timestamp>,
}

impl Clearing {
    pub fn observe(&mut self, producers: &Producers, began: Timestamp) {
        if self.unseen.is_none_or(|answered| answered.is_some_and(|answered| answered <= began)) {
            (self.unseen, self.booked) = (None, producers.booked.clone());
        }
    }
}

/// What the planner is told of a class's data.
pub struct Placing {
    pub reach: Reach,
    pub output: u64,
}

impl Broker {
    /// `None` if its jobs may run anywhere.
    pub(super) fn placing(
        &self,
        schedd: &Schedd,
        class: &JobClass,
        home: &GroupName,
    ) -> Result<Option<Placing>, Reason> {
        let Some(JobData { needs, cleared }) = &class.data else { return Ok(None) };
        let needs = needs.as_ref().map_err(|error| Reason::BadData { error: error.clone() })?;
        let (output, is_cleared) = (self.output_of(needs), !cleared.is_empty());
        let cleared = cleared.iter().map(|site| (site.clone(), Duration::ZERO));
        if output > 0 && is_cleared {
            return Ok(Some(Placing { reach: cleared.collect(), output: 0 }));
        }
        let (shape, verdicts) = (class.shape.unwrap_or_default(), self.matcher.verdicts(class.id));
        let suits = |_: &OfferKey, it: &super::forecast::Forecast| {
            shape.fits_in(it.unmeasured.unwrap_or(it.room)) && verdicts.get(&it.kind) != Some(&false)
        };
        let mut reach = self.reach(needs, home, suits, self.now - self.waiting_since(schedd, class))?;
        if let Some(doubt) = (output > 0).then(|| self.doubt_about_space(reach.keys())).flatten() {
            return Err(doubt);
        }
        reach.extend(cleared.filter(|_| needs.locality == Locality::Prefer));
        Ok(Some(Placing { reach, output }))
    }

    pub(super) fn clear_jobs(&mut self) {
        if !self.pool.classes().any(|class| class.data.is_some()) && !self.policy.has_storage() {
            return;
        }
        for name in self.schedds() {
            let placeless_since = self.placeless_producers(&self.pool.schedds[&name]);
            let schedd = &self.pool.schedds[&name];
            let (mut clearances, mut booked) = (Vec::new(), schedd.clearing.booked.clone());
            clearances.extend(schedd.queue.producers.has_held.then_some(Clearance::RevokeHeld));
            for class in schedd.queue.classes.iter().filter(|class| class.data.is_some()) {
                let is_overdue = placeless_since.get(&class.id).is_some_and(|&since| self.now - since > PLACELESS);
                let (output, changes) = self.changes_for(&name, class, is_overdue).unwrap_or_default();
                for (count, sites) in changes {
                    for site in sites.iter().filter(|_| output > 0) {
                        *booked.entry(site.clone()).or_default() += output * count.unwrap_or(0);
                    }
                    clearances.push(Clearance::Class {
                        ad: class.ad.clone(),
                        first_job: class.first_job.clone(),
                        count,
                        sites,
                    });
                }
            }
            let is_due = !clearances.is_empty() && schedd.clearing.unseen.is_none() && schedd.poll.is_fresh(self.now);
            let Some(Schedd { clearing, .. }) = self.pool.schedds.get_mut(&name) else { continue };
            clearing.placeless_since = placeless_since;
            if is_due && clearing.poll.start_after(Duration::ZERO, self.now) {
                (clearing.unseen, clearing.booked) = (Some(None), booked);
                self.effects.actions.push(Action::Clear(name, clearances));
            }
        }
    }

    /// How many of a class's idle jobs have no place, and none on its way.
    fn placeless(&self, class: &JobClass) -> u64 {
        let outcomes = self.plan.outcomes.get(&RequestId::Class(class.id)).into_iter().flatten();
        let placed = outcomes.filter(|(_, reason)| reason.is_granted() || reason.is_passing());
        class.idle.saturating_sub(placed.map(|(count, _)| count).sum())
    }

    fn placeless_producers(&self, schedd: &Schedd) -> BTreeMap<ClassId, Timestamp> {
        let is_booked =
            |data: &JobData| !data.cleared.is_empty() && data.needs.as_ref().is_ok_and(|it| self.output_of(it) > 0);
        let booked = schedd.queue.classes.iter().filter(|class| class.data.as_ref().is_some_and(is_booked));
        let since = |class: &JobClass| schedd.clearing.placeless_since.get(&class.id).copied().unwrap_or(self.now);
        booked.filter(|class| self.placeless(class) > 0).map(|class| (class.id, since(class))).collect()
    }

    /// The space that each job books by them, and for how many jobs, or all, to set which sites.
    fn changes_for(&self, schedd: &ScheddName, class: &JobClass, is_overdue: bool) -> Option<(u64, Vec<Change>)> {
        let (JobData { needs, cleared }, (group, _)) = (class.data.as_ref()?, self.admit(schedd, class).ok()?);
        if self.output_of(needs.as_ref().ok()?) > 0 && !cleared.is_empty() {
            return is_overdue.then(|| (0, vec![(Some(self.placeless(class)), BTreeSet::new())]));
        }
        let Placing { reach, output } =
            match self.placing(&self.pool.schedds[schedd], class, self.policy.groups[&group].home()) {
                Ok(placing) => placing?,
                Err(Reason::NoDataset { .. } | Reason::NoReplica) => Placing { reach: Reach::new(), output: 0 },
                Err(_) => return None,
            };
        // Until it is known which flavors suit it, a site may only seem to be the nearest.
        if self.doubt_about(schedd, class, &group, class.shape?).is_some() {
            return None;
        }
        let near = reach.iter().filter(|&(_, &extra)| extra <= NEAR && output == 0);
        let near = BTreeSet::from_iter(near.map(|(site, _)| site.clone()));
        if near != *cleared {
            return Some((0, vec![(None, near)]));
        }
        let mut left = class.idle;
        let further = reach.into_keys().filter(|site| !cleared.contains(site)).filter_map(|site| {
            let count = left.min(*self.plan.placed.get(&(RequestId::Class(class.id), site.clone()))?);
            left -= count;
            (count > 0).then(|| (Some(count), cleared.iter().cloned().chain([site]).collect()))
        });
        Some((output, further.collect()))
    }

    pub(super) fn on_cleared(&mut self, name: &ScheddName, result: Reading<()>) {
        let Some(Schedd { clearing, .. }) = self.pool.schedds.get_mut(name) else { return };
        let source = format_args!("clearing jobs on schedd {name} for their data");
        self.pool.wants_reschedule |= clearing.poll.finish(source, result, self.now, &mut self.effects.notes).is_some();
        clearing.unseen = Some(Some(self.now));
    }
}

type Change = (Option<u64>, BTreeSet<SiteName>);
