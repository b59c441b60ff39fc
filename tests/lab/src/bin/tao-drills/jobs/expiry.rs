//! Measures what expiry costs as the data grows, how late it is, and what an idle cluster pays for it.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use tao_client::NewAssoc;
use tokio::time::sleep;

use super::Site;

const SCHEMA: &str = "[assocs.viewed]\n[assocs.saw]\ninverse = 'seen_by'\n";
const HOUR_MS: i64 = 3_600_000;
const ENTRIES: u64 = 20_000;
const LIST_LEN: u64 = 10;
/// One falls due each millisecond.
const DUE: u64 = 8000;
/// Time to write the entries before the first is due.
const LEAD_MS: i64 = 6000;
const IDLE: Duration = Duration::from_secs(15);

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as i64)
}

fn entry(n: u64) -> NewAssoc {
    NewAssoc::new(n / LIST_LEN, "saw", n)
}

pub async fn run() -> anyhow::Result<()> {
    let plain = Site::start(SCHEMA).await?;
    plain.load((0..10 * ENTRIES).map(entry)).await?;
    let bare = idle_ms(&plain).await?;
    drop(plain);

    let site = Site::start(&format!("{SCHEMA}expires_after = '1h'")).await?;
    let (mut costs, mut loaded) = (Vec::new(), 0);
    for entries in [ENTRIES, 10 * ENTRIES] {
        site.load((loaded..entries).map(entry)).await?;
        loaded = entries;
        let (cost_us, late_ms) = expire(&site).await?;
        println!(
            "| 1,000 entries a second expire among {entries} | Each costs {cost_us:.0} µs of CPU \
             time. The latest was deleted {late_ms} ms after it was due |"
        );
        costs.push(cost_us);
    }
    let idle = idle_ms(&site).await?;
    println!("| Ten times the data | Expiry costs {:.2}x |", costs[1] / costs[0]);
    println!(
        "| Nothing is due | The servers use {idle:.1} ms of CPU time a second, against {bare:.1} \
         ms without any timer, or {:.2}x |",
        idle / bare
    );
    Ok(())
}

async fn idle_ms(site: &Site) -> anyhow::Result<f64> {
    // Leaders poll less often once a database is idle, and MySQL has to finish its own cleaning.
    sleep(IDLE).await;
    let before = site.cpu_time()?;
    sleep(IDLE).await;
    Ok((site.cpu_time()? - before).div_duration_f64(IDLE) * 1e3)
}

/// Returns the CPU time for each entry, and the longest delay among every 50th.
async fn expire(site: &Site) -> anyhow::Result<(f64, i64)> {
    let (start_ms, id1) = (now_ms() + LEAD_MS, |n| n % (ENTRIES / LIST_LEN));
    let id2 = |n| (1 << 40) + n;
    site.load(
        (0..DUE).map(|n| NewAssoc::new(id1(n), "saw", id2(n)).time(start_ms - HOUR_MS + n as i64)),
    )
    .await?;
    ensure!(now_ms() < start_ms, "the entries were not written in time");
    let until = async |ms: i64| sleep(Duration::from_millis((ms - now_ms()).max(0) as u64)).await;
    until(start_ms).await;
    let before = site.cpu_time()?;
    let watch = async |n: u64| {
        let due_ms = start_ms + n as i64;
        until(due_ms).await;
        while !site.client.assoc_get(id2(n), "seen_by", &[id1(n)], ..).await?.is_empty() {
            ensure!(now_ms() < due_ms + 60_000, "an entry never expires");
            sleep(Duration::from_millis(50)).await;
        }
        Ok(now_ms() - due_ms)
    };
    let delays = futures_util::future::try_join_all((49..DUE).step_by(50).map(watch)).await?;
    let cost = (site.cpu_time()? - before) / DUE as u32;
    Ok((cost.as_secs_f64() * 1e6, delays.into_iter().max().unwrap_or(0)))
}
