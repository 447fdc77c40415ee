//! Message properties, expiry, topic aliases, reason strings, and the two kinds of maximum.

use super::common::*;

fn request() -> Properties {
    Properties::default()
        .with_user("k", "2")
        .with_number(PAYLOAD_FORMAT, 1)
        .with_bytes(CONTENT_TYPE, "text/plain")
        .with_user("k", "1")
        .with_bytes(RESPONSE_TOPIC, "replies/c")
        .with_bytes(CORRELATION_DATA, [0, 0xff])
        .with_user("", "")
}

#[test]
fn properties_arrive_unaltered_live_queued_retained_and_in_a_will() {
    let daemon = Daemon::start("");
    let message = Publish { properties: request(), ..Publish::new("t", "x", 1) }.retained();
    let away = Connect::new(5, "away").persistent();
    daemon.create_offline_session(&away, "t", 1);
    let mut live = daemon.subscriber("live", "t", 1);
    let mut old = daemon.connect(&Connect::new(4, "old"));
    old.subscribe("t", 0);

    let will = message.clone().with(WILL_DELAY, 0);
    let mut publisher = daemon.connect(&Connect::new(5, "publisher").will(will));
    publisher.publish(message.with(TOPIC_ALIAS, 1));
    assert_eq!(live.receive().properties, request());
    assert_eq!(daemon.connect(&away).receive().properties, request());
    assert_eq!(daemon.subscriber("late", "t", 1).receive().properties, request());
    assert_eq!(old.receive(), Publish::new("t", "x", 0));
    drop(publisher);
    assert_eq!(live.receive().properties, request());
}

#[test]
fn waiting_messages_expire_and_the_rest_count_down() {
    let daemon = Daemon::start("");
    let away = Connect::new(5, "away").persistent();
    daemon.create_offline_session(&away, "t/+", 1);
    let mut publisher = daemon.client("publisher");
    for (topic, seconds) in [("t/brief", 1), ("t/lasting", AN_HOUR)] {
        publisher.publish(Publish::new(topic, "x", 1).retained().with(MESSAGE_EXPIRY, seconds));
    }
    await_broker_seconds(&daemon, 1);
    for mut client in [daemon.connect(&away), daemon.subscriber("late", "t/+", 1)] {
        let [message] = &client.backlog()[..] else { panic!("one message should be left") };
        assert_eq!(message.topic, "t/lasting");
        assert!((1..AN_HOUR).contains(&message.properties.number(MESSAGE_EXPIRY).unwrap()));
    }
}

#[test]
fn clients_alias_stands_for_its_latest_topic() {
    let daemon = Daemon::start("");
    let mut subscriber = daemon.subscriber("subscriber", "t/+", 0);
    let mut publisher = daemon.client("publisher");
    for (sent, meant) in [("t/a", "t/a"), ("", "t/a"), ("t/b", "t/b"), ("", "t/b")] {
        publisher.publish(Publish::new(sent, "x", 0).with(TOPIC_ALIAS, 64));
        assert_eq!(subscriber.receive(), Publish::new(meant, "x", 0));
    }
}

#[test]
fn alias_must_be_in_range_and_bound_on_this_connection() {
    let daemon = Daemon::start("mqtt.topic_aliases = 2");
    for (topic, alias, code) in [("t", 0, 0x94), ("t", 3, 0x94), ("", 2, 0x82), ("", 1, 0x82)] {
        let connect = Connect::new(5, "c").persistent();
        daemon.connect(&connect).publish(Publish::new("t", "", 1).with(TOPIC_ALIAS, 1));
        let mut client = daemon.connect(&connect);
        assert_eq!(client.properties.number(TOPIC_ALIAS_MAXIMUM), Some(2));
        client.publish(Publish::new(topic, "", 0).with(TOPIC_ALIAS, alias));
        assert_eq!(client.await_close(), Some(code));
    }
}

