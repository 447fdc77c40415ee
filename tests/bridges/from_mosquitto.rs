//! Mosquitto's own bridge, connected to batonmq.

use super::common::*;
use crate::support::{Daemon, Mosquitto, Publish, Relay};

const THEIR_STATE: &str = "$SYS/broker/connection/theirs/state";

fn their_bridge(to: &Relay, version: &str) -> Mosquitto {
    Mosquitto::start(&format!(
        "connection c\naddress {}\nremote_clientid theirs\ntry_private true\nrestart_timeout 1 2\n\
         bridge_protocol_version {version}\ntopic # both 1",
        to.address
    ))
}

#[test]
fn it_gets_no_echo_and_keeps_retain_flags_in_each_version() {
    for version in ["mqttv31", "mqttv311", "mqttv50"] {
        let ours = Daemon::start("");
        let relay = Relay::to(ours.address());
        let theirs = their_bridge(&relay, version);
        await_retained(ours.address(), THEIR_STATE, "1");
        // It subscribes before it forwards anything.
        publish(theirs.address(), Publish::new("ready", "1", 1).retained());
        await_retained(ours.address(), "ready", "1");
        let brokers = [ours.address(), theirs.address()];
        let mut listeners = brokers.map(|broker| listen(broker, "t", 1 | RETAIN_AS_PUBLISHED));
        for (round, broker) in brokers.into_iter().cycle().take(6).enumerate() {
            publish(broker, Publish::new("t", round.to_string(), 1).retained());
            for listener in &mut listeners {
                assert_eq!(next_line(listener), format!("t {round} retained"), "{version}");
            }
        }
        assert_eq!(relay.connections(), 1, "it fell back from try_private");
        drop(theirs);
        await_retained(ours.address(), THEIR_STATE, "0");
    }
}

#[test]
fn nothing_that_we_acknowledged_is_lost_to_a_cut_or_a_kill_of_either_side() {
    let mut ours = Daemon::start("");
    let relay = Relay::to(ours.address());
    let mut here = keeper(ours.address());
    here.subscribe("in", 1);
    here.disconnect();
    let mut theirs = their_bridge(&relay, "mqttv311");
    publish(theirs.address(), Publish::new("ready", "1", 1).retained());
    await_retained(ours.address(), "ready", "1");
    let mut there = listen(theirs.address(), "out", 1);

    publish_numbers(theirs.address(), "in", 1, 0..500);
    publish_numbers(ours.address(), "out", 1, 0..500);
    relay.cut();
    publish_numbers(ours.address(), "out", 1, 500..1000);
    relay.restore(ours.address());
    assert_complete(&numbers_until(&mut there, 999), 0..1000, 1);
    publish_numbers(theirs.address(), "in", 1, 500..1000);
    ours.kill();
    ours.launch("");
    relay.restore(ours.address());
    assert_complete(&numbers_until(&mut keeper(ours.address()), 999), 0..1000, 1);

    theirs.kill();
    relay.cut();
    publish_numbers(ours.address(), "later", 1, 0..500);
    let theirs = their_bridge(&relay, "mqttv311");
    let mut there = listen(theirs.address(), "later", 1);
    relay.restore(ours.address());
    assert_complete(&numbers_until(&mut there, 499), 0..500, 1);
}
