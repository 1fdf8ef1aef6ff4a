//! Another broker, through its API. A shipment is a job there, with its tag as the idempotency key.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, Chunks, Cluster, body_of};
use crate::{http, model::*, policy::Service};

const RATE_RETRIES: usize = 3;

pub struct Peer {
    http: reqwest::Client,
    url: reqwest::Url,
    token_file: PathBuf,
    own_name: BrokerName,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
}

#[derive(Debug, thiserror::Error)]
#[error("the peer answers {0}: {1:.500}")]
struct Refused(StatusCode, String);

fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref().map(|Refused(status, _)| *status)
}

impl Peer {
    pub fn new(service: &Service, own_name: &BrokerName) -> Result<Self> {
        let (url, token_file) = (service.url.clone(), service.token_file.clone().context("add `token_file`")?);
        Ok(Self {
            http: http::builder(&url, service.cacert.as_deref())?.build()?,
            url,
            token_file,
            own_name: own_name.clone(),
        })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let url = http::below(&self.url, &[&["api", "v1"], path].concat());
        self.http.request(method, url).timeout(minutes(if path.last() == Some(&"output") { 60 } else { 2 }))
    }

    /// The token is read each time, so that it can be renewed.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.bearer_auth(http::secret_in(&self.token_file).await?).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = response.text().await.unwrap_or_default();
        let detail =
            serde_json::from_str::<Value>(&text).ok().and_then(|problem| Some(problem["detail"].as_str()?.to_owned()));
        Err(Refused(status, detail.unwrap_or(text)).into())
    }

    async fn job(&self, method: Method, path: &[&str], body: Value) -> Result<JobDetail> {
        let request = self.request(method.clone(), &[&["jobs"], path].concat());
        Ok(self.send(if method == Method::POST { request.json(&body) } else { request }).await?.json().await?)
    }

    /// Of the clusters that a forwarded job may use there.
    async fn load(&self) -> Result<ClusterLoad> {
        let sites: Page<SiteStatus> =
            self.send(self.request(Method::GET, &["sites"]).query(&[("limit", 1000)])).await?.json().await?;
        let own =
            sites.items.iter().filter(|site| !matches!(site.cluster_kind, Some(Dialect::Updraft | Dialect::Gram)));
        let loads = Vec::from_iter(own.filter_map(|site| Some((site.load?, site.error.is_none()))));
        let sum =
            |part: fn(&ClusterLoad) -> u64| loads.iter().filter(|(_, is_up)| *is_up).map(|(load, _)| part(load)).sum();
        let largest = loads.iter().map(|(load, _)| Usage::from(load.largest)).reduce(|a, b| a.combine(b, u64::max));
        Ok(ClusterLoad {
            cpus: sum(|load| load.cpus),
            free_cpus: sum(|load| load.free_cpus),
            queued: sum(|load| load.queued),
            largest: largest.context("the peer shows no cluster of its own")?.into(),
            max_seconds: loads.iter().map(|(load, _)| load.max_seconds).try_fold(0, |most, own| Some(own?.max(most))),
            most_tasks: 100_000,
        })
    }

    async fn progress(&self, watch: &Watch) -> Result<Progress> {
        let (Watch { job, number, shipment, wish, .. }, mut progress) = (watch, Progress::default());
        let open = || shipment.waiting.iter().chain(shipment.running.iter());
        if shipment.receipt.id.is_none() {
            let search = self.request(Method::GET, &["jobs"]).query(&[("key", tag(job, *number))]);
            progress.id =
                self.send(search).await?.json::<Page<JobStatus>>().await?.items.pop().map(|it| it.id.to_string());
        }
        let Some(id) = shipment.receipt.id.clone().or(progress.id.clone()) else {
            // The first submit may still land, so only the same one is safe.
            progress.is_to_repeat = !shipment.is_refused && *wish != Wish::Cancel;
            progress.recalled = open().filter(|_| !progress.is_to_repeat).collect();
            progress.has_dropped = shipment.is_refused;
            return Ok(progress);
        };
        let there = match self.steer(&id, watch).await {
            Err(error)
                if let Some(Refused(StatusCode::NOT_FOUND, why)) = error.downcast_ref()
                    && why.starts_with(NO_SUCH_JOB) =>
            {
                return Ok(Progress { ended: open().map(|task| (task, TaskOutcome::Lost)).collect(), ..progress });
            }
            there => there?,
        };
        for AlikeTasks { indices, state, site, outcome } in &there.tasks {
            for task in indices.iter() {
                match state {
                    TaskState::Running => progress.running.insert(task..=task),
                    TaskState::Cancelled if site.is_none() => {
                        progress.recalled.insert(task..=task);
                        let is_asked_for = shipment.recall.contains(task) || *wish == Wish::Cancel;
                        progress.has_dropped |= shipment.waiting.contains(task) && !is_asked_for;
                    }
                    TaskState::Cancelled => progress.ended.push((task, TaskOutcome::Lost)),
                    _ => progress.ended.extend(outcome.map(|outcome| (task, outcome))),
                }
            }
        }
        let note = there.status.waiting.first().map(|waiting| format!("{:.300}", waiting.why));
        let note = there.status.end.map(|end| end.failure.unwrap_or("the peer has ended the job".into())).or(note);
        Ok(Progress { note, has_resumed: *wish == Wish::Run, ..progress })
    }

    /// The peer answers a withdrawal once it is stored, so the tasks that it shows as given back stay so.
    async fn steer(&self, id: &str, Watch { shipment, wish, .. }: &Watch) -> Result<JobDetail> {
        let there = match shipment.recall.iter().any(|task| shipment.waiting.contains(task)) {
            true => self.job(Method::POST, &[id, "withdraw"], json!({ "tasks": shipment.recall })).await?,
            false => self.job(Method::GET, &[id], Value::Null).await?,
        };
        let (method, order): (_, &[_]) = match (wish, there.status.state == TaskState::Paused) {
            _ if there.status.end.is_some() => return Ok(there),
            (Wish::Cancel, _) => (Method::DELETE, &[id]),
            (Wish::Pause, false) => (Method::POST, &[id, "pause"]),
            // What we have read may be a standby's old view.
            (Wish::Run, _) if shipment.was_paused => (Method::POST, &[id, "resume"]),
            _ => return Ok(there),
        };
        self.job(method, order, json!({})).await
    }

    /// What the peer refuses for one job does not keep us from the others.
    async fn progress_or_note(&self, watch: &Watch) -> Result<Progress> {
        for _ in 0..RATE_RETRIES {
            match self.progress(watch).await {
                Err(error) => match status_of(&error) {
                    Some(StatusCode::TOO_MANY_REQUESTS) => tokio::time::sleep(seconds(1)).await,
                    Some(StatusCode::FORBIDDEN | StatusCode::CONFLICT) => return Ok(Progress::with_note(error)),
                    _ => return Err(error),
                },
                progress => return progress,
            }
        }
        self.progress(watch).await
    }
}

