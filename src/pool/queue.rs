//! A schedd's jobs, read as classes with `condor_q -group-by`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    Pool, WantedByJobs,
    ad::{self, Ad},
    clearing,
    hook::{SUBMITTER, submitter},
    matching::numbered,
};
use crate::model::*;

const SUMMARY: &str = "JobStatus,JobUniverse,ConcurrencyLimits,RequestCpus";
const IDLE: &str = "JobStatus == 1";
/// The digest's path is the one attribute that only a factory's jobs have, and that names the factory.
const CLASS: &str = "JobPrio,RequestMemory,RequestDisk,RequestGPUs,Requirements,JobMaterializeDigestFile";
const FACTORY: &str = "JobMaterializeDigestFile,TotalSubmitProcs,JobMaterializeNextProcId,JobMaterializeLimit,JobMaterializePaused,JobsPresent";
/// Grouping by these would make a class of each job.
const UNIQUE: [&str; 2] = ["procid", "globaljobid"];
/// Users choose what their Requirements name, and a command line has a limit.
const MOST_SLOT_ATTRIBUTES: usize = 500;
/// While the idle jobs stay the same, the others are counted only this often.
const SUMMARY_LIFE: Duration = seconds(10);

/// The last reading of a schedd, which spares most of the work of the next.
pub struct Memory {
    queue: Queue,
    summarised: Instant,
}

impl Pool {
    fn class_attributes(&self) -> String {
        let wanted = self.wanted();
        let named = wanted.of_jobs.iter().map(String::as_str).filter(|name| !UNIQUE.contains(name));
        let of_data = self.policy.minds_data().then_some(clearing::ATTRIBUTES);
        [SUBMITTER, SUMMARY, CLASS].into_iter().chain(of_data).chain(named).collect::<Vec<_>>().join(",")
    }

    /// The class that an idle job is in.
    pub(super) async fn class_of(&self, schedd: &ScheddName, is_it: &str) -> Result<Option<ClassId>> {
        let attributes = self.class_attributes();
        let mut ads =
            self.group_by(schedd, &format!("{IDLE} && {is_it}"), &format!("{attributes},ClusterId,ProcId")).await?;
        Ok(ads.pop().map(|mut ad| {
            let others = ad
                .entries()
                .filter(|(name, _)| !["clusterid", "procid"].contains(name))
                .flat_map(|(_, value)| ad::references(value));
            let named: BTreeSet<_> =
                others.map(|reference| reference.name).chain(attributes.split(',').map(str::to_owned)).collect();
            ["clusterid", "procid"].into_iter().filter(|name| !named.contains(*name)).for_each(|name| ad.remove(name));
            class(schedd, &ad).id
        }))
    }

    pub async fn queue(&self, schedd: &ScheddName) -> Result<Queue> {
        let attributes = self.class_attributes();
        let last = self.queues.lock().expect("no panic while it is held").remove(schedd);
        // The schedd logs each grouping, so a quiet one is first asked whether it has an idle job at all.
        let is_quiet =
            last.as_ref().is_some_and(|last| last.queue.classes.is_empty()) && !self.has_job(schedd, IDLE).await?;
        let ads = if is_quiet { Vec::new() } else { self.group_by(schedd, IDLE, &attributes).await? };

        let mut classes: Vec<_> = ads.iter().map(|ad| class(schedd, ad)).collect();
        let known = last.iter().flat_map(|last| &last.queue.classes).map(|class| (class.id, class.shape));
        let are_new = self.add_shapes(&mut classes, known.collect()).await?;
        if are_new {
            let named: BTreeSet<_> = ads.iter().flat_map(|ad| ad.dependencies("Requirements").1).collect();
            let of_slots = named.into_iter().take(MOST_SLOT_ATTRIBUTES).collect();
            let file_systems = ads.iter().filter_map(|ad| Some(ad.text("FileSystemDomain")?.to_lowercase())).collect();
            self.wanted().by_schedd.insert(schedd.clone(), WantedByJobs { of_slots, file_systems });
        }
        if ads.iter().any(|ad| ad.text("JobMaterializeDigestFile").is_some()) {
            let factories =
                self.tools.query("condor_q", &["-name", schedd, "-allusers", "-factory"], "true", FACTORY).await?;
            add_unmaterialized(&mut classes, &ads, &factories);
        }
        classes.sort_by_cached_key(|class| {
            class.first_job.split('.').map(|n| n.parse().ok()).collect::<Vec<Option<u64>>>()
        });

        let memory = match last {
            Some(last) if last.queue.classes == classes && last.summarised.elapsed() < SUMMARY_LIFE => last,
            // After the idle jobs, so that one that starts in between is never missed by a limit.
            _ => {
                let others = self.group_by(schedd, "JobStatus != 1", &[SUBMITTER, SUMMARY].join(",")).await?;
                Memory { queue: summarise(classes, &others), summarised: Instant::now() }
            }
        };
        let producers = if self.policy.has_storage() { self.producers(schedd).await? } else { Producers::default() };
        let newest = ads.iter().filter_map(last_cluster).max().unwrap_or(0);
        let queue = Queue { newest, producers, ..memory.queue.clone() };
        self.queues.lock().expect("no panic while it is held").insert(schedd.clone(), memory);
        Ok(queue)
    }

