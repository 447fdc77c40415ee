use super::common::*;
use std::collections::BTreeMap;

#[test]
fn new_subscriber_gets_the_last_retained_value_behind_its_suback() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    publisher.retain("t", "old");
    publisher.retain("t", "new");
    publisher.publish_to("t", "passing", 1);
    for version in VERSIONS {
        let mut client = daemon.connect(&Connect::new(version, "c"));
        client.send(wire::subscribe(version, 1, &[("t", 0)], &Properties::default()));
        assert!(matches!(client.next(), Packet::SubAck { .. }));
        assert_eq!(client.backlog(), [Publish::new("t", "new", 0).retained()]);
    }
}

#[test]
fn empty_payload_is_delivered_and_clears_the_topic() {
    let daemon = Daemon::start("");
    let mut client = daemon.subscriber("c", "t", 0);
    client.retain("t", "x");
    client.retain("t", "");
    assert_eq!(client.backlog_texts(), ["x", ""]);
    daemon.subscriber("late", "t", 0).assert_served();
}

#[test]
fn live_message_keeps_its_retain_flag_only_on_request() {
    let daemon = Daemon::start("");
    let mut plain = daemon.subscriber("plain", "t", 0);
    let mut bridge = daemon.subscriber("bridge", "t", RETAIN_AS_PUBLISHED);
    daemon.client("publisher").retain("t", "x");
    assert_eq!((plain.receive().retain, bridge.receive().retain), (false, true));
}

#[test]
fn retain_handling_decides_on_the_first_and_the_second_subscribe() {
    let daemon = Daemon::start("");
    daemon.client("publisher").retain("t", "x");
    for (options, expected) in [(0, [1, 1]), (RETAINED_IF_NEW, [1, 0]), (NO_RETAINED, [0, 0])] {
        let mut client = daemon.client("c");
        let counts = [(); 2].map(|()| {
            client.subscribe("t", options);
            client.backlog().len()
        });
        assert_eq!(counts, expected);
    }
}

#[test]
fn replay_of_many_topics_passes_a_small_window_and_a_small_queue() {
    const TOPICS: usize = 3000;
    let daemon = Daemon::start("queue.messages = 10");
    let mut publisher = daemon.connect(&Connect::new(4, "publisher"));
    let publish =
        |n: usize| Publish::new(&format!("site/{}/{n}", n % 3), n.to_string(), 1).retained();
    publisher.send((0..TOPICS).flat_map(|n| publish(n).encode(4)).collect::<Vec<_>>());
    publisher.retain("$hidden/1/1", "hidden");
    publisher.ping();
    for (filter, step) in [("#", 1), ("+/0/+", 3)] {
        let mut client = daemon.connect(&Connect::new(5, "c").with(RECEIVE_MAXIMUM, 20));
        client.subscribe(filter, 1);
        let mut seen: Vec<usize> =
            client.backlog_texts().iter().map(|n| n.parse().unwrap()).collect();
        seen.sort();
        assert_eq!(seen, (0..TOPICS).step_by(step).collect::<Vec<_>>());
    }
}

#[test]
fn subscriber_that_races_retained_publishes_never_steps_back_and_ends_on_the_last() {
    const ROUNDS: usize = 12;
    const STEPS: usize = 10;
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    let mut subscribers: Vec<_> = (0..ROUNDS).map(|n| daemon.client(&format!("s{n}"))).collect();
    for (round, subscriber) in subscribers.iter_mut().enumerate() {
        let values = numbers(round * STEPS..(round + 1) * STEPS);
        let burst = values.iter().flat_map(|value| {
            (0..8).flat_map(move |n| Publish::new(&format!("t/{n}"), value, 0).retained().encode(5))
        });
        publisher.send(burst.collect::<Vec<_>>());
        subscriber.subscribe("t/+", 0);
        // A second, overlapping replay must not step back either.
        subscriber.subscribe("t/#", 0);
    }
    for subscriber in &mut subscribers {
        let mut latest = BTreeMap::new();
        for message in subscriber.all_from(&mut publisher) {
            let value: usize = message.text().parse().unwrap();
            assert!(latest.insert(message.topic, value) <= Some(value));
        }
        assert_eq!(latest.into_values().collect::<Vec<_>>(), [ROUNDS * STEPS - 1; 8]);
    }
}

#[test]
fn replay_goes_on_after_a_reconnect_and_stops_at_unsubscribe() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    for number in numbers(0..9).iter() {
        publisher.retain(&format!("t/{number}"), number);
    }
    let connect = Connect::new(5, "c").persistent().with(RECEIVE_MAXIMUM, 1);
    let mut old = daemon.connect(&connect);
    old.subscribe("t/+", 1);
    assert_eq!(old.next_publish().text(), "0");
    let mut new = daemon.connect(&connect);
    assert_eq!(new.texts(4), numbers(0..4));
    let in_flight = new.next_publish();
    new.unsubscribe(&["t/+"]);
    new.send(wire::ack(PUBACK, in_flight.id));
    new.assert_served();
}
