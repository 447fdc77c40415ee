use super::common::*;

#[test]
fn message_arrives_at_the_lower_of_the_two_qos() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    let mut subscribers = [0, 1, 2].map(|qos| daemon.subscriber(&format!("s{qos}"), "t", qos));
    for sent in 0..3 {
        publisher.publish_to("t", "x", sent);
        assert_eq!(subscribers.each_mut().map(|s| s.receive().qos), [0, sent.min(1), sent]);
    }
}

#[test]
fn order_holds_across_qos_levels_and_shards() {
    let daemon = Daemon::start("");
    let connect = |n: u8| Connect::new(4 + n % 2, &format!("s{n}"));
    let connect = |n| if n < 3 { connect(n) } else { connect(n).persistent() };
    let mut subscribers: Vec<_> = (0..6).map(|n| daemon.connect(&connect(n))).collect();
    for subscriber in subscribers.iter_mut() {
        subscriber.subscribe("t", 2);
    }
    let publish = |n: u16| Publish { id: n + 1, ..Publish::new("t", n.to_string(), n as u8 % 3) };
    let mut publisher = daemon.client("publisher");
    publisher.send((0..200).flat_map(|n| publish(n).encode(5)).collect::<Vec<_>>());
    for subscriber in &mut subscribers {
        let texts: Vec<_> = (0..200).map(|_| subscriber.next_publish().text().to_owned()).collect();
        assert_eq!(texts, numbers(0..200));
    }
}

#[test]
fn acknowledgements_keep_their_order_when_only_some_wait_for_the_disk() {
    let daemon = Daemon::start("");
    daemon.create_offline_session(&Connect::new(5, "away").persistent(), "stored", 1);
    let topic = |id: u16| if id.is_multiple_of(3) { "stored" } else { "unheard" };
    let publish = |id| Publish { id, ..Publish::new(topic(id), "", 1) }.encode(5);
    let mut publisher = daemon.client("publisher");
    publisher.send((1..=60).flat_map(publish).collect::<Vec<_>>());
    for id in 1..=60 {
        let code = if topic(id) == "stored" { 0 } else { 0x10 };
        let properties = Properties::default();
        assert_eq!(publisher.next(), Packet::Ack { kind: PUBACK, id, code, properties });
    }
}

#[test]
fn repeated_qos_2_publish_is_delivered_once_even_across_a_reconnect() {
    let daemon = Daemon::start("");
    let mut subscriber = daemon.subscriber("subscriber", "t", 2);
    for version in VERSIONS {
        let connect = Connect::new(version, &format!("p{version}")).persistent();
        let mut publisher = daemon.connect(&connect);
        let publish = Publish { id: 7, ..Publish::new("t", "first", 2) };
        for attempt in 0..3 {
            if attempt == 2 {
                publisher = daemon.connect(&connect);
            }
            publisher.send(Publish { dup: attempt > 0, ..publish.clone() }.encode(version));
            assert_eq!(publisher.await_ack(PUBREC, 7), 0);
        }
        publisher.send(wire::ack(PUBREL, 7));
        assert_eq!(publisher.await_ack(PUBCOMP, 7), 0);
        publisher.send(Publish { payload: "same id".into(), ..publish }.encode(version));
        assert_eq!(subscriber.texts_from(&mut publisher), ["first", "same id"]);
    }
}

#[test]
fn publishers_dup_flag_is_not_passed_on() {
    let daemon = Daemon::start("");
    let mut client = daemon.subscriber("c", "t", 1);
    client.publish(Publish { dup: true, ..Publish::new("t", "x", 1) });
    assert!(!client.receive().dup);
}

#[test]
fn unknown_packet_ids_are_answered_and_forgiven() {
    let daemon = Daemon::start("");
    let mut client = daemon.client("c");
    client.send([PUBACK, PUBCOMP, PUBREL, PUBREC].map(|kind| wire::ack(kind, 9)).concat());
    assert_eq!((client.await_ack(PUBCOMP, 9), client.await_ack(PUBREL, 9)), (0x92, 0x92));
    client.assert_served();
}

