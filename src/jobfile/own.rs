//! updraft's own file: one job, or a table `[job.NAME]` for each of several.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::Value;

use super::NewJob;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Several {
    /// For those that name none.
    group: Option<String>,
    job: BTreeMap<String, toml::Spanned<NewJob>>,
}

pub fn read(text: &str) -> Result<Vec<NewJob>> {
    let top: toml::Table = text.parse().context("it is read as TOML, since it starts with none of < & + (")?;
    ensure!(!top.is_empty(), "it describes no job");
    let each =
        top.get("job").and_then(Value::as_table).into_iter().flat_map(|all| all.values().filter_map(Value::as_table));
    each.chain([&top]).flatten().try_for_each(|(key, value)| check_spelling(key, value))?;
    let Some(tables) = top.get("job") else { return Ok(vec![toml::from_str(text)?]) };
    let are_tables = tables.as_table().is_some_and(|all| all.values().all(Value::is_table));
    ensure!(are_tables, "write `[job.NAME]` for each job, or no table for a single one");
    let Several { group, job } = toml::from_str(text)?;
    let mut jobs = Vec::from_iter(job);
    jobs.sort_by_key(|(_, job)| job.span().start);
    let named = jobs.into_iter().map(|(name, job)| {
        let job = job.into_inner();
        ensure!(job.name.is_none(), "job {name} is named by its table; remove its `name`");
        Ok(NewJob { name: Some(name), group: job.group.or(group.clone()), ..job })
    });
    named.collect()
}

/// What people write by habit from other schedulers, where it could mean two things.
fn check_spelling(key: &str, value: &Value) -> Result<()> {
    match (key, value) {
        ("memory" | "writes", Value::Integer(size)) => {
            bail!("`{key} = {size}` has no unit; write one, as in \"{size}MiB\"")
        }
        ("time", Value::Integer(span)) => bail!("`time = {span}` has no unit; write one, as in \"{span}m\""),
        ("array", Value::Integer(count)) => {
            bail!("`array = {count}` may be a count or an index; write \"1-{count}\" or \"{count}\"")
        }
        ("command", Value::String(_)) => {
            bail!("`command` is a list, as in [\"echo\", \"hi\"]; a line for a shell is a `script`")
        }
        _ => Ok(()),
    }
}

/// The keys that it sets.
pub fn keys(job: &NewJob) -> Result<toml::Table> {
    let mut keys = toml::Table::try_from(job)?;
    keys.retain(|_, value| {
        value.as_array().is_none_or(|it| !it.is_empty()) && value.as_table().is_none_or(|it| !it.is_empty())
    });
    Ok(keys)
}

pub fn write(jobs: &[NewJob]) -> Result<String> {
    if let [job] = jobs {
        return Ok(keys(job)?.to_string());
    }
    let table = |(place, job): (usize, &NewJob)| {
        let (name, keys) =
            (job.name.clone().unwrap_or(format!("job{}", place + 1)), keys(&NewJob { name: None, ..job.clone() })?);
        Ok(toml::to_string(&BTreeMap::from([("job", BTreeMap::from([(name, keys)]))]))?)
    };
    Ok(jobs.iter().enumerate().map(table).collect::<Result<Vec<_>>>()?.join("\n"))
}
