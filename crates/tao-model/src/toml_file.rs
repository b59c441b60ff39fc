//! Reads TOML with errors that fit on one line.

use serde::de::DeserializeOwned;

/// The error names the line but never quotes it, since it may hold a password.
pub fn parse_toml<T: DeserializeOwned>(source: &str) -> Result<T, String> {
    toml::from_str(source).map_err(|error| {
        let message = error.message().trim().replace('\n', "; ");
        match error.span() {
            Some(span) => format!("line {}: {message}", line_at(source, span.start)),
            None => message,
        }
    })
}

fn line_at(source: &str, offset: usize) -> usize {
    1 + source.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
