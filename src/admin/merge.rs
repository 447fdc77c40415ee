//! Merges what several nodes know of one client id.

use crate::api::query::ClientSummary;
use crate::api::{Epoch, Flapping, PresenceEvent, Time, TimelineEntry, TimelineEvent};
use std::collections::VecDeque;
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

/// Returns the latest entry for each client id. Two nodes can list one while it moves between them.
pub fn flapping(entries: impl Iterator<Item = Flapping>) -> Vec<Flapping> {
    let mut all: Vec<_> = entries.collect();
    all.sort_by(|a, b| a.clientid.cmp(&b.clientid).then(b.last_at.cmp(&a.last_at)));
    all.dedup_by(|later, first| later.clientid == first.clientid);
    all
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
