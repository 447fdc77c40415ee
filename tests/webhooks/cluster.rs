//! A webhook runs once in a cluster, and posts the events of all nodes.

use super::common::*;
use crate::cluster::nodes::{Cluster, Node};
use std::thread;

const NO_WEBHOOK: &str = "# no webhook\n";

fn is_end_of(client_id: &str) -> impl Fn(&Value) -> bool {
    move |event| event["clientid"] == client_id && event["event"] == "disconnected"
}

/// Drops the events that have been posted before, as an endpoint is told to.
fn without_repeats(events: Vec<Value>) -> Vec<Value> {
    let mut firsts = Vec::new();
    for event in events {
        if !firsts.contains(&event) {
            firsts.push(event);
        }
    }
    firsts
}

fn webhook_sessions(node: &Node) -> Vec<String> {
    let sessions = node.api().list("/sessions?search=webhook");
    texts(&sessions, "clientid").into_iter().map(String::from).collect()
}

#[test]
fn devices_that_change_nodes_end_on_connected_even_on_a_node_without_the_settings() {
    const DEVICES: usize = 300;
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server();
    let [a, b] = ["a", "b"].map(|name| cluster.prepare(name).with(&webhook(&endpoint)).started());
    let c = cluster.node("c");
    let nodes = [a.address(), b.address(), c.address()];

    let wander = |number: usize| {
        let connect = Connect::new(5, &format!("device-{number}"));
        let connect = if number.is_multiple_of(2) { connect.persistent() } else { connect };
        let mut connection = Client::connect(nodes[number % 3], &connect);
        for step in 1..3 {
            connection = Client::connect(nodes[(number + step) % 3], &connect);
        }
        connection
    };
    let (events, _devices) = thread::scope(|scope| {
        let share = |first| (first..DEVICES).step_by(10).map(wander).collect::<Vec<_>>();
        let threads: Vec<_> = (0..10).map(|first| scope.spawn(move || share(first))).collect();
        let events = endpoint.take_with(5 * DEVICES, |_| 200);
        (events, threads.into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>())
    });
    for number in 0..DEVICES {
        let client_id = format!("device-{number}");
        let own: Vec<_> = events.iter().filter(|it| it["clientid"] == client_id).cloned().collect();
        let kinds = ["connected", "disconnected", "connected", "disconnected", "connected"];
        assert_eq!(column(&own, "event"), kinds, "{client_id}");
        let names = [0, 0, 1, 1, 2].map(|step| ["a", "b", "c"][(number + step) % 3]);
        assert_eq!(column(&own, "node"), names, "{client_id}");
    }
    for node in [&a, &b, &c] {
        await_status(&node.api(), json!({"node": "a", "sent": 5 * DEVICES, "queued": 0}));
    }
}

#[test]
fn another_node_posts_a_dead_nodes_queue_and_the_ends_of_its_connections() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server().with(&webhook(&endpoint));
    let [mut a, b] = cluster.nodes(["a", "b"]);
    visit(&b, "x");
    let _device = a.client("y");
    let unanswered = endpoint.next();
    a.kill();
    drop(unanswered);

    let events = endpoint.take_with(4, |_| 200);
    let ends = ["y connected", "y disconnected broker_crashed"].map(String::from);
    assert_eq!(by_client(events), [visits(&["x"]), ends.into()].concat());
    await_status(&b.api(), json!({"node": "b", "session": "$webhook/1", "queued": 0}));

    a.start();
    visit(&a, "z");
    assert_eq!(summaries(&endpoint.take_until(is_end_of("z"))), visits(&["z"]));
}

#[test]
fn a_node_that_is_cut_off_stops_posting() {
    let [first, second] = [Endpoint::start(), Endpoint::start()];
    let cluster = Cluster::on_one_server().with(&webhook(&first));
    let (a, relay) = cluster.node_behind_relay("a");
    // With another URL on `b`, the endpoint shows which node posts.
    let mut b = cluster.node("b");
    b.restart_replacing(&webhook(&first), &webhook(&second));
    visit(&b, "x");
    let under_way = first.next();

    relay.cut();
    a.await_log("has lost its lease");
    assert_eq!(summaries(&second.take_until(is_end_of("x"))), visits(&["x"]));
    under_way.answer(503);
    relay.restore(cluster.nats.address(0));
    a.await_log("joins again");
    a.api().await_healthy();
    visit(&a, "y");
    assert_eq!(summaries(&second.take_until(is_end_of("y"))), visits(&["y"]));
    assert!(first.try_next().is_none());
}

