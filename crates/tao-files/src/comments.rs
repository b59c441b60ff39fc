//! Tells comments from rows. A comment starts with `#`, or with `%` as in KONECT and MatrixMarket.

use crate::cells::{self, Cell};

const MARKS: [char; 2] = ['#', '%'];

pub fn is_marked(line: &str) -> bool {
    line.trim_start_matches(' ').starts_with(MARKS)
}

/// A marked line without its marks.
pub fn text_of(line: &str) -> &str {
    line.trim_start_matches(' ').trim_start_matches(MARKS)
}

/// Whether a line is certainly a comment, because a space follows its mark. Other marked lines may be rows.
pub fn is_remark(line: &str) -> bool {
    let text = text_of(line);
    is_marked(line) && (text.trim().is_empty() || text.starts_with(' ') || line.starts_with("#\t"))
}

pub fn has_numeral(cells: &[Cell], places: &[usize]) -> bool {
    let is_numeral = |cell: &Cell| cell.trim().replace(',', ".").parse::<f64>().is_ok();
    places.iter().filter_map(|place| cells.get(*place)).any(is_numeral)
}

/// Whether a marked line is a row. Its first cell may be a hashtag, or a spreadsheet error in any
/// language, such as `#N/A` or `#BEZUG!`.
pub fn is_row_despite_mark(cells: &[Cell], width: usize, id_columns: &[usize]) -> bool {
    let is_error = cells.first().is_some_and(|first| !first.contains(char::is_lowercase));
    cells.len() >= width
        && cells::width(cells) <= width
        && (is_error || has_numeral(cells, id_columns))
}
