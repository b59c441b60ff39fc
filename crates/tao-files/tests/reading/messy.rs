//! Many ways to save the same rows.

use std::io::Write;

use flate2::write::GzEncoder;
use tao_files::time::{TimeZone, Times, Unit};
use tao_files::{Delimiter, Options};

use crate::{options, read, read_with};

const CLEAN: &str = "id1,id2,time\n1,2,30\n4,5,-60\n";
const ROWS: [&str; 2] = ["1>2@30", "4>5@-60"];

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_edge_list_reads_alike_however_it_is_saved() {
    let long_preamble = format!("{}1 2 30\n4 5 -60", "# remark\n\n".repeat(500));
    for text in [
        CLEAN,
        "\u{feff}ID1;Id2;TIME\r\n1;2;30\r\n4;5;-60",
        "time|id2|id1\r30|2|1\r-60|5|4\r",
        "\"id1\",\"id2\",\"time\"\n\"1\", \"2\" ,\"30\"\n\" 4 \",\"5\",\"-60\"\n",
        "\n , ,\n id1 ,\tid2\u{a0}, time,,\n\n1 , 2,30,,\n,,,,\n  \n4,5,-60,\n\n",
        "Likes by id1 and id2,,\nExported 2026-03-01\n2026\n\nid1,id2,time\n1,2,30\n4,5,-60\n",
        "sep=;\nid1;id2;time\n1;2;30\n4;5;-60\n",
        "id1,id2,time\n1,2,30\n\u{feff}ID1,ID2,TIME\n4,5,-60\n",
        "id1,id2,time\n1.0,2.0,30.0\n004,+5,-60\n",
        "# Directed graph\n# FromNodeId\tToNodeId\tWhen\n1\t2\t30\n# 7 8 9\n4  5 -60 # a remark\n",
        "# time id2 id1\n30 2 1\n-60 5 4\n",
        "#from to when\n# id1 follows id2\n#Nodes: 4 Edges: 2\n1 2 30\n4 5 -60\n",
        "id1,id2,time\n1,2,30,\n4,5,-60,\n",
        "A title\n1,2,30\n4,5,-60\n",
        "  1\t\t2\t\t30\n4\t\t5\t\t-60\n",
        &long_preamble,
        "{\"id1\": 1, \"id2\": 2, \"time\": 30}\r\n\r\n {\"TIME\": \"-60\", \"Id2\": \"5\", \"id1\": 4, \"x\": null}",
        "id1,id2,time\n1,2,1970-01-01T00:00:00.030Z\n4,5,1970-01-01 00:59:59.94+01:00\n",
    ] {
        assert_eq!(read("likes", text), ROWS, "{text:?}");
    }
    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [utf16, gzip(CLEAN), [gzip(&CLEAN[..15]), gzip(&CLEAN[15..])].concat()] {
        assert_eq!(read("likes", bytes), ROWS);
    }
    for text in ["", "\n\n", "# nothing\n", "id1,id2\n"] {
        assert_eq!(read("likes", text), [""; 0]);
    }
}

#[test]
fn fields_keep_their_text_and_take_their_declared_kinds() {
    let rows = [
        "1@5 active:bool=true karma:int=-3 name:string=a, \"b\"\n#c score:float=2.5",
        "2 name:string=007",
    ];
    for text in [
        "id,created,name,karma,score,active\n1,5,\"a, \"\"b\"\"\n#c\",-3,2.5,true\n2,,007,,,\n",
        "User id list\r\nName;ID;Karma;Score;Active;Created\r\n \"a, \"\"b\"\"\n#c\";1;-3;2,5;TRUE;5\r\n007 ;2;NULL;\\N;\"\";\r\n",
        "{\"id\":1,\"created\":5,\"name\":\"a, \\\"b\\\"\\n#c\",\"karma\":\"-3\",\"score\":25e-1,\"active\":true}\n\
         {\"id\":2,\"otype\":\"user\",\"version\":9,\"fields\":{\"name\":\"007\"}}",
    ] {
        assert_eq!(read("user", text), rows, "{text:?}");
    }
    assert_eq!(
        read("likes tag id1 id2", "#a,1,2\n#b,3,4"),
        ["1>2 tag:string=#a", "3>4 tag:string=#b"]
    );
    let late = read(
        "likes",
        format!(
            "id1\tid2\ttime\n{}1\t2\t\n1\t2\t1970-01-01 00:01",
            "1\t2\t1970-01-01\n".repeat(99)
        ),
    );
    assert_eq!(late[99..], ["1>2", "1>2@60000"]);
    assert_eq!(read("note", "id,zip,n:int\n1,01234,5"), ["1 n:int=5 zip:string=01234"]);
    assert_eq!(read("likes", "tag,id1,id2\n#otters,1,2\n# a remark\n"), ["1>2 tag:string=#otters"]);
    assert_eq!(
        read("assocs", "atype,id1,id2,stars\nrated,1,2,5\nlikes,1,2,"),
        ["1>2 stars:int=5", "1>2"]
    );
}

#[test]
fn what_is_assumed_is_noted() {
    for (spec, text, row, note) in [
        ("likes", "1 2 3", "1>2@3", "the columns are taken as id1, id2, time"),
        ("likes", "My likes\nid1,id2\n1,2", "1>2", "line 1 is taken as a title: \"My likes\""),
        (
            "likes id2 - id1",
            "to,x,from\n1,y,2",
            "2>1",
            "line 1 is taken as a header, which --columns replaces",
        ),
        ("likes", "id1,id2\n1,2\n# 3,4", "1>2", "taken as comments: 1"),
        ("likes id2 id1", "id1,id2\n1,2", "2>1", "which --columns replaces"),
        ("likes", "id1,id2,time\n1,2,1970-01-02", "1>2@86400000", "taken as UTC"),
    ] {
        let (rows, notes) = read_with(&options(spec), text);
        assert!(rows == [row] && notes.len() == 1 && notes[0].contains(note), "{rows:?} {notes:?}");
    }
}

#[test]
fn options_settle_what_a_file_leaves_open() {
    let zone = Some(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    let options = Options {
        delimiter: Some(Delimiter::of("~")),
        no_quotes: true,
        id_offset: 100,
        id2_offset: u64::MAX - 2,
        times: Times { unit: Some(Unit::S), zone },
        ..options("likes id1 id2 time size")
    };
    let text = "1~2~1970-01-01 01:00:07~\"5\n1~2~7~\n1~3~7~\n1~2~2026-10-25 02:30~";
    let (rows, notes) = read_with(&options, text);
    assert_eq!(
        rows[..2],
        [format!("101>{}@7 size:string=\"5", u64::MAX), format!("101>{}@7", u64::MAX)]
    );
    assert!(
        rows[2].contains("with its offset")
            && rows[3].contains("twice or never")
            && notes.is_empty(),
        "{rows:?}"
    );
}
