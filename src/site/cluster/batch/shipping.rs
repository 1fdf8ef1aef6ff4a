//! Sends a shipment: its job's inputs if they are not there yet, and one native array.
//!
//! A job's directory has `inputs`, `batches/NUMBER` for each shipment, and `tasks/INDEX` for each task that started.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Batch, BatchCluster, Caller, Script, count_out, quote, shell::exports, words};
use crate::model::*;

pub fn batch_directory(job: &FiledId, number: u64) -> String {
    format!("{job}/batches/{number}")
}

impl BatchCluster {
    pub(super) async fn send(&self, who: &Caller, it: &Consignment, inputs: &[Upload]) -> Result<Receipt> {
        let (mut script, directory) = (self.script(who), batch_directory(&it.job, it.number));
        script.add(format!("mkdir -p {directory}; cd {directory}"));
        if it.staging.is_some() {
            stage(&mut script, inputs)?;
        }
        script.add(format!("{} >tasks", count_out(&it.tasks)));
        script.put("job.sh", steps(it).into_bytes());
        let (tag, reservation) = (tag(&it.job, it.number), it.reservation.as_deref());
        let batch = Batch { tag: &tag, count: it.tasks.len(), shape: it.shape, limit: it.limit, reservation };
        self.submit(who, script, include_str!("scripts/task.sh"), &batch).await
    }
}

/// The inputs appear whole or not at all, and no task can change them for the others by mistake.
fn stage(script: &mut Script, inputs: &[Upload]) -> Result<()> {
    script.add("mkdir inputs");
    for Upload { name, content, executable } in inputs {
        let (path, content) = (format!("inputs/{name}"), BASE64_STANDARD.decode(content)?);
        if name.ends_with('/') {
            script.put("archive", content);
            script.add(format!("mkdir {0}; (cd {0} && tar -xif -) <archive; rm archive", quote(&path)));
        } else {
            script.put(&path, content);
            script.add(format!("chmod {} {}", if *executable { 700 } else { 600 }, quote(&path)));
        }
    }
    script.add("find inputs -type f -exec chmod a-w {} +");
    script.add("mv -T inputs ../../inputs 2>/dev/null || { [ -d ../../inputs ] && rm -rf inputs; }");
    Ok(())
}

/// The only file with a user's text. It is not the one that a scheduler reads directives from.
fn steps(consignment: &Consignment) -> String {
    let it = &consignment.description;
    let fetch = |path: &String| {
        let name = path.rsplit('/').next().unwrap_or(path);
        format!(" && gfexport {} >{}", quote(path), quote(&format!("./{name}")))
    };
    let stage_in = String::from_iter(it.gfarm_inputs.iter().map(fetch));
    let kept = String::from_iter(it.outputs.iter().map(|name| format!("keep {} || is_whole=false\n", quote(name))));
    let index = if it.array.is_some() { "/$UPDRAFT_TASK_ID" } else { "" };
    let stored = it.outputs_to.as_ref().map(|to| format!(" && [ $updraft_code = 0 ] && to_gfarm {}{index}", quote(to)));
    format!(
        "updraft_limit={}\nstage_in() {{ true{stage_in}; }}\nstart() {{\n{}exec {}\n}}\n\
         stage_out() {{\nis_whole=true\n{kept}$is_whole{}\n}}\n",
        it.seconds,
        exports(&consignment.environment()),
        words(&it.command),
        stored.unwrap_or_default(),
    )
}
