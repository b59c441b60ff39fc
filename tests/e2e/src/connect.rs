//! JSON over HTTP. `tests/stock_clients` has the tests with other people's clients.

use std::io::Write;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Authority, Backend, Database, Pair, Process, eventually, http};

const JSON: &str = "content-type: application/json\r\n";
const STREAM: &str = "content-type: application/connect+json\r\n";
const GET: &str = "tao.v1.TaoService/ObjGet";

async fn start(flags: &[&str]) -> (Pair, Database) {
    let database = Database::new(Backend::Sqlite);
    (Pair::start(&database, flags).await, database)
}

/// Sends the head of a request and some of its body. Each of `headers` ends with CRLF.
async fn begin(server: &Process, path: &str, headers: &str, body: &[u8], len: usize) -> TcpStream {
    let mut stream = TcpStream::connect(server.address).await.unwrap();
    let head = format!("POST /{path} HTTP/1.0\r\n{headers}content-length: {len}\r\n\r\n");
    _ = stream.write_all(&[head.as_bytes(), body].concat()).await;
    stream
}

/// The status, and the body or a stream's last message.
async fn response(mut stream: TcpStream) -> (u16, Value) {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.unwrap();
    let (head, mut body) =
        bytes.split_at(4 + bytes.windows(4).position(|it| it == b"\r\n\r\n").unwrap());
    let head = str::from_utf8(head).unwrap();
    while head.contains(STREAM) {
        let [flags, len @ ..] = <[u8; 5]>::try_from(body.split_off(..5).unwrap()).unwrap();
        if flags == 2 {
            break;
        }
        body = &body[u32::from_be_bytes(len) as usize..];
    }
    (head[9..12].parse().unwrap(), serde_json::from_slice(body).unwrap())
}

async fn post(server: &Process, path: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
    response(begin(server, path, headers, body.as_ref(), body.as_ref().len()).await).await
}

/// The status, the code and the reason.
fn refusal((status, body): (u16, Value)) -> String {
    let error = body.get("error").unwrap_or(&body);
    let [code, reason] =
        [&error["code"], &error["details"][0]["debug"]["reason"]].map(Value::as_str);
    format!("{status} {} {}", code.unwrap_or("ok"), reason.unwrap_or("-"))
}

