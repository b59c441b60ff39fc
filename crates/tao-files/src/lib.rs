//! Graphs in files: reads CSV, TSV, edge lists and JSON Lines as people save them, and writes JSON.
//!
//! A line becomes a row, is passed over with a note, or is a [`Problem`]. Only blank lines and
//! repeats of the header go unmentioned.
//!
//! Internal: the API may change in any release.

mod cells;
mod columns;
mod json_in;
pub mod json_out;
mod lines;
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
pub use options::{Options, Subject};
pub use problem::Problem;
pub use reader::Reader;
pub use row::{Key, Row};
