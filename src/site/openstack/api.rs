//! Signed-in calls, each with a deadline, and what their failures mean.

use std::{error::Error, time::Duration};

use osauth::{CloudConfig, ErrorKind, Session, services::GenericService, services::ServiceType};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::{sync::Mutex, time::timeout};

use crate::{model::*, site::redact::redact};

const DEADLINE: Duration = minutes(1);
const DEFAULT_PAUSE: Duration = seconds(30);
const LONGEST_PAUSE: Duration = minutes(60);

/// It has no `Debug`, as both fields would print the secret.
pub struct Api {
    credentials: CloudConfig,
    session: Mutex<Option<Session>>,
}

pub struct Request<'a> {
    pub service: GenericService,
    pub method: Method,
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<&'a Value>,
    /// Nova's. 2.52 is the first that tags a server as it is created.
    pub microversion: &'a str,
    pub deadline: Duration,
}

impl<'a> Request<'a> {
    pub fn nova(method: Method, path: &'a [&'a str]) -> Self {
        let service = GenericService::new("compute", osauth::services::VersionSelector::Major(2));
        Self { service, method, path, query: &[], body: None, microversion: "2.52", deadline: DEADLINE }
    }
}

pub struct Response {
    pub status: StatusCode,
    pub body: Value,
    pub request_id: Option<String>,
    retry_after: Option<Duration>,
}

impl Api {
    pub fn new(credentials: CloudConfig) -> Self {
        Self { credentials, session: Mutex::new(None) }
    }

    /// Runs something of the library's, and signs in anew if the token has been revoked.
    pub async fn with_session<T, F>(&self, work: impl Fn(Session) -> F) -> Result<T, osauth::Error>
    where
        F: Future<Output = Result<T, osauth::Error>>,
    {
        let attempt = async {
            match work(self.session().await?).await {
                Err(error) if error.kind() == ErrorKind::AuthenticationFailed => {
                    self.sign_out().await;
                    work(self.session().await?).await
                }
                result => result,
            }
        };
        timeout(DEADLINE, attempt)
            .await
            .unwrap_or_else(|_| Err(osauth::Error::new(ErrorKind::OperationTimedOut, "no answer in a minute")))
    }

    async fn session(&self) -> Result<Session, osauth::Error> {
        let mut session = self.session.lock().await;
        if let Some(session) = &*session {
            return Ok(session.clone());
        }
        let signed_in = self.credentials.clone().create_session().await.map_err(|error| {
            // Keystone answers 404 for a deleted credential, which must not pass for a missing object.
            let hint = if error.kind() == ErrorKind::ProtocolError {
                "; check auth_url, and cacert if the site has its own CA"
            } else {
                ""
            };
            osauth::Error::new(ErrorKind::OperationFailed, format!("cannot sign in: {error}{hint}"))
        })?;
        Ok(session.insert(signed_in).clone())
    }

    /// The library's own refresh does nothing while a token is unexpired.
    async fn sign_out(&self) {
        *self.session.lock().await = None;
    }

    /// Any status is a response. A 401 means that nothing was done, so even a create is sent again.
    pub async fn send(&self, request: &Request<'_>) -> Result<Response, SiteError> {
        let response = self.send_once(request).await?;
        if response.status != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.sign_out().await;
        self.send_once(request).await
    }

    /// The library finds the address and the token. The call itself is ours, as the library hides
    /// whether a request that failed was ever sent.
    async fn send_once(&self, request: &Request<'_>) -> Result<Response, SiteError> {
        let prepare = |session: Session| async move {
            let url = session.get_endpoint(request.service, request.path).await?;
            let client = session.client().inner();
            session.auth_type().authenticate(client, client.request(request.method.clone(), url)).await
        };
        let mut call =
            self.with_session(prepare).await.map_err(|error| SiteError::refused(redact(&error.to_string())))?;
        call = call.query(request.query).timeout(request.deadline);
        if request.service.catalog_type() == "compute" {
            call = call.header("OpenStack-API-Version", format!("compute {}", request.microversion));
        }
        if let Some(body) = request.body {
            call = call.json(body);
        }
        let reply = call.send().await.map_err(transport)?;
        let header = |name| reply.headers().get(name)?.to_str().ok();
        let request_id = header("x-openstack-request-id").map(redact);
        let retry_after = header("retry-after").and_then(|text| text.parse().ok()).map(seconds);
        let status = reply.status();
        let body = serde_json::from_slice(&reply.bytes().await.map_err(transport)?).unwrap_or_default();
        Ok(Response { status, body, request_id, retry_after })
    }
}

fn transport(error: reqwest::Error) -> SiteError {
    let causes = std::iter::successors(Some::<&dyn Error>(&error), |&error| error.source());
    let message = redact(&causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
    if error.is_connect() { SiteError::refused(message) } else { SiteError::unknown(message) }
}

impl Response {
    pub fn is_missing(&self) -> bool {
        // A proxy with a wrong route says 404 too, but not in Nova's words.
        self.status == StatusCode::NOT_FOUND && self.body.get("itemNotFound").is_some()
    }

    pub fn success(self) -> Result<Self, SiteError> {
        if self.status.is_success() {
            return Ok(self);
        }
        // The one key of the body varies with the error.
        let said = self
            .body
            .as_object()
            .and_then(|body| body.values().find_map(|inner| inner["message"].as_str()))
            .unwrap_or_default();
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => {
                SiteErrorKind::SlowDown(self.retry_after.unwrap_or(DEFAULT_PAUSE).min(LONGEST_PAUSE))
            }
            StatusCode::FORBIDDEN if said.contains("exceeded") => SiteErrorKind::OverQuota,
            status if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => SiteErrorKind::Refused,
            _ => SiteErrorKind::Unknown,
        };
        let said: String = redact(said).chars().take(500).collect();
        Err(SiteError {
            kind,
            message: format!("{} {said}", self.status).trim().to_owned(),
            request_id: self.request_id,
        })
    }
}
