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
        ("name = \"string\"", "", "field name cannot be removed"),
        ("default = 0", "default = 1", "the default of field karma cannot change"),
        ("inverse = \"friend\"", "", "assocs.friend: its inverse cannot change"),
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
    let (new, rewired) = old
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
    assert_eq!(
        (old.changes_to(&new), rewired),
        (expected.map(String::from).into(), vec![super::Restricted::Inverse(Atype(0))])
    );
    let parted =
        BASE.replace("inverse = \"liked_by\"", "") + "[assocs.liked_by.fields]\nweight = 'float'";
    assert_eq!(
        old.evolve_live(&parted).unwrap().1,
        [Atype(1), Atype(2)].map(super::Restricted::Inverse)
    );
}
