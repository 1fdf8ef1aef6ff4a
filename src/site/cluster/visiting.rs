//! Reads how shipments are doing, from the scheduler's queue and the links that their tasks make.
//!
//! A task that the queue no longer has is sealed: the broker makes the links that it lacks, so that one which has not
//! started never can. Only then may it be sent again, whatever became of the submit.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    Cluster, Entry, EntryState, Script, Signal,
    shipping::{batch_directory, tag},
};
use crate::model::*;

/// The targets of a batch's links, by their names.
struct Links<'l>(BTreeMap<&'l str, &'l str>);

impl<'l> Links<'l> {
    fn parse(text: &'l str) -> Self {
        Self(text.lines().filter_map(|line| line.split_once(' ')).collect())
    }

    fn get(&self, task: u32, kind: &str) -> Option<&'l str> {
        self.0.get(&*format!("{task}.{kind}")).copied()
    }
}

type Queue<'q> = BTreeMap<(&'q str, usize), &'q Entry>;

/// Each task that has not ended, with its entry.
fn open_tasks<'q>(watch: &Watch, queue: &Queue<'q>) -> Vec<(u32, Option<&'q Entry>)> {
    let (Shipment { tasks, waiting, running, .. }, tag) = (&watch.shipment, tag(&watch.job, watch.number));
    let open = tasks.iter().enumerate().filter(|&(_, task)| waiting.contains(task) || running.contains(task));
    open.map(|(index, task)| (task, queue.get(&(&tag, index)).copied())).collect()
}

fn is_gone(entry: Option<&Entry>) -> bool {
    entry.is_none_or(|entry| entry.state == EntryState::Stuck)
}

fn read_links(script: &mut Script, watch: &Watch) {
    let directory = batch_directory(&watch.job, watch.number);
    script.ask(format!("[ ! -d {directory} ] || find {directory} -maxdepth 1 -type l -printf '%f %l\\n'"));
}

impl Cluster {
    pub async fn visit(&self, Visit { login, watches, keep }: &Visit) -> Result<Sighting> {
        let is_only_reading = watches.is_empty() && keep.is_none();
        let mut script = if is_only_reading { Script::for_jobs(&login.account) } else { self.script(&login.account) };
        // The queue comes first, so that a task which it lacks has made all the links that it ever will.
        script.ask(if watches.is_empty() { ":" } else { self.scheduler.list() });
        let survey = self.scheduler.survey(&self.site);
        survey.iter().for_each(|command| script.ask(command));
        watches.iter().for_each(|watch| read_links(&mut script, watch));
        keep.iter().for_each(|keep| tidy(&mut script, keep));
        let answers = self.shell.run(script).await?;
        let answers = Vec::from_iter(answers.iter().map(String::as_str));
        anyhow::ensure!(answers.len() == 2 + survey.len() + watches.len(), "the cluster's answer is garbled");
        let (load, links) = answers[1..].split_at(survey.len());
        let entries = if watches.is_empty() { Vec::new() } else { self.scheduler.entries(answers[0])? };
        let queue = Queue::from_iter(entries.iter().map(|entry| ((&*entry.tag, entry.index), entry)));

        let mut links = Vec::from_iter(links.iter().map(|text| text.to_string()));
        let missing =
            watches.iter().zip(&links).map(|(watch, links)| missing_links(watch, &queue, &Links::parse(links)));
        let missing = Vec::from_iter(missing.enumerate().filter(|(_, lines)| !lines.is_empty()));
        if !missing.is_empty() {
            let mut script = self.script(&login.account);
            for (place, lines) in &missing {
                let directory = batch_directory(&watches[*place].job, watches[*place].number);
                script.add(format!("(mkdir -p {directory}; cd {directory}; set +e\n{lines}:)"));
                read_links(&mut script, &watches[*place]);
            }
            missing.iter().zip(self.shell.run(script).await?).for_each(|((place, _), text)| links[*place] = text);
        }

        let (mut shipments, mut signals) = (BTreeMap::new(), BTreeMap::new());
        for (watch, links) in watches.iter().zip(&links) {
            shipments
                .insert((watch.job.clone(), watch.number), progress(watch, &queue, &Links::parse(links), &mut signals));
        }
        if !signals.is_empty() {
            let mut script = Script::for_jobs(&login.account);
            signals.into_iter().for_each(|(signal, entries)| self.signal(&mut script, signal, entries.into_iter()));
            self.shell.run(script).await?;
        }
        Ok(Sighting { load: self.scheduler.load(&self.site, load)?, shipments })
    }
}

