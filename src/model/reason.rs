//! Why a job waits. The CLI, the API, the log and metric labels all render this one value.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DatasetName, Dimension, FiledId, FlavorName, GroupName, MiB, ScheddName, SiteName, Timestamp, grouped};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Reason {
    FreeRoom,
    Booting,
    Turnover,
    /// Only in a dry run.
    WouldBoot,
    Held,
    NoHook {
        schedd: ScheddName,
    },
    Unstamped,
    WrongStamp,
    Forbidden,
    Universe {
        name: String,
    },
    UnknownSize,
    ConcurrencyLimit {
        name: String,
        limit: f64,
    },
    NegotiatorQuota {
        group: String,
        cpus: u64,
    },
    MaxJobsRunning {
        schedd: ScheddName,
        limit: u64,
    },
    TooLarge {
        dimension: Dimension,
        needs: u64,
        largest: u64,
    },
    Requirements {
        worker_seen: bool,
    },
    Unmatched {
        retry: Timestamp,
    },
    StaleReading {
        source: String,
    },
    Evaluating,
    NoSite,
    GroupLimit {
        group: GroupName,
        dimension: Dimension,
        limit: u64,
    },
    SiteLimit {
        site: SiteName,
        dimension: Dimension,
        limit: u64,
    },
    Quota {
        site: SiteName,
        dimension: Dimension,
        limit: u64,
    },
    CloudFull {
        site: SiteName,
    },
    NotLent {
        group: GroupName,
    },
    NotRestartable,
    OverBudget {
        group: GroupName,
        core_hours: u64,
        until: Timestamp,
    },
    Paused,
    /// The first request that it depends on and that has not ended.
    After {
        request: FiledId,
    },
    Reserved {
        start: Timestamp,
    },
    /// It needs all its workers together, and is the first in line that cannot have them.
    Scheduled {
        start: Timestamp,
    },
    /// It could delay the request that is first in line.
    Behind {
        request: FiledId,
        start: Timestamp,
    },
    /// It needs all its workers together, and no known end of another request would let it have them.
    NotTogether {
        obstacle: String,
    },
    /// It had only a part of its workers for too long.
    Regrouping {
        retry: Timestamp,
    },
    BadData {
        error: String,
    },
    NoDataset {
        dataset: DatasetName,
    },
    /// No site that could run it has all that it requires.
    NoReplica,
    /// In MiB. `free` is the most that any of its sites has left to promise.
    Storage {
        needs: u64,
        free: u64,
    },
    Script {
        name: String,
    },
    /// No site has a flavor that a filed request could use.
    NoFlavor,
    /// Room is promised, and workers have to go first.
    Reclaiming {
        /// They go only when their jobs end.
        is_slow: bool,
    },
    GuestsLeaving,
    RoomKept {
        group: GroupName,
    },
    BackOff {
        site: SiteName,
        flavor: FlavorName,
        until: Timestamp,
        after: String,
    },
    Trial {
        site: SiteName,
    },
    Paced {
        site: SiteName,
    },
    NoCluster {
        obstacle: String,
    },
    /// It has as many of this broker's tasks waiting as it is given.
    ClusterBusy {
        site: SiteName,
    },
    /// In the cluster's own queue.
    Queued {
        site: SiteName,
        note: Option<String>,
    },
    Bounced {
        site: SiteName,
        until: Timestamp,
        error: String,
    },
    /// Tasks that were sent there stay unknown, and no others are sent.
    Unreachable {
        site: SiteName,
        error: String,
    },
    JobPaused,
    CannotSuspend {
        site: SiteName,
    },
    /// The submitter has none, or it has expired.
    NoProxy {
        expired: Option<Timestamp>,
    },
    /// It may have run, and the site cannot be asked.
    LostReply {
        site: SiteName,
    },
    /// The cluster has yet to grant its part.
    Booking {
        site: SiteName,
    },
    InReservation {
        request: FiledId,
    },
}

impl Reason {
    /// Whether the job has a place, and only needs time to get there.
    pub fn is_granted(&self) -> bool {
        matches!(
            self,
            Self::FreeRoom
                | Self::Booting
                | Self::Turnover
                | Self::WouldBoot
                | Self::Reclaiming { .. }
                | Self::GuestsLeaving
                | Self::Reserved { .. }
                | Self::Queued { .. }
        )
    }

    /// Whether it ends by itself in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Evaluating | Self::Trial { .. } | Self::Paced { .. })
    }
}

