//! Long jobs are spread over many turns, however many clients have one.

use crate::assert_at_most;
use crate::harness::{ConnectionRef, Harness, subscribe};
use crate::wire::{Connect, Publish};
use batonmq::internals::{ClientId, Command, MemoryUse, Reply, ShardInput};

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

/// Has `heavy` publishers send a burst to the `filters` of clients on another shard, and a light one a
/// few messages behind that. Returns how many deliveries have been made when those have arrived.
fn deliveries_ahead_of_a_light_publisher(clients: usize, filters: &[&str]) -> f64 {
    let mut harness = Harness::new(2);
    for number in 0..clients {
        harness.connect(&harness.client_on(1, &format!("reader{number}")), filters);
    }
    let on_first =
        |harness: &mut Harness, id: &str| harness.connect(&harness.client_on(0, id), &[]);
    let heavy: Vec<_> = (0..8).map(|n| on_first(&mut harness, &format!("heavy{n}"))).collect();
    let light = on_first(&mut harness, "light");
    harness.connect(&harness.client_on(1, "listener"), &["light"]);
    for publisher in heavy {
        harness.send(publisher, &publishes((0..500).map(|_| Publish::new("all", "", 0))));
    }
    harness.turn(0);
    harness
        .send(light, &publishes((1..=2).map(|id| Publish { id, ..Publish::new("light", "", 1) })));
    harness.counters = Default::default();
    // Only the listener acknowledges anything.
    let packets = |harness: &Harness| harness.shared.counters[1].packets_received.get();
    let before = packets(&harness);
    while packets(&harness) < before + 2 {
        harness.turn(0);
        harness.turn(1);
    }
    harness.counters.deliveries as f64
}

#[test]
fn a_light_publisher_does_not_wait_for_what_heavy_ones_send_to_another_shard() {
    let groups: Vec<_> = (0..1000).map(|n| format!("$share/{n}/all")).collect();
    let groups: Vec<_> = groups.iter().map(String::as_str).collect();
    for (clients, filters, most) in [(1024, &["all"][..], 1_000_000.0), (1, &groups, 60_000.0)] {
        let deliveries = deliveries_ahead_of_a_light_publisher(clients, filters);
        assert_at_most("deliveries ahead of it", deliveries, most);
    }
}

#[test]
fn a_large_message_to_many_subscribers() {
    let mut harness = Harness::new(1);
    let clients: Vec<_> = (0..100)
        .map(|n| harness.connect(&Connect::new(4, &format!("device{n}")), &["firmware"]))
        .collect();
    harness.send(clients[0], &Publish::new("firmware", vec![0; 1 << 20], 0).encode(4));
    assert_spread(harness, 100, 17.0);
}

/// Runs turns on the one shard until nothing is left to do, and returns the most that `count` has
/// changed in one.
fn largest_step(harness: &mut Harness, count: impl Fn(&Harness) -> u64) -> f64 {
    let mut largest = 0;
    while harness.is_due(0) {
        let before = count(harness);
        harness.turn(0);
        largest = largest.max(count(harness).abs_diff(before));
    }
    largest as f64
}

fn subscriptions(harness: &Harness) -> u64 {
    harness.shared.counters[0].subscriptions.get()
}

fn numbered_filters() -> Vec<String> {
    (0..10_000).map(|n| format!("site/{n}/+/state")).collect()
}

#[test]
fn a_subscribe_and_an_unsubscribe_with_many_filters() {
    let mut harness = Harness::new(1);
    let client = harness.connect(&Connect::new(4, "dashboard"), &[]);
    let filters = numbered_filters();
    let filters: Vec<_> = filters.iter().map(String::as_str).collect();

    harness.send(client, &subscribe(4, &filters));
    assert_at_most("filters in one turn", largest_step(&mut harness, subscriptions), 2600.0);
    assert_eq!(subscriptions(&harness), 10_000);

    harness.send(client, &crate::wire::unsubscribe(4, 2, &filters));
    assert_at_most("filters in one turn", largest_step(&mut harness, subscriptions), 2600.0);
    assert_eq!(subscriptions(&harness), 0);
}

