//! A node that the others take for dead while it lives.

use super::common::*;
use crate::support::Signal;

/// `a` has a device until `part` sets it apart. The device moves to `b`, and `heal` brings `a`
/// back.
fn fence(a: &Node, b: &Node, part: impl FnOnce(&mut Client), heal: impl FnOnce()) {
    let mut watchers = [b.watcher()];
    let (session, _busy) = BusySession::build("busy", a, b);
    let mut bystander = a.subscriber("bystander", "status", 0);
    let mut old = a.connect(&device_with_status());
    old.retain("status", "online");
    expect_events(&mut watchers, &["connected", "online"]);

    part(&mut old);
    expect_events(&mut watchers, &["offline", "disconnected broker_crashed"]);
    let mut new = b.connect(&device_with_status());
    new.retain("status", "online again");
    new.publish_to("busy/orders", "meanwhile", 1);
    expect_events(&mut watchers, &["connected", "online again"]);

    heal();
    expect_silent_close(&mut old);
    bystander.await_close();
    let mut probe = connect_with_retry(a.address(), &Connect::new(5, "probe"));
    probe.publish_to("status", "a is back", 1);
    expect_events(&mut watchers, &["a is back"]);
    for node in [a, b] {
        assert_eq!(retained_texts(node.address(), "status"), ["online again"]);
    }
    session.expect_on(a, &["meanwhile"]);
    assert_eq!(a.api().metric("cluster_leases_lost_total"), 1);

    let _newest = a.client("device");
    assert_eq!(new.await_close(), Some(TAKEN_OVER));
    expect_events(&mut watchers, &["offline", "disconnected discarded", "connected"]);
}

fn write_stale_status(device: &mut Client) {
    device
        .send([0, 1].map(|qos| Publish::new("status", "stale", qos).retained().encode(5)).concat());
}

/// It acknowledges nothing more.
#[track_caller]
fn expect_silent_close(client: &mut Client) {
    while let Some(packet) = client.try_next() {
        assert!(matches!(packet, Packet::Disconnect { .. }), "{packet:?}");
    }
}

#[test]
fn frozen_node_is_fenced_and_serves_again_when_it_wakes() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let part = |device: &mut Client| {
        a.freeze();
        write_stale_status(device);
    };
    fence(&a, &b, part, || a.signal(Signal::CONT));
}

#[test]
fn cut_off_node_closes_its_clients_and_serves_again_when_the_link_is_back() {
    let cluster = Cluster::on_one_server();
    let a = cluster.node("a");
    let (b, link) = cluster.node_behind_relay("b");
    let part = |device: &mut Client| {
        link.cut();
        write_stale_status(device);
        expect_silent_close(device);
    };
    fence(&b, &a, part, || link.restore(cluster.nats.address(0)));
}
