use super::common::{Broker, assert_says, succeed};
use crate::support::Publish;
use std::fs::{self, File};

#[test]
fn publish_reaches_a_subscriber() {
    let broker = Broker::start("");
    let mut reader = broker.client("reader");
    reader.subscribe("plant/#", 2);
    broker.run(&["publish", "plant/cellar", "-3.5", "--qos", "2"]);
    let message = reader.receive();
    assert_eq!((&*message.topic, message.text(), message.qos), ("plant/cellar", "-3.5", 2));
    assert_says(&broker.refuse(&["publish", "plant/#", "x"]), &["wildcard"]);
    assert_says(&broker.refuse(&["publish", "plant/a", "--file", "absent"]), &["absent: No such"]);
    assert_says(&broker.refuse(&["publish", "plant/a", "--file", "/dev/zero"]), &["up to 23 MiB"]);
}

#[test]
fn any_bytes_come_back_whole() {
    let broker = Broker::start("");
    let mut random = fastrand::Rng::with_seed(1);
    let payload: Vec<_> = (0..100_000).map(|_| random.u8(..)).collect();
    fs::write(broker.path("firmware"), &payload).unwrap();
    let mut publish = broker.command(&["publish", "image", "-r", "-q", "1", "--file", "-"]);
    succeed(publish.stdin(File::open(broker.path("firmware")).unwrap()));
    let output = broker.command(&["retained", "get", "image", "--raw"]).output().unwrap();
    assert!(output.stdout == payload);
    let table = broker.run(&["retained", "list"]);
    assert_says(&table, &["image 1 100000 (base64) ", "…\n"]);
    assert!(table.len() < 200);
}

#[test]
fn retained_messages_are_listed_shown_and_deleted() {
    let broker = Broker::start("");
    let mut device = broker.client("device");
    for topic in ["a/1 & 2", "a/3", "b/1"] {
        device.publish(Publish::new(topic, "on\u{7}", 1).retained());
    }
    assert_eq!(broker.column(&["retained", "list", "a/+"], "topic"), ["a/1 & 2", "a/3"]);
    assert_eq!(broker.run(&["retained", "get", "a/1 & 2"]), "a/1 & 2 (QoS 1, 3 B)\non\\u{7}\n");
    broker.run(&["retained", "delete", "a/1 & 2"]);
    assert_eq!(broker.column(&["retained", "list"], "topic"), ["a/3", "b/1"]);
    broker.refuse(&["retained", "get", "a/1 & 2"]);
    broker.refuse(&["retained", "list", "a/#/b"]);
}
