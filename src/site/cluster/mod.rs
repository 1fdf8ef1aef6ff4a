//! Batch clusters. A [`Scheduler`] knows one system's commands and replies; all else is the same for each, and rests
//! on a directory that the cluster's machines share.

mod bookings;
mod gridengine;
mod htcondor;
mod outputs;
mod shell;
mod shipping;
mod slurm;
mod visiting;
mod workers;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};

use self::shell::{Script, Shell};
use crate::{
    model::*,
    policy::{ClusterSite, Dialect, Policy},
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
    /// By an error, and for good.
    Stuck,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Signal {
    Cancel,
    Suspend,
    Resume,
}

pub struct Cluster {
    name: SiteName,
    site: ClusterSite,
    broker: BrokerName,
    scheduler: &'static dyn Scheduler,
    shell: Shell,
    /// Held from before a shipment's inputs are fetched. It bounds their memory, and leaves the shell free for readings.
    pub shipping: tokio::sync::Semaphore,
    /// The accounts that its workers run as.
    hosts: BTreeSet<String>,
}

impl Cluster {
    pub fn new(name: &SiteName, site: &ClusterSite, policy: &Policy, broker: &BrokerName) -> Result<Self> {
        let scheduler: &dyn Scheduler = match site.dialect {
            Dialect::Slurm => &slurm::Slurm,
            Dialect::GridEngine => &gridengine::GridEngine,
            Dialect::HtCondor => &htcondor::HtCondor,
        };
        let hosts = policy.groups_at(name).map(|group| site.run_as[&**group].clone()).collect();
        Ok(Self {
            name: name.clone(),
            site: site.clone(),
            broker: broker.clone(),
            scheduler,
            shell: Shell::new(site)?,
            shipping: tokio::sync::Semaphore::new(3),
            hosts,
        })
    }

    /// A script that starts in the account's directory for this broker and site.
    fn script(&self, account: &str) -> Script {
        let (parent, own) =
            (quote(&self.site.directory), quote(&format!(".updraft-{}-{}-{account}", self.broker, self.name)));
        let mut script = Script::for_jobs(account);
        script.add(format!("cd {parent}; mkdir -p -m 700 {own}"));
        script.add(format!("[ -O {own} ] && [ ! -L {own} ] || fail \"$PWD/\"{own} belongs to somebody else; cd {own}"));
        script
    }

    /// Writes `./run`, with the paths that the account has here, and submits it.
    fn submit(&self, script: &mut Script, body: &str, batch: &Batch<'_>) {
        let kept = r#"PATH="$PATH" HOME="$HOME" USER="$(id -un)" LOGNAME="$(id -un)" updraft_batch="$PWD""#;
        let index = format!("updraft_index=$(({}))", self.scheduler.own_index());
        script.put("body", format!("{}{index}\n{body}", shell::exports(&self.site.environment)).into_bytes());
        script.add(format!("{{ echo '#!/bin/sh'; env -i {kept} /bin/sh -c 'export -p'; cat body; }} >run"));
        script.add(format!("rm body; chmod 700 run; {}", self.scheduler.submit(&self.site, batch)));
    }

    /// It also fails for one that has ended meanwhile.
    fn signal<'e>(&self, script: &mut Script, signal: Signal, entries: impl Iterator<Item = &'e Entry>) {
        let ids = Vec::from_iter(BTreeSet::from_iter(entries.map(|entry| &*entry.id)));
        for ids in ids.chunks(1000) {
            script.add(format!("{} {} >&2", self.scheduler.signal(signal), words(ids)));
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
