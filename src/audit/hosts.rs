//! Findings about schedds and machines.

use std::collections::BTreeMap;

use super::{Audit, Finding};
use crate::model::{Daemons, GroupName, MachineHook, counted};

impl Audit<'_> {
    pub fn schedds(&self, daemons: &Daemons) -> Vec<Finding> {
        let digest = self.roster.digest();
        let findings = daemons.schedds.iter().filter_map(|(name, ad)| match self.coverage.schedds.contains(&ad.host) {
            true => ad.hook.fault(&digest).map(|(kind, fault)| Finding::gap(kind, format!("schedd {name} {fault}"))),
            false => Some(Finding::note(
                "uncovered_schedd",
                format!("schedd {name} is not covered; an enforcing machine takes its jobs only if they forge a stamp"),
            )),
        });
        let is_none = !daemons.schedds.values().any(|ad| self.coverage.schedds.contains(&ad.host));
        findings
            .chain(is_none.then(|| Finding::gap("no_schedd", "the collector lists no schedd that is covered")))
            .collect()
    }

    /// The group that a machine belongs to, if the hook covers it.
    pub(super) fn owner(&self, host: &str) -> Option<&GroupName> {
        match self.machines.get(host) {
            Some(machine) if machine.is_worker => machine.group.as_ref(),
            _ => self.coverage.owner(host),
        }
    }

    /// What is wrong with a machine, or worth knowing: whether it is a gap, a label and words.
    fn machine_fault(&self, host: &str, machine: &MachineHook) -> Option<(bool, &'static str, String)> {
        let (owner, enforces) = (self.owner(host), self.enforces() || machine.is_worker);
        Some(match (owner, &machine.enforced) {
            (None, None) => (false, "open_machine", "not covered, and open to any job".into()),
            (Some(owner), None) if enforces => {
                (true, "open_start", format!("of {owner}, with a START that ignores the hook"))
            }
            (_, Some(group)) if Some(group) != owner || !enforces => {
                (true, "wrong_start", format!("kept for {group}, which the policy does not ask for"))
            }
            (Some(owner), _) if machine.group.as_ref() != Some(owner) => {
                (true, "wrong_group", format!("of {owner}, not advertising that group"))
            }
            _ => return None,
        })
    }

    pub fn machines(&self) -> Vec<Finding> {
        let mut hosts: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for (host, machine) in self.machines {
            self.machine_fault(host, machine)
                .into_iter()
                .for_each(|fault| hosts.entry(fault).or_default().push(host.clone()));
        }
        let finding = |((is_gap, kind, fault), names): ((_, _, String), Vec<_>)| Finding {
            is_gap,
            kind,
            text: format!("{} {fault}", counted(names.len(), "machine")),
            names,
        };
        hosts.into_iter().map(finding).collect()
    }
}
