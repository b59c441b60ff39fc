//! Runs the manual's commands as they are written.

use std::path::Path;

use tokio::process::Command;

use super::process::binaries;
use super::{Ran, Server};

/// The fenced blocks of one language on a page, in order.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(xtask::root().join("docs").join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let opening = format!("{language}\n");
    fenced.filter_map(|block| block.strip_prefix(&opening)).map(str::to_owned).collect()
}

/// Writes `NAME.cnf`, which leads MySQL's tools to a server.
pub fn option_file(dir: &Path, name: &str, server: &Server) {
    let port = server.process.address.port();
    let text =
        format!("[client]\nhost = 127.0.0.1\nport = {port}\nuser = tao\npassword = hunter2\n");
    std::fs::write(dir.join(format!("{name}.cnf")), text).unwrap();
}

/// Runs a script in `dir`, with tao and MySQL's tools on its path, and in the C locale.
pub async fn shell(dir: &Path, script: &str, variables: &[(&str, &str)]) -> Ran {
    let tools =
        tokio::task::spawn_blocking(|| xtask::provision::mysql_tools().unwrap()).await.unwrap();
    let path = format!("{}:{}:/usr/bin:/bin", binaries().display(), tools.display());
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(dir).env_clear();
    bash.env("PATH", path).env("LANG", "C").envs(variables.iter().copied());
    bash.kill_on_drop(true).output().await.unwrap().into()
}
