//! What can go wrong, and what becomes of a call while it does.

use std::{collections::BTreeMap, time::Duration};

use super::world::{Ailment, World};
use crate::{
    control::{Action, Call},
    model::*,
};

/// When the adapters give up on a call.
const DEADLINE: Duration = minutes(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Store,
    Directory,
    /// The catalogs and the storage.
    Data,
    Collector,
    Schedd(ScheddName),
    Cloud(SiteName),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Down,
    /// Each way takes up to this long.
    Slow(Duration),
    /// No answer comes, and the call may take effect at any time until it is given up.
    Hanging,
    /// It answers successfully, with nothing or with part.
    Blank,
    Partial,
    /// Calls take effect, and their answers are lost.
    LosesReplies,
    /// An HTTP status. With 403 only creates are refused, for a quota that cannot be read.
    Answers(u16),
}

/// The faults that are in force.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub services: BTreeMap<Service, Trouble>,
    /// For one flavor, or for all.
    pub new_servers: Vec<(Option<FlavorName>, Ailment)>,
    pub deletes_fail: bool,
    pub slow_deletes: Duration,
    pub hook_is_missing: bool,
    pub starts_per_cycle: Option<u64>,
    /// These stay on their way for as long as it is set.
    pub held_up: Option<fn(&Action) -> bool>,
}

impl Faults {
    pub fn of(&self, service: &Service) -> Option<Trouble> {
        self.services.get(service).copied()
    }
}

pub struct Fate {
    /// `None` if it never takes effect.
    pub lands_after: Option<Duration>,
    pub answered_after: Duration,
    /// What the caller gets in place of the true answer.
    pub error: Option<SiteError>,
}

impl World {
    pub fn trouble_for(&self, action: &Action) -> Option<Trouble> {
        if self.faults.services.is_empty() {
            return None;
        }
        let services = match action {
            Action::Evaluate(_) | Action::ReadTemplates => vec![],
            Action::LookUp(_) | Action::ReadSpace(_) => vec![Service::Data],
            Action::ReadDirectory => vec![Service::Directory],
            Action::ReadQueue(schedd)
            | Action::ReadArrivals(schedd, _)
            | Action::ReadJobs(schedd, _)
            | Action::Clear(schedd, _)
            | Action::CallSchedd(schedd, _) => {
                vec![Service::Schedd(schedd.clone())]
            }
            Action::FindJobs(schedds, _) | Action::ReadRuns(schedds) => {
                schedds.iter().cloned().map(Service::Schedd).collect()
            }
            Action::Call(_, Call::Create(launch)) => vec![Service::Cloud(launch.worker.offer.site.clone())],
            Action::ReadCatalog(site)
            | Action::ReadSite { site, .. }
            | Action::Call(_, Call::Delete(site, _) | Call::ReadConsole(site, _)) => {
                vec![Service::Cloud(site.clone())]
            }
            _ => vec![Service::Collector],
        };
        let (is_create, is_delete) =
            (matches!(action, Action::Call(_, Call::Create(_))), matches!(action, Action::Call(_, Call::Delete(..))));
        services.iter().find_map(|service| match self.faults.of(service)? {
            Trouble::Answers(403) if !is_create => None,
            Trouble::LosesReplies if action.is_reading() => None,
            Trouble::Blank if is_delete => Some(Trouble::Down),
            Trouble::Blank | Trouble::Partial => None,
            trouble => Some(trouble),
        })
    }

    pub fn fate(&mut self, trouble: Option<Trouble>, latency: Duration) -> Fate {
        let slowest = if let Some(Trouble::Slow(slowest)) = trouble { slowest } else { latency };
        let (there, back) = (self.some_of(slowest), self.some_of(slowest));
        let lost = || Some(SiteError::unknown("no answer"));
        let refused = |kind, text| (None, Some(SiteError::new(kind, text)));
        let (lands_after, error) = match trouble {
            None | Some(Trouble::Slow(_) | Trouble::Blank | Trouble::Partial) => (Some(there), None),
            Some(Trouble::Hanging) => {
                let delay = self.some_of(DEADLINE);
                let lands_after = self.random.bool().then_some(delay);
                return Fate { lands_after, answered_after: DEADLINE, error: lost() };
            }
            Some(Trouble::LosesReplies) => (Some(there), lost()),
            Some(Trouble::Answers(500..)) => (self.random.bool().then_some(there), lost()),
            Some(Trouble::Answers(429)) => refused(SiteErrorKind::SlowDown(minutes(2)), "429 Too Many Requests"),
            Some(Trouble::Answers(403)) => {
                refused(SiteErrorKind::OverQuota, "403 Forbidden Maximum number of ports exceeded")
            }
            Some(Trouble::Answers(_)) => refused(SiteErrorKind::Refused, "401 Unauthorized"),
            Some(Trouble::Down) => refused(SiteErrorKind::Refused, "Connection refused"),
        };
        Fate { lands_after, answered_after: there + back, error }
    }
}
