//! A mistyped schema or cluster file either gets a one-line error or parses to a valid result.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::select;
use tao_model::{Layout, Schema, Sharding};

use crate::{damage, seeded};

const SCHEMA: &str = r#"
[objects.user]
table = "users"
max_staleness = "5s"
fields = { name = "string", karma = { type = "int", default = 0 } }
[assocs.friend]
inverse = "friend"
lifetime = "12h"
[assocs.likes]
inverse = "liked_by"
fields = { weight = "float" }
share = 2
[assocs.liked_by]
limit = 100
"#;

const CLUSTER: &str = include_str!("../../../../deploy/cluster.toml");

/// Replaces words with other words of the file, since random bytes seldom get past the TOML parser.
fn mistyped(file: &'static str) -> impl Strategy<Value = String> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let chunks = file.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b));
    let words: Vec<_> = chunks.map(|word| String::from_utf8_lossy(word).into_owned()).collect();
    let word = prop_oneof![
        8 => select(words.clone()),
        1 => any::<u64>().prop_map(|number| number.to_string()),
        1 => any::<char>().prop_map(String::from),
    ];
    damage(word).prop_map(move |damage| damage.done_to(&words).concat())
}

fn is_one_line(error: &impl ToString) -> bool {
    let message = error.to_string();
    !message.is_empty() && !message.contains(char::is_control)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn a_schema_that_is_accepted_has_matching_inverses(source in mistyped(SCHEMA)) {
        match Schema::default().evolve(&source) {
            Err(error) => prop_assert!(is_one_line(&error), "{error:?}"),
            Ok(schema) => {
                for atype in schema.assoc_types() {
                    let Some(inverse) = atype.inverse else { continue };
                    let inverse = schema.assoc_type(inverse)?;
                    prop_assert_eq!(inverse.inverse, Some(atype.number));
                    prop_assert_eq!(&inverse.fields, &atype.fields);
                }
                // A leader does this at every start.
                prop_assert_eq!(schema.evolve(&source)?.numbering(), schema.numbering());
            }
        }
    }

    #[test]
    fn a_cluster_file_that_is_accepted_places_everything_once(source in mistyped(CLUSTER)) {
        match Layout::parse(&source, Sharding::default()) {
            Err(error) => prop_assert!(is_one_line(&error), "{error:?}"),
            Ok(layout) => {
                for shard in Sharding::default().shards() {
                    prop_assert!(layout.database_of(shard) < layout.databases.len());
                }
                let copies = layout.databases.iter().flat_map(|database| &database.copies);
                let tiers = layout.tiers.iter();
                for region in copies.map(|c| &c.region).chain(tiers.clone().map(|t| &t.region)) {
                    prop_assert!(layout.region(region).is_some(), "{region}");
                }
                let followers = tiers.flat_map(|tier| tier.followers.iter().chain(&tier.gutter));
                let mut seen = HashSet::new();
                prop_assert!(followers.chain(layout.leaders()).all(|server| seen.insert(server)));
            }
        }
    }
}
