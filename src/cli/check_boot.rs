//! `updraft check --boot`: one worker runs one job, step by step, and is deleted again.
//!
//! The server has the broker's tag. A daemon counts it and leaves it alone for a while, and
//! removes it if this command is killed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::{Uid, User};

use super::check::Report;
use crate::{
    daemon::{Clock, Executor},
    model::*,
    policy::Recipe,
    pool::{self, ProbeJob},
    store::Session,
};

/// Several negotiation cycles at HTCondor's defaults.
const JOB_DEADLINE: Duration = minutes(5);
const DELETE_DEADLINE: Duration = minutes(5);

#[derive(clap::Args)]
pub struct Target {
    /// Boot only at this site
    #[arg(long, requires = "boot")]
    site: Option<String>,
    /// The flavor to boot [default: the smallest]
    #[arg(long, requires = "boot")]
    flavor: Option<String>,
    /// The group that the job is for [default: the user's first]
    #[arg(long, requires = "boot")]
    group: Option<String>,
    /// As root, who submits the job [default: a member of the group]
    #[arg(long, requires = "boot")]
    user: Option<String>,
}

struct Trial<'a> {
    executor: &'a Executor,
    worker: Worker,
    clock: Clock,
}

pub async fn run(executor: Executor, target: Target, report: &mut Report) -> Result<()> {
    let (policy, clock) = (&executor.policy, Clock::start());
    let (user, group) = submitter(&executor, &target).await?;
    let sites: Vec<_> =
        policy.sites.keys().filter(|site| target.site.as_ref().is_none_or(|only| ***site == **only)).collect();
    ensure!(!sites.is_empty(), "the configuration has no such site to boot at");
    let home = policy.groups[&group].home();
    let sites = Vec::from_iter(sites.into_iter().filter(|&site| policy.sites[site].hosts(home, &policy.groups[home])));
    ensure!(!sites.is_empty(), "group {group} may use no such site; name another with --group");
    let mut store = Session::open(&policy.database).await?;
    let mut stop = std::pin::pin!(super::stop_signal()?);

    for site in sites {
        let intent = intend(&executor, site, home, target.flavor.as_deref(), clock.now()).await;
        let Some(worker) = report
            .add(format_args!("site {site}: room for a worker"), intent, |worker| worker.offer.flavor.to_string())
        else {
            continue;
        };
        let job = ProbeJob::submit(&executor.pool, &worker, &group, user.clone()).await;
        // A host with no schedd can still boot a worker and learn from it.
        let job = report.add("submit a job", job, |job| format!("{} for {group}", job.id));
        let mut trial = Trial { executor: &executor, worker, clock };
        let is_stopped = tokio::select! {
            _ = trial.run(job.as_ref(), &mut store, report) => false,
            () = &mut stop => true,
        };
        if let Some(job) = job {
            job.remove().await;
        }
        report.pass(format_args!("delete {}", trial.worker.name), trial.clean_up().await);
        ensure!(!is_stopped, "interrupted");
    }
    Ok(())
}

/// HTCondor takes no job from root, so root acts as a member.
async fn submitter(executor: &Executor, target: &Target) -> Result<(Option<User>, GroupName)> {
    let (roster, is_root) = (pool::directory::roster(&executor.policy).await?, Uid::effective().is_root());
    let me = User::from_uid(Uid::effective())?.context("this user has no name")?.name;
    ensure!(is_root || target.user.as_ref().is_none_or(|user| *user == me), "only root may use --user");
    let names: Vec<_> = if is_root {
        target.user.as_ref().map_or(roster.users.keys().map(|user| &user.name).collect(), |user| vec![user])
    } else {
        vec![&me]
    };
    let found = names.into_iter().find_map(|name| {
        let domain = executor.pool.identity.uid_domain.to_lowercase();
        let group = roster.group_for(&Submitter {
            owner: name.clone(),
            domain,
            asked: target.group.clone(),
            ..Submitter::default()
        })?;
        Some((User::from_name(name).ok()?.filter(|user| !user.uid.is_root())?, group.clone()))
    });
    let (user, group) = found.context(
        "the job needs a submitter who is a member of the group and has an account here; as root, name one with --user",
    )?;
    Ok((is_root.then_some(user), group))
}

