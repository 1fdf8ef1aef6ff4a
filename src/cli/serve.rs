//! `updraft serve`.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{daemon::Daemon, policy::Policy, server};

#[derive(clap::Args)]
pub struct Options {
    /// Plan and report, but change nothing. It needs only read rights, and no hook
    #[arg(long)]
    dry_run: bool,
    /// error, warn, info or debug
    #[arg(long, env = "UPDRAFT_LOG", default_value = "info", value_name = "LEVEL")]
    log: Level,
}

pub async fn run(policy: Policy, options: Options, json: bool) -> Result<()> {
    // Only our own events: the libraries log requests, with their secrets.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("updraft", options.log));
    let format = fmt::layer().with_writer(stderr).with_target(false);
    match json {
        true => logs.with(format.json().flatten_event(true)).init(),
        false => logs.with(format.with_ansi(stderr().is_terminal())).init(),
    }

    let (stop, address) = (super::stop_signal()?, policy.listen);
    let daemon = Daemon::open(policy, options.dry_run).await?;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; set `listen`"))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    tokio::spawn(axum::serve(listener, server::router(daemon.view())).into_future());
    daemon.run(stop).await
}