#[test]
fn the_queue_follows_a_url_that_is_changed_node_by_node_and_ends_with_the_last_webhook() {
    let [old, new] = [Endpoint::start(), Endpoint::start()];
    let cluster = Cluster::on_one_server().with(&unanswered(&old));
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    visit(&b, "x");
    a.restart_replacing(&unanswered(&old), &webhook(&new));
    visit(&a, "y");
    b.restart_replacing(&unanswered(&old), &webhook(&new));
    assert_eq!(by_client(new.take_with(4, |_| 200)), visits(&["x", "y"]));
    assert_eq!(webhook_sessions(&a), ["$webhook/1"]);

    a.restart_replacing(&webhook(&new), NO_WEBHOOK);
    visit(&a, "z");
    new.take_until(is_end_of("z"));
    b.restart_replacing(&webhook(&new), NO_WEBHOOK);
    wait_for("the session to end", || webhook_sessions(&a).is_empty().then_some(()));
}

#[test]
fn the_events_that_nodes_had_of_their_own_are_posted_and_their_queues_end() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server().with(&webhook(&endpoint));
    let [a, b] = ["a", "b"].map(|name| {
        let mut node = cluster.prepare(name);
        node.launch(&unanswered(&endpoint));
        visit(&node, name);
        node.stop();
        node
    });
    while endpoint.try_next().is_some() {}
    let a = a.started();
    assert_eq!(summaries(&endpoint.take_until(is_end_of("a"))), visits(&["a"]));
    await_status(&a.api(), json!({"queued": 0}));
    let b = b.started();
    assert_eq!(summaries(&endpoint.take_until(is_end_of("b"))), visits(&["b"]));
    visit(&b, "later");
    let events = without_repeats(endpoint.take_until(is_end_of("later")));
    assert_eq!(summaries(&events), visits(&["later"]));
    assert_eq!(webhook_sessions(&b), ["$webhook/1"]);
}

#[test]
fn a_deleted_session_goes_on_queueing_across_a_crash() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server();
    let mut a = cluster.prepare("a").with(&webhook(&endpoint)).started();
    let b = cluster.node("b");
    b.api().expect(204, &format!("DELETE {SESSION}"), "");
    a.kill();
    visit(&b, "x");
    let sessions =
        wait_for("the failover", || Some(webhook_sessions(&b)).filter(|it| !it.is_empty()));
    assert_eq!(sessions, ["$webhook/1"]);
    a.start();
    assert_eq!(summaries(&endpoint.take_until(is_end_of("x"))[..2]), visits(&["x"]));
}

#[test]
fn a_full_queue_makes_the_other_nodes_refuse_new_clients() {
    let endpoint = Endpoint::start();
    let config =
        format!("queue.application.bytes = '8KiB'\nmqtt.inflight = 2\n{}", webhook(&endpoint));
    let cluster = Cluster::on_one_server().with(&config);
    let [_a, b] = cluster.nodes(["a", "b"]);
    let code = || connack_code(&b, &Connect::new(5, ""));
    assert_eq!(wait_for("a refusal", || Some(code()).filter(|&code| code != 0)), QUOTA_EXCEEDED);
    wait_for("room", || {
        endpoint.try_next().map(|post| post.answer(200));
        (code() == 0).then_some(())
    });
}

#[test]
fn clients_of_another_node_can_neither_read_nor_forge_events() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server();
    let _a = cluster.prepare("a").with(&webhook(&endpoint)).started();
    let b = cluster.node("b");
    let mut client = b.client("x");
    for filter in ["$webhook/events", "$webhook/#", "$share/g/$webhook/events", "$bridge/#"] {
        assert_eq!(client.subscribe(filter, 1), NOT_AUTHORIZED, "{filter}");
    }
    client.subscribe_all(&[("#", 1), ("+/events", 1)], &Properties::default());
    let forged = json!({"event": "connected", "clientid": "forged"}).to_string();
    assert_eq!(client.publish(Publish::new("$webhook/events", forged, 1)), NOT_AUTHORIZED);
    assert_ne!(connack_code(&b, &Connect::new(5, "$webhook/1")), 0);
    visit(&b, "y");
    let events = endpoint.take_until(is_end_of("y"));
    assert_eq!(column(&events, "clientid"), ["x", "y", "y"]);
    client.publish_to("last", "", 1);
    assert_eq!(client.receive().topic, "last");
}
