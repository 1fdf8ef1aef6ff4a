//! When the pool is read. A cheap sign comes before a costly query where there is one, and a schedd
//! rests in proportion to what it costs to read.

use std::time::Duration;

use super::{Action, Broker, pool_view::Schedd};
use crate::model::*;

/// A change in a queue shows in the slots within this time.
const ECHO: Duration = seconds(5);

impl Schedd {
    fn interval(&self) -> Duration {
        match (self.touched.map(|touched| Some(touched) >= self.poll.read_at), self.queue.classes.is_empty()) {
            (Some(true), true) => seconds(1) / 4,
            (Some(true) | None, _) => seconds(1),
            // It writes a job's start some seconds late.
            (Some(false), false) => seconds(3),
            (Some(false), true) => seconds(15),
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
            actions.extend(schedd.poll.start(schedd.interval(), now).then(|| Action::ReadQueue(name.clone())));
            actions.extend(schedd.look_for_arrivals(now).map(|after| Action::ReadArrivals(name.clone(), after)));
        }
        actions.extend(pool.slots_poll.start(interval, now).then_some(Action::ReadSlots));
    }

    fn slots_interval(&self) -> Duration {
        let (pool, workers) = (&self.pool, &self.fleet.workers);
        let is_changing = !self.plan.wanted.is_empty()
            || !self.plan.claims.is_empty()
            || workers.values().any(|worker| worker.is_changing());
        let touches = pool.schedds.values().map(|schedd| schedd.touched.map(|touched| self.now - touched));
        match touches.collect::<Option<Vec<_>>>().and_then(|ages| ages.into_iter().min()) {
            _ if is_changing => seconds(1),
            _ if workers.is_empty() && pool.classes().next().is_none() => seconds(30),
            Some(age) if age < seconds(2) => seconds(1) / 2,
            Some(age) if age < ECHO => seconds(1),
            Some(_) => seconds(5),
            None => seconds(2),
        }
    }

    pub(super) fn on_touched(&mut self, name: &ScheddName) {
        self.pool.schedds.get_mut(name).into_iter().for_each(|schedd| schedd.touched = Some(self.now));
    }
}
