//! A bridge runs once in a cluster, and moves between nodes with its queue.

use super::common::*;
use crate::support::{Relay, Signal};
use serde_json::{Value, json};

const SESSION: &str = "$bridge/up";
const ADMIN: &str = "[admin]\naddress = '127.0.0.1:0'\n";
const NO_BRIDGE: &str = "# no bridge\n";

/// The other broker, which the bridge reaches through a relay.
struct Remote {
    daemon: Daemon,
    relay: Relay,
    /// The settings of a bridge for `t/#`, in both directions and at QoS 2.
    bridge: String,
}

impl Remote {
    fn start() -> Self {
        let daemon = Daemon::start(&format!("threads = 1\n{ADMIN}"));
        let relay = Relay::to(daemon.address());
        let bridge = format!(
            "[[bridge]]\nname = 'up'\nurls = ['mqtt://{}']\n\
             reconnect_min = '10ms'\nreconnect_max = '40ms'\n\
             [[bridge.topic]]\nfilter = 't/#'\ndirection = 'both'\nqos = 2\n",
            relay.address
        );
        Self { daemon, relay, bridge }
    }

    fn restore(&self) {
        self.relay.restore(self.daemon.address());
    }

    fn bridge_sessions(&self) -> Vec<String> {
        session_ids(&self.daemon, ".up")
    }
}

fn session_ids(daemon: &Daemon, part: &str) -> Vec<String> {
    let all = daemon.api().list("/sessions");
    let ids = all.iter().map(|session| session["clientid"].as_str().unwrap().to_owned());
    ids.filter(|id| id.contains(part)).collect()
}

/// Returns a client that gets what others publish under `t`.
fn party(daemon: &Daemon, client_id: &str) -> Client {
    daemon.subscriber(client_id, "t/#", 2 | NO_LOCAL)
}

#[track_caller]
fn await_bridge(daemon: &Daemon, wanted: Value) {
    daemon.api().await_first_item("/bridges", &wanted);
}

#[track_caller]
fn await_running_on(asked: &Daemon, node: &str) {
    await_bridge(asked, json!({"node": node, "connected": true}));
}

/// Sends messages both ways. A copy or an echo of one batch would come ahead of the next.
#[track_caller]
fn expect_one_copy_each_way(near: &mut Client, far: &mut Client) {
    for first in [1000, 1020] {
        near.publish_range("t/out", first..first + 10, 2);
        expect_numbers(far, first..first + 10);
        far.publish_range("t/in", first + 10..first + 20, 2);
        expect_numbers(near, first + 10..first + 20);
    }
}

fn has_bridge_metrics(node: &Node) -> bool {
    node.api().get_public("/metrics").1.contains("bridge=\"up\"")
}

#[test]
fn one_settings_file_on_three_nodes_gives_one_bridge_and_no_loop() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server().with(&remote.bridge);
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut far = party(&remote.daemon, "far");
    for node in &nodes {
        await_running_on(node, "a");
        expect_one_copy_each_way(&mut party(node, "near"), &mut far);
        assert_eq!(node.api().list("/bridges").len(), 1);
    }
    assert_eq!(remote.bridge_sessions(), ["a.up"]);
    assert_eq!(session_ids(&nodes[1], "$bridge"), [SESSION]);
    assert_eq!(nodes.each_ref().map(has_bridge_metrics), [true, false, false]);
}

#[test]
fn a_dead_nodes_bridge_goes_on_with_both_queues_on_a_node_that_has_its_settings() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server();
    let mut a = cluster.prepare("a").with(&remote.bridge).started();
    let b = cluster.node("b");
    let mut c = cluster.prepare("c").with(&remote.bridge).started();
    await_running_on(&b, "a");
    let mut far = party(&remote.daemon, "far");
    let mut near = party(&b, "near");
    // A bridge that had lost its saved state would send this again.
    near.retain("t/kept", "0");
    expect_numbers(&mut far, 0..1);
    await_bridge(&b, json!({"queued": 0}));

    remote.relay.cut();
    near.publish_range("t/out", 1..50, 2);
    far.publish_range("t/in", 100..150, 2);
    a.kill();
    near.publish_range("t/out", 50..100, 2);
    await_bridge(&b, json!({"node": "c", "queued": 99}));
    remote.restore();
    expect_numbers(&mut far, 1..100);
    expect_numbers(&mut near, 100..150);

    a.start();
    await_running_on(&a, "c");
    c.stop();
    expect_one_copy_each_way(&mut near, &mut far);
    await_running_on(&b, "a");
    assert_eq!(remote.bridge_sessions(), ["a.up"]);
}

#[test]
fn a_bridge_that_only_a_stopped_node_has_keeps_its_queue_and_keeps_that_node_in() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server();
    let mut a = cluster.prepare("a").with(&remote.bridge).started();
    let b = cluster.node("b");
    let mut far = party(&remote.daemon, "far");
    let mut near = party(&b, "near");
    await_running_on(&b, "a");

    a.stop();
    near.publish_range("t/out", 0..20, 2);
    let refusal = wait_for("the removal to be refused for the queue", || {
        Some(b.api().call("DELETE /nodes/a", "").1.to_string()).filter(|it| it.contains(SESSION))
    });
    assert!(refusal.contains("no other node has its bridge"), "{refusal}");
    a.start();
    expect_numbers(&mut far, 0..20);
}

