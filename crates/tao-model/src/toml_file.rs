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

/// The line of the innermost key of `path` that the file has.
pub(crate) fn line_of(source: &str, path: &[&str]) -> Option<usize> {
    let root = toml::de::DeTable::parse(source).ok()?;
    let (mut table, mut line) = (Some(root.get_ref()), None);
    for name in path {
        let Some((key, value)) =
            table.and_then(|it| it.iter().find(|(key, _)| key.get_ref() == name))
        else {
            break;
        };
        (table, line) = (value.get_ref().as_table(), Some(line_at(source, key.span().start)));
    }
    line
}

fn line_at(source: &str, offset: usize) -> usize {
    1 + source.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
