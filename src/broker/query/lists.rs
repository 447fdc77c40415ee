//! One node's part of a list.

use super::{NodeHandle, client};
use crate::shard::{ClientView, Command, Cursor, Paged, Reply, Selection};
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
pub type ListPosition = (usize, Cursor);

#[derive(Deserialize, Serialize)]
pub struct ListChunk {
    pub items: Vec<Box<RawValue>>,
    pub next: Option<ListPosition>,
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

impl NodeHandle {
    pub async fn list(
        &self,
        list: List,
        from: ListPosition,
        most: usize,
    ) -> Result<Option<ListChunk>, String> {
        if from.0 >= self.shards.len() {
            return Ok(None);
        }
        Ok(Some(match list {
            List::Presence => {
                let list = |from, most, reply| Command::ListPresent { from, most, reply };
                self.gather(from, most, list, |event| event).await?
            }
            List::Sessions { search, connected, queued } => {
                let selection = Selection { search, connected, queued };
                let list = |from, most, reply| Command::ListSessions {
                    from,
                    most,
                    selection: selection.clone(),
                    reply,
                };
                self.gather(from, most, list, |view| self.client(view)).await?
            }
        }))
    }

    /// What the shards list, one after another.
    async fn gather<T: Send + 'static, U: Serialize>(
        &self,
        from: ListPosition,
        limit: usize,
        list: impl Fn(Cursor, usize, Reply<Paged<Vec<T>>>) -> Command,
        show: impl Fn(T) -> U,
    ) -> Result<ListChunk, String> {
        let (mut items, mut next, shards) = (Vec::new(), Some(from), self.shards.len());
        for _ in 0..CALLS_MAX {
            let Some((shard, from)) = next.filter(|_| items.len() < limit) else { break };
            let most = limit - items.len();
            let Paged { value: found, next: more } =
                self.ask(shard, |reply| list(from, most, reply)).await?;
            for item in found {
                let item = to_raw_value(&Item { item: show(item), node: self.label() });
                items.push(item.map_err(|error| error.to_string())?);
            }
            next = more
                .map(|from| (shard, from))
                .or((shard + 1 < shards).then_some((shard + 1, Cursor::default())));
        }
        Ok(ListChunk { items, next })
    }

    pub fn client(&self, view: ClientView) -> Client {
        let mut urls = self.broker.url_listeners.iter().zip(&self.broker.urls);
        let listener = urls.find(|&(&number, _)| Some(number) == view.listener);
        Client { listener: listener.map(|(_, url)| url.clone()), view }
    }

    pub async fn flapping(&self) -> Result<Vec<Value>, String> {
        let mut all = Vec::new();
        for shard in 0..self.shards.len() {
            let found = self.ask(shard, Command::ListFlapping).await?;
            all.extend(found.iter().map(|(id, flap)| self.labelled(client::flapping(id, flap))));
        }
        Ok(all)
    }
}
