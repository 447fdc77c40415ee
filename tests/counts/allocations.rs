//! Allocations for each message in the steady state, acknowledgements included.

use crate::assert_at_most;
use crate::harness::{Harness, Traffic, device_topic, message};
use crate::wire::{Connect, Publish};
use std::iter::repeat_n;

const BURST: usize = 64;
const MESSAGES: u64 = 4096;
const TOPIC: &str = "plant/line7/state";
/// Less than one for each burst.
const NONE: f64 = 0.01;

#[track_caller]
fn assert_allocations(mut traffic: Traffic, bound: f64) {
    traffic.run(MESSAGES / 2);
    let mut messages = 0;
    let counted = allocation_counter::measure(|| messages = traffic.run(MESSAGES));
    let each = counted.count_total as f64 / messages as f64;
    assert_at_most("allocations for each message", each, bound);
}

/// Bursts from the first shard to the subscribers that `harness` has.
fn bursts(harness: Harness, publish: Publish) -> Traffic {
    let publisher = harness.client_on(0, "publisher");
    Traffic::new(harness).publisher(&publisher, BURST, repeat_n(publish, BURST))
}

/// Adds a subscriber on the last shard.
fn subscribed(mut harness: Harness, filter: &str) -> Harness {
    harness.connect(&harness.client_on(harness.shared.shards() - 1, "subscriber"), &[filter]);
    harness
}

fn pair(shards: usize, qos: u8) -> Traffic {
    bursts(subscribed(Harness::stored(shards), TOPIC), message(TOPIC, qos))
}

fn durable_pair(shards: usize, qos: u8) -> Traffic {
    let mut harness = Harness::stored(shards);
    harness.connect(&harness.client_on(shards - 1, "subscriber").persistent(), &[TOPIC]);
    let publisher = harness.client_on(0, "publisher").persistent();
    Traffic::new(harness).publisher(&publisher, BURST, repeat_n(message(TOPIC, qos), BURST))
}

/// 32 subscribers, which take turns with `filters`.
fn fan_out(filters: &[&str], qos: u8) -> Traffic {
    let mut harness = Harness::stored(1);
    for (number, filter) in filters.iter().cycle().take(32).enumerate() {
        harness.connect(&Connect::new(4, &format!("subscriber-{number}")), &[filter]);
    }
    let mut traffic = bursts(harness, message(TOPIC, qos));
    traffic.copies = 32;
    traffic
}

fn distinct_topics(shards: usize, filter: &str) -> Traffic {
    let harness = subscribed(Harness::stored(shards), filter);
    let publisher = harness.client_on(0, "publisher");
    let messages = (0..2 * MESSAGES as usize).map(|number| message(&device_topic(number), 0));
    Traffic::new(harness).publisher(&publisher, BURST, messages)
}

#[test]
fn qos_0() {
    assert_allocations(pair(1, 0), NONE);
}

#[test]
fn qos_1() {
    assert_allocations(pair(1, 1), NONE);
}

#[test]
fn qos_2() {
    assert_allocations(pair(1, 2), NONE);
}

#[test]
fn one_message_at_a_time() {
    let traffic = Traffic::new(subscribed(Harness::stored(1), TOPIC));
    let publisher = Connect::new(4, "publisher");
    assert_allocations(traffic.publisher(&publisher, 1, [message(TOPIC, 1)]), NONE);
}

#[test]
fn mqtt_5_with_properties() {
    let mut harness = Harness::stored(1);
    harness.connect(&Connect::new(5, "subscriber"), &[TOPIC]);
    let mut publish = message(TOPIC, 1);
    publish.properties = publish.properties.with_user("unit", "bar").with_number(0x02, 60);
    let publisher = Connect::new(5, "publisher");
    let traffic = Traffic::new(harness).publisher(&publisher, BURST, repeat_n(publish, BURST));
    assert_allocations(traffic, 1.01);
}

#[test]
fn large_payloads() {
    let publish = Publish::new(TOPIC, [0; 16 << 10], 0);
    assert_allocations(bursts(subscribed(Harness::stored(1), TOPIC), publish), 1.1);
}

#[test]
fn fan_out_at_qos_0() {
    // One for each burst: the encoding that its subscribers share.
    assert_allocations(fan_out(&[TOPIC], 0), 0.02);
}

#[test]
fn fan_out_at_qos_1() {
    assert_allocations(fan_out(&[TOPIC], 1), NONE);
}

#[test]
fn fan_out_through_two_filters() {
    assert_allocations(fan_out(&[TOPIC, "plant/#"], 0), 1.01);
}

#[test]
fn fan_in() {
    let mut traffic = Traffic::new(subscribed(Harness::stored(1), "site/#"));
    traffic.together = 100;
    for number in 0..traffic.together {
        let publisher = Connect::new(4, &format!("publisher-{number}"));
        traffic = traffic.publisher(&publisher, 4, repeat_n(message(&device_topic(number), 1), 4));
    }
    assert_allocations(traffic, 0.05);
}

#[test]
fn durable_qos_1() {
    assert_allocations(durable_pair(1, 1), 1.25);
}

#[test]
fn durable_qos_2() {
    assert_allocations(durable_pair(1, 2), 1.65);
}

#[test]
fn across_shards_at_qos_0() {
    assert_allocations(pair(2, 0), 0.06);
}

#[test]
fn across_shards_at_qos_1() {
    assert_allocations(pair(2, 1), 0.06);
}

#[test]
fn durable_across_shards() {
    assert_allocations(durable_pair(2, 1), 1.3);
}

#[test]
fn topics_that_never_repeat() {
    assert_allocations(distinct_topics(1, "site/+/+/state"), NONE);
}

#[test]
fn topics_that_never_repeat_across_shards() {
    assert_allocations(distinct_topics(2, "site/+/+/state"), 0.065);
}

#[test]
fn topics_that_never_repeat_to_a_group() {
    assert_allocations(distinct_topics(1, "$share/workers/site/#"), 1.01);
}

#[test]
fn shared_group_at_qos_1() {
    let harness = subscribed(Harness::stored(1), "$share/workers/plant/#");
    assert_allocations(bursts(harness, message(TOPIC, 1)), 2.01);
}

#[test]
fn retained() {
    let harness = subscribed(Harness::stored(1), TOPIC);
    assert_allocations(bursts(harness, message(TOPIC, 0).retained()), 1.1);
}
