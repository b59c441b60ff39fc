//! What stock gRPC clients, Prometheus and readers of the manual rely on.

use prost::Message;
use tao_proto::v1::step::Read;
use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use super::ANY_PORT;
use crate::harness::calls::*;
use crate::harness::{Backend, Database, Pair, failure_of, http};

async fn start() -> (Pair, Database) {
    let database = Database::new(Backend::MySql);
    (Pair::start(&database, &[]).await, database)
}

fn file(path: &str) -> String {
    std::fs::read_to_string(xtask::root().join(path)).unwrap()
}

#[tokio::test]
async fn a_gzip_request_is_taken_within_the_limit_of_its_unpacked_size() {
    let (pair, _database) = start().await;
    let mut stub = pair.client().stub().send_compressed(Gzip);
    stub.obj_add(obj_add(1, "note", sized(500_000))).await.unwrap();
    assert_eq!(pair.client().fields(1).await, Some(sized(500_000)));
    let status = stub.obj_add(obj_add(2, "note", sized(9 << 20))).await.unwrap_err();
    assert!(matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted), "{status:?}");
    assert!(status.message().contains("size limit"), "{status:?}");

    let operations = vec![Operation { call: Some(Call::ObjGet(obj_get(1))), ..Default::default() }];
    let mut outcomes =
        stub.pipeline(tokio_stream::once(PipelineRequest { operations })).await.unwrap();
    let reply = outcomes.get_mut().message().await.unwrap().unwrap().outcomes.remove(0).reply;
    assert!(matches!(reply, Some(Reply::ObjGet(_))), "{reply:?}");
}

#[tokio::test]
async fn health_knows_every_service() {
    let (pair, _database) = start().await;
    for name in ["Tao", "Query", "Watch", "Export", "Schema", "Routing", "Stats"] {
        let request = HealthCheckRequest { service: format!("tao.v1.{name}Service") };
        let health = HealthClient::new(pair.client().channel).check(request).await.unwrap();
        assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn reflection_has_the_types_of_an_errors_details() {
    let (pair, _database) = start().await;
    for name in ["ErrorInfo", "RetryInfo"] {
        let symbol = MessageRequest::FileContainingSymbol(format!("google.rpc.{name}"));
        let request =
            ServerReflectionRequest { message_request: Some(symbol), ..Default::default() };
        let mut service = ServerReflectionClient::new(pair.client().channel);
        let mut replies =
            service.server_reflection_info(tokio_stream::once(request)).await.unwrap();
        let reply = replies.get_mut().message().await.unwrap().unwrap().message_response;
        let Some(MessageResponse::FileDescriptorResponse(files)) = reply else {
            panic!("{reply:?}")
        };
        let found =
            prost_types::FileDescriptorProto::decode(&files.file_descriptor_proto[0][..]).unwrap();
        assert!(found.message_type.iter().any(|message| message.name() == name));
    }
}

#[tokio::test]
async fn a_querys_get_keeps_to_the_types_limit() {
    let (pair, _database) = start().await;
    let get = async |id2s: Vec<u64>| {
        let read = Some(Read::Get(ReadAssocs { atype: "viewed".into(), id2s }));
        let step = Step { name: "seen".into(), ids: vec![1], read, ..Default::default() };
        pair.client().query(vec![step], None).await.map(drop).map_err(|error| error.reason)
    };
    assert_eq!(get((0..7).chain(0..7).collect()).await, Ok(()));
    assert_eq!(get((0..8).collect()).await, Err("OVER_LIMIT".into()));
}

#[tokio::test]
async fn the_alert_on_slow_misses_tests_the_edge_of_a_bucket() {
    let (pair, _database) = start().await;
    let alerts = file("deploy/alerts.yaml");
    let rule = alerts.lines().find(|line| line.contains("tao_wait_seconds_bucket")).unwrap();
    let bucket = format!(
        "tao_wait_seconds_bucket{{kind=\"miss\",le=\"{}\"}}",
        rule.rsplit(' ').next().unwrap()
    );
    assert!(
        http::get(pair.follower.admin(), "/metrics", "").await.1.contains(&bucket),
        "no {bucket}"
    );
}

#[tokio::test]
async fn request_ids_last_as_long_as_the_api_and_the_manual_promise() {
    for text in ["proto/tao/v1/tao.proto", "docs/api.md"].map(file) {
        let words = text.replace("//", "").split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains("at least ten minutes after a success"));
        assert!(
            words
                .replace('`', "")
                .contains("any error without an ErrorInfo, a write may have happened")
        );
    }
    let refusal =
        failure_of(&["tao-leader", ANY_PORT, "--db=sqlite://x", "--receipt-retention=9m"]).await;
    assert!(refusal.contains("at least ten minutes"), "{refusal}");
}

#[tokio::test]
async fn a_call_ends_at_the_servers_longest_time() {
    let database = Database::new(Backend::MySql);
    let pair = Pair::start(&database, &["--max-call-time=500ms", "TAO_DB_LOCK_TIMEOUT=1m"]).await;
    let mut dba = crate::harness::Session::open(&database.url).await;
    dba.run("BEGIN; SELECT 1 FROM tao_shards WHERE shard = 1 FOR UPDATE").await;
    assert_eq!(pair.client().refusal(add(1, "viewed", 2, 0)).await, "EXPIRED");
}
