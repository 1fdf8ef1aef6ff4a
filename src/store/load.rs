//! All that a broker needs to start, or a standby to keep up.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, query_as, query_scalar};

use super::{Session, Store, parse_all, timely};
use crate::model::*;

impl Session {
    pub async fn last_entry(&mut self) -> Result<u64> {
        let select = query_scalar::<_, i64>("SELECT COALESCE(MAX(number), 0) FROM events");
        self.with(async |connection| Ok(select.fetch_one(connection).await? as u64)).await
    }

    pub async fn load(&mut self, now: Timestamp) -> Result<Stored> {
        let last_entry = self.last_entry().await?;
        let since = |memory| now.less(memory).0;
        self.with(async |connection| {
            let workers = query_scalar("SELECT record FROM workers");
            let failures = query_scalar("SELECT record FROM failures ORDER BY failed_at DESC LIMIT $1")
                .bind(Failure::RECENT as i64);
            let evictions =
                query_scalar("SELECT record FROM evictions WHERE is_open = 1 OR evicted_at > $1 ORDER BY evicted_at");
            let requests = query_scalar("SELECT record FROM requests WHERE ended_at IS NULL OR ended_at > $1");
            let jobs = query_scalar(
                "SELECT jobs.record FROM jobs JOIN requests ON requests.id = jobs.id WHERE ended_at IS NULL OR ended_at > $1",
            );
            let held =
                query_as("SELECT group_name, day, SUM(held) FROM usage WHERE day >= $1 GROUP BY group_name, day");
            let held: Vec<(String, i64, f64)> = held.bind(Day::of(now).0 - 366).fetch_all(&mut *connection).await?;
            let proxies: Vec<(String, i64)> = query_as("SELECT owner, expires_at FROM proxies").fetch_all(&mut *connection).await?;
            Ok(Stored {
 proxies: proxies.into_iter().map(|(owner, at)| (owner, Timestamp(at))).collect(),
                workers: parse_all(workers.fetch_all(&mut *connection).await?)?,
                templates: templates(connection).await?,
                failures: parse_all(failures.fetch_all(&mut *connection).await?.into_iter().rev().collect())?,
                evictions: parse_all(evictions.bind(since(Eviction::MEMORY)).fetch_all(&mut *connection).await?)?,
                past_usage: singleton(connection, "past_usage").await?,
                requests: parse_all(requests.bind(since(Filed::MEMORY)).fetch_all(&mut *connection).await?)?,
                jobs: parse_all(jobs.bind(since(Filed::MEMORY)).fetch_all(&mut *connection).await?)?,
                pauses: singleton(connection, "pauses").await?,
                held: BTreeMap::from_iter(
                    held.into_iter().map(|(group, day, hours)| ((group.into(), Day(day)), hours)),
                ),
                last_entry,
            })
        })
        .await
    }
}

impl Store {
    pub async fn templates(&self) -> Result<Templates> {
        timely(async { templates(&mut *self.0.acquire().await?).await }).await
    }
}

async fn singleton<T: DeserializeOwned + Default>(connection: &mut AnyConnection, name: &str) -> Result<T> {
    let records =
        query_scalar("SELECT record FROM singletons WHERE name = $1").bind(name).fetch_all(connection).await?;
    Ok(parse_all(records)?.pop().unwrap_or_default())
}

async fn templates(connection: &mut AnyConnection) -> Result<Templates> {
    let rows = query_as("SELECT group_name, site, flavor, record FROM templates").fetch_all(connection).await?;
    let entry = |(group, site, flavor, record): (String, String, String, String)| {
        Ok((OfferKey { group: group.into(), site: site.into(), flavor: flavor.into() }, serde_json::from_str(&record)?))
    };
    rows.into_iter().map(entry).collect()
}
