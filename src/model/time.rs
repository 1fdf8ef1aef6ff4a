//! Instants, as the daemon or a test passes them in.

use std::{
    fmt,
    ops::{Add, Sub},
    time::{Duration, UNIX_EPOCH},
};

use jiff::{civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn less(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

/// The time since `earlier`, or zero if that lies ahead.
impl Sub for Timestamp {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + (*self - Self(0))).fmt(f)
    }
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

pub const fn days(count: u64) -> Duration {
    Duration::from_hours(24 * count)
}

pub const DAY: Duration = days(1);

/// A duration for people: whole seconds, and at most its two largest units.
pub fn roughly(span: Duration) -> String {
    let text = humantime::format_duration(seconds(span.as_secs())).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Reads `2027-03-01 08:00`, `2027-03-01T08:00:00+01:00` or `+2h`. With no offset a time is in `zone`, if there is one.
pub fn parse_time(text: &str, zone: Option<&TimeZone>, now: Timestamp) -> Result<Timestamp, String> {
    let text = text.trim();
    if let Some(span) = text.strip_prefix('+') {
        return Ok(now + super::parse_duration(span)?);
    }
    let exact = text.to_uppercase().replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").parse();
    let time: jiff::Timestamp = match (exact, text.parse::<DateTime>(), zone) {
        (Ok(time), ..) => time,
        (_, Ok(_), None) => return Err(format!("`{text}` has no offset; end it in Z or one such as +01:00")),
        (_, Ok(local), Some(zone)) => zone
            .to_ambiguous_timestamp(local)
            .unambiguous()
            .map_err(|_| format!("the clocks change at `{text}`; end it in an offset such as +01:00"))?,
        _ => return Err(format!("`{text}` is not a time; write it like \"2027-03-01 08:00\" or \"+2h\"")),
    };
    Ok(Timestamp(time.as_millisecond()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_local_unless_it_has_an_offset_and_is_never_guessed() {
        let (berlin, eight) = (TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), Timestamp(1_803_884_400_000));
        let parse = |text| parse_time(text, Some(&berlin), eight.less(minutes(120)));
        let offsets = ["2027-03-01T07:00:00Z", "2027-03-01 07:00 utc", "2027-03-01 02:00 -05:00"];
        for text in ["2027-03-01 08:00", " 2027-03-01t08:00:00 ", "+2H"].into_iter().chain(offsets) {
            assert_eq!(parse(text), Ok(eight), "{text}");
        }
        for (text, words) in [("2027-03-28 02:30", "clocks"), ("2027-10-31 02:30", "clocks"), ("01/03/2027", "write")] {
            assert!(parse(text).unwrap_err().contains(words), "{text}");
        }
        assert!(parse_time("2027-03-01 08:00", None, eight).unwrap_err().contains("no offset"));
    }
}
