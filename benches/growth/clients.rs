use crate::harness::{Harness, device, device_topic, opening_packets, subscribe};
use crate::wire::{self, Connect};
use crate::{BURST, USUAL, grow, timed, wildcard_filter, with_devices, with_filters};
use criterion::Criterion;
use std::mem;
use std::time::Duration;

pub fn all(criterion: &mut Criterion) {
    grow(criterion, "connection/come-and-go", USUAL, come_and_go);
    grow(criterion, "connection/all-leave-one-filter", USUAL / 10, |clients| {
        move || all_leave(clients, "broadcast/#")
    });
    grow(criterion, "connection/all-leave-one-group", USUAL / 10, |clients| {
        move || all_leave(clients, "$share/workers/jobs/#")
    });
    grow(criterion, "subscription/exact", USUAL, |count| add_and_remove(count, device_topic));
    grow(criterion, "subscription/wildcard", USUAL, |count| add_and_remove(count, wildcard_filter));
}

/// New devices connect, subscribe and hang up, among so many that stay.
fn come_and_go(staying: usize) -> impl FnMut() -> (Duration, u64) {
    let mut harness = with_devices(staying);
    let mut numbers = staying..;
    move || {
        for (client_id, opening_packets) in numbers.by_ref().take(BURST).map(device) {
            harness.dial(&client_id, &opening_packets);
        }
        let measured = timed(|| {
            harness.settle();
            hang_up_all(&mut harness)
        });
        assert_eq!(harness.shared.stats().sessions, staying as u64);
        measured
    }
}

fn all_leave(clients: usize, filter: &str) -> (Duration, u64) {
    let mut harness = Harness::new(1);
    for number in 0..clients {
        let connect = Connect { keep_alive: 60, ..Connect::new(4, &format!("client-{number}")) };
        harness.dial(&connect.client_id, &opening_packets(&connect, &[filter]));
    }
    harness.settle();
    assert_eq!(subscriptions(&harness), clients as u64);
    fastrand::Rng::with_seed(1).shuffle(&mut harness.accepted);
    let measured = timed(|| hang_up_all(&mut harness));
    assert_eq!(subscriptions(&harness), 0);
    measured
}

fn hang_up_all(harness: &mut Harness) -> u64 {
    let places = mem::take(&mut harness.accepted);
    for &place in places.iter() {
        harness.hang_up(place);
    }
    harness.settle();
    places.len() as u64
}

/// A client subscribes to new filters and unsubscribes, among so many that stay.
fn add_and_remove(staying: usize, filter: fn(usize) -> String) -> impl FnMut() -> (Duration, u64) {
    let mut harness = with_filters(staying, filter);
    let mut numbers = staying..;
    let client = harness.connect(&Connect::new(4, "fickle"), &[]);
    move || {
        let filters: Vec<_> = numbers.by_ref().take(BURST).map(filter).collect();
        let filters: Vec<_> = filters.iter().map(String::as_str).collect();
        let add = subscribe(4, &filters);
        let remove = wire::unsubscribe(4, 2, &filters);
        timed(|| {
            for (packet, count) in [(&add, staying + BURST), (&remove, staying)] {
                harness.send(client, packet);
                harness.settle();
                assert_eq!(subscriptions(&harness), count as u64);
            }
            BURST as u64
        })
    }
}

fn subscriptions(harness: &Harness) -> u64 {
    harness.shared.counters.iter().map(|counters| counters.subscriptions.get()).sum()
}
