//! An Opal 2 application service, over SOAP. Each task is one launch of its one program.
//!
//! It has no tags and no list of jobs, so a launch whose reply is lost can never be found.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Html, html};
use roxmltree::{Document, ParsingOptions};
use wildmatch::WildMatch;

use super::{Caller, Chunks, Cluster, body_of, gather, unknown};
use crate::{
    model::*,
    policy::{ClusterSite, Service, http_client},
};

const LARGEST_REPLY: usize = 256 << 20;
/// What a service that runs a shell is given.
const SCRIPT: &str = "updraft-task.sh";

pub struct Opal {
    http: reqwest::Client,
    url: reqwest::Url,
    is_shell: bool,
}

/// The texts of a reply's elements, by their names.
struct Reply(Vec<(String, String)>);

impl Reply {
    fn parse(text: &str) -> Result<Self> {
        let document =
            Document::parse_with_options(text, ParsingOptions { nodes_limit: 50_000, ..Default::default() })?;
        let elements = document.descendants().filter(|node| node.is_element());
        Ok(Self(elements.map(|it| (it.tag_name().name().into(), it.text().unwrap_or_default().into())).collect()))
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(its, _)| its == name).map(|(_, text)| text.as_str())
    }

    fn text(&self, name: &str) -> Result<&str> {
        self.all(name).next().with_context(|| format!("Opal's reply has no {name}"))
    }

    /// The service's own refusal.
    fn fault(&self) -> Option<String> {
        let text = self.text("faultstring").ok()?;
        Some(format!("Opal says: {:.500}", self.text("message").unwrap_or(text)))
    }

    /// `numCpuFree` leaves the running jobs out, and `numJobsQueued` is always 0.
    fn load(&self) -> Result<ClusterLoad> {
        let number = |name| anyhow::Ok(self.text(name)?.parse::<u64>()?);
        let (cpus, queued) = (number("numCpuTotal")?, number("numCpuTotal")?.saturating_sub(number("numCpuFree")?));
        Ok(ClusterLoad {
            cpus,
            free_cpus: cpus.saturating_sub(number("numJobsRunning")? + queued),
            queued,
            largest: Usage { cpus, gpus: 0, ..Usage::UNLIMITED }.into(),
            max_seconds: number("hardLimit").ok().filter(|&limit| limit > 0),
            most_tasks: 1,
        })
    }

    /// `None` while it has not ended. The exit code is only in the message.
    fn outcome(&self) -> Result<Option<TaskOutcome>> {
        let code = || self.text("message").ok()?.split_once("exited with value ")?.1.trim().parse().ok();
        Ok(match self.text("code")? {
            "8" => Some(TaskOutcome::SUCCESS),
            "4" => Some(code().map_or(TaskOutcome::Lost, |code| TaskOutcome::Exit { code })),
            _ => None,
        })
    }

    /// A file's `name` lacks its directory, which only its URL has.
    fn files(&self, id: &str) -> Vec<String> {
        let path = |(name, url): (&str, &str)| {
            let directory = url.split_once(&format!("/{id}/")).and_then(|(_, path)| path.rsplit_once('/'));
            directory.map_or(name.into(), |(directory, _)| format!("{}/{name}", directory.replace("%20", " ")))
        };
        self.all("name").zip(self.all("url")).map(path).collect()
    }
}

fn is_named(path: &str, output: &str) -> bool {
    let output = output.trim_start_matches("./").trim_end_matches('/');
    [output.into(), format!("{output}/*")].iter().any(|pattern: &String| WildMatch::new(pattern).matches(path))
}

impl Opal {
    pub fn new(service: &Service, site: &ClusterSite) -> Result<Self> {
        let http = http_client(service.cacert.as_deref(), minutes(4))?;
        Ok(Self { http, url: service.url.clone(), is_shell: site.program.is_none() })
    }

