//! Bars and charts, as SVG that stretches to its box.

use std::fmt::Write;

use maud::{Html, html};

/// `parts` are laid end to end, each with its class.
pub fn bar(parts: &[(&str, u64)], mark: Option<u64>, whole: u64) -> Html {
    let percent = |amount: u64| format!("{:.2}%", (100.0 * amount as f64 / whole.max(1) as f64).min(100.0));
    let starts = parts.iter().scan(0, |end, (_, amount)| Some(std::mem::replace(end, *end + amount)));
    html! {
        svg.bar aria-hidden="true" {
            @for (&(class, amount), start) in parts.iter().zip(starts) {
                rect class=(class) x=(percent(start)) width=(percent(amount)) height="100%" {}
            }
            @if let Some(mark) = mark { line.mark x1=(percent(mark)) x2=(percent(mark)) y2="100%" {} }
        }
    }
}

/// Usage in steps, in another colour above the part that is `owned`. `top` is the scale's, and a line above it is left out.
pub fn over_time(
    values: &[u64],
    owned: &[u64],
    guarantee: Option<u64>,
    limit: Option<u64>,
    top: u64,
    words: &str,
) -> Html {
    let y = |value: u64| format!("{:.1}", 100.0 - 94.0 * value as f64 / top.max(1) as f64);
    let outline = |values: &[u64]| {
        let mut path = String::new();
        for run in values.chunk_by(|a, b| a == b) {
            write!(path, "V{}h{}", y(run[0]), run.len()).ok();
        }
        path
    };
    let (all, own) = (outline(values), outline(owned));
    html! {
        svg.chart viewBox={ "0 0 " (values.len()) " 100" } preserveAspectRatio="none" role="img" aria-label=(words) {
            path.borrowed d={ "M0 100" (all) "V100z" } {}
            path.own d={ "M0 100" (own) "V100z" } {}
            path.edge d={ "M0 " (y(values[0])) (all) } {}
            @for (class, level) in [("guarantee", guarantee), ("limit", limit)] {
                @if let Some(level) = level.filter(|&level| level <= top) { path class=(class) d={ "M0 " (y(level)) "h" (values.len()) } {} }
            }
        }
    }
}
