//! `tao cluster`, and servers that are pointed at the wrong cluster.

use super::notes;
use crate::harness::Role::{Follower, Leader};
use crate::harness::{Backend, Cluster, Database, ROOMY, Shape, Tiers, failure_of, output_of};

on_every_backend!(
    a_file_is_stored_once_and_a_bad_one_is_refused_with_its_line,
    a_server_refuses_to_join_another_cluster,
);

async fn a_file_is_stored_once_and_a_bad_one_is_refused_with_its_line(backend: Backend) {
    let mut tiers = Tiers::plan(backend, Shape::default()).await;
    let (good, db) = (tiers.file(), format!("--db={}", tiers.databases[0].url));
    let (scratch, foreign) = (Database::new(Backend::Sqlite), Database::new(backend));
    foreign.open(None).await.unwrap();
    let path =
        scratch.write_file("cluster.toml", &format!("\u{feff}{}", good.replace('\n', "\r\n")));
    let apply = ["tao", "cluster", "apply", &path, &db];
    let mistyped = failure_of(&["tao", "cluster", "apply", &path, &format!("{db}x")]).await;
    assert!(mistyped.contains("which holds the catalog; list it"), "{mistyped}");
    assert!(output_of(&apply).await.ends_with("now has this file, as version 1\n"));
    assert!(output_of(&apply).await.ends_with("already has this file, as version 1\n"));
    for role in [Leader(0), Follower(0)] {
        tiers.launch(role).await;
    }
    tiers.follower(0).load(9, notes(0..9, "a")).await;

    let [leader, follower] = [Leader(1), Follower(2)].map(|role| tiers.name(role).to_string());
    let [a, b] = [0, 1].map(|n| tiers.databases[n].url_without_user());
    let cases = [
        (
            good.replace("region = 'east'\nfollowers", "region = 'west'\nfollowers"),
            "line 14: there is no region \"west\"; use one of: east",
        ),
        (good.replace("4-1023", "5-1023"), "line 6: shard 4 has no database"),
        (good.replace(&follower, &leader), "is on line 2 too; list it once"),
        (
            good.replace("0-3", "0-4").replace("4-1023", "5-1023"),
            "line 10: database b must keep shard 4",
        ),
        (
            good.replace(&b, &foreign.url_without_user()),
            "line 10: cannot use database b: it belongs to another cluster",
        ),
        (good.replace(&b, &a), "is on line 5 too"),
        (good.replace(&b, "mysql://me:s3cret@db/x"), "line 10: url has a user or password"),
    ];
    for (text, expected) in cases {
        scratch.write_file("cluster.toml", &text);
        let line = failure_of(&apply).await;
        assert!(line.contains("cluster.toml: line") && line.contains(expected), "{line}");
        assert!(!line.contains("s3cret"));
    }
    let shown = output_of(&["tao", "cluster", "show", &db]).await;
    assert!(shown.contains(", version 1\n") && shown.replace('\r', "").ends_with(&good), "{shown}");
    assert_eq!(foreign.rows_in("tao_membership").await, 0);
}

async fn a_server_refuses_to_join_another_cluster(backend: Backend) {
    let (tiers, lone) = tokio::join!(
        Tiers::start(backend, Shape { leaders: 1, followers: 1, ..Shape::default() }),
        Cluster::start(backend, ROOMY)
    );
    let [catalog, sibling, lone_db] = [&tiers.databases[0], &tiers.databases[1], &lone.database]
        .map(|db| format!("--db={}", db.url));
    let shown = output_of(&["tao", "cluster", "show", &catalog]).await;
    let ours = format!("--cluster={}", &shown["# Cluster ".len()..][..36]);
    let [leader, lone_leader] =
        [tiers.name(Leader(0)).to_string(), lone.leader.address.to_string()]
            .map(|at| format!("--leader={at}"));
    let cases: [(&[&str], &str); 5] = [
        (
            &["tao-leader", &catalog, "--advertise=stranger:1"],
            "does not list stranger:1 as a leader",
        ),
        (
            &["tao-follower", &leader, "--advertise=stranger:1"],
            "does not list stranger:1 as a follower",
        ),
        (&["tao-leader", &sibling], "give --db the catalog's database"),
        (&["tao-leader", &lone_db, &ours], "but --cluster is"),
        (&["tao-follower", &lone_leader, &ours], "but --cluster is"),
    ];
    for (args, expected) in cases {
        let line = failure_of(&[args, &["--listen=127.0.0.1:0", "TAO_LOG=error"]].concat()).await;
        assert!(line.contains(expected), "{args:?}: {line}");
    }
}
