//! Speaks to the daemon: through its unix socket on this host, or with a token from elsewhere.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    http,
    model::{minutes, seconds},
    policy::{self, Policy},
    server::{Page, Problem},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the daemon")]
pub struct Options {
    /// The daemon on another host. The token comes from UPDRAFT_TOKEN or --token-file
    #[arg(long, global = true, env = "UPDRAFT_URL")]
    url: Option<Url>,
    #[arg(long, global = true, env = "BEARER_TOKEN_FILE", value_name = "FILE", help = "A file with a token")]
    token_file: Option<PathBuf>,
    /// CAs to trust for --url, beside the system's
    #[arg(long, global = true, env = "UPDRAFT_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The daemon's socket, if you cannot read its configuration
    #[arg(long, global = true, env = "UPDRAFT_SOCKET", value_name = "FILE")]
    socket: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon is not running at {0}; start it with `updraft serve`")]
pub struct NotRunning(String);

pub struct Client {
    http: reqwest::Client,
    base: Url,
    place: String,
    token: Option<String>,
    only_reads: bool,
    is_json: bool,
}

/// Names and values; one with no value is left out.
pub type Filters<'f> = &'f [(&'f str, Option<String>)];

impl Client {
    pub async fn new(options: Options, config: &Path, is_json: bool) -> Result<Self> {
        let base = options.url.clone().unwrap_or("http://localhost".parse()?);
        let cacert = options.cacert.as_deref().filter(|_| options.url.is_some());
        let http = http::builder(&base, cacert)?.connect_timeout(seconds(10)).read_timeout(minutes(5));
        if options.url.is_none() {
            let hint = "to reach the daemon without it, give --socket or --url";
            let stated = options.socket.map_or_else(
                || anyhow::Ok(policy::socket_in(&Policy::read(config).context(hint)?, &std::path::absolute(config)?)),
                Ok,
            )?;
            let (place, spare) = (stated.display().to_string(), policy::spare_socket(&stated));
            let directory = stated.parent().and_then(|directory| directory.metadata().ok());
            let socket = match tokio::net::UnixStream::connect(&stated).await {
                Ok(_) => stated,
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    Err(error).context(format!("cannot reach {place}"))?
                }
                Err(_) => spare.clone(),
            };
            // Anyone can take the spare socket's name, and must not be able to pass for having obeyed an order.
            let trusted = [Some(0), Some(nix::unistd::geteuid().as_raw()), directory.map(|directory| directory.uid())];
            let peer = tokio::net::UnixStream::connect(&socket).await.and_then(|stream| stream.peer_cred());
            let only_reads = socket == spare && peer.is_ok_and(|peer| !trusted.contains(&Some(peer.uid())));
            let http = http.tls_built_in_root_certs(false).unix_socket(socket).build()?;
            return Ok(Self { http, base, place, token: None, only_reads, is_json });
        }
        ensure!(http::is_private(&base), "{base} would send the token in the clear; use https");
        let token = match (std::env::var("UPDRAFT_TOKEN"), &options.token_file) {
            (Ok(token), _) => http::bare(&token).into(),
            (_, Some(file)) => http::secret_in(file).await?,
            _ => bail!("--url needs a token, in UPDRAFT_TOKEN or --token-file"),
        };
        Ok(Self { http: http.build()?, place: base.to_string(), base, token: Some(token), only_reads: false, is_json })
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let url = http::below(&self.base, &[&["api", "v1"], path].concat());
        self.token.iter().fold(self.http.request(method, url), RequestBuilder::bearer_auth)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let (http, request) = request.build_split();
        let request = request?;
        ensure!(!self.only_reads || request.method() == Method::GET, NotRunning(self.place.clone()));
        let response = http.execute(request).await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let kinds = [std::io::ErrorKind::ConnectionRefused, std::io::ErrorKind::NotFound];
            match causes
                .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
                .any(|cause| kinds.contains(&cause.kind()))
            {
                true => NotRunning(self.place.clone()).into(),
                false => anyhow::Error::from(error).context(format!("cannot reach the daemon at {}", self.place)),
            }
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        Err(response
            .json()
            .await
            .unwrap_or_else(|_| Problem::new(status, format!("{} answers {status}", self.place)))
            .into())
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)
            .await?
            .json()
            .await
            .with_context(|| format!("what answers at {} is not this version of updraft", self.place))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.json(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> Result<T> {
        self.json(self.request(Method::POST, path).json(&body)).await
    }

    /// With the same key, a retry makes nothing new.
    pub async fn post_once<T: DeserializeOwned>(&self, path: &[&str], key: Option<&str>, body: Value) -> Result<T> {
        let request = self.request(Method::POST, path).json(&body);
        self.json(key.into_iter().fold(request, |request, key| request.header("Idempotency-Key", key))).await
    }

    /// Every page.
    pub async fn list<T: DeserializeOwned>(&self, name: &str, filters: Filters<'_>) -> Result<Vec<T>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let request = self
                .request(Method::GET, &[name])
                .query(filters)
                .query(&[("after", after), ("limit", Some("1000".into()))]);
            let page: Page<T> = self.json(request).await?;
            all.extend(page.items);
            match page.next {
                Some(next) => after = Some(next),
                None => return Ok(all),
            }
        }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// Prints it as JSON, or else in words.
    pub fn show<T: Serialize>(&self, value: &T, in_words: impl FnOnce(&T) -> String) -> Result<()> {
        super::print(if self.is_json { serde_json::to_string_pretty(value)? } else { in_words(value) });
        Ok(())
    }
}
