//! Answers "why?" about a job, a request, a worker or a group, in a few plain lines.

use super::Broker;
use crate::{
    model::*,
    plan::{Horizon, RequestId, Scope},
};

/// Of a group's queue. `updraft status` has the rest.
const MOST_LINES: usize = 10;

impl Broker {
    /// The group whose members may ask about a job, if it has one.
    pub fn group_of_job(&self, job: &FoundJob) -> Option<GroupName> {
        let stamped = job
            .submitter
            .stamp
            .as_ref()
            .filter(|stamp| !stamp.group.is_empty())
            .map(|stamp| stamp.group.as_str().into());
        stamped.or_else(|| self.group_of(&job.id.schedd, &job.submitter).ok())
    }

    pub fn why_job(&self, job: &FoundJob, evictions: &[Eviction]) -> Explanation {
        let (name, detail) = (format!("job {} on {}", job.id.id, job.id.schedd), job.detail.as_deref().unwrap_or("?"));
        let first = match job.state {
            JobState::Idle => format!("{name} is idle"),
            JobState::Running => format!("{name} is running on {detail}"),
            JobState::HeldByUs { .. } => format!("{name} is being evicted, and will be released"),
            JobState::HeldByOthers => format!("{name} is held, and not by updraft: {detail}"),
            JobState::Completed => format!("{name} has completed"),
            JobState::Removed => format!("{name} has been removed"),
        };
        let past = evictions.iter().map(|Eviction { at, claimant, work_lost, state, .. }| {
            format!("evicted at {at} for {claimant}, losing {}; {state}", counted(*work_lost, "core-second"))
        });
        let mut answer = Explanation { lines: [first].into_iter().chain(past).collect(), ..Explanation::default() };
        let classes = self.pool.schedds.get(&job.id.schedd).map(|schedd| &schedd.queue.classes[..]).unwrap_or_default();
        match classes.iter().find(|class| Some(class.id) == job.class) {
            Some(class) => {
                let is_its = |subject: &Subject| matches!(subject, Subject::Jobs { schedd, first_job: Some(first), .. } if *schedd == job.id.schedd && *first == class.first_job);
                self.explain(&mut answer, &RequestId::Class(class.id), is_its);
            }
            None if job.state == JobState::Idle => {
                answer.lines.push("it is newer than the last reading of its queue; ask again in a moment".into())
            }
            None => {}
        }
        answer
    }

    pub fn why_request(&self, id: &FiledId) -> Result<Explanation, Refusal> {
        let RequestStatus { request: Filed { filing, end, .. }, ready, until, .. } = self.request(id)?;
        let name = format!("request {id} of {} for {}", filing.group, filing);
        let first = match (end, until) {
            (Some(End { at, by: Some(by), .. }), _) => format!("{name} was cancelled by {by} at {at}"),
            (Some(End { at, failed_dependency: Some(earlier), .. }), _) => {
                format!("{name} was cancelled at {at}, as request {earlier} has not succeeded")
            }
            (Some(End { at, failure: Some(why), .. }), _) => format!("{name} failed at {at}: {why}"),
            _ if let Ok(job) = self.job(id) => format!("{name} has {}", job.status.progress()),
            (Some(End { at, .. }), _) => format!("{name} expired at {at}"),
            (None, Some(until)) if filing.start > Some(self.now) => {
                format!("{name} is reserved until {until}, and has {} ready", filing.ask.amount(ready))
            }
            (None, Some(until)) => format!("{name} has {} ready, and lasts until {until}", filing.ask.amount(ready)),
            (None, None) if filing.spread != Spread::Gradual => {
                format!("{name} has {} ready, and its time starts when it has all", filing.ask.amount(ready))
            }
            (None, None) => format!("{name} has no worker yet, and its time starts with the first"),
        };
        let mut answer = Explanation { lines: vec![first], ..Explanation::default() };
        self.explain(
            &mut answer,
            &RequestId::Filed(id.clone()),
            |subject| matches!(subject, Subject::Request { id: its, .. } if its == id),
        );
        Ok(answer)
    }

