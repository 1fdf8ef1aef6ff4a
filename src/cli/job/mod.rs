//! `updraft job`.

mod file;

use std::{
    io::{Seek, Write as _},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::{
    client::Client,
    progress::{POLL, progress_bar},
    table::{plain, table, whole},
    values::assignment,
};
use crate::{
    jobfile::{Format, NewJob},
    model::*,
    server::Delegated,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command on the clusters, or the jobs of a file
    #[command(after_help = "Examples:
  updraft job submit --group juno --array 1-1000 --wait -- sh -c 'simulate --seed $UPDRAFT_TASK_ID'
  updraft job submit --group juno --input fit.sh --output result.csv --wait --to . -- ./fit.sh
  updraft job submit pipeline.toml

With --wait, the exit status is the highest exit code of a task, or 1 if a job has failed in another way.")]
    Submit(Box<Submit>),
    /// List the open jobs
    List {
        #[arg(long)]
        group: Option<String>,
        /// Also those that have ended in the last week
        #[arg(long)]
        all: bool,
    },
    /// Show a job, its tasks, and why any waits
    Show {
        id: String,
        /// Until it has ended, and then exit as `submit --wait` does
        #[arg(long)]
        wait: bool,
    },
    /// Print what a job's tasks have printed, or fetch their output files
    Output {
        id: String,
        /// Only of these, such as 7 or 1-10
        #[arg(long, visible_alias = "tasks", value_name = "INDICES")]
        task: Option<String>,
        #[arg(long, conflicts_with = "to")]
        stderr: bool,
        /// Fetch the output files into this directory; an array's go into one for each task
        #[arg(long, value_name = "DIRECTORY")]
        to: Option<PathBuf>,
    },
    /// Suspend a job's running tasks, and start no others
    Pause { id: String },
    /// Let a paused job go on
    Resume { id: String },
    /// End a job and its running tasks
    Cancel { id: String },
    /// Send again the tasks whose launch at an Opal site got no answer. They may then run twice
    Rerun { id: String },
    /// Give the broker your X.509 proxy, with which your jobs go to gatekeepers
    Proxy {
        /// [default: the one that grid-proxy-init has made]
        #[arg(env = "X509_USER_PROXY")]
        file: Option<PathBuf>,
        /// Have the broker forget it
        #[arg(long)]
        remove: bool,
    },
    /// Translate a file between RSL, GT4's XML and TOML, and name what has no equivalent
    #[command(after_help = "Example:\n  updraft job convert old.rsl --to toml >job.toml")]
    Convert {
        file: PathBuf,
        #[arg(long, ignore_case = true)]
        to: Format,
    },
}

#[derive(clap::Args)]
pub struct Submit {
    /// One job or several, in TOML, RSL or GT4's XML
    file: Option<PathBuf>,
    #[command(flatten)]
    job: NewJob,
    /// A variable of its environment. It gets none of yours
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = assignment::<String>)]
    variables: Vec<(String, String)>,
    /// With --start: so many CPUs of this cluster
    #[arg(long = "on", value_name = "SITE=CPUS", value_delimiter = ',', value_parser = assignment::<u64>)]
    parts: Vec<(String, u64)>,
    /// Makes a retry safe: the same key gives the same jobs
    #[arg(long)]
    key: Option<String>,
    /// Until all have ended
    #[arg(long)]
    wait: bool,
    /// Then fetch the output files into this directory; those of several jobs go into one for each
    #[arg(long, requires = "wait", value_name = "DIRECTORY")]
    to: Option<PathBuf>,
}

