//! The database: what a broker has stored, and the lease that guards it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{control::Batch, model::*};

#[derive(Clone, Debug, Default)]
pub struct Store {
    pub epoch: u64,
    batch: u64,
    pub workers: BTreeMap<WorkerName, Worker>,
    pub evictions: BTreeMap<(Timestamp, JobId), Eviction>,
    pub spent: BTreeMap<GroupName, Spent>,
    /// The workers for which the record says why they were made, and why they go.
    pub explained: BTreeSet<(String, bool)>,
    /// The lines of the record, if they are being kept.
    pub record: Option<Vec<Entry>>,
    requests: BTreeMap<FiledId, Filed>,
    jobs: BTreeMap<FiledId, ClusterJob>,
    rest: Stored,
}

impl Store {
    pub fn claim(&mut self, epoch: u64) -> Stored {
        (self.epoch, self.batch) = (epoch, 0);
        Stored {
            workers: self.workers.values().cloned().collect(),
            evictions: self.evictions.values().cloned().collect(),
            requests: self.requests.values().cloned().collect(),
            jobs: self.jobs.values().cloned().collect(),
            ..self.rest.clone()
        }
    }

    /// False if the writer has been deposed.
    pub fn write(&mut self, epoch: u64, batch: &Batch) -> bool {
        if epoch == self.epoch && batch.number == self.batch + 1 {
            self.batch += 1;
            batch.writes.iter().for_each(|write| self.apply(write));
        }
        (epoch, batch.number) == (self.epoch, self.batch)
    }

    fn apply(&mut self, write: &Write) {
        match write {
            Write::Worker(worker) => _ = self.workers.insert(worker.name.clone(), worker.clone()),
            Write::Forget(name) => _ = self.workers.remove(name),
            Write::Template(offer, template) => _ = self.rest.templates.insert(offer.clone(), template.clone()),
            Write::Eviction(record) => _ = self.evictions.insert((record.at, record.job.clone()), record.clone()),
            Write::PastUsage(usage) => self.rest.past_usage = usage.clone(),
            Write::Request(request) => _ = self.requests.insert(request.id.clone(), Filed::clone(request)),
            Write::Job(job) => _ = self.jobs.insert(job.id.clone(), ClusterJob::clone(job)),
            Write::Pauses(pauses) => self.rest.pauses = pauses.clone(),
            Write::Spent((day, group, _), spent) => {
                *self.spent.entry(group.clone()).or_default() += *spent;
                *self.rest.held.entry((group.clone(), *day)).or_default() += spent.held;
            }
            Write::Failure(failure) => {
                self.rest.failures.push(failure.clone());
                self.rest.failures.drain(..self.rest.failures.len().saturating_sub(Failure::RECENT));
            }
            Write::Entry(entry @ Entry { number, kind, subject, text, .. }) => {
                self.record.iter_mut().for_each(|record| record.push(entry.clone()));
                self.rest.last_entry = *number;
                let (Some(subject), is_going) = (subject.clone(), text.starts_with("deleting: ")) else { return };
                if kind == "created" || is_going {
                    self.explained.insert((subject, is_going));
                } else if text == "gone" {
                    [false, true]
                        .into_iter()
                        .for_each(|is_going| _ = self.explained.remove(&(subject.clone(), is_going)));
                }
            }
            Write::Gone(..)
            | Write::Uploads(..)
            | Write::Proxy(..)
            | Write::Token(..)
            | Write::Revoke(_)
            | Write::Prune(..) => {}
        }
    }
}
