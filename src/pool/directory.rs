//! The members of unix groups, from NSS through `getent`, so that LDAP and SSSD work.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use tokio::process::Command;

use super::tool;
use crate::policy::{Policy, Roster, UnixGroups};

/// `getent`'s status when some of the names are not found.
const NOT_ALL_FOUND: i32 = 2;

/// The groups that the policy names, less any that the directory does not have.
pub async fn read(policy: &Policy) -> Result<UnixGroups> {
    let names = policy.unix_groups();
    if names.is_empty() {
        return Ok(UnixGroups::new());
    }
    let (groups, accounts) =
        tokio::try_join!(getent("group", Vec::from_iter(names.clone())), getent("passwd", vec![]))?;
    // A group's entry leaves out the users whose primary group it is.
    let mut by_gid: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for account in accounts.lines() {
        if let [user, _, _, gid, ..] = account.split(':').collect::<Vec<_>>()[..] {
            by_gid.entry(gid).or_default().push(user);
        }
    }
    let entries: Vec<Vec<_>> = groups.lines().map(|entry| entry.splitn(4, ':').collect()).collect();
    let members = |name: &str| {
        let exact = entries.iter().find(|entry| entry[0] == name);
        // Active Directory ignores case, and answers with its own.
        let entry = exact.or_else(|| entries.iter().find(|entry| entry[0].eq_ignore_ascii_case(name)))?;
        let users = entry.get(3)?.split(',').chain(by_gid.get(entry[2]).into_iter().flatten().copied());
        let users = users.filter(|user| !user.is_empty() && !user.contains(char::is_control));
        Some((name.to_owned(), users.map(str::to_owned).collect::<BTreeSet<_>>()))
    };
    Ok(names.into_iter().filter_map(members).collect())
}

/// Fails unless the directory has every group.
pub async fn roster(policy: &Policy) -> Result<Roster> {
    match policy.believe(&UnixGroups::new(), &read(policy).await?, false) {
        (unix, doubts) if doubts.is_empty() => Ok(Roster::new(policy, &unix)),
        (_, doubts) => bail!("{}", doubts[0]),
    }
}

async fn getent(database: &str, names: Vec<&str>) -> Result<String> {
    let mut command = Command::new("getent");
    command.arg(database).args(names);
    tool::output_allowing(command, "", &[NOT_ALL_FOUND]).await
}
