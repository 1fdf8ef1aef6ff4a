//! An Opal 2 application service, over SOAP. Each task is one launch of its one program.
//!
//! It has no tags and no list of jobs, so a launch whose reply is lost can never be found.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Html, html};
use roxmltree::{Document, ParsingOptions};
use wildmatch::WildMatch;

use super::{Caller, Chunks, Cluster, body_of, gather};
use crate::{
    http,
    model::*,
    policy::{ClusterSite, Service},
};

const LARGEST_REPLY: usize = 256 << 20;
/// What a service that runs a shell is given.
const SCRIPT: &str = "updraft-task.sh";
/// Followed by the code, a file that a failed task leaves. Opal's PBS manager reports every end as a success.
const EXIT_MARK: &str = "updraft-exit-";
/// Opal reads the status of a job that it has launched, and fails the launch if it cannot.
const AFTER_LAUNCH: [&str; 2] = ["getting status from database", NO_STATUS];
const NO_STATUS: &str = "Can't retrieve status for job";

#[derive(Debug, thiserror::Error)]
#[error("Opal says: {0:.500}")]
struct Fault(String);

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
    fn fault(&self) -> Option<Fault> {
        let text = self.text("faultstring").ok()?;
        Some(Fault(self.text("message").unwrap_or(text).into()))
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
}

fn is_named(path: &str, output: &str) -> bool {
    let output = output.trim_start_matches("./").trim_end_matches('/');
    [output.into(), format!("{output}/*")].iter().any(|pattern: &String| WildMatch::new(pattern).matches(path))
}

impl Opal {
    pub fn new(service: &Service, site: &ClusterSite) -> Result<Self> {
        let http = http::builder(&service.url, service.cacert.as_deref())?.timeout(minutes(4)).build()?;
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
        reply.fault().map_or(Ok(reply), |fault| Err(fault.into()))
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
            Some(Fault(text)) if text.contains(NO_STATUS) => Some(TaskOutcome::Lost),
            Some(fault) => return Err(fault.into()),
            None => status.outcome()?,
        };
        let outcome = match outcome {
            None if *wish == Wish::Cancel || *is_overdue => self.call("destroy", html! { (id) }).await?.outcome()?,
            Some(TaskOutcome::SUCCESS) => Some(self.true_outcome(id, &description.outputs).await?),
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

    /// Of a task that Opal says has succeeded.
    async fn true_outcome(&self, id: &str, outputs: &[String]) -> Result<TaskOutcome> {
        let listing = self.ask("getOutputs", html! { (id) }).await?;
        if let Some(fault) = listing.fault().filter(|Fault(text)| !text.contains("cleaned up")) {
            return Err(fault.into());
        }
        let has_all = outputs.iter().all(|output| listing.all("name").any(|path| is_named(path, output)));
        Ok(match listing.all("name").find_map(|path| path.strip_prefix(EXIT_MARK)?.parse().ok()) {
            Some(code) => TaskOutcome::Exit { code },
            None if has_all => TaskOutcome::SUCCESS,
            None => TaskOutcome::NoOutputs,
        })
    }

    async fn file(&self, id: &str, path: &str) -> Result<Vec<u8>> {
        let reply = self.call("getOutputAsBase64ByName", html! { jobID { (id) } fileName { (path) } }).await?;
        Ok(BASE64_STANDARD
            .decode(String::from_iter(reply.text("getOutputAsBase64ByNameOutput")?.split_whitespace()))?)
    }

    /// The arguments, which Opal parts at spaces, and for a shell its script.
    fn launch_of(&self, it: &Consignment, inputs: &[Upload], task: u32) -> Result<(String, Option<Upload>)> {
        let command = &it.description.command;
        if !self.is_shell {
            return Ok((command[1..].join(" ").replace("$UPDRAFT_TASK_ID", &task.to_string()), None));
        }
        let mut script = format!("export UPDRAFT_TASK_ID={task}\n");
        for (name, value) in it.environment() {
            script += &*format!("export {name}={}\n", shlex::try_quote(&value)?);
        }
        for file in inputs.iter().filter(|file| file.executable) {
            script += &*format!("chmod +x ./{}\n", shlex::try_quote(&file.name)?);
        }
        // Opal's `destroy` signals only this shell.
        script += &*format!(
            "rm {SCRIPT}\n\
             trap 'kill -s TERM -- -$task; (sleep 10; kill -s KILL -- -$task) 2>/dev/null & exit 143' TERM\n\
             setsid -- {} &\n\
             task=$!; wait $task 2>/dev/null; code=$?\n\
             [ $code = 0 ] || echo >{EXIT_MARK}$code\n\
             exit $code\n",
            shlex::try_join(command.iter().map(String::as_str))?
        );
        Ok((
            SCRIPT.into(),
            Some(Upload { name: SCRIPT.into(), content: BASE64_STANDARD.encode(script), executable: false }),
        ))
    }
}

#[async_trait]
impl Cluster for Opal {
    async fn visit(&self, _: &Caller, Visit { watches, .. }: &Visit) -> Result<Sighting> {
        // A fault about one job does not keep us from the others.
        let each = Vec::from_iter(watches.iter().map(async |it| {
            let progress = self.progress(it).await.or_else(|error| error.downcast::<Fault>().map(Progress::with_note));
            anyhow::Ok(((it.job.clone(), it.number), progress?))
        }));
        let shipments: BTreeMap<_, _> = stream::iter(each).buffered(4).try_collect().await?;
        Ok(Sighting { shipments, load: Some(self.call("getSystemInfo", html! {}).await?.load()?) })
    }

