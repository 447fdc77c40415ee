//! `trace` and `events`: a line for each event, as it comes.

use super::api::Route;
use super::print::{self, escape, node_column, text, time};
use super::{Context, Outcome};
use clap::Args;
use serde_json::Value;

#[derive(Args)]
pub struct Trace {
    /// The client id, which need not be connected yet
    id: String,
    /// For how long, up to an hour
    #[arg(long, value_name = "N", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Show the first 256 bytes of each payload
    #[arg(long)]
    payloads: bool,
}

#[derive(Args)]
pub struct Events {
    /// Begin with the connections that are open already
    #[arg(long)]
    snapshot: bool,
}

pub fn trace(context: &Context, Trace { id, seconds, payloads }: Trace) -> Outcome {
    let route = Route::of_client("/clients/-/trace", &id);
    follow(context, route.with("seconds", seconds).with("payloads", payloads), |name, event| {
        let (at, said) = (time(&event["ts"]), text(&event["text"]));
        let node = node_column(event);
        match name {
            "ready" => format!("tracing {} for {seconds}s", escape(&id)),
            "packet" => {
                format!(
                    "{at}  {node}{:3}  {:11}  {said}",
                    text(&event["direction"]),
                    text(&event["type"])
                )
            }
            "end" => "the trace has ended".into(),
            _ => format!("{at}  {node}{said}"),
        }
    })
}

pub fn events(context: &Context, Events { snapshot }: Events) -> Outcome {
    follow(context, Route::new("/events").with("snapshot", snapshot), |name, event| match name {
        "ready" => "following connects and disconnects".into(),
        "synced" => "that is all that were connected".into(),
        "missing" => format!("node {}: {}", text(&event["node"]), text(&event["error"])),
        "overflow" => "events were lost".into(),
        _ => {
            let [id, address, user, epoch] =
                ["clientid", "ipaddress", "username", "epoch"].map(|field| text(&event[field]));
            let reason = event.get("reason").map(|reason| format!("  reason {}", text(reason)));
            format!(
                "{}  {}{:12}  {id}  from {address}  user {user}  epoch {epoch}{}",
                time(&event["ts"]),
                node_column(event),
                escape(name),
                reason.unwrap_or_default()
            )
        }
    })
}

/// Under `--json` a line is the event's object, with its name added as `event`.
fn follow(context: &Context, route: Route, describe: impl Fn(&str, &Value) -> String) -> Outcome {
    context.api.follow(&route, |name, event| {
        if !context.json {
            return print::line(describe(name, &event).trim_end());
        }
        let mut fields =
            if let Value::Object(fields) = event { fields } else { Default::default() };
        fields.insert("event".into(), name.into());
        print::line(&Value::Object(fields).to_string())
    })
}
