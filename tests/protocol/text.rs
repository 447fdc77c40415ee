//! Control characters and noncharacters: refused when they come, and held back if they were stored.

use super::common::*;
use crate::support::Signal;
use crate::support::tools::{self, Tool};

const ALLOWED: &str = "mqtt.allow_control_characters = true\n";
/// The first and the last of each range.
const DISALLOWED: [char; 12] = [
    '\u{1}',
    '\r',
    '\u{1f}',
    '\u{7f}',
    '\u{80}',
    '\u{9f}',
    '\u{fdd0}',
    '\u{fdef}',
    '\u{fffe}',
    '\u{ffff}',
    '\u{1fffe}',
    '\u{10ffff}',
];
/// Their neighbours.
const HARMLESS: &str = " ~\u{a0}\u{fdcf}\u{fdf0}\u{feff}\u{fffd}\u{10000}\u{1fffd}é泵";

/// A message with `text` in each place that travels to subscribers.
fn messages_with(version: u8, text: &str) -> Vec<Publish> {
    let with = |properties| Publish { properties, ..Publish::new("home/a", "x", 1) };
    let mut messages = vec![Publish::new(&format!("home/a{text}"), "x", 1)];
    if version == 5 {
        let none = Properties::default;
        messages.extend([
            with(none().with_bytes(CONTENT_TYPE, text)),
            with(none().with_bytes(RESPONSE_TOPIC, text)),
            with(none().with_user(text, "value")),
            with(none().with_user("name", text)),
        ]);
    }
    messages
}

/// What the real `mosquitto_sub` prints. It never ends if it closes on a message.
fn mosquitto_sub(daemon: &Daemon, arguments: &str) -> String {
    let mut command = tools::program("mosquitto_sub");
    command.env("XDG_CONFIG_HOME", daemon.folder.path());
    command.args(["-h", "127.0.0.1", "-p", &daemon.address().port().to_string(), "-V", "5"]);
    Tool::spawn(command.args(["-F", "%t:%p:%P"]).args(arguments.split(' '))).finish()
}

#[test]
fn publish_with_disallowed_text_ends_its_connection_and_reaches_nobody() {
    let daemon = Daemon::start("");
    let mut observer = daemon.subscriber("observer", "home/#", 1);
    for version in VERSIONS {
        for character in DISALLOWED {
            for message in messages_with(version, &character.to_string()) {
                let mut client = daemon.connect(&Connect::new(version, "c"));
                client.send(message.clone().retained().encode(version));
                let answer = client.try_next();
                let is_told = matches!(answer, Some(Packet::Disconnect { code: MALFORMED, .. }));
                assert!(if version == 5 { is_told } else { answer.is_none() }, "{message:?}");
            }
        }
    }
    daemon.await_log("the topic holds the control character U+0001");
    observer.assert_served();
    daemon.client("good").retain("home/b", "on");
    assert_eq!(mosquitto_sub(&daemon, "-t home/# -C 1"), "home/b:on:\n");
}

#[test]
fn neighbouring_characters_and_binary_fields_pass_and_mosquitto_sub_takes_them() {
    let daemon = Daemon::start("");
    let mut client = daemon.subscriber(HARMLESS, "home/#", 1);
    let properties = Properties::default().with_bytes(CORRELATION_DATA, "\r\0");
    let binary = Publish { properties, ..Publish::new("home/a", "\r\0", 1) };
    for message in messages_with(5, HARMLESS).into_iter().chain([binary]) {
        assert_eq!(client.publish(message.clone()), 0);
        assert_eq!(Publish { id: 1, ..client.receive() }, message);
    }
    client.retain(HARMLESS, "on");
    assert_eq!(mosquitto_sub(&daemon, "-t # -C 1"), format!("{HARMLESS}:on:\n"));
}

#[test]
fn connect_with_disallowed_text_is_refused_and_takes_nothing_over() {
    let daemon = Daemon::start("");
    let mut incumbent = daemon.subscriber("c", "home/#", 1);
    for text in ["\r", "\u{85}", "\u{ffff}"] {
        for (version, code) in [(3, 2), (4, 2), (5, 0x85)] {
            assert_eq!(daemon.refusal(&Connect::new(version, text)), Some(code));
            let good = || Connect::new(version, "c");
            let wills = messages_with(version, text).into_iter().map(|will| good().will(will));
            for connect in wills.chain([good().login(text, "secret")]) {
                let mut client = Client::open(daemon.address(), version);
                client.send(connect.encode());
                let answer = client.try_next();
                let is_told = matches!(answer, Some(Packet::ConnAck { code: MALFORMED, .. }));
                assert!(if version == 5 { is_told } else { answer.is_none() }, "{connect:?}");
            }
        }
    }
    incumbent.assert_served();
}

