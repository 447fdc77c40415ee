//! `why`: one client id's story in plain words.

use super::api::Route;
use super::listing::heard_all;
use super::print::{address, bytes, count, items, node_column, protocol, seconds, text, time};
use super::{ClientId, Context, Outcome, bans};
use serde_json::Value;

const SUBSCRIPTIONS_SHOWN: usize = 10;
/// The expiry interval of a session that never ends.
const NEVER: u32 = u32::MAX;

pub fn why(context: &Context, ClientId { id }: ClientId) -> Outcome {
    let client = context.api.get(&Route::of_client("/clients/-", &id))?;
    context.report(&client, &tell(&client))?;
    heard_all(items(&client["missing"]))
}

fn tell(client: &Value) -> String {
    let timeline = items(&client["timeline"]);
    let mut lines = vec![connection(client)];
    if let Some(end) = timeline.iter().rfind(|entry| entry["kind"] == "disconnected") {
        lines.push(format!(
            "Its last drop was at {}{}: {}",
            time(&end["ts"]),
            on_node(end),
            text(&end["text"])
        ));
    }
    lines.extend(session(client));
    if let flapping @ Value::Object(_) = &client["flapping"] {
        lines.push(format!("It is flapping. {}", text(&flapping["text"])));
        if !flapping["held_until"].is_null() {
            lines.push(format!(
                "It is held until {}; `batonmq flapping --clear` lifts that.",
                time(&flapping["held_until"])
            ));
        }
    }
    if let ban @ Value::Object(_) = &client["ban"] {
        lines.push(format!("It is banned {}.", bans::terms(ban)));
    }
    lines.push(String::new());
    if timeline.is_empty() {
        lines.push("Nothing is remembered of its past.".into());
    }
    let entry = |entry: &Value| {
        format!("{}  {}{}", time(&entry["ts"]), node_column(entry), text(&entry["text"]))
    };
    lines.extend(timeline.iter().map(entry));
    lines.join("\n")
}

fn on_node(item: &Value) -> String {
    item.get("node").map(|node| format!(" on node {}", text(node))).unwrap_or_default()
}

fn connection(client: &Value) -> String {
    let id = text(&client["clientid"]);
    if client["connected"] != true {
        return format!("{id} is not connected.");
    }
    let user = match &client["username"] {
        Value::Null => "with no user name".into(),
        user => format!("as {}", text(user)),
    };
    format!(
        "{id} is connected{} since {}, from {} {user} (MQTT {}, keep-alive {}).",
        on_node(client),
        time(&client["connected_at"]),
        address(client),
        protocol(&client["proto_ver"]),
        seconds(&client["keepalive"]),
    )
}

fn session(client: &Value) -> Vec<String> {
    if client["session"] != true {
        return vec!["It has no session.".into()];
    }
    let mut lines = vec![match (&client["expires_at"], &client["expiry_interval"]) {
        _ if client["persistent"] != true => "Its session ends with the connection.".into(),
        (at @ Value::Number(_), _) => format!("Its session ends at {}.", time(at)),
        (_, interval) if interval.is_null() || interval == NEVER => {
            "Its session never expires.".into()
        }
        (_, interval) => format!("Its session outlasts a connection by {}.", seconds(interval)),
    }];
    if client["connected"] != true && client.get("node").is_some() {
        lines.push(format!("It is kept{}.", on_node(client)));
    }
    let subscriptions = items(&client["subscriptions"]);
    if !subscriptions.is_empty() {
        let describe =
            |one: &Value| format!("{} (QoS {})", text(&one["filter"]), text(&one["qos"]));
        let mut shown: Vec<_> =
            subscriptions.iter().take(SUBSCRIPTIONS_SHOWN).map(describe).collect();
        if subscriptions.len() > shown.len() {
            shown.push(format!("and {} more", subscriptions.len() - shown.len()));
        }
        lines.push(format!("It subscribes to {}.", shown.join(", ")));
    }
    if client["queued"] != 0 {
        lines.push(format!(
            "Its queue holds {} ({}), of which the oldest has waited {}.",
            count(&client["queued"], "message"),
            bytes(&client["queued_bytes"]),
            seconds(&client["lag_s"]),
        ));
    }
    if client["inflight"] != 0 {
        lines.push(format!("It has yet to acknowledge {}.", count(&client["inflight"], "message")));
    }
    lines
}
