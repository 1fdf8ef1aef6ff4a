//! Things to do at a time. Those of one time keep their order, so that a run is the same each time.

use std::collections::BTreeMap;

use crate::model::Timestamp;

pub struct Agenda<T> {
    items: BTreeMap<(Timestamp, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, at: Timestamp, item: T) {
        self.added += 1;
        self.items.insert((at, self.added), item);
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.items.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn pop_until(&mut self, until: Timestamp) -> Option<(Timestamp, T)> {
        let ((at, _), item) = self.items.first_entry().filter(|first| first.key().0 <= until)?.remove_entry();
        Some((at, item))
    }
}
