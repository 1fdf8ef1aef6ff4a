//! Resolves the groups and the hook's table, and checks how they refer to each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    error::{Problem, suggest},
    file,
    resolve::{count, limit, refuse, setup, text},
    values::{AccountingName, Name},
    *,
};
use crate::model::days;

const MAX_LIFETIME: Duration = days(7);

pub fn groups(
    defaults: file::Group,
    written: BTreeMap<Name, toml::Spanned<file::Group>>,
) -> Result<BTreeMap<GroupName, Group>, Problem> {
    let own_keys = [
        ("members", defaults.members.is_some()),
        ("runs_on", defaults.runs_on.is_some()),
        ("machines", defaults.machines.is_some()),
        ("accounting_groups", defaults.accounting_groups.is_some()),
    ];
    refuse("defaults", &own_keys, "move this key into a [group.NAME] table")?;
    if written.is_empty() {
        return Err(Problem::at("group", "add at least one group: [group.NAME] with members = [\"USER\"]"));
    }
    let built_in = Group {
        members: Vec::new(),
        managers: Vec::new(),
        max_request_duration: MAX_LIFETIME,
        budget: None,
        machines: Vec::new(),
        accounting_groups: Vec::new(),
        runs_on: Vec::new(),
        position: 0,
        limit: Usage::UNLIMITED,
        share: Share::BUILT_IN,
        protection: Protection::BUILT_IN,
        guests_make_way: false,
        idle_grace: IdleGrace::Auto,
        min_workers: 0,
        max_lifetime: MAX_LIFETIME,
        image: None,
        network: None,
        setup: Setup::default(),
    };
    let defaults = overlay(&built_in, defaults, 0);

    let mut groups = BTreeMap::new();
    let mut folded_names = BTreeSet::new();
    for (Name(name), group) in written {
        if !folded_names.insert(name.to_lowercase()) {
            return Err(Problem::at(format!("group.{name}"), "HTCondor ignores case, and another group has this name"));
        }
        let position = group.span().start;
        let group = group.into_inner();
        if let Some(Name(home)) = group.runs_on.iter().flatten().next().filter(|home| home.0 != name) {
            refuse_worker_keys(&name, home, &group)?;
        }
        let mut group = overlay(&defaults, group, position);
        if group.runs_on.is_empty() {
            group.runs_on.push(name.as_str().into());
        }
        groups.insert(GroupName::from(name), group);
    }
    // Offsets in the file become ranks, so that a comment or a blank line changes nothing.
    let mut in_order: Vec<_> = groups.values_mut().collect();
    in_order.sort_by_key(|group| group.position);
    in_order.into_iter().enumerate().for_each(|(rank, group)| group.position = rank);
    groups.iter().try_for_each(|(name, group)| check_group(name, group, &groups))?;
    Ok(groups)
}

fn overlay(base: &Group, group: file::Group, position: usize) -> Group {
    let (share, protection) = (base.share.overlaid(&group), base.protection.overlaid(&group));
    let own_setup = setup(group.start, [group.ready_check, group.script, group.condor_config], group.attributes);
    Group {
        members: group.members.unwrap_or_default(),
        managers: group.managers.unwrap_or_else(|| base.managers.clone()),
        max_request_duration: group.max_request_duration.map_or(base.max_request_duration, |span| span.0),
        budget: group
            .budget
            .map(|budget| Budget { core_hours: budget.core_hours.0, per: budget.per.0 })
            .or(base.budget),
        machines: group.machines.unwrap_or_default(),
        accounting_groups: accounting_names(group.accounting_groups),
        runs_on: group.runs_on.into_iter().flatten().map(|Name(name)| name.into()).collect(),
        position,
        limit: if group.limit.is_some() { limit(group.limit) } else { base.limit },
        share,
        protection,
        guests_make_way: group.guests_make_way.unwrap_or(base.guests_make_way),
        idle_grace: group.idle_grace.unwrap_or(base.idle_grace),
        min_workers: count(group.min_workers).unwrap_or(base.min_workers),
        max_lifetime: group.max_lifetime.map_or(base.max_lifetime, |span| span.0),
        image: text(group.image).or_else(|| base.image.clone()),
        network: text(group.network).or_else(|| base.network.clone()),
        setup: base.setup.clone().followed_by(&own_setup),
    }
}

