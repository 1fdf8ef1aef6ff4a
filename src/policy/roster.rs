//! Who is in which group, and so which stamp a job should have.
//!
//! A schedd follows the same rules without this program, in `pool/hook/schedd.rs`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Member, Policy, UnixGroups, User};
use crate::model::{GroupName, Stamp, Submitter, fingerprint};

/// What `nice_user = true` asks for.
const NICE_USER: &str = "nice-user";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    /// Each user's groups, in the order of the configuration file. The first is the default.
    pub users: BTreeMap<User, Vec<GroupName>>,
    pub fallback: Option<GroupName>,
    /// The site's own accounting groups, in lower case, each with the group that it stands for.
    /// One that stands for none is open to all.
    pub accounting: BTreeMap<String, Option<GroupName>>,
    /// Each group's `runs_on`, as a stamp has it.
    pub runs_on: BTreeMap<GroupName, String>,
}

impl Roster {
    pub fn new(policy: &Policy, unix: &UnixGroups) -> Self {
        let groups = policy.groups_in_order();
        let mut ranks: BTreeMap<User, BTreeSet<usize>> = BTreeMap::new();
        for (rank, (_, group)) in groups.iter().enumerate() {
            for member in &group.members {
                let users = match member {
                    Member::User(user) => vec![user.clone()],
                    Member::UnixGroup(name) => unix.get(name).into_iter().flatten().map(User::anywhere).collect(),
                };
                users.into_iter().for_each(|user| _ = ranks.entry(user).or_default().insert(rank));
            }
        }
        let with_bare_name = |(user, own): (&User, &BTreeSet<usize>)| {
            let bare = user.domain.as_ref().and_then(|_| ranks.get(&User::anywhere(&user.name))).unwrap_or(own);
            (user.clone(), own.union(bare).map(|&rank| groups[rank].0.clone()).collect())
        };
        let open = policy.hook.accounting_groups.iter().map(String::as_str).chain([NICE_USER]);
        let owned = groups.iter().flat_map(|&(name, group)| {
            group.accounting_groups.iter().map(move |accounting| (accounting.clone(), Some(name.clone())))
        });
        Self {
            users: ranks.iter().map(with_bare_name).collect(),
            fallback: policy.hook.fallback_group.clone(),
            accounting: open.map(|name| (name.to_owned(), None)).chain(owned).collect(),
            runs_on: groups.iter().map(|&(name, group)| (name.clone(), group.runs_on.join(","))).collect(),
        }
    }

    pub fn digest(&self) -> String {
        let users = self.users.iter().map(|(user, groups)| format!("{user} {}", groups.join(",")));
        let accounting =
            self.accounting.iter().map(|(name, group)| format!("{name}>{}", group.as_deref().unwrap_or("")));
        let runs_on = self.runs_on.iter().map(|(group, allowed)| format!("{group}:{allowed}"));
        let fallback = self.fallback.iter().map(ToString::to_string);
        format!("{:016x}", fingerprint(users.chain(accounting).chain(runs_on).chain(fallback)))
    }

    pub fn groups_of(&self, owner: &str, domain: &str) -> &[GroupName] {
        let listed = |domain| self.users.get(&User { name: owner.to_owned(), domain });
        listed(Some(domain.to_owned())).or_else(|| listed(None)).map_or(self.fallback.as_slice(), Vec::as_slice)
    }

    /// The entry of `accounting` that a name is, or else lies closest below.
    pub fn site_accounting(&self, name: &str) -> Option<&Option<GroupName>> {
        let name = Some(name).filter(|name| !name.contains('"'))?.to_ascii_lowercase();
        let mut prefixes = std::iter::successors(Some(name.as_str()), |name| Some(name.rsplit_once('.')?.0));
        prefixes.find_map(|prefix| self.accounting.get(prefix))
    }

    /// The group that a job should have, if it may have one.
    pub fn group_for(&self, job: &Submitter) -> Option<&GroupName> {
        let groups = self.groups_of(&job.owner, &job.domain);
        let own = |name: &str| groups.iter().find(|group| group.eq_ignore_ascii_case(name));
        let named = |name: &str, plain: &str| match self.site_accounting(name) {
            Some(group) => own(group.as_ref()?),
            None => own(plain),
        };
        let hinted = match (&job.asked, &job.accounting) {
            (Some(asked), _) if self.site_accounting(asked) != Some(&None) => return named(asked, asked),
            (None, Some(accounting)) => named(accounting, accounting.split('.').next().unwrap_or_default()),
            _ => None,
        };
        // A job that asked for nothing stays in its group when its owner's default changes.
        hinted.or_else(|| own(&job.stamp.as_ref()?.group)).or(groups.first())
    }

    pub fn stamp_for(&self, job: &Submitter) -> Stamp {
        let stamp = |group: &GroupName| Stamp { group: group.to_string(), allowed: self.runs_on[group].clone() };
        self.group_for(job).map(stamp).unwrap_or_default()
    }

    pub fn is_stamped_rightly(&self, job: &Submitter) -> bool {
        job.stamp.as_ref() == Some(&self.stamp_for(job))
    }

    /// Whether an enforcing hook leaves the accounting name of a job in this group as it is.
    pub fn keeps_accounting(&self, job: &Submitter, group: &GroupName) -> bool {
        job.accounting.as_ref().is_none_or(|name| {
            let is_the_sites =
                self.site_accounting(name).is_some_and(|its| its.as_ref().is_none_or(|its| its == group));
            is_the_sites || name.eq_ignore_ascii_case(&format!("{group}.{}", job.owner))
        })
    }
}
