//! Runs HTCondor's tools, each with a deadline.

use std::{io::ErrorKind, process::Stdio, sync::LazyLock, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::{io::AsyncWriteExt, process::Command, sync::Semaphore, time::timeout};

use super::ad::Ad;
use crate::model::minutes;

const DEADLINE: Duration = minutes(2);
/// A tool that takes longer is waiting for a daemon, and must not hold the others up.
const START_UP: Duration = Duration::from_millis(100);

/// A tool spends its CPU time and takes its memory as it starts, so more at once than there are cores gain nothing.
static STARTING: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

pub struct Tools {
    collector: Option<String>,
}

impl Tools {
    pub fn new(collector: Option<String>) -> Self {
        Self { collector }
    }

    pub fn command(&self, tool: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(tool);
        command.args(arguments).envs(self.collector.iter().map(|host| ("_CONDOR_COLLECTOR_HOST", host)));
        command
    }

    pub async fn run(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        output(self.command(tool, arguments), "").await
    }

    /// For a tool that is run for many workers at once. A reading never waits, as its time sets its pace.
    pub async fn run_in_turn(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        let (turn, mut run) = (STARTING.acquire().await, std::pin::pin!(self.run(tool, arguments)));
        let early = timeout(START_UP, &mut run).await;
        drop(turn);
        if let Ok(result) = early { result } else { run.await }
    }

    pub async fn run_with_input(&self, tool: &str, arguments: &[&str], input: &str) -> Result<String> {
        output(self.command(tool, arguments), input).await
    }

    /// An empty `attributes` fetches them all.
    pub async fn query(&self, tool: &str, arguments: &[&str], constraint: &str, attributes: &str) -> Result<Vec<Ad>> {
        Ok(Ad::parse_all(&self.query_text(tool, arguments, constraint, attributes).await?).collect())
    }

    /// For an answer with an ad for each worker, as parsed ads take far more memory than their text.
    pub async fn query_text(
        &self,
        tool: &str,
        arguments: &[&str],
        constraint: &str,
        attributes: &str,
    ) -> Result<String> {
        let mut command = self.command(tool, arguments);
        command.args(["-constraint", constraint, "-long"]);
        if !attributes.is_empty() {
            command.args(["-attributes", attributes]);
        }
        output(command, "").await
    }
}

/// What the command prints. Failure is an error that holds its message, never an empty answer.
pub async fn output(command: Command, input: &str) -> Result<String> {
    output_allowing(command, input, &[]).await
}

pub async fn output_allowing(mut command: Command, input: &str, statuses: &[i32]) -> Result<String> {
    let tool = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{tool} is not on PATH; updraft needs HTCondor's tools on this host"),
        _ => anyhow!("cannot run {tool}: {error}"),
    })?;
    let mut stdin = child.stdin.take().expect("it is piped");
    // A tool that stops reading early says why in its exit status.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let Ok((_, output)) = timeout(DEADLINE, async { tokio::join!(feed, child.wait_with_output()) }).await else {
        bail!("{tool} did not answer within {} s", DEADLINE.as_secs());
    };
    let output = output?;
    if !output.status.success() && !output.status.code().is_some_and(|code| statuses.contains(&code)) {
        let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
        // What follows "Extra Info" is the same advice for every failure.
        let words: Vec<_> = said.split("Extra Info:").take(1).flat_map(str::split_whitespace).take(120).collect();
        bail!("{tool} failed: {}", if words.is_empty() { output.status.to_string() } else { words.join(" ") });
    }
    Ok(String::from_utf8_lossy_owned(output.stdout))
}
