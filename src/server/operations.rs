//! `/workers`, the pause, and reloading.

use std::time::Duration;

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{App, Page, Problem, Server, auth::require, page::Paging};
use crate::{daemon::Resolve, model::*, store::EventFilter};

type Who = Extension<Principal>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Span {
    #[schema(example = "2h")]
    duration: String,
}

impl Span {
    pub fn parse(&self) -> Result<Duration, Problem> {
        parse_duration(&self.duration).map_err(Problem::invalid)
    }
}

#[derive(Deserialize, IntoParams)]
pub struct Filter {
    group: Option<String>,
    site: Option<String>,
}

/// Whatever is left out stands for all.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseOrder {
    #[serde(default)]
    acts: Vec<Act>,
    site: Option<SiteName>,
    group: Option<GroupName>,
    /// For those who find the pause.
    #[schema(max_length = 200)]
    note: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReloadOrder {
    #[serde(default)]
    dry_run: bool,
    /// Go ahead also if that removes a group or a site that is in use.
    #[serde(default)]
    confirm: bool,
}

impl Server {
    pub(super) async fn worker_detail(
        &self,
        name: &WorkerName,
        who: &Principal,
    ) -> Result<Option<WorkerDetail>, Problem> {
        let live = self.broker().worker(name);
        let Ok(store) = self.store() else {
            return Ok(live.map(|status| WorkerDetail { status, gone: None, failure: None, events: vec![] }));
        };
        let (status, gone) = match live {
            Some(status) => (status, None),
            None => match store.gone_worker(name).await? {
                Some((worker, gone)) => (WorkerStatus { worker, jobs: None }, Some(gone)),
                None => return Ok(None),
            },
        };
        let events = store.events(&EventFilter { subject: Some(name.to_string()), group: None }, None, 100).await?;
        Ok(Some(WorkerDetail {
            status,
            gone,
            failure: store.failure(name).await?.map(|failure| as_seen_by(who, failure)),
            events,
        }))
    }

    async fn change_worker(
        &self,
        name: WorkerName,
        who: &Principal,
        role: Role,
        order: impl FnOnce(WorkerName) -> Order,
    ) -> Result<Json<WorkerStatus>, Problem> {
        let before =
            self.broker().worker(&name).ok_or_else(|| Problem::not_found(format!("there is no worker {name}")))?;
        require(who, role, Some(&before.worker.offer.group))?;
        self.order(order(name.clone()), who).await?;
        Ok(Json(self.broker().worker(&name).unwrap_or(before)))
    }

    async fn change_pauses(&self, order: Order, who: &Principal) -> Result<Json<Vec<Pause>>, Problem> {
        require(who, Role::Admin, None)?;
        self.order(order, who).await?;
        Ok(Json(self.status().pauses))
    }
}

/// A console shows what the group's own script printed.
pub fn as_seen_by(who: &Principal, failure: Failure) -> Failure {
    let may_see = who.role(Some(&failure.offer.group)) >= Role::Member;
    Failure { console: failure.console.filter(|_| may_see), ..failure }
}

/// List workers
#[utoipa::path(get, path = "/workers", params(Filter, Paging), responses((status = OK, body = Page<WorkerStatus>)))]
pub async fn workers(
    State(server): App,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<WorkerStatus>>, Problem> {
    let is = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
    let broker = server.broker();
    let wanted = broker
        .workers(paging.after.as_deref().unwrap_or_default())
        .filter(|it| is(&filter.group, &it.worker.offer.group) && is(&filter.site, &it.worker.offer.site));
    Ok(Json(paging.of_rest(wanted, |status| status.worker.name.to_string())?))
}

/// Show a worker, also for 90 days after it has gone
#[utoipa::path(get, path = "/workers/{name}", responses((status = OK, body = WorkerDetail)))]
pub async fn worker(
    State(server): App,
    Extension(who): Who,
    Path(name): Path<String>,
) -> Result<Json<WorkerDetail>, Problem> {
    let detail = server.worker_detail(&name.as_str().into(), &who).await?;
    detail.map(Json).ok_or_else(|| Problem::not_found(format!("there is no worker {name}")))
}

/// Let a worker's jobs finish, and then delete it (manager)
#[utoipa::path(post, path = "/workers/{name}/drain", responses((status = OK, body = WorkerStatus)))]
pub async fn drain(
    State(server): App,
    Extension(who): Who,
    Path(name): Path<String>,
) -> Result<Json<WorkerStatus>, Problem> {
    server.change_worker(name.into(), &who, Role::Manager, Order::Drain).await
}

/// Evict a worker's jobs softly, and delete it (admin)
#[utoipa::path(delete, path = "/workers/{name}", operation_id = "delete_worker", responses((status = OK, body = WorkerStatus)))]
pub async fn delete(
    State(server): App,
    Extension(who): Who,
    Path(name): Path<String>,
) -> Result<Json<WorkerStatus>, Problem> {
    server.change_worker(name.into(), &who, Role::Admin, Order::Delete).await
}

/// Spare a worker for a while (admin)
#[utoipa::path(post, path = "/workers/{name}/keep", responses((status = OK, body = WorkerStatus)))]
pub async fn keep(
    State(server): App,
    Extension(who): Who,
    Path(name): Path<String>,
    Json(span): Json<Span>,
) -> Result<Json<WorkerStatus>, Problem> {
    let span = span.parse()?;
    server.change_worker(name.into(), &who, Role::Admin, |name| Order::Keep(name, span)).await
}

/// Stop boots, evictions or deletes (admin)
#[utoipa::path(post, path = "/pause", responses((status = OK, body = Vec<Pause>)))]
pub async fn pause(
    State(server): App,
    Extension(who): Who,
    Json(order): Json<PauseOrder>,
) -> Result<Json<Vec<Pause>>, Problem> {
    let PauseOrder { acts, site, group, note } = order;
    if note.as_ref().is_some_and(|note| note.chars().count() > 200 || note.contains(char::is_control)) {
        return Err(Problem::invalid("a note is one line of up to 200 characters"));
    }
    server.change_pauses(Order::Pause(PauseTarget { acts, site, group }, note), &who).await
}

/// Lift each pause within the target, and return those that are left (admin)
#[utoipa::path(post, path = "/resume", responses((status = OK, body = Vec<Pause>)))]
pub async fn resume(
    State(server): App,
    Extension(who): Who,
    Json(target): Json<PauseTarget>,
) -> Result<Json<Vec<Pause>>, Problem> {
    server.change_pauses(Order::Resume(target), &who).await
}

/// Read the configuration file again (admin)
#[utoipa::path(post, path = "/reload", responses((status = OK, body = Reloaded)))]
pub async fn reload(
    State(server): App,
    Extension(who): Who,
    Json(order): Json<ReloadOrder>,
) -> Result<Json<Reloaded>, Problem> {
    require(&who, Role::Admin, None)?;
    let resolve = match order {
        ReloadOrder { dry_run: true, .. } => Resolve::OnlyShow,
        ReloadOrder { confirm: true, .. } => Resolve::ApplyRemovals,
        _ => Resolve::Apply,
    };
    Ok(Json(server.view.clone().reload(resolve, &who.name).await?))
}
