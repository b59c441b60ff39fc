//! A leader or follower dies or hangs under reads and writes.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_client::{Client, Error, NewAssoc};

use crate::cluster::Cluster;
use crate::load::{RATE, Sample, any_user, during, ensure_none_failed, offer, percentile_ms, read};

const BEFORE_SECONDS: u64 = 4;
const AFTER_SECONDS: u64 = 8;
const WRITE_EVERY: u64 = 20;
const WINDOW_SECONDS: f64 = 0.1;

pub enum Victim {
    Leader,
    Follower,
}

pub async fn run(cluster: &Cluster, victim: Victim, signal: &str) -> anyhow::Result<String> {
    let client = cluster.warm_client().await?;
    let (acknowledged, unseen) = (RefCell::new(Vec::new()), Cell::new(0));
    let call = async |number: u64| {
        let user = any_user();
        if !number.is_multiple_of(WRITE_EVERY) {
            return read(&client, number, user).await;
        }
        let (session, post) = (client.session(), rand::random());
        let is_new = session.assoc_add(NewAssoc::new(user, "likes", post)).await?.created;
        acknowledged.borrow_mut().push((user, post));
        let is_seen = is_new && session.assoc_count(post, "liked_by").await? == 1;
        unseen.update(|count| count + u32::from(!is_seen));
        Ok(())
    };
    let strike = async {
        tokio::time::sleep(Duration::from_secs(BEFORE_SECONDS)).await;
        let servers =
            if let Victim::Leader = victim { &cluster.leaders } else { &cluster.followers };
        tao_lab::signal(servers[0].pid(), signal)
    };
    let (samples, struck) = tokio::join!(offer(RATE, BEFORE_SECONDS + AFTER_SECONDS, call), strike);
    struck?;

    ensure_none_failed(&samples)?;
    ensure!(unseen.get() == 0, "{} writes were doubled, or unseen by their session", unseen.get());
    let acknowledged = acknowledged.into_inner();
    let lost = count_lost(&client.critical(), &acknowledged).await?;
    ensure!(lost == 0, "{lost} acknowledged writes are lost");
    let (before, last) =
        (0.0..BEFORE_SECONDS as f64, (BEFORE_SECONDS + AFTER_SECONDS - 3) as f64..f64::MAX);
    Ok(format!(
        "None of {} calls failed and none of {} writes was lost. The slowest call took {:.0} ms. \
         Normal again {}: p99 {:.0} ms before, {:.0} ms at the end",
        samples.len(),
        acknowledged.len(),
        percentile_ms(&samples, 100),
        recovery(&samples).map_or("**never**".into(), |time| format!("after {time:.1} s")),
        percentile_ms(during(&samples, before), 99),
        percentile_ms(during(&samples, last), 99),
    ))
}

async fn count_lost(client: &Client, likes: &[(u64, u64)]) -> Result<usize, Error> {
    let is_lost = async |&(user, post): &(u64, u64)| {
        let forth = client.assoc_get(user, "likes", &[post], ..).await?;
        Ok(forth.is_empty() || client.assoc_get(post, "liked_by", &[user], ..).await?.is_empty())
    };
    let checks = stream::iter(likes).map(is_lost).buffer_unordered(100);
    checks.try_fold(0, async |lost, is_lost| Ok(lost + usize::from(is_lost))).await
}

/// The time from the blow until a whole second in which no window has a p99 over 1.5 times the
/// worst before.
fn recovery(samples: &[Sample]) -> Option<f64> {
    let windows = samples.chunks((RATE as f64 * WINDOW_SECONDS) as usize);
    let p99s: Vec<_> = windows.map(|window| percentile_ms(window, 99)).collect();
    let (before, after) = p99s.split_at((BEFORE_SECONDS as f64 / WINDOW_SECONDS) as usize);
    // The first second pays for opening connections, and the last calls run into the blow.
    let normal = 1.5 * before[10..before.len() - 10].iter().copied().fold(0.0, f64::max);
    let calm = after.windows(10).position(|second| second.iter().all(|p99| *p99 <= normal))?;
    Some(calm as f64 * WINDOW_SECONDS)
}
