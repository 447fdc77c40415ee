//! Interceptors, on a reactor and on the pool.

use super::common::*;
use crate::support::{Client, Connect, Packet, Publish, wire};
use batonmq::{Action, Broker, DropReason, QoS};
use crossbeam_channel::{Sender, unbounded};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const LONG_TIMEOUT: &str = "[hooks]\nintercept_timeout = '60s'";

/// Its interceptor holds messages from `slow` until the sender is dropped.
fn holding_broker(config: &str) -> (Broker, Sender<()>) {
    let (hold, held) = unbounded();
    let holder = interceptor(true, move |client, _| {
        if client.client_id() == "slow" {
            let _ = held.recv();
        }
        Action::Pass
    });
    (builder(config).threads(1).interceptor(holder).start().unwrap(), hold)
}

fn numbered(count: u16, qos: impl Fn(u16) -> u8) -> Vec<u8> {
    let publish = |id: u16| Publish { id, ..Publish::new("t", id.to_string(), qos(id)) }.encode(5);
    (1..=count).flat_map(publish).collect()
}

#[test]
fn an_interceptor_passes_changes_and_drops() {
    for may_block in [false, true] {
        let hook = interceptor(may_block, |client, message| match text(message) {
            "drop" => Action::Drop,
            "change" => {
                Action::Change(message.with_topic("new").unwrap().with_payload(client.client_id()))
            }
            _ => Action::Pass,
        });
        let broker = builder(LONG_TIMEOUT).interceptor(hook).start().unwrap();
        let mut writer = client(&broker, "writer");
        let mut reader = client(&broker, "reader");
        reader.subscribe("#", 2);
        for qos in 0..3 {
            for payload in ["drop", "pass", "change"] {
                assert_eq!(writer.publish(Publish::new("t", payload, qos).with(0x01, 1)), 0);
            }
            for wanted in [("t", "pass"), ("new", "writer")] {
                let got = reader.receive();
                assert_eq!((&got.topic[..], got.text()), wanted);
                assert_eq!((got.qos, got.properties.number(0x01)), (qos, Some(1)));
            }
        }
        assert_eq!(broker.stats().drops[&DropReason::Intercepted], 3);
    }
}

#[test]
fn each_interceptor_gets_what_the_one_before_left() {
    let append = |may_block, tail: &'static str| {
        interceptor(may_block, move |_, old| {
            Action::Change(old.with_payload(text(old).to_owned() + tail))
        })
    };
    let hooked =
        builder(LONG_TIMEOUT).interceptor(append(false, "b")).interceptor(append(true, "c"));
    let broker = hooked.start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    client(&broker, "writer").publish(Publish::new("t", "a", 1));
    assert_eq!(next_text(&mut subscription), "abc");
}

#[test]
fn a_changed_qos_does_not_change_the_publishers_flow() {
    let flip = interceptor(false, |_, message| {
        let qos = if message.qos() == QoS::AtMostOnce { QoS::ExactlyOnce } else { QoS::AtMostOnce };
        Action::Change(message.with_qos(qos))
    });
    let broker = builder("").interceptor(flip).start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::ExactlyOnce).unwrap();
    let mut writer = client(&broker, "writer");
    for (sent, wanted) in [(0, QoS::ExactlyOnce), (2, QoS::AtMostOnce)] {
        writer.publish(Publish::new("t", "", sent));
        assert_eq!(next(&mut subscription).qos(), wanted);
    }
    assert!(writer.ping().is_empty());
}

#[test]
fn a_burst_keeps_its_order() {
    for may_block in [false, true] {
        let hook = interceptor(may_block, |_, _| Action::Pass);
        let broker = builder(LONG_TIMEOUT).interceptor(hook).start().unwrap();
        let mut subscription = broker.subscribe("t", QoS::AtLeastOnce).unwrap();
        let mut writer = client(&broker, "writer");
        writer.send(numbered(120, |id| (id % 3) as u8));
        for id in 1..=120 {
            assert_eq!(next_text(&mut subscription), id.to_string());
        }
        for wanted in (1..=120).filter(|id| id % 3 > 0) {
            assert!(matches!(writer.next(), Packet::Ack { id, .. } if id == wanted));
        }
    }
}

