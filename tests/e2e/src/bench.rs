//! `tao bench` against `tao dev`. What it measures is not checked, only that it measures.

use crate::harness::{Process, failure_of, output_of};

#[tokio::test]
async fn both_workloads_run_and_an_unfit_schema_is_explained() {
    let dir = tempfile::tempdir().unwrap();
    let data_dir = format!("--data-dir={}", dir.path().display());
    let dev = ["tao", "dev", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", &data_dir];
    let dev = Process::start(&dev).await;
    let addr = format!("--addr={}", dev.address);
    let bench = ["tao", &addr, "bench", "--nodes=200", "--duration=300ms", "--in-flight=64"];

    let json = output_of(&[&bench[..], &["--json", "--rate=500"]].concat()).await;
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    for phase in [&report["peak"], &report["paced"]] {
        assert!(phase["operations"].as_u64() > Some(0) && phase["failed"] == 0, "{json}");
        assert!(phase["hit_rate"].as_f64() > Some(0.9), "{json}");
    }
    assert!(report["paced"]["latency_us"]["p99"].as_u64() > Some(0), "{json}");

    let table = output_of(&[&bench[..], &["--workload=linkbench"]].concat()).await;
    let first_words: Vec<_> = table.lines().filter_map(|l| l.split_whitespace().next()).collect();
    assert_eq!(first_words, ["ops/s", "peak", "paced"]);

    let line = failure_of(&[&bench[..], &["--atype=nope"]].concat()).await;
    assert!(line.contains("declare [objects.bench_node]") && line.contains("nope"), "{line}");
}
