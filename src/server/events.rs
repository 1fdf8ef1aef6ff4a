//! The record of what has happened, in pages or as it happens.

use axum::{
    Json,
    extract::{Query, State},
    http::HeaderMap,
    response::sse::{Event, KeepAlive, Sse},
};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{App, Page, Problem, page::Paging};
use crate::{
    model::{Entry, minutes},
    store::EventFilter,
};

pub const MOST_STREAMS: usize = 200;

#[derive(Deserialize, IntoParams)]
pub struct Filter {
    group: Option<String>,
    /// A worker, a request, or a job as `SCHEDD#ID`.
    subject: Option<String>,
}

fn number(text: Option<&str>) -> Result<Option<u64>, Problem> {
    text.map(|text| text.parse().map_err(|_| Problem::invalid("`after` is an event's number"))).transpose()
}

/// The events after a number, or with none the latest
#[utoipa::path(get, path = "/events", operation_id = "list_events", params(Filter, Paging), responses((status = OK, body = Page<Entry>)))]
pub async fn list(
    State(server): App,
    Query(Filter { group, subject }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Entry>>, Problem> {
    let (after, limit) = (number(paging.after.as_deref())?, paging.limit()?);
    let items = server.store()?.events(&EventFilter { group, subject }, after, limit).await?;
    let next =
        items.last().filter(|_| after.is_some() && items.len() as u64 == limit).map(|entry| entry.number.to_string());
    Ok(Json(Page { items, next }))
}

/// Events as they happen, or from `Last-Event-ID` on. It ends after ten minutes, so that a revoked token stops working
#[utoipa::path(
    get, path = "/events/stream", params(Filter, ("Last-Event-ID" = Option<u64>, Header)),
    responses((status = OK, content_type = "text/event-stream", body = String, description = "Each event's data is an Entry")),
)]
pub async fn stream(
    State(server): App,
    Query(Filter { group, subject }): Query<Filter>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, axum::Error>>>, Problem> {
    let permit = server.stream_turn()?;
    let news = server.last_entry.subscribe();
    let after =
        number(headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default()))?.unwrap_or(*news.borrow());
    let state = (server.store()?, EventFilter { group, subject }, news, after, permit);
    // Read from the store, so that a slow reader misses nothing and holds nothing up.
    let batches = stream::unfold(state, |(store, filter, mut news, after, permit)| async move {
        let latest = *news.wait_for(|&latest| latest > after).await.ok()?;
        let entries = store.events(&filter, Some(after), 1000).await.ok()?;
        let after = entries.last().map_or(latest, |entry| entry.number);
        Some((stream::iter(entries), (store, filter, news, after, permit)))
    });
    let events = batches.flatten().map(|entry| Event::default().id(entry.number.to_string()).json_data(entry));
    Ok(Sse::new(events.take_until(tokio::time::sleep(minutes(10)))).keep_alive(KeepAlive::default()))
}
