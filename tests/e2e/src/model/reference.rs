//! What the API promises for the harness's schema, as plainly as it can be written.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use crate::harness::calls::*;

type Key = (u64, String, u64);

#[derive(Default)]
pub struct Model {
    objects: BTreeMap<u64, Object>,
    assocs: BTreeMap<Key, (i64, FieldMap)>,
}

fn inverse((id1, atype, id2): &Key) -> Option<Key> {
    let pairs = [("friend", "friend"), ("likes", "liked_by"), ("liked_by", "likes")];
    pairs
        .into_iter()
        .find(|(name, _)| name == atype)
        .map(|(_, inverse)| (*id2, inverse.into(), *id1))
}

fn with_defaults(type_name: &str, mut fields: FieldMap) -> FieldMap {
    if ["user", "place", "rated"].contains(&type_name) {
        fields.entry("karma".into()).or_insert(tao_model::Value::Int(0).into());
    }
    fields
}

fn refuse(reason: &str) -> Reply {
    Reply::Error(Error { reason: reason.into(), ..Default::default() })
}

/// Blanks what the model does not predict, and returns the token.
pub fn normalise(reply: &mut Reply) -> Option<String> {
    match reply {
        Reply::Error(error) => *reply = refuse(&error.reason.clone()),
        Reply::ObjGet(ObjGetResponse { object: Some(object), .. }) => object.version = 0,
        Reply::ObjAdd(ObjAddResponse { version, token, .. })
        | Reply::ObjUpdate(ObjUpdateResponse { version, token, .. }) => {
            *version = 0;
            return Some(std::mem::take(token));
        }
        Reply::ObjDelete(ObjDeleteResponse { token, .. })
        | Reply::AssocAdd(AssocAddResponse { token, .. })
        | Reply::AssocDelete(AssocDeleteResponse { token, .. })
        | Reply::AssocChangeType(AssocChangeTypeResponse { token, .. }) => {
            return Some(std::mem::take(token));
        }
        _ => {}
    }
    None
}

impl Model {
    pub fn apply(&mut self, call: Call) -> Reply {
        match call {
            Call::ObjLookup(_) | Call::AssocUpdate(_) | Call::Commit(_) => {
                unreachable!("it is not generated")
            }
            Call::ObjAdd(ObjAddRequest { otype, fields, placement, created, .. }) => {
                let Some(Placement::Id(id)) = placement else {
                    panic!("the model allocates no ids")
                };
                if self.objects.contains_key(&id) {
                    return refuse("ID_TAKEN");
                }
                self.objects.insert(
                    id,
                    Object { id, otype, fields, version: 0, created: created.unwrap() },
                );
                Reply::ObjAdd(ObjAddResponse { id, ..Default::default() })
            }
            Call::ObjGet(get) => {
                let Some(mut object) = self.objects.get(&get.id()).cloned() else {
                    return refuse("NO_OBJECT");
                };
                object.fields = with_defaults(&object.otype, object.fields);
                Reply::ObjGet(ObjGetResponse { object: Some(object), ..Default::default() })
            }
            Call::ObjUpdate(update) => {
                let Some(object) = self.objects.get_mut(&update.id()) else {
                    return refuse("NO_OBJECT");
                };
                object.fields.retain(|name, _| !update.remove.contains(name));
                object.fields.extend(update.fields);
                Reply::ObjUpdate(Default::default())
            }
            Call::ObjDelete(delete) => {
                let deleted = self.objects.remove(&delete.id()).is_some();
                Reply::ObjDelete(ObjDeleteResponse { deleted, ..Default::default() })
            }
            Call::AssocAdd(add) => {
                let (key, time) = ((add.id1(), add.atype.clone(), add.id2()), add.time());
                let created = self.set(key, Some((time, add.fields))).is_none();
                Reply::AssocAdd(AssocAddResponse { created, time, ..Default::default() })
            }
            Call::AssocDelete(delete) => {
                let deleted =
                    self.set((delete.id1(), delete.atype.clone(), delete.id2()), None).is_some();
                Reply::AssocDelete(AssocDeleteResponse { deleted, ..Default::default() })
            }
            Call::AssocChangeType(change) => self.change_type(&change),
            Call::AssocCount(count) => {
                let count = self.list(count.id1(), &count.atype, None, None).len() as u64;
                Reply::AssocCount(AssocCountResponse { count })
            }
            Call::AssocGet(get) => {
                let mut assocs = self.list(get.id1(), &get.atype, get.low, get.high);
                assocs.retain(|assoc| get.id2s.contains(&assoc.id2));
                Reply::AssocGet(AssocGetResponse { assocs })
            }
            Call::AssocRange(range) => {
                let list = self.list(range.id1(), &range.atype, None, None);
                let list = rest(list, range.after, range.oldest_first);
                let (assocs, has_more) = page(list, &range.atype, range.pos, range.limit);
                Reply::AssocRange(AssocRangeResponse { assocs, has_more })
            }
            Call::AssocTimeRange(range) => {
                let list = self.list(range.id1(), &range.atype, range.low, range.high);
                let list = rest(list, range.after, range.oldest_first);
                let (assocs, has_more) = page(list, &range.atype, 0, range.limit);
                Reply::AssocTimeRange(AssocTimeRangeResponse { assocs, has_more })
            }
        }
    }

