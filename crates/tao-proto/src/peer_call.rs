//! Classifies the calls between servers, for the two ends of their stream.

#![deny(clippy::wildcard_enum_match_arm)]

use crate::peer::{call, relay};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallClass {
    /// The caller cancels a read when it stops waiting for the reply.
    Read,
    /// Fetches changes from the log. Hits depend on pulls, so a pull is never refused for memory.
    Pull,
    /// A write is refused early when memory is short, to leave room for reads.
    Write,
    Other,
}

impl call::Kind {
    /// The call's class, and the name of its span in a trace.
    pub fn describe(&self) -> (CallClass, &'static str) {
        match self {
            Self::Fetch(_) => (CallClass::Read, "fetch"),
            Self::Read(_) => (CallClass::Read, "forwarded read"),
            Self::Pull(_) => (CallClass::Pull, "pull"),
            Self::Write(_) => (CallClass::Write, "commit"),
            Self::Sync(_) => (CallClass::Other, "write notice"),
            Self::Relay(relay) => {
                (relay.kind.as_ref().map_or(CallClass::Other, relay::Kind::class), "relayed call")
            }
            Self::Ping(_)
            | Self::Scan(_)
            | Self::Recall(_)
            | Self::ApplySchema(_)
            | Self::Witness(_)
            | Self::ListJobs(_)
            | Self::Cancel(_) => (CallClass::Other, "exchange"),
        }
    }
}

impl relay::Kind {
    fn class(&self) -> CallClass {
        match self {
            Self::Fetch(_) => CallClass::Read,
            Self::Write(_) | Self::Mend(_) | Self::Parcel(_) | Self::Phase(_) => CallClass::Write,
            Self::Pull(_)
            | Self::HeadsOf(_)
            | Self::SchemaBarrier(_)
            | Self::JobsOf(_)
            | Self::ListJobs(_)
            | Self::Scan(_)
            | Self::ApplySchema(_) => CallClass::Other,
        }
    }
}
