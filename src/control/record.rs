//! Puts what the core reports into the words of the record, which `updraft events` shows.

use super::Note;
use crate::model::*;

/// Its number is left to the caller.
pub fn entry(note: &Note, at: Timestamp) -> Entry {
    let about = |kind: &str, group: Option<&GroupName>, subject: Option<String>, text: String| Entry {
        number: 0,
        at,
        kind: kind.into(),
        group: group.cloned(),
        subject,
        by: None,
        text,
    };
    let worker =
        |kind, worker: &Worker, text| about(kind, Some(&worker.offer.group), Some(worker.name.to_string()), text);
    let job = |job: &JobId| Some(format!("{}#{}", job.schedd, job.id));
    match note {
        Note::Booting(it, purpose) => {
            worker("created", it, format!("a {} was asked of {} for {purpose}", it.offer.flavor, it.offer.site))
        }
        Note::Adopted(it) => worker("created", it, "adopted".into()),
        Note::Moved(it) => worker("worker", it, it.phase.to_string()),
        Note::Gone(it) => worker("worker", it, "gone".into()),
        Note::Taking(it, claimant) => worker("taken", it, Claimant::why(claimant.as_ref())),
        Note::Failed(failure) => {
            about("failure", Some(&failure.offer.group), Some(failure.worker.to_string()), failure.to_string())
        }
        Note::Eviction(it) => {
            about("eviction", Some(&it.group), job(&it.job), format!("evicted for {}; {}", it.claimant, it.state))
        }
        Note::Overdue(it, slot) => {
            about("eviction", None, job(it), format!("killed on {slot}, as it did not leave in time"))
        }
        Note::Waiting(it) => about("waiting", it.group.as_ref(), None, it.to_string()),
        Note::Trouble { with, error } => about("trouble", None, None, format!("trouble with {with}: {error}")),
        Note::Recovered(source) => about("trouble", None, None, format!("{source} works again")),
        Note::Change { kind, group, subject, by, text } => {
            Entry { by: by.clone(), ..about(kind, group.as_ref(), subject.clone(), text.clone()) }
        }
    }
}
