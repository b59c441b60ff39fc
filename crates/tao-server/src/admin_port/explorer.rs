//! The console's reads of the graph. They fill no cache, and every id and time is sent as text.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde_json::{Value, json};
use tao_model::{Error, Excerpt, Reason, limits};
use tao_proto::v1;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;

use tao_proto::v1::tao_service_client::TaoServiceClient;
use tonic::service::Routes;

use super::failure::Failed;
use super::types::Types;

const PAGE: u32 = 8;

/// The last entry of the previous page.
#[derive(serde::Deserialize)]
pub struct After {
    time: i64,
    id2: u64,
}

/// The object, if there is one, and the start of each of its lists that is not empty.
pub async fn object(
    State(routes): State<Routes>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failed> {
    let (routes, id) = (&routes, parse_id(&id)?);
    let schema = Types::load(routes).await?;
    let atypes = &schema.0.assoc_types;
    let count = |atype: &v1::AssocType| {
        Call::AssocCount(v1::AssocCountRequest {
            id1: Some(id),
            atype: atype.name.clone(),
            options: options(),
        })
    };
    let mut replies =
        batch(routes, [get(id)].into_iter().chain(atypes.iter().map(count)).collect())
            .await?
            .into_iter();
    let object = match replies.next() {
        Some(Ok(Reply::ObjGet(found))) => found.object,
        Some(Err(error)) if error.reason != Reason::NoObject => return Err(error.into()),
        _ => None,
    };
    let mut lists = Vec::new();
    for (atype, reply) in atypes.iter().zip(replies) {
        if let Reply::AssocCount(v1::AssocCountResponse { count: count @ 1.. }) = reply? {
            let page = read_page(routes, &schema, id, &atype.name, None).await?;
            lists.push(json!({ "atype": atype.name, "count": count.to_string(), "page": page }));
        }
    }
    let object = object.map(|object| {
        let (label, fields) = (schema.label(&object), schema.object_texts(&object));
        let version = object.version.to_string();
        json!({ "otype": object.otype, "label": label, "version": version, "fields": fields })
    });
    Ok(Json(json!({ "id": id.to_string(), "object": object, "lists": lists })))
}

pub async fn page(
    State(routes): State<Routes>,
    Path((id, atype)): Path<(String, String)>,
    Query(After { time, id2 }): Query<After>,
) -> Result<Json<Value>, Failed> {
    Ok(Json(
        read_page(
            &routes,
            &Types::load(&routes).await?,
            parse_id(&id)?,
            &atype,
            Some(v1::Cursor { time, id2 }),
        )
        .await?,
    ))
}

async fn read_page(
    routes: &Routes,
    schema: &Types,
    id1: u64,
    atype: &str,
    after: Option<v1::Cursor>,
) -> Result<Value, Failed> {
    let request = v1::AssocRangeRequest {
        id1: Some(id1),
        atype: atype.into(),
        limit: PAGE,
        after,
        options: options(),
        ..Default::default()
    };
    let page = TaoServiceClient::new(routes.clone()).assoc_range(request).await?.into_inner();
    let targets = batch(routes, page.assocs.iter().map(|assoc| get(assoc.id2)).collect()).await?;
    let entries = page.assocs.into_iter().zip(targets).map(|(assoc, target)| {
        // The target object only supplies a label, so a failure to read it is ignored.
        let target = if let Ok(Reply::ObjGet(found)) = target { found.object } else { None };
        json!({
            "id2": assoc.id2.to_string(),
            "time": assoc.time.to_string(),
            "fields": schema.assoc_texts(atype, &assoc),
            "otype": target.as_ref().map_or("", |object| &object.otype),
            "label": target.as_ref().map(|it| schema.label(it)).unwrap_or_default(),
        })
    });
    Ok(json!({ "entries": entries.collect::<Vec<_>>(), "has_more": page.has_more }))
}

async fn batch(routes: &Routes, calls: Vec<Call>) -> Result<Vec<Result<Reply, Error>>, Failed> {
    let mut replies = Vec::new();
    for calls in calls.chunks(limits::BATCH_OPERATIONS) {
        let operations = calls
            .iter()
            .map(|call| v1::Operation { call: Some(call.clone()), ..Default::default() })
            .collect();
        let outcomes = TaoServiceClient::new(routes.clone())
            .batch(v1::BatchRequest { operations })
            .await?
            .into_inner()
            .outcomes;
        replies.extend(outcomes.into_iter().map(|outcome| match outcome.reply {
            Some(Reply::Error(error)) => Err(error.into()),
            reply => reply.ok_or_else(Error::wrong_reply),
        }));
    }
    Ok(replies)
}

fn parse_id(text: &str) -> Result<u64, Error> {
    text.trim().parse().map_err(|_| {
        Reason::Malformed.because(format!(
            "{} is no id; write a whole number from 0 to {}",
            Excerpt(text),
            u64::MAX
        ))
    })
}

fn options() -> Option<v1::ReadOptions> {
    Some(v1::ReadOptions { no_fill: true, ..Default::default() })
}

fn get(id: u64) -> Call {
    Call::ObjGet(v1::ObjGetRequest { id: Some(id), options: options(), ..Default::default() })
}
