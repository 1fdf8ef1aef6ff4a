//! The hook commands that look at the whole pool: `verify` and `restamp`.

use anyhow::{Context, Result, ensure};

use super::{Directory, Report};
use crate::{
    audit::{Audit, CLOSED_COLLECTOR, Finding},
    model::*,
    policy::Roster,
    pool::Pool,
};

pub fn unreadable(schedd: &ScheddName, error: &anyhow::Error) -> Finding {
    Finding::gap("schedd_failed", format!("schedd {schedd}: {error:#}"))
}

/// All that there is to say about one schedd's jobs.
pub async fn jobs(pool: &Pool, audit: &Audit<'_>, name: &ScheddName, ad: &ScheddAd) -> Result<Vec<Finding>> {
    let mut findings = audit.jobs(name, ad, &pool.stamps(name).await?);
    let queue = pool.queue(name).await?;
    let classes: Vec<_> = queue.classes.iter().filter(|class| class.foreign_universe.is_none()).collect();
    if !classes.is_empty() && audit.coverage.schedds.contains(&ad.host) {
        let owners = pool.owners_that_suit(&classes, |host| audit.coverage.owner(host).cloned()).await?;
        findings.extend(audit.stranded(name, &classes.into_iter().zip(owners).collect::<Vec<_>>()));
    }
    Ok(findings)
}

pub async fn verify(pool: &Pool, report: &mut Report) -> Result<()> {
    let policy = &pool.policy;
    let roster = Roster::new(policy, &Directory::members_here(policy, Some(pool), report).await?);
    let (daemons, machines) = tokio::try_join!(pool.daemons(), pool.machine_hooks(None))?;
    let (audit, digest) = (Audit::new(policy, &roster, &machines), roster.digest());

    if policy.has_workers() && !pool.admits_workers().await {
        report.add([Finding::gap("collector", format!("the collector: {CLOSED_COLLECTOR}"))]);
    }
    report.add(audit.schedds(&daemons));
    report.add(audit.machines());
    for (name, ad) in &daemons.schedds {
        let findings = async {
            let seems_current = ad.hook.stamps() && ad.hook.fault(&digest).is_none();
            let stale = (seems_current && pool.has_other_map(name, &digest).await?).then(|| {
                let text = format!(
                    "schedd {name} has a stale map: its users.map is not the one that came with its schedd.conf"
                );
                Finding::gap("stale_map", text)
            });
            anyhow::Ok(stale.into_iter().chain(jobs(pool, &audit, name, ad).await?).collect())
        };
        report.add(findings.await.unwrap_or_else(|error| vec![unreadable(name, &error)]));
    }
    report.say(format_args!(
        "{} and {} checked at stage {}: {}",
        counted(daemons.schedds.len(), "schedd"),
        counted(machines.len(), "machine"),
        policy.hook.stage,
        counted(report.gaps(), "gap")
    ));
    Ok(())
}

pub async fn restamp_all(pool: &Pool, only: Option<&str>, report: &mut Report) -> Result<()> {
    let roster = Roster::new(&pool.policy, &Directory::members_here(&pool.policy, Some(pool), report).await?);
    let mut daemons = pool.daemons().await?;
    if let Some(only) = only {
        daemons
            .schedds
            .keys()
            .find(|name| ***name == *only)
            .with_context(|| format!("the collector lists no schedd {only}"))?;
    }
    // Without the hook a stamp is not protected, and its owner could change it.
    daemons.schedds.retain(|name, ad| ad.hook.stamps() && only.is_none_or(|only| **name == *only));
    ensure!(
        !daemons.schedds.is_empty(),
        "no such schedd stamps jobs; run `updraft hook install` on one, at stage stamp or enforce"
    );
    // A map that differs may be newer than this host's policy, or be keeping what the directory has lost.
    let digest = roster.digest();
    for (name, _) in
        daemons.schedds.extract_if(.., |_, ad| !matches!(&ad.hook, HookState::Installed { map, .. } if *map == digest))
    {
        let text =
            format!("schedd {name} is not restamped, as its map differs from this host's policy and unix groups");
        report.add([Finding::gap("stale_map", text)]);
    }
    restamp(pool, &roster, &daemons, true, report).await
}

/// With `report_always` off, it looks for jobs that are out of place only if it has changed some.
pub async fn restamp(
    pool: &Pool,
    roster: &Roster,
    daemons: &Daemons,
    report_always: bool,
    report: &mut Report,
) -> Result<()> {
    for (name, ad) in &daemons.schedds {
        let restamp = async {
            let restamped = pool.restamp(name, roster).await?;
            let text = format!("on {name}, jobs of these users had a stamp that the policy does not give");
            let names = Vec::from_iter(restamped.misstamped);
            report.add((!names.is_empty()).then(|| Finding { names, ..Finding::note("wrong_stamp", text) }));
            report.mention(restamped.problems.iter().map(|problem| Finding::note("own_times", problem)));
            if restamped.jobs > 0 || report_always {
                report.list("done", format_args!("restamped {} on {name}", counted(restamped.jobs, "job")));
                let (jobs, machines) = tokio::try_join!(pool.stamps(name), pool.machine_hooks(None))?;
                let findings = Audit::new(&pool.policy, roster, &machines).jobs(name, ad, &jobs);
                report.mention(findings.into_iter().filter(|finding| finding.kind != "unmapped_accounting"));
            }
            anyhow::Ok(())
        };
        let failure = restamp.await.err();
        report.add(failure.map(|error| unreadable(name, &error)));
    }
    Ok(())
}
