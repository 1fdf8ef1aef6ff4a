//! Logs what the core reports.

use tracing::{info, warn};

use crate::{control::Note, model::*};

fn log_eviction(eviction: &Eviction) {
    let Eviction { job: JobId { schedd, id }, group, slot, claimant, work_lost, state, .. } = eviction;
    let method = label(&eviction.method);
    match state {
        EvictionState::Leaving => {
            info!(job = id, %schedd, %group, slot, method, work_lost, r#for = claimant.to_string(), "evicting")
        }
        _ => info!(job = id, %schedd, %group, "evicted job: {state}"),
    }
}

pub fn log(note: &Note) {
    match note {
        Note::Booting(Worker { name, offer, .. }, purpose) => {
            info!(worker = %name, group = %offer.group, site = %offer.site, flavor = %offer.flavor, purpose, "creating");
        }
        Note::Adopted(Worker { name, offer, .. }) => {
            info!(worker = %name, group = %offer.group, site = %offer.site, "adopted")
        }
        Note::Moved(Worker { name, phase, .. }) => {
            info!(worker = %name, why = phase.departure().map(|cause| cause.to_string()), "{}", phase.label());
        }
        Note::Gone(Worker { name, .. }) => {
            info!(worker = %name, "gone");
        }
        Note::Failed(failure) => {
            warn!(worker = %failure.worker, why = failure.to_string(), console = failure.console, "failed")
        }
        Note::Taking(Worker { name, .. }, claimant) => {
            info!(worker = %name, r#for = claimant.as_ref().map_or("a limit".into(), ToString::to_string), "taking back");
        }
        Note::Eviction(eviction) => log_eviction(eviction),
        Note::Overdue(job, slot) => {
            warn!(job = job.id, schedd = %job.schedd, slot, "killing a job that has not left in time");
        }
        Note::Change { subject, by, text, .. } => info!(subject, by, "{text}"),
        Note::Waiting(waiting) => {
            info!(group = waiting.group.as_deref(), count = waiting.count, why = waiting.why, "waiting")
        }
        Note::Trouble { with, error } => warn!(error, "trouble with {with}"),
        Note::Recovered(source) => info!("{source} works again"),
    }
}
