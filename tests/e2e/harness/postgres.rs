//! A PostgreSQL of one test's own, and further brokers on it.

use std::{
    fs,
    process::{Child, Command},
};

use nix::{sys::signal::Signal, unistd::Pid};
use updraft::model::Status;

use super::*;

pub struct Postgres {
    directory: tempfile::TempDir,
    port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        let directory = tempfile::Builder::new().prefix("updraft-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
        let postgres = Self { directory, port: free_port() };
        postgres.lab(&["up"]);
        postgres
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(lab_file("postgres.sh"));
        command.args(arguments).env("LAB_DIR", self.directory.path()).env("POSTGRES_PORT", self.port.to_string());
        command
    }

    #[track_caller]
    pub fn lab(&self, arguments: &[&str]) -> String {
        succeed(&mut self.command(arguments), "").trim().to_owned()
    }

    /// A line of the configuration.
    pub fn key(&self) -> String {
        format!("database = '{}'\n", self.lab(&["url"]))
    }

    pub fn password(&self) -> String {
        fs::read_to_string(self.directory.path().join("postgres/password")).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        attempt(&mut self.command(&["crash"]), "");
    }
}

/// Another broker in a world, with the same configuration but for its addresses.
pub struct Peer<'w> {
    world: &'w World,
    name: &'static str,
    pub port: u16,
    process: Child,
}

impl<'w> Peer<'w> {
    pub fn start(world: &'w World, name: &'static str) -> Self {
        let (text, port) = (fs::read_to_string(world.path("updraft.toml")).unwrap(), free_port());
        let own =
            text.replace(&format!("127.0.0.1:{}'", world.port), &format!("127.0.0.1:{port}'\nsocket = '{name}.sock'"));
        fs::write(world.path(&format!("{name}.toml")), own).unwrap();
        let log = fs::File::options().create(true).append(true).open(world.path("updraft.log")).unwrap();
        let mut serve = world.updraft(&["serve", "--log", "trace"]);
        let process = serve.env("UPDRAFT_CONFIG", world.path(&format!("{name}.toml"))).stderr(log).spawn().unwrap();
        let mut peer = Self { world, name, port, process };
        wait_until("the broker to listen", || {
            assert_eq!(peer.process.try_wait().unwrap(), None, "the broker stopped");
            peer.attempt("whoami").status.success()
        });
        peer
    }

    pub fn attempt(&self, words: &str) -> Output {
        let mut command = self.world.updraft(&Vec::from_iter(words.split(' ')));
        attempt(command.env("UPDRAFT_CONFIG", self.world.path(&format!("{}.toml", self.name))), "")
    }

    #[track_caller]
    pub fn cli(&self, words: &str) -> String {
        let output = self.attempt(words);
        assert!(output.status.success(), "{words}: {}", all_text(&output));
        all_text(&output)
    }

    pub fn status(&self) -> Status {
        serde_json::from_str(&self.cli("status --json")).unwrap()
    }

    pub fn leads(&self) -> bool {
        nova::http().get(format!("http://127.0.0.1:{}/leader", self.port)).send().unwrap().status().is_success()
    }

    pub fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
