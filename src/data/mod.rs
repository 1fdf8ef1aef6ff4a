//! Where datasets are, and how much storage is free. It translates and decides nothing.

mod gfarm;
mod rucio;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, anyhow};

use self::rucio::Client;
use crate::{
    model::{Dataset, DatasetName, SiteName},
    policy::{Gfarm, Home, Policy, Site, StoragePlace},
};

/// Of one dataset.
const MOST_FILES: usize = 1_000_000;

pub struct Catalogs {
    policy: Arc<Policy>,
    rucio: Option<Client>,
}

impl Catalogs {
    pub fn open(policy: &Arc<Policy>) -> Result<Self> {
        Ok(Self { policy: policy.clone(), rucio: policy.data.rucio.clone().map(Client::new).transpose()? })
    }

    fn rucio(&self) -> Result<&Client> {
        self.rucio.as_ref().context("there is no [data.rucio]")
    }

    fn gfarm(&self) -> Result<&Gfarm> {
        self.policy.data.gfarm.as_ref().context("there is no [data.gfarm]")
    }

    /// `None` while it has no file, or one without a replica.
    pub async fn look_up(&self, name: &DatasetName) -> Result<Option<Dataset>> {
        let (mut dataset, mut is_whole) = (Dataset::default(), true);
        let mut add = |stores_of: fn(&Site) -> &BTreeSet<String>, bytes, stores: &[&str]| {
            let is_near = |site: &Site| stores.iter().any(|&store| stores_of(site).contains(store));
            dataset.add_file(bytes, self.policy.sites.iter().filter(|(_, site)| is_near(site)).map(|(name, _)| name));
            is_whole &= !stores.is_empty();
        };
        match self.policy.data.home(name).map_err(|error| anyhow!(error))? {
            Home::Listed(dataset) => return Ok(Some(dataset.clone())),
            Home::Rucio => self.rucio()?.files(name, |bytes, rses| add(|site| &site.rses, bytes, rses)).await?,
            Home::Gfarm => {
                gfarm::files(self.gfarm()?, name, |bytes, hosts| add(|site| &site.gfarm_hosts, bytes, hosts)).await?
            }
        }
        Ok((is_whole && dataset.bytes > 0).then_some(dataset))
    }

    /// In MiB.
    pub async fn free_space(&self, site: &SiteName) -> Result<u64> {
        let storage = self.policy.sites[site].storage.as_ref().context("it has no storage")?;
        let bytes = match storage.place.clone() {
            StoragePlace::Rse(rse) => self.rucio()?.free_bytes(&rse).await?,
            StoragePlace::GfarmHosts(hosts) => gfarm::free_bytes(self.gfarm()?, &hosts).await?,
            StoragePlace::Path(path) => {
                let measure = move || nix::sys::statvfs::statvfs(&path).with_context(|| path.display().to_string());
                let found = tokio::task::spawn_blocking(measure).await??;
                found.blocks_available().saturating_mul(found.fragment_size())
            }
        };
        Ok(bytes >> 20)
    }

    /// Tries each configured catalog, and the names of the sites' stores in it.
    pub async fn verify(&self) -> Result<()> {
        let sites = || self.policy.sites.values();
        if let Some(rucio) = &self.rucio {
            rucio.verify(sites().flat_map(|site| &site.rses)).await?;
        }
        if let Some(gfarm) = &self.policy.data.gfarm {
            gfarm::verify(gfarm, sites().flat_map(|site| &site.gfarm_hosts)).await?;
        }
        Ok(())
    }
}
