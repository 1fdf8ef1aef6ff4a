//! Plain data that every layer shares. Nothing here does I/O or reads a clock.

mod access;
mod accounts;
mod cloud;
mod data;
mod eviction;
mod hook;
mod ids;
mod operations;
mod pool;
mod quantity;
mod reason;
mod request;
mod resources;
mod status;
mod time;
mod worker;

pub use access::*;
pub use accounts::*;
pub use cloud::*;
pub use data::*;
pub use eviction::*;
pub use hook::*;
pub use ids::*;
pub use operations::*;
pub use pool::*;
pub use quantity::*;
pub use reason::*;
pub use request::*;
pub use resources::*;
pub use status::*;
pub use time::*;
pub use worker::*;
