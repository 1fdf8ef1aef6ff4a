//! An OpenStack project as a site.

mod api;
mod catalog;
mod credentials;
mod servers;
pub mod survey;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::api::{Api, Request};
use super::{
    Cloud,
    redact::{CONSOLE_LINES, console_tail},
};
use crate::{
    model::*,
    policy::{OpenStackSite, Policy, Recipe, ServerSpec},
};

/// A busy Nova can take minutes to answer, and giving up sooner only loses the reply.
const CREATE_DEADLINE: Duration = minutes(5);
/// A console is not worth holding a delete up for.
const CONSOLE_DEADLINE: Duration = seconds(15);

/// A cell that is down answers 500 for each of its servers, so one reading asks no further.
const MOST_UNANSWERED: u32 = 10;

pub struct OpenStack {
    name: SiteName,
    site: OpenStackSite,
    sites: BTreeSet<SiteName>,
    images: BTreeSet<String>,
    tag: String,
    api: Api,
    known: Mutex<catalog::Known>,
    /// Servers that the cloud would keep for days after a plain delete.
    soft_deleted: Mutex<BTreeSet<ServerId>>,
}

struct Listed {
    server: Server,
    is_soft_deleted: bool,
}

impl OpenStack {
    pub fn new(name: &SiteName, site: &OpenStackSite, policy: &Policy, broker: &BrokerName) -> anyhow::Result<Self> {
        let group_images = policy.resource_groups().filter_map(|(_, group)| group.image.clone());
        Ok(Self {
            name: name.clone(),
            site: site.clone(),
            sites: policy.sites.keys().cloned().collect(),
            images: group_images.chain([site.server.image.clone()]).collect(),
            tag: servers::tag(broker),
            api: Api::new(credentials::load(
                site.cloud.as_deref(),
                site.clouds_file.as_deref(),
                site.cacert.as_deref(),
            )?),
            known: Mutex::default(),
            soft_deleted: Mutex::default(),
        })
    }

    /// Pages until one brings nothing new: Nova can cut a page short and leave out its next link.
    async fn list(&self) -> Result<BTreeMap<ServerId, Listed>, SiteError> {
        let (mut servers, mut marker) = (BTreeMap::new(), None::<ServerId>);
        loop {
            let query: Vec<_> =
                [("tags", &*self.tag)].into_iter().chain(marker.as_deref().map(|id| ("marker", id))).collect();
            let request = Request { query: &query, ..Request::nova(Method::GET, &["servers", "detail"]) };
            let Value::Array(page) =
                self.api.send(&request).await?.success()?.body.get_mut("servers").map(Value::take).unwrap_or_default()
            else {
                return Err(SiteError::unknown("Nova's reply holds no list of servers"));
            };
            let before = servers.len();
            for server in page {
                marker = server["id"].as_str().map(Into::into);
                servers.extend(self.listed(&server));
            }
            if servers.len() == before {
                return Ok(servers);
            }
        }
    }

    fn listed(&self, json: &Value) -> Option<(ServerId, Listed)> {
        let server = servers::server(json, &self.tag, &self.name, &self.sites)?;
        Some((server.id.clone(), Listed { server, is_soft_deleted: json["status"] == "SOFT_DELETED" }))
    }
}

async fn quota(api: &Api) -> Result<Quota, SiteError> {
    let limits = api.send(&Request::nova(Method::GET, &["limits"])).await?.success()?;
    servers::quota(&limits.body).ok_or_else(|| SiteError::unknown("Nova's reply holds no limits"))
}

fn spec(recipe: &Recipe) -> Result<&ServerSpec, SiteError> {
    recipe.server.as_ref().ok_or_else(|| SiteError::refused("the recipe is not for a cloud"))
}

#[async_trait]
impl Cloud for OpenStack {
    async fn catalog(&self) -> Result<Catalog, SiteError> {
        self.read_catalog().await
    }

    async fn verify(&self, recipe: &Recipe) -> Result<(), SiteError> {
        for flavor in self.site.flavors.keys() {
            self.ids(flavor, spec(recipe)?).await?;
        }
        self.verify_extras(spec(recipe)?).await
    }

    async fn read(&self, known: &[ServerId], with_quota: bool) -> Result<SiteReading, SiteError> {
        let mut reading = SiteReading {
            quota: if with_quota { Some(quota(&self.api).await?) } else { None },
            ..SiteReading::default()
        };
        let mut listed = self.list().await?;
        // A cell that is down makes its servers vanish from a list, but not from their own URL.
        let mut unanswered = 0;
        for id in known.iter().filter(|id| !listed.contains_key(*id)).collect::<Vec<_>>() {
            let mut server = json!({ "id": id, "status": "UNKNOWN" });
            if unanswered < MOST_UNANSWERED {
                match self.api.send(&Request::nova(Method::GET, &["servers", id])).await? {
                    response if response.is_missing() => {
                        reading.gone.push(id.clone());
                        continue;
                    }
                    response if response.status.is_server_error() => unanswered += 1,
                    response => server = response.success()?.body["server"].clone(),
                }
            }
            listed.extend(self.listed(&server));
        }
        *self.soft_deleted.lock().await =
            listed.iter().filter(|(_, it)| it.is_soft_deleted).map(|(id, _)| id.clone()).collect();
        reading.servers = listed.into_values().map(|it| it.server).collect();
        Ok(reading)
    }

    async fn missing(&self, servers: &[ServerId]) -> Result<Vec<ServerId>, SiteError> {
        let mut missing = Vec::new();
        for id in servers {
            match self.api.send(&Request::nova(Method::GET, &["servers", id])).await? {
                response if response.is_missing() => missing.push(id.clone()),
                response => _ = response.success()?,
            }
        }
        Ok(missing)
    }

    async fn create(&self, worker: &Worker, recipe: &Recipe, boot: BootData) -> Result<Created, SiteError> {
        let BootData::Script(script) = boot else { return Err(SiteError::refused("a VM needs a boot script")) };
        let spec = spec(recipe)?;
        let body = servers::create_body(worker, spec, &self.ids(&worker.offer.flavor, spec).await?, &self.tag, &script);
        let mut request =
            Request { body: Some(&body), deadline: CREATE_DEADLINE, ..Request::nova(Method::POST, &["servers"]) };
        if spec.volume_type.is_some() {
            request.microversion = "2.67";
        }
        let response = self.api.send(&request).await?.success()?;
        let id = response.body["server"]["id"]
            .as_str()
            .ok_or_else(|| SiteError::unknown("Nova's reply holds no server id"))?;
        Ok(Created { server: id.into(), request_id: response.request_id })
    }

    async fn delete(&self, server: &ServerId) -> Result<(), SiteError> {
        let (path, force) = (["servers", server, "action"], json!({ "forceDelete": null }));
        let request = match self.soft_deleted.lock().await.contains(server) {
            true => Request { body: Some(&force), ..Request::nova(Method::POST, &path) },
            false => Request::nova(Method::DELETE, &path[..2]),
        };
        let response = self.api.send(&request).await?;
        if response.is_missing() { Ok(()) } else { response.success().map(drop) }
    }

    async fn console(&self, server: &ServerId) -> Result<String, SiteError> {
        let (path, body) =
            (["servers", server, "action"], json!({ "os-getConsoleOutput": { "length": CONSOLE_LINES } }));
        let request = Request { body: Some(&body), deadline: CONSOLE_DEADLINE, ..Request::nova(Method::POST, &path) };
        Ok(console_tail(self.api.send(&request).await?.success()?.body["output"].as_str().unwrap_or_default()))
    }
}
