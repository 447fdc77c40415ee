//! The stream of one client id's packets, from whichever node it connects to.

use super::error::{Name, Parameters};
use super::streams::{Outlet, open};
use super::{Admin, Failure, Reply, State, now_ms};
use crate::broker::query::{Answers, MissingNode, Node, Query};
use axum::response::Response;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const SECONDS_MAX: u64 = 3600;
/// How soon a node is traced that has joined or come back.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tracing {
    seconds: Option<u64>,
    #[serde(default)]
    payloads: bool,
}

struct Trace {
    admin: Arc<Admin>,
    outlet: Outlet,
    client_id: String,
    payloads: bool,
    deadline: Instant,
}

pub async fn trace(
    admin: State,
    Name(client_id): Name,
    Parameters(Tracing { seconds, payloads }): Parameters<Tracing>,
) -> Reply<Response> {
    let seconds = seconds.unwrap_or(60);
    if !(1..=SECONDS_MAX).contains(&seconds) {
        return Err(Failure::bad_request(format!(
            "seconds is {seconds}; it must be 1 to {SECONDS_MAX}"
        )));
    }
    let (outlet, response) = open(&admin)?;
    log::info!("client {client_id:?} is traced for {seconds} s on request");
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let trace = Trace { admin: admin.0, outlet, client_id, payloads, deadline };
    tokio::spawn(async move {
        tokio::select! {
            () = trace.run() => drop(trace.outlet.mark("end").await),
            () = trace.outlet.closed() => {}
        }
    });
    Ok(response)
}

impl Trace {
    async fn run(&self) {
        let (broker, nodes) = (&self.admin.broker, self.admin.broker.nodes());
        let mut begun = join_all(nodes.iter().map(|node| self.begin(node))).await;
        if !broker.is_clustered() {
            if let Some(Ok(events)) = begun.pop() {
                self.outlet.mark("ready").await;
                let _ = self.relay(events).await;
            }
            return;
        }
        self.outlet.mark("ready").await;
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

    /// One node, through its outages, until the deadline.
    async fn follow(
        &self,
        mut node: Node,
        mut begun: Option<Result<Answers, String>>,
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
                let missing = MissingNode { node: node.name.clone(), error };
                self.note(&node, format!("Packets may be missing from {missing}.")).await?;
            }
            sleep(RETRY).await;
            (Instant::now() < self.deadline).then_some(())?;
            node = self.admin.broker.nodes().into_iter().find(|now| now.name == node.name)?;
        }
    }

    /// Returns when the node is tracing.
    async fn begin(&self, node: &Node) -> Result<Answers, String> {
        let ms = self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
        let query = Query::Trace { client_id: self.client_id.clone(), ms, payloads: self.payloads };
        let mut events = self.admin.broker.open(node, query).await?;
        events.next::<Value>().await.map(|_ready| events)
    }

    async fn relay(&self, mut events: Answers) -> Result<(), String> {
        while let Some((name, data)) = events.next::<(String, Value)>().await? {
            self.outlet.send(if name == "packet" { "packet" } else { "note" }, data).await;
        }
        Ok(())
    }

    async fn note(&self, node: &Node, text: String) -> Option<()> {
        self.outlet.send("note", json!({"ts": now_ms(), "text": text, "node": node.name})).await
    }
}
