//! Carries out what people order. Whether they may is settled before it gets here.

use std::time::Duration;

use super::{Broker, Effects, Note};
use crate::model::*;

const LONGEST_KEEP: Duration = days(7);

impl Broker {
    /// A step like any other, with an answer: the ids of the requests that it has filed.
    pub fn obey(&mut self, order: Order, by: &str, now: Timestamp) -> (Result<Vec<FiledId>, Refusal>, Effects) {
        (self.now, self.has_news) = (now, true);
        let none = |result: Result<(), Refusal>| result.map(|()| Vec::new());
        let answer = match order {
            _ if self.is_dry_run() => Err(Refusal::Conflict("this is a dry run, which changes nothing".into())),
            _ if !self.is_live() => Err(Refusal::Conflict("this broker has just stopped leading".into())),
            Order::File(filing, role) => self.file(*filing, by, role).map(|id| vec![id]),
            Order::Submit(jobs, who) => self.submit(jobs, &who),
            Order::PauseJob(id, is_paused) => none(self.pause_job(&id, is_paused, by)),
            Order::Rerun(id) => none(self.rerun(&id, by)),
            Order::Withdraw(id, tasks) => none(self.withdraw(&id, &tasks)),
            Order::Delegate(proxy) => {
                self.delegate(by, proxy);
                Ok(Vec::new())
            }
            Order::Cancel(id) => none(self.cancel(&id, by)),
            Order::Extend(id, more, role) => none(self.extend(&id, more, by, role)),
            Order::Drain(name) => none(self.dismiss(&name, Departure::Drained, by)),
            Order::Delete(name) => none(self.dismiss(&name, Departure::Deleted, by)),
            Order::Keep(name, span) => none(self.keep(&name, span, by)),
            Order::Pause(target, note) => none(self.pause(target, note, by)),
            Order::Resume(target) => none(self.resume(&target, by)),
        };
        (answer, std::mem::take(&mut self.effects))
    }

    pub fn worker(&self, name: &WorkerName) -> Option<WorkerStatus> {
        self.fleet.workers.get(name).map(|worker| worker.status())
    }

    fn change_worker(
        &mut self,
        name: &WorkerName,
        kept_until: Option<Timestamp>,
        by: &str,
        text: String,
    ) -> Result<Phase, Refusal> {
        let worker =
            self.fleet.workers.get_mut(name).ok_or_else(|| Refusal::NotFound(format!("there is no worker {name}")))?;
        worker.record.kept_until = kept_until;
        let (group, subject) = (Some(worker.record.offer.group.clone()), Some(name.to_string()));
        self.effects.writes.push(Write::Worker(worker.record.clone()));
        self.effects.notes.push(Note::Change { kind: "order", group, subject, by: Some(by.into()), text });
        Ok(worker.record.phase)
    }

    fn dismiss(&mut self, name: &WorkerName, cause: Departure, by: &str) -> Result<(), Refusal> {
        let worker = self.fleet.workers.get(name);
        let is_restartable = |group| self.policy.groups.get(group).is_none_or(|group| group.protection.restartable);
        let has_jobs = worker.and_then(|worker| worker.slot.as_ref()).is_some_and(|slot| slot.jobs > 0);
        match worker.map(|worker| &worker.record) {
            Some(Worker { phase: Phase::Intended, .. }) => {
                return Err(Refusal::Conflict(format!("{name} has no server yet; try again")));
            }
            Some(Worker { offer, .. }) if cause == Departure::Deleted && has_jobs && !is_restartable(&offer.group) => {
                return Err(Refusal::Conflict(format!(
                    "{}'s jobs are not restartable; drain {name} instead",
                    offer.group
                )));
            }
            _ => {}
        }
        // Only a delete overrides an admin's keep.
        let kept_until = worker.and_then(|worker| worker.record.kept_until).filter(|_| cause == Departure::Drained);
        let text = if cause == Departure::Deleted { "to be deleted" } else { "to be drained" };
        match self.change_worker(name, kept_until, by, text.into())? {
            Phase::Deleting(_) | Phase::Fenced(Departure::Deleted | Departure::Preempted) => {}
            _ => self.move_worker(name, Phase::Fenced(cause)),
        }
        Ok(())
    }

    fn keep(&mut self, name: &WorkerName, span: Duration, by: &str) -> Result<(), Refusal> {
        if span > LONGEST_KEEP {
            return Err(Refusal::Invalid(format!("a worker can be kept for at most {}", roughly(LONGEST_KEEP))));
        }
        self.change_worker(name, Some(self.now + span), by, format!("to be kept for {}", roughly(span))).map(drop)
    }

    fn pause(
        &mut self,
        PauseTarget { acts, site, group }: PauseTarget,
        note: Option<String>,
        by: &str,
    ) -> Result<(), Refusal> {
        if let Some(site) = site.as_ref().filter(|site| !self.sites.contains_key(*site)) {
            return Err(Refusal::Invalid(format!("there is no site {site}")));
        }
        match group.as_ref().map(|name| (name, self.policy.groups.get(name))) {
            Some((name, None)) => return Err(Refusal::Invalid(format!("there is no group {name}"))),
            Some((name, Some(group))) if group.home() != name => {
                return Err(Refusal::Invalid(format!("{name} has no workers of its own; pause {}", group.home())));
            }
            _ => {}
        }
        for act in Act::ALL.into_iter().filter(|act| acts.is_empty() || acts.contains(act)) {
            let pause = Pause {
                act,
                site: site.clone(),
                group: group.clone(),
                by: by.into(),
                at: self.now,
                note: note.clone(),
            };
            self.note_pause(&pause, by, "paused");
            self.pauses.retain(|old| (old.act, &old.site, &old.group) != (act, &site, &group));
            self.pauses.push(pause);
        }
        self.effects.writes.push(Write::Pauses(self.pauses.clone()));
        Ok(())
    }

    /// Lifts each pause that lies within the target.
    fn resume(&mut self, PauseTarget { acts, site, group }: &PauseTarget, by: &str) -> Result<(), Refusal> {
        let is_within = |pause: &mut Pause| {
            (acts.is_empty() || acts.contains(&pause.act))
                && (site.is_none() || pause.site == *site)
                && (group.is_none() || pause.group == *group)
        };
        let lifted: Vec<_> = self.pauses.extract_if(.., is_within).collect();
        lifted.iter().for_each(|pause| self.note_pause(pause, by, "resumed"));
        self.effects.writes.push(Write::Pauses(self.pauses.clone()));
        Ok(())
    }

    fn note_pause(&mut self, pause: &Pause, by: &str, verb: &str) {
        let note = pause.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        let (group, text) = (pause.group.clone(), format!("{verb} {pause}{note}"));
        self.effects.notes.push(Note::Change { kind: "pause", group, subject: None, by: Some(by.into()), text });
    }

    pub(super) fn is_paused(&self, act: Act, offer: &OfferKey) -> bool {
        self.pauses.iter().any(|pause| pause.covers(act, Some(&offer.site), &offer.group))
    }

    /// Whether jobs of this group may not be evicted from this worker, or from a physical machine.
    /// Emptying a worker that will then not be deleted would only lose work.
    pub(super) fn spares_jobs(&self, group: &GroupName, worker: Option<&Worker>) -> bool {
        let site = worker.map(|worker| &worker.offer.site);
        let stays = |worker: &Worker| {
            worker.is_kept(self.now)
                || [Act::Evictions, Act::Deletes].iter().any(|&act| self.is_paused(act, &worker.offer))
        };
        worker.is_some_and(stays) || self.pauses.iter().any(|pause| pause.covers(Act::Evictions, site, group))
    }
}
