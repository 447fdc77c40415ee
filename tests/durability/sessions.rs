//! Persistent sessions, their subscriptions and their queues.

use super::common::*;
use crate::support::{Connect, Daemon, Properties, Publish};

#[test]
fn queues_last_in_order_with_any_number_of_threads() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let devices: Vec<_> = (0..8).map(|number| format!("device-{number}")).collect();
        for id in devices.iter() {
            subscribe_and_leave(broker.address(), id, "orders/#", 1);
        }
        for (round, threads) in [1, 4, 2].into_iter().enumerate() {
            let numbers = round * 20..(round + 1) * 20;
            publish_numbers(&mut broker.client("shop"), "orders/new", numbers, 16);
            stop_mode.restart(&mut broker, threads);
        }
        for id in &devices {
            let mut device = resume(broker.address(), id);
            expect_numbers(&mut device, 0..60);
            assert!(receive_backlog_texts(&mut device).is_empty());
        }
    }
}

#[test]
fn sessions_of_every_protocol_version_last() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let connects = [3, 4, 5].map(|v| Connect::new(v, &format!("version-{v}")).persistent());
        for connect in connects.iter() {
            broker.connect(connect).subscribe("orders", 1);
        }
        stop_mode.restart(&mut broker, 2);

        broker.client("shop").publish(Publish::new("orders", "one", 1));
        for connect in &connects {
            let mut client = broker.connect(connect);
            assert_eq!(client.session_present, connect.version > 3);
            assert_eq!(receive_backlog_texts(&mut client), ["one"]);
        }
    }
}

#[test]
fn subscription_options_last() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let mut device = broker.connect(&persistent("device"));
        let id = Properties::default().with_number(SUBSCRIPTION_ID, 77);
        device.subscribe("chat", 2);
        device.subscribe_all(&[("chat", 1 | NO_LOCAL | RETAIN_AS_PUBLISHED)], &id);
        stop_mode.restart(&mut broker, 2);

        let mut device = resume(broker.address(), "device");
        device.publish(Publish::new("chat", "its own", 1));
        broker.client("other").publish(Publish::new("chat", "another's", 2).retained());
        let message = device.receive();
        assert_eq!((message.text(), message.qos, message.retain), ("another's", 1, true));
        assert_eq!(message.properties.numbers(SUBSCRIPTION_ID), [77]);
    }
}

#[test]
fn queued_message_keeps_its_properties_and_subscription_ids() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let mut device = broker.connect(&persistent("device"));
        for (filter, id) in [("orders/+", 1), ("orders/#", 300)] {
            let id = Properties::default().with_number(SUBSCRIPTION_ID, id);
            device.subscribe_all(&[(filter, 2)], &id);
        }
        device.disconnect();
        let properties = Properties::default().with_bytes(CONTENT_TYPE, "text/plain");
        broker.client("shop").publish(Publish { properties, ..Publish::new("orders/1", "one", 2) });
        stop_mode.restart(&mut broker, 1);

        let message = resume(broker.address(), "device").receive();
        let mut ids = message.properties.numbers(SUBSCRIPTION_ID);
        ids.sort();
        assert_eq!((message.topic.as_str(), message.qos, ids), ("orders/1", 2, vec![1, 300]));
        assert_eq!(message.properties.text(CONTENT_TYPE), Some("text/plain"));
    }
}

#[test]
fn unsubscription_lasts() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let mut device = broker.connect(&persistent("device"));
        device.subscribe_all(&[("kept", 1), ("left", 1)], &Properties::default());
        device.unsubscribe(&["left"]);
        stop_mode.restart(&mut broker, 2);

        let mut shop = broker.client("shop");
        shop.publish(Publish::new("left", "left", 1));
        shop.publish(Publish::new("kept", "kept", 1));
        assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "device")), ["kept"]);
    }
}

#[test]
fn discarded_and_clean_sessions_do_not_come_back() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        subscribe_and_leave(broker.address(), "discarded", "orders", 1);
        let mut clean = broker.client("clean");
        clean.subscribe("orders", 1);
        broker.client("shop").publish(Publish::new("orders", "one", 1));
        let _successor = broker.client("discarded");
        stop_mode.restart(&mut broker, 2);

        for id in ["discarded", "clean"] {
            let mut client = broker.connect(&persistent(id));
            assert!(!client.session_present);
            assert!(receive_backlog_texts(&mut client).is_empty());
        }
    }
}
