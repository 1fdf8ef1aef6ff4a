//! Random policies and demand, with each plan carried out, until nothing more happens.

use super::*;

const TICKS_TO_DRAIN: u32 = 3;

#[derive(Clone, Debug)]
struct Group {
    guarantee: u64,
    lend: Option<u64>,
    limit: u64,
    priority: i32,
    weight: u32,
    /// Jobs never end but on a fenced worker, and each is then submitted again.
    jobs: u64,
    cpus: u64,
    arrives: u32,
}

#[derive(Clone, Debug)]
struct Vm {
    group: usize,
    cpus: u64,
    jobs: u64,
    fenced_for: Option<u32>,
    is_leaving: bool,
}

#[derive(Clone, Debug)]
struct World {
    capacity: u64,
    flavors: Vec<u64>,
    groups: Vec<Group>,
    vms: Vec<Vm>,
    claims: Vec<Claim>,
}

fn any_world() -> impl Strategy<Value = World> {
    let sizes = prop::sample::select(&[1, 1, 2, 4][..]);
    let group = (0..20u64, prop::option::weighted(0.3, 0..8u64), 0..60u64, 0..3, 1..4u32, 0..50u64, sizes, 0..12u32);
    let group = group.prop_map(|(guarantee, lend, more, priority, weight, jobs, cpus, arrives)| {
        let guarantee = guarantee.saturating_sub(5);
        Group {
            guarantee,
            lend: lend.filter(|_| guarantee > 0),
            limit: guarantee + more,
            priority,
            weight,
            jobs,
            cpus,
            arrives,
        }
    });
    (prop::collection::vec(group, 3), 0..30u64, prop::sample::subsequence(vec![1, 2, 8], 0..=3)).prop_map(
        |(groups, spare, mut flavors)| {
            flavors.push(4);
            World {
                capacity: spare + groups.iter().map(|group| group.guarantee).sum::<u64>(),
                flavors,
                groups,
                vms: vec![],
                claims: vec![],
            }
        },
    )
}

impl World {
    fn sum(&self, part: impl Fn(&Vm) -> bool) -> u64 {
        self.vms.iter().filter(|vm| part(vm)).map(|vm| vm.cpus).sum()
    }

    fn usage(&self, group: usize) -> u64 {
        self.sum(|vm| vm.group == group)
    }

    fn idle(&self, group: usize, tick: u32) -> u64 {
        let running: u64 = self.vms.iter().filter(|vm| vm.group == group).map(|vm| vm.jobs).sum();
        if tick < self.groups[group].arrives { 0 } else { self.groups[group].jobs - running }
    }

    /// The room that a group's limit, the site and the others' unlent guarantees leave it, with these workers.
    fn room(&self, group: usize, usage: impl Fn(usize) -> u64) -> i64 {
        let kept = |other: usize| {
            self.groups[other]
                .guarantee
                .saturating_sub(usage(other))
                .saturating_sub(self.groups[other].lend.unwrap_or(99))
        };
        let taken: u64 = (0..3).map(|other| usage(other) + if other == group { 0 } else { kept(other) }).sum();
        (self.capacity as i64 - taken as i64).min(self.groups[group].limit as i64 - usage(group) as i64)
    }

    fn case(&self, tick: u32) -> Case {
        let mut case = Case::new(&self.flavors).site_limit(self.capacity);
        for (index, Group { guarantee, lend, limit, priority, weight, cpus, .. }) in self.groups.iter().enumerate() {
            let lend = lend.map(|lend| format!("lend = {{ cpus = {lend} }}")).unwrap_or_default();
            let keys = format!(
                "guarantee = {{ cpus = {guarantee} }}\n{lend}\nlimit = {{ cpus = {limit} }}\npriority = {priority}\nweight = {weight}"
            );
            case = case.group(GROUPS[index], &keys).jobs(GROUPS[index], self.idle(index, tick), *cpus, 2048 * cpus);
        }
        for (index, vm) in self.vms.iter().enumerate() {
            let activity = match vm.fenced_for {
                _ if vm.is_leaving => {
                    case = case.leaving(GROUPS[vm.group], vm.cpus);
                    continue;
                }
                Some(_) => TAKEN,
                None if vm.jobs == 0 => OVERDUE,
                None => Activity::Busy { had_its_turn: false },
            };
            case = case
                .worker(GROUPS[vm.group], vm.cpus, Resources::NONE, activity)
                .with(|worker| worker.name = index.to_string().into());
        }
        (case.snapshot.old_claims, case.now) = (self.claims.clone(), Timestamp(0) + seconds(10 * u64::from(tick)));
        case
    }