pub async fn run(connect: impl Future<Output = Result<Client>>, command: Command, is_json: bool) -> Result<ExitCode> {
    if let Command::Convert { file, to } = command {
        return file::convert(&file, to, is_json).map(|()| ExitCode::SUCCESS);
    }
    let client = &connect.await?;
    let (job, waits): (JobDetail, _) = match command {
        Command::Convert { .. } => unreachable!("it needs no daemon"),
        Command::Proxy { remove: true, .. } => {
            return client.send(client.request(Method::DELETE, &["proxy"])).await.map(|_| ExitCode::SUCCESS);
        }
        Command::Proxy { file, .. } => {
            let given: Delegated = client.post(&["proxy"], json!({ "pem": file::proxy(file)? })).await?;
            return client
                .show(&given, |it| format!("The broker has your proxy until {}.", it.expires))
                .map(|()| ExitCode::SUCCESS);
        }
        Command::Rerun { id } => (client.post(&["jobs", &id, "rerun"], json!({})).await?, false),
        Command::Submit(options) => return submit(client, *options).await,
        Command::List { group, all } => {
            let jobs = client.list("jobs", &[("group", group), ("ended", Some(all.to_string()))]).await?;
            return client.show(&jobs, |jobs| list(jobs)).map(|()| ExitCode::SUCCESS);
        }
        Command::Output { id, task, stderr, to } => {
            match to {
                Some(directory) => fetch_files(client, &id, task, &directory).await?,
                None => {
                    fetch(
                        client,
                        &id,
                        task,
                        if stderr { OutputPart::Stderr } else { OutputPart::Stdout },
                        &mut std::io::stdout(),
                    )
                    .await?
                }
            }
            return Ok(ExitCode::SUCCESS);
        }
        Command::Show { id, wait: true } => (wait(client, &[id.into()]).await?.remove(0), true),
        Command::Show { id, .. } => (client.get(&["jobs", &id]).await?, false),
        Command::Pause { id } => (client.post(&["jobs", &id, "pause"], json!({})).await?, false),
        Command::Resume { id } => (client.post(&["jobs", &id, "resume"], json!({})).await?, false),
        Command::Cancel { id } => (client.json(client.request(Method::DELETE, &["jobs", &id])).await?, false),
    };
    client.show(&job, describe)?;
    Ok(if waits { exit_code(&[job]) } else { ExitCode::SUCCESS })
}

async fn submit(
    client: &Client,
    Submit { file, job, variables, parts, key, wait: waits, to }: Submit,
) -> Result<ExitCode> {
    let flags = NewJob { environment: variables.into_iter().collect(), on: parts.into_iter().collect(), ..job };
    let jobs = file::jobs(file.as_deref(), flags)?;
    let submitted: Vec<JobStatus> = client.post_once(&["jobs"], key.as_deref(), json!({ "jobs": jobs })).await?;
    if !waits {
        return client.show(&submitted, |jobs| list(jobs)).map(|()| ExitCode::SUCCESS);
    }
    let ended = wait(client, &Vec::from_iter(submitted.into_iter().map(|job| job.id))).await?;
    client.show(&ended, |jobs| Vec::from_iter(jobs.iter().map(describe)).join("\n\n"))?;
    for (JobStatus { id, name, .. }, to) in
        ended.iter().map(|job| &job.status).filter(|it| it.started.is_some()).zip(to.iter().cycle())
    {
        let own = if ended.len() > 1 { to.join(name.as_deref().unwrap_or(id)) } else { to.clone() };
        fetch_files(client, id, None, &own).await?;
    }
    Ok(exit_code(&ended))
}

fn exit_code(jobs: &[JobDetail]) -> ExitCode {
    let code =
        |job: &JobDetail| job.status.exit_code.unwrap_or(1).max((job.status.state != TaskState::Succeeded).into());
    jobs.iter().map(code).max().unwrap_or(0).into()
}

