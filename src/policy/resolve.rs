//! Fills in the defaults, and checks what no single value can show.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    error::Problem,
    file::{self, File},
    values::{AttributeName, Count, Expression, Kind, Line, Name, NameOr},
    *,
};
use crate::model::minutes;

const JOIN_TIMEOUT: Duration = minutes(20);
const MAX_BOOTING: u64 = 100;
const MAX_CREATING: u64 = 8;
const LOCAL_DISK: MiB = MiB(20 << 10);

pub fn policy(file: File, directory: &Path) -> Result<Policy, Problem> {
    let database = Database::new(file.database.as_deref(), directory)?;
    let anchor = database.anchor(directory);
    let is_zero = count(file.brakes.removal_budget) == Some(0);
    refuse("brakes", &[("removal_budget", is_zero)], "must be at least 1; to remove nothing, `updraft pause deletes`")?;
    let mut sites = BTreeMap::new();
    for (Name(name), written) in file.site {
        let resolved = site(&name, written, directory, &anchor)?;
        sites.insert(name.into(), resolved);
    }
    let groups = groups::groups(file.defaults, file.group)?;
    let policy = Policy {
        name: file.name.map(|Name(name)| name.into()),
        api: Api::new((file.listen, file.socket, file.api), directory, &anchor, &groups)?,
        database,
        retention: Retention::new(file.retention)?,
        brakes: BrakePolicy {
            removal_budget: count(file.brakes.removal_budget),
            removal_interval: file.brakes.removal_interval.map_or(minutes(1), |span| span.0),
        },
        pool: PoolPolicy {
            collector: text(file.pool.collector),
            uid_domain: text(file.pool.uid_domain),
            filesystem_domain: text(file.pool.filesystem_domain),
            signing_key: text(file.pool.signing_key),
            ccb: file.pool.ccb.unwrap_or(true),
        },
        data: DataPolicy::new(file.data, &sites, directory)?,
        scripts_in: file.policies.map(|path| directory.join(path)),
        scripts: Vec::new(),
        sites,
        hook: groups::hook(file.hook, &groups)?,
        sharing: Sharing::new(file.sharing)?,
        groups,
    };
    check_groups_of_sites(&policy)?;
    shares::check(&policy)?;
    Ok(policy)
}

fn check_groups_of_sites(policy: &Policy) -> Result<(), Problem> {
    for (site, name) in
        policy.sites.iter().flat_map(|(site, it)| it.groups.iter().flatten().map(move |name| (site, name)))
    {
        let why = match policy.groups.get(name).map(Group::home) {
            None => groups::no_such_group(name, &policy.groups),
            Some(home) if home != name => format!("{name} uses {home}'s workers, so name {home}"),
            Some(_) => continue,
        };
        return Err(Problem::at(format!("site.{site}.groups"), why));
    }
    Ok(())
}

pub fn text(line: Option<Line>) -> Option<String> {
    line.map(|Line(text)| text)
}

pub fn count(count: Option<Count>) -> Option<u64> {
    count.map(|Count(count)| count)
}

/// Refuses the first of `keys` that is set.
pub fn refuse(table: &str, keys: &[(&str, bool)], why: &str) -> Result<(), Problem> {
    match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(Problem::at(format!("{table}.{key}"), why)),
        None => Ok(()),
    }
}

pub fn limit(written: Option<file::Limit>) -> Usage {
    let written = written.unwrap_or_default();
    Usage {
        cpus: count(written.cpus).unwrap_or(u64::MAX),
        memory: written.memory.map_or(u64::MAX, |size| size.0),
        gpus: count(written.gpus).unwrap_or(u64::MAX),
        workers: count(written.workers).unwrap_or(u64::MAX),
    }
}

