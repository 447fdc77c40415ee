//! Settings that are wrong, and settings that change between runs.

use super::common::*;
use crate::support::{Daemon, Mosquitto, Publish, Relay, batonmq};

#[test]
fn wrong_settings_stop_the_start_and_are_named() {
    let nowhere = ([127, 0, 0, 1], 0).into();
    let with = |keys| bridge(nowhere, keys, &["# out"]);
    let cases = [
        (bridge(nowhere, "", &["a/#/b out"]), "the filter \"a/#/b\" has a wildcard"),
        (bridge(nowhere, "", &["# in 1 a b/"]), "the filter \"a#\""),
        (bridge(nowhere, "", &["a out 1 +/ b/"]), "the prefix \"+/\" holds a wildcard"),
        (bridge(nowhere, "", &["# up"]), "expected one of `in`, `out`, `both`"),
        (bridge(nowhere, "", &["# in 3"]), "qos is 0, 1 or 2"),
        (bridge(nowhere, "", &["$share/g/a both"]), "shared subscription"),
        (with("version = '4'"), "expected one of `3.1`, `3.1.1`, `5`"),
        (with("password = 'hunter2'"), "a password needs a user name"),
        (with("inflight = 0"), "inflight is 1 to"),
        (with("keep_alive = '2days'"), "keep_alive is at most"),
        (with("client_id = 'a/b'"), "set state_topic"),
        (with("tls.ca = 'ca.pem'"), "has no TLS; use mqtts or wss"),
        (with("tls.ca = 'ca.pem'").replace("mqtt://", "mqtts://"), "ca.pem: No such file"),
        (with("").replace("mqtt://", "mqtt://me:hunter2@"), "cannot hold a user name"),
        (with("").repeat(2), "bridge \"b\": there are two of that name"),
        (
            format!("limits.topic_levels = 5\n{}", bridge(nowhere, "", &["1/2/3/4/5/6 out"])),
            "refuses the filter",
        ),
    ];
    for (config, cause) in cases {
        let mut daemon = Daemon::prepare();
        assert!(daemon.try_launch(batonmq(), &config).is_err(), "{config}");
        assert!(
            daemon.log().contains(cause) && !daemon.log().contains("hunter2"),
            "{}",
            daemon.log()
        );
    }
}

#[test]
fn filters_and_bridges_that_were_removed_are_no_longer_subscribed_to() {
    // MQTT 5 tells a publisher that nobody has subscribed.
    let is_wanted =
        |broker: &Daemon, topic| broker.client("").publish(Publish::new(topic, "x", 1)) == 0;
    let remote = Daemon::start("");
    let topics = ["keep out", "gone out", "stay in", "left in"];
    let mut local = start_bridged(&bridge(remote.address(), "", &topics));
    assert!(is_wanted(&local, "gone") && is_wanted(&remote, "left"));

    local.kill();
    let fewer = bridge(remote.address(), "", &["keep out", "stay in"]);
    local.launch(&fewer);
    assert!(is_wanted(&local, "keep") && !is_wanted(&local, "gone"));
    await_retained(local.address(), STATE, "1");
    assert!(is_wanted(&remote, "stay") && !is_wanted(&remote, "left"));

    local.stop();
    local.launch(&bridge(remote.address(), "", &["other out"]).replace("'b'", "'c'"));
    assert!(is_wanted(&local, "other") && !is_wanted(&local, "keep"));
}

#[test]
fn what_is_published_before_the_remote_was_ever_reached_arrives() {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    relay.cut();
    let local = Daemon::start(&bridge(relay.address, "state_topic = 'link'", &["# both"]));
    publish(local.address(), Publish::new("early", "x", 1));
    let mut there = listen(remote.address(), "#", 1);
    relay.restore(remote.address());
    await_retained(local.address(), "link", "1");
    publish(local.address(), Publish::new("late", "y", 1));
    // The state topic matches the filter, and its stale "0" does not cross.
    assert_eq!([(); 3].map(|()| next_line(&mut there)), ["link 1", "early x", "late y"]);
}
