//! Seeded fault runs on every core: `soak FIRST COUNT`. With one seed alone, it tells that run's story.

use std::{
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use updraft::sim::scenario;

fn main() -> ExitCode {
    let numbers: Vec<u64> = std::env::args().skip(1).map(|word| word.parse().expect("a number")).collect();
    let failed = match numbers[..] {
        [seed] => tell(seed),
        [first, count] => run_all(first, count),
        _ => panic!("usage: soak SEED, or soak FIRST COUNT"),
    };
    ExitCode::from(u8::from(failed > 0))
}

fn tell(seed: u64) -> u64 {
    let mut lines = Vec::new();
    let simulation = scenario::run(seed, true, |line| lines.push(line.to_string()));
    println!("{}", lines.remove(0));
    let calls = simulation.log.iter().flatten().filter(|(_, action)| !action.is_reading());
    lines.extend(calls.map(|(at, action)| format!("{at}   {:.200}", format!("{action:?}"))));
    let record = simulation.store.record.iter().flatten();
    lines.extend(
        record.map(|entry| format!("{}     {}: {}", entry.at, entry.subject.as_deref().unwrap_or("-"), entry.text)),
    );
    lines.sort_by(|a, b| a.split(' ').next().cmp(&b.split(' ').next()));
    lines.iter().chain(&simulation.world.broken).for_each(|line| println!("{line}"));
    simulation.world.broken.len() as u64
}

fn run_all(first: u64, count: u64) -> u64 {
    let (next, failed, began) = (AtomicU64::new(first), AtomicU64::new(0), std::time::Instant::now());
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&seed| seed < first + count) {
            if let Some(broken) = scenario::run(seed, false, |_| {}).world.broken.first() {
                println!("seed {seed}: {broken}");
                failed.fetch_add(1, Relaxed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, Into::into);
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    println!("{} of {count} fault runs broke a promise, in {:.0?}", failed.load(Relaxed), began.elapsed());
    failed.into_inner()
}
