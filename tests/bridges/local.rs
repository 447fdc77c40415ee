//! What the limits and the other clients of its own broker cannot do to a bridge.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Mosquitto, Publish, Relay, wait_for};
use serde_json::json;

const DELETE_SESSION: &str = "DELETE /sessions/%24bridge%2Fb";

/// The link is down.
fn start(settings: &str) -> (Daemon, Relay, Mosquitto) {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    relay.cut();
    let local = Daemon::start(&format!("{settings}\n{}", bridge(relay.address, "", &["t out"])));
    (local, relay, remote)
}

#[test]
fn its_queue_outlasts_session_expiry_max() {
    let (local, relay, remote) = start("threads = 1\nmqtt.session_expiry_max = '1s'");
    publish(local.address(), Publish::new("t", "kept", 1));
    // This will comes when a session that was left later has expired.
    let mut watcher = listen(local.address(), "expired", 0);
    let will = Publish::new("expired", "", 0).with(0x18, 1000);
    drop(local.connect(&Connect::new(5, "clock").persistent().will(will)));
    watcher.receive();
    let mut there = listen(remote.address(), "t", 1);
    relay.restore(remote.address());
    assert_eq!(next_line(&mut there), "t kept");
}

#[test]
fn it_comes_back_on_a_full_broker() {
    let (local, relay, remote) = start("limits = { connections = 1, sessions = 2 }");
    let connect = || Client::try_connect(local.address(), &Connect::new(5, "")).ok();
    let mut only = wait_for("the one place", connect);
    assert!(connect().is_none());
    only.publish(Publish::new("t", "through", 1));
    let mut there = listen(remote.address(), "t", 1);
    relay.restore(remote.address());
    assert_eq!(next_line(&mut there), "t through");
}

#[test]
fn no_client_reads_or_writes_its_memo() {
    let (local, ..) = start("");
    let mut client = local.client("c");
    assert_eq!(client.publish(Publish::new("$bridge/b", "{}", 1).retained()), 0x87);
    assert_eq!(["$bridge/b", "$share/g/$bridge/#"].map(|f| client.subscribe(f, 1)), [0x87; 2]);
    let with_will = Connect::new(5, "w").will(Publish::new("$bridge/b", "{}", 1));
    assert_eq!(Client::try_connect(local.address(), &with_will).err(), Some(0x87));
}

#[test]
fn deleting_a_down_bridges_session_drops_its_queue_and_no_later_message() {
    let (mut local, relay, remote) = start(ADMIN);
    publish_numbers(local.address(), "t", 1, 0..5);
    await_status(&local, json!({"queued": 5}));
    local.api().expect(204, DELETE_SESSION, "");
    publish_numbers(local.address(), "t", 1, 5..10);
    await_status(&local, json!({"queued": 5, "dropped": 5}));
    local.kill();
    local.launch(&bridge(relay.address, "", &["t out"]));
    let mut there = listen(remote.address(), "t", 1);
    relay.restore(remote.address());
    assert_complete(&numbers_until(&mut there, 9), 5..10, 1);
}

#[test]
fn deleting_a_connected_bridges_session_leaves_no_gap() {
    for storage in ["disk", "memory"] {
        let (local, relay, remote) = start(&format!("storage = '{storage}'\n{ADMIN}"));
        let mut there = listen(remote.address(), "t", 1);
        relay.restore(remote.address());
        await_retained(local.address(), STATE, "1");
        local.api().expect(204, DELETE_SESSION, "");
        publish_numbers(local.address(), "t", 1, 0..300);
        assert_complete(&numbers_until(&mut there, 299), 0..300, 1);
    }
}

#[test]
fn the_last_bridge_stops_queueing_when_it_is_removed_and_keeps_what_was_acknowledged() {
    let (mut local, relay, remote) = start("");
    publish(local.address(), Publish::new("t", "before", 1));
    local.stop();
    local.launch("");
    local.await_log("its 1 messages stay until it is back");
    // No matching subscribers.
    assert_eq!(local.client("").publish(Publish::new("t", "meanwhile", 1)), 0x10);
    local.stop();

    let mut there = listen(remote.address(), "t", 1);
    relay.restore(remote.address());
    local.launch(&format!("{ADMIN}{}", bridge(relay.address, "", &["t out"])));
    publish(local.address(), Publish::new("t", "after", 1));
    assert_eq!([next_line(&mut there), next_line(&mut there)], ["t before", "t after"]);
    await_status(&local, json!({"queued": 0}));
    local.stop();
    local.launch(ADMIN);
    assert!(!local.api().get("/sessions").to_string().contains("$bridge"));
}
