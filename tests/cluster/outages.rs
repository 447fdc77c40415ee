//! NATS fails, or the way to it.

use super::common::*;
use crate::support::{Relay, Signal};
use std::io::Write;
use std::time::Duration;

/// The node stops reading from a publisher that waits for no acknowledgement, or closes it.
#[track_caller]
fn expect_to_be_held_back(mut flooder: Client) {
    flooder.stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let packet = |id| Publish { id, ..Publish::new("flood", [0; 1 << 16], 1) }.encode(4);
    assert!((1..=1024).any(|id| flooder.stream.write_all(&packet(id)).is_err()), "it took 64 MiB");
    flooder.reset();
}

#[test]
fn one_server_of_three_may_fail_and_without_two_nothing_is_acknowledged_until_one_is_back() {
    let buffers = "store.buffer_bytes = '1MiB'\ncluster.buffer_bytes = '1MiB'";
    let mut cluster = Cluster::on_three_servers().with(buffers);
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut shop = ReconnectingPublisher::on(a.address());
    let mut office = ReconnectingSubscriber::on(b.address());
    shop.send(20);
    cluster.nats.kill(0);
    shop.send(20);
    office.expect_all_from(&mut shop);

    let flooder = connect_with_retry(a.address(), &Connect::new(4, "flooder"));
    cluster.nats.kill(1);
    shop.send(20);
    expect_to_be_held_back(flooder);
    shop.expect_no_acknowledgement();

    cluster.nats.restart(1);
    office.expect_all_from(&mut shop);
    office.move_to(a.address());
    shop.send(20);
    office.expect_all_from(&mut shop);
}

#[test]
fn nodes_serve_again_by_themselves_after_their_only_server_was_gone() {
    let mut cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut shop = ReconnectingPublisher::on(a.address());
    let mut office = ReconnectingSubscriber::on(b.address());
    let mut devices = [a.connect(&device_with_status()), b.client("other")];
    devices[0].retain("status", "online");
    shop.send(20);
    shop.settle();

    cluster.nats.kill(0);
    shop.send(20);
    for device in devices.iter_mut() {
        device.await_close();
    }
    cluster.nats.restart(0);

    office.expect_all_from(&mut shop);
    for node in [&a, &b] {
        node.await_retained("status", &["offline"]);
    }
}

/// Loses 20 messages' worth of bytes on the link, and then has the node connect anew.
fn lose_frames(cluster: &Cluster, link: &Relay, shop: &mut ReconnectingPublisher) {
    link.blackhole();
    let before = link.bytes();
    shop.send(20);
    wait_for("frames to be lost", || (link.bytes() > before + 1000).then_some(()));
    link.cut();
    link.restore(cluster.nats.address(0));
    shop.send(20);
}

#[test]
fn frames_that_a_broken_link_lost_are_sent_again() {
    let cluster = Cluster::on_one_server();
    let [(a, a_link), (b, b_link)] = ["a", "b"].map(|name| cluster.node_behind_relay(name));
    let mut shop = ReconnectingPublisher::on(a.address());
    let mut office = ReconnectingSubscriber::on(b.address());
    for link in [&b_link, &a_link, &b_link] {
        lose_frames(&cluster, link, &mut shop);
        office.expect_all_from(&mut shop);
    }
    assert!(a.api().metric("cluster_frames_resent_total") > 0);
    assert!(a.api().metric("cluster_gaps_total") + b.api().metric("cluster_gaps_total") > 0);
}

#[test]
fn all_is_there_after_every_node_and_server_has_been_killed() {
    let mut cluster = Cluster::on_one_server();
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    let (first, _old) = BusySession::build("first", &a, &b);
    let (second, _old) = BusySession::build("second", &b, &a);
    b.create_offline_session(&persistent("worker"), "$share/workers/jobs", 1);
    b.create_offline_session(&persistent("watcher"), "status", 1);
    let mut device = a.connect(&device_with_status());
    device.retain("status", "online");
    device.publish_range("jobs", 0..10, 1);

    a.kill();
    b.kill();
    cluster.nats.kill(0);
    cluster.nats.restart(0);
    a.start();
    b.start();

    first.expect_on(&b, &[]);
    second.expect_on(&a, &[]);
    expect_numbers(&mut resume(a.address(), "worker"), 0..10);
    let mut watcher = resume(a.address(), "watcher");
    assert_eq!(watcher.texts(2), ["online", "offline"]);
    assert!(receive_backlog_texts(&mut watcher).is_empty());
    for node in [&a, &b] {
        assert_eq!(retained_texts(node.address(), "status"), ["offline"]);
    }
}

#[test]
fn node_that_is_cut_off_still_stops_when_it_is_told_to() {
    let cluster = Cluster::on_one_server().with("shutdown.drain_timeout = '1s'");
    let (mut a, link) = cluster.node_behind_relay("a");
    let b = cluster.node("b");
    let mut device = a.connect(&device_with_status());
    device.retain("status", "online");
    link.cut();
    a.signal(Signal::TERM);
    a.await_exit();
    b.await_retained("status", &["offline"]);
}
