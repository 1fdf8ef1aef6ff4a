//! Gathers why each job and request waits, after a pass.

use std::collections::BTreeMap;

use super::{Broker, Note};
use crate::{model::*, plan::RequestId};

impl Broker {
    pub(super) fn report_waiting(&mut self, mut left_out: BTreeMap<ClassId, Vec<(u64, Reason)>>) {
        let mut waiting = Vec::new();
        let mut add = |group: Option<GroupName>, subject: Subject, outcomes: Vec<(u64, Reason)>| {
            waiting.extend(outcomes.into_iter().map(|(count, reason)| {
                let reason = if reason == Reason::Booting && self.is_dry_run() { Reason::WouldBoot } else { reason };
                Waiting { group: group.clone(), subject: subject.clone(), count, why: reason.to_string(), reason }
            }));
        };
        for (name, schedd) in &self.pool.schedds {
            for class in &schedd.queue.classes {
                let mut outcomes = self.plan.outcomes.get(&RequestId::Class(class.id)).cloned().unwrap_or_default();
                outcomes.extend(left_out.remove(&class.id).unwrap_or_default());
                let subject = Subject::Jobs {
                    schedd: name.clone(),
                    first_job: Some(class.first_job.clone()),
                    shape: class.shape,
                };
                add(self.group_of(name, &class.submitter).ok(), subject, outcomes);
            }
            let mut held: BTreeMap<_, u64> = BTreeMap::new();
            for (submitter, count) in &schedd.queue.held {
                *held.entry(self.group_of(name, submitter).ok()).or_default() += count;
            }
            for (group, count) in held {
                add(
                    group,
                    Subject::Jobs { schedd: name.clone(), first_job: None, shape: None },
                    vec![(count, Reason::Held)],
                );
            }
        }
        for (request, outcomes) in &self.plan.outcomes {
            match request {
                RequestId::Class(_) => {}
                RequestId::Filed(id) => {
                    let Some(Filing { group, ask, .. }) = self.requests.get(id).map(|request| request.filing.clone())
                    else {
                        continue;
                    };
                    add(Some(group), Subject::Request { id: id.clone(), ask }, outcomes.clone());
                }
                RequestId::Floor(group) => add(Some(group.clone()), Subject::MinWorkers, outcomes.clone()),
                RequestId::Canary(group, _) => add(Some(group.clone()), Subject::Canary, outcomes.clone()),
            }
        }
        waiting.sort_by(|a, b| a.group.cmp(&b.group));

        // The log gets each kind of obstacle when it first appears for a group.
        let obstacle = |waiting: &Waiting| (waiting.group.clone(), std::mem::discriminant(&waiting.reason));
        let mut logged: rustc_hash::FxHashSet<_> = self.waiting.iter().map(obstacle).collect();
        let is_routine = |reason: &Reason| {
            matches!(
                reason,
                Reason::FreeRoom
                    | Reason::Booting
                    | Reason::Turnover
                    | Reason::Evaluating
                    | Reason::Paced { .. }
                    | Reason::NoSite
                    | Reason::Queued { .. }
                    | Reason::ClusterBusy { .. }
                    | Reason::StaleReading { .. }
            )
        };
        let news = waiting.iter().filter(|waiting| !is_routine(&waiting.reason) && logged.insert(obstacle(waiting)));
        self.effects.notes.extend(news.cloned().map(Note::Waiting));
        self.waiting = waiting;
    }
}
