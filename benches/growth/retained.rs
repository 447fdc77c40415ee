use crate::harness::{Harness, Traffic, device_topic, message, subscribe};
use crate::wire::{self, Connect};
use crate::{BURST, USUAL, grow, shuffled, timed};
use criterion::Criterion;
use std::time::Duration;

pub fn all(criterion: &mut Criterion) {
    grow(criterion, "retained/replace", USUAL, |topics| {
        let mut traffic = with_retained(topics);
        move || timed(|| traffic.step())
    });
    grow(criterion, "retained/replay-one", USUAL, |topics| {
        let mut read = reader(topics);
        let mut rng = fastrand::Rng::with_seed(2);
        move || read(&device_topic(rng.usize(..topics)), 1)
    });
    // The wildcard stands for a hundred sites.
    grow(criterion, "retained/replay-one-by-wildcard", USUAL, |topics| {
        let mut read = reader(topics);
        let mut rng = fastrand::Rng::with_seed(2);
        move || read(&crate::wildcard_filter(rng.usize(..topics)), 1)
    });
    grow(criterion, "retained/replay-all", USUAL, |topics| {
        let mut read = reader(topics);
        move || read("#", topics as u64)
    });
}

/// Retains so many topics. Its further steps replace them, in random order.
fn with_retained(topics: usize) -> Traffic {
    let status = |number| message(&device_topic(number), 0).retained();
    let publisher = Connect::new(4, "publisher");
    let messages = shuffled(topics).into_iter();
    let mut traffic =
        Traffic::new(Harness::new(1)).publisher(&publisher, BURST, messages.map(status));
    traffic.copies = 0;
    traffic.run(topics as u64);
    traffic
}

/// Subscribes to a filter, expects so many retained messages, and unsubscribes.
fn reader(topics: usize) -> impl FnMut(&str, u64) -> (Duration, u64) {
    let mut harness = with_retained(topics).harness;
    let client = harness.connect(&Connect::new(4, "reader"), &[]);
    move |filter, expected| {
        let before = harness.counters.deliveries;
        let packets = [subscribe(4, &[filter]), wire::unsubscribe(4, 2, &[filter])];
        timed(|| {
            for packet in &packets {
                harness.send(client, packet);
                harness.settle();
            }
            assert_eq!(harness.counters.deliveries - before, expected);
            expected
        })
    }
}
