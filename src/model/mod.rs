//! Plain data that every layer shares. Nothing here does I/O or reads a clock.

mod cloud;
mod eviction;
mod hook;
mod ids;
mod pool;
mod quantity;
mod reason;
mod resources;
mod status;
mod time;
mod worker;

pub use cloud::*;
pub use eviction::*;
pub use hook::*;
pub use ids::*;
pub use pool::*;
pub use quantity::*;
pub use reason::*;
pub use resources::*;
pub use status::*;
pub use time::*;
pub use worker::*;
