//! `updraft check`: the file, and with `--online` every right and name that the broker needs.

use std::{process::ExitCode, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde_json::json;

use super::check_boot;
use crate::{
    audit,
    daemon::{Counters, Executor},
    data::Catalogs,
    model::*,
    policy::{Coverage, Database, Identity, Policy, Recipe},
    pool::{self, Pool},
    site,
    store::{Session, Store},
};

#[derive(clap::Args)]
pub struct Options {
    /// Also try the pool, the sites and every name in the file. It changes nothing
    #[arg(long)]
    online: bool,
    /// After that, boot one worker at each site, run one job on it and delete it
    #[arg(long)]
    boot: bool,
    #[command(flatten)]
    target: check_boot::Target,
}

/// Prints each result as it comes, or keeps them all for JSON.
pub struct Report {
    json: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    check: String,
    ok: bool,
    detail: String,
}

impl Report {
    pub fn add<T>(
        &mut self,
        check: impl ToString,
        result: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let detail = result.as_ref().map_or_else(|error| format!("{error:#}"), describe);
        let check = Check { check: check.to_string(), ok: result.is_ok(), detail };
        if !self.json {
            let colon = if check.detail.is_empty() { "" } else { ": " };
            super::print(format_args!(
                "{:6}{}{colon}{}",
                if check.ok { "ok" } else { "FAIL" },
                check.check,
                check.detail
            ));
        }
        self.checks.push(check);
        result.ok()
    }

    pub fn pass<T>(&mut self, check: impl ToString, result: Result<T>) -> Option<T> {
        self.add(check, result, |_| String::new())
    }

    pub fn is_ok(&self) -> bool {
        self.checks.iter().all(|check| check.ok)
    }
}

pub async fn run(policy: Policy, options: Options, json: bool) -> Result<ExitCode> {
    let (policy, mut report) = (Arc::new(policy), Report { json, checks: Vec::new() });
    report.add("configuration", scripts_fit(&policy), |()| {
        let scripts = String::from_iter(policy.scripts.iter().map(|script| format!(", {}", script.name)));
        format!("{}, {}{scripts}", counted(policy.sites.len(), "site"), counted(policy.groups.len(), "group"))
    });
    if (options.online || options.boot)
        && let Some(executor) = online(policy, &mut report).await
        && options.boot
        && report.is_ok()
    {
        check_boot::run(executor, options.target, &mut report).await?;
    }
    if json {
        super::print(json!({ "ok": report.is_ok(), "checks": report.checks }));
    }
    Ok(if report.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A worker that is never created, and its recipe, for each group at each site.
fn samples(policy: &Policy, identity: &Identity) -> Vec<(Launch, Recipe)> {
    let pairs = policy.sites.keys().flat_map(|site| policy.groups_at(site).map(move |group| (site, group)));
    let sample = |(site, group): (&SiteName, &GroupName)| {
        let offer = OfferKey { group: group.clone(), site: site.clone(), flavor: "sample".into() };
        let size = Resources { cpus: 1, memory: 1024, disk: 1024, gpus: 0 };
        let worker = Worker::intend(Worker::CHECK_PREFIX, 0, offer, size, "".into(), Timestamp(0));
        (Launch::for_check(worker), Recipe::new(policy, identity, site, group))
    };
    pairs.map(sample).collect()
}

fn scripts_fit(policy: &Policy) -> Result<()> {
    // Stand-ins at least as long as the real values.
    let (identity, token) =
        (Identity::new(policy.name.clone(), "x".repeat(200), "x".repeat(100)), "x".repeat(600).into());
    let for_vms = samples(policy, &identity).into_iter().filter(|(_, recipe)| recipe.server.is_some());
    for_vms.map(|(launch, recipe)| pool::boot::script(&launch, &recipe, &token)).try_for_each(|script| script.map(drop))
}

async fn online(policy: Arc<Policy>, report: &mut Report) -> Option<Executor> {
    let reached = match &policy.database {
        Database::Postgres(_) => Session::probe(&policy.database).await,
        Database::Sqlite(file) => {
            let directory = file.parent().unwrap_or(file);
            tempfile::tempfile_in(directory)
                .map(drop)
                .with_context(|| format!("cannot write in {}", directory.display()))
        }
    };
    report.pass("database", reached);
    let roster = report
        .add("members", pool::directory::roster(&policy).await, |roster| format!("{} in all", roster.users.len()));
    let pool = report.add("HTCondor's tools", Pool::open(policy.clone()).await, |pool| {
        pool.version.trim_matches(['$', ' ']).to_owned()
    })?;
    check_pool(&pool, &roster.unwrap_or_default().digest(), report).await;

    let clouds = report.pass("sites' credentials", site::open(&policy, &pool.identity))?;
    let samples = samples(&policy, &pool.identity);
    if let Some((launch, recipe)) = samples.first() {
        report.pass("workers' tokens", pool.accepts_token(&launch.worker, recipe).await);
    }
    for (name, cloud) in &clouds {
        if let Some((cluster, site)) = cloud.as_cluster().zip(policy.sites[name].cluster()) {
            for account in std::collections::BTreeSet::from_iter(site.accounts()) {
                let login = Login { site: name.clone(), account: account.into() };
                let seen = cluster
                    .visit(&account.into(), &Visit { login, watches: Vec::new(), with_load: true, keep: None })
                    .await;
                let seen = seen.and_then(|seen| seen.load.context("it shows no load"));
                report.add(format_args!("cluster {name} as {account}"), seen, |load| {
                    format!("{} of {} free", load.free_cpus, counted(load.cpus, "CPU"))
                });
            }
            if site.flavors.is_empty() {
                continue;
            }
        }
        let sizes = |catalog: &Catalog| {
            catalog.flavors.iter().map(|(name, size)| format!("{name} ({size})")).collect::<Vec<_>>().join("; ")
        };
        let catalog = async {
            let catalog = cloud.catalog().await?;
            ensure!(catalog.problems.is_empty(), "{}", catalog.problems.join("; "));
            Ok(catalog)
        };
        if report.add(format_args!("site {name}: flavors and images"), catalog.await, sizes).is_none() {
            continue;
        }
        report.add(
            format_args!("site {name}: servers and quota"),
            cloud.read(&[], true).await.map_err(Into::into),
            |reading| {
                let left = reading
                    .quota
                    .filter(|quota| quota.limit.cpus < u64::MAX)
                    .map(|quota| (quota.limit - quota.used).cpus);
                let ours = reading.servers.iter().filter(|server| server.mark.is_some()).count();
                format!(
                    "{ours} of ours, {}",
                    left.map_or("no CPU quota".into(), |cpus| format!("{} free", Dimension::Cpus.amount(cpus)))
                )
            },
        );
        let mut tried = Vec::new();
        for (launch, recipe) in samples.iter().filter(|(launch, _)| launch.worker.offer.site == *name) {
            if !tried.contains(&(&recipe.server, &recipe.setup)) {
                tried.push((&recipe.server, &recipe.setup));
                let verified = async {
                    cloud.verify(recipe).await?;
                    pool.accepts_configuration(launch, recipe).await
                };
                report.pass(format_args!("site {name}: workers for {}", launch.worker.offer.group), verified.await);
            }
        }
    }
    let catalogs = check_data(&policy, report).await?;
    Some(Executor {
        catalogs,
        store: Store::new(&policy.database).ok()?,
        counters: Counters::new(&policy).ok()?,
        policy,
        pool,
        clouds,
    })
}

async fn check_data(policy: &Arc<Policy>, report: &mut Report) -> Option<Catalogs> {
    let open = async {
        let catalogs = Catalogs::open(policy)?;
        catalogs.verify().await.map(|()| catalogs)
    };
    let catalogs = if policy.minds_data() { report.pass("data catalogs", open.await)? } else { open.await.ok()? };
    for site in policy.sites.keys().filter(|site| policy.storage_of(site).is_some()) {
        let free = catalogs.free_space(site).await;
        report.add(format_args!("site {site}: storage"), free, |free| format!("{} free", MiB(*free)));
    }
    Some(catalogs)
}

async fn check_pool(pool: &Pool, digest: &str, report: &mut Report) {
    let daemons = async {
        let daemons = pool.daemons().await?;
        ensure!(!daemons.schedds.is_empty(), "it lists no schedd");
        pool.slots().await.map(|_| daemons)
    };
    let Some(daemons) = report.pass(format_args!("collector {}", pool.identity.collector), daemons.await) else {
        return;
    };
    let has_workers = pool.policy.has_workers();
    if has_workers {
        report.pass("collector: the hook", pool.admits_workers().await.then_some(()).context(audit::CLOSED_COLLECTOR));
    }
    let rights = [
        ("collector", "ADMINISTRATOR", "drain workers"),
        ("collector", "ADVERTISE_STARTD", "remove slots' ads"),
        ("collector", "ADVERTISE_MASTER", "remove masters' ads"),
        ("negotiator", "ADMINISTRATOR", "start a cycle"),
    ];
    for (daemon, right, purpose) in rights.into_iter().filter(|_| has_workers) {
        report.pass(format_args!("{daemon}: right to {purpose} ({right})"), pool.has_right(daemon, right).await);
    }
    report.add("negotiator", pool.negotiator().await, |negotiator| {
        negotiator.cycle.map(|cycle| format!("a cycle every {}", roughly(cycle))).unwrap_or_default()
    });
    let covered = Coverage::new(&pool.policy).schedds;
    for (name, ad) in &daemons.schedds {
        let idle = |queue: &Queue| format!("{} idle", queue.classes.iter().map(|class| class.idle).sum::<u64>());
        if report.add(format_args!("schedd {name}"), pool.queue(name).await, idle).is_some()
            && covered.contains(&ad.host)
        {
            if pool.policy.may_evict() || pool.policy.minds_data() {
                report.pass(format_args!("schedd {name}: right to evict jobs"), pool.is_queue_superuser(name).await);
            }
            let fault = ad.hook.fault(digest).map_or(Ok(()), |(_, fault)| Err(anyhow!("it {fault}")));
            report.pass(format_args!("schedd {name}: the hook"), fault);
        }
    }
}
