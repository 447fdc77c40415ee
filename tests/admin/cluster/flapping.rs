//! Flapping is detected, shown and stopped as on a single broker, wherever a client id connects.

use super::*;

fn three_nodes(nats: &NatsServers, flapping: &str) -> [(Daemon, Api); 3] {
    let config = |name| format!("flapping = {{ {flapping} }}\n{}", settings(nats, name));
    let nodes = ["a", "b", "c"].map(|name| start(&config(name)));
    for (_, api) in &nodes {
        await_states(api, &["serving"; 3]);
    }
    nodes
}

/// Returns the CONNECTs of a clean session and of a persistent one.
fn both_kinds() -> [Connect; 2] {
    [Connect::new(5, "clean"), Connect::new(5, "persistent").persistent()]
}

/// Connects from the hosts 2 and 3 in turn, each time to the next node. Returns the last connection.
fn take_turns(nodes: &[(Daemon, Api)], connect: &Connect, count: usize) -> Client {
    let places = nodes.iter().cycle().zip([2, 3].into_iter().cycle()).take(count);
    let all = places.map(|((node, _), host)| connect_from(node, host, connect).unwrap());
    all.reduce(|_evicted, newcomer| newcomer).unwrap()
}

fn flapping_gauges(nodes: &[(Daemon, Api)]) -> u64 {
    nodes.iter().map(|(_, api)| api.get("/status")["flapping"].as_u64().unwrap()).sum()
}

#[test]
fn twins_on_two_nodes_are_listed_once_and_told_from_one_device() {
    let nats = servers();
    let nodes = nodes(&nats, ["a", "b"]);
    let api = &nodes[0].1;
    let _twins = take_turns(&nodes, &Connect::new(5, "twins"), 16);
    let alone = |(node, _): &(Daemon, Api)| connect_from(node, 4, &Connect::new(5, "one")).unwrap();
    let _one: Vec<_> = nodes.iter().cycle().take(14).map(alone).collect();

    let list = api.list("/flapping");
    assert_eq!(texts(&list, "clientid"), ["twins", "one"]);
    assert_eq!(texts(&list, "verdict"), ["duplicate_id", "unstable"]);
    assert_has(&list[0], json!({"connections": 15, "takeovers": 15, "node": "b"}));
    assert_says(&list[0]["text"], &["Two devices", "127.0.0.2:", "127.0.0.3:"]);
    assert_eq!(texts(list[0]["sources"].as_array().unwrap(), "node"), ["b", "a"]);
    assert_eq!(flapping_gauges(&nodes), 2);
    assert_eq!(api.get("/status")["cluster"]["flapping"], 2);
    assert_eq!(api.await_entries("twins", "disconnected", 15).len(), 15);

    api.expect(204, "DELETE /flapping/twins", "");
    let _twins = take_turns(&nodes, &Connect::new(5, "twins"), 4);
    assert_eq!(texts(&api.list("/flapping"), "clientid"), ["one"]);
}

#[test]
fn keep_incumbent_parts_twins_on_three_nodes() {
    let nats = servers();
    let nodes = three_nodes(&nats, "policy = 'keep_incumbent'");
    for connect in both_kinds() {
        let mut incumbent = take_turns(&nodes, &connect, 6);
        for (node, _) in &nodes {
            assert_eq!(connect_from(node, 2, &connect).err(), Some(RATE_EXCEEDED));
        }
        incumbent.ping();

        incumbent.disconnect();
        let mut successor = connect_from(&nodes[0].0, 2, &connect).unwrap();
        assert_eq!(connect_from(&nodes[1].0, 3, &connect).err(), Some(RATE_EXCEEDED));
        successor.ping();
    }
    assert_eq!(flapping_gauges(&nodes), 2);
}

#[test]
fn a_ban_holds_on_every_node_with_or_without_a_session_until_it_is_cleared() {
    let nats = servers();
    let nodes = three_nodes(&nats, "policy = 'ban'");
    let is_banned_everywhere =
        |connect: &Connect| nodes.iter().all(|(node, _)| connack_code(node, connect) == BANNED);
    for connect in both_kinds() {
        let mut last = take_turns(&nodes, &connect, 6);
        assert!(is_banned_everywhere(&connect));
        last.ping();
        last.disconnect();
        assert!(is_banned_everywhere(&connect));
    }

    // A node that joins hears of a ban that has no session, too.
    let (later, api) = start(&settings(&nats, "d"));
    for connect in both_kinds() {
        assert!(is_banned_everywhere(&connect));
        assert_eq!(connack_code(&later, &connect), BANNED);
    }
    api.expect(204, "DELETE /flapping/persistent", "");
    assert!(later.connect(&both_kinds()[1]).session_present);
}

#[test]
fn one_device_that_comes_and_goes_on_changing_nodes_is_banned() {
    let nats = servers();
    let nodes = three_nodes(&nats, "policy = 'ban'");
    let visit = |(node, _): &(Daemon, Api)| {
        Client::try_connect(node.address(), &Connect::new(5, "pump")).map(Client::disconnect)
    };
    let visits = nodes.iter().cycle().take(15).map_while(|node| visit(node).ok()).count();
    // Each node alone would admit five.
    assert!((5..=6).contains(&visits), "{visits}");
    assert!(nodes.iter().all(|node| visit(node) == Err(BANNED)));
}
