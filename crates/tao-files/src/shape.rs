//! Finds out from a table's first lines what its delimiter is, what its columns are, and where its
//! rows begin. Where the lines allow two readings, it asks for an option.

use tao_model::Excerpt;

use crate::cells::{self, Cell, Delimiter, Syntax};
use crate::comments::{self, has_numeral};
use crate::lines::Line;
use crate::{Format, Options, Problem, Subject, columns, value};

/// In order of preference. Semicolons precede commas, as such files may have decimal commas.
const DELIMITERS: [Delimiter; 5] =
    [Delimiter::TAB, Delimiter::of(";"), Delimiter::of(","), Delimiter::of("|"), Delimiter::Blanks];
const REPLACED: &str = "a header, which --columns replaces";
/// The name of a column of times has one of these in it.
const TIME_WORDS: [&str; 7] = ["time", "ts", "when", "date", "stamp", "created", "epoch"];

pub struct Shape {
    pub syntax: Syntax,
    pub names: Vec<String>,
    pub id_columns: Vec<usize>,
    /// The most cells in a row, counting empty trailing cells. More means that cells have shifted.
    pub max_cells: usize,
    /// The line that has the names, or else the first row.
    pub line: u64,
    /// The cells of the header, kept to recognize a repeat of it.
    pub header: Vec<Cell>,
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
    let delimiters = match (&options.delimiter, options.format) {
        (Some(given), _) => std::slice::from_ref(given),
        (None, Some(Format::Tsv)) => &DELIMITERS[..1],
        (None, _) => &DELIMITERS,
    };
    let readings = Vec::from_iter(delimiters.iter().map(|it| Reading {
        syntax: options.syntax(it.clone()),
        lines,
        options,
    }));
    if readings[0].id_columns(&options.columns).is_none() {
        return Err(Problem::at(1, format!("--columns must name {}", ids.join(" and "))));
    }
    let candidates = || (0..lines.len()).filter(|at| !comments::is_remark(&lines[*at].text));
    let first = |fits: &dyn Fn(&Reading<'_>, usize) -> bool| {
        candidates().find_map(|at| Some((readings.iter().find(|reading| fits(reading, at))?, at)))
    };
    // A title may contain the word "id" too, so prefer a header that a matching row follows.
    let header = first(&|reading, at| reading.is_header(at) && reading.is_followed_by_row(at))
        .or_else(|| {
            first(&|reading, at| reading.is_header(at) && !comments::is_marked(&lines[at].text))
        });
    if let Some((reading, at)) = header {
        return reading.with_header(at);
    }
    let row = first(&|reading, at| reading.is_row(at, &options.columns))
        .or_else(|| first(&|reading, at| reading.may_be_row(at)));
    let Some((reading, at)) = row else {
        let (Line { number, text, .. }, ids) =
            (&lines[candidates().next().unwrap_or(0)], ids.join(" and "));
        return Err(Problem::at(
            *number,
            format!(
                "{} is not a header that names {ids}, and no row with whole numbers for ids follows",
                Excerpt(text)
            ),
        ));
    };
    reading.without_header(at)
}

