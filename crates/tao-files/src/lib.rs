//! Graphs in files: reads CSV, TSV, edge lists and JSON Lines as people save them, and writes JSON.
//!
//! Each line becomes a row, is skipped with a note, or is reported as a [`Problem`]. Only blank
//! lines and repeats of the header are skipped silently.
//!
//! Internal: the API may change in any release.

mod cells;
mod columns;
mod comments;
mod integer;
mod json_in;
pub mod json_out;
mod lines;
mod matrix;
mod options;
mod problem;
mod reader;
mod row;
mod shape;
mod table;
pub mod time;
pub mod value;

pub use cells::Delimiter;
pub use columns::field_named;
pub use encoding_rs::Encoding;
pub use options::{Format, Options, Subject};
pub use problem::Problem;
pub use reader::Reader;
pub use row::{Key, Row};
