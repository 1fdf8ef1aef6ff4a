//! The hook's files, and putting them in place.

use std::{
    fmt,
    fs::{self, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

use super::{machine, schedd};
use crate::{
    model::seconds,
    policy::{Policy, Roster, UnixGroups},
};

pub const HEADER: &str = "# Written by updraft. Edit updraft's configuration, not this file.\n";
pub const MAP: &str = "users.map";
/// The last answer of the directory that was believed.
pub const MEMBERS: &str = "unix-groups.json";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Schedd,
    Collector,
    Machine,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Schedd, Self::Collector, Self::Machine];

    pub(super) fn daemon(self) -> &'static str {
        match self {
            Self::Schedd => "SCHEDD",
            Self::Collector => "COLLECTOR",
            Self::Machine => "STARTD",
        }
    }

    /// Its files by name, in an order in which none comes before one that it names. `home` is the
    /// directory that HTCondor will find them in.
    pub(super) fn files(self, policy: &Policy, unix: &UnixGroups, home: &Path) -> Result<Vec<(String, String)>> {
        let mut files = Vec::new();
        let configuration = match self {
            Self::Schedd => {
                let (roster, map) = (Roster::new(policy, unix), home.join(MAP).to_string_lossy().into_owned());
                ensure!(!map.contains(char::is_control), "HTCondor's configuration cannot name {map:?}");
                files.push((MEMBERS.to_owned(), serde_json::to_string_pretty(unix)? + "\n"));
                files.push((MAP.to_owned(), HEADER.to_owned() + &*schedd::map(&roster)));
                schedd::configuration(policy, &roster, &map)
            }
            Self::Collector => include_str!("../templates/collector.conf").to_owned(),
            Self::Machine => machine::by_host_name(policy),
        };
        files.push((format!("{self}.conf"), format!("{HEADER}{configuration}")));
        Ok(files)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Schedd => "schedd",
            Self::Collector => "collector",
            Self::Machine => "machine",
        })
    }
}

/// A file as it should be. With no text, it should not exist.
#[derive(Clone, Debug)]
pub struct File {
    pub path: PathBuf,
    pub text: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub old: File,
    pub new: File,
}

impl File {
    fn read(path: PathBuf) -> Result<Self> {
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self { path, text: None }),
            text => Ok(Self { text: Some(text.with_context(|| format!("cannot read {}", path.display()))?), path }),
        }
    }

    /// `None` if it is already as it should be.
    pub fn change(self) -> Result<Option<Change>> {
        let old = Self::read(self.path.clone())?;
        Ok((old.text != self.text).then_some(Change { old, new: self }))
    }

    /// In one step, so that HTCondor never reads half of it.
    pub fn put(&self) -> Result<()> {
        let replace = |text: &str| -> std::io::Result<()> {
            // HTCondor skips a name that starts with a dot, as this one does.
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
            file.write_all(text.as_bytes())?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            // A schedd rereads a map only if its time has changed, in whole seconds.
            if let Ok(before) = fs::metadata(&self.path).and_then(|old| old.modified()) {
                file.as_file().set_modified(SystemTime::now().max(before + seconds(1)))?;
            }
            file.as_file().sync_all()?;
            Ok(file.persist(&self.path).map(drop)?)
        };
        let result = self.text.as_deref().map_or_else(|| fs::remove_file(&self.path), replace);
        result.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match (&self.old.text, &self.new.text) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "update",
        };
        write!(f, "{verb} {}", self.new.path.display())
    }
}

/// The daemons must be able to read it, whatever the umask.
pub(super) fn make_directory(path: &Path) -> Result<()> {
    let make = || fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)));
    if path.is_dir() { Ok(()) } else { make().with_context(|| format!("cannot create {}", path.display())) }
}

/// The unix groups that the map in this directory was made from.
pub fn last_members(directory: &Path) -> Result<UnixGroups> {
    let File { path, text } = File::read(directory.join(MEMBERS))?;
    serde_json::from_str(text.as_deref().unwrap_or("{}"))
        .with_context(|| format!("{} is damaged; remove it", path.display()))
}

/// Writes every role's files into `out`, to work from `home`, and returns their paths.
pub fn render(policy: &Policy, unix: &UnixGroups, out: &Path, home: &Path) -> Result<Vec<PathBuf>> {
    make_directory(out)?;
    let mut files = Vec::new();
    for role in Role::ALL {
        files.extend(role.files(policy, unix, &std::path::absolute(home)?)?);
    }
    files.extend(policy.resource_groups().map(|(name, group)| {
        (
            format!("worker-{name}.conf"),
            HEADER.to_owned() + &*machine::for_group(policy.hook.stage, name, &group.guests_make_way.to_string()),
        )
    }));
    let write = |(name, text): (String, String)| {
        let path = std::path::absolute(out.join(name))?;
        File { path: path.clone(), text: Some(text) }.change()?.iter().try_for_each(|change| change.new.put())?;
        Ok(path)
    };
    files.into_iter().map(write).collect()
}
