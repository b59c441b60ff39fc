//! `cargo xtask dist`: a tarball with the three binaries, the manual and the files for deployment.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use xtask::{root, run, target_dir};

const BINARIES: [&str; 3] = ["tao", "tao-leader", "tao-follower"];
const FILES: [&str; 7] = [
    "README.md",
    "LICENSE",
    "docs",
    "proto",
    "deploy/alerts.yaml",
    "deploy/kubernetes",
    "deploy/mysql.sh",
];

pub fn pack(binaries: &Path) -> anyhow::Result<PathBuf> {
    let (name, scratch) =
        (format!("tao-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION")), tempfile::tempdir()?);
    let (top, dist) = (scratch.path().join(&name), target_dir().join("dist"));
    [&top.join("bin"), &top.join("deploy"), &dist].into_iter().try_for_each(fs::create_dir_all)?;
    for binary in BINARIES {
        run(Command::new("strip")
            .arg("-o")
            .arg(top.join("bin").join(binary))
            .arg(binaries.join(binary)))?;
    }
    for file in FILES {
        run(Command::new("cp").arg("-R").arg(root().join(file)).arg(top.join(file)))?;
    }
    let tarball = dist.join(format!("{name}.tar.gz"));
    run(Command::new("tar").arg("-czf").arg(&tarball).arg("-C").arg(scratch.path()).arg(name))
        .map(|()| tarball)
}
