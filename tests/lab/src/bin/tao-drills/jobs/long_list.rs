//! Jobs on one long list: making it as a new inverse, reading it from its oldest end, and purging it.

use std::cell::Cell;
use std::time::Duration;

use anyhow::ensure;
use tao_client::{DeleteObject, NewAssoc, SchemaChange};
use tao_model::{Address, Id, Sharding, owner};
use tokio::time::{Instant, sleep};

use super::Site;
use crate::load::{Sample, ensure_none_failed, offer, percentile_ms};

const SCHEMA: &str = "[assocs.viewed]\n[assocs.follows]\n";

/// The ids of the long list and of a list of ten. Their followers have the ids below.
const IDOL: u64 = 1 << 40;
const NOBODY: u64 = IDOL + 1;
const WRITES_PER_SECOND: u64 = 200;
const WINDOW_SECONDS: u64 = 5;
const LONGEST_JOB: Duration = Duration::from_mins(30);

pub async fn inverse(followers: u64) -> anyhow::Result<()> {
    let site = start(SCHEMA, followers).await?;
    println!(
        "| An inverse is added to {followers} associations | {} |",
        add_inverse(&site, followers).await?
    );
    println!(
        "| The first oldest-first page of that list, against a list of 10 | {} |",
        oldest_page(&site).await?
    );
    Ok(())
}

pub async fn purge(followers: u64) -> anyhow::Result<()> {
    let mut site = start(&format!("{SCHEMA}inverse = 'followed_by'"), followers).await?;
    let result = purge_and_kill(&mut site, followers).await?;
    println!(
        "| An id with {followers} followers is purged, and the job's leader is killed | {result} |"
    );
    Ok(())
}

async fn start(schema: &str, followers: u64) -> anyhow::Result<Site> {
    let (site, follow) =
        (Site::start(schema).await?, |(id1, id2)| NewAssoc::new(id1, "follows", id2));
    site.load(
        (0..followers).map(|id| (id, IDOL)).chain((0..10).map(|id| (id, NOBODY))).map(follow),
    )
    .await?;
    Ok(site)
}

/// Writes for one window, to lists and ids that no job deletes.
async fn write(site: &Site, atype: &str) -> Vec<Sample> {
    let edge = || {
        NewAssoc::new(
            rand::random_range(0..1_000_000),
            atype,
            2 * IDOL + rand::random_range(0..1000),
        )
    };
    offer(WRITES_PER_SECOND, WINDOW_SECONDS, async |_| {
        site.client.assoc_add(edge()).await.map(drop)
    })
    .await
}

async fn add_inverse(site: &Site, followers: u64) -> anyhow::Result<String> {
    let (started, is_done, retries) =
        (Instant::now(), Cell::new(false), site.client.retry_for(Duration::ZERO));
    let change = async {
        site.client
            .apply_schema(SchemaChange::new(format!("{SCHEMA}inverse = 'followed_by'")))
            .await?;
        while !site.client.jobs(None).await?.listed.is_empty() {
            ensure!(started.elapsed() < LONGEST_JOB, "the backfill does not end");
            sleep(Duration::from_secs(2)).await;
        }
        is_done.set(true);
        Ok(started.elapsed())
    };
    // These calls are never retried, so that a single refusal would show.
    let edge = || {
        NewAssoc::new(
            rand::random_range(0..1_000_000),
            "follows",
            2 * IDOL + rand::random_range(0..1000),
        )
    };
    let writes = async {
        let mut samples = Vec::new();
        while !is_done.get() {
            samples.extend(
                offer(WRITES_PER_SECOND, WINDOW_SECONDS, async |_| {
                    retries.assoc_add(edge()).await.map(drop)
                })
                .await,
            );
        }
        Ok(samples)
    };
    let (time, samples) = tokio::try_join!(change, writes)?;
    ensure_none_failed(&samples)?;
    ensure!(
        site.client.critical().assoc_count(IDOL, "followed_by").await? == followers,
        "inverses are missing"
    );
    site.audit().await?;
    let (p99, slowest) = (percentile_ms(&samples, 99), percentile_ms(&samples, 100));
    Ok(format!(
        "It took {} s. None of {} writes to the type failed; their p99 was {p99:.0} ms, and the \
         slowest took {slowest:.0} ms. The audit is clean",
        time.as_secs(),
        samples.len()
    ))
}

