//! The daemon's HTTP interface. `/metrics`, `/healthz` and the web page's files are open and show no
//! user's name; all else needs a principal, and each handler says which role.

mod auth;
mod events;
mod jobs;
mod listen;
mod metrics;
mod oidc;
mod operations;
mod page;
mod problem;
mod proxies;
mod reports;
mod requests;
mod sign_in;
mod tokens;
mod web;

use std::{ops::Deref, sync::Arc};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header},
    middleware,
    response::IntoResponse,
    routing::get,
};
pub use listen::listen;
pub use page::Page;
pub use problem::Problem;
pub use proxies::Delegated;
use serde_json::json;
pub use sign_in::SignIn;
pub use tokens::NewToken;
use utoipa::openapi::{
    self, ContentBuilder, Ref, ResponseBuilder,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    daemon::View,
    jobfile::MOST_UPLOADED,
    model::{FiledId, Order, Principal, seconds},
    store::Store,
};

const LARGEST_BODY: usize = 64 << 10;
/// Uploads grow by a third in base64.
const LARGEST_JOBS: usize = (MOST_UPLOADED.0 << 20) as usize * 3 / 2;

pub struct Server {
    view: Arc<View>,
    limiter: auth::Limiter,
    keys: oidc::Keys,
    streams: Arc<tokio::sync::Semaphore>,
    own_url: String,
    past: web::Past,
}

type App = State<Arc<Server>>;

impl Deref for Server {
    type Target = Arc<View>;
    fn deref(&self) -> &Arc<View> {
        &self.view
    }
}

impl Server {
    fn store(&self) -> Result<Store, Problem> {
        self.view.store().ok_or_else(|| Problem::new(StatusCode::CONFLICT, "this is a dry run, which keeps no record"))
    }

    async fn order(&self, order: Order, who: &Principal) -> Result<Vec<FiledId>, Problem> {
        self.require_leader()?;
        let by = who.name.clone();
        Ok(self.change(move |broker, now| broker.obey(order, &by, now)).await??)
    }

    fn stream_turn(&self) -> Result<tokio::sync::OwnedSemaphorePermit, Problem> {
        let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many streams are open");
        self.streams.clone().try_acquire_owned().map_err(busy)
    }

    fn require_leader(&self) -> Result<(), Problem> {
        let leadership = self.leadership();
        let may_change = leadership.is_leader || self.is_dry_run;
        may_change.then_some(()).ok_or_else(|| {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("only the leader takes changes: {leadership}"))
        })
    }
}

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "updraft", description = "Times are milliseconds since 1970, and sizes MiB."),
    components(schemas(Problem))
)]
struct Document;

fn api() -> (Router<Arc<Server>>, openapi::OpenApi) {
    let routes = OpenApiRouter::new()
        .routes(routes!(reports::status))
        .routes(routes!(reports::plan))
        .routes(routes!(reports::sites))
        .routes(routes!(reports::why))
        .routes(routes!(reports::usage))
        .routes(routes!(requests::list, requests::file))
        .routes(routes!(requests::show, requests::cancel))
        .routes(routes!(requests::extend))
        .merge(
            OpenApiRouter::new().routes(routes!(jobs::list, jobs::submit)).layer(DefaultBodyLimit::max(LARGEST_JOBS)),
        )
        .routes(routes!(jobs::show, jobs::cancel))
        .routes(routes!(jobs::pause))
        .routes(routes!(jobs::resume))
        .routes(routes!(jobs::output))
        .routes(routes!(jobs::rerun))
        .routes(routes!(jobs::withdraw))
        .routes(routes!(proxies::give, proxies::remove))
        .routes(routes!(operations::workers))
        .routes(routes!(operations::worker, operations::delete))
        .routes(routes!(operations::drain))
        .routes(routes!(operations::keep))
        .routes(routes!(operations::pause))
        .routes(routes!(operations::resume))
        .routes(routes!(operations::reload))
        .routes(routes!(events::list))
        .routes(routes!(events::stream))
        .routes(routes!(sign_in::sign_in, sign_in::sign_out))
        .routes(routes!(tokens::whoami))
        .routes(routes!(tokens::list, tokens::create))
        .routes(routes!(tokens::revoke));
    let (router, mut document) =
        OpenApiRouter::with_openapi(<Document as utoipa::OpenApi>::openapi()).nest("/api/v1", routes).split_for_parts();

    let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let problem =
        ResponseBuilder::new().description("An RFC 9457 problem").content(problem::MEDIA_TYPE, content).build();
    for operation in
        document.paths.paths.values_mut().flat_map(|item| [&mut item.get, &mut item.post, &mut item.delete]).flatten()
    {
        operation.responses.responses.extend(["4XX", "503"].map(|code| (code.to_owned(), problem.clone().into())));
    }
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    document.security = Some(vec![SecurityRequirement::new("token", Vec::<String>::new())]);
    (router, document)
}

fn router(view: Arc<View>, own_url: String) -> Router {
    let limiter = auth::Limiter::new(view.executor().policy.api.requests_per_second);
    let streams = Arc::new(tokio::sync::Semaphore::new(events::MOST_STREAMS));
    let (keys, past) = Default::default();
    let (server, (api, document)) = (Arc::new(Server { view, limiter, keys, streams, own_url, past }), api());
    let open = web::files()
        .route("/healthz", get(health))
        .route("/leader", get(leader))
        .route("/metrics", get(metrics))
        .route("/api/v1/openapi.json", get(Json(document)))
        .layer(middleware::from_fn_with_state(server.clone(), auth::limit_by_peer));
    api.route("/web/view", get(web::view))
        .route_layer(middleware::from_fn_with_state(server.clone(), auth::authenticate))
        .merge(open)
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(middleware::map_response(problem::for_any_error))
        .layer(middleware::map_response(web::guard))
        .with_state(server)
}

/// Fails only when the loop has stalled. A restart would not mend a source that is down.
async fn health(State(server): App) -> impl IntoResponse {
    let stale: Vec<_> = server.sources().into_iter().filter(|source| !source.fresh).map(|source| source.name).collect();
    let (code, state) = match server.clock.now() - server.broker().last_pass() {
        age if age > seconds(30) => (StatusCode::SERVICE_UNAVAILABLE, "stalled"),
        _ if stale.is_empty() => (StatusCode::OK, "ok"),
        _ => (StatusCode::OK, "degraded"),
    };
    (code, Json(json!({ "status": state, "stale": stale })))
}

/// For a load balancer, which should send all to the one broker that takes changes.
async fn leader(State(server): App) -> impl IntoResponse {
    let is_leader = server.surely_leads();
    (if is_leader { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(json!({ "is_leader": is_leader })))
}

async fn metrics(State(server): App) -> Result<impl IntoResponse, Problem> {
    let text = metrics::render(&server.status(), server.surely_leads(), &server.counters.registry)
        .map_err(anyhow::Error::from)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
