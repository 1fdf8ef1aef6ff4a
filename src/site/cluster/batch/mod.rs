//! Batch clusters. A [`Scheduler`] knows one system's commands and replies; all else is the same for each, and rests
//! on a directory that the cluster's machines share.

mod bookings;
mod gram;
mod gridengine;
mod htcondor;
mod lsf;
mod outputs;
mod pbs;
mod shell;
mod shipping;
mod slurm;
mod visiting;
mod workers;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;

use self::{
    gram::Gram,
    shell::{Script, Shell},
};
use super::{Caller, Chunks, Cluster};
use crate::{
    model::*,
    policy::{ClusterSite, Policy},
};

/// Each command is a line of shell, which runs as the job's account.
trait Scheduler: Sync {
    /// Submits `./run` as a native array.
    fn submit(&self, site: &ClusterSite, batch: &Batch<'_>) -> String;

    /// Shell arithmetic by which `./run` finds its place in that array, from 0.
    fn own_index(&self) -> &'static str;

    /// Lists the account's tasks that have not ended.
    fn list(&self) -> &'static str;
    fn entries(&self, listed: &str) -> Result<Vec<Entry>>;

    /// `load` gets the answer of each.
    fn survey(&self, site: &ClusterSite) -> Vec<String>;
    fn load(&self, site: &ClusterSite, answers: &[&str]) -> Result<ClusterLoad>;

    /// It is followed by the ids of entries.
    fn signal(&self, signal: Signal) -> &'static str;

    fn calendar(&self) -> Option<&dyn Calendar>;
}

/// A scheduler's advance reservations.
trait Calendar: Sync {
    fn list(&self) -> &'static str;
    /// The id of the one with this name.
    fn find(&self, listed: &str, name: &str) -> Result<Option<String>>;
    fn reserve(&self, site: &ClusterSite, name: &str, booking: &Booking, span: (Timestamp, Timestamp)) -> String;
    fn release(&self, id: &str) -> String;
}

struct Batch<'b> {
    /// Its name in the scheduler.
    tag: &'b str,
    count: u64,
    shape: Resources,
    limit: Duration,
    reservation: Option<&'b str>,
}

