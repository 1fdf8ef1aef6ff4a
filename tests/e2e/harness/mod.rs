//! Each test gets a pool and a broker of its own. They share one cloud, under different names.

pub mod browser;
pub mod catalogs;
pub mod clusters;
mod hook;
pub mod nova;
pub mod opal;
pub mod postgres;
pub mod proxy;
pub mod stand_in;

use std::{
    fs,
    io::Write,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

pub use hook::*;
use updraft::model::{Phase, Status, Subject, label};

/// Members of juno and of dyw. The second is one through a unix group.
pub const ALICE: &str = "updraft-alice";
pub const BOB: &str = "updraft-bob";
/// In no group, unless a test says so. Her primary unix group has her name.
pub const CAROL: &str = "updraft-carol";
pub const ROOT: &str = "root";
pub const GROUPS: &str = "[group.juno]\nmembers = ['updraft-alice']\n[group.dyw]\nmembers = ['@updraft-dyw']\n";

/// Far above what any step takes. It only ends a test that has failed.
pub const DEADLINE: Duration = Duration::from_secs(300);

/// The tools that change accounts fail when another of them is running.
static ACCOUNTS: Mutex<()> = Mutex::new(());

pub fn lab_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab").join(name)
}

pub fn lab_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through tests/lab/run.sh"))
}

/// Below the kernel's own range, and apart from the cloud's.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(26_000);
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_within(DEADLINE, what, look)
}

#[track_caller]
pub fn wait_within<T>(span: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + span;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(400));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn attempt(command: &mut Command, input: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    child.wait_with_output().unwrap()
}

pub fn all_text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
pub fn succeed(command: &mut Command, input: &str) -> String {
    let output = attempt(command, input);
    assert!(output.status.success(), "{command:?} failed: {}", all_text(&output));
    String::from_utf8(output.stdout).unwrap()
}

pub fn local_site(flavors: &str, limit_cpus: u64) -> String {
    format!("[site.here]\nkind = 'local'\nflavors = [{flavors}]\nlimit = {{ cpus = {limit_cpus} }}\n")
}

pub const SMALL: &str = "{ name = 'small', cpus = 2, memory = '4G' }";

pub const SECOND_SCHEDD: &str = "SCHEDD2 = $(SCHEDD)\nSCHEDD2_ARGS = -f -local-name SCHEDD2\nSCHEDD2.SCHEDD_NAME = second@\n\
                  SCHEDD2.SCHEDD_LOG = $(LOG)/SchedLog2\nSCHEDD2.SPOOL = $(LOCAL_DIR)/execute\n\
                  SCHEDD2.SCHEDD_ADDRESS_FILE = $(LOG)/.second\nSCHEDD2.SCHEDD_DAEMON_AD_FILE = $(LOG)/.second_ad\n\
                  DAEMON_LIST = $(DAEMON_LIST) SCHEDD2\nDC_DAEMON_LIST = + SCHEDD2\n";

pub struct World {
    directory: tempfile::TempDir,
    pool_port: u16,
    port: u16,
    pub name: String,
    broker: Option<Child>,
    pub environment: Vec<(String, String)>,
}

impl World {
    /// A pool with the hook and these settings, and a configuration whose broker is not started yet.
    pub fn new(config: &str, pool_settings: &str) -> Self {
        let world = Self::without_pool(config);
        let hook = world.render();
        world.start_pool(&format!(
            "{pool_settings}\ninclude : {0}/schedd.conf\ninclude : {0}/collector.conf\n",
            hook.display()
        ));
        world
    }

