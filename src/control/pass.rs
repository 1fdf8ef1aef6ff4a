//! One pass: move workers on, plan, and carry the plan out.

use std::collections::BTreeMap;

use super::{Broker, Call, Note, fleet::Tracked};
use crate::{
    model::*,
    plan::{self, Boot, RequestId, Snapshot},
};

/// A script is asked only while something waits, so its failure is shown for this long.
const SCRIPT_ALERT: std::time::Duration = minutes(10);

impl Broker {
    pub(super) fn pass(&mut self) {
        self.count_usage();
        self.reckon_loads();
        self.advance_workers();
        self.advance_requests();
        self.watch_parts();
        self.weigh_gaps();
        self.look_up_datasets();
        self.count_bookings();

        let eligible = self.make_plan();
        self.watch_for_unmatched(&eligible);
        self.ask_htcondor();
        self.learn_templates();
        if !self.is_live() {
            return;
        }
        for (name, cause) in self.plan.fences.clone() {
            self.remove_within_budget(&name, Phase::Fenced(cause));
        }
        self.take_back();
        self.drive_evictions();
        self.enforce_deadlines();
        self.drive_jobs();
        self.book_for_requests();
        self.clear_jobs();
        self.count_bookings();
        for boot in self.plan.boots.clone() {
            self.boot(boot);
        }
        self.call_workers();
        self.search_for_jobs();
        self.watch_for_black_holes();
        self.remove_dead_ads();
        self.reschedule();
    }

    /// Returns the classes with jobs that nothing known holds back.
    pub(super) fn make_plan(&mut self) -> BTreeMap<ClassId, (GroupName, Resources)> {
        let (recipes, demand) = (self.recipes(), self.demand());
        let filed = self.filed_demand();
        let eligible = demand.requests.iter().filter_map(|request| match (&request.id, &request.no_boot) {
            (RequestId::Class(class), None | Some(Reason::Evaluating)) if request.count > 0 && request.output == 0 => {
                Some((*class, (request.group.clone(), request.shape)))
            }
            _ => None,
        });
        let eligible: BTreeMap<_, _> = eligible.collect();
        let requests = Vec::from_iter(demand.requests.into_iter().chain(filed.requests));
        let mut snapshot = Snapshot {
            ledger: self.ledger().with_space(self.keep_space(self.space(), &requests)),
            requests,
            old_holdings: self.plan.holdings.clone(),
            rooms: self.rooms(&recipes),
            old_claims: self.plan.claims.clone(),
            old_heads: self.plan.heads.clone(),
            under_way: self.plan.under_way.clone(),
            let_go: self.plan.let_go.clone(),
            past_usage: self.accounts.past.groups.clone(),
            removals_left: Some(self.removals_left()),
            ..Snapshot::default()
        };
        self.add_offers(&recipes, &mut snapshot);
        self.add_task_offers(&mut snapshot);
        let (mut plan, left_out) = (plan::plan(&self.policy, snapshot, self.now), demand.left_out);
        plan.outcomes.extend(filed.left_out);
        for failure in &plan.script_failures {
            let is_new = self.script_failures.insert(failure.clone(), self.now).is_none();
            self.effects
                .notes
                .extend(is_new.then(|| Note::Trouble { with: "a policy script".into(), error: failure.clone() }));
        }
        self.script_failures.retain(|_, at| self.now - *at < SCRIPT_ALERT);
        let unsettled = self.fleet.workers.values_mut().filter(|it| it.is_changing() || it.wanted_at.is_some());
        for worker in unsettled.filter(|it| plan.wanted.contains(&it.record.name)) {
            worker.wanted_at = worker.is_changing().then_some(self.now);
        }
        // With no idle job at all, none can be counted on room that only seems free.
        if self.pool.knows_demand(self.now) && self.pool.classes().next().is_none() {
            self.fleet.workers.values_mut().for_each(|worker| worker.wanted_at = None);
        }
        self.plan = plan;

        self.explain_jobs();
        self.report_waiting(left_out);
        eligible
    }

    fn boot(&mut self, boot: Boot) {
        let forecast = &self.forecasts.offers[&boot.offer];
        let (size, recipe) = (forecast.size, forecast.recipe.clone());
        let limit_seconds = self.policy.sites[&boot.offer.site].time_limit().map(|limit| limit.as_secs());
        let worker = Worker {
            limit_seconds,
            ..Worker::intend(Worker::PREFIX, self.random.u64(..), boot.offer, size, recipe, self.now)
        };
        let purpose = match &boot.request {
            RequestId::Class(_) => format!("jobs of {}", boot.first_call),
            RequestId::Filed(id) => format!("request {id}"),
            RequestId::Floor(_) => "min_workers".into(),
            RequestId::Canary(..) => "a canary of the changed configuration".into(),
        };
        if matches!(boot.request, RequestId::Class(_)) {
            self.gaps.miss(&worker.offer.group, self.now);
        }
        let is_held = matches!(boot.request, RequestId::Filed(_));
        if is_held {
            self.plan.holdings.entry(boot.request).or_default().push(worker.name.clone());
        }
        self.effects.writes.push(Write::Worker(worker.clone()));
        self.effects.notes.push(Note::Booting(worker.clone(), purpose));
        let first_call_for = 2 * self.pool.cycle() + seconds(10);
        self.fleet.workers.insert(
            worker.name.clone(),
            Tracked { is_timed: true, booted_for: boot.jobs, first_call_for, ..Tracked::new(worker.clone(), self.now) },
        );

        self.call(
            worker.name.clone(),
            Call::Create(Box::new(Launch { worker, first_call: boot.first_call, first_call_for, is_held })),
        );
    }
}
