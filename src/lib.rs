//! updraft boots and reclaims the VMs of an HTCondor pool. `docs/architecture.md` is the map.

pub mod audit;
pub mod cli;
pub mod control;
pub mod daemon;
pub mod data;
mod http;
pub mod jobfile;
pub mod model;
pub mod plan;
pub mod policy;
pub mod pool;
pub mod server;
pub mod sim;
pub mod site;
pub mod store;

/// Property tests run the same cases every time, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