    pub async fn arrivals(&self, schedd: &ScheddName, after: u64) -> Result<Option<Vec<JobClass>>> {
        // The schedd's own ad has this count as it is now, and takes no walk over the queue.
        let ads = self.tools.query("condor_status", &["-schedd", "-direct", schedd], "true", "JobsSubmitted").await?;
        let state = (after, ads.first().and_then(|ad| ad.count("JobsSubmitted")).unwrap_or(0));
        let known = || self.arrivals.lock().expect("no panic while it is held");
        if known().get(schedd) == Some(&state) {
            return Ok(None);
        }
        // The constraint is tried on each job, and then on each class, which has no ClusterId.
        let ads = self
            .group_by(schedd, &format!("(ClusterId > {after}) =!= false && {IDLE}"), &self.class_attributes())
            .await?;
        let mut classes: Vec<_> = ads.iter().map(|ad| class(schedd, ad)).collect();
        self.add_shapes(&mut classes, BTreeMap::new()).await?;
        known().insert(schedd.clone(), state);
        Ok(Some(classes))
    }

    /// The owner and the accounting name of each kind of job in the queue, and of the last thousand that have left it.
    pub async fn users(&self, schedd: &ScheddName) -> Result<BTreeSet<(String, Option<String>)>> {
        let attributes = "Owner,AcctGroup,AccountingGroup";
        let mut ads = self.group_by(schedd, "true", attributes).await?;
        // A schedd may keep no history.
        let history =
            self.tools.query("condor_history", &["-name", schedd, "-limit", "1000"], "true", attributes).await;
        ads.extend(history.unwrap_or_default());
        let group =
            |ad: &Ad| ad.text("AcctGroup").or_else(|| Some(ad.text("AccountingGroup")?.rsplit_once('.')?.0.into()));
        Ok(ads.iter().filter_map(|ad| Some((ad.text("Owner")?, group(ad)))).collect())
    }

    pub(super) async fn has_job(&self, schedd: &ScheddName, constraint: &str) -> Result<bool> {
        let first_only = ["-name", schedd, "-allusers", "-limit", "1"];
        Ok(!self.tools.query("condor_q", &first_only, constraint, "ProcId").await?.is_empty())
    }

    /// The constraint may name only attributes of the projection; otherwise nothing matches.
    pub(super) async fn group_by(&self, schedd: &ScheddName, constraint: &str, attributes: &str) -> Result<Vec<Ad>> {
        self.tools.query("condor_q", &["-name", schedd, "-allusers", "-group-by"], constraint, attributes).await
    }

    /// Has HTCondor evaluate the requests of classes not seen before, and says whether there were any.
    async fn add_shapes(&self, classes: &mut [JobClass], known: BTreeMap<ClassId, Option<Resources>>) -> Result<bool> {
        let (old, mut new): (Vec<_>, Vec<_>) = classes.iter_mut().partition(|class| known.contains_key(&class.id));
        old.into_iter().for_each(|class| class.shape = known[&class.id]);
        if new.is_empty() {
            return Ok(false);
        }
        let ads: String = new.iter().enumerate().map(|(index, class)| numbered(&class.ad, index).to_string()).collect();
        let requests = ["RequestCpus ?: 1", "RequestMemory", "RequestDisk ?: 0", "RequestGPUs ?: 0"]
            .map(|request| format!("ceiling({request})"));
        let arguments =
            [&["-jobads", "-", "-allusers", "-af", "ClusterId"], &requests.each_ref().map(String::as_str)[..]].concat();
        for row in self.tools.run_with_input("condor_q", &arguments, &ads).await?.lines() {
            let numbers: Option<Vec<_>> =
                row.split(' ').map(|word| word.parse::<i64>().ok().map(|n| n.max(0) as u64)).collect();
            if let Some(&[cluster, cpus, memory, disk_kib, gpus]) = numbers.as_deref()
                && let Some(class) = new.get_mut((cluster as usize).wrapping_sub(1))
            {
                class.shape =
                    Some(Resources { cpus: cpus.max(1), memory: memory.max(1), disk: disk_kib.div_ceil(1024), gpus });
            }
        }
        Ok(true)
    }

    /// The workers on which any of these schedds has a job, in whatever state.
    pub async fn occupied(&self, schedds: &[ScheddName], workers: &[WorkerName]) -> Result<Occupied> {
        let mut occupied = Occupied::new();
        let constraint = format!("regexp({}, RemoteHost ?: \"\")", ad::quote(&format!("[.]{}$", Worker::DOMAIN)));
        for schedd in schedds {
            let ads = self.tools.query("condor_q", &["-name", schedd, "-allusers"], &constraint, "RemoteHost").await?;
            occupied.extend(ads.iter().filter_map(|ad| Worker::name_in(&ad.text("RemoteHost")?)));
        }
        Ok(workers.iter().filter(|worker| occupied.contains(*worker)).cloned().collect())
    }

