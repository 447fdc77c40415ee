//! The stream of one client id's packets, from whichever node it connects to.

use super::extract::{Name, Parameters};
use super::streams::{EventSender, open};
use super::{Admin, ApiError, ApiResult, State};
use crate::api::query::Query;
use crate::api::{EventName, Time, TraceEvent, TraceNote, TraceQuery};
use crate::broker::query::{Answers, NodeAddress, QueryError};
use axum::response::Response;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::de::IgnoredAny;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// How soon a node is traced that has joined or come back.
const RETRY: Duration = Duration::from_secs(1);

struct Trace {
    admin: Arc<Admin>,
    events: EventSender,
    client_id: String,
    payloads: bool,
    deadline: Instant,
}

pub async fn trace(
    admin: State,
    Name(client_id): Name,
    Parameters(TraceQuery { seconds, payloads }): Parameters<TraceQuery>,
) -> ApiResult<Response> {
    let seconds = seconds.unwrap_or(TraceQuery::DEFAULT_SECONDS);
    let most = TraceQuery::SECONDS_MAX;
    if !(1..=most).contains(&seconds) {
        return Err(ApiError::bad_request(format!("seconds is {seconds}; it must be 1 to {most}")));
    }
    let (events, response) = open(&admin)?;
    log::info!("client {client_id:?} is traced for {seconds} s on request");
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let trace = Trace { admin: admin.0, events, client_id, payloads, deadline };
    tokio::spawn(async move {
        tokio::select! {
            () = trace.run() => {
                trace.events.send_marker(EventName::End).await;
            }
            () = trace.events.closed() => {}
        }
    });
    Ok(response)
}

impl Trace {
    async fn run(&self) {
        let broker = &self.admin.broker;
        let nodes = broker.nodes();
        let mut begun = join_all(nodes.iter().map(|node| self.begin(node))).await;
        if !broker.is_clustered() {
            if let Some(Ok(events)) = begun.pop() {
                self.events.send_marker(EventName::Ready).await;
                let _ = self.relay(events).await;
            }
            return;
        }
        self.events.send_marker(EventName::Ready).await;
        let mut known: BTreeSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
        let each = nodes.into_iter().zip(begun);
        let mut running: FuturesUnordered<_> =
            each.map(|(node, begun)| self.follow(node, Some(begun))).collect();
        while Instant::now() < self.deadline {
            tokio::select! {
                Some(_) = running.next() => {}
                () = sleep_until(self.deadline.min(Instant::now() + RETRY)) => {}
            }
            let new = broker.nodes().into_iter().filter(|node| known.insert(node.name.clone()));
            running.extend(new.map(|node| self.follow(node, None)));
        }
        running.count().await;
    }

    /// Traces one node, through its outages, until the deadline.
    async fn follow(
        &self,
        mut node: NodeAddress,
        mut begun: Option<Result<Answers, QueryError>>,
    ) -> Option<()> {
        let mut is_missing = false;
        loop {
            let events = match begun.take() {
                Some(events) => events,
                None => self.begin(&node).await,
            };
            if events.is_ok() && std::mem::take(&mut is_missing) {
                self.note(&node, format!("Node {} is traced again.", node.name)).await?;
            }
            let error = async { self.relay(events?).await }.await.err()?;
            if !std::mem::replace(&mut is_missing, true) {
                let missing = node.missing(error);
                self.note(&node, format!("Packets may be missing from {missing}.")).await?;
            }
            sleep(RETRY).await;
            if Instant::now() >= self.deadline {
                return None;
            }
            node = self.admin.broker.nodes().into_iter().find(|now| now.name == node.name)?;
        }
    }

    /// Returns when the node is tracing.
    async fn begin(&self, node: &NodeAddress) -> Result<Answers, QueryError> {
        let ms = self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
        let query = Query::Trace { client_id: self.client_id.clone(), ms, payloads: self.payloads };
        let mut events = self.admin.broker.send_query(node, query).await?;
        events.next::<IgnoredAny>().await.map(|_ready| events)
    }

    async fn relay(&self, mut events: Answers) -> Result<(), QueryError> {
        while let Some((_name, event)) = events.next::<(IgnoredAny, TraceEvent)>().await? {
            self.events.send(event.name(), event).await;
        }
        Ok(())
    }

    async fn note(&self, node: &NodeAddress, text: String) -> Option<()> {
        let note = TraceNote { ts: Time::now(), text, node: Some(node.name.clone()) };
        self.events.send(EventName::Note, note).await
    }
}