pub fn setup(
    start: Option<Expression>,
    [ready_check, script, condor_config]: [Option<String>; 3],
    attributes: BTreeMap<AttributeName, Attribute>,
) -> Setup {
    Setup {
        start: start.into_iter().map(|Expression(text)| text).collect(),
        ready_checks: ready_check.into_iter().collect(),
        scripts: script.into_iter().collect(),
        condor_config: condor_config.into_iter().collect(),
        attributes: attributes.into_iter().map(|(AttributeName(name), value)| (name, value)).collect(),
    }
}

fn site(name: &str, mut site: file::Site, directory: &Path, database: &Path) -> Result<Site, Problem> {
    let table = format!("site.{name}");
    let names: BTreeSet<_> = site.flavors.iter().map(|flavor| &flavor.0.name.0).collect();
    if names.is_empty() && !matches!(site.kind, Kind::Cluster(_)) {
        return Err(Problem::at(table, "add the key `flavors`, with at least one"));
    }
    refuse(&table, &[("flavors", names.len() < site.flavors.len())], "list each flavor only once")?;
    refuse(
        &table,
        &[("max_booting", count(site.max_booting) == Some(0)), ("max_creating", count(site.max_creating) == Some(0))],
        "must be at least 1",
    )?;
    refuse(&table, &[("flavors", names.iter().any(|name| name.starts_with('(')))], "a name cannot start with `(`")?;
    refuse_keys_of_other_kinds(&table, &site)?;
    let texts = [site.ready_check.take(), site.script.take(), site.condor_config.take()];
    Ok(Site {
        limit: limit(site.limit),
        groups: site.groups.take().map(|names| names.into_iter().map(|Name(name)| name.into()).collect()),
        rses: data::names(std::mem::take(&mut site.rses)),
        gfarm_hosts: data::names(std::mem::take(&mut site.gfarm_hosts)),
        storage: site.storage.take().map(|storage| Storage::new(&table, storage, directory)).transpose()?,
        prices: site
            .flavors
            .iter()
            .filter_map(|flavor| Some((flavor.0.name.0.as_str().into(), flavor.0.price?.0)))
            .collect(),
        max_booting: count(site.max_booting).unwrap_or(MAX_BOOTING),
        max_creating: count(site.max_creating).unwrap_or(MAX_CREATING),
        join_timeout: site.join_timeout.map_or(JOIN_TIMEOUT, |span| span.0),
        setup: setup(site.start.take(), texts, std::mem::take(&mut site.attributes)),
        kind: match site.kind {
            Kind::OpenStack => SiteKind::OpenStack(Box::new(openstack(&table, site, directory)?)),
            Kind::Cluster(dialect) => SiteKind::Cluster(ClusterSite::new(&table, dialect, site, directory)?.into()),
            Kind::Local => {
                let beside_database = database.with_file_name("workers").join(name);
                let directory = site.directory.as_ref().map_or(beside_database, |path| directory.join(path));
                SiteKind::Local(local(&table, site, directory)?)
            }
        },
    })
}

