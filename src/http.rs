//! What every HTTP client of ours does alike.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result};
use reqwest::{Certificate, ClientBuilder, Url, header::HeaderValue, redirect};

/// Whether secrets may be sent there.
pub fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    url.scheme() == "https"
        || (url.scheme() == "http" && (host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())))
}

/// No redirect is followed, and no proxy used for plain HTTP on this host. Either could carry a secret elsewhere.
pub fn builder(base: &Url, cacert: Option<&Path>) -> Result<ClientBuilder> {
    let client = ClientBuilder::new().redirect(redirect::Policy::none());
    let client = if base.scheme() == "http" && is_private(base) { client.no_proxy() } else { client };
    let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let certificates = Certificate::from_pem_bundle(&cacert.map(read).transpose()?.unwrap_or_default())?;
    Ok(certificates.into_iter().fold(client, ClientBuilder::add_root_certificate))
}

/// A token or a password, without what an editor may have saved around it.
pub fn bare(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

pub async fn secret_in(file: &Path) -> Result<String> {
    let text = tokio::fs::read_to_string(file).await.with_context(|| format!("cannot read {}", file.display()))?;
    let secret = bare(&text);
    HeaderValue::from_str(secret).with_context(|| format!("{} is not one line", file.display()))?;
    Ok(secret.into())
}

pub fn below(base: &Url, path: &[&str]) -> Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("it is http or https").pop_if_empty().extend(path);
    url
}

/// The request is known not to have reached the server.
pub fn is_unsent(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(reqwest::Error::is_connect)
}
