//! Jobs as people write them: updraft's own TOML, Globus's RSL 1.0, and GT4's XML job description.

mod attributes;
mod new_job;
mod own;
pub mod rsl;
mod rsl_jobs;
#[cfg(test)]
mod tests;
mod xml;

use anyhow::{Context, Result, ensure};
pub use new_job::{GFARM, MOST_UPLOADED, NewJob};

pub const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Rsl,
    Xml,
    Toml,
}

/// Something in a file that the other side has no equivalent for.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub what: String,
    /// The job does the same without it.
    pub is_harmless: bool,
}

/// The format is told by how the text starts.
pub fn read(bytes: Vec<u8>) -> Result<(Vec<NewJob>, Vec<Loss>)> {
    // A carriage return kept in a script would break it.
    let text =
        String::from_utf8(bytes).context("save it as UTF-8")?.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut losses = Vec::new();
    let of =
        |all: Vec<_>, losses: &mut _| all.into_iter().map(|it| attributes::to_job(it, losses)).collect::<Result<_>>();
    let jobs: Vec<NewJob> = match text.trim_start().chars().next() {
        Some('<') => of(xml::read(&text, &mut losses)?, &mut losses)?,
        Some('&' | '+' | '|' | '(') => of(rsl_jobs::read(&text, &mut losses)?, &mut losses)?,
        _ => own::read(&text)?,
    };
    ensure!(!jobs.is_empty(), "it describes no job");
    let mut names = std::collections::BTreeSet::new();
    for name in jobs.iter().filter_map(|job| job.name.as_ref()) {
        ensure!(names.insert(name), "two jobs are named {name:.60}");
    }
    Ok((jobs, losses))
}

pub fn write(jobs: &[NewJob], format: Format) -> Result<(String, Vec<Loss>)> {
    let mut losses = Vec::new();
    let mut all = || jobs.iter().map(|job| attributes::of_job(job, &mut losses)).collect::<Result<Vec<_>>>();
    let text = match format {
        Format::Toml => own::write(jobs)?,
        Format::Rsl => rsl_jobs::write(all()?),
        Format::Xml => xml::write(all()?)?,
    };
    Ok((text, losses))
}
