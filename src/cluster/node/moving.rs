//! The requests that move a session, from both sides. `shard/cluster/export.rs` has the why.

use super::Node;
use crate::cluster::exchange::wire::{Reply, Request};
use crate::model::{ClientId, Epoch};
use crate::shard::{
    Announcement, ClusterCommand, ImportOutcome, LastImport, QueueExport, QueuePage, SessionExport,
};
use crate::store::LoadRequest;
use ahash::HashMap;
use std::cell::{Cell, RefCell};
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// A node that has not asked for its next page in this time starts over.
const PATIENCE: Duration = Duration::from_secs(60);

/// The rests of the queues that other nodes are fetching, each with when it was last asked for.
#[derive(Default)]
pub struct Copies(RefCell<HashMap<(ClientId, Epoch), (QueueExport, Instant)>>);

impl Copies {
    pub fn forget_abandoned(&self) {
        self.0.borrow_mut().retain(|_, (_, asked_at)| asked_at.elapsed() < PATIENCE);
    }
}

/// Clears up after a session that does not come after all.
struct Move<'a>(&'a Node, &'a ClientId, Epoch);

impl Drop for Move<'_> {
    fn drop(&mut self) {
        let (node, client_id, epoch) = (self.0, self.1.clone(), self.2);
        node.in_order(0, ClusterCommand::EndBuffering(epoch));
        node.in_order(node.shard_of(&client_id), ClusterCommand::CancelImport(client_id));
    }
}

impl Node {
    /// Copies a session here, and says whether it was still there. Once `is_copying` is set, it has to be
    /// seen through.
    pub(super) async fn fetch(
        &self,
        from: u32,
        client_id: &ClientId,
        epoch: Epoch,
        filters: &[Arc<str>],
        is_copying: &Cell<bool>,
    ) -> bool {
        let _move = Move(self, client_id, epoch);
        let _wanted = Announcement::new(self.uplink.clone(), filters.to_vec());
        let has_groups = loop {
            self.in_order(0, ClusterCommand::BeginBuffering(epoch, filters.to_vec()));
            // What any node has not sent here, or has not been caught, is at the old node after this.
            self.request_all(Request::Flush, true).await;
            is_copying.set(true);
            let Some(rest) = self.fetch_pages(from, client_id, epoch).await else { return false };
            // What is in the copy, and was sent here too, has come after this.
            self.request_all(Request::Ping, true).await;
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
            if self.ask_in_order(0, finish).await == ImportOutcome::Done {
                break has_groups;
            }
            log::warn!("too much came for client {client_id:?} during its move, which starts over");
        };
        if has_groups {
            // When its groups leave the old node, all nodes deal to this one, and have nothing on the way.
            self.request_all(Request::Flush, true).await;
        }
        self.cluster.counters.sessions_moved_here.add(1);
        true
    }

    /// Logs all pages of the queue but the last, which it returns with the rest of the session.
    async fn fetch_pages(
        &self,
        from: u32,
        client_id: &ClientId,
        epoch: Epoch,
    ) -> Option<(SessionExport, QueuePage)> {
        let (shard, next) = (self.shard_of(client_id), Request::NextPage(client_id.clone(), epoch));
        loop {
            let Reply::Copy(copy) =
                self.request(from, &Request::Copy(client_id.clone(), epoch)).await?
            else {
                return None;
            };
            let (copy, mut page) = *copy?;
            loop {
                if page.is_last {
                    return Some((copy, page));
                }
                let client_id = client_id.clone();
                let pasted = self.ask(shard, |reply| ClusterCommand::ImportPage {
                    client_id,
                    epoch,
                    page,
                    reply,
                });
                let (_, Some(Reply::Page(Some(following)))) =
                    tokio::join!(pasted, self.request(from, &next))
                else {
                    break;
                };
                page = following;
            }
        }
    }

    pub(super) async fn copy_out(
        &self,
        client_id: ClientId,
        epoch: Epoch,
    ) -> Option<(SessionExport, QueuePage)> {
        let (copy, queue) =
            self.ask_in_order(0, |reply| ClusterCommand::Export(client_id.clone(), reply)).await?;
        self.copies.0.borrow_mut().insert((client_id.clone(), epoch), (queue, Instant::now()));
        Some((copy, self.next_page(client_id, epoch, true).await?))
    }

    pub(super) async fn later_page(&self, client_id: ClientId, epoch: Epoch) -> Option<QueuePage> {
        let id = client_id.clone();
        self.ask(self.shard_of(&id), |reply| ClusterCommand::KeepForExport(id, reply))
            .await
            .then_some(())?;
        self.next_page(client_id, epoch, false).await
    }

    async fn next_page(
        &self,
        client_id: ClientId,
        epoch: Epoch,
        is_first: bool,
    ) -> Option<QueuePage> {
        let key = (client_id, epoch);
        let (mut queue, _) = self.copies.0.borrow_mut().remove(&key)?;
        let mut page = queue.next_page(is_first);
        if !page.is_last {
            self.copies.0.borrow_mut().insert(key, (queue, Instant::now()));
        }
        let (ids, places): (Vec<_>, Vec<_>) = page.unread().unzip();
        if !ids.is_empty() {
            let (answer, answered) = oneshot::channel();
            let _ = self
                .loads
                .send(LoadRequest { ids, answer: Box::new(|bodies| _ = answer.send(bodies)) });
            let Ok(bodies) = answered.await else { return pending().await };
            places.into_iter().zip(bodies).for_each(|(place, (_, body))| *place = body);
        }
        Some(page)
    }
}
