//! A large queue is read only now and then. In between, the jobs that have come since are read by
//! themselves and laid over it, so that nobody waits for another's backlog to be counted.

use std::time::Duration;

use super::{
    Broker, Reading,
    poll::{Poll, rest_for},
    pool_view::Schedd,
};
use crate::model::*;

/// A queue that is read more often than this needs no help.
const SLOW: Duration = seconds(3);

#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    poll: Poll,
    rest: Duration,
    /// The cluster that the last reading began after.
    after: u64,
    classes: Vec<JobClass>,
}

impl Schedd {
    /// The cluster to read after, if it is time to.
    pub fn look_for_arrivals(&mut self, now: Timestamp) -> Option<u64> {
        let arrivals = &mut self.arrivals;
        let is_due = self.poll.earned_rest() > SLOW
            && self.poll.is_fresh(now)
            && arrivals.poll.start_after(arrivals.rest.max(seconds(1)), now);
        is_due.then(|| {
            arrivals.after = self.queue.newest;
            arrivals.after
        })
    }

    /// Takes in a reading of the whole queue. Arrivals that came even after that began still count.
    pub fn set_queue(&mut self, queue: Queue, began: Timestamp) {
        let is_ahead = queue.newest == self.queue.newest && self.arrivals.poll.read_at > Some(began);
        let arrivals = std::mem::take(&mut self.arrivals.classes);
        self.queue = queue;
        self.lay_over(if is_ahead { arrivals } else { Vec::new() });
    }

    fn lay_over(&mut self, arrivals: Vec<JobClass>) {
        let classes = &mut self.queue.classes;
        for old in &self.arrivals.classes {
            classes.iter_mut().filter(|class| class.id == old.id).for_each(|class| class.idle -= old.idle);
        }
        for new in &arrivals {
            match classes.iter_mut().find(|class| class.id == new.id) {
                Some(class) => class.idle += new.idle,
                None => classes.push(new.clone()),
            }
        }
        classes.retain(|class| class.idle > 0);
        self.arrivals.classes = arrivals;
    }
}

impl Broker {
    pub(super) fn on_arrivals(&mut self, name: &ScheddName, reading: Reading<Option<Vec<JobClass>>>) {
        let Some(schedd) = self.pool.schedds.get_mut(name) else { return };
        let source = format_args!("schedd {name}'s new jobs");
        let Some((classes, began)) = schedd.arrivals.poll.finish(source, reading, self.now, &mut self.effects.notes)
        else {
            return;
        };
        // The whole queue's readings take most of what the schedd can spare.
        schedd.arrivals.rest = if classes.is_some() { 2 * rest_for(self.now - began) } else { Duration::ZERO };
        let is_current = schedd.arrivals.after == schedd.queue.newest
            && schedd.poll.read_at <= Some(began)
            && schedd.poll.is_fresh(self.now);
        if let Some(classes) = classes.filter(|_| is_current) {
            schedd.lay_over(classes);
            if self.watches.observe(&schedd.queue.classes, self.now) {
                self.pool.slots_poll.hurry();
            }
        }
    }
}
