//! The web page. The broker renders all that it shows, and the browser's script only fetches that and sends orders
//! to the API. It signs in with a bearer token and no cookie, so no other site can send a request in its name.

mod chart;
mod groups;
mod history;
mod jobs;
mod overview;
mod queues;
mod sites;
mod widgets;
mod workers;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Query, State},
    http::{HeaderValue, header},
    response::{Html, Response},
    routing::get,
};
pub use history::Past;
use maud::html;
use serde::Deserialize;

use self::history::Span;
use super::{App, Problem, Server};
use crate::model::*;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn files() -> Router<Arc<Server>> {
    let files = [
        ("/", "text/html; charset=utf-8", include_str!("files/index.html")),
        ("/web/app.js", "text/javascript; charset=utf-8", include_str!("files/app.js")),
        ("/web/patch.js", "text/javascript; charset=utf-8", include_str!("files/patch.js")),
        ("/web/style.css", "text/css; charset=utf-8", include_str!("files/style.css")),
        ("/web/icon.svg", "image/svg+xml", include_str!("files/icon.svg")),
    ];
    files.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
    })
}

pub async fn guard(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// The page's controls. Empty text stands for all.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choices {
    group: String,
    resource: Option<Dimension>,
    span: Span,
    site: String,
    state: String,
    name: String,
    /// Of workers, from 0.
    page: usize,
}

/// What each section is rendered from.
struct Screen<'s> {
    status: &'s Status,
    who: &'s Principal,
    choices: &'s Choices,
}

impl Screen<'_> {
    fn shows(&self, group: Option<&GroupName>) -> bool {
        self.choices.group.is_empty() || group.is_some_and(|group| **group == *self.choices.group)
    }

    fn may_manage(&self, group: &GroupName) -> bool {
        self.status.leadership.is_leader && self.who.role(Some(group)) >= Role::Manager
    }

    fn resource(&self) -> Dimension {
        self.choices.resource.unwrap_or(Dimension::Cpus)
    }
}

pub async fn view(
    State(server): App,
    Extension(who): Extension<Principal>,
    Query(choices): Query<Choices>,
) -> Result<Html<String>, Problem> {
    let status = server.status();
    let screen = Screen { status: &status, who: &who, choices: &choices };
    let history = server.history(choices.span, status.now).await;
    let (workers, requests, jobs) = {
        let broker = server.broker();
        (screen.workers(&broker), screen.requests(&broker), screen.jobs(&broker))
    };
    let page = html! {
        (screen.overview())
        (screen.groups(&history))
        (screen.queues())
        (requests)
        (jobs)
        (screen.sites())
        (workers)
        (screen.evictions())
    };
    Ok(Html(page.into_string()))
}
