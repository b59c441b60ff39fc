//! The cascades that the sync cannot work out, because they begin in or pass through a table or a
//! foreign key that it does not sync. The sync stops when the log has a change that may set one off.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;

use crate::definition::{Action, Definitions};

pub struct Guards(pub Vec<Guard>);

pub struct Guard {
    pub parent: String,
    pub child: String,
    pub constraint: String,
    on_delete: bool,
    on_update: bool,
    /// The positions of the parent's columns that the child refers to. `None` in another database.
    positions: Option<Vec<usize>>,
}

impl Guards {
    /// `synced` has the columns of each synced table. `is_followed` takes a child, its column, a parent and its column.
    pub fn find(
        definitions: &Definitions,
        synced: &BTreeMap<&str, BTreeSet<&str>>,
        is_followed: impl Fn(&str, &str, &str, &str) -> bool,
    ) -> Self {
        let (mut guards, mut children) = (Vec::new(), Vec::from_iter(synced.keys().copied()));
        let mut seen = BTreeSet::from_iter(children.clone());
        while let Some(child) = children.pop() {
            for (name, key) in definitions.get(child).into_iter().flat_map(|it| &it.foreign_keys) {
                let is_read = synced
                    .get(child)
                    .is_none_or(|columns| key.columns.iter().any(|it| columns.contains(&**it)));
                let on_delete = key.on_delete == Action::Cascade
                    || (key.on_delete == Action::SetNull && is_read);
                let on_update = key.on_update != Action::None && is_read;
                let is_link = matches!((&key.columns[..], &key.parent_columns[..]), ([column], [id]) if is_followed(child, column, &key.parent, id));
                if (on_delete || on_update) && !is_link {
                    let positions = definitions.get(&key.parent).and_then(|parent| {
                        key.parent_columns
                            .iter()
                            .map(|it| parent.column(it).map(|it| it.position))
                            .collect()
                    });
                    guards.push(Guard {
                        parent: key.parent.clone(),
                        child: child.into(),
                        constraint: name.clone(),
                        on_delete,
                        on_update,
                        positions,
                    });
                    children.extend(seen.insert(&key.parent).then_some(&*key.parent));
                }
            }
        }
        Self(guards)
    }

    pub fn watch(&self, table: &str) -> bool {
        self.0.iter().any(|it| it.parent == table)
    }

    /// `has_changed` says whether an update has changed the column at a position. It is `None` for a delete.
    pub fn check(
        &self,
        table: &str,
        has_changed: Option<&dyn Fn(usize) -> bool>,
    ) -> anyhow::Result<()> {
        let fires = |guard: &&Guard| match has_changed {
            None => guard.on_delete,
            Some(has_changed) => {
                guard.on_update
                    && guard
                        .positions
                        .as_ref()
                        .is_none_or(|all| all.iter().any(|it| has_changed(*it)))
            }
        };
        if let Some(Guard { child, constraint, .. }) =
            self.0.iter().filter(|it| it.parent == table).find(fires)
        {
            bail!(
                "table {table}: a change may have cascaded into {child} by the foreign key \
                 {constraint}, which is not synced, and the log has no cascades"
            );
        }
        Ok(())
    }
}
