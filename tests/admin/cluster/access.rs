//! Credentials and bans through the API.

use super::*;
use crate::support::Signal;
use std::thread;

#[test]
fn a_change_holds_on_all_nodes_when_it_is_answered() {
    let nats = servers();
    let [(a, api), (b, other)] = nodes(&nats, ["a", "b"]);
    let mut anonymous = b.client("anonymous");
    api.expect(201, "POST /credentials", credential("ada"));
    assert_eq!(login(&b, "ada", "wrong").err(), Some(BAD_LOGIN));
    let mut ada = login(&b, "ada", "word").unwrap();
    assert_eq!(anonymous.await_close(), Some(NOT_AUTHORIZED));
    other.expect(409, "POST /credentials", credential("ada"));

    let ban = api.expect(201, "POST /bans", json!({"kind": "user", "value": "ada"}));
    assert_eq!((ban["disconnected"].as_u64(), ada.await_close()), (Some(1), Some(KICKED)));
    assert_eq!(login(&b, "ada", "word").err(), Some(BANNED));
    assert_eq!(texts(&other.list("/bans"), "value"), ["ada"]);
    other.expect(204, "DELETE /bans?kind=user&value=ada", "");
    api.expect(404, "DELETE /bans?kind=user&value=ada", "");
    let mut ada = login(&a, "ada", "word").unwrap();

    other.expect(200, "PATCH /credentials/ada", json!({"name": "eve", "password": "new"}));
    assert_eq!(ada.await_close(), Some(NOT_AUTHORIZED));
    assert_eq!(texts(&api.list("/credentials"), "name"), ["eve"]);
    let large = json!({"kind": "user", "value": "x".repeat(20_000)});
    assert_says(&api.expect(413, "POST /bans", large)["error"]["message"], &["max_payload"]);

    // Without any, a node that joins is as closed as the others.
    other.expect(204, "DELETE /credentials/eve", "");
    let c = Daemon::start(&settings(&nats, "c"));
    for node in [&a, &c] {
        assert_eq!(login(node, "ada", "new").err(), Some(BAD_LOGIN));
    }
}

#[test]
fn changes_through_different_nodes_at_once_lose_nothing_and_break_no_rule() {
    let nats = NatsServers::start(3);
    let all = nodes(&nats, ["a", "b", "c"]);
    let change = |line: &str, body: &(dyn Fn(usize) -> Value + Sync)| {
        let mut statuses = thread::scope(|scope| {
            let call = |n: usize| all[n].1.call(line, body(n)).0;
            [0, 1, 2].map(|n| scope.spawn(move || call(n))).map(|thread| thread.join().unwrap())
        });
        statuses.sort();
        statuses
    };
    for round in 0..4 {
        let own = |n| json!({"kind": "client_id", "value": format!("{round}-{n}")});
        assert_eq!(change("POST /bans", &own), [201; 3]);
        let user = format!("u{round}");
        let rival = |n| json!({"name": format!("{user}-{n}"), "username": user, "password": null});
        assert_eq!(change("POST /credentials", &rival), [201, 409, 409]);

        let name = all[0].1.list(&format!("/credentials?search={user}"))[0]["name"].clone();
        let path = format!("/credentials/{}", name.as_str().unwrap());
        let fields = [
            json!({"client_id": "c"}),
            json!({"class": "device"}),
            json!({"limits": {"inflight": 3}}),
        ];
        assert_eq!(change(&format!("PATCH {path}"), &|n| fields[n].clone()), [200; 3]);
        for (_, api) in &all {
            for field in fields.iter() {
                assert_has(&api.get(&path), field.clone());
            }
        }
    }
    for (_, api) in &all {
        assert_eq!((api.list("/bans").len(), api.list("/credentials").len()), (12, 4));
    }
}

#[test]
fn a_node_that_misses_a_change_is_named_and_catches_up_when_it_wakes() {
    let nats = servers();
    let [(_a, api), (b, other)] = nodes(&nats, ["a", "b"]);
    let events = other.stream("/events");
    b.signal(Signal::STOP);
    let (status, answer) = api.call("POST /bans", json!({"kind": "client_id", "value": "pump"}));
    match status {
        // The test was slow, and the node has lost its clients by now.
        201 => assert_eq!(api.list("/nodes")[1]["host"], "a"),
        _ => assert_says(&answer["error"]["message"], &["is stored", "not confirmed", "node b"]),
    }
    await_states(&api, &["serving", "stood_in"]);
    api.expect(201, "POST /bans", json!({"kind": "client_id", "value": "valve"}));
    b.signal(Signal::CONT);
    // It has missed events too, so its stream must not go on.
    assert_eq!(events.count(), 0);
    wait_for("it to catch up", || (other.list("/bans").len() == 2).then_some(()));
    await_states(&api, &["serving"; 2]);
    assert_eq!(connack_code(&b, &Connect::new(5, "valve")), BANNED);
}

#[test]
fn no_node_shortens_a_ban_or_takes_a_stale_change() {
    let nats = servers();
    let [(_a, api), (_b, other)] = nodes(&nats, ["a", "b"]);
    let ban =
        |user, seconds: Option<u32>| json!({"kind": "user", "value": user, "seconds": seconds});
    api.expect(201, "POST /bans", ban("eve", None));
    assert_eq!(other.expect(201, "POST /bans", ban("eve", Some(60)))["kept_longer"], true);

    // A single broker that joins brings a longer ban than the cluster's.
    api.expect(201, "POST /bans", ban("mallory", Some(3600)));
    let (mut c, alone) = start("");
    alone.expect(201, "POST /bans", ban("mallory", None));
    alone.expect(201, "POST /bans", ban("eve", Some(3600)));
    c.stop();
    c.launch_with_admin(batonmq(), &settings(&nats, "c"));
    let ends = || api.list("/bans").iter().map(|ban| ban["expires_at"].clone()).collect::<Vec<_>>();
    wait_for("two lasting bans", || (ends() == [Value::Null, Value::Null]).then_some(()));

    let seen = api.expect(201, "POST /credentials", credential("ada"));
    other.expect(200, "PATCH /credentials/ada", json!({"rules": {}, "revision": seen["revision"]}));
    api.expect(409, "PATCH /credentials/ada", json!({"rules": null, "revision": seen["revision"]}));
}

#[test]
fn a_bound_login_or_a_removed_user_frees_a_client_id_on_another_node() {
    let nats = servers();
    let [(a, api), (b, _)] = nodes(&nats, ["a", "b"]);
    for name in ["ada", "bob", "pump"] {
        api.expect(201, "POST /credentials", credential(name));
    }
    api.expect(200, "PATCH /credentials/pump", json!({"client_id": "pump"}));
    let connect = |node: &Daemon, user, client_id| {
        let connect = Connect::new(5, client_id).login(user, "word").persistent();
        Client::try_connect(node.address(), &connect)
    };
    let mut squatter = connect(&a, "ada", "pump").unwrap();
    assert!(!connect(&b, "pump", "pump").unwrap().session_present);
    assert_eq!(squatter.await_close(), Some(TAKEN_OVER));

    connect(&a, "ada", "device").unwrap().disconnect();
    assert_eq!(connect(&b, "bob", "device").err(), Some(NOT_AUTHORIZED));
    api.expect(204, "DELETE /credentials/ada", "");
    assert!(!connect(&b, "bob", "device").unwrap().session_present);
}
