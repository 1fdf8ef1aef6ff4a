//! `/jobs`.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    App, Page, Problem, Server,
    auth::require,
    page::Paging,
    requests::{Filter, idempotency_key},
};
use crate::{
    jobfile::{MOST_UPLOADED, NewJob},
    model::*,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJobs {
    /// All are taken, or none. They may name each other in `after`, `after_any` and `inputs_from`.
    jobs: Vec<NewJob>,
}

#[derive(Deserialize, IntoParams)]
pub struct Keyed {
    /// Only the first job that you submitted with this idempotency key.
    key: Option<String>,
}

/// List jobs
#[utoipa::path(get, path = "/jobs", operation_id = "list_jobs", params(Filter, Keyed, Paging), responses((status = OK, body = Page<JobStatus>)))]
pub async fn list(
    State(server): App,
    Extension(who): Extension<Principal>,
    Query(Keyed { key }): Query<Keyed>,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<JobStatus>>, Problem> {
    if let Some(key) = key {
        // A standby may not have heard of it yet.
        server.require_leader()?;
        let broker = server.broker();
        let found = broker.job_with_key(&who.name, &key).and_then(|job| broker.job(&job.id).ok());
        return Ok(Json(Page { items: Vec::from_iter(found.map(|job| job.status)), next: None }));
    }
    server.page_of_requests(&filter, &paging, Filed::is_job, |broker, id| Ok(broker.job(id)?.status)).map(Json)
}

/// Submit jobs (member)
#[utoipa::path(
    post, path = "/jobs", operation_id = "submit_jobs", responses((status = CREATED, body = Vec<JobStatus>)),
    params(("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key gets the same jobs")),
)]
pub async fn submit(
    State(server): App,
    Extension(who): Extension<Principal>,
    headers: HeaderMap,
    Json(NewJobs { jobs }): Json<NewJobs>,
) -> Result<(StatusCode, Json<Vec<JobStatus>>), Problem> {
    let (key, now, mut all) = (idempotency_key(&headers)?, server.clock.now(), Vec::new());
    for (place, job) in jobs.into_iter().enumerate() {
        let name = job.name.as_ref().map(|name| format!("job {name:.60}: ")).unwrap_or_default();
        let job = job.into_submission(key.as_ref().map(|key| Submission::key_at(key, place)), now);
        let job = job.map_err(|why| Problem::invalid(format!("{name}{why}")))?;
        require(&who, Role::Member, Some(&job.filing.group))?;
        all.push(job);
    }
    if all.iter().flat_map(|job| job.description.uploads.values()).sum::<u64>() > MOST_UPLOADED.0 << 20 {
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the uploads are over {MOST_UPLOADED}")));
    }
    let ids = server.order(Order::Submit(all, who.clone()), &who).await?;
    let broker = server.broker();
    Ok((StatusCode::CREATED, Json(ids.iter().map(|id| Ok(broker.job(id)?.status)).collect::<Result<_, Refusal>>()?)))
}

