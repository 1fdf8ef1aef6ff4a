//! Stand-ins in front of the lab's real services: one that injects faults, and one that adds TLS.

use std::{
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_rustls::rustls::{
    ServerConfig,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{free_port, nova, succeed};

pub enum Fault {
    /// Nova never hears of the request.
    Answer(u16, &'static str),
    /// Nova acts, and the client gets a gateway's error.
    LoseReply,
    /// As a validation error does, it quotes the user-data.
    Echo(u16),
}

#[derive(Clone)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    pub body: serde_json::Value,
    pub token: Option<String>,
    pub at: std::time::Instant,
}

impl Seen {
    pub fn is_create(&self) -> bool {
        self.method == Method::POST && self.path.ends_with("/servers")
    }
}

pub struct Proxy {
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
    _runtime: Runtime,
}

pub fn listen() -> (Runtime, TcpListener, u16) {
    let (runtime, port) = (Runtime::new().unwrap(), free_port());
    let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
    (runtime, listener, port)
}

impl Proxy {
    pub fn before_nova(rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) -> Self {
        let (runtime, listener, port) = listen();
        let (rule, seen) = (Arc::new(Mutex::new(rule)), Arc::new(Mutex::new(Vec::new())));
        let (log, client) = (seen.clone(), reqwest::Client::builder().no_proxy().build().unwrap());
        let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let token = headers.get("x-auth-token").map(|token| token.to_str().unwrap().to_owned());
            let json = serde_json::from_slice(&body).unwrap_or_default();
            let request = Seen {
                method: method.clone(),
                path: uri.path().into(),
                body: json,
                token,
                at: std::time::Instant::now(),
            };
            let fault = rule.lock().unwrap()(&request);
            let echo = serde_json::json!({ "badRequest": { "message": format!("Invalid input. Value: {}.", request.body["server"]["user_data"]) } });
            log.lock().unwrap().push(request);
            if let Some(Fault::Echo(status)) = fault {
                return (StatusCode::from_u16(status).unwrap(), axum::Json(echo)).into_response();
            }
            if let Some(Fault::Answer(status, body)) = fault {
                return (StatusCode::from_u16(status).unwrap(), [("retry-after", "4")], body).into_response();
            }
            let url = format!("http://127.0.0.1:{}{uri}", nova::port(1));
            let reply: Response<_> =
                client.request(method, url).headers(headers).body(body).send().await.unwrap().into();
            if fault.is_some() { StatusCode::GATEWAY_TIMEOUT.into_response() } else { reply.into_response() }
        };
        runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle)).await });
        Self { port, seen, _runtime: runtime }
    }

    /// Serves Keystone over TLS, with a certificate from a new CA in `directory/ca.pem`.
    #[expect(deprecated, reason = "ring is the provider that the broker's HTTP client is built with")]
    pub fn tls_before_keystone(directory: &Path) -> Self {
        make_certificates(directory);
        let chain = vec![CertificateDer::from_pem_file(directory.join("lab.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(directory.join("lab.key")).unwrap();
        let tls = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(chain, key).unwrap();
        let (acceptor, (runtime, listener, port)) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), listen());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let handshake = acceptor.accept(client);
                tokio::spawn(async move {
                    let mut keystone = tokio::net::TcpStream::connect(("127.0.0.1", nova::port(0))).await?;
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut keystone).await
                });
            }
        });
        Self { port, seen: Arc::default(), _runtime: runtime }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// Writes a clouds.yaml whose `cloud-a` reaches Nova through this proxy.
    pub fn write_clouds(&self, path: &Path) {
        let mut entry = nova::cloud_entry("cloud-a");
        entry["compute_endpoint_override"] = format!("http://127.0.0.1:{}/v2.1/", self.port).into();
        std::fs::write(path, serde_json::json!({ "clouds": { "cloud-a": entry } }).to_string()).unwrap();
    }
}

/// Makes `ca.pem`, and `lab.pem` with `lab.key` for 127.0.0.1.
pub fn make_certificates(directory: &Path) {
    let openssl = |arguments: &str| {
        let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        succeed(Command::new("openssl").current_dir(directory).args(common.split(' ').chain(arguments.split(' '))), "")
    };
    openssl("-subj /CN=ca -keyout ca.key -out ca.pem");
    openssl(
        "-subj /CN=lab -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout lab.key -out lab.pem",
    );
}
