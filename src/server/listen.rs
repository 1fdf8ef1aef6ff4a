//! The TCP address, with or without TLS, and the unix socket.

use std::{
    fs::{self, Permissions},
    net::{IpAddr, SocketAddr},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{extract::connect_info::Connected, serve::IncomingStream};
use axum_server::tls_rustls::RustlsConfig;
use tokio::net::UnixListener;

use crate::{daemon::View, policy::spare_socket};

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// Its uid, as the kernel tells it.
    Local(Option<u32>),
    Remote(IpAddr),
}

impl Peer {
    /// What its requests are counted under.
    pub fn key(self) -> String {
        match self {
            Self::Local(uid) => format!("uid {uid:?}"),
            Self::Remote(address) => address.to_string(),
        }
    }
}

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self::Local(stream.io().peer_cred().ok().map(|credentials| credentials.uid()))
    }
}

impl Connected<SocketAddr> for Peer {
    fn connect_info(address: SocketAddr) -> Self {
        Self::Remote(address.ip())
    }
}

/// It serves until the process ends.
pub async fn listen(view: Arc<View>) -> Result<()> {
    let api = view.executor().policy.api.clone();
    let tcp = std::net::TcpListener::bind(api.listen)
        .with_context(|| format!("cannot listen on {}; set `listen`", api.listen))?;
    let address = tcp.local_addr()?;
    let host = match address.ip().is_unspecified() {
        true => format!("{}:{}", nix::unistd::gethostname()?.to_string_lossy(), address.port()),
        false => address.to_string(),
    };
    let own_url = format!("{}://{host}", if api.tls.is_some() { "https" } else { "http" });
    let service = super::router(view.clone(), own_url).into_make_service_with_connect_info::<Peer>();
    let tls = match &api.tls {
        Some((cert, key)) => {
            Some(RustlsConfig::from_pem_file(cert, key).await.context("cannot use api.tls_cert and api.tls_key")?)
        }
        None => None,
    };

    // Only a live broker holds the database's lock, and with it the right to replace the socket.
    let own = (!view.is_dry_run)
        .then(|| {
            bind(&api.socket)
                .inspect_err(|error| tracing::warn!(%error, socket = %api.socket.display(), "using a spare socket"))
                .ok()
        })
        .flatten();
    let unix = own.map_or_else(|| UnixListener::bind(spare_socket(&api.socket)), Ok);
    tokio::spawn(
        axum::serve(unix.with_context(|| format!("cannot listen on {}", api.socket.display()))?, service.clone())
            .into_future(),
    );
    match tls.clone() {
        Some(tls) => tokio::spawn(axum_server::from_tcp_rustls(tcp, tls)?.serve(service)),
        None => tokio::spawn(axum_server::from_tcp(tcp)?.serve(service)),
    };
    tracing::info!(%address, tls = tls.is_some(), "listening");
    if let Some((tls, files)) = tls.zip(api.tls) {
        tokio::spawn(renew_at_each_reload(view, tls, files));
    }
    Ok(())
}

async fn renew_at_each_reload(view: Arc<View>, tls: RustlsConfig, (cert, key): (PathBuf, PathBuf)) {
    let mut reloads = view.reloads();
    while reloads.changed().await.is_ok() {
        if let Err(error) = tls.reload_from_pem_file(&cert, &key).await {
            tracing::error!(%error, "cannot use api.tls_cert and api.tls_key, so the old ones stay");
        }
    }
}

/// Anyone may connect, and gets only the rights of their uid.
fn bind(path: &Path) -> std::io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}