#[test]
fn window_is_the_smaller_of_the_setting_and_receive_maximum() {
    let daemon = Daemon::start("mqtt.inflight = 3");
    let narrow = Connect::new(5, "narrow").with(RECEIVE_MAXIMUM, 2);
    for (connect, window) in
        [(Connect::new(4, "old"), 3), (Connect::new(5, "wide"), 3), (narrow, 2)]
    {
        let mut client = daemon.connect(&connect);
        client.subscribe(&connect.client_id, 1);
        client.publish_range(&connect.client_id, 0..6, 1);
        assert_eq!(client.ping().len(), window);
        let first = client.next_publish();
        client.send(wire::ack(PUBACK, first.id));
        assert_eq!(client.texts(5), numbers(1..6));
    }
}

#[test]
fn refusing_pubrec_ends_the_flow_and_frees_the_window() {
    let daemon = Daemon::start("");
    let mut client = daemon.connect(&Connect::new(5, "c").with(RECEIVE_MAXIMUM, 1));
    client.subscribe("t", 2);
    client.publish_range("t", 0..2, 2);
    let [high, low] = client.next_publish().id.to_be_bytes();
    client.send(wire::packet(PUBREC, &[high, low, 0x80]));
    assert!(matches!(client.next(), Packet::Publish(next) if next.text() == "1"));
}

#[test]
fn reconnect_resends_in_order_with_dup_and_the_same_ids() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    for version in VERSIONS {
        let connect = Connect::new(version, &format!("s{version}")).persistent();
        let mut old = daemon.connect(&connect);
        old.subscribe("t", 2);
        for qos in [2, 1, 1, 2] {
            publisher.publish_to("t", [qos], qos);
        }
        let [released, done, third, fourth] = [(); 4].map(|()| old.next_publish());
        old.send([wire::ack(PUBACK, done.id), wire::ack(PUBREC, released.id)].concat());
        old.await_ack(PUBREL, released.id);
        old.reset();

        let mut new = daemon.connect(&connect);
        assert!(matches!(new.next(), Packet::Ack { kind: PUBREL, id, .. } if id == released.id));
        assert_eq!(new.next(), Packet::Publish(Publish { dup: true, ..third }));
        assert_eq!(new.next(), Packet::Publish(Publish { dup: true, ..fourth }));
    }
}

#[test]
fn timed_resend_is_for_mqtt_3_clients_only() {
    let daemon = Daemon::start("mqtt.resend_after = \"100ms\"");
    let [mut new, mut old] = [5, 4].map(|v| daemon.connect(&Connect::new(v, &format!("s{v}"))));
    for client in [&mut new, &mut old] {
        client.subscribe("t", 1);
    }
    daemon.client("publisher").publish_to("t", "x", 1);
    new.next_publish();
    let again = Publish { dup: true, ..old.next_publish() };
    for _ in 0..3 {
        assert_eq!(old.next_publish(), again);
    }
    new.assert_served();
}

#[test]
fn nothing_is_resent_on_an_open_connection_by_default() {
    let daemon = Daemon::start("");
    let mut client = daemon.connect(&Connect::new(4, "c"));
    client.subscribe("t", 1);
    client.publish_to("t", "x", 1);
    client.next_publish();
    await_broker_seconds(&daemon, 1);
    client.assert_served();
}

#[test]
fn packet_ids_wrap_around_one_that_is_still_in_flight() {
    const BATCH: u16 = 500;
    let daemon = Daemon::start("");
    let mut subscriber = daemon.subscriber("subscriber", "t", 1);
    let mut publisher = daemon.connect(&Connect::new(4, "publisher"));
    publisher.publish_to("t", "never acknowledged", 1);
    let taken = subscriber.next_publish().id;
    let publish = |id| Publish { id, ..Publish::new("t", "", 1) }.encode(4);
    let batch: Vec<u8> = (1..=BATCH).flat_map(publish).collect();
    for _ in 0..=u16::MAX / BATCH {
        publisher.send(&batch);
        for id in 1..=BATCH {
            publisher.await_ack(PUBACK, id);
        }
        let ids: Vec<_> = (0..BATCH).map(|_| subscriber.next_publish().id).collect();
        assert!(!ids.contains(&0) && !ids.contains(&taken));
        subscriber.send(ids.iter().flat_map(|&id| wire::ack(PUBACK, id)).collect::<Vec<_>>());
    }
}