#[test]
fn a_panic_ends_only_that_client_and_leaves_its_message_unacknowledged() {
    for may_block in [false, true] {
        let first = AtomicBool::new(true);
        let hook = interceptor(may_block, move |_, _| {
            assert!(!first.swap(false, Relaxed), "this panic is meant");
            Action::Pass
        });
        let broker =
            builder(&format!("{LONG_TIMEOUT}\nworkers = 1")).interceptor(hook).start().unwrap();
        let mut bystander = client(&broker, "bystander");
        bystander.subscribe("t", 0);
        let connect = Connect::new(5, "victim").persistent();
        let mut victim = Client::connect(broker.addresses()[0], &connect);
        victim.send(Publish::new("t", "first", 2).encode(5));
        assert!(matches!(victim.next(), Packet::Disconnect { code: 0x83, .. }));

        let again = Publish { dup: true, ..Publish::new("t", "again", 2) };
        Client::connect(broker.addresses()[0], &connect).publish(again);
        assert_eq!(bystander.receive().text(), "again");
    }
}

#[test]
fn only_its_own_client_waits_for_a_slow_interceptor() {
    let (broker, hold) = holding_broker(LONG_TIMEOUT);
    let mut subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    let mut slow = client(&broker, "slow");
    slow.send(Publish::new("t", "slow", 1).encode(5));
    client(&broker, "quick").publish(Publish::new("t", "quick", 1));
    assert_eq!(next_text(&mut subscription), "quick");
    drop(hold);
    assert_eq!(slow.await_ack(wire::PUBACK, 1), 0);
    assert_eq!(next_text(&mut subscription), "slow");
}

#[test]
fn a_timeout_ends_only_that_client_and_does_not_hold_up_shutdown() {
    let (broker, _hold) = holding_broker("[hooks]\nintercept_timeout = '50ms'");
    let mut slow = client(&broker, "slow");
    let mut bystander = client(&broker, "bystander");
    bystander.subscribe("t", 0);
    slow.send(Publish::new("t", "", 1).encode(5));
    assert!(matches!(slow.next(), Packet::Disconnect { code: 0x83, .. }));
    assert!(bystander.ping().is_empty());
    drop((slow, bystander));
    assert_eq!(in_time(move || broker.shutdown()).unwrap().ends["hook_failed"], 1);
}

fn publish_and_close_at_once(qos: u8) {
    let (broker, hold) = holding_broker(LONG_TIMEOUT);
    let mut subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    let mut ends =
        broker.subscribe("$SYS/brokers/+/clients/slow/disconnected", QoS::AtMostOnce).unwrap();
    let mut slow = client(&broker, "slow");
    slow.send([&numbered(20, |_| qos)[..], &wire::DISCONNECT].concat());
    drop(slow);
    drop(hold);
    assert!(next_text(&mut ends).contains("\"normal\""));
    assert_eq!(broker.stats().drops.get(&DropReason::Intercepted), None);
    for id in 1..=20 {
        assert_eq!(next_text(&mut subscription), id.to_string());
    }
}

#[test]
fn a_client_that_publishes_and_closes_at_once_loses_nothing() {
    publish_and_close_at_once(0);
}

#[test]
fn a_client_that_closes_without_reading_its_acknowledgements_loses_nothing() {
    publish_and_close_at_once(1);
}

#[test]
fn a_client_that_publishes_closes_and_comes_back_at_once_loses_nothing() {
    let (broker, hold) = holding_broker(LONG_TIMEOUT);
    let mut subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    let mut old = client(&broker, "slow");
    old.send([&numbered(20, |_| 0)[..], &wire::DISCONNECT].concat());
    drop(old);
    // The one reactor has seen what came before when it has served another client.
    let catch_up = || client(&broker, "other").disconnect();
    catch_up();
    let mut new = Client::open(broker.addresses()[0], 5);
    new.send(Connect::new(5, "slow").encode());
    catch_up();
    drop(hold);
    assert!(matches!(new.next(), Packet::ConnAck { code: 0, .. }));
    assert_eq!(broker.stats().drops.get(&DropReason::Intercepted), None);
    for id in 1..=20 {
        assert_eq!(next_text(&mut subscription), id.to_string());
    }
}

#[test]
fn a_blocking_interceptor_can_use_the_handle() {
    let own = BrokerSlot::default();
    let hook = own.clone();
    let broker =
        own.start(builder(LONG_TIMEOUT).interceptor(interceptor(true, move |_, message| {
            hook.broker().publish(&message.with_topic("t/copy").unwrap()).unwrap();
            hook.broker().disconnect(text(message)).unwrap();
            Action::Pass
        })));
    let mut subscription = broker.subscribe("t/#", QoS::AtMostOnce).unwrap();
    let mut other = client(&broker, "other");
    client(&broker, "writer").publish(Publish::new("t", "other", 1));
    assert_eq!([next(&mut subscription).topic(), next(&mut subscription).topic()], ["t/copy", "t"]);
    assert_eq!(other.await_close(), Some(0x98));
}
