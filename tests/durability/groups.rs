//! A persistent shared subscription has one backlog.

use super::common::*;
use super::files::store;
use crate::support::{Connect, Daemon, Publish};

const FILTER: &str = "$share/workers/orders";

#[test]
fn backlog_goes_to_whichever_member_returns() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let members = ["a", "b", "c", "d"];
        for id in members.iter() {
            subscribe_and_leave(broker.address(), id, FILTER, 1);
        }
        publish_numbers(&mut broker.client("shop"), "orders", 0..50, 16);
        stop_mode.restart(&mut broker, 4);
        publish_numbers(&mut broker.client("shop"), "orders", 50..100, 16);

        let mut member = resume(broker.address(), "c");
        expect_numbers(&mut member, 0..100);
        await_logged(&mut member);
        stop_mode.end(&mut broker);
        assert_eq!(store(&broker, &["check"]).count("waiting messages"), 0);
    }
}

#[test]
fn backlog_goes_to_a_member_that_joins_later() {
    let mut broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "founder", FILTER, 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..20, 16);
    StopMode::Kill.restart(&mut broker, 2);

    let mut newcomer = broker.client("newcomer");
    newcomer.subscribe(FILTER, 1);
    expect_numbers(&mut newcomer, 0..20);
}

#[test]
fn messages_queued_for_a_member_at_a_crash_go_to_another() {
    let mut broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "spare", FILTER, 2);
    let mut slow = broker.connect(&persistent("slow").with(RECEIVE_MAXIMUM, 1));
    slow.subscribe(FILTER, 2);
    let mut shop = broker.client("shop");
    for number in 0..10 {
        shop.publish(Publish::new("orders", numbered(number, 1), 2));
    }
    assert_eq!(slow.next_publish().text(), "0");
    StopMode::Kill.restart(&mut broker, 2);

    // A QoS 2 message that has been sent stays with its member.
    expect_numbers(&mut resume(broker.address(), "spare"), 1..10);
    assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "slow")), ["0"]);
}

#[test]
fn group_with_an_application_has_an_applications_limits() {
    let config =
        "[queue]\nmessages = 5\noverflow = 'drop_oldest'\napplication.client_ids = ['app-*']";
    let mut broker = Daemon::start(config);
    subscribe_and_leave(broker.address(), "app-1", FILTER, 1);
    subscribe_and_leave(broker.address(), "device", "$share/devices/orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..10, 16);
    StopMode::Kill.restart_with(&mut broker, config);
    publish_numbers(&mut broker.client("shop"), "orders", 10..20, 16);

    broker.await_log("messages for group \"$share/devices/orders\": queue_full");
    expect_numbers(&mut resume(broker.address(), "app-1"), 0..20);
    expect_numbers(&mut resume(broker.address(), "device"), 15..20);
}

#[test]
fn backlog_ends_with_the_last_member() {
    let mut broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "only", FILTER, 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..10, 16);
    broker.client("only").disconnect();
    broker.kill();

    let report = store(&broker, &["check"]);
    assert_eq!((report.count("shared groups"), report.count("waiting messages")), (0, 0));
}

#[test]
fn clean_member_takes_nothing_unacknowledged_with_it_in_a_crash() {
    for config in ["", SMALL_SEGMENTS] {
        let mut broker = Daemon::start(config);
        subscribe_and_leave(broker.address(), "worker", FILTER, 1);
        publish_numbers(&mut broker.client("shop"), "orders", 0..100, 16);
        let mut clean = broker.connect(&Connect::new(5, "clean").with(RECEIVE_MAXIMUM, 200));
        clean.subscribe(FILTER, 1);
        expect_numbers(&mut clean, 0..10);
        assert_eq!((0..90).map(|_| number_of(&clean.next_publish())).last(), Some(99));
        publish_numbers(&mut broker.client("shop"), "orders", 100..3000, 16);
        await_logged(&mut clean);

        StopMode::Kill.restart_with(&mut broker, config);
        StopMode::Kill.restart_with(&mut broker, config);
        let mut worker = resume(broker.address(), "worker");
        expect_numbers(&mut worker, 10..3000);
        await_logged(&mut worker);
        broker.kill();
        assert_eq!(store(&broker, &["check"]).count("waiting messages"), 0);
    }
}

#[test]
fn what_a_clean_member_has_returned_is_not_returned_again_by_a_crash() {
    let mut broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "worker", FILTER, 1);
    let mut clean = broker.connect(&Connect::new(5, "clean").with(RECEIVE_MAXIMUM, 5));
    clean.subscribe(FILTER, 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..20, 16);
    clean.next_publish();
    clean.disconnect();
    await_logged(&mut broker.client("shop"));
    StopMode::Kill.restart(&mut broker, 2);
    let numbers: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "worker")), numbers);
}
