//! A persistent session that moves between running nodes.

use super::common::*;
use std::thread;

#[test]
fn session_resumes_elsewhere_with_subscriptions_queue_and_flights() {
    let cluster = Cluster::on_one_server();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]);

    let (session, mut old) = BusySession::build("taken", &a, &c);
    session.expect_on(&b, &[]);
    assert_eq!(old.await_close(), Some(TAKEN_OVER));

    let (session, old) = BusySession::build("left", &b, &a);
    old.disconnect();
    c.client("shop").publish_to("left/orders", "meanwhile", 1);
    session.expect_on(&a, &["meanwhile"]);

    let (session, _old) = BusySession::build("restless", &a, &a);
    for node in [&b, &c, &a, &c] {
        drop(node.connect(&persistent("restless").with(RECEIVE_MAXIMUM, 3)));
    }
    session.expect_on(&b, &[]);
}

/// A subscriber moves on after every few messages, and leaves its last ones unanswered.
fn roam_under_traffic(qos: u8) {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut roamer = nodes[0].connect(&persistent("roamer"));
    roamer.subscribe("orders", qos);
    let mut shop = nodes[2].client("shop");
    let (mut consumer, sent) = thread::scope(|scope| {
        let roaming = scope.spawn(|| {
            let mut consumer = Consumer::default();
            let mut rng = fastrand::Rng::with_seed(3);
            for _ in 0..30 {
                let count = consumer.next + rng.usize(..30);
                assert!(consumer.read(&mut roamer, count));
                if rng.bool() {
                    roamer.stream.shutdown(std::net::Shutdown::Both).unwrap();
                }
                roamer = resume(nodes[rng.usize(..3)].address(), "roamer");
            }
            consumer
        });
        let mut sent = 0;
        while !roaming.is_finished() {
            shop.publish_range("orders", sent..sent + 1, qos);
            sent += 1;
        }
        (roaming.join().unwrap(), sent)
    });
    shop.publish_range("orders", sent..sent + 1, qos);
    assert!(consumer.read(&mut roamer, sent + 1));
}

#[test]
fn roaming_subscriber_misses_nothing_at_qos_1() {
    roam_under_traffic(1);
}

#[test]
fn roaming_subscriber_gets_each_message_once_at_qos_2() {
    roam_under_traffic(2);
}

#[test]
fn roaming_publisher_repeats_qos_2_on_the_next_node_and_it_is_delivered_once() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut subscriber = nodes[1].subscriber("subscriber", "orders", 1);
    let mut shop = nodes[2].connect(&persistent("shop"));
    for (number, node) in nodes.iter().cycle().take(30).enumerate() {
        let order = Publish { id: 7, ..Publish::new("orders", number.to_string(), 2) };
        shop.send(order.encode(5));
        shop = resume(node.address(), "shop");
        shop.send(Publish { dup: true, ..order }.encode(5));
        assert_eq!(shop.await_ack(PUBREC, 7), 0);
        shop.send(wire::ack(PUBREL, 7));
        assert_eq!(shop.await_ack(PUBCOMP, 7), 0);
    }
    assert_eq!(subscriber.texts_from(&mut shop), numbers(0..30));
}

#[test]
fn clean_start_elsewhere_ends_the_session() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    a.create_offline_session(&persistent("device"), "orders", 1);
    let mut shop = a.client("shop");
    shop.publish_to("orders", "before", 1);

    let mut device = b.client("device");
    assert!(!device.session_present);
    shop.publish_to("orders", "after", 1);
    assert_eq!(device.all_from(&mut shop), []);
    device.disconnect();

    let mut device = a.connect(&persistent("device"));
    assert!(!device.session_present);
    assert_eq!(device.all_from(&mut shop), []);
}

#[test]
fn session_expires_by_the_interval_of_its_last_connection() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let brief = |id| Connect { clean: false, ..Connect::new(5, id) }.with(SESSION_EXPIRY, 1);
    a.create_offline_session(&persistent("shortened"), "orders", 1);
    b.connect(&brief("shortened")).disconnect();
    let mut old = a.connect(&brief("lengthened"));
    old.subscribe("orders", 1);
    resume(b.address(), "lengthened").disconnect();
    let mut shop = a.client("shop");
    shop.publish(Publish::new("orders", "brief", 1).with(MESSAGE_EXPIRY, 1));
    shop.publish_to("orders", "lasting", 1);

    await_broker_seconds(&b, 1);
    assert!(!a.connect(&persistent("shortened")).session_present);
    assert_eq!(resume(a.address(), "lengthened").texts(1), ["lasting"]);
}

#[test]
fn retained_messages_that_a_session_is_still_owed_come_on_its_next_node() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut writer = a.client("writer");
    for number in 0..100 {
        writer.retain(&format!("t/{number:02}"), number.to_string());
    }
    let mut consumer = Consumer::default();
    let mut slow = a.connect(&persistent("slow").with(RECEIVE_MAXIMUM, 1));
    slow.subscribe("t/+", 1);
    assert!(consumer.read(&mut slow, 10));
    assert!(consumer.read(&mut resume(b.address(), "slow"), 100));
}
