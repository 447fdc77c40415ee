//! What a node does for the requests of others.

use super::{Node, released, wait_for};
use crate::cluster::exchange::wire::{Reply, Request};
use crate::model::{ClientId, Epoch};
use crate::reactor::Letter;
use crate::shard::{Held, Newcomer, Objection, SessionCopy};
use crate::store::LoadRequest;
use tokio::sync::oneshot;

/// How many bodies the store is asked for at a time.
const LOAD_MESSAGES: usize = 2048;

impl Node {
    pub(super) async fn answer(&self, request: Request) -> Reply {
        // What it had not got out in its last term goes first, and so do the wills.
        wait_for(&self.is_linked).await;
        match request {
            Request::Ping => {}
            Request::Flush => self.flush().await,
            Request::GiveWay { newcomer, epoch, flush } => {
                return Reply::GaveWay(self.give_way(newcomer, epoch, flush).await);
            }
            Request::Copy(client_id) => {
                return Reply::Copy(self.copy_out(client_id).await.map(Box::new));
            }
            Request::Drop { client_id, epoch, resumed, flush } => {
                self.ask(self.shard_of(&client_id), move |shard| {
                    shard.drop_copy(&client_id, epoch, resumed)
                })
                .await;
                if flush {
                    self.flush().await;
                }
            }
            Request::Retained(_) if !self.is_seeded.get() => return Reply::Retained(None),
            Request::Retained(from) => {
                let (page, next) = self.ask_in_order(|first| first.page_retained(from)).await;
                return Reply::Retained(Some((page.into(), next)));
            }
            Request::Offer(page) => {
                self.ask_in_order(move |first| first.take_retained(&page, false)).await
            }
        }
        Reply::Done
    }

    /// `ask` for the first shard, behind the messages that have come so far.
    pub(super) async fn ask_in_order<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut crate::shard::Shard) -> T + Send + 'static,
    ) -> T {
        let (answer, answered) = released();
        self.in_order(0, |first| {
            let value = call(first);
            answer(first, value);
        });
        answered.await
    }

    /// Answers when every node has logged the old connection's will and `disconnected`, so that
    /// nothing from the new one can overtake them anywhere.
    async fn give_way(
        &self,
        newcomer: Newcomer,
        epoch: Epoch,
        flush: bool,
    ) -> Result<Held, Objection> {
        self.claims.wait_for_earlier(&newcomer.client_id, epoch).await;
        let ((answer, answered), client_id) = (released(), newcomer.client_id.clone());
        let evict = Box::new(move |shard: &mut crate::shard::Shard| {
            let held = shard.give_way(newcomer, epoch);
            answer(shard, held);
        });
        self.engine.mailboxes[usize::from(self.shard_of(&client_id))]
            .send(Letter::Evict(client_id, evict));
        let held: Held = answered.await?;
        if flush || held.epoch != Epoch::default() {
            self.flush().await;
        }
        Ok(held)
    }

    async fn copy_out(&self, client_id: ClientId) -> Option<SessionCopy> {
        let (answer, answered) = released();
        self.in_order(0, |first| first.copy_out(client_id, answer));
        let mut copy = answered.await?;
        let mut unread: Vec<_> = copy.unread().collect();
        for some in unread.chunks_mut(LOAD_MESSAGES) {
            let (ids, (answer, answered)) =
                (some.iter().map(|unread| unread.0).collect(), oneshot::channel());
            let _ = self
                .loads
                .send(LoadRequest { ids, answer: Box::new(|bodies| _ = answer.send(bodies)) });
            let Ok(bodies) = answered.await else { return std::future::pending().await };
            for ((_, place), (_, body)) in some.iter_mut().zip(bodies) {
                place.extend(body.iter().flat_map(|body| body.bytes()));
            }
        }
        Some(copy)
    }
}
