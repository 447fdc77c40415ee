//! A message that one side does not take is kept or dropped, and those behind it go on.

use super::common::*;
use crate::support::{Daemon, Mosquitto, Publish, Relay, Signal};
use serde_json::json;

#[test]
fn a_message_too_large_for_the_remote_is_dropped_alone() {
    // MQTT 3.1.1 cannot be told of the limit, and Mosquitto just closes.
    for (version, reason) in
        [("5", "packet too large"), ("3.1.1", "the broker closes the connection")]
    {
        let remote = Mosquitto::start("max_packet_size 1000");
        let keys = format!("version = '{version}'\nrefused = 'drop'");
        let local = start_bridged(&bridge(remote.address(), &keys, &["# out"]));
        let mut there = listen(remote.address(), "#", 1);
        publish_numbers(local.address(), "t", 1, 0..50);
        publish(local.address(), Publish::new("large", [b'x'; 2000], 1));
        publish_numbers(local.address(), "t", 1, 50..100);
        assert_complete(&numbers_until(&mut there, 99), 0..100, 1);
        local.await_log(&format!("dropped a message to \"large\": {reason}"));
    }
}

#[test]
fn what_the_remotes_rules_refuse_is_logged_and_the_rest_goes_on() {
    let mut remote = Daemon::prepare();
    remote.install("acl", "topic readwrite open/#\n");
    remote.launch("acl.file = 'acl'\nlimits.refused_filters = ['all/#']\n");
    let keys = "version = '5'\ninflight = 1\nstate = 'local'\nrefused = 'drop'";
    let local = start_bridged(&bridge(remote.address(), keys, &["# out 2", "all/# in"]));
    local.await_log("the remote refuses the filter \"all/#\"");
    let mut there = listen(remote.address(), "open/#", 2);
    for qos in [1, 2] {
        publish(local.address(), Publish::new("shut", "no", qos));
        publish(local.address(), Publish::new("open/t", "yes", qos));
        assert_eq!(next_line(&mut there), "open/t yes");
    }
    local.await_log("outbound: dropped a message: not authorized (2 on this connection)");
}

#[test]
fn messages_past_the_local_limits_are_dropped_alone() {
    let remote = Mosquitto::start("");
    let config = bridge(remote.address(), "", &["# in"]);
    let local =
        start_bridged(&format!("limits = {{ packet_bytes = 1000, topic_levels = 6 }}\n{config}"));
    let mut here = listen(local.address(), "#", 1);
    publish(remote.address(), Publish::new("large", [b'x'; 2000], 1));
    publish(remote.address(), Publish::new("1/2/3/4/5/6/7", "deep", 1));
    publish(remote.address(), Publish::new("t", "fine", 1));
    assert_eq!(next_line(&mut here), "t fine");
    local.await_log("inbound: dropped a message to \"large\": packet too large");
    local.await_log("inbound: dropped a message to \"1/2/3/4/5/6/7\"");
}

#[test]
fn an_inbound_message_waits_at_the_remote_until_there_is_room_to_retain_it() {
    let remote = Mosquitto::start("");
    let config = bridge(remote.address(), "", &["t in"]);
    let mut local = start_bridged(&format!("limits.retained_bytes = 4000\n{config}"));
    let large = "x".repeat(5000);
    publish(remote.address(), Publish::new("t", &large, 1).retained());
    local.await_log("on the local broker, it refuses a message for now: quota exceeded");
    local.stop();
    local.launch(&config);
    await_retained(local.address(), "t", &large);
}

#[test]
fn what_the_remotes_rules_refuse_is_kept_in_order_until_they_allow_it() {
    for qos in [1, 2] {
        let mut remote = Daemon::prepare();
        remote.install("acl", "topic readwrite open\ntopic read shut\n");
        remote.launch("acl.file = 'acl'\nmqtt.receive_maximum = 5");
        let config = bridge(remote.address(), "version = '5'\nstate = 'local'", &["# out 2"]);
        let local = start_bridged(&format!("{ADMIN}{config}"));
        let mut open = listen(remote.address(), "open", 2);
        let mut shut = listen(remote.address(), "shut", 2);
        publish_numbers(local.address(), "shut", qos, 0..20);
        publish(local.address(), Publish::new("open", "passes", qos));
        assert_eq!(next_line(&mut open), "open passes");
        await_status(&local, json!({"refused": 20, "queued": 20}));

        remote.install("acl", "topic readwrite #\n");
        remote.signal(Signal::HUP);
        remote.await_log("reloaded");
        publish_numbers(local.address(), "shut", qos, 20..30);
        assert_complete(&numbers_until(&mut shut, 29), 0..30, qos);
        await_status(&local, json!({"refused": 0, "queued": 0, "dropped": 0}));
    }
}

#[test]
fn a_message_that_the_remote_closes_on_is_kept_and_the_rest_goes_on() {
    let strict = Mosquitto::start("max_packet_size 1000");
    let lenient = Mosquitto::start("");
    let relay = Relay::to(strict.address());
    let local = start_bridged(&format!("{ADMIN}{}", bridge(relay.address, "", &["# out"])));
    let mut there = listen(strict.address(), "#", 1);
    publish(local.address(), Publish::new("large", [b'x'; 2000], 1));
    publish_numbers(local.address(), "t", 1, 0..50);
    assert_complete(&numbers_until(&mut there, 49), 0..50, 1);
    await_status(&local, json!({"refused": 1, "queued": 1}));

    let mut there = listen(lenient.address(), "large", 1);
    relay.cut();
    relay.restore(lenient.address());
    assert_eq!(there.receive().payload.len(), 2000);
    await_status(&local, json!({"refused": 0, "queued": 0, "dropped": 0}));
}
