//! Links that sign an account of the broker's host in to the web page.

use axum::{
    Extension, Json,
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode, header},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{App, Problem, listen::Peer, tokens};
use crate::model::*;

const LIFE: std::time::Duration = minutes(12 * 60);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignIn {
    /// Its fragment, which no browser sends, is a token.
    pub link: String,
    pub expires: Timestamp,
}

/// No token that an admin makes has a colon in its name.
fn token_name(who: &Principal) -> String {
    format!("web:{}", who.name)
}

/// Get a link to the web page with your own roles, which replaces your last one (on the socket only)
#[utoipa::path(post, path = "/sign-in", responses((status = CREATED, body = SignIn)))]
pub async fn sign_in(
    State(server): App,
    Extension(who): Extension<Principal>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<SignIn>), Problem> {
    // Otherwise a token could outlive itself.
    let (Peer::Local(account @ Some(_)), None) = (peer, headers.get(header::AUTHORIZATION)) else {
        let how = "only an account of the broker's host gets a link; paste your token into the page instead";
        return Err(Problem::new(StatusCode::FORBIDDEN, how));
    };
    server.require_leader()?;
    server.store()?;
    let (name, secret, created) = (token_name(&who), tokens::new_secret()?, server.clock.now());
    let (by, expires) = (who.name.clone(), created + LIFE);
    let token = Token { name: name.clone(), role: Role::Viewer, groups: [].into(), account, by, created, expires };
    let writes = vec![Write::Revoke(name), Write::Token(token, tokens::hash(&secret))];
    server.record("token", &who.name, "got a link to the web page".into(), writes).await?;
    let page = server.executor().policy.api.url.clone().unwrap_or_else(|| server.own_url.clone());
    Ok((StatusCode::CREATED, Json(SignIn { link: format!("{}/#token={secret}", page.trim_end_matches('/')), expires })))
}

/// Stop your link to the web page from working
#[utoipa::path(delete, path = "/sign-in", responses((status = NO_CONTENT)))]
pub async fn sign_out(State(server): App, Extension(who): Extension<Principal>) -> Result<StatusCode, Problem> {
    let name = token_name(&who);
    if server.store()?.tokens().await?.iter().any(|token| token.name == name) {
        server.require_leader()?;
        server.record("token", &who.name, "signed out of the web page".into(), vec![Write::Revoke(name)]).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