/// Compares the servers' CPU time, first for misses, which fill no cache, and then for hits.
async fn oldest_page(site: &Site) -> anyhow::Result<String> {
    const ROUNDS: u32 = 5;
    let mut parts = Vec::new();
    for (name, client, reads) in
        [("A miss", site.client.no_fill(), 600), ("a hit", site.client.clone(), 3000)]
    {
        let (client, mut times) = (client.oldest_first(), [Duration::ZERO; 2]);
        for _ in 0..ROUNDS {
            for (time, id) in times.iter_mut().zip([IDOL, NOBODY]) {
                let before = site.cpu_time()?;
                for _ in 0..reads {
                    ensure!(
                        client.assoc_range(id, "followed_by", 0, 10).await?.assocs.len() == 10,
                        "a page is short"
                    );
                }
                *time += site.cpu_time()? - before;
            }
        }
        let [long, short] = times.map(|time| (time / (ROUNDS * reads)).as_secs_f64() * 1e6);
        parts.push(format!(
            "{name} takes {long:.0} µs against {short:.0} µs, or {:.2}x",
            long / short
        ));
    }
    Ok(parts.join("; "))
}

async fn purge_and_kill(site: &mut Site, followers: u64) -> anyhow::Result<String> {
    let addresses =
        site.leaders.iter().map(|it| it.address.to_string().parse().map_err(anyhow::Error::msg));
    let addresses: Vec<Address> = addresses.collect::<Result<_, _>>()?;
    let victim =
        usize::from(owner(&addresses, Sharding::default().shard(Id(IDOL))) == Some(&addresses[1]));
    let (mut quiet, mut busy, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..3 {
        quiet.extend(write(site, "viewed").await);
    }
    let started = Instant::now();
    site.client.write(DeleteObject::new(IDOL).purge()).await?;
    while let Some(job) = site.client.jobs(Some(IDOL)).await?.listed.pop() {
        ensure!(started.elapsed() < LONGEST_JOB, "the purge does not end");
        if job.done > followers / 2 && site.leaders.len() == 2 {
            drop(site.leaders.remove(victim));
        }
        busy.extend(write(site, "viewed").await);
        memory.push(
            site.leaders[victim.min(site.leaders.len() - 1)].resident_bytes()? / f64::from(1 << 20),
        );
    }
    let time = started.elapsed();
    for _ in 0..3 {
        quiet.extend(write(site, "viewed").await);
    }

    ensure_none_failed(quiet.iter().chain(&busy))?;
    ensure!(site.leaders.len() == 1, "the purge ended before its leader was killed");
    ensure!(
        site.client.critical().assoc_count(IDOL, "followed_by").await? == 0,
        "followers are left"
    );
    site.leaders.push(
        site.workshop.leader(addresses[victim].as_str().parse()?, site.database.address).await?,
    );
    // The audit also finds any follow whose inverse alone was deleted.
    site.audit().await?;
    let [quiet, busy] = [quiet, busy].map(|samples| percentile_ms(&samples, 99));
    memory.sort_by(f64::total_cmp);
    Ok(format!(
        "It took {} s. Nothing is left, and the audit is clean. The job's leader held {:.0} to \
         {:.0} MiB. The p99 of other writes was {busy:.1} ms, against {quiet:.1} ms before and \
         after, or {:.2}x",
        time.as_secs(),
        memory[0],
        memory[memory.len() - 1],
        busy / quiet
    ))
}
