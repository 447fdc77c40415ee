//! Each retained message is held by one node, and read through any.

use super::common::*;

#[track_caller]
fn expect_held<const N: usize>(nodes: [&Node; N], counts: [u64; N]) {
    for (node, count) in nodes.iter().zip(counts) {
        node.api().await_metric("retained_messages", count);
    }
    for (node, _) in nodes.iter().zip(counts).filter(|&(_, count)| count == 0) {
        node.api().await_metric("memory_used_bytes{use=\"retained\"}", 0);
    }
}

/// Retains the numbers in turn on each node, under topics that sort as they do.
fn retain_in_turn(nodes: &[Node], count: usize, bytes: usize) {
    for (at, node) in nodes.iter().enumerate() {
        let mut writer = node.client("");
        for number in (at..count).step_by(nodes.len()) {
            let text = number.to_string() + &" ".repeat(bytes);
            writer.publish(Publish::new(&format!("t/{number:05}"), text, 0).retained());
        }
        writer.retain("done", "");
    }
}

#[test]
fn only_the_node_of_the_last_write_holds_a_message() {
    let cluster = Cluster::on_one_server();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]);
    a.client("").retain("t/stays", "a");
    a.client("").retain("t/moves", "a");
    expect_held([&a, &b, &c], [2, 0, 0]);
    b.client("").retain("t/moves", "b");
    expect_held([&a, &b, &c], [1, 1, 0]);
    assert_eq!(retained_texts(c.address(), "t/+"), ["b", "a"]);
    assert_eq!(c.api().get("/status")["retained"], 2);

    c.api().expect(204, "DELETE /retained/message?topic=t/stays", "");
    expect_held([&a, &b, &c], [0, 1, 0]);
    assert_eq!(retained_texts(a.address(), "t/+"), ["b"]);
}

#[test]
fn a_value_that_is_overwritten_right_after_the_suback_is_sent_first() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut writers = [a.client(""), b.client("")];
    for round in 0..30 {
        let topic = format!("t/{round}");
        writers[round % 2].retain(&topic, "old");
        let mut subscriber = a.subscriber("", &topic, 0);
        writers[round / 2 % 2].publish(Publish::new(&topic, "new", 0).retained());
        assert_eq!(subscriber.receive().text(), "old");
        assert_eq!(subscriber.receive().text(), "new");
    }
}

#[test]
fn the_limit_counts_only_what_a_node_holds() {
    let cluster = Cluster::on_one_server().with("limits.retained_bytes = 15000");
    let nodes = cluster.nodes(["a", "b", "c"]);
    for (at, node) in nodes.iter().enumerate() {
        node.client("").retain(&format!("t/{at}"), [b'x'; 10_000]);
    }
    let more = Publish::new("t/more", [b'x'; 10_000], 1).retained();
    assert_eq!(nodes[0].client("").publish(more), 0x97);
    assert_eq!(retained_under(nodes[1].address(), "t/+").len(), 3);
}

#[test]
fn messages_of_all_nodes_come_once_and_in_order() {
    for (count, bytes) in [(6000, 1), (30, 300_000)] {
        let cluster = Cluster::on_one_server();
        // Of two nodes, neither can count as absent on a busy machine, and be left for a second pass.
        let nodes = cluster.nodes(["a", "b"]);
        retain_in_turn(&nodes, count, bytes);
        let reader = &nodes[0];
        let mut clean = reader.subscriber("", "t/+", 0);
        let mut kept = nodes[1].connect(&persistent("kept").with(RECEIVE_MAXIMUM, 3));
        kept.subscribe("t/#", 1);
        for subscriber in [&mut clean, &mut kept] {
            expect_numbers(subscriber, 0..count);
            assert_eq!(subscriber.all_from(&mut reader.client("")), []);
        }
        let listed = reader.api().list("/retained?filter=t/%2B");
        let topics = listed.iter().map(|it| it["topic"].as_str().unwrap());
        assert!(topics.eq((0..count).map(|number| format!("t/{number:05}"))));
    }
}

