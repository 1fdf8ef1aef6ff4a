//! The collector's slots: this broker's workers, and free room on any other machine.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{
    Pool,
    ad::{Ad, quote},
};
use crate::model::*;

const ATTRIBUTES: &str = "Name,PartitionableSlot,DynamicSlot,NumDynamicSlots,JobStarts,DrainingRequestId,DrainReason,LastHeardFrom,Cpus,Memory,Disk,GPUs,\
                          TotalSlotCpus,TotalSlotMemory,TotalSlotDisk,TotalSlotGPUs,Start,State,UpdraftMakesWay,UpdraftBroker,UpdraftReady,UpdraftResourceGroup";
const USABLE: &str = "DynamicSlot =!= true && Draining =!= true && Offline =!= true \
                      && (UpdraftMakesWay =?= true || State == \"Unclaimed\" && Cpus > 0 && Memory > 0)";
/// A job's first allowed group is its home.
const GUEST: &str = "DynamicSlot =?= true && (split(UpdraftAllowed, \",\")[0] != UpdraftResourceGroup) =?= true";
/// These change as a machine works, and do not make it another kind of machine.
const PASSING: [&str; 10] = [
    "cpus",
    "memory",
    "disk",
    "totalslotdisk",
    "gpus",
    "availablegpus",
    "numdynamicslots",
    "jobstarts",
    "state",
    "activity",
];
const PASSING_PARTS: [&str; 8] = ["until", "loadavg", "idle", "time", "entered", "clock", "cpubusy", "lastheard"];

impl Pool {
    /// The attributes to fetch, and what tells one kind of machine from another.
    fn projection(&self) -> (String, impl Fn(&Ad) -> KindId + use<>) {
        let (attributes, sets_names_apart, domains) = {
            let wanted = self.wanted();
            let named = wanted.by_schedd.values().flat_map(|jobs| &jobs.of_slots).chain(&wanted.of_slots_by_themselves);
            let named: BTreeSet<_> = named.map(String::as_str).collect();
            (
                named.iter().copied().chain([ATTRIBUTES]).collect::<Vec<_>>().join(","),
                named.contains("name"),
                wanted.by_schedd.values().flat_map(|jobs| jobs.file_systems.clone()).collect(),
            )
        };
        (attributes, move |ad: &Ad| kind(ad, sets_names_apart, &domains))
    }

    /// Every slot that is not a worker's or part of another, with its host and kind.
    pub(super) async fn machine_slots(&self) -> Result<Vec<(String, KindId, Ad)>> {
        let (attributes, kind) = self.projection();
        let is_named = attributes.split(',').any(|name| name == "machine");
        let constraint = "DynamicSlot =!= true && UpdraftBroker =?= undefined";
        let ads = self.tools.query("condor_status", &[], constraint, &(attributes + ",Machine")).await?;
        let entry = |mut ad: Ad| {
            let host = ad.text("Machine").unwrap_or_default();
            if !is_named {
                ad.remove("Machine");
            }
            (host, kind(&ad), ad)
        };
        Ok(ads.into_iter().map(entry).collect())
    }

