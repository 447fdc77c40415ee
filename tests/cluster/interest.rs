//! Which nodes a message travels to.

use super::common::*;
use crate::support::Relay;

#[test]
fn suback_is_a_promise_to_publishers_on_every_node() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut clients = nodes.each_ref().map(|node| node.client(""));
    for round in 0..90 {
        let subscriber = round % 3;
        let publisher = (round + 1 + round / 3 % 2) % 3;
        let topic = format!("t/{}/x", round % 7);
        let text = round.to_string();
        let filter = [topic.as_str(), "t/+/x", "t/#", "$share/g/t/#", "#"][round % 5];
        clients[subscriber].subscribe(filter, 0);
        clients[publisher].publish_to(&topic, &text, 0);
        assert_eq!(clients[subscriber].texts(1), [text]);
        clients[subscriber].unsubscribe(&[filter]);
    }
}

#[test]
fn node_that_joins_learns_what_the_others_want() {
    let cluster = Cluster::on_one_server();
    let a = cluster.node("a");
    let filters: Vec<_> = (0..3000).map(|number| format!("t/{number}/+")).collect();
    let filters: Vec<_> = filters.iter().map(|filter| (filter.as_str(), 0)).collect();
    let mut subscriber = a.client("subscriber");
    subscriber.subscribe_all(&filters, &Properties::default());

    let b = cluster.node("b");
    let mut publisher = b.client("publisher");
    for number in 0..3000 {
        publisher.publish_to(&format!("t/{number}/x"), number.to_string(), 0);
    }
    expect_numbers(&mut subscriber, 0..3000);
}

const BURST_BYTES: usize = 2_000_000;

/// Publishes a burst that `witness` waits for, and says whether it crossed `link` too.
fn burst_crosses(
    link: &Relay,
    publisher: &mut Client,
    witness: &mut Client,
    behind: &Node,
) -> bool {
    let mut last = behind.subscriber("", "end", 0);
    let before = link.bytes();
    for _ in 0..20 {
        publisher.publish_to("t/x", [b'x'; BURST_BYTES / 20], 0);
        witness.receive();
    }
    publisher.publish_to("end", "", 0);
    last.receive();
    link.bytes() - before >= BURST_BYTES / 2
}

#[test]
fn messages_travel_to_a_node_only_while_it_has_a_subscriber() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let (c, link) = cluster.node_behind_relay("c");
    let mut publisher = a.client("publisher");
    let mut witness = b.subscriber("witness", "t/x", 0);
    let mut crosses = || burst_crosses(&link, &mut publisher, &mut witness, &c);

    let mut subscriber = c.subscriber("subscriber", "t/y", 0);
    assert!(!crosses());
    subscriber.subscribe("t/+", 0);
    assert!(crosses());
    subscriber.unsubscribe(&["t/+"]);
    assert!(!crosses());

    subscriber.subscribe("t/#", 0);
    subscriber.disconnect();
    assert!(!crosses());

    c.create_offline_session(&persistent("roamer"), "t/x", 1);
    resume(b.address(), "roamer").disconnect();
    assert!(!crosses());
}
