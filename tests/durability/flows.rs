//! QoS 1 and 2 flows that a restart interrupts, at each of their steps.

use super::common::*;
use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Daemon, Packet, Publish};

#[test]
fn unacknowledged_messages_are_sent_again_with_dup_and_their_ids() {
    for (stop_mode, qos) in
        StopMode::BOTH.into_iter().flat_map(|stop_mode| [(stop_mode, 1), (stop_mode, 2)])
    {
        let mut broker = Daemon::start("");
        let mut device = broker.connect(&persistent("device").with(RECEIVE_MAXIMUM, 2));
        device.subscribe("orders", qos);
        let mut shop = broker.client("shop");
        for text in ["first", "second", "still queued"] {
            shop.publish(Publish::new("orders", text, qos));
        }
        let sent = [device.next_publish(), device.next_publish()];
        await_logged(&mut device);
        stop_mode.restart(&mut broker, 2);

        let mut device = resume(broker.address(), "device");
        for publish in sent {
            assert_eq!(device.receive(), Publish { dup: true, ..publish });
        }
        let last = device.receive();
        assert_eq!((last.text(), last.dup), ("still queued", false));
    }
}

#[test]
fn acknowledged_messages_are_not_sent_again() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let mut device = broker.connect(&persistent("device"));
        device.subscribe("orders", 1);
        publish_numbers(&mut broker.client("shop"), "orders", 0..3, 1);
        let ids = [(); 3].map(|()| device.next_publish().id);
        device.send([wire::ack(PUBACK, ids[0]), wire::ack(PUBACK, ids[2])].concat());
        await_logged(&mut device);
        stop_mode.restart(&mut broker, 4);

        assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "device")), ["1"]);
    }
}

#[test]
fn after_pubrec_only_pubrel_is_sent_again() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let mut device = broker.connect(&persistent("device"));
        device.subscribe("orders", 2);
        broker.client("shop").publish(Publish::new("orders", "one", 2));
        let id = device.next_publish().id;
        device.send(wire::ack(PUBREC, id));
        device.await_ack(PUBREL, id);
        stop_mode.restart(&mut broker, 1);

        let mut device = resume(broker.address(), "device");
        assert!(matches!(device.next(), Packet::Ack { kind: PUBREL, id: sent, .. } if sent == id));
        device.send(wire::ack(PUBCOMP, id));
        await_logged(&mut device);
        stop_mode.restart(&mut broker, 4);

        assert!(resume(broker.address(), "device").ping().is_empty());
    }
}

#[test]
fn qos_2_publish_repeated_after_a_restart_is_delivered_once() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let devices = ["a", "b", "c", "d", "e", "f"];
        for id in devices.iter() {
            subscribe_and_leave(broker.address(), id, "orders", 2);
        }
        let order = Publish { id: 7, ..Publish::new("orders", "one", 2) };
        let mut shop = broker.connect(&persistent("shop"));
        shop.send(order.encode(5));
        shop.await_ack(PUBREC, 7);
        stop_mode.restart(&mut broker, 4);

        let mut shop = resume(broker.address(), "shop");
        shop.send(Publish { dup: true, ..order }.encode(5));
        assert_eq!(shop.await_ack(PUBREC, 7), 0);
        shop.send(wire::ack(PUBREL, 7));
        assert_eq!(shop.await_ack(PUBCOMP, 7), 0);
        for id in devices {
            assert_eq!(receive_backlog_texts(&mut resume(broker.address(), id)), ["one"]);
        }
    }
}

#[test]
fn released_packet_id_is_free_after_a_restart() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        subscribe_and_leave(broker.address(), "device", "orders", 2);
        // Each connection of the test's client starts with the same packet id.
        broker.connect(&persistent("shop")).publish(Publish::new("orders", "one", 2));
        stop_mode.restart(&mut broker, 2);

        resume(broker.address(), "shop").publish(Publish::new("orders", "two", 2));
        assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "device")), ["one", "two"]);
    }
}
