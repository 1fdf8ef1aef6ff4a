//! The API and the CLI, as their users call them.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{process::Command, time::sleep};

const ROUNDS: usize = 200;

pub struct Api(reqwest::Client);

impl Api {
    pub fn new(socket: &Path) -> Result<Self> {
        Ok(Self(reqwest::Client::builder().unix_socket(socket).build()?))
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Vec<u8>> {
        let url = format!("http://localhost{}{path}", if path.starts_with('/') { "" } else { "/api/v1/" });
        let reply = if body.is_null() { self.0.request(method, url) } else { self.0.request(method, url).json(body) }
            .send()
            .await?;
        ensure!(reply.status().is_success(), "{path}: {}", reply.text().await?);
        Ok(reply.bytes().await?.into())
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call(Method::POST, path, &body).await?)?)
    }

    async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call(Method::GET, path, &Value::Null).await?)?)
    }

    pub async fn until(&self, holds: impl Fn(&Value) -> bool) {
        while !self.get("status").await.is_ok_and(|status| holds(&status)) {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// A client for each group files as many as a group may in a day. Then 500 more stay open.
pub async fn file_requests(api: &Api, groups: usize) -> Result<()> {
    let file = async |group: String, count, duration| {
        for _ in 0..count {
            api.post("requests", json!({ "group": group, "cpus": 8, "duration": duration })).await?;
        }
        anyhow::Ok(())
    };
    let began = Instant::now();
    try_join_all((0..groups).map(|group| file(format!("g{group}"), 1000, "1s"))).await?;
    println!(
        "{} requests from {groups} clients: {:.0} a second",
        1000 * groups,
        1000.0 * groups as f64 / began.elapsed().as_secs_f64()
    );
    file("open".into(), 500, "1h").await?;
    api.until(|status| status["waiting"].as_array().is_some_and(|waiting| waiting.len() == 500)).await;
    Ok(())
}

pub async fn time_routes(api: &Api, updraft: &str) -> Result<()> {
    let name = async |list: &str, key: &str| {
        anyhow::Ok(api.get(list).await?["items"][0][key].as_str().unwrap_or_default().to_owned())
    };
    let (worker, request) = (name("workers", "name").await?, name("requests?group=open", "id").await?);
    let reads = format!(
        "/metrics /healthz /web/view /web/view?span=week&name=f&page=9 status plan sites workers?limit=1000 workers/{worker} requests?limit=1000 requests?ended=true&group=open \
         requests/{request} why/open why/{request} why/{worker} usage events events?group=held tokens whoami"
    );
    let changes = [
        ("requests".into(), json!({ "group": "open", "cpus": 8, "duration": "1h" })),
        (format!("requests/{request}/extend"), json!({ "duration": "1s" })),
        (format!("workers/{worker}/keep"), json!({ "duration": "1s" })),
        ("pause".into(), json!({ "acts": ["boots"] })),
        ("resume".into(), json!({ "acts": ["deletes"] })),
    ];
    for (path, body) in reads.split(' ').map(|path| (path.to_owned(), Value::Null)).chain(changes) {
        let (method, mut times) = (if body.is_null() { Method::GET } else { Method::POST }, Vec::new());
        for _ in 0..ROUNDS {
            let began = Instant::now();
            api.call(method.clone(), &path, &body).await?;
            times.push(began.elapsed());
            // So that the calls meet the daemon's passes as they fall.
            sleep(Duration::from_millis(5)).await;
        }
        times.sort();
        println!("{:>7.1?} median {:>7.1?} p99  {method} {path}", times[ROUNDS / 2], times[ROUNDS * 99 / 100 - 1]);
    }

    let commands = format!(
        "status,plan,site list,worker list,worker show {worker},request list,request list --all,request add --group open --cpus 8 --for 1h,\
         why {request},usage,events,pause boots,reload --dry-run"
    );
    for words in commands.split(',') {
        let mut times = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            ensure!(Command::new(updraft).args(words.split(' ')).output().await?.status.success(), "{words} failed");
            times.push(began.elapsed());
        }
        times.sort();
        println!("{:>7.1?} median  updraft {words}", times[2]);
    }
    Ok(())
}
