use super::{Admin, Failure, Reply};
use crate::shard::{Found, Shard};
use axum::Json;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const USUAL_ITEMS: usize = 100;
const ITEMS_MAX: usize = 1000;
/// A search gives up its page after this many calls to shards.
const CALLS_MAX: usize = 256;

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

    /// A page of what the shards list, one after another.
    pub async fn gather<T: Send + 'static>(
        &self,
        admin: &Admin,
        known: &[&str],
        list: impl Fn(&Shard, u32, usize) -> Found<T> + Clone + Send + 'static,
    ) -> Reply<Page<T>> {
        let ((limit, after), shards) = (self.start(known)?, admin.control.mailboxes.len());
        let (mut items, mut next) = (Vec::new(), Some(after.unwrap_or((0, 0))));
        for _ in 0..CALLS_MAX {
            let Some((shard, from)) = next.filter(|_| items.len() < limit) else { break };
            if shard >= shards {
                return Err(bad_cursor());
            }
            let (list, most) = (list.clone(), limit - items.len());
            let (found, more) = admin.ask(shard, move |shard| list(shard, from, most)).await?;
            items.extend(found);
            next =
                more.map(|from| (shard, from)).or((shard + 1 < shards).then_some((shard + 1, 0)));
        }
        Ok(Page::new(items, next))
    }
}

impl<T> Page<T> {
    pub fn new(items: Vec<T>, next: Option<impl Serialize>) -> Self {
        let next = next.and_then(|cursor| serde_json::to_vec(&cursor).ok());
        Self { items, next: next.map(|cursor| BASE64_URL_SAFE_NO_PAD.encode(cursor)) }
    }

    pub fn json<U>(self, show: impl FnMut(T) -> U) -> Json<Page<U>> {
        Json(Page { items: self.items.into_iter().map(show).collect(), next: self.next })
    }
}

fn bad_cursor() -> Failure {
    Failure::bad_request("`after` is not the `next` of a page of this list")
}
