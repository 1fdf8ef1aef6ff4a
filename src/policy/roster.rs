//! Who is in which group, once unix groups are spelt out.

use std::collections::{BTreeMap, BTreeSet};

use super::{Member, Policy};
use crate::model::GroupName;

/// The users of each unix group that the policy names.
pub type UnixGroups = BTreeMap<String, BTreeSet<String>>;

/// Each user's groups, in the order of the configuration file. The first is the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster(pub BTreeMap<String, Vec<GroupName>>);

impl Roster {
    pub fn new(policy: &Policy, unix: &UnixGroups) -> Self {
        let mut groups: Vec<_> = policy.groups.iter().collect();
        groups.sort_by_key(|(_, group)| group.position);
        let mut users: BTreeMap<String, Vec<GroupName>> = BTreeMap::new();
        for (name, group) in groups {
            let spelt_out = group.members.iter().flat_map(|member| match member {
                Member::User(user) => vec![user],
                Member::UnixGroup(unix_group) => unix.get(unix_group).into_iter().flatten().collect(),
            });
            for user in spelt_out.collect::<BTreeSet<_>>() {
                users.entry(user.clone()).or_default().push(name.clone());
            }
        }
        Self(users)
    }

    /// The group that the hook gives a job, if it admits the job.
    pub fn group_of(&self, user: &str, asked: Option<&str>) -> Option<&GroupName> {
        self.0.get(user)?.iter().find(|group| asked.is_none_or(|asked| group.eq_ignore_ascii_case(asked)))
    }
}

impl Policy {
    pub fn unix_groups(&self) -> BTreeSet<&str> {
        let members = self.groups.values().flat_map(|group| &group.members);
        members
            .filter_map(|member| match member {
                Member::UnixGroup(name) => Some(name.as_str()),
                Member::User(_) => None,
            })
            .collect()
    }
}
