//! Disks that fill up or fail.

use super::common::*;
use super::mock_disk::MockDiskBroker;
use crate::support::wire::PUBACK;
use crate::support::{Client, Packet, Publish};

#[test]
fn full_disk_holds_durable_acknowledgements_until_there_is_room() {
    let broker = MockDiskBroker::start("");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.client("shop");
    shop.publish(Publish::new("orders", "before", 1));

    broker.disk.state().full = true;
    shop.send(Publish { id: 9, ..Publish::new("orders", "during", 1) }.encode(5));
    let mut newcomer = Client::open(broker.address, 5);
    newcomer.send(persistent("newcomer").encode());
    broker.disk.await_state("further attempts", |disk| disk.refused_appends >= 3);
    broker.expect_silence(&shop);
    broker.expect_silence(&newcomer);
    assert!(shop.ping().is_empty(), "PINGRESP keeps it connected, and comes alone");

    broker.disk.state().full = false;
    assert_eq!(shop.await_ack(PUBACK, 9), 0);
    assert!(matches!(newcomer.next(), Packet::ConnAck { code: 0, .. }));
    shop.publish(Publish::new("orders", "after", 1));

    let broker = MockDiskBroker::on(broker.disk.after_power_loss(), "");
    assert_eq!(
        receive_backlog_texts(&mut resume(broker.address, "device")),
        ["before", "during", "after"]
    );
}

#[test]
fn full_disk_pauses_a_publisher_once_the_buffer_is_full() {
    let broker = MockDiskBroker::start("[store]\nbuffer_bytes = 4096");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.client("shop");

    broker.disk.state().full = true;
    let order = |id: u16| Publish { id, ..Publish::new("orders", numbered(id.into(), 8192), 1) };
    shop.send((1..=8).flat_map(|id| order(id).encode(5)).collect::<Vec<_>>());
    broker.disk.await_state("further attempts", |disk| disk.refused_appends >= 3);
    broker.expect_silence(&shop);
    assert!(broker.stats().received < 8 + 3, "the broker took all, beside the other traffic");

    broker.disk.state().full = false;
    for id in 1..=8 {
        assert_eq!(shop.await_ack(PUBACK, id), 0);
    }
    expect_numbers(&mut resume(broker.address, "device"), 1..9);
}

#[test]
fn broker_starts_on_a_full_disk_and_serves_what_needs_no_log() {
    let first = MockDiskBroker::start("");
    first.client("sensor").publish(Publish::new("temperature", "21", 1).retained());
    let disk = first.disk.after_power_loss();
    disk.state().full = true;

    let broker = MockDiskBroker::on(disk, "");
    broker.expect_other_traffic();
    assert_eq!(retained_texts(broker.address, "temperature"), ["21"]);
    broker.disk.state().full = false;
    subscribe_and_leave(broker.address, "device", "orders", 1);
}

#[test]
fn shutdown_on_a_full_disk_is_an_error() {
    let mut broker = MockDiskBroker::start("");
    broker.disk.state().full = true;
    broker.client("sensor").disconnect();
    assert!(broker.shutdown().is_err());
}

#[test]
fn failed_sync_is_never_retried_or_believed() {
    let mut broker = MockDiskBroker::start("[shutdown]\ndrain_timeout = \"10ms\"");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shop = broker.client("shop");
    shop.publish(Publish::new("orders", "before", 1));

    broker.disk.state().fails_next_sync = true;
    shop.send(Publish { id: 8, ..Publish::new("orders", "during", 1) }.encode(5));
    broker.disk.await_state("the sync to fail", |disk| !disk.fails_next_sync);
    let syncs = broker.disk.state().syncs;
    shop.send(Publish { id: 9, ..Publish::new("orders", "after", 1) }.encode(5));
    broker.expect_silence(&shop);

    assert!(broker.shutdown().unwrap_err().to_string().contains("the medium is failing"));
    assert_eq!(broker.disk.state().syncs, syncs);
    while let Some(packet) = shop.try_next() {
        assert!(matches!(packet, Packet::Disconnect { .. }), "{packet:?}");
    }
    // The unsynced bytes are still readable, as they would be from a page cache.
    let broker = MockDiskBroker::on(broker.disk.clone(), "");
    assert_eq!(receive_backlog_texts(&mut resume(broker.address, "device")), ["before"]);
}

#[test]
fn interval_sync_goes_on_while_the_disk_is_full() {
    let broker = MockDiskBroker::start("sync = \"1s\"");
    let mut sensor = broker.client("sensor");
    sensor.publish(Publish::new("temperature", "acknowledged", 1).retained());
    broker.disk.state().full = true;
    sensor.send(Publish::new("temperature", "no room", 1).retained().encode(5));
    broker.disk.await_state("the interval's sync", |disk| disk.has_synced("acknowledged"));
}

#[test]
fn failed_compaction_is_tried_again() {
    let broker = MockDiskBroker::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address, "device", "orders", 1);
    broker.client("shop").publish(Publish::new("orders", vec![0; 200_000], 1));
    broker.disk.await_state("the backlog's compaction", |disk| disk.is_compacted());

    broker.disk.state().refuses_snapshots = true;
    broker.client("device").disconnect();
    broker.disk.await_state("a compaction to fail", |disk| disk.refused_appends > 0);
    broker.disk.state().refuses_snapshots = false;
    broker.disk.await_state("the log to shrink", |disk| disk.total_bytes() < 20_000);
}
