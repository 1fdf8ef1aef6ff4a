//! The workers, filtered and a page at a time.

use maud::{Html, html};

use super::{Choices, Screen, widgets::*};
use crate::{control::Broker, model::*};

impl Screen<'_> {
    pub fn workers(&self, broker: &Broker) -> Html {
        let Choices { site, state, name, page, .. } = self.choices;
        let (is, part) = (|wanted: &str, own: &str| wanted.is_empty() || wanted == own, name.trim().to_lowercase());
        let found = broker.worker_records().filter(|worker| {
            self.shows(Some(&worker.offer.group))
                && is(site, &worker.offer.site)
                && is(state, worker.phase.label())
                && worker.name.contains(&part)
        });
        let found = Vec::from_iter(found);
        let last = found.len().saturating_sub(1) / MOST_ROWS;
        let page = last.min(*page);
        let shown = found.iter().skip(page * MOST_ROWS).take(MOST_ROWS).filter_map(|it| broker.worker(&it.name));
        let rows = shown.map(|worker| self.worker(&worker)).collect();

        let controls = html! {
            input #choose-name type="search" name="name" form="choices" placeholder="Name" aria-label="Part of a worker's name";
            (select_name("site", "All sites", site, self.status.sites.iter().map(|site| &*site.name)))
            (select_name("state", "All states", state, Phase::LABELS.into_iter()))
        };
        let body = html! {
            (table(&["Worker", "Group", "Site", "Flavor", "Age", "Jobs", "State", "Action"], rows, 0, "There is no such worker."))
            @if last > 0 {
                nav.pages aria-label="Pages of workers" {
                    button.small #previous type="button" data-page=(page.saturating_sub(1)) aria-disabled=(page == 0) { "Previous" }
                    span { "page " (page + 1) " of " (last + 1) ", " (counted(found.len(), "worker")) }
                    button.small #next type="button" data-page=(last.min(page + 1)) aria-disabled=(page == last) { "Next" }
                }
            }
        };
        section("workers", "Workers", controls, body)
    }

    fn worker(&self, WorkerStatus { worker, jobs }: &WorkerStatus) -> Html {
        let Worker { name, offer: OfferKey { group, site, flavor }, phase, created, .. } = worker;
        let tone = match phase.departure() {
            Some(cause) if cause.is_failure() => Tone::Bad,
            Some(_) => Tone::Plain,
            None if phase.is_arriving() => Tone::Busy,
            None => Tone::Good,
        };
        let may_drain = self.may_manage(group) && phase.departure().is_none();
        let question = format!("Drain {name}? Its jobs finish, and then it is deleted.");
        html! { tr id=(name) {
            (cell("Worker", why(name, name)))
            (cell("Group", &**group))
            (cell("Site", &**site))
            (cell("Flavor", &**flavor))
            (cell("Age", roughly(self.status.now - *created)))
            (cell("Jobs", jobs.map_or("-".into(), grouped)))
            (cell("State", html! { span {
                (pill(tone, phase.label()))
                @if let Some(cause) = phase.departure() { " " small { (cause) } }
                @if worker.is_kept(self.status.now) { " " small { "(kept)" } }
            } }))
            td.act { @if may_drain { (order("Drain", "POST", &format!("workers/{name}/drain"), &question)) } }
        } }
    }
}
