//! The files that make an HTCondor installation one particular worker. A VM and a local worker get
//! the same ones.

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Pool,
    ad::{literal, quote},
    boot, hook,
};
use crate::{
    model::{BootData, Launch, OfferKey, Worker, WorkerFile},
    policy::{Identity, Recipe},
};

fn file(path: impl Into<String>, mode: u32, text: impl Into<String>) -> WorkerFile {
    WorkerFile { path: path.into(), mode, text: text.into().into() }
}

/// An admin's text as a program: a shell script that stops at its first error, unless it says otherwise.
pub(super) fn program(path: String, mode: u32, text: &str) -> WorkerFile {
    let text = text.trim_start();
    file(path, mode, if text.starts_with("#!") { text.to_owned() } else { format!("#!/bin/sh\nset -e\n{text}\n") })
}

impl Pool {
    pub async fn boot_data(&self, launch: &Launch, recipe: &Recipe) -> Result<BootData> {
        let token = self.mint_token(&launch.worker, recipe).await?;
        if recipe.server.is_some() {
            return Ok(BootData::Script(boot::script(launch, recipe, &token)?));
        }
        // A cluster's machines have their own HTCondor and network.
        let inherited = self.host.inherited().filter(|_| recipe.account.is_none());
        let inherited: String = inherited.map(|(name, value)| format!("{name} = {}\n", verbatim(value))).collect();
        let mut files = files(launch, recipe, &token);
        files.push(file("condor_config", 0o644, inherited + include_str!("templates/local.conf")));
        let is_started_by_root = recipe.account.is_none() && Uid::effective().is_root();
        Ok(BootData::Files { files, owner: is_started_by_root.then(|| self.daemon_account()).transpose()? })
    }

    fn daemon_account(&self) -> Result<(u32, u32)> {
        match self.host.get("CONDOR_IDS").and_then(|ids| ids.split_once('.')) {
            Some((uid, gid)) => Ok((uid.parse()?, gid.parse()?)),
            None => {
                let user = User::from_name("condor")?.context("this host has no user condor; set CONDOR_IDS")?;
                Ok((user.uid.as_raw(), user.gid.as_raw()))
            }
        }
    }

    /// A token that lets one machine advertise itself for one group, and nothing more.
    pub(super) async fn mint_token(&self, worker: &Worker, recipe: &Recipe) -> Result<SecretString> {
        let identity = format!("{}+{}@{}", Worker::machine(&worker.name), worker.offer.group, hook::WORKER_DOMAIN);
        let lifetime = recipe.token_lifetime.as_secs().to_string();
        let mut arguments = vec!["-identity", &identity, "-lifetime", &lifetime];
        arguments
            .extend(["ADVERTISE_STARTD", "ADVERTISE_MASTER", "READ"].into_iter().flat_map(|right| ["-authz", right]));
        // The tool itself would take POOL, whatever the configuration says.
        let key = recipe.signing_key.as_deref().or(self.host.get("SEC_TOKEN_ISSUER_KEY"));
        arguments.extend(key.into_iter().flat_map(|key| ["-key", key]));
        let token = self.tools.run_in_turn("condor_token_create", &arguments).await;
        Ok(token.context("cannot make a worker's token, which takes the right to read the pool's signing key")?.into())
    }
}

pub(super) fn files(launch: &Launch, recipe: &Recipe, token: &SecretString) -> Vec<WorkerFile> {
    let mut files = vec![
        file("config.d/zz-updraft.conf", 0o644, configuration(launch, recipe)),
        file("tokens.d/updraft", 0o600, token.expose_secret()),
    ];
    let checks = recipe.setup.ready_checks.iter().enumerate();
    files.extend(checks.map(|(index, check)| program(format!("updraft/ready.d/{index}"), 0o755, check)));
    if !recipe.setup.ready_checks.is_empty() {
        files.push(file("updraft/ready", 0o755, include_str!("templates/ready.sh")));
    }
    files
}

