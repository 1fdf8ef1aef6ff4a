//! Jobs from a file or from flags, with the submitter's own files read into them.

use std::{
    collections::BTreeSet,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    cli::{table::plain, values::local_time},
    jobfile::{self, Format, GFARM, Loss, MOST_UPLOADED, NewJob},
    model::Upload,
};

fn load(path: &Path) -> Result<(Vec<NewJob>, Vec<Loss>)> {
    let bytes = read(path, jobfile::LARGEST_FILE)?.with_context(|| format!("{} is over 16 MiB", path.display()))?;
    jobfile::read(bytes).with_context(|| format!("cannot use {}", path.display()))
}

fn tell(losses: &[Loss]) {
    BTreeSet::from_iter(losses.iter().map(|loss| plain(&loss.what)))
        .iter()
        .for_each(|what| eprintln!("no equivalent: {what}"));
}

pub fn convert(path: &Path, format: Format, is_json: bool) -> Result<()> {
    let (jobs, mut losses) = load(path)?;
    let (text, more) = jobfile::write(&jobs, format)?;
    losses.extend(more);
    tell(&losses);
    let named = Vec::from_iter(losses.iter().map(|loss| &loss.what));
    crate::cli::print(if is_json {
        json!({ "text": text, "no_equivalent": named }).to_string()
    } else {
        text.trim_end().into()
    });
    Ok(())
}

/// From where Globus's own tools take it, unless a file is named.
pub fn proxy(named: Option<PathBuf>) -> Result<String> {
    let path = named.unwrap_or(format!("/tmp/x509up_u{}", nix::unistd::getuid()).into());
    let bytes = read(&path, 60_000)?.with_context(|| format!("{} is too large for a proxy", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Beside a file, the flags may only name the group.
pub fn jobs(file: Option<&Path>, flags: NewJob) -> Result<Vec<NewJob>> {
    let (mut jobs, directory) = match file {
        None => (vec![flags], Path::new("")),
        Some(path) => {
            let only_group = NewJob { group: flags.group.clone(), ..NewJob::default() };
            ensure!(flags == only_group, "give a file or flags, not both; a command comes after `--`");
            let (jobs, losses) = load(path)?;
            tell(&losses);
            let advice = "remove that, or mend what `updraft job convert --to toml` makes of the file";
            ensure!(
                losses.iter().all(|loss| loss.is_harmless),
                "the job would not do what {} says; {advice}",
                path.display()
            );
            let in_group = |job: NewJob| NewJob { group: flags.group.clone().or(job.group), ..job };
            (jobs.into_iter().map(in_group).collect(), path.parent().unwrap_or(path))
        }
    };
    let mut room = MOST_UPLOADED.0 << 20;
    for job in &mut jobs {
        job.start = job.start.as_deref().map(local_time).transpose()?;
        for path in job.inputs.extract_if(.., |input| !input.starts_with(GFARM)).map(|input| directory.join(input)) {
            let content = read(&path, room)?;
            let content =
                content.with_context(|| format!("with {} the inputs are over {MOST_UPLOADED}", path.display()))?;
            room -= content.len() as u64;
            let name = path.file_name().unwrap_or_default().display().to_string();
            let executable = path.metadata()?.permissions().mode() & 0o111 != 0;
            job.uploads.push(Upload { name, content: BASE64_STANDARD.encode(content), executable });
        }
    }
    Ok(jobs)
}

/// `None` if it has more bytes.
fn read(path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
    let mut content = Vec::new();
    let length = std::fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut content));
    Ok((length.with_context(|| format!("cannot read {}", path.display()))? as u64 <= most).then_some(content))
}
