//! A sync that does not return.

use super::common::*;
use super::mock_disk::{MockDisk, MockDiskBroker};
use crate::support::wire::{PINGREQ, PUBACK};
use crate::support::{Client, Connect, Embedded, Packet, Publish};
use batonmq::Broker;
use std::io::Write;
use std::sync::Arc;
use std::thread;

fn encoded_publishes(count: u16, bytes: usize) -> Vec<u8> {
    let order = |id: u16| Publish { id, ..Publish::new("orders", numbered(id.into(), bytes), 1) };
    (1..=count).flat_map(|id| order(id).encode(5)).collect()
}

#[test]
fn ping_is_answered_while_acknowledgements_wait_for_a_sync() {
    let broker = MockDiskBroker::start("");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.client("shop");
    broker.disk.hold_syncs();
    shop.send(encoded_publishes(1, 16));
    for _ in 0..3 {
        assert!(shop.ping().is_empty(), "it was acknowledged without a sync");
    }
    broker.disk.release_syncs();
    assert_eq!(shop.await_ack(PUBACK, 1), 0);
    assert!(shop.ping().is_empty(), "a PINGREQ was answered twice");
}

#[test]
fn ping_is_answered_while_its_connection_is_paused_for_the_store() {
    let broker = MockDiskBroker::start("[store]\nbuffer_bytes = 4096");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.client("shop");
    broker.disk.hold_syncs();
    broker.client("first").send(Publish::new("other", "to sync", 1).retained().encode(5));
    broker.disk.await_held_sync();
    shop.send(encoded_publishes(24, 8192));
    for _ in 0..3 {
        assert!(shop.ping().is_empty(), "it was acknowledged without a sync");
    }
    assert!(broker.stats().received < 24, "it was not paused");

    broker.disk.release_syncs();
    for id in 1..=24 {
        assert_eq!(shop.await_ack(PUBACK, id), 0);
    }
    assert!(shop.ping().is_empty(), "a PINGREQ was answered twice");
    expect_numbers(&mut resume(broker.address, "device"), 1..25);
}

#[test]
fn client_whose_ping_lies_behind_megabytes_is_kept_connected() {
    let broker = MockDiskBroker::start("[store]\nbuffer_bytes = 4096");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.connect(&Connect { keep_alive: 2, ..Connect::new(5, "shop") });
    broker.disk.hold_syncs();
    let mut socket = shop.stream.try_clone().unwrap();
    let flood = thread::spawn(move || {
        socket.write_all(&[encoded_publishes(100, 50_000), PINGREQ.into()].concat())
    });
    // Longer than its keep-alive allows a silence to be.
    for _ in 0..4 {
        assert_eq!(shop.next(), Packet::PingResp);
    }
    broker.disk.release_syncs();
    for id in 1..=100 {
        assert_eq!(shop.await_ack(PUBACK, id), 0);
    }
    flood.join().unwrap().unwrap();
}

#[test]
fn ping_does_not_overtake_a_connack() {
    let broker = MockDiskBroker::start("");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.client("shop");
    broker.disk.hold_syncs();
    let mut newcomer = Client::open(broker.address, 5);
    newcomer.send([persistent("newcomer").encode(), PINGREQ.into()].concat());
    shop.send(encoded_publishes(1, 16));
    // By the second answer, the newcomer's is overdue.
    shop.ping();
    shop.ping();
    broker.disk.release_syncs();
    assert!(matches!(newcomer.next(), Packet::ConnAck { code: 0, .. }));
    assert_eq!(newcomer.next(), Packet::PingResp);
}

#[test]
fn health_fails_while_a_sync_hangs_and_while_compaction_fails() {
    let disk = Arc::<MockDisk>::default();
    let builder = Embedded::configure(Broker::builder(), SMALL_SEGMENTS).admin("127.0.0.1:0");
    let broker = MockDiskBroker::launch(disk.clone(), builder.threads(1));
    let api = broker.api();
    let mut sensor = broker.client("sensor");

    disk.hold_syncs();
    sensor.send(Publish { id: 1, ..Publish::new("state", "on", 1).retained() }.encode(5));
    api.await_unhealthy("a write or sync of the log has hung");
    disk.release_syncs();
    api.await_healthy();

    disk.state().refuses_snapshots = true;
    sensor.publish(Publish::new("state", numbered(0, 20_000), 1).retained());
    api.await_unhealthy("the log cannot be compacted");
    assert!(api.metric("store_compaction_failures_total") > 0);
    disk.state().refuses_snapshots = false;
    api.await_healthy();
}
