//! A lookup reads a claim and an object, and its read options must hold for both.

use tao_model::Value;

use crate::harness::calls::*;
use crate::harness::{Backend, Cluster, ROOMY, SCHEMA, Stream};

#[tokio::test]
async fn p4_a_lookup_obeys_read_options_on_a_stale_cache() {
    let mut cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let reader = cluster.client();
    let members = "[objects.member.fields]\nname = { type = 'string', unique = true }\n";
    reader.apply_schema(&format!("{members}{SCHEMA}")).await.unwrap();
    let writer = cluster.add_follower().await;
    let holder = async |name: &str, options| {
        let (otype, field) = ("member".into(), "name".into());
        let value = Some(Value::String(name.into()).into());
        let found = reader.try_to(ObjLookupRequest { otype, field, value, options }).await;
        found.map_err(|error| assert_eq!(error.reason, "NO_OBJECT")).ok()?.object.map(|it| it.id)
    };
    for name in ["mink", "otter"] {
        assert_eq!(holder(name, None).await, None);
    }
    assert_eq!(reader.fields(1).await, None);

    cluster.link().hold(Stream::Changes);
    let token = writer.ok(obj_add(1, "member", named("mink"))).await.token;
    assert_eq!(
        (holder("mink", None).await, holder("mink", at_least(&token)).await),
        (None, Some(1))
    );
    writer.ok(obj_update(1, named("otter"))).await;
    assert_eq!((holder("otter", None).await, holder("otter", critical()).await), (None, Some(1)));
    assert_eq!(holder("mink", critical()).await, None);
}
