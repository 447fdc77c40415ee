//! Cuts lists into pages, and encodes their cursors.

use super::{Admin, ApiError, ApiResult};
use crate::api::query::{List, ListChunk, ListPosition, Query};
use crate::api::{ListQuery, Page};
use axum::Json;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// A node, its term, and a position in its list.
type ClusterCursor = (String, u64, ListPosition);

impl ListQuery {
    /// Returns the limit and the cursor. `known` are the route's own parameters.
    pub fn start<C: DeserializeOwned>(&self, known: &[&str]) -> ApiResult<(usize, Option<C>)> {
        let given = [
            ("search", self.search.is_some()),
            ("connected", self.connected.is_some()),
            ("queued", self.queued.is_some()),
            ("filter", self.filter.is_some()),
            ("prefix", self.prefix.is_some()),
        ];
        if let Some((name, _)) = given.iter().find(|(name, given)| *given && !known.contains(name))
        {
            return Err(ApiError::bad_request(format!("this list has no parameter `{name}`")));
        }
        let limit = self.limit.unwrap_or(Self::DEFAULT_LIMIT);
        let most = Self::LIMIT_MAX;
        if !(1..=most).contains(&limit) {
            return Err(ApiError::bad_request(format!("limit is {limit}; it must be 1 to {most}")));
        }
        let decode =
            |text: &String| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
        let cursor = self.after.as_ref().map(|text| decode(text).ok_or_else(bad_cursor));
        Ok((limit, cursor.transpose()?))
    }

    /// Returns a page of a list that is in memory, and sorted by `key`.
    pub fn page<T, K: Ord + Serialize + DeserializeOwned>(
        &self,
        known: &[&str],
        sorted: impl Iterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> ApiResult<Page<T>> {
        let (limit, after) = self.start::<K>(known)?;
        let mut rest =
            sorted.skip_while(|item| after.as_ref().is_some_and(|after| key(item) <= *after));
        let items: Vec<T> = rest.by_ref().take(limit).collect();
        let next = rest.next().and(items.last()).map(key);
        Ok(Page::new(items, next))
    }

    /// Returns a page of what the nodes list, one node after another.
    pub(super) async fn gather(
        &self,
        admin: &Admin,
        known: &[&str],
        list: List,
    ) -> ApiResult<Page<Box<RawValue>>> {
        let (limit, after) = self.start::<ClusterCursor>(known)?;
        let mut items = Vec::new();
        let mut missing = Vec::new();
        let nodes = admin.broker.nodes().into_iter();
        for node in nodes.filter(|node| after.as_ref().is_none_or(|after| node.name >= after.0)) {
            // In a new term a node's sessions have other positions, so its list starts over.
            let position =
                after.as_ref().filter(|after| (&after.0, after.1) == (&node.name, node.term));
            let mut next = Some(position.map(|after| after.2).unwrap_or_default());
            if let (Some(from), most @ 1..) = (next, limit.saturating_sub(items.len())) {
                let query = Query::List { list: list.clone(), from, most };
                next = match admin.broker.ask_node::<Option<ListChunk>>(&node, query).await {
                    Ok(chunk) => {
                        let chunk = chunk.ok_or_else(bad_cursor)?;
                        items.extend(chunk.items);
                        chunk.next
                    }
                    Err(node) => {
                        admin.tolerate(&node)?;
                        missing.push(node);
                        None
                    }
                };
            }
            if let Some(position) = next {
                return Ok(Page {
                    missing,
                    ..Page::new(items, Some((node.name, node.term, position)))
                });
            }
        }
        Ok(Page { missing, ..Page::new(items, None::<()>) })
    }
}

impl<T> Page<T> {
    pub fn new(items: Vec<T>, next: Option<impl Serialize>) -> Self {
        let next = next.and_then(|cursor| serde_json::to_vec(&cursor).ok());
        Self {
            items,
            next: next.map(|cursor| BASE64_URL_SAFE_NO_PAD.encode(cursor)),
            missing: Vec::new(),
        }
    }

    pub fn json<U>(self, show: impl FnMut(T) -> U) -> Json<Page<U>> {
        Json(Page {
            items: self.items.into_iter().map(show).collect(),
            next: self.next,
            missing: self.missing,
        })
    }
}

fn bad_cursor() -> ApiError {
    ApiError::bad_request("`after` is not the `next` of a page of this list")
}
