//! A stand-in for Keystone, Nova and Glance over HTTP, for sizes and faults that the lab cannot have.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::Query,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

const PAGE: usize = 1000;

#[derive(Default)]
pub struct State {
    pub servers: BTreeMap<String, Value>,
    /// Each call to Nova, as `METHOD PATH?QUERY`.
    pub calls: Vec<String>,
    pub sign_ins: usize,
    pub valid_tokens: BTreeSet<String>,
    pub token_life: Duration,
    /// This many requests for a page after the first fail.
    pub failing_pages: usize,
    pub last_create: Option<Value>,
    made: usize,
}

pub struct StandIn {
    base: String,
    state: Arc<Mutex<State>>,
}

/// Its `clouds.yaml` goes beside the configuration.
pub fn site(name: &str, flavors: &str) -> String {
    format!(
        "[site.{name}]\nkind = 'openstack'\ncloud = 'stand-in'\nclouds_file = 'clouds.yaml'\nimage = 'i'\nflavors = [{flavors}]\n"
    )
}

impl StandIn {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { token_life: Duration::from_secs(3600), ..State::default() }));
        let (shared, own) = (state.clone(), base.clone());
        let handle = move |method: Method,
                           uri: Uri,
                           Query(query): Query<BTreeMap<String, String>>,
                           headers: HeaderMap,
                           body: Bytes| async move {
            let token = headers.get("x-auth-token").and_then(|token| token.to_str().ok()).unwrap_or_default();
            shared.lock().unwrap().answer(
                &own,
                (&method, &uri, &query),
                token,
                serde_json::from_slice(&body).unwrap_or_default(),
            )
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        Self { base, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// With one entry, `stand-in`.
    pub fn clouds_yaml(&self) -> String {
        let auth = json!({ "auth_url": format!("{}/v3", self.base), "application_credential_id": "i", "application_credential_secret": "s" });
        json!({ "clouds": { "stand-in": { "auth": auth } } }).to_string()
    }
}

impl State {
    fn answer(
        &mut self,
        base: &str,
        (method, uri, query): (&Method, &Uri, &BTreeMap<String, String>),
        token: &str,
        body: Value,
    ) -> Response {
        let path: Vec<_> = uri.path().split('/').filter(|step| !step.is_empty()).collect();
        let version = |id, path| json!({ "id": id, "status": "CURRENT", "version": "2.100", "min_version": "2.1", "links": [{ "rel": "self", "href": format!("{base}/{path}/") }] });
        let missing =
            || (StatusCode::NOT_FOUND, Json(json!({ "itemNotFound": { "message": "not found" } }))).into_response();
        self.calls.extend((path.len() > 2 && path[0] == "compute").then(|| format!("{method} {uri}")));
        let reply = match (method.as_str(), &path[..]) {
            ("POST", ["v3", "auth", "tokens"]) => return self.sign_in(base),
            (_, ["compute", _]) => json!({ "version": version("v2.1", "compute/v2.1") }),
            (_, ["image"] | ["image", _]) => json!({ "versions": [version("v2.5", "image/v2")] }),
            _ if !self.valid_tokens.contains(token) => return StatusCode::UNAUTHORIZED.into_response(),
            (_, ["image", _, "images", id]) => {
                let time = "2027-01-01T00:00:00Z";
                json!({ "id": id, "name": id, "status": "active", "visibility": "public", "created_at": time, "updated_at": time })
            }
            (_, [_, _, "flavors", name]) => {
                let cpus: u64 = name.trim_start_matches('c').parse().unwrap();
                json!({ "flavor": { "id": name, "name": name, "vcpus": cpus, "ram": 2048 * cpus, "disk": 10, "swap": "", "rxtx_factor": 1.0, "extra_specs": {} } })
            }
            (_, [_, _, "limits"]) => {
                let limits = ["maxTotalInstances", "maxTotalCores", "maxTotalRAMSize"].map(|name| (name, -1));
                let used = ["totalInstancesUsed", "totalCoresUsed", "totalRAMUsed"].map(|name| (name, 0));
                json!({ "limits": { "absolute": BTreeMap::from_iter(limits.into_iter().chain(used)) } })
            }
            ("GET", [_, _, "servers", "detail"]) if query.contains_key("marker") && self.failing_pages > 0 => {
                self.failing_pages -= 1;
                return StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
            ("GET", [_, _, "servers", "detail"]) => {
                let after = query.get("marker").cloned().map_or(Bound::Unbounded, Bound::Excluded);
                json!({ "servers": Vec::from_iter(self.servers.range((after, Bound::Unbounded)).take(PAGE).map(|(_, server)| server)) })
            }
            ("GET", [_, _, "servers", id]) if self.servers.contains_key(*id) => json!({ "server": self.servers[*id] }),
            ("DELETE", [_, _, "servers", id]) if self.servers.remove(*id).is_some() => json!({}),
            ("POST", [_, _, "servers"]) => {
                self.last_create = Some(body["server"].clone());
                json!({ "server": { "id": self.add(&body["server"]) } })
            }
            _ => return missing(),
        };
        Json(reply).into_response()
    }

    fn sign_in(&mut self, base: &str) -> Response {
        self.sign_ins += 1;
        let token = format!("token-{}", self.sign_ins);
        self.valid_tokens.insert(token.clone());
        let service = |(kind, path)| json!({ "type": kind, "endpoints": [{ "interface": "public", "region": "r", "url": format!("{base}/{path}") }] });
        let expires = humantime::format_rfc3339_seconds(SystemTime::now() + self.token_life).to_string();
        let body = json!({ "token": { "expires_at": expires, "catalog": ([("compute", "compute/v2.1"), ("image", "image")].map(service)) } });
        (StatusCode::CREATED, [("x-subject-token", token)], Json(body)).into_response()
    }

    /// Makes a server from a create's body. It is as long as one of Nova's, at about 1.4 kB.
    pub fn add(&mut self, asked: &Value) -> String {
        self.made += 1;
        let id = format!("00000000-0000-4000-8000-{:012}", self.made);
        let others = BTreeMap::from_iter((0..25).map(|index| (format!("OS-EXT:other_{index}"), "0123456789abcdef")));
        let mut server = json!(others);
        ["name", "tags", "metadata"].into_iter().for_each(|key| server[key] = asked[key].clone());
        (server["id"], server["status"]) = (json!(id), json!("ACTIVE"));
        self.servers.insert(id.clone(), server);
        id
    }
}
