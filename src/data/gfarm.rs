//! Gfarm, through its own command-line tools.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::MOST_FILES;
use crate::{
    model::{counted, minutes},
    policy::Gfarm,
};

const LONGEST_OUTPUT: u64 = 256 * MOST_FILES as u64;

/// What it prints. It may fail only for what ends in `harmless`.
async fn run(gfarm: &Gfarm, tool: &str, arguments: &[&str], harmless: Option<&str>) -> Result<String> {
    let mut command = Command::new(tool);
    command.args(arguments).env("LC_ALL", "C").envs(gfarm.config.iter().map(|path| ("GFARM_CONFIG_FILE", path)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {tool}"))?;
    let (mut printed, stdout) = (Vec::new(), child.stdout.take().expect("it is piped"));
    let read = async {
        let length = stdout.take(LONGEST_OUTPUT).read_to_end(&mut printed).await?;
        ensure!((length as u64) < LONGEST_OUTPUT, "{tool} lists too many files");
        Ok(())
    };
    let both = async { tokio::try_join!(read, async { Ok(child.wait_with_output().await?) }) };
    // With its server down, a tool tries again for minutes.
    let ((), output) =
        timeout(minutes(2), both).await.with_context(|| format!("{tool} did not answer in 2 minutes"))??;
    let said = String::from_utf8_lossy(&output.stderr);
    let is_harmless = harmless.is_some_and(|end| !said.is_empty() && said.lines().all(|line| line.ends_with(end)));
    ensure!(output.status.success() || is_harmless, "{tool} failed: {:.200}", said.trim());
    Ok(String::from_utf8_lossy(&printed).into_owned())
}

/// Each file at or below a path, with the hosts that have it. An empty file needs no replica, and is left out.
pub async fn files(gfarm: &Gfarm, path: &str, mut add: impl FnMut(u64, &[&str])) -> Result<()> {
    let listing = run(gfarm, "gfls", &["-lRA", path], Some("no such file or directory")).await?;
    let sizes = sizes(path, &listing);
    ensure!(sizes.len() <= MOST_FILES, "it has more than {}", counted(MOST_FILES, "file"));
    if !sizes.is_empty() {
        let places = run(gfarm, "gfwhere", &["-r", path], Some("is a symbolic link")).await?;
        let hosts = hosts(path, &places);
        sizes.iter().for_each(|(file, size)| add(*size, hosts.get(file).map_or(&[], Vec::as_slice)));
    }
    Ok(())
}

fn tidy(path: &str) -> String {
    path.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
}

/// A row of `gfls -l` has its mode, links, owner, group and size, three words of time, and its name.
fn sizes(path: &str, listing: &str) -> Vec<(String, u64)> {
    let mut directory = path;
    let file = |line: &str, directory: &str| {
        let rest = |words| (0..words).try_fold(line, |rest, _| Some(rest.trim_start().split_once(' ')?.1));
        let (size, name) = (rest(4)?.split_whitespace().next()?.parse().ok().filter(|&size| size > 0)?, rest(8)?);
        Some((tidy(&if name.starts_with('/') { name.into() } else { format!("{directory}/{name}") }), size))
    };
    let files = listing.lines().filter_map(|line| {
        directory = line.strip_suffix(':').filter(|_| line.starts_with('/')).unwrap_or(directory);
        file(line, directory).filter(|_| line.starts_with('-'))
    });
    files.collect()
}

/// `gfwhere` names each file before its hosts, unless there is only the one that it was given.
fn hosts<'t>(mut file: &'t str, places: &'t str) -> BTreeMap<String, Vec<&'t str>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for line in places.lines() {
        match line.strip_suffix(':').filter(|_| line.starts_with('/')) {
            Some(next) => file = next,
            None => hosts.entry(tidy(file)).or_default().extend(line.split_whitespace()),
        }
    }
    hosts
}

/// A host that is down has none.
pub async fn free_bytes(gfarm: &Gfarm, hosts: &BTreeSet<String>) -> Result<u64> {
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, kib, _, host] if hosts.contains(host) => Some(kib.parse::<u64>().ok()?.saturating_mul(1024)),
        _ => None,
    };
    let free = run(gfarm, "gfdf", &[], None).await?.lines().filter_map(row).reduce(u64::saturating_add);
    free.context("gfdf lists none of its hosts")
}

pub async fn verify(gfarm: &Gfarm, mut hosts: impl Iterator<Item = &String>) -> Result<()> {
    let known = run(gfarm, "gfhost", &[], None).await?;
    let unknown = hosts.find(|host| !known.lines().any(|line| line == *host));
    unknown.map_or(Ok(()), |host| Err(anyhow::anyhow!("Gfarm has no host {host}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_text_gives_only_tidy_paths(text in r"(-rw 1 a b 6 Jan  6 06:16 |[/: \né7a-]){0,30}") {
            let paths = sizes("/d/", &text).into_iter().map(|(path, _)| path).chain(hosts("/d/", &text).into_keys());
            prop_assert!(paths.into_iter().all(|path| !path.contains("//") && !path.ends_with('/')));
        }
    }
}
