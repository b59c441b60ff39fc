//! Metrics, logs, traces and `tao status`.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::harness::Role::{Follower, Leader};
use crate::harness::calls::*;
use crate::harness::http::metric;
use crate::harness::{
    Backend, Client, Database, Pair, Shape, Tiers, eventually, outcome_of, output_of,
};

#[tokio::test]
async fn the_metrics_count_what_happened_and_the_log_is_json() {
    let database = Database::new(Backend::Sqlite);
    let Pair { leader, follower } =
        Pair::start(&database, &["--memory=64KiB", "--log-format=json"]).await;
    let (client, at) = (Client::new(follower.address), follower.admin());
    client.ok(add(1, "likes", 2, 0)).await;
    for _ in 0..3 {
        client.count(1, "likes").await;
    }
    client.refusal(count(1, "unheard_of")).await;
    client
        .batch([
            Call::AssocCount(count(1, "unheard_of")),
            Call::ObjUpdate(ObjUpdateRequest::default()),
        ])
        .await
        .unwrap();
    for (server, series, expected) in [
        (at, "tao_hits_total{arena=\"likes\"", 2.0),
        (at, "tao_misses_total{arena=\"likes\"", 1.0),
        (at, "tao_evictions_total", 0.0),
        (at, "tao_call_seconds_count{method=\"AssocCount\"}", 4.0),
        (at, "tao_wait_seconds_count{kind=\"miss\"}", 1.0),
        (at, "tao_wait_seconds_count{kind=\"write\"}", 2.0),
        (at, "tao_refusals_total{reason=\"UNKNOWN_TYPE\"}", 2.0),
        (at, "tao_refusals_total{reason=\"MISSING_ID\"}", 1.0),
        (at, "tao_peer_up", 1.0),
        (leader.admin(), "tao_database_fills_total", 1.0),
        (leader.admin(), "tao_database_primary", 1.0),
    ] {
        assert_eq!(metric(server, series).await, expected, "{series}");
    }
    assert!(metric(leader.admin(), "tao_database_queries_total").await >= 2.0);

    client
        .load(
            100,
            (0..100).map(|id| AssocAddRequest { fields: sized(2000), ..add(id, "viewed", 0, 0) }),
        )
        .await;
    client.load(100, (0..100).map(|id| range(id, "viewed", 0, 1))).await;
    let [held, evicted] =
        ["arena_items", "evictions_total"].map(|name| format!("tao_{name}{{arena=\"viewed\""));
    let [held, evicted] = [metric(at, &held).await, metric(at, &evicted).await];
    assert!(evicted > 50.0 && held + evicted == 100.0, "{held} and {evicted}");
    assert!((1000.0..65_536.0).contains(&metric(at, "tao_arena_bytes").await));

    leader.kill_9().await;
    eventually("the lag shows", async || metric(at, "tao_stream_lag_seconds").await > 1.0).await;
    assert_eq!(metric(at, "tao_peer_up").await, 0.0);
    let lines: Vec<serde_json::Value> = follower
        .output()
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(lines.iter().any(
        |line| line["level"] == "WARN" && line["message"].as_str().unwrap().contains("is down")
    ));
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|it| it.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// The first span of this name, and its ancestors.
    fn lineage(&self, name: &str) -> Vec<Span> {
        let spans = self.0.lock();
        let parent = |child: &&Span| {
            spans
                .iter()
                .find(|it| it.span_id == child.parent_span_id && it.trace_id == child.trace_id)
        };
        std::iter::successors(spans.iter().find(|span| span.name == name), parent)
            .cloned()
            .collect()
    }
}

#[tokio::test]
async fn a_trace_follows_a_call_from_the_follower_to_sql() {
    for ratio in [0, 1] {
        let (collector, incoming) =
            (Collector::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
        let flags = [
            format!("--otlp-endpoint=http://{}", incoming.local_addr().unwrap()),
            format!("--trace-ratio={ratio}"),
        ];
        tokio::spawn(
            tonic::transport::Server::builder()
                .serve_with_incoming(TraceServiceServer::new(collector.clone()), incoming),
        );
        let database = Database::new(Backend::Sqlite);
        let pair = Pair::start(&database, &flags.each_ref().map(String::as_str)).await;
        let (client, mut request) =
            (Client::new(pair.follower.address), Request::new(count(1, "likes")));
        client.ok(add(1, "likes", 2, 0)).await;
        let traceparent = format!("00-{}-{}-01", "07".repeat(16), "09".repeat(8));
        request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
        client.stub().assoc_count(request).await.unwrap();

        let names =
            |leaf| collector.lineage(leaf).into_iter().map(|span| span.name).collect::<Vec<_>>();
        eventually("the read has come", async || {
            names("SQL read") == ["SQL read", "fetch", "miss", "tao.v1.TaoService/AssocCount"]
        })
        .await;
        let root = collector.lineage("SQL read").pop().unwrap();
        assert_eq!((root.trace_id, root.parent_span_id), (vec![7; 16], vec![9; 8]));
        assert_eq!(names("SQL transaction"), ["SQL transaction", "commit", "write"][..3 * ratio]);
    }
}

#[tokio::test]
async fn status_shows_every_server_and_fails_while_one_is_down() {
    let mut tiers =
        Tiers::start(Backend::Sqlite, Shape { has_gutter: true, ..Shape::default() }).await;
    let addr = format!("--addr={}", tiers.name(Leader(1)));
    let printed = output_of(&["tao", "status", &addr]).await;
    let count = |word: &str| {
        printed.lines().filter(|line| line.split_whitespace().any(|it| it == word)).count()
    };
    assert_eq!(
        ["leader", "follower", "gutter", "web", "up", "primary"].map(count),
        [2, 3, 1, 4, 6, 4],
        "{printed}"
    );

    tiers.crash(Follower(2));
    let addr = format!("--addr={}", tiers.name(Follower(0)));
    let (has_succeeded, printed) = outcome_of(&["tao", "status", "--json", &addr]).await;
    let cluster: serde_json::Value = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
    let down =
        cluster["servers"].as_array().unwrap().iter().filter(|server| server["stats"].is_null());
    assert!(
        !has_succeeded
            && down.map(|server| &server["address"]).eq([tiers.name(Follower(2)).as_str()])
    );
}
