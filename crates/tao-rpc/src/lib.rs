//! Calls multiplexed on one gRPC stream, at both ends. Clients reach followers this way, and
//! followers reach leaders and each other.
//!
//! At the calling end, [`Calls`] gathers calls into messages, matches the replies to them and
//! detects a silent server. At the answering end, a [`Multiplexer`] runs the calls of a stream
//! within the server's memory [`budget`]. [`Peer`] and [`Exchange`] are the two ends of the
//! protocol between servers.
//!
//! Internal: the API may change in any release.

mod backoff;
mod bearer;
pub mod budget;
mod callee;
mod caller;
mod deadline;
mod network;
mod stop;
pub mod trace;

pub use backoff::Backoff;
pub use bearer::Bearer;
pub use callee::exchange::{Dispatch, Exchange, Handling, check_cluster, unknown_call};
pub use callee::multiplexer::{
    Admission, Deferred, Handler, Multiplexer, StartConditions, Started,
};
pub use caller::calls::{Calls, Health};
pub use caller::peer::{Peer, PeerRole};
pub use deadline::Deadline;
pub use network::{Channel, Network, connection_error, next_message};
pub use stop::Stop;
