//! Values of flags that several commands take.

use std::str::FromStr;

use anyhow::Result;

use crate::model::*;

/// With an offset, as the API wants it.
pub fn local_time(text: &str) -> Result<String> {
    let now = Timestamp(jiff::Timestamp::now().as_millisecond());
    Ok(parse_time(text, Some(&jiff::tz::TimeZone::system()), now).map_err(anyhow::Error::msg)?.to_string())
}

pub fn assignment<T: FromStr>(text: &str) -> Result<(String, T), &'static str> {
    let parts = text.split_once('=').and_then(|(name, value)| Some((name.into(), value.parse().ok()?)));
    parts.ok_or("expected a name, `=` and its value")
}
