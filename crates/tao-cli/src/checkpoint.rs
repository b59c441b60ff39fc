//! The file in which a watcher's checkpoint is kept.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Context;

use crate::exit;

/// Empty if there is no such file yet.
pub fn load(path: &Path) -> anyhow::Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => {
            Err(exit::invalid(format!("cannot read --checkpoint {}: {error}", path.display())))
        }
        // Starting now instead would skip changes without a word.
        Ok(text) if text.trim().is_empty() => Err(exit::invalid(format!(
            "--checkpoint {} is empty; remove it to start now",
            path.display()
        ))),
        Ok(text) => Ok(text.trim().to_owned()),
    }
}

/// A crash leaves the old checkpoint or the new one, never part of one.
pub fn save(path: &Path, checkpoint: &str) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    let save = || {
        let mut file = File::create(&draft)?;
        writeln!(file, "{checkpoint}")?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    save().with_context(|| format!("cannot write --checkpoint {}", path.display()))
}
