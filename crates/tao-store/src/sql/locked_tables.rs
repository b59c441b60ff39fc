//! Remembers the tables that someone else has locked, by `LOCK TABLES` or slow DDL.
//!
//! MySQL waits at least a second for a table, and a whole batch would wait with the one statement
//! that needs it. So after one time-out, such statements fail at once until the table is free.

use parking_lot::Mutex;
use std::collections::BTreeSet;

/// A table that is locked for reading still lets other readers in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub struct LockedTables(Mutex<BTreeSet<(Access, String)>>);

impl LockedTables {
    pub fn contains(&self, table: &str, access: Access) -> bool {
        self.0.lock().iter().any(|(locked, name)| *locked == access && name == table)
    }

    /// Returns false if the table was marked already.
    pub fn insert(&self, table: &str, access: Access) -> bool {
        self.0.lock().insert((access, table.to_owned()))
    }

    pub fn remove(&self, table: String, access: Access) {
        self.0.lock().remove(&(access, table));
    }
}
