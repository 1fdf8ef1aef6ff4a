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
    /// Producers that HTCondor did not start when they were cleared, and when they may be again.
    unmatched: Vec<(Submitter, Needs, Timestamp)>,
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
        let Some(data) = &class.data else { return Ok(None) };
        let needs = data.needs.as_ref().map_err(|error| Reason::BadData { error: error.clone() })?;
        if let Some(site) = self.booking(data) {
            return Ok(Some(Placing { reach: [(site.clone(), Duration::ZERO)].into(), output: 0 }));
        }
        let is_its = |(submitter, its, _): &&(Submitter, Needs, _)| *submitter == class.submitter && its == needs;
        if let Some(&(.., retry)) = schedd.clearing.unmatched.iter().find(is_its) {
            return Err(Reason::Unmatched { retry });
        }
        let (shape, verdicts) = (class.shape.unwrap_or_default(), self.matcher.verdicts(class.id));
        let suits = |_: &OfferKey, it: &super::forecast::Forecast| {
            shape.fits_in(it.unmeasured.unwrap_or(it.room)) && verdicts.get(&it.kind) != Some(&false)
        };
        let mut reach = self.reach(needs, home, suits, self.now - self.waiting_since(schedd, class))?;
        let output = self.output_of(needs);
        if let Some(doubt) = (output > 0).then(|| self.doubt_about_space(reach.keys())).flatten() {
            return Err(doubt);
        }
        let is_a_place = |site: &&SiteName| &***site != MACHINES || **site == self.policy.data.machines_at;
        let kept = data.cleared.iter().filter(is_a_place).filter(|_| needs.locality == Locality::Prefer && output == 0);
        reach.extend(kept.map(|site| (site.clone(), Duration::ZERO)));
        Ok(Some(Placing { reach, output }))
    }

    /// Where a producer has space. One that was cleared before there was any storage has none.
    fn booking<'d>(&self, data: &'d JobData) -> Option<&'d SiteName> {
        let is_producer = data.needs.as_ref().is_ok_and(|needs| needs.output > 0);
        data.only_site().filter(|site| is_producer && self.policy.storage_of(site).is_some())
    }

    /// As a job's ad has them. The hook knows physical machines by one name, wherever they stand.
    fn as_written<'s>(&self, sites: impl Iterator<Item = &'s SiteName>) -> BTreeSet<SiteName> {
        let mut sites = BTreeSet::from_iter(sites.cloned());
        sites.extend(sites.contains(&self.policy.data.machines_at).then(|| MACHINES.into()));
        sites
    }

    pub(super) fn clear_jobs(&mut self) {
        if !self.pool.classes().any(|class| class.data.is_some()) && !self.policy.has_storage() {
            return;
        }
        for name in self.schedds() {
            let placeless_since = self.placeless_producers(&self.pool.schedds[&name]);
            let schedd = &self.pool.schedds[&name];
            let (mut clearances, mut booked) = (Vec::new(), schedd.clearing.booked.clone());
            let mut unmatched = Vec::from_iter(schedd.clearing.unmatched.iter().filter(|it| it.2 > self.now).cloned());
            clearances.extend(schedd.queue.producers.has_held.then_some(Clearance::RevokeHeld));
            for class in schedd.queue.classes.iter().filter(|class| class.data.is_some()) {
                let is_overdue = placeless_since.get(&class.id).is_some_and(|&since| self.now - since > PLACELESS);
                let (output, changes) = match is_overdue {
                    true => (0, vec![(Some(self.placeless(class)), BTreeSet::new())]),
                    false => self.changes_for(&name, class).unwrap_or_default(),
                };
                // Their class ends with their booking, and would take what is known of it along.
                let needs = class.data.clone().filter(|_| is_overdue).and_then(|data| data.needs.ok());
                let resting =
                    needs.zip(self.watches.get(class.id).retry).map(|(it, retry)| (class.submitter.clone(), it, retry));
                unmatched.extend(resting.filter(|it| !unmatched.contains(it)));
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
            (clearing.placeless_since, clearing.unmatched) = (placeless_since, unmatched);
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
        let is_booked = |data: &JobData| self.booking(data).is_some();
        let booked = schedd.queue.classes.iter().filter(|class| class.data.as_ref().is_some_and(is_booked));
        let since = |class: &JobClass| schedd.clearing.placeless_since.get(&class.id).copied().unwrap_or(self.now);
        booked.filter(|class| self.placeless(class) > 0).map(|class| (class.id, since(class))).collect()
    }

    /// The space that each job books by them, and for how many jobs, or all, to set which sites.
    fn changes_for(&self, schedd: &ScheddName, class: &JobClass) -> Option<(u64, Vec<Change>)> {
        let data = class.data.as_ref().filter(|data| self.booking(data).is_none())?;
        let (needs, group) = (data.needs.as_ref().ok()?, self.group_of(schedd, &class.submitter).ok()?);
        let (home, is_producer) = (self.policy.groups[&group].home(), self.output_of(needs) > 0);
        let Placing { reach, output } = match self.placing(&self.pool.schedds[schedd], class, home) {
            Ok(placing) => placing?,
            Err(Reason::StaleReading { .. }) if !is_producer => return None,
            // An edit may also reach a class that is alike but for its Requirements, so those must not decide it.
            Err(Reason::NoReplica) if !is_producer => {
                Placing { reach: self.reach(needs, home, |_, _| true, Duration::ZERO).unwrap_or_default(), output: 0 }
            }
            Err(_) => Placing { reach: Reach::new(), output: 0 },
        };
        // Until it is known which flavors suit it, a site may only seem to be the nearest.
        if class.shape.is_some_and(|shape| self.doubt_about(schedd, class, &group, shape).is_some()) {
            return None;
        }
        let near =
            Vec::from_iter(reach.iter().filter(|&(_, &extra)| extra <= NEAR && !is_producer).map(|(site, _)| site));
        if self.as_written(near.iter().copied()) != data.cleared {
            return Some((0, vec![(None, self.as_written(near.into_iter()))]));
        }
        let mut left = class.idle;
        let further = reach.keys().filter(|site| !near.contains(site)).filter_map(|site| {
            let count = left.min(*self.plan.placed.get(&(RequestId::Class(class.id), site.clone()))?);
            left -= count;
            (count > 0).then(|| (Some(count), self.as_written(near.iter().copied().chain([site]))))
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