    pub async fn slots(&self) -> Result<Slots> {
        let (attributes, kind) = self.projection();
        let broker = quote(&self.identity.broker);
        let constraint = format!("UpdraftBroker =?= {broker} ? (PartitionableSlot =?= true || ({GUEST})) : ({USABLE})");
        let ads = self.tools.query_text("condor_status", &[], &constraint, &attributes).await?;

        let mut slots = Slots::default();
        let mut guests = Vec::new();
        for ad in Ad::parse_all(&ads) {
            let Some(name) = ad.text("Name") else { continue };
            let (free, partitionable) = (ad.resources(""), ad.is_true("PartitionableSlot"));
            match Worker::name_in(&name).filter(|_| ad.expression("UpdraftBroker") == Some(&broker)) {
                Some(worker) if partitionable => {
                    let jobs = ad.count("NumDynamicSlots").unwrap_or(0);
                    let (ready, ended) =
                        (ad.is_true("UpdraftReady"), ad.count("JobStarts").unwrap_or(0).saturating_sub(jobs));
                    let is_ours = ad.text("DrainReason").is_some_and(|reason| reason.starts_with(super::drain::REASON));
                    let drain = ad
                        .text("DrainingRequestId")
                        .and_then(|id| Some(Drain { id: DrainId(id.parse().ok()?), is_ours }));
                    slots.workers.insert(
                        worker,
                        WorkerSlot {
                            free,
                            jobs,
                            guests: 0,
                            ready,
                            drain,
                            ended,
                            sent: ad.count("LastHeardFrom").unwrap_or(0),
                        },
                    );
                }
                Some(worker) => guests.push(worker),
                None => {
                    let free = if ad.text("State").as_deref() == Some("Unclaimed") { free } else { Resources::NONE };
                    let group = ad.text("UpdraftResourceGroup").filter(|_| ad.is_true("UpdraftMakesWay"));
                    let owner = group.map(|group| (group.into(), ad.resources("TotalSlot")));
                    slots.machines.insert(name, MachineSlot { kind: kind(&ad), free, partitionable, owner });
                }
            }
        }
        for worker in guests {
            slots.workers.entry(worker).and_modify(|slot| slot.guests += 1);
        }
        Ok(slots)
    }

    /// All of one slot's ad, if it is still there.
    pub(super) async fn slot(&self, name: &str) -> Result<Option<Ad>> {
        Ok(self.tools.query("condor_status", &[], &format!("Name == {}", quote(name)), "").await?.pop())
    }

    /// A worker's usable size, and the ad that stands for new workers like it.
    pub async fn learn(&self, worker: &WorkerName) -> Result<(Resources, AdText)> {
        let ad =
            self.slot(&Worker::slot(worker)).await?.with_context(|| format!("the collector has no ad of {worker}"))?;
        let mut template = ad.clone();
        // Those about its running jobs name their owners, and are of no use in a match.
        ad.entries().filter(|(name, _)| name.starts_with("child")).for_each(|(name, _)| template.remove(name));
        Ok((ad.resources("TotalSlot"), template.to_string().into()))
    }

    pub async fn remove_ads(&self, workers: &[WorkerName]) -> Result<()> {
        let queries = |kind: &str, attribute: &str| -> String {
            let query = |worker| {
                let machine = quote(&Worker::machine(worker));
                // Slots are found by an expression; the daemons' ads only by their name.
                let selector = if attribute == "Name" {
                    format!("Name = {machine}")
                } else {
                    format!("Requirements = Machine == {machine}")
                };
                format!("MyType = \"Query\"\nTargetType = \"{kind}\"\n{selector}\n\n")
            };
            workers.iter().map(query).collect()
        };
        let startd = queries("Machine", "Machine") + &*queries("StartD", "Name");
        for (command, queries) in
            [("INVALIDATE_STARTD_ADS", startd), ("INVALIDATE_MASTER_ADS", queries("DaemonMaster", "Name"))]
        {
            self.tools.run_with_input("condor_advertise", &["-tcp", "-multiple", command, "-"], &queries).await?;
        }
        Ok(())
    }
}

fn kind(ad: &Ad, sets_names_apart: bool, jobs_file_systems: &BTreeSet<String>) -> KindId {
    // By default each machine is its own file system domain, which matters only if a job shares it.
    let is_shared =
        ad.text("FileSystemDomain").is_some_and(|domain| jobs_file_systems.contains(&domain.to_lowercase()));
    let is_own_host = ad
        .text("Name")
        .zip(ad.text("FileSystemDomain"))
        .is_some_and(|(name, domain)| name.ends_with(&format!("@{domain}")));
    let is_incidental =
        |name| (name == "name" && !sets_names_apart) || (name == "filesystemdomain" && is_own_host && !is_shared);
    let is_passing = |name: &str| PASSING.contains(&name) || PASSING_PARTS.iter().any(|part| name.contains(part));
    let lasting = ad.entries().filter(|&(name, _)| !is_passing(name) && !is_incidental(name));
    KindId(fingerprint(lasting.flat_map(|(name, value)| [name, value])))
}
