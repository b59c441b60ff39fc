//! What leaders and followers share: the read path, multiplexed streams, listeners, access,
//! telemetry and settings.
//!
//! Internal: the API may change in any release.

pub mod access;
mod admin;
pub mod budget;
mod context;
pub mod exchange;
mod inspection;
mod link;
mod listen;
mod membership;
mod mirror;
mod multiplex;
pub mod process;
mod readiness;
pub mod settings;
mod stats;
mod stop;
mod survey;
pub mod telemetry;
pub mod warm;

pub use context::{CallContext, ReplyStream};
pub use inspection::inspection_service;
pub use link::{Link, unexpected};
pub use listen::Listeners;
pub use membership::{MemberSettings, Membership};
pub use mirror::{Fill, Mirror, Source};
pub use multiplex::{Admission, Deferred, Handler, Multiplexer, Started, Turn};
pub use readiness::Readiness;
pub use stats::{Reporter, stats_service};
pub use stop::Stop;
