//! Changes to the store.

use anyhow::Result;
use serde_json::to_string as json;
use sqlx::{Any, AnyConnection, any::AnyArguments, query, query::Query};

use super::{Session, text};
use crate::model::*;

/// Each table with its time, and what else a row needs in order to go.
const PRUNING: [(&str, &str, &str); 6] = [
    ("failures", "failed_at", "TRUE"),
    ("evictions", "evicted_at", "is_open = 0"),
    ("gone_workers", "gone_at", "TRUE"),
    ("requests", "ended_at", "TRUE"),
    ("proxies", "expires_at", "TRUE"),
    // The last one stays, so that numbers never start again.
    ("events", "happened_at", "number < (SELECT MAX(number) FROM events)"),
];
/// So that the transaction stays short when the retention has just been cut.
const PRUNED_AT_ONCE: u64 = 10_000;

pub async fn all(connection: &mut AnyConnection, writes: &[Write]) -> Result<()> {
    for write in writes {
        statement(write)?.execute(&mut *connection).await?;
        if let Write::Prune(before, _) = write {
            for (table, time, condition) in PRUNING {
                let oldest = format!(
                    "SELECT {time} FROM {table} WHERE {time} < $1 AND {condition} ORDER BY {time} LIMIT {PRUNED_AT_ONCE}"
                );
                let delete = format!(
                    "DELETE FROM {table} WHERE {time} <= (SELECT MAX({time}) FROM ({oldest}) AS oldest) AND {condition}"
                );
                query(sqlx::AssertSqlSafe(delete)).bind(before.0).execute(&mut *connection).await?;
            }
            let orphans = "DELETE FROM jobs WHERE NOT EXISTS (SELECT 1 FROM requests WHERE requests.id = jobs.id)";
            query(orphans).execute(&mut *connection).await?;
        }
    }
    Ok(())
}

impl Session {
    /// The one write that needs no lease. It comes from `updraft check --boot`, and is only a hint.
    pub async fn add_template(&mut self, offer: OfferKey, template: Template) -> Result<()> {
        self.with(async |connection| all(connection, &[Write::Template(offer, template)]).await).await
    }
}

fn statement(write: &Write) -> Result<Query<'static, Any, AnyArguments>> {
    let singleton = |name: &str, record: String| {
        query("INSERT INTO singletons VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET record = $2")
            .bind(name)
            .bind(record)
    };
    Ok(match write {
        Write::Worker(worker) => query("INSERT INTO workers VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET record = $2")
            .bind(&*worker.name)
            .bind(json(worker)?),
        Write::Forget(name) => query("DELETE FROM workers WHERE name = $1").bind(&**name),
        Write::Gone(worker, at) => query("INSERT INTO gone_workers VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (name) DO NOTHING")
            .bind(&*worker.name)
            .bind(at.0)
            .bind(json(worker)?)
            .bind(text(&worker.offer.group))
            .bind(worker.created.0)
            .bind(worker.size.cpus as i64)
            .bind(worker.size.memory as i64)
            .bind(worker.size.gpus as i64),
        Write::Template(key, template) => {
            query("INSERT INTO templates VALUES ($1, $2, $3, $4) ON CONFLICT (group_name, site, flavor) DO UPDATE SET record = $4")
                .bind(text(&key.group))
                .bind(text(&key.site))
                .bind(text(&key.flavor))
                .bind(json(template)?)
        }
        Write::Failure(failure) => query("INSERT INTO failures VALUES ($1, $2, $3) ON CONFLICT (worker) DO NOTHING")
            .bind(&*failure.worker)
            .bind(failure.at.0)
            .bind(json(failure)?),
        Write::Eviction(eviction) => query(
            "INSERT INTO evictions VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (schedd, job, evicted_at) DO UPDATE SET is_open = $4, record = $5",
        )
        .bind(text(&eviction.job.schedd))
        .bind(text(&eviction.job.id))
        .bind(eviction.at.0)
        .bind(i64::from(eviction.state.is_open()))
        .bind(json(eviction)?),
        Write::Request(request) => {
            query("INSERT INTO requests VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET ended_at = $2, record = $3")
                .bind(&*request.id)
                .bind(request.end.as_ref().map(|end| end.at.0))
                .bind(json(request)?)
        }
        Write::Job(job) => {
            query("INSERT INTO jobs VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = $2").bind(&*job.id).bind(json(job)?)
        }
        Write::Uploads(id, files) if files.is_empty() => query("DELETE FROM uploads WHERE id = $1").bind(&**id),
        Write::Uploads(id, files) => query("INSERT INTO uploads VALUES ($1, $2)").bind(&**id).bind(json(files)?),
        Write::Proxy(owner, None) => query("DELETE FROM proxies WHERE owner = $1").bind(text(owner)),
        Write::Proxy(owner, Some(proxy)) => {
            query("INSERT INTO proxies VALUES ($1, $2, $3) ON CONFLICT (owner) DO UPDATE SET expires_at = $2, record = $3")
                .bind(text(owner))
                .bind(proxy.expires.0)
                .bind(json(proxy)?)
        }
        Write::Spent((day, group, site), spent) => {
            let add = query(
                "INSERT INTO usage VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (day, group_name, site) DO UPDATE \
                 SET held = usage.held + $4, used = usage.used + $5, lent = usage.lent + $6, \
                 borrowed = usage.borrowed + $7, lost = usage.lost + $8, cost = usage.cost + $9",
            );
            spent.values().into_iter().fold(add.bind(day.0).bind(text(group)).bind(text(site)), Query::bind)
        }
        Write::Entry(entry) => query("INSERT INTO events VALUES ($1, $2, $3, $4, $5)")
            .bind(entry.number as i64)
            .bind(entry.at.0)
            .bind(entry.group.as_deref().map(text))
            .bind(entry.subject.as_deref().map(text))
            .bind(json(entry)?),
        Write::Token(token, hash) => {
            query("INSERT INTO tokens VALUES ($1, $2, $3) ON CONFLICT (name) DO NOTHING").bind(&token.name).bind(hash).bind(json(token)?)
        }
        Write::Revoke(name) => query("DELETE FROM tokens WHERE name = $1").bind(name),
        Write::Prune(_, day) => query("DELETE FROM usage WHERE day < $1").bind(day.0),
        Write::PastUsage(usage) => singleton("past_usage", json(usage)?),
        Write::Pauses(pauses) => singleton("pauses", json(pauses)?),
    })
}
