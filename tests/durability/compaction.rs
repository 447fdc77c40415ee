//! Disk use follows live data.

use super::common::*;
use super::files::{self, last_segment, occurrences, total_bytes, with_extension};
use crate::support::{Daemon, Publish, wait_for};

/// Writes dead data until all that the log has now is in a snapshot. It needs `SMALL_SEGMENTS`.
pub fn force(broker: &Daemon) {
    let segment = last_segment(&broker.data_dir());
    let mut client = broker.client("filler");
    wait_for("a compaction", || {
        client.publish(Publish::new("filler", numbered(0, 500), 0).retained());
        client.publish(Publish::new("filler", "", 1).retained());
        (!segment.exists()).then_some(())
    });
    client.disconnect();
}

#[track_caller]
fn await_log_within(broker: &Daemon, bytes: u64) {
    wait_for("the log to shrink", || (total_bytes(&broker.data_dir()) <= bytes).then_some(()));
}

#[test]
fn payload_is_stored_once_for_all_who_wait_for_it() {
    const PAYLOAD: &str = "a payload that only this message has";
    let mut broker = Daemon::start("");
    for number in 0..12 {
        subscribe_and_leave(broker.address(), &format!("device-{number}"), "orders", 1);
    }
    subscribe_and_leave(broker.address(), "worker", "$share/workers/orders", 1);
    broker.client("shop").publish(Publish::new("orders", PAYLOAD, 1).retained());
    broker.stop();
    assert_eq!(occurrences(&broker.data_dir(), PAYLOAD), 1);

    broker.launch(SMALL_SEGMENTS);
    force(&broker);
    StopMode::Term.restart(&mut broker, 2);
    assert_eq!(occurrences(&broker.data_dir(), PAYLOAD), 1);
    for id in ["device-0", "device-11", "worker"] {
        assert_eq!(resume(broker.address(), id).receive().text(), PAYLOAD);
    }
}

#[test]
fn idle_session_pins_only_its_own_messages() {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "idle", "rare", 1);
    let mut shop = broker.client("shop");
    let mut busy = broker.connect(&persistent("busy"));
    busy.subscribe("frequent", 1);
    for round in 0..20 {
        publish_numbers(&mut shop, "rare", round..round + 1, 100);
        publish_numbers(&mut shop, "frequent", 0..50, 1000);
        expect_numbers(&mut busy, 0..50);
        busy.ping();
    }
    // At most twice one round, of the megabyte that has passed.
    await_log_within(&broker, 120_000);

    StopMode::Kill.restart(&mut broker, 2);
    expect_numbers(&mut resume(broker.address(), "idle"), 0..20);
}

#[test]
fn log_shrinks_unprompted_after_a_backlog_drains() {
    let broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..1000, 1000);

    let mut device = broker.connect(&persistent("device").with(RECEIVE_MAXIMUM, 10));
    expect_numbers(&mut device, 0..1000);
    await_log_within(&broker, 50_000);
}

#[test]
fn log_shrinks_unprompted_after_a_window_of_flights_is_acknowledged() {
    let broker = Daemon::start(SMALL_SEGMENTS);
    let mut device = broker.connect(&persistent("device"));
    device.subscribe("orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..500, 1000);
    force(&broker);

    expect_numbers(&mut device, 0..500);
    await_log_within(&broker, 50_000);
}

#[test]
fn log_shrinks_after_a_session_with_a_backlog_is_discarded() {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..1000, 1000);
    StopMode::Kill.restart_with(&mut broker, SMALL_SEGMENTS);

    broker.client("device").disconnect();
    await_log_within(&broker, 50_000);
}

#[test]
fn overwritten_retained_messages_and_past_connections_take_no_room() {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    for number in 0..200 {
        let mut sensor = broker.client(&format!("sensor-{number}"));
        sensor.publish(Publish::new("temperature", numbered(number, 1000), 1).retained());
        sensor.disconnect();
    }
    await_log_within(&broker, 12_000);
    StopMode::Kill.restart(&mut broker, 1);
    assert_eq!(retained_texts(broker.address(), "#"), [numbered(199, 1000)]);
}

#[test]
fn leftovers_of_an_interrupted_compaction_are_removed() {
    let mut broker = Daemon::start("");
    let data = broker.data_dir();
    let early = broker.path("early");
    broker.client("sensor").publish(Publish::new("temperature", "old", 1).retained());
    broker.stop();
    files::copy_log(&data, &early);
    broker.launch(SMALL_SEGMENTS);
    broker.client("sensor").publish(Publish::new("temperature", "new", 1).retained());
    force(&broker);
    broker.stop();

    files::copy_log(&early, &data);
    std::fs::write(data.join("000000000099.snap.tmp"), "half a snapshot").unwrap();
    broker.launch("");
    assert_eq!(retained_texts(broker.address(), "temperature"), ["new"]);
    assert!(with_extension(&data, "tmp").is_empty());
    assert!(!data.join("000000000001.log").exists());
}
