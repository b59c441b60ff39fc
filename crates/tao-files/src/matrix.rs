//! MatrixMarket's coordinate format: a banner, comments, a line with the sizes, and then an edge list.

use crate::lines::Lines;
use crate::{Key, Problem, Row, comments};
use tao_model::{AssocKey, Id};

pub const BANNER: &str = "%%matrixmarket";

pub struct Matrix {
    /// Whether the entries have no values.
    pub is_pattern: bool,
    /// Whether each entry also stands for the one in the other direction.
    is_symmetric: bool,
    size_line: u64,
    entries: u64,
}

impl Matrix {
    /// Reads up to the first entry.
    pub fn read(lines: &mut Lines<'_>) -> Result<Self, Problem> {
        let banner = lines.next()?.map(|line| line.text.to_lowercase()).unwrap_or_default();
        let [BANNER, "matrix", "coordinate", values, symmetry @ ("general" | "symmetric")] =
            banner.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err(Problem::at(
                1,
                "only a general or symmetric MatrixMarket matrix in coordinate form is a graph",
            ));
        };
        while let Some(line) = lines.next()? {
            if !comments::is_marked(&line.text) && !line.text.trim().is_empty() {
                let sizes: Result<Vec<u64>, _> =
                    line.text.split_whitespace().map(str::parse).collect();
                let Ok(&[_, _, entries]) = sizes.as_deref() else {
                    return Err(Problem::at(
                        line.number,
                        "this must give the numbers of rows, columns and entries",
                    ));
                };
                return Ok(Self {
                    is_pattern: values == "pattern",
                    is_symmetric: symmetry == "symmetric",
                    size_line: line.number,
                    entries,
                });
            }
        }
        Err(Problem::at(1, "no line with the matrix's sizes follows"))
    }

    /// The row in the other direction, if the matrix implies one. The offsets are those of id1 and id2.
    pub fn mirror(&self, row: &Row, offsets: [u64; 2]) -> Option<Row> {
        let Key::Assoc(AssocKey { list, id2 }) = row.key else { return None };
        let (from, to) = (list.id1.0 - offsets[0], id2.0 - offsets[1]);
        let key = AssocKey::new(
            Id(to.checked_add(offsets[0])?),
            list.atype,
            Id(from.checked_add(offsets[1])?),
        );
        (self.is_symmetric && from != to).then(|| Row { key: Key::Assoc(key), ..row.clone() })
    }

    /// Fails if the file is cut short, or has been added to.
    pub fn check_length(&self, found: u64) -> Result<(), Problem> {
        let cause = || format!("this announces {} entries, but the file has {found}", self.entries);
        (found == self.entries).then_some(()).ok_or_else(|| Problem::at(self.size_line, cause()))
    }
}
