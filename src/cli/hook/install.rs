//! The hook commands that change this host: `install`, `sync` and `uninstall`.
//!
//! A machine starts to trust stamps only when every covered schedd has the hook and no job from
//! before it, which could carry a forged one.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::{Consent, Directory, Report, survey};
use crate::{
    audit::{self, Audit, Finding},
    model::*,
    policy::{Coverage, Roster, UnixGroups},
    pool::{
        Pool,
        hook::{Change, Host, Role},
    },
};

/// For the daemons to act on a reconfig and tell the collector.
const PATIENCE: Duration = minutes(2);

/// One role's part of the hook on this host, and what it takes to get there.
struct Part {
    role: Role,
    is_wanted: bool,
    changes: Vec<Change>,
}

struct Setup<'p> {
    host: Host<'p>,
    coverage: Coverage,
    /// Empty on a host that has no covered schedd, and so needs no directory.
    roster: Roster,
    parts: Vec<Part>,
    _lock: std::fs::File,
}

pub async fn install(pool: &Pool, consent: Consent, directory: Directory, report: &mut Report) -> Result<()> {
    let setup = Setup::plan(Host::read(pool).await?, Some(directory), report).await?;
    let roles: Vec<_> =
        setup.parts.iter().filter(|part| part.is_wanted).map(|part| setup.describe(part.role)).collect();
    let roles = if roles.is_empty() { "nothing that the policy covers".into() } else { roles.join(", ") };
    report.say(format_args!("{} at stage {}: {roles}", setup.host.name, pool.policy.hook.stage));
    setup.show(report);
    setup.preview(report).await.context("cannot read the pool, so nothing is changed")?;
    if consent.is_given(report)? {
        setup.host.make_home()?;
        setup.carry_out(report).await?;
        report.say("The hook is installed here. `updraft hook verify` checks the whole pool.");
    }
    Ok(())
}

pub async fn sync(pool: &Pool, directory: Directory, report: &mut Report) -> Result<()> {
    let host = Host::read(pool).await?;
    ensure!(host.home().exists(), "the hook is not installed here; run `updraft hook install`");
    let setup = Setup::plan(host, Some(directory), report).await?;
    ensure!(setup.host.home().exists(), "the hook has just been uninstalled");
    setup.show(report);
    setup.carry_out(report).await
}

pub async fn uninstall(pool: &Pool, consent: Consent, report: &mut Report) -> Result<()> {
    let setup = Setup::plan(Host::read(pool).await?, None, report).await?;
    setup.show(report);
    let names = setup.machines_left_unserved().await.unwrap_or_default();
    let text = "this schedd's new jobs will not run on machines that still check stamps";
    report.add((!names.is_empty()).then(|| Finding { names, ..Finding::note("still_enforcing", text) }));
    if consent.is_given(report)? {
        let applied = setup.apply(&Role::ALL, report).await;
        // With this gone, the timer installs nothing. It stays if it holds anything that is not ours.
        std::fs::remove_dir(setup.host.home()).ok();
        applied?;
        report.say("The hook is not installed here.");
    }
    Ok(())
}

impl Consent {
    fn is_given(&self, report: &Report) -> Result<bool> {
        if self.dry_run {
            report.say("This was a dry run, and nothing is changed.");
        } else if !self.yes {
            eprint!("Go ahead? [y/N] ");
            std::io::stderr().flush()?;
            let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(
                ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
                "nothing is changed; answer y, or pass --yes"
            );
        }
        Ok(!self.dry_run)
    }
}

