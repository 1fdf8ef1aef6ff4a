//! `/requests`.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{App, Page, Problem, Server, auth::require, operations::Span, page::Paging};
use crate::{control::Broker, model::*};

/// Either `cpus`, or `flavor` and `count`, or `on`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRequest {
    #[schema(example = "juno")]
    group: GroupName,
    #[schema(example = 400)]
    cpus: Option<u64>,
    #[schema(example = "4GiB")]
    memory_per_cpu: Option<String>,
    flavor: Option<FlavorName>,
    count: Option<u64>,
    /// From when its first worker is ready.
    #[schema(example = "12h")]
    duration: String,
    /// Within its group.
    #[serde(default)]
    priority: i32,
    /// Requests that must first succeed, by having workers until their time runs out.
    #[serde(default)]
    after: Vec<FiledId>,
    /// Requests that must first end, in any way.
    #[serde(default)]
    after_any: Vec<FiledId>,
    /// Makes it a reservation. RFC 3339, with an offset.
    start: Option<String>,
    /// With `start`: the CPUs to reserve on each cluster, in its own scheduler.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, u32>)]
    on: BTreeMap<SiteName, u32>,
    /// With an `output` it is always `one_site`.
    #[serde(default)]
    spread: Spread,
    #[serde(default)]
    datasets: Vec<String>,
    #[serde(default)]
    locality: Locality,
    /// How much it will write, such as `500GiB`.
    output: Option<String>,
}

#[derive(Deserialize, IntoParams)]
pub struct Filter {
    group: Option<String>,
    /// Also those that have ended in the last week.
    ended: Option<bool>,
}

/// List requests
#[utoipa::path(get, path = "/requests", operation_id = "list_requests", params(Filter, Paging), responses((status = OK, body = Page<RequestStatus>)))]
pub async fn list(
    State(server): App,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<RequestStatus>>, Problem> {
    server.page_of_requests(&filter, &paging, |_| true, Broker::request).map(Json)
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let key = headers.get("idempotency-key").map(|key| key.to_str().ok().filter(|key| key.len() <= 200));
    key.map(|key| key.map(Into::into).ok_or(Problem::invalid("an Idempotency-Key is up to 200 ASCII characters")))
        .transpose()
}

/// File a request (manager)
#[utoipa::path(
    post, path = "/requests", operation_id = "file_request", responses((status = CREATED, body = RequestStatus)),
    params(("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key gets the same request")),
)]
pub async fn file(
    State(server): App,
    Extension(who): Extension<Principal>,
    headers: HeaderMap,
    Json(new): Json<NewRequest>,
) -> Result<(StatusCode, Json<RequestStatus>), Problem> {
    require(&who, Role::Manager, Some(&new.group))?;
    let parts = BTreeMap::from_iter(new.on.into_iter().map(|(site, cpus)| (site, u64::from(cpus))));
    let ask = match (new.cpus, new.memory_per_cpu, new.flavor, new.count) {
        (None, None, None, None) if !parts.is_empty() => Ask::Cpus { cpus: parts.values().sum(), memory_per_cpu: 0 },
        _ if !parts.is_empty() => return Err(Problem::invalid("`on` says all that is asked for")),
        (Some(cpus), memory, None, None) => Ask::Cpus {
            cpus,
            memory_per_cpu: memory.map_or(Ok(MiB(0)), |size| size.parse()).map_err(Problem::invalid)?.0,
        },
        (None, None, Some(flavor), count) => Ask::Workers { flavor, count: count.unwrap_or(1) },
        _ => {
            return Err(Problem::invalid("give either `cpus`, perhaps with `memory_per_cpu`, or `flavor` and `count`"));
        }
    };
    let key = idempotency_key(&headers)?;
    let seconds = parse_duration(&new.duration).map_err(Problem::invalid)?.as_secs();
    let after = [(new.after, true), (new.after_any, false)].into_iter();
    let after = after
        .flat_map(|(ids, needs_success)| ids.into_iter().map(move |id| Dependency { id, needs_success }))
        .collect();
    let start = new.start.map(|text| parse_time(&text, None, server.broker().last_pass())).transpose();
    let needs = Needs::parse(&new.datasets.join(","), None, new.output.as_deref()).map_err(Problem::invalid)?;
    let (start, role) = (start.map_err(Problem::invalid)?, who.role(Some(&new.group)));
    let spread = if needs.output > 0 { Spread::OneSite } else { new.spread };
    let needs = Needs { locality: new.locality, ..needs };
    let filing =
        Filing { group: new.group, ask, priority: new.priority, seconds, key, after, spread, start, parts, needs };
    let id = server.order(Order::File(Box::new(filing), role), &who).await?.remove(0);
    // The clusters' answers are waited for, as a reservation is either confirmed or refused.
    let (mut entries, is_settled) =
        (server.last_entry.subscribe(), |it: Filed| it.bookings.is_empty() || it.is_booked() || it.end.is_some());
    let settled = async {
        while server.broker().request(&id).is_ok_and(|status| !is_settled(status.request)) {
            entries.changed().await.ok();
        }
    };
    tokio::time::timeout(minutes(2), settled).await.ok();
    let status = server.broker().request(&id)?;
    match status.request.end.as_ref().and_then(|end| end.failure.as_ref()) {
        Some(why) => Err(Problem::new(StatusCode::CONFLICT, why)),
        None => Ok((StatusCode::CREATED, Json(status))),
    }
}

