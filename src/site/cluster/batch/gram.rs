//! A Globus gatekeeper, through `globusrun` and the user's proxy.
//!
//! A script goes in the job's description, and not through GASS: the server that `globusrun -s` starts would let
//! whoever has that proxy read the broker's files.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::{
    Batch, Caller, Entry, EntryState, quote,
    shell::{LARGEST_ANSWER, last_words},
};
use crate::{
    model::*,
    policy::{ClusterSite, Gatekeeper},
};

/// A request to a gatekeeper has at most 64,000 bytes.
const PART: usize = 56_000;
const MOST_PARTS: usize = 40;
const AT_ONCE: usize = 4;
/// A job's exit status is not reported, so it prints this if it has succeeded.
const SUCCESS: &str = "--updraft-succeeded--";

pub struct Gram(pub Gatekeeper);

fn literal(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// Only we can read it.
fn private_file(content: &str) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(content.as_bytes())?;
    Ok(file)
}

/// What it prints, and what it complains of.
async fn globusrun(who: &Caller, arguments: &[&str]) -> Result<(Vec<u8>, Vec<u8>)> {
    let proxy = private_file(&who.proxy.as_ref().context("there is no X.509 proxy")?.pem)?;
    let is_needed = |name: &str| name.starts_with("GLOBUS_") || ["PATH", "X509_CERT_DIR"].contains(&name);
    let mut command = Command::new("globusrun");
    command
        .args(arguments)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)));
    command.env("X509_USER_PROXY", proxy.path()).kill_on_drop(true);
    command
        .stdin(std::process::Stdio::null())
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped());
    let mut child = command.spawn().context("cannot run globusrun")?;
    let (stdout, mut printed) = (child.stdout.take().expect("it is piped"), Vec::new());
    // The pipe closes at the limit, which ends a job that prints more.
    let listen = async { stdout.take(LARGEST_ANSWER as u64).read_to_end(&mut printed).await };
    let read = async { tokio::try_join!(listen, child.wait_with_output()) };
    let (_, output) = timeout(minutes(4), read).await.context("the gatekeeper did not answer in time")??;
    if !output.status.success() {
        bail!(
            "globusrun: {}",
            last_words(&output.stderr).or(last_words(&printed)).unwrap_or(output.status.to_string())
        );
    }
    Ok((printed, output.stderr))
}

impl Gram {
    async fn start(&self, who: &Caller, mode: &str, contact: &str, description: &str) -> Result<(Vec<u8>, Vec<u8>)> {
        let file = private_file(description)?;
        let path = file.path().to_str().context("the temporary directory's name is not UTF-8")?;
        let arguments = [mode, "-r", contact, "-f", path].into_iter().chain(self.0.full_proxy.then_some("-full-proxy"));
        globusrun(who, &Vec::from_iter(arguments)).await
    }

    /// Runs a line of shell on the gatekeeper, with a text in `$part`. Other users there cannot see a variable.
    async fn run_line(&self, who: &Caller, line: &str, part: &str) -> Result<Vec<u8>> {
        let own = nix::unistd::User::from_uid(nix::unistd::geteuid())?.map(|user| user.name).unwrap_or_default();
        let guard = format!(
            "[ \"$(id -un)\" != {} ] || {{ echo the proxy maps to the account of the broker >&2; exit; }}",
            quote(&own)
        );
        let line = format!("{guard}; part=$PART; unset PART; cd; {line} && printf %s {SUCCESS}");
        let description =
            format!("&(executable=/bin/sh)(arguments=-c {})(environment=(PART {}))", literal(&line), literal(part));
        let (printed, said) = self.start(who, "-o", &self.0.fork_contact, &description).await?;
        let failure = || last_words(&said).unwrap_or("the gatekeeper's job failed, or printed too much".into());
        Ok(printed.strip_suffix(SUCCESS.as_bytes()).with_context(failure)?.to_vec())
    }