#[test]
fn the_last_node_that_has_a_bridge_stays_in_although_its_queue_is_on_another() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server();
    let mut a = cluster.prepare("a").with(&remote.bridge).started();
    let b = cluster.node("b");
    let mut c = cluster.prepare("c").with(&remote.bridge).started();
    let mut far = party(&remote.daemon, "far");
    let mut near = party(&b, "near");
    await_running_on(&b, "a");

    c.stop();
    a.stop();
    near.publish_range("t/out", 0..20, 2);
    wait_for("a to be removed", || (b.api().call("DELETE /nodes/a", "").0 == 200).then_some(()));
    wait_for("the removal of c to be refused for the queue", || {
        let (status, answer) = b.api().call("DELETE /nodes/c", "");
        assert_ne!(status, 200);
        answer.to_string().contains("no other node has its bridge").then_some(())
    });
    c.start();
    expect_numbers(&mut far, 0..20);
}

#[test]
fn removing_the_first_node_keeps_the_queue_and_the_client_id() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server().with(&remote.bridge);
    let [mut a, b] = cluster.nodes(["a", "b"]);
    await_running_on(&b, "a");
    let mut far = party(&remote.daemon, "far");
    let mut near = party(&b, "near");
    remote.relay.cut();
    near.publish_range("t/out", 0..50, 2);
    far.publish_range("t/in", 50..100, 2);

    a.stop();
    wait_for("the removal", || (b.api().call("DELETE /nodes/a", "").0 == 200).then_some(()));
    remote.restore();
    expect_numbers(&mut far, 0..50);
    expect_numbers(&mut near, 50..100);
    await_running_on(&b, "b");
    assert_eq!(remote.bridge_sessions(), ["a.up"]);
}

#[test]
fn a_frozen_node_that_returns_leaves_the_bridge_to_its_successor() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server().with(&remote.bridge);
    let [a, b] = cluster.nodes(["a", "b"]);
    await_running_on(&b, "a");
    let mut far = party(&remote.daemon, "far");
    let mut near = party(&b, "near");

    a.freeze();
    expect_one_copy_each_way(&mut near, &mut far);
    a.signal(Signal::CONT);
    a.await_log("joins again");
    a.api().await_healthy();
    expect_one_copy_each_way(&mut near, &mut far);
    await_running_on(&a, "b");
    assert!(!has_bridge_metrics(&a));
    a.await_retained("$SYS/broker/connection/a.up/state", &["1"]);
}

#[test]
fn a_bridge_queues_until_the_last_node_has_dropped_it_and_keeps_what_it_has() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server().with(&remote.bridge);
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    await_running_on(&b, "a");
    let mut far = party(&remote.daemon, "far");
    remote.relay.cut();

    a.restart_replacing(&remote.bridge, NO_BRIDGE);
    let mut near = party(&a, "near");
    near.publish_range("t/out", 0..20, 2);
    await_bridge(&a, json!({"node": "b", "queued": 20}));
    b.restart_replacing(&remote.bridge, NO_BRIDGE);
    wait_for("the bridge to be retired", || {
        (a.log() + &b.log()).contains("its 20 messages stay").then_some(())
    });
    near.publish_to("t/out", "not queued", 2);
    assert!(a.api().list("/bridges").is_empty());

    remote.restore();
    b.restart_replacing(NO_BRIDGE, &remote.bridge);
    near.publish_range("t/out", 20..30, 2);
    expect_numbers(&mut far, 0..30);
    assert_eq!(remote.bridge_sessions(), ["a.up"]);
}

#[test]
fn the_queues_that_nodes_had_of_their_own_are_sent_and_then_end() {
    let remote = Remote::start();
    let cluster = Cluster::on_one_server().with(&remote.bridge);
    let mut far = party(&remote.daemon, "far");
    let [mut a, mut b] = [("a", 0..20), ("b", 20..40)].map(|(name, numbers)| {
        let mut node = cluster.prepare(name);
        remote.restore();
        node.launch(&format!("node = '{name}'\n{ADMIN}{}", remote.bridge));
        await_bridge(&node, json!({"connected": true}));
        remote.relay.cut();
        node.client("").publish_range("t/out", numbers, 2);
        node.stop();
        node
    });
    assert_eq!(remote.bridge_sessions().len(), 2);

    a.start();
    b.start();
    await_bridge(&b, json!({"node": "a", "queued": 20}));
    a.kill();
    a.start();
    let mut near = party(&b, "near");
    near.publish_range("t/out", 40..60, 2);
    remote.restore();
    for numbers in [20..40, 0..20, 40..60] {
        expect_numbers(&mut far, numbers);
    }
    // To the remote, `b.up` is another client than `a.up`, so it sends these back once.
    expect_numbers(&mut near, 20..40);
    expect_one_copy_each_way(&mut near, &mut far);
    assert_eq!(session_ids(&b, "$bridge"), [SESSION]);
    assert_eq!(remote.bridge_sessions(), ["a.up"]);
}
