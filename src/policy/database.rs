//! Where the broker keeps its state, and for how long.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::Url;

use super::{error::Problem, file, resolve::refuse};
use crate::model::DAY;

/// It shows without its password.
#[derive(Clone, PartialEq)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Database {
    /// No message quotes `url`, which may hold a password.
    pub(super) fn new(url: Option<&str>, directory: &Path) -> Result<Self, Problem> {
        let url = url.unwrap_or("sqlite:updraft.db").trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let database = match (scheme.to_lowercase().as_str(), rest.strip_prefix("//").unwrap_or(rest)) {
            ("sqlite", "" | ":memory:") => None,
            ("sqlite", path) => (!path.contains('?')).then(|| Self::Sqlite(directory.join(path))),
            ("postgres" | "postgresql", _) if rest.starts_with("//") => {
                // With a bare slash in it, a password would be taken for the path, which is shown.
                url.parse()
                    .ok()
                    .filter(|url: &Url| !url.path().contains('@') && url.fragment().is_none())
                    .map(Self::Postgres)
            }
            _ => None,
        };
        let expected = "expected \"sqlite:FILE\", or \"postgres://USER@HOST/NAME\" with any odd character in %-form";
        database.ok_or_else(|| Problem::at("database", expected))
    }

    /// The file that the socket and local workers are placed beside. `directory` is the configuration's.
    pub(super) fn anchor(&self, directory: &Path) -> PathBuf {
        match self {
            Self::Sqlite(path) => path.clone(),
            Self::Postgres(_) => directory.join("updraft"),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                write!(f, "postgres://{}{port}{}", url.host_str().unwrap_or_default(), url.path())
            }
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// Also of failures, and of workers, evictions and requests that have ended.
    pub events: Duration,
    pub usage: Duration,
}

impl Retention {
    pub(super) fn new(written: file::Retention) -> Result<Self, Problem> {
        let events = written.events.map_or(90 * DAY, |span| span.0);
        let usage = written.usage.map_or(5 * 366 * DAY, |span| span.0);
        refuse("retention", &[("events", events < 7 * DAY)], "must be at least 7d, which `max_evictions` looks back")?;
        refuse("retention", &[("usage", usage < 365 * DAY)], "must be at least 1y, which a `budget` may look back")?;
        Ok(Self { events, usage })
    }
}
