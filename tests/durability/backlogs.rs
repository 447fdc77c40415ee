//! Backlogs on disk, the two classes of session, and their limits.

use super::common::*;
use super::mock_disk::MockDiskBroker;
use crate::support::{Client, Connect, Daemon, Publish};
use std::ops::Range;

const APPLICATIONS: &str = "[queue.application]\nclient_ids = [\"app-*\"]\n";

fn watch_drops(broker: &Daemon) -> Client {
    let mut watcher = broker.client("watcher");
    watcher.subscribe("$SYS/brokers/+/drops/#", 1);
    watcher
}

/// Expects events that add up to `count`, and a line in the log.
#[track_caller]
fn expect_drops(broker: &Daemon, watcher: &mut Client, id: &str, reason: &str, count: usize) {
    let mut announced = 0;
    while announced < count as u64 {
        let event = watcher.receive();
        assert_eq!(event.topic, format!("$SYS/brokers/batonmq/drops/{id}/{reason}"));
        assert_eq!(
            (&event.json()["clientid"], &event.json()["reason"]),
            (&id.into(), &reason.into())
        );
        announced += event.json()["count"].as_u64().unwrap();
    }
    assert_eq!(announced, count as u64);
    broker.await_log(&format!("messages for client \"{id}\": {reason}"));
}

/// Of 30 messages of 1000 bytes, `id` keeps these, also through a crash.
#[track_caller]
fn expect_overflow(config: &str, id: &str, kept: Range<usize>) {
    let mut broker = Daemon::start(config);
    subscribe_and_leave(broker.address(), id, "orders", 1);
    let mut watcher = watch_drops(&broker);
    publish_numbers(&mut broker.client("shop"), "orders", 0..30, 1000);
    expect_drops(&broker, &mut watcher, id, "queue_full", 30 - kept.len());
    await_logged(&mut watcher);
    StopMode::Kill.restart_with(&mut broker, config);

    let mut client = resume(broker.address(), id);
    expect_numbers(&mut client, kept);
    assert!(receive_backlog_texts(&mut client).is_empty());
}

#[test]
fn device_drops_its_oldest_messages_at_the_limit() {
    expect_overflow("[queue]\nmessages = 10\noverflow = \"drop_oldest\"", "device", 20..30);
}

#[test]
fn device_drops_the_newest_messages_if_told_to() {
    expect_overflow("[queue]\nmessages = 10\noverflow = \"drop_newest\"", "device", 0..10);
}

#[test]
fn device_is_bounded_by_bytes_too() {
    expect_overflow("[queue]\nbytes = 5500\noverflow = \"drop_oldest\"", "device", 25..30);
}

#[test]
fn application_drops_its_oldest_messages_at_its_own_limit() {
    expect_overflow(
        &format!("[queue]\nmessages = 2\n{APPLICATIONS}bytes = 10500\noverflow = \"drop_oldest\""),
        "app-1",
        20..30,
    );
}

#[test]
fn application_drops_the_newest_messages_if_told_to() {
    let config = format!("{APPLICATIONS}bytes = 10500\noverflow = \"drop_newest\"");
    expect_overflow(&config, "app-1", 0..10);
}

#[test]
fn limit_counts_what_was_queued_before_the_restart() {
    let config = format!("[queue]\nmessages = 10\noverflow = \"drop_oldest\"\n{APPLICATIONS}");
    let mut broker = Daemon::start(&config);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    subscribe_and_leave(broker.address(), "app-1", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..8, 16);
    StopMode::Kill.restart_with(&mut broker, &config);
    publish_numbers(&mut broker.client("shop"), "orders", 8..16, 16);

    expect_numbers(&mut resume(broker.address(), "device"), 6..16);
    expect_numbers(&mut resume(broker.address(), "app-1"), 0..16);
}

#[test]
fn application_loses_messages_past_the_age_limit_and_a_device_does_not() {
    let broker = Daemon::start(&format!("{APPLICATIONS}age = \"1s\""));
    subscribe_and_leave(broker.address(), "app-1", "orders", 1);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    let mut watcher = watch_drops(&broker);
    publish_numbers(&mut broker.client("shop"), "orders", 0..5, 16);

    expect_drops(&broker, &mut watcher, "app-1", "too_old", 5);
    assert!(receive_backlog_texts(&mut resume(broker.address(), "app-1")).is_empty());
    expect_numbers(&mut resume(broker.address(), "device"), 0..5);
}

#[test]
fn age_counts_the_time_that_the_broker_was_down() {
    let mut broker = Daemon::start(APPLICATIONS);
    subscribe_and_leave(broker.address(), "app-1", "orders", 1);
    broker.client("shop").publish(Publish::new("orders", "stale", 1));
    broker.stop();
    // Ages are kept in whole seconds.
    await_deadline(2);
    broker.launch(&format!("{APPLICATIONS}age = \"1s\""));
    assert!(receive_backlog_texts(&mut resume(broker.address(), "app-1")).is_empty());
}

#[test]
fn backlog_of_an_absent_consumer_costs_disk_and_not_memory() {
    for filter in ["orders", "$share/workers/orders"] {
        let config = format!("threads = 2\n{APPLICATIONS}");
        let broker = MockDiskBroker::start(&config);
        subscribe_and_leave(broker.address, "app-1", filter, 1);
        publish_numbers(&mut broker.client("shop"), "orders", 0..1500, 4000);
        assert!(broker.disk.state().total_bytes() > 6_000_000);
        assert!(broker.stats().queued_bytes < 100_000);

        let broker = MockDiskBroker::on(broker.disk.after_power_loss(), &config);
        assert!(broker.stats().queued_bytes < 100_000);
        let mut application = resume(broker.address, "app-1");
        for number in 0..1500 {
            assert_eq!(number_of(&application.receive()), number);
            assert!(broker.stats().queued_bytes < 2_500_000);
        }
        assert!(broker.stats().drops.is_empty());
    }
}

#[test]
fn backlog_of_a_stalled_consumer_goes_to_disk_too() {
    let broker = MockDiskBroker::start("");
    let mut device = broker.connect(&persistent("device").with(RECEIVE_MAXIMUM, 1));
    device.subscribe("orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..600, 10_000);
    assert!(broker.stats().queued_bytes < 1_500_000);
    expect_numbers(&mut device, 0..600);
}

#[test]
fn backlog_that_was_partly_drained_goes_on_where_it_stopped() {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    for (shop, start) in (0..3000).step_by(500).enumerate() {
        let mut shop = broker.client(&format!("shop-{shop}"));
        publish_numbers(&mut shop, "orders", start..start + 500, 64);
    }
    for start in (0..3000).step_by(1000) {
        let mut device = broker.connect(&persistent("device").with(RECEIVE_MAXIMUM, 100));
        let numbers = (0..1000).map(|_| number_of(&device.receive()));
        assert!(numbers.eq(start..start + 1000));
        await_logged(&mut device);
        StopMode::Kill.restart_with(&mut broker, SMALL_SEGMENTS);
    }
}

#[test]
fn backlog_with_qos_0_between_its_pages_comes_in_order() {
    let daemon = Daemon::start("");
    let mut slow = daemon.connect(&Connect::new(5, "slow").persistent().with(0x21, 1));
    slow.subscribe("mixed", 1);
    let mut publisher = daemon.client("publisher");
    let payload = |number: usize| format!("{number:>4000}");
    for number in 0..800 {
        publisher.publish(Publish::new("mixed", payload(number), (number % 2) as u8));
    }
    for number in 0..800 {
        assert_eq!(slow.receive().text(), payload(number));
    }
}
