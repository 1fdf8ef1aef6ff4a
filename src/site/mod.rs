//! Where workers come from, and where jobs go. Each kind of site translates to and from our types and decides nothing.

mod cluster;
mod local;
mod openstack;
mod redact;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use async_trait::async_trait;
pub use cluster::{Caller, Chunks, Cluster, gather};
pub use openstack::survey;

use crate::{
    model::*,
    policy::{Identity, Policy, Recipe, SiteKind},
};

pub type Clouds = BTreeMap<SiteName, Box<dyn Cloud>>;

/// No error or text that a cloud returns holds a secret.
#[async_trait]
pub trait Cloud: Send + Sync {
    async fn catalog(&self) -> Result<Catalog, SiteError>;

    /// Tries every name that a server of this recipe needs, without creating anything.
    async fn verify(&self, recipe: &Recipe) -> Result<(), SiteError>;

    /// Lists our servers, and asks by id for each of `known` that the list lacks.
    async fn read(&self, known: &[ServerId], with_quota: bool) -> Result<SiteReading, SiteError>;

    /// Those of a few servers that it does not have.
    async fn missing(&self, servers: &[ServerId]) -> Result<Vec<ServerId>, SiteError> {
        Ok(self.read(servers, false).await?.gone)
    }

    /// Not safe to repeat.
    async fn create(&self, worker: &Worker, recipe: &Recipe, boot: BootData) -> Result<Created, SiteError>;

    /// Begins a delete. A server that is already gone is no error.
    async fn delete(&self, server: &ServerId) -> Result<(), SiteError>;

    /// The last lines of the server's console.
    async fn console(&self, server: &ServerId) -> Result<String, SiteError>;

    /// If it also runs jobs.
    fn as_cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}

/// Reads each site's credentials, and makes no call yet.
pub fn open(policy: &Arc<Policy>, identity: &Identity) -> anyhow::Result<Clouds> {
    let mut clouds = Clouds::new();
    for (name, site) in &policy.sites {
        let cloud: Box<dyn Cloud> = match &site.kind {
            SiteKind::OpenStack(site) => {
                let cloud = openstack::OpenStack::new(name, site, policy, &identity.broker);
                Box::new(cloud.map_err(|error| error.context(format!("site {name}")))?)
            }
            SiteKind::Cluster(site) => {
                cluster::open(name, site, policy, &identity.broker).with_context(|| format!("site {name}"))?
            }
            SiteKind::Local(site) => Box::new(local::Local::new(name, site, &identity.broker)),
        };
        clouds.insert(name.clone(), cloud);
    }
    Ok(clouds)
}
