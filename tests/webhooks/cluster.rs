use super::common::*;
use crate::cluster::nodes::Cluster;

#[test]
fn each_event_is_posted_once_by_the_node_that_it_happened_on() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server().with(&webhook(&endpoint));
    let [a, b] = cluster.nodes(["a", "b"]);
    visit(&a, "x");
    visit(&b, "y");
    let mut events = endpoint.take_with(4, |_| 200);
    events.sort_by_key(|event| event["node"].to_string());
    assert_eq!(summaries(&events), visits(&["x", "y"]));
    assert_eq!(column(&events, "node"), ["a", "a", "b", "b"]);
    for node in [a, b] {
        await_status(&node.api(), json!({"sent": 2, "queued": 0}));
    }
}

#[test]
fn a_failover_node_posts_a_dead_nodes_queue_and_the_ends_of_its_connections() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server().with(&webhook(&endpoint));
    let [mut a, b] = cluster.nodes(["a", "b"]);
    visit(&a, "x");
    let _device = a.client("y");
    let unanswered = endpoint.next();
    a.kill();
    drop(unanswered);

    let under_way = endpoint.next();
    let api = b.api();
    wait_for("the removal to be refused for the queue", || {
        api.call("DELETE /nodes/a", "").1.to_string().contains("$webhook/1").then_some(())
    });
    let mut events = under_way.answer(200);
    events.extend(endpoint.take_with(4 - events.len(), |_| 200));
    assert_eq!(column(&events, "node"), ["a"; 4]);
    let ends = ["y connected", "y disconnected broker_crashed"].map(String::from);
    assert_eq!(by_client(events), [visits(&["x"]), ends.into()].concat());

    a.start();
    visit(&a, "z");
    let events = endpoint.take_until(|event| event["clientid"] == "z" && event["graceful"] == true);
    assert!(summaries(&events).ends_with(&visits(&["z"])));
}
