//! When the pool is read. A cheap sign comes before a costly query where there is one, and a schedd
//! rests in proportion to what it costs to read.

use std::time::Duration;

use super::{Action, Broker, fleet::Tracked, pool_view::Schedd};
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

impl Schedd {
    fn has_deep_backlog(&self) -> bool {
        let running: u64 = self.queue.running.iter().map(|jobs| jobs.count).sum();
        running > 0 && self.queue.classes.iter().map(|class| class.idle).sum::<u64>() > DEEP * running
    }

    fn interval(&self, touches: Option<&Touches>) -> Duration {
        let Some(touches) = touches else { return seconds(1) };
        let is_news = |touched| Some(touched) >= self.poll.read_at;
        match self.queue.classes.is_empty() {
            true if is_news(touches.queued) => seconds(1) / 4,
            true if is_news(touches.moved) => seconds(5),
            true => seconds(15),
            false if is_news(touches.queued) || (is_news(touches.any) && !self.has_deep_backlog()) => seconds(1),
            // It writes a job's start some seconds late.
            false => seconds(3),
        }
    }
}

impl Broker {
    pub(super) fn read_pool(&mut self) {
        let interval = self.slots_interval();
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
            let interval = schedd.interval(pool.touches.get(name));
            actions.extend(schedd.poll.start(interval, now).then(|| Action::ReadQueue(name.clone())));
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
            _ if pool.schedds.values().any(Schedd::has_deep_backlog) => seconds(2),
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
