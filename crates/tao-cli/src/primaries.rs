//! `tao cluster status` and `tao cluster promote`. They ask the SQL servers, and need no leader.

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use tao_admin::Copies;
use tao_leader::Clock;
use tao_model::layout::DatabasePlan;
use tao_model::{Excerpt, Layout};
use tao_server::process::uninterrupted;
use tao_store::{DatabaseUrl, ReplicationStatus, Term};

pub async fn status(user: &DatabaseUrl, layout: &Layout) -> String {
    if !layout.has_file() {
        return "The cluster has no file, and so no replicas.\n".into();
    }
    let lines = async |plan: &DatabasePlan| {
        // Read the clock first, so that a slow copy does not inflate the other copies' lag.
        let (now_ms, copies) = (Clock::default().unix_ms(), Copies::find(user, plan).await);
        let newest = copies.statuses().filter_map(|(_, found)| Some(found.ok()?.term)).max();
        let line = |(region, found): (&str, Result<ReplicationStatus, &tao_store::StoreError>)| {
            let state = match found {
                Ok(_) if copies.has_lost_history(region) => {
                    "not used: it has writes that its primary lost in a restore".into()
                }
                Ok(status) => describe(status, newest.unwrap_or_default(), now_ms),
                Err(error) => format!("unreachable: {}", error.cause()),
            };
            format!("{:<12} {region:<12} {state}\n", plan.name)
        };
        copies.statuses().map(line).collect::<String>()
    };
    let lines = join_all(layout.databases.iter().map(lines)).await.concat();
    format!("{:<12} {:<12} STATE\n{lines}", "DATABASE", "REGION")
}

fn describe(status: ReplicationStatus, newest: Term, now_ms: i64) -> String {
    let seconds = now_ms.saturating_sub(status.heartbeat_ms).max(0) as f64 / 1e3;
    match (status.is_primary_on_record, status.is_read_only) {
        _ if status.term.number == 0 => "not used by a leader yet".into(),
        _ if status.term < newest => "behind the last promotion, and not used".into(),
        (true, false) => "primary".into(),
        (true, true) => "primary, but read-only".into(),
        (false, true) => format!("replica, {seconds:.1} s behind"),
        (false, false) => format!("replica, {seconds:.1} s behind, but not read-only"),
    }
}

pub async fn promote(
    user: &DatabaseUrl,
    layout: &Layout,
    database: &str,
    region: &str,
    force: bool,
) -> anyhow::Result<String> {
    let replicated = || layout.databases.iter().filter(|plan| plan.is_replicated());
    let plan = replicated().find(|plan| plan.name == database).with_context(|| {
        let names: Vec<_> = replicated().map(|plan| plan.name.as_str()).collect();
        format!(
            "{} is not among the databases with replicas: [{}]",
            Excerpt(database),
            names.join(", ")
        )
    })?;
    let now_us = || Clock::default().unix_us();
    let promoted = uninterrupted(Copies::promote(user, plan, (region, force), now_us)).await;
    let notes = promoted.map_err(|error| {
        anyhow!("cannot move {database} to {}: {}", Excerpt(region), error.cause())
    })?;
    let notes: String = notes.iter().map(|note| format!("note: {note}\n")).collect();
    Ok(format!("the primary of {database} is in {region}\n{notes}"))
}
