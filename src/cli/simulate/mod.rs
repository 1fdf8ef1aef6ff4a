//! `updraft simulate`.

mod html;
mod inputs;
mod plot;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde::Serialize;

use self::inputs::{FlavorSize, Mapping};
use super::table::{plain, whole};
use crate::{
    model::*,
    policy::Policy,
    sim::{
        fixed_pool,
        replay::{Figures, Report, replay},
        workload::Workload,
        world::Setup,
    },
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  condor_history -json -completedsince $(date -d '1 month ago' +%s) >month.json
  updraft simulate month.json --compare proposed.toml --html report.html
  updraft simulate LPC-EGEE.swf.gz --map 2=biomed --map other=shared --flavor c8=8,16GiB
  updraft simulate KTH-SP2.swf --cpus 100 --order easy")]
pub struct Options {
    /// A Standard Workload Format trace or `condor_history -json` output, perhaps compressed with gzip or xz; `-` is stdin
    workload: PathBuf,
    /// Take each record of a trace as a request for all its CPUs at once, on a fixed pool of so many. No configuration is read
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(conflicts_with_all = ["compare", "html", "map", "flavor", "boot_time", "cycle", "step"])]
    cpus: Option<u64>,
    /// How those requests take turns [default: smallest]
    #[arg(long, requires = "cpus", ignore_case = true)]
    order: Option<QueueOrder>,
    /// Another configuration, to show beside the first
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Also write a report with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The group for a trace's group number, for a user, or for `other` jobs; the group `none` leaves them out
    #[arg(long, value_name = "WHO=GROUP")]
    map: Vec<Mapping>,
    /// A flavor's size. Any that is not given is read from its cloud, with the quota
    #[arg(long, value_name = "NAME=CPUS,MEMORY[,GPUS]")]
    flavor: Vec<FlavorSize>,
    /// From a create until the worker is in the pool
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "TIME")]
    boot_time: Duration,
    /// HTCondor's NEGOTIATOR_INTERVAL
    #[arg(long, default_value = "60s", value_parser = whole_seconds, value_name = "TIME")]
    cycle: Duration,
    /// How often the broker looks at the pool [default: from 1s for three days of jobs to 1m for seven months]
    #[arg(long, value_parser = whole_seconds, value_name = "TIME")]
    step: Option<Duration>,
}

fn whole_seconds(text: &str) -> Result<Duration, String> {
    let span = parse_duration(text)?;
    (seconds(1)..=minutes(10))
        .contains(&span)
        .then_some(seconds(span.as_secs()))
        .ok_or("it must be from 1s to 10m".into())
}

#[derive(Serialize)]
struct Outcome {
    config: String,
    #[serde(flatten)]
    report: Report,
}

