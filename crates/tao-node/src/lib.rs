//! What leaders and followers share: the read path, multiplexed streams, listeners and settings.
//!
//! Internal: the API may change in any release.

mod admin;
pub mod exchange;
mod inspection;
mod link;
mod membership;
mod mirror;
mod multiplex;
pub mod process;
mod server;
pub mod settings;
mod stats;
mod stop;
pub mod warm;

pub use inspection::inspection_service;
pub use link::{Link, unexpected};
pub use membership::{MemberSettings, Membership};
pub use mirror::{Fill, Mirror, Source};
pub use multiplex::{Deferred, Handler, Multiplexer};
pub use server::{Listeners, Readiness, channel_to, grpc_server};
pub use stats::stats_service;
pub use stop::Stop;
