//! Splits a row into cells.
//!
//! Common CSV readers let an unclosed quote swallow the rest of the file, and treat a quote after a
//! space as text. Here an unclosed quote is an error, and a quote after a space opens a cell.

use std::str::FromStr;

use crate::Problem;
use crate::lines::{Line, MAX_ROW_BYTES};

/// More columns than a spreadsheet can have.
const MAX_CELLS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delimiter {
    Char(char),
    /// Any run of spaces and tabs. A cell that starts with `#` begins a comment.
    Blanks,
}

#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub delimiter: Delimiter,
    pub has_quotes: bool,
}

impl FromStr for Delimiter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.parse()) {
            ("tab" | "\\t", _) => Ok(Self::Char('\t')),
            ("space" | " ", _) => Ok(Self::Blanks),
            (_, Ok(single)) if single != '"' => Ok(Self::Char(single)),
            _ => Err("write one character, or tab, or space"),
        }
    }
}

impl Delimiter {
    fn is(self, c: char) -> bool {
        self == Self::Char(c) || (self == Self::Blanks && c.is_whitespace())
    }

    /// Skips the spaces around a cell.
    fn skip_padding(self, text: &str) -> &str {
        text.trim_start_matches(|c: char| c.is_whitespace() && self != Self::Char(c))
    }
}

impl Syntax {
    /// The cells of the row that starts on `line`, without the spaces around them. `more` supplies
    /// the next line if a quote is still open at the end of one.
    pub fn split(
        self,
        mut line: Line,
        mut more: impl FnMut() -> Result<Option<Line>, Problem>,
    ) -> Result<Vec<String>, Problem> {
        let (Self { delimiter, has_quotes }, first) = (self, line.number);
        let (mut cells, mut at, mut row_bytes) = (Vec::new(), 0, line.text.len());
        loop {
            let column = cells.len() + 1;
            let problem = |cause: &str| Problem::at(first, cause).in_column(column);
            let mut rest = delimiter.skip_padding(&line.text[at..]);
            if delimiter == Delimiter::Blanks
                && (rest.is_empty() || (rest.starts_with('#') && column > 1))
            {
                return Ok(cells);
            }
            if column > MAX_CELLS {
                return Err(problem("the row has too many cells; put each row on its own line"));
            }
            if let Some(quoted) = rest.strip_prefix('"').filter(|_| has_quotes) {
                let mut cell = String::new();
                rest = quoted;
                while !take_quoted(&mut rest, &mut cell) {
                    let next = more()?.filter(|_| row_bytes <= MAX_ROW_BYTES);
                    line = next.ok_or_else(|| {
                        problem("a quote is never closed; close it, or give --no-quotes")
                    })?;
                    (rest, row_bytes) = (&line.text, row_bytes + line.text.len() + 1);
                    cell.push('\n');
                }
                if !rest.starts_with(|c| delimiter.is(c)) {
                    rest = delimiter.skip_padding(rest);
                }
                if rest.starts_with(|c| !delimiter.is(c)) {
                    return Err(problem(
                        "text follows a closing quote; double the quotes within a cell, or give --no-quotes",
                    ));
                }
                cells.push(cell);
            } else {
                let cell;
                (cell, rest) = rest.split_at(rest.find(|c| delimiter.is(c)).unwrap_or(rest.len()));
                cells.push(cell.trim_end().to_owned());
            }
            let Some(separator) = rest.chars().next() else { return Ok(cells) };
            at = line.text.len() - rest.len() + separator.len_utf8();
        }
    }
}

/// Moves text to `cell` until the closing quote. False if the line ends first.
fn take_quoted(rest: &mut &str, cell: &mut String) -> bool {
    while let Some((text, after)) = rest.split_once('"') {
        cell.push_str(text);
        *rest = after.strip_prefix('"').unwrap_or(after);
        if rest.len() == after.len() {
            return true;
        }
        cell.push('"');
    }
    cell.push_str(rest);
    false
}

/// The number of cells without the empty ones at the end, which spreadsheets add freely.
pub fn width(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

pub fn starts_with_hash(line: &str) -> bool {
    line.trim_start_matches(' ').starts_with('#')
}

/// Whether a line is certainly a comment: a space follows its `#`. Other `#` lines may be rows.
pub fn is_remark(line: &str) -> bool {
    let rest = line.trim_start_matches(' ').trim_start_matches('#');
    starts_with_hash(line)
        && (rest.trim().is_empty() || rest.starts_with(' ') || line.starts_with("#\t"))
}

pub fn has_numeral(cells: &[String], places: &[usize]) -> bool {
    let is_numeral = |cell: &String| cell.trim().replace(',', ".").parse::<f64>().is_ok();
    places.iter().filter_map(|place| cells.get(*place)).any(is_numeral)
}

/// Whether a line that starts with `#` is a data row. Its first cell may be a hashtag, or a
/// spreadsheet error in any language, such as `#N/A` or `#BEZUG!`.
pub fn is_row_despite_hash(cells: &[String], width: usize, id_columns: &[usize]) -> bool {
    let is_error = cells.first().is_some_and(|first| !first.contains(char::is_lowercase));
    cells.len() >= width
        && self::width(cells) <= width
        && (is_error || has_numeral(cells, id_columns))
}
