//! The user's options for reading a file.

use tao_model::{Atype, Otype};

use crate::Delimiter;
use crate::time::Times;

/// What to take from the file. Without a type, each row must name its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Subject {
    Objects(Option<Otype>),
    Assocs(Option<Atype>),
    /// Both objects and associations. The file must be JSON Lines.
    #[default]
    Graph,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub subject: Subject,
    /// The names of the columns, in place of a header. Empty if not given.
    pub columns: Vec<String>,
    pub delimiter: Option<Delimiter>,
    /// Quotation marks are text like any other.
    pub no_quotes: bool,
    /// Added to each object's id, or to each id1.
    pub id_offset: u64,
    pub id2_offset: u64,
    pub times: Times,
}

impl Subject {
    /// The columns that every row needs.
    pub(crate) fn id_names(self) -> &'static [&'static str] {
        if let Self::Objects(_) = self { &["id"] } else { &["id1", "id2"] }
    }
}
