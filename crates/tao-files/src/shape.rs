//! Finds out from a table's first lines what its delimiter is, what its columns are, and where its
//! rows begin.

use tao_model::Excerpt;

use crate::cells::{self, Delimiter, Syntax, has_numeral};
use crate::lines::Line;
use crate::{Options, Problem, value};

/// In order of preference. Semicolons precede commas, as such files may have decimal commas.
const DELIMITERS: [Delimiter; 5] = [
    Delimiter::Char('\t'),
    Delimiter::Char(';'),
    Delimiter::Char(','),
    Delimiter::Char('|'),
    Delimiter::Blanks,
];

const REPLACED: &str = "a header, which --columns replaces";

pub struct Shape {
    pub syntax: Syntax,
    pub names: Vec<String>,
    pub id_columns: Vec<usize>,
    /// The most cells in a row, counting empty trailing cells. More means that cells have shifted.
    pub max_cells: usize,
    /// The line that has the names, or else the first row.
    pub line: u64,
    /// The cells of the header, kept to recognize a repeat of it.
    pub header: Vec<String>,
    /// How many lines come before the first row.
    pub preamble: usize,
    /// Whether the column names were guessed from the number of columns alone.
    pub is_guessed: bool,
    pub notes: Vec<String>,
}

/// The first non-blank lines, interpreted with one candidate delimiter.
struct Reading<'a> {
    syntax: Syntax,
    lines: &'a [Line],
    options: &'a Options,
}

/// Detects the table's shape. At least one of `lines` must not be a comment.
pub fn find(lines: &[Line], options: &Options) -> Result<Shape, Problem> {
    let ids = options.subject.id_names();
    let is_given =
        |id: &&str| options.columns.iter().any(|name| name.trim().eq_ignore_ascii_case(id));
    if !options.columns.is_empty() && !ids.iter().all(is_given) {
        return Err(Problem::at(1, format!("--columns must name {}", ids.join(" and "))));
    }
    let given = options.delimiter.map(|delimiter| vec![delimiter]);
    let readings = given.unwrap_or(DELIMITERS.into()).into_iter().map(|delimiter| Reading {
        syntax: Syntax { delimiter, has_quotes: !options.no_quotes },
        lines,
        options,
    });
    let readings: Vec<_> = readings.collect();
    let candidates = || (0..lines.len()).filter(|at| !cells::is_remark(&lines[*at].text));
    let first = |fits: &dyn Fn(&Reading<'_>, usize) -> bool| {
        candidates().find_map(|at| Some((readings.iter().find(|reading| fits(reading, at))?, at)))
    };
    // A title may contain the word "id" too, so prefer a header that a matching row follows.
    let header = first(&|reading, at| reading.is_header(at) && reading.is_followed_by_row(at));
    if let Some((reading, at)) = header {
        return reading.with_header(at);
    }
    let row = first(&|reading, at| reading.is_row(at, &options.columns));
    let header =
        first(&|reading, at| reading.is_header(at) && !cells::starts_with_hash(&lines[at].text));
    match (header, row) {
        (Some((reading, at)), _) => reading.with_header(at),
        (None, Some((reading, at))) => reading.without_header(at),
        (None, None) => match first(&|reading, at| reading.may_be_row(at)) {
            Some((reading, at)) => reading.without_header(at),
            None => {
                let Line { number, text } = &lines[candidates().next().unwrap_or(0)];
                let ids = ids.join(" and ");
                Err(Problem::at(
                    *number,
                    format!(
                        "{} is not a header that names {ids}, and no row with whole numbers for ids follows",
                        Excerpt(text)
                    ),
                ))
            }
        },
    }
}

