//! Record first, then act. An action that could do harm waits here until all that was decided before
//! it is stored, in a transaction that also shows that this broker still leads.
//!
//! One batch is with the store at a time, so a slow store gets fewer and larger ones and stalls no reading.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{Action, Call, Effects, Event, Reply, record};
use crate::model::*;

const NOT_STORED: &str = "the database did not put it on record in time";
/// A transaction must be short beside the lease. One step's writes are never split.
const BATCH_WRITES: usize = 1000;
/// An action that has waited longer is dropped: the lease may have lapsed since, or the slot changed hands.
const LONGEST_WAIT: Duration = seconds(10);
/// Past this many in an outage of the store, lines of the record are dropped. State never is.
const MOST_WAITING: usize = 200_000;

/// A repeat has the same number, so that the store can tell one whose answer was lost.
#[derive(Clone, Debug)]
pub struct Batch {
    pub number: u64,
    pub writes: Arc<[Write]>,
}

/// `T` is whoever waits to hear that their order is stored.
pub struct Outbox<T> {
    queue: VecDeque<Parcel<T>>,
    /// With the store, or to be sent again.
    sent: Option<(Batch, Parcel<T>)>,
    is_under_way: bool,
    is_failing: bool,
    waiting_writes: usize,
    last_batch: u64,
    last_entry: u64,
}

struct Parcel<T> {
    writes: Vec<Write>,
    /// Each with when it was decided.
    actions: Vec<(Timestamp, Action)>,
    askers: Vec<T>,
}

/// What the outer layer has to do now.
pub struct Released<T> {
    pub actions: Vec<Action>,
    /// For the core, in order: how the store does, and the actions that will not be carried out.
    pub events: Vec<Event>,
    /// Each with whether their order is stored.
    pub askers: Vec<(T, bool)>,
}

impl<T> Released<T> {
    fn take(&mut self, parcel: &mut Parcel<T>, is_stored: bool, now: Timestamp) {
        self.askers.extend(parcel.askers.drain(..).map(|asker| (asker, is_stored)));
        for (decided, action) in parcel.actions.drain(..) {
            match action {
                _ if is_stored && now - decided <= LONGEST_WAIT => self.actions.push(action),
                Action::Call(worker, Call::Fence { .. } | Call::Unfence(_) | Call::Delete(..)) => {
                    self.events.push(Event::Called(worker, Reply::Withheld))
                }
                _ => self.events.push(action.failed(SiteError::refused(NOT_STORED))),
            }
        }
    }
}

impl<T> Outbox<T> {
    pub fn new(last_entry: u64) -> Self {
        let queue = VecDeque::new();
        Self { queue, sent: None, is_under_way: false, is_failing: false, waiting_writes: 0, last_batch: 0, last_entry }
    }

    pub fn push(&mut self, effects: Effects, asker: Option<T>, now: Timestamp) -> Released<T> {
        let Effects { mut writes, mut actions, notes, .. } = effects;
        for note in notes.iter().filter(|_| self.waiting_writes < MOST_WAITING) {
            self.last_entry += 1;
            writes.push(Write::Entry(Entry { number: self.last_entry, ..record::entry(note, now) }));
        }
        let guarded = actions.extract_if(.., |action| action.needs_lease()).map(|action| (now, action)).collect();
        let mut parcel = Parcel { writes, actions: guarded, askers: asker.into_iter().collect() };
        let mut released = Released { actions, events: Vec::new(), askers: Vec::new() };
        if self.is_failing {
            released.take(&mut parcel, false, now);
        }
        self.waiting_writes += parcel.writes.len();
        match self.queue.back_mut().filter(|last| last.writes.len() + parcel.writes.len() <= BATCH_WRITES) {
            Some(last) => {
                last.writes.append(&mut parcel.writes);
                last.actions.append(&mut parcel.actions);
                last.askers.append(&mut parcel.askers);
            }
            None if parcel.writes.len() + parcel.actions.len() + parcel.askers.len() > 0 => {
                self.queue.push_back(parcel)
            }
            None => {}
        }
        released
    }

    /// The next batch, unless one is with the store. `even_empty` is for renewing the lease.
    pub fn send(&mut self, even_empty: bool) -> Option<Batch> {
        if self.is_under_way {
            return None;
        }
        if self.sent.is_none() {
            let empty = even_empty.then(|| Parcel { writes: Vec::new(), actions: Vec::new(), askers: Vec::new() });
            let mut parcel = self.queue.pop_front().or(empty)?;
            self.last_batch += 1;
            self.sent =
                Some((Batch { number: self.last_batch, writes: std::mem::take(&mut parcel.writes).into() }, parcel));
        }
        self.is_under_way = true;
        self.sent.as_ref().map(|(batch, _)| batch.clone())
    }

    /// Takes the store's answer to the batch that was sent.
    pub fn answer(&mut self, is_stored: bool, now: Timestamp) -> Released<T> {
        let events = Vec::from_iter((self.is_failing == is_stored).then_some(Event::Store { is_up: is_stored }));
        (self.is_under_way, self.is_failing) = (false, !is_stored);
        let mut released = Released { actions: Vec::new(), events, askers: Vec::new() };
        if let Some((batch, mut parcel)) = self.sent.take_if(|_| is_stored) {
            self.waiting_writes -= batch.writes.len();
            released.take(&mut parcel, true, now);
        } else {
            let parcels = self.sent.iter_mut().map(|(_, parcel)| parcel).chain(&mut self.queue);
            parcels.for_each(|parcel| released.take(parcel, false, now));
        }
        released
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    pub fn is_empty(&self) -> bool {
        self.sent.is_none() && self.queue.is_empty()
    }
}
