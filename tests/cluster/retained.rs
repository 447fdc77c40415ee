use super::common::*;

#[test]
fn retained_message_is_set_replaced_and_deleted_from_any_node() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut writers = nodes.each_ref().map(|node| node.client(""));
    let steps = ["set", "replaced", "", "again", "", "last"];
    for (step, text) in steps.into_iter().enumerate() {
        writers[step % 3].retain("state", text);
        let held: &[&str] = if text.is_empty() { &[] } else { &[text] };
        for node in nodes.iter() {
            assert_eq!(retained_texts(node.address(), "state"), held);
        }
    }
    writers[0].publish(Publish::new("state", "at QoS 0", 0).retained());
    for node in nodes.iter() {
        node.await_retained("state", &["at QoS 0"]);
    }
}

#[test]
fn subscriber_that_races_a_writer_on_another_node_never_steps_back() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut writer = a.client("writer");
    for start in (0..1000).step_by(50) {
        let mut subscriber = b.client("");
        let write = |n: usize| Publish::new("state", n.to_string(), 0).retained().encode(5);
        writer.send((start..start + 50).flat_map(write).collect::<Vec<_>>());
        subscriber.subscribe("state", 0);
        let mut seen = vec![number_of(&subscriber.receive())];
        while seen.last() != Some(&(start + 49)) {
            seen.push(number_of(&subscriber.receive()));
        }
        assert!(seen.is_sorted(), "{seen:?}");
    }
}

#[test]
fn node_that_joins_later_has_the_retained_messages_when_it_is_ready() {
    let cluster = Cluster::on_one_server();
    let a = cluster.node("a");
    let mut writer = a.client("writer");
    let write = |n: usize| Publish::new(&format!("t/{n:04}"), n.to_string(), 0).retained();
    writer.send((0..3001).flat_map(|number| write(number).encode(5)).collect::<Vec<_>>());
    writer.retain("t/3000", "");
    let properties = Properties::default().with_bytes(CONTENT_TYPE, "text/plain");
    let offer = Publish { properties, ..Publish::new("offer", "today", 2) };
    writer.publish(offer.retained().with(MESSAGE_EXPIRY, AN_HOUR));

    let b = cluster.node("b");
    assert_eq!(retained_texts(b.address(), "t/+"), numbers(0..3000));
    let offer = b.subscriber("reader", "offer", 2).receive();
    assert_eq!((offer.qos, offer.properties.text(CONTENT_TYPE)), (2, Some("text/plain")));
    assert!((3000..=AN_HOUR).contains(&offer.properties.number(MESSAGE_EXPIRY).unwrap()));
}

#[test]
fn node_that_was_away_catches_up_and_revives_nothing() {
    let cluster = Cluster::on_one_server();
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    for topic in ["t/deleted", "t/kept", "t/replaced"] {
        b.client("writer").retain(topic, "old");
    }
    b.stop();
    let mut writer = a.client("writer");
    writer.retain("t/deleted", "");
    writer.retain("t/replaced", "replaced");
    writer.retain("t/set", "set");

    b.start();
    let held = ["old", "replaced", "set"];
    for node in [&b, &a] {
        assert_eq!(retained_texts(node.address(), "t/+"), held);
    }
    a.stop();
    assert_eq!(retained_texts(b.address(), "t/+"), held);
}

#[test]
fn writers_on_all_nodes_at_once_leave_the_same_messages_everywhere() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut writers = nodes.each_ref().map(|node| node.client(""));
    let mut rng = fastrand::Rng::with_seed(4);
    for (topic, round) in (0..100).flat_map(|topic| (0..3).map(move |round| (topic, round))) {
        for (at, writer) in writers.iter_mut().enumerate() {
            let is_deletion = topic % 2 == 1 && rng.bool();
            let text = if is_deletion { String::new() } else { format!("{topic} {round} {at}") };
            writer.publish(Publish::new(&format!("t/{topic}"), text, 0).retained());
        }
    }
    for (at, writer) in writers.iter_mut().enumerate() {
        writer.retain(&format!("end/{at}"), "x");
    }
    for node in nodes.iter() {
        node.await_retained("end/+", &["x"; 3]);
    }

    let [a, b, c] = nodes.each_ref().map(|node| retained_texts(node.address(), "t/+"));
    assert_eq!((&a, &a), (&b, &c));
    assert!(a.len() >= 50 && a.iter().all(|text| text.split(' ').nth(1) == Some("2")), "{a:?}");
}

#[test]
fn a_write_that_follows_an_acknowledgement_on_another_node_comes_last_everywhere() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut subscribers = nodes.each_ref().map(|node| node.subscriber("", "t/+", 1));
    let [mut first, mut second] = [nodes[0].client("first"), nodes[1].client("second")];
    for topic in 0..100 {
        first.retain(&format!("t/{topic}"), "old");
        second.retain(&format!("t/{topic}"), "new");
    }
    for subscriber in &mut subscribers {
        wait_until_all_are(subscriber, "new", 100);
    }
}

/// Reads until the last message of `count` topics is `text`, and checks that no other follows.
#[track_caller]
fn wait_until_all_are(subscriber: &mut Client, text: &str, count: usize) {
    let mut last = std::collections::HashMap::new();
    while last.values().filter(|value| *value == text).count() < count {
        let message = subscriber.receive();
        last.insert(message.topic.clone(), message.text().to_owned());
    }
    assert!(receive_backlog_texts(subscriber).iter().all(|later| later == text));
}

#[test]
fn a_subscriber_ends_on_the_later_write_although_the_earlier_one_comes_last() {
    let cluster = Cluster::on_one_server();
    let (a, link) = cluster.node_behind_relay("a");
    let b = cluster.node("b");
    let mut subscriber = b.subscriber("subscriber", "t", 1);
    let [mut first, mut second] = [a.client("first"), b.client("second")];
    link.blackhole();
    first.publish(Publish::new("t", "old", 0).retained());
    first.ping();
    second.retain("t", "new");
    link.cut();
    link.restore(cluster.nats.address(0));

    assert_eq!(subscriber.texts(3), ["new", "old", "new"]);
}