#[test]
fn persistent_readers_of_one_large_message_are_sent_it_again_after_a_crash() {
    let cluster = Cluster::on_one_server();
    let [a, mut b] = cluster.nodes(["a", "b"]);
    let firmware = "x".repeat(200_000);
    a.client("").retain("firmware", &firmware);
    expect_held([&a, &b], [1, 0]);
    let names = numbers(0..20);
    let mut readers: Vec<_> = names.iter().map(|name| b.connect(&persistent(name))).collect();
    for reader in &mut readers {
        reader.send(wire::subscribe(5, 1, &[("firmware", 1)], &Properties::default()));
    }
    for (at, reader) in readers.iter_mut().enumerate() {
        // The others share the body that was logged for the first.
        let first = if at == 0 { reader.receive() } else { reader.next_publish() };
        assert!(first.text() == firmware);
    }
    a.client("").retain("firmware", "");

    b.kill();
    b.start();
    for name in &names[1..] {
        assert!(resume(b.address(), name).receive().text() == firmware);
    }
}

#[test]
fn a_slow_reader_gets_later_writes_in_order_although_their_node_has_restarted() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let mut writer = a.client("");
    for topic in ["t/1", "t/2", "t/3"] {
        writer.retain(topic, topic);
    }
    let mut reader = b.connect(&persistent("reader").with(RECEIVE_MAXIMUM, 1));
    reader.subscribe("t/+", 1);
    assert_eq!(reader.next_publish().text(), "t/1");
    reader.disconnect();
    writer.retain("t/3", "second");
    writer.retain("t/3", "third");
    expect_held([&a, &b], [3, 0]);
    a.stop();
    a.start();

    let texts = resume(b.address(), "reader").texts_from(&mut a.client(""));
    assert_eq!(texts, ["t/1", "t/2", "second", "third"]);
}

#[test]
fn a_subscription_from_before_a_failover_gets_the_dead_nodes_messages_once() {
    let cluster = Cluster::on_one_server();
    let [mut a, b, c] = cluster.nodes(["a", "b", "c"]);
    a.client("").retain("t/a", "of the dead");
    c.client("").retain("t/c", "of the living");
    expect_held([&a, &b, &c], [1, 0, 1]);
    let mut reader = b.client("reader");
    let mut publisher = c.client("publisher");

    a.kill();
    reader.subscribe("t/+", 1);
    publisher.publish_to("t/live", "live", 0);
    // On a machine that is slow enough, the failover comes before the subscription.
    let mut texts = reader.texts(3);
    texts.sort();
    assert_eq!(texts, ["live", "of the dead", "of the living"]);
    assert_eq!(reader.all_from(&mut publisher), []);
}

#[test]
fn a_removed_node_hands_over_its_messages() {
    let cluster = Cluster::on_one_server();
    let mut nodes = cluster.nodes(["a", "b"]);
    retain_in_turn(&nodes, 9000, 0);
    let will = Publish::new("will", "gone", 1).retained();
    let _device = nodes[0].connect(&Connect::new(5, "device").will(will));
    nodes[0].stop();
    let b = &mut nodes[1];
    wait_for("the removal", || (b.api().call("DELETE /nodes/a", "").0 == 200).then_some(()));

    b.kill();
    b.start();
    expect_held([b], [9001]);
    assert_eq!(retained_texts(b.address(), "t/+"), numbers(0..9000));
    assert_eq!(retained_texts(b.address(), "will"), ["gone"]);
}

#[test]
fn writers_of_one_topic_on_many_shards_leave_all_subscribers_on_its_value() {
    let cluster = Cluster::on_one_server();
    let nodes = [cluster.node("a"), cluster.node("b"), cluster.node("c")];
    let mut subscribers: Vec<_> = (0..8).map(|_| nodes[1].subscriber("", "t/+", 0)).collect();
    let mut writers: Vec<_> = nodes.iter().cycle().take(9).map(|node| node.client("")).collect();
    for topic in 0..200 {
        for (at, writer) in writers.iter_mut().enumerate() {
            writer.publish(Publish::new(&format!("t/{topic:03}"), at.to_string(), 0).retained());
        }
    }
    for writer in &mut writers {
        writer.retain("done", "");
    }

    let held = retained_texts(nodes[1].address(), "t/+");
    for subscriber in &mut subscribers {
        let all = subscriber.all_from(&mut writers[1]);
        let last: std::collections::BTreeMap<_, _> =
            all.iter().map(|it| (&it.topic, it.text())).collect();
        assert!(last.into_values().eq(&held));
    }
}
