//! The claimed slots of our workers, and of machines on which guests make way.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::{
    Pool,
    ad::{Ad, quote},
};
use crate::model::*;

const ATTRIBUTES: &str = "Name,DynamicSlot,State,Activity,Draining,Cpus,Memory,Disk,GPUs,JobId,RemoteScheddName,\
                          UpdraftAllowed,JobStart,MyCurrentTime,LastHeardFrom";

impl Pool {
    pub async fn occupants(&self) -> Result<Vec<Occupant>> {
        let constraint = format!(
            "(UpdraftBroker =?= {} || UpdraftMakesWay =?= true) && PartitionableSlot =!= true \
             && (State == \"Claimed\" || State == \"Preempting\")",
            quote(&self.identity.broker)
        );
        let ads = self.tools.query_text("condor_status", &[], &constraint, ATTRIBUTES).await?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        Ok(Ad::parse_all(&ads).filter_map(|ad| occupant(&ad, now)).collect())
    }

    /// The machine stops taking guests at once, and takes them again at `until` with no help from us.
    pub async fn close_to_guests(&self, slot: &str, until: Timestamp) -> Result<()> {
        let update = format!("UpdraftOwnerOnlyUntil = {}\n", until.0 / 1000);
        // It is for the whole startd, which 23.9 finds only by its own name.
        let startd = slot.split_once('@').map_or(slot, |(_, startd)| startd);
        self.tools.run_with_input("condor_update_machine_ad", &["-name", startd], &update).await.map(drop)
    }

    /// Ends the job on a slot, or all on a machine. Nothing in a job's ad can delay this.
    pub async fn kill(&self, slot: &str) -> Result<()> {
        self.tools.run("condor_vacate", &["-fast", "-name", slot]).await.map(drop)
    }
}

fn occupant(ad: &Ad, now: u64) -> Option<Occupant> {
    let slot = ad.text("Name")?;
    let (label, host) = slot.split_once('@').unwrap_or((&slot, ""));
    let parent =
        label.rsplit_once('_').filter(|_| ad.is_true("DynamicSlot")).map(|(parent, _)| format!("{parent}@{host}"));
    // Each difference is by one clock: the startd's, and then the collector's or ours.
    let since = |start, end: Option<u64>| end.zip(ad.count(start)).map_or(0, |(end, start)| end.saturating_sub(start));
    let running_for = since("JobStart", ad.count("MyCurrentTime")) + since("LastHeardFrom", Some(now));
    let state = match (ad.text("State")?.as_str(), ad.text("Activity")?.as_str()) {
        ("Preempting", _) => SlotState::Preempting,
        (_, "Retiring") => SlotState::Retiring,
        (_, "Suspended") if ad.is_true("Draining") => SlotState::Retiring,
        (_, "Busy" | "Suspended") => SlotState::Running,
        _ => SlotState::Other,
    };
    let job = ad.text("RemoteScheddName").zip(ad.text("JobId")).filter(|_| state != SlotState::Other);
    Some(Occupant {
        parent: parent.unwrap_or_else(|| slot.clone()),
        size: ad.resources(""),
        job: job.map(|(schedd, id)| JobId { schedd: schedd.into(), id }),
        home: ad.text("UpdraftAllowed").and_then(|allowed| allowed.split(',').next().map(Into::into)),
        running_for: seconds(running_for),
        state,
        slot,
    })
}
