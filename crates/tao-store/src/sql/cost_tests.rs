//! Uses the server's counters to check that calls never scan or sort a long list, or reconnect, and
//! counts their round trips.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tao_model::*;

use super::connection::{Connection, Pooled};
use super::pool::Pools;
use super::script::Script;
use super::session::TransactionSql;
use super::{SqlStore, assocs, log, read, skim, trim};
use crate::{
    CatalogStore, Effects, GraphStore, Needs, Receipt, Skimmed, SqlLimits, StoreError, TRIM_SHARDS,
    Tally,
};

const LIST: ListKey = ListKey { id1: Id(1), atype: Atype(0) };
const LEN: u64 = 20_000;

/// Long runs of equal times, in which only id2 can tell where a cursor lies.
fn entry(number: u64) -> Assoc {
    Assoc { id2: Id(number), time: number as i64 / 10_000, fields: Fields::default() }
}

fn effects(numbers: std::ops::Range<u64>, is_added: bool) -> Effects {
    let change = |number| {
        let (key, new) =
            (AssocKey { list: LIST, id2: Id(number) }, is_added.then(|| entry(number)));
        let mark = Mark { shard: Shard(1), position: Position(number) };
        (mark, Change::Assoc(AssocChange { key, old_time: None, new, count: LEN, commit: None }))
    };
    Effects { log: numbers.map(change).collect(), ..Effects::default() }
}

/// Rows read and sorted on MySQL; tens of instructions on SQLite.
async fn work_so_far(connection: &mut Connection, sqlite_steps: &AtomicU64) -> u64 {
    if connection.dialect() == super::connection::Dialect::Sqlite {
        return sqlite_steps.load(Ordering::Relaxed);
    }
    let sql = "SHOW SESSION STATUS WHERE Variable_name IN ('Handler_read_key', 'Handler_read_next', \
               'Handler_read_prev', 'Handler_read_rnd_next', 'Handler_icp_attempts', 'Sort_rows')";
    let counter = |row: &super::row::Row| Ok(row.text(1)?.unwrap().parse::<u64>().unwrap());
    connection.select(sql, &[], counter).await.unwrap().into_iter().sum()
}

async fn check(url: &str) {
    let store = SqlStore::open(&url.parse().unwrap(), Some("[assocs.a]")).await.unwrap();
    let catalog = store.catalog(None).await.unwrap().unwrap();
    let steps = Arc::new(AtomicU64::new(0));
    let pooled = match &store.pools {
        Pools::MySql(_) => store.pools.writer().await.unwrap(),
        Pools::Sqlite { writer, .. } => {
            let (mut pooled, steps) = (writer.acquire().await.unwrap(), Arc::clone(&steps));
            let count = move || steps.fetch_add(1, Ordering::Relaxed) < u64::MAX;
            pooled.lock_handle().await.unwrap().set_progress_handler(10, count);
            Pooled::Sqlite(pooled)
        }
    };
    let connection =
        &mut Connection::begin(pooled, TransactionSql::starting_with("BEGIN")).await.unwrap();
    let save = async |connection: &mut Connection, effects| {
        let mut script = Script::new(connection);
        assocs::save(&mut script, &catalog, &effects);
        script.write(connection).await.unwrap();
    };
    save(connection, effects(0..LEN, true)).await;

    let range = |window| Query::Range { list: LIST, window };
    let ten = Window::first(10);
    let cases = [
        (Query::Head { list: LIST, len: 10 }, 19_999),
        (range(Window { after: Some(entry(12_000).cursor()), ..ten }), 11_999),
        (range(Window { after: Some(entry(500).cursor()), skip: 5, ..ten }), 494),
        (range(Window { span: TimeSpan { low: 0, high: 0 }, ..ten }), 9999),
        (Query::assocs(LIST, 7000..7010, TimeSpan::ALL), 7009),
    ];
    for (query, newest) in cases {
        let before = work_so_far(connection, &steps).await;
        let answer = read::answer(connection, &catalog, std::slice::from_ref(&query))
            .await
            .unwrap()
            .remove(0)
            .answer;
        let work = work_so_far(connection, &steps).await - before;
        let (Answer::Head { assocs, .. } | Answer::Page { assocs, .. }) = answer else {
            panic!("{answer:?}")
        };
        assert!(assocs.into_iter().eq((newest - 9..=newest).rev().map(entry)));
        assert!((10..1000).contains(&work), "{work} for {query:?}");

        for batch in
            [vec![query.clone()], vec![query.clone(), Query::Count(LIST), Query::Object(Id(1))]]
        {
            let before = work_so_far(connection, &steps).await;
            let skimmed = skim::answer(connection, &catalog, &batch).await.unwrap();
            assert!(skimmed.iter().all(|it| matches!(it, Skimmed::Answered(_))));
            let work = work_so_far(connection, &steps).await - before;
            assert!((10..1000).contains(&work), "{work} for {batch:?}");
        }
    }
    let tallies = assocs::tallies(connection, &catalog, &[LIST, LIST]).await.unwrap();
    assert_eq!(tallies, [Tally { count: LEN, length: LEN }], "a long list ends the call");
    let mut script = Script::new(connection);
    log::append(&mut script, &effects(0..LEN, true));
    script.write(connection).await.unwrap();
    let before = work_so_far(connection, &steps).await;
    assert_eq!(trim::shards(connection, 1, 1).await.unwrap(), [Shard(1)]);
    let shards = Vec::from_iter((0..TRIM_SHARDS as u16).map(Shard));
    assert_eq!(trim::some(connection, &shards, 1, 1).await.unwrap(), [Shard(1)]);
    let work = work_so_far(connection, &steps).await - before;
    assert!((1000..LEN / 2).contains(&work), "{work} to trim");

    for numbers in [5..6, 10..15] {
        let before = work_so_far(connection, &steps).await;
        save(connection, effects(numbers, false)).await;
        assert!((1..1000).contains(&(work_so_far(connection, &steps).await - before)));
    }
}

