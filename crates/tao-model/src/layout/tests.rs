//! Cluster files, good and faulty.

use super::*;
use crate::Sharding;

const FILE: &str = r#"[regions.east]
leaders = ["l1:7060", "l2:7060"]
[databases.one]
region = "east"
url = "mysql://db1/graph"
shards = "0-499, 1023"
[databases.two]
region = "east"
url = "mysql://db2/graph"
shards = "500-1022"
max_queries = 8
[tiers.web]
region = "east"
followers = ["f1:7070",
             "f2:7070"]
backup = "jobs"
gutter = ["g1:7070"]
[tiers.jobs]
region = "east"
followers = ["f3:7070"]
"#;

fn parse(source: &str) -> Result<Layout, LayoutError> {
    Layout::parse(source, Sharding::default())
}

#[test]
fn a_file_places_shards_and_servers_however_it_was_saved() {
    for source in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
        let layout = parse(&source).unwrap();
        let databases = [0, 499, 500, 1022, 1023].map(|shard| layout.database_of(Shard(shard)));
        assert_eq!(databases, [0, 0, 1, 1, 0]);
        let tier_of = |text: &str| layout.tier_of(&text.parse().unwrap()).map(|t| t.name.as_str());
        assert_eq!(
            ["G1:7070", "f3:7070", "l1:7060"].map(tier_of),
            [Some("web"), Some("jobs"), None]
        );
        assert_eq!(
            (layout.databases[1].first().line, layout.databases[1].max_queries),
            (9, Some(8))
        );
    }
}

#[test]
fn each_fault_is_refused_with_its_line() {
    for (old, new, expected) in [
        ("\"jobs\"", "\"job\"", "line 16: there is no tier \"job\"; use one of: jobs, web"),
        ("\"jobs\"", "\"web\"", "line 16: a tier cannot be its own backup"),
        ("\"east\"", "\"west\"", "line 4: there is no region \"west\"; use one of: east"),
        ("500-1022", "500-1000", "line 10: shard 1001 has no database"),
        ("0-499", "1-499", "line 6: shard 0 has no database"),
        ("500-1022", "499-1022", "line 10: shard 499 is on line 6 too"),
        (", 1023", ", 1023-99999999999", "line 6: there is no shard 1024; the last is 1023"),
        ("500-1022", "1022-500", "line 10: shards is \"1022-500\""),
        ("f3:7070", "F2:7070", "line 20: f2:7070 is on line 15 too"),
        ("g1:7070", "l2:7060", "line 17: l2:7060 is on line 2 too"),
        ("db2", "db1", "line 9: mysql://db1/graph is on line 5 too"),
        ("f2:7070", "f2", "line 15: \"f2\" is not an address"),
        ("[\"f3:7070\"]", "[]", "line 20: followers is empty"),
        ("//db2", "//me:secret@db2", "line 9: url has a user or password"),
        ("= 8", "= 3", "line 11: max_queries must be 4 or more"),
        (
            "max_queries = 8",
            "replicas.west = 'mysql://db3/g'",
            "line 11: there is no region \"west\"",
        ),
        (
            "max_queries = 8",
            "replicas.east = 'mysql://db3/g'",
            "line 11: the primary is in that region",
        ),
        ("gutter", "guter", "line 17: unknown field `guter`"),
        ("databases.two", "databases.'t o'", "line 7: \"t o\" is not a name"),
    ] {
        let message = parse(&FILE.replacen(old, new, 1)).unwrap_err().to_string();
        assert!(message.starts_with(expected) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn a_cut_file_is_never_taken_for_the_whole() {
    let cuts = (0..FILE.len() - 1).filter_map(|len| parse(&FILE[..len]).ok());
    assert!(cuts.map(|layout| layout.tiers).all(|tiers| tiers != parse(FILE).unwrap().tiers));
}
