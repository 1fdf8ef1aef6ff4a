//! Copies one database into another, for a backup, a restore, or a move between SQLite and PostgreSQL.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row, any::AnyRow, query, query_as};

use super::{Lock, Session, schema, url};
use crate::policy::Database;

/// Each with the types of its columns: integer, real or text.
const TABLES: [(&str, &str); 13] = [
    ("workers", "tt"),
    ("templates", "tttt"),
    ("failures", "tit"),
    ("evictions", "ttiit"),
    ("singletons", "tt"),
    ("gone_workers", "tittiiii"),
    ("requests", "tit"),
    ("jobs", "tt"),
    ("uploads", "tt"),
    ("proxies", "tit"),
    ("usage", "ittrrrrrr"),
    ("events", "iittt"),
    ("tokens", "ttt"),
];

/// Reads one instant of `from`, beside a running broker, into `to`, which must be unused. Returns how many rows that is.
pub async fn copy(from: &Database, to: &Database) -> Result<u64> {
    let mut source = async { anyhow::Ok(AnyConnection::connect(&url(from, "ro")?).await?) }
        .await
        .with_context(|| format!("cannot read {from}"))?;
    schema::check_current(&mut source).await.with_context(|| format!("cannot copy {from}"))?;
    let begin = match from {
        Database::Sqlite(_) => "BEGIN",
        Database::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    };
    let mut source = source.begin_with(begin).await?;

    let (broker, epoch): (String, i64) = query_as("SELECT broker, epoch FROM lease").fetch_one(&mut *source).await?;
    ensure!(epoch > 0, "{from} has never been used, or is a backup that was cut short");

    let _lock = Lock::take(to)?;
    let mut connection = Session::open(to).await?.connection.context("it is connected")?;
    let mut target = connection.begin().await?;
    let unused =
        query("UPDATE lease SET broker = $1, epoch = 1 WHERE epoch = 0").bind(broker).execute(&mut *target).await?;
    ensure!(unused.rows_affected() == 1, "{to} has been used; give an empty database, or move the file aside");
    query("DELETE FROM templates").execute(&mut *target).await?;

    let mut count = 0;
    for (table, types) in TABLES {
        let places = Vec::from_iter((1..=types.len()).map(|column| format!("${column}"))).join(", ");
        let mut rows = query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *source);
        while let Some(row) = rows.try_next().await? {
            insert(&mut target, format!("INSERT INTO {table} VALUES ({places})"), types, &row).await?;
            count += 1;
        }
    }
    target.commit().await?;
    // That folds SQLite's log into the one file.
    connection.close().await?;
    Ok(count)
}

async fn insert(target: &mut AnyConnection, sql: String, types: &str, row: &AnyRow) -> Result<()> {
    let mut insert = query(AssertSqlSafe(sql));
    for (column, kind) in types.chars().enumerate() {
        insert = match kind {
            'i' => insert.bind(row.try_get::<Option<i64>, _>(column)?),
            'r' => insert.bind(row.try_get::<f64, _>(column)?),
            _ => insert.bind(row.try_get::<Option<String>, _>(column)?),
        };
    }
    Ok(insert.execute(target).await.map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_column_of_every_table_is_copied() {
        let directory = tempfile::tempdir().unwrap();
        let mut connection =
            Session::open(&Database::Sqlite(directory.path().join("u.db"))).await.unwrap().connection.unwrap();
        let columns = "SELECT t.name, group_concat(CASE c.type WHEN 'BIGINT' THEN 'i' WHEN 'TEXT' THEN 't' ELSE 'r' END, '') \
                       FROM sqlite_master t, pragma_table_info(t.name) c \
                       WHERE t.type = 'table' AND t.name NOT IN ('lease', '_sqlx_migrations') GROUP BY t.rowid";
        let found: Vec<(String, String)> = sqlx::query_as(columns).fetch_all(&mut connection).await.unwrap();
        assert_eq!(found, TABLES.map(|(table, types)| (table.to_owned(), types.to_owned())));
    }
}
