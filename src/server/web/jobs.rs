//! The jobs on clusters. With no cluster there is no such section.

use maud::{Html, html};

use super::{Screen, chart::bar, widgets::*};
use crate::{control::Broker, model::*};

impl Screen<'_> {
    pub fn jobs(&self, broker: &Broker) -> Html {
        if self.status.sites.iter().all(|site| site.tasks.is_none()) {
            return html! {};
        }
        let is_shown = |it: &&Filed| {
            self.shows(Some(&it.filing.group)) && it.end.as_ref().is_none_or(|end| self.status.now - end.at < DAY)
        };
        let mut jobs = Vec::from_iter(broker.jobs().filter(is_shown));
        jobs.sort_by_key(|job| (job.end.is_some(), std::cmp::Reverse(job.filed)));
        let rows = jobs
            .iter()
            .take(MOST_ROWS)
            .filter_map(|it| broker.job(&it.id).ok())
            .map(|it| self.job(&it.status))
            .collect();
        let may_submit =
            |group: &&GroupName| self.status.leadership.is_leader && self.who.role(Some(group)) >= Role::Member;
        let own = Vec::from_iter(self.status.groups.iter().map(|group| &group.name).filter(may_submit));
        let controls = html! {
            @if !own.is_empty() {
                button.primary #new-job type="button" { "Submit a job" }
                datalist #job-groups { @for group in own { option { (&**group) } } }
            }
        };
        let columns = ["Job", "Group", "State", "Tasks", "By", "Action"];
        section(
            "jobs",
            "Jobs",
            controls,
            table(&columns, rows, jobs.len(), "No job is open, or has ended in the last day."),
        )
    }

    fn job(&self, job: &JobStatus) -> Html {
        let JobStatus { id, name, group, by, state, started, end, .. } = job;
        let tone = match state {
            TaskState::Succeeded => Tone::Good,
            TaskState::Failed => Tone::Bad,
            TaskState::Unknown | TaskState::Paused => Tone::Warn,
            TaskState::Cancelled => Tone::Plain,
            TaskState::Waiting | TaskState::Queued | TaskState::Running => Tone::Busy,
        };
        let parts = [("good", TaskState::Succeeded), ("bad", TaskState::Failed), ("busy", TaskState::Running)];
        let parts = parts.map(|(class, wanted)| (class, job.count(|state| state == wanted)));
        let (verb, path) = if *state == TaskState::Paused { ("Resume", "resume") } else { ("Pause", "pause") };
        html! { tr id=(id) {
            (cell("Job", html! { (why(id, id)) " " (name.as_deref().unwrap_or_default()) }))
            (cell("Group", &**group))
            (cell("State", pill(tone, &label(state))))
            (cell("Tasks", html! { div { (job.progress()) (bar(&parts, None, job.count(|_| true))) } }))
            (cell("By", by))
            td.act { @if self.who.controls(group, by) {
                @if started.is_some() { button.small type="button" data-output=(id) { "Output" } " " }
                @if end.is_none() && self.status.leadership.is_leader {
                    (order(verb, "POST", &format!("jobs/{id}/{path}"), &format!("{verb} job {id}?"))) " "
                    (order("Cancel", "DELETE", &format!("jobs/{id}"), &format!("Cancel job {id}? Its running tasks are ended.")))
                }
            } }
        } }
    }
}
