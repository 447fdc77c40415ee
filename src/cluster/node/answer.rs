//! What a node does for the requests of others.

use super::{Node, released, wait_for};
use crate::cluster::exchange::wire::{Reply, Request};
use crate::model::Epoch;
use crate::reactor::ReactorInput;
use crate::shard::{Held, Newcomer, TakeoverRefusal};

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
            Request::Copy(client_id, epoch) => {
                return Reply::Copy(self.copy_out(client_id, epoch).await.map(Box::new));
            }
            Request::NextPage(client_id, epoch) => {
                return Reply::Page(self.later_page(client_id, epoch).await);
            }
            Request::Drop { client_id, epoch, flush } => {
                self.ask(self.shard_of(&client_id), move |shard| {
                    shard.drop_copy(&client_id, epoch)
                })
                .await;
                if flush {
                    self.flush().await;
                }
            }
            Request::Backlog(filter) => return Reply::Backlog(self.has_backlog(filter).await),
            Request::Retained(_) if !self.is_seeded.get() => return Reply::Retained(None),
            Request::Retained(from) => {
                let (page, next) = self.ask_in_order(0, |first| first.page_retained(from)).await;
                return Reply::Retained(Some((page.into(), next)));
            }
            Request::Offer(page) => {
                self.ask_in_order(0, move |first| first.take_retained(&page, false)).await
            }
        }
        Reply::Done
    }

    /// Answers when every node has logged the old connection's will and `disconnected`, so that
    /// nothing from the new one can overtake them anywhere.
    async fn give_way(
        &self,
        newcomer: Newcomer,
        epoch: Epoch,
        flush: bool,
    ) -> Result<Held, TakeoverRefusal> {
        self.claims.wait_for_earlier(&newcomer.client_id, epoch).await;
        let ((answer, answered), client_id) = (released(), newcomer.client_id.clone());
        let evict = Box::new(move |shard: &mut crate::shard::Shard| {
            let held = shard.give_way(newcomer, epoch);
            answer(shard, held);
        });
        self.engine.mailboxes[usize::from(self.shard_of(&client_id))]
            .send(ReactorInput::Evict(client_id, evict));
        let held: Held = answered.await?;
        if flush || held.epoch != Epoch::default() {
            self.flush().await;
        }
        Ok(held)
    }
}
