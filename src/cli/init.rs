//! `updraft init`: a first configuration, from the cloud and the pool that this host reaches.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use toml::Value;

use crate::{
    model::*,
    policy::Policy,
    pool::Pool,
    site::survey::{self, Flavor},
};

/// Until its admin has seen it work, a first configuration takes no more.
const FIRST_LIMIT: u64 = 200;
const MOST_FLAVORS: usize = 5;
/// What most physics jobs ask for, less a little for flavors that count in thousands.
const MEMORY_PER_CPU: u64 = 1800;
const FALLBACK: &str = "users";
/// The packages make it.
const STATE: &str = "/var/lib/updraft";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  updraft init\n  updraft init --cloud main --image alma9-htcondor\n  updraft init --local --config updraft.toml"
)]
pub struct Options {
    /// The entry of clouds.yaml, if it has several and OS_CLOUD names none
    #[arg(long)]
    cloud: Option<String>,
    /// Default: clouds.yaml beside the configuration, or else where OpenStack's own clients look
    #[arg(long, value_name = "FILE")]
    clouds_file: Option<PathBuf>,
    /// Default: the only one, or the only one with "condor" in its name
    #[arg(long)]
    image: Option<String>,
    /// Default: the only one that is not external
    #[arg(long)]
    network: Option<String>,
    /// Use no cloud, and run workers as processes on this host, to try updraft out
    #[arg(long, conflicts_with_all = ["cloud", "clouds_file", "image", "network"])]
    local: bool,
    /// Print the configuration, and write no file
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(config: &Path, options: Options, json: bool) -> Result<()> {
    let config = std::path::absolute(config)?;
    ensure!(options.dry_run || !config.exists(), "{} exists; move it aside, or use --dry-run", config.display());
    let pool = Pool::open(Arc::new(Policy::parse(&format!("[group.{FALLBACK}]"), &config)?)).await?;
    let mut text = String::from("# Written by `updraft init`. Check an edit with `updraft check`.\n\n");
    if config.starts_with("/etc") {
        text += &format!("database = \"sqlite:{STATE}/updraft.db\"\n\n");
    }
    text += &format!(
        "[pool]\n# Workers join here, so it must be an address that they reach.\ncollector = {}\n\n",
        Value::from(&*pool.identity.collector)
    );
    text += &if options.local { LOCAL_SITE.into() } else { cloud_site(&options, &config).await? };
    text += &groups(&users(&pool).await?, &config);
    let policy = Policy::parse(&text, &config)?;

    if !options.dry_run {
        let write = || {
            config.parent().into_iter().try_for_each(fs::create_dir_all)?;
            File::create_new(&config)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}; name another file with --config", config.display()))?;
    }
    super::print(match (json, options.dry_run) {
        (true, _) => json!({ "ok": true, "written": (!options.dry_run).then_some(&config), "text": text }).to_string(),
        (false, true) => text,
        (false, false) => format!(
            "Wrote {}, with {}. Read it, and then see what it would do with `updraft serve --dry-run`.",
            config.display(),
            counted(policy.groups.len(), "group")
        ),
    });
    Ok(())
}

const LOCAL_SITE: &str = "[site.here]\nkind = \"local\"\nflavors = [{ name = \"small\", cpus = 2, memory = \"4GiB\" }]\nlimit = { cpus = 4 }\n";

async fn cloud_site(options: &Options, config: &Path) -> Result<String> {
    // The broker's own comes first, as the admin's shell may be signed in with another.
    let own = Some(config.with_file_name("clouds.yaml")).filter(|file| file.is_file());
    let file = survey::find_file(options.clouds_file.as_deref().or(own.as_deref())).ok().with_context(|| {
        format!(
            "there is no clouds.yaml beside {}, nor where OpenStack's clients look; give --clouds-file, or --local",
            config.display()
        )
    })?;
    let names = survey::cloud_names(&file)?;
    let usual = std::env::var("OS_CLOUD").ok().filter(|name| names.contains(name));
    let cloud = choose("cloud", options.cloud.as_ref().or(usual.as_ref()), names)?;
    let mut found = survey::read(&cloud, &file).await.with_context(|| format!("cloud {cloud}"))?;
    let has_condor = |image: &String| image.to_lowercase().contains("condor");
    if found.images.iter().any(has_condor) {
        found.images.retain(has_condor);
    }
    let (image, network) = (
        choose("image", options.image.as_ref(), found.images)?,
        choose("network", options.network.as_ref(), found.networks)?,
    );
    let limit = found.quota.limit.cpus.min(FIRST_LIMIT);
    let flavors = ordinary_flavors(&found.flavors, limit);
    ensure!(
        !flavors.is_empty(),
        "cloud {cloud} has no flavor that fits its quota of {}",
        Dimension::Cpus.amount(limit)
    );
    let volume = if flavors.iter().all(|flavor| flavor.has_disk) { "" } else { "volume = { size = \"100GiB\" }\n" };
    let flavors = Value::from(Vec::from_iter(flavors.iter().map(|flavor| &*flavor.name)));
    let [cloud, file, image, network] =
        [cloud, std::path::absolute(file)?.display().to_string(), image, network].map(Value::from);
    Ok(format!(
        "[site.main]\nkind = \"openstack\"\ncloud = {cloud}\nclouds_file = {file}\n# It needs cloud-init and HTCondor.\nimage = {image}\n\
         network = {network}\nflavors = {flavors}\n{volume}# Raise it once you have seen jobs run. The quota applies as well.\nlimit = {{ cpus = {limit} }}\n"
    ))
}

fn choose(kind: &str, stated: Option<&String>, mut all: Vec<String>) -> Result<String> {
    all.sort();
    match (stated, &all[..]) {
        (Some(one), _) | (None, [one]) => Ok(one.clone()),
        (None, []) => bail!("found no {kind}"),
        (None, _) => bail!("found {}; choose one with --{kind}: {}", counted(all.len(), kind), all.join(", ")),
    }
}

/// For each of the smallest numbers of CPUs, the plainest flavor that has enough memory, or else the most.
fn ordinary_flavors(all: &[Flavor], most_cpus: u64) -> Vec<&Flavor> {
    let mut fitting = Vec::from_iter(all.iter().filter(|flavor| flavor.cpus <= most_cpus));
    let plainest = fitting.iter().map(|flavor| (!flavor.has_disk, flavor.extra_specs)).min();
    fitting.retain(|flavor| Some((!flavor.has_disk, flavor.extra_specs)) == plainest);
    fitting.sort_by_key(|flavor| {
        (flavor.cpus, (MEMORY_PER_CPU * flavor.cpus).saturating_sub(flavor.memory), flavor.memory, &flavor.name)
    });
    fitting.dedup_by_key(|flavor| flavor.cpus);
    fitting.truncate(MOST_FLAVORS);
    fitting
}

async fn users(pool: &Pool) -> Result<BTreeSet<(String, Option<String>)>> {
    let mut users = BTreeSet::new();
    for schedd in pool.daemons().await.context("cannot read the pool")?.schedds.keys() {
        match pool.users(schedd).await {
            Ok(found) => users.extend(found),
            Err(error) => eprintln!("updraft: leaving out the users of schedd {schedd}: {error:#}"),
        }
    }
    Ok(users)
}

/// A group for each accounting group in use. Users choose those names, so one that the policy would refuse is left out.
fn groups(users: &BTreeSet<(String, Option<String>)>, config: &Path) -> String {
    let table = |name: &str, owners: Vec<&str>, accounting: Vec<&str>| {
        let accounting = (!accounting.is_empty()).then(|| format!("accounting_groups = {}\n", Value::from(accounting)));
        format!("\n[group.{name}]\nmembers = {}\n{}", Value::from(owners), accounting.unwrap_or_default())
    };
    let mut found =
        BTreeMap::<String, (BTreeSet<&str>, BTreeSet<String>)>::from([(FALLBACK.into(), Default::default())]);
    for (owner, accounting) in users.iter().filter(|(owner, _)| !owner.contains('@')) {
        let top = accounting
            .as_ref()
            .and_then(|name| name.split('.').next())
            .filter(|&top| top != "nice-user")
            .map(str::to_lowercase);
        let name = top.as_deref().map_or(FALLBACK, |top| top.trim_start_matches("group_"));
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if is_plain && Policy::parse(&table(name, vec![owner], top.as_deref().into_iter().collect()), config).is_ok() {
            let (owners, accounting) = found.entry(name.into()).or_default();
            owners.insert(owner);
            accounting.extend(top);
        }
    }
    let tables = found.iter().map(|(name, (owners, accounting))| {
        table(name, owners.iter().copied().collect(), accounting.iter().map(String::as_str).collect())
    });
    format!(
        "\n[hook]\n# No job is refused yet. Remove this line once the members below are right.\nstage = \"stamp\"\n\
         # For users who are in no other group.\nfallback_group = \"{FALLBACK}\"\n\n\
         # From the jobs that the pool has lately had. \"@name\" stands for a unix group.{}",
        String::from_iter(tables)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounting_groups_become_groups_and_odd_names_stay_out() {
        let seen = [
            ("alice", Some("group_cms.prod")),
            ("bob", Some("Group_CMS")),
            ("bob", Some("juno")),
            ("carol", None),
            ("carol", Some("nice-user")),
            ("eve", Some("x]\n[site")),
            ("eve", Some("")),
            ("@wheel", None),
        ];
        let path = Path::new("/updraft.toml");
        let text = groups(&seen.map(|(owner, group)| (owner.into(), group.map(Into::into))).into(), path);
        let policy = Policy::parse(&text, path).unwrap();
        let sizes = policy.groups.iter().map(|(name, group)| (&**name, group.members.len()));
        assert_eq!(Vec::from_iter(sizes), [("cms", 2), ("juno", 1), ("users", 1)], "{text}");
    }

    #[test]
    fn flavors_are_the_plain_ones_with_enough_memory() {
        let all = [
            ("tiny", 1, 512, 0),
            ("small", 1, 2048, 0),
            ("fat", 1, 8192, 0),
            ("gpu", 4, 8192, 1),
            ("lean", 4, 4096, 0),
            ("huge", 64, 131_072, 0),
        ];
        let all = all.map(|(name, cpus, memory, extra_specs)| Flavor {
            name: name.into(),
            cpus,
            memory,
            has_disk: true,
            extra_specs,
        });
        assert_eq!(Vec::from_iter(ordinary_flavors(&all, 20).iter().map(|flavor| &*flavor.name)), ["small", "lean"]);
    }
}