    /// It may be a fault.
    async fn ask(&self, operation: &str, input: Html) -> Result<Reply> {
        let (namespace, input) = ("http://nbcr.sdsc.edu/opal", input.into_string());
        let body = format!(
            "<s:Envelope xmlns:s=\"http://schemas.xmlsoap.org/soap/envelope/\"><s:Body>\
             <t:{operation}Input xmlns:t=\"{namespace}/types\">{input}</t:{operation}Input></s:Body></s:Envelope>"
        );
        let request = self.http.post(self.url.clone()).header("Content-Type", "text/xml; charset=utf-8");
        let response = request.header("SOAPAction", format!("\"{namespace}/{operation}\"")).body(body).send().await?;
        let status = response.status();
        let text = gather(body_of(response), LARGEST_REPLY).await?.context("Opal's reply is too large")?;
        let text = String::from_utf8_lossy(&text);
        let reply = Reply::parse(&text).ok().filter(|reply| reply.text("Body").is_ok());
        reply.with_context(|| format!("{} answers {status}: {:.200}", self.url, text.trim()))
    }

    async fn call(&self, operation: &str, input: Html) -> Result<Reply> {
        let reply = self.ask(operation, input).await?;
        reply.fault().map_or(Ok(reply), |fault| Err(anyhow!(fault)))
    }

    async fn progress(&self, Watch { shipment, wish, description, is_overdue, .. }: &Watch) -> Result<Progress> {
        let (task, mut progress) = (shipment.tasks.iter().next().context("it is empty")?, Progress::default());
        let Some(id) = &shipment.receipt.id else {
            match wish {
                _ if shipment.is_refused => (progress.recalled, progress.has_dropped) = (shipment.tasks.clone(), true),
                Wish::Cancel => progress.ended.push((task, TaskOutcome::Lost)),
                _ => progress.is_untraceable = true,
            }
            return Ok(progress);
        };
        let status = self.ask("queryStatus", html! { (id) }).await?;
        let outcome = match status.fault() {
            Some(fault) if fault.contains("Can't retrieve status for job") => Some(TaskOutcome::Lost),
            Some(fault) => return Err(anyhow!(fault)),
            None => status.outcome()?,
        };
        let outcome = match outcome {
            None if *wish == Wish::Cancel || *is_overdue => self.call("destroy", html! { (id) }).await?.outcome()?,
            Some(TaskOutcome::SUCCESS) if !description.outputs.is_empty() => {
                let files = self.call("getOutputs", html! { (id) }).await?.files(id);
                let has_all = description.outputs.iter().all(|output| files.iter().any(|path| is_named(path, output)));
                Some(if has_all { TaskOutcome::SUCCESS } else { TaskOutcome::NoOutputs })
            }
            outcome => outcome,
        };
        match outcome {
            Some(TaskOutcome::Lost) if *is_overdue => progress.ended.push((task, TaskOutcome::TimedOut)),
            Some(outcome) => progress.ended.push((task, outcome)),
            None if status.text("code")? == "1" => {}
            None => progress.running = shipment.tasks.clone(),
        }
        Ok(progress)
    }

    async fn file(&self, id: &str, path: &str) -> Result<Vec<u8>> {
        let reply = self.call("getOutputAsBase64ByName", html! { jobID { (id) } fileName { (path) } }).await?;
        Ok(BASE64_STANDARD
            .decode(String::from_iter(reply.text("getOutputAsBase64ByNameOutput")?.split_whitespace()))?)
    }

    /// The arguments, which Opal parts at spaces, and for a shell its script.
    fn launch_of(&self, it: &Consignment, task: u32) -> Result<(String, Option<Upload>)> {
        let command = &it.description.command;
        if !self.is_shell {
            return Ok((command[1..].join(" ").replace("$UPDRAFT_TASK_ID", &task.to_string()), None));
        }
        let mut script = format!("export UPDRAFT_TASK_ID={task}\n");
        for (name, value) in it.environment() {
            script += &*format!("export {name}={}\n", shlex::try_quote(&value)?);
        }
        script += &*format!("rm {SCRIPT}\nexec {}\n", shlex::try_join(command.iter().map(String::as_str))?);
        Ok((
            SCRIPT.into(),
            Some(Upload { name: SCRIPT.into(), content: BASE64_STANDARD.encode(script), executable: false }),
        ))
    }
}

