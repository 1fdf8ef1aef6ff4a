//! What must outlast the process: workers from their intent on, evictions, what people have
//! ordered, and the record of what happened. Demand and readings are not stored, as they can be read again.
//!
//! Each query is written once, for SQLite and PostgreSQL alike.

mod copy;
mod lease;
mod load;
mod read;
mod schema;
mod write;

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, AnyPool, Connection, any::AnyPoolOptions, query};

pub use self::{
    copy::copy,
    lease::{Lease, Term, Verdict},
    read::EventFilter,
};
use crate::{model::seconds, policy::Database};

const DEADLINE: Duration = seconds(20);

/// For reading, by many at once.
#[derive(Clone)]
pub struct Store(AnyPool);

/// For the lease and for writing. It has a connection of its own, so that no reader can hold it up.
pub struct Session {
    database: Database,
    connection: Option<AnyConnection>,
}

/// Held for as long as a broker runs on a SQLite file. Two would each boot for the same jobs.
pub struct Lock(#[expect(dead_code, reason = "the lock lasts while the file is open")] File);

/// Users can reach its directory, for the socket. SQLite gives its other files the same mode.
fn private_file(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl Lock {
    /// `None` for PostgreSQL, which brokers may share.
    pub fn take(database: &Database) -> Result<Option<Self>> {
        let Database::Sqlite(path) = database else { return Ok(None) };
        let path = path.with_added_extension("lock");
        let file = private_file(&path).with_context(|| format!("cannot create {}", path.display()))?;
        file.try_lock()
            .map_err(|_| anyhow!("another updraft is already running on {database}; a standby needs PostgreSQL"))?;
        Ok(Some(Self(file)))
    }
}

fn url(database: &Database, mode: &str) -> Result<String> {
    sqlx::any::install_default_drivers();
    Ok(match database {
        Database::Postgres(url) => url.to_string(),
        Database::Sqlite(path) => {
            let file = reqwest::Url::from_file_path(path).map_err(|()| anyhow!("the path is not absolute"))?;
            format!("sqlite://{}?mode={mode}", file.path())
        }
    })
}

async fn timely<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T> {
    let late = |_| anyhow!("the database did not answer within {} s", DEADLINE.as_secs());
    tokio::time::timeout(DEADLINE, work).await.map_err(late)?.map_err(Into::into)
}

impl Store {
    /// It connects when it is first read, and creates nothing.
    pub fn new(database: &Database) -> Result<Self> {
        let options = AnyPoolOptions::new().max_connections(2).acquire_timeout(seconds(5));
        Ok(Self(options.connect_lazy(&url(database, "ro")?)?))
    }
}

impl Session {
    /// Creates the tables, or brings them up to date.
    pub async fn open(database: &Database) -> Result<Self> {
        let mut session = Self { database: database.clone(), connection: None };
        let open = async {
            // Closing a file drops this process's SQLite locks on it, so one that exists is not opened.
            if let Database::Sqlite(path) = database
                && !path.exists()
            {
                private_file(path)?;
            }
            let mut connection = timely(session.connect()).await?;
            schema::migrate(&mut connection, database, &schema::MIGRATIONS).await.map(|()| connection)
        };
        session.connection = Some(open.await.with_context(|| format!("cannot open the database {database}"))?);
        Ok(session)
    }

    /// Connects, and changes nothing.
    pub async fn probe(database: &Database) -> Result<()> {
        let connect = async { anyhow::Ok(AnyConnection::connect(&url(database, "ro")?).await?) };
        timely(connect).await.map(drop).with_context(|| format!("cannot reach {database}"))
    }

    async fn connect(&mut self) -> Result<AnyConnection> {
        let mut connection = AnyConnection::connect(&url(&self.database, "rw")?).await?;
        let setting = match self.database {
            Database::Sqlite(_) => "PRAGMA journal_mode = WAL",
            // A leader that freezes inside a transaction would otherwise keep the lease's row locked.
            Database::Postgres(_) => "SET idle_in_transaction_session_timeout = '4s'",
        };
        query(setting).execute(&mut connection).await?;
        Ok(connection)
    }

    /// After any failure the connection is in doubt, so the next call makes a new one.
    async fn with<T>(&mut self, work: impl AsyncFnOnce(&mut AnyConnection) -> Result<T>) -> Result<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => timely(self.connect()).await?,
        };
        let value = timely(work(&mut connection)).await?;
        self.connection = Some(connection);
        Ok(value)
    }
}

/// PostgreSQL refuses a NUL in text.
fn text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn parse_all<T: DeserializeOwned>(records: Vec<String>) -> Result<Vec<T>> {
    records.iter().map(|record| serde_json::from_str(record).context("the database holds a damaged record")).collect()
}
