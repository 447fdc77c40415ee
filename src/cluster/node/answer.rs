//! What a node does for the requests of others.

use super::{Node, wait_for};
use crate::cluster::exchange::wire::{Reply, Request};
use crate::model::{Claim, Epoch};
use crate::shard::{ClusterCommand, HeldSession, RemoteConnect, RetainedPage, TakeoverRefusal};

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
                self.drop_session(client_id, Some(epoch)).await;
                if flush {
                    self.flush().await;
                }
            }
            Request::Backlog(filter) => return Reply::Backlog(self.has_backlog(filter).await),
            Request::Retained(_) if !self.is_seeded.get() => return Reply::Retained(None),
            Request::Retained(from) => {
                let RetainedPage { messages: page, next } =
                    self.ask_in_order(0, |reply| ClusterCommand::ExportRetained(from, reply)).await;
                return Reply::Retained(Some((page.into(), next)));
            }
            Request::Offer(page) => {
                self.ask_in_order(0, |reply| ClusterCommand::ImportRetained {
                    page: page.into(),
                    replaces: false,
                    reply,
                })
                .await
            }
        }
        Reply::Done
    }

    /// Answers when every node has logged the old connection's will and `disconnected`, so that
    /// nothing from the new one can overtake them anywhere.
    async fn give_way(
        &self,
        newcomer: RemoteConnect,
        epoch: Epoch,
        flush: bool,
    ) -> Result<HeldSession, TakeoverRefusal> {
        self.claims.wait_for_earlier(&newcomer.client_id, epoch).await;
        let shard = self.shard_of(&newcomer.client_id);
        let held = self
            .ask(shard, |reply| ClusterCommand::Evict { connect: newcomer, epoch, reply })
            .await?;
        if flush || held.claim != Claim::None {
            self.flush().await;
        }
        Ok(held)
    }
}
