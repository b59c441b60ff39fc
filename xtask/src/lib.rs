//! What developer commands, tests and drills share: SQL servers of their own, and the tools for them.
//!
//! Internal: the API may change in any release.

mod ports;
pub mod provision;
mod round_trips;
mod sql_server;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
pub use ports::free_address;
pub use round_trips::RoundTrips;
pub use sql_server::{Flavour, SqlServer};

pub fn root() -> &'static Path {
    let manifest_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest_dir.parent().unwrap_or(manifest_dir)
}

pub fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where provisioned programs are kept.
fn tools_dir() -> PathBuf {
    target_dir().join("tools")
}

pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}
