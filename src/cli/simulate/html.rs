//! The report as one page, which needs no script and no other file.

use maud::{DOCTYPE, Html, html};

use super::{
    COLUMNS, Outcome,
    plot::{Plot, colour},
    remarks, rows,
};
use crate::{model::GroupName, sim::replay::Figures};

type Series = fn(&Figures) -> &[f64];
const RUNNING: Series = |figures| &figures.cpus_running;
const HELD: Series = |figures| &figures.cpus_held;
const WAITING: Series = |figures| &figures.jobs_waiting;

pub fn page(heading: &str, outcomes: &[Outcome]) -> String {
    let mut names: Vec<_> = outcomes
        .iter()
        .flat_map(|outcome| &outcome.report.groups)
        .filter(|(_, figures)| figures.jobs > 0)
        .map(|(name, _)| name)
        .collect();
    names.sort();
    names.dedup();
    let plot = |outcome, title, series, line| plot(outcome, outcomes, &names, title, (series, line));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "updraft simulate" }
            style { (Html::from_already_escaped_const(include_str!("report.css"))) }
            h1 { "updraft simulate" }
            p { (heading) }
            ul { @for remark in outcomes.iter().flat_map(remarks) { li { (remark) } } }
            div.wide { table {
                tr { @for column in COLUMNS { th { (column.to_lowercase()) } } }
                @for row in rows(outcomes) { tr { @for cell in row { td { (cell) } } } }
            } }
            p.legend {
                @for (index, name) in names.iter().enumerate() { span { i style={ "background:" (colour(index)) } {} (name) } }
            }
            div.policies {
                @for outcome in outcomes {
                    section {
                        h2 { (outcome.config) }
                        (plot(outcome, "CPUs running jobs; the line is CPUs held", RUNNING, Some(HELD)))
                        (plot(outcome, "Jobs waiting", WAITING, None))
                    }
                }
            }
        }
    };
    page.into_string()
}

/// Its axes have room for any of `all`.
fn plot<'p>(
    outcome: &'p Outcome,
    all: &[Outcome],
    groups: &[&GroupName],
    title: &'p str,
    (layers, line): (Series, Option<Series>),
) -> Plot<'p> {
    let (report, totals) = (&outcome.report, || all.iter().map(|outcome| &outcome.report.all));
    Plot {
        title,
        layers: groups
            .iter()
            .map(|&name| (name.to_string(), report.groups.get(name).map_or(&[][..], layers)))
            .collect(),
        line: line.map(|line| line(&report.all)),
        highest: totals().flat_map(line.unwrap_or(layers)).fold(1.0, |most, &each| each.max(most)),
        points: totals().map(|figures| figures.cpus_held.len()).max().unwrap_or(0),
        start: report.start,
        seconds_per_point: report.seconds_per_point,
    }
}
