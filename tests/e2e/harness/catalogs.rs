//! A real Rucio, a real Gfarm and a small file system, each for one test.

use std::{fs, path::PathBuf, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use super::*;

/// One of the lab's services, which is stopped when this is dropped.
struct Service {
    script: &'static str,
    directory: tempfile::TempDir,
    port: u16,
}

impl Service {
    fn start(script: &'static str) -> Self {
        let directory = tempfile::Builder::new().prefix("updraft-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
        let service = Self { script, directory, port: free_port() };
        // Its daemons would keep a pipe open.
        assert!(service.command("up").status().unwrap().success(), "{script} did not start");
        service
    }

    fn command(&self, word: &str) -> Command {
        let mut command = Command::new(lab_file(self.script));
        command.arg(word).env("LAB_DIR", self.directory.path());
        command.envs(["LAB_RUCIO_PORT", "LAB_GFARM_PORT"].map(|name| (name, self.port.to_string())));
        command.envs(["LAB_UNUSED_PORT", "LAB_GFSD_PORT"].map(|name| (name, free_port().to_string())));
        command
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        attempt(&mut self.command("down"), "");
    }
}

pub struct Rucio {
    service: Service,
    token: String,
}

impl Rucio {
    /// With the scope `juno` and these RSEs.
    pub fn start(rses: &[&str]) -> Self {
        let mut rucio = Self { service: Service::start("rucio.sh"), token: String::new() };
        let request = nova::http().get(rucio.url() + "/auth/userpass").header("X-Rucio-Account", "root");
        let request = request.header("X-Rucio-Username", "lab").header("X-Rucio-Password", rucio.password());
        rucio.token = request.send().unwrap().headers()["X-Rucio-Auth-Token"].to_str().unwrap().into();
        rucio.call(Method::POST, "/accounts/root/scopes/juno", json!({}));
        let rights = json!({ "read": 1, "write": 1, "delete": 1 });
        for rse in rses {
            rucio.call(Method::POST, &format!("/rses/{rse}"), json!({}));
            let protocol = json!({
                "hostname": format!("{rse}.invalid"), "port": 1094, "prefix": "/d", "domains": { "wan": rights, "lan": rights },
                "impl": "rucio.rse.protocols.xrootd.Default",
            });
            rucio.call(Method::POST, &format!("/rses/{rse}/protocols/root"), protocol);
        }
        rucio
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.service.port)
    }

    fn password_file(&self) -> PathBuf {
        self.service.directory.path().join("rucio/password")
    }

    pub fn password(&self) -> String {
        fs::read_to_string(self.password_file()).unwrap().trim().into()
    }

    pub fn table(&self) -> String {
        let (url, file) = (self.url(), self.password_file());
        format!("[data.rucio]\nurl = '{url}'\naccount = 'root'\nusername = 'lab'\npassword_file = {file:?}\n")
    }

    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: Value) {
        let request = nova::http().request(method, self.url() + path).header("X-Rucio-Auth-Token", &self.token);
        let response = request.json(&body).send().unwrap();
        assert!(response.status().is_success(), "{path}: {:?}", response.text());
    }

    /// A dataset of two files of a TiB, whose replicas are in Rucio's state `A` or `C`, for available or copying.
    pub fn publish(&self, name: &str, rse: &str, states: [&str; 2]) {
        let file = |index: usize| {
            let name = format!("{name}.{index}");
            json!({ "scope": "juno", "name": name, "bytes": 1_u64 << 40, "adler32": "00000001", "state": states[index] })
        };
        self.call(Method::POST, "/replicas/", json!({ "rse": rse, "files": [file(0), file(1)] }));
        self.call(Method::POST, &format!("/dids/juno/{name}"), json!({ "type": "DATASET" }));
        let files = [0, 1].map(|index| json!({ "scope": "juno", "name": format!("{name}.{index}") }));
        self.call(Method::POST, &format!("/dids/juno/{name}/dids"), json!({ "dids": files }));
    }
}

/// Its one host is `localhost`.
pub struct Gfarm(Service);

impl Gfarm {
    pub fn start() -> Self {
        Self(Service::start("gfarm.sh"))
    }

    pub fn config(&self) -> PathBuf {
        self.0.directory.path().join("gfarm/gfarm2.conf")
    }

    pub fn table(&self) -> String {
        format!("[data.gfarm]\nconfig = {:?}\n", self.config())
    }

    #[track_caller]
    pub fn run(&self, tool: &str, arguments: &[&str]) {
        succeed(Command::new(tool).args(arguments).env("GFARM_CONFIG_FILE", self.config()), "");
    }
}

pub struct Disk(pub PathBuf);

impl Disk {
    pub fn mount(path: PathBuf, size: &str) -> Self {
        fs::create_dir(&path).unwrap();
        succeed(
            Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={size},mode=1777"), "none"]).arg(&path),
            "",
        );
        Self(path)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        attempt(Command::new("umount").arg("--lazy").arg(&self.0), "");
    }
}