    /// Asks the negotiator itself for a cycle. From HTCondor 25.14 on, a schedd does not pass that on.
    pub async fn reschedule(&self) -> Result<()> {
        let ads = self.tools.query("condor_status", &["-negotiator"], "true", "MyAddress").await?;
        let addresses: Vec<_> = ads.iter().filter_map(|ad| ad.text("MyAddress")).collect();
        ensure!(!addresses.is_empty(), "the collector lists no negotiator");
        let arguments: Vec<_> = addresses.iter().flat_map(|address| ["-addr", address]).collect();
        self.tools.run("condor_reschedule", &arguments).await.map(drop)
    }
}

fn class(schedd: &ScheddName, ad: &Ad) -> JobClass {
    let mut key = ad.clone();
    ["Id", "JobCount", "JobIds"].into_iter().for_each(|name| key.remove(name));
    let text = key.to_string();
    JobClass {
        id: ClassId(fingerprint([schedd, text.as_str()])),
        submitter: submitter(ad),
        idle: ad.count("JobCount").unwrap_or(0),
        unmaterialized: 0,
        first_job: first_job(ad),
        priority: ad.expression("JobPrio").and_then(|text| text.parse().ok()).unwrap_or(0),
        shape: None,
        foreign_universe: match ad.count("JobUniverse") {
            Some(5 | 10 | 13) => None,
            Some(7) => Some("scheduler".into()),
            Some(9) => Some("grid".into()),
            Some(11) => Some("parallel".into()),
            Some(12) => Some("local".into()),
            _ => Some("unknown".into()),
        },
        draws: draws(ad),
        data: clearing::job_data(ad),
        ad: text.into(),
    }
}

pub(super) fn job_id(job: &Ad) -> String {
    ["ClusterId", "ProcId"].map(|part| job.count(part).unwrap_or(0).to_string()).join(".")
}

pub(super) fn first_job(class: &Ad) -> String {
    class.text("JobIds").unwrap_or_default().split(' ').take(1).collect()
}

fn last_cluster(class: &Ad) -> Option<u64> {
    class.text("JobIds")?.rsplit(' ').next()?.split('.').next()?.parse().ok()
}

fn draws(ad: &Ad) -> Draws {
    let limits = ad.text("ConcurrencyLimits").unwrap_or_default().to_lowercase();
    let limit = |entry: &str| {
        let (name, each) = entry.split_once(':').unwrap_or((entry, ""));
        (name.to_owned(), each.parse().ok().filter(|&each: &f64| each > 0.0 && each.is_finite()).unwrap_or(1.0))
    };
    Draws {
        limits: limits.split([',', ' ']).filter(|entry| !entry.is_empty()).map(limit).collect(),
        accounting: ad.text("AccountingGroup").map(|name| name.to_lowercase()),
    }
}

/// Spreads each factory's jobs to come over its idle classes. One with no idle job adds none: it
/// may be stuck, and if it is not, it will have one in a moment.
fn add_unmaterialized(classes: &mut [JobClass], ads: &[Ad], factories: &[Ad]) {
    let mut by_factory: BTreeMap<String, Vec<&mut JobClass>> = BTreeMap::new();
    for (class, ad) in classes.iter_mut().zip(ads) {
        ad.text("JobMaterializeDigestFile")
            .into_iter()
            .zip([class])
            .for_each(|(digest, class)| by_factory.entry(digest).or_default().push(class));
    }
    for factory in factories.iter().filter(|factory| factory.count("JobMaterializePaused").unwrap_or(0) == 0) {
        let Some(classes) = factory.text("JobMaterializeDigestFile").and_then(|digest| by_factory.remove(&digest))
        else {
            continue;
        };
        let number = |name| factory.count(name).unwrap_or(0);
        let to_come = number("TotalSubmitProcs").saturating_sub(number("JobMaterializeNextProcId"));
        // `max_materialize` caps the jobs that exist at once, and so those that can run at once.
        let allowed = factory.count("JobMaterializeLimit").unwrap_or(u64::MAX).saturating_sub(number("JobsPresent"));
        let idle: u64 = classes.iter().map(|class| class.idle).sum();
        for class in classes {
            class.unmaterialized = to_come.min(allowed).saturating_mul(class.idle) / idle.max(1);
        }
    }
}

fn summarise(classes: Vec<JobClass>, others: &[Ad]) -> Queue {
    let mut queue = Queue { classes, ..Queue::default() };
    for ad in others {
        let count = ad.count("JobCount").unwrap_or(0);
        match (ad.count("JobStatus"), ad.count("JobUniverse")) {
            (Some(5), _) => queue.held.push((submitter(ad), count)),
            // Running, transferring output or suspended, in a universe that claims a slot.
            (Some(2 | 6 | 7), Some(5 | 10 | 11 | 13)) => {
                queue.running.push(RunningJobs {
                    count,
                    cpus_each: ad.count("RequestCpus").unwrap_or(1),
                    draws: draws(ad),
                });
            }
            _ => {}
        }
    }
    queue
}
