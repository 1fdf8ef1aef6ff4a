//! `updraft hook explain`.

use anyhow::Result;
use nix::unistd;
use serde_json::json;

use super::{Directory, Report};
use crate::{
    audit::Finding,
    model::{GroupName, Stage},
    policy::{Group, Member, Policy, Roster, UnixGroups},
    pool::Pool,
};

pub async fn run(policy: &Policy, pool: Option<Pool>, user: &str, report: &mut Report) -> Result<()> {
    let unix = Directory::members_here(policy, pool.as_ref(), report).await?;
    let roster = Roster::new(policy, &unix);
    // An account's own name may have an @ in it.
    let is_account = unix.values().any(|users| users.contains(user));
    let here = pool.as_ref().map_or("", |pool| &pool.identity.uid_domain);
    let (name, domain) = user.rsplit_once('@').filter(|_| !is_account).unwrap_or((user, here));
    let domain = domain.to_lowercase();

    let mut listed = Vec::new();
    for (rank, group_name) in roster.groups_of(name, &domain).iter().enumerate() {
        let group = &policy.groups[group_name];
        let why = membership(group, &unix, name, &domain);
        let names: Vec<_> =
            std::iter::once(&**group_name).chain(group.accounting_groups.iter().map(String::as_str)).collect();
        let default = if rank == 0 { "by default, or " } else { "" };
        report.say(format_args!("{user} may submit for {group_name}, {why}"));
        report.say(format_args!("  {default}with accounting_group = {}", names.join(" or ")));
        for (index, owner) in group.runs_on.iter().enumerate() {
            let role = if index == 0 { "" } else { ", as a guest" };
            report.say(format_args!("  runs on {owner}'s {}{role}", places(policy, group.home(), owner)));
        }
        listed.push(json!({ "group": group_name, "why": why, "default": rank == 0, "accounting_groups": names, "runs_on": group.runs_on }));
    }
    if listed.is_empty() {
        report.say(format_args!("{user} is in no group, and with no hook.fallback_group may not submit"));
    }
    report.say(match policy.hook.stage {
        Stage::Enforce => "Machines that the hook does not cover are open to any job.".into(),
        stage => format!("At stage {stage} none of this is enforced on physical machines."),
    });
    report.set("user", user.into());
    report.set("stage", policy.hook.stage.to_string().into());
    report.set("groups", listed.into());
    report.add(unlisted_primary_group(name, &unix));
    Ok(())
}

fn membership(group: &Group, unix: &UnixGroups, name: &str, domain: &str) -> String {
    let reasons = group.members.iter().filter_map(|member| match member {
        Member::User(user) => {
            let is_this = user.name == name && user.domain.as_ref().is_none_or(|its| its == domain);
            is_this.then(|| format!("as its members list {user}"))
        }
        Member::UnixGroup(group) => unix.get(group)?.contains(name).then(|| format!("through the unix group {group}")),
    });
    let reasons: Vec<_> = reasons.collect();
    if reasons.is_empty() { "the fallback_group for users in no group".into() } else { reasons.join(" and ") }
}

fn places(policy: &Policy, home: &GroupName, owner: &GroupName) -> String {
    let patterns: Vec<_> = policy.groups[owner].machines.iter().map(|pattern| pattern.text.as_str()).collect();
    let machines = if patterns.is_empty() { "none are named".into() } else { patterns.join(", ") };
    let sites: Vec<_> = policy
        .sites
        .iter()
        .filter(|(_, site)| site.is_open_to(home) && site.is_open_to(owner))
        .map(|(name, _)| &**name)
        .collect();
    let workers = (!sites.is_empty()).then(|| format!(" and workers (at {})", sites.join(", ")));
    format!("machines ({machines}){}", workers.unwrap_or_default())
}

/// Only a listing of all accounts shows whose primary group a group is, and SSSD gives none by default.
fn unlisted_primary_group(name: &str, unix: &UnixGroups) -> Option<Finding> {
    let account = unistd::User::from_name(name).ok()??;
    let primary = unistd::Group::from_gid(account.gid).ok()??.name;
    let text = format!(
        "{primary} is {name}'s primary group, but `getent passwd` does not list {name}; \
         set enumerate = true in sssd.conf, or add {name} to the unix group or to members"
    );
    (!unix.get(&primary)?.contains(name)).then(|| Finding::note("unlisted_account", text))
}
