//! What must outlast the process: workers from their intent on, evictions, what people have
//! ordered, and the record of what happened. Demand and readings are not stored, as they can be read again.

mod read;
mod write;

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use sqlx::{AnyPool, any::AnyPoolOptions, query, query_as, query_scalar};

pub use self::read::EventFilter;
use crate::model::*;

#[derive(Clone)]
pub struct Store(AnyPool);

/// Held for as long as a broker runs on a database. Two would each boot for the same jobs.
pub struct Lock(#[expect(dead_code, reason = "the lock lasts while the file is open")] File);

/// Users can reach its directory, for the socket. SQLite gives its other files the same mode.
fn private_file(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl Lock {
    pub fn take(database: &Path) -> Result<Self> {
        let path = database.with_added_extension("lock");
        let file = private_file(&path).with_context(|| format!("cannot create {}", path.display()))?;
        file.try_lock().map_err(|_| anyhow!("another updraft is already running on {}", database.display()))?;
        Ok(Self(file))
    }
}

impl Store {
    pub async fn open(path: &Path) -> Result<Self> {
        let open = async {
            // Closing a file drops this process's SQLite locks on it, so one that exists is not opened.
            if !path.exists() {
                private_file(path)?;
            }
            let store = Self::connect(path, "rwc").await?;
            query("PRAGMA journal_mode = WAL").execute(&store.0).await?;
            sqlx::migrate!("src/store/migrations").run(&store.0).await?;
            anyhow::Ok(store)
        };
        open.await.with_context(|| format!("cannot open the database {}", path.display()))
    }

    /// For a dry run, which creates nothing.
    pub async fn open_read_only(path: &Path) -> Result<Self> {
        Self::connect(path, "ro").await
    }

    async fn connect(path: &Path, mode: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let file = reqwest::Url::from_file_path(path).map_err(|()| anyhow!("the path is not absolute"))?;
        Ok(Self(
            AnyPoolOptions::new().max_connections(1).connect(&format!("sqlite://{}?mode={mode}", file.path())).await?,
        ))
    }

    /// Under another name the broker would not know its workers' ads, nor find their servers.
    pub async fn load(&self, broker: &BrokerName, now: Timestamp) -> Result<Stored> {
        let workers = query_scalar("SELECT record FROM workers ORDER BY name").fetch_all(&self.0).await?;
        let earlier: Option<String> = query_scalar("SELECT name FROM broker").fetch_optional(&self.0).await?;
        if let Some(earlier) = earlier.as_ref().filter(|earlier| **earlier != **broker && !workers.is_empty()) {
            bail!(
                "this broker is now named {broker}, but has workers from when it was {earlier}; set name = \"{earlier}\""
            );
        }
        let naming = if earlier.is_some() { "UPDATE broker SET name = $1" } else { "INSERT INTO broker VALUES ($1)" };
        query(naming).bind(&**broker).execute(&self.0).await?;

        let latest =
            query_scalar("SELECT record FROM failures ORDER BY failed_at DESC LIMIT $1").bind(Failure::RECENT as i64);
        let mut failures = parse_all(latest.fetch_all(&self.0).await?)?;
        failures.reverse();
        let evictions =
            query_scalar("SELECT record FROM evictions WHERE is_open = 1 OR evicted_at > $1 ORDER BY evicted_at")
                .bind(now.0 - Eviction::MEMORY.as_millis() as i64);
        let requests = query_scalar("SELECT record FROM requests WHERE ended_at IS NULL OR ended_at > $1")
            .bind(now.0 - Filed::MEMORY.as_millis() as i64);
        let mut held = std::collections::BTreeMap::new();
        for ((day, group, _), spent) in self.usage(Day(Day::of(now).0 - 366), Day::of(now)).await? {
            *held.entry((group, day)).or_default() += spent.held;
        }
        Ok(Stored {
            workers: parse_all(workers)?,
            templates: self.templates().await?,
            failures,
            evictions: parse_all(evictions.fetch_all(&self.0).await?)?,
            past_usage: self.singleton("past_usage").await?,
            requests: parse_all(requests.fetch_all(&self.0).await?)?,
            pauses: self.singleton("pauses").await?,
            held,
            last_entry: self.events(&EventFilter::default(), None, 1).await?.pop().map_or(0, |entry| entry.number),
        })
    }

    async fn singleton<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let records =
            query_scalar("SELECT record FROM singletons WHERE name = $1").bind(name).fetch_all(&self.0).await?;
        Ok(parse_all(records)?.pop().unwrap_or_default())
    }

    pub async fn templates(&self) -> Result<Templates> {
        let rows: Vec<(String, String, String, String)> =
            query_as("SELECT group_name, site, flavor, record FROM templates").fetch_all(&self.0).await?;
        let entry = |(group, site, flavor, record): (String, String, String, String)| {
            Ok((
                OfferKey { group: group.into(), site: site.into(), flavor: flavor.into() },
                serde_json::from_str(&record)?,
            ))
        };
        rows.into_iter().map(entry).collect()
    }
}

fn parse_all<T: DeserializeOwned>(records: Vec<String>) -> Result<Vec<T>> {
    records.iter().map(|record| serde_json::from_str(record).context("the database holds a damaged record")).collect()
}
