//! The file in which a watcher's checkpoint is kept.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Context;

use crate::exit;

/// Reads the checkpoint. Returns an empty string if the file does not exist yet.
pub fn load(path: &Path) -> anyhow::Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => {
            Err(exit::invalid(format!("cannot read --checkpoint {}: {error}", path.display())))
        }
        // Treating an empty file as "start now" would silently skip changes.
        Ok(text) if text.trim().is_empty() => Err(exit::invalid(format!(
            "--checkpoint {} is empty; remove it to start now",
            path.display()
        ))),
        Ok(text) => Ok(text.trim().to_owned()),
    }
}

/// Writes the checkpoint atomically: a crash leaves either the old or the new content.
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
