//! Runs a script as a cluster's account, on this host, through OpenSSH or through a gatekeeper.
//!
//! The script and then its files go through standard input, so no user's text is ever on a command line, or seen by a
//! login shell.

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream;
use nix::unistd::{Uid, User};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
    sync::Semaphore,
    task::JoinHandle,
    time::timeout,
};

use super::{Caller, Chunks, Gram, quote};
use crate::{model::minutes, policy::ClusterSite, site::gather};

/// By default sshd drops connections once 10 are signing in.
const AT_ONCE: usize = 7;
const DEADLINE: Duration = minutes(2);
const DEADLINE_WITH_FILES: Duration = minutes(5);
pub const LARGEST_ANSWER: usize = 256 << 20;
/// Parts a script's answers from each other, and from whatever a login prints.
const MARK: &str = "--updraft--";

pub struct Script {
    who: Caller,
    text: String,
    files: Vec<Vec<u8>>,
}

impl Script {
    pub fn new(who: &Caller) -> Self {
        Self { who: who.clone(), text: String::new(), files: Vec::new() }
    }

    /// Whatever the account is called.
    pub fn for_jobs(who: &Caller) -> Self {
        let mut script = Self::new(who);
        script.add(r#"[ "$(id -u)" != 0 ] || fail "$(id -un) is root, and no job may run as that""#);
        script
    }

    pub fn add(&mut self, line: impl AsRef<str>) {
        self.text.extend([line.as_ref(), "\n"]);
    }

    /// What it prints is the next answer.
    pub fn ask(&mut self, command: impl AsRef<str>) {
        self.add(format!("{}\nprintf '\\n%s\\n' {MARK}", command.as_ref()));
    }

    pub fn put(&mut self, path: &str, content: Vec<u8>) {
        self.add(format!("put {} {}", content.len(), quote(path)));
        self.files.push(content);
    }
}

pub fn exports(environment: &BTreeMap<String, String>) -> String {
    environment.iter().map(|(name, value)| format!("export {name}={}\n", quote(value))).collect()
}

pub struct Shell {
    site: ClusterSite,
    turns: Semaphore,
}

impl Shell {
    pub fn new(site: &ClusterSite) -> Result<Self> {
        let own = Uid::effective();
        for account in site.run_as.values() {
            // Over SSH the host may still be this one.
            let is_own = User::from_name(account).ok().flatten().is_some_and(|user| user.uid == own);
            ensure!(!is_own, "run_as names {account}, the broker's own account, which can read its credentials");
        }
        Ok(Self { site: site.clone(), turns: Semaphore::new(AT_ONCE) })
    }

    fn command(&self, account: &str, start: &str) -> Command {
        let Some(host) = &self.site.ssh else {
            let switch: &[_] = if Uid::effective().is_root() { &["runuser", "-u"] } else { &["sudo", "-nHu"] };
            let mut command = Command::new(switch[0]);
            // Our own environment may hold a cloud's credentials.
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir("/");
            command.args([switch[1], account, "--", "/bin/sh", "-c", start]);
            return command;
        };
        let mut command = Command::new("ssh");
        command.args(self.site.ssh_config.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()]));
        command
            .args(["BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15"].map(|option| format!("-o{option}")));
        command.args(["-Tax", "-l", account, "--", host, &format!("/bin/sh -c '{start}'")]);
        command
    }

    /// What it prints. The stream ends in an error if the script fails.
    pub async fn stream(&self, Script { who, text, files }: Script) -> Result<Chunks> {
        let (environment, prologue) = (exports(&self.site.environment), &self.site.prologue);
        // In braces, so that none of it runs unless all has arrived.
        let text = format!(
            "{{ exec 3<&0 </dev/null; cd\n{environment}{{ :\n{prologue}\n}} >/dev/null\n{}printf '\\n%s\\n' {MARK}\n{text}}}",
            include_str!("scripts/prelude.sh")
        );
        // GNU's head reads no further than it must, which leaves the files for the script.
        let start = format!("eval \"$(head -c {})\"", text.len());
        if let Some(gatekeeper) = &self.site.gatekeeper {
            let input = [text.into_bytes(), files.concat()].concat();
            let printed = Gram(gatekeeper.clone()).run(&who, &start, &input).await?;
            let answer =
                printed.strip_prefix(format!("\n{MARK}\n").as_bytes()).context("the gatekeeper's answer is garbled")?;
            return Ok(Box::pin(stream::iter([Ok(answer.to_vec())])));
        }
        let mut command = self.command(&who.account, &start);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let program = command.as_std().get_program().display().to_string();
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), mut stderr) = pipes.expect("they are piped");
        let complaint = tokio::spawn(async move {
            // One that stops reading early says why.
            let feed = async move {
                for bytes in std::iter::once(text.into_bytes()).chain(files) {
                    stdin.write_all(&bytes).await.ok()?;
                }
                Some(())
            };
            let mut said = Vec::new();
            let listen = async {
                (&mut stderr).take(1 << 20).read_to_end(&mut said).await?;
                tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
            };
            _ = tokio::join!(feed, listen);
            said
        });
        let mut answer = Answer { account: who.account, child, stdout: BufReader::new(stdout), complaint };
        timeout(DEADLINE, answer.skip_greeting()).await.context("the login did not answer in time")??;
        Ok(Box::pin(stream::try_unfold(answer, async |mut it| Ok(it.next().await?.map(|chunk| (chunk, it))))))
    }

    /// One answer for each `ask`. Failure is an error with the script's last words, never an empty answer.
    pub async fn run(&self, script: Script) -> Result<Vec<String>> {
        let deadline = if script.files.is_empty() { DEADLINE } else { DEADLINE_WITH_FILES };
        let _turn = self.turns.acquire().await?;
        let printed = timeout(deadline, async { gather(self.stream(script).await?, LARGEST_ANSWER).await }).await;
        let printed =
            printed.context("the cluster did not answer in time")??.context("the cluster's answer is too large")?;
        Ok(String::from_utf8_lossy(&printed).split(&format!("\n{MARK}\n")).map(Into::into).collect())
    }
}

pub fn last_words(said: &[u8]) -> Option<String> {
    let said = String::from_utf8_lossy(said);
    let words = Vec::from_iter(said.split_whitespace());
    (!words.is_empty()).then(|| format!("{:.1000}", words[words.len().saturating_sub(60)..].join(" ")))
}

/// What a script that is running prints.
struct Answer {
    account: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
    complaint: JoinHandle<Vec<u8>>,
}

impl Answer {
    async fn skip_greeting(&mut self) -> Result<()> {
        let mut line = Vec::new();
        while line.trim_ascii() != MARK.as_bytes() {
            line.clear();
            if (&mut self.stdout).take(1 << 16).read_until(b'\n', &mut line).await? == 0 {
                self.finish().await?;
                bail!("as {}: the login runs no shell", self.account);
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let status = self.child.wait().await?;
        if status.success() {
            return Ok(());
        }
        bail!("as {}: {}", self.account, last_words(&(&mut self.complaint).await?).unwrap_or(status.to_string()))
    }

    /// `None` once the script has succeeded.
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let mut chunk = Vec::with_capacity(64 << 10);
        match self.stdout.read_buf(&mut chunk).await? {
            0 => self.finish().await.map(|()| None),
            _ => Ok(Some(chunk)),
        }
    }
}
