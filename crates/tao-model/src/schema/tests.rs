//! Schema files, good and faulty.

use super::*;
use crate::{Fields, Id, Value};

const BASE: &str = r#"
[objects.user.fields]
name = "string"
karma = { type = "int", default = 0 }
active = { type = "bool", default = true }

[assocs.likes]
inverse = "liked_by"
fields = { weight = "float" }

[assocs.friend]
inverse = "friend"
"#;

fn parse(source: &str) -> Result<Schema, SchemaError> {
    Schema::default().evolve(source)
}

#[test]
fn naming_an_inverse_declares_it_with_the_same_fields() {
    let schema = parse(&format!("{BASE}[assocs.liked_by]\nlimit = 5")).unwrap();
    let [likes, liked_by] = ["likes", "liked_by"].map(|n| schema.assoc_type_named("", n).unwrap());
    assert_eq!((likes.inverse, liked_by.inverse), (Some(liked_by.number), Some(likes.number)));
    assert_eq!(likes.fields, liked_by.fields);
    assert_eq!((likes.limit, liked_by.limit), (6000, 5));
}

#[test]
fn a_symmetric_self_edge_has_no_second_side() {
    let schema = parse(BASE).unwrap();
    let friend = schema.assoc_type_named("", "friend").unwrap().number;
    let key = |a, b| AssocKey::new(Id(a), friend, Id(b));
    assert!(schema.sides(key(1, 2)).eq([key(1, 2), key(2, 1)]));
    assert!(schema.sides(key(1, 1)).eq([key(1, 1)]));
}

#[test]
fn types_keep_their_numbers_when_others_are_added() {
    let next = parse(BASE).unwrap().evolve(&format!("[assocs.a]\n[objects.a]\n{BASE}")).unwrap();
    assert_eq!(next.numbering().objects, ["user", "a"]);
    assert_eq!(next.numbering().assocs, ["friend", "liked_by", "likes", "a"]);
}

#[test]
fn only_fields_that_are_not_set_get_their_default() {
    let schema = parse(BASE).unwrap();
    let set = [("karma".to_owned(), Value::Int(5)), ("name".to_owned(), Value::String("a".into()))];
    let stored = Fields::encode(set.into());
    let defaults: Vec<_> = schema.objects[0].fields.defaults_for(stored.as_bytes()).collect();
    let defaults = Fields::from_encoded(defaults.concat()).decode().unwrap();
    assert_eq!(defaults, [("active".to_owned(), Value::Bool(true))].into());
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}", BASE.replace('\n', "\r\n"));
    assert_eq!(parse(&saved).unwrap().numbering(), parse(BASE).unwrap().numbering());
}

#[test]
fn a_bad_schema_is_refused_with_its_place_and_cause() {
    for (source, expected) in [
        ("[objects.a]\n[objects.b", "line 2: "),
        ("[object.a]", "line 1: unknown field `object`"),
        ("[objects.a.fields]\nx = \"text\"", "line 2: a field's type is \"string\""),
        (
            "[objects.a.fields]\nx = { type = \"int\", default = \"1\" }",
            "default is of type string",
        ),
        ("[objects.a.fields]\nx = { type = \"int\", defualt = 1 }", "not \"defualt\""),
        ("[objects.\"a b\"]", "the name \"a b\" must be"),
        ("[objects.a]\ntable = \"t\"", "objects.a: a type with a table must declare its fields"),
        ("[objects.a]\ntable = \"tao_log\"\nfields = {}", "not starting with tao_"),
        ("[objects.a]\ntable = \"t\"\nfields = { ID = \"int\" }", "field ID cannot be a column"),
        (
            "objects.a = { table = 't', fields = {} }\nobjects.b = { table = 'T', fields = {} }",
            "already has",
        ),
        ("[assocs.a]\nkeep = 0", "line 2: keep must be at least 1"),
        ("[assocs.a]\nexpires_after = '0s'", "line 2: expires_after must be from"),
        ("[objects.a]\nlabel = 'x'\nfields = {}", "objects.a: its label is unknown"),
        (
            "[objects.a.fields]\nx = { type = 'json', default = '{' }",
            "line 2: the default is not JSON",
        ),
        ("[assocs.a]\nlimit = 0", "assocs.a: limit must be from 1"),
        ("[assocs.a]\nshare = nan", "assocs.a: share must be"),
        ("[assocs.a]\nlifetime = 60", "line 2: write a duration with its unit"),
        ("assocs.friend.inverse = 'Friend'", "its inverse Friend differs only in case"),
        ("assocs.a.inverse = 'c'\nassocs.b.inverse = 'c'", "c is already the inverse of a"),
        ("assocs.a = { inverse = 'b', fields = {} }\nassocs.b.fields.x = 'int'", "the same fields"),
    ] {
        let message = parse(source).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains('\n'), "{source}: {message}");
    }
}