#[async_trait]
impl Cluster for Peer {
    async fn visit(&self, _: &Caller, Visit { watches, with_load, .. }: &Visit) -> Result<Sighting> {
        let mut shipments = BTreeMap::new();
        for watch in watches {
            shipments.insert((watch.job.clone(), watch.number), self.progress_or_note(watch).await?);
        }
        Ok(Sighting { shipments, load: if *with_load { Some(self.load().await?) } else { None } })
    }

    /// Safe to repeat. Retries are ours to make.
    async fn ship(&self, who: &Caller, it: &Consignment, inputs: &[Upload]) -> Result<Receipt, SiteError> {
        let (Consignment { description: own, shape, .. }, in_gfarm) = (it, |path: &String| format!("gfarm:{path}"));
        let job = json!({
            "group": who.account, "forwarded_by": self.own_name, "name": own.name.as_deref().unwrap_or(&it.job),
            "command": own.command, "environment": own.environment, "array": own.array.as_ref().map(|_| &it.tasks),
            "cpus": shape.cpus, "memory": format!("{}MiB", shape.memory), "gpus": shape.gpus, "time": format!("{}s", own.seconds),
            "uploads": inputs, "inputs": Vec::from_iter(own.gfarm_inputs.iter().map(in_gfarm)),
            "outputs": own.outputs, "outputs_to": own.outputs_to.as_ref().map(in_gfarm),
        });
        let request = self.request(Method::POST, &["jobs"]).header("Idempotency-Key", tag(&it.job, it.number));
        let submitted =
            async { Ok(self.send(request.json(&json!({ "jobs": [job] }))).await?.json::<Vec<JobStatus>>().await?) };
        match submitted.await {
            Ok(mut jobs) => Ok(Receipt { id: jobs.pop().map(|job| job.id.to_string()), ..Receipt::default() }),
            Err(error)
                if status_of(&error).is_some_and(|status| status.is_client_error()) || http::is_unsent(&error) =>
            {
                Err(SiteError::refused(error))
            }
            Err(error) => Err(SiteError::unknown(error)),
        }
    }

