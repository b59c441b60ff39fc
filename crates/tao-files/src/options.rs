//! The user's options for reading a file.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use tao_model::{Atype, Otype};

use crate::Delimiter;
use crate::cells::Syntax;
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

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    /// Cells between commas or another delimiter, with quotes as in RFC 4180.
    Csv,
    /// Cells between tabs, where quotation marks are text.
    Tsv,
    Jsonl,
    /// The escaped text of `mysql -B` and `INTO OUTFILE`.
    Mysql,
    /// As [`Self::Mysql`], but the word `NULL` is text, as it is in the files of `INTO OUTFILE`.
    Outfile,
    /// MatrixMarket.
    Mtx,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` to tell it from the file's first lines.
    pub format: Option<Format>,
    /// `None` for UTF-8, or UTF-16 with a byte order mark.
    pub encoding: Option<&'static Encoding>,
    /// What to add to the values of fields that hold ids.
    pub field_offsets: BTreeMap<String, u64>,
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

impl Options {
    pub(crate) fn has_escapes(&self) -> bool {
        matches!(self.format, Some(Format::Mysql | Format::Outfile))
    }

    pub(crate) fn syntax(&self, delimiter: Delimiter) -> Syntax {
        let has_escapes = self.has_escapes();
        // MySQL puts quotes around cells only if asked to, which people do for files with commas.
        let is_plain =
            self.format == Some(Format::Tsv) || (has_escapes && delimiter == Delimiter::TAB);
        Syntax { delimiter, has_quotes: !self.no_quotes && !is_plain, has_escapes }
    }
}

impl Subject {
    /// The columns that every row needs.
    pub(crate) fn id_names(self) -> &'static [&'static str] {
        if let Self::Objects(_) = self { &["id"] } else { &["id1", "id2"] }
    }
}
