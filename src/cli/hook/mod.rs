//! `updraft hook`.

mod explain;
mod install;
mod report;
mod survey;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, bail};

use self::report::Report;
use crate::{
    audit::Finding,
    policy::{Doubt, Policy, UnixGroups},
    pool::{Pool, directory, hook},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what would change on this host, then install the hook and restamp the queued jobs
    Install {
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        directory: Directory,
    },
    /// Take the hook off this host
    Uninstall(Consent),
    /// Bring an installed hook up to date with the policy and the unix groups; the timer runs this
    Sync(Directory),
    /// Give queued jobs the stamps that the policy gives them now
    Restamp {
        /// Only this schedd, and not every one that has the hook
        #[arg(long, value_name = "NAME")]
        schedd: Option<String>,
    },
    /// Check the live pool against the policy, and name each gap
    Verify,
    /// Say where a user's jobs may run, and why
    Explain {
        /// A name, or name@domain
        user: String,
    },
    /// Write the files, for Puppet or Ansible to put in place
    Render {
        /// Where they are written
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Where they will be on the hosts, if that is not --out
        #[arg(long, value_name = "DIR")]
        path: Option<PathBuf>,
        #[command(flatten)]
        directory: Directory,
    },
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only show what would change
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

#[derive(clap::Args, Default)]
pub struct Directory {
    /// Accept unix groups that have lost most of their members
    #[arg(long)]
    trust_directory: bool,
}

pub async fn run(policy: Policy, command: Command, json: bool) -> Result<ExitCode> {
    let (policy, mut report) = (Arc::new(policy), Report::new(json));
    let pool = Pool::open(policy.clone());
    let result = async {
        match command {
            Command::Install { consent, directory } => {
                install::install(&pool.await?, consent, directory, &mut report).await
            }
            Command::Uninstall(consent) => install::uninstall(&pool.await?, consent, &mut report).await,
            Command::Sync(directory) => install::sync(&pool.await?, directory, &mut report).await,
            Command::Restamp { schedd } => survey::restamp_all(&pool.await?, schedd.as_deref(), &mut report).await,
            Command::Verify => survey::verify(&pool.await?, &mut report).await,
            Command::Explain { user } => explain::run(&policy, pool.await.ok(), &user, &mut report).await,
            Command::Render { out, path, directory } => {
                let unix = directory.members(&policy, Some(&out), &mut report).await?;
                let files = hook::render(&policy, &unix, &out, path.as_ref().unwrap_or(&out))?;
                files.iter().for_each(|path| report.list("files", path.display()));
                Ok(())
            }
        }
    };
    let result = result.await;
    Ok(report.finish(result))
}

impl Directory {
    /// The unix groups to go by. `home` has the last ones that were believed.
    async fn members(&self, policy: &Policy, home: Option<&Path>, report: &mut Report) -> Result<UnixGroups> {
        let last = home.map(hook::last_members).transpose()?.unwrap_or_default();
        let answer = directory::read(policy).await.unwrap_or_else(|error| {
            report.add([Finding::gap("directory", format!("{error:#}"))]);
            UnixGroups::new()
        });
        let (unix, doubts) = policy.believe(&last, &answer, self.trust_directory);
        if let Some(unknown) = doubts.iter().find(|doubt| matches!(doubt, Doubt::Unknown(_))) {
            bail!("{unknown}");
        }
        report.add(doubts.iter().map(|doubt| Finding::gap("directory", doubt)));
        Ok(unix)
    }

    /// The same, for a command that changes no file and may run on a host without the hook.
    async fn members_here(policy: &Policy, pool: Option<&Pool>, report: &mut Report) -> Result<UnixGroups> {
        let home = async { Some(hook::Host::read(pool?).await.ok()?.home()) };
        Self::default().members(policy, home.await.as_deref(), report).await
    }
}
