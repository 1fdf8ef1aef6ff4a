//! The broker's own tokens. Only their hashes are stored.

use std::collections::BTreeSet;

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{App, Page, Problem, auth::require, page::Paging};
use crate::model::*;

pub const PREFIX: &str = "updraft_";

pub fn hash(secret: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(secret))
}

pub fn new_secret() -> anyhow::Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    Ok(format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(random)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenOrder {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$")]
    name: String,
    role: Role,
    /// For a member or a manager.
    #[serde(default)]
    groups: BTreeSet<GroupName>,
    #[schema(example = "90d")]
    duration: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub token: Token,
    /// It is shown only now.
    pub secret: String,
}

/// Who you are, and your roles
#[utoipa::path(get, path = "/whoami", responses((status = OK, body = Principal)))]
pub async fn whoami(Extension(who): Extension<Principal>) -> Json<Principal> {
    Json(who)
}

/// List tokens (admin)
#[utoipa::path(get, path = "/tokens", operation_id = "list_tokens", params(Paging), responses((status = OK, body = Page<Token>)))]
pub async fn list(
    State(server): App,
    Extension(who): Extension<Principal>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>, Problem> {
    require(&who, Role::Admin, None)?;
    Ok(Json(paging.of(server.store()?.tokens().await?, |token| token.name.clone())?))
}

/// Create a token (admin)
#[utoipa::path(post, path = "/tokens", operation_id = "create_token", responses((status = CREATED, body = NewToken)))]
pub async fn create(
    State(server): App,
    Extension(who): Extension<Principal>,
    Json(TokenOrder { name, role, groups, duration }): Json<TokenOrder>,
) -> Result<(StatusCode, Json<NewToken>), Problem> {
    require(&who, Role::Admin, None)?;
    if who.is_by_link {
        return Err(Problem::new(StatusCode::FORBIDDEN, "a link to the web page cannot make tokens"));
    }
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._@-".contains(c));
    if !is_plain || name.len() > 64 {
        return Err(Problem::invalid("a token's name is up to 64 of a-z, A-Z, 0-9, `.`, `_`, `@` and `-`"));
    }
    if let Some(group) = groups.iter().find(|group| !server.executor().policy.groups.contains_key(*group)) {
        return Err(Problem::invalid(format!("there is no group {group}")));
    }
    if groups.is_empty() == matches!(role, Role::Member | Role::Manager) {
        return Err(Problem::invalid("name groups for a member or a manager, and none for a viewer or an admin"));
    }
    let (now, secret) = (server.clock.now(), new_secret()?);
    let token = Token {
        name,
        role,
        groups,
        account: None,
        by: who.name.clone(),
        created: now,
        expires: now + parse_duration(&duration).map_err(Problem::invalid)?,
    };
    server.require_leader()?;
    let (store, hash) = (server.store()?, hash(&secret));
    if store.tokens().await?.iter().all(|other| other.name != token.name) {
        let text = format!("created the {} token {}", label(&role), token.name);
        server.record("token", &who.name, text, vec![Write::Token(token.clone(), hash.clone())]).await?;
    }
    if store.token(&hash).await?.is_none() {
        return Err(Problem::new(StatusCode::CONFLICT, format!("there is already a token {}", token.name)));
    }
    Ok((StatusCode::CREATED, Json(NewToken { token, secret })))
}

/// Revoke a token (admin)
#[utoipa::path(delete, path = "/tokens/{name}", responses((status = NO_CONTENT)))]
pub async fn revoke(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    require(&who, Role::Admin, None)?;
    server.require_leader()?;
    if server.store()?.tokens().await?.iter().all(|token| token.name != name) {
        return Err(Problem::not_found(format!("there is no token {name}")));
    }
    // The next token of this name may be somebody else's.
    let holder = Principal { name: Token::holder(&name), ..who.clone() };
    server.order(Order::Delegate(None), &holder).await?;
    server.record("token", &who.name, format!("revoked the token {name}"), vec![Write::Revoke(name)]).await?;
    Ok(StatusCode::NO_CONTENT)
}