impl<'p> Setup<'p> {
    /// With no `directory`, it is the plan to remove everything.
    async fn plan(host: Host<'p>, directory: Option<Directory>, report: &mut Report) -> Result<Self> {
        let (policy, lock) = (&host.pool.policy, host.lock()?);
        let coverage = Coverage::new(policy);
        let is_wanted = |role| {
            let is_covered = match role {
                Role::Schedd => coverage.schedds.contains(&host.name),
                Role::Collector => policy.has_workers(),
                Role::Machine => coverage.owner(&host.name).is_some(),
            };
            is_covered && host.roles.contains(&role) && directory.is_some()
        };
        let unix = match directory.as_ref().filter(|_| is_wanted(Role::Schedd)) {
            Some(directory) => directory.members(policy, Some(&host.home()), report).await?,
            None => UnixGroups::new(),
        };
        let part = |role| {
            let changes = if is_wanted(role) { host.additions(role, &unix) } else { host.removals(role) };
            Ok(Part { role, is_wanted: is_wanted(role), changes: changes? })
        };
        let parts = Role::ALL.into_iter().map(part).collect::<Result<_>>()?;
        Ok(Self { roster: Roster::new(policy, &unix), host, coverage, parts, _lock: lock })
    }

    fn wants(&self, role: Role) -> bool {
        self.parts.iter().any(|part| part.role == role && part.is_wanted)
    }

    fn owner(&self) -> Option<&GroupName> {
        self.coverage.owner(&self.host.name).filter(|_| self.wants(Role::Machine))
    }

    fn describe(&self, role: Role) -> String {
        self.owner().filter(|_| role == Role::Machine).map_or(role.to_string(), |owner| format!("machine of {owner}"))
    }

    fn show(&self, report: &mut Report) {
        self.parts.iter().flat_map(|part| &part.changes).for_each(|change| report.list("changes", change));
    }

    async fn own_schedds(&self) -> Result<Daemons> {
        let mut daemons = self.host.pool.daemons().await?;
        daemons.schedds.retain(|_, ad| ad.host == self.host.name);
        Ok(daemons)
    }

    async fn preview(&self, report: &mut Report) -> Result<()> {
        let pool = self.host.pool;
        if self.wants(Role::Schedd) {
            let (daemons, machines) = tokio::try_join!(self.own_schedds(), pool.machine_hooks(None))?;
            ensure!(!daemons.schedds.is_empty(), "the collector lists no schedd on {}", self.host.name);
            let audit = Audit::new(&pool.policy, &self.roster, &machines);
            for (name, ad) in &daemons.schedds {
                let findings = survey::jobs(pool, &audit, name, ad).await?;
                report.mention(findings.into_iter().filter(|finding| finding.kind != "wrong_stamp"));
            }
        } else if let Some(owner) = self.owner().filter(|_| pool.policy.hook.stage == Stage::Enforce) {
            for name in pool.daemons().await?.schedds.keys() {
                match pool.stamps(name).await {
                    Ok(jobs) => report.add(audit::shut_out(name, &jobs, &self.host.name, owner)),
                    Err(error) => report.mention([survey::unreadable(name, &error)]),
                }
            }
        }
        Ok(())
    }

    /// If a schedd here is about to stop stamping, the other machines that still go by stamps.
    async fn machines_left_unserved(&self) -> Result<Vec<String>> {
        let will_stamp = self.wants(Role::Schedd) && self.host.pool.policy.hook.stage >= Stage::Stamp;
        let is_changing = self.parts.iter().any(|part| part.role == Role::Schedd && !part.changes.is_empty());
        if will_stamp || !is_changing || !self.own_schedds().await?.schedds.values().any(|ad| ad.hook.stamps()) {
            return Ok(Vec::new());
        }
        let machines = self.host.pool.machine_hooks(None).await?.into_iter();
        Ok(machines
            .filter(|(host, seen)| seen.enforced.is_some() && *host != self.host.name)
            .map(|(host, _)| host)
            .collect())
    }

