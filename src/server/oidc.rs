//! Bearer tokens of OIDC and WLCG issuers, checked against the keys that each publishes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::Jwk};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{Problem, auth::unauthorized};
use crate::{
    http::{self, is_private},
    model::{Principal, minutes, seconds},
    policy::Issuer,
};

/// Never a shared secret, for which a public key could be passed off.
const ALGORITHMS: [Algorithm; 6] =
    [Algorithm::RS256, Algorithm::RS384, Algorithm::RS512, Algorithm::PS256, Algorithm::ES256, Algorithm::ES384];
const REFRESH: Duration = minutes(60);
/// The WLCG profile has keys outlast an issuer's outage, by two days at the least.
const LONGEST_USE: Duration = minutes(48 * 60);
/// Anyone can send a token with an unknown key, and that must not flood the issuer.
const LEAST_PAUSE: Duration = seconds(10);

#[derive(Default)]
pub struct Keys(Mutex<BTreeMap<String, Arc<Mutex<Published>>>>);

#[derive(Default)]
struct Published {
    keys: Vec<Jwk>,
    read: Option<Instant>,
    tried: Option<Instant>,
}

impl Keys {
    pub async fn principal(&self, issuers: &BTreeMap<String, Issuer>, token: &str) -> Result<Principal, Problem> {
        let refuse = |error| unauthorized(format!("this token is not valid: {error}"));
        let unchecked = jsonwebtoken::dangerous::insecure_decode::<Value>(token).map_err(refuse)?;
        let found = issuers.iter().find(|(_, issuer)| unchecked.claims["iss"] == *issuer.url);
        let (name, issuer) = found.ok_or_else(|| unauthorized("this token's issuer is not one of api.issuer"))?;
        let algorithm = ALGORITHMS.into_iter().find(|&known| known == unchecked.header.alg);
        let mut validation =
            Validation::new(algorithm.ok_or_else(|| unauthorized("this token is not signed with RSA or ECDSA"))?);
        validation.set_issuer(&[&issuer.url]);
        validation.set_audience(&issuer.audiences);
        validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        validation.validate_nbf = true;

        let key = self.key(issuer, unchecked.header.kid.as_deref()).await?;
        let claims = jsonwebtoken::decode::<Value>(token, &DecodingKey::from_jwk(&key).map_err(refuse)?, &validation)
            .map_err(refuse)?
            .claims;
        let claim = &claims[&issuer.groups_claim];
        let values: Vec<_> = claim
            .as_array()
            .map_or(std::slice::from_ref(claim), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str)
            .collect();
        let subject = claims["sub"].as_str().unwrap_or_default().replace(char::is_control, "?");
        Ok(issuer.principal(format!("{subject} of {name}"), &values))
    }

    async fn key(&self, issuer: &Issuer, id: Option<&str>) -> Result<Jwk, Problem> {
        let published = self.0.lock().await.entry(issuer.url.clone()).or_default().clone();
        let mut published = published.lock().await;
        let find = |keys: &[Jwk]| {
            keys.iter().find(|key| key.common.key_id.as_deref() == id || (id.is_none() && keys.len() == 1)).cloned()
        };
        let is_older = |time: Option<Instant>, age| time.is_none_or(|time| time.elapsed() >= age);
        if (find(&published.keys).is_none() || is_older(published.read, REFRESH))
            && is_older(published.tried, LEAST_PAUSE)
        {
            match fetch(issuer).await {
                Ok(keys) => (published.keys, published.read) = (keys, Some(Instant::now())),
                Err(error) => {
                    tracing::warn!(issuer = issuer.url, error = format!("{error:#}"), "cannot read an issuer's keys")
                }
            }
            published.tried = Some(Instant::now());
        }
        if is_older(published.read, LONGEST_USE) {
            return Err(anyhow::anyhow!("the keys of {} cannot be read", issuer.url).into());
        }
        find(&published.keys).ok_or_else(|| unauthorized("this token's key is not one that its issuer publishes"))
    }
}

async fn fetch(issuer: &Issuer) -> anyhow::Result<Vec<Jwk>> {
    let client = http::builder(&issuer.url.parse()?, issuer.cacert.as_deref())?.timeout(seconds(10)).build()?;
    let get = async |url: &str| {
        ensure!(is_private(&url.parse()?), "{url} is not https");
        Ok(client.get(url).send().await?.error_for_status()?.json::<Value>().await?)
    };
    let about = get(&format!("{}/.well-known/openid-configuration", issuer.url.trim_end_matches('/'))).await?;
    ensure!(about["issuer"] == *issuer.url, "it calls itself {}", about["issuer"]);
    let set = get(about["jwks_uri"].as_str().context("it names no jwks_uri")?).await?;
    // A kind of key that we cannot use must not spoil the others.
    Ok(set["keys"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|key| serde_json::from_value(key.clone()).ok())
        .collect())
}
