//! Reads what the application has left in the databases, once nothing is under way any more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use tao_admin::audit::Primaries;
use tao_model::{Answer, FieldMap, Id, Item, ListKey, Value};
use tao_rpc::Network;
use tao_store::Store;
use tokio::time::{Instant, sleep};

use super::{Action, App, verify};
use crate::settle::audit_is_clean;
use crate::workload::whole;

const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default, PartialEq)]
pub struct EndState {
    /// The version and fields of each object.
    pub objects: BTreeMap<u64, (u64, FieldMap)>,
    pub assocs: BTreeSet<(u64, String, u64)>,
}

impl App<'_> {
    /// Waits for the cluster to settle, and then holds the application's history and state to P9.
    /// After a forced promotion, only its lists and their inverses must agree.
    pub async fn check(
        &self,
        home: &Arc<dyn Store>,
        network: &Network,
        has_lost_writes: bool,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        let (mut items, started) = (self.items()?, Instant::now());
        let is_claim = |item: &Item| matches!(item, Item::List(list) if Some(list.atype) == self.catalog.schema.claim_type());
        items.retain(|item| {
            !has_lost_writes || !(is_claim(item) || matches!(item, Item::Object(_)))
        });
        let settled = async || {
            let primaries = Primaries::find(Arc::clone(home)).await?;
            let state = self.read(&primaries, &items).await?;
            audit_is_clean(&primaries, &items, network).await?;
            if !has_lost_writes {
                self.lookups_agree(&state).await?;
            }
            ensure!(state == self.read(&primaries, &items).await?, "writes are still arriving");
            Ok(state)
        };
        let state = loop {
            match settled().await {
                Ok(state) => break state,
                Err(error) if started.elapsed() > timeout => {
                    bail!("P9 is broken: {timeout:?} after the faults, {error:#}")
                }
                Err(_) => sleep(PAUSE).await,
            }
        };
        if has_lost_writes {
            return Ok(());
        }
        verify::verify(&self.calls.borrow(), &state).map_err(|why| anyhow!("P9 is broken: {why}"))
    }

    fn items(&self) -> anyhow::Result<Vec<Item>> {
        let (schema, mut items) = (&self.catalog.schema, BTreeSet::new());
        let mut add = |id: u64, atypes: &[&str]| {
            items.insert(Item::Object(Id(id)));
            for name in atypes {
                items.insert(Item::List(ListKey {
                    id1: Id(id),
                    atype: schema.assoc_type_named("", name)?.number,
                }));
            }
            anyhow::Ok(())
        };
        self.accounts.iter().try_for_each(|id| add(*id, &["transfers", "paid", "paid_by"]))?;
        let mut values = Vec::new();
        for call in self.calls.borrow().iter() {
            match call.action {
                Action::Follow(one, other) | Action::Block(one, other) => {
                    [one, other]
                        .into_iter()
                        .try_for_each(|id| add(id, &["fan_of", "fans", "blocks", "blocked_by"]))?;
                }
                Action::Join { group, user } => {
                    add(group, &["members"]).and_then(|()| add(user, &["groups"]))?
                }
                Action::SignUp(id, ref handle) => {
                    add(id, &[])?;
                    values.push(("user", "handle", handle.clone()));
                }
                Action::Rename(_, ref name) => values.push(("account", "name", name.clone())),
                _ => {}
            }
        }
        for (otype, field, text) in values {
            let value = schema.unique_value(
                schema.object_type_named(otype)?.number,
                field,
                Value::String(text),
            )?;
            items.insert(Item::List(value.claim.list));
        }
        Ok(items.into_iter().collect())
    }

    async fn read(&self, primaries: &Primaries, items: &[Item]) -> anyhow::Result<EndState> {
        let mut state = EndState::default();
        let readings = primaries.read(&Vec::from_iter(items.iter().copied().map(whole))).await?;
        for (item, reading) in items.iter().zip(readings) {
            match (item, reading.map_err(|cause| anyhow!(cause))?.answer) {
                (_, Answer::Object(Some(it))) => {
                    _ = state.objects.insert(it.id.0, (it.version.0, it.fields.decode()?))
                }
                (Item::List(list), Answer::Page { assocs, .. }) => {
                    let name = &self.catalog.schema.assoc_type(list.atype)?.name;
                    state
                        .assocs
                        .extend(assocs.iter().map(|it| (list.id1.0, name.clone(), it.id2.0)));
                }
                _ => {}
            }
        }
        Ok(state)
    }

    async fn lookups_agree(&self, state: &EndState) -> anyhow::Result<()> {
        for (id, (_, fields)) in &state.objects {
            for (otype, field) in [("user", "handle"), ("account", "name")] {
                let Some(Value::String(text)) = fields.get(field) else { continue };
                let found = crate::pick(&self.clients)
                    .obj_lookup(otype, field, text.as_str())
                    .await?
                    .map(|it| it.id);
                ensure!(found == Some(*id), "a lookup of {text:?} finds {found:?}, and not {id}");
            }
        }
        Ok(())
    }
}
