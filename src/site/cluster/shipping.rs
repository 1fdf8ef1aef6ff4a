//! Sends a shipment: its job's inputs if they are not there yet, and one native array.
//!
//! A job's directory has `inputs`, `batches/NUMBER` for each shipment, and `tasks/INDEX` for each task that started.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Batch, Cluster, Script, count_out, quote, shell::exports, words};
use crate::model::*;

/// It is unique, and finds the shipment after any lost reply.
pub fn tag(job: &FiledId, number: u64) -> String {
    format!("updraft-{job}-{number}")
}

pub fn batch_directory(job: &FiledId, number: u64) -> String {
    format!("{job}/batches/{number}")
}

impl Cluster {
    /// Not safe to repeat. `archives` are what each of its `staging` has fetched.
    pub async fn ship(&self, it: &Consignment, uploads: &[Upload], archives: Vec<Vec<u8>>) -> Result<()> {
        let (mut script, directory) = (self.script(&it.login.account), batch_directory(&it.job, it.number));
        script.add(format!("mkdir -p {directory}; cd {directory}"));
        if let Some(fetches) = &it.staging {
            stage(&mut script, uploads, fetches.iter().map(|(name, _)| name).zip(archives))?;
        }
        script.add(format!("{} >tasks", count_out(&it.tasks)));
        script.put("job.sh", steps(it).into_bytes());
        let (tag, reservation) = (tag(&it.job, it.number), it.reservation.as_deref());
        let batch = Batch { tag: &tag, count: it.tasks.len(), shape: it.shape, limit: it.limit, reservation };
        self.submit(&mut script, include_str!("scripts/task.sh"), &batch);
        self.shell.run(script).await.map(drop)
    }
}

/// The inputs appear whole or not at all, and no task can change them for the others by mistake.
fn stage<'a>(
    script: &mut Script,
    uploads: &[Upload],
    archives: impl Iterator<Item = (&'a String, Vec<u8>)>,
) -> Result<()> {
    script.add("mkdir inputs");
    for Upload { name, content, executable } in uploads {
        let path = format!("inputs/{name}");
        script.put(&path, BASE64_STANDARD.decode(content)?);
        script.add(format!("chmod {} {}", if *executable { 700 } else { 600 }, quote(&path)));
    }
    for (name, archive) in archives {
        let directory = quote(&format!("inputs/{name}"));
        script.put("archive", archive);
        script.add(format!("mkdir -p {directory}; (cd {directory} && tar -xf -) <archive; rm archive"));
    }
    script.add("find inputs -type f -exec chmod a-w {} +");
    script.add("mv -T inputs ../../inputs 2>/dev/null || { [ -d ../../inputs ] && rm -rf inputs; }");
    Ok(())
}

/// The only file with a user's text. It is not the one that a scheduler reads directives from.
fn steps(Consignment { job, description: it, login, .. }: &Consignment) -> String {
    let fetch = |path: &String| {
        let name = path.rsplit('/').next().unwrap_or(path);
        format!(" && gfexport {} >{}", quote(path), quote(&format!("./{name}")))
    };
    let stage_in = String::from_iter(it.gfarm_inputs.iter().map(fetch));
    let kept = String::from_iter(it.outputs.iter().map(|name| format!("keep {} || is_whole=false\n", quote(name))));
    let index = if it.array.is_some() { "/$UPDRAFT_TASK_ID" } else { "" };
    let stored = it.outputs_to.as_ref().map(|to| format!(" && [ $updraft_code = 0 ] && to_gfarm {}{index}", quote(to)));
    let mut environment = it.environment.clone();
    let own = [
        ("UPDRAFT_JOB_ID", &**job),
        ("UPDRAFT_JOB_NAME", it.name.as_deref().unwrap_or(job)),
        ("UPDRAFT_SITE", &login.site),
    ];
    environment.extend(own.map(|(name, value)| (name.into(), value.into())));
    format!(
        "updraft_limit={}\nstage_in() {{ true{stage_in}; }}\nstart() {{\n{}exec {}\n}}\n\
         stage_out() {{\nis_whole=true\n{kept}$is_whole{}\n}}\n",
        it.seconds,
        exports(&environment),
        words(&it.command),
        stored.unwrap_or_default(),
    )
}
