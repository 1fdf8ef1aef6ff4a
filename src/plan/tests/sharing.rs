//! Who gets what, and how it is taken back.

use super::*;

fn entitled(plan: &Plan) -> [u64; 3] {
    GROUPS.map(|group| plan.entitlements.get(group).map_or(0, |usage| usage.cpus))
}

#[test]
fn guarantees_come_first_then_priorities_then_weights() {
    let case = |juno, dyw, guest| {
        let case = Case::new(&[1]).site_limit(12).group("juno", juno).group("dyw", dyw).group("guest", guest);
        let plan = GROUPS.into_iter().fold(case, |case, group| case.jobs(group, 99, 1, 100)).plan();
        let booted = GROUPS.map(|group| plan.boots.iter().filter(|boot| *boot.offer.group == *group).count() as u64);
        assert_eq!(booted, entitled(&plan));
        booted
    };
    assert_eq!(case("", "", ""), [4, 4, 4]);
    assert_eq!(case("weight = 4", "", ""), [8, 2, 2]);
    assert_eq!(case("guarantee = { cpus = 6 }", "", ""), [8, 2, 2]);
    assert_eq!(case("guarantee = { memory = '6G' }", "priority = 1", ""), [3, 9, 0]);
    assert_eq!(case("guarantee = { gpus = 1 }", "priority = 1\nlimit = { cpus = 2 }", ""), [5, 2, 5]);
}

#[test]
fn guarantees_shrink_in_proportion_with_the_cloud() {
    let case = Case::new(&[1])
        .group("juno", "guarantee = { cpus = 12 }")
        .group("dyw", "guarantee = { cpus = 4 }\npriority = 9");
    let plan =
        case.quota(Usage { cpus: 8, ..Usage::UNLIMITED }).jobs("juno", 99, 1, 100).jobs("dyw", 99, 1, 100).plan();
    assert_eq!(entitled(&plan), [6, 2, 0]);
}

#[test]
fn only_what_is_lent_is_borrowed_and_never_by_work_that_cannot_restart() {
    let case = |juno: &str, dyw| {
        let case = Case::new(&[2]).site_limit(8).group("juno", &format!("guarantee = {{ cpus = 6 }}\n{juno}"));
        case.group("dyw", dyw).jobs("dyw", 99, 2, 100).plan()
    };
    check(case("", ""), "+dyw.c2 +dyw.c2 +dyw.c2 +dyw.c2 4:booting 95:site_limit");
    check(case("lend = { cpus = 2 }", ""), "+dyw.c2 +dyw.c2 2:booting 97:not_lent");
    check(case("", "restartable = false"), "+dyw.c2 1:booting 98:not_restartable");
}

#[test]
fn past_usage_decides_who_gets_freed_room_and_causes_no_fence() {
    let case = |juno, dyw| {
        let mut case = Case::new(&[4]).site_limit(12).busy("juno", &[4]).busy("dyw", &[4]);
        case.snapshot.past_usage = [("juno".into(), juno), ("dyw".into(), dyw)].into();
        case.jobs("juno", 9, 4, 100).jobs("dyw", 9, 4, 100)
    };
    check(case(1.0, 2.0).plan(), "+juno.c4 1:booting 8:site_limit 9:site_limit");
    check(case(2.0, 1.0).plan(), "+dyw.c4 9:site_limit 1:booting 8:site_limit");
    check(case(1e9, 0.0).busy("juno", &[4]).plan(), "9:site_limit 9:site_limit");
}

#[test]
fn within_a_group_requests_go_by_priority_and_then_age() {
    let mut case = Case::new(&[4]).site_limit(4).jobs("juno", 1, 3, 100).jobs("juno", 1, 4, 100);
    check(case.clone().plan(), "+juno.c4 1:booting 1:site_limit");
    case.snapshot.requests[1].priority = 1;
    check(case.plan(), "+juno.c4 1:site_limit 1:booting");
}

#[test]
fn one_idle_worker_of_fifty_is_all_that_eight_cores_take() {
    let case =
        || Case::new(&[8]).site_limit(400).group("dyw", "priority = 1").busy("juno", &[8; 49]).jobs("dyw", 8, 1, 100);
    check(case().empty("juno", 8, IDLE).plan(), "-w49:priority 8:reclaiming");
    check(case().leaving("juno", 8).plan(), "8:reclaiming");
}

