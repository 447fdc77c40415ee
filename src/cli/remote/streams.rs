//! `trace` and `events`: a line for each event, as it comes.

use super::Context;
use super::client::Route;
use super::error::Result;
use super::print::{self, Cell, node_column};
use crate::api::{
    EventName, EventsQuery, PresenceEvent, SnapshotFailure, TraceEvent, TraceQuery, variant_name,
};
use clap::Args;
use serde_json::Value;

#[derive(Args)]
pub struct Trace {
    /// The client id, which need not be connected yet
    id: String,
    /// For how long, up to an hour
    #[arg(long, value_name = "N", default_value_t = TraceQuery::DEFAULT_SECONDS)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=TraceQuery::SECONDS_MAX))]
    seconds: u64,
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

pub fn trace(context: &Context, Trace { id, seconds, payloads }: Trace) -> Result {
    let query = TraceQuery { seconds: Some(seconds), payloads };
    let route = Route::with_id("/clients/-/trace", &id).query(&query);
    follow(context, route, |name, data| {
        Ok(match EventName::parse(name) {
            Some(EventName::Ready) => format!("tracing {} for {seconds}s", id.cell()),
            Some(EventName::End) => "the trace has ended".into(),
            _ => describe_traced(context.api.parse(data)?),
        })
    })
}

fn describe_traced(event: TraceEvent) -> String {
    match event {
        TraceEvent::Packet(packet) => format!(
            "{}  {}{:3}  {:11}  {}",
            packet.ts.cell(),
            node_column(packet.node.as_deref()),
            variant_name(packet.direction),
            packet.packet_type.cell(),
            packet.text.cell()
        ),
        TraceEvent::Note(note) => {
            format!("{}  {}{}", note.ts.cell(), node_column(note.node.as_deref()), note.text.cell())
        }
    }
}

pub fn events(context: &Context, Events { snapshot }: Events) -> Result {
    follow(context, Route::new("/events").query(&EventsQuery { snapshot }), |name, data| {
        Ok(match EventName::parse(name) {
            Some(EventName::Ready) => "following connects and disconnects".into(),
            Some(EventName::Synced) => "that is all that were connected".into(),
            Some(EventName::Missing) => {
                context.api.parse::<SnapshotFailure>(data)?.missing.to_string().cell()
            }
            Some(EventName::Overflow) => "events were lost".into(),
            _ => describe_presence(name, &context.api.parse(data)?),
        })
    })
}

fn describe_presence(name: &str, event: &PresenceEvent) -> String {
    let reason = match event {
        PresenceEvent::Connected(_) => String::new(),
        PresenceEvent::Disconnected(end) => format!("  reason {}", end.reason.cell()),
    };
    let event = event.common();
    format!(
        "{}  {}{:12}  {}  from {}  user {}  epoch {}{reason}",
        event.ts.cell(),
        node_column(event.node.as_deref()),
        name.cell(),
        event.clientid.cell(),
        event.ipaddress,
        event.username.as_deref().cell(),
        event.epoch.0,
    )
}

/// Prints a line for each event. Under `--json` that is the event's object, with its name added as
/// `event`.
fn follow(
    context: &Context,
    route: Route,
    describe: impl Fn(&str, &Value) -> Result<String>,
) -> Result {
    context.api.follow(&route, |name, event| {
        if !context.json {
            return print::line(describe(name, &event)?.trim_end());
        }
        let mut fields =
            if let Value::Object(fields) = event { fields } else { Default::default() };
        fields.insert("event".into(), name.into());
        print::line(&Value::Object(fields).to_string())
    })
}
