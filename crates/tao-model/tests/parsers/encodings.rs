//! Tokens and the stored encodings.

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use tao_model::{
    Assoc, AssocChange, AssocKey, Atype, Change, Checkpoint, ClusterId, FieldMap, Fields, Id,
    Intent, Mark, Object, ObjectState, Otype, Position, Sequence, Shard, SideWrite, Token, Value,
    Version,
};
use uuid::Uuid;

use crate::{damage, seeded};

fn token() -> impl Strategy<Value = Token> {
    let mark = any::<(u16, u64)>()
        .prop_map(|(shard, position)| Mark { shard: Shard(shard), position: Position(position) });
    (any::<u128>(), vec(mark, 0..=4))
        .prop_map(|(id, marks)| Token { cluster: ClusterId(Uuid::from_u128(id)), marks })
}

fn field_map() -> impl Strategy<Value = FieldMap> {
    let value = prop_oneof![
        any::<String>().prop_map(Value::String),
        any::<i64>().prop_map(Value::Int),
        any::<f64>().prop_map(Value::Float),
        any::<bool>().prop_map(Value::Bool),
        any::<Vec<u8>>().prop_map(Value::Bytes),
    ];
    btree_map(".{1,8}", value, 0..4)
}

fn side() -> impl Strategy<Value = SideWrite> {
    let state = option::of((any::<i64>(), field_map().prop_map(Fields::encode)));
    (any::<(u64, u16, u64)>(), state).prop_map(|((id1, atype, id2), state)| SideWrite {
        key: AssocKey::new(Id(id1), Atype(atype), Id(id2)),
        state,
    })
}

fn change() -> impl Strategy<Value = Change> {
    let written = (any::<(u64, u16, u64, i64)>(), field_map()).prop_map(
        |((id, otype, version, created_ms), map)| {
            let (id, otype, version) = (Id(id), Otype(otype), Version(version));
            Change::written(Object { id, otype, version, created_ms, fields: Fields::encode(map) })
        },
    );
    let state = prop_oneof![Just(ObjectState::Invalidated), Just(ObjectState::Deleted)];
    let dropped = (any::<(u64, u16)>(), state).prop_map(|((id, otype), state)| Change::Object {
        id: Id(id),
        otype: Otype(otype),
        state,
        commit: None,
    });
    let assoc = (side(), any::<(Option<i64>, u64)>()).prop_map(|(side, (old_time, count))| {
        let new = side.state.map(|(time, fields)| Assoc { id2: side.key.id2, time, fields });
        Change::Assoc(AssocChange { key: side.key, old_time, new, count, commit: None })
    });
    let recounted = (side(), any::<u64>())
        .prop_map(|(side, count)| Change::Recounted { list: side.key.list, count });
    prop_oneof![written, dropped, assoc, recounted]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_token_has_one_spelling(token in token(), damage in damage(any::<char>())) {
        let text = token.encode();
        prop_assert_eq!(Token::decode(&text), Some(token));
        let damaged = String::from_iter(damage.done_to(&Vec::from_iter(text.chars())));
        if let Some(other) = Token::decode(&damaged) {
            prop_assert_eq!(other.encode(), damaged);
        }
    }

    #[test]
    fn a_damaged_checkpoint_is_none(
        (id, positions) in (any::<u128>(), vec(any::<u64>().prop_map(Position), 0..40)),
        damage in damage(any::<char>()),
    ) {
        let checkpoint = Checkpoint { cluster: ClusterId(Uuid::from_u128(id)), positions };
        let text = checkpoint.encode();
        let damaged = String::from_iter(damage.done_to(&Vec::from_iter(text.chars())));
        prop_assert_eq!(Checkpoint::decode(&damaged).is_some(), damaged == text);
        prop_assert_eq!(Checkpoint::decode(&text), Some(checkpoint));
    }

    #[test]
    fn fields_read_back(map in field_map(), damage in damage(any::<u8>())) {
        let fields = Fields::encode(map.clone());
        prop_assert_eq!(fields.decode()?, map);
        if let Ok(other) = Fields::from_encoded(damage.done_to(fields.as_bytes())).decode() {
            prop_assert!(Fields::encode(other.clone()).decode()?.keys().eq(other.keys()));
        }
    }

    #[test]
    fn a_change_reads_back(change in change(), damage in damage(any::<u8>())) {
        let stored = change.encode();
        prop_assert!(stored.len() <= change.weight_bytes());
        prop_assert_eq!(Change::decode(&stored)?, change);
        if let Ok(other) = Change::decode(&damage.done_to(&stored)) {
            prop_assert_eq!(Change::decode(&other.encode())?, other);
        }
    }

    #[test]
    fn an_intent_reads_back(sides in vec(side(), 0..3), damage in damage(any::<u8>())) {
        let sequence = Sequence(1);
        let intent = Intent { sequence, sides, commit: None };
        let stored = intent.encode();
        prop_assert_eq!(Intent::decode(sequence, &stored)?, intent);
        if let Ok(other) = Intent::decode(sequence, &damage.done_to(&stored)) {
            prop_assert_eq!(Intent::decode(sequence, &other.encode())?, other);
        }
    }
}