/// Show a job and its tasks
#[utoipa::path(get, path = "/jobs/{id}", operation_id = "show_job", responses((status = OK, body = JobDetail)))]
pub async fn show(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<JobDetail>, Problem> {
    server.job_detail(&id.into(), &who)
}

/// Cancel a job (its submitter, or a manager)
#[utoipa::path(delete, path = "/jobs/{id}", operation_id = "cancel_job", responses((status = OK, body = JobDetail)))]
pub async fn cancel(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<JobDetail>, Problem> {
    server.change_job(id.into(), &who, Order::Cancel).await
}

/// Pause a job (its submitter, or a manager)
#[utoipa::path(post, path = "/jobs/{id}/pause", operation_id = "pause_job", responses((status = OK, body = JobDetail)))]
pub async fn pause(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<JobDetail>, Problem> {
    server.change_job(id.into(), &who, |id| Order::PauseJob(id, true)).await
}

/// Resume a job (its submitter, or a manager)
#[utoipa::path(post, path = "/jobs/{id}/resume", operation_id = "resume_job", responses((status = OK, body = JobDetail)))]
pub async fn resume(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<JobDetail>, Problem> {
    server.change_job(id.into(), &who, |id| Order::PauseJob(id, false)).await
}

/// Send again the tasks whose launch got no answer, and that may have run (its submitter, or a manager)
#[utoipa::path(post, path = "/jobs/{id}/rerun", operation_id = "rerun_job", responses((status = OK, body = JobDetail)))]
pub async fn rerun(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
) -> Result<Json<JobDetail>, Problem> {
    server.change_job(id.into(), &who, Order::Rerun).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Withdrawal {
    #[schema(value_type = String, example = "17-32")]
    tasks: TaskSet,
}

/// Cancel tasks unless they have started, as a broker does to move them (its submitter, or a manager)
#[utoipa::path(post, path = "/jobs/{id}/withdraw", operation_id = "withdraw_tasks", responses((status = OK, body = JobDetail)))]
pub async fn withdraw(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
    Json(Withdrawal { tasks }): Json<Withdrawal>,
) -> Result<Json<JobDetail>, Problem> {
    server.change_job(id.into(), &who, |id| Order::Withdraw(id, tasks)).await
}

#[derive(Deserialize, IntoParams)]
pub struct Wanted {
    /// Such as `1-10,15`. The default is all that have started.
    tasks: Option<String>,
    #[param(inline)]
    part: Option<OutputPart>,
}

/// Fetch what a job's tasks have written (its submitter, or a manager)
#[utoipa::path(
    get, path = "/jobs/{id}/output", operation_id = "job_output", params(Wanted),
    responses((status = OK, content_type = "application/octet-stream", description = "It is cut off if a cluster fails")),
)]
pub async fn output(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(id): Path<String>,
    Query(Wanted { tasks, part }): Query<Wanted>,
) -> Result<impl IntoResponse, Problem> {
    let (id, only) = (id.into(), tasks.map(|text| text.parse::<TaskSet>()).transpose().map_err(Problem::invalid)?);
    server.require_control(&id, &who)?;
    let fetches = server.broker().output_of_job(&id, only.as_ref(), part.unwrap_or_default())?;
    let (turn, executor) = (server.stream_turn()?, server.executor());
    // A failure before the first byte can still be told in words.
    let mut chunks = executor
        .fetch_all(fetches)
        .inspect(move |_| {
            let _turn = &turn;
        })
        .fuse();
    let first = chunks.try_next().await?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(chunks));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body))
}

impl Server {
    fn require_control(&self, id: &FiledId, who: &Principal) -> Result<(), Problem> {
        let found = self.broker().find_job(id).map(|(it, _)| (it.filing.group.clone(), it.by.clone()));
        // A standby may not have heard of it yet, and a peer would take it for lost.
        let (group, by) = &found.or_else(|none| self.require_leader().and(Err(none.into())))?;
        let refusal = || Refusal::Forbidden(format!("{id} is for {by} and the managers of {group}")).into();
        who.controls(group, by).then_some(()).ok_or_else(refusal)
    }

    fn job_detail(&self, id: &FiledId, who: &Principal) -> Result<Json<JobDetail>, Problem> {
        let may_see = match self.require_control(id, who) {
            Err(problem) if problem.status != StatusCode::FORBIDDEN => return Err(problem),
            control => control.is_ok(),
        };
        let broker = self.broker();
        let description = broker.find_job(id)?.1.description.as_ref();
        Ok(Json(JobDetail { description: may_see.then(|| description.clone()), ..broker.job(id)? }))
    }

    async fn change_job(
        &self,
        id: FiledId,
        who: &Principal,
        order: impl FnOnce(FiledId) -> Order,
    ) -> Result<Json<JobDetail>, Problem> {
        self.require_control(&id, who)?;
        self.order(order(id.clone()), who).await?;
        self.job_detail(&id, who)
    }
}
