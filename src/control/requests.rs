//! The filed requests, kept so that neither filing one nor a pass looks at all that have ended.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Values},
    ops::Bound,
    sync::Arc,
};

use rustc_hash::FxHashMap;

use crate::{model::*, plan::backfill::Habit};

/// In the order of filing.
pub type Place = (Timestamp, FiledId);

#[derive(Clone, Debug, Default)]
pub struct Requests {
    all: BTreeMap<Place, Arc<Filed>>,
    open: BTreeMap<Place, Arc<Filed>>,
    by_id: FxHashMap<FiledId, Arc<Filed>>,
    /// By author and key.
    by_key: FxHashMap<(String, String), FiledId>,
    ends: BTreeSet<(Timestamp, FiledId)>,
    filings: FxHashMap<GroupName, VecDeque<Timestamp>>,
    /// By author.
    habits: FxHashMap<String, Habit>,
}

fn key(request: &Filed) -> Option<(String, String)> {
    Some((request.by.clone(), request.filing.key.clone()?))
}

impl Requests {
    /// A stored time lies ahead if it was taken from a clock that was wrong.
    pub fn new(mut stored: Vec<Filed>, now: Timestamp) -> Self {
        let mut requests = Self::default();
        stored.sort_by_key(|request| request.filed);
        for it in stored {
            requests.save(Filed {
                filed: it.filed.min(now),
                queued: it.queued.map(|queued| queued.min(now)),
                started: it.started.map(|started| started.min(now)),
                ..it
            });
        }
        requests
    }

    pub fn save(&mut self, request: Filed) {
        let (place, request) = ((request.filed, request.id.clone()), Arc::new(request));
        if self.by_id.insert(request.id.clone(), request.clone()).is_none() {
            self.by_key.extend(key(&request).map(|key| (key, request.id.clone())));
            let filings = self.filings.entry(request.filing.group.clone()).or_default();
            filings.drain(..filings.partition_point(|&at| request.filed - at >= DAY));
            filings.push_back(request.filed);
        }
        if let Some((started, end)) = request.started.zip(request.end.as_ref()).filter(|_| !request.is_job()) {
            self.habits.entry(request.by.clone()).or_default().learn(request.duration(), end.at - started);
        }
        match &request.end {
            Some(end) => _ = (self.open.remove(&place), self.ends.insert((end.at, request.id.clone()))),
            None => _ = self.open.insert(place.clone(), request.clone()),
        }
        self.all.insert(place, request);
    }

    pub fn forget_old(&mut self, now: Timestamp, mut forget: impl FnMut(&FiledId)) {
        while let Some((_, id)) = self
            .ends
            .first()
            .is_some_and(|(end, _)| now - *end >= Filed::MEMORY)
            .then(|| self.ends.pop_first())
            .flatten()
        {
            let Some(request) = self.by_id.remove(&id) else { continue };
            forget(&id);
            self.all.remove(&(request.filed, id));
            key(&request).map(|key| self.by_key.remove(&key));
        }
    }

    pub fn habit_of(&self, author: &str) -> Habit {
        self.habits.get(author).copied().unwrap_or_default()
    }

    pub fn get(&self, id: &FiledId) -> Option<&Filed> {
        self.by_id.get(id).map(Arc::as_ref)
    }

    pub fn with_key(&self, by: &str, key: &str) -> Option<&Filed> {
        self.get(self.by_key.get(&(by.to_owned(), key.to_owned()))?)
    }

    pub fn open(&self) -> Values<'_, Place, Arc<Filed>> {
        self.open.values()
    }

    pub fn after(&self, place: Option<Place>, with_ended: bool) -> impl Iterator<Item = &Filed> {
        let from = place.map_or(Bound::Unbounded, Bound::Excluded);
        if with_ended { &self.all } else { &self.open }.range((from, Bound::Unbounded)).map(|(_, request)| &**request)
    }

    pub fn filed_in_a_day(&self, group: &GroupName, now: Timestamp) -> usize {
        self.filings.get(group).map_or(0, |times| times.len() - times.partition_point(|&at| now - at >= DAY))
    }
}
