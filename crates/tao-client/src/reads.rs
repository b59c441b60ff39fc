//! The reads.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use futures_util::future::join;
use futures_util::{Stream, TryStreamExt, stream};
use tao_model::FeatureLevel;
use tao_proto::v1;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_client::TaoServiceClient;

use crate::retry::CallKind;
use crate::{Assoc, Client, Cursor, Error, Object, ObjectPage, Page, Reason, Result, Value};

/// Many readers of a stream stop early, so its pages start small and grow.
const STREAM_PAGES: std::ops::Range<u32> = 100..6000;

impl Client {
    /// Reads an object. `None` if there is none with that id.
    pub async fn obj_get(&self, id: u64) -> Result<Option<Arc<Object>>> {
        let hot = &self.shared.hot;
        let held = hot.get(id);
        let known_version = held.as_ref().map_or(0, |object| object.version);
        let call =
            |options| Call::ObjGet(v1::ObjGetRequest { id: Some(id), options, known_version });
        let (object, is_hot) = match self.read(id, call).await {
            Ok(Reply::ObjGet(found)) if found.not_modified => return Ok(held),
            Ok(Reply::ObjGet(found)) => (found.object.map(Object::from_wire), found.hot),
            Ok(_) => return Err(Error::wrong_reply()),
            Err(error) if error.reason == Reason::NoObject => (None, false),
            Err(error) => return Err(error),
        };
        let object = object.map(Arc::new);
        match &object {
            Some(object) if is_hot => hot.keep(object),
            _ if held.is_some() => hot.forget(id),
            _ => {}
        }
        Ok(object)
    }

