//! Requests that come after others. One can name only those filed before it, so there is never a cycle.

use super::Broker;
use crate::model::*;

const MOST_DEPENDENCIES: usize = 100;

pub enum Turn<'f> {
    Come,
    After(&'f FiledId),
    /// This one has ended without the success that was asked for.
    Never(&'f FiledId),
}

impl Broker {
    /// One that has been forgotten was met, or its end would have cancelled this one.
    pub(super) fn turn_of<'f>(&self, filing: &'f Filing) -> Turn<'f> {
        let known = || filing.after.iter().filter_map(|after| Some((after, self.requests.get(&after.id)?)));
        let failed = known().find(|(after, it)| after.needs_success && it.end.is_some() && !it.has_succeeded());
        match (failed, known().find(|(_, it)| it.end.is_none())) {
            (Some((after, _)), _) => Turn::Never(&after.id),
            (None, Some((after, _))) => Turn::After(&after.id),
            (None, None) => Turn::Come,
        }
    }

    pub(super) fn check_dependencies(&self, filing: &Filing, siblings: &[&Filed]) -> Result<(), Refusal> {
        let unknown = filing
            .after
            .iter()
            .find(|after| self.requests.get(&after.id).is_none() && siblings.iter().all(|it| it.id != after.id));
        Err(Refusal::Invalid(match (unknown, self.turn_of(filing)) {
            _ if filing.after.len() > MOST_DEPENDENCIES => {
                format!("a request may come after at most {MOST_DEPENDENCIES} others")
            }
            (Some(after), _) => format!("there is no request {} to come after", after.id),
            (None, Turn::Never(id)) => format!("request {id} has ended, and has not succeeded"),
            (None, _) => return Ok(()),
        }))
    }
}
