use super::common::*;
use std::time::Instant;

#[test]
fn a_drain_turns_clients_away_and_closes_no_more_than_its_rate_until_it_is_called_off() {
    let (daemon, api) = start("");
    let connect = |n: u8| Connect::new(4 + n % 2, &format!("c{n}")).persistent();
    let mut clients: Vec<_> = (0..40).map(|n| daemon.connect(&connect(n))).collect();
    let mut messages = api.stream("/subscribe?filter=t");
    api.expect(422, "POST /drain", json!({"rate": 0}));
    assert_has(&api.get("/drain"), json!({"draining": false, "connections": 40}));

    let began = Instant::now();
    assert_has(&api.expect(200, "POST /drain", json!({"rate": 4})), json!({"draining": true}));
    let (health, why) = api.get_public("/healthz");
    assert!(health == 503 && why.contains("drained"), "{why}");
    assert_eq!(api.list("/nodes")[0]["state"], "draining");
    assert_eq!(connack_code(&daemon, &Connect::new(5, "new")), USE_ANOTHER_SERVER);
    assert_eq!(connack_code(&daemon, &Connect::new(4, "new")), 3);
    wait_for("the first to be closed", || {
        let closed = api.get("/drain")["closed"].as_f64().unwrap();
        assert!(closed <= 4.0 * began.elapsed().as_secs_f64(), "{closed} are closed");
        (closed >= 3.0).then_some(())
    });

    api.expect(200, "POST /drain", json!({"rate": 1000}));
    for (n, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.await_close(), (n % 2 == 1).then_some(USE_ANOTHER_SERVER));
    }
    wait_for("all to be counted", || (api.get("/drain")["closed"] == 40).then_some(()));
    assert_eq!(api.await_entries("c0", "disconnected", 1)[0]["reason"], "drained");
    // The broker's own connections stay, and new ones are let in.
    api.expect(204, "POST /publish", json!({"topic": "t", "payload": "still"}));
    assert_eq!(messages.next().unwrap().1["payload"], "still");

    assert_has(&api.expect(200, "DELETE /drain", ""), json!({"draining": false, "closed": 0}));
    assert_eq!(api.get_public("/healthz").0, 200);
    let mut back = daemon.connect(&connect(1));
    assert!(back.session_present);
    back.ping();
}
