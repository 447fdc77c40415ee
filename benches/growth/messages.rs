use crate::harness::{Harness, Traffic, device_topic, message, subscribe};
use crate::wire::{self, Connect};
use crate::{BURST, USUAL, grow, shuffled, timed, wildcard_filter, with_devices, with_filters};
use criterion::Criterion;
use std::time::Duration;

/// How many topics are busy where not all are.
const BUSY: usize = 1024;

pub fn all(criterion: &mut Criterion) {
    grow(criterion, "message/idle-clients", USUAL, |clients| {
        steps(to_devices(with_devices(clients), clients.min(BUSY), 0))
    });
    for (name, shards) in [("message/topics", 1), ("message/topics-across-shards", 2)] {
        grow(criterion, name, USUAL, |topics| {
            let mut harness = Harness::new(shards);
            harness.connect(&harness.client_on(shards - 1, "subscriber"), &["site/+/+/state"]);
            steps(to_devices(harness, topics, 0))
        });
    }
    grow(criterion, "message/exact-filters", USUAL, |filters| {
        steps(to_devices(with_filters(filters, device_topic), filters, 0))
    });
    grow(criterion, "message/wildcard-filters", USUAL, |filters| {
        steps(to_devices(with_filters(filters, wildcard_filter), filters, 0))
    });
    grow(criterion, "message/churn-elsewhere", USUAL, |filters| churn(filters, "office/door"));
    // Such a filter could match any topic.
    grow(criterion, "message/churn-at-the-root", USUAL, |filters| churn(filters, "+/door"));
    grow(criterion, "message/group-members", 100, |members| {
        steps(to_devices(with_subscribers(4, members, &["$share/workers/site/#"]), BUSY, 1))
    });
    grow(criterion, "message/groups", USUAL / 10, |groups| {
        let filter = |number| format!("$share/workers/{}", device_topic(number));
        steps(to_devices(with_filters(groups, filter), groups, 1))
    });
    grow(criterion, "delivery/one-filter", 100, |clients| fan_out(clients, &["site/#"]));
    grow(criterion, "delivery/two-filters", 100, |clients| {
        fan_out(clients, &["site/#", "site/+/+/state"])
    });
}

/// A message for each of so many devices' topics, in random order.
fn to_devices(harness: Harness, devices: usize, qos: u8) -> Traffic {
    let publisher = harness.client_on(0, "publisher");
    let messages = shuffled(devices).into_iter().map(|number| message(&device_topic(number), qos));
    Traffic::new(harness).publisher(&publisher, BURST, messages)
}

fn steps(mut traffic: Traffic) -> impl FnMut() -> (Duration, u64) {
    move || timed(|| traffic.step())
}

/// They take turns with `filters`.
fn with_subscribers(shards: usize, count: usize, filters: &[&str]) -> Harness {
    let mut harness = Harness::new(shards);
    for (number, filter) in filters.iter().cycle().take(count).enumerate() {
        harness.connect(&Connect::new(4, &format!("subscriber-{number}")), &[filter]);
    }
    harness
}

fn fan_out(clients: usize, filters: &[&str]) -> impl FnMut() -> (Duration, u64) + use<> {
    let mut traffic = to_devices(with_subscribers(1, clients, filters), 8, 0);
    traffic.copies = clients as u64;
    move || timed(|| traffic.step() * traffic.copies)
}

/// Before each burst a client subscribes to `filter` and unsubscribes. That is in the time.
fn churn(filters: usize, filter: &str) -> impl FnMut() -> (Duration, u64) + use<> {
    let mut traffic = to_devices(with_filters(filters, wildcard_filter), filters.min(BUSY), 0);
    let fickle = traffic.harness.connect(&Connect::new(4, "fickle"), &[]);
    let packets = [subscribe(4, &[filter]), wire::unsubscribe(4, 2, &[filter])].concat();
    move || {
        traffic.harness.send(fickle, &packets);
        timed(|| traffic.step())
    }
}
