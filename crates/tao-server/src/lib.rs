//! What makes a process a server: settings, listeners, access control, telemetry and the console.
//!
//! Internal: the API may change in any release.

pub mod access;
mod admin_port;
mod context;
mod json;
mod listen;
mod membership;
pub mod process;
mod readiness;
pub mod settings;
mod stats;
mod survey;
pub mod telemetry;
mod text_file;

pub use context::{CallContext, ReplyStream};
pub use listen::{Connection, Io, Listeners, Protocol, SendTimer};
pub use membership::{MemberSettings, Membership};
pub use readiness::Readiness;
pub use stats::stats_service;
pub use survey::Reporter;
pub use text_file::read_file;
