//! The rows of a CSV file, a TSV file or an edge list.

use std::collections::{BTreeSet, HashMap};

use tao_model::{Excerpt, Kind};

use crate::cells::{Cell, Delimiter, Syntax};
use crate::columns::{Role, field_named};
use crate::lines::{Line, Lines};
use crate::row::{Assembler, Draft, Type};
use crate::shape::Shape;
use crate::{Problem, Row, Subject, cells, comments, value};

pub struct Table<'a> {
    shape: Shape,
    is_of_objects: bool,
    type_column: Option<usize>,
    /// For each type name, the meaning of the columns in rows of that type.
    columns: HashMap<&'a str, Vec<Column>>,
}

enum Column {
    Part(Role),
    Field(String, Kind),
    /// Named `-`.
    Skipped,
    /// A value in this column is an error, with this message.
    Unusable(String),
}

impl<'a> Table<'a> {
    pub fn new(shape: Shape, assembler: &mut Assembler<'a>) -> Result<Self, Problem> {
        let subject = assembler.options.subject;
        let is_of_objects = matches!(subject, Subject::Objects(_));
        let type_column =
            shape.names.iter().position(|name| Role::of(name, is_of_objects) == Role::Type);
        let mut table = Self { shape, is_of_objects, type_column, columns: HashMap::new() };
        // If all rows have one type, check the columns now, so that a problem is reported once.
        if type_column.is_none() {
            let row_type = assembler
                .type_of(is_of_objects, None)
                .map_err(|cause| Problem::at(table.shape.line, cause))?;
            row_type.map_or(Ok(()), |row_type| table.learn(row_type))?;
        }
        Ok(table)
    }

    fn problem(&self, line: u64, index: usize, cause: impl ToString) -> Problem {
        let name =
            self.shape.names.get(index).map(|name| name.trim()).filter(|name| !name.is_empty());
        let name =
            name.map(|name| format!(" ({})", name.escape_debug().take(64).collect::<String>()));
        Problem::at(line, cause).in_column(format!("{}{}", index + 1, name.unwrap_or_default()))
    }

    fn learn(&mut self, row_type: Type<'a>) -> Result<(), Problem> {
        let (type_name, rules) = row_type.name_and_rules();
        let (mut columns, mut seen) = (Vec::new(), BTreeSet::new());
        for (index, name) in self.shape.names.iter().enumerate() {
            let problem = |cause: String| self.problem(self.shape.line, index, cause);
            let column = match (name.trim(), row_type.role_of(name)) {
                ("-", _) => Column::Skipped,
                ("", _) => {
                    let names = Vec::from_iter(
                        self.shape
                            .names
                            .iter()
                            .map(|it| if it.trim().is_empty() { "-" } else { it }),
                    );
                    Column::Unusable(format!(
                        "the column has no name; name it, or skip it with --columns {}",
                        names.join(",").escape_debug().take(200).collect::<String>()
                    ))
                }
                (_, Role::Time) if self.shape.is_guessed && rules.declared().next().is_some() => {
                    return Err(problem(format!(
                        "with no header, this may be the time or a field of {type_name}; give \
                         --columns"
                    )));
                }
                (_, Role::Field) => match field_named(type_name, rules, name) {
                    Ok((name, kind)) => Column::Field(name, kind),
                    Err(cause) if self.type_column.is_some() => Column::Unusable(cause),
                    Err(cause) => {
                        return Err(problem(format!(
                            "{cause}; to skip a column, call it - in --columns"
                        )));
                    }
                },
                (_, role) => Column::Part(role),
            };
            let identity = match &column {
                Column::Part(role) => Some((*role, String::new())),
                Column::Field(name, _) => Some((Role::Field, name.clone())),
                Column::Skipped | Column::Unusable(_) => None,
            };
            if identity.is_some_and(|identity| !seen.insert(identity)) {
                return Err(problem("an earlier column has the same name".into()));
            }
            columns.push(column);
        }
        self.columns.insert(type_name, columns);
        Ok(())
    }

