//! The boot script that a VM gets as its user-data.

use anyhow::{Result, ensure};
use secrecy::{ExposeSecret, SecretString};

use super::worker_files::{files, program};
use crate::{
    model::{Launch, WorkerFile},
    policy::Recipe,
};

/// Nova takes 65,535 characters of base64.
const LARGEST_SCRIPT: usize = 49_149;

pub const CLOSE_METADATA: &str = include_str!("templates/close-metadata.sh");

pub fn script(launch: &Launch, recipe: &Recipe, token: &SecretString) -> Result<SecretString> {
    let (worker, offer) = (&launch.worker, &launch.worker.offer);
    let mut prepare = String::new();
    for (name, value) in
        [("WORKER", &*worker.name), ("GROUP", &offer.group), ("SITE", &offer.site), ("FLAVOR", &offer.flavor)]
    {
        prepare += &format!("export UPDRAFT_{name}={}\n", shlex::try_quote(value)?);
    }
    let closing = recipe.server.as_ref().is_some_and(|server| server.close_metadata).then_some(CLOSE_METADATA);
    let closing = closing.map(|text| program("updraft/close-metadata".into(), 0o700, text));
    let scripts = recipe.setup.scripts.iter().enumerate();
    for step in
        closing.into_iter().chain(scripts.map(|(index, text)| program(format!("updraft/script-{index}"), 0o700, text)))
    {
        prepare += &format!("{}$etc/{}\n", put(&step)?, step.path);
    }
    let written: String = files(launch, recipe, token).iter().map(put).collect::<Result<_>>()?;

    // Each marker is cut out of the template once, so that no admin's text is searched for one.
    let (head, rest) = include_str!("templates/boot.sh").split_once("# @PREPARE@\n").expect("the template has it");
    let (middle, tail) = rest.split_once("# @FILES@\n").expect("the template has it");
    let script = [head, &prepare, middle, &written, tail].concat();
    ensure!(
        script.len() <= LARGEST_SCRIPT,
        "the boot script for group {} at site {} is {} bytes and Nova takes {LARGEST_SCRIPT}; \
         shorten `script`, or have it fetch the rest",
        offer.group,
        offer.site,
        script.len()
    );
    Ok(script.into())
}

fn put(file: &WorkerFile) -> Result<String> {
    Ok(format!("put {} {:o} {}\n", file.path, file.mode, shlex::try_quote(file.text.expose_secret())?))
}