fn framed(message: &str) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn numbers_of_64_bits_stay_exact_in_calls_batches_commits_and_queries() {
    let (Pair { follower, .. }, _database) = &start(&[]).await;
    let call = async |method, request: Value| {
        let (status, reply) =
            post(follower, &format!("tao.v1.{method}"), JSON, request.to_string()).await;
        assert_eq!(status, 200, "{reply}");
        reply
    };
    for id in [(1 << 53) + 1, u64::MAX] {
        let (text, fields) = (id.to_string(), json!({ "n": { "intValue": i64::MIN.to_string() } }));
        let writes = json!([
            { "obj_add": { "otype": "note", "id": id, "fields": fields } },
            { "assocAdd": { "id1": text, "atype": "viewed", "id2": id, "time": i64::MAX } },
        ]);
        call("TaoService/Commit", json!({ "writes": writes })).await;
        let object = &call("TaoService/ObjGet", json!({ "id": id })).await["object"];
        assert_eq!((&object["id"], &object["fields"]), (&json!(text), &fields));

        let get =
            json!({ "tag": id, "assoc_get": { "id1": id, "atype": "viewed", "id2s": [7, id] } });
        let assocs = json!([{ "id2": text, "time": i64::MAX.to_string() }]);
        let outcomes = json!({ "outcomes": [{ "tag": text, "assocGet": { "assocs": assocs } }] });
        assert_eq!(call("TaoService/Batch", json!({ "operations": [get] })).await, outcomes);
        let steps = json!([{ "name": "it", "ids": [id], "objects": {} }]);
        let page = call("QueryService/Query", json!({ "steps": steps })).await;
        assert!(page.to_string().contains(&format!(r#""{id}":{{"id":"{id}""#)), "{page}");
    }
}

#[tokio::test]
async fn bad_requests_get_connects_own_errors() {
    let (Pair { follower, .. }, _database) = &start(&[]).await;
    let (zipped, huge) = (format!("{JSON}content-encoding: gzip\r\n"), vec![b' '; (8 << 20) + 1]);
    let (batch, export) = ("tao.v1.TaoService/Batch", "tao.v1.ExportService/Export");
    let operations = json!({ "operations": vec![json!({}); 1001] }).to_string();
    let mut understated = gzip(&huge);
    understated.splice(understated.len() - 4.., [2, 0, 0, 0]);
    let malformed = "400 invalid_argument MALFORMED";
    for (path, headers, body, expected) in [
        (
            GET,
            "Content-Type: Application/JSON; charset=utf-8\r\n",
            &br#"{"id": 1}"#[..],
            "404 not_found NO_OBJECT",
        ),
        (GET, &zipped, &gzip(br#"{"id": 1}"#), "404 not_found NO_OBJECT"),
        (GET, &zipped, b"", "400 invalid_argument MISSING_ID"),
        (GET, JSON, br#"{"id": "#, malformed),
        (GET, JSON, b"{\"id\": \"\xff\"}", malformed),
        (GET, "content-type: application/proto\r\n", b"\xff", malformed),
        (GET, &format!("{JSON}connect-timeout-ms: soon\r\n"), b"{}", malformed),
        (GET, &zipped, &understated, malformed),
        (GET, &zipped, &gzip(&huge), "400 out_of_range -"),
        (GET, JSON, &huge, "400 out_of_range -"),
        (batch, JSON, operations.as_bytes(), "400 invalid_argument OVER_LIMIT"),
        ("grpc.health.v1.Health/Check", JSON, &huge[..1025], "400 out_of_range -"),
        (GET, "content-type: text/plain\r\n", b"{}", "415 unimplemented -"),
        (GET, "content-type: application/grpc\r\n", b"", "415 unimplemented -"),
        (export, JSON, b"{}", "415 unimplemented -"),
        ("tao.peer.v1.InspectionService/ListItems", JSON, b"{}", "404 unimplemented -"),
        (export, STREAM, &framed("{}"), "200 ok -"),
        (export, STREAM, &framed("{"), "200 invalid_argument MALFORMED"),
        (export, STREAM, &[0, 1, 0, 0, 0], "200 out_of_range -"),
        (
            GET,
            &format!("{JSON}origin: http://localhost\r\n"),
            b"{}",
            "403 permission_denied PERMISSION_DENIED",
        ),
        (
            GET,
            &format!("{JSON}host: other.test:7070\r\n"),
            b"{}",
            "403 permission_denied PERMISSION_DENIED",
        ),
    ] {
        assert_eq!(
            refusal(post(follower, path, headers, body).await),
            expected,
            "{path} {headers}"
        );
    }
    assert_eq!(http::get(follower.address, &format!("/{GET}"), "").await.0, 405);
    let unary = begin(follower, GET, JSON, b"{", 9).await;
    let stream = begin(follower, export, STREAM, &[0, 0], 9).await;
    assert_eq!(refusal(response(unary).await), "504 deadline_exceeded EXPIRED");
    assert_eq!(refusal(response(stream).await), "200 deadline_exceeded EXPIRED");
}

#[tokio::test]
async fn keys_have_the_same_roles_and_a_withdrawn_key_ends_its_stream() {
    let database = Database::new(Backend::Sqlite);
    let keys = database.write_file("keys", "read r-key\nwrite w-key\npeer p-key");
    let Pair { follower, .. } = &Pair::start(&database, &["--keys-file", &keys]).await;
    for (key, expected) in [
        ("no-key", "401 unauthenticated UNAUTHENTICATED"),
        ("r-key", "403 permission_denied PERMISSION_DENIED"),
        ("w-key", "200 ok -"),
    ] {
        let headers = format!("{JSON}host: tao.test\r\nauthorization: Bearer {key}\r\n");
        assert_eq!(
            refusal(post(follower, "tao.v1.TaoService/ObjDelete", &headers, r#"{"id": 1}"#).await),
            expected
        );
    }
    let headers = format!("{STREAM}authorization: Bearer r-key\r\n");
    let watch = begin(follower, "tao.v1.WatchService/Watch", &headers, &framed("{}"), 7).await;
    watch.peek(&mut [0]).await.unwrap();
    database.write_file("keys", "peer p-key");
    assert_eq!(refusal(response(watch).await), "200 unauthenticated UNAUTHENTICATED");
}

#[tokio::test]
async fn http_1_works_over_tls() {
    let authority = Authority::new();
    let (pair, _database) = start(&authority.flags().each_ref().map(String::as_str)).await;
    let stream = authority.connect(pair.follower.address, false).await;
    assert_eq!(http::get_on(stream, &format!("/{GET}"), "").await.0, 405);
}

#[tokio::test]
async fn p8_large_and_stalled_bodies_take_bounded_memory() {
    let (Pair { follower, .. }, _database) = &start(&[]).await;
    let body = format!(r#"{{"operations": [{}{{}}]}}"#, "{},".repeat(2_700_000));
    let batch = "tao.v1.TaoService/Batch";
    let refused = refusal(post(follower, batch, JSON, &body).await);
    assert_eq!(refused, "400 invalid_argument OVER_LIMIT");
    let all_but_the_end = &body.as_bytes()[..body.len() - 1];
    let _stalled =
        join_all((0..40).map(|_| begin(follower, batch, JSON, all_but_the_end, body.len()))).await;
    eventually("a small call is served", async || {
        post(follower, GET, JSON, r#"{"id": 1}"#).await.0 == 404
    })
    .await;
    assert!(follower.peak_resident_mib() < 160.0, "{}", follower.peak_resident_mib());
}
