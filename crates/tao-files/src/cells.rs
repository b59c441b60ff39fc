//! Splits a row into cells.
//!
//! The csv crate cannot do this job. It does not say whether a cell was quoted, lets an unclosed quote
//! swallow the rest of the file, and takes only one byte as the delimiter.

use std::borrow::Cow;
use std::ops::Deref;
use std::str::FromStr;

use crate::Problem;
use crate::lines::{Line, MAX_ROW_BYTES};

/// More columns than a spreadsheet can have.
const MAX_CELLS: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delimiter {
    Text(Cow<'static, str>),
    /// Any run of spaces and tabs. A cell that starts with `#` begins a comment.
    Blanks,
}

#[derive(Clone, Debug)]
pub struct Syntax {
    pub delimiter: Delimiter,
    pub has_quotes: bool,
    /// Whether a backslash begins one of MySQL's escapes. Spaces around a cell are then part of it.
    pub has_escapes: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    text: String,
    /// Whether quotes or escapes say that it is text, even if it is empty or looks like a null.
    pub is_literal: bool,
}

impl Deref for Cell {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl FromStr for Delimiter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "tab" | "\\t" => Ok(Self::TAB),
            "space" | " " => Ok(Self::Blanks),
            _ if text.is_empty() || text.contains(['"', '\n', '\r']) => {
                Err("write tab, space, or the characters between the cells")
            }
            _ => Ok(Self::Text(text.to_owned().into())),
        }
    }
}

impl Delimiter {
    pub const TAB: Self = Self::of("\t");

    pub const fn of(text: &'static str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    /// What follows the delimiter, if the text starts with it.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Text(delimiter) => text.strip_prefix(&**delimiter),
            Self::Blanks => text.strip_prefix(char::is_whitespace),
        }
    }
}

/// The part of a row that is not split yet.
struct Rest<F> {
    line: Line,
    at: usize,
    row_bytes: usize,
    more: F,
}

impl<F: FnMut() -> Result<Option<Line>, Problem>> Rest<F> {
    fn text(&self) -> &str {
        &self.line.text[self.at..]
    }

    fn pop(&mut self) -> Option<char> {
        let next = self.text().chars().next();
        next.inspect(|c| self.at += c.len_utf8())
    }

    fn pop_if(&mut self, wanted: char) -> bool {
        self.text().starts_with(wanted) && self.pop().is_some()
    }

    /// Adds the line's ending to a cell that goes on in the next line. False if there is none.
    fn next_line(&mut self, cell: &mut String) -> Result<bool, Problem> {
        let Some(next) = (self.more)()?.filter(|_| self.row_bytes <= MAX_ROW_BYTES) else {
            return Ok(false);
        };
        cell.push_str(self.line.ending);
        cell.extend(next.has_byte_order_mark.then_some('\u{feff}'));
        (self.at, self.row_bytes, self.line) = (0, self.row_bytes + next.text.len() + 1, next);
        Ok(true)
    }

    /// Reads what follows a backslash.
    fn unescape(&mut self, cell: &mut String) -> Result<(), Problem> {
        match self.pop() {
            Some(code) => cell.push(match code {
                '0' => '\0',
                'b' => '\u{8}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'Z' => '\u{1a}',
                itself => itself,
            }),
            None if self.next_line(cell)? => {}
            None => return Err(Problem::at(self.line.number, "the row ends with a backslash")),
        }
        Ok(())
    }
}

impl Syntax {
    /// The cells of the row that starts on `line`. `more` supplies the next line if a cell goes on there.
    pub fn split(
        &self,
        line: Line,
        more: impl FnMut() -> Result<Option<Line>, Problem>,
    ) -> Result<Vec<Cell>, Problem> {
        let (first, mut cells) = (line.number, Vec::new());
        let mut rest = Rest { row_bytes: line.text.len(), line, at: 0, more };
        loop {
            let column = cells.len() + 1;
            let problem = |cause: &str| Problem::at(first, cause).in_column(column);
            self.skip_spaces(&mut rest, self.delimiter == Delimiter::Blanks);
            let is_over = rest.text().is_empty() || (rest.text().starts_with('#') && column > 1);
            if self.delimiter == Delimiter::Blanks && is_over {
                return Ok(cells);
            }
            if column > MAX_CELLS {
                return Err(problem("the row has too many cells; put each row on its own line"));
            }
            cells.push(if self.has_quotes && rest.pop_if('"') {
                let cell = self.quoted(&mut rest)?;
                self.skip_spaces(&mut rest, false);
                cell.ok_or_else(|| {
                    problem("a quote is never closed; close it, or give --no-quotes")
                })?
            } else {
                self.bare(&mut rest)?
            });
            match self.delimiter.strip(rest.text()) {
                Some(after) => rest.at = rest.line.text.len() - after.len(),
                None if rest.text().is_empty() => return Ok(cells),
                None => {
                    return Err(problem(
                        "text follows a closing quote; double the quotes within a cell, or give --no-quotes",
                    ));
                }
            }
        }
    }

    fn skip_spaces<F: FnMut() -> Result<Option<Line>, Problem>>(
        &self,
        rest: &mut Rest<F>,
        skips_delimiters: bool,
    ) {
        while !self.has_escapes
            && rest.text().starts_with(char::is_whitespace)
            && (skips_delimiters || self.delimiter.strip(rest.text()).is_none())
        {
            rest.pop();
        }
    }

    /// Reads past the closing quote. `None` if there is none.
    fn quoted<F: FnMut() -> Result<Option<Line>, Problem>>(
        &self,
        rest: &mut Rest<F>,
    ) -> Result<Option<Cell>, Problem> {
        let mut text = String::new();
        loop {
            match rest.pop() {
                Some('"') if !rest.pop_if('"') => return Ok(Some(Cell { text, is_literal: true })),
                Some('\\') if self.has_escapes => rest.unescape(&mut text)?,
                Some(c) => text.push(c),
                None if rest.next_line(&mut text)? => {}
                None => return Ok(None),
            }
        }
    }

    fn bare<F: FnMut() -> Result<Option<Line>, Problem>>(
        &self,
        rest: &mut Rest<F>,
    ) -> Result<Cell, Problem> {
        let ends = |text: &str| text.is_empty() || self.delimiter.strip(text).is_some();
        let is_escaped = self.has_escapes && !rest.text().strip_prefix("\\N").is_some_and(ends);
        let mut text = String::new();
        while !ends(rest.text()) {
            match rest.pop() {
                Some('\\') if is_escaped => rest.unescape(&mut text)?,
                c => text.extend(c),
            }
        }
        if !is_escaped {
            text.truncate(text.trim_end().len());
        }
        Ok(Cell { is_literal: is_escaped && text != "NULL", text })
    }
}

/// The number of cells without the empty ones at the end, which spreadsheets add freely.
pub fn width(cells: &[impl Deref<Target = str>]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}
