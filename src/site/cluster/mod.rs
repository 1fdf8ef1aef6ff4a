//! Sites that run jobs. None may let a task start twice: each reports one as recalled only when it no longer can start.

mod batch;
mod opal;
mod peer;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::{TryStreamExt, stream::BoxStream};

use super::Cloud;
use crate::{
    model::*,
    policy::{ClusterSite, Policy, Recipe},
};

pub type Chunks = BoxStream<'static, Result<Vec<u8>>>;

/// As whom a cluster is called.
#[derive(Clone)]
pub struct Caller {
    pub account: String,
    pub proxy: Option<Proxy>,
}

impl From<&str> for Caller {
    fn from(account: &str) -> Self {
        Self { account: account.into(), proxy: None }
    }
}

#[async_trait]
pub trait Cluster: Send + Sync {
    async fn visit(&self, who: &Caller, visit: &Visit) -> Result<Sighting>;

    /// `inputs` are empty unless the consignment is staging.
    async fn ship(&self, who: &Caller, consignment: &Consignment, inputs: &[Upload]) -> Result<Receipt, SiteError>;

    async fn fetch(&self, who: &Caller, fetch: &Fetch) -> Result<Chunks>;

    /// The id of the reservation that there is afterwards.
    async fn book(&self, _: &BookingCall) -> Result<Option<String>> {
        bail!("this kind of site has no reservations")
    }
}

pub fn open(name: &SiteName, site: &ClusterSite, policy: &Policy, broker: &BrokerName) -> Result<Box<dyn Cloud>> {
    Ok(match &site.service {
        None => Box::new(batch::BatchCluster::new(name, site, policy, broker)?),
        Some(service) if site.dialect == Dialect::Opal => Box::new(OnlyJobs(opal::Opal::new(service, site)?)),
        Some(service) => Box::new(OnlyJobs(peer::Peer::new(service, broker)?)),
    })
}

/// `None` if there are more than so many bytes.
pub async fn gather(mut chunks: Chunks, most: usize) -> Result<Option<Vec<u8>>> {
    let mut all = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        all.extend(chunk);
        if all.len() > most {
            return Ok(None);
        }
    }
    Ok(Some(all))
}

fn body_of(response: reqwest::Response) -> Chunks {
    Box::pin(futures_util::stream::try_unfold(response, async |mut it| {
        Ok(it.chunk().await?.map(|chunk| (chunk.into(), it)))
    }))
}

/// A site with no flavor, and so never a server.
struct OnlyJobs<C>(C);

#[async_trait]
impl<C: Cluster> Cloud for OnlyJobs<C> {
    async fn catalog(&self) -> Result<Catalog, SiteError> {
        Ok(Catalog::default())
    }

    async fn verify(&self, _: &Recipe) -> Result<(), SiteError> {
        Ok(())
    }

    async fn read(&self, _: &[ServerId], with_quota: bool) -> Result<SiteReading, SiteError> {
        Ok(SiteReading { quota: with_quota.then_some(Quota::NONE), ..SiteReading::default() })
    }

    async fn create(&self, _: &Worker, _: &Recipe, _: BootData) -> Result<Created, SiteError> {
        Err(SiteError::refused("this kind of site hosts no workers"))
    }

    async fn delete(&self, _: &ServerId) -> Result<(), SiteError> {
        Ok(())
    }

    async fn console(&self, _: &ServerId) -> Result<String, SiteError> {
        Ok(String::new())
    }

    fn as_cluster(&self) -> Option<&dyn Cluster> {
        Some(&self.0)
    }
}
