//! Real HTCondor workers as processes on this machine. A server is a directory, and it runs while
//! its master does, so workers outlive the broker as VMs do.

use std::{
    fs,
    io::{self, ErrorKind, Write as _},
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use async_trait::async_trait;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use secrecy::ExposeSecret;
use tokio::process::Command;

use super::{Cloud, redact::console_tail};
use crate::{
    model::*,
    policy::{LocalSite, Recipe},
};

pub struct Local {
    name: SiteName,
    site: LocalSite,
    broker: BrokerName,
}

impl Local {
    pub fn new(name: &SiteName, site: &LocalSite, broker: &BrokerName) -> Self {
        Self { name: name.clone(), site: site.clone(), broker: broker.clone() }
    }

    fn directory(&self, server: &str) -> PathBuf {
        self.site.directory.join(server)
    }

    fn mark_path(&self, directory: &Path) -> PathBuf {
        directory.join(format!("mark-{}.json", self.broker))
    }

    fn list(&self) -> io::Result<Vec<Server>> {
        let entries = match fs::read_dir(&self.site.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut servers = Vec::new();
        for entry in entries {
            let directory = entry?.path();
            let mark =
                fs::read(self.mark_path(&directory)).ok().and_then(|json| serde_json::from_slice::<Mark>(&json).ok());
            let Some(mark) =
                mark.filter(|mark| mark.offer.site == self.name && directory == self.directory(&mark.name))
            else {
                continue;
            };
            let state = match master(&directory) {
                Some(_) => ServerState::Running,
                None if directory.join("pid").exists() => ServerState::Off,
                None => ServerState::Building,
            };
            servers.push(Server {
                id: mark.name.to_string().into(),
                state,
                fault: None,
                is_unborn: false,
                built_in: Some(std::time::Duration::ZERO),
                is_homeless: false,
                mark: Some(mark),
            });
        }
        Ok(servers)
    }

    fn lay_out(&self, worker: &Worker, files: &[WorkerFile], owner: Option<(u32, u32)>) -> io::Result<()> {
        let directory = self.directory(&worker.name);
        // The daemons and the jobs run as other users, whatever our umask.
        let make = |path: &Path| {
            fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(0o755)))
        };
        let missing: Vec<_> = directory.ancestors().take_while(|path| !path.exists()).collect();
        missing.into_iter().rev().try_for_each(make)?;
        fs::write(self.mark_path(&directory), serde_json::to_vec(&Mark::of(worker))?)?;
        for state in ["execute", "lock", "log", "spool"] {
            make(&directory.join(state))?;
            chown(directory.join(state), owner.map(|(uid, _)| uid), owner.map(|(_, gid)| gid))?;
        }
        for WorkerFile { path, mode, text } in files {
            Path::new(path).ancestors().skip(1).try_for_each(|parent| make(&directory.join(parent)))?;
            let mut file = tempfile::NamedTempFile::new_in(&directory)?;
            file.write_all(text.expose_secret().as_bytes())?;
            file.as_file().set_permissions(PermissionsExt::from_mode(*mode))?;
            file.persist(directory.join(path))?;
        }
        Ok(())
    }

    fn start(&self, worker: &Worker) -> io::Result<()> {
        let directory = self.directory(&worker.name);
        let console = fs::File::create(directory.join("console"))?;
        Command::new("sh")
            .args(["-c", "umask 022; echo $$ >pid.new && mv pid.new pid && exec condor_master -f"])
            .current_dir(&directory)
            // Our own environment may hold a cloud's credentials.
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("CONDOR_CONFIG", directory.join("condor_config"))
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(console.try_clone()?)
            .stderr(console)
            .spawn()
            .map(drop)
    }
}

/// The worker's master, if it runs. The environment shows that the pid has not been reused.
fn master(directory: &Path) -> Option<Pid> {
    let pid: i32 = fs::read_to_string(directory.join("pid")).ok()?.trim().parse().ok()?;
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let ours = format!("CONDOR_CONFIG={}", directory.join("condor_config").display());
    // It reads as empty for an instant during an exec, and for good once the process has ended.
    let is_starting =
        environment.is_empty() && fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == directory);
    (is_starting || environment.split(|&byte| byte == 0).any(|entry| entry == ours.as_bytes()))
        .then(|| Pid::from_raw(pid))
}

#[async_trait]
impl Cloud for Local {
    async fn catalog(&self) -> Result<Catalog, SiteError> {
        Ok(Catalog { flavors: self.site.flavors.clone(), ..Catalog::default() })
    }

    async fn verify(&self, _: &Recipe) -> Result<(), SiteError> {
        let existing = self.site.directory.ancestors().find(|path| path.exists()).unwrap_or(&self.site.directory);
        tempfile::tempfile_in(existing)
            .map_err(|error| SiteError::refused(format!("cannot write in {}: {error}", existing.display())))?;
        let mut master = Command::new("condor_master");
        master
            .arg("-version")
            .output()
            .await
            .map(drop)
            .map_err(|error| SiteError::refused(format!("cannot run condor_master: {error}")))
    }

    async fn read(&self, known: &[ServerId], with_quota: bool) -> Result<SiteReading, SiteError> {
        let servers = self
            .list()
            .map_err(|error| SiteError::unknown(format!("cannot list {}: {error}", self.site.directory.display())))?;
        let gone = known.iter().filter(|id| matches!(self.directory(id).try_exists(), Ok(false))).cloned().collect();
        Ok(SiteReading { servers, gone, quota: with_quota.then_some(Quota::NONE) })
    }

    async fn create(&self, worker: &Worker, _: &Recipe, boot: BootData) -> Result<Created, SiteError> {
        let BootData::Files { files, owner } = boot else {
            return Err(SiteError::refused("a local site runs no boot script"));
        };
        let directory = self.directory(&worker.name);
        if let Err(error) = self.lay_out(worker, &files, owner).and_then(|()| self.start(worker)) {
            fs::remove_dir_all(&directory).ok();
            return Err(SiteError::refused(format!("cannot start a worker in {}: {error}", directory.display())));
        }
        Ok(Created { server: worker.name.to_string().into(), request_id: None })
    }

    async fn delete(&self, server: &ServerId) -> Result<(), SiteError> {
        let directory = self.directory(server);
        // A fast shutdown, then force. The master's own children end when it does.
        for signal in [Signal::SIGQUIT, Signal::SIGKILL] {
            let Some(pid) = master(&directory) else { break };
            kill(pid, signal).ok();
            for _ in 0..200 {
                tokio::time::sleep(seconds(1) / 10).await;
                if master(&directory).is_none() {
                    break;
                }
            }
        }
        match tokio::fs::remove_dir_all(&directory).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(SiteError::unknown(format!("cannot remove {}: {error}", directory.display())))
            }
            _ => Ok(()),
        }
    }

    async fn console(&self, server: &ServerId) -> Result<String, SiteError> {
        let logs = ["console", "log/MasterLog", "log/StartLog", "log/UpdraftReadyLog"];
        let read = |name| fs::read(self.directory(server).join(name)).unwrap_or_default();
        Ok(console_tail(&String::from_utf8_lossy(&logs.map(read).concat())))
    }
}
