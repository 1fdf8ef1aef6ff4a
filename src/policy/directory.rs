//! The members of unix groups. A directory that fails can look like one that has lost its users,
//! so a doubtful answer keeps the last good one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{Member, Policy};

/// The users of each unix group.
pub type UnixGroups = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// There is no answer for this group, and never was.
    Unknown(String),
    Vanished(String),
    Shrunk {
        group: String,
        lost: usize,
        of: usize,
    },
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(group) => write!(f, "this host knows no unix group {group}"),
            Self::Vanished(group) => write!(
                f,
                "unix group {group} cannot be read, so its last known members are kept; if it is gone, take it out of the policy"
            ),
            Self::Shrunk { group, lost, of } => write!(
                f,
                "unix group {group} has lost {lost} of its {of} members at once, so they are kept; \
                 if that is right, run `updraft hook sync --trust-directory`"
            ),
        }
    }
}

fn is_sharp(lost: usize, of: usize) -> bool {
    (lost >= 3 && 2 * lost > of) || (lost >= 2 && lost == of)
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

    /// The members to go by, given the last ones and the directory's answer now.
    pub fn believe(&self, last: &UnixGroups, answer: &UnixGroups, is_trusted: bool) -> (UnixGroups, Vec<Doubt>) {
        let losses = |name: &str| Some((last.get(name)?.difference(answer.get(name)?).count(), last[name].len()));
        let names = self.unix_groups();
        let (all_lost, all) =
            names.iter().filter_map(|name| losses(name)).fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        let (mut believed, mut doubts) = (UnixGroups::new(), Vec::new());
        for name in names {
            let doubt = match losses(name) {
                Some((lost @ 1.., of)) if !is_trusted && (is_sharp(lost, of) || is_sharp(all_lost, all)) => {
                    Some(Doubt::Shrunk { group: name.into(), lost, of })
                }
                _ if answer.contains_key(name) => None,
                _ if last.contains_key(name) => Some(Doubt::Vanished(name.into())),
                _ => Some(Doubt::Unknown(name.into())),
            };
            let source = if doubt.is_some() { last } else { answer };
            believed.extend(source.get(name).map(|users| (name.to_owned(), users.clone())));
            doubts.extend(doubt);
        }
        (believed, doubts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sharp_loss_or_no_answer_keeps_the_old_members() {
        let policy = Policy::parse("[group.g]\nmembers = ['@a', '@b', '@c']", "/f".as_ref()).unwrap();
        let groups = |sizes: &[usize]| -> UnixGroups {
            let users = |size| (0..size).map(|n: usize| n.to_string()).collect();
            ["a", "b", "c"].into_iter().zip(sizes).map(|(name, &size)| (name.into(), users(size))).collect()
        };
        let cases = [
            (&[10, 1, 2][..], &[5, 0, 1][..], &[10, 1, 2][..], 3),
            (&[10, 1, 2], &[6, 0, 3], &[6, 0, 3], 0),
            (&[10, 50, 2], &[4, 49, 0], &[10, 49, 2], 2),
            (&[1, 1, 1], &[0, 0, 0], &[1, 1, 1], 3),
            (&[1, 1, 1], &[2], &[2, 1, 1], 2),
            (&[], &[2, 2], &[2, 2], 1),
        ];
        for (last, answer, expected, doubts) in cases {
            let believed = policy.believe(&groups(last), &groups(answer), false);
            assert_eq!((believed.0, believed.1.len()), (groups(expected), doubts), "{last:?} {answer:?}");
        }
        assert_eq!(policy.believe(&groups(&[9, 9, 9]), &groups(&[0, 0]), true).0, groups(&[0, 0, 9]));
    }
}