    async fn ship(&self, _: &Caller, it: &Consignment, inputs: &[Upload]) -> Result<Receipt, SiteError> {
        let (arguments, script) =
            self.launch_of(it, inputs, it.tasks.iter().next().unwrap_or(1)).map_err(SiteError::refused)?;
        let launch = html! {
            argList { (arguments) }
            numProcs { (it.shape.cpus) }
            @for file in inputs.iter().chain(&script) { inputFile { name { (file.name) } contents { (file.content) } } }
        };
        match self.ask("launchJob", launch).await {
            Ok(reply) if let Some(fault) = reply.fault() => {
                match AFTER_LAUNCH.iter().any(|words| fault.0.contains(words)) {
                    true => Err(SiteError::unknown(fault)),
                    false => Err(SiteError::refused(fault)),
                }
            }
            Ok(reply) => {
                Ok(Receipt { id: Some(reply.text("jobID").map_err(SiteError::unknown)?.into()), ..Receipt::default() })
            }
            Err(error) if http::is_unsent(&error) => Err(SiteError::refused(error)),
            Err(error) => Err(SiteError::unknown(error)),
        }
    }

    async fn fetch(&self, _: &Caller, Fetch { id, outputs, tasks, part, is_array, .. }: &Fetch) -> Result<Chunks> {
        let Some(id) = id else { return Ok(Box::pin(stream::empty())) };
        let content = if *part == OutputPart::Files {
            let (mut archive, listing) =
                (tar::Builder::new(Vec::new()), self.call("getOutputs", html! { (id) }).await?);
            for path in listing.all("name").filter(|path| outputs.iter().any(|output| is_named(path, output))) {
                let (content, mut header) = (self.file(id, path).await?, tar::Header::new_gnu());
                header.set_size(content.len() as u64);
                header.set_mode(0o644);
                archive.append_data(
                    &mut header,
                    if *is_array { format!("{tasks}/{path}") } else { path.into() },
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
        assert!(free == [4, 2] && launch.fault().is_none() && launch.text("jobID").is_ok());
        assert_eq!(Vec::from_iter(reply("outputs").all("name")), ["result.txt", "job.sh"]);
        assert_eq!(
            reply("output-by-name").text("getOutputAsBase64ByNameOutput").unwrap(),
            BASE64_STANDARD.encode("42\n")
        );
        assert!(reply("fault-unknown-job").fault().unwrap().0.contains(NO_STATUS));
    }
}
