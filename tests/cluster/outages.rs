//! NATS fails, or the way to it.

use crate::common::*;
use crate::support::{PATIENCE, Relay};
use std::io::{ErrorKind, Write};
use std::time::Duration;

/// A QoS 2 publisher that resumes its session and repeats itself whenever it is closed.
struct Shop<'a> {
    node: &'a Node,
    client: Client,
    sent: u16,
    acknowledged: u16,
}

impl<'a> Shop<'a> {
    fn on(node: &'a Node) -> Self {
        Self { node, client: node.connect_patiently(&persistent("shop")), sent: 0, acknowledged: 0 }
    }

    /// Sends the next numbers, 1000 bytes each.
    fn send(&mut self, count: u16) {
        for id in self.sent + 1..=self.sent + count {
            let order = Publish { id, ..Publish::new("orders", format!("{:<1000}", id - 1), 2) };
            // `settle` finds a connection that is closed.
            let _ = self.client.stream.write_all(&order.encode(5));
        }
        self.sent += count;
    }

    /// Returns once all have had their PUBREC.
    #[track_caller]
    fn settle(&mut self) {
        while self.acknowledged < self.sent {
            match self.client.try_next() {
                Some(Packet::Ack { kind: PUBREC, id, code: 0, .. }) => {
                    self.acknowledged += 1;
                    assert_eq!(id, self.acknowledged);
                }
                Some(Packet::Disconnect { .. }) | None => {
                    self.client = self.node.connect_patiently(&persistent("shop"));
                    assert!(self.client.session_present);
                    let open = self.sent - self.acknowledged;
                    self.sent = self.acknowledged;
                    self.send(open);
                }
                Some(other) => panic!("{other:?}"),
            }
        }
    }

    /// Nothing is acknowledged for much longer than that ever takes. It may be closed.
    #[track_caller]
    fn expect_no_acknowledgement(&mut self) {
        let mut first = [0];
        self.client.stream.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        match self.client.stream.peek(&mut first) {
            Ok(_) => assert_ne!(first, [PUBREC]),
            Err(error) => assert_ne!(error.kind(), ErrorKind::Interrupted),
        }
        self.client.stream.set_read_timeout(Some(PATIENCE)).unwrap();
    }
}

/// The persistent subscriber to what the shop sends.
struct Office<'a>(&'a Node, Client, Consumer);

impl<'a> Office<'a> {
    fn on(node: &'a Node) -> Self {
        let mut client = node.connect_patiently(&persistent("office"));
        client.subscribe("orders", 2);
        Self(node, client, Consumer::default())
    }

    #[track_caller]
    fn expect_all_from(&mut self, shop: &mut Shop) {
        shop.settle();
        self.2.read_patiently(&mut self.1, self.0, "office", shop.sent.into());
    }
}

#[test]
fn one_server_of_three_may_fail_and_without_two_nothing_is_acknowledged_until_one_is_back() {
    let mut cluster = Cluster::on_three_servers();
    let [a, b] = cluster.nodes(["a", "b"]);
    let (mut shop, mut office) = (Shop::on(&a), Office::on(&b));
    shop.send(20);
    cluster.nats.kill(0);
    shop.send(20);
    office.expect_all_from(&mut shop);

    cluster.nats.kill(1);
    shop.send(20);
    shop.expect_no_acknowledgement();

    cluster.nats.restart(1);
    office.expect_all_from(&mut shop);
    office.1 = a.connect_patiently(&persistent("office"));
    shop.send(20);
    office.expect_all_from(&mut shop);
}

#[test]
fn nodes_serve_again_by_themselves_after_their_only_server_was_gone() {
    let mut cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let (mut shop, mut office) = (Shop::on(&a), Office::on(&b));
    let mut devices = [a.connect(&device_with_status()), b.client("other")];
    devices[0].retain("status", "online");
    shop.send(20);
    shop.settle();

    cluster.nats.kill(0);
    shop.send(20);
    devices.iter_mut().for_each(|device| _ = device.await_close());
    cluster.nats.restart(0);

    office.expect_all_from(&mut shop);
    [&a, &b].iter().for_each(|node| node.await_retained("status", &["offline"]));
}

/// Loses 20 messages' worth of bytes on the link, and then has the node connect anew.
fn lose_frames(cluster: &Cluster, link: &Relay, shop: &mut Shop) {
    link.deafen();
    let before = link.bytes();
    shop.send(20);
    wait_for("frames to be lost", || (link.bytes() > before + 1000).then_some(()));
    link.cut();
    link.mend(cluster.nats.address(0));
    shop.send(20);
}

#[test]
fn frames_that_a_broken_link_lost_are_sent_again() {
    let cluster = Cluster::on_one_server();
    let [(a, a_link), (b, b_link)] = ["a", "b"].map(|name| cluster.node_behind_relay(name));
    let (mut shop, mut office) = (Shop::on(&a), Office::on(&b));
    for link in [&b_link, &a_link, &b_link] {
        lose_frames(&cluster, link, &mut shop);
        office.expect_all_from(&mut shop);
    }
    assert!(a.metric("cluster_frames_resent_total") > 0);
}

#[test]
fn all_is_there_after_every_node_and_server_has_been_killed() {
    let mut cluster = Cluster::on_one_server();
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    let (first, _old) = BusySession::build("first", &a, &b);
    let (second, _old) = BusySession::build("second", &b, &a);
    b.park(&persistent("worker"), "$share/workers/jobs", 1);
    b.park(&persistent("watcher"), "status", 1);
    let mut device = a.connect(&device_with_status());
    device.retain("status", "online");
    device.count("jobs", 0..10, 1);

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
    assert!(drain(&mut watcher).is_empty());
    [&a, &b]
        .iter()
        .for_each(|node| assert_eq!(retained_texts(node.address(), "status"), ["offline"]));
}
