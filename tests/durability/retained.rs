//! Retained messages.

use super::common::*;
use crate::support::{Daemon, Properties, Publish};

#[test]
fn retained_message_lasts_with_its_qos_and_properties() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let properties = Properties::default()
            .with_number(0x01, 1)
            .with_bytes(CONTENT_TYPE, "text/plain")
            .with_bytes(0x08, "replies")
            .with_bytes(0x09, [0, 255])
            .with_user("unit", "°C")
            .with_user("unit", "K");
        let mut sensor = broker.client("sensor");
        for qos in 0..=2 {
            let publish = Publish::new(&format!("room/{qos}"), "21", qos).retained();
            sensor.publish(Publish { properties: properties.clone(), ..publish });
        }
        stop_mode.restart(&mut broker, 2);

        let found = retained_under(broker.address(), "room/+");
        assert_eq!(found.iter().map(|publish| publish.qos).collect::<Vec<_>>(), [0, 1, 2]);
        for publish in found {
            assert_eq!((publish.text(), publish.retain), ("21", true));
            assert_eq!(publish.properties, properties);
        }
    }
}

#[test]
fn last_retained_write_wins_whichever_shard_took_it() {
    let mut broker = Daemon::start("threads = 4");
    for (round, stop_mode) in StopMode::BOTH.into_iter().enumerate() {
        for writer in 0..8 {
            let text = format!("{round}.{writer}");
            broker.client("").publish(Publish::new("setting", text, 1).retained());
        }
        stop_mode.restart(&mut broker, 2);
        assert_eq!(retained_texts(broker.address(), "setting"), [format!("{round}.7")]);
    }
}

#[test]
fn removed_retained_message_stays_removed() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        broker.client("one").publish(Publish::new("setting", "on", 1).retained());
        stop_mode.restart(&mut broker, 2);
        broker.client("other").publish(Publish::new("setting", "", 1).retained());
        stop_mode.restart(&mut broker, 1);
        assert_eq!(retained_under(broker.address(), "#"), []);
    }
}

#[test]
fn subscription_from_before_a_restart_gets_later_retained_writes() {
    let mut broker = Daemon::start("");
    let mut sensor = broker.client("sensor");
    for _ in 0..5 {
        await_logged(&mut sensor);
    }
    subscribe_and_leave(broker.address(), "display", "temperature", 1);
    StopMode::Kill.restart(&mut broker, 2);

    broker.client("sensor").publish(Publish::new("temperature", "21", 1).retained());
    assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "display")), ["21"]);
}

#[test]
fn retained_message_in_flight_outlasts_its_replacement() {
    let mut broker = Daemon::start("");
    let mut sensor = broker.client("sensor");
    sensor.publish(Publish::new("temperature", "old", 1).retained());
    let mut display = broker.connect(&persistent("display"));
    display.subscribe("temperature", 1);
    display.next_publish();
    display.disconnect();
    sensor.publish(Publish::new("temperature", "new", 1).retained());
    StopMode::Kill.restart_with(&mut broker, SMALL_SEGMENTS);
    super::compaction::force(&broker);
    StopMode::Kill.restart(&mut broker, 2);

    assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "display")), ["old", "new"]);
}

#[test]
fn replay_to_a_persistent_session_goes_on_after_a_restart() {
    for (stop_mode, config) in StopMode::BOTH.into_iter().zip([SMALL_SEGMENTS, ""]) {
        let mut broker = Daemon::start(config);
        let mut shop = broker.client("shop");
        let mut retain = |number: usize| {
            shop.publish(Publish::new(&format!("a/{number:03}"), numbered(number, 8), 1).retained())
        };
        for number in 0..100 {
            retain(number);
        }
        let mut device = broker.connect(&persistent("device").with(RECEIVE_MAXIMUM, 5));
        device.subscribe("a/#", 1);
        expect_numbers(&mut device, 0..20);
        await_logged(&mut device);
        // Enough for several compactions.
        for _ in 0..30 {
            shop.publish(Publish::new("b", vec![0; 2000], 1).retained());
        }
        stop_mode.restart_with(&mut broker, config);
        stop_mode.restart_with(&mut broker, config);

        let mut device = resume(broker.address(), "device");
        let rest = receive_backlog(&mut device);
        assert!(rest.iter().all(|message| message.retain));
        assert_eq!(rest.iter().map(number_of).collect::<Vec<_>>(), (20..100).collect::<Vec<_>>());
        await_logged(&mut device);
        stop_mode.restart_with(&mut broker, config);
        assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "device")), [""; 0]);
    }
}
