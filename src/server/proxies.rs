//! `/proxy`: the X.509 proxy with which one's jobs go to gatekeepers. No route gives it back.

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use x509_parser::pem::Pem;

use super::{App, Problem};
use crate::model::*;

/// RFC 3820's `proxyCertInfo`.
const PROXY_MARK: &str = "1.3.6.1.5.5.7.1.14";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProxy {
    /// The file that `grid-proxy-init` or `voms-proxy-init` writes.
    pem: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Delegated {
    pub expires: Timestamp,
}

/// Of the first certificate of the chain to expire.
fn expiry(pem: &str) -> Result<Timestamp, &'static str> {
    let blocks: Vec<_> =
        Pem::iter_from_buffer(pem.as_bytes()).collect::<Result<_, _>>().map_err(|_| "it is not PEM")?;
    let chain = blocks.iter().filter(|block| block.label == "CERTIFICATE").map(Pem::parse_x509);
    let chain: Vec<_> = chain.collect::<Result<_, _>>().map_err(|_| "a certificate in it cannot be read")?;
    let is_proxy =
        chain.first().is_some_and(|first| first.extensions().iter().any(|it| it.oid.to_id_string() == PROXY_MARK));
    let has_key = blocks.iter().any(|block| block.label.ends_with("PRIVATE KEY"));
    let first = chain.iter().map(|it| Timestamp(it.validity().not_after.timestamp().saturating_mul(1000))).min();
    first.filter(|_| is_proxy && has_key).ok_or("it is not a proxy with its key; make one with grid-proxy-init")
}

/// Give your X.509 proxy, in place of any earlier one (member of any group)
#[utoipa::path(post, path = "/proxy", operation_id = "give_proxy", responses((status = OK, body = Delegated)))]
pub async fn give(
    State(server): App,
    Extension(who): Extension<Principal>,
    Json(NewProxy { pem }): Json<NewProxy>,
) -> Result<Json<Delegated>, Problem> {
    if !who.is_admin && who.member_of.is_empty() && who.manages.is_empty() {
        return Err(Refusal::Forbidden(format!("{} is in no group", who.name)).into());
    }
    let pem = pem.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let expires = expiry(&pem).map_err(Problem::invalid)?;
    if expires <= server.clock.now() {
        return Err(Problem::invalid(format!("it expired at {expires}")));
    }
    server.order(Order::Delegate(Some(Proxy { pem, expires })), &who).await?;
    Ok(Json(Delegated { expires }))
}

/// Remove your X.509 proxy
#[utoipa::path(delete, path = "/proxy", operation_id = "remove_proxy", responses((status = NO_CONTENT)))]
pub async fn remove(State(server): App, Extension(who): Extension<Principal>) -> Result<StatusCode, Problem> {
    server.order(Order::Delegate(None), &who).await.map(|_| StatusCode::NO_CONTENT)
}