fn refuse_worker_keys(name: &str, home: &str, group: &file::Group) -> Result<(), Problem> {
    let keys = [
        ("machines", group.machines.is_some()),
        ("limit", group.limit.is_some()),
        ("guarantee", group.guarantee.is_some()),
        ("lend", group.lend.is_some()),
        ("priority", group.priority.is_some()),
        ("weight", group.weight.is_some()),
        ("preemption", group.preemption.is_some()),
        ("restartable", group.restartable.is_some()),
        ("min_runtime", group.min_runtime.is_some()),
        ("max_work_lost", group.max_work_lost.is_some()),
        ("max_evictions", group.max_evictions.is_some()),
        ("guests_make_way", group.guests_make_way.is_some()),
        ("budget", group.budget.is_some()),
        ("idle_grace", group.idle_grace.is_some()),
        ("min_workers", group.min_workers.is_some()),
        ("max_lifetime", group.max_lifetime.is_some()),
        ("image", group.image.is_some()),
        ("network", group.network.is_some()),
        ("start", group.start.is_some()),
        ("ready_check", group.ready_check.is_some()),
        ("script", group.script.is_some()),
        ("condor_config", group.condor_config.is_some()),
        ("attributes", !group.attributes.is_empty()),
    ];
    refuse(&format!("group.{name}"), &keys, &format!("{name} uses {home}'s workers; set this in [group.{home}]"))
}

fn check_group(name: &GroupName, group: &Group, groups: &BTreeMap<GroupName, Group>) -> Result<(), Problem> {
    let wrong = |key: &str, message: String| Err(Problem::at(format!("group.{name}.{key}"), message));
    for (index, target) in group.runs_on.iter().enumerate() {
        let Some(host) = groups.get(target) else {
            return wrong("runs_on", no_such_group(target, groups));
        };
        if host.home() != target {
            return wrong("runs_on", format!("{target} has no workers of its own; name {} instead", host.home()));
        }
        if group.runs_on[..index].contains(target) {
            return wrong("runs_on", format!("list {target} only once"));
        }
    }
    if group.min_workers > group.limit.workers.min(group.limit.cpus) {
        return wrong("min_workers", "is more than the group's limit allows; lower it or raise the limit".into());
    }
    Ok(())
}

fn accounting_names(written: Option<Vec<AccountingName>>) -> Vec<String> {
    written.into_iter().flatten().map(|AccountingName(name)| name).collect()
}

pub fn no_such_group(name: &str, groups: &BTreeMap<GroupName, Group>) -> String {
    format!("there is no group `{name}`; {}", suggest(name, groups.keys().map(|name| &**name)))
}

pub fn hook(written: file::Hook, groups: &BTreeMap<GroupName, Group>) -> Result<HookPolicy, Problem> {
    let hook = HookPolicy {
        stage: written.stage.unwrap_or(Stage::Enforce),
        schedds: written.schedds,
        machines: written.machines,
        fallback_group: written.fallback_group.map(|Name(name)| name.into()),
        accounting_groups: accounting_names(written.accounting_groups),
    };
    if let Some(name) = hook.fallback_group.as_ref().filter(|name| !groups.contains_key(*name)) {
        return Err(Problem::at("hook.fallback_group", no_such_group(name, groups)));
    }
    let own_names = groups.keys().map(|name| (name.to_lowercase(), format!("group.{name}")));
    let mut tables: BTreeMap<_, _> = own_names.collect();
    let lists = groups.iter().map(|(name, group)| (format!("group.{name}"), &group.accounting_groups));
    for (table, names) in lists.chain([("hook".to_owned(), &hook.accounting_groups)]) {
        for name in names {
            if let Some(other) = tables.insert(name.clone(), table.clone()).filter(|other| *other != table) {
                return Err(Problem::at(
                    format!("{table}.accounting_groups"),
                    format!("{name} is already [{other}]'s"),
                ));
            }
        }
    }
    Ok(hook)
}
