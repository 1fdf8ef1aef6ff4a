//! Each site's health, and the workers that have lately failed.

use maud::{Html, html};

use super::{Screen, chart::bar, widgets::*};
use crate::model::*;

const MOST_FAILURES: usize = 3;

impl Screen<'_> {
    pub fn sites(&self) -> Html {
        let body = html! {
            div.cards { @for site in &self.status.sites { (self.site(site)) } }
            @if self.status.sites.is_empty() { p.panel.empty { "No site is configured." } }
        };
        section("sites", "Sites", html! {}, body)
    }

    fn site(&self, site: &SiteStatus) -> Html {
        let resource = self.resource();
        let (used, capacity) = (site.usage.get(resource), site.capacity.get(resource));
        let health = match site {
            SiteStatus { error: Some(_), .. } => pill(Tone::Bad, "unreachable"),
            _ if !site.breakers.is_empty() => pill(Tone::Warn, "backing off"),
            _ if site.strays > 0 => pill(Tone::Warn, &counted(site.strays, "stray server")),
            _ => pill(Tone::Good, "healthy"),
        };
        let quota = site.quota.and_then(|quota| Some([quota.used.get(resource), quota.limit.get(resource)?]));
        let quota = quota.map(|amounts| amounts.map(|count| amount(resource, count)).join(" of "));
        let states = Phase::LABELS.into_iter().filter_map(|state| {
            site.workers.get(state).filter(|&&count| count > 0).map(|&count| format!("{} {state}", grouped(count)))
        });
        let states = Some(Vec::from_iter(states).join(", ")).filter(|states| !states.is_empty());
        let failures = self.status.recent_failures().filter(|failure| failure.offer.site == site.name);
        html! {
            article.panel.card id={ "site:" (site.name) } {
                header { h3 { (site.name) } (health) }
                p.figure {
                    (amount(resource, used)) " "
                    small { @if let Some(capacity) = capacity { "of " (amount(resource, capacity)) " " } (unit(resource)) }
                }
                (bar(&[("own", used)], None, capacity.unwrap_or(used)))
                dl {
                    @if site.tasks.is_none() || !site.flavors.is_empty() {
                        div { dt { "workers" } dd { (states.as_deref().unwrap_or("none")) } }
                        div { dt { "joins in" } dd { (site.boot_seconds.map_or("not known".into(), |time| roughly(seconds(time)))) } }
                    }
                    @if let Some(load) = site.load {
                        div { dt { "free CPUs" } dd { (grouped(load.free_cpus)) } }
                        div { dt { "jobs queued" } dd { (grouped(load.queued)) } }
                    } @else {
                        div { dt { "quota" } dd { (quota.as_deref().unwrap_or("none")) } }
                    }
                }
                @if let Some(storage) = site.storage { p { small { "Storage: " (storage) } } }
                ul.faults {
                    @if let Some(error) = &site.error { li { (error) } }
                    @for failure in failures.take(MOST_FAILURES) {
                        li { (why(&failure.worker, &failure.worker)) ", " (roughly(self.status.now - failure.at)) " ago: " (failure) }
                    }
                }
            }
        }
    }
}
