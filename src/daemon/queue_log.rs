//! Notices what the schedd on this host writes to its queue, which costs that schedd nothing.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    thread::sleep,
    time::Duration,
};

use tokio::sync::mpsc;

use crate::model::{ScheddName, Touch};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// With no schedd here, or no right to its spool.
const LOOK_AGAIN: Duration = Duration::from_secs(60);
const MOST_BYTES: u64 = 1 << 20;
/// A record may have been half written at the last look.
const OVERLAP: u64 = " JobStatus 1".len() as u64;

/// It blocks, and ends at the first change after `touches` is closed.
pub fn watch(schedd: &ScheddName, log: &Path, touches: &mpsc::Sender<(ScheddName, Touch)>) {
    let mut last = None;
    loop {
        let now = fs::metadata(log).ok().map(|file| (file.ino(), file.len()));
        if let Some((inode, end)) = now.filter(|_| now != last) {
            let start = last.filter(|&(old, _)| old == inode).map(|(_, start)| start.saturating_sub(OVERLAP));
            // What cannot be read, or is too much to, may be anything.
            let touch = start.and_then(|start| records(log, start, end)).map_or(Touch::Queued, |text| touch(&text));
            if touches.blocking_send((schedd.clone(), touch)).is_err() {
                return;
            }
        }
        // The file is missing for a moment when the schedd rewrites it.
        sleep(if now.or(last).is_some() { LOOK_EVERY } else { LOOK_AGAIN });
        last = now.or(last);
    }
}

fn records(log: &Path, start: u64, end: u64) -> Option<String> {
    let mut bytes = vec![0; end.checked_sub(start).filter(|&length| length <= MOST_BYTES)? as usize];
    File::open(log).ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A record is `103 JOB ATTRIBUTE VALUE`. A user's text may look like one, and then only causes a reading.
fn touch(records: &str) -> Touch {
    let of_status = |rest: &str| match rest.bytes().next() {
        Some(b'2' | b'6' | b'7') => Touch::Other,
        Some(b'3' | b'4') => Touch::Ended,
        _ => Touch::Queued,
    };
    records.split(" JobStatus ").skip(1).map(of_status).max().unwrap_or(Touch::Other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_tell_an_arrival_from_an_end_and_from_noise() {
        assert_eq!(
            touch("105\n103 7.0 LastJobStatus 1\n103 7.0 JobStatus 2\n103 7.0 ImageSize 5\n106\n"),
            Touch::Other
        );
        assert_eq!(touch("103 7.0 JobStatus 2\n103 7.1 JobStatus 4\n102 7.1\n"), Touch::Ended);
        assert_eq!(touch("103 7.1 JobStatus 4\n101 8.0 Job Machine\n103 8.0 JobStatus 1\n"), Touch::Queued);
        assert_eq!(touch("103 7.1 JobStatus 5\n"), Touch::Queued);
    }
}