    /// Parses one line. Returns `None` if it holds no row, or a row of a skipped type.
    pub fn row(
        &mut self,
        line: Line,
        lines: &mut Lines<'_>,
        assembler: &mut Assembler<'a>,
    ) -> Result<Option<Row>, Problem> {
        let number = line.number;
        if self.is_comment(&line) {
            assembler.comments += 1;
            return Ok(None);
        }
        let (may_lack_quotes, mut swallowed) = (assembler.options.format.is_none(), None);
        let more = || {
            lines.next().inspect(|next| {
                swallowed = swallowed.or(next
                    .as_ref()
                    .filter(|it| may_lack_quotes && self.is_plain_row(it))
                    .map(|it| it.number))
            })
        };
        let cells = self.syntax_for(&line).split(line, more)?;
        if let Some(row) = swallowed {
            return Err(Problem::at(
                number,
                format!(
                    "a quote opens here and takes in line {row}, which looks like a row; give \
                     --format tsv if quotes are text, or else --format csv"
                ),
            ));
        }
        if cells::width(&cells) == 0 || self.is_header(&cells) {
            return Ok(None);
        }
        let (found, wanted) = (cells::width(&cells), cells::width(&self.shape.names));
        if found > self.shape.names.len() {
            let extra = Excerpt(&cells[found - 1]);
            return Err(self.problem(
                number,
                found - 1,
                format!(
                    "{extra} is beyond the last column; put quotes around a cell that holds the delimiter, or name every column with --columns"
                ),
            ));
        }
        if cells.len() > self.shape.max_cells {
            let cause = "the row has more cells than the others; put quotes around a cell that \
                         holds the delimiter";
            return Err(self.problem(number, self.shape.max_cells, cause));
        }
        if cells.len() < wanted {
            let cause = format!("the row ends early, with {} of {wanted} cells", cells.len());
            return Err(self.problem(number, cells.len(), cause));
        }
        let named =
            self.type_column.map(|index| cells[index].trim()).filter(|name| !name.is_empty());
        let row_type = assembler.type_of(self.is_of_objects, named);
        let row_type =
            row_type.map_err(|cause| self.problem(number, self.type_column.unwrap_or(0), cause))?;
        let Some(row_type) = row_type else { return Ok(None) };
        let type_name = row_type.name_and_rules().0;
        if !self.columns.contains_key(type_name) {
            self.learn(row_type).inspect_err(|_| lines.give_up())?;
        }
        let mut draft = Draft::default();
        for (index, (column, cell)) in self.columns[type_name].iter().zip(&cells).enumerate() {
            let taken = match column {
                Column::Part(role) => assembler.set(&mut draft, *role, cell),
                Column::Field(name, kind) if assembler.is_set(*kind, cell) => assembler
                    .value(name, *kind, cell)
                    .map(|value| _ = draft.fields.insert(name.clone(), value)),
                Column::Unusable(cause) if !cell.trim().is_empty() => Err(cause.clone()),
                _ => Ok(()),
            };
            taken.map_err(|cause| self.problem(number, index, cause))?;
        }
        draft.finish(number, row_type).map(Some).map_err(|cause| Problem::at(number, cause))
    }

    fn is_comment(&self, line: &Line) -> bool {
        let Shape { names, id_columns, .. } = &self.shape;
        let is_row = || {
            let cells = self.syntax_for(line).split(line.clone(), || Ok(None));
            cells.map_or(true, |cells| {
                comments::is_row_despite_mark(&cells, cells::width(names), id_columns)
            })
        };
        let starts_with_id = id_columns.contains(&0)
            || names.first().is_some_and(|name| Role::of(name, self.is_of_objects) == Role::Time);
        comments::is_marked(&line.text)
            && ((starts_with_id && comments::is_remark(&line.text)) || !is_row())
    }

    /// Whether a line is a row of a file with tabs, many of which treat quotation marks as text.
    fn is_plain_row(&self, line: &Line) -> bool {
        let (Shape { syntax, names, id_columns, .. }, cells) =
            (&self.shape, Vec::from_iter(line.text.split('\t')));
        syntax.delimiter == Delimiter::TAB
            && cells.len() == names.len()
            && id_columns.iter().all(|column| value::id(cells[*column]).is_ok())
    }

    /// An edge list may have tabs on one line and spaces on the next.
    fn syntax_for(&self, line: &Line) -> Syntax {
        let Shape { syntax, names, max_cells, .. } = &self.shape;
        let is_edge_list =
            || !self.is_of_objects && names.iter().all(|name| Role::of(name, false) != Role::Field);
        let fits = || (names.len()..=*max_cells).contains(&line.text.split('\t').count());
        let has_spaces = syntax.delimiter == Delimiter::TAB
            && !syntax.has_escapes
            && !fits()
            && is_edge_list()
            && !line.text.contains("\t\t");
        if has_spaces {
            Syntax { delimiter: Delimiter::Blanks, ..syntax.clone() }
        } else {
            syntax.clone()
        }
    }

    /// Whether the cells repeat the header, as they do in concatenated files.
    fn is_header(&self, cells: &[Cell]) -> bool {
        let header = &self.shape.header;
        let is_alike = |(cell, name): (&Cell, &Cell)| cell.trim().eq_ignore_ascii_case(name.trim());
        cells::width(cells) == cells::width(header) && cells.iter().zip(header).all(is_alike)
    }
}