fn openstack(table: &str, site: file::Site, directory: &Path) -> Result<OpenStackSite, Problem> {
    let is_sized = site.flavors.iter().any(|f| f.0.cpus.is_some() || f.0.memory.is_some() || f.0.disk.is_some());
    refuse(table, &[("flavors", is_sized)], "sizes are read from the cloud; give only `name`, `gpus` and `price`")?;
    let volume_gib = site.volume.as_ref().map(|volume| volume.size.0.div_ceil(1024));
    let is_tiny = site.volume.as_ref().is_some_and(|volume| volume.size < MiB(1024));
    refuse(table, &[("volume", is_tiny)], "a bare number is MiB; give a size such as \"100GiB\"")?;
    Ok(OpenStackSite {
        cloud: text(site.cloud),
        clouds_file: site.clouds_file.map(|path| directory.join(path)),
        cacert: site.cacert.map(|path| directory.join(path)),
        flavors: site.flavors.into_iter().map(|flavor| (flavor.0.name.0.into(), count(flavor.0.gpus))).collect(),
        server: ServerSpec {
            image: text(site.image).ok_or_else(|| Problem::at(table, "add the key `image`"))?,
            network: text(site.network),
            security_groups: site.security_groups.into_iter().flatten().map(|Line(name)| name).collect(),
            key_pair: text(site.key_pair),
            availability_zone: text(site.availability_zone),
            config_drive: site.config_drive.unwrap_or(false),
            volume_gib,
            volume_type: site.volume.and_then(|volume| text(volume.r#type)),
            close_metadata: site.close_metadata.unwrap_or(true),
        },
    })
}

fn local(table: &str, site: file::Site, directory: PathBuf) -> Result<LocalSite, Problem> {
    let limit = limit(site.limit);
    let is_endless = limit.cpus == u64::MAX && limit.memory == u64::MAX && limit.workers == u64::MAX;
    refuse(table, &[("limit", is_endless)], "a local site has no quota, so give it a limit such as { cpus = 8 }")?;
    Ok(LocalSite { directory, flavors: sized_flavors(table, site.flavors)? })
}

fn refuse_keys_of_other_kinds(table: &str, site: &file::Site) -> Result<(), Problem> {
    let of_clouds = [
        ("script", site.script.is_some()),
        ("cloud", site.cloud.is_some()),
        ("clouds_file", site.clouds_file.is_some()),
        ("cacert", site.cacert.is_some() && site.kind == Kind::Local),
        ("image", site.image.is_some()),
        ("network", site.network.is_some()),
        ("security_groups", site.security_groups.is_some()),
        ("key_pair", site.key_pair.is_some()),
        ("availability_zone", site.availability_zone.is_some()),
        ("config_drive", site.config_drive.is_some()),
        ("volume", site.volume.is_some()),
        ("close_metadata", site.close_metadata.is_some()),
    ];
    let of_clusters = [
        ("ssh", site.ssh.is_some()),
        ("ssh_config", site.ssh_config.is_some()),
        ("run_as", site.run_as.is_some()),
        ("reserve_as", site.reserve_as.is_some()),
        ("environment", site.environment.is_some()),
        ("prologue", site.prologue.is_some()),
        ("queue", site.queue.is_some()),
        ("parallel_environment", site.parallel_environment.is_some()),
        ("submit_options", site.submit_options.is_some()),
        ("max_time", site.max_time.is_some()),
        ("contact", site.contact.is_some()),
        ("fork_contact", site.fork_contact.is_some()),
        ("full_proxy", site.full_proxy.is_some()),
        ("url", site.url.is_some()),
        ("program", site.program.is_some()),
        ("token_file", site.token_file.is_some()),
    ];
    if !matches!(site.kind, Kind::Cluster(_)) {
        refuse(table, &of_clusters, "only a cluster has this key; remove it")?;
    }
    match site.kind {
        Kind::OpenStack => {
            refuse(table, &[("directory", site.directory.is_some())], "a cloud has no such key; remove it")
        }
        _ => refuse(table, &of_clouds, "only an openstack site has this key; remove it"),
    }
}

pub fn sized_flavors(
    table: &str,
    written: Vec<NameOr<file::Flavor>>,
) -> Result<BTreeMap<FlavorName, Resources>, Problem> {
    let mut flavors = BTreeMap::new();
    for NameOr(flavor) in written {
        let (Some(Count(cpus @ 1..)), Some(MiB(memory @ 1..))) = (flavor.cpus, flavor.memory) else {
            let example = format!("{{ name = {:?}, cpus = 2, memory = \"4GiB\" }}", flavor.name.0);
            return Err(Problem::at(format!("{table}.flavors"), format!("here a flavor needs a size: {example}")));
        };
        let (disk, gpus) = (flavor.disk.unwrap_or(LOCAL_DISK).0, count(flavor.gpus).unwrap_or(0));
        flavors.insert(flavor.name.0.into(), Resources { cpus, memory, disk, gpus });
    }
    Ok(flavors)
}
