//! `updraft request`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::{
    client::Client,
    progress::{POLL, progress_bar},
    table::{plain, whole},
    values::{assignment, local_time},
};
use crate::model::*;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask for capacity, which is then held also while it is idle
    #[command(after_help = "Examples:
  updraft request add --group juno --cpus 400 --memory-per-cpu 4GiB --for 12h --wait
  updraft request add --group juno --flavor g8 --count 2 --for 3d --key june-training
  updraft request add --group juno --cpus 400 --start '2027-03-01 08:00' --for 12h")]
    Add(Box<New>),
    /// List the open requests
    List {
        #[arg(long)]
        group: Option<String>,
        /// Also those that have ended in the last week
        #[arg(long)]
        all: bool,
    },
    /// Show a request, its workers, and why any part waits
    Show {
        id: String,
        /// Until it is filled
        #[arg(long)]
        wait: bool,
    },
    /// End a request. Its workers stay while they have jobs
    Cancel { id: String },
    /// Add to a request's time
    Extend {
        id: String,
        #[arg(long = "by", visible_alias = "for", value_name = "DURATION")]
        duration: String,
    },
}

#[derive(clap::Args)]
pub struct New {
    #[arg(long)]
    group: String,
    #[arg(long, required_unless_present_any = ["flavor", "on"], conflicts_with = "flavor")]
    cpus: Option<u64>,
    /// At least this much, such as 4GiB
    #[arg(long, requires = "cpus", value_name = "SIZE")]
    memory_per_cpu: Option<String>,
    /// In place of --cpus: workers of this flavor
    #[arg(long)]
    flavor: Option<String>,
    #[arg(long, requires = "flavor")]
    count: Option<u64>,
    /// How long, from when its first worker is ready, or from --start
    #[arg(long = "for", value_name = "DURATION")]
    duration: String,
    /// Reserve it from then: "2027-03-01 08:00" in this host's time zone or with an offset, or "+2h"
    #[arg(long, value_name = "TIME")]
    start: Option<String>,
    /// With --start, in place of --cpus: so many CPUs of this cluster, in its own scheduler
    #[arg(long, value_name = "SITE=CPUS", value_delimiter = ',', value_parser = assignment::<u64>, requires = "start")]
    on: Vec<(String, u64)>,
    /// All its workers or none. Its time starts when all are ready
    #[arg(long, visible_alias = "all-or-nothing")]
    together: bool,
    /// The same, and all on one site
    #[arg(long)]
    one_site: bool,
    /// One that it reads, so that it is placed near a replica
    #[arg(long = "dataset", value_name = "NAME", value_delimiter = ',')]
    datasets: Vec<String>,
    /// Only where all of its datasets are
    #[arg(long, requires = "datasets")]
    require_data: bool,
    /// Book this much of a site's storage for it, such as 500GiB. Implies --one-site
    #[arg(long, value_name = "SIZE")]
    output: Option<String>,
    /// Within the group; a higher one goes first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Only once this request has had workers until its time ran out. If it ends otherwise, this one is cancelled
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<String>,
    /// Only once this request has ended, in any way
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after_any: Vec<String>,
    /// Makes a retry safe: the same key gives the same request
    #[arg(long)]
    key: Option<String>,
    /// Until it is filled
    #[arg(long)]
    wait: bool,
}

impl New {
    fn body(&self) -> Result<serde_json::Value> {
        let (start, on) = (self.start.as_deref().map(local_time).transpose()?, BTreeMap::from_iter(self.on.clone()));
        let spread = match (self.one_site, self.together) {
            (true, _) => Spread::OneSite,
            (_, true) => Spread::Together,
            _ => Spread::Gradual,
        };
        Ok(json!({
            "group": self.group, "cpus": self.cpus, "memory_per_cpu": self.memory_per_cpu, "flavor": self.flavor,
            "count": self.count, "duration": self.duration, "priority": self.priority, "after": self.after,
            "after_any": self.after_any, "start": start, "on": on, "spread": spread, "datasets": self.datasets,
            "locality": if self.require_data { Locality::Require } else { Locality::Prefer }, "output": self.output,
        }))
    }
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    let (status, waits) = match command {
        Command::Add(new) => (client.post_once(&["requests"], new.key.as_deref(), new.body()?).await?, new.wait),
        Command::List { group, all } => {
            let requests = client.list("requests", &[("group", group), ("ended", Some(all.to_string()))]).await?;
            return client.show(&requests, |requests| list(requests));
        }
        Command::Show { id, wait } => (client.get(&["requests", &id]).await?, wait),
        Command::Cancel { id } => (client.json(client.request(Method::DELETE, &["requests", &id])).await?, false),
        Command::Extend { id, duration } => {
            (client.post(&["requests", &id, "extend"], json!({ "duration": duration })).await?, false)
        }
    };
    let status = if waits { wait(client, status).await? } else { status };
    client.show(&status, describe)?;
    ensure!(!waits || status.state == RequestState::Filled, "{} ended before it was filled", status.request.id);
    Ok(())
}

async fn wait(client: &Client, mut status: RequestStatus) -> Result<RequestStatus> {
    let id = status.request.id.clone();
    eprintln!("Waiting for {id}. It stays filed if you stop waiting.");
    let bar = progress_bar(status.request.filing.ask.units())?;
    while status.state < RequestState::Filled {
        bar.set_position(status.ready);
        bar.set_message(status.waiting.last().map(|waiting| plain(&waiting.why)).unwrap_or_default());
        tokio::time::sleep(POLL).await;
        status = client.get(&["requests", &id]).await?;
    }
    bar.finish_and_clear();
    Ok(status)
}

fn list(requests: &[RequestStatus]) -> String {
    let row =
        |RequestStatus { request: Filed { id, filing, by, end, .. }, state, ready, until, .. }: &RequestStatus| {
            let until = end.as_ref().map(|end| end.at).or(*until).map_or("-".into(), |until| until.to_string());
            [
                id.to_string(),
                filing.group.to_string(),
                filing.to_string(),
                ready.to_string(),
                label(state),
                until,
                filing.priority.to_string(),
                by.clone(),
            ]
        };
    whole(
        ["REQUEST", "GROUP", "FOR", "READY", "STATE", "UNTIL", "PRIORITY", "BY"],
        requests.iter().map(row),
        "There is no request.",
    )
}

fn describe(status: &RequestStatus) -> String {
    let workers = (!status.workers.is_empty()).then(|| format!("workers: {}", status.workers.join(", ")));
    let failed = status.request.end.as_ref().and_then(|end| end.failed_dependency.as_ref());
    let failed = failed.map(|earlier| format!("cancelled, as request {earlier} has not succeeded"));
    let failed = failed.or(status.request.end.as_ref().and_then(|end| end.failure.as_deref().map(plain)));
    let waiting = status.waiting.iter().map(|waiting| plain(&format!("{}: {}", waiting.amount(), waiting.why)));
    [list(std::slice::from_ref(status))]
        .into_iter()
        .chain(workers)
        .chain(failed)
        .chain(waiting)
        .collect::<Vec<_>>()
        .join("\n")
}
