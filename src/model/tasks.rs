//! Sets of an array's indices, as people write them: `1-1000`, `1,5,9-12` or `0-90:10`.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

use super::grouped;

const MOST_TASKS: u64 = 100_000;
const HIGHEST_INDEX: u32 = 999_999_999;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TaskSet(RangeInclusiveSet<u32>);

impl TaskSet {
    pub fn len(&self) -> u64 {
        self.ranges().map(length).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, task: u32) -> bool {
        self.0.contains(&task)
    }

    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = &RangeInclusive<u32>> {
        self.0.iter()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.ranges().cloned().flatten()
    }

    pub fn insert_all(&mut self, tasks: &Self) {
        tasks.ranges().for_each(|range| self.insert(range.clone()));
    }

    pub fn insert(&mut self, tasks: RangeInclusive<u32>) {
        self.0.insert(tasks);
    }

    /// Whether it was there.
    pub fn remove(&mut self, task: u32) -> bool {
        let was_there = self.contains(task);
        self.0.remove(task..=task);
        was_there
    }

    pub fn take_first(&mut self, count: u64) -> Self {
        let taken = Self::from_iter(self.iter().take(count as usize));
        taken.ranges().for_each(|range| self.0.remove(range.clone()));
        taken
    }
}

fn length(range: &RangeInclusive<u32>) -> u64 {
    u64::from(range.end() - range.start()) + 1
}

impl FromIterator<u32> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u32>>(tasks: I) -> Self {
        Self(tasks.into_iter().map(|task| task..=task).collect())
    }
}

impl From<RangeInclusive<u32>> for TaskSet {
    fn from(range: RangeInclusive<u32>) -> Self {
        Self([range].into())
    }
}

impl FromStr for TaskSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text:.60}` is not a set of indices such as 1-1000, 1,5,9-12 or 0-90:10");
        let number = |text: &str| text.trim().parse().ok().filter(|&it| it <= HIGHEST_INDEX).ok_or_else(wrong);
        let (mut tasks, mut written) = (Self::default(), 0);
        for part in text.split(',').filter(|_| !text.is_empty()) {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (range, step) = (number(first)?..=number(last)?, number(step)?);
            if range.is_empty() || step == 0 {
                return Err(wrong());
            }
            written += length(&range).div_ceil(step.into());
            match step {
                _ if written > MOST_TASKS => return Err(format!("an array has at most {} tasks", grouped(MOST_TASKS))),
                1 => tasks.insert(range),
                _ => range.step_by(step as usize).for_each(|task| tasks.insert(task..=task)),
            }
        }
        Ok(tasks)
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranges().enumerate().try_for_each(|(place, range)| {
            write!(f, "{}{}", if place > 0 { "," } else { "" }, range.start())?;
            if length(range) > 1 { write!(f, "-{}", range.end()) } else { Ok(()) }
        })
    }
}

impl TryFrom<String> for TaskSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TaskSet> for String {
    fn from(tasks: TaskSet) -> Self {
        tasks.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_usual_spellings_are_read_and_the_rest_refused() {
        let read = |text: &str| text.parse::<TaskSet>().map(String::from);
        assert_eq!(read(" 7, 1 - 3,2,10-30:10").unwrap(), "1-3,7,10,20,30");
        for wrong in ["3-1", "1-", "1-9:0", "a", "1,,2", "1-1000000000", "1-10%2"] {
            assert!(read(wrong).unwrap_err().contains("is not a set of indices"), "{wrong}");
        }
        assert!(read("0-100000").unwrap_err().contains("at most 100,000"));
    }

    proptest! {
        #![proptest_config(crate::seeded(1024))]

        #[test]
        fn whatever_is_read_is_written_as_the_same_set(text in "([0-9]{1,3}[-,:]?|[0-9]{9,11}|\\PC){0,6}") {
            if let Ok(tasks) = text.parse::<TaskSet>() {
                prop_assert_eq!(tasks.len(), tasks.iter().count() as u64);
                prop_assert_eq!(tasks.to_string().parse(), Ok(tasks));
            }
        }
    }
}
