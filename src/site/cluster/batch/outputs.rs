//! Fetches what tasks have written. It stays on their cluster until somebody asks.

use anyhow::Result;

use super::{BatchCluster, Caller, Chunks, count_out};
use crate::model::*;

impl BatchCluster {
    pub(super) async fn read_outputs(
        &self,
        who: &Caller,
        Fetch { job, tasks, part, is_array, is_whole, .. }: &Fetch,
    ) -> Result<Chunks> {
        let mut script = self.script(who);
        script.add(format!("[ -d {job} ] || fail the files of {job} are gone; mkdir -p {job}/tasks; cd {job}/tasks"));
        let name = if *part == OutputPart::Files { "out".into() } else { label(part) };
        let paths = format!("{} | while read -r n; do [ ! -e $n/{name} ] || echo $n/{name}; done", count_out(tasks));
        if *is_whole {
            script.add(format!(
                "{} | while read -r n; do [ -e $n/{name} ] || fail the files of task $n are gone; done",
                count_out(tasks)
            ));
        }
        let directory = if *is_array { r"\1" } else { "." };
        script.add(match part {
            OutputPart::Files => format!(r"{paths} | tar -cf - --transform 's,^\([0-9]*\)/out,{directory},' -T -"),
            _ => format!("{paths} | xargs -r cat"),
        });
        self.shell.stream(script).await
    }
}
