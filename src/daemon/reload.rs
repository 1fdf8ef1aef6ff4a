//! Reads the configuration again. Whatever goes wrong, the old policy stays.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};

use super::{Executor, View, view::locked};
use crate::{
    control::{Change, Effects},
    data::Catalogs,
    model::*,
    policy::Policy,
    pool::{Pool, directory},
    site,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Resolve {
    OnlyShow,
    /// Unless it removes a group or a site that is in use.
    Apply,
    ApplyRemovals,
}

impl View {
    pub async fn reload(self: Arc<Self>, resolve: Resolve, by: &str) -> Result<Reloaded, Refusal> {
        let _one_at_a_time = self.reloading.lock().await;
        let result = self.try_reload(resolve).await;
        if resolve != Resolve::OnlyShow {
            *locked(&self.reload_error) = result.as_ref().err().map(ToString::to_string);
            let text = result
                .as_ref()
                .map_or_else(|error| format!("a reload was refused: {error}"), |_| "reloaded the configuration".into());
            self.record("reload", by, text, Vec::new()).await.ok();
        }
        result
    }

    async fn try_reload(self: &Arc<Self>, resolve: Resolve) -> Result<Reloaded, Refusal> {
        let (executor, change, removed) =
            self.prepare().await.map_err(|error| Refusal::Invalid(format!("{error:#}")))?;
        if resolve == Resolve::Apply && !removed.is_empty() {
            let names = removed.join(", ");
            return Err(Refusal::Conflict(format!(
                "the file no longer has {names}, still in use; `updraft reload --yes` drains it"
            )));
        }
        let occupants = executor.pool.occupants().await.unwrap_or_default();
        let (before, after) = {
            let broker = self.broker();
            (broker.outlook().groups, broker.try_reload(change.clone(), occupants, self.clock.now())?)
        };
        let is_applied = resolve != Resolve::OnlyShow;
        if is_applied {
            let view = self.clone();
            // In the loop, so that no action of one policy meets the executor of the other.
            let (tell, result) = tokio::sync::oneshot::channel();
            let applied = self.change(move |broker, now| {
                let result = broker.reload(change, now).inspect(|()| {
                    view.counters.start_at_zero(&executor.policy);
                    view.executor.send_replace(Arc::new(executor));
                });
                (tell.send(result).ok(), Effects::default())
            });
            // A policy is not stored, so it also holds on a standby.
            applied.await.ok();
            result.await.unwrap_or(Ok(()))?;
        }
        Ok(Reloaded { is_applied, removed, before, after })
    }

    /// A site that is pointed at another project would report its servers as gone, and they would leak.
    async fn check_servers_stay_in_sight(&self, policy: &Policy, clouds: &site::Clouds) -> Result<()> {
        let old = self.executor();
        let gone = async |cloud: &dyn site::Cloud, known: &[ServerId]| {
            tokio::time::timeout(seconds(20), cloud.missing(known)).await.ok()?.ok()
        };
        for (name, (before, after)) in
            old.clouds.iter().filter_map(|(name, before)| Some((name, (before, clouds.get(name)?))))
        {
            let known = self.broker().witnesses(name);
            if known.is_empty() {
                continue;
            }
            let stays = match gone(&**after, &known).await {
                Some(lost) => {
                    lost.is_empty() || gone(&**before, &lost).await.is_some_and(|really| really.len() == lost.len())
                }
                None => policy.sites[name].kind.is_reached_like(&old.policy.sites[name].kind),
            };
            ensure!(
                stays,
                "site {name} would lose sight of its servers; give the other place a new name, and remove this site"
            );
        }
        Ok(())
    }

    async fn prepare(&self) -> Result<(Executor, Change, Vec<String>)> {
        let (old, mut policy) = (self.executor(), Policy::load(&self.config)?);
        let fixed = |policy: &Policy| {
            (
                policy.api.listen,
                policy.api.socket.clone(),
                policy.api.tls.clone(),
                policy.api.requests_per_second,
                policy.database.clone(),
            )
        };
        ensure!(
            fixed(&policy) == fixed(&old.policy),
            "listen, socket, database, the TLS files' names and the request rate change only at a restart"
        );
        let removed = self.broker().keep_busy_sites(&mut policy);
        let policy = Arc::new(policy);
        let pool = Pool::open(policy.clone()).await?;
        ensure!(
            pool.identity.broker == old.pool.identity.broker,
            "the broker's name changes only at a restart; set name = \"{}\"",
            old.pool.identity.broker
        );
        pool.take_over(&old.pool);
        let clouds = site::open(&policy, &pool.identity)?;
        self.check_servers_stay_in_sight(&policy, &clouds).await?;

        // A site that is down is read later, like any other time.
        let mut catalogs = BTreeMap::new();
        for (name, cloud) in &clouds {
            let catalog = tokio::time::timeout(seconds(20), cloud.catalog()).await.ok().and_then(Result::ok);
            catalogs.extend(catalog.map(|catalog| (name.clone(), catalog)));
        }
        let unix = directory::read(&policy).await.unwrap_or_default();
        let change = Change { policy: policy.clone(), identity: pool.identity.clone(), unix, catalogs };
        Ok((
            Executor {
                catalogs: Catalogs::open(&policy)?,
                policy,
                pool,
                clouds,
                store: old.store.clone(),
                counters: old.counters.clone(),
            },
            change,
            removed,
        ))
    }
}
