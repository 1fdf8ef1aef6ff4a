//! What an OpenStack project has on offer, for a first configuration.

use std::path::Path;

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use openstack::{Cloud, image::ImageStatus};

pub use super::credentials::{cloud_names, find_file};
use super::{api::Api, credentials};
use crate::{model::Quota, site::redact::redact};

pub struct Survey {
    /// Each by its name, or by its id where the name is not unique.
    pub images: Vec<String>,
    /// Without the external ones, unless there is no other.
    pub networks: Vec<String>,
    pub flavors: Vec<Flavor>,
    pub quota: Quota,
}

pub struct Flavor {
    pub name: String,
    pub cpus: u64,
    pub memory: u64,
    pub has_disk: bool,
    /// They mark GPUs, pinned CPUs and other special cases.
    pub extra_specs: usize,
}

pub async fn read(cloud: &str, file: &Path) -> Result<Survey> {
    let api = Api::new(credentials::load(Some(cloud), Some(file), None)?);
    let lists = api.with_session(|session| async {
        let cloud = Cloud::from(session);
        let flavors: Vec<_> = cloud.find_flavors().detailed().into_stream().try_collect().await?;
        Ok((cloud.list_images().await?, cloud.list_networks().await?, flavors))
    });
    let (images, mut networks, flavors) = lists.await.map_err(|error| anyhow!(redact(&error.to_string())))?;
    if networks.iter().any(|network| network.external() != Some(true)) {
        networks.retain(|network| network.external() != Some(true));
    }
    let images = images.iter().filter(|image| image.status() == ImageStatus::Active);
    let flavors = flavors.iter().map(|flavor| Flavor {
        name: flavor.name().clone(),
        cpus: flavor.vcpu_count().into(),
        memory: flavor.ram_size(),
        has_disk: flavor.root_size() > 0,
        extra_specs: flavor.extra_specs().len(),
    });
    Ok(Survey {
        images: unique(images.map(|image| (image.name(), image.id())).collect()),
        networks: unique(
            networks.iter().map(|network| (network.name().as_ref().unwrap_or(network.id()), network.id())).collect(),
        ),
        flavors: flavors.collect(),
        quota: super::quota(&api).await?,
    })
}

fn unique(all: Vec<(&String, &String)>) -> Vec<String> {
    let is_unique = |name| all.iter().filter(|&&(other, _)| other == name).count() == 1;
    all.iter().map(|&(name, id)| if is_unique(name) { name } else { id }.clone()).collect()
}
