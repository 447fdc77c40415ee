//! What is authorized when. Each test ends on an allowed message, which nothing forbidden precedes.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Publish, batonmq};
use std::fs;

const RULES: &str = "user ann\ntopic open/#\ntopic deny open/keys\nuser root\ntopic #\n";
const WIDE: &str = "user ann\ntopic #\nuser root\ntopic #\n";

fn launch(daemon: &mut Daemon, rules: &str, dialect: &str) {
    fs::write(daemon.path("acl"), rules).unwrap();
    let mut command = batonmq();
    command.args(["--allow-anonymous", "--password-file", "passwords", "--acl-file", "acl"]);
    command.args(["--acl-dialect", dialect]);
    daemon.launch_with(command, "");
}

fn start(rules: &str, dialect: &str) -> Daemon {
    let mut daemon = with_users();
    launch(&mut daemon, rules, dialect);
    daemon
}

fn root(daemon: &Daemon) -> Client {
    daemon.connect(&user("root", "root"))
}

/// Two messages that ann may not read, and one that she may.
fn feed(daemon: &Daemon, retain: bool) {
    let mut root = root(daemon);
    for topic in ["closed", "open/keys", "open/news"] {
        root.publish(Publish { retain, ..Publish::new(topic, "x", 1) });
    }
}

#[test]
fn a_forbidden_publish_reaches_nobody_and_retains_nothing() {
    let daemon = start(RULES, "mosquitto");
    let mut watcher = root(&daemon);
    watcher.subscribe("#", 0);

    for version in [4, 5] {
        let mut ann = daemon.connect(&Connect { version, ..user("ann", "ann") });
        let codes = [0, 1, 2].map(|qos| ann.publish(Publish::new("closed", "x", qos).retained()));
        assert_eq!(codes, if version == 5 { [0, NOT_AUTHORIZED, NOT_AUTHORIZED] } else { [0; 3] });
        ann.publish(Publish::new("open/news", "", 1));
        assert_eq!(watcher.receive().topic, "open/news");
    }
    watcher.subscribe("closed", 0);
    watcher.publish(Publish::new("fence", "", 0));
    assert_eq!(watcher.receive().topic, "fence");
}

#[test]
fn a_forbidden_publish_does_not_clear_a_retained_message() {
    let daemon = start(RULES, "mosquitto");
    feed(&daemon, true);
    daemon.connect(&user("ann", "ann")).publish(Publish::new("closed", "", 1).retained());
    let mut root = root(&daemon);
    root.subscribe("closed", 0);
    assert_eq!(root.receive().text(), "x");
}

#[test]
fn a_topic_alias_does_not_bypass_the_rules() {
    let daemon = start(RULES, "mosquitto");
    let mut ann = daemon.connect(&user("ann", "ann"));
    let topics = ["open/news", "", "closed", ""];
    let codes = topics.map(|topic| ann.publish(Publish::new(topic, "", 1).with(0x23, 1)));
    assert_eq!(codes, [NO_SUBSCRIBERS, NO_SUBSCRIBERS, NOT_AUTHORIZED, NOT_AUTHORIZED]);
}

#[test]
fn live_delivery_is_checked_also_through_a_shared_subscription() {
    for filter in ["#", "$share/g/#"] {
        let daemon = start(RULES, "mosquitto");
        let mut ann = daemon.connect(&user("ann", "ann"));
        assert_eq!(ann.subscribe(filter, 1), 1);
        feed(&daemon, false);
        assert_eq!(ann.receive().topic, "open/news");
    }
}

#[test]
fn retained_delivery_is_checked() {
    let daemon = start(RULES, "mosquitto");
    feed(&daemon, true);
    let mut ann = daemon.connect(&user("ann", "ann"));
    ann.subscribe("#", 1);
    assert_eq!(ann.receive().topic, "open/news");
    ann.publish(Publish::new("open/fence", "", 1));
    assert_eq!(ann.receive().topic, "open/fence");
}

#[test]
fn what_was_queued_is_checked_against_the_rules_of_the_next_login() {
    for filter in ["#", "$share/g/#"] {
        let mut daemon = start(WIDE, "mosquitto");
        let mut ann = daemon.connect(&user("ann", "ann").persistent());
        ann.subscribe(filter, 1);
        ann.disconnect();
        feed(&daemon, false);
        daemon.stop();

        launch(&mut daemon, RULES, "mosquitto");
        assert_eq!(daemon.connect(&user("ann", "ann").persistent()).receive().topic, "open/news");
    }
}

