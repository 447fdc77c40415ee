//! What one delivery costs does not grow with the number of shards.
//!
//! Messages go one at a time, since batches would hide it.

use crate::assert_at_most;
use crate::rig::{Rig, Traffic, device_topic, message};
use crate::wire::Publish;

const DELIVERIES: u64 = 512;
const TOPIC: &str = "plant/line7/state";
/// The senders to a mailbox share its credit, so with more of them receipts come a little sooner.
const SLACK: f64 = 1.02;

/// Letters, turns and allocations for each delivery.
fn costs(mut traffic: Traffic) -> [f64; 3] {
    let messages = (DELIVERIES / traffic.copies).max(32);
    traffic.run(messages / 2);
    let before = traffic.rig.tally;
    let allocations = allocation_counter::measure(|| _ = traffic.run(messages)).count_total;
    let after = traffic.rig.tally;
    [after.letters - before.letters, after.turns - before.turns, allocations]
        .map(|count| count as f64 / (after.deliveries - before.deliveries) as f64)
}

/// `letters` is the bound with two shards. Every shard has a subscriber to something else.
#[track_caller]
fn assert_flat(letters: f64, traffic: impl Fn(Rig, usize) -> Traffic) {
    let costs = |shards| {
        let mut rig = Rig::stored(shards);
        for shard in 0..shards {
            rig.connect(&rig.client_on(shard, "bystander"), &["other/#"]);
        }
        costs(traffic(rig, shards))
    };
    let with_two = costs(2);
    assert!(with_two[0] > 0.0, "nothing crossed shards");
    assert_at_most("letters for each delivery with 2 shards", with_two[0], letters);
    for shards in [4, 8, 16, 32, 64] {
        let names = ["letters", "turns", "allocations"];
        for ((name, cost), base) in names.into_iter().zip(costs(shards)).zip(with_two) {
            let what = format!("{name} for each delivery with {shards} shards");
            assert_at_most(&what, cost, (base * SLACK).max(0.1));
        }
    }
}

fn from_first_shard(rig: Rig, messages: impl IntoIterator<Item = Publish>) -> Traffic {
    let publisher = rig.client_on(0, "publisher");
    Traffic::new(rig).publisher(&publisher, 1, messages)
}

fn to_last_shard(mut rig: Rig, shards: usize, publish: Publish) -> Traffic {
    rig.connect(&rig.client_on(shards - 1, "subscriber"), &[TOPIC]);
    from_first_shard(rig, [publish])
}

fn subscribe_on_other_shards(rig: &mut Rig, filter: &str) {
    for shard in 1..rig.shared.shards() {
        rig.connect(&rig.client_on(shard, "subscriber"), &[filter]);
    }
}

#[test]
fn one_subscriber() {
    assert_flat(1.01, |rig, shards| to_last_shard(rig, shards, message(TOPIC, 1)));
}

#[test]
fn retained() {
    assert_flat(1.01, |rig, shards| to_last_shard(rig, shards, message(TOPIC, 0).retained()));
}

#[test]
fn durable_subscriber() {
    assert_flat(2.01, |mut rig, shards| {
        rig.connect(&rig.client_on(shards - 1, "subscriber").persistent(), &[TOPIC]);
        from_first_shard(rig, [message(TOPIC, 1)])
    });
}

#[test]
fn topics_that_never_repeat() {
    assert_flat(1.01, |mut rig, shards| {
        rig.connect(&rig.client_on(shards - 1, "subscriber"), &["site/#"]);
        let topics = (0..2 * DELIVERIES as usize).map(device_topic);
        from_first_shard(rig, topics.map(|topic| message(&topic, 0)))
    });
}

#[test]
fn publisher_on_every_shard() {
    assert_flat(1.01, |mut rig, shards| {
        rig.connect(&rig.client_on(0, "subscriber"), &[TOPIC]);
        (1..shards).fold(Traffic::new(rig), |traffic, shard| {
            let publisher = traffic.rig.client_on(shard, "publisher");
            traffic.publisher(&publisher, 1, [message(TOPIC, 1)])
        })
    });
}

#[test]
fn subscriber_on_every_shard() {
    assert_flat(1.01, |mut rig, shards| {
        subscribe_on_other_shards(&mut rig, TOPIC);
        let mut traffic = from_first_shard(rig, [message(TOPIC, 0)]);
        traffic.copies = shards as u64 - 1;
        traffic
    });
}

#[test]
fn group_member_on_every_shard() {
    assert_flat(1.01, |mut rig, _| {
        subscribe_on_other_shards(&mut rig, "$share/workers/plant/#");
        from_first_shard(rig, [message(TOPIC, 1)])
    });
}
