//! Joins what several nodes know of one client id.

use crate::broker::query::ClientSummary;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub type Object = Map<String, Value>;

pub fn stories(mut all: Vec<ClientSummary>) -> ClientSummary {
    // While a session moves, two nodes have it.
    let rank = |story: &ClientSummary| {
        let session = story.session.as_ref()?;
        let last = story.history.iter().filter_map(turn).max();
        Some((number(session, "epoch"), last))
    };
    let holder = all.iter_mut().max_by_key(|story| rank(story));
    let (session, subscriptions) = holder
        .map(|story| (story.session.take(), std::mem::take(&mut story.subscriptions)))
        .unwrap_or_default();
    let mut lists = |pick: fn(&mut ClientSummary) -> &mut Vec<Value>| {
        interleave(all.iter_mut().map(|story| std::mem::take(pick(story)).into()).collect())
    };
    let (history, timeline) =
        (lists(|story| &mut story.history), lists(|story| &mut story.timeline));
    let flapping = flapping(all.into_iter().filter_map(|story| story.flapping)).pop();
    ClientSummary { session, subscriptions, history, timeline, flapping }
}

/// By time, as far as that keeps each node's order and the order of epochs: clocks differ.
fn interleave(mut lists: Vec<VecDeque<Value>>) -> Vec<Value> {
    let mut merged = Vec::new();
    loop {
        let due = lists.iter().filter_map(|list| list.iter().find_map(turn)).min();
        let may_go = |item: &Value| turn(item).is_none() || turn(item) == due;
        let ready = lists.iter_mut().filter(|list| list.front().is_some_and(may_go));
        match ready.min_by_key(|list| list[0]["ts"].as_u64()) {
            Some(list) => merged.extend(list.pop_front()),
            None => return merged,
        }
    }
}

/// The place of a connection's start or end among all those of its client id.
fn turn(item: &Value) -> Option<(u64, bool)> {
    Some((item["epoch"].as_u64()?, item.get("reason").is_some()))
}

/// One entry for each client id.
pub fn flapping(entries: impl Iterator<Item = Object>) -> Vec<Object> {
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    entries.for_each(|entry| {
        by_id.entry(text(&entry, "clientid").to_owned()).or_default().push(entry)
    });
    by_id.into_values().filter_map(join).collect()
}

/// Of two devices with one id on different nodes, each node sees one that keeps being evicted.
fn join(mut parts: Vec<Object>) -> Option<Object> {
    if parts.len() == 1 {
        return parts.pop();
    }
    let is_duplicate = |part: &Object| text(part, "verdict") == "duplicate_id";
    let mut joined = parts.iter().max_by_key(|p| (is_duplicate(p), number(p, "last_at")))?.clone();
    let numbers = |field| parts.iter().filter_map(move |part| part.get(field)?.as_u64());
    for field in ["connections", "takeovers", "per_minute"] {
        joined.insert(field.into(), numbers(field).fold(0, u64::saturating_add).into());
    }
    joined.insert("since".into(), numbers("since").min().into());
    joined.insert("last_at".into(), numbers("last_at").max().into());
    joined.insert("held_until".into(), numbers("held_until").max().into());
    joined.insert("sources".into(), parts.iter().flat_map(sources).collect());

    let is_evicted = |part: &&Object| number(part, "takeovers") > number(part, "connections") / 2;
    let overlap = numbers("since").max() <= numbers("last_at").min();
    let last_sources = parts.iter().filter(is_evicted).filter_map(|part| sources(part).last());
    let rivals: Vec<_> = last_sources.collect();
    let devices: BTreeSet<_> = rivals.iter().map(device).collect();
    if overlap && devices.len() > 1 && !is_duplicate(&joined) {
        let names: Vec<_> = rivals.iter().map(name).collect();
        let (names, takeovers) = (names.join(" and "), number(&joined, "takeovers"));
        let text = format!(
            "Devices on different nodes share this id: {names}. They have evicted each other {takeovers} times."
        );
        joined.extend([("verdict".into(), "duplicate_id".into()), ("text".into(), text.into())]);
    }
    Some(joined)
}

fn sources(entry: &Object) -> impl Iterator<Item = Value> {
    let all = entry.get("sources").and_then(Value::as_array).into_iter().flatten();
    all.filter_map(Value::as_object).cloned().map(|mut source| {
        source.insert("node".into(), json!(entry.get("node")));
        source.into()
    })
}

/// The port changes with each connection.
fn device(source: &Value) -> (Option<&str>, Option<&str>) {
    let host = source["address"].as_str().and_then(|address| address.rsplit_once(':'));
    (host.map(|(host, _)| host), source["username"].as_str())
}

fn name(source: &Value) -> String {
    let [address, node] = ["address", "node"].map(|field| source[field].as_str().unwrap_or("?"));
    let user = source["username"].as_str().map(|user| format!(" as {user:?}"));
    format!("{address}{} on node {node}", user.unwrap_or_default())
}

pub fn number(object: &Object, field: &str) -> u64 {
    object.get(field).and_then(Value::as_u64).unwrap_or(0)
}

pub fn text<'a>(object: &'a Object, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_win_over_a_clock_that_is_behind() {
        let start = |epoch: u64, ts: u64| json!({"epoch": epoch, "ts": ts});
        let end = |epoch: u64, ts: u64| json!({"epoch": epoch, "ts": ts, "reason": "takenover"});
        let refusal = json!({"ts": 5, "reason": "banned"});
        let ahead = [start(1, 100), end(1, 110), start(3, 120)];
        let behind = [refusal.clone(), start(2, 10), end(2, 20)];
        assert_eq!(
            interleave(vec![ahead.into(), behind.into()]),
            [refusal, start(1, 100), end(1, 110), start(2, 10), end(2, 20), start(3, 120)]
        );
    }
}
