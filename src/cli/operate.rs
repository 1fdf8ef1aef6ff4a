//! The commands that change what the daemon does: `worker`, `pause`, `resume`, `reload` and `token`.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::{
    client::Client,
    report::{entry_line, outlook},
    status::{WORKER_COLUMNS, worker_row},
    table::{plain, whole},
};
use crate::{
    daemon::Clock,
    model::*,
    server::{NewToken, SignIn},
};

#[derive(clap::Subcommand)]
pub enum WorkerCommand {
    /// List the workers
    List {
        #[arg(long)]
        group: Option<String>,
        #[arg(long)]
        site: Option<String>,
    },
    /// Show a worker and its history, also after it has gone
    Show { name: String },
    /// Let its jobs finish, and then delete it
    Drain { name: String },
    /// Spare it for a while, also if it has failed
    Keep {
        name: String,
        /// From now; 0s ends it
        #[arg(long = "for", default_value = "1h", value_name = "DURATION")]
        duration: String,
    },
    /// Evict its jobs softly, and delete it
    Delete { name: String },
}

pub async fn worker(client: &Client, command: WorkerCommand) -> Result<()> {
    let now = Clock::start().now();
    let rows = |workers: &[WorkerStatus]| {
        whole(WORKER_COLUMNS, workers.iter().map(|worker| worker_row(worker, now)), "There is no worker.")
    };
    let status = match command {
        WorkerCommand::List { group, site } => {
            return client
                .show(&client.list("workers", &[("group", group), ("site", site)]).await?, |workers| rows(workers));
        }
        WorkerCommand::Show { name } => {
            return client.show(
                &client.get(&["workers", &name]).await?,
                |WorkerDetail { status, gone, failure, events }| {
                    let worker = &status.worker;
                    let mut lines = vec![gone.map_or_else(
                        || rows(std::slice::from_ref(status)),
                        |gone| format!("{} went at {gone}", worker.name),
                    )];
                    lines.push(format!(
                        "group {}, server {}, {}",
                        worker.offer.group,
                        worker.server.as_deref().unwrap_or("-"),
                        worker.size
                    ));
                    lines.extend(events.iter().map(entry_line));
                    lines.extend(
                        failure
                            .iter()
                            .flat_map(|failure| &failure.console)
                            .map(|console| format!("console:\n{}", plain(console))),
                    );
                    lines.join("\n")
                },
            );
        }
        WorkerCommand::Drain { name } => client.post(&["workers", &name, "drain"], json!({})).await?,
        WorkerCommand::Keep { name, duration } => {
            client.post(&["workers", &name, "keep"], json!({ "duration": duration })).await?
        }
        WorkerCommand::Delete { name } => client.json(client.request(Method::DELETE, &["workers", &name])).await?,
    };
    client.show(&status, |status| rows(std::slice::from_ref(status)))
}

#[derive(clap::Args)]
pub struct Target {
    /// The default is all three
    acts: Vec<Act>,
    #[arg(long)]
    site: Option<String>,
    #[arg(long)]
    group: Option<String>,
}

/// With a note, which may be empty, it pauses. With none it resumes.
pub async fn pause(client: &Client, Target { acts, site, group }: Target, note: Option<Option<String>>) -> Result<()> {
    let mut body = json!({ "acts": acts, "site": site, "group": group });
    let path = if note.is_some() { "pause" } else { "resume" };
    note.into_iter().flatten().for_each(|note| body["note"] = note.into());
    client.show(&client.post(&[path], body).await?, |pauses: &Vec<Pause>| match pauses.is_empty() {
        true => "Nothing is paused.".into(),
        false => plain(&pauses.iter().map(Pause::in_words).collect::<Vec<_>>().join("\n")),
    })
}

pub async fn reload(client: &Client, dry_run: bool, confirm: bool) -> Result<()> {
    let reloaded = client.post(&["reload"], json!({ "dry_run": dry_run, "confirm": confirm })).await?;
    client.show(&reloaded, |Reloaded { is_applied, removed, before, after }| {
        let removed: String = removed.iter().map(|name| format!("\nIt removes {name}, whose workers drain.")).collect();
        let verdict = if *is_applied {
            "The new configuration is in force."
        } else {
            "The file is valid. This was a dry run, and nothing is changed."
        };
        format!("{verdict}{removed}\n\n{}", outlook(after, Some(before)))
    })
}

pub async fn web(client: &Client) -> Result<()> {
    client.show(&client.post(&["sign-in"], json!({})).await?, |sign_in: &SignIn| sign_in.link.clone())
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print it this once
    #[command(after_help = "Example:\n  updraft token create juno-production --role manager --group juno --for 90d")]
    Create {
        name: String,
        #[arg(long, default_value = "viewer")]
        role: Role,
        /// For a member or a manager; it may be repeated
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        #[arg(long = "for", default_value = "90d", value_name = "DURATION")]
        duration: String,
    },
    /// List the tokens, without their secrets
    List,
    /// Stop a token from working
    Revoke { name: String },
}

pub async fn token(client: &Client, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create { name, role, groups, duration } => {
            let token = client
                .post(&["tokens"], json!({ "name": name, "role": role, "groups": groups, "duration": duration }))
                .await?;
            client.show(&token, |token: &NewToken| token.secret.clone())
        }
        TokenCommand::List => client.show(&client.list("tokens", &[]).await?, |tokens: &Vec<Token>| {
            let row = |Token { name, role, groups, account, by, expires, .. }: &Token| {
                [
                    name.clone(),
                    account.map_or_else(|| label(role), |_| format!("as {by}")),
                    Vec::from_iter(groups.iter().cloned()).join(","),
                    expires.to_string(),
                    by.clone(),
                ]
            };
            whole(["TOKEN", "ROLE", "GROUPS", "EXPIRES", "BY"], tokens.iter().map(row), "There is no token.")
        }),
        TokenCommand::Revoke { name } => {
            client.send(client.request(Method::DELETE, &["tokens", &name])).await?;
            client.show(&json!({ "revoked": name }), |_| format!("{name} is revoked."))
        }
    }
}
