//! Real clusters for one test, with an account of its own on them.

use std::{fs, path::PathBuf, process::Output};

use updraft::model::{JobDetail, JobStatus, TaskState};

use super::*;

impl World {
    /// With a pool, and a broker that is not configured yet.
    pub fn for_clusters() -> Self {
        Self::for_clusters_beside("")
    }

    /// The pool's hook is made for these other sites.
    pub fn for_clusters_beside(sites: &str) -> Self {
        let world = Self::new(&format!("{GROUPS}{sites}"), "");
        world.add_account(&world.account());
        world
    }

    /// The one that juno's jobs run as.
    pub fn account(&self) -> String {
        format!("updraft-{}", self.name)
    }

    /// Of a file in that account's home.
    pub fn at_home(&self, name: &str) -> PathBuf {
        self.path("home").join(self.account()).join(name)
    }

    #[track_caller]
    pub fn clusters(&self, arguments: &[&str]) -> String {
        succeed(self.command(lab_file("clusters.sh")).args(arguments), "")
    }

    /// Starts one, and returns its table, which is named by its kind.
    pub fn cluster(&self, kind: &str, cpus: u64) -> String {
        let keys = self.clusters(&["up", kind, &cpus.to_string()]);
        format!("[site.{kind}]\n{keys}run_as.juno = '{}'\n", self.account())
    }

    pub fn serve_sites(&mut self, sites: &str) {
        self.configure(&format!("{GROUPS}{sites}"));
        self.serve();
    }

    /// `updraft job submit` as alice. Spaces part the options.
    pub fn try_job(&self, options: &str, command: &[&str]) -> Output {
        let options = ["job", "submit", "--json", "--group", "juno"].into_iter().chain(options.split_whitespace());
        attempt(self.updraft_as(ALICE, &Vec::from_iter(options)).args(command), "")
    }

    #[track_caller]
    pub fn job_with(&self, options: &str, more: &[&str]) -> String {
        let output = self.try_job(options, more);
        assert!(output.status.success(), "{}", all_text(&output));
        serde_json::from_slice::<Vec<JobStatus>>(&output.stdout).unwrap()[0].id.to_string()
    }

    #[track_caller]
    pub fn job(&self, options: &str, script: &str) -> String {
        self.job_with(options, &["--script", script])
    }

    pub fn show_job(&self, id: &str) -> JobDetail {
        self.json(ROOT, &format!("job show {id}"))
    }

    #[track_caller]
    pub fn wait_for_tasks(&self, id: &str, counts: &[(TaskState, u64)]) -> JobDetail {
        wait_for(&format!("job {id} to have {counts:?}"), || {
            let job = self.show_job(id);
            let is_so = counts.iter().all(|(state, count)| job.status.counts.get(state) == Some(count));
            assert!(is_so || job.status.count(|state| !state.has_ended()) > 0, "{job:#?}");
            is_so.then_some(job)
        })
    }

    #[track_caller]
    pub fn ended_job(&self, id: &str) -> JobDetail {
        wait_for(&format!("job {id} to end"), || Some(self.show_job(id)).filter(|job| job.status.end.is_some()))
    }

    /// Its standard output.
    #[track_caller]
    pub fn succeeded_job(&self, id: &str) -> String {
        let job = self.ended_job(id);
        let said = || all_text(&attempt(&mut self.updraft(&["job", "output", id, "--stderr"]), ""));
        assert_eq!(job.status.state, TaskState::Succeeded, "{job:#?}\n{}", said());
        self.cli(ALICE, &format!("job output {id}"), 0)
    }

    /// The numbers that tasks have appended to a file in their home, in order of size.
    pub fn numbers_in(&self, name: &str) -> Vec<u64> {
        let text = fs::read_to_string(self.at_home(name)).unwrap_or_default();
        let mut numbers = Vec::from_iter(text.lines().map(|line| line.parse().unwrap()));
        numbers.sort_unstable();
        numbers
    }
}

/// A line of a job's script.
pub fn until_there_is(name: &str) -> String {
    format!("until [ -e ~/{name} ]; do sleep 0.3; done")
}