    pub fn without_pool(config: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("updraft-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
        let (pool_port, port) = (free_port(), free_port());
        let world =
            Self { directory, pool_port, port, name: format!("test-{port}"), broker: None, environment: Vec::new() };
        let _one_at_a_time = ACCOUNTS.lock();
        world.lab(&["user", ALICE]);
        world.lab(&["user", BOB, "updraft-dyw"]);
        world.lab(&["user", CAROL]);
        world.configure(config);
        world
    }

    /// An account whose home is in this test's directory, so no other test may use it.
    pub fn add_account(&self, name: &str) {
        let _one_at_a_time = ACCOUNTS.lock();
        self.lab(&["user", name]);
        succeed(Command::new("usermod").arg("--home").arg(self.path("home").join(name)).arg(name), "");
    }

    pub fn start_pool(&self, settings: &str) {
        fs::write(self.path("pool.conf"), settings).unwrap();
        self.lab(&["up", self.path("pool.conf").to_str().unwrap()]);
    }

    pub fn configure(&self, config: &str) {
        fs::write(
            self.path("updraft.toml"),
            format!("name = '{}'\nlisten = '127.0.0.1:{}'\n{config}", self.name, self.port),
        )
        .unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("LAB_DIR", self.directory.path()).env("CONDOR_PORT", self.pool_port.to_string());
        command.env("CONDOR_PREFIX", lab_variable("CONDOR_PREFIX")).env("CONDOR_CONFIG", self.path("cm/condor_config"));
        command
            .env("UPDRAFT_CONFIG", self.path("updraft.toml"))
            .env_remove("OS_CLOUD")
            .envs(self.environment.iter().cloned());
        command
    }

    pub fn as_user(&self, user: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
        use std::os::unix::process::CommandExt;
        let account = nix::unistd::User::from_name(user).unwrap().unwrap();
        let mut command = self.command(program);
        command.uid(account.uid.as_raw()).gid(account.gid.as_raw()).current_dir(self.path("home").join(user));
        command
    }

    #[track_caller]
    pub fn lab(&self, arguments: &[&str]) -> String {
        succeed(self.command(lab_file("condor.sh")).args(arguments), "")
    }

    #[track_caller]
    pub fn condor(&self, tool: &str, arguments: &[&str]) -> String {
        succeed(self.command(tool).args(arguments), "")
    }

    pub fn updraft(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_updraft"));
        command.args(arguments);
        command
    }

    /// The build's directory may be closed to other users, so they run a copy.
    pub fn updraft_as(&self, user: &str, arguments: &[&str]) -> Command {
        if !self.path("updraft").exists() {
            succeed(Command::new("install").arg(env!("CARGO_BIN_EXE_updraft")).arg(self.path("updraft")), "");
        }
        let mut command = self.as_user(user, self.path("updraft"));
        command.args(arguments);
        command
    }

    pub fn serve(&mut self) {
        self.start(self.updraft(&["serve", "--log", "trace"]));
    }

    pub fn start(&mut self, mut serve: Command) {
        let log = fs::File::options().create(true).append(true).open(self.path("updraft.log")).unwrap();
        let mut ask = self.updraft(&["whoami"]);
        let broker = self.broker.insert(serve.stderr(log).spawn().unwrap());
        wait_until("the broker to listen", || {
            let ended = broker.try_wait().unwrap();
            assert_eq!(ended.and_then(|status| status.code()), None, "the broker stopped");
            ended.is_some() || attempt(&mut ask, "").status.success()
        });
    }

    /// With SIGKILL, so that every restart in these tests is one after a crash.
    pub fn kill(&mut self) {
        if let Some(mut broker) = self.broker.take() {
            broker.kill().unwrap();
            broker.wait().unwrap();
        }
    }

    pub fn has_died(&mut self) -> bool {
        self.broker.as_mut().is_none_or(|broker| broker.try_wait().unwrap().is_some())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("updraft.log")).unwrap_or_default()
    }

    /// How many workers the broker has asked for, over all of its starts.
    pub fn boots(&self) -> usize {
        self.log().matches(" INFO creating ").count()
    }

