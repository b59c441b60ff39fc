//! Faults of the network.

use std::sync::Arc;
use std::time::Duration;

use rand::random_bool;

use super::{Faults, a_while, pause};
use crate::net::{Path, region_of};
use crate::plan::one_of;

/// With more, a ping may take so long that its server is marked down.
const HARMLESS_JITTER_MS: u64 = 50;

impl Faults<'_> {
    fn paths(&self) -> Vec<Arc<Path>> {
        let operator = &self.cluster.operator.host;
        let all = self.cluster.net.paths().into_iter();
        all.filter(|path| path.from != *operator && path.to != *operator).collect()
    }

    pub(super) fn some_path(&self) -> Arc<Path> {
        one_of(&self.paths())
    }

    fn paths_of_some_host(&self) -> Vec<Arc<Path>> {
        let (host, (inwards, outwards)) =
            (self.some_path().from.clone(), one_of(&[(true, true), (true, false), (false, true)]));
        let all = self.paths().into_iter();
        all.filter(|it| inwards && it.to == host || outwards && it.from == host).collect()
    }

    pub(super) async fn delay(&self) {
        let (paths, jitter_ms) = (self.paths_of_some_host(), one_of(&[10, 50, 300, 1200]));
        let fault = async {
            paths.iter().for_each(|path| path.disturb(|it| it.jitter_ms += jitter_ms));
            a_while().await;
            paths.iter().for_each(|path| path.disturb(|it| it.jitter_ms -= jitter_ms));
            // What is on its way is still late.
            tokio::time::sleep(Duration::from_millis(jitter_ms)).await;
        };
        let began =
            self.during(format!("up to {jitter_ms} ms late: {}", names(&paths)), fault).await;
        if jitter_ms > HARMLESS_JITTER_MS {
            self.excuse_paths(&paths, began);
        }
    }

    pub(super) async fn block(&self, paths: Vec<Arc<Path>>) {
        let fault = async {
            paths.iter().for_each(|path| path.disturb(|it| it.blocks += 1));
            a_while().await;
            paths.iter().for_each(|path| path.disturb(|it| it.blocks -= 1));
        };
        let began = self.during(format!("blocked: {}", names(&paths)), fault).await;
        self.excuse_paths(&paths, began);
    }

    pub(super) async fn isolate(&self) {
        self.block(self.paths_of_some_host()).await;
    }

    /// Between the regions, in one direction or both.
    pub(super) async fn partition(&self) {
        let (spared, mut paths) = (one_of(&["east", "west", "", ""]), self.paths());
        paths
            .retain(|it| region_of(&it.from) != region_of(&it.to) && region_of(&it.from) != spared);
        self.block(paths).await;
    }

    /// Some of the connections between two hosts, so that one stream may outlive another.
    pub(super) async fn break_streams(&self, loses_replies: bool) {
        let mut paths = self.paths();
        paths.retain(|path| !path.from.contains("db") && !path.to.contains("db"));
        let path = one_of(&paths);
        let fault = async {
            path.disturb(|it| it.blocks += 1);
            pause(if loses_replies { 400 } else { 0 }).await;
            self.cluster
                .net
                .sever(|from, to| from == path.from && to == path.to && random_bool(0.7));
            path.disturb(|it| it.blocks -= 1);
        };
        let paths = std::slice::from_ref(&path);
        let began = self.during(format!("losing what is sent: {}", names(paths)), fault).await;
        self.excuse_paths(paths, began);
    }

    /// Only trouble between followers, or between them and applications, makes one seem down.
    fn excuse_paths(&self, paths: &[Arc<Path>], began: Duration) {
        let is_in_tier = |host: &str| host.contains("follower") || host.contains("app");
        let within = |it: &&Arc<Path>| {
            is_in_tier(&it.from) && is_in_tier(&it.to) && region_of(&it.from) == region_of(&it.to)
        };
        paths.iter().filter(within).for_each(|path| self.excuse_failure(&path.from, began));
    }
}

fn names(paths: &[Arc<Path>]) -> String {
    let shown: Vec<_> =
        paths.iter().take(3).map(|it| format!("{} to {}", it.from, it.to)).collect();
    let rest = paths.len() - shown.len();
    shown.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}
