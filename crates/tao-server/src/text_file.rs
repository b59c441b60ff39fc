//! Reads the files that flags name.

use std::path::Path;

use anyhow::Context;

/// Reads a text file. An error names the flag as well as the path.
pub fn read_file(flag: &str, path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}
