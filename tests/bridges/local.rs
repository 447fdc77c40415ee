//! What the limits and the other clients of its own broker cannot do to a bridge.

use crate::common::*;
use crate::peers::Mosquitto;
use crate::support::{Client, Connect, Daemon, Publish, Relay, wait_for};

/// The link is down.
fn start(settings: &str) -> (Daemon, Relay, Mosquitto) {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address);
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
    let mut there = listen(remote.address, "t", 1);
    relay.mend(remote.address);
    assert_eq!(next_line(&mut there), "t kept");
}

#[test]
fn it_comes_back_on_a_full_broker() {
    let (local, relay, remote) = start("limits = { connections = 1, sessions = 2 }");
    let connect = || Client::try_connect(local.address(), &Connect::new(5, "")).ok();
    let mut only = wait_for("the one place", connect);
    assert!(connect().is_none());
    only.publish(Publish::new("t", "through", 1));
    let mut there = listen(remote.address, "t", 1);
    relay.mend(remote.address);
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