/// Show a request
#[utoipa::path(get, path = "/requests/{id}", operation_id = "show_request", responses((status = OK, body = RequestStatus)))]
pub async fn show(State(server): App, Path(id): Path<String>) -> Result<Json<RequestStatus>, Problem> {
    Ok(Json(server.broker().request(&id.into())?))
}

/// Cancel a request (manager)
#[utoipa::path(delete, path = "/requests/{id}", operation_id = "cancel_request", responses((status = OK, body = RequestStatus)))]
pub async fn cancel(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<RequestStatus>, Problem> {
    server.change_request(id.into(), &who, Order::Cancel).await
}

/// Add to a request's time (manager)
#[utoipa::path(post, path = "/requests/{id}/extend", operation_id = "extend_request", responses((status = OK, body = RequestStatus)))]
pub async fn extend(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
    Json(more): Json<Span>,
) -> Result<Json<RequestStatus>, Problem> {
    let (more, role) = (more.parse()?, who.role(None).max(Role::Manager));
    server.change_request(id.into(), &who, |id| Order::Extend(id, more, role)).await
}

impl Server {
    pub(super) fn page_of_requests<T>(
        &self,
        filter: &Filter,
        paging: &Paging,
        is_wanted: impl Fn(&Filed) -> bool,
        show: impl Fn(&Broker, &FiledId) -> Result<T, Refusal>,
    ) -> Result<Page<T>, Problem> {
        let place =
            |text: &str| text.split_once('_').and_then(|(time, id)| Some((Timestamp(time.parse().ok()?), id.into())));
        let after = paging
            .after
            .as_deref()
            .map(|text| place(text).ok_or(Problem::invalid("`after` is the last page's `next`")));
        let broker = self.broker();
        let wanted = broker.requests(after.transpose()?, filter.ended == Some(true)).filter(|request| {
            is_wanted(request) && filter.group.as_ref().is_none_or(|group| **group == *request.filing.group)
        });
        let Page { items, next } = paging.of_rest(wanted, |request| format!("{}_{}", request.filed.0, request.id))?;
        Ok(Page { items: items.into_iter().map(|request| show(&broker, &request.id)).collect::<Result<_, _>>()?, next })
    }

    async fn change_request(
        &self,
        id: FiledId,
        who: &Principal,
        order: impl FnOnce(FiledId) -> Order,
    ) -> Result<Json<RequestStatus>, Problem> {
        let group = self.broker().request(&id)?.request.filing.group;
        require(who, Role::Manager, Some(&group))?;
        self.order(order(id.clone()), who).await?;
        Ok(Json(self.broker().request(&id)?))
    }
}
