//! Reads how shipments are doing, from the scheduler's queue and the links that their tasks make.
//!
//! A task that the queue no longer has is sealed: the broker makes the links that it lacks, so that one which has not
//! started never can. Only then may it be sent again, whatever became of the submit.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{BatchCluster, Caller, Door, Entry, EntryState, Script, Signal, shipping::batch_directory};
use crate::model::*;

/// A task that has left the queue is lost once it has not touched its file for so many seconds. It does every 10.
const SILENCE: u64 = 30;

/// The targets of a batch's links, by their names.
struct Links<'l>(BTreeMap<&'l str, &'l str>);

impl<'l> Links<'l> {
    fn parse(text: &'l str) -> Self {
        Self(text.lines().filter_map(|line| line.split_once(' ')).collect())
    }

    /// With them has gone the proof of which tasks have not started.
    fn are_lost(&self, watch: &Watch) -> bool {
        watch.shipment.has_arrived && self.0.contains_key(".")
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
    script.ask(format!(
        "if [ -d {directory} ]; then find {directory} -maxdepth 1 -type l -printf '%f %l\\n'; else echo . gone; fi"
    ));
}

impl BatchCluster {
    pub(super) async fn read_and_steer(
        &self,
        who: &Caller,
        Visit { watches, with_load, keep, .. }: &Visit,
    ) -> Result<Sighting> {
        let is_only_reading = watches.is_empty() && keep.is_none();
        let mut script = if is_only_reading { Script::for_jobs(who) } else { self.script(who) };
        // The queue comes first, so that a task which it lacks has made all the links that it ever will.
        let entries = if let Door::Gram(gram) = &self.door { gram.entries(who, watches).await? } else { Vec::new() };
        let (listing, surveyed) =
            (self.scheduler().ok().filter(|_| !watches.is_empty()), self.scheduler().ok().filter(|_| *with_load));
        script.ask(listing.map_or(":", |scheduler| scheduler.list()));
        let survey = surveyed.map(|scheduler| scheduler.survey(&self.site)).unwrap_or_default();
        survey.iter().for_each(|command| script.ask(command));
        watches.iter().for_each(|watch| read_links(&mut script, watch));
        keep.iter().for_each(|keep| tidy(&mut script, keep));
        let answers = self.shell.run(script).await?;
        let answers = Vec::from_iter(answers.iter().map(String::as_str));
        anyhow::ensure!(answers.len() == 2 + survey.len() + watches.len(), "the cluster's answer is garbled");
        let (load, links) = answers[1..].split_at(survey.len());
        let entries = listing.map_or(Ok(entries), |scheduler| scheduler.entries(answers[0]))?;
        let queue = Queue::from_iter(entries.iter().map(|entry| ((&*entry.tag, entry.index), entry)));

        let mut links = Vec::from_iter(links.iter().map(|text| text.to_string()));
        let missing =
            watches.iter().zip(&links).map(|(watch, links)| missing_links(watch, &queue, &Links::parse(links)));
        let missing = Vec::from_iter(missing.enumerate().filter(|(_, lines)| !lines.is_empty()));
        if !missing.is_empty() {
            let mut script = self.script(who);
            for (place, lines) in &missing {
                let directory = batch_directory(&watches[*place].job, watches[*place].number);
                script.add(format!("(mkdir -p {directory}; cd {directory}; set +e\n{lines}:)"));
                read_links(&mut script, &watches[*place]);
            }
            missing.iter().zip(self.shell.run(script).await?).for_each(|((place, _), text)| links[*place] = text);
        }

        let mut signals = BTreeMap::new();
        let mut judge = |is_cancelled| {
            let all = watches.iter().zip(&links).map(|(watch, links)| {
                (
                    (watch.job.clone(), watch.number),
                    progress(watch, &queue, &Links::parse(links), is_cancelled, &mut signals),
                )
            });
            BTreeMap::from_iter(all)
        };
        let (if_cancelled, otherwise) = (judge(true), judge(false));
        let mut is_done = true;
        for (signal, entries) in signals {
            is_done &= self.signal(who, signal, entries).await.is_ok();
        }
        let load = surveyed.map(|scheduler| scheduler.load(&self.site, load)).transpose()?;
        Ok(Sighting { load, shipments: if is_done { if_cancelled } else { otherwise } })
    }
}

/// Commands that seal the tasks which are gone, and recall those that are wanted back.
fn missing_links(watch: &Watch, queue: &Queue<'_>, links: &Links<'_>) -> String {
    let mut lines = String::new();
    for (task, entry) in open_tasks(watch, queue).into_iter().filter(|_| !links.are_lost(watch)) {
        let is_wanted_back = watch.wish != Wish::Run || watch.shipment.recall.contains(task);
        if links.get(task, "claim").is_none() && (is_gone(entry) || is_wanted_back) {
            lines += &format!("ln -s recalled {task}.claim\n");
        }
        if links.get(task, "claim") == Some("started") && links.get(task, "end").is_none() && is_gone(entry) {
            lines += &match watch.wish {
                Wish::Cancel => format!("ln -s lost {task}.end\n"),
                _ => format!(
                    "[ -n \"$(find {task}.beat {task}.claim -newermt '-{SILENCE} seconds')\" ] || ln -s lost {task}.end\n"
                ),
            };
        }
    }
    lines
}

/// A task whose entry must be cancelled stays open unless it `is_cancelled`, or the entry would be left for ever.
fn progress<'q>(
    watch: &Watch,
    queue: &Queue<'q>,
    links: &Links<'_>,
    is_cancelled: bool,
    signals: &mut BTreeMap<Signal, Vec<&'q Entry>>,
) -> Progress {
    let mut progress = Progress { has_resumed: is_cancelled && watch.wish == Wish::Run, ..Progress::default() };
    for (task, entry) in open_tasks(watch, queue) {
        let (claim, state) = (links.get(task, "claim"), entry.map(|entry| entry.state));
        let signal = match (claim, links.get(task, "end")) {
            _ if entry.is_some()
                && !is_cancelled
                && (is_gone(entry) || claim == Some("recalled") || links.are_lost(watch)) =>
            {
                None
            }
            _ if links.are_lost(watch) => {
                progress.ended.push((task, TaskOutcome::Lost));
                Some(Signal::Cancel)
            }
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
                    (Wish::Pause, Some(EntryState::Running | EntryState::RunningOrSuspended)) => Some(Signal::Suspend),
                    (Wish::Run, Some(EntryState::Suspended | EntryState::RunningOrSuspended))
                        if watch.shipment.was_paused =>
                    {
                        Some(Signal::Resume)
                    }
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
        "find . -maxdepth 1 -name '{}*' -mtime +{days} | grep -vxFf kept | xargs -r sh -c 'chmod -R u+w \"$@\"; rm -rf \"$@\"' sh || :",
        Filed::PREFIX
    ));
}
