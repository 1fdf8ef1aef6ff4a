//! Carries out one action, and turns its result into an event. It has nothing left to choose.

use std::sync::Arc;

use super::Counters;
use crate::{
    control::{Action, Call, Event, LONGEST_ACTION, Reading, Reply},
    data::Catalogs,
    model::{Created, Launch, SiteError, WorkerName},
    policy::{Policy, Recipe},
    pool::{Pool, directory},
    site::Clouds,
    store::Store,
};

pub struct Executor {
    pub policy: Arc<Policy>,
    pub pool: Pool,
    pub clouds: Clouds,
    pub catalogs: Catalogs,
    pub store: Store,
    pub counters: Counters,
}

fn reading<T>(result: anyhow::Result<T>) -> Reading<T> {
    result.map_err(|error| format!("{error:#}"))
}

impl Executor {
    pub async fn perform(self: Arc<Self>, action: Action) -> Event {
        let late = (!action.is_reading()).then(|| action.clone().failed(SiteError::unknown("no answer in time")));
        let Some(late) = late else { return self.attempt(action).await };
        // The deadline is looked at first, so a process that was frozen does not carry on with what it had begun.
        tokio::select! {
            biased;
            () = tokio::time::sleep(LONGEST_ACTION) => late,
            event = self.attempt(action) => event,
        }
    }

    async fn attempt(&self, action: Action) -> Event {
        let (pool, counters) = (&self.pool, &self.counters);
        match action {
            Action::ReadDaemons => Event::Daemons(reading(pool.daemons().await)),
            Action::ReadDirectory => Event::Directory(reading(directory::read(&self.policy).await)),
            Action::ReadNegotiator => Event::Negotiator(reading(pool.negotiator().await)),
            Action::ReadQueue(schedd) => Event::Queue(schedd.clone(), reading(pool.queue(&schedd).await)),
            Action::ReadArrivals(schedd, after) => {
                Event::Arrivals(schedd.clone(), reading(pool.arrivals(&schedd, after).await))
            }
            Action::ReadSlots => Event::Slots(reading(pool.slots().await)),
            Action::Evaluate(questions) => Event::Answers(reading(pool.evaluate(&questions).await)),
            Action::Learn(worker) => Event::Learnt(worker.clone(), reading(pool.learn(&worker).await)),
            // A dry run may have no database, and a leader learns from its writes that it has lost its own.
            Action::ReadTemplates => Event::Templates(Ok(self.store.templates().await.unwrap_or_default())),
            Action::FindJobs(schedds, workers) => Event::Occupied(reading(pool.occupied(&schedds, &workers).await)),
            Action::ReadRuns(schedds) => Event::Runs(reading(pool.runs(&schedds).await)),
            Action::ReadCatalog(site) => {
                Event::Catalog(site.clone(), counters.time_call(&site, "catalog", self.clouds[&site].catalog()).await)
            }
            Action::ReadSite { site, known, with_quota } => Event::Site(
                site.clone(),
                counters.time_call(&site, "list", self.clouds[&site].read(&known, with_quota)).await,
            ),
            Action::Call(worker, call) => Event::Called(worker.clone(), self.call(&worker, call).await),
            Action::ReadOccupants => Event::Occupants(reading(pool.occupants().await)),
            Action::ReadJobs(schedd, query) => Event::Jobs(schedd.clone(), reading(pool.jobs(&schedd, &query).await)),
            Action::CallSchedd(schedd, call) => {
                Event::ScheddCalled(schedd.clone(), reading(pool.call_schedd(&schedd, &call).await))
            }
            Action::Clear(schedd, jobs) => Event::Cleared(schedd.clone(), reading(pool.clear(&schedd, &jobs).await)),
            Action::LookUp(name) => Event::Dataset(name.clone(), reading(self.catalogs.look_up(&name).await)),
            Action::ReadSpace(site) => Event::Space(site.clone(), reading(self.catalogs.free_space(&site).await)),
            Action::Visit(visit) => Event::Visited(visit.login.clone(), reading(self.visit(&visit).await)),
            Action::Ship(it) => Event::Shipped(it.job.clone(), it.number, self.ship(&it).await),
            Action::Book(call) => {
                let found = async { self.cluster(&call.site)?.book(&call).await }.await;
                Event::Booked(call, reading(found))
            }
            Action::Close(slot, until) => {
                Event::Closed(slot.clone(), reading(pool.close_to_guests(&slot, until).await))
            }
            Action::Kill(slot) => Event::Killed(slot.clone(), reading(pool.kill(&slot).await)),
            Action::Reschedule => Event::Rescheduled(reading(pool.reschedule().await)),
            Action::RemoveAds(workers) => Event::AdsRemoved(reading(pool.remove_ads(&workers).await)),
        }
    }

    async fn call(&self, worker: &WorkerName, call: Call) -> Reply {
        match call {
            Call::Create(launch) => Reply::Created(self.create(&launch).await),
            Call::Fence { only_if_idle, lifts } => {
                Reply::Fenced(reading(self.pool.fence(worker, only_if_idle, lifts).await))
            }
            Call::Unfence(drain) => Reply::Unfenced(reading(self.pool.unfence(worker, drain).await)),
            Call::ReadConsole(site, server) => {
                Reply::Console(self.counters.time_call(&site, "console", self.clouds[&site].console(&server)).await)
            }
            Call::Delete(site, server) => {
                Reply::Deleted(self.counters.time_call(&site, "delete", self.clouds[&site].delete(&server)).await)
            }
        }
    }

    pub async fn create(&self, launch: &Launch) -> Result<Created, SiteError> {
        let offer = &launch.worker.offer;
        let recipe = Recipe::new(&self.policy, &self.pool.identity, &offer.site, &offer.group);
        let boot = reading(self.pool.boot_data(launch, &recipe).await).map_err(SiteError::refused)?;
        let create = self.clouds[&offer.site].create(&launch.worker, &recipe, boot);
        self.counters.time_call(&offer.site, "create", create).await
    }
}
