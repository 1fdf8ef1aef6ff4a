//! Lists, a page at a time.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Problem;

const MOST: u64 = 1000;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The last page's `next`.
    pub after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u64>,
}

impl Paging {
    pub fn limit(&self) -> Result<u64, Problem> {
        Some(self.limit.unwrap_or(100))
            .filter(|limit| (1..=MOST).contains(limit))
            .ok_or(Problem::invalid(format!("`limit` is from 1 to {MOST}")))
    }

    /// By a key that is unique, so that a list that changes between pages repeats and skips nothing.
    pub fn of<T>(&self, items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> String) -> Result<Page<T>, Problem> {
        let keyed = items.into_iter().map(|item| (key(&item), item));
        let mut rest: Vec<_> = keyed.filter(|(key, _)| self.after.as_ref().is_none_or(|after| key > after)).collect();
        rest.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.of_rest(rest.into_iter().map(|(_, item)| item), key)
    }

    /// For items that are already in order, and begin after `after`.
    pub fn of_rest<T>(
        &self,
        mut rest: impl Iterator<Item = T>,
        key: impl Fn(&T) -> String,
    ) -> Result<Page<T>, Problem> {
        let items: Vec<_> = rest.by_ref().take(self.limit()? as usize).collect();
        Ok(Page { next: rest.next().and(items.last()).map(key), items })
    }
}
