//! Jobs from a file or from flags, with the submitter's own files read into them.

use std::{collections::BTreeMap, io::Read, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use crate::{
    cli::request::local_time,
    model::Upload,
    server::{GFARM, MOST_UPLOADED, NewJob},
};

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Several {
    /// For those that name none.
    group: Option<String>,
    job: BTreeMap<String, toml::Spanned<NewJob>>,
}

/// Beside a file, the flags may only name the group.
pub fn jobs(file: Option<&Path>, flags: NewJob) -> Result<Vec<NewJob>> {
    let (mut jobs, directory) = match file {
        None => (vec![flags], Path::new("")),
        Some(path) => {
            let only_group = NewJob { group: flags.group.clone(), ..NewJob::default() };
            ensure!(flags == only_group, "give a file or flags, not both; a command comes after `--`");
            let text = read(path, LARGEST_FILE)?.with_context(|| format!("{} is over 16 MiB", path.display()))?;
            let jobs = parse(text).with_context(|| format!("cannot use {}", path.display()))?;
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

fn parse(bytes: Vec<u8>) -> Result<Vec<NewJob>> {
    // A carriage return kept in a script would break it.
    let text =
        String::from_utf8(bytes).context("save it as UTF-8")?.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if !text.parse::<toml::Table>()?.contains_key("job") {
        return Ok(vec![toml::from_str(&text)?]);
    }
    let Several { group, job } = toml::from_str(&text)?;
    let mut jobs = Vec::from_iter(job);
    jobs.sort_by_key(|(_, job)| job.span().start);
    let named = jobs.into_iter().map(|(name, job)| {
        let job = job.into_inner();
        ensure!(job.name.is_none(), "job {name} is named by its table; remove its `name`");
        Ok(NewJob { name: Some(name), group: job.group.or(group.clone()), ..job })
    });
    named.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_gives_the_same_jobs_and_a_wrong_key_is_named_with_its_line() {
        let text =
            "group = 'juno'\n[job.z]\nscript = \"\"\"\na\nb\n\"\"\"\n[job.a]\ncommand = ['true']\nafter = ['z']\n";
        let clean = parse(text.into()).unwrap();
        assert_eq!(Vec::from_iter(clean.iter().flat_map(|job| job.name.as_deref())), ["z", "a"]);
        assert_eq!(parse(format!("\u{feff}{}", text.replace('\n', "\r\n")).into()).unwrap(), clean);
        let error = format!("{:#}", parse("group = 'juno'\nCommand = ['true']".into()).unwrap_err());
        assert!(error.contains("line 2") && error.contains("unknown field `Command`"), "{error}");
    }
}
