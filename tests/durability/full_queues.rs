//! What has been acknowledged is delivered. What cannot be kept is refused.

use super::common::*;
use crate::support::wire::{self, PUBACK, PUBREC};
use crate::support::{Client, Connect, Daemon, Packet, Publish, wait_for};

const TEN: &str = "queue.messages = 10\n";

/// Publishes numbered messages until one is refused, and returns how many were not.
#[track_caller]
fn fill(client: &mut Client, topic: &str, bytes: usize, qos: u8) -> usize {
    let mut publish = |number| client.publish(Publish::new(topic, numbered(number, bytes), qos));
    let refused = (0..100_000).map(|number| (number, publish(number))).find(|it| it.1 >= 0x80);
    let (count, code) = refused.expect("no message was refused");
    assert_eq!(code, QUOTA_EXCEEDED);
    count
}

fn is_taken(client: &mut Client, topic: &str) -> bool {
    client.publish(Publish::new(topic, "later", 1)) < 0x80
}

#[track_caller]
fn await_room(client: &mut Client, topic: &str) {
    wait_for("room in the queue", || is_taken(client, topic).then_some(()));
}

#[test]
fn by_default_no_count_limits_a_persistent_queue_or_a_groups() {
    let mut broker = Daemon::start("sync = '100ms'");
    subscribe_and_leave(broker.address(), "absent", "t", 1);
    subscribe_and_leave(broker.address(), "worker", "$share/g/t", 1);
    let mut slow = broker.connect(&persistent("slow").with(RECEIVE_MAXIMUM, 1));
    slow.subscribe("t", 1);
    publish_numbers(&mut broker.client("shop"), "t", 0..110_000, 8);
    broker.stop();
    assert_eq!(super::files::store(&broker, &["check"]).count("waiting messages"), 330_000);
    broker.launch("");
    expect_numbers(&mut resume(broker.address(), "absent"), 0..110_000);
}

#[test]
fn by_default_a_persistent_queue_holds_more_than_memory_would() {
    let broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "absent", "t", 2);
    let mut shop = broker.client("shop");
    for number in 0..70 {
        assert_eq!(shop.publish(Publish::new("t", numbered(number, 1000).repeat(1050), 2)), 0);
    }
    let mut reader = resume(broker.address(), "absent");
    for number in 0..70 {
        assert!(reader.receive().text().starts_with(&numbered(number, 1000)));
    }
}

#[test]
fn full_queue_has_its_topics_refused_and_no_others_until_it_is_read() {
    for (filter, qos, storage) in
        [("a/#", 1, "disk"), ("a/#", 2, "disk"), ("$share/g/a/#", 1, "disk"), ("a/#", 1, "memory")]
    {
        let broker = Daemon::start(&format!("threads = 1\nstorage = '{storage}'\n{TEN}"));
        subscribe_and_leave(broker.address(), "forgotten", filter, qos);
        subscribe_and_leave(broker.address(), "other", "b", 1);
        let mut shop = broker.client("shop");
        assert_eq!(fill(&mut shop, "a/1", 8, qos), 10);
        assert!(!is_taken(&mut shop, "a/2"));
        assert!(is_taken(&mut shop, "b"));

        let mut reader = resume(broker.address(), "forgotten");
        expect_numbers(&mut reader, 0..10);
        await_room(&mut shop, "a/1");
        assert_eq!(reader.receive().text(), "later");
    }
}

#[test]
fn refused_message_reaches_nobody_and_is_not_retained() {
    let broker = Daemon::start(TEN);
    subscribe_and_leave(broker.address(), "forgotten", "t", 1);
    let mut shop = broker.client("shop");
    fill(&mut shop, "t", 8, 1);
    let mut live = broker.client("live");
    live.subscribe("t", 1);
    assert_eq!(shop.publish(Publish::new("t", "refused", 1).retained()), QUOTA_EXCEEDED);
    shop.publish(Publish::new("t", "unpromised", 0));
    assert_eq!(live.receive().text(), "unpromised");
    assert_eq!(retained_under(broker.address(), "t"), []);
}

