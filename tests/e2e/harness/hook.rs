//! Physical machines, unix groups and the hook's commands.

use std::{fs, path::PathBuf, process::Command};

use super::*;

/// A unix group of one test's own.
pub struct UnixGroup(pub String);

impl UnixGroup {
    pub fn new(members: &[&str]) -> Self {
        let group = Self(format!("updraft-{}", free_port()));
        group.set(members);
        group
    }

    pub fn set(&self, members: &[&str]) {
        let _one_at_a_time = ACCOUNTS.lock();
        succeed(Command::new("groupadd").args(["-f", &self.0]), "");
        succeed(Command::new("gpasswd").args(["-M", &members.join(","), &self.0]), "");
    }

    pub fn remove(&self) {
        let _one_at_a_time = ACCOUNTS.lock();
        attempt(Command::new("groupdel").arg(&self.0), "");
    }
}

impl Drop for UnixGroup {
    fn drop(&mut self) {
        self.remove();
    }
}

#[track_caller]
pub fn assert_says(text: &str, expected: &[&str]) {
    expected.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

impl World {
    pub fn render(&self) -> PathBuf {
        succeed(self.updraft(&["hook", "render", "--out"]).arg(self.path("hook")), "");
        self.path("hook")
    }

    /// Starts a machine, `NAME.lab`, whose own root may reconfigure it.
    pub fn machine(&self, name: &str, cpus: u32, settings: &str) {
        let admin = "SEC_DEFAULT_AUTHENTICATION_METHODS = FS IDTOKENS\nALLOW_ADMINISTRATOR = condor@* daemon@lab";
        let file = self.path(&format!("{name}.conf"));
        fs::write(&file, format!("{admin}\n{settings}\n")).unwrap();
        self.lab(&["worker", name, &cpus.to_string(), "8000", file.to_str().unwrap()]);
    }

    /// `program`, as it runs on the central manager, `cm`, or on a machine.
    pub fn on(&self, host: &str, program: &str) -> Command {
        let mut command = self.command(program);
        command.env("CONDOR_CONFIG", self.path(host).join("condor_config"));
        command
    }

    /// Runs `updraft hook WORDS` on a host, checks its exit status, and returns all that it says.
    #[track_caller]
    pub fn hook(&self, host: &str, words: &str, status: i32) -> String {
        let output = attempt(self.on(host, env!("CARGO_BIN_EXE_updraft")).arg("hook").args(words.split(' ')), "");
        assert_eq!(output.status.code(), Some(status), "hook {words}: {}", all_text(&output));
        all_text(&output)
    }

    /// The id of the cluster, or what the refusal says.
    pub fn try_submit(&self, user: &str, options: &[&str], lines: &str) -> Result<String, String> {
        let file = self.path("home").join(user).join("job.sub");
        fs::write(&file, description(lines)).unwrap();
        let output = attempt(self.as_user(user, "condor_submit").arg("-terse").args(options).arg(file), "");
        let cluster = String::from_utf8_lossy(&output.stdout).split('.').take(1).collect();
        if output.status.success() { Ok(cluster) } else { Err(all_text(&output)) }
    }

    /// These attributes of the jobs that `which` names, a line for each job.
    pub fn jobs(&self, which: &str, attributes: &str) -> Vec<String> {
        let rows = succeed(self.command("condor_q").args(["-allusers", which, "-af"]).args(attributes.split(' ')), "");
        rows.lines().map(str::to_owned).collect()
    }

    /// Waits until this many jobs run, and the collector knows it.
    #[track_caller]
    pub fn wait_until_on_slots(&self, count: usize) {
        let on_slots =
            || self.condor("condor_status", &["-constraint", "JobId =!= undefined", "-af", "JobId"]).lines().count();
        wait_until(&format!("{count} jobs to run"), || self.running().len() == count && on_slots() == count);
    }

    /// Waits until the negotiator has turned these jobs down.
    #[track_caller]
    pub fn wait_until_passed_over(&self, which: &str) {
        let cycle =
            || fs::read_to_string(self.path("cm/log/NegotiatorLog")).unwrap().matches("Finished Negotiation").count();
        let mut seen = std::collections::BTreeSet::new();
        wait_until("three negotiation cycles", || seen.insert(cycle()) && seen.len() > 3);
        let states = self.jobs(which, "JobStatus NumJobStarts");
        assert!(!states.is_empty() && states.iter().all(|state| state == "1 0"), "{which}: {states:?}");
    }
}