#[test]
fn brokers_aliases_stay_within_the_clients_maximum_and_its_connection() {
    let daemon = Daemon::start("");
    let connect = Connect::new(5, "c").persistent();
    let mut client = daemon.connect(&connect.clone().with(TOPIC_ALIAS_MAXIMUM, 1));
    client.subscribe("+", 1);
    for (sent, topic, alias) in [("a", "a", Some(1)), ("b", "b", None), ("a", "", Some(1))] {
        client.publish_to(sent, "x", 1);
        let message = client.next_publish();
        assert_eq!((&*message.topic, message.properties.number(TOPIC_ALIAS)), (topic, alias));
    }
    let mut client = daemon.connect(&connect);
    for topic in ["a", "b", "a"] {
        let message = client.receive();
        assert_eq!((&*message.topic, message.properties), (topic, Properties::default()));
    }
}

#[test]
fn message_above_the_clients_maximum_packet_size_is_skipped() {
    let daemon = Daemon::start("");
    let connect = Connect::new(5, "small").with(MAXIMUM_PACKET_SIZE, 100).with(RECEIVE_MAXIMUM, 1);
    let mut small = daemon.connect(&connect);
    small.subscribe("t", 1);
    let fits = 100 - Publish::new("t", "", 1).encode(5).len();
    let mut publisher = daemon.client("publisher");
    publisher.publish_to("t", "x".repeat(fits + 1), 1);
    publisher.publish_to("t", "x".repeat(fits), 1);
    assert_eq!(small.receive().payload.len(), fits);
    daemon.await_log("dropped 1 messages for client \"small\": too_large");
}

#[test]
fn alias_does_not_push_a_message_past_the_clients_maximum_packet_size() {
    let daemon = Daemon::start("");
    let connect = Connect::new(5, "c").with(MAXIMUM_PACKET_SIZE, 100).with(TOPIC_ALIAS_MAXIMUM, 9);
    let mut client = daemon.connect(&connect);
    client.subscribe("t", 0);
    let fits = 100 - Publish::new("t", "", 0).encode(5).len();
    for _ in 0..2 {
        client.publish_to("t", "x".repeat(fits), 0);
        assert_eq!(client.receive().encode(5).len(), 100);
    }
}

#[test]
fn client_that_passes_receive_maximum_is_disconnected() {
    let daemon = Daemon::start("mqtt.receive_maximum = 2");
    let mut client = daemon.client("eager");
    assert_eq!(client.properties.number(RECEIVE_MAXIMUM), Some(2));
    client.publish_range("t", 0..5, 2);
    let publish = |id| Publish { id, ..Publish::new("t", "", 2) }.encode(5);
    client.send([publish(1), publish(2)].concat());
    client.await_ack(PUBREC, 2);
    client.send(publish(3));
    assert_eq!(client.await_close(), Some(0x93));
    assert!(daemon.await_log("Receive Maximum (2)").contains("\"eager\""));
}

#[test]
fn reason_string_goes_only_to_a_client_that_wants_it_and_can_take_it() {
    let daemon = Daemon::start("");
    let plain = Connect::new(5, "c");
    let incurious = plain.clone().with(REQUEST_PROBLEM_INFO, 0);
    let small = plain.clone().with(MAXIMUM_PACKET_SIZE, 20);
    for (connect, in_puback, in_disconnect) in
        [(plain, true, true), (incurious, false, true), (small, false, false)]
    {
        let mut client = daemon.connect(&connect);
        client.send([Publish::new("$SYS/x", "", 1).encode(5), vec![0, 0]].concat());
        let Packet::Ack { code: 0x87, properties, .. } = client.next() else { panic!("no PUBACK") };
        assert_eq!(properties.text(REASON_STRING).is_some(), in_puback);
        let Packet::Disconnect { properties, .. } = client.next() else { panic!("no DISCONNECT") };
        assert_eq!(properties.text(REASON_STRING).is_some(), in_disconnect);
    }
}
