//! P9: a small application whose rules hold only if commits are atomic and serializable.
//!
//! It transfers coins, signs users up under unique handles, races follows with blocks, caps groups,
//! and deletes users who are in no group. Apart from renames, nothing that it does can undo a breach
//! of a rule, so the state at the end shows every breach.

mod end_state;
mod verify;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use rand::{random_bool, random_range};
use tao_client::{
    AnyWrite, Client, Commit, Condition, DeleteAssoc, DeleteObject, NewAssoc, NewObject, Patch,
    Reason, WriteResult,
};
use tao_model::{Catalog, Shard};
use tokio::time::Instant;

use crate::workload::at_random_times;
use crate::{Caller, Recorder, pick};

pub const SCHEMA: &str = "
[objects.account]
fields = { coins = 'int', writes = 'int', name = { type = 'string', unique = true } }
[objects.user]
fields = { handle = { type = 'string', unique = true } }
[assocs.transfers]
[assocs.paid]
inverse = 'paid_by'
[assocs.fan_of]
inverse = 'fans'
[assocs.blocks]
inverse = 'blocked_by'
[assocs.members]
inverse = 'groups'
to = 'user'
";

const MAX_MEMBERS: u64 = 2;
const ACCOUNTS: usize = 16;
/// Accounts, users, groups and handles are picked from this many at a time, so that writes collide.
const ACTIVE: usize = 3;
const DRIFT: Duration = Duration::from_millis(600);

#[derive(Clone, Debug)]
enum Action {
    /// `guard` is a third account that must be unchanged.
    Transfer {
        from: u64,
        to: u64,
        coins: i64,
        stamp: u64,
        guard: Option<Balance>,
    },
    /// A single increment by one coin.
    Deposit(u64),
    Rename(u64, String),
    SetPaid(u64, u64, bool),
    SignUp(u64, String),
    Follow(u64, u64),
    Block(u64, u64),
    Join {
        group: u64,
        user: u64,
    },
    DeleteUser(u64),
}

/// An account as one write left it. `writes` counts the transfers and deposits so far.
#[derive(Clone, Copy, Debug, Default)]
struct Balance {
    account: u64,
    version: u64,
    writes: i64,
    coins: i64,
}

#[derive(Clone, Debug)]
enum Told {
    Applied(Vec<Balance>),
    Refused(Reason),
    Unknown,
}

#[derive(Clone, Debug)]
struct Call {
    action: Action,
    span: Range<Duration>,
    told: Told,
}

pub struct App<'a> {
    catalog: &'a Catalog,
    recorder: &'a Recorder,
    clients: Vec<&'a Client>,
    accounts: Vec<u64>,
    users: Vec<u64>,
    groups: Vec<u64>,
    started: Instant,
    stamps: Cell<u64>,
    balances: RefCell<BTreeMap<u64, Balance>>,
    calls: RefCell<Vec<Call>>,
}

impl<'a> App<'a> {
    /// Opens the accounts, which takes a cluster without faults. Its ids are spread over `shards`.
    pub async fn start(
        catalog: &'a Catalog,
        shards: &[Shard],
        recorder: &'a Recorder,
        callers: &'a [Caller],
    ) -> anyhow::Result<Self> {
        let ids = |count| {
            (0..count).map(|_| catalog.sharding.allocate(*pick(shards), rand::random()).0).collect()
        };
        let app = Self {
            catalog,
            recorder,
            clients: callers.iter().filter_map(Caller::client).collect(),
            accounts: ids(ACCOUNTS),
            users: ids(1000),
            groups: ids(1000),
            started: Instant::now(),
            stamps: Cell::new(0),
            balances: RefCell::default(),
            calls: RefCell::default(),
        };
        let client = app.clients[0].timeout(Duration::from_secs(30));
        try_join_all(
            app.accounts.iter().map(|id| client.obj_add(NewObject::new("account").id(*id))),
        )
        .await?;
        Ok(app)
    }

    /// Starts a write every `pause` on average, and returns once all have ended.
    pub async fn run(&self, duration: Duration, pause: Duration) {
        at_random_times(duration, pause, || self.call(self.action())).await;
    }

    /// How many writes were applied, and how many were made.
    pub fn tally(&self) -> (usize, usize) {
        let calls = self.calls.borrow();
        (calls.iter().filter(|call| matches!(call.told, Told::Applied(_))).count(), calls.len())
    }

