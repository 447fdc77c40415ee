//! The cluster's nodes.

use super::error::{Name, NoParameters, Parameters};
use super::paging::{Listing, Page};
use super::{Admin, Failure, Reply, State};
use crate::broker::query::{Counts, MissingNode, Node, Query, Summary};
use axum::Json;
use futures_util::future::join_all;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::timeout;

/// A node that is frozen must not hold up the status of the others for long.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn list(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Value>>> {
    let all = admin.summaries().await.into_iter();
    let page = listing.page(&[], all, |(node, _)| node.name.clone())?;
    Ok(page.json(|(node, summary)| describe(&node, &summary)))
}

/// The `cluster` of the status.
pub async fn totals(admin: &Admin) -> Option<Value> {
    admin.broker.is_clustered().then_some(())?;
    let (all, mut counts) = (admin.summaries().await, Counts::default());
    all.iter().flat_map(|(_, summary)| summary).for_each(|summary| counts.add(&summary.counts));
    let mut totals = json!(counts);
    totals["nodes"] = all.iter().map(|(node, summary)| describe(node, summary)).collect();
    Some(totals)
}

pub async fn remove(admin: State, Name(name): Name, _: NoParameters) -> Reply<Json<Value>> {
    let node = admin.broker.nodes().into_iter().find(|node| node.name == name);
    let node =
        node.ok_or_else(|| Failure::not_found(format!("there is no node named {name:?}")))?;
    if node.host.as_ref() == Some(&name) {
        return Err(Failure::conflict(format!(
            "node {name} is running; drain it and stop it before it is removed"
        )));
    }
    // It has no time limit: the call lasts for as long as the other process lives.
    let removal = async {
        let answer = admin.broker.open(&node, Query::Remove).await?.next().await?;
        answer.ok_or_else(|| String::from("its host has shut down"))
    };
    let removal: Result<Result<usize, String>, _> = removal.await;
    let moved =
        removal.map_err(|error| Failure::unavailable(MissingNode { node: name.clone(), error }))?;
    let moved =
        moved.map_err(|why| Failure::conflict(format!("node {name} is not removed: {why}")))?;
    log::info!("node {name} was removed on request");
    Ok(Json(json!({"name": name, "sessions_moved": moved})))
}

fn describe(node: &Node, summary: &Result<Summary, MissingNode>) -> Value {
    let state = match summary {
        Err(_) => "unreachable",
        Ok(_) if node.is_stood_in_for() => "stood_in",
        Ok(summary) if summary.is_draining => "draining",
        Ok(_) => "serving",
    };
    let mut item = json!(summary.as_ref().map_or_else(|_| Counts::default(), |known| known.counts));
    if summary.is_err() {
        item.as_object_mut().into_iter().flatten().for_each(|(_, count)| *count = Value::Null);
    }
    let known = summary.as_ref().ok();
    // A stand-in has no process of its own.
    let own = known.filter(|_| !node.is_stood_in_for());
    (item["name"], item["state"], item["host"]) =
        (json!(node.name), json!(state), json!(node.host));
    item["version"] = json!(known.map(|known| &known.version));
    item["rates"] = json!(known.map(|known| known.rates));
    item["started_at"] = json!(own.map(|own| own.started_at));
    item["memory_bytes"] = json!(own.map(|own| own.memory_bytes));
    item["listeners"] = json!(own.map_or(&[][..], |own| &own.listeners));
    item["problems"] = match summary {
        Ok(known) => json!(known.problems),
        Err(missing) => json!([missing.error]),
    };
    item
}

impl Admin {
    pub async fn summaries(&self) -> Vec<(Node, Result<Summary, MissingNode>)> {
        let summary = async |node: Node| {
            let asked = timeout(SUMMARY_TIMEOUT, self.broker.ask_node(&node, Query::Summary)).await;
            let error = format!("it did not answer in {SUMMARY_TIMEOUT:?}");
            let summary =
                asked.unwrap_or_else(|_| Err(MissingNode { node: node.name.clone(), error }));
            (node, summary)
        };
        join_all(self.broker.nodes().into_iter().map(summary)).await
    }
}
