//! Long jobs are spread over many turns, however many clients have one.

use crate::assert_at_most;
use crate::harness::{ConnectionRef, Harness, subscribe};
use crate::wire::{Connect, Publish};

fn connect_many(harness: &mut Harness, stem: &str, count: usize) -> Vec<ConnectionRef> {
    (0..count).map(|n| harness.connect(&Connect::new(4, &format!("{stem}{n}")), &[])).collect()
}

fn publishes(publishes: impl Iterator<Item = Publish>) -> Vec<u8> {
    publishes.flat_map(|publish| publish.encode(4)).collect()
}

/// Runs until nothing is left to do, and checks the deliveries in all and in the busiest turn.
#[track_caller]
fn assert_spread(mut harness: Harness, deliveries: u64, most_in_a_turn: f64) {
    harness.counters = Default::default();
    harness.settle();
    assert_eq!(harness.counters.deliveries, deliveries);
    let most = harness.counters.most_deliveries_in_a_turn;
    assert_at_most("deliveries in one turn", most as f64, most_in_a_turn);
}

#[test]
fn retained_messages_for_many_new_subscribers() {
    let mut harness = Harness::new(1);
    let clients = connect_many(&mut harness, "dashboard", 50);
    let retained = (0..4000).map(|n| Publish::new(&format!("state/{n}"), "on", 0).retained());
    harness.send(clients[0], &publishes(retained));
    harness.settle();
    for client in clients {
        harness.send(client, &subscribe(4, &["#"]));
    }
    assert_spread(harness, 50 * 4000, 22_000.0);
}

/// Has `publishers` each send 20 messages that match 500 filters of 128 levels.
fn publish_to_deep_filters(publishers: usize) -> Harness {
    let mut harness = Harness::new(1);
    let level = |n: usize, at: usize| if at < 10 && n >> at & 1 == 1 { "+" } else { "a" };
    let filter = |n| (0..127).map(|at| level(n, at)).collect::<Vec<_>>().join("/") + "/+";
    let filters: Vec<_> = (0..500).map(filter).collect();
    let filters: Vec<_> = filters.iter().map(String::as_str).collect();
    harness.connect(&Connect::new(4, "deep"), &filters);
    for (at, publisher) in connect_many(&mut harness, "writer", publishers).into_iter().enumerate()
    {
        let topic = |n| format!("{}{at}-{n}", "a/".repeat(127));
        harness.send(publisher, &publishes((0..20).map(|n| Publish::new(&topic(n), "", 0))));
    }
    harness
}

#[test]
fn messages_that_match_many_deep_filters() {
    assert_spread(publish_to_deep_filters(1), 20, 6.0);
}

#[test]
fn input_of_many_publishers_that_have_each_had_their_share() {
    assert_spread(publish_to_deep_filters(6), 6 * 20, 6.0);
}
