//! New cluster files, which move shards between followers or between leaders, or add a tier.

use std::time::Duration;

use futures_util::future::join_all;
use rand::{random_bool, random_range};
use tao_check::Excuse;
use tokio::time::{Instant, sleep, timeout};

use super::{Faults, a_while};
use crate::plan::REGIONS;
use crate::store::Event;

/// P2 holds through a handover if all followers hear of it within a second. This leaves room for
/// the time that it takes to ask them.
const MAX_SPREAD: Duration = Duration::from_millis(700);
const HANDOVER: Duration = Duration::from_secs(4);
/// Longer than any fault that could keep a leader from reading a new file.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(20);
/// In the name of a follower that no caller is tied to, and that can therefore leave again.
const ADDED: &str = "added";

impl Faults<'_> {
    pub(super) async fn change_layout(&self) -> anyhow::Result<()> {
        let (cluster, region) = (self.cluster, random_range(0..2));
        let mut plan = cluster.plan.borrow().clone();
        let (site, mut newcomer, mut leaver) = (&mut plan.sites[region], None, None);
        // One that is not running is about to be started again.
        let is_running = |host: &String| cluster.running().contains(host);
        if site.leaders[1..].last().is_some_and(is_running) && random_bool(0.3) {
            leaver = site.leaders.pop();
            site.has_changed_leaders = true;
        } else if site.second_tier.is_none() && random_bool(0.2) {
            newcomer = Some(format!("{}-follower-new", REGIONS[region]));
            site.second_tier.clone_from(&newcomer);
        } else if site.followers[1..].last().is_some_and(|it| it.contains(ADDED) && is_running(it))
        {
            leaver = site.followers.pop();
        } else if site.followers.len() > 1 && random_bool(0.5) {
            site.gutter.extend(site.followers.pop());
        } else if random_bool(0.4) {
            let version = cluster.catalog.borrow().layout.version;
            newcomer = Some(format!("{}-follower-{ADDED}-{version}", REGIONS[region]));
            site.followers.extend(newcomer.clone());
        } else if let Some(host) = site.gutter.pop() {
            site.followers.push(host);
        } else {
            newcomer = Some(format!("{}-leader-{}", REGIONS[region], site.leaders.len()));
            site.leaders.extend(newcomer.clone());
            site.has_changed_leaders = true;
        }
        let mut followers = [&site.followers[..], &site.gutter].concat();
        followers.retain(|host| Some(host) != newcomer.as_ref());
        followers.extend(leaver.clone().filter(|host| host.contains(ADDED)));
        let note = format!("a new cluster file: {site:?}");

        let copies = &cluster.fleet.databases[0];
        let Some(primary) =
            copies.iter().find(|it| it.check_writable().is_ok() && it.state().is_up())
        else {
            return Ok(());
        };
        let catalog = plan.revise(&primary.state().tables.catalog)?;
        let applied = self.recorder.now();
        self.recorder.note(note);
        self.recorder.excuse_unserved(&catalog);
        primary.commit(Event::Catalog(Box::new(catalog.clone())));
        let version = catalog.layout.version;
        cluster.plan.replace(plan);
        cluster.catalog.replace(catalog);
        let leaving = leaver.and_then(|host| cluster.retire(&host).zip(Some(host)));

        let switches = join_all(followers.iter().map(|host| self.switch_time(host, version)));
        let launch = async {
            // A forced promotion must not take the file back, and a new server must find itself in it.
            for copy in copies {
                copy.until(|state| state.tables.catalog.layout.version == version).await;
            }
            match &newcomer {
                Some(host) => self.launch_newcomer(host).await,
                None => Ok(()),
            }
        };
        let (switches, launched) = tokio::join!(switches, launch);
        let spread =
            switches.iter().max().zip(switches.iter().min()).map(|(last, first)| *last - *first);
        if spread > Some(MAX_SPREAD) {
            let failure = Excuse::Failure(REGIONS[region].into());
            self.recorder.excuse(applied..self.recorder.now() + HANDOVER, failure);
        }
        if let Some((server, host)) = leaving {
            if host.contains(ADDED) {
                sleep(HANDOVER).await;
            }
            a_while().await;
            self.recorder.note(format!("{host}, which was removed, is stopped"));
            drop(server);
        }
        launched
    }

    /// A follower exits if its leader has not read the new file yet, and is then started again.
    async fn launch_newcomer(&self, host: &str) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            a_while().await;
            let launched = self.cluster.launch(host).await;
            if launched.is_ok() || started.elapsed() > LAUNCH_TIMEOUT {
                return launched;
            }
        }
    }

    async fn switch_time(&self, host: &str, version: u64) -> Instant {
        loop {
            let stats = timeout(MAX_SPREAD, self.cluster.stats(host)).await;
            if matches!(stats, Ok(Ok(stats)) if stats.layout_version >= version) {
                return Instant::now();
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}
