//! Brings the tables to this release's version, and refuses those of a later one.

use anyhow::{Context, Result, ensure};
use sqlx::{
    AnyConnection,
    migrate::{Migrate, Migrator},
    query, query_scalar,
};

use super::private_file;
use crate::policy::Database;

pub static MIGRATIONS: Migrator = sqlx::migrate!("src/store/migrations");

fn latest(migrations: &Migrator) -> i64 {
    migrations.iter().map(|migration| migration.version).max().unwrap_or(0)
}

async fn version(connection: &mut AnyConnection, migrations: &Migrator) -> Result<i64> {
    let found: i64 =
        query_scalar("SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations").fetch_one(connection).await?;
    let known = latest(migrations);
    ensure!(
        found <= known,
        "a later release has brought it to schema {found}, and this one knows only {known}; upgrade updraft"
    );
    Ok(found)
}

pub async fn check_current(connection: &mut AnyConnection) -> Result<()> {
    let found = version(connection, &MIGRATIONS).await?;
    ensure!(found == latest(&MIGRATIONS), "it has schema {found}; `updraft serve` on it brings it up to date");
    Ok(())
}

pub async fn migrate(connection: &mut AnyConnection, database: &Database, migrations: &Migrator) -> Result<()> {
    // Brokers that start together would each create the table.
    connection.lock().await?;
    connection.ensure_migrations_table("_sqlx_migrations").await?;
    connection.unlock().await?;
    let found = version(connection, migrations).await?;
    if let Database::Sqlite(path) = database
        && (1..latest(migrations)).contains(&found)
    {
        let backup = path.with_added_extension(format!("schema-{found}"));
        let save = async {
            private_file(&backup)?.set_len(0)?;
            anyhow::Ok(
                query("VACUUM INTO $1").bind(backup.to_string_lossy().into_owned()).execute(&mut *connection).await?,
            )
        };
        save.await.with_context(|| format!("cannot back it up to {} before migrating it", backup.display()))?;
    }
    Ok(migrations.run(connection).await?)
}

#[cfg(test)]
mod tests {
    use sqlx::{
        SqlSafeStr,
        migrate::{Migration, MigrationType},
    };

    use super::*;
    use crate::store::Session;

    #[tokio::test]
    async fn a_migration_backs_the_file_up_first_and_an_earlier_release_then_refuses_it() {
        let directory = tempfile::tempdir().unwrap();
        let file = |name| Database::Sqlite(directory.path().join(name));
        let mut connection = Session::open(&file("u.db")).await.unwrap().connection.unwrap();
        query("INSERT INTO tokens VALUES ('kept', 'hash', '{}')").execute(&mut connection).await.unwrap();

        let next = Migration::new(2, "next".into(), MigrationType::Simple, "DROP TABLE tokens".into_sql_str(), false);
        let later = Migrator::with_migrations(MIGRATIONS.iter().cloned().chain([next]).collect());
        migrate(&mut connection, &file("u.db"), &later).await.unwrap();

        let refusal = format!("{:#}", Session::open(&file("u.db")).await.err().unwrap());
        assert!(refusal.contains("schema 2, and this one knows only 1"), "{refusal}");
        let mut backup = Session::open(&file("u.db.schema-1")).await.unwrap().connection.unwrap();
        assert_eq!(query_scalar::<_, String>("SELECT name FROM tokens").fetch_one(&mut backup).await.unwrap(), "kept");
    }
}
