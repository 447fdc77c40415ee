use super::{Admin, Failure, Reply};
use crate::broker::query::{List, ListChunk, ListPosition, MissingNode, Query};
use axum::Json;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const USUAL_ITEMS: usize = 100;
const ITEMS_MAX: usize = 1000;

/// A node, its term, and a place in it.
type Cursor = (String, u64, ListPosition);

/// The parameters of a list. Each route refuses those that it has no use for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    limit: Option<usize>,
    after: Option<String>,
    pub search: Option<String>,
    pub connected: Option<bool>,
    pub queued: Option<bool>,
    pub filter: Option<String>,
    pub prefix: Option<String>,
}

#[derive(Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    next: Option<String>,
    /// Nodes whose items belong on this page, and are not there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissingNode>,
}

impl Listing {
    /// The limit and the cursor. `known` are the route's own parameters.
    pub fn start<C: DeserializeOwned>(&self, known: &[&str]) -> Reply<(usize, Option<C>)> {
        let given = [
            ("search", self.search.is_some()),
            ("connected", self.connected.is_some()),
            ("queued", self.queued.is_some()),
            ("filter", self.filter.is_some()),
            ("prefix", self.prefix.is_some()),
        ];
        if let Some((name, _)) = given.iter().find(|(name, given)| *given && !known.contains(name))
        {
            return Err(Failure::bad_request(format!("this list has no parameter `{name}`")));
        }
        let limit = self.limit.unwrap_or(USUAL_ITEMS);
        if !(1..=ITEMS_MAX).contains(&limit) {
            return Err(Failure::bad_request(format!(
                "limit is {limit}; it must be 1 to {ITEMS_MAX}"
            )));
        }
        let decode =
            |text: &String| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
        let cursor = self.after.as_ref().map(|text| decode(text).ok_or_else(bad_cursor));
        Ok((limit, cursor.transpose()?))
    }

    /// A page of a list that is at hand, and sorted by `key`.
    pub fn page<T, K: Ord + Serialize + DeserializeOwned>(
        &self,
        known: &[&str],
        sorted: impl Iterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> Reply<Page<T>> {
        let (limit, after) = self.start::<K>(known)?;
        let mut rest =
            sorted.skip_while(|item| after.as_ref().is_some_and(|after| key(item) <= *after));
        let items: Vec<T> = rest.by_ref().take(limit).collect();
        let next = rest.next().and(items.last()).map(key);
        Ok(Page::new(items, next))
    }

    /// A page of what the nodes list, one after another.
    pub async fn gather(
        &self,
        admin: &Admin,
        known: &[&str],
        list: List,
    ) -> Reply<Page<Box<RawValue>>> {
        let (limit, after) = self.start::<Cursor>(known)?;
        let (mut items, mut missing) = (Vec::new(), Vec::new());
        let nodes = admin.broker.nodes().into_iter();
        for node in nodes.filter(|node| after.as_ref().is_none_or(|after| node.name >= after.0)) {
            // A node that has changed hands has its sessions in other places, so it starts over.
            let place =
                after.as_ref().filter(|after| (&after.0, after.1) == (&node.name, node.term));
            let mut next = Some(place.map(|after| after.2).unwrap_or_default());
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
            if let Some(place) = next {
                return Ok(Page {
                    missing,
                    ..Page::new(items, Some((node.name, node.term, place)))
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

fn bad_cursor() -> Failure {
    Failure::bad_request("`after` is not the `next` of a page of this list")
}