async fn intend(
    executor: &Executor,
    site: &SiteName,
    group: &GroupName,
    flavor: Option<&str>,
    now: Timestamp,
) -> Result<Worker> {
    let (policy, cloud) = (&executor.policy, &executor.clouds[site]);
    let catalog = cloud.catalog().await?;
    let named = catalog.flavors.iter().filter(|(name, _)| flavor.is_none_or(|only| ***name == *only));
    let (flavor, &size) = named.min_by_key(|(_, size)| (size.gpus, **size)).context("the site has no such flavor")?;

    let (mut at_site, mut of_group) = (Usage::of_worker(size), Usage::of_worker(size));
    for cloud in executor.clouds.values() {
        for mark in cloud.read(&[], false).await?.servers.into_iter().filter_map(|server| server.mark) {
            at_site += Usage::of_worker(mark.size).times((mark.offer.site == *site).into());
            of_group += Usage::of_worker(mark.size).times((mark.offer.group == *group).into());
        }
    }
    ensure!(at_site.fits_in(policy.sites[site].limit), "another worker would pass the site's limit");
    ensure!(of_group.fits_in(policy.groups[group].limit), "another worker would pass {group}'s limit");
    let recipe = Recipe::new(policy, &executor.pool.identity, site, group).id(&catalog);
    let offer = OfferKey { group: group.clone(), site: site.clone(), flavor: flavor.clone() };
    Ok(Worker::intend(Worker::CHECK_PREFIX, fastrand::u64(..), offer, size, recipe, now))
}

async fn wait_for<T>(deadline: Duration, mut look: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let looking = async {
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            tokio::time::sleep(seconds(2)).await;
        }
    };
    tokio::time::timeout(deadline, looking)
        .await
        .map_err(|_| anyhow!("it did not happen within {}", roughly(deadline)))?
}

impl Trial<'_> {
    async fn run(&mut self, job: Option<&ProbeJob<'_>>, store: &mut Session, report: &mut Report) -> Option<()> {
        let (executor, Worker { name, offer, recipe, size, .. }) = (self.executor, self.worker.clone());
        let created = executor.create(&Launch::for_check(self.worker.clone())).await;
        self.worker.server = Some(report.pass(format_args!("create {name}"), created.map_err(Into::into))?.server);

        let joined =
            match wait_for(executor.policy.sites[&offer.site].join_timeout, async || self.has_joined().await).await {
                Ok(()) => executor.pool.learn(&name).await,
                Err(error) => Err(anyhow!("{error:#}\n{}", self.console().await)),
            };
        let took = roughly(self.clock.now() - self.worker.created);
        let (usable, ad) = report.add("join the pool", joined, |(usable, _)| format!("after {took}, with {usable}"))?;
        report.pass(
            "remember what it advertises",
            store.add_template(offer, Template { recipe, size, usable, ad, learnt: self.clock.now() }).await,
        );

        let job = job?;
        let completed = async {
            executor.pool.reschedule().await?;
            wait_for(JOB_DEADLINE, async || Ok(job.has_completed()?.then_some(()))).await
        };
        report.pass(format_args!("run job {}", job.id), completed.await)?;
        let is_empty =
            async || Ok((executor.pool.fence(&name, true, None).await? == FenceOutcome::Empty).then_some(()));
        report.pass("drain it", wait_for(JOB_DEADLINE, is_empty).await)
    }

    async fn has_joined(&self) -> Result<Option<()>> {
        let slots = self.executor.pool.slots().await?;
        if slots.workers.get(&self.worker.name).is_some_and(|slot| slot.ready) {
            return Ok(Some(()));
        }
        match self.server().await? {
            Some(Server { state: ServerState::Failed, fault, .. }) => {
                bail!("{}: {}", Departure::Error, fault.unwrap_or_default())
            }
            Some(Server { state: ServerState::Off, .. }) => bail!("it {}", Departure::PoweredOff),
            Some(_) => Ok(None),
            None => bail!("{}", Departure::Vanished),
        }
    }

    /// Found by its mark, as a create may have had no answer.
    async fn server(&self) -> Result<Option<Server>> {
        let reading = self.executor.clouds[&self.worker.offer.site].read(self.worker.server.as_slice(), false).await?;
        let is_ours = |server: &Server| {
            Some(&server.id) == self.worker.server.as_ref()
                || server.mark.as_ref().is_some_and(|mark| mark.name == self.worker.name)
        };
        Ok(reading.servers.into_iter().find(is_ours))
    }

    async fn console(&self) -> String {
        let Some(server) = &self.worker.server else { return String::new() };
        self.executor.clouds[&self.worker.offer.site].console(server).await.unwrap_or_default()
    }

    /// No job but ours can start on the worker, so it needs no fence.
    async fn clean_up(&self) -> Result<()> {
        let is_gone = async || match self.server().await? {
            Some(server) => self.executor.clouds[&self.worker.offer.site]
                .delete(&server.id)
                .await
                .map(|()| None)
                .map_err(Into::into),
            None => Ok(Some(())),
        };
        wait_for(DELETE_DEADLINE, is_gone).await?;
        self.executor.pool.remove_ads(std::slice::from_ref(&self.worker.name)).await
    }
}
