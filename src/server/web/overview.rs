//! The top of the page: what needs a look, and the totals.

use maud::{Html, html};

use super::{Screen, chart::bar, widgets::*};
use crate::model::*;

const MOST_WARNINGS: usize = 5;

impl Screen<'_> {
    pub fn overview(&self) -> Html {
        let (Status { broker, dry_run, groups, sites, waiting, evictions, .. }, resource) =
            (self.status, self.resource());
        let warnings = Vec::from_iter(self.status.warnings());
        let used: u64 = sites.iter().map(|site| site.usage.get(resource)).sum();
        let borrowed: u64 = groups.iter().map(|it| it.borrowed.get(resource)).sum();
        let capacity = sites.iter().map(|site| site.capacity.get(resource)).sum::<Option<u64>>();
        let in_states = |states: &[&str]| -> u64 {
            sites.iter().flat_map(|site| states.iter().filter_map(|state| site.workers.get(*state))).sum()
        };
        let [coming, ready, going] = [&["intended", "booting"][..], &["ready"], &["fenced", "deleting"]].map(in_states);
        let jobs = waiting.iter().filter(|it| matches!(it.subject, Subject::Jobs { .. }) && it.reason != Reason::Held);
        let [granted, blocked] = [true, false]
            .map(|wanted| jobs.clone().filter(|it| it.reason.is_granted() == wanted).map(|it| it.count).sum::<u64>());
        let [leaving, requeued] = [EvictionState::Leaving, EvictionState::Waiting]
            .map(|state| evictions.iter().filter(|eviction| eviction.state == state).count() as u64);
        let tile = |title: &str, figure: String, bar: Html, detail: String| {
            html! { div.panel.tile { h2 { (title) } p.figure { (figure) } (bar) p.detail { (detail) } } }
        };
        html! {
            section #overview aria-label="Overview" {
                header {
                    h1 { (broker) }
                    @if *dry_run { (pill(Tone::Busy, "dry run")) }
                    @if warnings.is_empty() { (pill(Tone::Good, "all is well")) } @else { (pill(Tone::Warn, "needs a look")) }
                    div.controls {
                        span #who { (self.who.name) @if self.who.is_admin { " (admin)" } }
                        (select_name("group", "All groups", &self.choices.group, groups.iter().map(|group| &*group.name)))
                    }
                }
                ul #warnings hidden[warnings.is_empty()] {
                    @for warning in warnings.iter().take(MOST_WARNINGS) { li { (warning) } }
                    @if warnings.len() > MOST_WARNINGS { li { "and " (warnings.len() - MOST_WARNINGS) " more; see `updraft status`" } }
                }
                div.tiles {
                    (tile(
                        &format!("{} in use", unit(resource)),
                        amount(resource, used),
                        bar(&[("own", used.saturating_sub(borrowed)), ("borrowed", borrowed)], None, capacity.unwrap_or(used)),
                        capacity.map_or("with no limit".into(), |capacity| format!("of {}", amount(resource, capacity))),
                    ))
                    (tile(
                        "workers",
                        grouped(coming + ready + going),
                        bar(&[("good", ready), ("own", coming), ("plain", going)], None, coming + ready + going),
                        format!("{} ready, {} coming, {} going", grouped(ready), grouped(coming), grouped(going)),
                    ))
                    (tile(
                        "jobs waiting",
                        grouped(granted + blocked),
                        bar(&[("own", granted), ("warn", blocked)], None, granted + blocked),
                        format!("{} granted, {} blocked", grouped(granted), grouped(blocked)),
                    ))
                    (tile(
                        "open evictions",
                        grouped(leaving + requeued),
                        bar(&[("warn", leaving), ("own", requeued)], None, leaving + requeued),
                        format!("{} leaving, {} back in the queue", grouped(leaving), grouped(requeued)),
                    ))
                }
            }
        }
    }
}