#[test]
fn a_change_that_would_alter_stored_data_is_refused() {
    let old = parse(BASE).unwrap();
    for (from, to, expected) in [
        ("name = \"string\"", "name = \"bytes\"", "field name cannot change from string to bytes"),
        ("name = \"string\"", "name = 'json'", "cannot change from string to json"),
        ("name = \"string\"", "", "objects.user.fields.name: this change reaches stored data"),
        ("inverse = \"friend\"", "", "assocs.friend.inverse: this change reaches stored data"),
        (
            "name = \"string\"",
            "name = { type = 'string', renamed_from = 'karma' }",
            "karma is declared too",
        ),
        (
            "name = \"string\"\nkarma = {",
            "karma = { renamed_from = 'name',",
            "line 3: objects.user.fields.karma: name cannot be renamed to karma, since that name is in use",
        ),
        (
            "[assocs.friend]\ninverse = \"friend\"",
            "[assocs.liked_by]\nrenamed_from = 'friend'",
            "line 12: assocs.liked_by.renamed_from: friend cannot be renamed",
        ),
        ("fields = { weight = \"float\" }", "", "cannot switch between"),
        ("[objects.user.fields]", "[objects.person.fields]", "objects.user is missing"),
        (
            "[objects.user.fields]",
            "[objects.user]\ntable = 'u'\n[objects.user.fields]",
            "its table",
        ),
    ] {
        let message = old.evolve(&BASE.replace(from, to)).unwrap_err().to_string();
        assert!(message.contains(expected), "{to}: {message}");
    }
    old.evolve(&BASE.replace("name =", "age = { type = 'int', default = 1 }\nname =")).unwrap();
}

#[test]
fn the_differences_are_listed_with_the_types_whose_inverse_changes() {
    let old = parse(BASE).unwrap();
    assert_eq!(old.changes_to(&old.evolve(&format!("# a remark{BASE}")).unwrap()), [""; 0]);
    let source = BASE
        .replace("name =", "age = 'int'\nname =")
        .replace("inverse = \"friend\"", "inverse = 'friend_of'\nlimit = 9");
    let Evolution { schema: new, impacts, .. } = old
        .evolve_live(&format!("{source}[objects.page]\n[object_arena]\nlifetime = '1h'"))
        .unwrap();
    let expected = [
        "+ objects.user.fields.age: int",
        "+ objects.page",
        "~ assocs.friend.inverse: from friend to friend_of",
        "~ assocs.friend.limit: from 6000 to 9",
        "+ assocs.friend_of",
        "~ object_arena.lifetime: from 1day to 1h",
    ];
    assert_eq!(old.changes_to(&new), expected);
    assert_eq!(
        Vec::from_iter(impacts.iter().map(|it| (it.on, &it.kind))),
        [(Type::Assoc(Atype(0)), &ImpactKind::Rewire)]
    );
}

/// The schema after a change, as another server would load it.
fn evolved(old: &Schema, source: &str) -> Schema {
    let numbering = old.evolve_live(source).unwrap().schema.numbering();
    let history = crate::decode(&crate::encode(&numbering.history)).unwrap();
    Schema::parse(source, &Numbering { history, ..numbering }).unwrap()
}

fn ints(fields: &[(&str, i64)]) -> crate::FieldMap {
    fields.iter().map(|(name, n)| ((*name).to_owned(), Value::Int(*n))).collect()
}

