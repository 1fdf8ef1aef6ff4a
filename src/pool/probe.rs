//! What `updraft check` tries on the pool: this host's rights, the hook, and one small job.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, chown};
use secrecy::ExposeSecret;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Pool, ad::quote, tool::output, worker_files};
use crate::{
    model::{Launch, ScheddName, Worker},
    policy::Recipe,
};

impl Pool {
    pub async fn has_right(&self, daemon: &str, right: &str) -> Result<()> {
        self.tools.run("condor_ping", &["-type", daemon, right]).await.map(drop)
    }

    /// Whoever a schedd lists is one. So is whoever administers it, but not yet in version 23.
    pub async fn is_queue_superuser(&self, schedd: &ScheddName) -> Result<()> {
        let us = self.name_at(schedd).await?;
        let listed = self.tools.run("condor_config_val", &["-name", schedd, "-schedd", "QUEUE_SUPER_USERS"]).await?;
        let is_listed = listed
            .split([',', ' ', '\n'])
            .any(|name| name == us || format!("{name}@{}", self.identity.uid_domain) == us);
        let is_admin = !self.version.contains("Version: 23.")
            && self.tools.run("condor_ping", &["-name", schedd, "-type", "schedd", "ADMINISTRATOR"]).await.is_ok();
        ensure!(is_listed || is_admin, "{us} is not in its QUEUE_SUPER_USERS");
        Ok(())
    }

    /// Has HTCondor read a worker's configuration, and parse its `START`.
    pub async fn accepts_configuration(&self, launch: &Launch, recipe: &Recipe) -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, worker_files::configuration(launch, recipe))?;
        let mut command = Command::new("condor_config_val");
        command.arg("START").env("CONDOR_CONFIG", file.path()).env("_CONDOR_LOCAL_CONFIG_DIR", "");
        let start = output(command, "").await.context("HTCondor cannot read `condor_config`")?;
        // The exit status does not show whether an expression parses, but its value does.
        let arguments = ["-jobads", "-", "-allusers", "-af", &format!("true || ({})", start.trim())];
        let matched = self.tools.run_with_input("condor_q", &arguments, "ClusterId = 1\nProcId = 0\n").await;
        ensure!(matched.is_ok_and(|rows| rows.trim() == "true"), "`start` is not a ClassAd expression");
        Ok(())
    }

    /// Signs in to the collector as a worker would, without advertising anything.
    pub async fn accepts_token(&self, worker: &Worker, recipe: &Recipe) -> Result<()> {
        let directory = tempfile::tempdir()?;
        let mut token = tempfile::NamedTempFile::with_prefix_in("token", &directory)?;
        token.write_all(self.mint_token(worker, recipe).await?.expose_secret().as_bytes())?;
        let mut ping = self.tools.command("condor_ping", &["-type", "collector", "ADVERTISE_STARTD"]);
        ping.envs(
            ["_CONDOR_SEC_TOKEN_DIRECTORY", "_CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY"].map(|name| (name, directory.path())),
        );
        // With the signing key in reach, the tool would make itself a better token.
        ping.env("_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS", "IDTOKENS")
            .env("_CONDOR_SEC_PASSWORD_DIRECTORY", directory.path());
        ping.env("_CONDOR_SEC_TOKEN_POOL_SIGNING_KEY_FILE", directory.path().join("none"));
        output(ping, "")
            .await
            .map(drop)
            .context("the collector refuses them; this host needs its TRUST_DOMAIN and signing key")
    }

    pub async fn admits_workers(&self) -> bool {
        let rule = self.tools.run("condor_config_val", &["-collector", "COLLECTOR_REQUIREMENTS"]).await;
        rule.is_ok_and(|rule| rule.contains("UpdraftResourceGroup"))
    }
}

/// A job that can run on one worker only, on this host's schedd.
pub struct ProbeJob<'p> {
    pool: &'p Pool,
    /// Whom to act as, when this process is root's.
    user: Option<User>,
    directory: TempDir,
    pub id: String,
}

impl<'p> ProbeJob<'p> {
    pub async fn submit(pool: &'p Pool, worker: &Worker, group: &str, user: Option<User>) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        chown(directory.path(), user.as_ref().map(|user| user.uid), None)?;
        let mut job = Self { pool, user, directory, id: String::new() };
        let description = format!(
            "executable = /bin/true\ntransfer_executable = false\nshould_transfer_files = yes\nlog = log\n\
             request_memory = 32\nrequest_disk = 1024\naccounting_group = {group}\nrequirements = Machine == {}\n\
             periodic_remove = time() - QDate > 86400\n+UpdraftCheck = {}\nqueue\n",
            quote(&Worker::machine(&worker.name)),
            quote(&worker.name)
        );
        let ids = output(job.command("condor_submit", &["-terse", "-"]), &description).await?;
        job.id = ids.split_whitespace().next().context("condor_submit printed no job id")?.to_owned();
        Ok(job)
    }

    /// Whether it has completed. An end of any other kind is an error.
    pub fn has_completed(&self) -> Result<bool> {
        let log = std::fs::read_to_string(self.directory.path().join("log"))?;
        // Removed, held, or failed in the shadow.
        let mishap =
            log.split("...\n").find(|event| ["009 ", "012 ", "007 "].iter().any(|code| event.starts_with(code)));
        ensure!(
            mishap.is_none(),
            "{}",
            mishap.unwrap_or_default().split_whitespace().skip(4).collect::<Vec<_>>().join(" ")
        );
        Ok(log.contains("Normal termination (return value 0)"))
    }

    pub async fn remove(&self) {
        // It fails for a job that has left the queue, which is the usual case.
        output(self.command("condor_rm", &[&self.id]), "").await.ok();
    }

    fn command(&self, tool: &str, arguments: &[&str]) -> Command {
        let mut command = self.pool.tools.command(tool, arguments);
        command.current_dir(self.directory.path());
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("HOME", &user.dir);
        }
        command
    }
}