#[test]
fn one_session_takes_only_a_share_of_the_disk_and_is_named_long_before() {
    let config = "store.disk_bytes = '16MiB'";
    let mut broker = Daemon::start(config);
    subscribe_and_leave(broker.address(), "forgotten", "a", 1);
    subscribe_and_leave(broker.address(), "other", "b", 1);
    let count = fill(&mut broker.client("shop"), "a", 20_000, 1);
    broker.await_log("is full");
    let log = broker.log();
    let place = |text| log.find(text).unwrap_or_else(|| panic!("no {text:?}"));
    assert!(place("client \"forgotten\" is large") < place("client \"forgotten\" is full"));

    StopMode::Kill.restart_with(&mut broker, config);
    let mut shop = broker.client("shop");
    assert!(!is_taken(&mut shop, "a"));
    publish_numbers(&mut shop, "b", 0..count / 2, 20_000);
    expect_numbers(&mut resume(broker.address(), "forgotten"), 0..count);
    await_room(&mut shop, "a");
}

#[test]
fn many_sessions_together_are_held_to_the_disk_budget_or_to_memory() {
    for config in ["store.disk_bytes = '8MiB'", "storage = 'memory'\nqueue.total_bytes = '2MiB'"] {
        let broker = Daemon::start(config);
        let ids: Vec<_> = (0..12).map(|number| format!("device-{number}")).collect();
        for id in ids.iter() {
            subscribe_and_leave(broker.address(), id, id, 1);
        }
        let mut shop = broker.client("shop");
        let counts: Vec<_> = ids.iter().map(|id| fill(&mut shop, id, 20_000, 1)).collect();
        assert!(counts[0] > 0 && counts[11] == 0, "{counts:?}");
        assert!(is_taken(&mut shop, "nobody/keeps/this"));
        for (id, count) in ids.iter().zip(counts) {
            expect_numbers(&mut resume(broker.address(), id), 0..count);
        }
        await_room(&mut shop, &ids[11]);
    }
}

#[test]
fn full_queue_stops_blocking_when_its_subscription_or_session_ends() {
    let broker = Daemon::start(TEN);
    let mut stuck = broker.connect(&persistent("stuck").with(RECEIVE_MAXIMUM, 1));
    stuck.subscribe("a", 1);
    stuck.subscribe("b", 1);
    stuck.subscribe("unpromised", 0);
    let mut shop = broker.client("shop");
    fill(&mut shop, "a", 8, 1);
    assert!(is_taken(&mut shop, "unpromised"));
    stuck.unsubscribe(&["a"]);
    stuck.subscribe("c", 1);
    assert_eq!(["a", "b", "c"].map(|topic| is_taken(&mut shop, topic)), [true, false, false]);
    broker.client("stuck").disconnect();
    assert!(is_taken(&mut shop, "b"));
}

#[test]
fn mqtt_3_publisher_waits_for_room_and_keeps_its_order() {
    for (qos, answer) in [(1, PUBACK), (2, PUBREC)] {
        let broker = Daemon::start(&format!("{TEN}queue.wait = '1h'"));
        subscribe_and_leave(broker.address(), "absent", "t", 2);
        let count = fill(&mut broker.client("shop"), "t", 8, 1);
        let mut old = broker.connect(&Connect::new(4, "old"));
        for id in 1..=30 {
            let number = count + usize::from(id) - 1;
            old.send(Publish { id, ..Publish::new("t", numbered(number, 8), qos) }.encode(4));
        }
        assert!(old.ping().is_empty(), "a message was acknowledged without room for it");
        expect_numbers(&mut resume(broker.address(), "absent"), 0..count + 30);
        for wanted in 1..=30 {
            let packet = old.next();
            assert!(
                matches!(packet, Packet::Ack { kind, id, .. } if (kind, id) == (answer, wanted))
            );
        }
    }
}

#[test]
fn mqtt_3_publisher_is_disconnected_without_an_acknowledgement_if_no_room_comes() {
    let broker = Daemon::start(&format!("{TEN}queue.wait = '100ms'"));
    subscribe_and_leave(broker.address(), "absent", "t", 1);
    let count = fill(&mut broker.client("shop"), "t", 8, 1);
    let mut old = broker.connect(&Connect::new(4, "old"));
    old.send(Publish::new("t", "one more", 1).encode(4));
    assert_eq!(old.try_next(), None);
    broker.await_log("the queue of a subscriber to this topic is full");
    assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "absent")).len(), count);
}