    fn explain(&self, answer: &mut Explanation, request: &RequestId, is_its: impl Fn(&Subject) -> bool) {
        answer.reasons = self.waiting.iter().filter(|waiting| is_its(&waiting.subject)).cloned().collect();
        answer.lines.extend(answer.reasons.iter().map(ToString::to_string));
        let Some(group) = answer.reasons.first().and_then(|waiting| self.policy.groups.get(waiting.group.as_ref()?))
        else {
            return;
        };
        let (home, queue) = (group.home(), self.plan.queues.get(group.home()));
        if let Some((place, length)) =
            queue.and_then(|queue| Some((queue.iter().position(|other| other == request)?, queue.len())))
        {
            answer.lines.push(format!("it is number {} of {length} in {home}'s queue", place + 1));
            answer.lines.push(self.share_line(home));
        }

        let arriving = self
            .fleet
            .workers
            .values()
            .map(|worker| &worker.record)
            .filter(|worker| worker.offer.group == *home && worker.phase.is_arriving());
        let has = |wanted: Reason| answer.reasons.iter().any(|waiting| waiting.reason == wanted);
        let is_known =
            answer.reasons.iter().all(|waiting| matches!(waiting.reason, Reason::Booting | Reason::FreeRoom));
        // A worker that is already late says that the measured time is no guide.
        let ready = arriving.clone().map(|worker| {
            Some(worker.created + self.sites[&worker.offer.site].boot_time?)
                .filter(|&ready| ready + seconds(5) > self.now)
        });
        let booted = if has(Reason::Booting) {
            ready.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max())
        } else {
            Some(self.now)
        };
        let matching = if matches!(request, RequestId::Class(_)) { self.pool.cycle() } else { seconds(0) };
        let (is_booting, expected) =
            (has(Reason::Booting), booted.filter(|_| is_known).map(|ready| ready.max(self.now) + matching));
        answer.lines.extend(is_booting.then(|| format!("{home} has {} booting", counted(arriving.count(), "worker"))));
        answer.lines.extend(
            expected.map(|start| format!("expected to start by {start}, in about {}", roughly(start - self.now))),
        );
        answer.expected_start = expected.or(answer.reasons.iter().find_map(|waiting| match waiting.reason {
            Reason::Scheduled { start } | Reason::Reserved { start } => Some(start),
            _ => None,
        }));
    }

    fn share_line(&self, group: &GroupName) -> String {
        let ledger = self.ledger();
        let (usage, guarantee) = (ledger.of_group(group, Horizon::Now), ledger.shares.of(group).guarantee);
        let entitled = self.plan.entitlements.get(group).map_or(0, |usage| usage.cpus);
        let list = |usage: Usage, unnamed| {
            let named = usage.amounts().into_iter().filter(|&(_, amount)| amount != unnamed);
            let named: Vec<_> = named.map(|(dimension, amount)| dimension.amount(amount)).collect();
            if named.is_empty() { "none".into() } else { named.join(" and ") }
        };
        format!(
            "{group} has {} and is entitled to {}; its guarantee is {}, and its limit {}",
            Dimension::Cpus.amount(usage.cpus),
            grouped(entitled),
            list(guarantee, 0),
            list(ledger.limit(&Scope::Group(group.clone())), u64::MAX)
        )
    }

    pub fn why_group(&self, name: &GroupName) -> Option<Explanation> {
        let home = self.policy.groups.get(name)?.home();
        let mut lines = Vec::from_iter((home != name).then(|| format!("{name} uses {home}'s workers")));
        lines.push(self.share_line(home));
        lines.extend(self.policy.groups[home].budget.map(|budget| {
            let spent = grouped(self.accounts.held(home, budget.per, self.now) as u64);
            format!(
                "it has spent {spent} of its {} this {}",
                counted(budget.core_hours, "core-hour"),
                label(&budget.per)
            )
        }));
        let reasons: Vec<_> =
            self.waiting.iter().filter(|waiting| waiting.group.as_ref() == Some(name)).cloned().collect();
        lines.extend(reasons.iter().take(MOST_LINES).map(ToString::to_string));
        lines.extend(match reasons.len() {
            0 => Some("nothing is waiting".into()),
            count if count > MOST_LINES => Some(format!("and {} more, which --json lists", count - MOST_LINES)),
            _ => None,
        });
        Some(Explanation { lines, reasons, expected_start: None })
    }

    pub fn why_worker(
        &self,
        WorkerDetail { status: WorkerStatus { worker, jobs }, gone, failure, events }: &WorkerDetail,
    ) -> Explanation {
        let Worker { name, offer: OfferKey { group, site, flavor }, phase, phase_since, .. } = worker;
        let cause = phase.departure().map(|cause| format!(": {cause}")).unwrap_or_default();
        let state = gone.map_or(format!("is {} since {phase_since}", phase.label()), |gone| format!("went at {gone}"));
        let mut lines = vec![format!("worker {name} of {group}, a {flavor} at {site}, {state}{cause}")];
        lines.extend(events.iter().filter(|entry| ["created", "taken", "order"].contains(&&*entry.kind)).map(
            |entry| {
                format!(
                    "at {}, {}{}",
                    entry.at,
                    entry.text,
                    entry.by.as_ref().map(|by| format!(", by {by}")).unwrap_or_default()
                )
            },
        ));
        lines.extend(failure.iter().map(|failure| format!("it failed: {failure}")));
        lines.extend(jobs.map(|jobs| format!("it runs {}", counted(jobs, "job"))));
        let holder = self.plan.holdings.iter().find(|(_, workers)| workers.contains(name));
        lines.extend(match (holder, self.fleet.workers.get(name).and_then(|worker| worker.spare_since)) {
            _ if gone.is_some() => None,
            _ if worker.is_kept(self.now) => worker.kept_until.map(|until| format!("it is kept until {until}")),
            _ if self.is_paused(Act::Deletes, &worker.offer) => Some("it stays, as deletes are paused".into()),
            (Some((RequestId::Filed(id), _)), _) => Some(format!("request {id} holds it")),
            (_, Some(_)) if self.plan.wanted.contains(name) => {
                Some("it is kept for waiting jobs, or for min_workers".into())
            }
            (_, Some(since)) if *phase == Phase::Ready => self
                .idle_grace(&worker.offer)
                .map(|grace| format!("it goes at {}, unless a job of {group} comes", since + grace)),
            _ => None,
        });
        Explanation { lines, ..Explanation::default() }
    }
}
