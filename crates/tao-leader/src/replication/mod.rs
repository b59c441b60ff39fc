//! Primaries and replicas. A database's [`role`] in this region follows from its own status and
//! from what [`remote_leaders`] report. The [`heartbeat`] measures lag, and the [`remote_tailer`]
//! follows the primary's region while the local replica is behind.

pub mod heartbeat;
pub mod remote_leaders;
pub mod remote_tailer;
pub mod reopened;
pub mod restored;
pub mod role;
