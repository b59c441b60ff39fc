//! Walks every route that the protocol files declare, so that a new one cannot be left open.

use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Request};

use super::{SECRET, with_keys};
use crate::harness::{Backend, Client, Process, http};

const ROLES: [&str; 4] = ["read", "write", "admin", "peer"];
const ANY: &[&str] = &ROLES;

fn paths() -> Vec<String> {
    let sets = [tao_proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
    let files = sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file);
    let mut paths = ["v1", "v1alpha"]
        .map(|it| format!("/grpc.reflection.{it}.ServerReflection/ServerReflectionInfo"))
        .to_vec();
    for file in files {
        for service in &file.service {
            paths.extend(
                service.method.iter().map(|method| {
                    format!("/{}.{}/{}", file.package(), service.name(), method.name())
                }),
            );
        }
    }
    paths
}

/// Said again here, apart from the servers' table. A new route must be added to both.
fn allowed(path: &str) -> &'static [&'static str] {
    match path.rsplit('/').next().unwrap() {
        "ObjGet" | "AssocGet" | "AssocCount" | "AssocRange" | "AssocTimeRange" | "Batch"
        | "Pipeline" => &ROLES[..3],
        "ObjList" | "ListJobs" | "ObjLookup" | "Query" | "Watch" | "Export" | "GetRoutes"
        | "GetSchema" => &ROLES[..3],
        "ObjAdd" | "ObjUpdate" | "ObjDelete" | "AssocAdd" | "AssocDelete" | "AssocChangeType" => {
            &ROLES[1..3]
        }
        "AssocUpdate" | "Commit" | "NewIds" => &ROLES[1..3],
        "ApplySchema" => &["admin"],
        "ListItems" | "Inspect" => &["admin", "peer"],
        "Describe" | "Subscribe" | "Exchange" | "Lend" => &["peer"],
        "GetStats" | "GetClusterStats" | "ServerReflectionInfo" => ANY,
        _ => panic!("say who may call {path}"),
    }
}

/// How a call with an empty request begins.
async fn code_of(client: &Client, path: &str) -> Code {
    let mut grpc = tonic::client::Grpc::new(client.channel.clone());
    grpc.ready().await.unwrap();
    let call = grpc.streaming(
        Request::new(tokio_stream::once(())),
        path.parse().unwrap(),
        tonic_prost::ProstCodec::<(), ()>::default(),
    );
    call.await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_grpc_route_of_both_servers_takes_a_key_of_its_role() {
    let (pair, _database) = with_keys(Backend::Sqlite, &[]).await;
    for path in paths() {
        let mut is_served = false;
        for Process { address, .. } in [&pair.leader, &pair.follower] {
            let strangers = [
                Client::new(*address),
                Client::with_key(*address, "read-s3cre"),
                Client::with_key(*address, "READ-S3CRET"),
            ];
            if path.starts_with("/grpc.health") {
                is_served = code_of(&strangers[0], &path).await == Code::Ok;
                continue;
            }
            for stranger in &strangers {
                assert_eq!(code_of(stranger, &path).await, Code::Unauthenticated, "{path}");
            }
            for role in ROLES {
                let code =
                    code_of(&Client::with_key(*address, &format!("{role}{SECRET}")), &path).await;
                assert_eq!(
                    code != Code::PermissionDenied,
                    allowed(&path).contains(&role),
                    "{role} on {path}"
                );
                assert_ne!(code, Code::Unauthenticated, "{role} on {path}");
                is_served |= ![Code::PermissionDenied, Code::Unimplemented].contains(&code);
            }
        }
        assert!(is_served, "{path}");
    }
    assert_eq!(
        code_of(&Client::new(pair.follower.address), "/new.Service/Call").await,
        Code::Unauthenticated
    );
}

#[tokio::test]
async fn every_admin_path_but_the_probes_and_the_consoles_files_takes_a_key() {
    let (pair, _database) = with_keys(Backend::Sqlite, &[]).await;
    let statuses = async |path| {
        let mut statuses = vec![http::get(pair.follower.admin(), path, "").await.0];
        for header in
            ["Bearer wrong", "Basic read-s3cret", "Bearer peer-s3cret", "bearer  read-s3cret"]
        {
            statuses.push(
                http::get(pair.follower.admin(), path, &format!("Authorization: {header}\r\n"))
                    .await
                    .0,
            );
        }
        statuses
    };
    for path in ["/metrics", "/api/cluster", "/api/objects/1", "/api/objects/1/likes?time=0&id2=0"]
    {
        assert_eq!(statuses(path).await, [401, 401, 401, 403, 200], "{path}");
    }
    for path in ["/a-new-page", "/livez/../metrics", "//metrics"] {
        assert_eq!(statuses(path).await, [401, 401, 401, 403, 404], "{path}");
    }
    for path in ["/livez", "/readyz", "/", "/main.js"] {
        assert_eq!(statuses(path).await, [200; 5], "{path}");
    }
}