#[test]
fn victims_are_the_fewest_of_the_lowest_priority_that_lose_least() {
    let case = || Case::new(&[4]).site_limit(16).group("dyw", "priority = 5");
    check(case().busy("juno", &[4; 4]).jobs("dyw", 2, 4, 100).plan(), "!w0:priority !w1:priority 2:reclaiming");
    let lowest = case().group("guest", "priority = -1").busy("juno", &[4; 3]).busy("guest", &[4]);
    check(lowest.jobs("dyw", 1, 4, 100).plan(), "!w3:priority 1:reclaiming");
    check(case().busy("juno", &[2, 4, 10]).jobs("dyw", 1, 4, 100).plan(), "!w1:priority 1:reclaiming");
    check(case().busy("juno", &[4, 8, 4]).jobs("dyw", 2, 4, 100).plan(), "!w1:priority 2:reclaiming");
}

#[test]
fn nothing_is_evicted_within_a_guarantee_or_for_a_request_that_would_still_not_fit() {
    let case = |cpus| {
        let case = Case::new(&[4, 8]).site_limit(12).group("juno", "guarantee = { cpus = 6 }").busy("juno", &[4; 3]);
        case.group("dyw", "priority = 1").jobs("dyw", 2, cpus, 100)
    };
    check(case(4).plan(), "!w0:priority -w1:priority 1:reclaiming 1:reclaiming");
    check(case(8).plan(), "-w0:priority -w1:priority 1:reclaiming 1:site_limit");
    check(case(8).group("juno", "guarantee = { cpus = 8 }").plan(), "2:site_limit");
}

#[test]
fn a_worker_that_may_not_be_evicted_is_fenced_only_if_no_other_will_do() {
    let case = |first, count| {
        let case =
            Case::new(&[4]).site_limit(8).busy("juno", &[4]).with(|worker| worker.cost = first).busy("juno", &[4]);
        case.group("dyw", "priority = 1").jobs("dyw", count, 4, 100)
    };
    let capped = Cost::Work { lost: 0, is_capped: true, was_chosen: false };
    check(case(Cost::Spared, 1).plan(), "!w1:priority 1:reclaiming");
    check(case(Cost::Spared, 2).plan(), "-w0:priority !w1:priority 1:reclaiming 1:reclaiming");
    check(case(capped, 1).plan(), "!w1:priority 1:reclaiming");
    check(case(capped, 1).group("dyw", "guarantee = { cpus = 4 }").plan(), "!w0:guarantee 1:reclaiming");
    let unread = case(Cost::Unknown, 1).plan();
    assert!(unread.wants_occupants && unread.takes.is_empty());
}

#[test]
fn a_report_lists_the_victims_and_takes_none() {
    let case = Case::new(&[4]).site_limit(4).busy("juno", &[4]).with(|worker| worker.is_only_reported = true);
    let plan = case.group("dyw", "priority = 1").jobs("dyw", 1, 4, 100).plan();
    assert!(plan.reported["w0"].evicts);
    check(plan, "1:site_limit");
}

#[test]
fn equal_groups_become_even_by_fences_alone_and_a_fence_counts_as_returned() {
    let case = |dyw: usize| {
        let case = Case::new(&[4]).site_limit(16).busy("dyw", &vec![4; dyw]).busy("juno", &vec![4; 4 - dyw]);
        case.jobs("juno", 9, 4, 100).jobs("dyw", 9, 4, 100)
    };
    check(case(0).plan(), "-w0:fair_share -w1:fair_share 9:site_limit 2:reclaiming 7:site_limit");
    check(
        case(1).with(|worker| worker.activity = TAKEN).plan(),
        "-w3:fair_share 9:site_limit 1:reclaiming 8:site_limit",
    );
    check(case(2).with(|worker| worker.activity = TAKEN).plan(), "9:site_limit 9:site_limit");
}