impl Reading<'_> {
    fn split(&self, text: &str, later: &[Line]) -> Vec<String> {
        // Close a quote that is still open after these lines. That is good enough for detection.
        let line = |text: &str| Line { number: 0, text: text.to_owned() };
        let mut later = later.iter().cloned().chain([line("\"")]);
        self.syntax.split(line(text), || Ok(later.next())).unwrap_or_default()
    }

    fn cells(&self, at: usize) -> Vec<String> {
        self.split(&self.lines[at].text, &self.lines[at + 1..])
    }

    /// The indexes of the id columns. Without names, the ids are the first columns.
    fn id_columns(&self, names: &[String]) -> Option<Vec<usize>> {
        let wanted = self.options.subject.id_names();
        let column = |id: &&str| names.iter().position(|name| name.trim().eq_ignore_ascii_case(id));
        if names.is_empty() {
            Some((0..wanted.len()).collect())
        } else {
            wanted.iter().map(column).collect()
        }
    }

    fn names_ids(&self, cells: &[String]) -> bool {
        !cells.is_empty() && self.id_columns(cells).is_some()
    }

    fn is_header(&self, at: usize) -> bool {
        self.names_ids(&self.cells(at))
    }

    fn is_followed_by_row(&self, at: usize) -> bool {
        let next = (at + 1..self.lines.len())
            .find(|next| !cells::starts_with_hash(&self.lines[*next].text));
        next.is_none_or(|next| self.is_row(next, &self.cells(at)))
    }

    fn is_row(&self, at: usize, names: &[String]) -> bool {
        let cells = self.cells(at);
        let is_id = |column: &usize| cells.get(*column).is_some_and(|cell| value::id(cell).is_ok());
        let is_too_wide = !names.is_empty() && cells::width(&cells) > names.len();
        !is_too_wide && self.id_columns(names).is_some_and(|columns| columns.iter().all(is_id))
    }

    /// A looser test than `is_row`, so that a bad row is reported and not skipped as a title.
    fn may_be_row(&self, at: usize) -> bool {
        let (cells, columns) =
            (self.cells(at), self.id_columns(&self.options.columns).unwrap_or_default());
        columns.iter().all(|column| *column < cells.len()) && has_numeral(&cells, &columns)
    }

    fn shape(&self, names: Vec<String>, at: usize, preamble: usize) -> Shape {
        let rows = (preamble..self.lines.len()).filter(|row| self.is_row(*row, &names));
        Shape {
            syntax: self.syntax,
            id_columns: self.id_columns(&names).unwrap_or_default(),
            max_cells: rows.map(|row| self.cells(row).len()).min().unwrap_or(0).max(names.len()),
            line: self.lines[at].number,
            header: Vec::new(),
            is_guessed: false,
            notes: Vec::new(),
            names,
            preamble,
        }
    }

    fn passed_over(&self, at: usize, what: &str) -> String {
        let Line { number, text } = &self.lines[at];
        format!("line {number} is taken as {what}: {}", Excerpt(text.trim()))
    }

    /// The indexes of the lines before `at` that are not comments.
    fn above(&self, at: usize) -> impl Iterator<Item = usize> {
        (0..at).filter(|above| !cells::starts_with_hash(&self.lines[*above].text))
    }

    /// Whether a line is a bad row rather than a title or header, given a row that follows it.
    fn is_bad_row(&self, at: usize, row: &[String], columns: &[usize]) -> bool {
        let (cells, text) = (self.cells(at), &self.lines[at].text);
        if cells::starts_with_hash(text) {
            return !cells::is_remark(text)
                && cells::is_row_despite_hash(&cells, row.len(), columns);
        }
        let is_name = |column: &usize| {
            cells.get(*column).is_some_and(|it| it.starts_with(char::is_alphabetic) && it != "NULL")
        };
        has_numeral(&cells, columns) || (is_as_wide(&cells, row) && !columns.iter().all(is_name))
    }

    fn with_header(&self, at: usize) -> Result<Shape, Problem> {
        let (header, given) = (self.cells(at), &self.options.columns);
        let mut shape =
            self.shape(if given.is_empty() { &header } else { given }.clone(), at, at + 1);
        for above in self.above(at) {
            if self.is_row(above, &header) && self.cells(above).len() >= cells::width(&header) {
                let cause = format!(
                    "this looks like a row, but the header is on line {}; move that up",
                    shape.line
                );
                return Err(Problem::at(self.lines[above].number, cause));
            }
            shape.notes.push(self.passed_over(above, "a title"));
        }
        shape.notes.extend((!given.is_empty()).then(|| self.passed_over(at, REPLACED)));
        Ok(Shape { header, ..shape })
    }

    fn without_header(&self, at: usize) -> Result<Shape, Problem> {
        let (row, given, ids) =
            (self.cells(at), &self.options.columns, self.options.subject.id_names());
        let columns = self.id_columns(given).unwrap_or_default();
        let mut start = (0..at).find(|above| self.is_bad_row(*above, &row, &columns)).unwrap_or(at);
        let header = self.above(start).find(|above| is_as_wide(&self.cells(*above), &row));
        if let Some(header) = header {
            if given.is_empty() {
                let Line { number, text } = &self.lines[header];
                return Err(Problem::at(
                    *number,
                    format!(
                        "{} looks like a header, but does not name {}; name the columns in order, as in --columns {}",
                        Excerpt(text),
                        ids.join(" and "),
                        ids.join(",")
                    ),
                ));
            }
            start = header + 1;
        }
        let what = |above| if Some(above) == header { REPLACED } else { "a title" };
        let mut notes: Vec<_> =
            self.above(start).map(|above| self.passed_over(above, what(above))).collect();
        let commented =
            (0..start).rev().find_map(|above| Some((above, self.commented_header(above, &row)?)));
        let is_guessed = given.is_empty() && commented.is_none();
        let names = match commented {
            _ if !given.is_empty() => given.clone(),
            Some((above, names)) => {
                notes.push(self.passed_over(above, "the header"));
                names
            }
            None => {
                let names = self.default_names(at)?;
                notes.push(format!(
                    "there is no header, so the columns are taken as {}; --columns says otherwise",
                    names.join(", ")
                ));
                names
            }
        };
        let header = header.map(|header| self.cells(header)).unwrap_or_default();
        Ok(Shape { header, notes, is_guessed, ..self.shape(names, at, start) })
    }

    /// Reads column names from a comment. With blanks as the delimiter, the id columns must be
    /// adjacent, so that prose such as "id1 follows id2" is not taken for a header.
    fn commented_header(&self, at: usize, row: &[String]) -> Option<Vec<String>> {
        let names = self.split(self.lines[at].text.trim_start_matches([' ', '#']), &[]);
        let columns = self.id_columns(&names).filter(|_| names.len() == row.len())?;
        let is_prose = self.syntax.delimiter == Delimiter::Blanks
            && columns.windows(2).any(|ids| ids[0].abs_diff(ids[1]) > 1);
        (!is_prose).then_some(names)
    }

    fn default_names(&self, at: usize) -> Result<Vec<String>, Problem> {
        let (ids, row) = (self.options.subject.id_names(), self.cells(at));
        let mut rows = (at..self.lines.len()).filter(|at| self.is_row(*at, &[]));
        let has_third = row.len() > 2 && rows.any(|at| cells::width(&self.cells(at)) > 2);
        let names = [ids, if ids.len() == 2 && has_third { &["time"] } else { &[] }].concat();
        if cells::width(&row) > names.len() {
            return Err(Problem::at(
                self.lines[at].number,
                format!(
                    "there is no header to say what the {} columns are; name them in order, as in --columns {},NAME",
                    cells::width(&row),
                    ids.join(",")
                ),
            ));
        }
        Ok(names.into_iter().map(String::from).collect())
    }
}

fn is_as_wide(cells: &[String], row: &[String]) -> bool {
    (cells::width(row).max(2)..=row.len()).contains(&cells::width(cells))
}
