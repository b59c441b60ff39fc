//! The tables in which a shard has rows.

use tao_model::Catalog;

use super::rows::Cell::{Blob, Int, Ranked, Unsigned};
use super::rows::Sharded;

pub struct Tables {
    /// `tao_objects`, and then the table of each type that has one.
    pub objects: Vec<Sharded>,
    pub assocs: Sharded,
    pub counts: Sharded,
    pub log: Sharded,
    pub receipts: Sharded,
    /// Small tables whose changes are not in the log.
    pub unlogged: [Sharded; 5],
}

impl Tables {
    pub fn of(catalog: &Catalog) -> Self {
        let values =
            [("otype", Unsigned), ("version", Unsigned), ("created_ms", Int), ("fields", Blob)];
        let mut objects = vec![Sharded::new("tao_objects", &[("id", Unsigned)], &values)];
        for otype in catalog.schema.object_types() {
            let Some(name) = &otype.table else { continue };
            let mut typed = Sharded::new(name, &[("id", Unsigned)], &[]);
            typed.columns.extend(
                otype.fields.columns().map(|(field, kind)| (format!("`{field}`"), kind.into())),
            );
            objects.push(typed);
        }
        let (list, far) = ([("id1", Unsigned), ("atype", Unsigned)], ("far", Unsigned));
        let receipt = [("saved_ms", Int), ("fingerprint", Blob), ("response", Blob)];
        Self {
            objects,
            assocs: Sharded::new(
                "tao_assocs",
                &[list[0], list[1], ("id2", Ranked)],
                &[("time", Int), ("fields", Blob)],
            ),
            counts: Sharded::new("tao_counts", &list, &[("count", Unsigned)]),
            log: Sharded::new(
                "tao_log",
                &[("position", Unsigned)],
                &[("commit_id", Unsigned), ("logged_ms", Int), ("record", Blob)],
            ),
            receipts: Sharded::new(
                "tao_receipts",
                &[("anchor", Unsigned), ("request_id", Blob)],
                &receipt,
            ),
            unlogged: [
                Sharded::new("tao_locks", &[("attempt", Blob)], &[("locks", Blob)]),
                Sharded::new("tao_decisions", &[("attempt", Blob)], &[("decision", Blob)]),
                Sharded::new(
                    "tao_gaps",
                    &[("after_position", Unsigned)],
                    &[("until_position", Unsigned)],
                ),
                Sharded::new("tao_routes", &[far], &[("sent", Unsigned), ("received", Unsigned)]),
                Sharded::new(
                    "tao_intents",
                    &[far, ("sequence", Unsigned)],
                    &[("saved_ms", Int), ("steps", Blob)],
                ),
            ],
        }
    }

    /// The tables that hold the graph itself.
    pub fn graph(&self) -> impl Iterator<Item = &Sharded> {
        self.objects.iter().chain([&self.assocs, &self.counts])
    }

    pub fn all(&self) -> impl Iterator<Item = &Sharded> {
        self.graph().chain([&self.log, &self.receipts]).chain(&self.unlogged)
    }
}
