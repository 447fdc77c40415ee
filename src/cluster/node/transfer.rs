//! The requests that move a session, from both sides. `shard/cluster/export.rs` explains the
//! design.

use super::Node;
use super::rounds::Round;
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::model::{ClientId, Epoch, MessageBuf, StoredId};
use crate::shard::{
    Announcement, ClusterCommand, ImportOutcome, LastImport, QueueExport, QueuePage, SessionExport,
};
use crate::store::LoadRequest;
use ahash::HashMap;
use std::cell::{Cell, RefCell};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A node that has not asked for its next page in this time starts over.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(60);

/// The remaining parts of the queues that other nodes are fetching, each with the time of the last
/// request.
#[derive(Default)]
pub struct QueueExports(RefCell<HashMap<(ClientId, Epoch), (QueueExport, Instant)>>);

impl QueueExports {
    pub fn forget_abandoned(&self) {
        self.0.borrow_mut().retain(|_, (_, asked_at)| asked_at.elapsed() < EXPORT_TIMEOUT);
    }
}

/// Cleans up after an import that does not finish.
struct ImportGuard<'a> {
    node: &'a Node,
    client_id: &'a ClientId,
}

impl Drop for ImportGuard<'_> {
    fn drop(&mut self) {
        let Self { node, client_id } = *self;
        node.in_order(node.shard_of(client_id), ClusterCommand::CancelImport(client_id.clone()));
    }
}

impl Node {
    /// Imports a session, and returns whether the other node still had it. Once `is_importing` is
    /// set, this must not be cancelled.
    pub(super) async fn fetch(
        &self,
        from: u32,
        client_id: &ClientId,
        epoch: Epoch,
        filters: &[Arc<str>],
        is_importing: &Cell<bool>,
    ) -> bool {
        let shard = self.shard_of(client_id);
        let guard = ImportGuard { node: self, client_id };
        let _interest = Announcement::new(self.uplink.clone(), filters.to_vec());
        let has_groups = loop {
            self.in_order(
                shard,
                ClusterCommand::BeginBuffering(client_id.clone(), filters.to_vec()),
            );
            // After this, every message that is not buffered here is at the old node.
            self.round(Round::Flush).await;
            is_importing.set(true);
            let Some(rest) = self.fetch_pages(from, client_id, epoch).await else { return false };
            // After this, every message that is both in the export and sent here has arrived.
            self.round(Round::Ping).await;
            let (session, last_page) = rest;
            let has_groups = session.has_groups();
            let finish = |reply| {
                let client_id = client_id.clone();
                ClusterCommand::FinishImport(Box::new(LastImport {
                    client_id,
                    epoch,
                    session,
                    last_page,
                    reply,
                }))
            };
            if self.ask_in_order(shard, finish).await == ImportOutcome::Done {
                break has_groups;
            }
            log::warn!(
                "the move of client {client_id:?} starts over, as its message buffer overflowed"
            );
        };
        // There is nothing to cancel, and a command in order holds up all shards.
        std::mem::forget(guard);
        if has_groups {
            // Before its groups leave the old node, all nodes must know of this one and have
            // nothing on the way.
            self.round(Round::Flush).await;
        }
        self.counters.sessions_moved_here.add(1);
        true
    }

    /// Logs all pages of the queue but the last, which it returns with the rest of the session.
    async fn fetch_pages(
        &self,
        from: u32,
        client_id: &ClientId,
        epoch: Epoch,
    ) -> Option<(SessionExport, QueuePage)> {
        let shard = self.shard_of(client_id);
        let next = PeerRequest::NextPage(client_id.clone(), epoch);
        loop {
            let PeerReply::Export(export) =
                self.request(from, &PeerRequest::Export(client_id.clone(), epoch)).await?
            else {
                return None;
            };
            let (export, mut page) = *export?;
            loop {
                if page.is_last {
                    return Some((export, page));
                }
                let client_id = client_id.clone();
                let imported = self.ask(shard, |reply| ClusterCommand::ImportPage {
                    client_id,
                    epoch,
                    page,
                    reply,
                });
                let (_, Some(PeerReply::Page(Some(following)))) =
                    tokio::join!(imported, self.request(from, &next))
                else {
                    break;
                };
                page = following;
            }
        }
    }

    pub(super) async fn export_session(
        &self,
        client_id: ClientId,
        epoch: Epoch,
    ) -> Option<(SessionExport, QueuePage)> {
        let copy = |reply| ClusterCommand::Export(client_id.clone(), reply);
        let (mut export, queue) = self.ask_in_order(self.shard_of(&client_id), copy).await?;
        self.read_bodies(export.unread()).await;
        self.exports.0.borrow_mut().insert((client_id.clone(), epoch), (queue, Instant::now()));
        Some((export, self.next_page(client_id, epoch, true).await?))
    }

    pub(super) async fn later_page(&self, client_id: ClientId, epoch: Epoch) -> Option<QueuePage> {
        let id = client_id.clone();
        if !self.ask(self.shard_of(&id), |reply| ClusterCommand::KeepForExport(id, reply)).await {
            return None;
        }
        self.next_page(client_id, epoch, false).await
    }

    async fn next_page(
        &self,
        client_id: ClientId,
        epoch: Epoch,
        is_first: bool,
    ) -> Option<QueuePage> {
        let key = (client_id, epoch);
        let (mut queue, _) = self.exports.0.borrow_mut().remove(&key)?;
        let mut page = queue.next_page(is_first);
        if !page.is_last {
            self.exports.0.borrow_mut().insert(key, (queue, Instant::now()));
        }
        self.read_bodies(page.unread()).await;
        Some(page)
    }

    async fn read_bodies(&self, unread: impl Iterator<Item = (StoredId, &mut Option<MessageBuf>)>) {
        let (ids, slots): (Vec<_>, Vec<_>) = unread.unzip();
        if !ids.is_empty() {
            let (answer, answered) = oneshot::channel();
            let answer = Box::new(|bodies| {
                let _ = answer.send(bodies);
            });
            let _ = self.loads.send(LoadRequest { ids, answer });
            let Ok(bodies) = answered.await else { return pending().await };
            for (slot, (_, body)) in slots.into_iter().zip(bodies) {
                *slot = body;
            }
        }
    }
}
