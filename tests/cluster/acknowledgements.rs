//! What a PUBACK rests on, and what goes on while a node is silent.

use super::common::*;
use crate::support::Signal;

/// Returns how many entries all nodes have written to their logs.
fn log_entries(cluster: &Cluster) -> u64 {
    let streams = cluster.nats.streams(0);
    let logs = streams.iter().filter(|stream| stream["name"].as_str().unwrap().contains("_log_"));
    logs.map(|stream| stream["state"]["last_seq"].as_u64().unwrap()).sum()
}

#[test]
fn a_message_that_nothing_keeps_is_not_logged() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut subscriber = b.subscriber("subscriber", "t", 1);
    let mut publisher = a.client("publisher");
    // A node that is slow to answer has messages logged, so not every run need be free of that.
    wait_for("messages to pass unlogged", || {
        let before = log_entries(&cluster);
        for number in 0..20 {
            publisher.publish_to("t", number.to_string(), 1);
        }
        expect_numbers(&mut subscriber, 0..20);
        (log_entries(&cluster) == before).then_some(())
    });
}

#[test]
fn a_message_too_large_to_wait_in_memory_is_logged() {
    let cluster = Cluster::on_one_server();
    let a = cluster.node("a");
    let mut publisher = a.client("publisher");
    publisher.publish_range("t", 0..5, 1);
    let before = log_entries(&cluster);
    publisher.publish_to("t", incompressible(5 << 20), 1);
    assert!(log_entries(&cluster) >= before + 5);
}

#[test]
fn a_message_for_a_silent_node_is_acknowledged_and_outlasts_both_nodes() {
    let cluster = Cluster::on_one_server();
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    b.create_offline_session(&persistent("office"), "t", 1);
    let mut publisher = a.client("publisher");
    publisher.publish_range("t", 0..20, 1);
    b.freeze();
    publisher.publish_range("t", 20..40, 1);
    a.kill();
    b.kill();

    a.start();
    // Its ids are above those that it has used without logging them.
    connect_with_retry(a.address(), &Connect::new(5, "publisher")).publish_range("t", 40..60, 1);
    expect_numbers(&mut resume_with_retry(a.address(), "office"), 0..60);
}

#[test]
fn a_node_that_missed_a_subscribe_while_it_was_frozen_still_serves_it() {
    let cluster = Cluster::on_one_server();
    let [a, _b, c] = cluster.nodes(["a", "b", "c"]);
    let mut subscriber = a.client("subscriber");
    let mut shop = c.client("shop");
    c.freeze();
    subscriber.subscribe("t", 1);
    shop.send(Publish { id: 1, ..Publish::new("t", "first", 1) }.encode(5));
    c.signal(Signal::CONT);
    // On a machine so busy that the SUBSCRIBE took until the failover, the node has lost its clients.
    if matches!(shop.try_next(), None | Some(Packet::Disconnect { .. })) {
        connect_with_retry(c.address(), &Connect::new(5, "shop")).publish_to("t", "first", 1);
    }
    assert_eq!(subscriber.texts(1), ["first"]);
}