    pub fn get(&self, path: &str) -> String {
        nova::http().get(self.url(path)).send().unwrap().text().unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Runs a command of updraft as a user, expects this exit status, and returns all that it printed.
    #[track_caller]
    pub fn cli(&self, user: &str, words: &str, status: i32) -> String {
        let words: Vec<_> = words.split(' ').collect();
        let output = attempt(&mut if user == ROOT { self.updraft(&words) } else { self.updraft_as(user, &words) }, "");
        assert_eq!(output.status.code(), Some(status), "{words:?}: {}", all_text(&output));
        all_text(&output)
    }

    #[track_caller]
    pub fn json<T: serde::de::DeserializeOwned>(&self, user: &str, words: &str) -> T {
        serde_json::from_str(&self.cli(user, &format!("{words} --json"), 0)).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.broker.as_ref().unwrap().id()
    }

    pub fn hang_up(&self) {
        let pid = nix::unistd::Pid::from_raw(self.pid() as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGHUP).unwrap();
    }

    pub fn status(&self) -> Status {
        self.json(ROOT, "status")
    }

    /// Waits until exactly these numbers of jobs wait, for these reasons.
    #[track_caller]
    pub fn wait_for_reasons(&self, expected: &[(&str, u64)]) -> Status {
        wait_for(&format!("the reasons {expected:?}"), || {
            let (status, mut counts) = (self.status(), std::collections::BTreeMap::new());
            for waiting in status.waiting.iter().filter(|waiting| matches!(waiting.subject, Subject::Jobs { .. })) {
                *counts.entry(label(&waiting.reason)).or_insert(0) += waiting.count;
            }
            (counts == expected.iter().map(|&(reason, count)| (reason.to_owned(), count)).collect()).then_some(status)
        })
    }

    pub fn ready_workers(&self) -> Vec<String> {
        let ready = self.status().workers.into_iter().filter(|status| status.worker.phase == Phase::Ready);
        ready.map(|status| status.worker.name.to_string()).collect()
    }

    /// Submits small jobs that end at once, unless `lines` say otherwise.
    #[track_caller]
    pub fn submit(&self, user: &str, lines: &str) {
        succeed(self.as_user(user, "condor_submit").arg("-"), &description(lines));
    }

    /// Submits jobs that run until `open_gate`, or for as long as their worker does.
    #[track_caller]
    pub fn submit_gated(&self, user: &str, lines: &str) {
        self.submit(user, &format!("{}\n{lines}", self.gated("")));
    }

    /// Submit lines for a job that runs `first`, and then waits for the gate.
    pub fn gated(&self, first: &str) -> String {
        let script = format!("{first}until [ -e {} ]; do sleep 0.5; done", self.path("gate").display());
        format!("executable = /bin/sh\narguments = \"-c '{script}'\"")
    }

    pub fn open_gate(&self) {
        fs::write(self.path("gate"), "").unwrap();
    }

    /// The worker or machine of each running job.
    pub fn running(&self) -> Vec<String> {
        let hosts = self.condor("condor_q", &["-allusers", "-constraint", "JobStatus == 2", "-af", "RemoteHost"]);
        let events = fs::read_to_string(self.path("cm/log/EventLog")).unwrap_or_default();
        // A job counts as running a moment before it is.
        hosts.lines().filter(|host| events.contains(&format!("SlotName: {host}"))).map(host_name).collect()
    }

    /// Waits for this many completions, and returns these attributes of each, by id.
    #[track_caller]
    pub fn history(&self, count: usize, attributes: &str) -> Vec<String> {
        let arguments: Vec<_> =
            ["-constraint", "JobStatus == 4", "-af:j"].into_iter().chain(attributes.split(' ')).collect();
        let mut rows: Vec<_> = wait_for(&format!("{count} completed jobs"), || {
            let ended = fs::read_to_string(self.path("cm/spool/history")).unwrap_or_default();
            let rows = (ended.matches("\nJobStatus = 4\n").count() >= count)
                .then(|| self.condor("condor_history", &arguments))?;
            Some(rows.lines().map(str::to_owned).collect::<Vec<_>>()).filter(|rows| rows.len() >= count)
        });
        rows.sort();
        assert_eq!(rows.len(), count);
        rows
    }

    /// Waits for this many completions, checks that no job started twice, and returns each job's
    /// group and worker.
    #[track_caller]
    pub fn completed(&self, count: usize) -> Vec<(String, String)> {
        let job = |row: &String| {
            let words: Vec<_> = row.split(' ').collect();
            assert_eq!(words[3..], ["1", "0"], "a job started more than once, or failed: {row}");
            (words[1].to_owned(), host_name(words[2]))
        };
        self.history(count, "UpdraftGroup LastRemoteHost NumJobStarts ExitCode").iter().map(job).collect()
    }

    /// Waits until the broker has no worker and the collector no ad of one.
    #[track_caller]
    pub fn wait_until_empty(&self) {
        wait_until("the workers to go", || self.status().workers.is_empty());
        wait_until("their ads to go", || {
            !self.condor("condor_status", &["-any", "-af", "Name"]).contains("updraft.internal")
        });
    }
}

pub fn description(lines: &str) -> String {
    let defaults = "executable = /bin/true\ntransfer_executable = false\nshould_transfer_files = yes\nrequest_memory = 100\nrequest_disk = 1M";
    format!("{defaults}\n{lines}\n")
}

fn host_name(slot: &str) -> String {
    slot.split(['@', '.']).nth(1).unwrap_or_default().to_owned()
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() || std::env::var_os("SHOW_LOGS").is_some() {
            eprintln!("{}\n{}", self.log(), all_text(&attempt(&mut self.updraft(&["status"]), "")));
        }
        self.kill();
        let sites = fs::read_dir(self.path("workers")).into_iter().flatten().flatten();
        for worker in sites.flat_map(|site| fs::read_dir(site.path())).flatten().flatten() {
            let pid = fs::read_to_string(worker.path().join("pid")).unwrap_or_default();
            let is_alive =
                || fs::read_link(format!("/proc/{}/cwd", pid.trim())).is_ok_and(|cwd| cwd.starts_with(worker.path()));
            if is_alive() {
                nix::sys::signal::kill(
                    nix::unistd::Pid::from_raw(pid.trim().parse().unwrap()),
                    nix::sys::signal::SIGQUIT,
                )
                .ok();
                wait_until("a local worker to end", || !is_alive());
            }
        }
        for script in ["clusters.sh", "condor.sh"] {
            attempt(self.command(lab_file(script)).arg("down"), "");
        }
    }
}
