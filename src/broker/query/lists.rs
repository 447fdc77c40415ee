//! Answers the queries for one node's part of a list.

use super::{NodeHandle, QueryError};
use crate::api::query::{List, ListChunk, ListPosition};
use crate::api::{Flapping, PresenceEvent};
use crate::shard::{Command, Cursor, Paged, Reply, Selection};
use serde::Serialize;
use serde_json::value::to_raw_value;

/// A search ends its page after this many commands to shards.
const COMMANDS_MAX: usize = 256;

impl NodeHandle {
    /// Returns up to `most` items, or `None` if `from` is no position on this node.
    pub async fn list(
        &self,
        list: List,
        from: ListPosition,
        most: usize,
    ) -> Result<Option<ListChunk>, QueryError> {
        if from.0 >= self.shards.len() {
            return Ok(None);
        }
        let chunk = match list {
            List::Presence => {
                let command = |from, most, reply| Command::ListPresent { from, most, reply };
                let describe = |event| PresenceEvent::new(&event, self.label());
                self.collect(from, most, command, describe).await?
            }
            List::Sessions { search, connected, queued } => {
                let selection = Selection { search, connected, queued };
                let command = |from, most, reply| Command::ListSessions {
                    from,
                    most,
                    selection: selection.clone(),
                    reply,
                };
                self.collect(from, most, command, |view| self.describe_client(view)).await?
            }
        };
        Ok(Some(chunk))
    }

    pub async fn flapping(&self) -> Result<Vec<Flapping>, QueryError> {
        let mut all = Vec::new();
        for shard in self.shards.iter() {
            let found = self.wait_for("a shard", shard.ask(Command::ListFlapping)).await?;
            all.extend(found.iter().map(|(id, flap)| self.describe_flap(id, flap)));
        }
        Ok(all)
    }

    /// Collects items from one shard after another.
    async fn collect<T: Send + 'static, U: Serialize>(
        &self,
        from: ListPosition,
        limit: usize,
        command: impl Fn(Cursor, usize, Reply<Paged<Vec<T>>>) -> Command,
        describe: impl Fn(T) -> U,
    ) -> Result<ListChunk, QueryError> {
        let mut items = Vec::new();
        let mut next = Some(from);
        for _ in 0..COMMANDS_MAX {
            let Some((shard, from)) = next.filter(|_| items.len() < limit) else { break };
            let most = limit - items.len();
            let answer = self.shards[shard].ask(|reply| command(from, most, reply));
            let page = self.wait_for("a shard", answer).await?;
            for item in page.value {
                items.push(to_raw_value(&describe(item))?);
            }
            next = match page.next {
                Some(from) => Some((shard, from)),
                None if shard + 1 < self.shards.len() => Some((shard + 1, Cursor::default())),
                None => None,
            };
        }
        Ok(ListChunk { items, next })
    }
}