#[tokio::test]
async fn sqlite_seeks_and_never_sorts() {
    let dir = tempfile::tempdir().unwrap();
    check(&format!("sqlite://{}/tao.db", dir.path().display())).await;
}

fn mysql_url() -> String {
    let server = std::env::var("TAO_TEST_MYSQL_URL").expect("a SQL server: run `cargo xtask test`");
    format!("{server}/test_{}", uuid::Uuid::new_v4().simple())
}

#[tokio::test]
async fn mysql_seeks_and_never_sorts() {
    check(&mysql_url()).await;
}

/// Takes every connection of both pools, and returns their numbers.
async fn connections_of(store: &SqlStore) -> BTreeSet<u64> {
    let Pools::MySql(pools) = &store.pools else { unreachable!() };
    let (mut taken, mut numbers) = (Vec::new(), BTreeSet::new());
    for (is_writer, count) in [(false, pools.limits.readers), (true, pools.limits.writers)] {
        for _ in 0..count + SqlLimits::SPARE_CONNECTIONS {
            let mut lent =
                if is_writer { pools.writer().await } else { pools.reader().await }.unwrap();
            let number = sqlx::query_scalar::<_, u64>("SELECT CAST(CONNECTION_ID() AS UNSIGNED)");
            numbers.insert(number.fetch_one(&mut *lent.connection).await.unwrap());
            taken.push(lent);
        }
    }
    numbers
}

#[tokio::test]
async fn mysql_keeps_its_connections_while_a_shard_is_moving() {
    let store = SqlStore::open(&mysql_url().parse().unwrap(), Some("[assocs.a]")).await.unwrap();
    let (catalog, shard) = (store.catalog(None).await.unwrap().unwrap(), Shard(1));
    let mut departure = store.pools.transaction().await.unwrap();
    log::delete_shards(&mut departure, &[shard]).await.unwrap();
    departure.commit().await.unwrap();

    let before = connections_of(&store).await;
    let errors = [
        store.read(&catalog, &[Query::Count(LIST)]).await.err(),
        store.tail(&[Mark { shard, position: Position(0) }]).await.err(),
        store.begin(&[shard].into()).await.err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(StoreError::Moving(_)))));
    assert_eq!(connections_of(&store).await, before);
}

#[tokio::test]
async fn mysql_takes_one_round_trip_for_a_miss_and_three_for_a_write() {
    let url = mysql_url();
    let server = url.split(['@', '/']).nth(3).unwrap();
    let relay = xtask::RoundTrips::relay_to(server.parse().unwrap()).unwrap();
    let url = url.replace(server, &relay.address.to_string()).parse().unwrap();
    let store = SqlStore::open(&url, Some("[assocs.a]")).await.unwrap();
    let catalog = &store.catalog(None).await.unwrap().unwrap();
    // A slow moment adds a ping to one attempt, but a needless round trip would be in all of them.
    let (mut misses, mut writes) = (Vec::new(), Vec::new());
    for number in 1..=10 {
        let before = relay.count();
        let key = ReceiptKey { anchor: LIST.id1, request_id: uuid::Uuid::new_v4() };
        let needs = Needs {
            assocs: [AssocKey { list: LIST, id2: Id(number) }].into(),
            counts: [LIST].into(),
            receipts: [key].into(),
            routes: [Route { from: Shard(1), to: Shard(2) }].into(),
            locks: [Shard(1), Shard(2)].into(),
            ..Needs::default()
        };
        let shards = (&[Shard(1), Shard(2)].into(), std::time::Duration::from_secs(1));
        let (mut transaction, _) = store.try_begin(catalog, shards, &needs).await.unwrap();
        let receipts = [(key, Receipt { fingerprint: [0; 16], response: Vec::new() })].into();
        transaction
            .apply(catalog, &Effects { receipts, ..effects(number..number + 1, true) })
            .await
            .unwrap();
        transaction.commit().await.unwrap();
        writes.push(relay.count() - before);

        let (before, empty) = (relay.count(), ListKey { id1: Id(7), ..LIST });
        store.skim(catalog, &[Query::Head { list: LIST, len: 128 }]).await.unwrap();
        let batch =
            [Query::Object(Id(1)), Query::Count(LIST), Query::Head { list: empty, len: 128 }];
        store.skim(catalog, &batch).await.unwrap();
        misses.push(relay.count() - before);
    }
    assert_eq!((misses.iter().min(), writes.iter().min()), (Some(&2), Some(&3)));
}
