//! One node's part of a list.

use super::{Site, client};
use crate::shard::{ClientView, Found, Selection, Shard};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// A search gives up its page after this many calls to shards.
const CALLS_MAX: usize = 256;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum List {
    Sessions { search: String, connected: Option<bool>, queued: Option<bool> },
    Presence,
}

/// A shard, and a slot in it.
pub type Place = (usize, u32);

#[derive(Deserialize, Serialize)]
pub struct Stretch {
    pub items: Vec<Box<RawValue>>,
    pub next: Option<Place>,
}

#[derive(Serialize)]
pub struct Client {
    #[serde(flatten)]
    view: ClientView,
    listener: Option<String>,
}

#[derive(Serialize)]
struct Item<'a, T> {
    #[serde(flatten)]
    item: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
}

impl Site {
    pub async fn list(
        &self,
        list: List,
        from: Place,
        most: usize,
    ) -> Result<Option<Stretch>, String> {
        if from.0 >= self.mailboxes.len() {
            return Ok(None);
        }
        Ok(Some(match list {
            List::Presence => self.gather(from, most, Shard::list_present, |event| event).await?,
            List::Sessions { search, connected, queued } => {
                let selection = Selection { search, connected, queued };
                let list =
                    move |shard: &Shard, from, most| shard.list_sessions(from, most, &selection);
                self.gather(from, most, list, |view| self.client(view)).await?
            }
        }))
    }

    /// What the shards list, one after another.
    async fn gather<T: Send + 'static, U: Serialize>(
        &self,
        from: Place,
        limit: usize,
        list: impl Fn(&Shard, u32, usize) -> Found<T> + Clone + Send + 'static,
        show: impl Fn(T) -> U,
    ) -> Result<Stretch, String> {
        let (mut items, mut next, shards) = (Vec::new(), Some(from), self.mailboxes.len());
        for _ in 0..CALLS_MAX {
            let Some((shard, from)) = next.filter(|_| items.len() < limit) else { break };
            let (list, most) = (list.clone(), limit - items.len());
            let (found, more) = self.ask(shard, move |shard| list(shard, from, most)).await?;
            for item in found {
                let item = to_raw_value(&Item { item: show(item), node: self.label() });
                items.push(item.map_err(|error| error.to_string())?);
            }
            next =
                more.map(|from| (shard, from)).or((shard + 1 < shards).then_some((shard + 1, 0)));
        }
        Ok(Stretch { items, next })
    }

    pub fn client(&self, view: ClientView) -> Client {
        let mut urls = self.control.url_listeners.iter().zip(&self.control.urls);
        let listener = urls.find(|&(&number, _)| Some(number) == view.listener);
        Client { listener: listener.map(|(_, url)| url.clone()), view }
    }

    pub async fn flapping(&self) -> Result<Vec<Value>, String> {
        let mut all = Vec::new();
        for shard in 0..self.mailboxes.len() {
            let found = self.ask(shard, |shard| shard.list_flapping()).await?;
            all.extend(found.iter().map(|(id, flap)| self.labelled(client::flapping(id, flap))));
        }
        Ok(all)
    }
}
