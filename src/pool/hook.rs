//! The HTCondor configuration that stamps each job with its group, and admits workers to the pool.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};

use super::{ad::quote, worker_files::verbatim};
use crate::{
    model::seconds,
    policy::{Policy, Roster},
};

/// The domain of workers' identities. No rule that a site has for its own users covers it.
pub const WORKER_DOMAIN: &str = "workers.updraft";
/// The clause of a machine's `START` that enforces the stamp.
pub const PERMISSION: &str = "stringListMember(MY.UpdraftResourceGroup, TARGET.UpdraftAllowed) =?= true";

const HEADER: &str = "# Written by `updraft hook render`. Edit updraft's configuration, not this file.\n";

/// Writes the hook's files into `directory`, and returns their paths.
pub fn render(policy: &Policy, roster: &Roster, directory: &Path) -> Result<Vec<PathBuf>> {
    let directory = std::path::absolute(directory)?;
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let maps = verbatim(&directory.to_string_lossy());
    let mut files = vec![
        (
            "users.map".to_owned(),
            roster.0.iter().map(|(user, groups)| format!("* {user} {}\n", groups.join(","))).collect(),
        ),
        (
            "grants.map".into(),
            policy.groups.iter().map(|(name, group)| format!("* {name} {}\n", group.runs_on.join(","))).collect(),
        ),
        ("collector.conf".into(), include_str!("templates/collector.conf").to_owned()),
        (
            "schedd.conf".into(),
            format!(
                "CLASSAD_USER_MAPFILE_UpdraftUsers = {maps}/users.map\nCLASSAD_USER_MAPFILE_UpdraftGrants = {maps}/grants.map\n{}",
                include_str!("templates/schedd.conf")
            ),
        ),
    ];
    files.extend(policy.resource_groups().map(|(name, _)| {
        let attribute =
            format!("UpdraftResourceGroup = {}\nSTARTD_ATTRS = $(STARTD_ATTRS) UpdraftResourceGroup", quote(name));
        (format!("worker-{name}.conf"), format!("{attribute}\nSTART = ($(START)) && {PERMISSION}\n"))
    }));
    files
        .into_iter()
        .map(|(name, text)| {
            let path = directory.join(name);
            replace(&path, &format!("{HEADER}{text}")).with_context(|| format!("cannot write {}", path.display()))?;
            Ok(path)
        })
        .collect()
}

/// Replaces a file in one step, if it differs.
fn replace(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    // A schedd rereads a map only if its time has changed, in whole seconds.
    if let Ok(before) = fs::metadata(path).and_then(|old| old.modified()) {
        file.as_file().set_modified(SystemTime::now().max(before + seconds(1)))?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