/// The jobs outlast a restart of the broker, and so does this.
async fn wait(client: &Client, ids: &[FiledId]) -> Result<Vec<JobDetail>> {
    eprintln!("Waiting for {}. Nothing is cancelled if you stop waiting.", ids.join(", "));
    let (bar, mut jobs) = (progress_bar(0)?, Vec::<JobDetail>::new());
    for id in ids {
        jobs.push(client.get(&["jobs", id]).await?);
    }
    // One at a time, as the daemon limits how often it is asked.
    while let Some(open) = jobs.iter().position(|job| job.status.end.is_none()) {
        let count = |is_counted: fn(TaskState) -> bool| jobs.iter().map(|job| job.status.count(is_counted)).sum();
        let (status, position) = (&jobs[open].status, count(TaskState::has_ended));
        bar.set_length(count(|_| true));
        bar.set_position(position);
        let why =
            status.waiting.first().filter(|_| status.state != TaskState::Running).map(|it| format!("; {}", it.why));
        bar.set_message(plain(&format!("{}{}", status.progress(), why.unwrap_or_default())));
        match client.get(&["jobs", &status.id]).await {
            Ok(job) => jobs[open] = job,
            Err(error) if error.downcast_ref::<crate::server::Problem>().is_some_and(|it| it.status < 429) => {
                return Err(error);
            }
            Err(error) => bar.set_message(plain(&error.to_string())),
        }
        if jobs[open].status.end.is_none() {
            tokio::time::sleep(POLL).await;
        }
    }
    bar.finish_and_clear();
    Ok(jobs)
}

/// A reader that has gone, as `head` does, is no error.
async fn fetch(
    client: &Client,
    id: &str,
    tasks: Option<String>,
    part: OutputPart,
    into: &mut impl std::io::Write,
) -> Result<()> {
    let request =
        client.request(Method::GET, &["jobs", id, "output"]).query(&[("tasks", tasks), ("part", Some(label(&part)))]);
    let mut response = client.send(request).await?;
    while let Some(chunk) = response.chunk().await.context("the output is cut short; can every cluster be reached?")? {
        match into.write_all(&chunk) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(())
}

async fn fetch_files(client: &Client, id: &str, tasks: Option<String>, directory: &Path) -> Result<()> {
    let cannot = || format!("cannot write in {}", directory.display());
    let mut file =
        std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory)).with_context(cannot)?;
    fetch(client, id, tasks, OutputPart::Files, &mut file).await?;
    file.flush().and_then(|()| file.rewind())?;
    let mut archives = tar::Archive::new(file);
    archives.set_ignore_zeros(true);
    for entry in archives.entries()? {
        ensure!(entry?.unpack_in(directory).with_context(cannot)?, "an output's path leads out of the directory");
    }
    Ok(())
}

fn list(jobs: &[JobStatus]) -> String {
    let row = |job: &JobStatus| {
        let (name, code) =
            (job.name.clone().unwrap_or("-".into()), job.exit_code.map_or("-".into(), |code| code.to_string()));
        let filled = (10 * job.count(TaskState::has_ended) / job.count(|_| true).max(1)) as usize;
        let bar = format!("[{:10}]", "#".repeat(filled));
        [job.id.to_string(), name, job.group.to_string(), label(&job.state), bar, job.progress(), code, job.by.clone()]
    };
    whole(["JOB", "NAME", "GROUP", "STATE", "ENDED", "TASKS", "EXIT", "BY"], jobs.iter().map(row), "There is no job.")
}

fn describe(JobDetail { status, description, tasks }: &JobDetail) -> String {
    let command = description.iter().flat_map(|it| shlex::try_join(it.command.iter().map(String::as_str)));
    let end = status.end.iter().flat_map(|end| {
        let earlier = end.failed_dependency.as_ref().map(|id| format!("cancelled, as {id} has not succeeded"));
        earlier.or(end.failure.as_ref().map(|why| format!("failed: {why}")))
    });
    let waiting = status.waiting.iter().map(|waiting| format!("{}: {}", waiting.amount(), waiting.why));
    let lines =
        command.map(|command| format!("command: {command:.300}")).chain(end).chain(waiting).map(|line| plain(&line));
    let rows = tasks.iter().map(|it| {
        let indices = it.indices.to_string();
        [it.indices.len().to_string(), it.to_string(), console::truncate_str(&indices, 60, "...").into()]
    });
    let parts = [list(std::slice::from_ref(status))].into_iter().chain(lines);
    Vec::from_iter(parts.chain(table(["TASKS", "STATE", "INDICES"], rows, 20))).join("\n")
}
