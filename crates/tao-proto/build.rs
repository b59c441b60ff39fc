//! Compiles `proto/` with protox, so that nobody needs protoc.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;
use prost_build::{Service, ServiceGenerator};

/// A link to the workspace's folder, which `cargo package` replaces with a copy.
const ROOT: &str = "proto";
const FILES: [&str; 9] = [
    "tao/v1/tao.proto",
    "tao/v1/jobs.proto",
    "tao/v1/export.proto",
    "tao/v1/query.proto",
    "tao/v1/routing.proto",
    "tao/v1/schema.proto",
    "tao/v1/stats.proto",
    "tao/v1/watch.proto",
    "tao/peer/v1/peer.proto",
];

/// Requests that are lists of independent calls, which servers decode one by one.
const FRAMED: [&str; 3] = ["BatchRequest", "PipelineRequest", "ExchangeRequest"];

/// To the console, and by `tao status --json`.
const SHOWN_AS_JSON: [&str; 10] = [
    "ListJobsResponse",
    "Job",
    "GetClusterStatsResponse",
    "ServerStats",
    "GetStatsResponse",
    "ArenaStats",
    "FollowerStats",
    "PeerStats",
    "DatabaseStats",
    "HotKey",
];

/// Generates ordinary clients, and servers that use the types of `src/codec.rs`.
struct Generator {
    clients: Box<dyn ServiceGenerator>,
    servers: Box<dyn ServiceGenerator>,
}

impl ServiceGenerator for Generator {
    fn generate(&mut self, mut service: Service, out: &mut String) {
        self.clients.generate(service.clone(), out);
        for method in &mut service.methods {
            method.output_type = "crate::Encoded".into();
            if FRAMED.contains(&method.input_type.as_str()) {
                method.input_type = "crate::Frames".into();
            } else if method.input_type == "QueryRequest" {
                method.input_type = "crate::FramedQuery".into();
            }
        }
        self.servers.generate(service, out);
    }

    fn finalize(&mut self, out: &mut String) {
        self.clients.finalize(out);
        self.servers.finalize(out);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let descriptors = protox::compile(FILES, [ROOT])?;
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let clients = tonic_prost_build::configure().build_server(false);
    let servers = tonic_prost_build::configure().build_client(false);
    let generator = Generator {
        clients: clients.service_generator(),
        servers: servers.codec_path("crate::codec::ServerCodec").service_generator(),
    };
    let mut config = prost_build::Config::new();
    for message in SHOWN_AS_JSON {
        config.message_attribute(format!(".tao.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    config
        .field_attribute(".tao.v1.HotKey.id", "#[serde(serialize_with = \"crate::as_text\")]")
        // Sorted maps give equal requests equal bytes, which request ids rely on.
        .btree_map(["."])
        .bytes([".tao.peer"])
        .service_generator(Box::new(generator))
        .compile_fds(descriptors)?;
    Ok(())
}
