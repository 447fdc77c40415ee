use super::*;
use crate::support::codes::WILL_DELAY;
use crate::support::tools::program;
use std::fs::File;

#[test]
fn lists_page_over_all_nodes_also_one_without_an_admin_port() {
    let nats = servers();
    let (a, api) = start(&settings(&nats, "a"));
    let b = Daemon::start(&settings(&nats, "b"));
    await_states(&api, &["serving"; 2]);
    let mut clients = Vec::new();
    let mut expected = Vec::new();
    for n in 0..90 {
        let (daemon, node) = if n < 20 { (&a, "a") } else { (&b, "b") };
        clients.push(daemon.connect(&Connect::new(5, &format!("c{n:02}")).persistent()));
        expected.push(format!("c{n:02}@{node}"));
    }
    let places = |path| {
        let place = |item: &Value| ["clientid", "node"].map(|f| texts([item], f)[0]).join("@");
        let mut places: Vec<_> = api.list(path).iter().map(place).collect();
        places.sort();
        places
    };
    for path in ["/clients?limit=7", "/sessions?limit=20", "/clients?limit=1000", "/presence"] {
        assert_eq!(places(path), expected, "{path}");
    }
    assert_eq!(places("/clients?search=c88"), ["c88@b"]);
    assert_eq!(api.get("/clients/c88")["listener"], format!("mqtt://{}", b.address()));

    let status = api.get("/status");
    assert_has(&status, json!({"node": "a", "connections": 20}));
    assert_has(&status["cluster"], json!({"connections": 90, "sessions": 90}));
    let far = json!({"name": "b", "host": "b", "connections": 70, "version": status["version"]});
    assert_has(&api.list("/nodes")[1], far);
    wait_for("a rate", || {
        clients[89].publish(Publish::new("t", "", 1));
        api.list("/nodes")[1]["rates"]["received"].as_f64().filter(|&rate| rate > 0.0)
    });

    api.expect(204, "DELETE /clients/c88", "");
    assert_eq!(clients[88].await_close(), Some(KICKED));
    assert_eq!(places("/sessions?connected=false"), ["c88@b"]);
    api.expect(204, "DELETE /sessions/c88", "");
    api.expect(404, "DELETE /sessions/c88", "");
    assert!(!a.connect(&Connect::new(5, "c88").persistent()).session_present);
}

#[test]
fn the_history_of_an_id_follows_it_from_node_to_node() {
    let nats = servers();
    let [(a, _), (b, _), (_c, api)] = nodes(&nats, ["a", "b", "c"]);
    let id = "é. *>".repeat(170);
    let connect = Connect::new(5, &id).persistent();
    let mut clients = [&a, &b, &a, &b].map(|daemon| daemon.connect(&connect));
    clients[3].subscribe("t", 1);
    let story = api.get(&format!("/clients/{}", encoded(&id)));
    assert_has(&story, json!({"node": "b", "connected": true, "subscription_count": 1}));
    for (list, kind) in [("history", "event"), ("timeline", "kind")] {
        let list = story[list].as_array().unwrap();
        assert_eq!(texts(list, "node"), ["a", "a", "b", "b", "a", "a", "b"]);
        assert_eq!(texts(list, kind), ["connected", "disconnected"].repeat(4)[..7]);
    }
    // Longer than a NATS message, so the question is in parts too.
    api.expect(404, &format!("GET /clients/{}", "x".repeat(40_000)), "");
}

#[test]
fn a_dead_node_is_named_until_its_failover_node_answers_for_it() {
    let nats = servers();
    let [(a, api), (mut b, _), (_c, other)] = nodes(&nats, ["a", "b", "c"]);
    let _client = b.connect(&Connect::new(5, "pump").persistent());
    b.kill();
    wait_for("the failover", || {
        let (status, error) = api.call("GET /clients/pump", "");
        assert!(status == 200 || error["error"]["message"].as_str().unwrap().contains("node b"));
        let page = api.get("/sessions");
        let lacking = page["missing"].as_array().is_some_and(|all| texts(all, "node") == ["b"]);
        assert!(lacking || page["items"][0]["clientid"] == "pump", "{page}");
        (!lacking).then_some(())
    });
    // One of the two has to ask the other.
    for api in [&api, &other] {
        await_states(api, &["serving", "stood_in", "serving"]);
        assert_has(&api.list("/sessions")[0], json!({"node": "b", "connected": false}));
        let end = &api.await_entries("pump", "disconnected", 1)[0];
        assert_has(end, json!({"node": "b", "reason": "broker_crashed"}));
    }
    let metrics = api.get_public("/metrics").1;
    assert!(metrics.contains("batonmq_cluster_nodes{state=\"stood_in\"} 1\n"), "{metrics}");
    a.install("metrics", &metrics);
    let mut promtool = program("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(a.path("metrics")).unwrap());
    let output = promtool.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let not_its_host = if api.list("/nodes")[1]["host"] == "a" { &other } else { &api };
    assert_eq!(not_its_host.expect(200, "DELETE /nodes/b", "")["sessions_moved"], 1);
    await_states(&api, &["serving"; 2]);
    assert!(a.connect(&Connect::new(5, "pump").persistent()).session_present);
}

#[test]
fn a_node_that_has_lost_nats_is_not_healthy_and_one_that_drains_says_so_to_all() {
    let mut nats = servers();
    let [(a, api), (b, other)] = nodes(&nats, ["a", "b"]);
    let pump = Connect::new(5, "pump").persistent();
    let mut client = b.connect(&pump);
    other.expect(200, "POST /drain", "{}");
    assert_eq!(client.await_close(), Some(0x9c));
    assert!(a.connect(&pump).session_present);
    await_states(&api, &["serving", "draining"]);
    assert_eq!([&api, &other].map(|api| api.get_public("/healthz").0), [200, 503]);
    nats.kill(0);
    wait_for("the health check to fail", || (api.get_public("/healthz").0 == 503).then_some(()));
    assert_eq!(api.get("/status")["cluster"]["nodes"][1]["state"], "unreachable");
    nats.restart(0);
    wait_for("the health check to pass", || (api.get_public("/healthz").0 == 200).then_some(()));
    await_states(&api, &["serving", "draining"]);
}

#[test]
fn removing_a_node_neither_hastens_nor_loses_a_delayed_will() {
    let nats = servers();
    let [(a, api), (mut b, _)] = nodes(&nats, ["a", "b"]);
    let mut watcher = a.client("watcher");
    watcher.subscribe("status", 1);
    let will = Publish::new("status", "gone", 1).with(WILL_DELAY, 3600u32);
    let _device = b.connect(&Connect::new(5, "pump").persistent().will(will));
    b.stop();
    let remove = || (api.call("DELETE /nodes/b", "").0 == 200).then_some(());
    wait_for("the node to be removed", remove);

    a.client("marker").publish(Publish::new("status", "not yet", 1));
    assert_eq!(watcher.receive().text(), "not yet");
    api.expect(204, "DELETE /sessions/pump", "");
    assert_eq!(watcher.receive().text(), "gone");
}