/// Who a worker is, as ClassAd attributes.
pub(super) fn identity_attributes(identity: &Identity, offer: &OfferKey) -> [(&'static str, String); 5] {
    [
        ("UpdraftWorker", "true".into()),
        ("UpdraftBroker", quote(&identity.broker)),
        ("UpdraftResourceGroup", quote(&offer.group)),
        ("UpdraftSite", quote(&offer.site)),
        ("UpdraftFlavor", quote(&offer.flavor)),
    ]
}

/// Text that HTCondor's configuration must not expand.
pub fn verbatim(text: &str) -> String {
    text.replace('$', "$(DOLLAR)")
}

pub(super) fn configuration(launch: &Launch, recipe: &Recipe) -> String {
    let (worker, setup) = (&launch.worker, &recipe.setup);
    let mut lines = vec![
        format!("# Written by updraft for {}.", worker.name),
        format!("COLLECTOR_HOST = {}", recipe.identity.collector),
        format!("NETWORK_HOSTNAME = {}", Worker::machine(&worker.name)),
        format!("UID_DOMAIN = {}", recipe.identity.uid_domain),
        format!("FILESYSTEM_DOMAIN = {}", recipe.filesystem_domain.as_deref().unwrap_or("$(NETWORK_HOSTNAME)")),
        format!("NUM_CPUS = {}", worker.size.cpus),
        format!(
            "STARTD_NOCLAIM_SHUTDOWN = {}",
            if launch.is_held { recipe.abandon_held_after } else { recipe.abandon_after }.as_secs()
        ),
        include_str!("templates/worker.conf").to_owned(),
    ];
    lines.push(match recipe.server {
        Some(_) => format!("MEMORY = min({{$(DETECTED_MEMORY), {}}})", worker.size.memory),
        None => format!("MEMORY = {}\nDISK = {}", worker.size.memory, worker.size.disk * 1024),
    });
    if worker.size.gpus > 0 {
        lines.push("use FEATURE : GPUs".into());
    }
    if recipe.ccb {
        lines.push("CCB_ADDRESS = $(COLLECTOR_HOST)\nPRIVATE_NETWORK_NAME = $(NETWORK_HOSTNAME)".into());
    }
    let mut attributes: Vec<_> = setup.attributes.iter().map(|(name, value)| (name.as_str(), literal(value))).collect();
    if setup.ready_checks.is_empty() {
        attributes.push(("UpdraftReady", "true".into()));
    } else {
        lines.push(include_str!("templates/ready.conf").to_owned());
    }
    // The blank line ends any continuation that the admin's text leaves open.
    lines.extend(setup.condor_config.iter().map(|text| format!("\n{text}\n")));

    // The rest comes last, so that no setting above can undo it.
    attributes.extend(identity_attributes(&recipe.identity, &worker.offer));
    attributes.push(("UpdraftLease", hook::LEASE.to_string()));
    attributes.push(("UpdraftRecipe", quote(&worker.recipe)));
    attributes.push(("UpdraftAdmits", admits(launch)));
    lines.extend(
        attributes
            .iter()
            .map(|(name, value)| format!("{name} = {}\nSTARTD_ATTRS = $(STARTD_ATTRS) {name}", verbatim(value))),
    );
    lines.extend(setup.start.iter().map(|start| format!("START = ($(START)) && ({})", verbatim(start))));
    lines.push(format!(
        "START = ($(START)) && {} && MY.UpdraftReady =?= true && MY.UpdraftAdmits =?= true",
        hook::WORKER_PERMISSION
    ));
    lines.push("# Without it a graceful drain evicts at once.\nMAXJOBRETIREMENTTIME = 1000000000\n".into());
    lines.join("\n")
}

/// Which of its group's jobs the worker takes.
fn admits(Launch { worker, first_call, first_call_for, .. }: &Launch) -> String {
    if worker.is_check() {
        return format!("TARGET.UpdraftCheck =?= {}", quote(&worker.name));
    }
    // Otherwise guests or small jobs could take each worker that was booted for another. A shape counts
    // a request of zero as one, so that much is asked of no job.
    let [cpus, memory] = [first_call.cpus, first_call.memory].map(|amount| if amount > 1 { amount } else { 0 });
    format!(
        "MY.DynamicSlot =?= true || MY.Cpus < MY.TotalSlotCpus || time() > (MY.UpdraftReadySince ?: MY.DaemonStartTime) + {} \
         || (ceiling(TARGET.RequestCpus) >= {cpus} && ceiling(TARGET.RequestMemory) >= {memory} && (TARGET.RequestGPUs ?: 0) >= {} \
         && split(TARGET.UpdraftAllowed, \",\")[0] == MY.UpdraftResourceGroup)",
        first_call_for.as_secs(),
        first_call.gpus,
    )
}
