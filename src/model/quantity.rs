//! Sizes and durations as people type them.

use std::{fmt, str::FromStr, time::Duration};

/// A size. Every unit is a power of 1,024 and a bare number is MiB, as in HTCondor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MiB(pub u64);

/// 1,024 PiB. Sums of sizes below this cannot overflow.
const LARGEST_SIZE: f64 = (1u64 << 40) as f64;
const LONGEST_DURATION: Duration = Duration::from_secs(3653 * 86_400);

impl FromStr for MiB {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("`{text}` is not a size; write it like \"4GiB\", \"512M\" or \"1.5T\"");
        let lower = text.trim().to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let scale = match unit {
            "k" | "kb" | "kib" | "ki" => 1.0 / 1024.0,
            "" | "m" | "mb" | "mib" | "mi" => 1.0,
            "g" | "gb" | "gib" | "gi" => 1024.0,
            "t" | "tb" | "tib" | "ti" => 1024.0_f64.powi(2),
            "p" | "pb" | "pib" | "pi" => 1024.0_f64.powi(3),
            _ => return Err(bad()),
        };
        let size = number.trim().parse::<f64>().map_err(|_| bad())? * scale;
        if !(0.0..=LARGEST_SIZE).contains(&size) {
            return Err(format!("`{text}` is not between 0 and 1024 PiB"));
        }
        Ok(Self(size.ceil() as u64))
    }
}

impl fmt::Display for MiB {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            size if size > 0 && size.is_multiple_of(1 << 20) => write!(f, "{} TiB", size >> 20),
            size if size > 0 && size.is_multiple_of(1 << 10) => write!(f, "{} GiB", size >> 10),
            size => write!(f, "{size} MiB"),
        }
    }
}

/// A count as people read it: `1,600`.
pub fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Reads `90s`, `1h30m`, `2 days`. Case is ignored, so `10M` is ten minutes and not ten months.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim().to_lowercase().as_str()) {
        Ok(span) if span <= LONGEST_DURATION => Ok(span),
        Ok(_) => Err(format!("`{text}` is longer than ten years")),
        Err(_) => Err(format!("`{text}` is not a duration; write it like \"90s\", \"1h30m\" or \"2d\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_mean_what_they_do_in_htcondor() {
        for text in ["4G", "4GB", "4GiB", "4 gb", " 4096 ", "4096M", "4194304K", "0.00390625T"] {
            assert_eq!(text.parse(), Ok(MiB(4096)), "{text}");
        }
        for text in ["", "GB", "-1G", "4X", "4,096M", "1e3", "nan", "inf", "4 G B", "9999P"] {
            assert!(text.parse::<MiB>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_every_usual_spelling() {
        let cases = [("90s", 90), ("1h30m", 5400), ("1H 30M", 5400), ("1.5h", 5400), ("2d", 172_800), ("0s", 0)];
        for (text, expected) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(expected)), "{text}");
        }
        for text in ["", "90", "-1s", "1:30", "soon", "11y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
