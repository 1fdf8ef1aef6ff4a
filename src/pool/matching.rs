//! Asks HTCondor whether classes of jobs would run on an empty slot, with no daemon involved.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write as _,
};

use anyhow::Result;

use super::{
    Pool,
    ad::{Ad, literal, quote},
    worker_files,
};
use crate::{model::*, policy::Recipe};

/// What any startd of the supported versions advertises, until a real one has been seen.
const ANY_WORKER: &str = r#"MyType = "Machine"
OpSys = "LINUX"
PartitionableSlot = true
SlotID = 1
HasFileTransfer = true
HasFileTransferPluginMethods = "data,dav,davs,file,ftp,http,https,s3,gs"
HasIOProxy = true
HasJobDeferral = true
HasPerFileEncryption = true
HasReconnect = true
HasSelfCheckpointTransfers = true
HasTransferInputRemaps = true
Requirements = Start"#;

impl Pool {
    pub async fn evaluate(&self, questions: &[Question]) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for Question { kind, slot, classes } in questions {
            let mut jobs: Vec<_> = classes.iter().enumerate().map(|(index, (_, ad))| numbered(ad, index)).collect();
            let slot = match slot {
                SlotKind::Worker { offer, recipe, size, seen } => {
                    // The core has settled who may run here, which in a dry run no stamp says.
                    jobs.iter_mut().for_each(|job| job.set("UpdraftAllowed", quote(&offer.group)));
                    Some(self.worker_slot(offer, recipe, *size, seen.as_ref()))
                }
                SlotKind::Machine(name) => self.slot(name).await?.map(|ad| emptied(ad.resources("TotalSlot"), ad)),
            };
            let available = match slot {
                Some(slot) => self.analyze(&slot, &jobs).await?,
                None => BTreeMap::new(),
            };
            let verdict = |(index, (class, _)): (usize, &(ClassId, _))| (*class, available.get(&index) == Some(&true));
            answers.push(Answer { kind: *kind, matches: classes.iter().enumerate().map(verdict).collect() });
        }
        Ok(answers)
    }

    /// For each class, the owners of the physical machines that meet its Requirements when empty.
    pub async fn owners_that_suit(
        &self,
        classes: &[&JobClass],
        owner: impl Fn(&str) -> Option<GroupName>,
    ) -> Result<Vec<BTreeSet<Option<GroupName>>>> {
        let jobs: Vec<_> = classes.iter().enumerate().map(|(index, class)| numbered(&class.ad, index)).collect();
        let mut by_owner: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (host, kind, slot) in self.machine_slots().await? {
            let mut slot = emptied(slot.resources("TotalSlot"), slot);
            slot.set("MyType", quote("Machine"));
            slot.set("Requirements", true);
            by_owner.entry(owner(&host)).or_default().insert((kind, slot.resources("")), slot);
        }
        let mut suited = vec![BTreeSet::new(); jobs.len()];
        for (owner, slots) in by_owner {
            let available = self.available(&slots.into_values().collect::<Vec<_>>(), &jobs).await?;
            let takes = suited.iter_mut().enumerate().filter(|(index, _)| available.get(index) == Some(&true));
            takes.for_each(|(_, owners)| _ = owners.insert(owner.clone()));
        }
        Ok(suited)
    }

    async fn analyze(&self, slot: &Ad, jobs: &[Ad]) -> Result<BTreeMap<usize, bool>> {
        let (of_slot, of_job) = slot.dependencies("Start");
        self.wanted().of_jobs.extend(of_job);
        if slot.text("UpdraftBroker").is_none() {
            self.wanted().of_slots_by_themselves.extend(of_slot);
        }
        self.available(std::slice::from_ref(slot), jobs).await
    }

    /// For each job's index, whether it and any of the slots accept each other.
    async fn available(&self, slots: &[Ad], jobs: &[Ad]) -> Result<BTreeMap<usize, bool>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(slots.iter().map(Ad::to_string).collect::<String>().as_bytes())?;
        let arguments =
            ["-jobads", "-", "-slotads", &file.path().to_string_lossy(), "-allusers", "-better-analyze:summary"];
        let table = self
            .tools
            .run_with_input("condor_q", &arguments, &jobs.iter().map(Ad::to_string).collect::<String>())
            .await?;
        Ok(table.lines().filter_map(available).collect())
    }

    fn worker_slot(&self, offer: &OfferKey, recipe_id: &RecipeId, size: Resources, seen: Option<&AdText>) -> Ad {
        let recipe = Recipe::new(&self.policy, &self.identity, &offer.site, &offer.group);
        let mut ad = Ad::parse(seen.map_or(ANY_WORKER, |text| text));
        if seen.is_none() {
            ad.set("Arch", quote(if cfg!(target_arch = "x86_64") { "X86_64" } else { std::env::consts::ARCH }));
            ad.set("CondorVersion", quote(&self.version));
        }
        if ad.text("UpdraftRecipe").as_deref() != Some(recipe_id) {
            ad.set(
                "Start",
                recipe.setup.start.iter().map(|start| format!("({start}) && ")).collect::<String>() + "true",
            );
        }
        // A job that asks for one worker by name, or by its own file system, cannot use a new one.
        let machine = Worker::machine(&"new".into());
        ad.set("Name", quote(&format!("slot1@{machine}")));
        ad.set("Machine", quote(&machine));
        if ad.text("FileSystemDomain").is_none_or(|domain| domain.ends_with(Worker::DOMAIN))
            || recipe.filesystem_domain.is_some()
        {
            ad.set("FileSystemDomain", quote(recipe.filesystem_domain.as_ref().unwrap_or(&machine)));
        }
        ad.set("UidDomain", quote(&self.identity.uid_domain));
        recipe.setup.attributes.iter().for_each(|(name, value)| ad.set(name, literal(value)));
        worker_files::identity_attributes(&self.identity, offer)
            .into_iter()
            .for_each(|(name, value)| ad.set(name, value));
        ["UpdraftReady", "UpdraftAdmits"].into_iter().for_each(|name| ad.set(name, true));
        emptied(size, ad)
    }
}

