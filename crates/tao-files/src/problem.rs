//! What is wrong with a file, and where.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub line: u64,
    /// A column's number and name, or a JSON key.
    pub column: Option<String>,
    pub cause: String,
}

impl Problem {
    pub fn at(line: u64, cause: impl ToString) -> Self {
        Self { line, column: None, cause: cause.to_string() }
    }

    #[must_use]
    pub fn in_column(self, column: impl ToString) -> Self {
        Self { column: Some(column.to_string()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.column.as_ref().map(|column| format!(", column {column}"));
        write!(f, "line {}{}: {}", self.line, column.unwrap_or_default(), self.cause)
    }
}

impl std::error::Error for Problem {}
