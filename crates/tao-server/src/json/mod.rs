//! Translates between protobuf's JSON mapping and its binary form, by the descriptors of `proto/`.
//!
//! Both directions go straight from bytes to bytes. A tree of dynamic messages in between would take
//! a hundred times the size of a page of small entries.

mod parse;
mod print;
mod scalar;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use parse::parse;
pub use print::print;
use prost_reflect::{DescriptorPool, MessageDescriptor, MethodDescriptor};

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::new();
    for files in [
        tao_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
        tonic_types::pb::FILE_DESCRIPTOR_SET,
    ] {
        // The sets are compiled in, and a test finds every route in the pool.
        _ = pool.decode_file_descriptor_set(files);
    }
    pool
});

/// The method for a path such as `/tao.v1.TaoService/ObjGet`.
pub fn method(path: &str) -> Option<MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    POOL.get_service_by_name(service)?.methods().find(|method| method.name() == name)
}

pub fn message(full_name: &str) -> Option<MessageDescriptor> {
    POOL.get_message_by_name(full_name)
}
