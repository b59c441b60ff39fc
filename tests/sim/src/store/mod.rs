//! Simulated SQL servers, with asynchronous replication between them.

mod client;
mod server;
mod tables;
mod transaction;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tao_model::Catalog;
use tao_store::{Result, Store, StoreError};
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::client::Client;
pub use self::server::{Ailments, Chronicle, Server, Succession};
pub use self::tables::Event;
use self::tables::Tables;
use crate::net::{Net, Process};

pub struct Fleet {
    /// By database: the first primary, and then its replica if it has one.
    pub databases: Vec<Vec<Arc<Server>>>,
    pub chronicle: Arc<Chronicle>,
    /// The most calls that one leader has had under way on one server.
    pub peak_load: AtomicUsize,
    net: Arc<Net>,
    /// By replica.
    replication: Mutex<BTreeMap<String, JoinSet<()>>>,
}

/// A store by itself, as the conformance suite needs it.
pub fn lone_store(catalog: &Catalog) -> Result<Arc<dyn Store>> {
    let net = Net::new(Duration::ZERO);
    Fleet::new(&net, catalog, &[vec!["lone-db".into()]]).store(&net.process("lone-user"), "lone-db")
}

impl Fleet {
    pub fn new(net: &Arc<Net>, catalog: &Catalog, hosts: &[Vec<String>]) -> Arc<Self> {
        let (records, forks, peak_load, replication) = Default::default();
        let chronicle = Arc::new(Chronicle { started: Instant::now(), records, forks });
        let copies = |(database, hosts): (usize, &Vec<String>)| {
            let server = |(id, host): (u64, &String)| {
                Arc::new(Server::new(host, id, Tables::new(catalog, database), &chronicle))
            };
            (1..).zip(hosts).map(server).collect()
        };
        let databases = hosts.iter().enumerate().map(copies).collect();
        let fleet = Self { databases, chronicle, peak_load, net: Arc::clone(net), replication };
        for copies in &fleet.databases {
            copies[1..].iter().for_each(|replica| fleet.follow(replica, &copies[0]));
        }
        Arc::new(fleet)
    }

    pub fn store(self: &Arc<Self>, process: &Arc<Process>, host: &str) -> Result<Arc<dyn Store>> {
        let server = self.databases.iter().flatten().find(|server| server.host == host);
        let server = server.ok_or_else(|| StoreError::Refused(format!("there is no {host}")))?;
        Ok(Arc::new(Client::new(self, process, server)))
    }

    /// Makes a server a replica. The source must have all that it has.
    pub fn follow(&self, replica: &Arc<Server>, source: &Arc<Server>) {
        replica.change(|state| state.is_read_only = true);
        let (path, mut task) = (self.net.path(&source.host, &replica.host), JoinSet::new());
        let (host, replica, source) =
            (replica.host.clone(), Arc::clone(replica), Arc::clone(source));
        task.spawn(async move {
            loop {
                let applied = replica.state().binlog.len();
                source.until(|state| state.is_up() && state.binlog.len() > applied).await;
                let events = source.state().binlog[applied..].to_vec();
                path.cross().await;
                for event in events {
                    replica
                        .until(|state| state.is_up() && state.ailments.stops_replicating == 0)
                        .await;
                    replica.change(|state| state.apply(event));
                }
            }
        });
        self.replication.lock().insert(host, task);
    }

    pub fn stop_following(&self, replica: &Server) {
        self.replication.lock().remove(&replica.host);
    }
}
