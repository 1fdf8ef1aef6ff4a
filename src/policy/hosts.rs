//! Host name patterns. Each becomes a regular expression that HTCondor and this program read alike.

use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use super::Policy;
use crate::model::GroupName;

#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern {
    pub text: String,
    /// For a host name in lower case. It has no anchors, quotes or backslashes.
    pub regex: String,
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let bad = |why: &str| format!("{written:?} is not a host name pattern; {why}");
        let text = written.to_ascii_lowercase();
        if text.is_empty() || text.len() > 253 {
            return Err(bad("use 1 to 253 characters"));
        }
        // With no dot, it stands for the name's first part.
        let (any, end) = if text.contains('.') { (".", "") } else { ("[^.]", "(?:[.].*)?") };
        let (mut regex, mut rest) = (String::new(), text.chars());
        while let Some(next) = rest.next() {
            match next {
                '*' => regex += &format!("{any}*"),
                '?' => regex += any,
                '.' => regex += "[.]",
                '[' => {
                    let closed = rest.as_str().split_once(']').filter(|(set, _)| is_set(set));
                    let (set, after) =
                        closed.ok_or_else(|| bad("brackets stand for one character, as in n[0-4][0-9] or n[abc]"))?;
                    regex += &format!("[{set}]");
                    rest = after.chars();
                }
                'a'..='z' | '0'..='9' | '-' | '_' => regex.push(next),
                _ => return Err(bad("use a-z, 0-9, `.`, `-` and `_`, with `*`, `?` and `[0-9]`")),
            }
        }
        Ok(Self { regex: regex + end, text })
    }
}

/// Single characters, or ranges of them. `01-20` is neither, though it would pass for a mix.
fn is_set(set: &str) -> bool {
    let is_range = |range: &[u8]| {
        let are = |kind: fn(&u8) -> bool| matches!(range, [low, b'-', high] if kind(low) && kind(high) && low <= high);
        are(u8::is_ascii_digit) || are(u8::is_ascii_lowercase)
    };
    !set.is_empty() && (set.bytes().all(|byte| byte.is_ascii_alphanumeric()) || set.as_bytes().chunks(3).all(is_range))
}

impl HostPattern {
    /// Anchored expressions that together match these patterns, each within PCRE's limit of size.
    pub fn regexes(patterns: &[Self]) -> impl Iterator<Item = String> {
        let either = |chunk: &[Self]| chunk.iter().map(|pattern| &*pattern.regex).collect::<Vec<_>>().join("|");
        patterns.chunks(25).map(move |chunk| format!("^(?:{})$", either(chunk)))
    }
}

/// Some hosts, or with `None` all.
#[derive(Clone)]
pub struct HostSet(Option<Vec<Regex>>);

impl HostSet {
    pub fn new(patterns: Option<&[HostPattern]>) -> Self {
        let compile = |text: String| RegexBuilder::new(&text).size_limit(usize::MAX).build().expect("it is valid");
        Self(patterns.map(|patterns| HostPattern::regexes(patterns).map(compile).collect()))
    }

    pub fn contains(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        self.0.as_ref().is_none_or(|regexes| regexes.iter().any(|regex| regex.is_match(&host)))
    }
}

/// Which hosts the hook covers, and whose each machine is.
#[derive(Clone)]
pub struct Coverage {
    pub schedds: HostSet,
    machines: HostSet,
    owners: Vec<(GroupName, HostSet)>,
}

impl Coverage {
    pub fn new(policy: &Policy) -> Self {
        let owners = policy.groups_in_order().into_iter().filter(|(_, group)| !group.machines.is_empty());
        Self {
            schedds: HostSet::new(policy.hook.schedds.as_deref()),
            machines: HostSet::new(policy.hook.machines.as_deref()),
            owners: owners.map(|(name, group)| (name.clone(), HostSet::new(Some(&group.machines)))).collect(),
        }
    }

    /// The first group in the file that names this machine, if the hook covers it.
    pub fn owner(&self, host: &str) -> Option<&GroupName> {
        let (owner, _) = self.owners.iter().find(|(_, hosts)| hosts.contains(host))?;
        self.machines.contains(host).then_some(owner)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pattern_matches_the_whole_name_or_with_no_dot_its_first_part() {
        let cases = [
            ("N01", "n01.Example.org", true),
            ("n01", "n011.example.org", false),
            ("*gpu*", "n1.gpu.org", false),
            ("*.example.org", "a.b.example.org", true),
            ("*.example.org", "a.exampleXorg", false),
            ("n[0-4]?.lab", "n47.lab", true),
            ("n[0-4]?.lab", "n57.lab", false),
        ];
        for (pattern, host, expected) in cases {
            assert_eq!(HostSet::new(Some(&[pattern.parse().unwrap()])).contains(host), expected, "{pattern} {host}");
        }
        for pattern in ["", "n[01-20]", "n[1-10]", "n[9-0]", "n[", "n[]", "a|b", "a b", "s@host", "é", "$(X)", "a\""] {
            assert!(pattern.parse::<HostPattern>().is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn whatever_is_accepted_compiles(text in r"[a-c0-2*?.\[\]^é-]{0,10}") {
            if let Ok(pattern) = text.parse::<HostPattern>() {
                prop_assert!(!HostSet::new(Some(&[pattern])).contains("\n.\n"));
            }
        }
    }
}
