//! A session whose queue is on disk, and takes a while to move.

use super::common::*;
use crate::support::Relay;
use std::thread;

const APPLICATIONS: &str = "queue.application.client_ids = ['app']";
const QUEUED: usize = 2000;
const MESSAGE_BYTES: usize = 4000;

fn fill_queue(home: &Node, shop: &mut Client) {
    home.create_offline_session(&persistent("app"), "orders", 1);
    publish_numbers(shop, "orders", 0..QUEUED, MESSAGE_BYTES);
    wait_for("the queue", || (home.api().metric("queued_messages") == QUEUED as u64).then_some(()));
    assert!(home.api().metric("queued_bytes") < 2_000_000, "the queue is not on disk");
}

#[test]
fn backlog_follows_its_session_from_node_to_node_while_it_grows() {
    let cluster = Cluster::on_one_server().with(APPLICATIONS);
    let [a, b, c] = cluster.nodes(["a", "b", "c"]);
    let mut shop = c.client("shop");
    fill_queue(&a, &mut shop);

    let mut consumer = Consumer::default();
    let mut sent = QUEUED;
    thread::scope(|scope| {
        let roaming = scope.spawn(|| {
            for (node, count) in [(&b, 100), (&c, QUEUED / 2), (&a, QUEUED)] {
                let mut app = node.connect(&persistent("app").with(RECEIVE_MAXIMUM, 50));
                assert!(consumer.read(&mut app, count));
            }
        });
        while !roaming.is_finished() {
            shop.publish_range("orders", sent..sent + 1, 1);
            sent += 1;
        }
    });
    assert!(consumer.read(&mut resume(a.address(), "app"), sent));
    assert_eq!([&b, &c].map(|node| node.api().metric("queued_messages")), [0, 0]);
}

/// Has the session set out for `target`, and cuts `link` when it has carried a part of the queue.
fn interrupt_a_move(target: &Node, link: &Relay) -> Client {
    let mut app = Client::open(target.address(), 5);
    let before = link.bytes();
    app.send(persistent("app").encode());
    let part = before + QUEUED * MESSAGE_BYTES / 3;
    wait_for("the move to be under way", || (link.bytes() > part).then_some(()));
    link.cut();
    app
}

#[track_caller]
fn expect_whole_queue(node: &Node, shop: &mut Client) {
    shop.publish_range("orders", QUEUED..QUEUED + 10, 1);
    assert!(Consumer::default().read(&mut resume_with_retry(node.address(), "app"), QUEUED + 10));
}

#[test]
fn backlog_is_whole_after_the_node_that_it_was_leaving_has_died() {
    let cluster = Cluster::on_one_server().with(APPLICATIONS);
    let (mut a, link) = cluster.node_behind_relay("a");
    let b = cluster.node("b");
    let mut shop = b.client("shop");
    fill_queue(&a, &mut shop);
    let _waiting = interrupt_a_move(&b, &link);
    a.kill();
    expect_whole_queue(&b, &mut shop);
}

#[test]
fn backlog_is_whole_after_the_node_that_it_was_going_to_has_died() {
    let cluster = Cluster::on_one_server().with(APPLICATIONS);
    let a = cluster.node("a");
    let (mut b, link) = cluster.node_behind_relay("b");
    let mut shop = a.client("shop");
    fill_queue(&a, &mut shop);
    let _waiting = interrupt_a_move(&b, &link);
    b.kill();
    link.restore(cluster.nats.address(0));
    b.start();
    expect_whole_queue(&b, &mut shop);
    assert_eq!(a.api().metric("queued_messages"), 0);
}