/// One task in a scheduler's queue.
#[derive(Debug, PartialEq)]
struct Entry {
    tag: String,
    index: usize,
    id: String,
    state: EntryState,
    note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum EntryState {
    Waiting,
    Running,
    Suspended,
    /// The scheduler does not show which of the two.
    RunningOrSuspended,
    /// By an error, and for good.
    Stuck,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Signal {
    Cancel,
    Suspend,
    Resume,
}

/// How batch jobs are submitted, listed and ended.
enum Door {
    /// In the scripts that run on the cluster.
    Scheduler(&'static dyn Scheduler),
    /// From this host, as a gatekeeper may refuse the limited proxy that such a script has.
    Gram(Gram),
}

pub struct BatchCluster {
    name: SiteName,
    site: ClusterSite,
    broker: BrokerName,
    door: Door,
    shell: Shell,
    /// It leaves the shell free for readings.
    shipping: tokio::sync::Semaphore,
    /// The accounts that its workers run as.
    hosts: BTreeSet<String>,
}

#[async_trait]
impl Cluster for BatchCluster {
    async fn visit(&self, who: &Caller, visit: &Visit) -> Result<Sighting> {
        self.read_and_steer(who, visit).await
    }

    async fn ship(&self, who: &Caller, consignment: &Consignment, inputs: &[Upload]) -> Result<Receipt, SiteError> {
        let _turn = self.shipping.acquire().await;
        self.send(who, consignment, inputs).await.map_err(SiteError::unknown)
    }

    async fn fetch(&self, who: &Caller, fetch: &Fetch) -> Result<Chunks> {
        self.read_outputs(who, fetch).await
    }

    async fn book(&self, call: &BookingCall) -> Result<Option<String>> {
        self.make_or_release(call).await
    }
}

impl BatchCluster {
    pub fn new(name: &SiteName, site: &ClusterSite, policy: &Policy, broker: &BrokerName) -> Result<Self> {
        let door = match (&site.gatekeeper, site.dialect) {
            (Some(gatekeeper), _) => Door::Gram(Gram(gatekeeper.clone())),
            (_, Dialect::Slurm) => Door::Scheduler(&slurm::Slurm),
            (_, Dialect::GridEngine) => Door::Scheduler(&gridengine::GridEngine),
            (_, Dialect::Pbs) => Door::Scheduler(&pbs::Pbs),
            (_, Dialect::Lsf) => Door::Scheduler(&lsf::Lsf),
            (_, Dialect::HtCondor) => Door::Scheduler(&htcondor::HtCondor),
            (None, Dialect::Gram | Dialect::Opal | Dialect::Updraft) => {
                anyhow::bail!("{name} has no scheduler's commands")
            }
        };
        let hosts = policy.groups_at(name).map(|group| site.run_as[&**group].clone()).collect();
        let (shell, shipping) = (Shell::new(site)?, tokio::sync::Semaphore::new(3));
        Ok(Self { name: name.clone(), site: site.clone(), broker: broker.clone(), door, shell, shipping, hosts })
    }

    fn scheduler(&self) -> Result<&dyn Scheduler> {
        let Door::Scheduler(scheduler) = self.door else { anyhow::bail!("a gatekeeper cannot do this") };
        Ok(scheduler)
    }

    /// A script that starts in the caller's directory for this broker and site.
    fn script(&self, who: &Caller) -> Script {
        let owner =
            if who.proxy.is_some() { format!("{:x}", fingerprint([&who.account])) } else { who.account.clone() };
        let (parent, own) =
            (quote(&self.site.directory), quote(&format!(".updraft-{}-{}-{owner}", self.broker, self.name)));
        let mut script = Script::for_jobs(who);
        script.add(format!("cd {parent}; mkdir -p -m 700 {own}"));
        script.add(format!("[ -O {own} ] && [ ! -L {own} ] || fail \"$PWD/\"{own} belongs to somebody else; cd {own}"));
        script
    }

    /// Ends a script by writing `./run`, with the paths that the account has there, and submits that.
    async fn submit(&self, who: &Caller, mut script: Script, body: &str, batch: &Batch<'_>) -> Result<Receipt> {
        let kept = r#"PATH="$PATH" HOME="$HOME" USER="$(id -un)" LOGNAME="$(id -un)" updraft_batch="$PWD""#;
        let index = format!("updraft_index=$(({}))", self.scheduler().map_or("$1", |it| it.own_index()));
        script.put("body", format!("{}{index}\n{body}", shell::exports(&self.site.environment)).into_bytes());
        script.add(format!("{{ echo '#!/bin/sh'; env -i {kept} /bin/sh -c 'export -p'; cat body; }} >run"));
        script.add("rm body; chmod 700 run");
        script.ask(self.scheduler().map_or(r#"printf %s "$PWD/run""#.into(), |it| it.submit(&self.site, batch)));
        let answers = self.shell.run(script).await?;
        match &self.door {
            Door::Scheduler(_) => Ok(Receipt::default()),
            Door::Gram(gram) => gram.submit(who, &self.site, &answers[0], batch).await,
        }
    }

    /// It also fails for one that has ended meanwhile.
    async fn signal<'e>(
        &self,
        who: &Caller,
        signal: Signal,
        entries: impl IntoIterator<Item = &'e Entry>,
    ) -> Result<()> {
        let ids = Vec::from_iter(BTreeSet::from_iter(entries.into_iter().map(|entry| entry.id.clone())));
        let mut script = Script::for_jobs(who);
        match &self.door {
            _ if ids.is_empty() => Ok(()),
            Door::Gram(gram) if signal == Signal::Cancel => gram.kill(who, ids).await,
            Door::Gram(_) => Ok(()),
            Door::Scheduler(scheduler) => {
                ids.chunks(1000).for_each(|ids| script.add(format!("{} {} >&2", scheduler.signal(signal), words(ids))));
                self.shell.run(script).await.map(drop)
            }
        }
    }
}

/// As one word of shell. Nothing that gets here holds a NUL.
fn quote(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).expect("it allows all").into()
}

fn words(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(texts.into_iter().map(|text| quote(text.as_ref()))).join(" ")
}

/// Shell that prints each index on a line.
fn count_out(tasks: &TaskSet) -> String {
    let ranges = Vec::from_iter(tasks.ranges().map(|range| format!("{}-{}", range.start(), range.end())));
    format!("echo {} | awk -v RS=' ' -F- '{{ for (i = $1 + 0; i <= $2 + 0; i++) print i }}'", ranges.join(" "))
}

fn number(text: &str) -> Result<u64> {
    text.trim().parse().with_context(|| format!("the scheduler says `{:.60}` where a number belongs", text.trim()))
}

fn utc(time: Timestamp, format: &str) -> String {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or_default().strftime(format).to_string()
}
