//! The pieces that the sections share. A control with `form="choices"` is sent with each fetch.

use maud::{Html, html};

use crate::model::*;

/// Of each list. A group's own page, or the CLI, has the rest.
pub const MOST_ROWS: usize = 25;

pub fn section(id: &str, title: &str, controls: Html, body: Html) -> Html {
    html! {
        section id=(id) aria-labelledby={ (id) "-title" } {
            header { h2 id={ (id) "-title" } { (title) } div.controls { (controls) } }
            (body)
        }
    }
}

/// On a phone each row is a card, and [`cell`] names its values.
pub fn table(columns: &[&str], rows: Vec<Html>, total: usize, if_empty: &str) -> Html {
    html! {
        div.panel {
            @if rows.is_empty() { p.empty { (if_empty) } } @else {
                table {
                    thead { tr { @for column in columns { th scope="col" { (column) } } } }
                    tbody { @for row in &rows { (row) } }
                }
            }
            @if total > rows.len() { p.more { "and " (grouped((total - rows.len()) as u64)) " more" } }
        }
    }
}

pub fn cell(column: &str, value: impl maud::ToHtml) -> Html {
    html! { td data-column=(column) { (value) } }
}

/// Each option is a value and its words.
pub fn select<'o>(name: &str, label: &str, chosen: &str, options: impl Iterator<Item = (&'o str, &'o str)>) -> Html {
    html! {
        select id={ "choose-" (name) } name=(name) form="choices" aria-label=(label) {
            @for (value, words) in options { option value=(value) selected[value == chosen] { (words) } }
        }
    }
}

pub fn select_name<'o>(name: &str, all: &'o str, chosen: &str, names: impl Iterator<Item = &'o str>) -> Html {
    select(name, name, chosen, [("", all)].into_iter().chain(names.map(|name| (name, name))))
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Busy,
    Warn,
    Bad,
    Plain,
}

pub fn pill(tone: Tone, words: &str) -> Html {
    html! { span class={ "pill " (["good", "busy", "warn", "bad", "plain"][tone as usize]) } { (words) } }
}

/// A name that answers "why?" when it is pressed.
pub fn why(subject: &str, words: &str) -> Html {
    html! { button.why type="button" data-why=(subject) title={ "Why? " (subject) } { (words) } }
}

/// It asks `question` first, and then calls the API.
pub fn order(words: &str, method: &str, path: &str, question: &str) -> Html {
    html! { button.small type="button" data-method=(method) data-path=(path) data-question=(question) { (words) } }
}

pub fn amount(dimension: Dimension, count: u64) -> String {
    match dimension {
        Dimension::Memory => format!("{} GiB", grouped((count + 512) >> 10)),
        _ => grouped(count),
    }
}

pub fn unit(dimension: Dimension) -> &'static str {
    match dimension {
        Dimension::Workers => "workers",
        Dimension::Cpus => "CPUs",
        Dimension::Memory => "memory",
        Dimension::Disk => "disk",
        Dimension::Gpus => "GPUs",
    }
}
