//! An acknowledgement that rests on durable state waits for its sync, and nothing else does.

use super::common::*;
use super::mock_disk::MockDiskBroker;
use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Client, Connect, Packet, Properties, Publish};

/// Sends `request` while syncs are held, expects no answer until they go on, and returns it.
#[track_caller]
fn answer_after_sync(broker: &MockDiskBroker, client: &mut Client, request: Vec<u8>) -> Packet {
    broker.disk.hold_syncs();
    client.send(request);
    broker.disk.await_held_sync();
    broker.expect_silence(client);
    broker.disk.release_syncs();
    client.next()
}

#[track_caller]
fn expect_ack(packet: Packet, wanted: u8) {
    assert!(
        matches!(packet, Packet::Ack { kind, code: ..0x80, .. } if kind == wanted),
        "{packet:?}"
    );
}

#[test]
fn connack_of_a_persistent_session_waits_for_the_sync() {
    let broker = MockDiskBroker::start("");
    let mut client = Client::open(broker.address, 5);
    let answer = answer_after_sync(&broker, &mut client, persistent("device").encode());
    assert!(matches!(answer, Packet::ConnAck { code: 0, .. }));
}

#[test]
fn connack_that_discards_a_persistent_session_waits_for_the_sync() {
    let broker = MockDiskBroker::start("");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut client = Client::open(broker.address, 5);
    let answer = answer_after_sync(&broker, &mut client, Connect::new(5, "device").encode());
    assert!(matches!(answer, Packet::ConnAck { code: 0, session_present: false, .. }));
}

#[test]
fn suback_and_unsuback_of_a_persistent_session_wait_for_the_sync() {
    let broker = MockDiskBroker::start("");
    let mut client = broker.connect(&persistent("device"));
    let subscribe = wire::subscribe(5, 1, &[("orders", 1)], &Properties::default());
    assert!(matches!(answer_after_sync(&broker, &mut client, subscribe), Packet::SubAck { .. }));
    let unsubscribe = wire::unsubscribe(5, 2, &["orders"]);
    let answer = answer_after_sync(&broker, &mut client, unsubscribe);
    assert!(matches!(answer, Packet::UnsubAck { .. }));
}

#[test]
fn puback_waits_for_the_sync_if_a_persistent_session_subscribes() {
    for filter in ["orders", "$share/workers/orders"] {
        let broker = MockDiskBroker::start("");
        subscribe_and_leave(broker.address, "device", filter, 1);
        let publish = Publish::new("orders", "one", 1).encode(5);
        expect_ack(answer_after_sync(&broker, &mut broker.client("shop"), publish), PUBACK);
    }
}

#[test]
fn puback_of_a_retained_message_or_its_removal_waits_for_the_sync() {
    let broker = MockDiskBroker::start("");
    let mut client = broker.client("sensor");
    for payload in ["21", ""] {
        let publish = Publish::new("temperature", payload, 1).retained().encode(5);
        expect_ack(answer_after_sync(&broker, &mut client, publish), PUBACK);
    }
}

#[test]
fn pubrec_and_pubcomp_to_a_persistent_publisher_wait_for_the_sync() {
    let broker = MockDiskBroker::start("");
    let mut client = broker.connect(&persistent("shop"));
    let publish = Publish::new("orders", "one", 2).encode(5);
    expect_ack(answer_after_sync(&broker, &mut client, publish), PUBREC);
    expect_ack(answer_after_sync(&broker, &mut client, wire::ack(PUBREL, 1)), PUBCOMP);
}

#[test]
fn qos_2_publish_and_pubrel_to_a_persistent_subscriber_wait_for_the_sync() {
    let broker = MockDiskBroker::start("");
    let mut device = broker.connect(&persistent("device"));
    let mut shop = broker.client("shop");
    device.subscribe("orders", 2);

    broker.disk.hold_syncs();
    shop.send(Publish::new("orders", "one", 2).encode(5));
    broker.disk.await_held_sync();
    broker.expect_silence(&device);
    broker.expect_silence(&shop);
    broker.disk.release_syncs();

    let pubrec = wire::ack(PUBREC, device.next_publish().id);
    expect_ack(answer_after_sync(&broker, &mut device, pubrec), PUBREL);
}

#[test]
fn acknowledgement_that_needs_no_sync_stays_behind_one_that_does() {
    let broker = MockDiskBroker::start("");
    let mut client = broker.client("sensor");
    let durable = Publish::new("temperature", "21", 1).retained().encode(5);
    let transient = Publish { id: 2, ..Publish::new("chatter", "hello", 1) }.encode(5);
    let first = answer_after_sync(&broker, &mut client, [durable, transient].concat());
    assert!(matches!(first, Packet::Ack { id: 1, .. }));
    assert!(matches!(client.next(), Packet::Ack { id: 2, .. }));
}

#[test]
fn messages_that_come_during_one_sync_share_the_next() {
    let broker = MockDiskBroker::start("");
    subscribe_and_leave(broker.address, "device", "orders", 1);
    let mut shops: Vec<_> = (0..50).map(|_| broker.client("")).collect();
    broker.disk.hold_syncs();
    let before = broker.disk.state().syncs;
    for shop in &mut shops {
        shop.send(Publish::new("orders", "one", 1).encode(5));
        broker.disk.await_held_sync();
    }
    broker.expect_other_traffic();
    broker.disk.release_syncs();
    for shop in shops.iter_mut() {
        assert_eq!(shop.await_ack(PUBACK, 1), 0);
    }
    assert!(broker.disk.state().syncs - before <= 3);
}

#[test]
fn acknowledged_messages_survive_a_power_loss() {
    let broker = MockDiskBroker::start("threads = 3");
    let devices = ["a", "b", "c", "d", "e", "f"];
    for id in devices.iter() {
        subscribe_and_leave(broker.address, id, "orders", 1);
    }
    publish_numbers(&mut broker.client("shop"), "orders", 0..300, 16);

    let broker = MockDiskBroker::on(broker.disk.after_power_loss(), "threads = 2");
    for id in devices {
        let mut device = resume(broker.address, id);
        expect_numbers(&mut device, 0..300);
        assert!(receive_backlog_texts(&mut device).is_empty());
    }
}
