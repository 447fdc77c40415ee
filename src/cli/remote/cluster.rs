//! `nodes` and `drain`.

use super::api::Route;
use super::listing::{Column, Limit};
use super::print::{self, count, escape, items, text, time};
use super::{Context, Outcome, Stop};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Nodes {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Subcommand)]
enum Action {
    /// Move a stopped node's sessions to its stand-in, and take it out of the cluster for good
    Remove { name: String },
}

#[derive(Args)]
pub struct Drain {
    /// How many clients to close each second [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,
    /// Stop, and take clients again
    #[arg(long, conflicts_with = "rate")]
    cancel: bool,
}

pub fn nodes(context: &Context, Nodes { action, limit }: Nodes) -> Outcome {
    if let Some(Action::Remove { name }) = action {
        let answer = context.api.delete_slowly(&Route::of_client("/nodes/-", &name))?;
        let moved = count(&answer["sessions_moved"], "session");
        return context.report(&answer, &format!("removed node {}; {moved} moved", escape(&name)));
    }
    let columns: [Column; 9] = [
        ("NAME", |node| text(&node["name"])),
        ("STATE", state),
        ("VERSION", |node| text(&node["version"])),
        ("STARTED", |node| time(&node["started_at"])),
        ("CLIENTS", |node| text(&node["connections"])),
        ("SESSIONS", |node| text(&node["sessions"])),
        ("IN/S", |node| rate(&node["rates"]["received"])),
        ("OUT/S", |node| rate(&node["rates"]["sent"])),
        ("PROBLEMS", |node| text(&node["problems"])),
    ];
    context.list(Route::new("/nodes"), limit, &columns)
}

fn state(node: &Value) -> String {
    match node["state"].as_str() {
        Some("stood_in") => format!("stood in for by {}", text(&node["host"])),
        _ => text(&node["state"]),
    }
}

fn rate(value: &Value) -> String {
    value.as_f64().map_or(text(value), |rate| format!("{rate:.0}"))
}

/// The rows that `status` has in a cluster.
pub fn totals(cluster: &Value) -> Vec<(&'static str, String)> {
    if cluster.is_null() {
        return Vec::new();
    }
    let node = |node: &Value| format!("{} ({})", text(&node["name"]), state(node));
    let [connections, sessions] = [("connections", "connection"), ("sessions", "session")]
        .map(|(field, noun)| count(&cluster[field], noun));
    vec![
        ("all nodes", items(&cluster["nodes"]).iter().map(node).collect::<Vec<_>>().join(", ")),
        ("cluster", format!("{connections}, {sessions}")),
    ]
}

pub fn drain(context: &Context, Drain { rate, cancel }: Drain) -> Outcome {
    let route = Route::new("/drain");
    if cancel {
        let answer = context.api.delete(&route)?;
        return context.report(&answer, &format!("node {} takes clients", text(&answer["node"])));
    }
    let mut progress = context.api.post(&route, Some(json!({"rate": rate})))?;
    let (node, mut shown_at) = (text(&progress["node"]), None::<Instant>);
    while progress["connections"] != 0 {
        if !context.json && shown_at.is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL) {
            let [left, rate] = ["connections", "rate"].map(|field| text(&progress[field]));
            // A script must not take the node for empty because nobody reads this.
            let _ = print::line(&format!("draining node {node} at {rate} a second: {left} to go"));
            shown_at = Some(Instant::now());
        }
        std::thread::sleep(POLL);
        progress = context.api.get(&route)?;
        if progress["draining"] != true {
            return Err(Stop::Failed(format!("the drain of node {node} was called off")));
        }
    }
    let closed = count(&progress["closed"], "connection");
    let said = format!(
        "node {node} is drained; that ended {closed}. \
         It takes no clients until it restarts, or `batonmq drain --cancel`"
    );
    context.report(&progress, &said)
}
