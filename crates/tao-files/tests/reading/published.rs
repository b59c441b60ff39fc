//! Files as MySQL, R, pandas and the public collections of graphs write them.

use tao_files::time::{Times, Unit};
use tao_files::{Encoding, Format, Options};

use crate::messy::gzip;
use crate::{options, read, read_with};

fn read_as(format: Format, spec: &str, file: &str) -> Vec<String> {
    read_with(&Options { format: Some(format), ..options(spec) }, file).0
}

#[track_caller]
fn refused(spec: &str, file: impl AsRef<[u8]>, words: &str) {
    let found = read(spec, file);
    assert!(
        found.iter().all(|it| it.starts_with("line ")) && found[0].contains(words),
        "{found:?}"
    );
}

#[track_caller]
fn noted(spec: &str, file: &str, words: &str) {
    let notes = read_with(&options(spec), file).1;
    assert!(notes.iter().any(|it| it.contains(words)), "{notes:?}");
}

#[test]
fn a_matrix_has_its_entries_and_nothing_else() {
    let matrix = |kind: &str, entries: &str| {
        format!("%%MatrixMarket matrix coordinate {kind}\n%-----\n\n4 4 2\n{entries}")
    };
    assert_eq!(
        read("likes id1 id2 w:int", matrix("integer general", "1 2 7\n3 1 9")),
        ["1>2 w:int=7", "3>1 w:int=9"]
    );
    assert_eq!(read("likes", matrix("pattern general", "1 2\n3 1")), ["1>2", "3>1"]);
    assert_eq!(
        read("likes", gzip(&matrix("pattern symmetric", "2 2\n3 1"))),
        ["2>2", "3>1", "1>3"]
    );
    assert_eq!(
        read("likes", matrix("pattern general", "1 2"))[1],
        "line 4: this announces 2 entries, but the file has 1"
    );
    refused("likes", matrix("real general", "1 2 7\n3 1 9"), "the entries have values");
    refused("likes", matrix("real skew-symmetric", ""), "general or symmetric");
    refused("likes", "%%MatrixMarket matrix array real general\n2 2\n1\n", "coordinate form");
}

#[test]
fn mysqls_text_is_read_by_an_option_and_noted_without_it() {
    let batch = "id\tname\tbio\n1\ttwo\\nlines\tC:\\\\tmp\n2\tNULL\t\"wow\"\n3\t\t a\rb \n";
    let rows = [
        "1 bio:string=C:\\tmp name:string=two\nlines",
        "2 bio:string=\"wow\"",
        "3 bio:string= a\rb  name:string=",
    ];
    assert_eq!(read_as(Format::Mysql, "note", batch), rows);
    noted("note", batch, "--format mysql");
    for format in [Format::Mysql, Format::Outfile] {
        assert_eq!(
            read_as(format, "user id name", "1,\"C:\\\\tmp \\\"a\\\"\"\n2,\\N\n3,\"NULL\""),
            ["1 name:string=C:\\tmp \"a\"", "2", "3 name:string=NULL"]
        );
        assert_eq!(
            read_as(format, "user id name", "1\ttwo\\\nlines\\\tx\n2\t\\\\N\r\n"),
            ["1 name:string=two\nlines\tx", "2 name:string=\\N"]
        );
    }
    assert_eq!(read_as(Format::Outfile, "user id name", "1\tNULL"), ["1 name:string=NULL"]);
}

#[test]
fn quotes_keep_every_byte_and_never_swallow_rows() {
    assert_eq!(
        read("user", "id,name,karma\n1,\"\",\"\"\n2,\"\\N\",\n3,,\\N"),
        ["1 name:string=", "2 name:string=\\N", "3"]
    );
    assert_eq!(
        read("user", "id,name\r\n1,\"a\r\nb\rc\n\u{feff}d\"\r\n"),
        ["1 name:string=a\r\nb\rc\n\u{feff}d"]
    );
    let stray = "id\tname\n1\t\"so it begins\n2\tplain\n3\ta screen of 27\"\n";
    refused("user", stray, "a quote opens here and takes in line 3");
    assert_eq!(read_as(Format::Tsv, "user", stray).len(), 3);
    assert_eq!(read_as(Format::Csv, "user", stray).len(), 1);
}

