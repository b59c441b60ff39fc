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

    /// Stores a schema that has evolved from `old`'s as the next version, with its tables. False if
    /// another has been stored since `old`.
    async fn save_schema(&self, old: &Catalog, schema: &Schema) -> Result<bool>;

    /// Adds the tables and columns that `new` needs beyond `old`'s, before `new` is stored.
    async fn prepare_tables(&self, old: &Schema, new: &Schema) -> Result<()>;

    /// Ends the writes to these types that were checked under a schema before `schema_version`:
    /// those under way commit first, and later ones find [`crate::Rows::schema_barriers`].
    async fn raise_schema_barrier(&self, atypes: &[Atype], schema_version: u64) -> Result<()>;

    /// Another database of the cluster, reached with this one's user. It connects when first used.
    fn sibling(&self, url: &str) -> Result<Arc<dyn Store>>;

    /// Checks that a sibling belongs to the cluster, and gives it the tables that the schema needs.
    async fn join(&self, catalog: &Catalog) -> Result<()>;
}
