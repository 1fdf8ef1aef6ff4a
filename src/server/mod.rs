//! The daemon's HTTP interface. It only reads, and shows no user's name and no secret.

mod metrics;

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use serde_json::json;

use crate::{daemon::View, model::seconds};

pub fn router(view: View) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/api/v1/status", get(|State(view): State<View>| async move { Json(view.status()) }))
        .with_state(view)
}

/// Fails only when the loop has stalled. A restart would not mend a source that is down.
async fn health(State(view): State<View>) -> impl IntoResponse {
    let status = view.status();
    let stale: Vec<_> = status.sources.iter().filter(|source| !source.fresh).map(|source| &source.name).collect();
    let (code, state) = match status.now - status.last_pass {
        age if age > seconds(30) => (StatusCode::SERVICE_UNAVAILABLE, "stalled"),
        _ if stale.is_empty() => (StatusCode::OK, "ok"),
        _ => (StatusCode::OK, "degraded"),
    };
    (code, Json(json!({ "status": state, "stale": stale })))
}

async fn metrics(State(view): State<View>) -> impl IntoResponse {
    match metrics::render(&view.status(), &view.counters.registry) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