    /// Runs `start` there with this on its standard input, and returns what it prints.
    pub async fn run(&self, who: &Caller, start: &str, input: &[u8]) -> Result<Vec<u8>> {
        let mut packed = Vec::new();
        niffler::get_writer(Box::new(&mut packed), niffler::Format::Gzip, niffler::Level::Six)?.write_all(input)?;
        let mut parts = Vec::from_iter(packed.chunks(PART / 4 * 3).map(|part| BASE64_STANDARD.encode(part)));
        ensure!(parts.len() <= MOST_PARTS, "the inputs are too large for a gatekeeper; pass them through Gfarm");
        let (last, stem) = (parts.pop().unwrap_or_default(), format!(".updraft-part-{:016x}", fastrand::u64(..)));
        let earlier = if parts.is_empty() { String::new() } else { format!("cat {stem}-*; rm {stem}-*;") };
        let sent = stream::iter(parts.into_iter().enumerate()).map(|(place, part)| {
            let line = format!("umask 077; printf %s \"$part\" >{stem}-{place:02}");
            async move { self.run_line(who, &line, &part).await }
        });
        sent.buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?;
        let line = format!("{{ {earlier} printf %s \"$part\"; }} | base64 -d | gzip -d | /bin/sh -c {}", quote(start));
        self.run_line(who, &line, &last).await
    }

    /// GRAM has no arrays. A task that is not taken has no id, and so is sealed and sent again.
    pub async fn submit(&self, who: &Caller, site: &ClusterSite, script: &str, batch: &Batch<'_>) -> Result<Receipt> {
        let (Resources { cpus, memory, .. }, minutes) = (batch.shape, batch.limit.as_secs().div_ceil(60));
        let mut common =
            format!("&(executable=/bin/sh)(job_type=single)(count={cpus})(host_count=1)(max_wall_time={minutes})");
        common.extend((memory > 0).then(|| format!("(max_memory={memory})")));
        common.extend(site.queue.as_ref().map(|queue| format!("(queue={})", literal(queue))));
        let each = stream::iter(0..batch.count).map(|index| {
            let description = format!("{common}(arguments={} {index})", literal(script));
            async move {
                let printed = String::from_utf8(self.start(who, "-b", &self.0.contact, &description).await?.0)?;
                Ok(printed
                    .lines()
                    .find(|line| line.starts_with("https://"))
                    .context("globusrun gives no job's URL")?
                    .to_owned())
            }
        });
        let mut urls: Vec<Result<String>> = each.buffered(AT_ONCE).collect().await;
        if urls.iter().all(Result::is_err) {
            urls.pop().transpose()?;
        }
        Ok(Receipt { id: None, task_ids: urls.into_iter().map(Result::unwrap_or_default).collect() })
    }

    /// It says `DONE` of a job that it cannot find.
    pub async fn entries(&self, who: &Caller, watches: &[Watch]) -> Result<Vec<Entry>> {
        let mut open = Vec::new();
        for Watch { job, number, shipment: it, .. } in watches {
            let all = it.tasks.iter().zip(&it.receipt.task_ids).enumerate();
            let own = all
                .filter(|(_, (task, id))| !id.is_empty() && (it.waiting.contains(*task) || it.running.contains(*task)));
            open.extend(own.map(|(index, (_, id))| (tag(job, *number), index, id.clone())));
        }
        let each = stream::iter(open).map(|(tag, index, id)| async move {
            // Some job managers add a line with the exit code.
            let state = match String::from_utf8(globusrun(who, &["-status", &id]).await?.0)?.split_whitespace().next() {
                Some("DONE" | "FAILED") => return Ok(None),
                Some("ACTIVE" | "SUSPENDED" | "STAGE_OUT") => EntryState::Running,
                _ => EntryState::Waiting,
            };
            anyhow::Ok(Some(Entry { tag, index, id, state, note: None }))
        });
        Ok(each.buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub async fn kill(&self, who: &Caller, ids: Vec<String>) -> Result<()> {
        let each = stream::iter(ids).map(|id| async move { globusrun(who, &["-kill", &id]).await });
        each.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().try_for_each(|killed| killed.map(drop))
    }
}
