//! A node's first and last term. When it joins, it brings in its state as a single broker. When it is
//! removed, it hands over its sessions and its retained messages.

use super::Node;
use super::rounds::Round;
use crate::model::{Claim, ClientId, ShardId};
use crate::shard::{ClusterCommand, Cursor};
use futures_util::{StreamExt, stream};

const SESSIONS_AT_ONCE: usize = 256;

impl Node {
    /// Prepares the node for clients. It may accept them once the membership list says that it has
    /// merged its retained messages.
    pub async fn prepare(&self) {
        self.is_linked.wait().await;
        // From here on every node sends it all retained writes, and all others have the earlier ones.
        self.round(Round::Flush).await;
        if !self.has_merged_retained.get() {
            self.each_page(|page| self.adopt_sessions(page)).await;
            self.yield_retained().await;
            self.has_merged_retained.set(true);
        }
    }

    /// Calls `act` for each page of client ids, and adds up its results.
    pub(super) async fn each_page(
        &self,
        act: impl AsyncFn(Vec<(ClientId, bool)>) -> usize,
    ) -> usize {
        let mut count = 0;
        for shard in 0..self.engine.shards.len() as ShardId {
            let mut next = Some(Cursor::default());
            while let Some(from) = next {
                let page = self.ask(shard, |reply| ClusterCommand::ListClaims(from, reply)).await;
                next = page.next;
                count += act(page.value).await;
            }
        }
        count
    }

    async fn adopt_sessions(&self, page: Vec<(ClientId, bool)>) -> usize {
        let adopt = |(client_id, _): (ClientId, bool)| async move {
            // If the cluster has the client id, its session is the one that is in use.
            let (epoch, holders) = self.ask_directory(&client_id).await;
            let claim = if holders.is_empty() { Claim::At(epoch) } else { Claim::Outdated };
            let shard = self.shard_of(&client_id);
            self.ask(shard, |reply| ClusterCommand::AdoptSession(client_id, claim, reply)).await;
        };
        let unknown = page.into_iter().filter(|(_, is_known)| !is_known);
        stream::iter(unknown).map(adopt).buffer_unordered(SESSIONS_AT_ONCE).count().await
    }

    /// Moves all its sessions and retained messages to `successor`, and counts the sessions. It must
    /// have no clients.
    pub async fn hand_over_state(&self, successor: &Self) -> usize {
        let pass = |(client_id, _): (ClientId, bool)| async move {
            let has_moved = successor.claim_for_session(client_id.clone()).await;
            // One that is still here is outdated: its client is connected to another node.
            self.drop_session(client_id, None).await;
            usize::from(has_moved)
        };
        let pass_all = |page| {
            stream::iter(page)
                .map(pass)
                .buffer_unordered(SESSIONS_AT_ONCE)
                .fold(0, async |sum, one| sum + one)
        };
        let moved = self.each_page(pass_all).await;
        self.flush_backlogs().await;
        successor.adopt_retained(self).await;
        moved
    }
}
