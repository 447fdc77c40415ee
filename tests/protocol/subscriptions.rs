use super::common::*;

#[test]
fn filters_match_as_the_standard_says() {
    let daemon = Daemon::start("");
    let topics = ["a", "a/", "a/b", "A/b", "a/b/c", "a//c", "/a", "$x/b", "é /☃"];
    let cases: [(&str, &[&str]); 11] = [
        ("#", &["a", "a/", "a/b", "A/b", "a/b/c", "a//c", "/a", "é /☃"]),
        ("+", &["a"]),
        ("a/#", &["a", "a/", "a/b", "a/b/c", "a//c"]),
        ("a/+", &["a/", "a/b"]),
        ("a/+/#", &["a/", "a/b", "a/b/c", "a//c"]),
        ("a/+/c", &["a/b/c", "a//c"]),
        ("+/b", &["a/b", "A/b"]),
        ("/+", &["/a"]),
        ("$x/#", &["$x/b"]),
        ("é /+", &["é /☃"]),
        ("b", &[]),
    ];
    let mut publisher = daemon.client("publisher");
    for (filter, expected) in cases {
        let mut subscriber = daemon.subscriber(filter, filter, 0);
        for topic in topics.iter() {
            publisher.publish_to(topic, topic, 0);
        }
        assert_eq!(subscriber.texts_from(&mut publisher), expected, "{filter}");
        subscriber.disconnect();
    }
}

#[test]
fn overlapping_filters_give_one_copy_at_the_highest_qos() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    for version in VERSIONS {
        let mut client = daemon.connect(&Connect::new(version, "c"));
        let filters = [("a/#", 0), ("a/+", 2), ("a/b", 1)];
        assert_eq!(client.subscribe_all(&filters, &Properties::default()), [0, 2, 1]);
        publisher.publish_to("a/b", "x", 2);
        assert_eq!(client.all_from(&mut publisher).iter().map(|m| m.qos).collect::<Vec<_>>(), [2]);
    }
}

#[test]
fn second_subscribe_replaces_the_first() {
    let daemon = Daemon::start("");
    let mut client = daemon.subscriber("c", "t", 2);
    client.subscribe("t", 0);
    client.publish_to("t", "x", 2);
    assert_eq!(client.backlog(), [Publish::new("t", "x", 0)]);
}

#[test]
fn unsubscribe_ends_only_the_filter_that_it_spells() {
    let daemon = Daemon::start("");
    let mut client = daemon.subscriber("c", "a/+", 0);
    client.subscribe("b", 0);
    assert_eq!(client.unsubscribe(&["a/1", "a/#", "b", "b"]), [0x11, 0x11, 0, 0x11]);
    client.publish_to("a/1", "kept", 0);
    client.publish_to("b", "ended", 0);
    assert_eq!(client.backlog_texts(), ["kept"]);
}

#[test]
fn publish_after_suback_arrives_from_any_shard() {
    let daemon = Daemon::start("");
    let mut publishers: Vec<_> = (0..8).map(|n| daemon.client(&format!("p{n}"))).collect();
    for (round, publisher) in (0..40).zip((0..8).cycle()) {
        let topic = format!("t/{round}");
        let publisher = &mut publishers[publisher];
        // The publisher's shard now remembers that nobody wants the topic.
        assert_eq!(publisher.publish_to(&topic, "unheard", 1), 0x10);
        let filter = if round % 2 == 0 { topic.clone() } else { format!("+/{round}") };
        let mut subscriber = daemon.subscriber(&format!("s{round}"), &filter, 0);
        publisher.publish_to(&topic, "heard", 0);
        assert_eq!(subscriber.texts(1), ["heard"]);
    }
}

#[test]
fn no_local_keeps_back_only_a_clients_own_messages() {
    let daemon = Daemon::start("");
    let mut client = daemon.subscriber("c", "t", NO_LOCAL | 1);
    let mut other = daemon.subscriber("other", "t", 1);
    client.publish_to("t", "own", 1);
    assert_eq!(other.texts(1), ["own"]);
    other.publish_to("t", "other's", 1);
    assert_eq!(client.texts(1), ["other's"]);
}

#[test]
fn message_carries_the_identifier_of_every_matching_subscription() {
    let daemon = Daemon::start("");
    let connect = Connect::new(5, "c").persistent();
    let mut client = daemon.connect(&connect);
    for (filter, id) in [("a/+", 5), ("a/+", 1), ("a/#", 268_435_455), ("b", 3)] {
        client
            .subscribe_all(&[(filter, 1)], &Properties::default().with_number(SUBSCRIPTION_ID, id));
    }
    client.subscribe("a/b", 1);
    let ids = |message: Publish| {
        let mut ids = message.properties.numbers(SUBSCRIPTION_ID);
        ids.sort();
        ids
    };
    client.publish_to("a/b", "live", 0);
    assert_eq!(ids(client.receive()), [1, 268_435_455]);
    client.disconnect();
    daemon.client("publisher").publish_to("a/b", "queued", 1);
    assert_eq!(ids(daemon.connect(&connect).receive()), [1, 268_435_455]);
}