#[test]
fn freed_room_stays_promised_while_its_claimant_is_out_of_sight() {
    let case = || Case::new(&[1, 8]).site_limit(8).group("dyw", "priority = 1").jobs("juno", 1, 1, 100);
    let first = case().leaving("juno", 4).jobs("dyw", 1, 8, 100).plan();
    let mut later = case();
    later.snapshot.old_claims.clone_from(&first.claims);
    check(first, "1:room_kept 1:reclaiming");
    check(Case::clone(&later).plan(), "1:room_kept");
    later.now = Timestamp(60_000);
    check(later.plan(), "+juno.c1 1:booting");
}

#[test]
fn a_request_that_no_worker_could_serve_gets_a_turn_and_keeps_it() {
    let case = |had_its_turn| Case::new(&[1, 2]).site_limit(2).full("juno", 1, had_its_turn).jobs("juno", 9, 1, 2048);
    check(case(false).full("juno", 1, false).jobs("dyw", 1, 2, 100).plan(), "9:site_limit 1:site_limit");
    for large in ["dyw", "juno"] {
        let first = case(true).full("juno", 1, true).jobs(large, 1, 2, 100).plan();
        let mut later = case(true).with(|worker| worker.activity = TAKEN).jobs(large, 1, 2, 100);
        later.snapshot.old_claims.clone_from(&first.claims);
        check(first, "-w0:turn -w1:turn 9:site_limit 1:reclaiming");
        check(later.plan(), "-w0:turn 9:room_kept 1:reclaiming");
    }
}

#[test]
fn room_is_made_under_a_groups_limit_and_the_sites_at_once() {
    let case = Case::new(&[4, 8]).site_limit(12).group("dyw", "limit = { cpus = 8 }");
    let full = case.full("juno", 4, true).full("juno", 4, true).full("dyw", 4, true);
    check(full.jobs("dyw", 1, 8, 100).plan(), "-w0:turn -w2:turn 1:reclaiming");
}

#[test]
fn a_limit_that_is_lowered_fences_what_is_over_it() {
    let case = Case::new(&[4]).site_limit(8).group("juno", "priority = 1").busy("juno", &[4, 4]).busy("dyw", &[4]);
    check(case.plan(), "-w2:limit");
}

#[test]
fn a_worker_that_guests_have_filled_is_replaced_when_its_owner_waits() {
    let guests = Activity::Spare { guests: true, overdue: false };
    let case = || Case::new(&[4]).site_limit(4).worker("juno", 4, Resources::NONE, guests).jobs("juno", 1, 1, 100);
    check(case().plan(), "-w0:fair_share 1:reclaiming");
    check(case().group("juno", "guarantee = { cpus = 4 }").plan(), "!w0:guarantee 1:reclaiming");
}

#[test]
fn an_owner_evicts_only_the_guests_that_its_jobs_need() {
    static MATCHES: std::sync::LazyLock<Matches> = std::sync::LazyLock::new(|| [(KindId(0), true)].into());
    let case = |count, cpus, cost: fn(u64) -> Cost| {
        let guest = |(index, cpus)| Guest {
            slot: format!("g{index}"),
            size: size(cpus, 100),
            cost: cost(index),
            is_only_reported: false,
        };
        let guests = Some([(0, 1), (1, 1), (2, 2), (3, 1)].map(guest).into());
        let host = Host {
            slot: "pm".into(),
            owner: "juno".into(),
            total: size(8, 9000),
            is_static: false,
            is_closed: false,
            spare: Resources::NONE,
            guests,
        };
        let mut case = Case::new(&[]).jobs("alias", count, cpus, 100).jobs("guest", 5, 1, 100);
        case.snapshot.rooms.push(Room {
            kind: KindId(0),
            free: size(1, 5000),
            slots: u64::MAX,
            worker: None,
            host: Some(host),
        });
        case.snapshot.requests[0].matches = &MATCHES;
        case.plan()
    };
    check(case(1, 1, work), "1:free_room 5:no_site");
    check(case(1, 4, work), "|pm !g0 !g2 1:guests_leaving 1:free_room 4:no_site");
    check(case(9, 4, work), "|pm !g0 !g2 1:guests_leaving 8:no_site 1:free_room 4:no_site");
    check(case(1, 7, work), "1:no_site 1:free_room 4:no_site");
    check(case(1, 4, |_| Cost::Spared), "|pm 1:no_site 1:free_room 4:no_site");
}
