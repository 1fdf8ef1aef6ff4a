//! Each group's usage against its guarantee and its limit, now and over time.

use std::cmp::Reverse;

use maud::{Html, html};

use super::{
    Screen, chart,
    history::{History, STEPS, Span},
    widgets::*,
};
use crate::{model::*, plan::borrowed};

const MOST_CARDS: usize = 12;
const RESOURCES: [Dimension; 4] = [Dimension::Cpus, Dimension::Memory, Dimension::Gpus, Dimension::Workers];

impl Screen<'_> {
    pub fn groups(&self, history: &History) -> Html {
        let resource = self.resource();
        let mut groups = Vec::from_iter(self.status.groups.iter().filter(|group| self.shows(Some(&group.name))));
        let total = groups.len();
        // The busiest are shown, by name so that they keep their places.
        groups.sort_by_key(|group| Reverse((group.usage.get(resource), group.waiting)));
        groups.truncate(MOST_CARDS);
        groups.sort_by_key(|group| &group.name);

        let resources = RESOURCES.map(|resource| (label(&resource), unit(resource)));
        let spans = Span::ALL.map(|span| (label(&span), span.words()));
        let controls = html! {
            ul.legend {
                li.own { "its own" } li.borrowed { "borrowed" } li.guarantee { "guarantee" } li.limit { "limit" }
            }
            (select("resource", "Resource", &label(&resource), resources.iter().map(|(value, words)| (&**value, *words))))
            (select("span", "Time shown", &label(&self.choices.span), spans.iter().map(|(value, words)| (&**value, *words))))
        };
        let body = html! {
            div.cards { @for group in groups { (self.group(group, history)) } }
            @if total > MOST_CARDS { p.more { "These are the busiest of " (total) " groups. Choose another at the top." } }
        };
        section("groups", "Groups", controls, body)
    }

    fn group(&self, group: &GroupStatus, history: &History) -> Html {
        let (resource, span) = (self.resource(), self.choices.span.words());
        let (used, limit) = (group.usage.get(resource), group.limit.get(resource));
        let guarantee = Some(group.guarantee.get(resource)).filter(|&amount| amount > 0);
        let past = (0..STEPS).map(|step| history.get(&group.name).map_or(Usage::NONE, |past| past[step]));
        let parts = |usage: Usage| (usage.get(resource), (usage - borrowed(group.guarantee, usage)).get(resource));
        let (values, owned): (Vec<_>, Vec<_>) = past.chain([group.usage]).map(parts).unzip();
        let peak = values.iter().copied().max().unwrap_or(0);
        // A limit far above all else would flatten the chart.
        let most = peak.max(guarantee.unwrap_or(0));
        let top = limit.filter(|&limit| limit <= 4 * most).unwrap_or(0).max(most);
        let own = owned[STEPS];
        let show = |amount_or_none: Option<u64>| amount_or_none.map_or("none".into(), |count| amount(resource, count));
        let words =
            format!("{} of {} over the last {span}, at most {}", unit(resource), group.name, amount(resource, peak));
        html! {
            article.panel.card id={ "group:" (group.name) } {
                header {
                    h3 { (why(&group.name, &group.name)) }
                    @if group.waiting > 0 {
                        (pill(Tone::Warn, &format!("{} waiting, up to {}", grouped(group.waiting), roughly(seconds(group.longest_wait_seconds)))))
                    }
                }
                p.figure { (amount(resource, used)) " " small { (unit(resource)) } }
                (chart::bar(&[("own", own), ("borrowed", used - own)], guarantee, limit.unwrap_or(top).max(used)))
                dl {
                    div { dt { "guarantee" } dd { (show(guarantee)) } }
                    div { dt { "entitled to" } dd { (amount(resource, group.entitlement.get(resource))) } }
                    div { dt { "limit" } dd { (show(limit)) } }
                }
                (chart::over_time(&values, &owned, guarantee, limit, top, &words))
                p.axis aria-hidden="true" { span { (span) " ago" } span { "peak " (amount(resource, peak)) } span { "now" } }
            }
        }
    }
}
