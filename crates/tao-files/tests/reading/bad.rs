//! A bad row is named with its line and column, and is never dropped or misread.

use crate::messy::gzip;
use crate::read;

#[track_caller]
fn expect(spec: &str, file: impl AsRef<[u8]>, words: &str) {
    let found = read(spec, file);
    assert!(found.iter().any(|row| row.contains(words)), "{found:?}");
}

#[test]
fn a_bad_id_is_a_problem_in_any_row_with_a_header_or_without() {
    for (id, cause) in [
        ("1.23E+18", "scientific notation"),
        ("1e3", "scientific notation"),
        ("-1", "is not an id"),
        ("1.5", "is not an id"),
        ("1.000", "is not an id"),
        ("9007199254740993.0", "is not an id"),
        ("18446744073709551616", "is not an id"),
        ("otter", "is not an id"),
        ("#N/A", "is not an id"),
        ("####", "is not an id"),
        ("#BEZUG!", "is not an id"),
        ("#1001", "is not an id"),
        ("NULL", "is not an id"),
        ("", "is empty"),
    ] {
        for (before, after, line) in
            [("id1,id2\n", "\n3,4", 2), ("", "\n3,4", 1), ("3,4\n", "", 2), ("", "", 1)]
        {
            let found = read("likes", format!("{before}{id},2{after}"));
            let place = format!("line {line}, column 1 (id1): ");
            assert!(
                found.iter().any(|row| row.starts_with(&place) && row.contains(cause)),
                "{id}: {found:?}"
            );
            assert_eq!(found.contains(&"3>4".to_owned()), before.len() + after.len() > 0);
        }
    }
    for first in ["#N/A,otter", ",otter", "NULL,otter", "key,name\nx,otter"] {
        expect("user id name", format!("{first}\n2,heron"), "column 1 (id): ");
    }
    expect("likes", "id1;id2\n1;1,23E+18", "line 2, column 2 (id2): \"1,23E+18\" is in scientific");
    expect(
        "likes",
        "{\"id1\": 1, \"id2\": 1.23e18}",
        "line 1, column \"id2\": \"1.23e18\" is in scientific",
    );
}

#[test]
fn a_row_of_the_wrong_shape_is_a_problem() {
    for (text, words) in [
        ("id1,id2,time\n1,2,3\n1,2", "line 3, column 3 (time): the row ends early"),
        ("id1,id2\n1,2\n1,234,5", "line 3, column 3: \"5\" is beyond the last column"),
        (
            "id1,id2,time\n1,2,\n1,234,5,",
            "line 3, column 4: the row has more cells than the others",
        ),
        ("1 2\n1 #REF!", "line 2, column 2 (id2): the row ends early"),
        ("id1,id2,a\n1,2,\"open\n3,4,b\n", "line 2, column 3: a quote is never closed"),
        ("id1,id2,a\n1,2,\"open\n3,4,\"b\"\n", "line 2, column 3: text follows a closing quote"),
        ("id1,id2,a\n1,2,\"two\nlines\"\nx,4,b", "line 4, column 1"),
        ("id1,id2\n1,2\nTotal,1", "line 3, column 1 (id1)"),
        (",id1,id2\n0,1,2", "line 2, column 1: the column has no name"),
        ("{\"id1\": 1, \"id2\": 2}\n{\"id1\": 1,", "line 2, column 10: EOF"),
        ("{\"id1\": 1, \"id2\": 2, \"ID2\": 3}", "the row has it twice"),
        ("{\"id1\": 1}", "the row has no id2"),
        ("{\"id1\": 1, \"id2\": 2, \"tags\": [1]}", "column \"tags\": it cannot be a list"),
    ] {
        expect("likes", text, words);
    }
}

#[test]
fn a_value_that_is_wrong_or_ambiguous_is_a_problem() {
    for (spec, text, words) in [
        ("user", "id,karma\n1,2.5", "column 2 (karma): \"2.5\" is not an int"),
        ("user", "id;score\n1;1,234", "decimals or thousands"),
        ("user", "id;score\n1;1.234,5", "is not a float"),
        ("user", "id,score\n1,1e999", "is not a float"),
        ("user", "id,active\n1,maybe", "is not a bool"),
        ("user", "{\"id\": 1, \"karma\": {\"float\": 1}}", "is of type int"),
        ("place", "id,score\n1,NaN", "SQL column cannot hold"),
        ("note", "{\"id\": 1, \"n\": 9223372036854775808}", "is not an int"),
        ("likes", "id1,id2,time\n1,2,03/04/2026", "is not a time"),
        ("likes", "id1,id2,time\n1,2,1.7E+12", "scientific notation"),
        (
            "likes",
            "id1,id2,time\n1,2,5\n1,2,2026-03-04",
            "line 3, column 3 (time): the file has both",
        ),
        ("likes", &format!("id1,id2,a\n1,2,{}", "x".repeat(70_000)), "line 2: fields take"),
    ] {
        expect(spec, text, words);
    }
}

#[test]
fn a_file_whose_columns_cannot_be_told_is_refused_whole() {
    for (spec, text, words) in [
        ("likes", "user,post\n1,2", "does not name id1 and id2; name the columns in order"),
        ("likes", "1,2\nid1,id2\n3,4", "the header is on line 2"),
        ("likes", "1,2,3,4", "no header to say what the 4 columns are"),
        ("likes", "otter,heron", "is not a header that names id1 and id2"),
        ("likes", "id1,id2,a,a\n1,2,3,4", "column 4 (a): an earlier column has the same name"),
        ("likes id1", "1,2", "--columns must name id1 and id2"),
        ("likes", "[{\"id1\": 1}]", "JSON array"),
        ("rated", "1 2 5", "may be the time or a field of rated"),
        ("user", "id,age\n1,2", "column 2 (age): user has no field \"age\"; use one of"),
        ("user", "id,karma:float\n1,2", "is of type int, not float"),
        ("assocs", "1,2", "give --atype"),
        ("graph", "id1,id2\n1,2", "not JSON"),
    ] {
        let found = read(spec, text);
        assert!(found.len() == 1 && found[0].contains(words), "{text:?}: {found:?}");
    }
}

#[test]
fn bytes_that_are_not_whole_text_end_the_file_with_a_problem() {
    expect("user", b"id,name\n1,Jos\xe9\n", "line 2: this is not UTF-8");
    expect("user", b"i\0d\0\n\x001\0", "not UTF-8");
    let whole = gzip(&(0..20_000).map(|n| format!("{n} 1\n")).collect::<String>());
    let found = read("likes", &whole[..whole.len() / 2]);
    assert!(found.last().unwrap().contains("cannot be read from here on"), "{:?}", found.last());
    expect("likes", "1".repeat(9 << 20), "longer than 8 MiB");
    expect(
        "likes",
        format!("id1,id2,a\n1,2,\"{}\"", "0123456789\n".repeat(800_000)),
        "line 2, column 3: a quote is never closed",
    );
}
