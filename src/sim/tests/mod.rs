//! The core in the simulator. Any test here also fails if a promise is broken on the way.

mod brakes;
mod data;
mod dependencies;
mod field_demand;
mod field_leaks;
mod field_preemption;
mod field_removals;
mod field_storms;
mod jobs;
mod leading;
mod ordering;
mod placing;
mod preempting;
mod reserving;
mod scene;
mod scripts;
mod thrift;
mod together;
mod workers;

pub use self::scene::*;
pub use super::world::Ailment;
use super::{
    Mishap,
    faults::{Service, Trouble},
    scenario,
    world::{JobSpec, PoolJobStatus, Quirk},
};
use crate::{
    control::{Action, Call},
    model::*,
};

#[test]
fn two_hundred_fault_runs_break_no_promise_and_come_to_rest() {
    let half = |first: u64| {
        let broken = |seed| Some(format!("seed {seed}: {}", scenario::run(seed, false, |_| {}).world.broken.first()?));
        Vec::from_iter((first..first + 100).filter_map(broken))
    };
    let broken = std::thread::scope(|scope| {
        [0, 100].map(|first| scope.spawn(move || half(first))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(broken.concat(), [""; 0], "`cargo run --example soak SEED` tells a run's story");
}

#[test]
fn a_seed_replays_its_run_exactly() {
    let log = |seed| scenario::run(seed, true, |_| {}).log.unwrap();
    let first = log(7);
    assert!(first.iter().any(|(_, action)| DELETE(action)) && first == log(7) && first != log(8));
}
