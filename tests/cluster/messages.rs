//! What is published on one node, as subscribers on the others get it.

use super::common::*;

#[test]
fn each_qos_reaches_every_node_in_order() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut subscribers = [0, 1, 2]
        .map(|at| nodes[at].connect(&Connect::new(VERSIONS[at], &format!("subscriber-{at}"))));
    for subscriber in subscribers.iter_mut() {
        assert_eq!(subscriber.subscribe("t/+", 2), 2);
    }
    for (node, qos) in nodes.iter().flat_map(|node| [0, 1, 2].map(|qos| (node, qos))) {
        let mut publisher = node.client("");
        publisher.publish_range("t/x", 0..20, qos);
        for subscriber in &mut subscribers {
            for number in 0..20 {
                let message = subscriber.receive();
                assert_eq!((number_of(&message), message.qos), (number, qos));
            }
        }
    }
}

#[test]
fn qos_0_does_not_overtake_what_waits_for_the_log() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut subscribers = nodes.each_ref().map(|node| node.subscriber("", "t/+", 1));
    let mut publisher = nodes[1].client("publisher");
    let mut rng = fastrand::Rng::with_seed(1);
    let packet = |number: u16| {
        let topic = format!("t/{}", rng.u8(..4));
        let publish = Publish::new(&topic, number.to_string(), rng.u8(..3));
        Publish { id: number + 1, retain: rng.u8(..8) == 0, ..publish }.encode(5)
    };
    publisher.send((0..600).flat_map(packet).collect::<Vec<_>>());
    for subscriber in subscribers.iter_mut() {
        expect_numbers(subscriber, 0..600);
    }
}

#[test]
fn publishers_on_all_nodes_at_once_each_keep_their_order() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let subscribers = nodes.each_ref().map(|node| node.subscriber("", "from/+", 1));
    std::thread::scope(|scope| {
        for (at, node) in nodes.iter().enumerate() {
            let topic = format!("from/{at}");
            scope.spawn(move || publish_numbers(&mut node.client(""), &topic, 0..2000, 50));
        }
        for mut subscriber in subscribers {
            let mut next = [0; 3];
            while next != [2000; 3] {
                let message = subscriber.receive();
                let from: usize = message.topic["from/".len()..].parse().unwrap();
                assert_eq!(number_of(&message), next[from]);
                next[from] += 1;
            }
        }
    });
}

#[test]
fn properties_and_subscription_options_hold_across_nodes() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let id = |number| Properties::default().with_number(SUBSCRIPTION_ID, number);
    let mut far = b.client("far");
    far.subscribe_all(&[("t/+", 1 | NO_LOCAL | RETAIN_AS_PUBLISHED)], &id(7));
    far.subscribe_all(&[("t/#", NO_LOCAL)], &id(8));
    let mut near = a.subscriber("near", "t/+", 1 | NO_LOCAL);

    let properties = Properties::default()
        .with_number(PAYLOAD_FORMAT, 1)
        .with_bytes(CONTENT_TYPE, "text/plain")
        .with_bytes(RESPONSE_TOPIC, "answers/near")
        .with_bytes(CORRELATION_DATA, [0, 255, 13, 10])
        .with_user("twice", "1")
        .with_user("twice", "2");
    let question = Publish { properties: properties.clone(), ..Publish::new("t/x", "why", 1) };
    near.publish(question.retained().with(MESSAGE_EXPIRY, AN_HOUR));

    let mut got = far.receive();
    assert_eq!((got.text(), got.qos, got.retain), ("why", 1, true));
    let mut ids = got.properties.numbers(SUBSCRIPTION_ID);
    ids.sort();
    assert_eq!(ids, [7, 8]);
    assert!((3000..=AN_HOUR).contains(&got.properties.number(MESSAGE_EXPIRY).unwrap()));
    got.properties.0.retain(|(id, _)| ![SUBSCRIPTION_ID, MESSAGE_EXPIRY].contains(id));
    assert_eq!(got.properties, properties);

    far.publish_to("t/x", "because", 1);
    assert_eq!(near.texts(1), ["because"]);
    near.publish_to("t/x", "thanks", 0);
    assert_eq!(far.texts(1), ["thanks"]);
}

