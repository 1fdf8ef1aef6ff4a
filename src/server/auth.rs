//! Who is asking, how often, and whether they may.

use std::{ffi::CString, num::NonZeroU32};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::Response,
};
use governor::{DefaultKeyedRateLimiter, Quota};
use nix::unistd::{Group, Uid, User, getgrouplist};

use super::{App, Problem, Server, listen::Peer, tokens};
use crate::model::{GroupName, Principal, Role, Token, label};

/// A burst may use this many seconds' worth of requests at once.
const BURST: NonZeroU32 = NonZeroU32::new(10).expect("it is not zero");

pub struct Limiter(DefaultKeyedRateLimiter<String>);

impl Limiter {
    pub fn new(per_second: u64) -> Self {
        let rate = NonZeroU32::new(per_second.min(1_000_000) as u32).unwrap_or(NonZeroU32::MIN);
        Self(DefaultKeyedRateLimiter::keyed(Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST))))
    }

    fn count(&self, key: String) -> Result<(), Problem> {
        if fastrand::u8(..) == 0 {
            self.0.retain_recent();
        }
        self.0
            .check_key(&key)
            .map_err(|_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many requests; see api.requests_per_second"))
    }
}

pub fn unauthorized(why: impl ToString) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, why)
}

pub async fn limit_by_peer(
    State(server): App,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    server.limiter.count(format!("{} {}", request.uri().path(), peer.key()))?;
    Ok(next.run(request).await)
}

pub async fn authenticate(
    State(server): App,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let header =
        request.headers().get(header::AUTHORIZATION).map(|value| value.to_str().unwrap_or_default().to_owned());
    let principal = match (header, peer) {
        (Some(header), _) => server.bearer(&header).await,
        (None, Peer::Local(Some(uid))) => server.account(uid).await,
        (None, _) => Err(unauthorized("send a bearer token, or use the CLI on the broker's host")),
    };
    // Behind a proxy all share one address, so only failures count against that. Root's emergency stop counts against nothing.
    match &principal {
        Ok(principal) if principal.is_admin && matches!(peer, Peer::Local(_)) => {}
        Ok(principal) => server.limiter.count(format!("as {}", principal.name))?,
        Err(_) => server.limiter.count(peer.key())?,
    }
    request.extensions_mut().insert(principal?);
    Ok(next.run(request).await)
}

impl Server {
    async fn bearer(&self, header: &str) -> Result<Principal, Problem> {
        let token = header
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let (token, executor) =
            (token.ok_or_else(|| unauthorized("expected `Authorization: Bearer TOKEN`"))?, self.executor());
        if !token.starts_with(tokens::PREFIX) {
            return self.keys.principal(&executor.policy.api.issuers, token).await;
        }
        let found = executor.store.token(&tokens::hash(token)).await?.filter(|token| token.expires > self.clock.now());
        match found.ok_or_else(|| unauthorized("this token is not known, or has expired"))? {
            // The uid may have passed to somebody else.
            Token { account: Some(uid), by, .. } => Some(Principal { is_by_link: true, ..self.account(uid).await? })
                .filter(|who| who.name == by)
                .ok_or_else(|| unauthorized("this token's account is gone")),
            token => Ok(token.into()),
        }
    }

    /// Root and the daemon's own account could read its credentials, so they are admins.
    async fn account(&self, uid: u32) -> Result<Principal, Problem> {
        let (uid, executor) = (Uid::from_raw(uid), self.executor());
        let look_up = move || {
            let user = User::from_uid(uid).ok().flatten();
            let gids = user.as_ref().and_then(|user| getgrouplist(&CString::new(&*user.name).ok()?, user.gid).ok());
            let groups = gids.into_iter().flatten().filter_map(|gid| Some(Group::from_gid(gid).ok()??.name)).collect();
            let name = user.map_or(format!("uid {uid}"), |user| user.name);
            executor.policy.principal(&name, &executor.pool.identity.uid_domain, &groups)
        };
        let principal = tokio::task::spawn_blocking(look_up).await.map_err(anyhow::Error::from)?;
        Ok(Principal { is_admin: principal.is_admin || uid.is_root() || uid == Uid::effective(), ..principal })
    }
}

pub fn require(who: &Principal, role: Role, group: Option<&GroupName>) -> Result<(), Problem> {
    let needed = match group.filter(|_| role != Role::Admin) {
        Some(group) => format!("a {} of {group}", label(&role)),
        None => "an admin".into(),
    };
    (who.role(group) >= role)
        .then_some(())
        .ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, format!("{} is not {needed}", who.name)))
}
