use super::common::*;
use crate::support::Signal;

#[test]
fn every_connection_that_was_posted_gets_its_end_after_kill_9() {
    let endpoint = Endpoint::start();
    let mut daemon = Daemon::start(&webhook(&endpoint));
    for round in 0..5 {
        let id = format!("device-{round}");
        let mut device = Client::open(daemon.address(), 5);
        device.send(Connect::new(5, &id).encode());
        let is_it = |event: &Value| event["clientid"] == id;
        let connected = endpoint.take_until(is_it).pop().unwrap();
        daemon.kill();
        daemon.launch(&webhook(&endpoint));
        let ended = endpoint.take_until(|event| is_it(event) && event["event"] == "disconnected");
        let ended = ended.last().unwrap();
        assert_has(ended, json!({"reason": "broker_crashed", "epoch": connected["epoch"]}));
    }
}

#[test]
fn a_queue_outlasts_a_crash_a_shutdown_and_a_change_of_url() {
    let old = Endpoint::start();
    let new = Endpoint::start();
    let (mut daemon, api) = start(&unanswered(&old));
    visit(&daemon, "a");
    // Its CONNACK waits for a sync.
    let _b = daemon.connect(&Connect::new(5, "b").persistent());
    await_status(&api, json!({"queued": 3}));
    daemon.kill();
    daemon.launch(&unanswered(&old));
    let _c = daemon.client("c");
    daemon.stop();
    daemon.launch(&webhook(&new));
    let wanted = [
        "a connected",
        "a disconnected normal",
        "b connected",
        "b disconnected broker_crashed",
        "c connected",
        "c disconnected server_shutting_down",
    ];
    assert_eq!(by_client(new.take_with(6, |_| 200)), wanted);
}

#[test]
fn a_shutdown_is_posted_before_the_broker_exits_and_not_again() {
    let endpoint = Endpoint::start();
    let mut daemon = Daemon::start(&webhook(&endpoint));
    let device = daemon.client("a");
    endpoint.take_with(1, |_| 200);
    daemon.signal(Signal::TERM);
    assert_eq!(summaries(&endpoint.next().answer(200)), ["a disconnected server_shutting_down"]);
    drop(device);
    assert!(daemon.await_exit().success());
    daemon.launch(&webhook(&endpoint));
    let _b = daemon.client("b");
    assert_eq!(summaries(&endpoint.next().answer(200)), ["b connected"]);
}

#[test]
fn a_new_webhook_hears_of_the_connections_that_a_crash_ended() {
    let endpoint = Endpoint::start();
    let mut daemon = Daemon::start("");
    let _device = daemon.connect(&Connect::new(5, "a").persistent());
    daemon.kill();
    daemon.launch(&webhook(&endpoint));
    assert_eq!(summaries(&endpoint.next().answer(200)), ["a disconnected broker_crashed"]);
}

#[test]
fn a_removed_webhook_leaves_no_session_and_the_other_keeps_its_own_queue() {
    let dead = Endpoint::start();
    let alive = Endpoint::start();
    let (mut daemon, api) = start(&(unanswered(&dead) + &webhook(&alive)));
    visit(&daemon, "a");
    alive.take_with(2, |_| 200);
    wait_for("one empty queue", || (api.get("/webhooks")["items"][1]["queued"] == 0).then_some(()));
    daemon.stop();

    let api = daemon.launch_with_admin(batonmq(), &webhook(&alive));
    let line = daemon.await_log("\"$webhook/1\"");
    assert!(line.contains("is deleted, with 2 events"), "{line}");
    assert_eq!(
        texts(api.get("/sessions")["items"].as_array().unwrap(), "clientid"),
        ["$webhook/2"]
    );
    visit(&daemon, "b");
    assert_eq!(summaries(&alive.take_with(2, |_| 200)), visits(&["b"]));
    daemon.kill();

    let api = daemon.launch_with_admin(batonmq(), "");
    assert_eq!(api.get("/sessions")["items"], json!([]));
}
