//! How many bytes a data-heavy workload moves between sites, placed with and without its datasets: `locality [SEED]`.
//!
//! Three sites of 200 CPUs hold 60 datasets of 10 to 100 GiB, a third of them twice. Over two days, batches of 10 to
//! 60 jobs of 20 to 100 minutes each read one of them, the popular ones more often.

use std::time::Duration;

use updraft::{
    model::*,
    sim::{Pace, Simulation, scenario, world::JobSpec},
};

const SITES: [&str; 3] = ["a", "b", "c"];
const DATASETS: usize = 60;

/// In TiB, and the mean wait.
fn run(seed: u64, batches: u32, is_aware: bool) -> (f64, Duration) {
    let site =
        |name| format!("[site.{name}]\nkind = 'openstack'\nimage = 'i'\nflavors = ['c4']\nlimit = {{ cpus = 200 }}\n");
    let catalog = if is_aware { "[data.rucio]\nurl = 'https://rucio'\ntoken_file = 'none'\n" } else { "" };
    let setup = scenario::setup(&format!("{}{catalog}[group.juno]\n", SITES.map(site).concat()));
    let pace = Pace { step: seconds(10), latency: Duration::ZERO, may_rest: true, minds_deadlines: true };
    let (mut simulation, mut random) =
        (Simulation::new(setup, pace, seed, scenario::START), fastrand::Rng::with_seed(seed));
    for index in 0..DATASETS {
        let holders = random.choose_multiple(SITES.map(SiteName::from), if index % 3 == 0 { 2 } else { 1 });
        let dataset = simulation.world.data.datasets.entry(format!("juno:{index}").into()).or_default();
        dataset.add_file(random.u64(10..=100) << 30, &holders);
    }
    let mut submits = Vec::from_iter((0..batches).map(|_| scenario::START + minutes(random.u64(..2 * 24 * 60))));
    submits.sort();
    for at in submits {
        simulation.run_until(at);
        let name = format!("juno:{}", (random.f64().powi(2) * DATASETS as f64) as usize);
        let needs = Needs::parse(&name, None, None).expect("it is a name");
        let spec = JobSpec::new("juno".into(), Resources { cpus: 1, memory: 1024, ..Resources::NONE }).needing(needs);
        (0..random.u32(10..=60)).for_each(|_| _ = simulation.world.submit(&spec, minutes(random.u64(20..=100))));
    }
    simulation.run_until(scenario::START + days(4));
    assert_eq!((simulation.unrest(), &simulation.world.broken[..]), (None, &[][..]));
    let jobs = &simulation.world.jobs.all;
    let waits: Duration = jobs.iter().map(|job| job.started - job.submitted).sum();
    (simulation.world.data.bytes_moved as f64 / (1_u64 << 40) as f64, waits / jobs.len() as u32)
}

fn main() {
    let seed = std::env::args().nth(1).map_or(1, |word| word.parse().expect("a number"));
    // A batch is 35 core-hours on average, and the sites have 28,800 in two days.
    for (load, batches) in [(40, 330), (70, 576), (90, 740)] {
        let [(blind, blind_wait), (aware, aware_wait)] = [false, true].map(|is_aware| run(seed, batches, is_aware));
        println!(
            "{load}% load: {blind:.0} TiB without and {aware:.0} TiB with its datasets ({:.0}%); mean wait {} and {}",
            100.0 * aware / blind,
            roughly(blind_wait),
            roughly(aware_wait)
        );
    }
}