/// The slot as it would be with no job on it.
fn emptied(size: Resources, mut ad: Ad) -> Ad {
    let is_worker = ad.text("UpdraftBroker").is_some();
    for prefix in ["", "TotalSlot", "Total"].into_iter().take(if is_worker { 3 } else { 1 }) {
        ad.set_resources(prefix, size);
    }
    let gpus: Vec<_> = ad
        .entries()
        .filter(|(name, value)| name.starts_with("gpus_") && value.starts_with('['))
        .map(|(name, _)| name)
        .collect();
    ad.set("AvailableGPUs", format!("{{{}}}", gpus[..gpus.len().min(size.gpus as usize)].join(",")));
    ad.set("State", quote("Unclaimed"));
    ad.set("Activity", quote("Idle"));
    ad.set("NumDynamicSlots", 0);
    ad
}

/// A class's ad as a job that the tools accept, with `index + 1` as its cluster.
pub fn numbered(class: &AdText, index: usize) -> Ad {
    let mut ad = Ad::parse(class);
    ad.set("ClusterId", index + 1);
    ad.set("ProcId", 0);
    // Where its data lets it run is for the planner to say.
    if ad.expression("UpdraftRequirements").is_some() {
        ad.set("UpdraftIsCleared", true);
    }
    ad
}

/// A row is the job's id, four counts of slots that do not take it, the count that would, and its owner.
fn available(row: &str) -> Option<(usize, bool)> {
    let mut words = row.split_whitespace();
    let cluster: usize = words.next()?.strip_suffix(".0")?.parse().ok()?;
    let count: u64 = words.filter_map(|word| word.parse().ok()).nth(4)?;
    Some((cluster.checked_sub(1)?, count > 0))
}