/// The serialized name of an enum's variant.
pub fn label(value: &impl Serialize) -> String {
    let json = serde_json::to_value(value).unwrap_or_default();
    json.get("kind").unwrap_or(&json).as_str().unwrap_or_default().to_owned()
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FreeRoom => write!(f, "there is free room; waiting for the negotiator"),
            Self::Booting => write!(f, "workers are booting"),
            Self::Turnover => write!(f, "the jobs ahead end so fast that it starts before a new worker could join"),
            Self::WouldBoot => write!(f, "would boot workers (dry run)"),
            Self::Held => write!(f, "held"),
            Self::NoHook { schedd } => write!(f, "schedd {schedd} does not stamp jobs with their group"),
            Self::Unstamped => write!(f, "it was queued before the hook; `updraft hook restamp` gives it its group"),
            Self::WrongStamp => write!(f, "its group is not the one that the policy gives; see `updraft hook verify`"),
            Self::Forbidden => write!(f, "forbidden: its owner is not a member of the group that it is for"),
            Self::Universe { name } => write!(f, "{name} universe jobs do not run on workers"),
            Self::UnknownSize => write!(f, "its request for CPUs, memory, disk or GPUs is not a number"),
            Self::ConcurrencyLimit { name, limit } => {
                write!(f, "held back by the concurrency limit {name} of {limit}")
            }
            Self::NegotiatorQuota { group, cpus } => {
                write!(f, "held back by the negotiator's quota of {} for {group}", Dimension::Cpus.amount(*cpus))
            }
            Self::MaxJobsRunning { schedd, limit } => {
                write!(f, "held back by MAX_JOBS_RUNNING = {limit} on {schedd}")
            }
            Self::TooLarge { dimension, needs, largest } => write!(
                f,
                "fits no flavor: it needs {} and the most on offer is {}",
                dimension.amount(*needs),
                dimension.amount(*largest)
            ),
            Self::Requirements { worker_seen: true } => {
                write!(f, "fits no flavor: none meets its Requirements and accepts it")
            }
            Self::Requirements { worker_seen: false } => write!(
                f,
                "fits no flavor: none is known to meet its Requirements; \
                 `updraft check --boot` learns what the image advertises"
            ),
            Self::Unmatched { retry } => {
                write!(f, "HTCondor did not start it on room that should fit; one worker is tried from {retry}")
            }
            Self::StaleReading { source } => write!(f, "no fresh reading of {source}"),
            Self::Evaluating => write!(f, "its Requirements are being evaluated"),
            Self::NoSite => write!(f, "no site offers a flavor"),
            Self::GroupLimit { group, dimension, limit } => {
                write!(f, "one more would pass {group}'s limit of {}", dimension.amount(*limit))
            }
            Self::SiteLimit { site, dimension, limit } => {
                write!(f, "one more would pass site {site}'s limit of {}", dimension.amount(*limit))
            }
            Self::Quota { site, dimension, limit } => {
                write!(f, "another worker would pass the {} that site {site}'s quota leaves", dimension.amount(*limit))
            }
            Self::RoomKept { group } => write!(f, "the room that is left is promised to {group}"),
            Self::CloudFull { site } => write!(f, "site {site} has just said that it has no host for another worker"),
            Self::NotLent { group } => {
                write!(f, "the room that is left is {group}'s guarantee, which it does not lend")
            }
            Self::NotRestartable => {
                write!(f, "the room that is left is guaranteed to others, and this work is not restartable")
            }
            Self::Reclaiming { is_slow: false } => write!(f, "room is being taken back for it"),
            Self::Reclaiming { is_slow: true } => {
                write!(f, "room is promised to it, once the jobs on fenced workers end")
            }
            Self::OverBudget { group, core_hours, until } => {
                write!(
                    f,
                    "{group} has spent its budget of {} core-hours, and gets only its guarantee until {until}",
                    grouped(*core_hours)
                )
            }
            Self::Paused => write!(f, "an operator has paused boots"),
            Self::After { request } => write!(f, "it comes after request {request}, which has not ended"),
            Self::Reserved { start } => write!(f, "reserved from {start}; its workers boot in time for that"),
            Self::Scheduled { start } => {
                write!(f, "it needs all its workers together, and is next: other requests leave room by {start}")
            }
            Self::Behind { request, start } => {
                write!(f, "it is behind request {request}, which is to start by {start}")
            }
            Self::NotTogether { obstacle } => write!(f, "it cannot have all its workers together: {obstacle}"),
            Self::Regrouping { retry } => {
                write!(f, "only a part of its workers joined, so it has let them go; it tries again at {retry}")
            }
            Self::BadData { error } => write!(f, "what it says of its data cannot be used: {error}"),
            Self::NoDataset { dataset } => write!(f, "dataset {dataset} is not there yet, or lacks files"),
            Self::NoReplica => write!(f, "no site that could run it has all of the datasets that it requires"),
            Self::Storage { needs, free } => {
                write!(
                    f,
                    "it will write {}, and no storage that it may use has over {} left for it",
                    MiB(*needs),
                    MiB(*free)
                )
            }
            Self::Script { name } => write!(f, "the policy script {name} allows no flavor for it just now"),
            Self::NoFlavor => write!(f, "no site has a flavor that it could use"),
            Self::GuestsLeaving => write!(f, "guests are making way for it on its group's machines"),
            Self::BackOff { site, flavor, until, after } => {
                write!(f, "not booting {flavor} at {site} until {until}, as the last one failed: {after}")
            }
            Self::Trial { site } => write!(f, "waiting for one trial worker at {site} to join before booting more"),
            Self::Paced { site } => write!(f, "site {site} is creating or booting as many workers as it may at once"),
            Self::NoCluster { obstacle } => write!(f, "no cluster can run it: {obstacle}"),
            Self::ClusterBusy { site } => write!(f, "cluster {site} is busy, and enough already waits in its queue"),
            Self::Queued { site, note: None } => write!(f, "in the queue of cluster {site}"),
            Self::Queued { site, note: Some(note) } => write!(f, "in the queue of cluster {site}: {note}"),
            Self::Bounced { site, until, error } => {
                write!(f, "cluster {site} did not run it, and is tried again at {until}: {error}")
            }
            Self::Unreachable { site, error } => write!(f, "cluster {site} cannot be reached: {error}"),
            Self::CannotSuspend { site } => {
                write!(f, "the job is paused, but {site} cannot suspend tasks, so they go on")
            }
            Self::NoProxy { expired: None } => {
                write!(f, "its submitter has given no X.509 proxy; run `updraft job proxy`")
            }
            Self::NoProxy { expired: Some(at) } => {
                write!(f, "its submitter's X.509 proxy expired at {at}; run `updraft job proxy`")
            }
            Self::LostReply { site } => {
                write!(
                    f,
                    "{site}'s answer to the launch was lost, so it may have run; `updraft job rerun` sends it again"
                )
            }
            Self::JobPaused => write!(f, "the job is paused"),
            Self::Booking { site } => write!(f, "cluster {site} has yet to grant the reservation"),
            Self::InReservation { request } => write!(f, "it waits for room and time in reservation {request}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;
    use utoipa::PartialSchema;

    use super::*;
    use crate::model::{Subject, Waiting};

    /// The schema lists the variants, so a new reason fails this until it has its line.
    #[test]
    fn each_reason_has_its_line_in_why() {
        let schema = json!(Reason::schema());
        let mut lines = BTreeSet::new();
        for variant in schema["oneOf"].as_array().unwrap() {
            for flag in [false, true] {
                let value = json!({
                    "kind": variant["properties"]["kind"]["enum"][0], "schedd": "submit1", "name": "local", "limit": 1600,
                    "group": "juno", "cpus": 8, "dimension": "cpus", "needs": 64, "largest": 32, "worker_seen": flag,
                    "is_slow": flag, "retry": 1_803_909_720_000_u64, "until": 1_803_909_720_000_u64, "source": "the collector",
                    "site": "main", "core_hours": 50_000, "flavor": "c8", "after": "no valid host", "request": "r-1a2b3c4d5e",
                    "start": 1_803_909_720_000_u64, "obstacle": "site main is full", "error": "`lots` is not a size",
                    "dataset": "juno:run7", "free": 20, "note": flag.then_some("Priority"),
                    "expired": flag.then_some(1_803_909_720_000_u64),
                });
                let reason: Reason = serde_json::from_value(value).unwrap();
                let subject = Subject::Jobs { schedd: "submit1".into(), first_job: Some("7.0".into()), shape: None };
                let waiting = Waiting { group: None, subject, count: 3, why: reason.to_string(), reason };
                lines.insert(format!("{}\t{waiting}\n", label(&waiting.reason)));
            }
        }
        let lines = String::from_iter(lines);
        assert!(lines == include_str!("reasons.snapshot"), "reasons.snapshot should be:\n{lines}");
    }
}
