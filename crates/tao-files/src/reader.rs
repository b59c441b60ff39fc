//! Reads a file's rows one by one, whichever of the formats it has.

use std::io::Read;

use tao_model::Schema;

use crate::lines::{Line, Lines};
use crate::matrix::{self, Matrix};
use crate::row::Assembler;
use crate::table::Table;
use crate::{Delimiter, Format, Options, Problem, Row, Subject, comments, json_in, shape};

/// The header or first row must be within this many lines, not counting blanks and comments.
const FIRST_LINES: usize = 50;
const FIRST_BYTES: usize = 1 << 20;
/// A header may be among the last comments before the rows.
const KEPT_COMMENTS: usize = 10;

/// An iterator over a file's rows. It continues after a bad row.
pub struct Reader<'a> {
    lines: Lines<'a>,
    /// `None` for JSON Lines.
    table: Option<Table<'a>>,
    assembler: Assembler<'a>,
    matrix: Option<Matrix>,
    /// How many rows have been read, good or bad.
    rows: u64,
    /// The row that a symmetric matrix implies after the last one.
    mirrored: Option<Row>,
}

impl<'a> Reader<'a> {
    /// Fails if it cannot tell what the file's columns are.
    pub fn new(
        input: impl Read + 'a,
        schema: &'a Schema,
        options: &'a Options,
    ) -> Result<Self, Problem> {
        let (lines, assembler) = (
            Lines::new(input, options.encoding, !options.has_escapes())?,
            Assembler::new(schema, options),
        );
        let mut reader =
            Self { lines, table: None, assembler, matrix: None, rows: 0, mirrored: None };
        let mut options = options.clone();
        reader.read_matrix_header(&mut options)?;
        let mut ahead = reader.look_ahead()?;
        // Excel names the delimiter in a first line such as `sep=;`.
        if let Some(named) = ahead.first().and_then(|line| {
            line.text.strip_prefix("sep=").filter(|it| it.chars().count() == 1)?.parse().ok()
        }) {
            options.delimiter.get_or_insert(named);
            ahead.remove(0);
        }
        let telling: Vec<_> = ahead.iter().filter(|line| !is_blank(line)).cloned().collect();
        let has_hash = |line: &&Line| comments::is_marked(&line.text);
        let may_be_row = |line: &&Line| !comments::is_remark(&line.text);
        let Some(first) =
            telling.iter().find(|line| !has_hash(line)).or(telling.iter().find(may_be_row))
        else {
            reader.assembler.comments += telling.len() as u64;
            return Ok(reader);
        };
        let start: String = first.text.chars().filter(|c| !c.is_whitespace()).take(2).collect();
        let refuse = |cause: &str| Err(Problem::at(first.number, cause));
        let start = match options.format {
            None => start.as_str(),
            Some(Format::Jsonl) => "{",
            Some(_) => "",
        };
        match (start, options.subject) {
            ("[" | "[{" | "[[" | "[]", _) => {
                return refuse(
                    "this is a JSON array; put each row on its own line, as `jq -c '.[]'` does",
                );
            }
            (start, _) if start.starts_with('{') && !options.columns.is_empty() => {
                return refuse(
                    "this is JSON, whose rows name their own columns; leave out --columns",
                );
            }
            (start, _) if start.starts_with('{') => {}
            (_, Subject::Graph) => {
                return refuse("this is not JSON; import a table as objects or as assocs");
            }
            _ => {
                let mut shape = shape::find(&telling, &options)?;
                let last = shape.preamble.checked_sub(1).map_or(0, |last| telling[last].number);
                ahead.retain(|line| line.number > last);
                reader.assembler.comments +=
                    telling[..shape.preamble].iter().filter(has_hash).count() as u64;
                reader.assembler.notes = std::mem::take(&mut shape.notes);
                reader.table = Some(Table::new(shape, &mut reader.assembler)?);
            }
        }
        reader.lines.ahead = ahead.into();
        Ok(reader)
    }

    /// What has been assumed about the file.
    pub fn notes(&self) -> Vec<String> {
        let Assembler { notes, comments, .. } = &self.assembler;
        let comments = (*comments > 0)
            .then(|| format!("lines that start with # or % and are taken as comments: {comments}"));
        notes.iter().cloned().chain(comments).collect()
    }

    /// For each type that was not asked for, how many rows have been skipped so far.
    pub fn left_out(&self) -> impl Iterator<Item = (&str, u64)> {
        self.assembler.left_out.iter().map(|(name, rows)| (*name, *rows))
    }

    fn read_matrix_header(&mut self, options: &mut Options) -> Result<(), Problem> {
        let first = self.lines.next()?;
        let has_banner =
            first.as_ref().is_some_and(|line| line.text.to_lowercase().starts_with(matrix::BANNER));
        self.lines.ahead.extend(first);
        if options.format.map_or(has_banner, |format| format == Format::Mtx) {
            let matrix = self.matrix.insert(Matrix::read(&mut self.lines)?);
            options.delimiter = Some(Delimiter::Blanks);
            if options.columns.is_empty() && !matrix.is_pattern {
                return Err(Problem::at(
                    1,
                    "the entries have values; name the columns, as in --columns id1,id2,weight:float",
                ));
            }
        }
        Ok(())
    }

    fn look_ahead(&mut self) -> Result<Vec<Line>, Problem> {
        let (mut ahead, mut counted, mut bytes) = (Vec::new(), 0, 0);
        while (counted == 0 || (counted < FIRST_LINES && bytes < FIRST_BYTES))
            && let Some(line) = self.lines.next()?
        {
            let is_blank = is_blank(&line);
            counted += usize::from(!is_blank && !comments::is_remark(&line.text));
            if counted == 0 && is_blank {
                continue;
            }
            if counted == 0 && ahead.len() == KEPT_COMMENTS {
                ahead.remove(0);
                self.assembler.comments += 1;
            }
            bytes += if counted == 0 { 0 } else { size_of::<Line>() + line.text.len() };
            ahead.push(line);
        }
        Ok(ahead)
    }

    fn next_row(&mut self) -> Result<Option<Row>, Problem> {
        while let Some(line) = self.lines.next()? {
            let row = match &mut self.table {
                Some(table) => table.row(line, &mut self.lines, &mut self.assembler)?,
                None if line.text.trim().is_empty() => None,
                None if comments::is_marked(&line.text) => {
                    self.assembler.comments += 1;
                    None
                }
                None => json_in::row(&line, &mut self.assembler)?,
            };
            if row.is_some() {
                return Ok(row);
            }
        }
        Ok(None)
    }
}

/// A spreadsheet saves an empty row as its delimiters.
fn is_blank(line: &Line) -> bool {
    line.text.chars().all(|c| c.is_whitespace() || ",;|\"".contains(c))
}

impl Iterator for Reader<'_> {
    type Item = Result<Row, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(row) = self.mirrored.take() {
            return Some(Ok(row));
        }
        let Some(row) = self.next_row().transpose() else {
            let checked =
                self.matrix.take().map_or(Ok(()), |matrix| matrix.check_length(self.rows));
            return checked.err().map(Err);
        };
        let Options { id_offset, id2_offset, .. } = *self.assembler.options;
        self.rows += 1;
        self.mirrored = self
            .matrix
            .as_ref()
            .zip(row.as_ref().ok())
            .and_then(|(matrix, row)| matrix.mirror(row, [id_offset, id2_offset]));
        Some(row)
    }
}
