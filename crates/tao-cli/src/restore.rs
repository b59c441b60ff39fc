//! `tao cluster restore`: begins an epoch in every database, after a backup has been loaded.

use anyhow::anyhow;
use tao_admin::Restore;
use tao_leader::Clock;
use tao_model::Layout;
use tao_store::{DatabaseUrl, ReplicationStore, SqlStore};

const DONE: &str = "has begun a new epoch";

pub async fn run(url: &DatabaseUrl, layout: &Layout) -> anyhow::Result<String> {
    let now_us = || Clock::default().unix_us();
    if !layout.has_file() {
        let begun = SqlStore::lazy(url).start_epoch(now_us()).await;
        begun.map_err(|error| anyhow!("cannot use {url}: {}", error.cause()))?;
        return Ok(format!("the database {DONE}; start the leaders\n"));
    }
    let mut checked = Vec::new();
    for plan in &layout.databases {
        let restore = Restore::prepare(url, plan).await;
        let refused = |cause| anyhow!("database {}: {cause}; nothing was changed", plan.name);
        checked.push((&plan.name, restore.map_err(|error| refused(error.cause()))?));
    }
    let mut report = String::new();
    for (name, restore) in checked {
        let begun = restore.begin_epoch(now_us()).await;
        begun.map_err(|error| anyhow!("database {name}: {}; run this again", error.cause()))?;
        report += &format!("database {name} {DONE}\n");
        report.extend(restore.notes.iter().map(|note| format!("note: {note}\n")));
    }
    Ok(report + "start the leaders\n")
}
