//! Text that a broker may close the connection for stops a bridge in neither direction.

use super::common::*;
use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Daemon, Mosquitto, Publish, ScriptedBroker, batonmq};

#[test]
fn a_remote_message_with_a_bad_topic_is_acknowledged_and_dropped_alone() {
    let (listener, address) = ScriptedBroker::listen();
    let local = Daemon::start(&bridge(address, "state = 'off'", &["home/# in 2"]));
    let mut here = listen(local.address(), "home/#", 1);
    let mut remote = ScriptedBroker::accept(&listener, false);
    remote.grant();
    for topic in ["home/a\r", "home/\u{ffff}", "home/a\0", "home/+"] {
        remote.send(Publish::new(topic, "bad", 0).encode(4));
        remote.send(Publish::new(topic, "bad", 1).retained().encode(4));
        remote.expect(PUBACK);
        remote.send(Publish::new(topic, "bad", 2).encode(4));
        remote.expect(PUBREC);
        remote.send(wire::ack(PUBREL, 1));
        remote.expect(PUBCOMP);
    }
    remote.send(Publish::new("home/b", "good", 1).encode(4));
    assert_eq!(next_line(&mut here), "home/b good");
    local.await_log("inbound: dropped a message");
}

#[test]
fn a_stored_message_with_a_bad_topic_does_not_stop_the_bridge_to_mosquitto() {
    let remote = Mosquitto::start("");
    let (_silent, nowhere) = ScriptedBroker::listen();
    let config = |address| bridge(address, "", &["home/# out"]);
    let mut local =
        Daemon::start(&format!("mqtt.allow_control_characters = true\n{}", config(nowhere)));
    publish(local.address(), Publish::new("home/a\r", "bad", 1));
    publish(local.address(), Publish::new("home/b", "good", 1));
    local.stop();
    let mut there = listen(remote.address(), "home/#", 1);
    local.launch(&config(remote.address()));
    assert_eq!(next_line(&mut there), "home/b good");
    local.await_log("disallowed_text");
}

#[test]
fn a_prefix_with_a_control_character_stops_the_start() {
    let mut local = Daemon::prepare();
    let config =
        bridge(ScriptedBroker::listen().1, "", &["t out"]) + "remote_prefix = \"site\\r\"\n";
    assert!(local.try_launch(batonmq(), &config).is_err());
    assert!(local.log().contains(r#""site\r" holds a control character"#));
}
