//! Real clusters for one test, with an account of its own on them.

use std::{fs, path::PathBuf, process::Output};

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
};
use tokio::runtime::Runtime;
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
        succeed(self.command(lab_file("clusters.sh")).args(arguments).env("LAB_GRAM_USER", self.account()), "")
    }

    /// Starts one, and returns its table, which is named by its kind.
    pub fn cluster(&self, kind: &str, cpus: u64) -> String {
        let keys = self.clusters(&["up", kind, &cpus.to_string()]);
        let mapping = if kind == "gram" { String::new() } else { format!("run_as.juno = '{}'\n", self.account()) };
        format!("[site.{kind}]\n{keys}{mapping}")
    }

    /// Another broker with these sites, where juno's jobs run as this one's account, and a table that forwards to it.
    pub fn peer(&self, name: &str, sites: impl FnOnce(&Self) -> String) -> (Self, String) {
        let mut peer = Self::without_pool(GROUPS);
        peer.environment.push(("CONDOR_CONFIG".into(), self.path("cm/condor_config").display().to_string()));
        peer.serve_sites(&sites(&peer).replace(&peer.account(), &self.account()));
        let table = self.table_for_peer(name, &peer);
        (peer, table)
    }

    pub fn table_for_peer(&self, name: &str, peer: &Self) -> String {
        let file = self.path(&format!("{name}.token"));
        fs::write(&file, peer.cli(ROOT, &format!("token create {} --role member --group juno", self.name), 0)).unwrap();
        format!(
            "[site.{name}]\nkind = 'updraft'\nurl = '{}'\ntoken_file = {file:?}\nrun_as.juno = 'juno'\n",
            peer.url("")
        )
    }

    /// In front of a service. The files `down`, `refuse` and `lose` in the account's home make it fail.
    pub fn spoil(
        &self,
        url: String,
        is_submit: fn(&HeaderMap) -> bool,
        refusal: (u16, &'static str),
    ) -> (Runtime, String) {
        let ((runtime, listener, port), home) = (proxy::listen(), self.at_home(""));
        let pass_on = async move |method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let is_due = |fault: &str| is_submit(&headers) && fs::remove_file(home.join(fault)).is_ok();
            let answer =
                |(status, text): (u16, &str)| (StatusCode::from_u16(status).unwrap(), Bytes::from(text.to_owned()));
            if home.join("down").exists() {
                return answer((503, "Connection refused"));
            } else if is_due("refuse") {
                return answer(refusal);
            }
            let http = reqwest::Client::builder().no_proxy().build().unwrap();
            let reply =
                http.request(method, format!("{url}{uri}")).headers(headers.clone()).body(body).send().await.unwrap();
            if is_due("lose") { answer((504, "timed out")) } else { (reply.status(), reply.bytes().await.unwrap()) }
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(pass_on)).into_future());
        (runtime, format!("http://127.0.0.1:{port}"))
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
