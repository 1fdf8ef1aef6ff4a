//! What only reads: the status, the plan, the sites, usage, and "why?".

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use futures_util::future::join_all;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{App, Page, Problem, Server, auth::require, operations::as_seen_by, page::Paging};
use crate::model::*;

/// Groups, sites, workers, why jobs wait, and recent evictions and failures
#[utoipa::path(get, path = "/status", responses((status = OK, body = Status)))]
pub async fn status(State(server): App, Extension(who): Extension<Principal>) -> Json<Status> {
    let status = server.status();
    Json(Status { failures: status.failures.into_iter().map(|failure| as_seen_by(&who, failure)).collect(), ..status })
}

/// What the last pass decided
#[utoipa::path(get, path = "/plan", responses((status = OK, body = Outlook)))]
pub async fn plan(State(server): App) -> Json<Outlook> {
    Json(server.broker().outlook())
}

/// List sites
#[utoipa::path(get, path = "/sites", params(Paging), responses((status = OK, body = Page<SiteStatus>)))]
pub async fn sites(State(server): App, Query(paging): Query<Paging>) -> Result<Json<Page<SiteStatus>>, Problem> {
    Ok(Json(paging.of(server.status().sites, |site| site.name.to_string())?))
}

/// Why a job, a request, a worker or a group is as it is (for a job, a member of its group)
#[utoipa::path(
    get, path = "/why/{subject}", responses((status = OK, body = Explanation)),
    params(("subject" = String, Path, description = "A job is `CLUSTER[.PROC]`, perhaps after `SCHEDD#`")),
)]
pub async fn why(
    State(server): App,
    Extension(who): Extension<Principal>,
    Path(subject): Path<String>,
) -> Result<Json<Explanation>, Problem> {
    let subject = subject.trim();
    let group = server.executor().policy.groups.keys().find(|group| group.eq_ignore_ascii_case(subject)).cloned();
    if let Some(answer) = group.and_then(|group| server.broker().why_group(&group)) {
        return Ok(Json(answer));
    }
    if let Some((schedd, id)) = job_id(subject) {
        return server.why_job(schedd, id, &who).await.map(Json);
    }
    if subject.starts_with(Filed::PREFIX) {
        return Ok(Json(server.broker().why_request(&subject.into())?));
    }
    let worker = server.worker_detail(&Worker::name_in(subject).unwrap_or(subject.into()), &who).await?;
    let worker = worker
        .ok_or_else(|| Problem::not_found(format!("{subject} is not a job's id, a request, a worker or a group")))?;
    Ok(Json(server.broker().why_worker(&worker)))
}

/// It also takes a `GlobalJobId`.
fn job_id(text: &str) -> Option<(Option<&str>, String)> {
    let (schedd, id) = text
        .split_once('#')
        .map_or((None, text), |(schedd, rest)| (Some(schedd), rest.split('#').next().unwrap_or(rest)));
    let (cluster, proc) = id.split_once('.').unwrap_or((id, "0"));
    Some((schedd, format!("{}.{}", cluster.parse::<u32>().ok()?, proc.parse::<u32>().ok()?)))
}

impl Server {
    async fn why_job(&self, only: Option<&str>, id: String, who: &Principal) -> Result<Explanation, Problem> {
        let (executor, schedds) = (self.executor(), self.broker().schedds());
        let asked = schedds.into_iter().filter(|schedd| only.is_none_or(|only| only == &**schedd));
        let answers = join_all(asked.map(|schedd| executor.pool.find_job(JobId { schedd, id: id.clone() }))).await;
        let (mut found, mut failure) = (Vec::new(), None);
        answers
            .into_iter()
            .for_each(|answer| answer.map(|job| found.extend(job)).unwrap_or_else(|error| failure = Some(error)));
        // Each schedd counts its own ids, and the one that is meant is usually the asker's own.
        if found.iter().any(|job| job.submitter.owner == who.name) {
            found.retain(|job| job.submitter.owner == who.name);
        }
        let job = match (&found[..], failure) {
            ([job], _) => job,
            ([], Some(error)) => return Err(error.into()),
            ([], None) => return Err(Problem::not_found(format!("no schedd has a job {id}"))),
            (several, _) => {
                let names: Vec<_> = several.iter().map(|job| format!("{}#{id}", job.id.schedd)).collect();
                return Err(Problem::invalid(format!(
                    "several schedds have a job {id}; ask for {}",
                    names.join(" or ")
                )));
            }
        };
        if job.submitter.owner != who.name {
            require(who, Role::Member, self.broker().group_of_job(job).as_ref())?;
        }
        let evictions = match self.store() {
            Ok(store) => store.evictions_of(&job.id).await?,
            Err(_) => Vec::new(),
        };
        Ok(self.broker().why_job(job, &evictions))
    }
}

#[derive(Deserialize, IntoParams)]
pub struct UsageQuery {
    /// The first day, as `YYYY-MM-DD` in UTC. The default is the first of this month.
    #[param(format = Date)]
    since: Option<String>,
    /// The last day. The default is today.
    #[param(format = Date)]
    until: Option<String>,
    /// With none, all days are one period.
    #[param(inline)]
    by: Option<Period>,
    group: Option<String>,
    site: Option<String>,
}

/// Core-hours and cost, by period, group and site
#[utoipa::path(get, path = "/usage", params(UsageQuery, Paging), responses((status = OK, body = Page<UsageRow>)))]
pub async fn usage(
    State(server): App,
    Query(query): Query<UsageQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<UsageRow>>, Problem> {
    let today = Day::of(server.clock.now());
    let day = |text: &Option<String>, default| {
        let parse = |text: &String| {
            text.trim()
                .replace('/', "-")
                .parse::<jiff::civil::Date>()
                .map_err(|_| Problem::invalid(format!("`{text}` is not a date like 2027-03-01")))
        };
        text.as_ref().map_or(Ok(default), |text| parse(text).map(Day::from))
    };
    let (first, last) = (day(&query.since, Period::Month.first(today))?, day(&query.until, today)?);
    if first > last {
        return Err(Problem::invalid(format!("{} is after {}; give an earlier `since`", first.date(), last.date())));
    }
    if server.leadership().is_leader {
        server.change(|broker, _| ((), broker.close_accounts())).await?;
    }
    let is = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
    let mut sums: BTreeMap<Account, Spent> = BTreeMap::new();
    for ((day, group, site), spent) in server.store()?.usage(first, last).await? {
        if is(&query.group, &group) && is(&query.site, &site) {
            *sums.entry((query.by.map_or(first, |period| period.first(day)), group, site)).or_default() += spent;
        }
    }
    let rows = sums.into_iter().map(|((day, group, site), spent)| UsageRow {
        period: day.date().to_string(),
        group,
        site,
        spent,
    });
    Ok(Json(paging.of(rows, |row| format!("{} {} {}", row.period, row.group, row.site))?))
}