    fn carry_out(&mut self, plan: &Plan, tick: u32) {
        let was_leaving: Vec<_> = self.vms.iter().map(|vm| vm.is_leaving).collect();
        for (index, vm) in self.vms.iter_mut().enumerate() {
            let take = plan.takes.get(index.to_string().as_str());
            vm.fenced_for = take.map(|_| vm.fenced_for.map_or(0, |ticks| ticks + 1));
            vm.is_leaving |= take.is_some_and(|take| take.evicts)
                || vm.fenced_for == Some(TICKS_TO_DRAIN)
                || plan.fences.contains_key(index.to_string().as_str());
            vm.jobs *= u64::from(!vm.is_leaving);
        }
        let mut was_leaving = was_leaving.into_iter();
        self.vms.retain(|_| was_leaving.next() != Some(true));
        for boot in &plan.boots {
            let group = GROUPS.iter().position(|name| **name == *boot.offer.group).unwrap();
            self.vms.push(Vm {
                group,
                cpus: boot.offer.flavor[1..].parse().unwrap(),
                jobs: 0,
                fenced_for: None,
                is_leaving: false,
            });
        }
        for index in 0..self.vms.len() {
            let (idle, vm) = (self.idle(self.vms[index].group, tick), &mut self.vms[index]);
            if vm.fenced_for.is_none() && !vm.is_leaving {
                vm.jobs = (vm.jobs + idle).min(vm.cpus / self.groups[vm.group].cpus);
            }
        }
        self.claims.clone_from(&plan.claims);
    }

    fn check_victims(&self, plan: &Plan) -> Result<(), TestCaseError> {
        let takes = || plan.takes.iter().map(|(name, take)| (&self.vms[name.parse::<usize>().unwrap()], take));
        let of = |group: usize| move |offer: &OfferKey| *offer.group == *GROUPS[group];
        let planned = |group: usize| {
            let booted = plan
                .boots
                .iter()
                .filter(|boot| of(group)(&boot.offer))
                .map(|boot| boot.offer.flavor[1..].parse::<u64>().unwrap());
            let promised = plan.claims.iter().filter(|claim| of(group)(&claim.offer)).map(|claim| claim.charge.cpus);
            let taken: u64 = takes().filter(|(vm, _)| vm.group == group).map(|(vm, _)| vm.cpus).sum();
            self.sum(|vm| vm.group == group && !vm.is_leaving && vm.jobs > 0) + booted.chain(promised).sum::<u64>()
                - taken
        };
        for (vm, take) in takes() {
            let evicted: u64 =
                takes().filter(|(other, take)| other.group == vm.group && take.evicts).map(|(vm, _)| vm.cpus).sum();
            let left = self.sum(|other| other.group == vm.group && !other.is_leaving) - evicted;
            prop_assert!(!take.evicts || left >= self.groups[vm.group].guarantee, "evicted within a guarantee");
            // It may be needed only until slower ones have gone.
            let is_needed_sooner = take.evicts && takes().any(|(_, take)| !take.evicts);
            prop_assert!(
                is_needed_sooner || self.room(vm.group, planned) < vm.cpus as i64,
                "a victim could have been spared"
            );
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn steady_demand_comes_to_rest_with_every_promise_kept(mut world in any_world()) {
        // With no guests, a group's jobs run only on its own workers.
        let mut policy = world.case(0).policy();
        policy.groups.values_mut().for_each(|group| group.runs_on.truncate(1));
        let mut quiet = 0;
        for tick in 0..80 {
            let plan = world.case(tick).plan_under(&policy);
            world.check_victims(&plan)?;
            world.carry_out(&plan, tick);
            prop_assert!(world.sum(|_| true) <= world.capacity, "the site's limit is passed");
            prop_assert!((0..3).all(|group| world.usage(group) <= world.groups[group].limit), "a group's limit is passed");
            let is_quiet = plan.boots.is_empty() && plan.takes.is_empty() && plan.fences.is_empty() && plan.claims.is_empty();
            quiet = if is_quiet && tick > 12 { quiet + 1 } else { 0 };
            if quiet == 3 {
                break;
            }
        }
        prop_assert_eq!(quiet, 3, "it never comes to rest");
        let largest = *world.flavors.iter().max().unwrap();
        for (index, group) in world.groups.iter().enumerate().filter(|(index, _)| world.idle(*index, 99) > 0) {
            let smallest = *world.flavors.iter().filter(|&&cpus| cpus >= group.cpus).min().unwrap();
            prop_assert!(world.usage(index) + smallest > group.guarantee, "a guarantee is not met: {:?}", world.vms);
            prop_assert!(world.room(index, |group| world.usage(group)) < smallest as i64, "room is idle: {:?}", world.vms);
            let entitled = world.case(99).plan_under(&policy).entitlements.get(GROUPS[index]).map_or(0, |usage| usage.cpus);
            // Each of the other two may keep a worker that is partly within its guarantee.
            prop_assert!(world.usage(index) + 2 * largest >= entitled, "far from its entitlement of {}: {:?}", entitled, world.vms);
        }
    }
}
