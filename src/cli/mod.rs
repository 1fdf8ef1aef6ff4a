//! The command line.

mod check;
mod check_boot;
mod client;
mod database;
mod hook;
mod init;
mod job;
mod operate;
mod progress;
mod report;
mod request;
mod serve;
mod simulate;
mod status;
mod table;
mod values;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::client::{Client, NotRunning};
use crate::{policy::Policy, server::Problem};

const EXAMPLES: &str = "Examples:
  updraft status
  updraft why 1234.0
  updraft request add --group juno --cpus 400 --for 12h --wait
  updraft pause boots --site main --note 'storage is down'

Exit status: 0 done, 1 failed, 2 wrong usage, 3 the daemon is not running, 4 not allowed, 5 not found.";

/// Boots VMs for an HTCondor pool's idle jobs, and removes them when the jobs are done.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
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
    #[command(flatten)]
    client: client::Options,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(ClientCommand),
    /// Run commands on clusters
    #[command(subcommand)]
    Job(job::Command),
    /// Write a first configuration, from the clouds.yaml and the pool that this host has
    Init(init::Options),
    /// Run the broker
    Serve(serve::Options),
    /// Check the configuration, and optionally the pool and the sites
    Check(check::Options),
    /// The HTCondor configuration under which a job runs only where its group may
    #[command(subcommand)]
    Hook(hook::Command),
    /// Replay past jobs against a configuration in virtual time, to see what it would have done
    Simulate(simulate::Options),
    /// Back the database up, restore it, or move it to PostgreSQL
    #[command(subcommand)]
    Database(database::Command),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  updraft completions bash >/etc/bash_completion.d/updraft")]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    #[command(after_help = "Example:\n  updraft man /usr/local/share/man/man1")]
    Man { directory: PathBuf },
}

/// These speak to the daemon.
#[derive(Subcommand)]
enum ClientCommand {
    /// Show the groups, the workers, and why jobs wait
    Status,
    /// Say why a job, a request, a worker or a group is as it is
    #[command(
        after_help = "Examples:\n  updraft why 1234.5\n  updraft why submit2.example.org#1234.5\n  updraft why juno"
    )]
    Why { subject: String },
    /// Ask for capacity for a group
    #[command(subcommand)]
    Request(request::Command),
    /// List, drain, keep and delete workers
    #[command(subcommand)]
    Worker(operate::WorkerCommand),
    /// List the sites and their flavors
    #[command(subcommand)]
    Site(SiteCommand),
    /// Show what the broker is about to boot, drain and evict
    Plan,
    /// Show what has happened, and who did it
    Events(report::Events),
    /// Show core-hours and cost by group, site and period
    #[command(after_help = "Example:\n  updraft usage --since 2027-01-01 --by month --csv >usage.csv")]
    Usage(report::UsageOptions),
    /// The emergency stop. It outlasts a restart, and held jobs are still released
    #[command(
        after_help = "Examples:\n  updraft pause\n  updraft pause evictions deletes --group juno --note 'ticket 4711'"
    )]
    Pause {
        #[command(flatten)]
        target: operate::Target,
        /// For those who find the pause
        #[arg(long)]
        note: Option<String>,
    },
    /// Lift pauses; with no arguments, all
    Resume(operate::Target),
    /// Apply the edited configuration. A bad one is refused, and the old one stays
    Reload {
        /// Only show the entitlements, drains and evictions that it would cause now
        #[arg(long)]
        dry_run: bool,
        /// Also if it removes a group or a site that is in use
        #[arg(long, short)]
        yes: bool,
    },
    /// Print a link that signs you in to the web page for 12 hours, and replaces your last one
    Web,
    /// Tokens for the API
    #[command(subcommand)]
    Token(operate::TokenCommand),
    /// Show who the daemon takes you for, and your roles
    Whoami,
}

#[derive(Subcommand)]
enum SiteCommand {
    /// List the sites and their flavors
    List,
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
            eprintln!("updraft: {}", table::plain(&format!("{error:#}")));
            ExitCode::from(match error.downcast_ref::<Problem>().map(|problem| problem.status) {
                _ if error.is::<NotRunning>() => 3,
                Some(401 | 403) => 4,
                Some(404) => 5,
                _ => 1,
            })
        }
    }
}

async fn run(Cli { config, json, command, client }: Cli) -> Result<ExitCode> {
    match command {
        Command::Client(command) => ask(&Client::new(client, &config, json).await?, command).await?,
        Command::Job(command) => return job::run(Client::new(client, &config, json), command, json).await,
        Command::Init(options) => init::run(&config, options, json).await?,
        Command::Man { directory } => std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
            .with_context(|| format!("cannot write in {}", directory.display()))?,
        Command::Serve(options) => serve::run(&config, options, json).await?,
        Command::Check(options) => return check::run(Policy::load(&config)?, options, json).await,
        Command::Hook(command) => return hook::run(Policy::load(&config)?, command, json).await,
        Command::Simulate(options) => simulate::run(&config, options, json).await?,
        Command::Database(command) => database::run(Policy::load(&config)?, command, json).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "updraft", &mut script);
            print(String::from_utf8_lossy(&script));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn ask(client: &Client, command: ClientCommand) -> Result<()> {
    match command {
        ClientCommand::Status => client.show(&client.get(&["status"]).await?, status::render),
        ClientCommand::Why { subject } => report::why(client, &subject).await,
        ClientCommand::Request(command) => request::run(client, command).await,
        ClientCommand::Worker(command) => operate::worker(client, command).await,
        ClientCommand::Site(SiteCommand::List) => report::sites(client).await,
        ClientCommand::Plan => client.show(&client.get(&["plan"]).await?, |plan| report::outlook(plan, None)),
        ClientCommand::Events(options) => report::events(client, options).await,
        ClientCommand::Usage(options) => report::usage(client, options).await,
        ClientCommand::Pause { target, note } => operate::pause(client, target, Some(note)).await,
        ClientCommand::Resume(target) => operate::pause(client, target, None).await,
        ClientCommand::Reload { dry_run, yes } => operate::reload(client, dry_run, yes).await,
        ClientCommand::Web => operate::web(client).await,
        ClientCommand::Token(command) => operate::token(client, command).await,
        ClientCommand::Whoami => report::whoami(client).await,
    }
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
