//! When the pool is read. A cheap sign comes before a costly query where there is one, and a schedd
//! rests in proportion to what it costs to read.

use std::time::Duration;

use super::{Action, Broker, fleet::Tracked, pool_view::Schedd, turnover::Turnover};
use crate::model::*;

/// A change in a queue shows in the slots within this time.
const ECHO: Duration = seconds(5);
/// With this many idle jobs for each that runs, one job's end changes nothing.
const DEEP: u64 = 4;

/// When a schedd last wrote each thing to its queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Touches {
    any: Timestamp,
    moved: Timestamp,
    queued: Timestamp,
}

/// What is thought to be left of a schedd's idle jobs, as each job that has ended since their reading may have let one start.
#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    None,
    /// Half of it may be gone.
    Outrun,
    Shallow,
    Deep,
}

impl Schedd {
    fn backlog(&self, turnover: &Turnover) -> Backlog {
        let idle: u64 = self.queue.classes.iter().map(|class| class.idle).sum();
        let running: u64 = self.queue.running.iter().map(|jobs| jobs.count).sum();
        let Some(read_at) = self.poll.read_at.filter(|_| idle > 0) else { return Backlog::None };
        match idle.saturating_sub(turnover.ended_since(read_at)) {
            left if running > 0 && left > DEEP * running => Backlog::Deep,
            left if 2 * left < idle => Backlog::Outrun,
            _ => Backlog::Shallow,
        }
    }

    /// `kept_since` is when the latest worker emptied that is kept only for waiting jobs.
    fn rest(&self, backlog: Backlog, touches: Option<&Touches>, kept_since: Option<Timestamp>) -> Duration {
        let is_news = |touched| Some(touched) >= self.poll.read_at;
        let interval = match (backlog, touches) {
            // That worker may be waiting for jobs that have all run.
            (Backlog::Outrun, _) if kept_since.is_some_and(is_news) => return self.poll.earned_rest() / 8,
            (_, None) => seconds(1),
            (Backlog::None, Some(touches)) if is_news(touches.queued) => seconds(1) / 4,
            (Backlog::None, Some(touches)) if is_news(touches.moved) => seconds(5),
            (Backlog::None, _) => seconds(15),
            (Backlog::Deep, Some(touches)) if is_news(touches.queued) => seconds(1),
            (Backlog::Outrun | Backlog::Shallow, Some(touches)) if is_news(touches.any) => seconds(1),
            // It writes a job's start some seconds late.
            _ => seconds(3),
        };
        // Its other readings need their part of a twentieth of its time.
        interval.max(self.poll.earned_rest() * 5 / 3)
    }
}

impl Broker {
    pub(super) fn read_pool(&mut self) {
        let interval = self.slots_interval();
        let spare = self.fleet.workers.iter().filter_map(|(name, worker)| Some((name, worker.spare_since?)));
        let kept_since = spare.filter(|(name, _)| self.plan.wanted.contains(*name)).map(|(_, since)| since).max();
        let (pool, actions, now) = (&mut self.pool, &mut self.effects.actions, self.now);
        // A stamp that is not trusted may only be newer than what we know of the hook or the members.
        let is_behind = pool.schedds.is_empty()
            || self.waiting.iter().any(|waiting| {
                matches!(waiting.reason, Reason::NoHook { .. } | Reason::WrongStamp | Reason::Forbidden)
            });
        actions.extend(
            pool.daemons_poll.start(seconds(if is_behind { 2 } else { 30 }), now).then_some(Action::ReadDaemons),
        );
        actions.extend(pool.negotiator_poll.start(minutes(1), now).then_some(Action::ReadNegotiator));
        for (name, schedd) in &mut pool.schedds {
            let rest = schedd.rest(schedd.backlog(&self.turnover), pool.touches.get(name), kept_since);
            actions.extend(schedd.poll.start_after(rest, now).then(|| Action::ReadQueue(name.clone())));
            actions.extend(schedd.look_for_arrivals(now).map(|after| Action::ReadArrivals(name.clone(), after)));
        }
        actions.extend(pool.slots_poll.start(interval, now).then_some(Action::ReadSlots));
    }

    fn slots_interval(&self) -> Duration {
        let (pool, workers) = (&self.pool, &self.fleet.workers);
        // Until half its site's boot time has passed, a worker is not expected.
        let is_early = |worker: &Tracked| {
            let Worker { phase, offer, created, .. } = &worker.record;
            phase.is_arriving() && self.sites[&offer.site].boot_time.is_some_and(|boot| self.now - *created < boot / 2)
        };
        let is_changing = !self.plan.claims.is_empty() || workers.values().any(|it| it.is_changing() && !is_early(it));
        let is_filling = self.plan.wanted.iter().any(|name| workers.get(name).is_some_and(|it| !is_early(it)));
        let ages = pool.schedds.keys().map(|name| Some(self.now - pool.touches.get(name)?.moved));
        match ages.collect::<Option<Vec<_>>>().and_then(|ages| ages.into_iter().min()) {
            _ if is_changing => seconds(1),
            _ if workers.is_empty() && pool.classes().next().is_none() => seconds(30),
            _ if pool.schedds.values().any(|schedd| schedd.backlog(&self.turnover) == Backlog::Deep) => seconds(2),
            _ if is_filling => seconds(1),
            Some(age) if age < seconds(3) && !workers.values().all(is_early) => seconds(1) / 2,
            Some(age) if age < ECHO => seconds(1),
            Some(_) => seconds(8),
            None => seconds(2),
        }
    }

    pub(super) fn on_touched(&mut self, name: ScheddName, touch: Touch) {
        let touches = self.pool.touches.entry(name).or_default();
        touches.any = self.now;
        if touch >= Touch::Ended {
            touches.moved = self.now;
        }
        if touch == Touch::Queued {
            touches.queued = self.now;
        }
    }
}