    async fn carry_out(&self, report: &mut Report) -> Result<()> {
        let names = self.machines_left_unserved().await?;
        if !names.is_empty() {
            let text = "this schedd goes on stamping, and nothing is changed, until these machines have stopped checking stamps";
            bail!("{text}: {}", names[..names.len().min(5)].join(", "));
        }
        let (pool, stage) = (self.host.pool, self.host.pool.policy.hook.stage);
        let starts_to_trust =
            stage == Stage::Enforce && self.wants(Role::Machine) && self.host.enforced_group().await?.is_none();
        self.apply(if starts_to_trust { &[Role::Schedd, Role::Collector] } else { &Role::ALL }, report).await?;
        if self.wants(Role::Schedd) && stage >= Stage::Stamp {
            survey::restamp(pool, &self.roster, &self.own_schedds().await?, false, report).await?;
        }
        if starts_to_trust {
            self.check_stamps().await.context("this machine is left as it was")?;
            self.apply(&[Role::Machine], report).await?;
        }
        Ok(())
    }

    async fn check_stamps(&self) -> Result<()> {
        let pool = self.host.pool;
        let mut schedds = pool.daemons().await?.schedds;
        schedds.retain(|_, ad| self.coverage.schedds.contains(&ad.host));
        ensure!(!schedds.is_empty(), "the collector lists no schedd that is covered");
        for (name, ad) in &schedds {
            ensure!(ad.hook.stamps(), "schedd {name} does not stamp jobs yet; run `updraft hook install` there first");
            let is_unfounded = pool.has_unfounded_stamp(name).await.with_context(|| format!("schedd {name}"))?;
            ensure!(
                !is_unfounded,
                "schedd {name} has jobs from before the hook; run `updraft hook restamp` there first"
            );
        }
        Ok(())
    }

    /// Puts these roles' files in place, and waits until the daemons go by them.
    async fn apply(&self, roles: &[Role], report: &mut Report) -> Result<()> {
        let parts = || self.parts.iter().filter(|part| roles.contains(&part.role));
        let changes: Vec<_> = parts().flat_map(|part| part.changes.clone()).collect();
        let wanted: Vec<_> = parts().filter(|part| part.is_wanted).map(|part| part.role).collect();
        self.host.apply(&changes, &wanted).await.context("the files are left as they were")?;

        let watched: Vec<_> = parts().filter(|part| part.is_wanted || !part.changes.is_empty()).collect();
        // An earlier run may have ended between the files and the reconfig.
        if changes.is_empty() && self.check_daemons(&watched).await.is_ok() {
            return Ok(());
        }
        let hint =
            "the files are changed, but HTCondor has not taken them up; reload it if it is running, and run this again";
        self.host.reconfigure().await.context(hint)?;
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) = self.check_daemons(&watched).await {
            if Instant::now() > deadline {
                bail!(error.context(hint));
            }
            sleep(Duration::from_millis(250)).await;
        }
        report.list("done", "reconfigured HTCondor");
        Ok(())
    }

    async fn check_daemons(&self, parts: &[&Part]) -> Result<()> {
        let pool = self.host.pool;
        for &&Part { role, is_wanted, .. } in parts.iter().filter(|part| self.host.roles.contains(&part.role)) {
            let is_current = match role {
                Role::Schedd => {
                    let (schedds, digest) = (self.own_schedds().await?.schedds, self.roster.digest());
                    let is_current = |ad: &ScheddAd| match is_wanted {
                        true => ad.hook.fault(&digest).is_none(),
                        false => ad.hook == HookState::Missing,
                    };
                    schedds.values().all(is_current) && !(is_wanted && schedds.is_empty())
                }
                Role::Collector => pool.admits_workers().await == is_wanted,
                Role::Machine => {
                    let enforced = self.owner().filter(|_| pool.policy.hook.stage == Stage::Enforce);
                    let machines = pool.machine_hooks(Some(&self.host.name)).await?;
                    machines
                        .values()
                        .all(|seen| seen.enforced.as_ref() == enforced && seen.group.as_ref() == self.owner())
                }
            };
            ensure!(is_current, "the {role} does not go by its files; `updraft hook verify` says more");
        }
        Ok(())
    }
}