#[test]
fn what_was_in_flight_is_checked_before_it_is_sent_again() {
    let mut daemon = start(WIDE, "mosquitto");
    let mut ann = daemon.connect(&user("ann", "ann").persistent());
    ann.subscribe("#", 1);
    feed(&daemon, false);
    assert_eq!([0, 1, 2].map(|_| ann.next_publish().topic), ["closed", "open/keys", "open/news"]);
    ann.disconnect();
    daemon.stop();

    launch(&mut daemon, RULES, "mosquitto");
    let again = daemon.connect(&user("ann", "ann").persistent()).receive();
    assert_eq!((&*again.topic, again.dup), ("open/news", true));
}

#[test]
fn a_forbidden_will_refuses_the_connect_and_evicts_nobody() {
    let daemon = start(RULES, "mosquitto");
    let leaving = |topic| user("ann", "ann").will(Publish::new(topic, "", 0));
    let mut ann = daemon.connect(&leaving("open/status"));
    for topic in ["closed", "open/keys", "$SYS/x"] {
        assert_eq!(connack_code(daemon.address(), &leaving(topic)), NOT_AUTHORIZED, "{topic}");
    }
    assert!(ann.ping().is_empty());
}

#[test]
fn presence_events_need_a_rule_that_names_them_and_cannot_be_forged() {
    let daemon = start("user ann\ntopic #\nuser root\ntopic #\ntopic $SYS/#\n", "mosquitto");
    let mut watchers = [daemon.connect(&user("ann", "ann")), root(&daemon)];
    for watcher in &mut watchers {
        assert!(!may_publish(watcher, "$SYS/brokers/batonmq/clients/device/connected"));
        watcher.subscribe("$SYS/brokers/+/clients/device/connected", 1);
        watcher.subscribe("fence", 1);
    }
    daemon.connect(&user("ann", "device")).publish(Publish::new("fence", "", 1));
    assert_eq!(watchers.map(|mut each| each.receive().topic != "fence"), [false, true]);
}

#[test]
fn a_client_id_never_widens_a_pattern() {
    for dialect in ["mosquitto", "moquette"] {
        let daemon = start("pattern readwrite devices/%c/#\n", dialect);
        for (id, allowed) in [("a", true), ("+", false), ("#", false), ("a/b", false)] {
            assert_eq!(may_publish(&mut daemon.client(id), "devices/a/b/c"), allowed, "{id}");
        }
    }
}

#[test]
fn the_dialects_differ_on_leading_lines_and_on_subscribe() {
    for (dialect, for_users, suback) in
        [("mosquitto", false, 0), ("moquette", true, NOT_AUTHORIZED)]
    {
        let daemon = start("topic readwrite public\n", dialect);
        let mut ann = daemon.connect(&user("ann", "ann"));
        let mut nobody = daemon.client("nobody");
        assert!(may_publish(&mut nobody, "public"));
        assert_eq!(may_publish(&mut ann, "public"), for_users);
        assert_eq!(["private", "$share/g/private"].map(|f| ann.subscribe(f, 0)), [suback; 2]);
    }
}

#[test]
fn a_bad_line_stops_the_start_and_is_named() {
    let mut daemon = Daemon::prepare();
    fs::write(daemon.path("acl"), "user ann\ntopic wrte a\n").unwrap();
    assert!(refusal_to_start(&mut daemon, ACL).contains("acl line 2"));
}

#[test]
fn explain_prints_the_deciding_line() {
    let daemon = Daemon::prepare();
    fs::write(daemon.path("acl"), RULES).unwrap();
    fs::write(daemon.path("c.toml"), ACL).unwrap();
    for (question, status, answer) in [
        ("--user ann publish open/a", 0, "allowed by acl line 2: topic open/#\n"),
        ("--user ann receive open/keys", 1, "denied by acl line 3: topic deny open/keys\n"),
        ("publish open/a", 1, "denied: no line of acl allows it\n"),
    ] {
        let mut explain = batonmq();
        explain.current_dir(daemon.path("")).args(["acl", "explain", "--config", "c.toml"]);
        let output = explain.args(question.split(' ')).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), answer);
        assert_eq!(output.status.code(), Some(status));
    }
}

#[test]
fn a_refused_filter_is_refused_to_everyone_and_narrower_ones_are_not() {
    let daemon = Daemon::start("limits.refused_filters = ['#']");
    for version in [4, 5] {
        let mut client = daemon.connect(&Connect::new(version, "c"));
        assert_eq!(["#", "$share/g/#", "a/#"].map(|f| client.subscribe(f, 1)), [0x80, 0x80, 1]);
    }
}

#[test]
fn a_refused_filter_does_not_bind_the_embedding_program() {
    let broker = Embedded::start(batonmq::Broker::builder(), "limits.refused_filters = ['#']");
    assert!(broker.handle.subscribe("#", batonmq::QoS::AtMostOnce).is_ok());
}
