//! Whether a job's stamp can be trusted: its schedd has the hook, and the policy gives the same stamp.

use super::{Action, Broker, Reading, poll::Poll, pool_view::Schedd};
use crate::{
    model::*,
    policy::{Coverage, Doubt, Policy, Roster, UnixGroups},
};

#[derive(Clone)]
pub struct Trust {
    pub poll: Poll,
    unix: UnixGroups,
    doubts: Vec<Doubt>,
    /// With its digest. `None` until the directory has been tried.
    roster: Option<(Roster, String)>,
    coverage: Coverage,
}

impl Trust {
    pub fn new(policy: &Policy) -> Self {
        let (poll, unix, doubts) = Default::default();
        Self { poll, unix, doubts, roster: None, coverage: Coverage::new(policy) }
    }

    pub fn cover(&mut self, policy: &Policy) {
        self.coverage = Coverage::new(policy);
    }
}

impl Broker {
    pub(super) fn read_directory(&mut self) {
        if self.trust.poll.start(minutes(5), self.now) {
            self.effects.actions.push(Action::ReadDirectory);
        }
    }

    pub(super) fn on_directory(&mut self, reading: Reading<UnixGroups>) {
        let answer = self.trust.poll.finish("the unix groups", reading, self.now, &mut self.effects.notes);
        self.believe(&answer.map(|(answer, _)| answer).unwrap_or_default());
    }

    pub(super) fn believe(&mut self, answer: &UnixGroups) {
        let believe = |is_trusted| {
            let (unix, doubts) = self.policy.believe(&self.trust.unix, answer, is_trusted);
            let roster = Roster::new(&self.policy, &unix);
            let digest = roster.digest();
            (unix, doubts, (roster, digest))
        };
        // A schedd whose map already has a sharp loss shows that an admin has accepted it.
        let mut believed = believe(true);
        if !self.pool.schedds.values().any(|schedd| schedd.ad.hook.fault(&believed.2.1).is_none()) {
            believed = believe(false);
        }
        (self.trust.unix, self.trust.doubts, self.trust.roster) = (believed.0, believed.1, Some(believed.2));
    }

    /// In a dry run the roster stands in for the hook.
    pub(super) fn group_of(&self, schedd: &ScheddName, job: &Submitter) -> Result<GroupName, Reason> {
        let (roster, _) = self.trust.roster.as_ref().ok_or(Reason::Evaluating)?;
        let group = roster.group_for(job).ok_or(Reason::Forbidden)?;
        match &job.stamp {
            _ if self.is_dry_run() => Ok(group.clone()),
            _ if !self.pool.schedds.get(schedd).is_some_and(|schedd| schedd.ad.hook.stamps()) => {
                Err(Reason::NoHook { schedd: schedd.clone() })
            }
            None => Err(Reason::Unstamped),
            Some(_) if !roster.is_stamped_rightly(job) => Err(Reason::WrongStamp),
            Some(_) => Ok(group.clone()),
        }
    }

    pub(super) fn knows_members(&self) -> bool {
        self.trust.roster.is_some()
    }

    pub(super) fn hooks(&self) -> Vec<HookStatus> {
        let Some((_, digest)) = self.trust.roster.as_ref() else { return Vec::new() };
        let is_covered = |schedd: &Schedd| !self.is_dry_run() && self.trust.coverage.schedds.contains(&schedd.ad.host);
        let covered = self.pool.schedds.iter().filter(|(_, schedd)| is_covered(schedd));
        let fault = |schedd: &Schedd| Some(schedd.ad.hook.fault(digest)?.1);
        covered.map(|(name, schedd)| HookStatus { schedd: name.clone(), fault: fault(schedd) }).collect()
    }

    pub(super) fn hook_alerts(&self) -> Vec<String> {
        let faults =
            self.hooks().into_iter().filter_map(|hook| Some(format!("schedd {} {}", hook.schedd, hook.fault?)));
        faults.chain(self.trust.doubts.iter().map(ToString::to_string)).collect()
    }
}
