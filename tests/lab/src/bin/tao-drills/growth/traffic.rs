//! The `tao` workload through `tao-client`, on a fixed schedule.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tao_bench::{Dataset, Mix, Op, Workload, payload};
use tao_client::{Client, Error, NewAssoc, NewObject, Patch, Reason};
use tokio::time::{Instant, interval};

/// Two cores must carry this beside both databases and a rebalance.
const RATE: u64 = 1000;
const FAILURES_SHOWN: u64 = 20;
const LINK: &str = "bench_link";

pub struct Traffic<'a> {
    client: &'a Client,
    workload: RefCell<Workload>,
    tally: Cell<Tally>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: u64,
    pub failed: u64,
}

impl Tally {
    pub fn since(self, before: Self) -> String {
        format!("{} of {} calls failed", self.failed - before.failed, self.calls - before.calls)
    }
}

/// Makes `rate` calls a second.
pub async fn for_ever<F: Future<Output = ()>>(rate: u64, call: impl Fn(u64) -> F) -> ! {
    let (started, mut ticks) = (Instant::now(), interval(Duration::from_millis(2)));
    let (mut running, mut next) = (FuturesUnordered::new(), 0);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                let due = (started.elapsed().as_secs_f64() * rate as f64) as u64;
                running.extend((next..due).map(&call));
                next = due;
            }
            Some(()) = running.next() => {}
        }
    }
}

impl<'a> Traffic<'a> {
    pub fn new(client: &'a Client, dataset: Dataset) -> anyhow::Result<Self> {
        Ok(Self {
            client,
            workload: Workload::new(Mix::Tao, dataset.nodes, 1)?.into(),
            tally: Cell::default(),
        })
    }

    pub fn tally(&self) -> Tally {
        self.tally.get()
    }

    /// Counts a call that has ended.
    pub fn note(&self, call: impl Debug, error: Option<Error>) {
        let Tally { calls, failed } = self.tally.get();
        self.tally.set(Tally { calls: calls + 1, failed: failed + u64::from(error.is_some()) });
        if let Some(error) = error.filter(|_| failed < FAILURES_SHOWN) {
            eprintln!("{call:?} failed: {error}");
        }
    }

    pub async fn run(&self) -> ! {
        let call = async |_| {
            let Some(op) = self.workload.borrow_mut().next() else { return };
            // These follow from the graph's state, and are answers like any other.
            let is_answer = |error: &Error| {
                matches!(error.reason, Reason::NoObject | Reason::IdTaken | Reason::AssocExists)
            };
            self.note(op, self.call(op).await.err().filter(|error| !is_answer(error)));
        };
        for_ever(RATE, call).await
    }

    async fn call(&self, op: Op) -> Result<(), Error> {
        let client = self.client;
        match op {
            Op::ObjGet { id } => client.obj_get(id).await.map(drop),
            Op::Range { id1, limit } => client.assoc_range(id1, LINK, 0, limit).await.map(drop),
            Op::TimeRange { id1, low, limit } => {
                client.assoc_time_range(id1, LINK, low.., None, limit).await.map(drop)
            }
            Op::Get { id1, id2 } => client.assoc_get(id1, LINK, &[id2], ..).await.map(drop),
            Op::Count { id1 } => client.assoc_count(id1, LINK).await.map(drop),
            Op::ObjAdd { id, payload_bytes } => client
                .obj_add(
                    NewObject::new("bench_node").id(id).set("data", payload(id, payload_bytes)),
                )
                .await
                .map(drop),
            Op::ObjUpdate { id, payload_bytes } => client
                .obj_update(id, Patch::new().set("data", payload(id, payload_bytes)))
                .await
                .map(drop),
            Op::ObjDelete { id } => client.obj_delete(id).await.map(drop),
            Op::Add(edge) => client
                .assoc_add(
                    NewAssoc::new(edge.id1, LINK, edge.id2)
                        .time(edge.time)
                        .set("data", payload(edge.id2, edge.payload_bytes)),
                )
                .await
                .map(drop),
            Op::Delete { id1, id2 } => client.assoc_delete(id1, LINK, id2).await.map(drop),
            Op::ChangeType { id1, id2 } => {
                client.assoc_change_type(id1, LINK, id2, "bench_other").await.map(drop)
            }
        }
    }
}
