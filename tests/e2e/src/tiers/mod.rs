//! Clusters with a file: several databases, leaders and followers.

mod failure;
mod hot;
mod inverses;
mod joining;
mod overload;
mod routing;
mod takeover;
mod warming;

use crate::harness::Client;
use crate::harness::calls::*;

fn notes(ids: impl Iterator<Item = u64>, name: &str) -> Vec<ObjAddRequest> {
    ids.map(|id| obj_add(id, "note", named(name))).collect()
}

/// Reads the notes in one batch, and checks that each has this name.
async fn expect_notes(client: &Client, ids: impl Iterator<Item = u64>, name: &str) {
    for reply in client.batch(ids.map(|id| Call::ObjGet(obj_get(id)))).await.unwrap() {
        let Reply::ObjGet(found) = reply else { panic!("{reply:?}") };
        assert_eq!(found.object.unwrap().fields, named(name));
    }
}

async fn rename(client: &Client, ids: impl Iterator<Item = u64>, name: &str) {
    client.load(1000, ids.map(|id| obj_update(id, named(name)))).await;
}
