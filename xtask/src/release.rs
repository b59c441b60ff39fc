//! Builds an earlier release from the repository's history.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use xtask::{root, run, target_dir};

/// The oldest release from which a cluster can be upgraded.
pub const OLDEST: &str = "4eb22ad";

/// Returns the folder of its binaries.
pub fn build(commit: &str) -> anyhow::Result<PathBuf> {
    let dir = target_dir().join("releases").join(commit);
    let archive = dir.join("source.tar");
    fs::create_dir_all(&dir)?;
    run(Command::new("git")
        .current_dir(root())
        .args(["archive", "--output"])
        .arg(&archive)
        .arg(commit))
    .with_context(|| format!("this takes a clone whose history has {commit}"))?;
    run(Command::new("tar").current_dir(&dir).arg("-xf").arg(archive))?;
    let packages =
        ["tao-cli", "tao-leader", "tao-follower"].map(|name| format!("--package={name}"));
    let mut cargo = crate::cargo();
    cargo.current_dir(&dir).env("CARGO_TARGET_DIR", "target");
    run(cargo.args(["build", "--locked"]).args(packages))?;
    Ok(dir.join("target/debug"))
}
