//! What waits and why, the filed requests, and the evicted jobs.

use std::cmp::Reverse;

use maud::{Html, html};

use super::{Screen, widgets::*};
use crate::{control::Broker, model::*};

impl Screen<'_> {
    pub fn queues(&self) -> Html {
        let mut waiting = Vec::from_iter(self.status.waiting.iter().filter(|it| self.shows(it.group.as_ref())));
        waiting.sort_by_key(|waiting| Reverse(waiting.count));
        let row = |waiting: &&Waiting| {
            let what = waiting.subject.to_string();
            let subject = match &waiting.subject {
                Subject::Jobs { schedd, first_job: Some(job), .. } => Some(format!("{schedd}#{job}")),
                Subject::Request { id, .. } => Some(id.to_string()),
                _ => None,
            };
            let state = match waiting.reason {
                Reason::Held => pill(Tone::Plain, "held"),
                _ if waiting.reason.is_granted() => pill(Tone::Busy, "granted"),
                _ => pill(Tone::Warn, "blocked"),
            };
            html! { tr {
                (cell("Group", waiting.group.as_deref().unwrap_or("none")))
                (cell("Waiting", waiting.amount()))
                (cell("What", subject.map_or(html! { (what) }, |subject| why(&subject, &what))))
                (cell("State", state))
                (cell("Why", &waiting.why))
            } }
        };
        let rows = waiting.iter().take(MOST_ROWS).map(row).collect();
        let columns = ["Group", "Waiting", "What", "State", "Why"];
        section("queues", "Queues", html! {}, table(&columns, rows, waiting.len(), "Nothing is waiting."))
    }

    pub fn requests(&self, broker: &Broker) -> Html {
        let open = Vec::from_iter(
            broker.requests(None, false).filter(|it| !it.is_job() && self.shows(Some(&it.filing.group))),
        );
        let row = |RequestStatus { request, state, ready, until, .. }| {
            let Filed { id, by, filing: Filing { group, ask, .. }, .. } = &request;
            let left = until.map_or(request.duration(), |until| (until - self.status.now).min(request.duration()));
            let question = format!("Cancel request {id} of {group} for {ask}? Running jobs go on.");
            html! { tr id=(id) {
                (cell("Request", why(id, id)))
                (cell("Group", &**group))
                (cell("For", request.filing.to_string()))
                (cell("State", pill(if state == RequestState::Filled { Tone::Good } else { Tone::Busy }, &label(&state))))
                (cell("Ready", ask.amount(ready)))
                (cell("Time left", roughly(left)))
                (cell("By", by))
                td.act { @if self.may_manage(group) { (order("Cancel", "DELETE", &format!("requests/{id}"), &question)) } }
            } }
        };
        let rows = open.iter().rev().take(MOST_ROWS).filter_map(|it| broker.request(&it.id).ok()).map(row).collect();
        let own = Vec::from_iter(self.status.groups.iter().map(|group| &group.name).filter(|it| self.may_manage(it)));
        let flavors = self.status.sites.iter().flat_map(|site| &site.flavors).map(|flavor| &*flavor.name);
        let controls = html! {
            @if !own.is_empty() {
                button.primary #new-request type="button" { "File a request" }
                datalist #own-groups { @for group in own { option { (&**group) } } }
                datalist #flavors { @for flavor in std::collections::BTreeSet::from_iter(flavors) { option { (flavor) } } }
            }
        };
        let columns = ["Request", "Group", "For", "State", "Ready", "Time left", "By", "Action"];
        section("requests", "Requests", controls, table(&columns, rows, open.len(), "No request is open."))
    }

    pub fn evictions(&self) -> Html {
        let recent = Vec::from_iter(self.status.recent_evictions().filter(|it| self.shows(Some(&it.group))));
        let row = |Eviction { job, group, at, claimant, work_lost, state, .. }: &Eviction| {
            let tone = match state {
                EvictionState::Leaving => Tone::Warn,
                EvictionState::Waiting => Tone::Busy,
                EvictionState::Rematched { .. } | EvictionState::Finished => Tone::Good,
                EvictionState::Removed => Tone::Bad,
                EvictionState::Untraced => Tone::Plain,
            };
            html! { tr {
                (cell("Job", why(&format!("{}#{}", job.schedd, job.id), &format!("{} on {}", job.id, job.schedd))))
                (cell("Group", &**group))
                (cell("When", format!("{} ago", roughly(self.status.now - *at))))
                (cell("For", claimant.to_string()))
                (cell("Work lost", counted(*work_lost, "core-second")))
                (cell("Now", pill(tone, &state.to_string())))
            } }
        };
        let rows = recent.iter().copied().take(MOST_ROWS).map(row).collect();
        let columns = ["Job", "Group", "When", "For", "Work lost", "Now"];
        section(
            "evictions",
            "Evictions",
            html! {},
            table(&columns, rows, recent.len(), "No job was evicted in the last day."),
        )
    }
}