#[test]
fn filter_or_share_name_with_disallowed_text_is_refused_alone() {
    let daemon = Daemon::start("");
    for (version, code) in [(4, 0x80), (5, 0x8f)] {
        let mut client = daemon.connect(&Connect::new(version, "c"));
        let filters = [("a\n", 1), ("$share/g\u{fffe}/a", 1), ("a", 1)];
        assert_eq!(client.subscribe_all(&filters, &Properties::default()), [code, code, 1]);
    }
}

#[test]
fn one_setting_lets_all_of_it_through() {
    let daemon = Daemon::start(ALLOWED);
    let will = Publish::new("will\r", "", 0);
    let mut client = daemon.connect(&Connect::new(5, "c\r").login("u\r", "").will(will));
    assert_eq!((client.subscribe("home/a\r", 1), client.subscribe("home/a", 1)), (1, 1));
    for message in messages_with(5, "\r") {
        assert_eq!(client.publish(message.clone().retained()), 0);
        assert_eq!(Publish { id: 1, ..client.receive() }, message);
    }
    assert_eq!(daemon.subscriber("late", "home/#", 1).backlog().len(), 2);
}

#[test]
fn alias_that_was_bound_before_the_check_was_turned_on_is_refused() {
    let daemon = Daemon::start(ALLOWED);
    let mut client = daemon.client("c");
    client.publish(Publish::new("a\r", "", 1).with(TOPIC_ALIAS, 1));
    daemon.configure("");
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded");
    client.send(Publish::new("", "", 0).with(TOPIC_ALIAS, 1).encode(5));
    assert_eq!(client.await_close(), Some(MALFORMED));
}

/// Sends a message with a disallowed topic, one with a disallowed property, and a plain one.
fn publish_bad_and_good(daemon: &Daemon) {
    let properties = Properties::default().with_user("bad", "\n").with_user("good", "kept");
    let mut client = daemon.client("publisher");
    client.retain("home/a\r", "1");
    client.publish(Publish { properties, ..Publish::new("home/b", "2", 1).retained() });
    client.retain("home/c", "3");
}

#[test]
fn stored_text_does_not_keep_mosquitto_sub_from_the_rest() {
    let mut daemon = Daemon::start(ALLOWED);
    let session = |id| Connect::new(5, id).persistent();
    daemon.create_offline_session(&session("queued"), "home/#", 1);
    daemon.create_offline_session(&session("member"), "$share/g/home/#", 1);
    let mut in_flight = daemon.connect(&session("in-flight"));
    in_flight.subscribe("home/#", 1);
    publish_bad_and_good(&daemon);
    for _ in 0..3 {
        in_flight.next_publish();
    }
    daemon.stop();

    daemon.launch("");
    let rest = "home/b:2:good:kept\nhome/c:3:\n";
    assert_eq!(mosquitto_sub(&daemon, "-t home/# -C 2"), rest);
    for id in ["queued", "member", "in-flight"] {
        assert_eq!(mosquitto_sub(&daemon, &format!("-c -i {id} -q 1 -t other -C 2")), rest, "{id}");
    }
    daemon.await_log(r#"for topic "home/a\r": disallowed_text"#);

    daemon.stop();
    daemon.launch(ALLOWED);
    assert_eq!(daemon.subscriber("late", "home/#", 1).backlog_texts(), ["1", "2", "3"]);
}

#[test]
fn will_that_was_accepted_before_the_check_was_turned_on_breaks_nobody() {
    let daemon = Daemon::start(ALLOWED);
    let mut wills = messages_with(5, "\r").into_iter();
    let mut devices = ["topic", "property"]
        .map(|id| daemon.connect(&Connect::new(5, id).will(wills.next().unwrap())));
    let mut observer = daemon.subscriber("observer", "home/#", 1);
    daemon.configure("");
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded");
    for device in &mut devices {
        device.send([0xe0, 1, 0x04]);
        device.await_close();
    }
    assert_eq!(observer.receive(), Publish::new("home/a", "x", 1));
    observer.assert_served();
}
