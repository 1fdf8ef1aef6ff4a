//! The members of unix groups, from NSS through `getent`, so that LDAP and SSSD work.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::tool::output;
use crate::policy::{Member, Policy, Roster, UnixGroups};

pub async fn roster(policy: &Policy) -> Result<Roster> {
    let names = policy.unix_groups();
    let mut unix = UnixGroups::new();
    // A group's entry leaves out the users whose primary group it is.
    let accounts = if names.is_empty() { String::new() } else { getent(&["passwd"]).await? };
    for name in names {
        let entry =
            getent(&["group", name]).await.ok().with_context(|| format!("this host knows no unix group {name}"))?;
        let fields: Vec<_> = entry.trim_end().split(':').collect();
        let primary = accounts.lines().filter(|account| account.split(':').nth(3) == fields.get(2).copied());
        let users =
            fields.get(3).unwrap_or(&"").split(',').chain(primary.filter_map(|account| account.split(':').next()));
        unix.insert(
            name.to_owned(),
            users.filter(|user| Member::is_plain(user)).map(str::to_owned).collect::<BTreeSet<_>>(),
        );
    }
    Ok(Roster::new(policy, &unix))
}

async fn getent(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("getent");
    command.args(arguments);
    output(command, "").await
}
