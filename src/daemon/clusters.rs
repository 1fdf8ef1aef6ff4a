//! Calls a cluster as the right caller, and gathers a shipment's inputs from the store and from other clusters.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::Executor;
use crate::{
    model::*,
    site::{Caller, Chunks, Cluster, gather},
};

/// What one job takes from others passes through the broker's memory.
const MOST_RELAYED: MiB = MiB(256);
static STAGING: Semaphore = Semaphore::const_new(3);

impl Executor {
    pub(super) fn cluster(&self, site: &SiteName) -> Result<&dyn Cluster> {
        self.clouds
            .get(site)
            .and_then(|cloud| cloud.as_cluster())
            .with_context(|| format!("there is no cluster {site}"))
    }

    async fn reach(&self, Login { site, account }: &Login) -> Result<(&dyn Cluster, Caller)> {
        let cluster = self.cluster(site)?;
        let needs_proxy = self.policy.cluster(site).is_some_and(|site| site.dialect.is_gatekeeper());
        let proxy = if needs_proxy { self.store.proxy(account).await? } else { None };
        Ok((cluster, Caller { account: account.clone(), proxy }))
    }

    pub(super) async fn visit(&self, visit: &Visit) -> Result<Sighting> {
        let (cluster, who) = self.reach(&visit.login).await?;
        cluster.visit(&who, visit).await
    }

    pub fn fetch_all(self: Arc<Self>, fetches: Vec<Fetch>) -> Chunks {
        let answers = stream::iter(fetches).then(move |fetch| {
            let executor = self.clone();
            async move { executor.fetch(&fetch).await }
        });
        answers.try_flatten().boxed()
    }

    async fn fetch(&self, fetch: &Fetch) -> Result<Chunks> {
        let (cluster, who) = self.reach(&fetch.login).await?;
        cluster.fetch(&who, fetch).await
    }

    pub(super) async fn ship(&self, it: &Consignment) -> Result<Receipt, SiteError> {
        let (cluster, who) = self.reach(&it.login).await.map_err(SiteError::refused)?;
        let Some(sources) = it.staging.as_ref().filter(|sources| sources.len() + it.description.uploads.len() > 0)
        else {
            return cluster.ship(&who, it, &[]).await;
        };
        let _turn = STAGING.acquire().await;
        let too_large = format!("its inputs from other jobs are over {MOST_RELAYED}; pass them through Gfarm");
        let inputs = self.inputs(it, sources).await.map_err(SiteError::refused)?;
        cluster.ship(&who, it, &inputs.ok_or(SiteError::new(SiteErrorKind::OverQuota, too_large))?).await
    }

    /// `None` if they are too large.
    async fn inputs(&self, it: &Consignment, sources: &[(String, Vec<Fetch>)]) -> Result<Option<Vec<Upload>>> {
        let (mut inputs, mut room) = (self.store.uploads(&it.job).await?, (MOST_RELAYED.0 << 20) as usize);
        ensure!(inputs.len() == it.description.uploads.len(), "its uploads are no longer stored");
        for (name, fetches) in sources {
            let mut archives = Vec::new();
            for fetch in fetches {
                let archive = async { gather(self.fetch(fetch).await?, room).await }.await;
                let Some(archive) = archive.with_context(|| format!("cannot fetch {name}'s outputs"))? else {
                    return Ok(None);
                };
                room -= archive.len();
                archives.extend(archive);
            }
            inputs.push(Upload {
                name: format!("{name}/"),
                content: BASE64_STANDARD.encode(archives),
                executable: false,
            });
        }
        Ok(Some(inputs))
    }
}