#[test]
fn a_subscribe_that_outlasts_the_barriers_of_its_first_filters() {
    let mut harness = Harness::new(2);
    let client = harness.connect(&Connect::new(4, "dashboard"), &[]);
    harness.send(client, &Publish::new("site/0/door/state", "open", 0).retained().encode(4));
    let filters = numbered_filters();
    let filters: Vec<_> = filters.iter().map(String::as_str).collect();

    harness.send(client, &subscribe(4, &filters));
    harness.settle();
    harness.send(client, &Publish::new("site/1/door/state", "open", 0).encode(4));
    harness.settle();
    assert_eq!(harness.counters.deliveries, 2);
}

#[test]
fn the_filters_of_a_client_that_leaves() {
    let mut harness = Harness::new(1);
    let filters = numbered_filters();
    let filters: Vec<_> = filters.iter().map(String::as_str).collect();
    let client = harness.connect(&Connect::new(4, "dashboard"), &filters);
    let memory = |harness: &Harness| harness.shared.memory_bytes(MemoryUse::Subscriptions);
    let held = memory(&harness) as f64;

    harness.hang_up(client);
    assert_at_most("part freed in one turn", largest_step(&mut harness, memory) / held, 0.3);
    assert_eq!(memory(&harness), 0);
}

#[test]
fn a_filter_that_is_wanted_again_before_it_has_left_the_index() {
    let mut harness = Harness::new(1);
    let filters = numbered_filters();
    let filters: Vec<_> = filters.iter().map(String::as_str).collect();
    let leaver = harness.connect(&Connect::new(4, "leaver"), &filters);
    let stayer = harness.connect(&Connect::new(4, "stayer"), &[]);

    harness.hang_up(leaver);
    harness.send(stayer, &subscribe(4, &filters[..1]));
    harness.settle();
    harness.send(stayer, &Publish::new("site/0/door/state", "open", 0).encode(4));
    harness.settle();
    assert_eq!(harness.counters.deliveries, 1);
}

#[test]
fn the_queue_of_a_session_that_is_deleted() {
    let mut harness = Harness::stored(1);
    let absent = harness.connect(&Connect::new(4, "absent").persistent(), &["t"]);
    harness.hang_up(absent);
    let publisher = harness.connect(&Connect::new(4, "publisher"), &[]);
    let burst = publishes((1..=1000).map(|id| Publish { id, ..Publish::new("t", "", 1) }));
    for _ in 0..300 {
        harness.send(publisher, &burst);
        harness.settle();
    }
    let queued = |harness: &Harness| harness.shared.counters[0].queued.get();
    assert_eq!(queued(&harness), 300_000);

    let (reply, _answer) = Reply::channel();
    harness.tell(0, Command::DeleteSession(ClientId::new("absent"), reply).into());
    assert_at_most("messages in one turn", largest_step(&mut harness, queued), 80_000.0);
    assert_eq!(queued(&harness), 0);
}

#[test]
fn the_connections_of_a_shutdown() {
    let mut harness = Harness::new(1);
    connect_many(&mut harness, "device", 3000);
    harness.connect(&Connect::new(4, "watcher"), &["$SYS/brokers/+/clients/+/disconnected"]);

    harness.tell(0, ShardInput::Shutdown);
    let ends = |harness: &Harness| harness.shared.stats().connections;
    assert_at_most("connections in one turn", largest_step(&mut harness, ends), 600.0);
    assert_at_most("events in one turn", harness.counters.most_deliveries_in_a_turn as f64, 1100.0);
    assert_eq!(harness.counters.deliveries, 3001);
    harness.pass(1);
    assert_eq!(ends(&harness), 0);
}
