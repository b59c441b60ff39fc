//! A whole database, and the catalog through which the cluster's other databases are found.

use std::sync::Arc;

use async_trait::async_trait;
use tao_model::{Atype, Catalog, Schema};

use crate::{GraphStore, ReplicationStore, Result};

/// One database. The future of every method may be dropped at any point without harm.
pub trait Store: GraphStore + CatalogStore + ReplicationStore + 'static {}

impl<T: GraphStore + CatalogStore + ReplicationStore + 'static> Store for T {}

#[async_trait]
pub trait CatalogStore: Send + Sync {
    /// The catalog, unless it is still at `known_version`.
    async fn catalog(&self, known_version: Option<u64>) -> Result<Option<Catalog>>;

    /// Stores `schema`, which evolved from the schema in `old`, as the next version, and creates
    /// its tables. Returns false if another schema has been stored since `old`.
    async fn save_schema(&self, old: &Catalog, schema: &Schema) -> Result<bool>;

    /// Adds the tables and columns that `new` needs beyond `old`'s, before `new` is stored.
    async fn prepare_tables(&self, old: &Schema, new: &Schema) -> Result<()>;

    /// Stops writes to these types that were checked under a schema older than `schema_version`.
    /// Writes in progress commit first, and later writes see [`crate::Rows::schema_barriers`].
    async fn raise_schema_barrier(&self, atypes: &[Atype], schema_version: u64) -> Result<()>;

    /// The highest schema version that any barrier asks for, or 0.
    async fn highest_schema_barrier(&self) -> Result<u64>;

    /// Raises the database to the newest feature level, which shuts older leaders out of it. The
    /// cluster's level is that of the catalog's database, so that database must be the last.
    async fn finalize(&self) -> Result<()>;

    /// Another database of the cluster, reached with this one's user. It connects when first used.
    fn sibling(&self, url: &str) -> Result<Arc<dyn Store>>;

    /// Checks that a sibling belongs to the cluster, and gives it the tables that the schema needs.
    async fn verify_member(&self, catalog: &Catalog) -> Result<()>;
}
