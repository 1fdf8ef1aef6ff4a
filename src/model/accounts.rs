//! Who used what, by the day.

use std::ops::{AddAssign, Range};

use jiff::{ToSpan, civil::Date};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{GroupName, SiteName, Timestamp, Usage};

const EPOCH: Date = jiff::civil::date(1970, 1, 1);
const DAY_MS: i64 = 86_400_000;

/// Days since 1970, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub i64);

impl Day {
    pub fn of(time: Timestamp) -> Self {
        Self(time.0.div_euclid(DAY_MS))
    }

    pub fn start(self) -> Timestamp {
        Timestamp(self.0 * DAY_MS)
    }

    pub fn date(self) -> Date {
        EPOCH.saturating_add(self.0.days())
    }
}

impl From<Date> for Day {
    fn from(date: Date) -> Self {
        Self(date.duration_since(EPOCH).as_hours() / 24)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Day,
    /// From Monday.
    Week,
    Month,
    Year,
}

impl Period {
    /// The first day of the one that `day` is in.
    pub fn first(self, day: Day) -> Day {
        match self {
            Self::Day => day,
            Self::Week => Day(day.0 - i64::from(day.date().weekday().to_monday_zero_offset())),
            Self::Month => day.date().first_of_month().into(),
            Self::Year => day.date().first_of_year().into(),
        }
    }

    /// The first day of the one after.
    pub fn next(self, day: Day) -> Day {
        let longest = [1, 7, 31, 366][self as usize];
        self.first(Day(self.first(day).0 + longest))
    }
}

/// Core-hours, but for the cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spent {
    /// By its workers, from their intent until they are gone.
    pub held: f64,
    /// The part of that which jobs had.
    pub used: f64,
    /// Of its guarantee, to others.
    pub lent: f64,
    /// Held beyond its guarantee.
    pub borrowed: f64,
    /// To evictions of its jobs.
    pub lost: f64,
    /// In the unit of the flavors' prices.
    pub cost: f64,
}

impl Spent {
    pub const COLUMNS: [&str; 6] = ["held", "used", "lent", "borrowed", "lost", "cost"];

    pub fn values(self) -> [f64; 6] {
        [self.held, self.used, self.lent, self.borrowed, self.lost, self.cost]
    }
}

impl From<[f64; 6]> for Spent {
    fn from([held, used, lent, borrowed, lost, cost]: [f64; 6]) -> Self {
        Self { held, used, lent, borrowed, lost, cost }
    }
}

impl AddAssign for Spent {
    fn add_assign(&mut self, more: Self) {
        *self = std::array::from_fn(|index| self.values()[index] + more.values()[index]).into();
    }
}

/// What some workers of a group held at each of these instants, which are numbered from a start in equal steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Stay {
    pub group: GroupName,
    pub steps: Range<usize>,
    pub usage: Usage,
}

/// A physical machine's site is empty.
pub type Account = (Day, GroupName, SiteName);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// Its first day, as `YYYY-MM-DD`.
    pub period: String,
    pub group: GroupName,
    pub site: SiteName,
    #[serde(flatten)]
    pub spent: Spent,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let day = Day::from(jiff::civil::date(2028, 2, 29));
        let bounds = [Period::Day, Period::Week, Period::Month, Period::Year]
            .map(|it| format!("{} {}", it.first(day).date(), it.next(day).date()));
        assert_eq!(
            bounds,
            ["2028-02-29 2028-03-01", "2028-02-28 2028-03-06", "2028-02-01 2028-03-01", "2028-01-01 2029-01-01"]
        );
    }
}
