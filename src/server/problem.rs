//! Errors, as RFC 9457 has them.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    daemon::NotStored,
    model::{Reason, Refusal, Timestamp},
};

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// Why a request can never be met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Box<Reason>>,
    /// For a reservation that the calendar cannot keep, the first start that it could.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earliest: Option<Timestamp>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { title, status: status.as_u16(), detail: detail.to_string(), reason: None, earliest: None }
    }

    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match &refusal {
            Refusal::NotFound(_) => Self::not_found(refusal),
            Refusal::Invalid(_) => Self::invalid(refusal),
            Refusal::Conflict(_) => Self::new(StatusCode::CONFLICT, refusal),
            Refusal::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, refusal),
            &Refusal::NotThen { earliest, .. } => {
                Self { earliest: Some(earliest), ..Self::new(StatusCode::CONFLICT, refusal) }
            }
            Refusal::Never(reason) => Self { reason: Some(Box::new(reason.clone())), ..Self::invalid(&refusal) },
        }
    }
}

/// The database or a schedd has failed.
impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

impl From<NotStored> for Problem {
    fn from(error: NotStored) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        response.headers_mut().extend(match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response
    }
}

/// The router and the extractors refuse in plain text, or with no body.
pub async fn for_any_error(response: Response) -> Response {
    if !response.status().is_client_error()
        || response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE)
    {
        return response;
    }
    let (parts, body) = response.into_parts();
    let said = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let detail = if said.is_empty() { parts.status.to_string() } else { String::from_utf8_lossy(&said).into_owned() };
    let mut problem = Problem::new(parts.status, detail).into_response();
    problem.headers_mut().extend(parts.headers.get(header::ALLOW).map(|methods| (header::ALLOW, methods.clone())));
    problem
}
