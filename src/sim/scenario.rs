//! A seeded fault run: a made-up policy and workload, a bad half hour, and then calm until all is at rest.

use std::{fmt::Write as _, path::Path, time::Duration};

use fastrand::Rng;

use super::{
    Mishap, Pace, Simulation,
    agenda::Agenda,
    faults::{Faults, Service, Trouble},
    store::Store,
    world::{Ailment, JobSpec, Quirk, Setup, SiteSetup},
};
use crate::{model::*, policy::Policy};

pub const START: Timestamp = Timestamp(1_800_000_000_000);
const STORM: Duration = minutes(20);
/// Back-offs last up to a quarter of an hour, and a class that is thought blocked waits up to an hour.
const LONGEST_CALM: Duration = minutes(8 * 60);
const GROUPS: [&str; 3] = ["a", "b", "c"];

#[derive(Debug)]
enum Turn {
    Submit(JobSpec, Vec<Duration>),
    Trouble(Service, Option<Trouble>),
    NewServers(Option<Ailment>),
    Deletes { fail: bool, slow: Duration },
    Mishap(Mishap),
    BackUp,
    Restore,
    Request(&'static str, u64),
    Dismiss { evicts: bool },
    Pause(bool),
}

/// Flavors are named `cN`, with N CPUs of 2 GiB each.
pub fn setup(config: &str) -> Setup {
    let policy =
        Policy::parse(config, Path::new("/updraft.toml")).unwrap_or_else(|error| panic!("{error} in\n{config}"));
    let flavors = |site: &crate::policy::Site| {
        let all = (1..=64).map(|cpus| {
            (FlavorName::from(format!("c{cpus}")), Resources { cpus, memory: 2048 * cpus, disk: 10 << 10, gpus: 0 })
        });
        SiteSetup {
            flavors: all.filter(|(name, _)| site.has_flavor(name)).collect(),
            quota: Usage::UNLIMITED,
            host_cpus: u64::MAX,
        }
    };
    let sites = policy.sites.iter().map(|(name, site)| (name.clone(), flavors(site))).collect();
    Setup::new(policy, sites)
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn up_to(random: &mut Rng, longest: Duration) -> Duration {
    seconds(1) + longest.mul_f64(random.f64())
}

fn configuration(random: &mut Rng) -> String {
    let mut text = format!("[sharing]\neviction_grace = '1m'\n[brakes]\nremoval_budget = {}\n", pick(random, &[2, 25]));
    for site in ["one", "two"].iter().take(random.usize(1..=2)) {
        let flavors = pick(random, &["'c2'", "'c1', 'c2'", "'c2', 'c4'"]);
        let keys = format!("flavors = [{flavors}]\nlimit = {{ cpus = {} }}\njoin_timeout = '3m'", random.u64(6..=12));
        write!(text, "[site.{site}]\nkind = 'openstack'\nimage = 'i'\n{keys}\n").ok();
    }
    for group in GROUPS {
        let keys = [
            format!("priority = {}", random.u8(..3)),
            pick(random, &["", "guarantee = { cpus = 2 }"]).into(),
            pick(random, &["", "limit = { cpus = 4 }", "limit = { workers = 3 }"]).into(),
            format!("min_runtime = '{}'", pick(random, &["0s", "0s", "2m"])),
            format!("idle_grace = '{}'", pick(random, &["0s", "5s", "auto"])),
            pick(random, &["", "", "max_lifetime = '4m'"]).into(),
            pick(random, &["", "", "", "", "preemption = 'fence'"]).into(),
            if group == "c" { pick(random, &["", "runs_on = ['c', 'a']"]).into() } else { String::new() },
        ];
        writeln!(text, "[group.{group}]\n{}", keys.join("\n")).ok();
    }
    text + "[group.forged]\n"
}

fn burst(random: &mut Rng, schedds: usize) -> Turn {
    let quirk = pick(
        random,
        &[None, None, None, None, Some(Quirk::IgnoresSigterm), Some(Quirk::RemovedIfHeld), Some(Quirk::Forged)],
    );
    let group = if quirk == Some(Quirk::Forged) { "forged" } else { pick(random, &GROUPS) };
    let shape = Resources { cpus: pick(random, &[1, 1, 2]), memory: pick(random, &[256, 1536]), ..Resources::NONE };
    let longest = pick(random, &[seconds(20), minutes(2), minutes(12)]);
    let spec = JobSpec { schedd: random.usize(..schedds), quirk, ..JobSpec::new(group.into(), shape) };
    Turn::Submit(spec, (0..random.usize(1..=6)).map(|_| up_to(random, longest)).collect())
}

fn mishap(random: &mut Rng, site: SiteName) -> Turn {
    Turn::Mishap(match random.u8(..22) {
        0..=5 => Mishap::Crash(random.u32(..12)),
        6..=8 => Mishap::Freeze {
            lasts: up_to(random, minutes(4)),
            has_standby: random.u8(..3) > 0,
            stops_clock: random.bool(),
        },
        9 => Mishap::ClockJump { by_seconds: pick(random, &[-86_400, -600, 600, 86_400]) },
        10 => Mishap::CollectorRestart(up_to(random, minutes(5))),
        11 => pick(random, &[Mishap::Vanish, Mishap::PowerOff]),
        12 => Mishap::Error,
        13 => Mishap::StartdRestart,
        14 | 15 => Mishap::Ail(pick(random, &[Ailment::Mute, Ailment::Mute, Ailment::BlackHole])),
        16 => Mishap::Intruder { site, cpus: 2, is_tagged: random.bool() },
        17 => return Turn::BackUp,
        18 => return Turn::Restore,
        19 => return Turn::Request(pick(random, &GROUPS), random.u64(1..=4)),
        _ => return Turn::Dismiss { evicts: random.bool() },
    })
}

fn turns(random: &mut Rng, simulation: &Simulation) -> Agenda<Turn> {
    let (mut turns, world) = (Agenda::default(), &simulation.world);
    for _ in 0..random.u8(8..20) {
        turns.add(START + up_to(random, STORM), burst(random, world.jobs.schedds.len()));
    }
    let mut lies = 0;
    for _ in 0..random.u8(5..40) {
        let (at, site) =
            (START + up_to(random, STORM), pick(random, &Vec::from_iter(world.setup.sites.keys().cloned())));
        let mut lasts = pick(random, &[seconds(20), minutes(2), minutes(10)]);
        let common =
            [Trouble::Down, Trouble::Slow(up_to(random, seconds(40))), Trouble::Hanging, Trouble::LosesReplies];
        let mut trouble = pick(random, &[&common[..], &[Trouble::Blank, Trouble::Partial]].concat());
        let spell =
            |service: Service, trouble| (Turn::Trouble(service.clone(), Some(trouble)), Turn::Trouble(service, None));
        let (begin, end) = match random.u8(..20) {
            0 | 1 => spell(Service::Store, pick(random, &common)),
            2..=4 => spell(Service::Collector, trouble),
            5 | 6 => {
                // A schedd that denies its jobs for minutes on end cannot be told from one that has none.
                if matches!(trouble, Trouble::Blank | Trouble::Partial) {
                    (lasts, lies) = (lasts.min(minutes(1)), lies + 1);
                    trouble = if lies > 2 { Trouble::Down } else { trouble };
                }
                spell(Service::Schedd(pick(random, &world.jobs.schedds)), trouble)
            }
            7 | 8 => spell(Service::Cloud(site), trouble),
            9 => spell(Service::Cloud(site), Trouble::Answers(pick(random, &[401, 403, 429, 500, 503]))),
            10 => {
                let ailment =
                    pick(random, &[Ailment::FailsToSpawn, Ailment::NeverJoins, Ailment::DiesAfter(seconds(40))]);
                (Turn::NewServers(Some(ailment)), Turn::NewServers(None))
            }
            11 => (
                Turn::Deletes { fail: random.bool(), slow: minutes(1) },
                Turn::Deletes { fail: false, slow: Duration::ZERO },
            ),
            12 if random.bool() => (Turn::Pause(true), Turn::Pause(false)),
            12 => spell(Service::Directory, trouble),
            _ => {
                turns.add(at, mishap(random, site));
                continue;
            }
        };
        turns.add(at, begin);
        turns.add(at + up_to(random, lasts), end);
    }
    turns
}

/// Returns the run, with any promise that it has broken in its world. `tell` hears of each turn of events.
pub fn run(seed: u64, keeps_log: bool, mut tell: impl FnMut(std::fmt::Arguments<'_>)) -> Simulation {
    let mut random = Rng::with_seed(seed);
    let text = configuration(&mut random);
    let mut setup = Setup {
        boot_time: seconds(random.u64(5..60)),
        cycle: pick(&mut random, &[seconds(3), seconds(20)]),
        ad_lag: seconds(3),
        schedds: random.usize(1..=2),
        ..setup(&text)
    };
    for site in setup.sites.values_mut() {
        (site.quota.cpus, site.host_cpus) = pick(&mut random, &[(u64::MAX, u64::MAX), (8, u64::MAX), (u64::MAX, 6)]);
    }
    let pace = Pace {
        step: pick(&mut random, &[seconds(2), seconds(5), seconds(10)]),
        latency: Duration::from_millis(200),
        may_rest: false,
        minds_deadlines: false,
    };
    tell(format_args!("{text}{:?} {pace:?}", (setup.boot_time, setup.cycle, &setup.sites)));
    let mut simulation = Simulation::new(setup, pace, random.u64(..), START);
    (simulation.log, simulation.store.record) = (keeps_log.then(Vec::new), keeps_log.then(Vec::new));

    let (mut turns, mut backup) = (turns(&mut random, &simulation), Store::default());
    while let Some((at, turn)) = turns.pop_until(START + STORM) {
        simulation.run_until(at);
        tell(format_args!("{at} {turn:?}"));
        take(turn, &mut simulation, &mut backup);
    }
    simulation.run_until(START + STORM);
    calm(&mut simulation);
    simulation
}

fn take(turn: Turn, simulation: &mut Simulation, backup: &mut Store) {
    let world = &mut simulation.world;
    match turn {
        Turn::Submit(spec, times) => times.into_iter().for_each(|takes| _ = world.submit(&spec, takes)),
        Turn::Trouble(service, Some(trouble)) => _ = world.faults.services.insert(service, trouble),
        Turn::Trouble(service, None) => _ = world.faults.services.remove(&service),
        Turn::NewServers(ailment) => world.faults.new_servers = Vec::from_iter(ailment.map(|ailment| (None, ailment))),
        Turn::Deletes { fail, slow } => (world.faults.deletes_fail, world.faults.slow_deletes) = (fail, slow),
        Turn::Mishap(mishap) => simulation.befall(mishap),
        Turn::BackUp => *backup = simulation.store.clone(),
        Turn::Restore => simulation.befall(Mishap::Restore(backup.clone().into())),
        Turn::Request(group, cpus) => {
            let ask = Ask::Cpus { cpus, memory_per_cpu: 0 };
            let (spread, start) = match world.random.usize(..4) {
                0 => (Spread::Gradual, Some(world.now + minutes(8))),
                kind => ([Spread::Gradual, Spread::Together, Spread::OneSite][kind - 1], None),
            };
            let filing = Filing { spread, start, ..Filing::new(group.into(), ask, minutes(3)) };
            simulation.order(Order::File(filing.into(), Role::Admin));
        }
        Turn::Dismiss { evicts } => {
            let name = world.random.choice(Vec::from_iter(world.vms.values().map(|vm| vm.made.name.clone())));
            name.map(|name| simulation.order(if evicts { Order::Delete(name) } else { Order::Drain(name) }));
        }
        Turn::Pause(true) => _ = simulation.order(Order::Pause(PauseTarget::default(), None)),
        Turn::Pause(false) => _ = simulation.order(Order::Resume(PauseTarget::default())),
    }
}

/// The faults stop, others' servers go, and an operator lifts any pause.
fn calm(simulation: &mut Simulation) {
    let world = &mut simulation.world;
    (world.faults, simulation.effects_left) = (Faults::default(), None);
    world.vms.retain(|_, vm| vm.mark.is_some());
    simulation.pace = Pace { step: seconds(20), may_rest: true, ..simulation.pace };
    // Calls that hang have landed by then.
    let (settled, deadline) = (START + STORM + minutes(3), START + STORM + LONGEST_CALM);
    while simulation.world.broken.is_empty() {
        simulation.run_until(simulation.world.now + minutes(3));
        if simulation.status().is_some_and(|status| !status.pauses.is_empty()) {
            simulation.order(Order::Resume(PauseTarget::default()));
        }
        match simulation.unrest() {
            None if simulation.world.now >= settled => return,
            Some(left) if simulation.world.now > deadline => {
                simulation.world.broken.push(format!("it does not come to rest: {left}"))
            }
            _ => {}
        }
    }
}
