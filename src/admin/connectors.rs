//! Lists bridges and webhooks, each with the length of its queue.

use super::extract::Parameters;
use super::{Admin, ApiResult, State, shard_answer};
use crate::api::{Bridge, ListQuery, Page, Time, Webhook};
use crate::connector::bridge;
use crate::model::ClientId;
use crate::shard::Command;
use axum::Json;

pub async fn bridges(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<Bridge>>> {
    let all = admin.bridges().await?.into_iter();
    query.page(&[], all, |bridge| bridge.name.clone()).map(Json)
}

pub async fn webhooks(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<Webhook>>> {
    let all = admin.webhooks().await?.into_iter();
    query.page(&[], all, |webhook| webhook.session.clone()).map(Json)
}

impl Admin {
    /// Returns the bridges, sorted by name.
    pub async fn bridges(&self) -> ApiResult<Vec<Bridge>> {
        let mut all = Vec::new();
        for status in self.broker.bridges.get().into_iter().flat_map(|all| all.status()) {
            let (queued, dropped) = self.connector_queue(&bridge::session_id(&status.name)).await?;
            all.push(Bridge {
                name: status.name,
                url: status.url,
                connected: status.connected,
                since: Time(status.since),
                connects: status.connects,
                sent: status.sent,
                received: status.received,
                dropped: status.dropped + dropped,
                refused: status.refused,
                error: status.error,
                queued,
            });
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Returns the webhooks, sorted by session.
    pub async fn webhooks(&self) -> ApiResult<Vec<Webhook>> {
        let mut all = Vec::new();
        for status in self.broker.webhooks.get().into_iter().flat_map(|all| all.status()) {
            let (queued, dropped) = self.connector_queue(&status.session).await?;
            all.push(Webhook {
                session: status.session.as_str().into(),
                url: status.url,
                sent: status.sent,
                failures: status.failures,
                dropped: status.dropped + dropped,
                error: status.error,
                queued,
            });
        }
        all.sort_by(|a, b| a.session.cmp(&b.session));
        Ok(all)
    }

    /// Returns how many messages a connector's queue holds, and how many it has dropped.
    async fn connector_queue(&self, id: &ClientId) -> ApiResult<(usize, u64)> {
        let answer =
            self.broker.shard_of(id).ask(|reply| Command::ReportConnector(id.clone(), reply));
        let queue = shard_answer(answer).await?;
        Ok((queue.messages, self.broker.shared.connectors.dropped(id)))
    }
}
