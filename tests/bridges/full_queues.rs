//! A broker on either side that has no room for a message.

use super::common::*;
use crate::support::{Daemon, Mosquitto, Publish, Relay, wait_for};
use serde_json::json;
use std::collections::BTreeSet;
use std::net::SocketAddr;

const COUNT: u32 = 40;

fn leave_keeper(broker: SocketAddr, filter: &str, qos: u8) {
    let mut reader = keeper(broker);
    reader.subscribe(filter, qos);
    reader.disconnect();
}

/// A message that was refused can arrive after later ones.
fn expect_all(broker: SocketAddr, qos: u8) {
    let mut reader = keeper(broker);
    let mut missing: BTreeSet<u32> = (0..COUNT).collect();
    while let Some(&last) = missing.last() {
        for number in numbers_until(&mut reader, last) {
            assert!(missing.remove(&number) || qos == 1, "{number} came twice");
        }
    }
}

#[test]
fn inbound_messages_wait_at_the_remote_while_a_local_queue_is_full() {
    for (version, qos) in [("3.1.1", 1), ("5", 2)] {
        let remote = Mosquitto::start("");
        let config = bridge(remote.address(), &format!("version = '{version}'"), &["t in 2"]);
        let local = start_bridged(&format!("threads = 1\nqueue.messages = 5\n{ADMIN}{config}"));
        leave_keeper(local.address(), "t", qos);
        publish_numbers(remote.address(), "t", qos, 0..COUNT);
        local.await_log("on the local broker, it refuses a message for now: quota exceeded");
        expect_all(local.address(), qos);
        await_status(&local, json!({"dropped": 0}));
    }
}

#[test]
fn outbound_messages_wait_here_while_a_remote_queue_is_full() {
    // MQTT 3.1.1 is told of a full queue only by the end of its connection.
    for (version, sign) in [("5", "quota exceeded"), ("3.1.1", "it is kept and tried again")] {
        let remote = Daemon::start("threads = 1\nqueue = { messages = 5, wait = '20ms' }");
        leave_keeper(remote.address(), "t", 1);
        let config = bridge(remote.address(), &format!("version = '{version}'"), &["t out"]);
        let local = start_bridged(&format!("{ADMIN}{config}"));
        publish_numbers(local.address(), "t", 1, 0..COUNT);
        local.await_log(sign);
        expect_all(remote.address(), 1);
        await_status(&local, json!({"queued": 0, "dropped": 0}));
    }
}

#[test]
fn a_full_bridge_refuses_publishers_until_its_session_is_deleted() {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    relay.cut();
    let config = bridge(relay.address, "", &["t out"]);
    let local = Daemon::start(&format!("queue.application.bytes = 1000\n{ADMIN}{config}"));
    let mut client = local.client("c");
    while client.publish(Publish::new("t", [0; 100], 1)) != 0x97 {}
    await_status(&local, json!({"dropped": 0}));
    local.api().expect(204, "DELETE /sessions/%24bridge%2Fb", "");
    wait_for("room", || (client.publish(Publish::new("t", "later", 1)) == 0).then_some(()));
    let mut there = listen(remote.address(), "t", 1);
    relay.restore(remote.address());
    assert_eq!(next_line(&mut there), "t later");
}

#[test]
fn its_state_is_published_although_a_queue_that_wants_it_is_full() {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    let config = bridge(relay.address, "", &["t out"]);
    let local = start_bridged(&format!("queue.messages = 1\n{config}"));
    leave_keeper(local.address(), STATE, 1);
    leave_keeper(local.address(), "filler", 1);
    let mut client = local.client("c");
    while client.publish(Publish::new("filler", "", 1)) != 0x97 {}
    relay.cut();
    await_retained(local.address(), STATE, "0");
}
