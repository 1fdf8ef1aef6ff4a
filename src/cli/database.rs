//! `updraft database`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    model::counted,
    policy::{Database, Policy},
    store,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the database into a new SQLite file. The daemon may be running
    Backup { file: PathBuf },
    /// Fill an unused database from a backup, or from the SQLite file that was in use before
    Restore { file: PathBuf },
}

pub async fn run(policy: Policy, command: Command, json: bool) -> Result<()> {
    let (from, to) = match &command {
        Command::Backup { file } => {
            ensure!(!file.exists(), "{} exists; name a new file", file.display());
            (policy.database, Database::Sqlite(std::path::absolute(file)?))
        }
        Command::Restore { file } => (Database::Sqlite(std::path::absolute(file)?), policy.database),
    };
    let copied = store::copy(&from, &to).await;
    if let Command::Backup { file } = &command {
        std::fs::remove_file(file.with_added_extension("lock")).ok();
        // An empty file must not pass for a backup.
        if copied.is_err() {
            std::fs::remove_file(file).ok();
        }
    }
    let rows = copied?;
    match json {
        true => super::print(json!({ "ok": true, "rows": rows })),
        false => super::print(format_args!("copied {} from {from} to {to}", counted(rows, "row"))),
    }
    Ok(())
}