#[test]
fn other_tools_headers_are_understood_or_replaced() {
    assert_eq!(
        read("note", "id,born:long,score:Double,ok:boolean\n1,1990,2.5,true"),
        ["1 born:int=1990 ok:bool=true score:float=2.5"]
    );
    assert_eq!(read("likes", "Source,Target,Weight\n1,2,5"), ["1>2 Weight:string=5"]);
    assert_eq!(
        read("likes", "id1,id2,source,target\n1,2,a,b"),
        ["1>2 source:string=a target:string=b"]
    );
    for (spec, header) in [
        ("likes id1 id2", ":START_ID,:END_ID\n"),
        ("likes id1 id2", "_a,$b\n"),
        ("likes - id1 id2", "~id,~from,~to\n50,"),
        ("likes - id1 id2", "\"a\" \"b\"\n\"9\" "),
    ] {
        assert_eq!(
            read(spec, format!("{header}1{}2", if header.contains(',') { ',' } else { ' ' })),
            ["1>2"],
            "{header}"
        );
    }
    refused(
        "likes id1 id2",
        "Source,Target,Weight\n1,2,5",
        "the file has 3 columns, and --columns names 2",
    );
    refused("likes", "user,company,from,to\n1,7,2010,2015", "looks like a header");
    refused("likes", ",source,target\n0,50,60", "--columns -,id1,id2");
    refused("likes", "\"from\" \"to\"\n\"1\" 50 60", "beyond the last column");
    refused("likes", "\"a\" \"b\"\n\"1\" 50 60", "looks like a header");
}

#[test]
fn a_third_column_is_no_time_if_a_comment_says_otherwise() {
    let konect = "% asym posweighted\n% 2 3 3\n1 2 5\n1 3 8";
    assert_eq!(read("likes id1 id2 w:int", konect), ["1>2 w:int=5", "1>3 w:int=8"]);
    for file in
        [konect, "# From\tTo\tSign\n1\t2\t-1", "# u v weight\n1 2 3", "#src,dst,stars\n1,2,3"]
    {
        refused("likes", file, "--columns");
    }
    for comment in ["# A small graph", "# SRC DST UNIXTS"] {
        assert_eq!(read("likes", format!("{comment}\n1 2 3")), ["1>2@3"]);
    }
}

#[test]
fn times_are_taken_in_their_unit_or_noted() {
    let in_seconds = |spec, file| {
        read_with(
            &Options { times: Times { unit: Some(Unit::S), zone: None }, ..options(spec) },
            file,
        )
        .0
    };
    assert_eq!(in_seconds("likes", "id1,id2,time\n1,2,1700000000.25"), ["1>2@1700000000"]);
    assert_eq!(
        in_seconds("note", "id,created\n1,1700000000.25\n2,1970-01-02"),
        ["1@1700000000250", "2@86400000"]
    );
    refused("likes", "id1,id2,time\n1,2,1700000000.25", "--time-unit");
    noted("note", "id,created\n1,1700000000", "seconds");
    noted("note", "id,born:time\n1,45355", "day number");
    let edges =
        "id1,id2,time\n1,2,0000-00-00 00:00:00\n1,3,9999-12-31 00:00:00\n1,4,9999-12-31T23:59:59Z";
    assert_eq!(read("likes", edges), ["1>2", "1>3@253402214400000", "1>4@253402300799000"]);
}

#[test]
fn options_name_a_delimiter_an_encoding_and_offsets() {
    let colons = Options { delimiter: "::".parse().ok(), ..options("likes id1 id2 - time") };
    assert_eq!(read_with(&colons, "1::20::4::7").0, ["1>20@7"]);
    let encoded = |name: &str, file: &[u8]| {
        read_with(
            &Options { encoding: Encoding::for_label(name.as_bytes()), ..options("user") },
            file,
        )
        .0
    };
    assert_eq!(encoded("latin1", b"id,name\n1,Mis\xe9rables"), ["1 name:string=Misérables"]);
    assert_eq!(encoded("latin1", "\u{feff}id,name\n1,é".as_bytes()), ["1 name:string=é"]);
    assert!(encoded("shift_jis", b"id,name\n1,\x81")[0].contains("not text in that encoding"));
    refused("user", b"id,name\n1,Mis\xe9rables", "--encoding");
    let shifted = Options { field_offsets: [("karma".into(), 100)].into(), ..options("user") };
    for file in ["id,Karma\n1,5\n2,", "{\"id\":1,\"karma\":5}\n{\"id\":2}"] {
        assert_eq!(read_with(&shifted, file).0, ["1 karma:int=105", "2"]);
    }
}

#[test]
fn what_is_no_table_is_named() {
    let tar = format!("{}ustar\x0000", "\0".repeat(257));
    for (file, words) in [
        (b"BZh91AY&SY\xff".to_vec(), "bzip2"),
        (b"\xfd7zXZ\0".to_vec(), "xz"),
        (b"PK\x03\x04".to_vec(), "zip"),
        (gzip(&tar), "tar"),
    ] {
        refused("likes", file, words);
    }
    for word in ["NaN", "-Infinity"] {
        refused("note", format!("{{\"id\":1,\"score\":{word}}}"), "{\"float\":");
    }
    assert_eq!(read("note", "{\"id\":1,\"score\":{\"float\":\"NaN\"}}"), ["1 score:float=NaN"]);
}
