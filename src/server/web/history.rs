//! Each group's usage over time, from the workers that exist and the stored ones that have gone.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{model::*, server::Server};

pub const STEPS: usize = 120;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    #[default]
    Minutes,
    Hour,
    Day,
    Week,
}

impl Span {
    pub const ALL: [Self; 4] = [Self::Minutes, Self::Hour, Self::Day, Self::Week];

    fn step(self) -> Duration {
        minutes([10, 60, 24 * 60, 7 * 24 * 60][self as usize]) / STEPS as u32
    }

    pub fn words(self) -> &'static str {
        ["10 minutes", "1 hour", "1 day", "7 days"][self as usize]
    }
}

/// At [`STEPS`] instants, of which the last is less than a step ago. A group that has had no worker is left out.
pub type History = Arc<BTreeMap<GroupName, Vec<Usage>>>;

/// The past does not change, so each span is worked out once a step, however many are watching.
#[derive(Default)]
pub struct Past(Mutex<BTreeMap<Span, (Timestamp, History)>>);

impl Server {
    pub(super) async fn history(&self, span: Span, now: Timestamp) -> History {
        let (step, mut known) = (span.step(), self.past.0.lock().await);
        let start = Timestamp(now.0 - now.0 % step.as_millis() as i64).less(step * (STEPS as u32 - 1));
        if let Some((_, history)) = known.get(&span).filter(|(known, _)| *known == start) {
            return history.clone();
        }
        // The rest of the page is needed most when the database fails, and it says so.
        let gone = match self.view.store().filter(|_| self.sources().iter().all(|it| it.fresh || it.name != "database"))
        {
            Some(store) => store.past_stays(start, step).await.ok(),
            None => None,
        };
        let stay = |worker: &Worker| {
            let came = (worker.created - start).div_duration_f64(step).ceil() as usize;
            Stay { steps: came..STEPS, usage: worker.charge(), group: worker.offer.group.clone() }
        };
        let live = Vec::from_iter(self.broker().worker_records().map(stay));
        let is_whole = gone.is_some();
        let history = Arc::new(sum(gone.into_iter().flatten().chain(live)));
        known.extend(is_whole.then(|| (span, (start, history.clone()))));
        history
    }
}

fn sum(stays: impl Iterator<Item = Stay>) -> BTreeMap<GroupName, Vec<Usage>> {
    let mut history = BTreeMap::new();
    for Stay { group, steps, usage } in stays {
        let totals = history.entry(group).or_insert_with(|| vec![Usage::NONE; STEPS]);
        totals.iter_mut().take(steps.end).skip(steps.start).for_each(|total| *total += usage);
    }
    history
}
