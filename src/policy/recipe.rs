//! Everything that goes into a group's workers at a site. Workers of another recipe are outdated.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{Group, IdleGrace, Policy, ServerSpec, Setup, SiteKind};
use crate::model::{BrokerName, Catalog, GroupName, RecipeId, SiteName, days, fingerprint, minutes};

/// Who this broker is, and where its workers join.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Identity {
    pub broker: BrokerName,
    pub collector: String,
    pub uid_domain: String,
}

impl Identity {
    /// The default name comes from the collector, so that brokers of different pools can share a
    /// cloud project without being told about each other.
    pub fn new(name: Option<BrokerName>, collector: String, uid_domain: String) -> Self {
        let derived = || format!("pool-{:08x}", fingerprint([collector.to_lowercase()]) >> 32).into();
        Self { broker: name.unwrap_or_else(derived), collector, uid_domain }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Recipe {
    pub identity: Identity,
    pub filesystem_domain: Option<String>,
    pub signing_key: Option<String>,
    pub ccb: bool,
    pub setup: Setup,
    /// `None` at a local site or a cluster.
    pub server: Option<ServerSpec>,
    /// Of a worker that is a batch job, which all its jobs run as.
    pub account: Option<String>,
    /// A worker that stays unclaimed for this long powers itself off.
    #[serde(skip)]
    pub abandon_after: Duration,
    /// The same, for one that a request may hold.
    #[serde(skip)]
    pub abandon_held_after: Duration,
    #[serde(skip)]
    pub token_lifetime: Duration,
}

impl Recipe {
    /// The site and the group must be the policy's.
    pub fn new(policy: &Policy, identity: &Identity, site: &SiteName, group: &GroupName) -> Self {
        let (site, name, group) = (&policy.sites[site], group, &policy.groups[group]);
        let mut setup = site.setup.clone().followed_by(&group.setup);
        // A group that may not use the site is no guest there either. A job's first allowed group is its home.
        let guests = policy.groups.values().filter(|guest| guest.runs_on.contains(name)).map(Group::home);
        let barred = BTreeSet::from_iter(guests.filter(|&home| home != name && !site.takes_guests_of(home)));
        setup.start.extend(barred.iter().map(|home| format!("split(TARGET.UpdraftAllowed, \",\")[0] =!= \"{home}\"")));
        let server = match &site.kind {
            SiteKind::OpenStack(cloud) => Some(ServerSpec {
                image: group.image.clone().unwrap_or_else(|| cloud.server.image.clone()),
                network: group.network.clone().or_else(|| cloud.server.network.clone()),
                ..cloud.server.clone()
            }),
            SiteKind::Local(_) | SiteKind::Cluster(_) => None,
        };
        let longest_idle = match group.idle_grace {
            _ if group.min_workers > 0 || !group.managers.is_empty() => group.max_lifetime,
            IdleGrace::Fixed(grace) => grace,
            IdleGrace::Auto => IdleGrace::LONGEST_AUTO,
        };
        Self {
            identity: identity.clone(),
            filesystem_domain: policy.pool.filesystem_domain.clone(),
            signing_key: policy.pool.signing_key.clone(),
            ccb: policy.pool.ccb,
            setup,
            server,
            account: site.cluster().and_then(|cluster| cluster.run_as.get(&**name).cloned()),
            abandon_after: site.join_timeout + longest_idle + minutes(60),
            abandon_held_after: site.join_timeout + group.max_lifetime + minutes(60),
            // The token must also outlast the last job, which retirement never cuts short.
            token_lifetime: site.join_timeout + group.max_lifetime + days(60),
        }
    }

    /// The image's id is part of it, so a new upload under the same name is a change.
    pub fn id(&self, catalog: &Catalog) -> RecipeId {
        let image_id = self.server.as_ref().and_then(|server| catalog.images.get(&server.image));
        let settings = serde_json::to_string(self).expect("a recipe is plain data");
        format!("{:016x}", fingerprint([&settings].into_iter().chain(image_id))).into()
    }
}

impl IdleGrace {
    pub const SHORTEST_AUTO: Duration = Duration::from_secs(10);
    pub const LONGEST_AUTO: Duration = minutes(10);
}
