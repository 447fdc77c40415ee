//! The webhook, against an endpoint that the test answers for.

use super::common::*;
use crate::support::endpoint::{Endpoint, column};
use crate::support::{Client, Connect};
use std::thread;

const LONG_TIMEOUT: &str = "timeout = '60s'";

#[test]
fn a_post_has_the_headers_and_the_fields() {
    let endpoint = Endpoint::start();
    let config =
        endpoint.config(&format!("{LONG_TIMEOUT}\nheaders = {{ Authorization = 'Bearer x' }}"));
    let broker = builder(&format!("node = 'north'\n{config}")).start().unwrap();
    let a = Client::connect(broker.addresses()[0], &Connect::new(5, "a").login("ann", "secret"));
    let post = endpoint.next();
    for line in ["post /events?key=1 ", "authorization: bearer x", "content-type: application/json"]
    {
        assert!(post.head.contains(line), "{}", post.head);
    }
    let events = post.answer(200);
    let fields = ["event", "node", "clientid", "username", "ipaddress"];
    let values = fields.map(|field| column(&events, field)[0]);
    assert_eq!(values, ["connected", "north", "a", "ann", "127.0.0.1"]);
    assert!(events[0]["ts"].is_u64() && events[0]["epoch"].is_u64());
    a.disconnect();
    endpoint.next().answer(200);
}

#[test]
fn a_failed_post_is_repeated_before_later_events_go_out() {
    let endpoint = Endpoint::start();
    let broker = builder(&endpoint.config(LONG_TIMEOUT)).start().unwrap();
    let _old = client(&broker, "a");
    let first = endpoint.next().answer(500);
    client(&broker, "a").disconnect();
    assert_eq!(endpoint.next().events, first);
    assert_eq!(endpoint.next().answer(302), first);
    let events = endpoint.take_until(|event| event["graceful"] == true);
    assert_eq!(column(&events, "event"), ["connected", "disconnected"].repeat(2));
    assert_eq!(column(&events, "reason"), ["-", "discarded", "-", "normal"]);
    assert!(events.iter().map(|event| event["epoch"].as_u64()).is_sorted());
}

#[test]
fn it_works_without_presence_events_and_with_shallow_topics() {
    let endpoint = Endpoint::start();
    let settings = "mqtt.presence_events = false\nlimits.topic_levels = 1";
    let broker =
        builder(&format!("{settings}\n{}", endpoint.config(LONG_TIMEOUT))).start().unwrap();
    client(&broker, "a").disconnect();
    let events = endpoint.take_with(2, |_| 200);
    assert_eq!(column(&events, "event"), ["connected", "disconnected"]);
}

#[test]
fn shutdown_posts_the_last_events() {
    let endpoint = Endpoint::start();
    let broker = builder(&endpoint.config(LONG_TIMEOUT)).start().unwrap();
    let mut a = client(&broker, "a");
    let stopping = thread::spawn(move || broker.shutdown());
    a.await_close();
    drop(a);
    let events = endpoint.take_until(|event| event["event"] == "disconnected");
    assert_eq!(column(&events, "reason"), ["-", "server_shutting_down"]);
    in_time(move || stopping.join().unwrap()).unwrap();
}

#[test]
fn shutdown_gives_up_on_an_endpoint_that_never_answers() {
    let endpoint = Endpoint::start();
    let broker = builder(&endpoint.config("timeout = '100ms'")).start().unwrap();
    client(&broker, "a").disconnect();
    in_time(move || broker.shutdown()).unwrap();
}

#[test]
fn bad_settings_are_errors_that_quote_no_secret() {
    for (settings, key) in [
        ("url = 'ftp://me:hush@127.0.0.1/'", "webhook.url"),
        ("url = 'http://me:hush@/hush'", "webhook.url"),
        ("url = 'http://127.0.0.1:1/hush hush'", "webhook.url"),
        ("url = 'http://127.0.0.1:1'\nheaders = { key = \"hush\\n\" }", "webhook.headers"),
        ("url = 'http://127.0.0.1:1'\ntimeout = '0s'", "webhook.timeout"),
    ] {
        let error = builder(&format!("[[webhook]]\n{settings}")).start().unwrap_err().to_string();
        assert!(error.contains(key) && !error.contains("hush"), "{error}");
    }
}
