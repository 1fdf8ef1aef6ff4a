//! Scenarios for the planner, and the properties that every plan has.

mod case;
mod over_time;
mod sharing;

use proptest::prelude::*;

use self::case::*;
use super::*;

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
    let case =
        Case::new(&[4]).empty("juno", 4, REVOCABLE).empty("juno", 4, Activity::Arriving).empty("juno", 4, OVERDUE);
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
    check(case().group("juno", "limit = { cpus = 4 }").plan(), "+juno.c4 4:booting 96:group_limit");
    check(case().quota(Usage { workers: 1, ..Usage::UNLIMITED }).plan(), "+juno.c4 4:booting 96:quota");
}

#[test]
fn a_floor_keeps_idle_workers_and_is_filled_with_the_smallest_flavor() {
    let with_floor = |case: Case| case.group("juno", "min_workers = 2").plan();
    let case = || Case::new(&[1, 4]);
    check(with_floor(case()), "+juno.c1 +juno.c1 2:booting");
    check(with_floor(case().jobs("juno", 4, 1, 2048)), "+juno.c4 +juno.c1 4:booting 2:booting");
    check(with_floor(case().full("juno", 4, true).empty("juno", 4, OVERDUE).empty("juno", 1, OVERDUE)), "-w1:idle");
}

#[test]
fn a_filed_request_holds_idle_workers_and_shares_them_with_the_groups_jobs() {
    let cpus = |cpus, memory_per_cpu| Ask::Cpus { cpus, memory_per_cpu };
    let case = || Case::new(&[1, 4, 8]);
    check(case().filed("juno", cpus(13, 0)).plan(), "+juno.c8 +juno.c4 +juno.c1 13:booting");
    check(case().filed("juno", cpus(4, 4096)).plan(), "+juno.c8 4:booting");
    check(case().filed("juno", cpus(8, 0)).jobs("alias", 8, 1, 2048).plan(), "+juno.c8 8:booting 8:booting");
    check(case().filed("juno", cpus(4, 0)).empty("juno", 4, OVERDUE).empty("juno", 4, OVERDUE).plan(), "-w1:idle");
    let one_c4 = || Ask::Workers { flavor: "c4".into(), count: 1 };
    check(case().filed("juno", one_c4()).filed("juno", one_c4()).busy("juno", &[4, 8]).plan(), "+juno.c4 1:booting");
    let above_its_guarantee = case().site_limit(4).filed("juno", one_c4()).empty("juno", 4, OVERDUE);
    check(above_its_guarantee.group("dyw", "priority = 1").jobs("dyw", 1, 4, 1).plan(), "!w0:priority 1:reclaiming");
}

#[test]
fn a_job_that_might_fit_an_unmeasured_flavor_costs_one_boot() {
    let mut case = Case::new(&[8]).jobs("juno", 5, 1, 16_000);
    case.snapshot.gates.push(Gate { boots: 1, reason: Reason::Trial { site: "main".into() } });
    let offer = &mut case.snapshot.offers.get_mut("juno").unwrap()[0];
    (offer.unmeasured, offer.room.memory) = (Some((offer.room, 0)), 15_360);
    check(case.clone().plan(), "+juno.c8 1:booting 4:trial");
    case.snapshot.offers.get_mut("juno").unwrap()[0].unmeasured = None;
    check(case.plan(), "5:too_large");
}

fn any_case() -> impl Strategy<Value = Case> {
    let group = || prop::sample::select(&["juno", "dyw", "guest"][..]);
    let activity = prop::sample::select(
        &[IDLE, OVERDUE, Activity::Arriving, REVOCABLE, Activity::Busy { had_its_turn: true }][..],
    );
    let jobs = prop::collection::vec((group(), 0..40u64, 1..10u64, 1..20_000u64), 0..8);
    let workers = prop::collection::vec((group(), 1..9u64, activity), 0..8);
    (prop::sample::subsequence(vec![1, 2, 4, 6, 8], 1..5), jobs, workers, 0..80u64, 0..40u64).prop_map(
        |(flavors, jobs, workers, site, juno)| {
            let case =
                Case::new(&flavors).site_limit(site).group("juno", &format!("limit = {{ cpus = {} }}", juno + 2));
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
        let case = case.group("dyw", &format!("min_workers = {floor}"));
        let made = case.clone().plan();
        prop_assert_eq!(&made, &case.clone().plan());

        let mut ledger = case.ledger();
        for boot in &made.boots {
            let offer = case.snapshot.offers[&boot.offer.group].iter().find(|offer| offer.key == boot.offer).unwrap();
            prop_assert!(boot.first_call.fits_in(offer.room));
            prop_assert_eq!(ledger.admit_at(&offer.key, offer.charge, Horizon::Now), Ok(()));
            ledger.charge(&offer.key, offer.charge, Horizon::Now);
        }
        for request in &case.snapshot.requests {
            let explained: u64 = made.outcomes.get(&request.id).into_iter().flatten().map(|(count, _)| count).sum();
            prop_assert_eq!(explained, request.count);
        }
        let idle_and_wanted = made.fences.iter().find(|(name, cause)| **cause == Departure::Idle && made.wanted.contains(*name));
        prop_assert_eq!(idle_and_wanted, None);
    }

    #[test]
    fn once_its_workers_are_on_their_way_a_demand_boots_no_more(case in any_case().no_shrink()) {
        let mut case = case.site_limit(1_000_000).group("juno", "");
        for boot in case.clone().plan().boots {
            case = case.empty(&boot.offer.group, boot.offer.flavor[1..].parse().unwrap(), Activity::Arriving);
            case.snapshot.rooms.last_mut().unwrap().worker.as_mut().unwrap().booted_for = boot.jobs;
        }
        prop_assert_eq!(case.plan().boots, []);
    }
}
