//! Rucio's REST API.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, Response, StatusCode, header::HeaderValue};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::MOST_FILES;
use crate::{
    http::{self, below},
    model::{counted, fingerprint, minutes},
    policy::{Rucio, RucioLogin},
};

const TOKEN: &str = "X-Rucio-Auth-Token";
const LONGEST_LINE: usize = 1 << 20;

pub struct Client {
    settings: Rucio,
    http: reqwest::Client,
    token: Mutex<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct File {
    scope: String,
    name: String,
    bytes: Option<u64>,
    #[serde(default)]
    states: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Use {
    source: String,
    free: Option<i64>,
}

async fn secret_in(file: &Path) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(http::secret_in(file).await?)?;
    value.set_sensitive(true);
    Ok(value)
}

async fn checked(response: Response) -> Result<Response> {
    let status = response.status();
    if !status.is_success() {
        let said = response.json::<Value>().await.unwrap_or_default();
        bail!("Rucio answers {status}: {:.200}", said["ExceptionMessage"].as_str().unwrap_or_default());
    }
    Ok(response)
}

/// Rucio streams one JSON value a line.
async fn each_line<T: DeserializeOwned>(mut response: Response, mut take: impl FnMut(T)) -> Result<()> {
    let (mut unread, mut count, mut has_ended) = (Vec::new(), 0, false);
    while !has_ended {
        let chunk = response.chunk().await?;
        has_ended = chunk.is_none();
        unread.extend(chunk.as_deref().unwrap_or(b"\n"));
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        for value in serde_json::Deserializer::from_slice(&unread[..whole]).into_iter() {
            take(value.context("Rucio's answer is not as expected")?);
            count += 1;
        }
        unread.drain(..whole);
        ensure!(unread.len() < LONGEST_LINE, "Rucio's answer has a line of over 1 MiB");
        ensure!(count <= MOST_FILES, "it has more than {}", counted(MOST_FILES, "file"));
    }
    Ok(())
}

impl Client {
    pub fn new(settings: Rucio) -> Result<Self> {
        let http = http::builder(&settings.url, settings.cacert.as_deref()).context("cannot use data.rucio.cacert")?;
        let http = http.timeout(minutes(2)).build()?;
        Ok(Self { settings, http, token: Mutex::default() })
    }

    async fn token(&self) -> Result<HeaderValue> {
        let (account, username, file) = match &self.settings.login {
            RucioLogin::Token(file) => return secret_in(file).await,
            RucioLogin::Password { account, username, file } => (account, username, file),
        };
        let mut known = self.token.lock().await;
        if let Some(token) = &*known {
            return Ok(token.clone());
        }
        let request = self.http.get(below(&self.settings.auth_url, &["auth", "userpass"]));
        let request = request.header("X-Rucio-Account", account).header("X-Rucio-Username", username);
        let response = checked(request.header("X-Rucio-Password", secret_in(file).await?).send().await?).await?;
        let token = known.insert(response.headers().get(TOKEN).context("Rucio has given no token")?.clone());
        token.set_sensitive(true);
        Ok(token.clone())
    }

    /// A token lasts an hour, so one that is refused is replaced once.
    async fn call(&self, path: &[&str], body: Option<Value>) -> Result<Response> {
        let send = async || {
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let request = self.http.request(method, below(&self.settings.url, path)).header(TOKEN, self.token().await?);
            anyhow::Ok(body.iter().fold(request, |request, body| request.json(body)).send().await?)
        };
        let mut response = send().await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            *self.token.lock().await = None;
            response = send().await?;
        }
        checked(response).await
    }

    /// Each file of a container, a dataset or a file, with the RSEs that have it. An unknown name has none.
    pub async fn files(&self, did: &str, mut add: impl FnMut(u64, &[&str])) -> Result<()> {
        let (scope, name) = did.split_once(':').context("it is not SCOPE:NAME")?;
        // Otherwise a file whose only replica is still being written is left out.
        let body = json!({ "dids": [{ "scope": scope, "name": name }], "all_states": true });
        let mut listed = BTreeSet::new();
        let take = |File { scope, name, bytes, states }| {
            listed.insert(fingerprint([scope, name]));
            let available = states.iter().filter(|(_, state)| *state == "AVAILABLE");
            add(bytes.unwrap_or(0), &Vec::from_iter(available.map(|(rse, _)| rse.as_str())));
        };
        each_line(self.call(&["replicas", "list"], Some(body)).await?, take).await?;
        if listed.is_empty() {
            return Ok(());
        }
        // That list leaves out a file that has no replica, or has one only at an RSE in downtime.
        let take = |File { scope, name, bytes, .. }| {
            if listed.insert(fingerprint([scope, name])) {
                add(bytes.unwrap_or(0), &[]);
            }
        };
        each_line(self.call(&["dids", scope, name, "files"], None).await?, take).await
    }

    pub async fn free_bytes(&self, rse: &str) -> Result<u64> {
        let mut free = None;
        let take = |it: Use| free = free.or(it.free.filter(|_| it.source == "storage"));
        each_line(self.call(&["rses", rse, "usage"], None).await?, take).await?;
        Ok(free.with_context(|| format!("RSE {rse} reports no free space under the source `storage`"))?.max(0) as u64)
    }

    pub async fn verify(&self, rses: impl Iterator<Item = &String>) -> Result<()> {
        self.token().await?;
        for rse in rses {
            self.call(&["rses", rse, "usage"], None).await?;
        }
        Ok(())
    }
}
