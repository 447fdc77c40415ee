//! What one delivery costs does not grow with the number of shards.
//!
//! Messages go one at a time, since batches would hide it.

use crate::assert_at_most;
use crate::harness::{Harness, Traffic, device_topic, message};
use crate::wire::Publish;

const DELIVERIES: u64 = 512;
const TOPIC: &str = "plant/line7/state";
/// The senders to a mailbox share its credit, so with more of them receipts come a little sooner.
const SLACK: f64 = 1.02;

/// Returns the inputs between shards, the turns and the allocations for each delivery.
fn costs(mut traffic: Traffic) -> [f64; 3] {
    let messages = (DELIVERIES / traffic.copies).max(32);
    traffic.run(messages / 2);
    let before = traffic.harness.counters;
    let allocations = allocation_counter::measure(|| {
        traffic.run(messages);
    })
    .count_total;
    let after = traffic.harness.counters;
    [after.shard_inputs - before.shard_inputs, after.turns - before.turns, allocations]
        .map(|count| count as f64 / (after.deliveries - before.deliveries) as f64)
}

/// `shard_inputs` is the bound with two shards. Every shard has a subscriber to something else.
#[track_caller]
fn assert_flat(shard_inputs: f64, traffic: impl Fn(Harness, usize) -> Traffic) {
    let costs = |shards| {
        let mut harness = Harness::stored(shards);
        for shard in 0..shards {
            harness.connect(&harness.client_on(shard, "bystander"), &["other/#"]);
        }
        costs(traffic(harness, shards))
    };
    let with_two = costs(2);
    assert!(with_two[0] > 0.0, "nothing crossed shards");
    assert_at_most("shard inputs for each delivery with 2 shards", with_two[0], shard_inputs);
    for shards in [4, 8, 16, 32, 64] {
        let names = ["shard inputs", "turns", "allocations"];
        for ((name, cost), base) in names.into_iter().zip(costs(shards)).zip(with_two) {
            let what = format!("{name} for each delivery with {shards} shards");
            assert_at_most(&what, cost, (base * SLACK).max(0.1));
        }
    }
}

fn from_first_shard(harness: Harness, messages: impl IntoIterator<Item = Publish>) -> Traffic {
    let publisher = harness.client_on(0, "publisher");
    Traffic::new(harness).publisher(&publisher, 1, messages)
}

fn to_last_shard(mut harness: Harness, shards: usize, publish: Publish) -> Traffic {
    harness.connect(&harness.client_on(shards - 1, "subscriber"), &[TOPIC]);
    from_first_shard(harness, [publish])
}

fn subscribe_on_other_shards(harness: &mut Harness, filter: &str) {
    for shard in 1..harness.shared.shards() {
        harness.connect(&harness.client_on(shard, "subscriber"), &[filter]);
    }
}

#[test]
fn one_subscriber() {
    assert_flat(1.01, |harness, shards| to_last_shard(harness, shards, message(TOPIC, 1)));
}

#[test]
fn retained() {
    assert_flat(1.01, |harness, shards| {
        to_last_shard(harness, shards, message(TOPIC, 0).retained())
    });
}

#[test]
fn durable_subscriber() {
    assert_flat(2.01, |mut harness, shards| {
        harness.connect(&harness.client_on(shards - 1, "subscriber").persistent(), &[TOPIC]);
        from_first_shard(harness, [message(TOPIC, 1)])
    });
}

#[test]
fn topics_that_never_repeat() {
    assert_flat(1.01, |mut harness, shards| {
        harness.connect(&harness.client_on(shards - 1, "subscriber"), &["site/#"]);
        let topics = (0..2 * DELIVERIES as usize).map(device_topic);
        from_first_shard(harness, topics.map(|topic| message(&topic, 0)))
    });
}

#[test]
fn publisher_on_every_shard() {
    assert_flat(1.01, |mut harness, shards| {
        harness.connect(&harness.client_on(0, "subscriber"), &[TOPIC]);
        (1..shards).fold(Traffic::new(harness), |traffic, shard| {
            let publisher = traffic.harness.client_on(shard, "publisher");
            traffic.publisher(&publisher, 1, [message(TOPIC, 1)])
        })
    });
}

#[test]
fn subscriber_on_every_shard() {
    assert_flat(1.01, |mut harness, shards| {
        subscribe_on_other_shards(&mut harness, TOPIC);
        let mut traffic = from_first_shard(harness, [message(TOPIC, 0)]);
        traffic.copies = shards as u64 - 1;
        traffic
    });
}

#[test]
fn group_member_on_every_shard() {
    assert_flat(1.01, |mut harness, _| {
        subscribe_on_other_shards(&mut harness, "$share/workers/plant/#");
        from_first_shard(harness, [message(TOPIC, 1)])
    });
}
