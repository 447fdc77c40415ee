//! Bridges and webhooks, each with the length of its queue.

use super::error::Parameters;
use super::paging::{Listing, Page};
use super::{Admin, Reply, State};
use crate::connector::bridge::{self, BridgeStatus};
use crate::connector::webhook::WebhookStatus;
use crate::model::ClientId;
use crate::shard::Command;
use axum::Json;
use serde::Serialize;

#[derive(Serialize)]
pub struct Connector<S> {
    #[serde(flatten)]
    pub status: S,
    /// What its session here has queued or in flight.
    pub queued: usize,
}

pub type Bridge = Connector<BridgeStatus>;
pub type Webhook = Connector<WebhookStatus>;

pub async fn bridges(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Bridge>>> {
    let all = admin.bridges().await?.into_iter();
    listing.page(&[], all, |bridge| bridge.status.name.clone()).map(Json)
}

pub async fn webhooks(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Webhook>>> {
    let all = admin.webhooks().await?.into_iter();
    listing.page(&[], all, |webhook| webhook.status.session.as_str().to_owned()).map(Json)
}

impl Admin {
    /// By name.
    pub async fn bridges(&self) -> Reply<Vec<Bridge>> {
        let mut all = Vec::new();
        for mut status in self.broker.bridges.get().into_iter().flat_map(|all| all.status()) {
            let (queued, dropped) = self.connector_queue(bridge::session_id(&status.name)).await?;
            status.dropped += dropped;
            all.push(Bridge { status, queued });
        }
        all.sort_by(|a, b| a.status.name.cmp(&b.status.name));
        Ok(all)
    }

    /// By session.
    pub async fn webhooks(&self) -> Reply<Vec<Webhook>> {
        let mut all = Vec::new();
        for mut status in self.broker.webhooks.get().into_iter().flat_map(|all| all.status()) {
            let (queued, dropped) = self.connector_queue(status.session.clone()).await?;
            status.dropped += dropped;
            all.push(Webhook { status, queued });
        }
        all.sort_by(|a, b| a.status.session.cmp(&b.status.session));
        Ok(all)
    }

    /// How many messages a connector's queue holds, and how many it has dropped.
    async fn connector_queue(&self, id: ClientId) -> Reply<(usize, u64)> {
        let shard = self.broker.shard_of(&id);
        let queue =
            super::shard_answer(shard.ask(|reply| Command::ReportConnector(id.clone(), reply)))
                .await?;
        Ok((queue.messages, self.broker.shared.connectors.dropped(&id)))
    }
}