/// Commands that seal the tasks which are gone, and recall those that are wanted back.
fn missing_links(watch: &Watch, queue: &Queue<'_>, links: &Links<'_>) -> String {
    let mut lines = String::new();
    for (task, entry) in open_tasks(watch, queue) {
        let is_wanted_back = watch.wish != Wish::Run || watch.shipment.recall.contains(task);
        if links.get(task, "claim").is_none() && (is_gone(entry) || is_wanted_back) {
            lines += &format!("ln -s recalled {task}.claim\n");
        }
        if links.get(task, "claim") == Some("started") && links.get(task, "end").is_none() && is_gone(entry) {
            lines += &format!("ln -s lost {task}.end\n");
        }
    }
    lines
}

fn progress<'q>(
    watch: &Watch,
    queue: &Queue<'q>,
    links: &Links<'_>,
    signals: &mut BTreeMap<Signal, Vec<&'q Entry>>,
) -> Progress {
    let mut progress = Progress::default();
    for (task, entry) in open_tasks(watch, queue) {
        let (claim, state) = (links.get(task, "claim"), entry.map(|entry| entry.state));
        let signal = match (claim, links.get(task, "end")) {
            (_, Some(end)) => {
                progress.ended.push((task, outcome(end)));
                (state == Some(EntryState::Stuck)).then_some(Signal::Cancel)
            }
            (Some("recalled"), _) => {
                progress.recalled.insert(task..=task);
                progress.has_dropped |=
                    is_gone(entry) && watch.wish == Wish::Run && !watch.shipment.recall.contains(task);
                Some(Signal::Cancel)
            }
            (Some(_), _) => {
                progress.running.insert(task..=task);
                match (watch.wish, state) {
                    (Wish::Cancel, _) => Some(Signal::Cancel),
                    (Wish::Pause, Some(EntryState::Running)) => Some(Signal::Suspend),
                    (Wish::Run, Some(EntryState::Suspended)) if watch.shipment.was_paused => Some(Signal::Resume),
                    _ => None,
                }
            }
            (None, None) => None,
        };
        progress.note = progress.note.take().or(entry.and_then(|entry| entry.note.clone()));
        signal.zip(entry).into_iter().for_each(|(signal, entry)| signals.entry(signal).or_default().push(entry));
    }
    progress
}

fn outcome(end: &str) -> TaskOutcome {
    match end {
        "late" => TaskOutcome::TimedOut,
        "inputs" => TaskOutcome::NoInputs,
        "outputs" => TaskOutcome::NoOutputs,
        code => code.parse().map_or(TaskOutcome::Lost, |code| TaskOutcome::Exit { code }),
    }
}

/// The age spares the jobs of a database that is new or restored, for a while.
fn tidy(script: &mut Script, keep: &std::collections::BTreeSet<FiledId>) {
    script.put("kept", String::from_iter(keep.iter().map(|job| format!("./{job}\n"))).into_bytes());
    let days = Filed::MEMORY.as_secs() / (24 * 3600);
    script.add(format!(
        "find . -maxdepth 1 -name '{}*' -mtime +{days} | grep -vxFf kept | xargs -r rm -rf || :",
        Filed::PREFIX
    ));
}
