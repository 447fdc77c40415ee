//! `status`, `bridges`, `webhooks` and `reload`.

use super::api::Route;
use super::listing::{Column, Limit};
use super::print::{bytes, count, escape, fields, items, text, time};
use super::{Context, Nothing, Outcome, Stop, cluster};
use serde_json::Value;

pub fn status(context: &Context, _: Nothing) -> Outcome {
    let status = context.api.get(&Route::new("/status"))?;
    let messages = |number: &str, size: &str, of: &str| {
        format!("{}; {} {of}", count(&status[number], "message"), bytes(&status[size]))
    };
    let is_healthy = items(&status["problems"]).is_empty();
    let rows = [
        ("node", text(&status["node"])),
        ("version", text(&status["version"])),
        ("healthy", text(&is_healthy.into())),
        ("started", time(&status["started_at"])),
        ("shards", text(&status["shards"])),
        ("listeners", text(&status["listeners"])),
        ("memory", bytes(&status["memory_bytes"])),
        ("connections", text(&status["connections"])),
        ("sessions", text(&status["sessions"])),
        ("subscriptions", text(&status["subscriptions"])),
        ("flapping", text(&status["flapping"])),
        ("retained", messages("retained", "retained_bytes", "in memory")),
        ("queued", messages("queued", "queued_bytes", "in memory")),
        ("received", messages("received", "bytes_received", "in all packets")),
        ("sent", messages("sent", "bytes_sent", "in all packets")),
        ("refused", count(&status["refused"], "message")),
        ("admitted", text(&status["admitted"])),
        ("takeovers", text(&status["takeovers"])),
        ("disconnects", by_reason(&status["ends"])),
        ("drops", by_reason(&status["drops"])),
    ];
    let rows = rows.into_iter().chain(room(&status)).chain(cluster::totals(&status["cluster"]));
    let printed = context.report(&status, &fields(rows));
    if is_healthy {
        return printed;
    }
    Err(Stop::Failed(format!("the broker is not healthy: {}", text(&status["problems"]))))
}

/// The store, and the queues that are near their limits.
fn room(status: &Value) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    if let Some(store) = status.get("store") {
        let [used, capacity, budget] =
            ["used_bytes", "capacity_bytes", "budget_bytes"].map(|key| bytes(&store[key]));
        let state = match (store["reserve_spent"] == true, store["full"] == true) {
            (true, _) => "; full, and new sessions and wills are refused",
            (false, true) => "; full",
            (false, false) => "",
        };
        rows.push(("disk", format!("{used}; capacity {capacity} in a budget of {budget}{state}")));
    }
    for queue in items(&status["large_queues"]) {
        let owner = text(queue.get("clientid").unwrap_or(&queue["group"]));
        let (messages, percent) = (count(&queue["messages"], "message"), &queue["percent"]);
        let label = if queue["full"] == true { "full queue" } else { "large queue" };
        rows.push((label, format!("{owner}: {messages}, {percent}% of its limit")));
    }
    rows
}

/// The most frequent first.
fn by_reason(counts: &Value) -> String {
    let mut counts: Vec<_> = counts.as_object().into_iter().flatten().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(count.as_u64()));
    text(&counts.iter().map(|(reason, count)| format!("{count} {}", escape(reason))).collect())
}

pub fn bridges(context: &Context, limit: Limit) -> Outcome {
    let columns: [Column; 11] = [
        ("NAME", |bridge| text(&bridge["name"])),
        ("URL", |bridge| text(&bridge["url"])),
        ("CONNECTED", |bridge| text(&bridge["connected"])),
        ("SINCE", |bridge| time(&bridge["since"])),
        ("CONNECTS", |bridge| text(&bridge["connects"])),
        ("SENT", |bridge| text(&bridge["sent"])),
        ("RECEIVED", |bridge| text(&bridge["received"])),
        ("QUEUED", |bridge| text(&bridge["queued"])),
        ("REFUSED", |bridge| text(&bridge["refused"])),
        ("DROPPED", |bridge| text(&bridge["dropped"])),
        ("ERROR", |bridge| text(&bridge["error"])),
    ];
    context.list(Route::new("/bridges"), limit, &columns)
}

pub fn webhooks(context: &Context, limit: Limit) -> Outcome {
    let columns: [Column; 7] = [
        ("SESSION", |webhook| text(&webhook["session"])),
        ("URL", |webhook| text(&webhook["url"])),
        ("SENT", |webhook| text(&webhook["sent"])),
        ("QUEUED", |webhook| text(&webhook["queued"])),
        ("DROPPED", |webhook| text(&webhook["dropped"])),
        ("FAILURES", |webhook| text(&webhook["failures"])),
        ("ERROR", |webhook| text(&webhook["error"])),
    ];
    context.list(Route::new("/webhooks"), limit, &columns)
}

pub fn reload(context: &Context, _: Nothing) -> Outcome {
    let answer = context.api.post(&Route::new("/reload"), None)?;
    let mut said = format!("reloaded; that ended {}", count(&answer["disconnected"], "connection"));
    if !items(&answer["needs_restart"]).is_empty() {
        said += &format!("\nthese changes need a restart: {}", text(&answer["needs_restart"]));
    }
    context.report(&answer, &said)
}