#[test]
fn a_row_is_read_through_a_chain_of_renames_and_drops() {
    let first =
        parse("objects.t.fields = { a = { type = 'int', unique = true }, gone = 'int' }").unwrap();
    let renamed = |name, former| {
        format!(
            "objects.t.fields.{name} = {{ type = 'int', unique = true, renamed_from = '{former}' }}"
        )
    };
    let third = evolved(&evolved(&first, &renamed("b", "a")), &renamed("c", "b"));
    let row = Fields::encode(ints(&[("a", 1), ("gone", 2)]));
    assert_eq!(third.objects[0].fields.read(&row).unwrap(), ints(&[("c", 1)]));
    let claims = |schema: &Schema| {
        Vec::from_iter(schema.unique_values(Otype(0), &row).unwrap().iter().map(|it| it.claim))
    };
    assert_eq!(claims(&third), claims(&first));

    let reused = "objects.t.fields = { c = { type = 'int', unique = true }, a = { type = 'int', unique = true } }";
    assert!(third.evolve_live(reused).unwrap_err().to_string().contains("rows may still store"));
    let fourth = evolved(&third.backfilled(), reused);
    let both =
        fourth.unique_values(Otype(0), &Fields::encode(ints(&[("a", 1), ("c", 1)]))).unwrap();
    assert_ne!(both[0].claim, both[1].claim);
    assert!(fourth.objects[0].fields.width() > third.objects[0].fields.width());
}

#[test]
fn rows_keep_the_default_that_they_were_stored_under() {
    let with = |default| format!("objects.t.fields.n = {{ type = 'int'{default} }}");
    let mut schema = parse(&with("")).unwrap();
    let mut rows = vec![(Fields::default(), None)];
    for (default, expected) in [
        (", default = 1", Some(1)),
        (", default = 2", Some(2)),
        ("", None),
        (", default = 3", Some(3)),
    ] {
        schema = evolved(&schema, &with(default));
        assert!(schema.backfill().types.is_empty());
        rows.push((schema.objects[0].encode_new(Default::default()).unwrap(), expected));
        for (row, expected) in &rows {
            let rules = &schema.objects[0].fields;
            assert_eq!(
                rules.value_in(&rules.read(row).unwrap(), "n"),
                expected.map(Value::Int).as_ref()
            );
        }
    }

    let removing = evolved(&parse(&with(", default = 1")).unwrap(), &with(""));
    assert_eq!(removing.objects[0].fields.read(&Fields::default()).unwrap(), ints(&[("n", 1)]));
    assert!(removing.backfilled().objects[0].fields.read(&Fields::default()).unwrap().is_empty());
}

#[test]
fn a_renamed_type_keeps_its_number_and_a_dropped_one_frees_its_name() {
    let source = "objects.person.renamed_from = 'user'\nassocs.likes = {}";
    let old = parse("objects.user = {}\nassocs.likes.inverse = 'liked_by'").unwrap();
    let new = evolved(&old, source);
    let expected = [
        "~ objects.person: renamed from objects.user",
        "~ assocs.likes.inverse: from liked_by to none",
        "- assocs.liked_by",
    ];
    assert_eq!(old.changes_to(&new), expected);
    assert!(new.evolve_live(source).unwrap().impacts.is_empty());
    let again = evolved(&new, &format!("{source}\nassocs.liked_by = {{}}"));
    assert_eq!(again.numbering().assocs, ["(dropped 0)", "likes", "liked_by"]);
}

#[test]
fn a_new_inverse_counts_its_own_limits_against_the_stored_rows() {
    let kinds = |source: &str| {
        let evolution = parse("assocs.a = {}").unwrap().evolve_live(source).unwrap();
        assert!(evolution.impacts.iter().all(|it| it.on == Type::Assoc(Atype(0))));
        Vec::from_iter(evolution.impacts.into_iter().map(|it| it.kind))
    };
    assert_eq!(
        kinds("assocs.a.inverse = 'b'\nassocs.b = { keep = 1, expires_after = '1h' }"),
        [ImpactKind::AddInverse, ImpactKind::Cap, ImpactKind::Expiry]
    );
    assert_eq!(kinds("assocs.a.inverse = 'a'"), [ImpactKind::MakeSymmetric]);
}

#[test]
fn a_column_cannot_change_only_its_letter_case() {
    let with = |field| format!("objects.t = {{ table = 't', fields.{field} }}");
    let old = parse(&with("Name = 'int'")).unwrap();
    for field in ["name = 'int'", "name = { type = 'int', renamed_from = 'Name' }"] {
        assert!(
            old.evolve_live(&with(field)).unwrap_err().to_string().contains("ignore letter case")
        );
    }
}
