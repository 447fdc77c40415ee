//! What a change of the rules does to subscriptions, wills and the queues of absent sessions.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Publish, Signal, wait_for};
use std::fs;

const RIGHT: &str = "user ann\ntopic open/#\ntopic fence\nuser root\ntopic #\ntopic $SYS/#\n";
const TYPO: &str = "user ann\ntopic opne/#\ntopic fence\nuser root\ntopic #\n";

fn start(rules: &str, config: &str) -> Daemon {
    let mut daemon = with_users();
    fs::write(daemon.path("acl"), rules).unwrap();
    daemon.launch(config);
    daemon
}

fn reload(daemon: &Daemon, rules: &str) {
    let reloads = || daemon.log().matches("reloaded; ").count();
    let before = reloads();
    fs::write(daemon.path("acl"), rules).unwrap();
    daemon.signal(Signal::HUP);
    wait_for("the reload", || (reloads() > before).then_some(()));
}

fn say(client: &mut Client, topic: &str, text: &str) -> u8 {
    client.publish(Publish::new(topic, text, 1))
}

#[test]
fn forbidden_subscription_is_silent_and_works_again_when_the_rules_are_rolled_back() {
    for filter in ["open/#", "$share/g/open/#"] {
        let daemon = start(RIGHT, &[PASSWORDS, ACL, "dialect = 'moquette'"].concat());
        let mut ann = daemon.connect(&user("ann", "ann"));
        ann.subscribe(filter, 1);
        ann.subscribe("fence", 1);
        let mut root = daemon.connect(&user("root", "root"));
        reload(&daemon, TYPO);
        say(&mut root, "open/a", "forbidden");
        say(&mut root, "fence", "fence");
        assert_eq!(ann.receive().text(), "fence");
        reload(&daemon, RIGHT);
        say(&mut root, "open/a", "allowed");
        assert_eq!(ann.receive().text(), "allowed");
    }
}

#[test]
fn session_that_comes_and_goes_under_wrong_rules_keeps_its_subscription() {
    let config = [PASSWORDS, ACL, "dialect = 'moquette'"].concat();
    for restarts in [false, true] {
        let mut daemon = start(RIGHT, &config);
        let ann = user("ann", "ann").persistent();
        daemon.connect(&ann).subscribe("open/#", 1);
        reload(&daemon, TYPO);
        daemon.connect(&ann).disconnect();
        if restarts {
            daemon.stop();
            daemon.launch(&config);
        }
        reload(&daemon, RIGHT);
        say(&mut daemon.connect(&user("root", "root")), "open/a", "while away");
        assert_eq!(daemon.connect(&ann).receive().text(), "while away");
    }
}

#[test]
fn will_is_published_only_if_the_rules_allow_it_when_its_client_goes() {
    for (rules, expected) in [(RIGHT, "will"), (TYPO, "fence")] {
        let daemon = start(RIGHT, &[PASSWORDS, ACL].concat());
        let _ann = daemon.connect(&user("ann", "ann").will(Publish::new("open/a", "will", 1)));
        let mut root = daemon.connect(&user("root", "root"));
        root.subscribe("#", 1);
        reload(&daemon, TYPO);
        reload(&daemon, rules);
        say(&mut daemon.connect(&user("ann", "ann")), "fence", "fence");
        assert_eq!(root.receive().text(), expected);
    }
}

#[test]
fn delayed_will_is_not_published_once_the_rules_forbid_it() {
    let daemon = start(RIGHT, &[PASSWORDS, ACL].concat());
    let will = Publish::new("open/a", "will", 1).with(0x18, 3600);
    let mut root = daemon.connect(&user("root", "root"));
    root.subscribe("#", 1);
    root.subscribe("$SYS/brokers/+/clients/ann/disconnected", 1);
    drop(daemon.connect(&user("ann", "ann").persistent().will(will)));
    root.receive();
    reload(&daemon, TYPO);
    // A clean start ends the session, which makes its will due.
    say(&mut daemon.connect(&user("ann", "ann")), "fence", "fence");
    assert_eq!(root.receive().text(), "fence");
}

#[test]
fn what_an_absent_session_may_not_read_takes_no_room_in_its_queue() {
    const QUEUE: &str = "[queue]\nmessages = 3\noverflow = 'drop_oldest'\n";
    let narrow = "topic open/#\nuser ann\ntopic open/#\nuser root\ntopic #\n";
    let wide = "topic #\nuser ann\ntopic #\nuser root\ntopic #\n";
    let anonymous = Connect::new(5, "reader");
    for (auth, reader) in
        [(PASSWORDS, user("ann", "reader")), ("", user("ann", "reader")), ("", anonymous)]
    {
        for restarts in [false, true] {
            let config = [auth, ACL, QUEUE].concat();
            let mut daemon = start(wide, &config);
            let reader = reader.clone().persistent();
            let mut first = daemon.connect(&reader);
            first.subscribe("#", 1);
            first.disconnect();
            reload(&daemon, narrow);
            if restarts {
                daemon.stop();
                daemon.launch(&config);
            }
            let mut root = daemon.connect(&user("root", "root"));
            say(&mut root, "open/a", "live");
            for _ in 0..5 {
                say(&mut root, "closed", "noise");
            }
            say(&mut root, "open/a", "fence");
            assert_eq!(daemon.connect(&reader).receive().text(), "live", "{auth} {restarts}");
        }
    }
}

#[test]
fn presence_events_take_no_room_in_the_queue_of_a_session_that_may_not_read_them() {
    let config = format!(
        "[queue]\nmessages = 3\noverflow = 'drop_oldest'\n{LISTENER}proxy_protocol = true\n"
    );
    let mut daemon = Daemon::start(&config);
    let far = |daemon: &Daemon, connect| remote(daemon.address(), "192.0.2.1", &connect).unwrap();
    let mut reader = far(&daemon, Connect::new(5, "reader").persistent());
    reader.subscribe("$SYS/brokers/#", 1);
    reader.subscribe("t", 1);
    reader.disconnect();
    daemon.stop();
    daemon.launch(&config);
    say(&mut far(&daemon, Connect::new(5, "shop")), "t", "live");
    for _ in 0..5 {
        far(&daemon, Connect::new(5, "device")).disconnect();
    }
    say(&mut far(&daemon, Connect::new(5, "shop")), "t", "fence");
    assert_eq!(far(&daemon, Connect::new(5, "reader").persistent()).receive().text(), "live");
}

#[test]
fn full_queue_blocks_only_the_topics_that_its_session_may_read() {
    for filter in ["#", "$share/g/#"] {
        let daemon = start(RIGHT, &[PASSWORDS, ACL, "[queue]\nmessages = 3\n"].concat());
        let mut ann = daemon.connect(&user("ann", "ann").persistent());
        ann.subscribe(filter, 1);
        ann.disconnect();
        let mut root = daemon.connect(&user("root", "root"));
        wait_for("a refusal", || (say(&mut root, "open/a", "") == QUOTA_EXCEEDED).then_some(()));
        assert!(say(&mut root, "closed", "") < 0x80);
    }
}
