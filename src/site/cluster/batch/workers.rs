//! The pool's workers as batch jobs. A server is a directory with a mark, and its id is `ACCOUNT/NAME`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use secrecy::ExposeSecret;

use super::{Batch, BatchCluster, Cluster, EntryState, Script, Signal, quote};
use crate::{
    model::*,
    policy::Recipe,
    site::{Cloud, redact::console_tail},
};

const PAUSES_AFTER_CANCEL: [Duration; 4] = [seconds(1), seconds(2), seconds(4), seconds(8)];

fn parts(server: &ServerId) -> Result<(&str, String)> {
    let (account, name) = server.split_once('/').context("it is not a cluster's worker")?;
    Ok((account, format!("workers/{name}")))
}

impl BatchCluster {
    /// Also returns the ids of those that the scheduler has.
    async fn servers_of(&self, account: &str) -> Result<(Vec<Server>, BTreeSet<ServerId>)> {
        let mut script = self.script(&account.into());
        // In this order, one that was submitted and is not in the queue has ended.
        script.ask(r#"for it in workers/*; do [ ! -e "$it/mark" ] || { ls "$it" | grep -cx submitted || :; cat "$it/mark"; }; done"#);
        script.ask(self.scheduler()?.list());
        let answers = self.shell.run(script).await?;
        let entries = self.scheduler()?.entries(answers.get(1).context("the cluster's answer is garbled")?)?;
        let id = |name: &str| ServerId::from(format!("{account}/{name}"));
        let lines = Vec::from_iter(answers[0].lines());
        let servers = lines.as_chunks().0.iter().filter_map(|&[submitted, mark]| {
            let mark: Mark = serde_json::from_str(mark).ok()?;
            let entry = entries.iter().find(|entry| entry.tag == *mark.name);
            let state = match entry.map(|entry| entry.state) {
                None if submitted == "1" => ServerState::Off,
                None | Some(EntryState::Waiting) => ServerState::Building,
                Some(EntryState::Running | EntryState::Suspended | EntryState::RunningOrSuspended) => {
                    ServerState::Running
                }
                Some(EntryState::Stuck) => ServerState::Failed,
            };
            let (is_unborn, fault) = (state == ServerState::Building, entry.and_then(|entry| entry.note.clone()));
            let fault = fault.filter(|_| state == ServerState::Failed);
            Some(Server {
                id: id(&mark.name),
                state,
                fault,
                is_unborn,
                built_in: None,
                is_homeless: false,
                mark: Some(mark),
            })
        });
        Ok((servers.collect(), entries.iter().map(|entry| id(&entry.tag)).collect()))
    }

    async fn launch(&self, worker: &Worker, account: &str, files: Vec<WorkerFile>) -> Result<()> {
        let (mut script, directory) = (self.script(&account.into()), quote(&format!("workers/{}", worker.name)));
        script.add(format!("mkdir -p {directory}; cd {directory}"));
        script.put("mark.new", format!("{}\n", serde_json::to_string(&Mark::of(worker))?).into_bytes());
        // A submit that failed may still have been carried out, so the mark stays until the worker is deleted.
        script.add("mv mark.new mark; trap ': >submitted' EXIT");
        for WorkerFile { path, mode, text } in files {
            script.add(format!("mkdir -p \"$(dirname {})\"", quote(&path)));
            script.put(&path, text.expose_secret().into());
            script.add(format!("chmod {mode:o} {}", quote(&path)));
        }
        let limit = self.site.max_time.context("the site has no `max_time`")?;
        let batch = Batch { tag: &worker.name, count: 1, shape: worker.size, limit, reservation: None };
        self.submit(&account.into(), script, include_str!("scripts/worker.sh"), &batch).await.map(drop)
    }

    /// Its daemons write to its directory until the scheduler has ended them. If that takes long, the delete is repeated.
    async fn remove(&self, server: &ServerId) -> Result<()> {
        let (account, directory) = parts(server)?;
        let queued = async || {
            let mut listing = Script::for_jobs(&account.into());
            listing.ask(self.scheduler()?.list());
            let mut entries = self.scheduler()?.entries(&self.shell.run(listing).await?[0])?;
            entries.retain(|entry| format!("workers/{}", entry.tag) == directory);
            anyhow::Ok(entries)
        };
        let (mut entries, mut pauses) = (queued().await?, PAUSES_AFTER_CANCEL.into_iter());
        self.signal(&account.into(), Signal::Cancel, &entries).await?;
        while !entries.is_empty() {
            let Some(pause) = pauses.next() else { return Ok(()) };
            tokio::time::sleep(pause).await;
            entries = queued().await?;
        }
        let (mut script, directory) = (self.script(&account.into()), quote(&directory));
        script.add(format!("[ -d {directory} ] || exit 0; chmod -R u+rwX {directory} || :"));
        // While anything is left, so is the mark, and the server with it.
        script.add(format!(
            "find {directory} -mindepth 1 -maxdepth 1 ! -name mark ! -name submitted -exec rm -rf {{}} +"
        ));
        script.add(format!("rm -rf {directory}"));
        self.shell.run(script).await.map(drop)
    }
}

#[async_trait]
impl Cloud for BatchCluster {
    async fn catalog(&self) -> Result<Catalog, SiteError> {
        Ok(Catalog { flavors: self.site.flavors.clone(), ..Catalog::default() })
    }

    async fn verify(&self, recipe: &Recipe) -> Result<(), SiteError> {
        let mut script = self.script(&recipe.account.as_deref().unwrap_or_default().into());
        script.add(r#"[ -x "$(condor_config_val SBIN)/condor_master" ] || fail workers need HTCondor on the cluster"#);
        self.shell.run(script).await.map(drop).map_err(SiteError::unknown)
    }

    async fn read(&self, known: &[ServerId], with_quota: bool) -> Result<SiteReading, SiteError> {
        let hosts = self.hosts.iter().map(String::as_str);
        let accounts = BTreeSet::from_iter(hosts.chain(known.iter().filter_map(|id| Some(parts(id).ok()?.0))));
        let (mut servers, mut present) = (Vec::new(), BTreeSet::new());
        for account in accounts {
            let (marked, queued) = self.servers_of(account).await.map_err(SiteError::unknown)?;
            present.extend(marked.iter().map(|server| server.id.clone()).chain(queued));
            servers.extend(marked);
        }
        let gone = known.iter().filter(|id| !present.contains(*id)).cloned().collect();
        Ok(SiteReading { servers, gone, quota: with_quota.then_some(Quota::NONE) })
    }

    async fn create(&self, worker: &Worker, recipe: &Recipe, boot: BootData) -> Result<Created, SiteError> {
        let (BootData::Files { files, .. }, Some(account)) = (boot, &recipe.account) else {
            return Err(SiteError::refused("`run_as` has no account for this group"));
        };
        self.launch(worker, account, files).await.map_err(SiteError::unknown)?;
        Ok(Created { server: format!("{account}/{}", worker.name).into(), request_id: None })
    }

    async fn delete(&self, server: &ServerId) -> Result<(), SiteError> {
        self.remove(server).await.map_err(SiteError::unknown)
    }

    async fn console(&self, server: &ServerId) -> Result<String, SiteError> {
        let (account, directory) = parts(server).map_err(SiteError::unknown)?;
        let mut script = self.script(&account.into());
        script.ask(format!("cd {} && tail -qn 40 console log/MasterLog log/StartLog || :", quote(&directory)));
        Ok(console_tail(&self.shell.run(script).await.map_err(SiteError::unknown)?[0]))
    }

    fn as_cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}
