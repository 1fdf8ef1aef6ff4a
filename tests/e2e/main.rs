//! The built binary against real HTCondor and real OpenStack. Run them with `make test`, or some of
//! them with `tests/lab/run.sh sid cargo test --test e2e NAME`.

mod access;
mod brakes;
mod checks;
mod cloud_faults;
mod cloud_limits;
mod cluster_arrays;
mod cluster_contract;
mod cluster_reserving;
mod cluster_workers;
mod contract;
mod data;
mod demand;
mod failover;
mod guest;
mod harness;
mod hook_changes;
mod hook_install;
mod hook_users;
mod installing;
mod joining;
mod main_job;
mod monitoring;
mod openstack;
mod operating;
mod preempting;
mod requests;
mod reserving;
mod retiring;
mod scripts;
mod secrets;
mod several_clouds;
mod simulating;
mod storing;
mod web;