#[test]
fn qos_0_waits_behind_an_mqtt_3_publishers_other_messages_and_goes_out_if_it_leaves() {
    for leaves in [false, true] {
        let broker = Daemon::start(&format!("{TEN}queue.wait = '1h'"));
        subscribe_and_leave(broker.address(), "absent", "t", 1);
        fill(&mut broker.client("shop"), "t", 8, 1);
        let mut live = broker.client("live");
        live.subscribe("t", 1);
        let mut old = broker.connect(&Connect::new(4, "old"));
        old.send(Publish::new("t", "first", 1).encode(4));
        old.send(Publish::new("t", "second", 0).encode(4));
        assert!(old.ping().is_empty());
        if leaves {
            old.disconnect();
        } else {
            receive_backlog_texts(&mut resume(broker.address(), "absent"));
            while live.receive().text() != "first" {}
        }
        assert_eq!(live.receive().text(), "second");
    }
}

#[test]
fn mqtt_3_client_that_waits_can_still_empty_its_own_queue() {
    let broker = Daemon::start(&format!("{TEN}queue.wait = '1h'\nmqtt.inflight = 1"));
    let mut old = broker.connect(&Connect::new(4, "old").persistent());
    old.subscribe("t", 1);
    let count = fill(&mut broker.client("shop"), "t", 8, 1);
    old.send(Publish { id: 7, ..Publish::new("t", numbered(count, 8), 1) }.encode(4));
    expect_numbers(&mut old, 0..count + 1);
    old.await_ack(PUBACK, 7);
}

#[test]
fn wills_and_presence_events_pass_a_full_queue() {
    let broker = Daemon::start(TEN);
    subscribe_and_leave(broker.address(), "monitor", "status", 1);
    subscribe_and_leave(broker.address(), "monitor", "$SYS/brokers/+/clients/device/+", 1);
    let count = fill(&mut broker.client("shop"), "status", 8, 1);
    let mut live = broker.client("live");
    live.subscribe("$SYS/brokers/+/clients/device/disconnected", 1);
    drop(broker.connect(&Connect::new(5, "device").will(Publish::new("status", "gone", 1))));
    live.receive();

    let mut monitor = resume(broker.address(), "monitor");
    expect_numbers(&mut monitor, 0..count);
    assert!(monitor.receive().topic.ends_with("/connected"));
    assert_eq!(monitor.receive().text(), "gone");
    assert!(monitor.receive().topic.ends_with("/disconnected"));
}

#[test]
fn wills_for_a_forgotten_session_end_by_refusing_their_clients_and_nobody_else() {
    for config in ["store.disk_bytes = '8MiB'", "storage = 'memory'\nqueue.total_bytes = '4MiB'"] {
        let broker = Daemon::start(config);
        subscribe_and_leave(broker.address(), "forgotten", "status", 1);
        subscribe_and_leave(broker.address(), "other", "orders", 1);
        let device = Connect::new(5, "device").will(Publish::new("status", [0; 50_000], 1));
        let refusal = (0..1000).find_map(|_| Client::try_connect(broker.address(), &device).err());
        assert_eq!(refusal, Some(QUOTA_EXCEEDED), "{config}");
        broker.await_log("a subscriber to its will");
        let mut shop = broker.connect(&persistent("shop").will(Publish::new("orders", "", 1)));
        assert!(is_taken(&mut shop, "orders"), "{config}");
    }
}

#[test]
fn qos_2_message_that_is_sent_again_while_it_waits_is_delivered_once() {
    let broker = Daemon::start(&format!("{TEN}queue.wait = '1h'"));
    subscribe_and_leave(broker.address(), "absent", "t", 2);
    let count = fill(&mut broker.client("shop"), "t", 8, 1);
    let mut old = broker.connect(&Connect::new(4, "old"));
    let message =
        |id: u16| Publish { id, ..Publish::new("t", numbered(count + usize::from(id) - 1, 8), 2) };
    for id in 1..=20 {
        old.send(message(id).encode(4));
    }
    old.send(Publish { dup: true, ..message(1) }.encode(4));
    old.send(message(21).encode(4));
    assert!(old.ping().is_empty());

    let mut reader = resume(broker.address(), "absent");
    expect_numbers(&mut reader, 0..count);
    old.await_ack(PUBREC, 1);
    old.send(wire::ack(wire::PUBREL, 1));
    expect_numbers(&mut reader, count..count + 21);
}

