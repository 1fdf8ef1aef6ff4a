//! This host's HTCondor: its roles, and where the hook goes in its configuration.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::{
    Change, File, Role,
    files::{HEADER, MAP, MEMBERS, make_directory},
    machine, schedd,
};
use crate::{
    model::{GroupName, Stage},
    policy::UnixGroups,
    pool::{Pool, worker_files::verbatim},
};

pub struct Host<'p> {
    pub pool: &'p Pool,
    /// In lower case.
    pub name: String,
    pub roles: Vec<Role>,
    config_directory: PathBuf,
    /// Its `LOCAL_CONFIG_FILE` is a program, and so cannot be made a list.
    has_config_program: bool,
}

impl<'p> Host<'p> {
    pub async fn read(pool: &'p Pool) -> Result<Self> {
        let setting = async |knob| pool.tools.run("condor_config_val", &["-subsystem", "MASTER", knob]).await;
        let (name, daemons, directories, files) = tokio::join!(
            setting("FULL_HOSTNAME"),
            setting("DAEMON_LIST"),
            setting("LOCAL_CONFIG_DIR"),
            setting("LOCAL_CONFIG_FILE")
        );
        let (daemons, directories) = (daemons?.to_uppercase(), directories.unwrap_or_default());
        let last = directories.split([',', ' ', '\n']).rfind(|directory| !directory.is_empty());
        Ok(Self {
            pool,
            name: name?.trim().to_lowercase(),
            roles: Role::ALL.into_iter().filter(|role| daemons.contains(role.daemon())).collect(),
            config_directory: last
                .context("HTCondor has no LOCAL_CONFIG_DIR here; set one, or use `updraft hook render`")?
                .into(),
            has_config_program: files.is_ok_and(|files| files.trim_end().ends_with('|')),
        })
    }

    /// Where the hook's files are. It exists from `install` to `uninstall`, also with none in it.
    pub fn home(&self) -> PathBuf {
        self.config_directory.join("updraft")
    }

    pub fn make_home(&self) -> Result<()> {
        make_directory(&self.home())
    }

    /// Keeps the timer and an admin from changing the files at once.
    pub fn lock(&self) -> Result<std::fs::File> {
        let lock = || std::fs::File::open(&self.config_directory).and_then(|file| file.lock().map(|()| file));
        lock().with_context(|| format!("cannot open {}", self.config_directory.display()))
    }

    fn entry_point(&self, role: Role) -> PathBuf {
        self.config_directory.join(format!("zz-updraft-{role}.conf"))
    }

    /// What it takes to give this host the role's part of the hook.
    pub fn additions(&self, role: Role, unix: &UnixGroups) -> Result<Vec<Change>> {
        let home = self.home();
        let own = verbatim(&home.join(format!("{role}.conf")).to_string_lossy());
        // Those files are read after the directory, so the hook adds to whatever the site sets.
        let entry = match self.has_config_program {
            false => format!("{HEADER}LOCAL_CONFIG_FILE = $(LOCAL_CONFIG_FILE) {own}\n"),
            true => format!("{HEADER}include : {own}\n"),
        };
        let files = role.files(&self.pool.policy, unix, &home)?.into_iter().map(|(name, text)| (home.join(name), text));
        let files = files.chain([(self.entry_point(role), entry)]);
        files.filter_map(|(path, text)| File { path, text: Some(text) }.change().transpose()).collect()
    }

    pub fn removals(&self, role: Role) -> Result<Vec<Change>> {
        let data = [MAP, MEMBERS].into_iter().filter(|_| role == Role::Schedd).map(str::to_owned);
        let own = [format!("{role}.conf")].into_iter().chain(data).map(|name| self.home().join(name));
        let paths = [self.entry_point(role)].into_iter().chain(own);
        paths.filter_map(|path| File { path, text: None }.change().transpose()).collect()
    }

    /// Makes all the changes, or none if one fails or the hook would then not be in effect for `roles`.
    pub async fn apply(&self, changes: &[Change], roles: &[Role]) -> Result<()> {
        let mut done = 0;
        let result = async {
            for change in changes {
                change.new.put()?;
                done += 1;
            }
            for &role in roles {
                self.check(role).await?;
            }
            Ok(())
        };
        let result = result.await;
        if result.is_err() {
            changes[..done].iter().rev().try_for_each(|change| change.old.put())?;
        }
        result
    }

    async fn check(&self, role: Role) -> Result<()> {
        let stage = self.pool.policy.hook.stage;
        let lists = match role {
            Role::Schedd => [&[("SCHEDD_ATTRS", "UpdraftHook")], schedd::lists(stage)].concat(),
            Role::Collector => vec![("COLLECTOR_REQUIREMENTS", "UpdraftResourceGroup")],
            Role::Machine if stage < Stage::Enforce => vec![("STARTD_ATTRS", "UpdraftResourceGroup")],
            Role::Machine => vec![("STARTD_ATTRS", "UpdraftResourceGroup"), ("START", "UpdraftAllowed")],
        };
        let mut slots_own = String::new();
        if role == Role::Machine && stage == Stage::Enforce {
            slots_own = self.pool.tools.run("condor_config_val", &["-dump", "^SLOT(_TYPE_)?[0-9]+_START$"]).await?;
        }
        let slots_own =
            slots_own.lines().filter_map(|line| line.split_once(" = ")).filter(|(_, value)| !value.is_empty());
        for (knob, entry) in lists.into_iter().chain(slots_own.map(|(knob, _)| (knob, "UpdraftAllowed"))) {
            let said =
                self.pool.tools.run("condor_config_val", &["-subsystem", role.daemon(), "-verbose", knob]).await?;
            let (value, place) = said.split_once("# at: ").unwrap_or((&said, ""));
            if !schedd::has_entry(value, entry) {
                let place = place.lines().next().unwrap_or_default();
                let base = if knob.ends_with("_START") { "START" } else { knob };
                bail!("the setting of {knob} at {place} would leave the hook out; make it add to $({base})");
            }
        }
        Ok(())
    }

    /// The group to which this host's configuration, as it stands, confines its jobs.
    pub async fn enforced_group(&self) -> Result<Option<GroupName>> {
        let start = self.pool.tools.run("condor_config_val", &["-subsystem", "STARTD", "START"]).await?;
        Ok(machine::enforced_group(&start, None))
    }

    pub async fn reconfigure(&self) -> Result<()> {
        self.pool.tools.run("condor_reconfig", &[]).await.map(drop)
    }
}
