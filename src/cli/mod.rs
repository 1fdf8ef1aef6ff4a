//! The command line.

mod check;
mod check_boot;
mod hook;
mod serve;
mod status;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::policy::Policy;

/// Boots VMs for an HTCondor pool's idle jobs, and removes them when the jobs are done.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The configuration file
    #[arg(
        long,
        short,
        global = true,
        env = "UPDRAFT_CONFIG",
        default_value = "/etc/updraft/updraft.toml",
        value_name = "FILE"
    )]
    config: PathBuf,
    /// Print JSON; for `serve`, log it
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Options),
    /// Show the groups, the workers, and why jobs wait
    Status,
    /// Check the configuration, and optionally the pool and the sites
    Check(check::Options),
    /// The HTCondor configuration under which a job runs only where its group may
    #[command(subcommand)]
    Hook(hook::Command),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let as_json = cli.json;
    let result = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    match result.map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(code) => code,
        Err(error) => {
            if as_json {
                print(json!({ "ok": false, "error": format!("{error:#}") }));
            }
            eprintln!("updraft: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { config, json, command }: Cli) -> Result<ExitCode> {
    let policy = Policy::load(&config)?;
    match command {
        Command::Serve(options) => serve::run(policy, options, json).await?,
        Command::Status => status::run(&policy, json).await?,
        Command::Check(options) => return check::run(policy, options, json).await,
        Command::Hook(command) => return hook::run(policy, command, json).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// A reader that has gone, as `head` does, is no error.
fn print(line: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

/// Catches Ctrl-C and SIGTERM from now on, and ends when one has come.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