pub async fn run(config: &Path, options: Options, json: bool) -> Result<()> {
    let paths: Vec<_> =
        [config].into_iter().chain(options.compare.as_deref()).filter(|_| options.cpus.is_none()).collect();
    let policies = paths.iter().map(|path| Policy::load(path)).collect::<Result<Vec<_>>>()?;
    let workload = match options.workload.to_str() {
        Some("-") => Workload::read(std::io::stdin()),
        _ => std::fs::File::open(&options.workload).map_err(Into::into).and_then(Workload::read),
    };
    let workload = workload.with_context(|| format!("cannot read the workload {}", options.workload.display()))?;
    if let Some(cpus) = options.cpus {
        return on_fixed_pool(&workload, cpus, options.order.unwrap_or_default(), json);
    }
    let mut inputs = Vec::new();
    for (path, policy) in paths.iter().zip(policies) {
        let of_this = || format!("for {}", path.display());
        let groups = inputs::groups(&policy, &workload, &options.map).await.with_context(of_this)?;
        let sites = inputs::sites(&policy, &options.flavor).await.with_context(of_this)?;
        let setup = Setup { boot_time: options.boot_time, cycle: options.cycle, ..Setup::new(policy, sites) };
        inputs.push((path.display().to_string(), setup, groups));
    }

    let (bars, style) = (
        MultiProgress::new(),
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} jobs, {eta} left")?,
    );
    let outcomes = std::thread::scope(|scope| {
        let start = |(config, setup, groups): (String, Setup, Vec<_>)| {
            let bar = bars.add(
                ProgressBar::new(workload.jobs.len() as u64).with_style(style.clone()).with_message(config.clone()),
            );
            let workload = &workload;
            scope.spawn(move || {
                let report = replay(setup, workload, &groups, options.step, |count| bar.set_position(count));
                bar.finish_and_clear();
                Ok(Outcome {
                    config,
                    report: report.map_err(|broken| anyhow!("this is a fault in updraft: {broken}"))?,
                })
            })
        };
        let threads: Vec<_> = inputs.into_iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().expect("a replay does not panic")).collect::<Result<Vec<_>>>()
    })?;

    let heading = heading(&options, &workload, &outcomes[0].report);
    super::print(match json {
        true => serde_json::json!({ "skipped": workload.skipped, "policies": outcomes }).to_string(),
        false => format!("{}\n\n{}", plain(&heading), in_words(&outcomes)),
    });
    if let Some(path) = &options.html {
        std::fs::write(path, html::page(&heading, &outcomes))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn on_fixed_pool(workload: &Workload, cpus: u64, order: QueueOrder, json: bool) -> Result<()> {
    let waits = fixed_pool::replay(workload, cpus, order);
    ensure!(
        waits.jobs > 0,
        "no job has a requested time (a trace's field 9) and fits {}",
        Dimension::Cpus.amount(cpus)
    );
    let wait = |wait: f64| roughly(seconds(wait.round() as u64));
    super::print(match json {
        true => serde_json::to_string(&waits)?,
        false => format!(
            "{} ({} left out) on {} in the order `{}`\nmean wait {}, longest {}, mean bounded slowdown {:.2}",
            counted(waits.jobs, "job"),
            grouped(waits.skipped),
            Dimension::Cpus.amount(cpus),
            label(&order),
            wait(waits.mean_wait_seconds),
            wait(waits.max_wait_seconds),
            waits.mean_bounded_slowdown
        ),
    });
    Ok(())
}

fn heading(options: &Options, workload: &Workload, report: &Report) -> String {
    let left_out = workload.skipped + workload.jobs.len() as u64 - report.all.jobs;
    format!(
        "{}: {} ({} left out), with boots of {}, a cycle of {} and a step of {}",
        options.workload.display(),
        counted(report.all.jobs, "job"),
        grouped(left_out),
        roughly(options.boot_time),
        roughly(options.cycle),
        roughly(seconds(report.step_seconds))
    )
}

const COLUMNS: [&str; 10] = [
    "GROUP",
    "POLICY",
    "JOBS",
    "MEAN WAIT",
    "P95 WAIT",
    "CORE-HOURS",
    "UTILISATION",
    "EVICTIONS",
    "LOST CORE-H",
    "IDLE CORE-H",
];

fn percent(part: Option<f64>) -> String {
    part.map_or("-".into(), |part| format!("{:.1}%", 100.0 * part))
}

/// Each group under each policy, and then all together.
fn rows(outcomes: &[Outcome]) -> Vec<[String; 10]> {
    let row = |group: &str, outcome: &Outcome, figures: &Figures| {
        let wait = |wait: f64| {
            if figures.jobs > figures.never_ran { roughly(seconds(wait.round() as u64)) } else { "-".into() }
        };
        let hours =
            |hours: f64| if hours < 100.0 { format!("{:.1}", hours.abs()) } else { grouped(hours.round() as u64) };
        [
            group.to_owned(),
            Path::new(&outcome.config)
                .file_name()
                .filter(|_| has_own_name(outcomes))
                .map_or(outcome.config.clone(), |name| name.display().to_string()),
            grouped(figures.jobs),
            wait(figures.mean_wait),
            wait(figures.p95_wait),
            hours(figures.core_hours),
            percent(figures.utilisation),
            grouped(figures.evictions),
            hours(figures.lost_core_hours),
            hours(figures.idle_core_hours),
        ]
    };
    let groups = outcomes
        .iter()
        .flat_map(|outcome| outcome.report.groups.iter().map(move |(name, figures)| (name, outcome, figures)));
    let mut rows: Vec<_> = groups
        .filter(|(.., figures)| figures.jobs + figures.workers > 0)
        .map(|(name, outcome, figures)| row(name, outcome, figures))
        .collect();
    rows.sort_by(|a, b| a[0].cmp(&b[0]));
    rows.extend(outcomes.iter().map(|outcome| row("(all)", outcome, &outcome.report.all)));
    rows
}

fn has_own_name(outcomes: &[Outcome]) -> bool {
    !matches!(outcomes, [a, b] if Path::new(&a.config).file_name() == Path::new(&b.config).file_name())
}

fn remarks(Outcome { config, report }: &Outcome) -> Vec<String> {
    let cloud = report.cloud_cpus.map(|cpus| {
        let (cpus, span) = (Dimension::Cpus.amount(cpus), (report.end - report.start).as_secs_f64() / 86_400.0);
        format!("{config}: completed jobs used {} of {cpus} over {span:.1} days", percent(report.cloud_utilisation))
    });
    let mut alike: Vec<Waiting> = Vec::new();
    for waiting in &report.left {
        let kind = |it: &Waiting| (it.group.clone(), std::mem::discriminant(&it.subject));
        match alike.iter_mut().take(11).find(|it| it.reason == waiting.reason && kind(it) == kind(waiting)) {
            Some(known) => known.count += waiting.count,
            None => alike.push(waiting.clone()),
        }
    }
    let left = alike.iter().take(10).map(|waiting| {
        format!(
            "{config}: {} of {} never ran: {}",
            waiting.amount(),
            waiting.group.as_deref().unwrap_or("no group"),
            waiting.reason
        )
    });
    let more =
        (alike.len() > 10).then(|| format!("{config}: {} never ran in all", counted(report.all.never_ran, "job")));
    let scripts =
        report.script_failures.iter().map(|it| format!("{config}: a policy script failed, and was ignored: {it}"));
    cloud.into_iter().chain(left).chain(more).chain(scripts).collect()
}

fn in_words(outcomes: &[Outcome]) -> String {
    let remarks: Vec<_> = outcomes.iter().flat_map(remarks).collect();
    format!("{}\n\n{}", whole(COLUMNS, rows(outcomes).into_iter(), ""), plain(&remarks.join("\n")))
        .trim_end()
        .to_owned()
}