    async fn fetch(&self, _: &Caller, Fetch { id, tasks, part, is_whole, .. }: &Fetch) -> Result<Chunks> {
        let request =
            self.request(Method::GET, &["jobs", id.as_deref().context("the peer has no such job")?, "output"]);
        match self.send(request.query(&[("tasks", tasks.to_string()), ("part", label(part))])).await {
            // None of them started there.
            Err(error) if !is_whole && status_of(&error) == Some(StatusCode::CONFLICT) => {
                Ok(Box::pin(futures_util::stream::empty()))
            }
            response => Ok(body_of(response?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::{Json, extract::Path, routing::any};

    use super::*;

    /// A job's id there says what the peer answers for it. After any order it is running.
    async fn visit(ids: &[&str], was_paused: bool) -> Result<Vec<Progress>> {
        let answer = async |Path(path): Path<String>| {
            let problem = |status, detail: &str| (status, Json(json!({ "detail": detail })));
            let job = |state| {
                let tasks = [json!({ "indices": "1", "state": state })];
                let job = json!({ "id": "r-1", "group": "g", "by": "a", "filed": 0, "state": state, "counts": {}, "waiting": [], "tasks": tasks });
                (StatusCode::OK, Json(job))
            };
            match &*path {
                "forgotten" => problem(StatusCode::NOT_FOUND, NO_SUCH_JOB),
                "misrouted" => problem(StatusCode::NOT_FOUND, "no such page"),
                "on-a-standby" => problem(StatusCode::SERVICE_UNAVAILABLE, "this is a standby"),
                "forbidden" => problem(StatusCode::FORBIDDEN, "not yours"),
                "queued" => job("queued"),
                _ => job("running"),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (url, token) = (format!("http://{}", listener.local_addr()?).parse()?, tempfile::NamedTempFile::new()?);
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/api/v1/jobs/{*path}", any(answer))).into_future(),
        );

        let watch = |(id, number): (&&str, u64)| {
            let receipt = Receipt { id: Some(id.to_string()), ..Receipt::default() };
            let shipment = Shipment { waiting: (1..=1).into(), was_paused, receipt, ..Shipment::default() };
            Watch {
                job: "r-0".into(),
                number,
                shipment,
                wish: Wish::Run,
                description: Default::default(),
                is_overdue: false,
            }
        };
        let visit = Visit {
            login: Login::default(),
            watches: ids.iter().zip(0..).map(watch).collect(),
            with_load: false,
            keep: None,
        };
        let peer = Peer::new(&Service { url, cacert: None, token_file: Some(token.path().into()) }, &"a".into())?;
        Ok(peer.visit(&"g".into(), &visit).await?.shipments.into_values().collect())
    }

    #[tokio::test]
    async fn tasks_are_lost_only_on_the_word_of_the_peers_leader() {
        assert_eq!(visit(&["forgotten"], false).await.unwrap()[0].ended, [(1, TaskOutcome::Lost)]);
        for id in ["misrouted", "on-a-standby"] {
            assert!(visit(&[id], false).await.is_err(), "{id}");
        }
    }

    #[tokio::test]
    async fn a_refusal_for_one_job_does_not_hide_the_others() {
        let seen = visit(&["forbidden", "running"], false).await.unwrap();
        assert_eq!(seen[0], Progress::with_note("the peer answers 403 Forbidden: not yours"));
        assert!(seen[1].running.contains(1));
    }

    #[tokio::test]
    async fn a_job_that_we_paused_is_resumed_even_if_it_does_not_show_as_paused() {
        for was_paused in [false, true] {
            assert_eq!(visit(&["queued"], was_paused).await.unwrap()[0].running.contains(1), was_paused);
        }
    }
}