#[async_trait]
impl Cluster for Opal {
    async fn visit(&self, _: &Caller, Visit { watches, .. }: &Visit) -> Result<Sighting> {
        let each = Vec::from_iter(
            watches.iter().map(async |it| anyhow::Ok(((it.job.clone(), it.number), self.progress(it).await?))),
        );
        let shipments: BTreeMap<_, _> = stream::iter(each).buffered(4).try_collect().await?;
        Ok(Sighting { shipments, load: Some(self.call("getSystemInfo", html! {}).await?.load()?) })
    }

    async fn ship(&self, _: &Caller, it: &Consignment, inputs: &[Upload]) -> Result<Receipt, SiteError> {
        let (arguments, script) =
            self.launch_of(it, it.tasks.iter().next().unwrap_or(1)).map_err(SiteError::refused)?;
        let launch = html! {
            argList { (arguments) }
            @if it.shape.cpus > 1 { numProcs { (it.shape.cpus) } }
            @for file in inputs.iter().chain(&script) { inputFile { name { (file.name) } contents { (file.content) } } }
        };
        match self.ask("launchJob", launch).await {
            Ok(reply) if let Some(fault) = reply.fault() => Err(SiteError::refused(fault)),
            Ok(reply) => Ok(Receipt { id: Some(reply.text("jobID").map_err(unknown)?.into()), ..Receipt::default() }),
            Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                Err(SiteError::refused(format!("{error:#}")))
            }
            Err(error) => Err(unknown(error)),
        }
    }

    async fn fetch(&self, _: &Caller, Fetch { id, outputs, tasks, part, is_array, .. }: &Fetch) -> Result<Chunks> {
        let Some(id) = id else { return Ok(Box::pin(stream::empty())) };
        let content = if *part == OutputPart::Files {
            let (mut archive, listing) =
                (tar::Builder::new(Vec::new()), self.call("getOutputs", html! { (id) }).await?);
            for path in listing.files(id).into_iter().filter(|path| outputs.iter().any(|output| is_named(path, output)))
            {
                let (content, mut header) = (self.file(id, &path).await?, tar::Header::new_gnu());
                header.set_size(content.len() as u64);
                header.set_mode(0o644);
                archive.append_data(
                    &mut header,
                    if *is_array { format!("{tasks}/{path}") } else { path },
                    &content[..],
                )?;
            }
            archive.into_inner()?
        } else {
            self.file(id, &format!("{}.txt", label(part))).await?
        };
        Ok(Box::pin(stream::iter([Ok(content)])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "OPAL_RECORDED must name a directory with a real service's replies, as NAME.response.xml"]
    fn a_real_services_replies_are_understood() {
        let directory = std::path::PathBuf::from(std::env::var("OPAL_RECORDED").unwrap());
        let reply = |name: &str| {
            Reply::parse(&std::fs::read_to_string(directory.join(format!("{name}.response.xml"))).unwrap()).unwrap()
        };
        let ends = ["status-active", "status-done", "status-failed", "status-destroyed", "destroy"]
            .map(|name| reply(name).outcome().unwrap());
        let lost = Some(TaskOutcome::Lost);
        assert_eq!(ends, [None, Some(TaskOutcome::SUCCESS), Some(TaskOutcome::Exit { code: 3 }), lost, lost]);
        let free = ["system-info-idle", "system-info-two-running"].map(|name| reply(name).load().unwrap().free_cpus);
        let launch = reply("launch");
        assert_eq!((free, launch.fault()), ([4, 2], None));
        assert_eq!(reply("outputs").files(launch.text("jobID").unwrap()), ["result.txt", "job.sh"]);
        assert_eq!(
            reply("output-by-name").text("getOutputAsBase64ByNameOutput").unwrap(),
            BASE64_STANDARD.encode("42\n")
        );
        assert!(reply("fault-unknown-job").fault().unwrap().contains("Can't retrieve status for job"));
    }
}
