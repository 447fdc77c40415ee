//! The requests that move a session, from both sides. `shard/node/copy.rs` has the why.

use super::{Node, released};
use crate::cluster::exchange::wire::{Reply, Request};
use crate::model::{ClientId, Epoch};
use crate::shard::{Announcement, QueueCopy, QueuePage, SessionCopy};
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
pub struct Copies(RefCell<HashMap<(ClientId, Epoch), (QueueCopy, Instant)>>);

impl Copies {
    pub fn forget_abandoned(&self) {
        self.0.borrow_mut().retain(|_, (_, asked_at)| asked_at.elapsed() < PATIENCE);
    }
}

/// Ends the catching, also for a session that does not come after all.
struct Catching<'a>(&'a Node, Epoch);

impl Drop for Catching<'_> {
    fn drop(&mut self) {
        let epoch = self.1;
        self.0.in_order(0, move |first| first.end_catching(epoch));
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
        let (caught, _catching) = (filters.to_vec(), Catching(self, epoch));
        self.in_order(0, move |first| first.begin_catching(epoch, caught));
        let _wanted = Announcement::new(self.uplink.clone(), filters.to_vec());
        // What any node has not sent here too is at the old node after this.
        self.request_all(Request::Flush, true).await;
        is_copying.set(true);
        let Some(rest) = self.fetch_pages(from, client_id, epoch).await else { return false };
        // What is in the copy, and was sent here too, has come after this.
        self.request_all(Request::Ping, true).await;
        let ((answer, answered), client_id, has_groups) =
            (released(), client_id.clone(), rest.0.has_groups());
        self.in_order(0, move |first| {
            first.paste_rest(client_id, epoch, rest, |shard| answer(shard, ()))
        });
        answered.await;
        if has_groups {
            // Every node deals to its groups here, and what it dealt before has arrived, when they
            // leave the old node.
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
    ) -> Option<(SessionCopy, QueuePage)> {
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
                let id = client_id.clone();
                let pasted = self.ask(shard, move |shard| shard.paste_page(&id, epoch, &page));
                let (_, Some(Reply::Page(Some(following)))) =
                    tokio::join!(pasted, self.request(from, &next))
                else {
                    break;
                };
                page = following;
            }
            let id = client_id.clone();
            self.ask(shard, move |shard| shard.cancel_paste(&id)).await;
        }
    }

    pub(super) async fn copy_out(
        &self,
        client_id: ClientId,
        epoch: Epoch,
    ) -> Option<(SessionCopy, QueuePage)> {
        let ((answer, answered), id) = (released(), client_id.clone());
        self.in_order(0, |first| first.copy_out(id, answer));
        let (copy, queue) = answered.await?;
        self.copies.0.borrow_mut().insert((client_id.clone(), epoch), (queue, Instant::now()));
        Some((copy, self.next_page(client_id, epoch).await?))
    }

    pub(super) async fn next_page(&self, client_id: ClientId, epoch: Epoch) -> Option<QueuePage> {
        let key = (client_id, epoch);
        let (mut queue, _) = self.copies.0.borrow_mut().remove(&key)?;
        let mut page = queue.next_page();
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
