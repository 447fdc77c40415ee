//! A client id's history, as presence events and in plain words.

use crate::codec::Version;
use crate::history::{ClientOrigin, ConnectionRecord, DeniedAction, HistoryEntry, HistoryEvent};
use crate::model::{ClientId, ConnectOptions, EndReason, PresenceChange, PresenceEvent};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::time::Duration;

pub fn history(
    client_id: &ClientId,
    entries: &[HistoryEntry],
    present: Option<&PresenceEvent>,
) -> Vec<Value> {
    let past = entries
        .iter()
        .filter_map(|entry| Some((entry.at_ms, entry.connection()?)))
        .flat_map(|(at_ms, visit)| {
            let presence = Cow::Owned(visit.presence(client_id));
            let ended = PresenceEvent {
                presence,
                at_ms,
                change: PresenceChange::Disconnected(visit.reason),
            };
            began(client_id, visit).into_iter().chain([ended])
        });
    let named = |event: PresenceEvent| {
        let mut value = json!(event);
        value["event"] = event.name().into();
        value
    };
    past.chain(present.cloned()).map(named).collect()
}

/// `present` is the open connection, with its port.
pub fn timeline(
    client_id: &ClientId,
    entries: &[HistoryEntry],
    present: Option<(&PresenceEvent, u16)>,
) -> Vec<Value> {
    // A connection has its entry from its end, so its start goes before what happened during it.
    let mut items = Vec::new();
    for run in entries.split_inclusive(|entry| entry.connection().is_some()) {
        let mut run: Vec<_> = run.iter().collect();
        let last = run.pop_if(|entry| entry.connection().is_some());
        run.sort_by_key(|entry| entry.at_ms);
        let visit = last.and_then(|entry| entry.connection());
        let start = match visit {
            Some(visit) => {
                began(client_id, visit).map(|event| connected(&event, visit.source.port))
            }
            None => present.map(|(event, port)| connected(event, port)),
        };
        let start_ms = start.as_ref().and_then(|start| start["ts"].as_u64()).unwrap_or(0);
        let is_before = |entry: &&HistoryEntry| match entry.event {
            HistoryEvent::Denied(..) => entry.at_ms < start_ms,
            _ => entry.at_ms <= start_ms,
        };
        let (before, during): (Vec<_>, Vec<_>) = run.into_iter().partition(is_before);
        items.extend(
            before
                .into_iter()
                .map(item)
                .chain(start)
                .chain(during.into_iter().chain(last).map(item)),
        );
    }
    if entries.last().is_none_or(|entry| entry.connection().is_some()) {
        items.extend(present.map(|(event, port)| connected(event, port)));
    }
    items
}

pub fn source(source: &ClientOrigin) -> Value {
    json!({"address": source.socket_address(), "username": source.username})
}

pub fn item(entry: &HistoryEntry) -> Value {
    let count = entry.count;
    let times = if count > 1 { format!(" {count} times") } else { String::new() };
    let (kind, text, mut fields) = match &entry.event {
        HistoryEvent::Ended(visit) => ended(visit, entry.at_ms),
        HistoryEvent::Refused(refusal) => {
            let (from, reason) = &**refusal;
            let mut fields = source(from);
            (fields["reason"], fields["count"]) = (reason.name().into(), count.into());
            ("refused", format!("Refused{times} from {from}: {reason}."), fields)
        }
        HistoryEvent::Denied(access, topic, why) => {
            let (action, verb) = match access {
                DeniedAction::Publish => ("publish", "publish to"),
                DeniedAction::Subscribe => ("subscribe", "subscribe to"),
                DeniedAction::Receive => ("receive", "receive"),
            };
            let fields = json!({"action": action, "topic": topic, "count": count});
            ("denied", format!("Not allowed{times} to {verb} {topic:?}: {why}."), fields)
        }
        HistoryEvent::Dropped(reason) => {
            let text = format!("Messages were dropped ({count}) because {}.", reason.cause());
            ("dropped", text, json!({"reason": reason.name(), "count": count}))
        }
        HistoryEvent::SessionExpired => {
            ("session_ended", "Its session expired.".into(), json!({"reason": "expired"}))
        }
        HistoryEvent::SessionDeleted => (
            "session_ended",
            "Its session was deleted on request.".into(),
            json!({"reason": "deleted"}),
        ),
    };
    (fields["ts"], fields["kind"], fields["text"]) = (entry.at_ms.into(), kind.into(), text.into());
    fields
}

fn began(client_id: &ClientId, visit: &ConnectionRecord) -> Option<PresenceEvent<'static>> {
    let (presence, change) =
        (Cow::Owned(visit.presence(client_id)), PresenceChange::Connected(visit.opening?));
    Some(PresenceEvent { presence, at_ms: visit.connected_at_ms, change })
}

fn connected(event: &PresenceEvent, port: u16) -> Value {
    let presence = &event.presence;
    let from = ClientOrigin::new((presence.address, port).into(), presence.username.as_deref());
    let version = match presence.version {
        Version::V31 => "3.1",
        Version::V311 => "3.1.1",
        Version::V5 => "5",
    };
    let mut text = format!("Connected from {from} with MQTT {version}");
    if let PresenceChange::Connected(ConnectOptions { keep_alive_s, clean_start, .. }) =
        event.change
    {
        let start = if clean_start { "a clean start" } else { "no clean start" };
        text += &format!(", {start} and a keep-alive of {keep_alive_s} s");
    }
    let mut fields = source(&from);
    (fields["ts"], fields["kind"]) = (event.at_ms.into(), "connected".into());
    (fields["text"], fields["epoch"]) = ((text + ".").into(), presence.epoch.0.into());
    fields
}

fn ended(visit: &ConnectionRecord, at_ms: u64) -> (&'static str, String, Value) {
    let (duration_ms, reason) = (at_ms.saturating_sub(visit.connected_at_ms), visit.reason);
    let mut text = format!("Disconnected after {}: {reason}", span(duration_ms));
    text.extend(visit.successor.as_ref().map(|successor| format!(", from {successor}")));
    let may_have_died =
        matches!(reason, EndReason::KeepAliveTimeout(_) | EndReason::Closed | EndReason::Lost(_));
    if visit.silent_ms >= 1000 && (may_have_died || reason.is_takeover()) {
        text += &format!(". Its last packet had come {} before", span(visit.silent_ms));
    }
    let mut fields = source(&visit.source);
    (fields["epoch"], fields["duration_ms"]) = (visit.epoch.0.into(), duration_ms.into());
    (fields["reason"], fields["taken_over_by"]) =
        (reason.name().into(), visit.successor.as_ref().map(source).into());
    ("disconnected", text + ".", fields)
}

fn span(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..60_000 => format!("{:.1} s", ms as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(ms / 1000)).to_string(),
    }
}