    fn change_type(&mut self, change: &AssocChangeTypeRequest) -> Reply {
        let [old, new] = [&change.atype, &change.new_atype]
            .map(|atype| (change.id1(), atype.clone(), change.id2()));
        let found = self.assocs.get(&old).cloned();
        if let Some((_, fields)) = &found {
            if self.assocs.contains_key(&new) {
                return refuse("ASSOC_EXISTS");
            }
            if change.new_atype == "rated" && fields.contains_key("name") {
                return refuse("UNKNOWN_FIELD");
            }
            self.set(old, None);
            self.set(new, found.clone());
        }
        Reply::AssocChangeType(AssocChangeTypeResponse {
            changed: found.is_some(),
            ..Default::default()
        })
    }

    /// Returns what was there.
    fn set(&mut self, key: Key, state: Option<(i64, FieldMap)>) -> Option<(i64, FieldMap)> {
        let old = self.assocs.get(&key).cloned();
        for key in inverse(&key).into_iter().chain([key]) {
            self.assocs.remove(&key);
            self.assocs.extend(state.clone().map(|state| (key, state)));
        }
        old
    }

    fn list(&self, id1: u64, atype: &str, low: Option<i64>, high: Option<i64>) -> Vec<Assoc> {
        let entries =
            self.assocs.range((id1, atype.to_owned(), 0)..=(id1, atype.to_owned(), u64::MAX));
        let assoc = |((.., id2), (time, fields)): (&Key, &(i64, FieldMap))| Assoc {
            id2: *id2,
            time: *time,
            fields: with_defaults(atype, fields.clone()),
        };
        let mut list: Vec<_> = entries.map(assoc).collect();
        list.retain(|a| {
            low.is_none_or(|low| a.time >= low) && high.is_none_or(|high| a.time <= high)
        });

        list.sort_by_key(|a| Reverse((a.time, a.id2)));
        list
    }
}

/// The part of a list that follows a cursor, in the order that was asked for.
fn rest(mut list: Vec<Assoc>, after: Option<Cursor>, oldest_first: bool) -> Vec<Assoc> {
    if oldest_first {
        list.reverse();
    }
    let later = if oldest_first { Ordering::Greater } else { Ordering::Less };
    list.retain(|a| {
        after.is_none_or(|after| (a.time, a.id2).cmp(&(after.time, after.id2)) == later)
    });
    list
}

fn page(list: Vec<Assoc>, atype: &str, pos: u64, limit: u32) -> (Vec<Assoc>, bool) {
    let limit = if limit == 0 { 100 } else { limit }.min(if atype == "viewed" { 7 } else { 6000 });
    let mut rest = list.into_iter().skip(pos as usize);
    (rest.by_ref().take(limit as usize).collect(), rest.next().is_some())
}