    fn action(&self) -> Action {
        let first = self.started.elapsed().div_duration_f64(DRIFT) as usize;
        let (turn, active) = (random_range(..ACTIVE), || first + random_range(..ACTIVE));
        let three =
            |ids: &[u64]| [0, 1, 2].map(|step| ids[(first + (turn + step) % ACTIVE) % ids.len()]);
        let ([from, to, third], [user, other, _]) = (three(&self.accounts), three(&self.users));
        match random_range(0..24) {
            0..=6 => {
                self.stamps.update(|stamps| stamps + 1);
                let guard =
                    self.balances.borrow().get(&third).copied().filter(|_| random_bool(0.3));
                Action::Transfer {
                    from,
                    to,
                    coins: random_range(1..100),
                    stamp: self.stamps.get(),
                    guard,
                }
            }
            7 | 8 => Action::Deposit(from),
            9 | 10 => Action::Rename(from, format!("name {}", active())),
            11 | 12 => Action::SetPaid(from, to, random_bool(0.7)),
            13..=15 => Action::SignUp(user, format!("handle {}", active())),
            16 | 17 => Action::Follow(user, other),
            18 => Action::Block(other, user),
            19..=22 => Action::Join { group: self.groups[first / 2 % self.groups.len()], user },
            _ => Action::DeleteUser(user),
        }
    }

    async fn call(&self, action: Action) {
        // Some writes are given up at once, so that what they leave must be finished without them.
        let client = pick(&self.clients);
        let client =
            if random_bool(0.3) { client.retry_for(Duration::ZERO) } else { Client::clone(client) };
        let start = self.recorder.now();
        let told = match action.send(&client).await {
            Ok(results) => Told::Applied(action.balances(&results)),
            Err(error) if error.is_retryable() => Told::Unknown,
            Err(error) => Told::Refused(error.reason),
        };
        if let Told::Applied(balances) = &told {
            self.balances.borrow_mut().extend(balances.iter().map(|it| (it.account, *it)));
        }
        self.calls.borrow_mut().push(Call { action, span: start..self.recorder.now(), told });
    }
}

impl Action {
    async fn send(&self, client: &Client) -> tao_client::Result<Vec<WriteResult>> {
        let alone = async |write: AnyWrite| client.write(write).await.map(|done| vec![done.output]);
        let pay = |id, coins| Patch::new().increment("coins", coins).increment("writes", 1).of(id);
        let set_paid = |from, to, is_set| match is_set {
            true => AnyWrite::from(NewAssoc::new(from, "paid", to)),
            false => DeleteAssoc::new(from, "paid", to).into(),
        };
        let commit = match *self {
            Self::Deposit(id) => return alone(pay(id, 1).into()).await,
            Self::Rename(id, ref name) => {
                return alone(Patch::new().set("name", name.as_str()).of(id).into()).await;
            }
            Self::SetPaid(from, to, is_set) => return alone(set_paid(from, to, is_set)).await,
            Self::SignUp(id, ref handle) => {
                return alone(NewObject::new("user").id(id).set("handle", handle.as_str()).into())
                    .await;
            }
            Self::Transfer { from, to, coins, stamp, guard } => {
                let commit = Commit::new().write(pay(from, -coins)).write(pay(to, coins));
                let commit = commit.write(NewAssoc::new(to, "transfers", stamp)).write(set_paid(
                    from,
                    to,
                    coins % 3 == 0,
                ));
                guard.into_iter().fold(commit, |commit, it| {
                    commit.require(Condition::version(it.account, it.version))
                })
            }
            Self::Follow(fan, idol) => Commit::new()
                .require(Condition::no_assoc(idol, "blocks", fan))
                .write(NewAssoc::new(fan, "fan_of", idol)),
            Self::Block(idol, fan) => Commit::new()
                .write(NewAssoc::new(idol, "blocks", fan))
                .write(DeleteAssoc::new(fan, "fan_of", idol)),
            Self::Join { group, user } => Commit::new()
                .require(Condition::count(group, "members", ..MAX_MEMBERS))
                .write(NewAssoc::new(group, "members", user)),
            Self::DeleteUser(id) => Commit::new()
                .require(Condition::count(id, "groups", ..=0))
                .write(DeleteObject::new(id)),
        };
        client.commit(commit).await
    }

    /// The accounts that the action pays into, in the order of its writes, and the amounts.
    fn payments(&self) -> Vec<(u64, i64)> {
        match *self {
            Self::Transfer { from, to, coins, .. } => vec![(from, -coins), (to, coins)],
            Self::Deposit(id) => vec![(id, 1)],
            _ => Vec::new(),
        }
    }

    fn balances(&self, results: &[WriteResult]) -> Vec<Balance> {
        let balance = |((account, _), result): (_, &WriteResult)| match result {
            WriteResult::UpdatedObject { version, incremented, .. } => Balance {
                account,
                version: *version,
                writes: incremented["writes"],
                coins: incremented["coins"],
            },
            // The checker refuses this, since no stored version is so high.
            _ => Balance { account, version: u64::MAX, ..Balance::default() },
        };
        self.payments().into_iter().zip(results).map(balance).collect()
    }
}