    /// Reads the object that has a value in a unique field. `None` if no object has it. A lost token
    /// is treated as in [`query`](Self::query).
    pub async fn obj_lookup(
        &self,
        otype: &str,
        field: &str,
        value: impl Into<Value>,
    ) -> Result<Option<Object>> {
        let (value, options) = (Some(value.into().into_wire()), Some(self.options_for_any_shard()));
        let call = Call::ObjLookup(v1::ObjLookupRequest {
            otype: otype.into(),
            field: field.into(),
            value,
            options,
        });
        let tier = &self.shared.tier;
        match tier
            .call(tier.any_shard(), call, &mut self.retry(CallKind::Read))
            .await
            .map_err(Error::new)
        {
            Ok(Reply::ObjLookup(found)) => Ok(found.object.map(Object::from_wire)),
            Ok(_) => Err(Error::wrong_reply()),
            Err(error) if error.reason == Reason::NoObject => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A page of all objects of a type, from the databases. `after` is the [`next`](ObjectPage::next) of
    /// the page before. A limit of 0 means 100, and the most is 1,000.
    pub async fn obj_list(
        &self,
        otype: &str,
        after: Option<&str>,
        limit: u32,
    ) -> Result<ObjectPage> {
        self.shared
            .tier
            .map()
            .level()
            .require(FeatureLevel::JOBS, "ObjList")
            .map_err(Error::new)?;
        let request = v1::ObjListRequest {
            otype: otype.into(),
            limit,
            after: after.unwrap_or_default().into(),
        };
        let send = |channel, request| async move {
            TaoServiceClient::new(channel).obj_list(request).await
        };
        let v1::ObjListResponse { objects, next } =
            self.unary(CallKind::Read, request, send).await?;
        Ok(ObjectPage {
            objects: objects.into_iter().map(Object::from_wire).collect(),
            next: Some(next).filter(|it| !it.is_empty()),
        })
    }

    /// The associations from `id1` to any of `id2s` whose time is within `times`, in list order.
    /// Pass `..` for any time; a lower bound often saves a trip to the database.
    pub async fn assoc_get(
        &self,
        id1: u64,
        atype: &str,
        id2s: &[u64],
        times: impl RangeBounds<i64>,
    ) -> Result<Vec<Assoc>> {
        let ((low, high), atype, id2s) = (inclusive(&times), atype.into(), id2s.into());
        let request =
            |options| v1::AssocGetRequest { id1: Some(id1), atype, id2s, high, low, options };
        match self.read(id1, |options| Call::AssocGet(request(options))).await? {
            Reply::AssocGet(found) => Ok(Page::from_wire(found.assocs, false).assocs),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Whether an association exists. If its type has an inverse, the shorter of the two lists is
    /// read. For example, a like is looked up in the user's list, however popular the post is.
    pub async fn assoc_exists(&self, id1: u64, atype: &str, id2: u64) -> Result<bool> {
        let inverse = self.shared.tier.map().routes.inverses.get(atype).cloned();
        let mut side = (id1, atype, id2);
        if let Some(inverse) = &inverse {
            match join(self.assoc_count(id1, atype), self.assoc_count(id2, inverse)).await {
                // The session has now dropped the lost token, so no later read would report it.
                (Err(error), _) | (_, Err(error)) if error.reason == crate::Reason::TokenLost => {
                    return Err(error);
                }
                (Ok(0), _) | (_, Ok(0)) => return Ok(false),
                (Ok(forth), Ok(back)) if forth <= back => {}
                // If one count cannot be read, use the other side.
                (Ok(_), Err(_)) => {}
                (Err(error), Err(_)) => return Err(error),
                (_, Ok(_)) => side = (id2, inverse, id1),
            }
        }
        Ok(!self.assoc_get(side.0, side.1, &[side.2], ..).await?.is_empty())
    }

    /// The length of a list.
    pub async fn assoc_count(&self, id1: u64, atype: &str) -> Result<u64> {
        let request =
            |options| v1::AssocCountRequest { id1: Some(id1), atype: atype.into(), options };
        match self.read(id1, |options| Call::AssocCount(request(options))).await? {
            Reply::AssocCount(found) => Ok(found.count),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Up to `limit` entries of a list, after skipping `pos`. A limit of 0 means 100.
    pub async fn assoc_range(&self, id1: u64, atype: &str, pos: u64, limit: u32) -> Result<Page> {
        self.assoc_range_after(id1, atype, None, pos, limit).await
    }

    /// As [`assoc_range`](Self::assoc_range), but `pos` counts from a cursor if there is one.
    pub async fn assoc_range_after(
        &self,
        id1: u64,
        atype: &str,
        after: Option<Cursor>,
        pos: u64,
        limit: u32,
    ) -> Result<Page> {
        let (atype, after) =
            (atype.into(), after.map(|Cursor { time, id2 }| v1::Cursor { time, id2 }));
        let request = |options| v1::AssocRangeRequest {
            id1: Some(id1),
            atype,
            pos,
            limit,
            after,
            options,
            oldest_first: self.oldest_first,
        };
        match self.read(id1, |options| Call::AssocRange(request(options))).await? {
            Reply::AssocRange(page) => Ok(Page::from_wire(page.assocs, page.has_more)),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Up to `limit` entries whose time is within `times`, from the start or after a cursor. With
    /// `..` and [`Page::next`], this pages through a list without skipping or repeating entries.
    pub async fn assoc_time_range(
        &self,
        id1: u64,
        atype: &str,
        times: impl RangeBounds<i64>,
        after: Option<Cursor>,
        limit: u32,
    ) -> Result<Page> {
        let ((low, high), atype) = (inclusive(&times), atype.into());
        let after = after.map(|Cursor { time, id2 }| v1::Cursor { time, id2 });
        let request = |options| v1::AssocTimeRangeRequest {
            id1: Some(id1),
            atype,
            high,
            low,
            limit,
            after,
            options,
            oldest_first: self.oldest_first,
        };
        match self.read(id1, |options| Call::AssocTimeRange(request(options))).await? {
            Reply::AssocTimeRange(page) => Ok(Page::from_wire(page.assocs, page.has_more)),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// A whole list, latest first, fetched page by page as it is read.
    pub fn assoc_stream(
        &self,
        id1: u64,
        atype: &str,
    ) -> impl Stream<Item = Result<Assoc>> + Send + Unpin + use<> {
        let first = Some((self.clone(), atype.to_owned(), None, STREAM_PAGES.start));
        let pages = stream::try_unfold(first, move |next| async move {
            let Some((client, atype, after, limit)) = next else { return Ok(None) };
            let page = client.assoc_time_range(id1, &atype, .., after, limit).await?;
            let limit = STREAM_PAGES.end.min(limit * 4);
            let next = page.next().map(|after| (client, atype, Some(after), limit));
            Ok(Some((stream::iter(page.assocs.into_iter().map(Ok)), next)))
        });
        Box::pin(pages.try_flatten())
    }
}

/// Converts a range to inclusive low and high bounds. `None` means unbounded.
pub fn inclusive(times: &impl RangeBounds<i64>) -> (Option<i64>, Option<i64>) {
    let bound = |bound: Bound<&i64>, inwards| match bound {
        Bound::Included(time) => Some(Some(*time)),
        Bound::Excluded(time) => time.checked_add(inwards).map(Some),
        Bound::Unbounded => Some(None),
    };
    let nothing = (Some(1), Some(0));
    bound(times.start_bound(), 1).zip(bound(times.end_bound(), -1)).unwrap_or(nothing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_range_becomes_inclusive_bounds() {
        assert_eq!(inclusive(&..), (None, None));
        assert_eq!(inclusive(&(3..7)), (Some(3), Some(6)));
        assert_eq!(inclusive(&(..=7)), (None, Some(7)));
        assert_eq!(inclusive(&(..i64::MIN)), (Some(1), Some(0)));
    }
}
