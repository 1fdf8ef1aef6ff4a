//! Where the daemon's unix socket is.

use std::path::{Path, PathBuf};

use super::Database;
use crate::model::fingerprint;

pub(super) fn socket(stated: Option<PathBuf>, directory: &Path, database: &Path) -> PathBuf {
    stated.map_or_else(|| database.with_extension("sock"), |path| directory.join(path))
}

/// Where the daemon listens if it cannot make its socket: a dry run may have no right to, and a path
/// may be too long. It is in Linux's abstract namespace.
pub fn spare_socket(socket: &Path) -> PathBuf {
    format!("\0updraft-{:016x}", fingerprint([socket.to_string_lossy()])).into()
}

/// The daemon's socket, from a file that may be broken. `pause` and `reload` are needed most then.
pub fn socket_in(text: &str, path: &Path) -> PathBuf {
    let top = text.trim_start_matches('\u{feff}').lines().take_while(|line| !line.trim_start().starts_with('['));
    let keys: toml::Table = top.filter_map(|line| line.parse::<toml::Table>().ok()).flatten().collect();
    let (value, directory) = (|key| keys.get(key).and_then(toml::Value::as_str), path.parent().unwrap_or(path));
    let anchor = Database::new(value("database"), directory).map(|database| database.anchor(directory));
    socket(value("socket").map(Into::into), directory, &anchor.unwrap_or_default())
}
