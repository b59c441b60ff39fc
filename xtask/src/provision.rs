//! Finds a program, or installs it under `target/tools` without touching the system.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Context;

use crate::{run, tools_dir};

/// Servers are often installed outside an ordinary user's `PATH`.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(["/usr/sbin", "/usr/libexec"].map(PathBuf::from));
    dirs.map(|dir| dir.join(program)).find(|candidate| candidate.is_file())
}

pub fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

/// `program` from the conda-forge package `spec`.
pub fn from_conda(program: &str, spec: &str) -> anyhow::Result<PathBuf> {
    let prefix = tools_dir().join(program);
    once(program, || {
        let conda = conda().with_context(|| {
            format!("install {program}, or micromamba so that it can be fetched")
        })?;
        let options = [
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ];
        run(Command::new(conda).args(options).arg(&prefix).arg(spec))
    })?;
    Ok(prefix.join("bin").join(program))
}

/// The folder of `mysql` and `mysqldump`. MariaDB's go by the same names, but lack their options.
pub fn mysql_tools() -> anyhow::Result<PathBuf> {
    let is_mysqls = |path: &PathBuf| {
        let version = Command::new(path).arg("--version").output();
        version.is_ok_and(|it| !String::from_utf8_lossy(&it.stdout).contains("MariaDB"))
    };
    let installed = on_path("mysqldump").filter(is_mysqls);
    let mut path = installed.map_or_else(|| from_conda("mysqldump", "mysql-client=8.4"), Ok)?;
    path.pop();
    Ok(path)
}

/// Unpacks a Debian package, and those of its dependencies that are not installed. Returns the root
/// under which they lie.
pub fn from_apt(package: &str) -> anyhow::Result<PathBuf> {
    let prefix = tools_dir().join(package);
    once(package, || {
        on_path("apt-get")
            .with_context(|| format!("install {package}: there is no apt-get to fetch it with"))?;
        // Package lists of our own need no root, and exist even if the system's were never fetched.
        let apt = tempfile::tempdir()?;
        let (lists, archives) = (apt.path().join("lists"), apt.path().join("archives"));
        [&lists, &archives]
            .into_iter()
            .try_for_each(|dir| fs::create_dir_all(dir.join("partial")))?;
        let apt_get = || {
            let mut command = Command::new("apt-get");
            command.args(["-qq", "-o", "Debug::NoLocking=1", "-o", "APT::Sandbox::User=root"]);
            command.arg(format!("-oDir::State::Lists={}", lists.display()));
            command.arg(format!("-oDir::Cache={}", apt.path().display()));
            command
        };
        run(apt_get().arg("update"))?;
        run(apt_get().args([
            "install",
            "--download-only",
            "--reinstall",
            "--no-install-recommends",
            package,
        ]))?;
        for entry in fs::read_dir(&archives)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg-deb").arg("--extract").arg(path).arg(&prefix))?;
            }
        }
        Ok(())
    })?;
    Ok(prefix)
}

/// The `LD_LIBRARY_PATH` for a package that [`from_apt`] has unpacked under `root`.
pub fn libraries(root: &Path) -> String {
    let triplet = format!("lib/{}-linux-gnu", env::consts::ARCH);
    format!("{0}/usr/{triplet}:{0}/{triplet}", root.display())
}

/// Runs `install` unless it has finished before. What an interrupted one left is removed first.
pub(crate) fn once(name: &str, install: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (prefix, stamp) = (tools_dir().join(name), tools_dir().join(format!("{name}.installed")));
    fs::create_dir_all(tools_dir())?;
    let lock = fs::File::create(tools_dir().join(format!("{name}.lock")))?;
    lock.lock()?;
    if !stamp.exists() {
        eprintln!("installing {name} under {}", tools_dir().display());
        _ = fs::remove_dir_all(prefix);
        install()?;
        fs::write(stamp, "")?;
    }
    Ok(())
}
