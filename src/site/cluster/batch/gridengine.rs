//! Grid Engine.

use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node};

use super::{Batch, Calendar, Entry, EntryState, Scheduler, Signal, number, utc, words};
use crate::{model::*, policy::ClusterSite};

pub struct GridEngine;

fn parse(text: &str) -> Result<Document<'_>> {
    Document::parse(text.trim()).with_context(|| format!("Grid Engine says `{:.200}`", text.trim()))
}

fn all<'d>(document: &'d Document<'_>, name: &'d str) -> impl Iterator<Item = Node<'d, 'd>> {
    document.descendants().filter(move |node| node.has_tag_name(name))
}

fn field<'d>(node: Node<'d, '_>, name: &str) -> &'d str {
    node.children().find(|child| child.has_tag_name(name)).and_then(|child| child.text()).unwrap_or_default()
}

fn queue(site: &ClusterSite) -> String {
    words(site.queue.iter().flat_map(|queue| ["-q", queue]))
}

impl Scheduler for GridEngine {
    fn submit(&self, site: &ClusterSite, Batch { tag, count, shape, limit, reservation }: &Batch<'_>) -> String {
        let mut options = site.submit_options.clone();
        let mut add = |words: &[&str]| options.extend(words.iter().map(|&word| word.into()));
        add(&["-N", tag, "-t", &format!("1-{count}")]);
        match reservation {
            // Its end is the limit, and a job that names a longer one is refused.
            Some(id) => add(&["-ar", id]),
            None => add(&["-l", &format!("h_rt={}", limit.as_secs())]),
        }
        if shape.cpus > 1 {
            add(&["-pe", &site.parallel_environment, &shape.cpus.to_string()]);
        }
        if shape.memory > 0 {
            add(&["-l", &format!("mem_free={}M", shape.memory)]);
        } else {
            // It refuses a job that can never run, but knows no load values such as that one.
            add(&["-w", "e"]);
        }
        if shape.gpus > 0 {
            add(&["-l", &format!("gpu={}", shape.gpus)]);
        }
        format!("qsub {} {} -r n -cwd -S /bin/sh -j y -o scheduler.log ./run", queue(site), words(options))
    }

    fn own_index(&self) -> &'static str {
        "SGE_TASK_ID - 1"
    }

    fn list(&self) -> &'static str {
        r#"qstat -xml -g d -s prs -u "$(id -un)""#
    }

    fn entries(&self, listed: &str) -> Result<Vec<Entry>> {
        let entry = |job| {
            let (task, letters) = (field(job, "tasks").parse::<usize>().ok()?, field(job, "state"));
            let state = match letters {
                _ if letters.contains('E') => EntryState::Stuck,
                _ if letters.contains('q') => EntryState::Waiting,
                _ if letters.contains('s') => EntryState::Suspended,
                _ => EntryState::Running,
            };
            let id = format!("{}.{task}", field(job, "JB_job_number"));
            let note = (state == EntryState::Stuck).then(|| format!("its state is {letters}"));
            Some(Entry { tag: field(job, "JB_name").into(), index: task.checked_sub(1)?, id, state, note })
        };
        Ok(all(&parse(listed)?, "job_list").filter_map(entry).collect())
    }

    fn survey(&self, site: &ClusterSite) -> Vec<String> {
        vec![
            format!("qstat -xml -g c {}", queue(site)),
            format!("qstat -g d -s p -u '*' {} | tail -n +3 | wc -l", queue(site)),
            "qconf -sconf | awk '$1 == \"max_aj_tasks\" { print $2 }'".into(),
        ]
    }

    fn load(&self, _: &ClusterSite, answers: &[&str]) -> Result<ClusterLoad> {
        let queues = parse(answers[0])?;
        let sum = |name| all(&queues, "cluster_queue_summary").map(|it| number(field(it, name))).sum::<Result<u64>>();
        ensure!(sum("total")? > 0, "qstat shows no slot; see the site's `queue`");
        Ok(ClusterLoad {
            cpus: sum("used")? + sum("available")?,
            free_cpus: sum("available")?,
            queued: number(answers[1])?,
            largest: Usage { cpus: sum("total")?, ..Usage::UNLIMITED }.into(),
            max_seconds: None,
            most_tasks: Some(number(answers[2])?).filter(|&most| most > 0).unwrap_or(u32::MAX.into()),
        })
    }

    fn signal(&self, signal: Signal) -> &'static str {
        match signal {
            Signal::Cancel => "qdel",
            Signal::Suspend => "qmod -sj",
            Signal::Resume => "qmod -usj",
        }
    }

    fn calendar(&self) -> Option<&dyn Calendar> {
        Some(self)
    }
}

impl Calendar for GridEngine {
    fn list(&self) -> &'static str {
        "qrstat -xml -u '*'"
    }

    fn find(&self, listed: &str, name: &str) -> Result<Option<String>> {
        if listed.trim().is_empty() {
            return Ok(None);
        }
        Ok(all(&parse(listed)?, "ar_summary").find(|&it| field(it, "name") == name).map(|it| field(it, "id").into()))
    }

    fn reserve(
        &self,
        site: &ClusterSite,
        name: &str,
        booking: &Booking,
        (start, end): (Timestamp, Timestamp),
    ) -> String {
        let [start, end] = [start, end].map(|time| utc(time, "%Y%m%d%H%M.%S"));
        let (users, cpus) = (booking.users(","), booking.cpus.to_string());
        let options = ["-N", name, "-a", &start, "-e", &end, "-u", &users, "-pe", &site.parallel_environment, &cpus];
        format!("TZ=UTC qrsub {} {}", queue(site), words(options))
    }

    fn release(&self, id: &str) -> String {
        format!("qrdel {}", words([id]))
    }
}
