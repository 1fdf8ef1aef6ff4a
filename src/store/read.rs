//! What the API asks of the store.

use std::time::Duration;

use anyhow::Result;
use sqlx::{query_as, query_scalar};

use super::{Store, parse_all, text, timely};
use crate::model::*;

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub group: Option<String>,
    pub subject: Option<String>,
}

type UsageColumns = (i64, String, String, f64, f64, f64, f64, f64, f64);

impl Store {
    /// The first ones after a number, or with none the latest. Either way the oldest comes first.
    pub async fn events(&self, filter: &EventFilter, after: Option<u64>, limit: u64) -> Result<Vec<Entry>> {
        let mut sql = "SELECT record FROM events WHERE number > $1 AND ".to_owned();
        // Spelt out, so that the narrowest index is used.
        sql += match (&filter.group, &filter.subject) {
            (None, _) => "$2 IS NULL AND ",
            (Some(_), None) => "group_name = $2 AND ",
            (Some(_), Some(_)) => "group_name || '' = $2 AND ",
        };
        sql += if filter.subject.is_some() { "subject = $3" } else { "$3 IS NULL" };
        sql += if after.is_some() { " ORDER BY number LIMIT $4" } else { " ORDER BY number DESC LIMIT $4" };
        let select = query_scalar(sqlx::AssertSqlSafe(sql)).bind(after.unwrap_or(0).min(i64::MAX as u64) as i64);
        let select =
            select.bind(filter.group.as_deref().map(text)).bind(filter.subject.as_deref().map(text)).bind(limit as i64);
        let mut entries: Vec<Entry> = parse_all(timely(select.fetch_all(&self.0)).await?)?;
        entries.sort_by_key(|entry| entry.number);
        Ok(entries)
    }

    pub async fn gone_worker(&self, name: &str) -> Result<Option<(Worker, Timestamp)>> {
        let select = query_as("SELECT record, gone_at FROM gone_workers WHERE name = $1").bind(text(name));
        let row: Option<(String, i64)> = timely(select.fetch_optional(&self.0)).await?;
        row.map(|(record, at)| Ok((serde_json::from_str(&record)?, Timestamp(at)))).transpose()
    }

    /// The workers that have gone since `start`, summed where they came in the same step and went in the same step.
    pub async fn past_stays(&self, start: Timestamp, step: Duration) -> Result<Vec<Stay>> {
        let select = query_as(
            "SELECT group_name, CASE WHEN created_at < $1 THEN 0 ELSE (created_at - $1) / $2 + 1 END, (gone_at - $1) / $2 + 1, \
             CAST(SUM(cpus) AS BIGINT), CAST(SUM(memory) AS BIGINT), CAST(SUM(gpus) AS BIGINT), COUNT(*) \
             FROM gone_workers WHERE gone_at >= $1 GROUP BY 1, 2, 3",
        );
        let rows: Vec<(String, i64, i64, i64, i64, i64, i64)> =
            timely(select.bind(start.0).bind(step.as_millis() as i64).fetch_all(&self.0)).await?;
        let stays = rows.into_iter().map(|(group, came, went, cpus, memory, gpus, workers)| {
            let [cpus, memory, gpus, workers] = [cpus, memory, gpus, workers].map(|amount| amount as u64);
            Stay {
                group: group.into(),
                steps: came as usize..went as usize,
                usage: Usage { cpus, memory, gpus, workers },
            }
        });
        Ok(stays.collect())
    }

    pub async fn failure(&self, worker: &str) -> Result<Option<Failure>> {
        Ok(parse_all(
            timely(query_scalar("SELECT record FROM failures WHERE worker = $1").bind(text(worker)).fetch_all(&self.0))
                .await?,
        )?
        .pop())
    }

    pub async fn uploads(&self, job: &FiledId) -> Result<Vec<Upload>> {
        let select = query_scalar("SELECT record FROM uploads WHERE id = $1").bind(text(job));
        Ok(parse_all(timely(select.fetch_all(&self.0)).await?)?.pop().unwrap_or_default())
    }

    pub async fn proxy(&self, owner: &str) -> Result<Option<Proxy>> {
        let select = query_scalar("SELECT record FROM proxies WHERE owner = $1").bind(text(owner));
        Ok(parse_all(timely(select.fetch_all(&self.0)).await?)?.pop())
    }

    pub async fn evictions_of(&self, job: &JobId) -> Result<Vec<Eviction>> {
        let select = query_scalar("SELECT record FROM evictions WHERE schedd = $1 AND job = $2 ORDER BY evicted_at");
        parse_all(timely(select.bind(text(&job.schedd)).bind(&job.id).fetch_all(&self.0)).await?)
    }

    /// Both days are included.
    pub async fn usage(&self, first: Day, last: Day) -> Result<Vec<(Account, Spent)>> {
        let select = query_as("SELECT * FROM usage WHERE day BETWEEN $1 AND $2").bind(first.0).bind(last.0);
        let rows: Vec<UsageColumns> = timely(select.fetch_all(&self.0)).await?;
        let entry = |(day, group, site, held, used, lent, borrowed, lost, cost): UsageColumns| {
            ((Day(day), group.into(), site.into()), Spent { held, used, lent, borrowed, lost, cost })
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    pub async fn token(&self, hash: &str) -> Result<Option<Token>> {
        Ok(parse_all(
            timely(query_scalar("SELECT record FROM tokens WHERE hash = $1").bind(hash).fetch_all(&self.0)).await?,
        )?
        .pop())
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        parse_all(timely(query_scalar("SELECT record FROM tokens").fetch_all(&self.0)).await?)
    }
}
