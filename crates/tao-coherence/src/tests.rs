//! Scripts that drive a read-through cache over a database of one object, in virtual time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tao_cache::View;
use tao_model::{
    Answer, Catalog, Cause, Change, ClusterId, Fields, Id, Layout, Mark, Object, Otype, Position,
    Query, Reading, Result, Schema, Shard, Sharding, Update, Version,
};
use tao_rpc::Deadline;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::Action::*;
use crate::{Fill, ReadThrough, Source};

const ID: Id = Id(0);
const FETCH_TIME: Duration = Duration::from_millis(100);

/// Every change writes the object, so the object's version is the shard's position.
#[derive(Default)]
struct Database {
    position: Mutex<u64>,
    is_down: Mutex<bool>,
    fetches: AtomicUsize,
}

fn object(version: u64) -> Object {
    Object {
        id: ID,
        otype: Otype(0),
        version: Version(version),
        created_ms: 0,
        fields: Fields::default(),
    }
}

fn mark(position: u64) -> Mark {
    Mark { shard: Shard(0), position: Position(position) }
}

fn update(after: u64, until: u64) -> Update {
    Update::complete(mark(after), (after + 1..=until).map(object).map(Change::written).collect())
}

impl Database {
    fn position(&self) -> Result<u64> {
        let is_up = !*self.is_down.lock();
        is_up.then(|| *self.position.lock()).ok_or_else(|| Cause::DatabaseDown.because("down"))
    }
}

#[async_trait::async_trait]
impl Source for Database {
    /// Reads the object at the start of the call, and answers after `FETCH_TIME`.
    async fn fetch(&self, _: &Query, _: Position, _: bool, deadline: Deadline) -> Result<Reading> {
        self.fetches.fetch_add(1, SeqCst);
        let position = self.position()?;
        let answer = Answer::Object((position > 0).then(|| object(position)));
        let reading = Reading { answer, position: Position(position) };
        deadline
            .bound(async {
                sleep(FETCH_TIME).await;
                Ok(reading)
            })
            .await
    }

    async fn pull(&self, after: Mark, _: Option<Position>) -> Result<Update> {
        let head = self.position()?;
        Ok(update(after.position.0.min(head), head))
    }

    async fn report_seen(&self, _: &[Mark]) {}
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// Starts a reader, and lets it run until it has to wait.
    Read,
    ReadWithoutFill,
    ReadInAHurry,
    /// Lets every fetch end.
    Wait,
    /// Commits a change without telling the cache.
    Commit,
    /// Gives the cache the last change, as its stream would.
    Stream,
    /// Gives the cache the last change, as the reply to a write would.
    Acknowledge,
    /// Asks the cache to reach the database's position, as a critical read would.
    CatchUp,
    Down,
    Up,
    /// Takes the database back to before its first change.
    Restore,
}

/// Returns what each reader saw, as a version or a reason, and the number of fetches.
async fn run(script: &[Action]) -> (String, usize) {
    let database = Arc::new(Database::default());
    let catalog = Catalog {
        cluster: ClusterId(Default::default()),
        sharding: Sharding::default(),
        version: 1,
        schema: Schema::default().evolve("[objects.user]").unwrap(),
        layout: Layout::default(),
        level: tao_model::FeatureLevel::NEWEST,
    };
    let cache = ReadThrough::start(database.clone(), catalog, &[], 16 << 20);
    let read = |fill, deadline| -> JoinHandle<String> {
        let cache = Arc::clone(&cache);
        tokio::spawn(async move {
            let version = |view: View<'_>, _| match view {
                View::Object { object, .. } => object.map_or(0, |it| it.version.0).to_string(),
                _ => "not an object".into(),
            };
            let seen = cache.read(&Query::Object(ID), fill, deadline, version).await;
            seen.unwrap_or_else(|error| <&str>::from(error.reason).into())
        })
    };
    let mut readers = Vec::new();
    for action in script {
        let head = *database.position.lock();
        match action {
            Read => readers.push(read(Fill::Everywhere, Deadline::NONE)),
            ReadWithoutFill => readers.push(read(Fill::Nowhere, Deadline::NONE)),
            ReadInAHurry => readers.push(read(Fill::Everywhere, Deadline::after(FETCH_TIME / 2))),
            Wait => sleep(FETCH_TIME * 5).await,
            Commit => *database.position.lock() += 1,
            Stream => cache.apply(&[update(head - 1, head)]),
            Acknowledge => cache.apply_acknowledged(&[update(head - 1, head)]),
            CatchUp => cache.catch_up(Shard(0)).await.unwrap(),
            Down | Up => *database.is_down.lock() = matches!(action, Down),
            Restore => *database.position.lock() = 0,
        }
        sleep(Duration::from_millis(1)).await;
    }
    let seen = futures_util::future::try_join_all(readers).await.unwrap();
    (seen.join(" "), database.fetches.load(SeqCst))
}

/// Each row holds a script, what each of its readers sees, and the number of fetches.
async fn check(table: &[(&[Action], &str, usize)]) {
    for &(script, seen, fetches) in table {
        assert_eq!(run(script).await, (seen.to_owned(), fetches), "{script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_misses_share_a_fetch_and_later_reads_hit() {
    check(&[
        (&[Commit, Read, Read, Read], "1 1 1", 1),
        (&[Commit, Read, Wait, Read], "1 1", 1),
        (&[Read, Wait, Read], "0 0", 1),
        (&[Commit, ReadWithoutFill, Wait, Read], "1 1", 2),
        // The first reader's deadline ends the shared fetch, and the second reader starts another.
        (&[Commit, ReadInAHurry, Read], "EXPIRED 1", 2),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn p2_a_read_shows_every_write_that_was_acknowledged_before_it() {
    check(&[
        (&[Commit, Read, Wait, Commit, Acknowledge, Read], "1 2", 1),
        // Another writer's change comes in between, so the reader pulls first.
        (&[Commit, Read, Wait, Commit, Commit, Acknowledge, Read], "1 3", 1),
        (&[Commit, Read, Wait, Commit, Commit, Acknowledge, Down, Read], "1 UNREACHABLE", 1),
        (&[Commit, Read, Wait, Commit, CatchUp, Read], "1 2", 1),
        // The second reader joins a fetch from before the write, so it must fetch again.
        (&[Commit, Stream, ReadWithoutFill, Commit, Acknowledge, ReadWithoutFill], "1 2", 2),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn p3_p5_a_fill_includes_the_changes_made_during_its_fetch() {
    check(&[
        (&[Commit, Stream, Read, Commit, Stream, Wait, Read], "1 2", 1),
        (&[Commit, Read, Wait, Commit, Read, Stream, Read], "1 1 2", 1),
        // A change that does not follow on from the cache's position is ignored.
        (&[Commit, Read, Wait, Commit, Commit, Stream, Read], "1 1", 1),
        (&[Commit, Stream, Restore, Read], "UNREACHABLE", 1),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn p7_an_error_is_not_cached_and_a_hit_needs_no_database() {
    check(&[
        (&[Commit, Down, Read, Up, Read], "UNREACHABLE 1", 2),
        (&[Commit, Read, Wait, Down, Read], "1 1", 1),
    ])
    .await;
}
