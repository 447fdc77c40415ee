//! The session that holds a webhook's queue.

use super::common::*;

#[test]
fn no_client_takes_reads_or_writes_it() {
    let endpoint = Endpoint::start();
    let (daemon, api) = start(&unanswered(&endpoint));
    assert_eq!(connack_code(&daemon, &Connect::new(5, "$webhook/1").persistent()), 0x85);
    let forged = Publish::new("$webhook/events", r#"{"clientid": "x"}"#, 1);
    assert_eq!(connack_code(&daemon, &Connect::new(5, "w").will(forged.clone())), NOT_AUTHORIZED);
    let mut client = daemon.client("c");
    assert_eq!(client.publish(forged), NOT_AUTHORIZED);
    let filters = ["$webhook/events", "$webhook/#", "$share/g/$webhook/+"];
    assert_eq!(filters.map(|filter| client.subscribe(filter, 1)), [NOT_AUTHORIZED; 3]);
    assert_eq!(["#", "+/events"].map(|filter| client.subscribe(filter, 1)), [1; 2]);
    visit(&daemon, "a");
    await_status(&api, json!({"queued": 3}));
    assert!(client.ping().is_empty());
}

#[test]
fn deleting_it_drops_its_queue_and_no_later_event() {
    for storage in ["disk", "memory"] {
        let endpoint = Endpoint::start();
        let (daemon, api) = start(&format!("storage = '{storage}'\n{}", webhook(&endpoint)));
        visit(&daemon, "before");
        let under_way = endpoint.next();
        await_status(&api, json!({"queued": 2}));
        assert_eq!(api.call(&format!("DELETE {SESSION}"), "").0, 204);
        visit(&daemon, "after");
        under_way.answer(503);
        assert_eq!(summaries(&endpoint.take_with(2, |_| 200)), visits(&["after"]));
        await_status(&api, json!({"queued": 0, "dropped": 2, "sent": 2}));
    }
}

#[test]
fn with_queue_bytes_it_drops_its_oldest_events_and_counts_them() {
    let endpoint = Endpoint::start();
    let (daemon, api) = start(&format!("{}queue_bytes = 1024", webhook(&endpoint)));
    let _first = daemon.connect(&Connect::new(5, "00"));
    let stuck = endpoint.next();
    for number in 1..=50 {
        visit(&daemon, &format!("{number:02}"));
    }
    await_status(&api, json!({"queued": 101}));
    // Its CONNACK shows that all those events are synced, and so have been sent to the webhook.
    let _last = daemon.connect(&Connect::new(5, "99").persistent());
    stuck.answer(200);
    let events = endpoint.take_until(|last| last["clientid"] == "99");
    assert!(column(&events, "clientid")[0] > "40", "{events:?}");
    await_status(&api, json!({"queued": 0, "dropped": 101 - events.len()}));
}

#[test]
fn the_command_lists_it_without_the_secrets_of_its_url() {
    let endpoint = Endpoint::start();
    let (daemon, api) = start(&unanswered(&endpoint));
    visit(&daemon, "a");
    await_status(&api, json!({"queued": 2}));
    let output = batonmq().current_dir(daemon.path("")).arg("webhooks").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let words: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().take(4).collect();
    assert_eq!(words, ["$webhook/1", &format!("http://{}", endpoint.address), "0", "2"]);
}
