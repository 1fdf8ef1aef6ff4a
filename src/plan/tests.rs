//! Scenarios for the planner, and the properties that every plan has.

use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::model::*;

static ANYWHERE: Matches = Matches::new();

fn policy(juno: &str) -> Policy {
    let text = format!(
        "[group.juno]\n{juno}\n[group.dyw]\n[group.guest]\nruns_on = ['guest', 'juno']\n[group.alias]\nruns_on = ['juno']"
    );
    Policy::parse(&text, Path::new("/updraft.toml")).unwrap()
}

fn size(cpus: u64, memory: u64) -> Resources {
    Resources { cpus, memory, ..Resources::default() }
}

fn cpus(cpus: u64) -> Usage {
    Usage { cpus, ..Usage::UNLIMITED }
}

fn key(group: &str, cpus: u64) -> OfferKey {
    OfferKey { group: group.into(), site: "main".into(), flavor: format!("c{cpus}").into() }
}

/// One site, whose flavors have 2 GiB for each CPU.
#[derive(Clone, Debug)]
struct Case(Snapshot<'static>);

impl Case {
    fn new(flavors: &[u64]) -> Self {
        let offer = |group, cpus| {
            let room = size(cpus, 2048 * cpus);
            Offer {
                key: key(group, cpus),
                kind: KindId(cpus),
                charge: Usage::of_worker(room),
                room,
                unmeasured: None,
                seen: true,
                gates: vec![],
            }
        };
        let offers = ["juno", "dyw", "guest"]
            .map(|group| (group.into(), flavors.iter().map(|&cpus| offer(group, cpus)).collect()));
        Self(Snapshot { offers: offers.into(), ..Snapshot::default() })
    }

    fn jobs(mut self, group: &str, count: u64, cpus: u64, memory: u64) -> Self {
        let id = RequestId::Class(ClassId(self.0.requests.len() as u64));
        self.0.requests.push(Request {
            id,
            group: group.into(),
            shape: size(cpus, memory),
            count,
            matches: &ANYWHERE,
            no_boot: None,
        });
        self
    }

    fn limit(mut self, scope: Scope, limit: Usage) -> Self {
        self.0.ledger.set_limit(scope, limit);
        self
    }

    fn site_limit(self, limit: u64) -> Self {
        self.limit(Scope::Site("main".into()), cpus(limit))
    }

    /// Workers are named `w0`, `w1` and so on.
    fn worker(mut self, group: &str, cpus: u64, free: Resources, activity: Activity) -> Self {
        let (total, offer) = (size(cpus, 2048 * cpus), key(group, cpus));
        let (name, charge) = (format!("w{}", self.0.rooms.len()).into(), Usage::of_worker(total));
        self.0.ledger.charge(&offer, charge);
        if activity == Activity::Revocable {
            self.0.ledger.mark_leaving(&offer, charge);
        }
        self.0.rooms.push(Room {
            kind: KindId(cpus),
            free,
            slots: u64::MAX,
            worker: Some(RoomWorker { name, offer, charge, total, activity, booted_for: vec![] }),
        });
        self
    }

    fn empty(self, group: &str, cpus: u64, activity: Activity) -> Self {
        self.worker(group, cpus, size(cpus, 2048 * cpus), activity)
    }

    fn full(self, group: &str, cpus: u64, had_its_turn: bool) -> Self {
        self.worker(group, cpus, size(0, 0), Activity::Busy { had_its_turn })
    }

    fn plan(self) -> Plan {
        plan(&policy(""), self.0, Timestamp(0))
    }
}

const IDLE: Activity = Activity::Spare { guests: false, overdue: false };
const OVERDUE: Activity = Activity::Spare { guests: false, overdue: true };

/// The boots in order, the fences, and each request's reasons.
#[track_caller]
fn check(plan: Plan, expected: &str) {
    let boots = plan.boots.iter().map(|boot| format!("+{}.{}", boot.offer.group, boot.offer.flavor));
    let fences = plan.fences.iter().map(|(name, cause)| format!("-{name}:{}", label(cause)));
    let reasons = plan.outcomes.values().flatten().map(|(count, reason)| format!("{count}:{}", label(reason)));
    assert_eq!(boots.chain(fences).chain(reasons).collect::<Vec<_>>().join(" "), expected);
}

#[test]
fn the_mix_of_flavors_wastes_least() {
    let usual = || Case::new(&[1, 2, 4, 8]);
    check(usual().jobs("juno", 13, 1, 1900).plan(), "+juno.c8 +juno.c4 +juno.c1 13:booting");
    check(usual().jobs("juno", 1, 1, 7000).plan(), "+juno.c4 1:booting");
    check(usual().jobs("juno", 1, 1, 7000).jobs("alias", 3, 1, 300).plan(), "+juno.c4 1:booting 3:booting");
    check(Case::new(&[4, 6]).jobs("juno", 5, 1, 2048).plan(), "+juno.c6 5:booting");
}

#[test]
fn memory_is_rounded_as_a_startd_does() {
    let mut free = size(8, 1000);
    assert_eq!(pack::take(&mut free, size(1, 200), 9), 4, "three take 256 each, and the last fits in 232");
    assert_eq!(free, size(4, 0));
}

#[test]
fn free_room_comes_first_then_booting_workers_then_fenced_ones() {
    let case = Case::new(&[4])
        .empty("juno", 4, Activity::Revocable)
        .empty("juno", 4, Activity::Arriving)
        .empty("juno", 4, OVERDUE);
    check(case.clone().jobs("juno", 13, 1, 100).plan(), "+juno.c4 8:free_room 5:booting");
    assert_eq!(Vec::from_iter(case.jobs("juno", 8, 1, 100).plan().wanted), ["w1".into(), "w2".into()]);
}

#[test]
fn cores_without_memory_count_as_nothing() {
    let case = Case::new(&[8]).worker("juno", 8, size(6, 5000), Activity::Busy { had_its_turn: false });
    check(case.jobs("juno", 2, 1, 5500).plan(), "+juno.c8 2:booting");
}

#[test]
fn a_guest_takes_only_the_room_that_the_owner_leaves() {
    let case =
        Case::new(&[4]).empty("juno", 4, IDLE).jobs("guest", 3, 1, 2000).jobs("juno", 3, 1, 100).jobs("dyw", 1, 1, 100);
    check(case.plan(), "+dyw.c4 +guest.c4 1:free_room 2:booting 3:free_room 1:booting");
}

#[test]
fn each_limit_is_kept_and_named() {
    let case = || Case::new(&[1, 4]).jobs("juno", 100, 1, 2048);
    check(case().site_limit(5).plan(), "+juno.c4 +juno.c1 5:booting 95:site_limit");
    check(case().limit(Scope::Group("juno".into()), cpus(4)).plan(), "+juno.c4 4:booting 96:group_limit");
    check(
        case().limit(Scope::Quota("main".into()), Usage { workers: 1, ..Usage::UNLIMITED }).plan(),
        "+juno.c4 4:booting 96:quota",
    );
}

#[test]
fn groups_take_turns() {
    let case = Case::new(&[1]).site_limit(4).jobs("juno", 9, 1, 100).jobs("dyw", 9, 1, 100);
    check(case.plan(), "+dyw.c1 +juno.c1 +dyw.c1 +juno.c1 2:booting 7:site_limit 2:booting 7:site_limit");
}

#[test]
fn room_is_kept_for_a_large_flavor_unless_it_can_never_fit() {
    let case = || Case::new(&[1, 8]).full("juno", 1, false).jobs("dyw", 1, 8, 100).jobs("juno", 2, 1, 2048);
    check(case().site_limit(8).plan(), "1:site_limit 2:room_kept");
    check(case().site_limit(7).plan(), "+juno.c1 +juno.c1 1:site_limit 2:booting");
    check(
        case().site_limit(8).limit(Scope::Group("dyw".into()), cpus(4)).plan(),
        "+juno.c1 +juno.c1 1:group_limit 2:booting",
    );
}

#[test]
fn a_claim_outlasts_a_moment_without_its_request_and_then_expires() {
    let case = || Case::new(&[1, 8]).site_limit(8).full("juno", 1, false);
    let claim = case().jobs("dyw", 0, 1, 1).jobs("dyw", 1, 8, 100).plan().claims.remove(0);
    let mut later = case().jobs("juno", 1, 1, 100);
    later.0.ledger.claim(claim);
    check(plan(&policy(""), later.clone().0, Timestamp(5_000)), "1:room_kept");
    check(plan(&policy(""), later.0, Timestamp(60_000)), "+juno.c1 1:booting");
}

#[test]
fn a_group_that_has_not_been_served_claims_ahead_of_one_that_has() {
    let case = || Case::new(&[1, 2]).site_limit(2).jobs("juno", 9, 1, 2048);
    let first = case().plan();
    let resume = |mut case: Case, earlier: &Plan| {
        earlier.claims.iter().for_each(|claim| case.0.ledger.claim(claim.clone()));
        case.0.turns = earlier.turns.clone();
        case.plan()
    };
    let second = resume(case().full("juno", 2, false).jobs("dyw", 1, 2, 100), &first);
    check(resume(case().jobs("dyw", 1, 2, 100), &second), "+dyw.c2 9:site_limit 1:booting");
}

#[test]
fn idle_workers_make_room_without_their_grace_but_only_as_many_as_are_needed() {
    let case = Case::new(&[4]).site_limit(12).empty("juno", 4, IDLE).empty("juno", 4, IDLE).full("juno", 4, true);
    check(case.jobs("dyw", 3, 1, 100).plan(), "-w0:making_room 3:site_limit");
}

#[test]
fn busy_workers_are_fenced_for_a_turn_until_the_groups_are_even() {
    let case = |dyw: usize, had_its_turn| {
        let full = (0..4)
            .fold(Case::new(&[4]), |case, index| case.full(if index < dyw { "dyw" } else { "juno" }, 4, had_its_turn));
        full.site_limit(16).jobs("juno", 99, 1, 100).jobs("dyw", 99, 1, 100).plan()
    };
    check(case(0, false), "99:site_limit 99:site_limit");
    check(case(0, true), "-w0:making_room 99:site_limit 99:site_limit");
    check(case(1, true), "-w1:making_room 99:site_limit 99:site_limit");
    check(case(2, true), "99:site_limit 99:site_limit");
}

#[test]
fn room_is_made_under_a_groups_limit_and_the_sites_at_once() {
    let case = Case::new(&[4, 8]).site_limit(12).limit(Scope::Group("dyw".into()), cpus(8));
    let full = case.full("juno", 4, true).full("juno", 4, true).full("dyw", 4, true);
    check(full.jobs("dyw", 1, 8, 100).plan(), "-w0:making_room -w2:making_room 1:group_limit");
}

#[test]
fn a_floor_keeps_idle_workers_and_is_filled_with_the_smallest_flavor() {
    let with_floor = |case: Case| plan(&policy("min_workers = 2"), case.0, Timestamp(0));
    let case = || Case::new(&[1, 4]);
    check(with_floor(case()), "+juno.c1 +juno.c1 2:booting");
    check(with_floor(case().jobs("juno", 4, 1, 2048)), "+juno.c4 +juno.c1 4:booting 2:booting");
    check(with_floor(case().full("juno", 4, true).empty("juno", 4, OVERDUE).empty("juno", 1, OVERDUE)), "-w1:idle");
}

#[test]
fn a_job_that_might_fit_an_unmeasured_flavor_costs_one_boot() {
    let mut case = Case::new(&[8]).jobs("juno", 5, 1, 16_000);
    case.0.gates.push(Gate { boots: 1, reason: Reason::Trial { site: "main".into() } });
    let offer = &mut case.0.offers.get_mut("juno").unwrap()[0];
    (offer.unmeasured, offer.room.memory) = (Some((offer.room, 0)), 15_360);
    check(case.clone().plan(), "+juno.c8 1:booting 4:trial");
    case.0.offers.get_mut("juno").unwrap()[0].unmeasured = None;
    check(case.plan(), "5:too_large");
}

fn any_case() -> impl Strategy<Value = Case> {
    let group = || prop::sample::select(&["juno", "dyw", "guest"][..]);
    let activity = prop::sample::select(
        &[IDLE, OVERDUE, Activity::Arriving, Activity::Revocable, Activity::Busy { had_its_turn: true }][..],
    );
    let jobs = prop::collection::vec((group(), 0..40u64, 1..10u64, 1..20_000u64), 0..8);
    let workers = prop::collection::vec((group(), 1..9u64, activity), 0..8);
    (prop::sample::subsequence(vec![1, 2, 4, 6, 8], 1..5), jobs, workers, 0..80u64, 0..40u64).prop_map(
        |(flavors, jobs, workers, site, juno)| {
            let case = Case::new(&flavors).site_limit(site).limit(Scope::Group("juno".into()), cpus(juno));
            let case =
                jobs.into_iter().fold(case, |case, (group, count, cpus, memory)| case.jobs(group, count, cpus, memory));
            workers.into_iter().fold(case, |case, (group, cpus, activity)| case.empty(group, cpus, activity))
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn no_boot_passes_a_limit_and_every_job_has_a_reason(case in any_case().no_shrink(), floor in 0..3) {
        let policy = policy(&format!("min_workers = {floor}"));
        let made = plan(&policy, case.0.clone(), Timestamp(0));
        prop_assert_eq!(&made, &plan(&policy, case.0.clone(), Timestamp(0)));

        let mut ledger = case.0.ledger.clone();
        for boot in &made.boots {
            let offer = case.0.offers[&boot.offer.group].iter().find(|offer| offer.key == boot.offer).unwrap();
            prop_assert!(boot.first_call.fits_in(offer.room));
            ledger.charge(&offer.key, offer.charge);
            prop_assert!(Scope::of(&offer.key).iter().all(|scope| ledger.charged(scope).fits_in(ledger.limit(scope))));
        }
        for request in &case.0.requests {
            let explained: u64 = made.outcomes.get(&request.id).into_iter().flatten().map(|(count, _)| count).sum();
            prop_assert_eq!(explained, request.count);
        }
        let idle_and_wanted = made.fences.iter().find(|(name, cause)| **cause == Departure::Idle && made.wanted.contains(*name));
        prop_assert_eq!(idle_and_wanted, None);
    }

    #[test]
    fn once_its_workers_are_on_their_way_a_demand_boots_no_more(case in any_case().no_shrink()) {
        let mut case = case.site_limit(u64::MAX).limit(Scope::Group("juno".into()), Usage::UNLIMITED);
        for boot in case.clone().plan().boots {
            case = case.empty(&boot.offer.group, boot.offer.flavor[1..].parse().unwrap(), Activity::Arriving);
            case.0.rooms.last_mut().unwrap().worker.as_mut().unwrap().booted_for = boot.jobs;
        }
        prop_assert_eq!(case.plan().boots, []);
    }
}
