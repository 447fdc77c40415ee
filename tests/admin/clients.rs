use super::common::*;

#[test]
fn pages_list_each_session_exactly_once() {
    let (daemon, api) = start("threads = 2\nstorage = 'memory'");
    // A shard is asked about 1,024 at a time.
    let mut ids: Vec<_> = (0..2400).map(|n| format!("c{n}")).collect();
    let mut connected = Vec::new();
    for (n, id) in ids.iter().enumerate() {
        let client = daemon.connect(&Connect::new(5, id).persistent());
        if n % 100 == 0 { connected.push(client) } else { client.disconnect() }
    }
    ids.sort();
    let listed = |path| {
        let mut ids: Vec<_> =
            texts(&api.list(path), "clientid").into_iter().map(String::from).collect();
        ids.sort();
        ids
    };
    assert_eq!(listed("/sessions?limit=1000"), ids);
    assert_eq!(listed("/sessions?limit=97"), ids);
    assert_eq!(api.get("/sessions")["items"].as_array().unwrap().len(), 100);
    assert_eq!(listed("/sessions?connected=false&limit=1000").len(), 2400 - 24);
    ids.retain(|id| id == "c0" || id.ends_with("00"));
    assert_eq!(listed("/clients?limit=1"), ids);
    assert_eq!(listed("/presence?limit=5"), ids);
    assert_eq!(listed("/sessions?search=c2399"), ["c2399"]);
}

#[test]
fn a_client_is_shown_with_its_terms_subscriptions_and_queue() {
    let (daemon, api) = start("");
    let connect = Connect { keep_alive: 600, ..Connect::new(5, "pump").persistent() };
    let connect = connect.login("plant", "").with(0x21, 1).will(Publish::new("gone", "", 0));
    let mut pump = connect_from(&daemon, 9, &connect).unwrap();
    pump.subscribe("orders/+", 1);
    let _bystander = daemon.client("bystander");
    for _ in 0..3 {
        assert_eq!(pump.publish(Publish::new("orders/1", "go", 1)), 0);
    }

    let shown = api.get("/clients/pump");
    let port = pump.stream.local_addr().unwrap().port();
    let terms = json!({
        "connected": true, "session": true, "username": "plant", "ipaddress": "127.0.0.9",
        "listener": format!("mqtt://{}", daemon.address()),
        "port": port, "proto_ver": 5, "keepalive": 600, "persistent": true, "has_will": true,
        "queued": 2, "inflight": 1, "subscriptions": [{"filter": "orders/+", "qos": 1}],
    });
    assert_has(&shown, terms);
    assert_has(&shown["history"][0], json!({"event": "connected", "epoch": shown["epoch"]}));
    for query in ["search=pum", "search=lant", "search=127.0.0.9", "queued=true"] {
        assert_eq!(texts(&api.list(&format!("/sessions?{query}")), "clientid"), ["pump"]);
    }
    wait_for("lag", || api.get("/clients/pump")["lag_s"].as_u64().filter(|s| (1..600).contains(s)));
}

#[test]
fn any_client_id_can_be_named() {
    let (daemon, api) = start("mqtt.allow_control_characters = true");
    let long = "é".repeat(2048);
    for id in ["a/b", "a/trace", "100%", "a b+c", "?id=x&y#z", "..", "<b>\"\\", "两", "a\nb", &long]
    {
        let mut client = daemon.client(id);
        assert_eq!(api.get(&format!("/clients/{}", encoded(id)))["clientid"], id);
        api.expect(204, &format!("DELETE /clients/-?id={}", encoded(id)), "");
        assert_eq!(client.await_close(), Some(KICKED));
    }
    daemon.await_log("ééé");
    assert!(daemon.log().lines().all(|line| line.starts_with('[')), "an id broke a line");
}

#[test]
fn a_kick_sends_the_will_and_leaves_the_session() {
    let (daemon, api) = start("");
    let mut observer = daemon.client("observer");
    observer.subscribe("gone", 0);
    let connect = Connect::new(5, "pump").persistent().will(Publish::new("gone", "pump", 0));
    let mut pump = daemon.connect(&connect);
    api.expect(204, "DELETE /clients/pump", "");
    assert_eq!((pump.await_close(), observer.receive().text()), (Some(KICKED), "pump"));
    api.expect(404, "DELETE /clients/pump", "");
    assert!(daemon.connect(&connect).session_present);
}

#[test]
fn a_deleted_session_stays_deleted_after_a_crash() {
    let (mut daemon, api) = start("");
    let connect = |id| Connect::new(5, id).persistent();
    let [mut here, away, kept] = ["here", "away", "kept"].map(|id| daemon.connect(&connect(id)));
    for client in [away, kept] {
        client.disconnect();
    }
    api.expect(204, "DELETE /sessions/here", "");
    assert_eq!(here.await_close(), Some(KICKED));
    assert_eq!(api.await_entries("here", "session_ended", 1)[0]["reason"], "deleted");
    api.expect(404, "DELETE /sessions/here", "");
    api.expect(204, "DELETE /sessions/away", "");
    daemon.kill();

    daemon.launch_with_admin(batonmq(), "");
    let is_present = |id| daemon.connect(&connect(id)).session_present;
    assert_eq!(["here", "away", "kept"].map(is_present), [false, false, true]);
}
