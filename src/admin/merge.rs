//! Merges what several nodes know of one client id.

use crate::api::query::ClientSummary;
use crate::api::{Epoch, Flapping, FlappingSource, FlappingVerdict};
use crate::api::{PresenceEvent, Time, TimelineEntry, TimelineEvent};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

/// Where a connection's start (`false`) or end (`true`) comes among all those of its client id.
type Order = (Epoch, bool);

/// An item of a node's history or timeline.
trait Event {
    fn time(&self) -> Time;
    /// Returns `None` unless a connection starts or ends with it.
    fn order(&self) -> Option<Order>;
}

pub fn summaries(mut all: Vec<ClientSummary>) -> ClientSummary {
    // While a session moves, two nodes have it.
    let rank = |summary: &ClientSummary| {
        let client = summary.session.as_ref()?;
        Some((client.session.epoch, summary.history.iter().filter_map(Event::order).max()))
    };
    let holder = all.iter_mut().max_by_key(|summary| rank(summary));
    let (session, subscriptions) = holder
        .map(|summary| (summary.session.take(), mem::take(&mut summary.subscriptions)))
        .unwrap_or_default();
    ClientSummary {
        session,
        subscriptions,
        history: interleave(all.iter_mut().map(|summary| mem::take(&mut summary.history))),
        timeline: interleave(all.iter_mut().map(|summary| mem::take(&mut summary.timeline))),
        flapping: flapping(all.into_iter().filter_map(|summary| summary.flapping)).pop(),
    }
}

/// Merges by time, as far as that keeps each node's order and the order of epochs: clocks differ.
fn interleave<T: Event>(lists: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
    let mut lists: Vec<VecDeque<T>> = lists.into_iter().map(VecDeque::from).collect();
    let mut merged = Vec::new();
    loop {
        let due = lists.iter().filter_map(|list| list.iter().find_map(T::order)).min();
        let may_go = |event: &T| event.order().is_none() || event.order() == due;
        let ready = lists.iter_mut().filter(|list| list.front().is_some_and(may_go));
        match ready.min_by_key(|list| list[0].time()) {
            Some(list) => merged.extend(list.pop_front()),
            None => return merged,
        }
    }
}

/// Returns one entry for each client id.
pub fn flapping(entries: impl Iterator<Item = Flapping>) -> Vec<Flapping> {
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        by_id.entry(entry.clientid.clone()).or_default().push(entry);
    }
    by_id.into_values().filter_map(join).collect()
}

/// Joins the nodes' entries for one client id. If two devices share it on different nodes, each node
/// sees one device that keeps being evicted.
fn join(mut parts: Vec<Flapping>) -> Option<Flapping> {
    if parts.len() == 1 {
        return parts.pop();
    }
    let is_duplicate = |part: &Flapping| part.verdict == FlappingVerdict::DuplicateId;
    let sum = |count: fn(&Flapping) -> u64| parts.iter().map(count).fold(0, u64::saturating_add);
    let starts = parts.iter().map(|part| part.since);
    let ends = parts.iter().map(|part| part.last_at);
    let mut joined = Flapping {
        connections: sum(|part| part.connections),
        takeovers: sum(|part| part.takeovers),
        per_minute: sum(|part| part.per_minute),
        since: starts.clone().min()?,
        last_at: ends.clone().max()?,
        held_until: parts.iter().filter_map(|part| part.held_until).max(),
        sources: parts.iter().flat_map(sources).collect(),
        ..parts.iter().max_by_key(|part| (is_duplicate(part), part.last_at))?.clone()
    };

    let overlap = starts.max() <= ends.min();
    let evicted = parts.iter().filter(|part| part.takeovers > part.connections / 2);
    let duplicates: Vec<_> = evicted.filter_map(|part| sources(part).last()).collect();
    // The port changes with each connection.
    let devices: BTreeSet<_> = duplicates
        .iter()
        .map(|source| (source.origin.address.ip(), &source.origin.username))
        .collect();
    if overlap && devices.len() > 1 && !is_duplicate(&joined) {
        let names = duplicates.iter().map(name).collect::<Vec<_>>().join(" and ");
        let takeovers = joined.takeovers;
        joined.verdict = FlappingVerdict::DuplicateId;
        joined.text = format!(
            "Devices on different nodes share this id: {names}. They have evicted each other {takeovers} times."
        );
    }
    Some(joined)
}

/// Returns an entry's sources, each with the entry's node.
fn sources(entry: &Flapping) -> impl Iterator<Item = FlappingSource> {
    entry.sources.iter().map(|source| FlappingSource { node: entry.node.clone(), ..source.clone() })
}

fn name(source: &FlappingSource) -> String {
    let user = source.origin.username.as_ref().map(|user| format!(" as {user:?}"));
    let node = source.node.as_deref().unwrap_or("?");
    format!("{}{} on node {node}", source.origin.address, user.unwrap_or_default())
}

impl Event for PresenceEvent {
    fn time(&self) -> Time {
        self.common().ts
    }

    fn order(&self) -> Option<Order> {
        Some((self.common().epoch, matches!(self, Self::Disconnected(_))))
    }
}

impl Event for TimelineEntry {
    fn time(&self) -> Time {
        self.ts
    }

    fn order(&self) -> Option<Order> {
        match self.event {
            TimelineEvent::Connected { epoch, .. } => Some((epoch, false)),
            TimelineEvent::Disconnected { epoch, .. } => Some((epoch, true)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Event for (Time, Option<Order>) {
        fn time(&self) -> Time {
            self.0
        }

        fn order(&self) -> Option<Order> {
            self.1
        }
    }

    #[test]
    fn epochs_win_over_a_clock_that_is_behind() {
        let start = |epoch, ts| (Time(ts), Some((Epoch(epoch), false)));
        let end = |epoch, ts| (Time(ts), Some((Epoch(epoch), true)));
        let refusal = (Time(5), None);
        let ahead = vec![start(1, 100), end(1, 110), start(3, 120)];
        let behind = vec![refusal, start(2, 10), end(2, 20)];
        assert_eq!(
            interleave([ahead, behind]),
            [refusal, start(1, 100), end(1, 110), start(2, 10), end(2, 20), start(3, 120)]
        );
    }
}
