//! Clusters, as their adapter shows them: a queue, and for each task a claim that is made once.

use std::collections::BTreeMap;

use crate::{
    control::{Action, Event},
    model::*,
};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub cpus: u64,
    /// Those that other people's jobs have.
    pub taken: u64,
    pub is_down: bool,
    /// It never starts a task of this job.
    pub shuns: Option<FiledId>,
    /// Its next submits, each with whether it is carried out. All of them fail.
    pub lost_replies: Vec<bool>,
    /// As a peer may: its first submit is held up on the way until this is unset, and it refuses the repeats.
    pub is_choked: bool,
    in_flight: Vec<Task>,
    /// In the order of their submits.
    queue: Vec<Task>,
}

#[derive(Clone, Debug)]
struct Task {
    key: (FiledId, u64, u32),
    cpus: u64,
    /// A task runs for half of its limit.
    lasts: std::time::Duration,
    started: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct Clusters {
    pub all: BTreeMap<SiteName, Cluster>,
    /// Whether it was made by a start, or else by a recall.
    claims: BTreeMap<(FiledId, u64, u32), bool>,
    /// Every start of a task.
    pub runs: Vec<(FiledId, u32, SiteName)>,
}

impl Clusters {
    fn advance(&mut self, site: &SiteName, now: Timestamp) -> &mut Cluster {
        let cluster = self.all.entry(site.clone()).or_default();
        if !cluster.is_choked {
            cluster.queue.append(&mut cluster.in_flight);
        }
        cluster.queue.retain(|task| {
            task.started.is_none_or(|at| now - at < task.lasts) && self.claims.get(&task.key) != Some(&false)
        });
        let mut free = cluster.free();
        for task in cluster
            .queue
            .iter_mut()
            .filter(|task| task.started.is_none() && cluster.shuns.as_ref() != Some(&task.key.0))
        {
            let Some(left) = free.checked_sub(task.cpus) else { break };
            (free, task.started) = (left, Some(now));
            self.claims.insert(task.key.clone(), true);
            self.runs.push((task.key.0.clone(), task.key.2, site.clone()));
        }
        cluster
    }

    pub fn perform(&mut self, action: Action, now: Timestamp) -> Event {
        match &action {
            Action::Visit(visit) if !self.advance(&visit.login.site, now).is_down => {
                Event::Visited(visit.login.clone(), Ok(self.visit(visit)))
            }
            Action::Ship(it) if !self.advance(&it.login.site, now).is_down => {
                let (cluster, lasts) = (self.advance(&it.login.site, now), seconds(it.description.seconds) / 2);
                if !cluster.in_flight.is_empty() {
                    return action.failed(SiteError::refused("it is busy"));
                }
                let lost = cluster.lost_replies.pop().or(cluster.is_choked.then_some(true));
                let place = if cluster.is_choked { &mut cluster.in_flight } else { &mut cluster.queue };
                let tasks = it.tasks.iter().filter(|_| lost != Some(false));
                place.extend(tasks.map(|task| Task {
                    key: (it.job.clone(), it.number, task),
                    cpus: it.shape.cpus,
                    lasts,
                    started: None,
                }));
                Event::Shipped(
                    it.job.clone(),
                    it.number,
                    lost.map_or(Ok(Receipt::default()), |_| Err(SiteError::unknown("no answer"))),
                )
            }
            _ => action.failed(SiteError::unknown("it is down")),
        }
    }

    fn visit(&mut self, Visit { login, watches, with_load, .. }: &Visit) -> Sighting {
        let (cluster, mut shipments) = (self.all.entry(login.site.clone()).or_default(), BTreeMap::new());
        for Watch { job, number, shipment, wish, .. } in watches {
            let progress: &mut Progress = shipments.entry((job.clone(), *number)).or_default();
            if !cluster.in_flight.is_empty() {
                (progress.is_to_repeat, progress.has_dropped) = (!shipment.is_refused, shipment.is_refused);
                progress.recalled = shipment.waiting.iter().filter(|_| shipment.is_refused).collect();
                continue;
            }
            for task in shipment.waiting.iter().chain(shipment.running.iter()) {
                let key = (job.clone(), *number, task);
                cluster.queue.retain(|it| it.key != key || *wish != Wish::Cancel);
                let (is_listed, is_wanted) = (
                    cluster.queue.iter().any(|it| it.key == key),
                    *wish != Wish::Run || shipment.recall.contains(task),
                );
                match self.claims.get(&key) {
                    Some(true) if is_listed => progress.running.insert(task..=task),
                    Some(true) => progress.ended.push((task, TaskOutcome::SUCCESS)),
                    None if is_listed && !is_wanted => {}
                    _ => {
                        self.claims.insert(key, false);
                        progress.recalled.insert(task..=task);
                        progress.has_dropped |= !is_wanted;
                    }
                }
            }
        }
        let (queued, largest) =
            (cluster.queue.iter().filter(|it| it.started.is_none()).count() as u64, Usage::UNLIMITED.into());
        Sighting {
            load: with_load.then(|| ClusterLoad {
                cpus: cluster.cpus,
                free_cpus: cluster.free(),
                queued,
                largest,
                max_seconds: None,
                most_tasks: 10,
            }),
            shipments,
        }
    }
}

impl Cluster {
    fn free(&self) -> u64 {
        let ours: u64 = self.queue.iter().filter(|task| task.started.is_some()).map(|task| task.cpus).sum();
        self.cpus.saturating_sub(self.taken + ours)
    }
}
