//! The Standard Workload Format: a job a line, in 18 numbers, with -1 for what is not known.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Numbers, Origin, Workload};

const LONGEST_LINE: u64 = 1 << 16;
const MOST_LINES: u64 = 50_000_000;

pub fn read(mut input: impl BufRead, workload: &mut Workload) -> Result<()> {
    let (mut bytes, mut start) = (Vec::new(), 0.0);
    for number in 1..=MOST_LINES {
        bytes.clear();
        if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(());
        }
        ensure!((bytes.len() as u64) < LONGEST_LINE, "line {number} is longer than 64 KiB, so this is no trace");
        let line = String::from_utf8_lossy(&bytes);
        ensure!(
            !line.contains('\0'),
            "line {number} is not text; a trace is UTF-8, plain or compressed with gzip or xz"
        );
        ensure!(!line.trim().contains('\r'), "its lines end in a bare carriage return; save it with LF or CRLF");
        let (fields, comment) = line.split_once(';').unwrap_or((&line, ""));
        if let Some((_, value)) =
            comment.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case("UnixStartTime"))
        {
            start = value.trim().parse().unwrap_or(0.0);
        }
        if !fields.trim().is_empty() {
            job(fields, start, workload).with_context(|| format!("line {number}"))?;
        }
    }
    Err(anyhow!("it has more than 50,000,000 lines"))
}

fn job(line: &str, start: f64, workload: &mut Workload) -> Result<()> {
    let field = |word: &str| {
        let number = word.parse::<f64>().ok().filter(|number| number.is_finite());
        number.with_context(|| {
            format!(
                "`{word:.40}` is not a number; expected a Standard Workload Format trace, or `condor_history -json`"
            )
        })
    };
    let fields = line.split_whitespace().map(field).collect::<Result<Vec<_>>>()?;
    let &[_, submitted, _, takes, allocated, _, _, requested, asked, kib_each, _, user, group, _, _, _, _, _] =
        &fields[..]
    else {
        return Err(anyhow!("it has {} fields, and a job has 18", fields.len()));
    };
    let cpus = if requested > 0.0 { requested } else { allocated };
    let numbers = Numbers {
        submitted: start + submitted,
        takes,
        asked,
        user: user as i64,
        cpus,
        memory: cpus * kib_each.max(0.0) / 1024.0,
        gpus: 0.0,
    };
    workload.add(Origin::Numbered(group as i64), numbers)
}
