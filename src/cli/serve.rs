//! `updraft serve`.

use std::{
    io::{IsTerminal, stderr},
    path::Path,
};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{
    daemon::{Daemon, Resolve},
    policy::Policy,
    server,
};

#[derive(clap::Args)]
pub struct Options {
    /// Plan and report, but change nothing. It needs only read rights, and no hook
    #[arg(long)]
    dry_run: bool,
    /// error, warn, info or debug
    #[arg(long, env = "UPDRAFT_LOG", default_value = "info", value_name = "LEVEL")]
    log: Level,
}

pub async fn run(config: &Path, options: Options, json: bool) -> Result<()> {
    let policy = Policy::load(config)?;
    // Only our own events: the libraries log requests, with their secrets.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("updraft", options.log));
    let format = fmt::layer().with_writer(stderr).with_target(false);
    match json {
        true => logs.with(format.json().flatten_event(true)).init(),
        false => logs.with(format.with_ansi(stderr().is_terminal())).init(),
    }

    let (stop, mut hangups) = (super::stop_signal()?, signal(SignalKind::hangup())?);
    let daemon = Daemon::open(policy, std::path::absolute(config)?, options.dry_run).await?;
    let view = daemon.view();
    server::listen(view.clone()).await?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            // A refusal is logged and shown in the status.
            view.clone().reload(Resolve::Apply, "SIGHUP").await.ok();
        }
    });
    daemon.run(stop).await
}
