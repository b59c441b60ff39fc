//! One caller's link to one server: calls multiplexed onto a stream, and whether the server is up.
//! Followers reach leaders and each other this way, and clients reach followers.
//!
//! Internal: the API may change in any release.

mod backoff;
mod bearer;
mod calls;
mod connect;
mod deadline;
mod upkeep;

pub use backoff::Backoff;
pub use bearer::Bearer;
pub use calls::{Calls, Health};
pub use connect::{Channel, Network, lost, next_message};
pub use deadline::Deadline;
