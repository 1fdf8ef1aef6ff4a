//! Looks up the flavors, images and networks that the configuration names, by name or by id.

use std::collections::BTreeMap;

use osauth::{
    ErrorKind,
    services::{GenericService, VersionSelector},
};
use reqwest::Method;

use super::{OpenStack, api::Request};
use crate::{model::*, policy::ServerSpec, site::redact::redact};

/// A flavor with no disk of its own gets the image's size, which only a worker can tell us.
const UNSTATED_DISK: MiB = MiB(100 << 10);

/// Ids by configured name.
#[derive(Default)]
pub struct Known {
    flavors: BTreeMap<FlavorName, String>,
    images: BTreeMap<String, String>,
    networks: BTreeMap<String, String>,
}

pub struct Ids {
    pub flavor: String,
    pub image: String,
    pub network: Option<String>,
}

fn explain(kind: &str, name: &str, error: &osauth::Error) -> SiteError {
    SiteError::refused(match error.kind() {
        ErrorKind::ResourceNotFound => format!("the cloud has no {kind} `{name}`"),
        ErrorKind::TooManyItems => format!("the cloud has more than one {kind} `{name}`; give its id"),
        _ => redact(&format!("cannot look up {kind} `{name}`: {error}")),
    })
}

/// One flavor or image that has gone must not stop the others.
fn tolerate<T>(
    kind: &str,
    name: &str,
    found: Result<T, osauth::Error>,
    catalog: &mut Catalog,
) -> Result<Option<T>, SiteError> {
    match found {
        Err(error) if matches!(error.kind(), ErrorKind::ResourceNotFound | ErrorKind::TooManyItems) => {
            catalog.problems.push(explain(kind, name, &error).message);
            Ok(None)
        }
        found => found.map(Some).map_err(|error| explain(kind, name, &error)),
    }
}

impl OpenStack {
    pub(super) async fn read_catalog(&self) -> Result<Catalog, SiteError> {
        let (mut catalog, mut known) = (Catalog::default(), Known::default());
        for (name, stated_gpus) in &self.site.flavors {
            let found = self
                .api
                .with_session(|session| async { openstack::Cloud::from(session).get_flavor(&**name).await })
                .await;
            let Some(flavor) = tolerate("flavor", name, found, &mut catalog)? else { continue };
            let specs =
                ["resources:VGPU", "resources:PGPU"].into_iter().filter_map(|spec| flavor.extra_specs().get(spec));
            let root_gib = self.site.server.volume_gib.unwrap_or(flavor.root_size());
            catalog.flavors.insert(
                name.clone(),
                Resources {
                    cpus: flavor.vcpu_count().into(),
                    memory: flavor.ram_size(),
                    disk: Some(root_gib.max(flavor.emphemeral_size()) << 10)
                        .filter(|&size| size > 0)
                        .unwrap_or(UNSTATED_DISK.0),
                    gpus: stated_gpus.unwrap_or_else(|| specs.filter_map(|count| count.parse::<u64>().ok()).sum()),
                },
            );
            known.flavors.insert(name.clone(), flavor.id().clone());
        }
        for name in &self.images {
            // One group's missing image must not stop the others. Its own creates will say what is wrong.
            match self.find_image(name).await {
                Err(error) if matches!(error.kind(), ErrorKind::ResourceNotFound | ErrorKind::TooManyItems) => {}
                found => {
                    drop(catalog.images.insert(name.clone(), found.map_err(|error| explain("image", name, &error))?))
                }
            }
        }
        known.images = catalog.images.clone();
        *self.known.lock().await = known;
        Ok(catalog)
    }

    async fn find_image(&self, name: &str) -> Result<String, osauth::Error> {
        self.api
            .with_session(|session| async { Ok(openstack::Cloud::from(session).get_image(name).await?.id().clone()) })
            .await
    }

    pub(super) async fn ids(&self, flavor: &FlavorName, spec: &ServerSpec) -> Result<Ids, SiteError> {
        let mut known = self.known.lock().await;
        let flavor = known
            .flavors
            .get(flavor)
            .cloned()
            .ok_or_else(|| SiteError::refused(format!("flavor {flavor} has not been read")))?;
        let image = match known.images.get(&spec.image) {
            Some(id) => id.clone(),
            None => self.find_image(&spec.image).await.map_err(|error| explain("image", &spec.image, &error))?,
        };
        if let Some(name) = spec.network.as_ref().filter(|name| !known.networks.contains_key(*name)) {
            let found = self
                .api
                .with_session(|session| async { openstack::Cloud::from(session).get_network(name).await })
                .await;
            known.networks.insert(name.clone(), found.map_err(|error| explain("network", name, &error))?.id().clone());
        }
        Ok(Ids { flavor, image, network: spec.network.as_ref().map(|name| known.networks[name].clone()) })
    }

    /// The names that only a create would otherwise try.
    pub(super) async fn verify_extras(&self, spec: &ServerSpec) -> Result<(), SiteError> {
        let missing = |kind, name| Err(SiteError::refused(format!("the cloud has no {kind} `{name}`")));
        if let Some(name) = &spec.key_pair {
            let response = self.api.send(&Request::nova(Method::GET, &["os-keypairs", name])).await?;
            if response.is_missing() {
                return missing("key pair", name);
            }
            response.success()?;
        }
        if let Some(name) = &spec.availability_zone {
            let zones = self.api.send(&Request::nova(Method::GET, &["os-availability-zone"])).await?.success()?.body;
            if !zones["availabilityZoneInfo"].as_array().into_iter().flatten().any(|zone| zone["zoneName"] == **name) {
                return missing("availability zone", name);
            }
        }
        for name in &spec.security_groups {
            let mut is_found = false;
            for key in ["name", "id"] {
                let (service, query) = (GenericService::new("network", VersionSelector::Any), [(key, name.as_str())]);
                let request = Request { service, query: &query, ..Request::nova(Method::GET, &["security-groups"]) };
                is_found |= !self.api.send(&request).await?.success()?.body["security_groups"][0].is_null();
            }
            if !is_found {
                return missing("security group", name);
            }
        }
        Ok(())
    }
}