#[test]
fn no_local_holds_on_every_shard() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut other = a.client("other");
    for number in 0..12 {
        let topic = format!("t/{number}");
        let mut client = b.connect(&persistent(&topic));
        client.subscribe(&topic, 2 | NO_LOCAL);
        for qos in 0..3 {
            client.publish_to(&topic, "its own", qos);
        }
        client.retain(&topic, "its own");
        other.publish_to(&topic, "another's", 1);
        assert_eq!(client.texts(1), ["another's"]);
        client.assert_served();
    }
}

/// Names that mean something in a NATS subject or key, or do not fit in one.
fn awkward_names(bytes_max: usize) -> Vec<String> {
    let short = [".", "a.b", "a..b", "*", "a.*", ">", "a.>", " ", "a b", "/", "a//b", "a/b", "%2E"];
    let more = ["_INBOX.x", "a\tb\r\nPUB c 0", "größe/温度/🌡", "A.B"];
    let long = ["x", "y"].map(|end| "x".repeat(bytes_max - 1) + end);
    short.into_iter().chain(more).map(String::from).chain(long).collect()
}

#[test]
fn any_topic_crosses_and_matches_only_itself() {
    let cluster = Cluster::on_one_server().with("mqtt.allow_control_characters = true");
    let [a, b] = cluster.nodes(["a", "b"]);
    let topics = awkward_names(65_535);
    let mut subscribers: Vec<_> = topics.iter().map(|topic| b.subscriber("", topic, 1)).collect();
    let mut publisher = a.client("publisher");
    for (number, topic) in topics.iter().enumerate() {
        publisher.retain(topic, number.to_string());
    }
    for (number, (topic, subscriber)) in topics.iter().zip(&mut subscribers).enumerate() {
        publisher.publish_to(topic, "last", 0);
        let message = subscriber.receive();
        assert_eq!((&message.topic, number_of(&message)), (topic, number));
        assert_eq!(subscriber.texts(1), ["last"]);
        assert_eq!(retained_texts(b.address(), topic), [number.to_string()]);
    }
}

#[test]
fn any_client_id_has_a_session_of_its_own_on_every_node() {
    let cluster = Cluster::on_one_server()
        .with("limits.client_id_bytes = 16384\nmqtt.allow_control_characters = true");
    let [a, b] = cluster.nodes(["a", "b"]);
    let ids = awkward_names(16_384);
    let mut olds: Vec<_> = ids.iter().map(|id| a.connect(&persistent(id))).collect();
    for (number, old) in olds.iter_mut().enumerate() {
        assert!(!old.session_present);
        old.subscribe(&format!("to/{number}"), 1);
    }
    let mut publisher = a.client("publisher");
    for (number, (id, old)) in ids.iter().zip(&mut olds).enumerate() {
        let mut new = resume(b.address(), id);
        assert_eq!(old.await_close(), Some(TAKEN_OVER));
        publisher.publish_to(&format!("to/{number}"), id, 1);
        assert_eq!(new.receive().text(), id);
    }
}

#[test]
fn payloads_above_the_limit_of_nats_are_delivered_queued_and_retained() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut rng = fastrand::Rng::with_seed(2);
    // NATS takes 1 MiB.
    let payloads = [(1 << 20) - 20, 1 << 20, 1, 5 << 20].map(|bytes| {
        let mut payload = vec![0; bytes];
        rng.fill(&mut payload);
        payload
    });
    b.create_offline_session(&persistent("away"), "big", 1);
    let mut subscriber = b.subscriber("subscriber", "big", 2);
    let mut publisher = a.client("publisher");
    for (payload, qos) in payloads.iter().zip([1, 2, 1, 2]) {
        publisher.publish(Publish::new("big", payload, qos).retained());
        assert!(subscriber.receive().payload == *payload);
    }

    let mut away = resume(a.address(), "away");
    for payload in payloads.iter() {
        assert!(away.receive().payload == *payload);
    }
    publisher.publish_to("big", &payloads[3], 0);
    assert!(subscriber.receive().payload == payloads[3]);
    let late = cluster.node("c");
    assert!(late.subscriber("late", "big", 1).receive().payload == payloads[3]);
}