impl Reading<'_> {
    fn split(&self, text: &str, later: &[Line]) -> Vec<Cell> {
        // Close a quote that is still open after these lines. That is good enough for detection.
        let line = |text: &str| Line { text: text.to_owned(), ..Line::default() };
        let mut later = later.iter().cloned().chain([line("\"")]);
        self.syntax.split(line(text), || Ok(later.next())).unwrap_or_default()
    }

    fn cells(&self, at: usize) -> Vec<Cell> {
        self.split(&self.lines[at].text, &self.lines[at + 1..])
    }

    fn names(&self, cells: &[Cell]) -> Vec<String> {
        let mut names = Vec::from_iter(cells.iter().map(|cell| cell.to_string()));
        if matches!(self.options.subject, Subject::Assocs(_)) {
            columns::name_ends(&mut names);
        }
        names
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

    fn is_header(&self, at: usize) -> bool {
        let names = self.names(&self.cells(at));
        !names.is_empty() && self.id_columns(&names).is_some()
    }

    fn is_followed_by_row(&self, at: usize) -> bool {
        let next =
            (at + 1..self.lines.len()).find(|next| !comments::is_marked(&self.lines[*next].text));
        next.is_none_or(|next| self.is_row(next, &self.names(&self.cells(at))))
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

    /// `at` is the header, or else the first good row.
    fn shape(&self, names: Vec<String>, at: usize, preamble: usize) -> Result<Shape, Problem> {
        let (line, found) = (self.lines[at].number, cells::width(&self.cells(at)));
        if found > names.len() {
            return Err(Problem::at(
                line,
                format!(
                    "the file has {found} columns, and --columns names {}; the name - skips one",
                    names.len()
                ),
            ));
        }
        let rows = (preamble..self.lines.len()).filter(|row| self.is_row(*row, &names));
        Ok(Shape {
            syntax: self.syntax.clone(),
            id_columns: self.id_columns(&names).unwrap_or_default(),
            max_cells: rows.map(|row| self.cells(row).len()).min().unwrap_or(0).max(names.len()),
            line,
            header: Vec::new(),
            is_guessed: false,
            notes: Vec::new(),
            names,
            preamble,
        })
    }

    fn passed_over(&self, at: usize, what: &str) -> String {
        let Line { number, text, .. } = &self.lines[at];
        format!("line {number} is taken as {what}: {}", Excerpt(text.trim()))
    }

    /// The indexes of the lines before `at` that are not comments.
    fn above(&self, at: usize) -> impl Iterator<Item = usize> {
        (0..at).filter(|above| !comments::is_marked(&self.lines[*above].text))
    }

    /// Whether a line is a bad row rather than a title or header, given a row that follows it.
    fn is_bad_row(&self, at: usize, row: &[Cell], columns: &[usize]) -> bool {
        let (cells, text) = (self.cells(at), &self.lines[at].text);
        if comments::is_marked(text) {
            return !comments::is_remark(text)
                && comments::is_row_despite_mark(&cells, row.len(), columns);
        }
        let is_name = |column: &usize| {
            cells.get(*column).is_some_and(|it| {
                it.contains(char::is_alphabetic) && !["NULL", "\\N"].contains(&&**it)
            })
        };
        has_numeral(&cells, columns) || (is_as_wide(&cells, row) && !columns.iter().all(is_name))
    }

    fn with_header(&self, at: usize) -> Result<Shape, Problem> {
        let (header, given) = (self.cells(at), &self.options.columns);
        let own = self.names(&header);
        let mut shape =
            self.shape(if given.is_empty() { &own } else { given }.clone(), at, at + 1)?;
        for above in self.above(at) {
            if self.is_row(above, &own) && self.cells(above).len() >= cells::width(&header) {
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
        let start = (0..at).find(|above| self.is_bad_row(*above, &row, &columns)).unwrap_or(at);
        // R writes a header without a name for the column that numbers the rows.
        let is_header = |cells: &[Cell]| {
            is_as_wide(cells, &row)
                || (cells.len() + 1 == row.len() && cells.iter().all(|it| it.is_literal))
        };
        let header = self.above(start).find(|above| is_header(&self.cells(*above)));
        if let Some(header) = header.filter(|_| given.is_empty()) {
            return Err(self.ask_for_columns(
                header,
                &format!("looks like a header, but does not name {}", ids.join(" and ")),
            ));
        }
        let start = header.map_or(start, |header| header + 1);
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
        Ok(Shape { header, notes, is_guessed, ..self.shape(names, at, start)? })
    }

    fn ask_for_columns(&self, at: usize, why: &str) -> Problem {
        let (Line { number, text, .. }, ids) =
            (&self.lines[at], self.options.subject.id_names().join(","));
        Problem::at(
            *number,
            format!(
                "{} {why}; name the columns in order, as in --columns {ids},NAME",
                Excerpt(text)
            ),
        )
    }

    fn commented_cells(&self, at: usize) -> Vec<Cell> {
        self.split(comments::text_of(&self.lines[at].text).trim_start(), &[])
    }

    /// Reads column names from a comment. With blanks as the delimiter, the id columns must be
    /// adjacent, so that prose such as "id1 follows id2" is not taken for a header.
    fn commented_header(&self, at: usize, row: &[Cell]) -> Option<Vec<String>> {
        let names = Vec::from_iter(self.commented_cells(at).iter().map(|it| it.to_string()));
        let columns = self.id_columns(&names).filter(|_| names.len() == row.len())?;
        let is_prose = self.syntax.delimiter == Delimiter::Blanks
            && columns.windows(2).any(|ids| ids[0].abs_diff(ids[1]) > 1);
        (!is_prose).then_some(names)
    }

    /// Whether a comment says that the third column is no time. In KONECT's files it is a weight.
    fn denies_times(&self, at: usize) -> bool {
        let names = self.names(&self.commented_cells(at));
        let [from, to, third] = &names[..] else { return self.lines[at].text.starts_with('%') };
        let is_header = self.syntax.delimiter != Delimiter::Blanks
            || [from, to] == ["id1", "id2"]
            || ["weight", "sign", "rating"].contains(&&*third.to_lowercase());
        is_header && !TIME_WORDS.iter().any(|word| third.to_lowercase().contains(word))
    }

    fn default_names(&self, at: usize) -> Result<Vec<String>, Problem> {
        let (ids, row) = (self.options.subject.id_names(), self.cells(at));
        let mut rows = (at..self.lines.len()).filter(|at| self.is_row(*at, &[]));
        let has_third =
            ids.len() == 2 && row.len() > 2 && rows.any(|at| cells::width(&self.cells(at)) > 2);
        let names = [ids, if has_third { &["time"] } else { &[] }].concat();
        if cells::width(&row) > names.len() {
            return Err(self.ask_for_columns(
                at,
                &format!("has no header to say what the {} columns are", cells::width(&row)),
            ));
        }
        match (0..at).find(|above| has_third && self.denies_times(*above)) {
            Some(above) => {
                Err(self.ask_for_columns(above, "suggests that the third column is no time"))
            }
            None => Ok(names.into_iter().map(String::from).collect()),
        }
    }
}

fn is_as_wide(cells: &[Cell], row: &[Cell]) -> bool {
    (cells::width(row).max(2)..=row.len()).contains(&cells::width(cells))
}
