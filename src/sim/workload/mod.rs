//! Jobs that once ran, read from a trace or from HTCondor's history.

mod history;
mod swf;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::model::*;

const MOST_JOBS: usize = 10_000_000;
const MOST_CPUS: f64 = 1e6;
/// Of a run, and of the whole.
const LONGEST: Duration = days(10 * 366);
/// A startd rounds memory up to this, so no finer size makes a difference.
const MEMORY_STEP: u64 = 128;

/// Whose a job is, as the file says it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The group's number in a trace, which is -1 where it has none.
    Numbered(i64),
    Submitted(Submitter),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub submitted: Timestamp,
    pub takes: Duration,
    /// The time that it asked for, or zero.
    pub asked: Duration,
    /// A trace's number for its owner.
    pub user: i64,
    pub shape: Resources,
    /// An index into the workload's origins.
    pub origin: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Workload {
    /// In the order of their submits.
    pub jobs: Vec<Record>,
    pub origins: BTreeMap<Origin, usize>,
    /// Records of jobs that never ran, or not on a worker.
    pub skipped: u64,
}

/// Times are in seconds, and sizes in MiB.
struct Numbers {
    submitted: f64,
    takes: f64,
    asked: f64,
    user: i64,
    cpus: f64,
    memory: f64,
    gpus: f64,
}

impl Workload {
    /// It may be compressed with gzip or xz.
    pub fn read(input: impl Read) -> Result<Self> {
        let (input, _) = niffler::get_reader(Box::new(input)).context("it holds no jobs, or is not readable")?;
        let (mut input, mut workload) = (BufReader::new(input), Self::default());
        if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
            input.consume(3);
        }
        match input.fill_buf()?.trim_ascii_start().first() {
            Some(b'[' | b'{') => history::read(input, &mut workload)?,
            _ => swf::read(input, &mut workload)?,
        }
        workload.jobs.sort_by_key(|job| job.submitted);
        let (first, last) = workload.jobs.first().zip(workload.jobs.last()).context("it holds no job that ran")?;
        ensure!(
            last.submitted - first.submitted <= LONGEST,
            "its submits run from {} to {}, which is over ten years",
            first.submitted,
            last.submitted
        );
        Ok(workload)
    }

    fn add(&mut self, origin: Origin, numbers: Numbers) -> Result<()> {
        let Numbers { submitted, takes, asked, user, cpus, memory, gpus } = numbers;
        if takes <= 0.0 || cpus <= 0.0 {
            self.skipped += 1;
            return Ok(());
        }
        ensure!(self.jobs.len() < MOST_JOBS, "there are more than {}", counted(MOST_JOBS, "job"));
        ensure!((0.0..=1e11).contains(&submitted), "the submit time {submitted} is not a number of seconds");
        ensure!(takes <= LONGEST.as_secs_f64(), "the run time of {takes} s is over ten years");
        ensure!(
            cpus <= MOST_CPUS && gpus <= MOST_CPUS && memory <= 1e12,
            "no machine has {cpus} CPUs, {gpus} GPUs and {memory} MiB"
        );
        let memory = (memory.ceil() as u64).max(1).next_multiple_of(MEMORY_STEP);
        let (shape, next) =
            (Resources { cpus: cpus.ceil() as u64, memory, disk: 0, gpus: gpus.ceil() as u64 }, self.origins.len());
        let (submitted, takes) = (Timestamp((1000.0 * submitted) as i64), Duration::from_secs_f64(takes));
        let asked = Duration::from_secs_f64(asked.clamp(0.0, LONGEST.as_secs_f64()));
        self.jobs.push(Record {
            submitted,
            takes,
            asked,
            user,
            shape,
            origin: *self.origins.entry(origin).or_insert(next),
        });
        Ok(())
    }
}