#[test]
fn mqtt_3_publisher_gets_its_turn_beside_one_that_takes_all_room() {
    let broker = Daemon::start(&format!("{TEN}threads = 1\nqueue.wait = '1h'"));
    let mut reader = broker.connect(&persistent("reader").with(RECEIVE_MAXIMUM, 1));
    reader.subscribe("t", 1);
    let [mut flood, mut sensor] =
        ["flood", "sensor"].map(|id| broker.connect(&Connect::new(4, id)));
    for id in 1..=1000 {
        flood.send(Publish { id, ..Publish::new("t", "flood", 1) }.encode(4));
    }
    flood.ping();
    sensor.send(Publish::new("t", "sensor", 1).encode(4));
    assert!(sensor.ping().is_empty());
    assert!((0..500).any(|_| reader.receive().text() == "sensor"));
}

#[test]
fn stalled_member_of_a_clean_group_is_disconnected_and_blocks_nobody() {
    let broker = Daemon::start(&format!("{TEN}threads = 1"));
    let [mut stalled, mut leaver] = ["stalled", "leaver"].map(|id| {
        let mut member = broker.connect(&Connect::new(5, id).with(RECEIVE_MAXIMUM, 1));
        member.subscribe("$share/g/t", 1);
        member
    });
    let mut shop = broker.client("shop");
    for _ in 0..4 {
        assert!(is_taken(&mut shop, "t"));
    }
    leaver.next_publish();
    leaver.disconnect();
    for _ in 0..30 {
        assert!(is_taken(&mut shop, "t"));
    }
    stalled.next_publish();
    assert_eq!(stalled.await_close(), Some(QUOTA_EXCEEDED));
}

#[test]
fn absent_group_that_subscribed_at_qos_0_blocks_nobody() {
    let broker = Daemon::start(TEN);
    subscribe_and_leave(broker.address(), "worker", "$share/g/t", 0);
    let mut shop = broker.client("shop");
    for _ in 0..100 {
        assert!(is_taken(&mut shop, "t"));
    }
}

#[test]
fn clean_session_past_its_limit_is_disconnected_and_sees_no_gap() {
    let limits =
        [(TEN, 8), ("queue.bytes = 50000", 10_000), ("queue.total_bytes = 100000", 10_000)];
    for ((config, bytes), filter) in limits.into_iter().zip(["t", "$share/g/t", "t"]) {
        let broker = Daemon::start(config);
        let mut slow = broker.connect(&Connect::new(5, "slow").with(RECEIVE_MAXIMUM, 3));
        slow.subscribe(filter, 1);
        publish_numbers(&mut broker.client("shop"), "t", 0..40, bytes);
        for number in 0..3 {
            assert_eq!(number_of(&slow.next_publish()), number);
        }
        assert_eq!(slow.await_close(), Some(QUOTA_EXCEEDED), "{config}");
    }
}

#[test]
fn expired_messages_make_room_wherever_they_are_in_a_queue() {
    for overflow in ["reject", "drop_oldest", "drop_newest"] {
        let config = format!("threads = 1\n{TEN}queue.overflow = '{overflow}'");
        let mut broker = Daemon::start(&config);
        subscribe_and_leave(broker.address(), "absent", "t", 1);
        subscribe_and_leave(broker.address(), "worker", "$share/g/t", 1);
        let mut shop = broker.client("shop");
        for number in 0..5 {
            publish_numbers(&mut shop, "t", number..number + 1, 8);
            assert_eq!(shop.publish(Publish::new("t", "brief", 1).with(MESSAGE_EXPIRY, 1)), 0);
        }
        if overflow == "reject" {
            StopMode::Kill.restart_with(&mut broker, &config);
            shop = broker.client("shop");
        }
        // Twice the lifetime, since a queue is searched only ten times a second.
        await_deadline(2);
        shop.ping();
        publish_numbers(&mut shop, "t", 5..10, 8);
        broker.kill();
        assert_eq!(super::files::store(&broker, &["check"]).count("waiting messages"), 20);
        broker.launch(&config);
        expect_numbers(&mut resume(broker.address(), "absent"), 0..10);
        expect_numbers(&mut resume(broker.address(), "worker"), 0..10);
    }
}

#[test]
fn group_whose_member_is_stuck_has_publishers_refused_and_loses_nothing() {
    let broker = Daemon::start(TEN);
    let mut stuck = broker.connect(&persistent("stuck").with(RECEIVE_MAXIMUM, 1));
    stuck.subscribe("$share/g/t", 1);
    let count = fill(&mut broker.client("shop"), "t", 8, 1);
    let first = stuck.next_publish();
    stuck.send(wire::ack(PUBACK, first.id));
    expect_numbers(&mut stuck, 1..count);
}
