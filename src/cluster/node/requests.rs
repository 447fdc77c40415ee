//! Answers the requests of other nodes.

use super::Node;
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::model::Epoch;
use crate::shard::{ClusterCommand, HeldSession, RemoteConnect, TakeoverRefusal};

impl Node {
    pub(super) async fn answer(&self, request: PeerRequest) -> PeerReply {
        // The unsent output of its last term goes first, and so do the wills.
        self.is_linked.wait().await;
        match request {
            PeerRequest::Ping => {}
            PeerRequest::Flush => self.flush_shards().await,
            PeerRequest::Claim { .. } => unreachable!("the directory answers claims"),
            PeerRequest::Evict { connect, epoch } => {
                return PeerReply::Evicted(self.evict(connect, epoch).await);
            }
            PeerRequest::Export(client_id, epoch) => {
                return PeerReply::Export(
                    self.export_session(client_id, epoch).await.map(Box::new),
                );
            }
            PeerRequest::NextPage(client_id, epoch) => {
                return PeerReply::Page(self.later_page(client_id, epoch).await);
            }
            PeerRequest::Drop { client_id, epoch, flush } => {
                self.drop_session(client_id, Some(epoch)).await;
                if flush {
                    self.flush().await;
                }
            }
            PeerRequest::Backlog(filter) => {
                return PeerReply::Backlog(self.has_backlog(filter).await);
            }
            PeerRequest::Retained(queries) => {
                return PeerReply::Retained(self.answer_retained(&queries));
            }
        }
        PeerReply::Done
    }

    /// Evicts the client id's connection. It returns when every node has logged that connection's
    /// will and `disconnected`, so that nothing from the new connection can overtake them.
    async fn evict(
        &self,
        connect: RemoteConnect,
        epoch: Epoch,
    ) -> Result<HeldSession, TakeoverRefusal> {
        self.claims.wait_for_earlier(&connect.client_id, epoch).await;
        let shard = self.shard_of(&connect.client_id);
        let held = self.ask(shard, |reply| ClusterCommand::Evict { connect, epoch, reply }).await?;
        self.flush().await;
        Ok(held)
    }
}
